"""The result of `sync`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.errors import CudalockError
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Outcome
from cudalock.workflow.findings import Findings

if TYPE_CHECKING:
    from cudalock.validate.stages import Stage
    from cudalock.validate.validation import Validation
    from cudalock.workflow.repair.testing import Tested
    from cudalock.workflow.solving import Solved


@dataclass(frozen=True)
class Repairs:
    before: Lock
    target: "Solved"
    """The repair's own solution, which has the reasons."""


@dataclass(frozen=True)
class Synced:
    lock: Lock
    """The one for this machine."""
    prefix: Path
    outcome: Outcome
    kernel: Path | None = None
    """The folder of the Jupyter kernel that was registered."""
    remembered: str | None = None
    """If there was nothing to do, what the last validation left out of "everything loads"."""
    findings: Findings = field(default_factory=Findings)
    solved: "Solved | None" = None
    """How the lock was made, if it was written."""
    validation: "Validation | None" = None
    tested: "Tested | None" = None
    repairs: Repairs | None = None
    is_changed: bool = False
    """Whether the environment was replaced."""
    is_kept: bool = False
    """Whether the old lock and environment were left, since the new ones do worse."""
    failure: CudalockError | None = None

    @property
    def test_stage(self) -> "Stage | None":
        return self.tested.stage if self.tested else None
