"""How to split a fleet that no one environment runs on."""

from contextlib import suppress
from dataclasses import replace

from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.host.fleet import merged
from cudalock.model.advice import LockForGroup
from cudalock.model.causes import Fix
from cudalock.model.host import Host
from cudalock.model.listing import some


def splits(problem: Variations, solver: Solver) -> tuple[list[Fix], list[str]]:
    """Returns a fix for each group that can share a lock, and a hint about the rest."""

    def solves(kinds: list[Host]) -> bool:
        host = replace(merged(kinds), python=problem.host.python)
        return not solver.refusal(Variations(problem.request, host))

    groups: list[list[Host]] = []
    hopeless = []
    with suppress(Undecided):
        for kind in problem.host.kinds:
            if not solves([kind]):
                hopeless.append(kind.name)
            elif group := next((group for group in groups if solves([*group, kind])), None):
                group.append(kind)
            else:
                groups.append([kind])
    if solver.trouble or not groups:
        return [], []
    hints = [f"no lock runs on {some(hopeless)}, even alone"] if hopeless else []
    texts, python = problem.request.texts, problem.host.python
    are_alike = all(kind.python == python for kind in problem.host.kinds)
    return [
        Fix(
            LockForGroup(n, len(groups), tuple(kind.name for kind in group)),
            texts,
            (
                ("hosts", tuple(source for kind in group for source in kind.sources)),
                *(() if are_alike else (("python", str(python)),)),
            ),
        )
        for n, group in enumerate(groups, 1)
    ], hints
