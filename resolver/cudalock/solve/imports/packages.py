"""What the packages in a solution import of each other, where they are out of their time."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice

from packaging.utils import canonicalize_name

from cudalock.binary.imports import IF_NEWER
from cudalock.facts.modules import known_provider
from cudalock.facts.torch import family
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader, Use, is_plain, series_of
from cudalock.solve.need import Need, Why
from cudalock.solve.releases import Release
from cudalock.solve.solution import Solution
from cudalock.sources.metadata import BadMetadata

_APART = timedelta(days=180)
# Python 3.12 came out in October 2023. Until then any venv had setuptools, so few declared it.
_SETUPTOOLS_WAS_GIVEN = datetime(2024, 1, 1, tzinfo=UTC)
_NEIGHBOURS = 3


class Packages:
    def __init__(self, catalog: Catalog, reader: Reader) -> None:
        self._catalog, self._reader = catalog, reader
        self._evident = cache(self._evident_provider)

    def uses(self, solution: Solution, pool: ThreadPoolExecutor) -> list[Use]:
        """From the requested packages, through those that are as much out of their time."""
        releases = solution.releases
        asked = [releases[name] for name in self._catalog.requested if name in releases]
        due = [each for each in asked if self._is_suspect(each, solution)]
        if not due:
            return []
        owners = self._reader.owners(solution, pool)
        entries = {release: set(self._reader.code(release).entry_points) for release in due}
        found: dict[Release, list[Use]] = {}
        while due:
            read = pool.map(
                lambda r: self._by_provider(r, frozenset(entries[r]), owners, solution), due
            )
            found |= zip(due, read, strict=True)
            reached = [use for release in due for use in found[release] if use.provider]
            due = []
            for use in reached:
                assert use.provider
                if self._is_suspect(use.provider, solution):
                    code = self._reader.code(use.provider)
                    modules = {each for name, _ in use.names for each in code.loaded_for(name)}
                    if not modules <= entries.setdefault(use.provider, set()):
                        entries[use.provider] |= modules
                        due += [use.provider] * (use.provider not in due)
        return [use for uses in found.values() for use in uses]

    def _by_provider(
        self,
        importer: Release,
        entries: frozenset[str],
        owners: dict[str, list[Release]],
        solution: Solution,
    ) -> list[Use]:
        groups: dict[str, list[tuple[str, str]]] = {}
        for spelled, path in self._reader.code(importer).uses(entries).items():
            known, name = known_provider(spelled, self._catalog.host.python)
            top = name.partition(".")[0]
            if not known and top in sys.stdlib_module_names:
                continue
            if owner := self._reader.owner(name, owners):
                known = owner.name
            elif name.endswith(IF_NEWER):
                continue
            if provider := known or self._evident(importer, top):
                groups.setdefault(provider, []).append((name, path))
        uses = []
        for name, names in groups.items():
            chosen = solution.releases.get(name)
            declared = (n for n in _declared(importer, solution) if n.on.name == name)
            tested = self._reader.of_then(name, importer.published, *declared)
            is_checked = not chosen or (chosen.file.is_wheel and self._reader.is_readable(chosen))
            is_checked &= not self._catalog.is_provided(name)
            if (
                tested
                and is_checked
                and name != importer.name
                and not self._reader.is_allowed(name)
            ):
                uses.append(Use(importer, entries, tuple(names), tested, chosen))
        return uses

    def _evident_provider(self, importer: Release, module: str) -> str:
        """One that had the module, and that was required by the importer's kin of that time.

        A name alone is never enough, since anybody can publish a package of that name.
        """
        catalog, moment = self._catalog, importer.published
        if module in family() or catalog.is_provided(canonicalize_name(module)):
            return ""
        later = (
            r for r in reversed(catalog.releases(importer.name)) if r.version > importer.version
        )
        kin: list[Release | None] = [importer, *islice(filter(is_plain, later), _NEIGHBOURS)]
        kin += (self._reader.of_then(name, moment) for name in self._required(importer))
        mentioned = {name for each in kin if each for name in self._required(each, extras=True)}
        word = canonicalize_name(module).strip("-")
        for name in sorted((n for n in mentioned if word in n), key=lambda n: (len(n), n)):
            if (release := self._reader.of_then(name, moment)) and module in self._reader.code(
                release
            ).modules:
                return name
        return ""

    def _required(self, release: Release, *, extras: bool = False) -> list[str]:
        try:
            if not (metadata := self._catalog.sampled_metadata(release)):
                return []
            plain = (canonicalize_name(each.name) for each in metadata.requirements(""))
            return sorted(metadata.mentioned if extras else plain)
        except BadMetadata:
            return []

    def _is_suspect(self, release: Release, solution: Solution) -> bool:
        """Whether a dependency is, or could be, far from the one that it was tested with.

        The newest counts too, so that a lock which has mended a fault is read again and stays so.
        """
        if not (moment := release.published) or not self._reader.is_readable(release):
            return False
        if self._reader.is_allowed(release.name):
            return False
        is_pure = release.file.name.endswith("-any.whl") or not release.file.is_wheel
        if is_pure and moment < _SETUPTOOLS_WAS_GIVEN and release.name in self._catalog.requested:
            return True
        for need in _declared(release, solution):
            plain = filter(is_plain, self._catalog.named(need.on.name, [need]))
            newest = next((each for each in plain if not each.verdict.causes), None)
            for other in filter(None, (solution.releases.get(need.on.name), newest)):
                later = other.published - moment if other.published else timedelta()
                # The newest that this Python has is tested with, however old.
                if later > _APART or (later < -_APART and other is not newest):
                    tested = self._reader.of_then(need.on.name, moment, need)
                    if tested and series_of(tested) != series_of(other):
                        return True
        return False


def _declared(release: Release, solution: Solution) -> Iterator[Need]:
    needs = (need for own in solution.needs.values() for need in own if need.by is release)
    return (need for need in needs if need.why is Why.DECLARED and need.on.name != release.name)
