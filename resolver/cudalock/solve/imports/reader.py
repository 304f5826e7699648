"""Whether a release has the names that some code uses of it.

A name is missed only if the release that the code was tested with had it. That keeps whatever
cannot be followed from counting as a fault.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from cudalock.binary.imports import IF_NEWER
from cudalock.binary.source import prefixes
from cudalock.facts import nvidia
from cudalock.facts.modules import known_breaks
from cudalock.facts.torch import family
from cudalock.model.causes import Code
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Need
from cudalock.solve.recorded import Recorded
from cudalock.solve.releases import Release
from cudalock.solve.solution import Solution
from cudalock.sources.python_code import PythonCode
from cudalock.sources.simple import DistFile

_MAX_SDIST_BYTES = 20 << 20


@dataclass(frozen=True)
class Use:
    """What one release imports of one package."""

    importer: Release
    entries: frozenset[str]
    names: tuple[tuple[str, str], ...]
    """Each dotted name, with a file that uses it."""
    tested: Release
    """The provider's release of that time, or for a script an older one that has a name."""
    provider: Release | None
    """The one in the solution."""


@dataclass(frozen=True)
class Miss:
    name: str
    path: str
    source: str = ""
    """For one that is there and refuses to work, who says so."""


class Reader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: list[Callable[[], None]] = []
        self.misses = cache(self._misses)
        self.code = cache(self._new_code)
        self._of_then = cache(self._newest_by)

    def close(self) -> None:
        for close in self._open:
            close()

    def of_then(self, name: str, moment: datetime | None, *needs: Need) -> Release | None:
        """The newest release that had been published."""
        return self._of_then(name, moment, needs) if moment else None

    def use_by(self, other: Release, use: Use) -> Use:
        """What another release of the importer imports of the same provider."""
        tested = self.of_then(use.tested.name, other.published) or use.tested
        modules = self.code(tested).modules
        names = self.code(other).uses(use.entries).items()
        own = tuple(pair for pair in names if pair[0].partition(".")[0] in modules)
        return Use(other, use.entries, own, tested, use.provider)

    def owners(self, solution: Solution, pool: ThreadPoolExecutor) -> dict[str, list[Release]]:
        """For each top-level module."""
        releases = [r for _, r in sorted(solution.releases.items()) if self.is_readable(r)]
        releases = [each for each in releases if each.name not in nvidia.provider_names()]
        owners: dict[str, list[Release]] = {}
        list(pool.map(lambda code: code.files(), map(self.code, releases)))
        for release in releases:
            for top in {module.partition(".")[0] for module in self.code(release).paths}:
                owners.setdefault(top, []).append(release)
        return owners

    def owner(self, name: str, owners: dict[str, list[Release]]) -> Release | None:
        """Several may share a namespace, such as `google`."""
        sharing = owners.get(name.partition(".")[0], ())
        return max(
            sharing, key=lambda r: len(self.code(r).modules & {*prefixes(name)}), default=None
        )

    def is_readable(self, release: Release) -> bool:
        """torch's own names have a check of their own."""
        is_own = isinstance(release, Recorded) or release.name in family()
        return not is_own and _is_cheap(release.sample)

    def is_allowed(self, name: str) -> bool:
        return self._catalog.request.allow.covers(Code.API_MISMATCH, name)

    def _misses(self, use: Use, provider: Release) -> tuple[Miss, ...]:
        if series_of(provider) == series_of(use.tested):
            return ()
        own, tested, found = self.code(provider), self.code(use.tested), []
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

    def _newest_by(self, name: str, moment: datetime, needs: Sequence[Need]) -> Release | None:
        plain = filter(is_plain, self._catalog.named(name, needs))
        return next((r for r in plain if r.published and r.published <= moment), None)

    def _new_code(self, release: Release) -> PythonCode:
        code = self._catalog.readings.python_code(release.sample, release.name)
        self._open.append(code.close)
        return code


def between(releases: Iterable[Release], start: Release, end: Release) -> list[Release]:
    """The releases after `start`, in the direction of `end`, and that one."""
    low, high = sorted((start.version, end.version))
    inside = (each for each in releases if low < each.version < high and is_plain(each))
    return [*sorted(inside, key=lambda each: each.version, reverse=end.version == low), end]


def is_plain(release: Release) -> bool:
    is_final = not (release.version.is_prerelease or release.on_request)
    return is_final and not isinstance(release, Recorded) and _is_cheap(release.sample)


def _is_cheap(file: DistFile) -> bool:
    return file.is_wheel or (not file.is_tree and (file.size or 0) < _MAX_SDIST_BYTES)


def series_of(release: Release) -> tuple[int, ...]:
    version = release.version
    return version.release[: 2 if version.major else 3]
