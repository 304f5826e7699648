"""What the Python code in a solution imports of other packages, and does not find.

A name is missed only if the provider had it when the importer was released. That is the pair which
was tested, and it keeps whatever the reader cannot follow from counting as a fault.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice

from packaging.utils import canonicalize_name

from cudalock.binary.imports import IF_NEWER
from cudalock.facts import nvidia
from cudalock.facts.modules import known_breaks, known_provider
from cudalock.facts.torch import family
from cudalock.model.causes import Code
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Need, Why
from cudalock.solve.recorded import Recorded
from cudalock.solve.releases import Release
from cudalock.solve.solution import Solution
from cudalock.sources.http import CONNECTIONS
from cudalock.sources.metadata import BadMetadata
from cudalock.sources.python_code import PythonCode, prefixes
from cudalock.sources.simple import DistFile

_APART = timedelta(days=180)
# Python 3.12 came out in October 2023. Until then any venv had setuptools, so few declared it.
_SETUPTOOLS_WAS_GIVEN = datetime(2024, 1, 1, tzinfo=UTC)
_MAX_SDIST_BYTES = 20 << 20
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Use:
    """What one release imports of one package."""

    importer: Release
    entries: frozenset[str]
    names: tuple[tuple[str, str], ...]
    """Each dotted name, with a file that uses it."""
    tested: Release
    """The provider's release of that time."""
    provider: Release | None
    """The one in the solution."""


@dataclass(frozen=True)
class Miss:
    name: str
    path: str
    source: str = ""
    """For one that is there and refuses to work, who says so."""


