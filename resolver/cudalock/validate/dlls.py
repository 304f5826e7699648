"""Naming the DLL that Windows could not find, which its own message never does."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from cudalock.binary.elf import MalformedBinary
from cudalock.binary.pe import read_dll
from cudalock.install.prefix.installed import Installed
from cudalock.model.sonames import is_dll

_FAILED = re.compile(r'DLL load failed while importing (\w+)|Error loading ".*?([\w-]+)\.dll"')
_OF_WINDOWS_OR_PYTHON = re.compile(r"(api|ext)-ms-.*|python3\w*\.dll")


def with_lacking_dll(failure: str, environment: Installed) -> str:
    """Returns the failure, with a DLL that its library needs and that is nowhere to be had."""
    if not (found := _FAILED.search(failure)):
        return failure
    own = {
        Path(path).name.lower(): environment.locate(package, path)
        for package, paths in environment.files.items()
        for path in filter(is_dll, paths)
    }
    own |= {name: str(path) for name, path in environment.shared.items()}
    folders = [Path(os.environ.get("SYSTEMROOT", ""), "System32"), Path(sys.base_prefix)]
    stem = (found[1] or found[2]).lower()
    names = [name for name in own if name.partition(".")[0] == stem]
    for name in names:
        if name in own:
            with suppress(OSError, MalformedBinary), open(own[name], "rb") as file:
                names += (
                    [n for n in dll.needed if n not in names] if (dll := read_dll(file)) else []
                )
        elif not (
            _OF_WINDOWS_OR_PYTHON.fullmatch(name) or any((f / name).exists() for f in folders)
        ):
            return f"{failure} Could not find module '{name}'."
    return failure
