"""The fix of taking a package from conda, whose builds run on older systems than wheels do."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from cudalock.diagnose.explain.variations import Solver, Undecided, Variations
from cudalock.facts.conda import conda_name
from cudalock.model.advice import UseConda
from cudalock.model.causes import OF_THE_SYSTEM, Cause, Code, Fix
from cudalock.model.conda import CondaRequirement
from cudalock.model.ecosystems import is_foreign
from cudalock.solve.pins import Resolution

_MAX_ROUNDS = 4
# Beside conda's torch, a wheel may also have been built for another.
_OF_ANOTHER_TORCH = (Code.TORCH_ABI, Code.CXX_ABI, Code.CUDA_MISMATCH, Code.CPU_BUILD)


def culprits(problem: Variations, causes: Iterable[Cause]) -> list[str]:
    """Returns the projects that a conda build might rid of their cause."""
    codes = (*OF_THE_SYSTEM, *(_OF_ANOTHER_TORCH if problem.request.conda else ()))
    names = (cause.package for cause in causes if cause.code in codes)
    return [name for name in dict.fromkeys(names) if name and not is_foreign(name)]


def from_conda(
    problem: Variations, projects: Collection[str], solver: Solver
) -> tuple[Fix, Resolution] | None:
    """Returns a fix that adds conda packages to meet the requirements, and its resolution."""
    hosts = [problem.host]
    if "python" in problem.host.given:
        hosts.append(replace(problem.host, given=problem.host.given - {"python"}))
    for host in hosts:
        with suppress(Undecided):
            if found := _solved(Variations(problem.request, host), list(projects), solver):
                return _fix(problem, *found), found[1]
    return None


def _solved(
    problem: Variations, projects: list[str], solver: Solver
) -> tuple[list[str], Resolution] | None:
    asked = {each.package for each in problem.request.conda}
    for _ in range(_MAX_ROUNDS):
        if not (projects := [name for name in projects if conda_name(name) not in asked]):
            return None
        added = (CondaRequirement(conda_name(name)) for name in projects)
        trial = problem.asking([*added, *problem.request.requirements])
        trial = Variations(trial.request.varied(no_compile=True), trial.host)
        if not (refusal := solver.refusal(trial)):
            resolution = solver.resolution(trial)
            # A conda package may have the name of an unrelated project.
            is_met = resolution and set(projects) <= {pin.name for pin in resolution.provided}
            return (projects, resolution) if resolution and is_met else None
        if not (more := [name for name in culprits(trial, refusal.causes) if name not in projects]):
            return None
        projects += more
    return None


def _fix(problem: Variations, projects: list[str], resolution: Resolution) -> Fix:
    assert resolution.conda
    names = [CondaRequirement(conda_name(name)).name for name in projects]
    python, is_given = resolution.conda.python, "python" in problem.host.given
    is_same = is_given and python.tag == problem.host.python.tag
    uses = [
        *(str(resolution.by_name[name]) for name in names),
        *[f"Python {python.tag}"] * (not is_same),
    ]
    texts = problem.request.texts or tuple(map(str, problem.request.requirements))
    return Fix(
        UseConda(tuple(uses)),
        (*names, *texts),
        (("python", python.tag),) if is_given else (),
        tuple(("", name) for name in names),
    )
