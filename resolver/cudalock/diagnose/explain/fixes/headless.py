"""The fix for a package that needs a desktop's libraries, and has a twin that does not."""

import time
from collections.abc import Iterable
from contextlib import suppress

from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.facts.flavours import headless_twin
from cudalock.model.advice import UseHeadless
from cudalock.model.causes import Cause, Code, Fix
from cudalock.sources.repository import Repository

TIME_LIMIT = 30


def headless_fixes(
    problem: Variations, causes: Iterable[Cause], repository: Repository
) -> list[Fix]:
    """Returns one fix that has been solved as offered, or none."""
    lacking = (cause.package for cause in causes if cause.code is Code.MISSING_LIBRARY)
    if not (twins := {name: twin for name in lacking if (twin := headless_twin(name))}):
        return []
    asked = problem.asked()
    moves = []
    for name, twin in twins.items():
        own = [each for each in asked if each.name == name]
        for each in own:
            requirement = problem.request.requirements[each.position]
            moves.append((problem.text(each), twin + str(requirement)[len(requirement.name) :]))
        moves += [] if own else [("", twin)]
    texts = [dict(moves).get(text, text) for text in map(problem.text, asked)]
    texts += (new for old, new in moves if not old)
    advice = UseHeadless(" and ".join(twins), " and ".join(twins.values()))
    fix = Fix(advice, tuple(texts), moves=tuple(moves))
    with suppress(Undecided):
        if not Solver(repository, time.monotonic() + TIME_LIMIT).refusal(problem.after(fix)):
            return [fix]
    return []
