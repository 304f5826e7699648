"""From a use that has failed to its package, and the release that removed or added what it uses."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.diagnose.doctor.served_uses import UNSET, homes_in, served
from cudalock.errors import NoAnswer
from cudalock.facts.distributions import usual_package
from cudalock.facts.modules import often_imported
from cudalock.install.prefix.inspection import InstalledPackage
from cudalock.logs.uses import Failed, FailedUse
from cudalock.model.host import Host
from cudalock.model.metadata import BadMetadata
from cudalock.model.problems.pairs import ChangedApi
from cudalock.model.request import Request
from cudalock.pysource.definitions import list_homes
from cudalock.pysource.modules import module_paths
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.nearest import (
    UNREAD,
    Served,
    name_reader,
    sampled_places,
    ways_to_change,
)
from cudalock.solve.imports.reader import Reader, is_plain, series_of
from cudalock.solve.offers.releases import Release
from cudalock.sources.repository import Repository

TIME_LIMIT = 120
_OF_MODELS = ("transformers", "accelerate", "diffusers", "huggingface-hub", "torch")
"""With the most imported packages, these are searched for a class that nothing else places."""
_HORIZON = timedelta(days=8 * 365)


@dataclass(frozen=True)
class AtHand:
    """What an environment and a lock show. Both may be absent."""

    installed: Mapping[str, InstalledPackage] = field(default_factory=dict)
    locked: Mapping[str, Version] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.installed or self.locked)

    def version(self, name: str) -> Version | None:
        own = self.installed.get(name)
        return own.metadata.version if own else self.locked.get(name)


@dataclass(frozen=True)
class Reading:
    """What the releases show of a use. With no package, nothing could be read."""

    package: str = ""
    first: Version | None = None
    """The first release after the change, if one was found."""
    problem: ChangedApi | None = None
    failing: Version | None = None
    """The release at hand, if it does fail the use."""
    is_absent: bool = False
    """Whether the package as a whole is what is lacking."""
    never_was: bool = False
    """Whether every release that was read fails the use, as it would a typing mistake."""


class Bounds:
    def __init__(
        self, at_hand: AtHand, request: Request, host: Host, repository: Repository
    ) -> None:
        self._at_hand, self._host, self._repository = at_hand, host, repository
        self._catalog = Catalog(request, host, repository)
        self._deadline = time.monotonic() + TIME_LIMIT

    def read(self, use: FailedUse) -> Reading:
        """Raises `NoAnswer`."""
        found = Reading()
        for name in dict.fromkeys(self._candidates(use)):
            self._check_time()
            with closing(Reader(self._catalog)) as reader:
                own = self._of_package(use, name, reader)
            if own:
                found = own if own.problem or not found.package else found
                if own.problem or use.is_of_module or name in map(self._package, use.packages):
                    break
        return found

    def _package(self, module: str) -> str:
        """Returns the package of a module by what is at hand, or else by the data."""
        if not module:
            return ""
        owners = (
            name
            for name, each in self._at_hand.installed.items()
            if module in module_paths(p for p in each.paths if p.startswith(module.split(".")[0]))
        )
        own = canonicalize_name(module)
        return next(owners, own if own in self._at_hand.locked else self._usual(module))

    def _usual(self, module: str) -> str:
        return usual_package(module, self._host.python)

    def _candidates(self, use: FailedUse) -> Iterator[str]:
        """Yields packages that are at hand, well known, or required by such a one on the stack.

        A log is anybody's text, so a name that only it has is never looked up.
        """
        installed, stack = (
            self._at_hand.installed,
            [*filter(None, map(self._package, use.packages))],
        )
        if use.is_of_module:
            parts = use.name.split(".")
            starts = (".".join(parts[:n]) for n in range(len(parts), 0, -1))
            yield from filter(None, map(self._package, starts))
            yield from (n for n in self._required_by(stack) if n == canonicalize_name(use.top))
            return
        yield from stack
        if installed:
            yield from (name for name, each in installed.items() if _defines(each, use.top))
            return
        yield from self._required_by(stack[:1])
        if "." in use.name or "_" in use.name:  # Many packages have a function such as `load`.
            locked = self._at_hand.locked
            common = (*often_imported(), *_OF_MODELS)
            yield from (name for name in common if not locked or name in locked)
            yield from locked

    def _required_by(self, names: Sequence[str]) -> Iterator[str]:
        """Where a version is unknown, the requirements of some older series count too."""
        for name in names:
            releases, version = self._releases(name), self._at_hand.version(name)
            some = [_nearest(releases, version)] if releases else []
            some += (
                releases[place] for place in sampled_places(releases) if releases and not version
            )
            for release in some:
                with suppress(BadMetadata):
                    if metadata := self._catalog.sampled_metadata(release):
                        yield from (canonicalize_name(r.name) for r in metadata.requirements(""))

    def _releases(self, name: str) -> list[Release]:
        """Returns one for each version, newest first. Any Python's wheel will do to read."""
        own = {each.version.public: each for each in self._catalog.with_files(name)}
        return list(filter(is_plain, own.values()))

    def _of_package(self, use: FailedUse, name: str, reader: Reader) -> Reading | None:
        """Returns None if the use is not of this package."""
        if not (releases := self._releases(name)):
            return None
        version = self._at_hand.version(name)
        start = _nearest(releases, version)
        if use.is_of_module:
            if use.top not in reader.code(start).modules and use.name != use.top:
                return None
            is_attribute = use.how is Failed.ATTRIBUTE
            serves = name_reader(use.name, start, self._catalog, reader, is_attribute=is_attribute)
        elif use.top in (likely := homes_in(start, self._repository)):
            serves = partial(served, use, likely=likely, repository=self._repository)
        else:
            return None

        @cache
        def read(release: Release) -> Served:
            self._check_time()
            return serves(release)

        if read(start).is_met and use.name == use.top and use.is_of_module:
            return Reading(name, is_absent=True)
        failing = None if read(start).is_met else version
        start = start if failing else releases[0]

        def differs(release: Release) -> bool:
            own, first = read(release), read(start)
            is_renamed = use.how is Failed.TOO_FEW and own.required == first.required
            return own.is_met != first.is_met and not is_renamed

        limit = start.published and start.published - _HORIZON
        recent = [r for r in releases if not (limit and (r.published or limit) < limit)]
        for way in ways_to_change(start, recent, differs):
            pair = way[-2:]
            if not failing and any(UNREAD in read(each).opaque for each in pair):
                continue
            later = max(pair, key=lambda each: each.version)
            if is_added := read(later).is_met:
                if not failing and (version or UNSET in read(later).opaque):  # No lack was seen.
                    continue
            else:
                later = _series_start(later, releases, read)
            first, user = Version(later.version.public), self._package(use.user) or use.user
            bound = f"{name}{'>=' if is_added else '<'}{_short(first)}"
            problem = ChangedApi(
                use.how, use.name, use.argument, is_added, user * (user != name), bound
            )
            return Reading(name, first, problem, failing)
        older = recent[recent.index(start) :]
        is_plain_lack = any(read(older[n]) == Served(False) for n in (0, *sampled_places(older)))
        return Reading(name, never_was=is_plain_lack and not read(start).is_met)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise NoAnswer(f"reading the releases took more than {TIME_LIMIT} seconds")


def _series_start(
    lacking: Release, releases: Sequence[Release], read: Callable[[Release], Served]
) -> Release:
    """A patch seldom removes a name. NumPy 1.24.0 still spells `object`, only to refuse it."""
    first = [each for each in releases if series_of(each) == series_of(lacking)][-1]
    before = releases[releases.index(first) + 1 :][:1]
    return first if before and read(before[0]).is_met else lacking


def _nearest(releases: Sequence[Release], version: Version | None) -> Release:
    older = (each for each in releases if not version or each.version <= Version(version.public))
    return next(older, releases[-1])


def _defines(package: InstalledPackage, name: str) -> bool:
    with suppress(OSError):
        return name in list_homes(package)
    return False


def _short(version: Version) -> str:
    """Returns `2` for 2.0.0."""
    return re.sub(r"(\.0)+$", "", str(version))
