"""Resolving, with a refusal that has every conflict and the fixes for them."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from cudalock.diagnose.explain.conflicts import Conflict, Conflicts
from cudalock.diagnose.explain.fix_search import find_fixes
from cudalock.diagnose.explain.fixes import vendors
from cudalock.diagnose.explain.fixes.from_conda import culprits, from_conda
from cudalock.diagnose.explain.fixes.headless import headless_fixes
from cudalock.diagnose.explain.fixes.overlaps import overlap_fixes
from cudalock.diagnose.explain.fixes.pinned_imports import import_fixes
from cudalock.diagnose.explain.fixes.split import splits
from cudalock.diagnose.explain.fixes.unbuilt import wheel_fixes
from cudalock.diagnose.explain.variations import Asked, Fact, Member, Solver, Variations
from cudalock.errors import BuildFailed, Incompatible
from cudalock.extras import HOW_TO_ADD_CONDA, has_conda
from cudalock.facts.torch import family
from cudalock.host import rules
from cudalock.model.causes import Cause, Code, Fix
from cudalock.model.earlier import Earlier
from cudalock.model.host import Host
from cudalock.model.problems.releases import PythonMisfit
from cudalock.model.request import Request
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import Unresolvable, resolve
from cudalock.sources.repository import Repository

TIME_LIMIT = 90
"""The seconds for all that follows a refusal. The conflicts may take half, and a first fix more."""
CONDA_TIME_LIMIT = 45
"""Each variation runs conda's solver several times, so a long file would use all of any limit."""
_LIMIT_WITH_A_FIX = 15
_OF_THE_GPU = (Code.DRIVER_TOO_OLD, Code.GPU_UNSUPPORTED, Code.CPU_BUILD)


def resolve_or_explain(
    request: Request,
    host: Host,
    repository: Repository,
    on_refusal: Callable[[Unresolvable], Sequence[Fix] | None] = lambda _: None,
    new: Collection[str] = (),
) -> Resolution:
    """Raises `Incompatible`, `BadInput` or `NoAnswer`.

    `new` has the texts of the requirements that the user has just asked for. `on_refusal` may
    return fixes, which come first and shorten the search for others.
    """
    # A lock's pins refuse nothing, and a fix has to hold without them.
    earlier = Earlier(commits=request.earlier.commits, exported=request.earlier.exported)
    afresh = Variations(replace(request, earlier=earlier), host)
    try:
        found = resolve(request, host, repository)
    except Unresolvable as refusal:
        first = on_refusal(refusal) or ()
        error = explained(afresh, refusal, repository, new, has_fix=bool(first))
        error.fixes = (*first, *error.fixes)
        raise error from None
    except BuildFailed as error:
        from cudalock.install.wheels.failed_builds import of_sdist

        raise of_sdist(error, host, repository) from None
    fixes = import_fixes(afresh, found, repository, new) + overlap_fixes(afresh, found, repository)
    fixes += headless_fixes(afresh, found.warnings, repository)
    fixes += wheel_fixes(afresh, found.warnings, repository)
    return replace(found, fixes=(*fixes, *vendors.for_a_lock(afresh, found, repository.settings)))


