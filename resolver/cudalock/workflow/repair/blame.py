"""From a failed check to the changes that might mend it, likeliest first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.facts.distributions import distribution_of
from cudalock.facts.frameworks import leaders
from cudalock.facts.modules import known_provider
from cudalock.model.causes import Cause, Problem, Quoted
from cudalock.model.ecosystems import CONDA, TORCH
from cudalock.model.problems.installed import Beside, Without
from cudalock.model.problems.pairs import ProjectImports
from cudalock.model.request import Observation
from cudalock.pysource.reach import Reached, reach
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.nearest import UNREAD, name_reader, ways_to_change
from cudalock.solve.imports.reader import Reader, is_plain, is_readable, series_of
from cudalock.solve.imports.undeclared import Undeclared
from cudalock.solve.offers.releases import Release
from cudalock.solve.pins import Resolution
from cudalock.solve.wrappers.pins import ForeignPin
from cudalock.validate.probing import CheckResult

_DEMAND = re.compile(
    r"([\w.-]++)(?: ?>= ?| (?:version )?(?=[\d.]++ or (?:above|higher|later|newer)))(\d+(?:\.\d+)*)"
)
_PIP_INSTALL = re.compile(r"pip3? install (?:-\S+ )*['\"]?(\w(?:[\w.-]*\w)?+)(?![+:/])")
_MAX_SERIES_BACK = 32
_MAX_YEARS_BACK = timedelta(days=730)


@dataclass(frozen=True)
class Lead:
    """Ever stronger steps on one package. Each moves it further."""

    steps: Sequence[Observation]
    is_dated: bool = False
    """Whether the last step leads to what the failing code was tested with."""
    is_forward: bool = False
    """Whether it leads to newer releases, as where the failing code is newer than the package."""
    is_read: bool = False
    """Whether, by reading, no step but the last brings back the name that was missed."""


class Nearest(NamedTuple):
    """The nearest release whose source has a name."""

    release: Release
    lacking: Sequence[Release]
    """Those on the way to it, from the one that failed."""
    is_sure: bool
    """False if the last of those may make the name as it runs."""


class Leads:
    def __init__(self, catalog: Catalog, resolution: Resolution) -> None:
        self._catalog, self._reader = catalog, Reader(catalog)
        self._pins = {pin.name: pin for pin in resolution.pins}
        self._versions = {
            name: str(pin.version)
            for name, pin in resolution.by_name.items()
            if not isinstance(pin, ForeignPin)
        }

    def of(self, failure: Cause, check: CheckResult) -> list[Lead]:
        with closing(self._reader):
            return [lead for lead in self._leads(failure, check) if lead.steps]

    def _leads(self, failure: Cause, check: CheckResult) -> Iterator[Lead]:
        provider, importer = check.provider, check.importer
        if provider in self._versions and provider.startswith(CONDA):
            # Its releases are not read, so either way may bring the name back.
            (step,) = self._move(failure, provider, importer).steps
            yield Lead([replace(step, versions=("0", self._versions[provider]))])
            yield Lead([step])
        elif provider in self._versions:
            lead = self._move(failure, provider, importer, is_named=True)
            yield from self._by_reading(lead, check)
        elif name := missing_package(check, self._release(importer), self._catalog, self._reader):
            if importer in self._versions:
                cause = self._of(importer, failure, Without(failure.problem, name))
            else:
                cause = Cause(as_stored(ProjectImports(check.module)))
            yield Lead([Observation(cause, name, None)])
        else:
            yield from self._as_advised(failure, check)
        if check.module:  # If its provider cannot give it, only the importer can do without.
            is_package = not provider and (check.usual or distribution_of(check.module))
            yield from () if provider else self._past_import(failure, importer, check.module)
            yield from () if is_package else [self._move(failure, importer, "")]
            return
        if (last := failure.package) not in self._versions:
            return
        yield from self._as_demanded(failure, last)
        # Where code that is newer than its caller fails, the caller was tested with another.
        caller = next((each for each in reversed(check.trail) if each != last), "")
        own = self._pins.get(last)
        others = dict.fromkeys([*check.mentions, *(own.dependencies if own else ())])
        moved = [self._move(failure, name, last) for name in others if name != last]
        back = self._move(failure, last, caller)
        yield from [back] if back.is_dated else ()
        yield from (lead for lead in moved if lead.is_dated)
        yield from [] if back.is_dated else [self._move(failure, last, "")]
        for name in dict.fromkeys([*check.mentions, *leaders(), "numpy"]):
            is_involved = name in (*others, *check.trail) or name in failure.found.lower()
            if is_involved and name != last:
                yield from (lead for lead in [self._move(failure, name, last)] if not lead.is_dated)

    def _as_advised(self, failure: Cause, check: CheckResult) -> Iterator[Lead]:
        """Yields the step to a package that another's error asks for, as OpenSlide's does.

        That is as much its makers' word as a dependency is.
        """
        adviser = self._release(check.trail[-1]) if check.trail else None
        for name in advised(failure.found)[:1]:
            if adviser and name not in self._versions and self._catalog.may_add(name, adviser):
                cause = self._of(adviser.name, failure, Without(failure.problem, name))
                yield Lead([Observation(cause, name, None)])

    def _as_demanded(self, failure: Cause, importer: str) -> Iterator[Lead]:
        """Yields the step to a version that the error asks for, as torch's does of TensorBoard."""
        for word, number in _DEMAND.findall(failure.found):
            name, floor = canonicalize_name(word), Version(number)
            if (current := self._release(name)) and current.version < floor:
                newest = max(r.version for r in self._catalog.with_files(name) if r.version < floor)
                cause = self._of(importer, failure, Beside(failure.problem, str(current)))
                yield Lead([Observation(cause, name, ("0", newest.public))], True, is_forward=True)

    def _by_reading(self, lead: Lead, check: CheckResult) -> Iterator[Lead]:
        """Yields one step to the nearest release that has the missed name, and then the lead."""
        current = self._release(check.provider)
        plain = list(filter(is_plain, self._catalog.releases(check.provider)))
        found = current and nearest_with(check, current, plain, self._catalog, self._reader)
        if not (lead.steps and found):
            # Each other torch is gigabytes, which a mere warning is not worth on a guess.
            yield from () if check.optional and check.provider == TORCH else [lead]
            return
        is_forward = found.release.version > found.lacking[-1].version
        runs = (
            ("0", str(each.version)) if is_forward else (each.version.public, str(plain[0].version))
            for each in found.lacking[-1 if found.is_sure else 0 :]
        )
        yield Lead([replace(lead.steps[0], versions=run) for run in runs], True, is_read=True)
        yield from [lead] if lead.is_forward == is_forward else ()

    def _past_import(self, failure: Cause, importer: str, module: str) -> Iterator[Lead]:
        """Yields the step to the first later release that loads without a module."""

        def does_without(release: Release) -> bool:
            code = self._reader.code(release)
            uses = reach(code, map(Reached, code.entry_points), frozenset(), lambda _: "")
            return all(use.doubt or use.top != module.partition(".")[0] for use in uses)

        current = self._release(importer)
        if not (current and is_readable(current)) or does_without(current):
            return
        plain = filter(is_plain, self._catalog.with_files(importer))
        later = [each for each in plain if each.version > current.version]
        for *lacking, _ in ways_to_change(current, later, does_without):
            cause = self._of(importer, failure, failure.problem)
            yield Lead([Observation(cause, importer, ("0", str(lacking[-1].version)))], True)

    def _move(self, failure: Cause, name: str, beside: str, *, is_named: bool = False) -> Lead:
        """`beside` is the package whose code would have been tested with it, if any.

        Only one that the error names is worth going back more than a little for.
        """
        if name not in self._versions:
            return Lead(())
        version, current, importer = (
            self._versions[name],
            self._release(name),
            self._release(beside),
        )
        moment = self._reader.published(importer) if importer else None
        tested = self._reader.of_then(name, moment) if moment and current else None

        def step(oldest: str, newest: str = version) -> Observation:
            if beside in self._versions:
                cause = self._of(beside, failure, Beside(failure.problem, f"{name} {version}"))
            else:
                cause = self._of(name, failure, failure.problem)
            return Observation(cause, name, (oldest, newest))

        if current and tested and series_of(tested) > series_of(current):
            older = [r for r in self._catalog.releases(name) if series_of(r) < series_of(tested)]
            ends = {series_of(r): r for r in reversed(older) if r.version >= current.version}
            steps = [step(older[-1].version.public, r.version.public) for r in ends.values()]
            return Lead(steps, is_dated=True, is_forward=True)
        is_dated = bool(current and tested and tested.version < current.version)
        floors = (
            self._floors(current, tested if is_dated else None, is_named) if current else [version]
        )
        # With a day the next choice may be a later release, so going back must rule those out.
        newest = (
            self._reader.of_then(name, None) if self._catalog.request.moment and current else None
        )
        if current and newest and newest.version > current.version:
            back = (step(floor, newest.version.public) for floor in floors)
            return Lead([step(version), *back], is_dated)
        return Lead(list(map(step, floors)), is_dated)

    def _floors(self, current: Release, tested: Release | None, is_named: bool) -> list[str]:
        """Returns the oldest release that each step rules out: the current, then whole series."""
        own = self._reader.published(current)
        plain = filter(is_plain, self._catalog.releases(current.name))
        older = (each for each in plain if each.version < Version(current.version.public))
        if tested:
            out = [each for each in older if Version(each.version.public) > tested.version]
        else:  # Some release must be left.
            earliest = own - _MAX_YEARS_BACK if own and not is_named else None
            recent = (r for r in older if not (earliest and r.published) or r.published > earliest)
            out = list(recent)[:-1]
        oldest = {series_of(each): each.version.public for each in (current, *out)}
        floors = dict.fromkeys([current.version.public, *oldest.values()])
        return list(floors)[: None if tested or is_named else _MAX_SERIES_BACK]

    def _of(self, name: str, failure: Cause, problem: Problem) -> Cause:
        version = self._versions[name]
        return replace(failure, package=name, version=version, problem=as_stored(problem))

    def _release(self, name: str) -> Release | None:
        releases = self._catalog.with_files(name) if (pin := self._pins.get(name)) else ()
        return next((each for each in releases if pin and each.version == pin.version), None)


