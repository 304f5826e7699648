"""Telling a check that does not apply to a release from one that the release fails."""

from __future__ import annotations

import importlib
import os
import sys
import traceback

from .tracing import missing_in

# What a module's `__getattr__` is called; JAX's has the second name.
_LOOKUPS = ("__getattr__", "getattr")


class Unsupported(Exception):
    """The package makes no claim to do this here, so the check neither passes nor fails."""


def why_unsupported(error: BaseException) -> str:
    """Returns why the check does not apply, or nothing if the error is a failure."""
    if isinstance(error, Unsupported):
        return str(error)
    if _is_of_the_interface(error) and _is_the_probes_own(error):
        return f"this release lacks what the probe calls ({str(error).splitlines()[0]})"
    return ""


def _is_of_the_interface(error: BaseException) -> bool:
    if not (isinstance(error, (AttributeError, ImportError, TypeError)) and str(error)):
        return False
    named = [each.module for each in missing_in(str(error)) if each.module and not each.before]
    if not named:
        return not isinstance(error, ImportError)  # That is a library which does not load.
    # A package that is absent, or that an uninstall has left as an empty folder, is broken.
    return bool(getattr(sys.modules.get(named[0].partition(".")[0]), "__file__", None))


def _is_the_probes_own(error: BaseException) -> bool:
    """Returns whether the probe's own call raised the error.

    The same error from deeper down says that the package does not fit its dependencies.
    """
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<frozen importlib", importlib.__file__))
    ]
    if isinstance(error, AttributeError) and frames[-1].name in _LOOKUPS:
        frames.pop()
    folder = os.path.dirname(os.path.realpath(frames[-1].filename))
    return folder == os.path.dirname(os.path.realpath(__file__))
