"""The best of conda's solutions: the newest or the day's that runs, on a fully supported CUDA."""

import re
from collections.abc import Iterable
from contextlib import suppress

from cudalock.facts.conda import FRAMEWORKS, Role, roles
from cudalock.host import rules
from cudalock.model.conda import CondaRequirement
from cudalock.solve.conda.clashes import clashes, lacks_symbol
from cudalock.solve.conda.problem import CondaProblem, Heed, Limits
from cudalock.solve.solution import SearchLimit
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import Chosen, cuda_of

MAX_READS = 8
"""Of libtorches whose kernels are not recorded, in one request."""
_MAX_SERIES = 12


class Search:
    def __init__(self, problem: CondaProblem, *, improve: bool) -> None:
        self._problem = problem
        self._prefers = problem.timeline.prefers
        self._improve = improve
        self._near = [r for r in problem.request.variation.near if isinstance(r, CondaRequirement)]
        self._reads = 0

    def best(self, limits: Limits) -> Chosen | None:
        """Only chosen builds are read, so the cache cannot change the answer. Raises `NoAnswer`."""
        while chosen := self._best_known(limits):
            if not self._problem.judge.learn(chosen):
                return chosen
            self._reads += 1
            if self._reads > MAX_READS:
                raise SearchLimit(f"gave up after reading {MAX_READS} builds of conda's libtorch")
        return None

    def is_feasible(self, limits: Limits) -> bool:
        return self._solve(limits, Heed()) is not None

    def headline(self, chosen: Chosen) -> list[str]:
        """The packages that were asked for, and the frameworks however they came."""
        frameworks = [name for name, role in roles().items() if role in FRAMEWORKS]
        names = [name for name in (*self._problem.asked, *frameworks) if name in chosen]
        if "pytorch" in chosen and "libtorch" not in self._problem.asked:
            names = [name for name in names if name != "libtorch"]
        return list(dict.fromkeys(names))

    def _best_known(self, limits: Limits) -> Chosen | None:
        """With an earlier lock's pins held, if they can be, and otherwise merely preferred."""
        locked, held = self._problem.locked, limits
        for name in () if self._problem.request.earlier.upgraded else locked:
            if name in self._problem.asked or name == "python" or roles().get(name) in FRAMEWORKS:
                held = narrowed(held, name, locked[name])
        return (held is not limits and self._best_within(held)) or self._best_within(limits)

    def _best_within(self, limits: Limits) -> Chosen | None:
        for heed in (Heed(last_resort=True), Heed()):
            if chosen := self._solve(limits, heed):
                break
        if not (chosen and self._improve):
            return chosen
        for requirement in self._near:
            chosen, limits = self._nearest(requirement, chosen, limits, heed)
        # The solver takes the newest of whichever package it happens to decide first.
        for name in sorted(self.headline(chosen), key="python".__eq__):
            if not self._problem.is_as_locked(chosen.get(name)):
                chosen = self._raised(name, chosen, limits, heed)
        return self._fully_supported(chosen, limits, heed)

    def _nearest(
        self, pin: CondaRequirement, chosen: Chosen, limits: Limits, heed: Heed
    ) -> tuple[Chosen, Limits]:
        """Those that match, then each minor series by how many lie between, the newer first."""
        usable = self._problem.usable(pin.package)
        wanted = series_of(pin.version)
        known = sorted({wanted, *(series_of(str(record.version)) for record in usable)})
        nearest = sorted(
            known, key=lambda s: (abs(known.index(s) - known.index(wanted)), s < wanted)
        )
        same_version = self._problem.matching(pin.repinned(f" {pin.version or '*'}"), usable)
        groups = [self._problem.matching(pin, usable), same_version]
        groups += ([r for r in usable if series_of(str(r.version)) == each] for each in nearest)
        for group in filter(None, groups[:_MAX_SERIES]):
            if found := self._solve(narrower := narrowed(limits, pin.package, group), heed):
                return found, narrower
        return chosen, limits

    def _raised(self, name: str, chosen: Chosen, limits: Limits, heed: Heed) -> Chosen:
        """Without worsening another headline package. Python gives way to all of them."""
        while name in chosen:
            current = chosen[name]
            # A later channel is used only where an earlier one has nothing that fits.
            same_channel = (r for r in self._problem.usable(name) if r.channel == current.channel)
            better = (r for r in same_channel if self._prefers(r, current) and not r.track_features)
            stricter = narrowed(self._kept(chosen, limits), name, better)
            if not (stricter[name] and (found := self._try(stricter, heed)) and name in found):
                break
            chosen = found
        return chosen

    def _fully_supported(self, chosen: Chosen, limits: Limits, heed: Heed) -> Chosen:
        """Any runtime of the driver's major runs, but a later one cannot compile PTX for it."""
        ceiling = rules.ceiling(self._problem.host)
        runtimes = [name for name in chosen if roles().get(name) is Role.RUNTIME]

        def is_supported(record: Record) -> bool:
            return not (ceiling and (cuda := cuda_of(record)) and cuda > ceiling)

        if not self._problem.judge.has_gpu or all(
            is_supported(chosen[n]) or self._problem.is_as_locked(chosen[n]) for n in runtimes
        ):
            return chosen
        limits = self._kept(chosen, limits)
        for name in (name for name, role in roles().items() if role is Role.RUNTIME):
            limits = narrowed(limits, name, filter(is_supported, self._problem.records(name)))
        found = self._try(limits, heed)
        # A solution may also keep within that by having no CUDA at all.
        return found if found and any(roles().get(n) is Role.RUNTIME for n in found) else chosen

    def _kept(self, chosen: Chosen, limits: Limits) -> Limits:
        for name in self.headline(chosen):
            if name != "python":
                found = self._problem.records(name)
                no_worse = (record for record in found if not self._prefers(chosen[name], record))
                limits = narrowed(limits, name, no_worse)
        return limits

    def _try(self, limits: Limits, heed: Heed) -> Chosen | None:
        """An improvement is not worth an error, unless that is the channel's."""
        with suppress(SearchLimit):
            found = self._solve(limits, heed)
            return None if found and any(clashes(found)) else found
        return None

    def _solve(self, limits: Limits, heed: Heed) -> Chosen | None:
        """A recorded clash stays only where nothing else fits."""
        if isinstance(outcome := self._problem.solve(limits, heed), str):
            return None
        for row in clashes(outcome):
            having = (r for r in self._problem.records(row.other) if not lacks_symbol(r, row))
            return self._solve(narrowed(limits, row.other, having), heed) or outcome
        return outcome


def narrowed(limits: Limits, name: str, records: Iterable[Record]) -> Limits:
    urls = frozenset(record.url for record in records)
    return {**limits, name: limits.get(name, urls) & urls}


def series_of(version: str) -> tuple[int, ...]:
    return (*map(int, re.findall(r"\d+", version)), 0, 0)[:2]
