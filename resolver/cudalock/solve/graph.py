"""The terms of the search: releases, requirements and solutions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from packaging.specifiers import SpecifierSet

from cudalock.model.causes import Cause, Code
from cudalock.solve.releases import Release


class Key(NamedTuple):
    """What is decided once. Each extra is decided apart, and requires its own release."""

    name: str
    extra: str = ""


class Candidate(NamedTuple):
    release: Release
    extra: str = ""

    @property
    def key(self) -> Key:
        return Key(self.release.name, self.extra)


@dataclass(frozen=True, eq=False)
class Requirement:
    key: Key
    parent: Release | None = None
    """None for a requirement of the user's."""
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    only: Release | None = None
    condition: Callable[[Release], Cause | None] | None = None
    """A need that metadata cannot express. It returns its objection to a release."""
    optional: bool = False
    """It constrains a package that something else requires, and brings in nothing itself."""
    unmet: Cause | None = None
    """Why its parent is unusable. The key of such a requirement has no releases."""

    either: tuple[SpecifierSet, ...] = ()
    """A release must match one of these too, if there are any."""
    code: Code = Code.VERSION_CONFLICT
    """What it means to have a release that this does not name."""

    @cached_property
    def narrows(self) -> bool:
        return bool(self.specifier or self.only or self.either)

    @cached_property
    def is_exact(self) -> bool:
        return any(s.operator in ("==", "===") and "*" not in s.version for s in self.specifier)

    def names(self, release: Release) -> bool:
        """Whether the release meets the part of this that metadata can express."""
        if self.only not in (None, release):
            return False
        if self.either and not any(each.contains(release.version) for each in self.either):
            return False
        return self.specifier.contains(release.version, prereleases=True)

    def objection(self, release: Release) -> Cause | None:
        return self.condition(release) if self.condition else None

    def accepts(self, release: Release) -> bool:
        return self.names(release) and not self.objection(release)

    def unlocks(self, release: Release) -> bool:
        """Whether it asks for a release that is offered only on request."""
        if self.parent is release:
            return False
        return self.only is release if release.direct else self.is_exact and not self.optional

    def __str__(self) -> str:
        if self.only and self.only.direct:
            return f"{self.key.name} @ {self.only.file.url}"
        if self.either:
            return self.key.name + " or ".join(map(str, self.either))
        return f"{self.key.name}{f'=={self.only.version}' if self.only else self.specifier}"


class Universe(Protocol):
    """All that a search knows of packages."""

    unlocked: set[Release]
    """The on-request releases that some requirement seen so far has asked for."""

    def releases(self, name: str) -> Sequence[Release]:
        """Every release that `matches` could yield, and more."""

    def named_by(self, requirement: Requirement) -> Set[Release]:
        """The releases for which `requirement.names` holds."""

    def matches(
        self, key: Key, requirements: Sequence[Requirement], *, permissive: bool = False
    ) -> Iterator[Candidate]:
        """Usable candidates that meet all the requirements, best first.

        `permissive` adds `unlocked` ones, which a requirement still to come may ask for.
        """

    def dependencies(self, candidate: Candidate) -> Iterator[Requirement]:
        """Cheapest first, so that a caller who stops at a conflict fetches less."""


@dataclass(frozen=True)
class Solution:
    pins: Mapping[Key, Candidate]
    requirements: Mapping[Key, Sequence[Requirement]]

    @cached_property
    def releases(self) -> dict[str, Release]:
        return {key.name: candidate.release for key, candidate in self.pins.items()}

    @cached_property
    def dependency_names(self) -> dict[str, set[str]]:
        """For each package, the others that it brings in."""
        graph: dict[str, set[str]] = {key.name: set() for key in self.pins}
        for key, requirements in self.requirements.items():
            for each in requirements:
                if each.parent and each.parent.name != key.name and not each.optional:
                    graph[each.parent.name].add(key.name)
        return graph


def verified(
    universe: Universe, roots: Iterable[Requirement], pins: Mapping[Key, Candidate]
) -> Solution | None:
    """The pins that the roots reach, or None unless those meet every requirement."""
    reached: dict[Key, Candidate] = {}
    requirements: dict[Key, list[Requirement]] = {}
    pending = list(roots)
    for requirement in pending:
        key = requirement.key
        requirements.setdefault(key, []).append(requirement)
        if key not in reached and not requirement.optional:
            if key not in pins:
                return None
            reached[key] = pins[key]
            pending += universe.dependencies(pins[key])
    for key, (release, extra) in reached.items():
        if not all(requirement.accepts(release) for requirement in requirements[key]):
            return None
        if (
            release.on_request
            and not extra
            and not any(r.unlocks(release) for r in requirements[key])
        ):
            return None
    return Solution(reached, requirements)


Rank = tuple[bool, bool, bool, int, int, Key]


class Order:
    """Which package to decide next. One decided earlier is likelier to get its newest release."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}
        self._tiers: dict[str, int] = {}

    def see(self, requirement: Requirement) -> None:
        if not requirement.optional:
            self._seen.setdefault(requirement.key.name, len(self._seen))

    def swap(self, victim: str, culprits: Iterable[str]) -> bool:
        """Move a package ahead of those that keep ruling out its releases. It moves only once."""
        if self._tiers.get(victim, 0) < 0:
            return False
        self._tiers[victim] = -1
        for name in culprits:
            self._tiers.setdefault(name, 1)
        return True

    def hasten(self, name: str) -> bool:
        """Decide a package before those that could constrain it. False if that is no news."""
        before, self._tiers[name] = self._tiers.get(name), -2
        return before != -2

    def postpone(self, name: str, steps: int = 1) -> None:
        """Decide a package after all those that could constrain it."""
        self._tiers[name] = 1 + steps

    def rank(self, key: Key, requirements: Iterable[Requirement]) -> Rank:
        needed = [requirement for requirement in requirements if not requirement.optional]
        return (
            not needed,
            not any(requirement.only for requirement in needed),
            not any(requirement.is_exact for requirement in needed),
            self._tiers.get(key.name, 0),
            self._seen.get(key.name, 0),
            key,
        )
