"""Resolving, with a refusal that has every conflict and the fixes for them."""

from dataclasses import replace

from cudalock.errors import Incompatible
from cudalock.explain.conflicts import Conflicts
from cudalock.explain.fixes import find_fixes
from cudalock.explain.problem import Problem, Solver
from cudalock.model.causes import Cause
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.resolve import Resolution, Unresolvable, resolve
from cudalock.sources.repository import Repository

TIME_LIMIT = 90
"""In seconds, for the conflicts and again for the fixes."""


def resolve_or_explain(request: Request, host: Host, repository: Repository) -> Resolution:
    """Raises `Incompatible`, `BadInput` or `NoAnswer`."""
    try:
        return resolve(request, host, repository)
    except Unresolvable as refusal:
        raise explained(Problem(request, host), refusal, repository) from None


def explained(problem: Problem, refusal: Unresolvable, repository: Repository) -> Incompatible:
    reducer = Solver(repository, TIME_LIMIT)
    conflicts = Conflicts(problem, refusal, reducer)
    fixer = Solver(repository, TIME_LIMIT)
    fixes = find_fixes(problem, refusal, conflicts.found, fixer)
    causes: dict[Cause, Cause] = {}
    for conflict in sorted(conflicts.found, key=lambda conflict: len(conflict.members)):
        labels = tuple(map(problem.label, conflict.members))
        for cause in conflict.causes:
            causes.setdefault(cause, replace(cause, conflict=labels))
    # A fault of the host alone is part of no smallest conflict if the request has its own.
    for cause in refusal.causes:
        if not (conflicts.found and cause.package):
            causes.setdefault(cause, cause)
    hints = []
    if not conflicts.is_complete:
        hints.append(f"there may be more causes: {reducer.trouble or 'the search was cut short'}")
    if fixer.trouble:
        hints.append(f"there may be other fixes: {fixer.trouble}")
    return Incompatible(
        str(refusal), list(causes.values()), warnings=refusal.warnings, fixes=fixes, hints=hints
    )
