"""What the user asks for, apart from the host."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any, Self

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cudalock.model.causes import OBSERVED, Allowances, Cause, Code, Quoted
from cudalock.model.conda import CondaRequirement
from cudalock.model.corrections import Correction
from cudalock.model.cuda import CudaVersion
from cudalock.model.day import Day
from cudalock.model.earlier import Earlier
from cudalock.model.host import Python

EVERY_PACKAGE = ":all:"
NO_CUTOFF = "false"
_CAUSE_KEYS = ("code", "package", "version", "problem")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_UNITS = "w|wks?|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?"
_SPAN = re.compile(rf"(\d+ ?({_UNITS}),? ?)+(ago)?|p(?=.*\d)(\d+[wd])*(t(\d+[hms])+)?")


@dataclass(frozen=True)
class CudaChoice:
    """A CUDA major, a major and minor, or with neither the CPU."""

    major: int | None = None
    minor: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip().lower()
        if text == "cpu":
            return cls()
        if variant := CudaVersion.of_variant(text):
            return cls(variant.major, variant.minor)
        if not (match := re.fullmatch(r"([1-9][0-9]?)(?:\.([0-9])(?:\.[0-9]+)?)?", text)):
            raise ValueError(f"{text!r} is neither a CUDA version such as 12.8, nor cpu")
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    @property
    def is_cpu(self) -> bool:
        return self.major is None

    def admits(self, cuda: CudaVersion) -> bool:
        return cuda.major == self.major and self.minor in (None, cuda.minor)

    def __str__(self) -> str:
        return ".".join(str(n) for n in (self.major, self.minor) if n is not None) or "cpu"


@dataclass(frozen=True)
class Observation:
    """What a failed validation has shown that one package must be."""

    cause: Cause
    """It names the release that failed, if one did. Its problem is `Quoted`, as a lock has it."""
    package: str
    versions: tuple[str, str] | None
    """The oldest and newest of a run of its releases that fail. None if it was missing."""

    @property
    def is_alone(self) -> bool:
        """Whether it holds always, and not only beside the release that the cause names."""
        return self.cause.package in ("", self.package)

    def __str__(self) -> str:
        run = " to ".join(dict.fromkeys(self.versions or ()))
        own = f"{self.package} {run}" if run else f"no {self.package}"
        return own if self.is_alone else f"{self.cause.package} {self.cause.version} with {own}"

    def rules_out(self, name: str, version: Version | str) -> bool:
        if name != self.package or not self.versions:
            return False
        with suppress(InvalidVersion):  # conda's may be of any form.
            return Version(self.versions[0]) <= Version(str(version)) <= Version(self.versions[1])
        return str(version) in self.versions

    def to_table(self) -> dict[str, Any]:
        cause = {key: text for key in _CAUSE_KEYS if (text := str(getattr(self.cause, key)))}
        versions = {"versions": list(self.versions)} if self.versions else {}
        return {"package": self.package, **versions, "cause": cause}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Raises `KeyError`, `TypeError` or `ValueError`."""
        code, package, version, problem = (str(table["cause"].get(key, "")) for key in _CAUSE_KEYS)
        cause = Cause(Quoted(Code(code), problem), package, version, OBSERVED)
        oldest, newest = map(str, table.get("versions", ("", "")))
        return cls(cause, str(table["package"]), (oldest, newest) if oldest else None)


@dataclass(frozen=True)
class Project:
    """The user's own, installed in place. Its dependencies are among the requirements."""

    name: str
    url: str
    built_with: frozenset[str] = frozenset()
    """The tools that its build uses, as `Metadata` has them."""


@dataclass(frozen=True)
class BuiltOn:
    """An environment that is there already, whose packages are never replaced."""

    interpreter: str
    versions: tuple[tuple[str, str], ...]
    """The versions of its packages. A lock has those that it uses."""


@dataclass(frozen=True)
class Variation:
    """What an explanation or a repair asks of the solver. No user types it, and no lock has it."""

    near: tuple[Requirement, ...] = ()
    """For these packages, the release closest to the specifier is preferred to the newest."""
    any_python: bool = False
    """Whether builds for other Pythons count too, which shows if the Python is to blame."""
    no_compile: bool = False
    """Whether to rule out the sdists of projects that publish native wheels."""
    is_sketch: bool = False
    """Whether such an sdist is taken to declare what its wheels do, which spares a build."""
    facts_only: bool = False
    """Whether libtorch is chosen from the shipped facts alone, which cannot give a lock."""
    doubts_day: bool = False
    """Whether the imports of the day's own releases are read too, since one has failed."""
    watched: tuple[str, ...] = ()
    """Packages for which to say what holds them back, although they were not asked for."""


@dataclass(frozen=True)
class Cutoffs:
    """How new a release may be."""

    moment: datetime | None = None
    """The first to exclude, as `--exclude-newer` gives it."""
    cooldown: str = ""
    """If that was given as a time before now, then as it was given."""
    own: tuple[tuple[str, str], ...] = ()
    """The cutoffs of particular packages and indexes, as they were given."""

    def of(self, name: str, index: str | None) -> datetime | None:
        own = (text for key in (name, index) for each, text in self.own if each == key)
        return parse_cutoff(text) if (text := next(own, None)) else self.moment

    def label(self, name: str = "", index: str | None = None) -> str:
        """Returns the words for the one that applies to a package on an index."""
        key = next((key for key in (name, index) if key in dict(self.own)), None)
        return f"the exclude-newer setting for {key}" if key else "--exclude-newer"


