"""What validation has seen a release need of another package."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudalock.model.causes import Finding
from cudalock.model.request import Observation
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.need import Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release


@dataclass(frozen=True)
class NotAsSeen:
    seen: Observation

    def finding(self, other: Offer) -> Finding | None:
        is_out = self.seen.rules_out(other.name, other.version)
        return Finding(self.seen.cause, hard=True) if is_out else None


class Observed(PairCheck):
    def from_facts(self, release: Release) -> Iterator[Need]:
        for seen in self.catalog.request.observed:
            is_own = (seen.cause.package, seen.cause.version) == (
                release.name,
                str(release.version),
            )
            if not is_own or seen.is_alone:
                continue
            if seen.versions or self.catalog.may_add(seen.package, release):
                rule = NotAsSeen(seen)
                yield self.need(
                    release, seen.package, "observed", rule, brings_in=not seen.versions
                )
