"""Fixes for a lock with an sdist that needs Rust, which the host may lack."""

import time
from collections.abc import Iterable
from contextlib import suppress

from cudalock.diagnose.explain.fix_search import find_fixes
from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.model.advice import InstallTool
from cudalock.model.causes import Cause, Fix
from cudalock.model.compilers import RUST
from cudalock.model.problems.host import MissingTool
from cudalock.sources.repository import Repository

TIME_LIMIT = 30


def wheel_fixes(
    problem: Variations, warnings: Iterable[Cause], repository: Repository
) -> list[Fix]:
    """Returns the solved requests that compile nothing, another Python's first, and the tool."""
    tools = (w.root for w in warnings if isinstance(w.root, MissingTool))
    if not (rust := next((each for each in tools if each.tool == RUST and each.is_sure), None)):
        return []
    fixes: list[Fix] = []
    prebuilt = Variations(problem.request.varied(no_compile=True), problem.host)
    solver = Solver(repository, time.monotonic() + TIME_LIMIT)
    with suppress(Undecided):
        if refusal := solver.refusal(prebuilt):
            found = find_fixes(prebuilt, refusal, (), solver)
            fixes = [fix for fix in found if all(new for _, new in fix.moves)]
    return [*sorted(fixes, key=lambda fix: bool(fix.moves)), Fix(InstallTool(RUST, rust.cure))]
