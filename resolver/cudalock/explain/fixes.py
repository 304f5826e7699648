"""Searching for the smallest changes after which a request can be solved."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count

from cudalock.explain.changes import CPU, Change, Loosen, Remove, settle, unpinned
from cudalock.explain.conflicts import Conflict
from cudalock.explain.problem import Asked, Fact, Member, Problem, Solver, Undecided
from cudalock.model.causes import Cause, Fix
from cudalock.model.host import Gpu
from cudalock.solve.resolve import Unresolvable

MAX_FIXES = 3
_MAX_ATTEMPTS = 30

# How large each kind of change is. From `_LAST_RESORT` up, it gives up part of what was asked.
_LAST_RESORT = 100
_SIZES: dict[object, int] = {
    Loosen: 2,
    Fact.CUDA: 3,
    Fact.CUTOFF: 3,
    Fact.LIBRARIES: 5,
    Fact.BROKEN_DRIVER: 5,
    Fact.PYTHON: 7,
    Fact.DRIVER: 9,
    Fact.SYSTEM: 11,
    CPU: _LAST_RESORT,
    Remove: _LAST_RESORT + 20,
}

Changes = frozenset[Change]


def find_fixes(
    problem: Problem, refusal: Unresolvable, conflicts: Sequence[Conflict], solver: Solver
) -> list[Fix]:
    """Smallest first. Each has been solved exactly as it is offered."""
    causes = [*refusal.causes, *(cause for conflict in conflicts for cause in conflict.causes)]
    found = dict(_search(problem, refusal, conflicts, causes, solver))
    fixes = list(dict.fromkeys(found.values()))
    for place, changes in enumerate(found):
        if len(fixes) < MAX_FIXES and all(isinstance(change, Loosen) for change in changes):
            with suppress(Undecided):
                if newest := unpinned(problem, changes, solver):
                    fixes.insert(place + 1, newest)
            break
    return fixes


def _search(
    problem: Problem,
    refusal: Unresolvable,
    conflicts: Sequence[Conflict],
    causes: Sequence[Cause],
    solver: Solver,
) -> Iterator[tuple[Changes, Fix]]:
    """Best first. A set of changes that is not enough grows by one that its refusal points to."""
    queue: list[tuple[int, int, Changes]] = []
    seen: set[Changes] = set()
    arrival = count()

    def grow(changes: Changes, members: Iterable[Member]) -> None:
        # Others are chosen to go with torch, so it is the last to move.
        for member in sorted(members, key=lambda m: isinstance(m, Asked) and m.name == "torch"):
            for change in _changes_to(member, problem):
                if (larger := changes | {change}) not in seen:
                    seen.add(larger)
                    heapq.heappush(queue, (sum(map(_size, larger)), next(arrival), larger))

    grow(frozenset(), conflicts[0].members if conflicts else problem.suspects(refusal))
    enough: list[Changes] = []
    attempts = 0
    while queue and len(enough) < MAX_FIXES and attempts < _MAX_ATTEMPTS:
        size, _, changes = heapq.heappop(queue)
        if enough and size >= _LAST_RESORT:
            return
        if any(smaller <= changes for smaller in enough):
            continue
        standing = (
            conflict
            for conflict in conflicts
            if all(changes.isdisjoint(_changes_to(m, problem)) for m in conflict.members)
        )
        if conflict := next(standing, None):
            grow(changes, conflict.members)
            continue
        attempts += 1
        with suppress(Undecided):
            outcome = settle(problem, changes, causes, solver)
            if isinstance(outcome, Fix):
                enough.append(changes)
                yield changes, outcome
            elif outcome:
                grow(changes, problem.suspects(outcome))
            else:
                grow(changes, (member for each in conflicts for member in each.members))


def _changes_to(member: Member, problem: Problem) -> list[Change]:
    if isinstance(member, Asked):
        requirements = problem.request.requirements
        loosen = [Loosen(member)] if requirements[member.position].specifier else []
        return [*loosen, *([Remove(member)] if requirements[1:] else [])]
    if isinstance(member, Gpu):
        return [CPU]
    return [member, CPU] if member in (Fact.DRIVER, Fact.BROKEN_DRIVER) else [member]


def _size(change: Change) -> int:
    return _SIZES.get(change) or _SIZES[type(change)]
