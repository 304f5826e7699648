"""The search for the nearest set of releases with which the user's command passes.

Reading moves what it can name. For the rest it finds a set that passes, halves the packages that
differ until the command passes, and then halves each held package's releases.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from packaging.version import Version

from cudalock.lock.lockfile import Lock
from cudalock.model.host import Python
from cudalock.validate.command import Failure, Ran
from cudalock.workflow.repair.ends import End, ends, other_pythons
from cudalock.workflow.repair.runs import OutOfRuns, Runs
from cudalock.workflow.repair.sets import Hold, Holds, Sets, versions_in
from cudalock.workflow.repair.suspects import read_holds, suspects
from cudalock.workflow.solving import Solved

_SPARE_RUNS = 2
"""How many more times a failure is run while nothing shows that a release is to blame."""
_SIGHTINGS = 3
_MOST_USED = 2
# How likely a major, a minor and any other release is to be the one that breaks a caller.
_WEIGHTS = (200, 40, 1)


class Tried(NamedTuple):
    solved: Solved
    holds: Holds
    ran: Ran


@dataclass
class Searched:
    best: Tried
    """The set that passes, or else the one that gets furthest."""
    python: tuple[Python, Failure] | None = None
    """The nearest Python that fails, if the Python had to move."""
    also_failing: list[tuple[str, Ran]] = field(default_factory=list)
    """Each other set that was tried in vain."""
    barred: list[Hold] = field(default_factory=list)
    """What reading points to, and the requirements or the host rule out."""
    old_passes: bool = False
    is_chance: bool = False
    """Whether the command both passed and failed with one set."""
    is_cut_short: bool = False
    """Whether the limit on runs ended the search."""


class _Chance(Exception):
    pass


class Search:
    """Its methods raise `BadInput` or `NoAnswer`."""

    def __init__(self, sets: Sets, ran: Ran, old: Lock | None, runs: Runs) -> None:
        self._sets, self._old, self._runs = sets, old, runs
        self._now = Tried(sets.first, {}, ran)
        self._found = Searched(self._now)
        self._spare = _SPARE_RUNS
        self._end: tuple[End, Ran] | None = None
        self._unloaded = ran.unloaded
        self._read: set[tuple[str, Version | None]] = set()
        self._settled: dict[str, Hold] = {}
        self._passing: Lock | None = None

    def result(self) -> Searched:
        found = self._found
        try:
            while self._now.ran.failures and (self._by_reading() or self._by_halving()):
                pass
            if not self._now.ran.failures:
                self._refine()
        except OutOfRuns:
            found.is_cut_short = True
        except _Chance:
            return replace(found, is_chance=True, python=None)
        if not self._now.ran.failures:
            found.best = self._now
        elif self._end and (solved := self._end[0].solved):
            found.best = Tried(solved, {}, self._end[1])
        else:
            found.python = None
        return found

    def _tried(self, holds: Holds) -> Tried | None:
        """Returns None for a set that cannot be solved or built."""
        solved = self._sets.holding(holds) if holds else self._sets.first
        new = (h for name, h in holds.items() if h != self._now.holds.get(name))
        ran = solved and self._runs.of(
            solved.lock, [f"{h.name} {h.version or 'added'}" for h in new]
        )
        if solved and ran and not ran.failures:  # It is nearer than the end.
            self._passing = solved.lock
        return Tried(solved, holds, ran) if solved and ran else None

    def _by_reading(self) -> bool:
        now, holds = self._now, dict[str, Hold]()
        for hold in read_holds(self._sets, now.ran, versions_in(now.solved.lock)):
            other = holds.get(hold.name, hold)
            is_further = not (hold.version and other.version) or hold.version <= other.version
            if is_further and (hold.name, hold.version) not in self._read:
                holds[hold.name] = hold
        self._read.update((hold.name, hold.version) for hold in holds.values())
        if not holds or not (self._spare or self._end):
            return False
        if not (tried := self._tried({**now.holds, **holds})):
            self._found.barred += holds.values()
            return False
        if all(tried.ran.has(hold.failure) for hold in holds.values()):
            self._spare -= 1
            return False
        self._now, self._spare = tried, _SPARE_RUNS
        self._settled |= {name: hold for name, hold in holds.items() if hold.is_settled}
        if not self._end:
            self._found.best = tried
        return True

    def _by_halving(self) -> bool:
        """Holds one more package at its release in the set that passes."""
        if not self._end:
            return self._find_end()
        now, failure = self._now, self._now.ran.failures[0]
        failing = versions_in(now.solved.lock)
        passing = versions_in(self._passing or self._end[0].lock)
        named, near, rest = suspects(self._sets, failure, self._unloaded, failing, passing)
        is_open = self._sets.versions.__contains__
        holds = [
            Hold(name, passing[name], failure, failing[name])
            for name in filter(is_open, (*named, *near, *rest))
            if passing[name] != self._sets.versions[name]
            if name not in now.holds or now.holds[name].version != passing[name]
        ]

        def holding(some: Sequence[Hold]) -> Tried | None:
            return self._tried({**now.holds, **{hold.name: hold for hold in some}})

        def is_past(some: Sequence[Hold]) -> bool:
            return bool((tried := holding(some)) and not tried.ran.has(failure))

        left = holds
        while left[1:]:
            # The likeliest goes alone, then each kind of suspect, and then each half.
            kinds = ((named or near)[:1], named, near[:_MOST_USED], near)
            sizes = (sum(hold.name in kind for hold in left) for kind in kinds)
            cut = next((size for size in sizes if 0 < size < len(left)), len(left) // 2)
            left = left[:cut] if is_past(left[:cut]) else left[cut:]
        if left and not is_past(left):  # It takes several, so the last of those is held first.
            count = bisect_left(range(len(holds)), True, 1, key=lambda n: is_past(holds[:n]))
            left = holds[count - 1 : count] if holding(holds[count - 1 : count]) else holds[:count]
        tried = holding(left) if left else None
        self._now = tried or now
        return bool(tried)

    def _find_end(self) -> bool:
        now, found = self._now, self._found

        def is_too_old() -> bool:
            return any(not ran.has(now.ran.failures[0]) for _, ran in found.also_failing[-1:])

        candidates = ends(self._sets, now.holds, now.ran, self._old, is_too_old)
        while self._spare > 0 and not now.ran.obstacle and (end := next(candidates, None)):
            if self._runs.has(end.lock) or not (ran := self._runs.of(end.lock, [end.label])):
                continue
            if not ran.failures:
                self._confirm(now)
                found.old_passes = not end.solved
                self._end = end, ran
                self._unloaded = self._unloaded & ran.unloaded or ran.unloaded or self._unloaded
                return end.lock.python.tag == now.solved.lock.python.tag or self._settle_python()
            self._spare -= 1
            found.also_failing.append((end.label, ran))
        return False

    def _confirm(self, failed: Tried) -> None:
        """Raises `_Chance` unless a failure that could be one has come three times, or does now."""
        if all(failure.may_be_chance for failure in failed.ran.failures):
            for _ in range(_SIGHTINGS - self._runs.sightings(failed.ran.failures[0])):
                if not self._runs.again(
                    failed.solved.lock, ["the failing releases again"]
                ).failures:
                    raise _Chance

    def _settle_python(self) -> bool:
        """Moves to the nearest Python on which the releases that passed do so too."""
        assert self._end
        (end, _), own = self._end, self._sets.first.job.host.python
        pythons = [own, *other_pythons(self._sets, end.lock.python)]
        passing: dict[int, tuple[End, Ran]] = {}
        added = {name: hold for name, hold in self._now.holds.items() if not hold.version}
        failures = {0: self._now.ran.failures[0]}

        def passes(place: int) -> bool:
            sets = self._sets.on(pythons[place], added) if place else self._sets
            solved = sets and sets.preferring(versions_in(end.lock), {} if place else added)
            label = f"{end.label.partition(' on Python')[0]} on Python {pythons[place]}"
            if not (solved and (ran := self._runs.of(solved.lock, [label]))):
                return False
            failures.update({place: ran.failures[0]} if ran.failures else {})
            passing.update({} if ran.failures else {place: (End(label, solved.lock, solved), ran)})
            return not ran.failures

        last = len(pythons) - 1
        if not end.solved and passes(0):  # The day's releases have been tried on it already.
            self._end = passing[0]
            return True
        place = bisect_left(range(last), True, 1, last, key=passes) if last else 0
        if not (place and (sets := self._sets.on(pythons[place], added))):
            return False
        self._sets, self._end = sets, passing.get(place, self._end)
        self._found.python = pythons[max(failures)], failures[max(failures)]
        self._now, self._read, self._settled = self._now._replace(holds={}), set(), {}
        ran = self._runs.of(sets.first.lock, [f"Python {pythons[place]}"])
        self._now = Tried(sets.first, {}, ran) if ran else self._now
        return bool(ran)

    def _refine(self) -> None:
        """Brings each hold as near to the first set as passes, which may be all the way."""
        marks = [hold.failure.mark for hold in self._now.holds.values() if not hold.is_settled]
        is_doubted = len(set(marks)) < len(marks)
        for hold in [each for each in self._now.holds.values() if not each.is_settled]:
            self._refine_one(hold, is_doubted=is_doubted)
            is_doubted |= hold.name not in self._now.holds

    def _refine_one(self, hold: Hold, *, is_doubted: bool) -> None:
        name, read = hold.name, self._settled.get(hold.name)
        assert hold.version
        start = (read and read.version) or self._sets.versions[name]
        steps = self._sets.between(name, start, hold.version)
        bad, good = 0, len(steps) - 1

        def passes(place: int) -> bool:
            nonlocal hold
            holds = {n: each for n, each in self._now.holds.items() if n != name}
            nearer = replace(hold, version=steps[place]) if place else read
            if not (tried := self._tried(holds | ({name: nearer} if nearer else {}))):
                return False
            if not tried.ran.failures:
                self._now, hold = tried, nearer or hold
                return True
            failure = hold.failure if tried.ran.has(hold.failure) else tried.ran.failures[0]
            broken = versions_in(tried.solved.lock).get(name, steps[place])
            hold = replace(hold, failure=failure, broken=broken)
            return False

        try:
            if is_doubted and passes(0):
                return
            if hold.is_read and good > 1:
                bad, good = (bad, good - 1) if passes(good - 1) else (good - 1, good)
            while good - bad > 1:
                middle = bad + _middle(steps[bad : good + 1], hold.failure.said)
                bad, good = (bad, middle) if passes(middle) else (middle, good)
            if not bad:
                passes(0)
        finally:  # The lock is to say what was seen last.
            if (own := self._now.holds.get(name)) and own != hold and not own.is_settled:
                holds = {**self._now.holds, name: hold}
                solved = self._sets.restated(self._now.solved, holds)
                self._now = Tried(solved, holds, self._now.ran)


def _middle(steps: Sequence[Version], said: str) -> int:
    """Returns the inner place that best halves the chance of where a break lies.

    It takes a run on each side to show a break, so the first and last of a series go first.
    An error may name the release, as in "was removed in 0.6.0".
    """
    named = set(map(Version, re.findall(r"\d{1,9}(?:\.\d{1,9})+", said)))

    def weight(first: Version, second: Version) -> int:
        if first in named:
            return _WEIGHTS[0] * len(steps)
        return _WEIGHTS[(first.major == second.major) * (1 + (first.minor == second.minor))]

    weights = [weight(*pair) for pair in pairwise(steps)]
    sums, inner = [0, *accumulate(weights)], range(1, len(steps) - 1)
    edges = [place for place in inner if max(weights[place - 1 : place + 1]) > _WEIGHTS[-1]]
    return min(edges or inner, key=lambda place: abs(2 * sums[place] - sums[-1]))
