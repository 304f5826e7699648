"""The one loop: search, run the checks, add what they find, and give up a preference that fails."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from cudalock.errors import BuildFailed
from cudalock.solve.need import Aim, Need
from cudalock.solve.search.complete import MAX_STEPS, complete_search, straight_search
from cudalock.solve.search.quick import quick_search
from cudalock.solve.solution import Proof, SearchLimit, Solution
from cudalock.solve.universe import Universe

_MAX_STEPS_FOR_NEWER = 5_000


class Check(Protocol):
    def unmet(self, universe: Universe, solution: Solution, /) -> Iterable[Need]:
        """Returns the needs that a solution leaves unmet. It may repeat those that are known."""


def solve(
    universe: Universe, checks: Sequence[Check], last: Solution | None = None
) -> Solution | Proof:
    """Returns a solution, or a proof from hard needs alone. Raises `NoAnswer` or `BadInput`.

    Each round learns a need or gives up a preference, so the loop ends. A check is run only on a
    solution in which those before it have found nothing new. `last` is tried before any search.
    """
    needs = universe.needs
    while True:
        try:
            outcome = (last and universe.verified(last.pins)) or _search(universe)
            if isinstance(outcome, Solution):
                last, solution = outcome, universe.supplies.trimmed(outcome, universe.verified)
                unmet = (check.unmet(universe, solution) for check in checks)
                if any(needs.learn(found, last, stage) for stage, found in enumerate(unmet)):
                    continue
                if not needs.trials:
                    return solution
                needs.grant()
                continue
        except (SearchLimit, BuildFailed) as error:
            if not needs.trials:  # To fail at something better is no loss.
                raise
            outcome = (isinstance(error, SearchLimit) and error.proof) or Proof()
        if not (preference := needs.weakest(outcome)):
            return outcome
        last = needs.give_up(preference, outcome)


def _search(universe: Universe) -> Solution | Proof:
    """Searches once.

    resolvelib's backjumping can refuse a solvable request, so it is never the one to refuse.
    """
    if any(preference.aim is Aim.NEWER for preference in universe.needs.trials):
        return complete_search(universe, _MAX_STEPS_FOR_NEWER)  # As a rule there is no solution.
    return (
        straight_search(universe) or quick_search(universe) or complete_search(universe, MAX_STEPS)
    )
