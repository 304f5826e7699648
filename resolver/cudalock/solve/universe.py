"""All that a search knows: the catalog, what has been read, and the needs that are in force."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Protocol

from cudalock.model.causes import Cause, Verdict
from cudalock.solve.catalog import Catalog
from cudalock.solve.evidence import Evidence
from cudalock.solve.need import Aim, Candidate, Key, Need
from cudalock.solve.needs import NeedSet
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release, is_outgrown
from cudalock.solve.order import Order
from cudalock.solve.solution import Solution
from cudalock.solve.supplies import Supplies


class Known(Protocol):
    """A check that knows some needs without reading a wheel, so that no round is spent on them."""

    def by_name(self, release: Release) -> Sequence[Need]:
        """Returns the needs that the name of a release's file shows."""

    def known(self, release: Release) -> Sequence[Need]:
        """Returns the needs that a release's metadata or the shipped facts show."""


class Universe:
    def __init__(
        self,
        catalog: Catalog,
        evidence: Evidence,
        known: Sequence[Known] = (),
        preferences: Iterable[Need] = (),
    ) -> None:
        self.catalog = catalog
        self.evidence = evidence
        self.supplies = Supplies(catalog, evidence)
        self.needs = NeedSet([*catalog.roots, *preferences])
        self.order = Order.for_catalog(catalog)
        self.unlocked: set[Offer] = set()
        """The on-request releases that some need seen so far has asked for."""
        self._known = known
        # An extra needs its own release. A need is known by its identity, so each is made once.
        self._plain = cache(lambda c: Need(Key(c.release.name), c.release, only=c.release))

    def verdict(self, release: Offer) -> Verdict:
        """Returns whether the host can use a release, as far as that has been read."""
        verdict = self.catalog.verdict(release) | self.evidence.verdict(release)
        return verdict | Verdict(faults) if (faults := self.needs.faults(release)) else verdict

    def objections(self, release: Offer, needs: Sequence[Need]) -> list[Cause]:
        """Returns why a release that the needs name is of no use to them."""
        causes = []
        for need in needs:
            if cause := need.objection(release):
                if not self.catalog.builds.is_known(release):
                    return [cause]  # A second reason is not worth reading the wheel for.
                causes.append(cause)
        # A wheel's tag and its symbols may both show that glibc is too old.
        causes[:0] = self.verdict(release).causes
        return causes and list({each.problem.gist: each for each in causes}.values())

    def matches(self, key: Key, needs: Sequence[Need]) -> Iterator[Candidate]:
        """Yields the usable candidates that meet all the needs, best first.

        Last come those that are `unlocked`, which a need still to come may ask for.
        """
        request, earlier = self.catalog.request, self.catalog.request.earlier
        prereleases, last_resorts = [], []
        for release in self.catalog.preferred(key.name, needs):
            asked = release.on_request and any(need.unlocks(release) for need in needs)
            if asked:
                self.unlocked.add(release)
            if release.verdict.causes or self._is_too_costly(release):
                continue
            if release.on_request and not asked:
                if release in self.unlocked:
                    last_resorts.append(release)
            elif not earlier.any_variant and earlier.has(key.name, release.version):
                if not self.objections(release, needs):
                    yield Candidate(release, key.extra)
            elif release.version.is_prerelease and not (
                request.takes_prereleases(key.name) or earlier.has(key.name, release.version)
            ):
                prereleases.append(release)
            elif release.verdict.last_resort or any(is_outgrown(release, r) for r in last_resorts):
                last_resorts.append(release)
            elif not self.objections(release, needs):
                if self.verdict(release).last_resort:
                    last_resorts.append(release)
                else:
                    yield Candidate(release, key.extra)
        for release in (*last_resorts, *prereleases):
            if not self.objections(release, needs):
                yield Candidate(release, key.extra)

    def dependencies(self, candidate: Candidate) -> Iterator[Need]:
        """Yields a candidate's needs, cheapest first, so that a conflict saves fetching."""
        release, extra = candidate
        in_force = self.needs.in_force
        if extra:
            yield self._plain(candidate)
            yield from self.catalog.dependencies(candidate)
            return
        if not isinstance(release, Release):
            yield from self.catalog.dependencies(candidate)
        else:
            yield from in_force(need for each in self._known for need in each.by_name(release))
            yield from (declared := self.catalog.dependencies(candidate))
            if not any(need.faults for need in declared):
                yield from in_force(need for each in self._known for need in each.known(release))
        yield from in_force(self.needs.of(release))

    def verified(
        self, pins: Mapping[Key, Candidate], without: frozenset[Need] = frozenset()
    ) -> Solution | None:
        """Returns the pins that the roots reach, or None unless those meet every need."""
        reached: dict[Key, Candidate] = {}
        needs: dict[Key, list[Need]] = {}
        pending = self.needs.roots
        for need in pending:
            if need in without:
                continue
            needs.setdefault(need.on, []).append(need)
            if need.on not in reached and need.brings_in:
                if need.on not in pins:
                    return None
                reached[need.on] = pins[need.on]
                pending += self.dependencies(pins[need.on])
        for key, (release, extra) in reached.items():
            if not all(need.accepts(release) for need in needs[key]):
                return None
            if release.on_request and not (extra or any(n.unlocks(release) for n in needs[key])):
                return None
        return Solution(reached, needs)

    def _is_too_costly(self, release: Offer) -> bool:
        """Returns whether a release is not worth compiling for a preference.

        Even to consider one may build it.
        """
        if not release.must_compile or self.catalog.earlier.has(release.name, release.version):
            return False
        if release.is_small and any(
            preference.aim is Aim.IMPORT for preference in self.needs.preferences
        ):
            return False  # Without it, something would not import at all.
        if trials := self.needs.trials:
            return all(each.releases.get(release.name) is not release for each in trials.values())
        return any(preference.aim is Aim.KEEP_PIN for preference in self.needs.preferences)
