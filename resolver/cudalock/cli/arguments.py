"""The command line of a fix: the one that was given, with the fix's changes."""

import os
import re
import shlex
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cudalock.cli.requirements import public_requirement
from cudalock.model.causes import Fix
from cudalock.model.request import NO_CUTOFF
from cudalock.project.collected import OTHER_FILES
from cudalock.urls import public, public_channel

_SHARED_FLAGS = (
    *("host", "driver", "gpu", "distro", "glibc", "python", "platform", "toolchain"),
    *(
        "base",
        "cuda",
        "as_of",
        "exclude_newer",
        "no_build",
        "allow",
        "pre",
        "only_binary",
        "no_binary",
    ),
    *("constrain", "override", "no_index", "trusted_host", "keyring_provider"),
    *("index_url", "extra_index_url", "find_links", "channel", "offline"),
)
ADDED_FLAGS = ("override", "constrain")
"""A fix adds to these lists, and replaces any other flag."""


def fix_arguments(fix: Fix, options: Namespace) -> list[str]:
    """Those that both `resolve` and `explain` take."""
    flags: dict[str, Any] = {name: getattr(options, name, None) for name in _SHARED_FLAGS}
    flags |= with_added(changed_flags(fix, options), flags) | _of_the_project(fix, options)
    flags["channel"] = list(map(public_channel, flags["channel"] or ()))
    flags["fresh"] = _is_whole(options)
    channels = tuple(flags["channel"])
    own = (w if w.endswith(channels) else public(w, is_file=" @ " in w) for w in words(flags))
    implied = () if flags.get("requirement") else fix.implied
    return [*map(public_requirement, fix.requirements), *implied, *own]


def changed_flags(fix: Fix, options: Namespace) -> dict[str, Any]:
    flags = {flag: list(value) if isinstance(value, tuple) else value for flag, value in fix.flags}
    if getattr(options, "has_cutoff_setting", False) and "exclude_newer" in flags:
        flags["exclude_newer"] = flags["exclude_newer"] or NO_CUTOFF
    return flags


def with_added(changed: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the changed flags, with what each of `ADDED_FLAGS` had before."""
    added = (flag for flag in ADDED_FLAGS if flag in changed)
    return {**changed, **{flag: [*(before.get(flag) or ()), *changed[flag]] for flag in added}}


def _of_the_project(fix: Fix, job: Namespace) -> dict[str, Any]:
    """A `pyproject.toml` is more than its requirements, so it stays unless it is in the way."""
    files, changed = getattr(job, "requirement", ()), dict(fix.flags)
    if not any(Path(each).suffix.lower() == ".toml" for each in files):
        return {}
    if any(value is None and flag in job.table for flag, value in fix.flags):
        return {}
    if changed.get("python") and not job.pythons.contains(f"{changed['python']}.99"):
        return {}
    kept = {flag: getattr(job, flag) for flag in ("requirement", "extra", "all_extras", "group")}
    gone = (re.sub(r"(?<=\w)[^\w.:/-].*", "", old) for old, _ in fix.moves if old)
    return kept | {"target": job.target, "without": list(dict.fromkeys([*job.without, *gone]))}


def words(values: Mapping[str, Any]) -> Iterator[str]:
    """Flags as they would be typed, from their names in `argparse`."""
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list | tuple) else filter(None, [value]):
            if each is True:
                yield flag
            else:
                yield from [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]


def _is_whole(options: Namespace) -> bool:
    """Whether a lock must add nothing to the fix. One that left out the project must keep it."""
    has_project = any(map(os.path.exists, ("pyproject.toml", *OTHER_FILES)))
    lock = getattr(options, "output", None) or "pylock.toml"
    return os.path.isfile(lock) and (getattr(options, "follows_lock", False) or not has_project)


def fix_command(fix: Fix, options: Namespace) -> str:
    lock = getattr(options, "output", None)
    elsewhere = ["-o", str(lock)] if lock not in (None, Path("pylock.toml")) else []
    return shlex.join(["cudalock", "resolve", *fix_arguments(fix, options), *elsewhere])
