"""On Windows, triton-windows must be of the series of triton that torch pins on Linux.

torch.compile calls Triton's internals. woct0rdho/triton-windows@00938811:README.md pairs them so.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.model.causes import Code
from cudalock.model.ecosystems import TORCH, TRITON, key_name
from cudalock.model.metadata import BadMetadata
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.checks.symbols import WithinBound
from cudalock.solve.evidence import Evidence
from cudalock.solve.need import Need
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution


class Ports(PairCheck):
    def __init__(self, catalog: Catalog, evidence: Evidence) -> None:
        super().__init__(catalog, evidence)
        self._of_torch = cache(self._needs_of)

    def read(self, release: Release, solution: Solution) -> Sequence[Need]:
        if release.name != TORCH or (port := self.catalog.ported(TRITON)) == TRITON:
            return ()
        return self._of_torch(release, port) if port in solution.releases else ()

    def _needs_of(self, torch: Release, port: str) -> list[Need]:
        """Its Windows wheel may not mention triton, so one for Linux is read."""
        alike = (
            r for r in self.catalog.with_files(TORCH) if r.version.public == torch.version.public
        )
        linux = (f for r in alike for f in r.files if "+cpu" not in f.name and "linux" in f.name)
        file = next((each for each in linux if each.name.endswith("x86_64.whl")), None)
        with suppress(BadMetadata):
            declared = self.catalog.metadata_of(file).requirements("") if file else ()
            pins = (s for r in declared if key_name(r.name) == TRITON for s in r.specifier)
            for pin in (Version(s.version) for s in pins if s.operator in ("==", "~=")):
                series = SpecifierSet(f"=={pin.major}.{pin.minor}.*")
                source = f"declared: {file.name if file else ''}"
                rule = WithinBound(torch, series, source, False, Code.API_MISMATCH)
                return [self.need(torch, port, "port", rule)]
        return []
