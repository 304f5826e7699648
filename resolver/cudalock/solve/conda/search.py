"""The best of conda's solutions: the newest or the day's that runs, on a fully supported CUDA."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from cudalock.facts.conda import FRAMEWORKS, Role, roles
from cudalock.host import rules
from cudalock.model.conda import CondaRequirement
from cudalock.solve.conda.clashes import clashes, lacks_symbol
from cudalock.solve.conda.problem import CondaProblem, Heed, Limits
from cudalock.solve.solution import SearchLimit
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import Chosen, cuda_of

MAX_READS = 8
"""The most libtorches with unrecorded kernels that one request reads."""
_MAX_SERIES = 12
_HEEDS = (Heed(last_resort=True), Heed())


class _Found(NamedTuple):
    """A solution, and the terms that any improvement of it has to keep to."""

    chosen: Chosen
    limits: Limits
    heed: Heed


class CondaSearch:
    def __init__(self, problem: CondaProblem, *, improve: bool) -> None:
        self._problem = problem
        self._prefers = problem.timeline.prefers
        self._improve = improve
        self._near = [r for r in problem.request.variation.near if isinstance(r, CondaRequirement)]
        self._reads = 0

    def best(self, limits: Limits) -> Chosen | None:
        """Returns the best solution within the limits, or None. Raises `NoAnswer`.

        Only chosen builds are read, so the cache cannot change the answer.
        """
        while found := self._first(self._starts(limits)):
            chosen = self._improved(found) if self._improve else found.chosen
            if not self._problem.judge.learn(chosen):
                return chosen
            self._reads += 1
            if self._reads > MAX_READS:
                raise SearchLimit(f"gave up after reading {MAX_READS} builds of conda's libtorch")
        return None

    def is_feasible(self, limits: Limits) -> bool:
        return self._solve(limits, Heed()) is not None

    def headline(self, chosen: Chosen) -> list[str]:
        """Returns the packages that were asked for, and the frameworks however they came."""
        frameworks = [name for name, role in roles().items() if role in FRAMEWORKS]
        names = [name for name in (*self._problem.asked, *frameworks) if name in chosen]
        if "pytorch" in chosen and "libtorch" not in self._problem.asked:
            names = [name for name in names if name != "libtorch"]
        return list(dict.fromkeys(names))

    def _first(self, attempts: Iterable[tuple[Limits, Heed]]) -> _Found | None:
        """Returns the solution of the first attempt that has one."""
        for limits, heed in attempts:
            if chosen := self._solve(limits, heed):
                return _Found(chosen, limits, heed)
        return None

    def _starts(self, limits: Limits) -> Iterator[tuple[Limits, Heed]]:
        """Yields the attempts that hold an earlier lock's pins, and then those that prefer them."""
        locked, held = self._problem.locked, limits
        for name in () if self._problem.request.earlier.upgraded else locked:
            if name in self._problem.asked or name == "python" or roles().get(name) in FRAMEWORKS:
                held = narrowed(held, name, locked[name])
        return product([limits] if held is limits else [held, limits], _HEEDS)

    def _improved(self, found: _Found) -> Chosen:
        for pin in self._near:
            nearer = (narrowed(found.limits, pin.package, group) for group in self._nearest(pin))
            found = self._first(product(nearer, [found.heed])) or found
        # The solver takes the newest of whichever package it happens to decide first.
        for name in sorted(self.headline(found.chosen), key="python".__eq__):
            is_exported = name in self._problem.request.earlier.exported
            if not (is_exported or self._problem.is_as_locked(found.chosen.get(name))):
                while raised := self._within(found, self._better(name, found.chosen)):
                    found = raised
        return (self._within(found, self._supported_runtimes(found.chosen)) or found).chosen

    def _within(self, found: _Found, allowed: Mapping[str, list[Record]]) -> _Found | None:
        """Returns a solution that has some of those packages, in only the allowed records.

        No headline package but Python is worse in it. A search that hits its limit gives None.
        """
        if not allowed:
            return None
        limits = self._kept(found.chosen, found.limits)
        for name, records in allowed.items():
            limits = narrowed(limits, name, records)
        with suppress(SearchLimit):
            chosen = self._solve(limits, found.heed) if any(limits[n] for n in allowed) else None
            if chosen and allowed.keys() & chosen.keys() and not any(clashes(chosen)):
                return found._replace(chosen=chosen)
        return None

    def _nearest(self, pin: CondaRequirement) -> Iterator[list[Record]]:
        """Yields the records that match, and then each minor series, the nearest first."""
        usable = self._problem.usable(pin.package)
        wanted = series_of(pin.version)
        known = sorted({wanted, *(series_of(str(record.version)) for record in usable)})
        nearest = sorted(
            known, key=lambda s: (abs(known.index(s) - known.index(wanted)), s < wanted)
        )
        same_version = self._problem.matching(pin.repinned(f" {pin.version or '*'}"), usable)
        groups = [self._problem.matching(pin, usable), same_version]
        groups += ([r for r in usable if series_of(str(r.version)) == each] for each in nearest)
        return filter(None, groups[:_MAX_SERIES])

    def _better(self, name: str, chosen: Chosen) -> dict[str, list[Record]]:
        """Returns the records of a package that are newer than its own, or nearer to its day."""
        if name not in chosen:
            return {}
        current = chosen[name]
        # A later channel is used only where an earlier one has nothing that fits.
        same_channel = (r for r in self._problem.usable(name) if r.channel == current.channel)
        return {
            name: [r for r in same_channel if self._prefers(r, current) and not r.track_features]
        }

    def _supported_runtimes(self, chosen: Chosen) -> dict[str, list[Record]]:
        """Returns the CUDA runtimes that the driver fully supports, if the chosen one is not.

        Any runtime of the driver's major runs, but a later one cannot compile PTX for it.
        """
        problem, ceiling = self._problem, rules.ceiling(self._problem.host)
        names = [name for name, role in roles().items() if role is Role.RUNTIME]

        def is_supported(record: Record) -> bool:
            return not (ceiling and (cuda := cuda_of(record)) and cuda > ceiling)

        own = (chosen[name] for name in names if name in chosen)
        if not problem.judge.has_gpu or all(
            is_supported(r) or problem.is_as_locked(r) for r in own
        ):
            return {}
        return {name: list(filter(is_supported, problem.records(name))) for name in names}

    def _kept(self, chosen: Chosen, limits: Limits) -> Limits:
        for name in self.headline(chosen):
            if name != "python":
                found = self._problem.records(name)
                no_worse = (record for record in found if not self._prefers(chosen[name], record))
                limits = narrowed(limits, name, no_worse)
        return limits

    def _solve(self, limits: Limits, heed: Heed) -> Chosen | None:
        """Runs the solver. A recorded clash stays in its solution only where nothing else fits."""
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
