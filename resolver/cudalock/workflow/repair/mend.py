"""Running one repair, for `sync` and for `resolve --validate`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.errors import CudalockError
from cudalock.lock.lockfile import Lock
from cudalock.model.host import Host
from cudalock.model.request import Observation
from cudalock.validate.validation import Validation
from cudalock.workflow.repair.trial import Bench, Trial
from cudalock.workflow.repair.verdicts import validation_refusal
from cudalock.workflow.solving import Solved


@dataclass(frozen=True)
class Mended:
    target: Solved
    """The lock with as many of its failures gone as could be."""
    validation: Validation
    gave_up: bool
    """Whether the limit on environments ended the search."""
    of_any_host: tuple[Observation, ...]
    """What was seen that no other GPU would change, and so holds for other targets too."""

    def failure(self) -> CudalockError:
        """Returns the error for a lock that still fails."""
        return validation_refusal(
            self.validation, self.target.lock, self.target.job, gave_up=self.gave_up
        )


def mend(target: Solved, here: Host, install: Callable[[Lock], Path] | None = None) -> Mended:
    """Validates the target, unless it has its validation, and moves what its failures point to.

    `install` makes the environment of each lock that is tried, by default in a scratch folder.
    """
    job, request, resolution = target.job, target.request, target.resolution
    limit = job.inputs.settings.time_limit
    with (
        job.naming_errors(),
        job.solving() as repository,
        Bench(job.host, here, repository, limit, job.path, install) as bench,
    ):
        known = target.validation and Trial(request, resolution, target.validation)
        last = bench.mended(known or bench.tried(request, resolution))
    shared = tuple(seen for seen in last.request.observed if seen in bench.of_any_host)
    target = replace(target, request=last.request, resolution=last.resolution, validation=None)
    return Mended(target, last.validation, bench.gave_up, shared)
