"""The flags that a lock was made with, which a later command need not be given again.

Only what was typed is saved. What a file says is read from it each time, so that an edit counts.
"""

import os
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.host.platforms import names_macos
from cudalock.lock.inputs import is_for, located, portable
from cudalock.lock.lockfile import Lock
from cudalock.model.settings import Values
from cudalock.paths import IS_WINDOWS, relative
from cudalock.project.collected import PYTHON_VERSION, Choice
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.reading import PYPROJECT
from cudalock.project.requirement_text import public_requirement
from cudalock.tokens import with_variables
from cudalock.urls import public, public_channel
from cudalock.workflow.host import target_host
from cudalock.workflow.settings import Settings

_BOUNDS = ("constraints", "overrides", "additions")
_INPUTS: tuple[str, ...] = ("files", "extras", "all_extras", "groups", "constraint_files", *_BOUNDS)
_INPUTS += ("infer", "without")
_FOR_A_GPU = ("cuda", "allow")
_SAVED = (
    *_INPUTS,
    *_FOR_A_GPU,
    *("python", "base", "exclude_newer", "no_build", "pre", "only_binary", "no_binary"),
    *("index_url", "extra_index_urls", "find_links", "no_index", "channels"),
)
_PLACES = ("files", "constraint_files", "index_url", "extra_index_urls", "find_links", "channels")
_SWITCHES = ("all_extras", "no_build", "pre", "no_index", "infer")
_SINGLE = ("cuda", "base", "python", "exclude_newer", "index_url")


def saved_in(lock: Lock) -> dict[str, Any]:
    """Returns the lock's flags as settings, with paths from the current folder."""
    saved = lock.flags
    if saved is None:  # An older lock does not say which of its choices were typed.
        saved = {key: lock.request.get(key) for key in (*_FOR_A_GPU, "exclude-newer", "no-build")}
    found: dict[str, Any] = {}
    for name in _SAVED:
        if value := saved.get(name.replace("_", "-")):
            texts = tuple(map(str, value if isinstance(value, list) else [value]))
            if name in _PLACES:
                texts = tuple(_moved(name, text, lock.path.parent, Path()) for text in texts)
            elif name in _BOUNDS:
                texts = tuple(located(text, lock.path.parent) for text in texts)
            found[name] = True if name in _SWITCHES else texts[0] if name in _SINGLE else texts
    return found


def recalled(given: Settings, lock: Lock, table: Values, *, with_inputs: bool) -> Values:
    """Returns the saved flags that still apply. A single value in the project's table is newer."""
    left_out = set() if with_inputs else set(_INPUTS)
    if given.index_url or given.extra_index_urls:
        left_out.add("no_index")
    left_out |= table.keys() & {*_SINGLE, *_SWITCHES}
    own = saved_in(lock) | (_older_choices(lock, table) if with_inputs else {})
    if own.keys() & _FOR_A_GPU and _starts_anew(given, lock):
        left_out |= set(_FOR_A_GPU)
    return {k: value for k, value in own.items() if k not in left_out and not getattr(given, k)}


def _starts_anew(given: Settings, lock: Lock) -> bool:
    """Returns whether host flags come with other requirements, or describe another machine."""
    if not (given.hosts or given.platform or given.driver or given.gpus):
        return False
    is_asked = bool(given.requirements)
    return is_asked or not is_for(lock, target_host(given, toolchains=lock.toolchains))


def _older_choices(lock: Lock, table: Values) -> dict[str, tuple[str, ...]]:
    """Returns the extras and groups of a lock that has no flags, going by its requirements."""
    if lock.flags is not None or not PYPROJECT.is_file():
        return {}
    given = [Choice("extra", name) for name in map(canonicalize_name, table.get("extras", ()))]
    given += (Choice("group", name) for name in map(canonicalize_name, table.get("groups", ())))
    texts = map(str, lock.request.get("requirements", ()))
    locked = [text for text in texts if text not in table.get("requirements", ())]
    found: dict[str, tuple[str, ...]] = {}
    for kind, name, _ in Pyproject(PYPROJECT).choices_in(locked, given):
        found[f"{kind}s"] = (*found.get(f"{kind}s", ()), name)
    return found


def keeps_hosts(given: Settings, lock: Lock) -> bool:
    """Returns whether the host flags amend the lock's hosts, or else describe another machine."""
    if given.hosts or given.platform or (given.driver and given.gpus):
        return False
    if names_macos(given.distro):
        return lock.platform.startswith("macos")
    if given.distro or given.glibc:
        return lock.platform.startswith("linux")
    amended = ("linux", "windows") if IS_WINDOWS else "linux"
    return lock.platform.startswith(amended) or not (given.driver or given.gpus)


def to_save(values: Values, folder: Path) -> dict[str, Any]:
    """Returns the `flags` table for a lock in a folder: no secrets, and paths from there."""

    def saved(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return [saved(name, each) for each in value]
        if name in _BOUNDS:
            return portable(public_requirement(value), folder)
        if name not in _PLACES:
            return value
        text = (public_channel if name == "channels" else public)(with_variables(value))
        return _moved(name, text, Path(), folder)

    # The lock's hosts have its Python. The flag matters only where it overrules the project's.
    # To do without a package for good, one edits the files, unless those no longer bind.
    applies = {"python": PYTHON_VERSION.exists(), "without": values.get("infer")}
    names = (name for name in _SAVED if applies.get(name, True))
    return {name.replace("_", "-"): saved(name, values[name]) for name in names if values.get(name)}


def _moved(name: str, text: str, start: Path, folder: Path) -> str:
    """Returns a path that is relative to `start` as one that is relative to `folder`."""
    is_name = name == "channels" and not text.startswith(".")
    if is_name or "://" in text or text.startswith("~") or os.path.isabs(text):
        return text
    path = relative(start / text, folder)
    return "./" * (name == "channels" and not path.is_absolute()) + path.as_posix()