def advised(error: str) -> list[str]:
    """Returns the packages that an error says to install."""
    return list(map(canonicalize_name, _PIP_INSTALL.findall(error)))


def nearest_with(
    check: CheckResult,
    current: Release,
    others: Iterable[Release],
    catalog: Catalog,
    reader: Reader,
) -> Nearest | None:
    """Returns where to find what a check missed, going back and then forward.

    Reading a release takes a moment, and trying one may take a minute.
    """
    names = [each.name for each in check.missing if each.name][:1]
    is_attribute = any(each.kind == "attribute" for each in check.missing)
    if not (check.module and is_readable(current)):
        return None
    name = ".".join([check.module, *names])
    read = name_reader(name, current, catalog, reader, is_attribute=is_attribute)
    if (own := read(current)).is_met or UNREAD in own.opaque:
        return None
    releases = sorted(filter(is_readable, others), key=lambda each: each.version, reverse=True)
    for *lacking, found in ways_to_change(current, releases, lambda each: read(each).is_met):
        opaque = read(lacking[-1]).opaque
        if own.opaque - opaque:
            return None  # Some of those between make their names as they run.
        return Nearest(found, lacking, not (lacking[1:] and opaque))
    return None


def missing_package(
    check: CheckResult, importer: Release | None, catalog: Catalog, reader: Reader
) -> str:
    """Returns the package to add for a module, or nothing if none may be added."""
    undeclared = Undeclared(catalog, reader)
    if not (module := check.module):
        return ""
    if known := known_provider(module, catalog.host.python)[0]:
        return catalog.ported(known) if catalog.may_add(known, importer) else ""
    top = module.partition(".")[0]
    if importer and (name := undeclared.provider(importer, top, is_lazy=False)):
        return name
    is_due = not check.optional or undeclared.may_be_overlooked(top if importer else check.name)
    if not ((check.file or importer) and is_due):
        return ""
    return undeclared.of_project(module if importer else check.name)


def as_stored(problem: Problem) -> Quoted:
    """Returns it as a lock stores it, so that it equals the same problem read from one."""
    return Quoted(problem.code, str(problem))
