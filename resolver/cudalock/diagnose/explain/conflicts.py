"""Finding each smallest set of requirements and host facts that cannot hold together."""

from contextlib import suppress
from dataclasses import dataclass

from cudalock.diagnose.explain.variations import Asked, Fact, Member, Solver, Undecided, Variations
from cudalock.model.causes import Cause, Code
from cudalock.model.ecosystems import is_conda
from cudalock.solve.resolve import Unresolvable

MAX_BRANCHES = 100

Members = frozenset[Member]


@dataclass(frozen=True)
class Conflict:
    members: tuple[Member, ...]
    """Without any one of them, the rest can be solved."""
    causes: tuple[Cause, ...]


class Conflicts:
    """Reiter's hitting-set tree: any further conflict lacks a member of each one found so far."""

    def __init__(self, problem: Variations, refusal: Unresolvable, solver: Solver) -> None:
        self._problem = problem
        self._solver = solver
        self._members = problem.members()
        self._all = frozenset(self._members)
        self._refusal = refusal
        self._solvable: list[Members] = []
        self.found: list[Conflict] = []
        self.is_complete = self._search()
        """Whether every conflict was found. Those that were are minimal in any case."""

    def _search(self) -> bool:
        pending, is_complete = [self._all], True
        seen: set[Members] = set()
        while pending:
            if (kept := pending.pop()) in seen:
                continue
            if len(seen) == MAX_BRANCHES:
                return False
            seen.add(kept)
            try:
                if conflict := self._conflict_in(kept):
                    pending += (kept - {member} for member in conflict.members)
            except Undecided:
                is_complete = False
        return is_complete

    def _conflict_in(self, kept: Members) -> Conflict | None:
        for conflict in self.found:
            if kept.issuperset(conflict.members):
                return conflict
        refusal = self._refusal if kept == self._all else self._refused(kept)
        if not refusal:
            return None
        self.found.append(self._smallest(kept, refusal))
        return self.found[-1]

    def _smallest(self, kept: Members, refusal: Unresolvable) -> Conflict:
        # Going straight to the suspects saves a solve for each requirement of a long list.
        suspects = kept.intersection(self._problem.suspects(refusal))
        with suppress(Undecided):
            if suspects != kept and (smaller := self._refused(suspects, refusal)):
                kept, refusal = suspects, smaller
        # Few members of a long list matter, so it leaves out twice as many after each success.
        pending, step = [member for member in self._members if member in kept], 1
        while pending:
            if smaller := self._refused(rest := kept.difference(pending[:step]), refusal):
                kept, refusal, pending, step = rest, smaller, pending[step:], step * 2
            elif (step := min(step, len(pending)) // 2) == 0:
                pending, step = pending[1:], 1
        return Conflict(tuple(m for m in self._members if m in kept), refusal.causes)

    def _refused(self, kept: Members, before: Unresolvable | None = None) -> Unresolvable | None:
        if any(kept <= solvable for solvable in self._solvable):
            return None
        smaller = self._problem.without(self._all - kept)
        if Fact.PYTHON in kept:
            outcome = self._solver.refusal(smaller) or smaller
        else:
            outcome = self._solver.on_any_python(smaller)
        if isinstance(outcome, Variations):
            self._solvable.append(kept)
            return None
        return None if self._is_artefact(outcome, kept, before) else outcome

    def _is_artefact(
        self, refusal: Unresolvable, kept: Members, before: Unresolvable | None
    ) -> bool:
        """Returns whether the refusal is due to leaving something out.

        A requirement may also supply: a file of the user's, a yanked release, or a soname.
        """
        if any(
            self._supplies(member, refusal)
            for member in self._all - kept
            if isinstance(member, Asked) and member.name in refusal.stuck
        ):
            return True
        if any(isinstance(m, Asked) and is_conda(m.name) for m in self._all - kept):
            # Without a conda package, its project comes as a wheel, which has faults of its own.
            of_wheels = {c.code for c in refusal.causes if c.package and not is_conda(c.package)}
            if not of_wheels <= {cause.code for cause in (before or self._refusal).causes}:
                return True
        return before is not None and _lacks_more(refusal, before)

    def _supplies(self, asked: Asked, refusal: Unresolvable) -> bool:
        requirement = self._problem.request.requirements[asked.position]
        is_exact = any(each.operator.startswith("==") for each in requirement.specifier)
        return bool(requirement.url) or (is_exact and asked.name in refusal.yanked)


def _lacks_more(refusal: Unresolvable, before: Unresolvable) -> bool:
    """Returns whether a soname is newly missing. Another release may well need other ones."""
    now, then = ([c for c in r.causes if c.code is Code.MISSING_LIBRARY] for r in (refusal, before))
    versions, sonames = {c.package: c.version for c in then}, {c.wanted for c in then}
    return any(
        c.wanted not in sonames and versions.get(c.package, c.version) == c.version for c in now
    )
