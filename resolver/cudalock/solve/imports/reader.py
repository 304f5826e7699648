"""The Python code of the catalog's releases, and which of them were current when."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TypeGuard

from packaging.utils import canonicalize_name

from cudalock.facts import nvidia
from cudalock.facts.modules import basic_modules
from cudalock.model.causes import Code
from cudalock.model.ecosystems import TORCH
from cudalock.model.metadata import BadMetadata, Metadata
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.net.simple import DistFile
from cudalock.pysource.modules import prefixes
from cudalock.pysource.python_code import PythonCode
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution

_TORCHS_MODULES = (TORCH, "functorch", "torchgen")
_MAX_SDIST_BYTES = 20 << 20


@dataclass(frozen=True)
class SolutionModules:
    """What can be imported in one solution."""

    owners: dict[str, list[Offer]]
    """The releases that have each top-level module."""
    present: frozenset[str]
    """The top-level modules, the packages' names, and the modules that need no package."""


class Reader:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: list[Callable[[], None]] = []
        self.code = cache(self._new_code)
        self._of_then = cache(self._newest_by)
        self._modules = cache(self._list_modules)

    def close(self) -> None:
        for close in self._open:
            close()

    def of_then(self, name: str, moment: datetime | None, *needs: Need) -> Release | None:
        """Returns the newest release that had been published, or with no moment that of all."""
        return self._of_then(name, moment, needs)

    def published(self, release: Offer) -> datetime | None:
        return self._catalog.timeline.published(release)

    def modules(self, solution: Solution) -> SolutionModules:
        return self._modules(tuple(each for _, each in sorted(solution.releases.items())))

    def owner(self, name: str, modules: SolutionModules) -> Offer | None:
        """Returns the release that has most of a name. Several may share one, such as `google`."""
        sharing = modules.owners.get(name.partition(".")[0], [])
        if not sharing[1:]:
            return next(iter(sharing), None)
        readable = (each for each in sharing if isinstance(each, Release))
        return max(readable, key=lambda each: len(self.code(each).modules & {*prefixes(name)}))

    def required(self, release: Release) -> list[str]:
        try:
            plain = metadata.requirements("") if (metadata := self.metadata(release)) else ()
            return sorted(canonicalize_name(each.name) for each in plain)
        except BadMetadata:
            return []

    def metadata(self, release: Release) -> Metadata | None:
        try:
            return self._catalog.sampled_metadata(release)
        except BadMetadata:
            return None

    def is_allowed(self, name: str) -> bool:
        allow = self._catalog.request.allow
        is_torchs = name == TORCH and allow.covers(Code.TORCH_ABI, name)
        return is_torchs or allow.covers(Code.API_MISMATCH, name)

    def _list_modules(self, releases: Sequence[Offer]) -> SolutionModules:
        owners = {top: [r] for r in releases if r.name == TORCH for top in _TORCHS_MODULES}
        unlisted = {TORCH, *nvidia.provider_names()}
        listed = [each for each in releases if is_readable(each) and each.name not in unlisted]
        with Pool(CONNECTIONS) as pool:
            list(pool.map(lambda code: code.files(), map(self.code, listed)))
        for release in listed:
            for top in self.code(release).tops:
                owners.setdefault(top, []).append(release)
        names = (each.name.replace("-", "_") for each in releases)
        return SolutionModules(
            owners, frozenset({*owners, *names, *sys.stdlib_module_names, *basic_modules()})
        )

    def _newest_by(
        self, name: str, moment: datetime | None, needs: Sequence[Need]
    ) -> Release | None:
        named = self._catalog.named(name, needs)  # A date is at hand, and a file is still packed.
        dated = (r for r in named if not moment or (r.published and r.published <= moment))
        return next(filter(is_plain, dated), None)

    def _new_code(self, release: Release) -> PythonCode:
        code = self._catalog.readings.python_code(release.sample, release.name)
        self._open.append(code.close)
        return code


def between(releases: Iterable[Release], start: Release, end: Release) -> list[Release]:
    """Returns the releases after `start`, in the direction of `end`, and that one."""
    low, high = sorted((start.version, end.version))
    inside = (each for each in releases if low < each.version < high and is_plain(each))
    return [*sorted(inside, key=lambda each: each.version, reverse=end.version == low), end]


def is_readable(release: Offer) -> TypeGuard[Release]:
    return isinstance(release, Release) and _is_cheap(release.sample)


def is_plain(release: Offer) -> TypeGuard[Release]:
    return not (release.version.is_prerelease or release.on_request) and is_readable(release)


def _is_cheap(file: DistFile) -> bool:
    return file.is_wheel or (not file.is_folder and (file.size or 0) < _MAX_SDIST_BYTES)


def series_of(release: Offer) -> tuple[int, ...]:
    version = release.version
    return version.release[: 2 if version.major else 3]
