"""A library that was built against NumPy 1 needs NumPy 1, if NumPy is there at all."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudalock.model.causes import Finding
from cudalock.model.ecosystems import TORCH, key_name
from cudalock.model.problems.pairs import NumPy1
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.need import Need
from cudalock.solve.offers.footprint import Footprint
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release


@dataclass(frozen=True)
class BelowTwo:
    release: Release
    source: str
    hard: bool

    def finding(self, numpy: Offer) -> Finding | None:
        if numpy.version.major < 2:
            return None
        return Finding(self.release.has(NumPy1(), self.source), self.hard)


class NumPy(PairCheck):
    def from_facts(self, release: Release) -> Iterator[Need]:
        if release.name == TORCH and (build := self.catalog.builds.build(release)) and build.numpy1:
            # A variant's NumPy is inferred from PyPI's build, so it gives way to a pin.
            asked = self.catalog.request.requirements
            is_pinned = any(key_name(each.name) == "numpy" and each.specifier for each in asked)
            yield self._need(release, build.needs.source, not (release.version.local and is_pinned))

    def from_reading(self, release: Release, footprint: Footprint) -> Iterator[Need]:
        for parts, hard in ((footprint.required, True), (footprint.back_ends, False)):
            if old := [p.path for p in parts if any(library.numpy1 for library in p.libraries)]:
                yield self._need(release, footprint.source(old), hard)
                return

    def _need(self, release: Release, source: str, hard: bool) -> Need:
        return self.need(release, "numpy", "numpy", BelowTwo(release, source, hard))
