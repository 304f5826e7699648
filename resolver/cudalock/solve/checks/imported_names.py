"""A package's Python code needs the modules and names that it imports of others.

This is read, not run, so it steers a free choice and never refuses.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import compress

from packaging.specifiers import SpecifierSet

from cudalock.model.causes import Cause, Code, Finding, Problem, Why
from cudalock.model.problems.pairs import BrokenUse, UndeclaredImport, UnprovidedImport
from cudalock.model.problems.releases import PassedOver
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.misses import Lack, MissFinder, Usage
from cudalock.solve.imports.reader import Reader, between, is_plain
from cudalock.solve.imports.usages import Usages
from cudalock.solve.need import Aim, Key, Need, Preference, soft_need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe

_MAX_UNPROVIDED = 10
_MAX_BEFORE = timedelta(days=730)
_TOO_OLD = Finding(Cause(PassedOver(Code.API_MISMATCH, "too old")), hard=True)


@dataclass(frozen=True)
class Importable:
    """The releases within `works` meet a use. With no bounds, any does."""

    works: SpecifierSet
    cause: Cause

    def finding(self, release: Offer) -> Finding | None:
        fits = self.works.contains(release.version, prereleases=True)
        return None if fits else Finding(self.cause, hard=False)


@dataclass(frozen=True)
class OfItsTime:
    """An ancient release would pass merely because it declares and imports less."""

    current: Offer
    earliest: datetime
    may_build: bool

    def finding(self, release: Offer) -> Finding | None:
        is_recent = not release.published or release.published >= self.earliest
        is_cheap = release.is_wheel or (self.may_build and release.is_small)
        is_fine = release is self.current or (is_recent and is_cheap)
        return None if is_fine else _TOO_OLD


class ImportedNames:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._reader = reader = Reader(catalog)
        self._judge = MissFinder(catalog, reader)
        self._usages = Usages(catalog, reader, self._judge)
        self._last: tuple[dict[str, Offer], list[Usage]] = {}, []
        self._sure: list[Usage] = []
        """What the last solution's code is sure to use, whether that is met or not."""

    def unmet(self, universe: Universe, solution: Solution) -> list[Need]:
        """Returns the needs for one pair. The provider moves if it can, or else the importer."""
        with closing(self._reader):
            for fault in self._faults(solution):
                importer = fault.importer
                about = (
                    str(importer and importer.version),
                    str(fault.provider or fault.tested.name),
                )
                for side, mend in ("provider", self._move_provider), ("own", self._move_importer):
                    preference = Preference(
                        Aim.IMPORT,
                        importer.name if importer else "",
                        (*about, side, "lazy" * fault.is_lazy),
                    )
                    if universe.needs.is_open(preference) and (
                        needs := mend(fault, preference, solution)
                    ):
                        return [*needs, *_guards(fault, preference, solution)]
        return []

    @property
    def is_met(self) -> bool:
        """Whether the last solution to be checked had no fault."""
        return not self._last[1]

    def warnings(self, solution: Solution) -> list[Cause]:
        with closing(self._reader):
            found = [self._importable(fault).cause for fault in self._faults(solution)]
            lacking = sorted(self._usages.unprovided(solution).items())
        for module, path in lacking[:_MAX_UNPROVIDED]:
            found.append(Cause(UnprovidedImport(module, path)))
        return found

    def _faults(self, solution: Solution) -> list[Usage]:
        """Returns the usages that a solution does not meet, nearest to the request first."""

        def is_unmet(each: Usage) -> bool:
            return not each.provider or bool(self._judge.misses(each, each.provider))

        if self._last[0] != solution.releases:
            found = self._usages.of(solution)
            self._sure = [each for each in found if not each.is_lazy]
            with Pool(CONNECTIONS) as pool:
                self._last = solution.releases, list(compress(found, pool.map(is_unmet, found)))
        return self._last[1]

    def _move_provider(self, fault: Usage, preference: Preference, _: Solution) -> list[Need]:
        name, importer, rule = fault.tested.name, fault.importer, self._importable(fault)
        if not importer and fault.is_lazy and self._would_break(fault, rule):
            return []
        if not importer:
            return [soft_need(preference, name, why=Why.FOUND, rule=rule)]
        need = Need(
            Key(name),
            importer,
            Why.FOUND,
            rule=rule,
            brings_in=not fault.provider,
            preference=preference,
        )
        return [need, soft_need(preference, importer.name, is_guard=True, only=importer)]

    def _would_break(self, fault: Usage, rule: Importable) -> bool:
        """Returns whether the nearest release that meets a use lacks what is surely used."""
        if not (provider := fault.provider):
            return False
        steps = between(self._catalog.with_files(provider.name), provider, fault.tested)
        nearest = next(each for each in steps if not rule.finding(each))
        return any(self._judge.misses(u, nearest) for u in self._sure if u.provider is provider)

    def _move_importer(
        self, fault: Usage, preference: Preference, solution: Solution
    ) -> list[Need]:
        """Returns the needs that move the importer to its nearest release that fits."""
        importer, provider, reader = fault.importer, fault.provider, self._reader
        if not (importer and provider):
            return []
        is_back = provider.version < fault.tested.version
        releases = self._catalog.with_files(importer.name)
        end = reader.of_then(importer.name, reader.published(provider) if is_back else None)
        if is_back and not (end and reader.published(provider)):
            end = next(filter(is_plain, reversed(releases)), None)
        if (
            not end
            or end.version == importer.version
            or (end.version < importer.version) != is_back
        ):
            return []
        asked = [
            need for need in solution.needs[Key(importer.name)] if not (need.by or need.preference)
        ]
        steps = [r for r in between(releases, importer, end) if all(n.names(r) for n in asked)]

        def is_met(other: Release) -> bool:
            return not self._judge.misses(self._usages.as_of(other, fault, solution), provider)

        if (place := bisect_left(steps, True, key=is_met)) == len(steps):
            return []
        works = SpecifierSet(f"{'<=' if is_back else '>='}{steps[place].version.public}")
        rule = Importable(works, self._importable(fault).cause)
        need = Need(
            Key(importer.name),
            provider,
            Why.FOUND,
            rule=rule,
            brings_in=False,
            preference=preference,
        )
        return [need, soft_need(preference, provider.name, is_guard=True, only=provider)]

    def _importable(self, fault: Usage) -> Importable:
        """Returns the rule with the provider's releases that will do, found by bisection."""
        tested, provider = fault.tested, fault.provider
        if not provider:
            use, path = next(iter(fault.uses.items()))
            undeclared = UndeclaredImport(use.top, tested.name, "" if fault.importer else path)
            return Importable(SpecifierSet(), _cause(fault, undeclared, path))
        steps = between(self._catalog.with_files(tested.name), tested, provider)
        place = bisect_left(steps, True, key=lambda each: bool(self._judge.misses(fault, each)))
        good, bad = [tested, *steps][place : place + 2]
        miss = self._judge.misses(fault, bad)[0]
        is_old = provider.version < tested.version
        works = SpecifierSet(f">={good.version.public}" if is_old else f"<{bad.version.public}")
        path = fault.uses[miss.use]
        problem = BrokenUse(
            miss.lack.name.lower(),
            miss.name,
            str(good if is_old and miss.lack is not Lack.REFUSED else bad),
            is_old,
            "" if fault.importer else path,
            str(provider),
            f"{provider.name}{works}",
        )
        return Importable(works, _cause(fault, problem, path, miss.source))


def _cause(fault: Usage, problem: Problem, path: str, source: str = "") -> Cause:
    if importer := fault.importer:
        return importer.has(problem, source or f"read: {path} in {importer.sample.name}")
    return Cause(problem, source=source or f"read: {path}")


def _guards(fault: Usage, preference: Preference, solution: Solution) -> Iterator[Need]:
    dates = (each.published for each in (fault.importer, fault.tested, fault.provider) if each)
    earliest = min(filter(None, dates), default=datetime.max.replace(tzinfo=UTC)) - _MAX_BEFORE
    for name, release in sorted(solution.releases.items()):
        if release.published:
            rule = OfItsTime(release, earliest, name == fault.tested.name)
            yield soft_need(preference, name, is_guard=True, rule=rule)


def import_needs(solution: Solution) -> Iterator[tuple[Need, Importable]]:
    """Yields the needs of imports that have shaped a solution."""
    needs = (need for key in sorted(solution.pins) for need in solution.needs[key])
    return ((need, need.rule) for need in needs if isinstance(need.rule, Importable))
