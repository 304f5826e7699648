"""Solving a lock in the light of the one that is there, and of the other targets'."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from packaging.version import Version

from cudalock.cli.job import Job
from cudalock.cli.request import named
from cudalock.errors import BadInput
from cudalock.explain.refusal import resolve_or_explain
from cudalock.lock.earlier import earlier_pins, for_another_target, public_versions
from cudalock.lock.lockfile import Lock, parse_lock
from cudalock.lock.write import lock_text
from cudalock.model.earlier import Earlier
from cudalock.model.request import Request
from cudalock.solve.lockable import lockable
from cudalock.solve.pins import Resolution


@dataclass(frozen=True)
class Result:
    job: Job
    request: Request
    resolution: Resolution

    @cached_property
    def text(self) -> str:
        return lock_text(self.job.options.output, self.request, self.job.host, self.resolution)

    @cached_property
    def lock(self) -> Lock:
        return parse_lock(self.job.options.output, self.text)


def solve(job: Job, earlier: Earlier, only_binary: Collection[str] = ()) -> Result:
    request = replace(
        job.request, earlier=earlier, only_binary=job.request.only_binary.union(only_binary)
    )
    with job.solving() as repository:
        request = named(request, job.host, repository)
        found = resolve_or_explain(request, job.host, repository)
        return Result(job, request, lockable(found, request, job.host, repository))


def solve_all(jobs: Sequence[Job], upgrade: Sequence[str]) -> list[Result]:
    """Each alone, and then with each in turn setting the versions for the rest."""
    best = [solve(job, job.earlier(_among(upgrade, job, jobs))) for job in jobs]
    if not best[1:]:
        return best
    # Any target can follow the one that is held furthest back, so that is tried first.
    for place in sorted(range(len(best)), key=lambda n: (not jobs[n].old, _torch(best[n]))):
        if not differing(best):
            break
        # One may set torch's version and the next OpenCV's, so each starts from the best so far.
        leader = best[place]
        trial = [each if each is leader else _following(each, leader) for each in best]
        # Agreeing on what was asked for comes before agreeing on dependencies.
        best = min(best, trial, key=_disagreement)
    return best


def differing(results: Sequence[Result]) -> list[str]:
    versions = [public_versions(each.lock) for each in results] if results[1:] else []
    pairs = combinations(versions, 2)
    return sorted({name for a, b in pairs for name in a.keys() & b.keys() if a[name] != b[name]})


def _disagreement(results: Sequence[Result]) -> tuple[int, int]:
    names = differing(results)
    asked = {name for each in results for name in each.resolution.headline}
    return len(asked.intersection(names)), len(names)


def _following(own: Result, leader: Result) -> Result:
    """With as many of the leader's versions as it can have without compiling anything more."""
    mine, theirs = earlier_pins(own.lock), for_another_target(leader.lock)
    wanted = replace(
        theirs,
        versions={**mine.versions, **theirs.versions},
        conda={**mine.conda, **theirs.conda},
        commits={**mine.commits, **theirs.commits},
        files=mine.files,
    )
    # An sdist is kept out of the search, since even to consider it may run its build.
    compiled = _compiled(own)
    wheels = {pin.name for pin in own.resolution.pins} - compiled
    while True:
        found = solve(own.job, wanted, wheels)
        versions = earlier_pins(found.lock).versions
        # A package that cannot follow stays where it was.
        stay = {
            name: version
            for name, version in mine.versions.items()
            if name in versions and not wanted.has(name, versions[name])
            if version != wanted.versions[name]
        }
        added = _compiled(found) - compiled - wheels
        if not (stay or added):
            break
        wanted, wheels = replace(wanted, versions={**wanted.versions, **stay}), wheels | added
    # The lock and its reasons must be those of the request as the user made it.
    result = solve(own.job, earlier_pins(found.lock))
    if not _compiled(result) <= compiled:
        return own
    # A pin that is merely kept gets no reason, so those of the first search stand.
    now = {pin.name: str(pin.version) for pin in result.resolution.pins}
    reasons = {each.name: each for each in result.resolution.held_back}
    reasons |= {r.name: r for r in own.resolution.held_back if now.get(r.name) == r.version}
    return replace(result, resolution=replace(result.resolution, held_back=(*reasons.values(),)))


def _compiled(result: Result) -> set[str]:
    return {pin.name for pin in result.resolution.pins if not pin.file.is_wheel}


def _torch(result: Result) -> Version:
    versions = earlier_pins(result.lock).versions
    return versions.get("torch") or Version("0")


def _among(upgrade: Sequence[str], job: Job, jobs: Sequence[Job]) -> list[str]:
    """A package may be in only some of the locks. If it is in none, that is an error."""
    return [name for name in upgrade if _has(job, name) or not any(_has(j, name) for j in jobs)]


def _has(job: Job, name: str) -> bool:
    try:
        return bool(job.earlier([name]).upgraded)
    except BadInput:
        return False
