"""The causes, warnings and fixes that every verdict has, with what they are about."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from cudalock.errors import CudalockError, Incompatible
from cudalock.host.fleet import culprit
from cudalock.model.causes import Cause, Fix
from cudalock.model.host import Host

if TYPE_CHECKING:
    from cudalock.workflow.fixes import Remedy
    from cudalock.workflow.inputs.merge import Inputs


@dataclass(frozen=True)
class Subject:
    """What was judged."""

    host: Host | None = None
    inputs: "Inputs | None" = None
    """The settings and files that a fix changes."""
    has_own_python: bool = False
    """Whether conda chooses the Python, so that the host's does not matter."""

    def as_saved(self) -> Self:
        """Returns it as it is once the fixes that were applied have been written."""
        if not (inputs := self.inputs):
            return self
        amendments = replace(inputs.amendments, applied=())
        return replace(self, inputs=replace(inputs, amendments=amendments))

    def placed(self, cause: Cause) -> Cause:
        """Returns the cause with the name of the fleet's member that it is about."""
        return replace(cause, host=culprit(self.host, cause)) if self.host else cause


@dataclass(frozen=True)
class Findings:
    subject: Subject = Subject()
    causes: Sequence[Cause] = ()
    warnings: Sequence[Cause] = ()
    fixes: Sequence[Fix] = ()
    hints: Sequence[str] = ()
    applied: Sequence[int] = ()
    """The fixes that led here and were not written, so that a further one must repeat them."""

    @classmethod
    def of(cls, error: CudalockError) -> Self:
        subject = error.subject or Subject()
        applied = subject.inputs.amendments.applied if subject.inputs else ()
        return cls(subject, error.causes, error.warnings, error.fixes, error.hints, applied)

    @property
    def can_be_fixed(self) -> bool:
        return not all(fix.is_action for fix in self.fixes)

    @cached_property
    def remedies(self) -> "list[Remedy]":
        """Each fix as a command line, and where it can be applied as edits too."""
        if not self.fixes:
            return []
        from cudalock.workflow.fixes import remedy_for  # It loads the readers of every file.

        return [remedy_for(fix, self.subject.inputs) for fix in self.fixes]


class Refusal(Incompatible):
    """A refusal that knows what it is about."""

    def __init__(self, error: Incompatible, subject: Subject) -> None:
        super().__init__(
            str(error), error.causes, warnings=error.warnings, fixes=error.fixes, hints=error.hints
        )
        self.subject = subject


@contextmanager
def judging(subject: Subject) -> Iterator[None]:
    """Gives its subject to an error that has none yet."""
    try:
        yield
    except Refusal:
        raise
    except Incompatible as error:
        raise Refusal(error, subject) from error
    except CudalockError as error:  # The host is not to blame.
        error.subject = error.subject or Subject(inputs=subject.inputs)
        raise
