"""The flags that a lock was made with, which a later `resolve` need not be given again."""

import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.cli.arguments import words
from cudalock.cli.requirements import public_requirement
from cudalock.host.platforms import names_macos
from cudalock.lock.inputs import located, portable
from cudalock.lock.lockfile import Lock
from cudalock.model.request import Request
from cudalock.project.collected import PYTHON_VERSION, Choice
from cudalock.project.config import Values
from cudalock.project.formats.pyproject import Pyproject
from cudalock.tokens import with_variables
from cudalock.urls import public, public_channel

# Each key of the lock's `flags`, and the name of its flag in `argparse`. Only what was typed is
# there: what a file says is read from that file each time, so that an edit takes effect.
_INPUTS = {
    "files": "requirement",
    "extras": "extra",
    "all-extras": "all_extras",
    "groups": "group",
    "constraint-files": "constraint",
    "constraints": "constrain",
    "overrides": "override",
}
_FOR_A_GPU = {"cuda": "cuda", "allow": "allow"}
_CHOICES = {
    "python": "python",
    "base": "base",
    "exclude-newer": "exclude_newer",
    "no-build": "no_build",
    "pre": "pre",
    "only-binary": "only_binary",
    "no-binary": "no_binary",
    "index-url": "index_url",
    "extra-index-urls": "extra_index_url",
    "find-links": "find_links",
    "no-index": "no_index",
    "channels": "channel",
}
_FLAGS = _INPUTS | _FOR_A_GPU | _CHOICES
_PLACES = ("requirement", "constraint", "index_url", "extra_index_url", "find_links")
_SWITCHES = ("all_extras", "no_build", "pre", "no_index")
_SINGLE = ("cuda", "base", "python", "exclude_newer", "index_url")


def recalled(lock: Lock) -> Values:
    """By their names in `argparse`, with paths from the current folder."""
    saved = lock.flags
    if saved is None:  # An older lock does not say which of its choices were typed.
        saved = {key: lock.request.get(key) for key in (*_FOR_A_GPU, "exclude-newer", "no-build")}
    found: Values = {}
    for key, flag in _FLAGS.items():
        if value := saved.get(key):
            texts = list(map(str, value if isinstance(value, list) else [value]))
            if flag in _PLACES or flag == "channel":
                texts = [_moved(flag, text, lock.path.parent, Path()) for text in texts]
            elif flag in ("constrain", "override"):
                texts = [located(text, lock.path.parent) for text in texts]
            found[flag] = True if flag in _SWITCHES else texts[0] if flag in _SINGLE else texts
    return found


def recall(job: Namespace, lock: Lock, table: Values, *, with_inputs: bool) -> None:
    """Set the flags that are not typed. A single value in the project's `table` is newer."""
    left_out = set() if with_inputs else set(_INPUTS.values())
    if job.host or job.platform or job.driver or job.gpu:
        left_out |= set(_FOR_A_GPU.values())
    if job.index_url or job.extra_index_url:
        left_out.add("no_index")
    left_out |= table.keys() & {*_SINGLE, *_SWITCHES}
    own = (recalled(lock) | (_older_choices(lock, table) if with_inputs else {})).items()
    job.recalled = {f: value for f, value in own if f not in left_out and not getattr(job, f)}
    vars(job).update(job.recalled)


def newly_asked(job: Namespace, request: Request) -> list[str]:
    """Returns the requirements that are new or changed since the job's lock, if it has one."""
    if not job.lock:
        return []
    locked = job.lock.request.get("requirements", ())
    return [text for text in request.texts if portable(text, job.lock.path.parent) not in locked]


def _older_choices(lock: Lock, table: Values) -> Values:
    """Return the extras and groups of a lock that has no flags, going by its requirements."""
    if lock.flags is not None or not (path := Path("pyproject.toml")).is_file():
        return {}
    given = [Choice("extra", name) for name in map(canonicalize_name, table.get("extra", ()))]
    given += (Choice("group", name) for name in map(canonicalize_name, table.get("group", ())))
    texts = map(str, lock.request.get("requirements", ()))
    locked = [text for text in texts if text not in table.get("requirements", ())]
    found: Values = {}
    for choice in Pyproject(path).choices_in(locked, given):
        found.setdefault(choice.kind, []).append(choice.name)
    return found


def keeps_hosts(typed: Namespace, lock: Lock) -> bool:
    """Whether host flags amend the lock's hosts, rather than describe another machine."""
    if typed.host or typed.platform or (typed.driver and typed.gpu):
        return False
    if names_macos(typed.distro):
        return lock.platform.startswith("macos")
    is_amended = typed.driver or typed.gpu or typed.distro or typed.glibc
    return lock.platform.startswith("linux") or not is_amended


def to_record(job: Namespace) -> dict[str, Any]:
    """For the lock: without secrets, and with paths from its folder."""

    def recorded(flag: str, value: Any) -> Any:
        if isinstance(value, list):
            return [recorded(flag, each) for each in value]
        if flag in ("constrain", "override"):
            return portable(public_requirement(value), job.output.parent)
        if flag not in (*_PLACES, "channel"):
            return value
        text = (public_channel if flag == "channel" else public)(with_variables(str(value)))
        return _moved(flag, text, Path(), job.output.parent)

    # The lock's hosts have its Python. The flag matters only where it overrules the project's.
    flags = (
        _FLAGS if PYTHON_VERSION.exists() else {k: f for k, f in _FLAGS.items() if f != "python"}
    )
    values = ((key, flag, getattr(job, flag)) for key, flag in flags.items())
    return {key: recorded(flag, value) for key, flag, value in values if value}


def summary(job: Namespace) -> str:
    """Empty if nothing was taken from the lock."""
    parts = ["its hosts"] * (str(job.output) in job.host and job.keeps_hosts)
    parts += filter(None, [shlex.join(words(job.recalled))])
    return f"as in {job.output}: {', '.join(parts)} (--fresh forgets that)" if parts else ""


def _moved(flag: str, text: str, start: Path, folder: Path) -> str:
    """A relative path from `start`, as one from `folder`."""
    is_name = flag == "channel" and not text.startswith(".")
    if is_name or "://" in text or text.startswith("~") or os.path.isabs(text):
        return text
    path = Path(os.path.relpath(start / text, folder)).as_posix()
    return f"./{path}" if flag == "channel" else path
