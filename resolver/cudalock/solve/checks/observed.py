"""Two releases that failed validation together are not chosen together again."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudalock.model.causes import Finding
from cudalock.model.request import Observation
from cudalock.solve.checks.ties import Tie
from cudalock.solve.need import Need
from cudalock.solve.releases import Release


@dataclass(frozen=True)
class NotAsSeen:
    seen: Observation

    def finding(self, other: Release) -> Finding | None:
        is_same = self.seen.partner == (other.name, other.version)
        return Finding(self.seen.cause, firm=True) if is_same else None


class Observed(Tie):
    def from_facts(self, release: Release) -> Iterator[Need]:
        for seen in self.catalog.request.observed:
            if seen.partner and seen.is_about(release.name, release.version):
                yield self.need(release, seen.partner[0], "observed", NotAsSeen(seen))
