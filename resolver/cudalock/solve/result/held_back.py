"""Why a package is older than its newest release, from the needs on it or the proof about it."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from packaging.version import Version

from cudalock.model.causes import OF_THE_SYSTEM, Code, Demand, Why
from cudalock.model.ecosystems import LIBTORCH, is_foreign
from cudalock.model.held_back import DependenciesUnfit, Faults, HeldBack, Nor, Reason, Requires
from cudalock.solve.attempt import Attempt
from cudalock.solve.checks.imported_names import Importable, import_needs
from cudalock.solve.checks.newest import newer_than
from cudalock.solve.checks.numpy import BelowTwo
from cudalock.solve.checks.observed import NotAsSeen
from cudalock.solve.need import Candidate, Key, Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.timeline import Timeline
from cudalock.solve.result.refusal import causes_of, disagreeing
from cudalock.solve.solution import DeadEnd, Link, Solution


def held_back(attempt: Attempt, solution: Solution) -> Iterator[HeldBack]:
    catalog = attempt.catalog
    watched = (name for name in catalog.request.variation.watched if name in solution.releases)
    imported = (need.on.name for need, rule in import_needs(solution) if rule.works)
    seen = (each.package for each in catalog.request.observed if each.package in solution.releases)
    needs = (need for key in solution.pins for need in solution.needs[key])
    linked = (need.on.name for need in needs if isinstance(need.rule, BelowTwo))
    for name in dict.fromkeys([*catalog.headline(solution), *imported, *linked, *seen, *watched]):
        chosen = solution.releases[name]
        if catalog.earlier.has(name, chosen.version):
            continue
        if name == LIBTORCH and name not in catalog.requested:  # Its wrapper has one to go with.
            continue
        if catalog.is_provided(name) or (name == LIBTORCH and catalog.provided_libtorch):
            continue
        asked = [root for root in catalog.roots if root.on == Key(name) and root.brings_in]
        if catalog.timeline.moment(name) and catalog.timeline.published(chosen):
            yield from _moved(chosen, asked, attempt, solution)
            continue
        newer = (
            release
            for release in catalog.named(name, asked)
            if Version(release.version.public) > Version(chosen.version.public)
            if not release.version.is_prerelease and not release.on_request
        )
        if versions := [list(group) for _, group in groupby(newer, lambda r: r.version.public)]:
            newest = versions[0]
            reason = _Reasons(chosen, attempt, solution).against(versions)
            is_of_system = any(c.code in OF_THE_SYSTEM for r in newest for c in r.verdict.causes)
            yield HeldBack(
                name, str(chosen.version), newest[0].version.public, reason, is_of_system
            )


def _moved(
    chosen: Offer, asked: Sequence[Need], attempt: Attempt, solution: Solution
) -> Iterator[HeldBack]:
    """Yields why a package is not at the release of its day, unless a cap of that day says so."""
    catalog, name = attempt.catalog, chosen.name
    # Under a release that has moved, a package's moment is no longer the project's.
    request = catalog.request
    timeline = Timeline(request, catalog.releases) if request.moment else catalog.timeline
    declared = (n for n in solution.needs[Key(name)] if n.by and n.why is Why.DECLARED)
    caps = [need for need in declared if need.by and timeline.had_come_out(need.by, name)]
    named = list(catalog.named(name, [*asked, *caps]))
    final = (each for each in named if not (each.version.is_prerelease or each.on_request))
    of_the_day = next(filter(timeline.had_come_out, final), None)
    current = timeline.current(name, named) if timeline.had_come_out(chosen) else of_the_day
    if current and current.version.public != chosen.version.public:
        variants = [each for each in named if each.version.public == current.version.public]
        reason = _Reasons(chosen, attempt, solution).against([variants])
        yield HeldBack(name, str(chosen.version), current.version.public, reason, is_dated=True)


class _Reasons:
    def __init__(self, chosen: Offer, attempt: Attempt, solution: Solution) -> None:
        self._attempt, self._solution = attempt, solution
        self._catalog, self._universe = attempt.catalog, attempt.universe
        needs = solution.needs[Key(chosen.name)]
        self._incoming = [need for need in needs if need.by and need.by is not chosen]
        self._incoming += (
            need
            for need in needs
            if not (need.by or need.brings_in) and need.why is not Why.PREFERRED
        )
        given_up = self._universe.needs.given_up.get(newer_than(chosen))
        self._dead_ends = given_up.proof.dead_ends if given_up else {}

    def against(self, versions: Sequence[Sequence[Offer]]) -> Reason:
        """Returns why none of the versions was chosen.

        Where the host rules out the newest, something else may rule out one that it runs.
        """
        for need in self._incoming:  # Any other bound may only follow from such a one.
            is_of_code = isinstance(need.rule, Importable | NotAsSeen | BelowTwo)
            if is_of_code and (cause := need.objection(versions[-1][0])):
                return cause
        reason, is_the_host = self._of_version(versions[0])
        runnable = (each for each in versions[1:] if any(map(self._may_run, each)))
        if is_the_host and (variants := next(runnable, None)):
            other, is_the_host = self._of_version(variants)
            if not is_the_host:
                return Nor(reason, variants[0].version.public, other)
        return reason

    def _may_run(self, release: Offer) -> bool:
        """Returns whether the host runs a release, as far as is known without reading it."""
        is_known = self._catalog.builds.is_known(release)
        verdict = self._universe.verdict(release) if is_known else release.verdict
        return not (verdict.causes or verdict.last_resort)

    def _of_version(self, variants: Sequence[Offer]) -> tuple[Reason, bool]:
        """Returns why a version was not chosen, and whether the host is the reason."""
        catalog, name = self._catalog, variants[0].name
        variants = catalog.gpu.best_first(variants)
        excluding = next((need for need in self._incoming if not need.names(variants[0])), None)
        if excluding and (is_foreign(name) or not all(map(catalog.builds.is_known, variants))):
            return self._demand(excluding), False  # Not worth reading a wheel for.
        release = self._least_faulty(variants)
        verdict = self._universe.verdict(release)
        if verdict.causes or verdict.last_resort:
            return Faults(verdict.causes or verdict.warnings), True
        # What pins torch beside a publisher's wheel has mostly followed that wheel.
        objectors = [n for n in self._incoming if not excluding or (n.by and n.by.label)]
        if objection := next((c for need in objectors if (c := need.objection(release))), None):
            return objection, False
        if excluding:
            return self._demand(excluding), False
        reason = self._proved(release) or self._unmet_need(release)
        return reason or DependenciesUnfit(), False

    def _least_faulty(self, variants: Sequence[Offer]) -> Offer:
        def faults(variant: Offer) -> tuple[bool, int]:
            causes = self._universe.verdict(variant).causes
            return any(cause.code is Code.CPU_BUILD for cause in causes), len(causes)

        return min(variants, key=faults)

    def _proved(self, release: Offer) -> Reason | None:
        """Returns the reason in the first dead end that the release led to when it was tried."""
        for end in sorted(self._dead_ends, key=lambda end: end.clash):
            for link in end.links:
                if (path := _path(release, link)) and (reason := self._stuck(path, end)):
                    return reason
        return None

    def _stuck(self, path: Sequence[Need], end: DeadEnd) -> Reason | None:
        """`path` goes from the release to the package that is stuck."""
        last = path[-1]
        chain = tuple(str(need) for need in path if need.brings_in and not need.rule)
        if not (causes := causes_of([end], self._attempt)):
            return None
        if last.faults or (any(self._catalog.named(end.key.name, end.needs)) and not end.clash):
            cause = causes[0]
            if last.by and cause.package == last.by.name and not path[1:]:
                return Faults((cause,))
            chain = chain[:-1] if last.faults else chain
            return Requires(chain, cause) if chain else cause
        involved = disagreeing(end, self._catalog)
        if last not in involved or last.rule:
            return None
        others = [need for need in involved if need is not last and not need.preference]
        rival = self._demand(others[0]) if others else None
        return Requires(chain, rival=rival) if chain or rival else None

    def _demand(self, need: Need) -> Demand:
        """Returns a need's demand, with the requested package for whose sake it is there."""
        graph, requested = self._solution.dependency_names, self._catalog.requested
        above = [need.by.name] if need.by else []
        for name in above:
            if name in requested:
                return Demand(need.demand.by, str(need), sake="" if name == above[0] else name)
            above += (each for each in sorted(graph) if name in graph[each] and each not in above)
        return need.demand

    def _unmet_need(self, release: Offer) -> Reason | None:
        """Returns the first need of a release that the solution breaks.

        A package that the search had no reason to raise leaves no proof.
        """
        if not (release.is_wheel or is_foreign(release.name)):
            return None  # An sdist is not built merely to say why it was passed over.
        headline = self._catalog.headline(self._solution)
        needs = self._universe.dependencies(Candidate(release))
        for need in sorted(needs, key=lambda need: need.on.name not in headline):
            chosen = self._solution.pins.get(need.on)
            if need.faults:
                return Faults(need.faults)
            if chosen and need.brings_in and not need.names(chosen.release):
                named = list(self._catalog.named(need.on.name, [need]))
                is_cheap = named and is_foreign(need.on.name)
                causes = (
                    self._universe.verdict(self._least_faulty(named)).causes if is_cheap else ()
                )
                return Requires((str(need),), Faults(causes) if causes else None)
            if chosen and (objection := need.objection(chosen.release)):
                return Faults((objection,)) if release.name == objection.package else objection
        return None


def _path(release: Offer, link: Link) -> list[Need]:
    """Returns the needs that lead from a release to a link, if any do."""
    upwards = list(link.chain())
    own = [place for place, need in enumerate(upwards) if need.by is release]
    return upwards[own[0] :: -1] if own else []
