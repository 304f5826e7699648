"""Inferred evidence steers a free choice. Where no choice clears a doubt, it stays as a warning."""

from collections.abc import Iterator

from cudalock.model.ecosystems import TORCH
from cudalock.solve.checks.cuda import SameMajor
from cudalock.solve.checks.guards import IsWheel, OutBy, no_worse
from cudalock.solve.checks.pairs import PairChecks
from cudalock.solve.checks.symbols import RECORDED
from cudalock.solve.need import NOTHING, Aim, Need, Preference, soft_need
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


class Doubts:
    def __init__(self, pairs: PairChecks) -> None:
        self._pairs = pairs

    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """For one doubt at a time, and first for those of the requested packages."""
        for preference, before in universe.needs.trials.items():
            if preference.aim is Aim.CLEAR_DOUBT and self._is_escape(preference, solution):
                yield from _held_still(preference, before, solution)
                return
        requested = universe.catalog.requested
        doubts = [
            (need.doubt, need)
            for need, finding in self._pairs.findings(solution)
            if need.doubt and universe.needs.is_open(need.doubt)
            if finding.cause.code not in need.allowed
        ]
        if doubts:
            preference, need = min(doubts, key=lambda pair: pair[0].package not in requested)
            universe.order.postpone(need.on.name)
            rule = IsWheel() if solution.releases[preference.package].is_wheel else None
            yield soft_need(preference, preference.package, is_guard=True, rule=rule)
            kept = sorted(_kept(need, universe, solution) & solution.releases.keys())
            timeline = universe.catalog.timeline
            yield from (no_worse(preference, solution.releases[name], timeline) for name in kept)
            yield from _within_the_day(preference, universe, solution)

    def _is_escape(self, preference: Preference, solution: Solution) -> bool:
        """One that passes only because it shows nothing is no better. A row is about its own."""
        (kind, partner), release = preference.about, solution.releases.get(preference.package)
        if not release or partner not in solution.releases:
            return True
        return kind != RECORDED and all(
            n.doubt != preference for n in self._pairs.of(release, solution)
        )


def _within_the_day(doubt: Preference, universe: Universe, solution: Solution) -> Iterator[Need]:
    """A package and a torch that were both out on the project's day need no later torch."""
    if doubt.about[1] == TORCH and (moment := universe.catalog.request.moment):
        rule = OutBy(moment)
        if not any(rule.finding(solution.releases[name]) for name in (doubt.package, TORCH)):
            yield soft_need(doubt, TORCH, is_guard=True, rule=rule)


def _held_still(preference: Preference, before: Solution, escape: Solution) -> Iterator[Need]:
    """Let only the partner move, or give up if nothing else had."""
    others = {n: own for n, own in before.releases.items() if n != preference.about[1]}
    if all(escape.releases.get(name, own) is own for name, own in others.items()):
        yield soft_need(preference, NOTHING.name, is_guard=True, brings_in=True)
    else:
        yield from (soft_need(preference, n, is_guard=True, only=own) for n, own in others.items())


def _kept(doubt: Need, universe: Universe, solution: Solution) -> set[str]:
    """The packages that must not get older for the sake of a doubt."""
    assert doubt.by
    requested, evidence = universe.catalog.requested, universe.evidence
    kept = set() if doubt.by.name in requested else set(requested)
    if isinstance(doubt.rule, SameMajor):
        # No older release is built for a newer CUDA, so only the side that is ahead can move.
        pair = (doubt.by, solution.releases[doubt.on.name])
        if evidence.footprints[doubt.by].runtime:
            kept.discard(doubt.on.name)
        kept.add(min(pair, key=lambda release: max(evidence.cuda_majors(release))).name)
    return kept
