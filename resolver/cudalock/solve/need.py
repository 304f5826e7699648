"""The one kind of value that carries every constraint on a choice of releases."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

from packaging.specifiers import SpecifierSet

from cudalock.model.causes import Cause, Code, Demand, Finding, Why
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release


class Key(NamedTuple):
    """What is decided once. Each extra is decided apart, and needs its own release."""

    name: str
    extra: str = ""


class Candidate(NamedTuple):
    release: Offer
    extra: str = ""

    @property
    def key(self) -> Key:
        return Key(self.release.name, self.extra)


NOTHING = Key("<nothing>")
"""It has no releases, so whatever needs it is unusable."""


class Aim(Enum):
    """What a soft need is for."""

    KEEP_PIN = auto()
    LOCKABLE_LIBTORCH = auto()
    PREBUILT_WHEEL = auto()
    NEWER = auto()
    CLEAR_DOUBT = auto()
    IMPORT = auto()
    AVOID_OVERLAP = auto()
    COMPILER = auto()


class Preference(NamedTuple):
    """The soft needs that have one preference are given up together."""

    aim: Aim
    package: str
    about: tuple[str, ...] = ()


class Rule(Protocol):
    """What no range of versions can say. Each is a frozen dataclass, in its check's module."""

    def finding(self, release: Offer, /) -> Finding | None:
        """Returns what is wrong with a release of the package that the need is on."""


@dataclass(frozen=True, eq=False)
class Need:
    on: Key
    by: Offer | None = None
    """None for the user's, and for our own."""
    why: Why = Why.DECLARED

    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    either: tuple[SpecifierSet, ...] = ()
    """A release must match one of these too, if there are any."""
    only: Offer | None = None
    through: str = ""
    """The extra of `by` that has it."""
    rule: Rule | None = None

    brings_in: bool = True
    """If not, it binds only once something else has brought the package in."""
    preference: Preference | None = None
    """None for a hard need, which can refuse a request. A soft one only steers."""
    is_guard: bool = False
    """Whether it limits what may be given up for its preference, until that is granted."""
    doubt: Preference | None = None
    """The preference under which the mere doubts of a hard need's rule bind too."""
    allowed: frozenset[Code] = frozenset()
    """The findings that the user has turned into warnings."""

    faults: tuple[Cause, ...] = ()
    """The causes that make a release unusable, if this is its need on `NOTHING`."""
    code: Code = Code.VERSION_CONFLICT
    """What it means to have a release that this does not name."""

    @property
    def demand(self) -> Demand:
        if not self.by:
            return Demand(self.why, str(self))
        extra = f"[{self.through}]" if self.through else ""
        return Demand(f"{self.by.name}{extra} {self.by.version}", str(self))

    @cached_property
    def narrows(self) -> bool:
        return bool(self.specifier or self.only or self.either)

    @cached_property
    def is_exact(self) -> bool:
        return any(s.operator in ("==", "===") and "*" not in s.version for s in self.specifier)

    @cached_property
    def with_doubts(self) -> "Need":
        return replace(self, preference=self.doubt, doubt=None)

    def names(self, release: Offer) -> bool:
        """Returns whether the release meets all of this but its rule."""
        if self.only not in (None, release):
            return False
        if self.either and not any(each.contains(release.version) for each in self.either):
            return False
        return self.specifier.contains(release.version, prereleases=True)

    def objection(self, release: Offer) -> Cause | None:
        """Returns the finding of this need's rule against a release, if that binds."""
        if not (self.rule and (finding := self.rule.finding(release))):
            return None
        binds = (finding.hard or self.preference) and finding.cause.code not in self.allowed
        return finding.cause if binds else None

    def accepts(self, release: Offer) -> bool:
        return self.names(release) and not self.objection(release)

    def unlocks(self, release: Offer) -> bool:
        """Returns whether it asks for a release that is on request: a file, or one yanked."""
        if self.by is release or self.preference:
            return False
        return self.only is release if release.direct else self.is_exact and self.brings_in

    def __str__(self) -> str:
        name = self.on.name + f"[{self.on.extra}]" * bool(self.on.extra)
        if isinstance(self.only, Release) and self.only.direct:
            return f"{name} @ {self.only.file.url}"
        if self.either:
            return name + " or ".join(map(str, self.either))
        clauses = sorted(self.specifier, key=lambda each: (each.operator[0] != ">", str(each)))
        return f"{name}=={self.only.version}" if self.only else name + ",".join(map(str, clauses))


def unusable(release: Offer, *faults: Cause) -> Need:
    return Need(NOTHING, release, Why.FOUND, faults=faults)


def soft_need(
    preference: Preference, name: str, *, is_guard: bool = False, **accepts: object
) -> Need:
    """Returns a soft need of our own, which binds a package without bringing it in."""
    need = Need(
        Key(name), None, Why.PREFERRED, brings_in=False, preference=preference, is_guard=is_guard
    )
    return replace(need, **accepts)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Always:
    """The rule that no release passes."""

    cause: Cause

    def finding(self, _: Offer) -> Finding:
        return Finding(self.cause, hard=True)
