"""A package's Python code needs the modules and names that it imports of others.

This is read, not run, so it steers a free choice and never refuses.
"""

from bisect import bisect_left
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.model.causes import Cause, Code, Finding
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.packages import Packages
from cudalock.solve.imports.project import OwnCode, Script
from cudalock.solve.imports.reader import Reader, Use, between
from cudalock.solve.need import Aim, Key, Need, Why, Wish, wished
from cudalock.solve.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe
from cudalock.sources.http import CONNECTIONS

_MAX_UNPROVIDED = 10
_MAX_BEFORE = timedelta(days=730)
_TOO_OLD = Finding(Cause(Code.API_MISMATCH, "is too old to be worth it"), firm=True)


@dataclass(frozen=True)
class Importable:
    """The releases within `works` meet a use. With no bounds, any does."""

    works: SpecifierSet
    cause: Cause

    def finding(self, release: Release) -> Finding | None:
        fits = self.works.contains(release.version, prereleases=True)
        return None if fits else Finding(self.cause, firm=False)


@dataclass(frozen=True)
class OfItsTime:
    """An ancient release would pass merely because it declares and imports less."""

    current: Release
    earliest: datetime
    may_build: bool

    def finding(self, release: Release) -> Finding | None:
        is_recent = not release.published or release.published >= self.earliest
        is_cheap = release.file.is_wheel or (self.may_build and release.is_small)
        is_fine = release is self.current or (is_recent and is_cheap)
        return None if is_fine else _TOO_OLD


class Imports:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._reader = reader = Reader(catalog)
        self._packages, self._own = Packages(catalog, reader), OwnCode(catalog, reader)

    def unmet(self, universe: Universe, solution: Solution) -> list[Need]:
        """For one use at a time. The provider moves if it can, and otherwise the importer."""
        with closing(self._reader):
            for use in self._faults(solution):
                about = (str(use.importer.version), str(use.provider or use.tested.name))
                for side, mend in ("provider", self._move_provider), ("own", self._move_importer):
                    wish = Wish(Aim.IMPORT, use.importer.name, (*about, side))
                    if universe.needs.is_open(wish) and (needs := mend(use, wish, solution)):
                        return [*needs, *_guards(use, wish, solution)]
        return []

    def warnings(self, solution: Solution) -> list[Cause]:
        with closing(self._reader):
            found = [self._importable(use).cause for use in self._faults(solution)]
            lacking = sorted(self._own.unprovided(solution).items())
        for module, path in lacking[:_MAX_UNPROVIDED]:
            problem = f"{path} imports {module}, which no locked package has"
            found.append(Cause(Code.API_MISMATCH, problem, needed=module))
        return found

    def _faults(self, solution: Solution) -> list[Use]:
        """The uses that a solution does not meet, nearest to the request first."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            uses = [*self._packages.uses(solution, pool), *self._own.uses(solution, pool)]
            unmet = pool.map(
                lambda use: not use.provider or self._reader.misses(use, use.provider), uses
            )
            return [use for use, is_unmet in zip(uses, unmet, strict=True) if is_unmet]

    def _move_provider(self, use: Use, wish: Wish, _: Solution) -> list[Need]:
        name, rule = use.tested.name, self._importable(use)
        if isinstance(use.importer, Script):
            return [wished(wish, name, why=Why.FOUND, rule=rule)]
        need = Need(
            Key(name), use.importer, Why.FOUND, rule=rule, brings_in=not use.provider, wish=wish
        )
        return [need, wished(wish, use.importer.name, is_guard=True, only=use.importer)]

    def _move_importer(self, use: Use, wish: Wish, solution: Solution) -> list[Need]:
        """Back to the newest release that a provider which is too old will do for."""
        importer, provider, reader = use.importer, use.provider, self._reader
        if not provider or provider.version > use.tested.version:
            return []
        asked = [need for need in solution.needs[Key(importer.name)] if not need.by]
        oldest = reader.of_then(importer.name, provider.published)
        if not oldest or oldest.version >= importer.version:
            return []
        older = between(self._catalog.releases(importer.name), importer, oldest)
        older = [each for each in older if all(need.names(each) for need in asked)]
        place = bisect_left(
            older, True, key=lambda each: not reader.misses(reader.use_by(each, use), provider)
        )
        if place == len(older):
            return []
        cause = self._importable(use).cause
        rule = Importable(SpecifierSet(f"<={older[place].version.public}"), cause)
        need = Need(Key(importer.name), provider, Why.FOUND, rule=rule, brings_in=False, wish=wish)
        return [need, wished(wish, provider.name, is_guard=True, only=provider)]

    def _importable(self, use: Use) -> Importable:
        """The provider's releases that will do, by bisection."""
        importer, tested, provider = use.importer, use.tested, use.provider
        if not provider:
            module, path = use.names[0][0].partition(".")[0], use.names[0][1]
            what = "it" if canonicalize_name(module) == tested.name else tested.name
            problem = f"imports {module}, and does not declare {what}"
            source = f"read: {path} in {importer.file.name}"
            cause = importer.cause(Code.API_MISMATCH, problem, needed=tested.name, source=source)
            return Importable(SpecifierSet(), cause)
        steps = between(self._catalog.releases(tested.name), tested, provider)
        place = bisect_left(steps, True, key=lambda each: bool(self._reader.misses(use, each)))
        first, miss = steps[place], self._reader.misses(use, steps[place])[0]
        if provider.version > tested.version:
            works = SpecifierSet(f"<{first.version.public}")
            change = f"which {first} {'refuses' if miss.source else 'removed'}"
        else:
            good = [tested, *steps][place]
            works, change = SpecifierSet(f">={good.version.public}"), f"which came with {good}"
        cause = importer.cause(
            Code.API_MISMATCH,
            f"{'calls' if miss.source else 'imports'} {miss.name}, {change}",
            found=str(provider),
            needed=f"{provider.name}{works}",
            source=miss.source
            or " in ".join(filter(None, (f"read: {miss.path}", importer.file.name))),
        )
        return Importable(works, cause)


def _guards(use: Use, wish: Wish, solution: Solution) -> Iterator[Need]:
    dates = (each.published for each in (use.importer, use.tested, use.provider) if each)
    earliest = min(filter(None, dates), default=datetime.max.replace(tzinfo=UTC)) - _MAX_BEFORE
    for name, release in sorted(solution.releases.items()):
        if release.published:
            yield wished(
                wish,
                name,
                is_guard=True,
                rule=OfItsTime(release, earliest, name == use.tested.name),
            )


def import_needs(solution: Solution) -> Iterator[tuple[Need, Importable]]:
    """Those that have shaped it."""
    needs = (need for key in sorted(solution.pins) for need in solution.needs[key])
    return ((need, need.rule) for need in needs if isinstance(need.rule, Importable))