class Imported:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: list[Callable[[], None]] = []
        self.misses = cache(self._misses)
        self._evident = cache(self._evident_provider)
        self._code = cache(self._new_code)
        self._of_then = cache(self._newest_by)

    def close(self) -> None:
        for close in self._open:
            close()

    def faults(self, solution: Solution) -> list[Use]:
        """The uses that a solution does not meet, nearest to the request first."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            uses = self._uses(solution, pool)
            unmet = pool.map(lambda use: not use.provider or self.misses(use, use.provider), uses)
            return [use for use, is_unmet in zip(uses, unmet, strict=True) if is_unmet]

    def of_then(self, name: str, moment: datetime | None, *needs: Need) -> Release | None:
        """The newest release that had been published."""
        return self._of_then(name, moment, needs) if moment else None

    def use_by(self, other: Release, use: Use) -> Use:
        """What another release of the importer imports of the same provider."""
        tested = self.of_then(use.tested.name, other.published) or use.tested
        modules = self._code(tested).modules
        names = self._code(other).uses(use.entries).items()
        own = tuple(pair for pair in names if pair[0].partition(".")[0] in modules)
        return Use(other, use.entries, own, tested, use.provider)

    def _misses(self, use: Use, provider: Release) -> tuple[Miss, ...]:
        if _series(provider) == _series(use.tested):
            return ()
        own, tested, found = self._code(provider), self._code(use.tested), []
        for spelled, path in use.names if own.paths else ():
            name = spelled.removesuffix(IF_NEWER)
            if name != spelled and provider.version < use.tested.version:
                continue
            if source := known_breaks(name, provider.name, provider.version):
                found.append(Miss(name, path, source))
            elif (absence := own.absence(name := name.removesuffix("()"))) and (
                not tested.absence(absence.name) and absence.opaque <= tested.opacity(absence.name)
            ):
                found.append(Miss(absence.name, path))
        return tuple(found)

    def _uses(self, solution: Solution, pool: ThreadPoolExecutor) -> list[Use]:
        """From the requested packages, through those that are as much out of their time."""
        releases = solution.releases
        asked = [releases[name] for name in self._catalog.requested if name in releases]
        if not (due := [each for each in asked if self._is_suspect(each, solution)]):
            return []
        others = [each for _, each in sorted(releases.items()) if self._is_readable(each)]
        others = [each for each in others if each.name not in nvidia.provider_names()]
        owners: dict[str, list[Release]] = {}
        for release, paths in zip(
            others, pool.map(lambda r: self._code(r).paths, others), strict=True
        ):
            for top in {module.partition(".")[0] for module in paths}:
                owners.setdefault(top, []).append(release)
        entries = {release: set(self._code(release).entry_points) for release in due}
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
                    code = self._code(use.provider)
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
        for spelled, path in self._code(importer).uses(entries).items():
            known, name = known_provider(spelled, self._catalog.host.python)
            top = name.partition(".")[0]
            if not known and top in sys.stdlib_module_names:
                continue
            if top in owners:  # Several may share a namespace, such as `google`.
                owner = max(
                    owners[top], key=lambda r: len(self._code(r).modules & {*prefixes(name)})
                )
                known = owner.name
            elif name.endswith(IF_NEWER):
                continue
            if provider := known or self._evident(importer, top):
                groups.setdefault(provider, []).append((name, path))
        uses = []
        for name, names in groups.items():
            chosen = solution.releases.get(name)
            declared = (n for n in _declared(importer, solution) if n.on.name == name)
            tested = self.of_then(name, importer.published, *declared)
            is_checked = not chosen or (chosen.file.is_wheel and self._is_readable(chosen))
            is_checked &= not self._catalog.is_provided(name)
            if tested and is_checked and name != importer.name and not self._is_allowed(name):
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
        kin: list[Release | None] = [importer, *islice(filter(_is_plain, later), _NEIGHBOURS)]
        kin += (self.of_then(name, moment) for name in self._required(importer))
        mentioned = {name for each in kin if each for name in self._required(each, extras=True)}
        word = canonicalize_name(module).strip("-")
        for name in sorted((n for n in mentioned if word in n), key=lambda n: (len(n), n)):
            if (release := self.of_then(name, moment)) and module in self._code(release).modules:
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
        if not (moment := release.published) or not self._is_readable(release):
            return False
        if self._is_allowed(release.name):
            return False
        is_pure = release.file.name.endswith("-any.whl") or not release.file.is_wheel
        if is_pure and moment < _SETUPTOOLS_WAS_GIVEN and release.name in self._catalog.requested:
            return True
        for need in _declared(release, solution):
            plain = filter(_is_plain, self._catalog.named(need.on.name, [need]))
            newest = next((each for each in plain if not each.verdict.causes), None)
            for other in filter(None, (solution.releases.get(need.on.name), newest)):
                later = other.published - moment if other.published else timedelta()
                # The newest that this Python has is tested with, however old.
                if later > _APART or (later < -_APART and other is not newest):
                    tested = self.of_then(need.on.name, moment, need)
                    if tested and _series(tested) != _series(other):
                        return True
        return False

    def _is_readable(self, release: Release) -> bool:
        """torch's own names have a check of their own."""
        is_own = isinstance(release, Recorded) or release.name in family()
        return not is_own and _is_cheap(release.sample)

    def _is_allowed(self, name: str) -> bool:
        return self._catalog.request.allow.covers(Code.API_MISMATCH, name)

    def _newest_by(self, name: str, moment: datetime, needs: Sequence[Need]) -> Release | None:
        plain = filter(_is_plain, self._catalog.named(name, needs))
        return next((r for r in plain if r.published and r.published <= moment), None)

    def _new_code(self, release: Release) -> PythonCode:
        code = self._catalog.readings.python_code(release.sample, release.name)
        self._open.append(code.close)
        return code


def between(releases: Iterable[Release], start: Release, end: Release) -> list[Release]:
    """The releases after `start`, in the direction of `end`, and that one."""
    low, high = sorted((start.version, end.version))
    inside = (each for each in releases if low < each.version < high and _is_plain(each))
    return [*sorted(inside, key=lambda each: each.version, reverse=end.version == low), end]


def _is_plain(release: Release) -> bool:
    is_final = not (release.version.is_prerelease or release.on_request)
    return is_final and not isinstance(release, Recorded) and _is_cheap(release.sample)


def _is_cheap(file: DistFile) -> bool:
    return file.is_wheel or (not file.is_tree and (file.size or 0) < _MAX_SDIST_BYTES)


def _declared(release: Release, solution: Solution) -> Iterator[Need]:
    needs = (need for own in solution.needs.values() for need in own if need.by is release)
    return (need for need in needs if need.why is Why.DECLARED and need.on.name != release.name)


def _series(release: Release) -> tuple[int, ...]:
    version = release.version
    return version.release[: 2 if version.major else 3]
