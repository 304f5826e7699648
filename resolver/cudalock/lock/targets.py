"""Bringing the locks of several targets to the same versions, as far as wheels allow."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self, TypeVar

from packaging.version import Version

from cudalock.lock.earlier import changes, earlier_pins, for_another_target, public_versions
from cudalock.lock.lockfile import Lock
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import TORCH
from cudalock.solve.pins import Resolution


@dataclass(frozen=True)
class Target(ABC):
    """One that has been solved."""

    resolution: Resolution
    is_new: bool
    """Whether it had no lock before."""

    @property
    @abstractmethod
    def lock(self) -> Lock: ...

    @abstractmethod
    def again(self, earlier: Earlier, only_binary: Collection[str] = ()) -> Self:
        """Solved with other pins to keep."""

    def with_reasons_of(self, first: Self) -> Self:
        """A pin that is merely kept gets no reason, so the reasons of the first search stand."""
        moved = {change.package for change in changes(first.lock, self.lock)}
        reasons = {r.name: r for r in first.resolution.held_back if r.name not in moved}
        own = (each for each in self.resolution.held_back if each.name not in reasons)
        held_back = (*reasons.values(), *own)
        return replace(self, resolution=replace(self.resolution, held_back=held_back))


T = TypeVar("T", bound=Target)


def aligned(best: list[T]) -> list[T]:
    """Each was solved alone. Each in turn sets the versions for the rest."""
    if not best[1:]:
        return best
    # Any target can follow the one that is held furthest back, so that is tried first.
    for place in sorted(range(len(best)), key=lambda n: (best[n].is_new, _torch(best[n]))):
        if not differing(best):
            break
        # One may set torch's version and the next OpenCV's, so each starts from the best so far.
        leader = best[place]
        trial = [each if each is leader else _following(each, leader) for each in best]
        # Agreeing on what was asked for comes before agreeing on dependencies.
        best = min(best, trial, key=_disagreement)
    return best


def differing(results: Sequence[Target]) -> list[str]:
    versions = [public_versions(each.lock) for each in results] if results[1:] else []
    pairs = combinations(versions, 2)
    return sorted({name for a, b in pairs for name in a.keys() & b.keys() if a[name] != b[name]})


def _disagreement(results: Sequence[Target]) -> tuple[int, int]:
    names = differing(results)
    asked = {name for each in results for name in each.resolution.headline}
    return len(asked.intersection(names)), len(names)


def _following(own: T, leader: T) -> T:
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
        found = own.again(wanted, wheels)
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
    result = own.again(earlier_pins(found.lock))
    return result.with_reasons_of(own) if _compiled(result) <= compiled else own


def _compiled(result: Target) -> set[str]:
    return {pin.name for pin in result.resolution.pins if not pin.file.is_wheel}


def _torch(result: Target) -> Version:
    versions = earlier_pins(result.lock).versions
    return versions.get(TORCH) or Version("0")
