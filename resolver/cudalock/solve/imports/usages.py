"""What the project and the packages in a solution use of each other."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, compress

from packaging.utils import canonicalize_name

from cudalock.facts.modules import HiddenImport, hidden_imports, known_provider
from cudalock.model.ecosystems import TORCH
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.project.code.imported import ProjectCode, read_project
from cudalock.pysource.reach import Reached, front, reach, settled, unpatched
from cudalock.pysource.uses import Doubt, NameUse, UseKind
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.misses import MissFinder, Usage, passes
from cudalock.solve.imports.reader import Reader, is_plain, is_readable, series_of
from cudalock.solve.imports.suspects import Suspects
from cudalock.solve.imports.undeclared import Undeclared
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.urls import path_url

_NEAR_PROBES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
"""How many series back to look for a release that code of no known date was written for."""
_MAX_MAJORS = 6

Uses = dict[NameUse, str]


class Usages:
    def __init__(self, catalog: Catalog, reader: Reader, judge: MissFinder) -> None:
        self._catalog, self._reader, self._judge = catalog, reader, judge
        self._undeclared = Undeclared(catalog, reader)
        self._uses = cache(self._reach)

    def of(self, solution: Solution) -> list[Usage]:
        """Returns the usages of the project, the requested packages and the suspects below them."""
        reader, suspects = (
            self._reader,
            Suspects(self._catalog, self._reader, self._judge, solution),
        )
        asked = list(filter(None, map(solution.with_files.get, self._catalog.requested)))
        with Pool(CONNECTIONS) as pool:
            due = list(compress(asked, pool.map(suspects.includes, asked)))
        in_time = map(suspects.is_in_time, solution.releases.values())
        is_vouched = self._catalog.is_of_a_day and all(in_time)
        if not due and (is_vouched or not self._project.uses):
            return []
        present = reader.modules(solution).present
        own = {
            settled(use, is_lazy=bool(use.doubt & Doubt.LAZY)): path
            for use, path in self._project.uses.items()
            if present >= {*use.when}
        }
        found: dict[Release | None, list[Usage]] = {}
        entries: dict[Release, set[Reached]] = {}

        def read(importer: Release | None) -> list[Usage]:
            wanted = frozenset(entries[importer] if importer else ())
            uses = self._uses(importer, wanted, present) if importer else own
            groups = self._by_provider(importer, uses, solution)
            made = (
                self._usage(importer, wanted, name, part, solution, suspects)
                for name, each in groups.items()
                for part in _by_laziness(each)
            )
            return list(filter(None, made))

        with Pool(CONNECTIONS) as pool:
            fronts = pool.map(lambda each: set(front(reader.code(each), present)), due)
            entries |= zip(due, fronts, strict=True)
            pending: list[Release | None] = [None, *due]
            while pending:
                found |= zip(pending, pool.map(read, pending), strict=True)
                reached, pending = [each for one in pending for each in found[one]], []
                for usage in reached:
                    if (provider := usage.provider) and suspects.includes(provider):
                        more = set(_entries(usage)) - entries.setdefault(provider, set())
                        entries[provider] |= more
                        pending += [provider] if more and provider not in pending else []
        return sorted(chain.from_iterable(found.values()), key=lambda each: each.is_lazy)

    def as_of(self, other: Release, usage: Usage, solution: Solution) -> Usage:
        """Returns what another release of the importer uses of the same provider."""
        reader, name = self._reader, usage.tested.name
        uses = self._uses(other, usage.entries, reader.modules(solution).present)
        own = self._by_provider(other, uses, solution, may_add=False).get(name, {})
        counted = {u: p for u, p in own.items() if usage.is_lazy or not u.doubt & Doubt.LAZY}
        return replace(usage, importer=other, uses=counted)

    def unprovided(self, solution: Solution) -> dict[str, str]:
        """Returns the modules that the project imports and nothing has, each with such a file."""
        project = self._catalog.request.project
        own = path_url(str(folder)) if (folder := self._catalog.request.folder) else ""
        releases = [r for r in solution.releases.values() if not project or r.name != project.name]
        releases = [r for r in releases if not (isinstance(r, Release) and r.file.url == own)]
        if (
            self._catalog.base
            or self._catalog.is_of_a_day  # Listing every wheel would be most of its time.
            or self._catalog.request.base
            or not (self._project.uses and all(map(is_readable, releases)))
        ):
            return {}  # What cannot be read may have any module.
        had = {*self._reader.modules(solution).owners, *solution.releases, "nvidia"}
        tops = (
            (self._located(use)[1].top, path)
            for use, path in self._project.uses.items()
            if use.kind is UseKind.IMPORT and use == settled(use) and not use.doubt
        )
        had |= sys.stdlib_module_names
        return {top: path for top, path in sorted(tops, reverse=True) if top not in had}

    @cached_property
    def _project(self) -> ProjectCode:
        folder = self._catalog.request.folder
        is_read = folder and not self._reader.is_allowed("")
        return read_project(folder) if folder and is_read else ProjectCode()

    def _reach(
        self, release: Release, entries: frozenset[Reached], present: frozenset[str]
    ) -> Uses:
        """Returns what a release uses. torch's own imports are too many to be followed."""
        can_add = partial(self._undeclared.provider, release, is_lazy=True)
        code, is_deep = self._reader.code(release), release.name != TORCH
        uses = {_as_use(each): each.file for each in hidden_imports(release.name, release.version)}
        return uses | reach(code, entries, present, can_add, is_deep=is_deep)

    def _located(self, use: NameUse) -> tuple[str, NameUse]:
        package, name = known_provider(use.name, self._catalog.host.python)
        return package, use._replace(name=name)

    def _by_provider(
        self, importer: Release | None, uses: Uses, solution: Solution, *, may_add: bool = True
    ) -> dict[str, Uses]:
        modules, groups = self._reader.modules(solution), dict[str, Uses]()
        for spelled, path in unpatched(uses, self._project.patched).items():
            name, use = self._located(spelled)
            if not name and use.top in sys.stdlib_module_names:
                continue
            if owner := self._reader.owner(use.name, modules):
                name = owner.name
            elif use.kind is UseKind.VERSION or name in solution.releases:
                name = name or canonicalize_name(use.top)
            elif (
                not (importer and may_add)
                or use.kind is not UseKind.IMPORT
                or use.doubt & Doubt.NEWER
            ):
                continue
            elif not name or (use.doubt and use.top not in modules.present):
                name = self._undeclared.provider(importer, use.top, is_lazy=bool(use.doubt))
            if name and (use.kind is not UseKind.VERSION or name in solution.releases):
                groups.setdefault(name, {})[use] = path
        if importer:
            groups.pop(importer.name, None)
        return groups

    def _usage(
        self,
        importer: Release | None,
        entries: frozenset[Reached],
        name: str,
        uses: Uses,
        solution: Solution,
        suspects: Suspects,
    ) -> Usage | None:
        reader, chosen = self._reader, solution.with_files.get(name)
        if reader.is_allowed(name) or self._catalog.is_provided(name):
            return None
        if not (is_readable(chosen) if chosen else self._catalog.may_add(name, importer)):
            return None
        if chosen and not importer and self._catalog.is_of_a_day and suspects.is_in_time(chosen):
            return Usage(None, entries, uses, chosen, chosen)
        day = self._catalog.request.moment if self._catalog.is_of_a_day else None
        moment = reader.published(importer) if importer else day
        needs = suspects.declared(importer, name)
        tested = reader.of_then(name, moment, *needs)
        if not chosen:
            tested = tested or reader.of_then(name, None)
            return Usage(importer, entries, uses, tested, None) if tested else None
        usage = Usage(importer, entries, uses, chosen, chosen)
        if not chosen.sample.is_wheel:  # Its build may make modules.
            return usage
        if is_dated := moment and reader.published(chosen):
            # Two packages that are released together may be uploaded in either order.
            fitting = [] if tested else [*self._catalog.named(name, needs)]
            first = next(filter(is_plain, reversed(fitting)), chosen)
            usage = replace(usage, tested=tested or first)
        checks = [use for use in uses if use.kind is UseKind.VERSION]
        if not all(passes(use, usage.tested) for use in checks):
            plain = filter(is_plain, self._catalog.releases(name))
            passing = (each for each in plain if all(passes(use, each) for use in checks))
            return replace(usage, tested=next(passing, usage.tested))
        if not is_dated and any(self._judge.apparent(use, chosen) for use in uses):
            probes = (replace(usage, tested=each) for each in self._probes(chosen))
            return next((each for each in probes if self._judge.misses(each, chosen)), usage)
        return usage

    def _probes(self, chosen: Release) -> Iterator[Release]:
        """Yields releases that undated code may be written for: the newest, then older ones."""
        plain = list(filter(is_plain, self._catalog.releases(chosen.name)))
        yield from (each for each in plain[:1] if each.version > chosen.version)
        if self._catalog.request.moment:  # Its author had this one, and did not need an older.
            return
        older = (each for each in reversed(plain) if series_of(each) < series_of(chosen))
        series = list({series_of(each): each for each in older}.values())[::-1]
        if chosen.name == TORCH:  # Any other would have to be read whole.
            series = list(filter(self._catalog.builds.is_known, series))
        near = {min(n, len(series)) - 1 for n in _NEAR_PROBES}
        # openai has had hundreds since 0.28, which so much code was written for.
        majors = [
            n
            for n in range(1, len(series))
            if series[n].version.major < series[n - 1].version.major
        ]
        yield from (series[n] for n in sorted(near.union(majors[:_MAX_MAJORS]) - {-1}))


def _as_use(row: HiddenImport) -> NameUse:
    return NameUse(UseKind.ATTRIBUTE if row.is_optional else UseKind.IMPORT, row.name)


def _by_laziness(uses: Uses) -> list[Uses]:
    """Splits off the lazy uses, which must not stand in the way of mending the rest."""
    parts: dict[bool, Uses] = {}
    for use, path in uses.items():
        parts.setdefault(bool(use.doubt & Doubt.LAZY), {})[use] = path
    return list(parts.values())


def _entries(usage: Usage) -> Iterator[Reached]:
    for use in usage.uses:
        if use.kind in (UseKind.IMPORT, UseKind.ATTRIBUTE) and not use.doubt & Doubt.NEWER:
            yield Reached(use.name, is_lazy=bool(use.doubt))
