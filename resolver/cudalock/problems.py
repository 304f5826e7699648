"""The causes that the commands themselves find."""

from collections.abc import Sequence
from pathlib import Path

from cudalock.model.causes import Cause
from cudalock.model.problems.installed import LoaderChanged, LockWouldChange, NoLock
from cudalock.model.problems.releases import NoVerdict


def no_lock(path: Path) -> Cause:
    return Cause(NoLock(path))


def loader_changed(name: str, lock: Path) -> Cause:
    return Cause(LoaderChanged(name, lock))


def lock_would_change(path: Path, moved: Sequence[str]) -> Cause:
    return Cause(LockWouldChange(path, tuple(moved)))


def not_checked(requirement: str, error: Exception) -> Cause:
    return Cause(NoVerdict(requirement, str(error)))
