"""Every failure that is not a bug, each with its exit code."""

from collections.abc import Sequence
from typing import Any

from cudalock.model.causes import Cause, Fix

NOT_PROVED = 3
"""The exit code when everything loads, and there is no GPU to run on."""


class CudalockError(Exception):
    """A failure to report without a traceback."""

    exit_code: int
    causes: tuple[Cause, ...] = ()
    warnings: tuple[Cause, ...] = ()
    fixes: tuple[Fix, ...] = ()
    subject: Any = None
    """The workflow's `Subject`: the host that was judged, and the inputs that a fix changes."""

    def __init__(self, message: str, *, hints: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.hints = tuple(hints)


class Incompatible(CudalockError):
    """The request or lock cannot work on the host."""

    exit_code = 1

    def __init__(
        self,
        message: str,
        causes: Sequence[Cause],
        *,
        warnings: Sequence[Cause] = (),
        fixes: Sequence[Fix] = (),
        hints: Sequence[str] = (),
    ) -> None:
        super().__init__(message, hints=hints)
        self.fixes = tuple(fixes)
        self.causes = tuple(causes)
        self.warnings = tuple(warnings)


class BadInput(CudalockError):
    """A flag, requirement or file that the user has to correct."""

    exit_code = 2


class NoAnswer(CudalockError):
    """The network, the disk or a limit got in the way. Says nothing about compatibility."""

    exit_code = 4


class NotCached(NoAnswer):
    def __init__(self, url: str) -> None:
        super().__init__(f"{url} is not in the cache", hints=["run once without --offline"])


class BuildFailed(NoAnswer):
    """A package's own build code failed here, which may not happen elsewhere."""

    def __init__(
        self, message: str, *, hints: Sequence[str] = (), file: str = "", output: str = ""
    ) -> None:
        """`output` is what the build of that `file` printed, if that is still to be explained."""
        super().__init__(message, hints=hints)
        self.file, self.output = file, output


class CannotBuild(Incompatible, BuildFailed):
    """A build has failed for want of something that this machine lacks."""
