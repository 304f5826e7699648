"""What a search gives: a solution, or a proof that there is none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cudalock.errors import NoAnswer
from cudalock.model.causes import Cause
from cudalock.solve.need import NOTHING, Candidate, Key, Need, Preference
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release

_MAX_DEAD_ENDS = 500


@dataclass(frozen=True)
class Solution:
    pins: Mapping[Key, Candidate]
    needs: Mapping[Key, Sequence[Need]]
    """Those on each package."""

    @cached_property
    def releases(self) -> dict[str, Offer]:
        return {key.name: candidate.release for key, candidate in self.pins.items()}

    @cached_property
    def with_files(self) -> dict[str, Release]:
        """Those that are not `Recorded`, by name."""
        return {n: each for n, each in sorted(self.releases.items()) if isinstance(each, Release)}

    @cached_property
    def dependency_names(self) -> dict[str, set[str]]:
        """For each package, the others that it brings in."""
        graph: dict[str, set[str]] = {key.name: set() for key in self.pins}
        for key, needs in self.needs.items():
            for need in needs:
                if need.by and need.by.name != key.name and need.brings_in:
                    graph[need.by.name].add(key.name)
        return graph


class Link(NamedTuple):
    """A need that is in force, and how the search came to it."""

    need: Need
    origin: Key | None = None
    """The decision that brought it. None for a root."""
    above: "Link | None" = None
    """What brought that package in."""

    def chain(self) -> Iterator[Need]:
        """From this need up to a root."""
        link: Link | None = self
        while link:
            yield link.need
            link = link.above


@dataclass(frozen=True)
class DeadEnd:
    """Needs on one package that no release meets, or with `clash` not the chosen one."""

    key: Key
    needs: tuple[Need, ...]
    clash: bool = False
    links: tuple[Link, ...] = field(default=(), compare=False)
    """One for each need."""


@dataclass
class Proof:
    culprits: set[Key] = field(default_factory=set)
    """No solution has all of these as they are now pinned. None are left in a whole proof."""
    dead_ends: dict[DeadEnd, None] = field(default_factory=dict)
    """Its leaves, in the order found."""
    asked: set[str] = field(default_factory=set)
    """The packages whose roots it rests on."""
    preferences: set[Preference] = field(default_factory=set)
    """Those whose soft needs it rests on."""

    @classmethod
    def of(cls, cause: Cause) -> "Proof":
        """For a requested package that is ruled out after the search."""
        end = DeadEnd(Key(cause.package), (Need(NOTHING, faults=(cause,)),))
        return cls(dead_ends={end: None}, asked={cause.package})

    def absorb(self, other: "Proof") -> None:
        self.culprits |= other.culprits
        self.asked |= other.asked
        self.preferences |= other.preferences
        if len(self.dead_ends) < _MAX_DEAD_ENDS:
            self.dead_ends |= other.dead_ends


class SearchLimit(NoAnswer):
    proof: Proof | None = None
    """What had been proved so far."""
