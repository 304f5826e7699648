"""Solving a lock in the light of the one that is there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cudalock.cli.job import Job
from cudalock.cli.recall import newly_asked
from cudalock.cli.request import named
from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput
from cudalock.lock.lockfile import Lock, parse_lock
from cudalock.lock.targets import Target, aligned
from cudalock.lock.write import lock_text
from cudalock.model.earlier import Earlier
from cudalock.model.request import Request
from cudalock.solve.wrappers.lockable import lockable


@dataclass(frozen=True)
class Result(Target):
    job: Job
    request: Request

    @cached_property
    def text(self) -> str:
        return lock_text(self.job.options.output, self.request, self.job.host, self.resolution)

    @cached_property
    def lock(self) -> Lock:
        return parse_lock(self.job.options.output, self.text)

    def again(self, earlier: Earlier, only_binary: Collection[str] = ()) -> "Result":
        return solve(self.job, earlier, only_binary)


def solve(
    job: Job,
    earlier: Earlier | None = None,
    only_binary: Collection[str] = (),
    upgrade: Sequence[str] = (),
) -> Result:
    """Without `earlier`, it keeps the job's own pins, less those to `upgrade`."""
    with job.solving() as repository:
        job.settle(repository)
        files = job.request.files
        files = replace(files, only_binary=files.only_binary.union(only_binary))
        request = replace(job.request, earlier=earlier or job.earlier(upgrade), files=files)
        request = named(request, job.host, repository)
        new = newly_asked(job.options, request)
        found = resolve_or_explain(request, job.host, repository, job.announce, new)
        return Result(lockable(found, request, job.host, repository), not job.old, job, request)


def solve_all(jobs: Sequence[Job], upgrade: Sequence[str]) -> list[Result]:
    return aligned([solve(job, upgrade=_among(upgrade, job, jobs)) for job in jobs])


def _among(upgrade: Sequence[str], job: Job, jobs: Sequence[Job]) -> list[str]:
    """A package may be in only some of the locks. If it is in none, that is an error."""
    return [name for name in upgrade if _has(job, name) or not any(_has(j, name) for j in jobs)]


def _has(job: Job, name: str) -> bool:
    try:
        return bool(job.earlier([name]).upgraded)
    except BadInput:
        return False