def explained(
    problem: Variations,
    refusal: Unresolvable,
    repository: Repository,
    new: Collection[str],
    *,
    has_fix: bool = False,
) -> Incompatible:
    limit = min(TIME_LIMIT, CONDA_TIME_LIMIT) if problem.request.conda else TIME_LIMIT
    limit = min(limit, _LIMIT_WITH_A_FIX) if has_fix else limit
    deadline = time.monotonic() + limit
    reducer = Solver(repository, deadline - limit / 2)
    parts, hints = splits(problem, Solver(repository, deadline - limit / 2))
    if len({kind.platform for kind in problem.host.kinds}) > 1:
        return Incompatible(str(refusal), refusal.causes, fixes=parts, hints=hints)
    sketch = Variations(problem.request.varied(is_sketch=True), problem.host)
    conflicts = Conflicts(sketch, refusal, reducer)
    # With an empty cache, one solve of an old project's pins may read wheels for a minute.
    fixer = Solver(repository, deadline, overtime=0 if has_fix else 2 * TIME_LIMIT)
    fixes = find_fixes(problem, refusal, conflicts.found, fixer, new)
    causes = [*_hidden(refusal, conflicts.found), *_causes(problem, conflicts.found)]
    # A fault of the host alone is part of no smallest conflict if the request has its own.
    said = {(cause.code, cause.package) for cause in causes}
    causes += [
        cause
        for cause in refusal.causes
        if (cause.code, cause.package) not in said and not (cause.package and conflicts.is_complete)
    ]
    if not conflicts.is_complete:
        hints.append(f"there may be more causes: {reducer.trouble or 'the search was cut short'}")
    fixes[:0] = headless_fixes(problem, causes, repository)
    trouble = fixer.trouble
    if projects := culprits(problem, causes):
        offers, more_trouble = conda_fixes(problem, projects, repository, deadline)
        fixes[1:1] = [fix for fix, _ in offers]
        trouble = trouble or more_trouble
    if rules.has_jetson(problem.host) and any(
        cause.code in _OF_THE_GPU and cause.package in family() for cause in causes
    ):
        fixes.insert(0, Fix(rules.JETPACK))
    fixes += vendors.for_a_refusal(problem, causes, repository.settings)
    if trouble:
        hints.append(f"there may be other fixes: {trouble}")
    return Incompatible(
        str(refusal), causes, warnings=refusal.warnings, fixes=[*fixes, *parts], hints=hints
    )


def conda_fixes(
    problem: Variations, projects: Sequence[str], repository: Repository, deadline: float
) -> tuple[list[tuple[Fix, Resolution]], str]:
    """Returns one fix or none, and why there may be one that was not found."""
    if not has_conda():
        return [], f"conda's builds need less of the system; to try them, {HOW_TO_ADD_CONDA}"
    if not (repository.settings.has_public_indexes or problem.request.channels):
        return [], ""
    solver = Solver(repository, deadline, is_a_guess=True)
    found = from_conda(problem, projects, solver)
    return ([found], "") if found else ([], solver.trouble)


def _hidden(refusal: Unresolvable, conflicts: Sequence[Conflict]) -> Sequence[Cause]:
    """Returns the disagreements that are in no smallest conflict, since one side fails alone."""
    causes = [cause for conflict in conflicts for cause in conflict.causes]
    is_declared = {cause.code for cause in refusal.causes} == {Code.VERSION_CONFLICT}
    is_said = not causes or any(cause.code is Code.VERSION_CONFLICT for cause in causes)
    return refusal.causes if is_declared and not is_said else ()


def _causes(problem: Variations, conflicts: Sequence[Conflict]) -> Iterator[Cause]:
    """Yields the causes of each fault once.

    Requirements that run into one fault, as torchvision does after torch, share its causes.
    """
    groups: list[list[Conflict]] = []
    for conflict in sorted(conflicts, key=lambda conflict: len(conflict.members)):
        alike = (group for group in groups if _is_same_fault(group[0], conflict))
        if group := next(alike, None):
            group.append(conflict)
        else:
            groups.append([conflict])
    for group in groups:
        labels = tuple(tuple(map(problem.label, conflict.members)) for conflict in group)
        yield from (replace(cause, conflicts=labels) for cause in _telling(group[0]))


def _is_same_fault(first: Conflict, second: Conflict) -> bool:
    def facts(conflict: Conflict) -> list[Member]:
        return [member for member in conflict.members if not isinstance(member, Asked)]

    def problems(conflict: Conflict) -> set[tuple[str, object]]:
        return {(cause.package, cause.problem.gist) for cause in _telling(conflict)}

    return facts(first) == facts(second) and problems(first) <= problems(second)


def _telling(conflict: Conflict) -> Sequence[Cause]:
    """Returns a conflict's causes, less those against releases that would not have helped."""
    causes = [cause for cause in conflict.causes if not cause.package] or conflict.causes
    if Fact.PYTHON in conflict.members:
        return causes
    return [cause for cause in causes if not cause.is_a(PythonMisfit)] or causes
