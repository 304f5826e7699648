"""Fixes for a lock in which two of NVIDIA's wheels overwrite each other, as NCCL's two do."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.diagnose.explain.fix_search import MAX_FIXES, find_fixes
from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.facts.nvidia import provider_names
from cudalock.model.advice import DoWithoutWheel
from cudalock.model.causes import Code, Fix
from cudalock.model.problems.pairs import Overwrites
from cudalock.solve.pins import Resolution
from cudalock.sources.repository import Repository

TIME_LIMIT = 30


def overlap_fixes(problem: Variations, resolution: Resolution, repository: Repository) -> list[Fix]:
    """Returns the fixes that have been solved as offered, and leave no such pair."""
    pair = next(_pairs(resolution), ())
    if not pair or problem.request.conda or problem.request.allow.covers(Code.FILE_CONFLICT, *pair):
        return []
    fixes: list[Fix] = []
    solver = Solver(repository, time.monotonic() + TIME_LIMIT)
    for name in pair:
        with suppress(Undecided):
            for fix in _without(name, problem, resolution, solver):
                after = solver.resolution(problem.after(fix))
                if after and not any(_pairs(after)):
                    fixes.append(fix)
                    break
    return list(dict.fromkeys(fixes))[:MAX_FIXES]


def _pairs(resolution: Resolution) -> Iterator[tuple[str, ...]]:
    for warning in resolution.warnings:
        if isinstance(problem := warning.problem, Overwrites):
            pair = warning.package, problem.other
            if provider_names().issuperset(pair):
                yield pair


def _without(name: str, problem: Variations, before: Resolution, solver: Solver) -> Iterator[Fix]:
    """Yields the changes to the requirements with which that wheel is left out."""
    request = problem.request.varied(no_compile=True)
    constraints = (*request.constraints, Requirement(f"{name}<0"))
    barred = Variations(replace(request, constraints=constraints), problem.host)
    if refusal := solver.refusal(barred):
        yield from (
            f for f in find_fixes(barred, refusal, (), solver) if f.moves and not f.settings
        )
    elif after := solver.resolution(barred):
        texts, moves = [], []
        for asked in problem.asked():
            text = problem.text(asked)
            old, new = (each.by_name.get(asked.name) for each in (before, after))
            if old and new and old.version != new.version:
                pinned = Requirement(text)
                pinned.specifier = SpecifierSet(f"=={new.version}")
                moves.append((text, text := str(pinned)))
            texts.append(text)
        if moves:
            advice = DoWithoutWheel(name, tuple(new for _, new in moves))
            yield Fix(advice, tuple(texts), moves=tuple(moves))
