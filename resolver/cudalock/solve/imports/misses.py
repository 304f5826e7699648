"""Whether a release has what some code uses of it.

A use is missed only if the release that the code was tested with met it. That keeps whatever
cannot be followed from counting as a fault.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.facts import torch
from cudalock.facts.modules import known_breaks
from cudalock.model import names
from cudalock.model.ecosystems import TORCH
from cudalock.pysource.modules import prefixes
from cudalock.pysource.reach import Reached, loaded_by
from cudalock.pysource.uses import Doubt, NameUse, UseKind
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader, series_of
from cudalock.solve.offers.releases import Release


@dataclass(frozen=True, eq=False)
class Usage:
    """What one release uses of one package."""

    importer: Release | None
    """The release whose code it is, or None for the project's own."""
    entries: frozenset[Reached]
    """What is asked of the importer."""
    uses: dict[NameUse, str]
    """The uses, each with a file that has it."""
    tested: Release
    """The provider's release of that time, or if that is unknown, one that meets some use."""
    provider: Release | None
    """The provider's release in the solution, if that has one."""

    @property
    def is_lazy(self) -> bool:
        return all(use.doubt & Doubt.LAZY for use in self.uses)


class Lack(Enum):
    NAME = auto()
    UNLOADED = auto()
    """A submodule is used as an attribute, and nothing imports it."""
    SIGNATURE = auto()
    REFUSED = auto()
    VERSION = auto()


class Miss(NamedTuple):
    lack: Lack
    name: str
    use: NameUse
    opaque: frozenset[str] = frozenset()
    """The ways in which the release might meet the use all the same."""
    source: str = ""
    """The source of a break that is recorded in the data, since it cannot be read."""


class MissFinder:
    def __init__(self, catalog: Catalog, reader: Reader) -> None:
        self._catalog, self._reader = catalog, reader
        self.apparent = cache(self._apparent)

    def misses(self, usage: Usage, release: Release) -> list[Miss]:
        """Returns the uses that one of the provider's releases fails, and the tested one met."""
        tested = usage.tested
        is_alike = series_of(release) == series_of(tested)
        found = (
            self.apparent(use, release)
            for use in usage.uses
            if use.kind is UseKind.VERSION or not is_alike
            if not (use.doubt & Doubt.NEWER and release.version < tested.version)
        )
        return [miss for miss in found if miss and self._is_real(miss, usage, release)]

    def _apparent(self, use: NameUse, release: Release) -> Miss | None:
        """Returns how a release seems to fail a use, without comparing it with the tested one."""
        if use.kind is UseKind.VERSION:
            return None if passes(use, release) else Miss(Lack.VERSION, release.name, use)
        if release.name == TORCH:
            return self._in_torch(use, release)
        if not (code := self._reader.code(release)).paths:
            return None
        if use.kind is UseKind.CALL:
            if source := known_breaks(use.name, release.name, release.version):
                return Miss(Lack.REFUSED, use.name, use, source=source)
            own = code.signature(use.name)
            is_wrong = own and not own.takes(use.details)
            return Miss(Lack.SIGNATURE, use.name, use) if is_wrong else None
        is_attribute = use.kind is UseKind.ATTRIBUTE
        if absence := code.absence(use.name, is_attribute=is_attribute):
            return Miss(Lack.NAME, absence.name, use, absence.opaque)
        modules = code.path_to(use.name, is_attribute=True)[0] if is_attribute else []
        below = (child for parent, child in pairwise(modules) if child.startswith(f"{parent}."))
        unloaded = [each for each in below if not code.is_imported_by_parent(each)]
        return Miss(Lack.UNLOADED, unloaded[-1], use) if unloaded else None

    def _in_torch(self, use: NameUse, release: Release) -> Miss | None:
        table, entries = torch.python_names(), self._catalog.builds.python_names(release)
        if not (absence := entries and names.absence(use.name, entries, table)):
            return None
        # A native name that has dropped off the list is seldom gone.
        is_gone = absence.hard or min(table.having([absence.entry])) > release.version
        return Miss(Lack.NAME, absence.name, use) if is_gone else None

    def _is_real(self, miss: Miss, usage: Usage, release: Release) -> bool:
        tested, reader = usage.tested, self._reader
        if miss.lack in (Lack.VERSION, Lack.REFUSED) or release.name == TORCH:
            return not self.apparent(miss.use, tested)
        then, now = reader.code(tested), reader.code(release)
        if then.absence(miss.name, is_attribute=miss.use.kind is UseKind.ATTRIBUTE):
            return False
        if miss.lack is Lack.NAME:
            # A name from compiled code, such as numpy.random.rand, shows only once it has a stub.
            is_unseen = "star" in miss.opaque or then.is_hinted(miss.name)
            if release.version < tested.version and is_unseen:
                return False
            # Writing to its own namespace is no way to stand in for a submodule.
            harmless = {"namespace"} if miss.name in then.modules else set()
            return miss.opaque - harmless <= then.opacity(miss.name)
        if miss.lack is Lack.SIGNATURE:
            old, new = then.signature(miss.name), now.signature(miss.name)
            is_like = old and new and {*new.decorators} <= {*old.decorators}
            return bool(is_like and not self.apparent(miss.use, tested))
        imported = {use.name for use in usage.uses if use.kind is UseKind.IMPORT}
        if any(miss.name in prefixes(name) for name in imported):
            return False
        if miss.name not in then.paths or not then.is_imported_by_parent(miss.name):
            return False
        return miss.name not in loaded_by(now, imported)


def passes(check: NameUse, release: Release) -> bool:
    try:
        ranges = [SpecifierSet(text, prereleases=True) for text in check.details]
    except InvalidSpecifier:
        return True
    return any(release.version in each for each in ranges)
