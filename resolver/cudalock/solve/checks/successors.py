"""An old series of a package does not suit a torch that the project's day's release rules out."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.specifiers import SpecifierSet

from cudalock.facts.torch import family
from cudalock.model.day import FAR_BACK
from cudalock.model.ecosystems import TORCH
from cudalock.model.metadata import BadMetadata
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.checks.symbols import WithinBound
from cudalock.solve.need import Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release


class Successors(PairCheck):
    """Otherwise a new GPU takes allennlp from 2.9 back to 0.9, which only declares less."""

    def from_name(self, release: Release) -> Iterator[Need]:
        with suppress(BadMetadata):
            later = self._successor(release)
            bound = self.catalog.bound(later, TORCH, [""]) if later else SpecifierSet()
            if caps := SpecifierSet(",".join(str(s) for s in bound if s.operator[0] == "<")):
                rule = WithinBound(release, caps, f"declared: by the later {later}", hard=True)
                yield self.need(release, TORCH, "successor", rule, brings_in=True)

    def _successor(self, release: Release) -> Offer | None:
        """Returns the day's release of a requested package, if this one is of an old major."""
        catalog, name = self.catalog, release.name
        roots = [root for root in catalog.roots if root.on.name == name]
        if name in family() or not (catalog.request.moment and any(r.brings_in for r in roots)):
            return None
        later = catalog.timeline.current(name, catalog.named(name, roots))
        if not (later and later.is_wheel and later.published and release.published):
            return None
        is_old = release.version.major < later.version.major
        return later if is_old and later.published - release.published > FAR_BACK else None