@dataclass(frozen=True)
class FileRules:
    """Which of a release's files may be used."""

    no_build: bool = False
    only_binary: frozenset[str] = frozenset()
    no_binary: frozenset[str] = frozenset()
    """Names, or `EVERY_PACKAGE`."""
    hashes: tuple[tuple[Requirement, frozenset[str]], ...] = ()
    """The only SHA-256s that the releases which a requirement names may have."""

    def may_build(self, name: str) -> bool:
        is_barred = self.no_build or not self.only_binary.isdisjoint((name, EVERY_PACKAGE))
        return name in self.no_binary or not is_barred

    def takes_wheels(self, name: str) -> bool:
        return name in self.only_binary or self.no_binary.isdisjoint((name, EVERY_PACKAGE))


@dataclass(frozen=True)
class ForLock:
    """What the lock records, and the solver never looks at."""

    indexes: tuple[str, ...] = ()
    """The indexes that were named, without secrets, each after its pinned packages."""
    other_indexes: frozenset[str] = frozenset()
    """A mark for each that is searched, other than the default."""
    editable: frozenset[str] = frozenset()
    """The URLs of folders."""
    variables: tuple[tuple[str, str], ...] = ()
    """The variables that activating a conda environment sets."""
    taken: tuple[tuple[str, str], ...] = ()
    """Each package that a search of the project has found, after the file that names it."""
    flags: Mapping[str, object] = field(default_factory=dict, compare=False)
    """The flags that were typed, as the lock keeps them."""


@dataclass(frozen=True)
class Request:
    requirements: tuple[Requirement, ...]
    texts: tuple[str, ...] = ()
    """The requirements as they were typed, without credentials."""
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    """Each replaces what packages declare of its project."""
    corrections: tuple[Correction, ...] = ()
    prereleases: bool = False
    prereleases_of: frozenset[str] = frozenset()
    """These packages' pre-releases count as final ones, even without `prereleases`."""
    cuda: CudaChoice | None = None
    channels: tuple[str, ...] = ()
    """The channels as they were named, without credentials."""
    allow: Allowances = field(default_factory=Allowances)
    cutoffs: Cutoffs = Cutoffs()
    day: Day | None = None
    """With none, only the dependencies of an old requested release prefer an earlier time."""
    files: FileRules = FileRules()
    for_lock: ForLock = ForLock()
    observed: tuple[Observation, ...] = ()
    project: Project | None = None
    base: BuiltOn | None = None
    folder: Path | None = None
    """The folder of the project, whose own code has needs too."""
    is_inferred: bool = False
    """Whether no file declares that project's needs, so that its imports stand for them."""
    preferred: tuple[tuple[str, Version], ...] = ()
    """The versions that its instructions or its freeze name. `earlier` has those that apply."""
    python: tuple[Python, str] | None = None
    """The Python that its authors used, and the place that says so."""
    earlier: Earlier = field(default_factory=Earlier, compare=False)
    variation: Variation = Variation()

    @property
    def moment(self) -> datetime | None:
        """The end of its day, or None if that is today."""
        return self.day.end if self.day else None

    @property
    def now(self) -> datetime:
        """What ages are counted from: the cutoff, so that one gives the same lock on any day."""
        return min(filter(None, (datetime.now(UTC), self.cutoffs.moment)))

    def without_cutoff(self) -> Self:
        """Returns the request without the general cutoff. Packages and indexes keep their own."""
        return replace(self, cutoffs=Cutoffs(own=self.cutoffs.own))

    def takes_prereleases(self, name: str) -> bool:
        return self.prereleases or name in self.prereleases_of

    def varied(self, **changes: Any) -> Self:
        return replace(self, variation=replace(self.variation, **changes))

    @property
    def conda(self) -> list[CondaRequirement]:
        """The conda requirements. With any, the environment is conda's, and so is its Python."""
        return [each for each in self.requirements if isinstance(each, CondaRequirement)]


def parse_timestamp(text: str) -> datetime:
    """Returns the moment in UTC, which is also the default zone. Raises `ValueError`."""
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def is_cooldown(text: str) -> bool:
    """Returns whether it is a length of time as uv takes one: `7 days`, or ISO 8601's `P7D`."""
    return bool(_SPAN.fullmatch(text.lower()))


def parse_cutoff(text: str) -> datetime | None:
    """Returns the first moment to exclude.

    A date includes its whole day; the default zone is UTC.
    """
    try:
        if text.lower() == NO_CUTOFF:
            return None
        if is_cooldown(text):
            parts = re.findall(r"(\d+) ?([wdhms])", text.lower())
            return datetime.now(UTC) - timedelta(
                seconds=sum(int(n) * _SECONDS[u] for n, u in parts)
            )
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), time(), UTC)
        return parse_timestamp(text)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a date such as 2026-12-24, a timestamp, or a time such as '7 days'"
        ) from None
