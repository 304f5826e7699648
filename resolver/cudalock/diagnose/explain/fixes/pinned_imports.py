"""Fixes for a lock that was made although something will not import, because of a pin."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.diagnose.explain.changes import Loosen, Proposal, mismatches, settle
from cudalock.diagnose.explain.fix_search import MAX_FIXES, find_fixes
from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.model.advice import AddRequirement
from cudalock.model.causes import Cause, Fix
from cudalock.solve.pins import Resolution
from cudalock.sources.repository import Repository

TIME_LIMIT = 30


def import_fixes(
    problem: Variations, resolution: Resolution, repository: Repository, new: Collection[str] = ()
) -> list[Fix]:
    """Returns the fixes that have been solved as offered, and leave fewer import warnings.

    Those that keep the `new` requirements come first, and then those that move the fewest pins.
    """
    ranks: dict[Fix, tuple[bool, int, int]] = {}
    if before := mismatches(resolution):
        solver = Solver(repository, time.monotonic() + TIME_LIMIT)
        with suppress(Undecided):
            for fix in _candidates(problem, before[0], solver):
                after = solver.resolution(problem.after(fix))
                if after and (left := len(mismatches(after))) < len(before):
                    ranks[fix] = any(old in new for old, _ in fix.moves), left, len(fix.moves)
    return sorted(ranks, key=ranks.__getitem__)[:MAX_FIXES]


def _candidates(problem: Variations, warning: Cause, solver: Solver) -> Iterator[Fix]:
    request = problem.request
    asked = problem.asked()
    if request.conda:
        return
    bounded = replace(request, constraints=(*request.constraints, Requirement(warning.wanted)))
    if refusal := solver.refusal(hard := Variations(bounded, problem.host)):
        found = find_fixes(hard, refusal, (), solver)
        yield from (
            f for f in found if f.moves and not f.settings and all(new for _, new in f.moves)
        )
    else:  # It costs more than a mere reading may spend, such as a much older release.
        texts = (*map(problem.text, asked), warning.wanted)
        yield Fix(AddRequirement(warning.wanted), texts, moves=(("", warning.wanted),))
    # The importer may be held by other pins, as torchvision is by torch's. Only those move.
    provider = Requirement(warning.wanted).name
    pins = [each for each in asked if each.name != provider and problem.can_loosen(each)]
    for loose in filter(None, ([each for each in pins if each.name == warning.package], pins)):
        if isinstance(offer := settle(problem, list(map(Loosen, loose)), (), solver), Proposal):
            yield offer.fix
            return
