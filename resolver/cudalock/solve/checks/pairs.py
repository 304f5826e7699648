"""What the checks of undeclared needs between two packages have in common."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from cudalock.facts import nvidia
from cudalock.facts.frameworks import leaders
from cudalock.model.causes import Code, Finding, Why
from cudalock.solve.catalog import Catalog
from cudalock.solve.evidence import Evidence
from cudalock.solve.need import Aim, Key, Need, Preference, Rule
from cudalock.solve.offers.footprint import Footprint
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


class PairCheck:
    """One kind of such need. A subclass says which of them each sort of evidence shows."""

    def __init__(self, catalog: Catalog, evidence: Evidence) -> None:
        self.catalog = catalog
        self.evidence = evidence
        # A need is known by its identity, so each is made once.
        self.by_name = cache(lambda release: list(self.from_name(release)))
        self.known = cache(lambda release: list(self.from_facts(release)))
        self._read = cache(lambda r: list(self.from_reading(r, evidence.footprints[r])))

    def from_name(self, release: Release) -> Iterable[Need]:
        return ()

    def from_facts(self, release: Release) -> Iterable[Need]:
        return ()

    def from_reading(self, release: Release, footprint: Footprint) -> Iterable[Need]:
        return ()

    def read(self, release: Release, solution: Solution) -> Sequence[Need]:
        return self._read(release) if release in self.evidence.footprints else ()

    def need(
        self, release: Offer, partner: str, kind: str, rule: Rule, *, brings_in: bool = False
    ) -> Need:
        """`kind` is what a doubt keeps from one release of the package to the next."""
        codes = self.catalog.request.allow.codes(release.name, partner)
        # Another string ABI is one way of being another libtorch.
        codes |= {Code.CXX_ABI} if Code.TORCH_ABI in codes else set()
        return Need(
            Key(partner),
            release,
            Why.FOUND,
            rule=rule,
            brings_in=brings_in,
            doubt=Preference(Aim.CLEAR_DOUBT, release.name, (kind, partner)),
            allowed=codes,
        )


class PairChecks:
    """Every `PairCheck` as one check, so that a refusal has all its reasons."""

    def __init__(self, kinds: Sequence[PairCheck]) -> None:
        self.kinds = kinds

    def of(self, release: Offer, solution: Solution) -> list[Need]:
        if not isinstance(release, Release):
            return []
        found = [need for kind in self.kinds for need in kind.by_name(release)]
        found += (need for kind in self.kinds for need in kind.known(release))
        return [*found, *self._read(release, solution)]

    def findings(self, solution: Solution) -> Iterator[tuple[Need, Finding]]:
        """The needs that a solution does not meet, whether or not they bind."""
        for release in solution.with_files.values():
            for need in self.of(release, solution):
                partner = solution.releases.get(need.on.name)
                if partner and need.rule and (finding := need.rule.finding(partner)):
                    yield need, finding

    def unmet(self, universe: Universe, solution: Solution) -> list[Need]:
        """All that reading has shown, since the next search may break those that this one keeps."""
        releases = solution.with_files.values()
        found = [need for release in releases for need in self._read(release, solution)]
        for need in universe.needs.in_force(found):
            partner = solution.releases.get(need.on.name)
            if need.by and partner and (cause := need.objection(partner)):
                # The package keeps its newest release and its partner gives way. The other way
                # round, the search would go back to one too old to show what it needs.
                is_pinned_by_leader = partner.name in nvidia.provider_names()
                for name in leaders() if is_pinned_by_leader else [partner.name]:
                    universe.order.postpone(name)
                universe.evidence.first_faults.setdefault(cause.package, cause)
        return found

    def _read(self, release: Release, solution: Solution) -> Iterator[Need]:
        return (need for kind in self.kinds for need in kind.read(release, solution))
