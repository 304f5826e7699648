"""Searching for the smallest changes after which a request can be solved."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice

from cudalock.diagnose.explain.changes import (
    CPU,
    Change,
    Loosen,
    Proposal,
    Remove,
    nearer,
    oldest,
    settle,
    unpinned,
)
from cudalock.diagnose.explain.conflicts import Conflict
from cudalock.diagnose.explain.fixes.overrides import overriding
from cudalock.diagnose.explain.variations import Asked, Fact, Member, Solver, Undecided, Variations
from cudalock.facts.torch import family
from cudalock.model.causes import Code, Fix
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Gpu
from cudalock.solve.resolve import Unresolvable

MAX_FIXES = 3
_MAX_ATTEMPTS = 30
_MAX_CONSIDERED = 5000
_PATIENCE = 4

# How large each kind of change is. From `_LAST_RESORT` up, it gives up part of what was asked.
_LAST_RESORT = 100
_SIZES: dict[object, int] = {
    Loosen: 2,
    Fact.CUDA: 3,
    Fact.CUTOFF: 3,
    Fact.LIBRARIES: 5,
    Fact.BROKEN_DRIVER: 5,
    Fact.TOOLCHAINS: 6,
    Fact.PYTHON: 7,
    Fact.DRIVER: 9,
    Fact.SYSTEM: 11,
    CPU: _LAST_RESORT,
    Remove: _LAST_RESORT + 20,
}
_UNDOING = 2
"""It is added for a requirement that is new, which makes that more than a change of a flag."""

Changes = frozenset[Change]


def find_fixes(
    problem: Variations,
    refusal: Unresolvable,
    conflicts: Sequence[Conflict],
    solver: Solver,
    new: Collection[str] = (),
) -> list[Fix]:
    """Returns the best first. Each has been solved exactly as it is offered.

    `new` has the texts of the requirements that the user has just asked for, which move last.
    """
    search = _FixSearch(problem, refusal, conflicts, solver, new)
    offers = search.run()
    loosening = next((o for o in offers if all(isinstance(c, Loosen) for c in o.changes)), None)
    culprits = _ruled_out_by_gpu(refusal, conflicts)
    if loosening and culprits and Fact.PYTHON in problem.members():
        with suppress(Undecided):
            if (offer := nearer(problem, loosening.changes, solver)) and not offer.doubted:
                offers.insert(offers.index(loosening), offer)
    if loosening and all(o.may_not_import for o in offers) and Fact.PYTHON in problem.members():
        with suppress(Undecided):
            if (offer := oldest(problem, loosening.changes, solver)) and not offer.may_not_import:
                offers.append(offer)
    if loosening and len(offers) < MAX_FIXES:
        with suppress(Undecided):
            if (offer := unpinned(problem, loosening.changes, solver)) and not offer.doubted:
                offers.insert(offers.index(loosening) + 1, offer)
    offers = sorted(offers, key=lambda o: o.may_not_import)[:MAX_FIXES]
    if culprits.difference(family()):
        with suppress(Undecided):
            on_cpu = next((each for each in offers if CPU in each.changes), None)
            if offer := overriding(problem, on_cpu, solver):
                likely = (each for each in offers if not each.may_not_import)
                place = sum(search.size(each.changes) < _LAST_RESORT for each in likely)
                offers.insert(place, offer)
    return list(dict.fromkeys(offer.fix for offer in offers))


def _ruled_out_by_gpu(refusal: Unresolvable, conflicts: Sequence[Conflict]) -> set[str]:
    """Returns the requested packages that are in a conflict with a GPU."""
    of_gpu = (c for c in conflicts if any(isinstance(member, Gpu) for member in c.members))
    names = {m.name for conflict in of_gpu for m in conflict.members if isinstance(m, Asked)}
    is_of_gpu = any(cause.code is Code.GPU_UNSUPPORTED for cause in refusal.causes)
    return names or set(refusal.asked if is_of_gpu else ())


class _FixSearch:
    """Best first. A set of changes that is not enough grows by one that its refusal points to."""

    def __init__(
        self,
        problem: Variations,
        refusal: Unresolvable,
        conflicts: Sequence[Conflict],
        solver: Solver,
        new: Collection[str],
    ) -> None:
        asked = (each for each in problem.asked() if problem.text(each) in new)
        self._undoing = frozenset(c for each in asked for c in _changes_to(each, problem))
        self._problem = problem
        self._conflicts = conflicts
        self._solver = solver
        self._causes = [*refusal.causes, *(c for conflict in conflicts for c in conflict.causes)]
        self._queue: list[tuple[int, int, Changes]] = []
        self._undecided = 0
        self._seen: set[Changes] = set()
        self._found: dict[Changes, Proposal] = {}
        self._doubtful: dict[Changes, Proposal] = {}
        self._grow(frozenset(), conflicts[0].members if conflicts else problem.suspects(refusal))
        if any(cause.code is Code.CPU_BUILD for cause in self._causes):
            self._push(frozenset([CPU]))

    def run(self) -> list[Proposal]:
        attempts = 0
        involved = {member for conflict in self._conflicts for member in conflict.members}
        involved = involved or set(self._problem.members())
        others = self._loosen_all() - self._undoing
        if self._undoing and others and not self._standing(others):
            self._attempt(others)
        if sum(isinstance(member, Asked) for member in involved) > _PATIENCE:
            self._attempt(self._loosen_all())
        while self._queue and len(self._found) < MAX_FIXES:
            if attempts == _MAX_ATTEMPTS or len(self._seen) > _MAX_CONSIDERED:
                break
            if self._undecided > _PATIENCE:  # What has no answer, such as a build, is in them all.
                break
            size, _, changes = heapq.heappop(self._queue)
            sizes = (self.size(each) for each in (*self._found, *self._doubtful))
            if size // _LAST_RESORT > min(sizes, default=size) // _LAST_RESORT:
                break
            if any(smaller <= changes for smaller in self._found):
                continue
            if conflict := self._standing(changes):
                self._grow(changes, conflict.members)
                continue
            attempts += 1
            self._attempt(changes)
            if attempts == _PATIENCE and not self._found:
                self._attempt(self._loosen_all())
        ranked = sorted(self._found.values(), key=lambda offer: self._rank(offer.changes))
        spare = (o for o in self._doubtful.values() if not any(o.changes <= c for c in self._found))
        return [*ranked, *islice(spare, 1)]

    def size(self, changes: Changes) -> int:
        sizes = (_SIZES.get(change) or _SIZES[type(change)] for change in changes)
        return sum(sizes) + _UNDOING * len(changes & self._undoing)

    def _rank(self, changes: Changes) -> tuple[int, int]:
        """Returns a sort key. Moving any number of pins is less than one larger change."""
        largest = max((self.size(frozenset([change])) for change in changes), default=0)
        return largest, self.size(changes)

    def _loosen_all(self) -> Changes:
        """Returns the change that frees every pin. Only those that have to will move."""
        changes = (c for m in self._problem.members() for c in _changes_to(m, self._problem))
        return frozenset(change for change in changes if isinstance(change, Loosen))

    def _standing(self, changes: Changes) -> Conflict | None:
        for conflict in self._conflicts:
            if CPU in changes and any(cause.code is Code.CPU_BUILD for cause in conflict.causes):
                continue
            if all(changes.isdisjoint(_changes_to(m, self._problem)) for m in conflict.members):
                return conflict
        return None

    def _attempt(self, changes: Changes) -> None:
        try:
            outcome = settle(self._problem, changes, self._causes, self._solver)
        except Undecided:
            self._undecided += 1
            return
        if isinstance(outcome, Proposal) and not outcome.may_not_import:
            self._solver.end_overtime()
        if isinstance(outcome, Unresolvable):
            self._grow(changes, self._problem.suspects(outcome))
        elif not outcome:
            self._grow(
                changes, [*(m for each in self._conflicts for m in each.members), Fact.PYTHON]
            )
        elif outcome.doubted and any(isinstance(change, Loosen) for change in changes):
            # Moving one pin may have left another behind.
            self._doubtful[outcome.changes] = outcome
            asked = self._problem.asked()
            self._grow(changes, (each for each in asked if each.name in outcome.doubted))
        else:
            self._found[outcome.changes] = outcome

    def _grow(self, changes: Changes, members: Iterable[Member]) -> None:
        # Others are chosen to go with torch, so it is the last to move.
        for member in sorted(members, key=lambda m: isinstance(m, Asked) and m.name == TORCH):
            for change in _changes_to(member, self._problem):
                self._push(changes | {change})

    def _push(self, changes: Changes) -> None:
        if changes not in self._seen:
            self._seen.add(changes)
            heapq.heappush(self._queue, (self.size(changes), len(self._seen), changes))


def _changes_to(member: Member, problem: Variations) -> list[Change]:
    if isinstance(member, Asked):
        loosen = [Loosen(member)] if problem.can_loosen(member) else []
        return [*loosen, *([Remove(member)] if problem.request.requirements[1:] else [])]
    if isinstance(member, Gpu):
        return [CPU]
    return [member, CPU] if member in (Fact.DRIVER, Fact.BROKEN_DRIVER) else [member]
