"""Loading an environment in child processes, and putting what fails down to its cause."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cudalock.diagnose.doctor import shadows
from cudalock.diagnose.doctor.installed import Environment
from cudalock.diagnose.doctor.reading import Prediction
from cudalock.facts import nvidia
from cudalock.files import temporary_folder
from cudalock.host.nvidia import STUB
from cudalock.host.system import visible_libraries
from cudalock.install.prefix.installed import Chain
from cudalock.logs.recognise import recognise
from cudalock.model.advice import DropStub, UnsetVariables
from cudalock.model.causes import OBSERVED, Cause, Code, Fix, Quoted
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.problems.installed import BrokenByVariables, FailedImport, Recognised
from cudalock.validate.plan import Plan, plan_for
from cudalock.validate.probing import CheckResult
from cudalock.validate.stages import FROM_ELSEWHERE, Run, Runner, driver_alone, gist

_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass
class Loaded:
    run: Run
    not_exercised: list[str]
    outside: list[tuple[Cause, Fix]] = field(default_factory=list)
    """Faults of the machine or its variables, which no other choice of packages would cure."""
    failures: list[tuple[Cause, Fix | None]] = field(default_factory=list)
    """The rest of what failed."""
    import_errors: set[str] = field(default_factory=set)
    """The errors of the requested packages' own imports."""
    stack_loads: bool = True
    """Whether every package that reading has judged links and imports."""


def load(
    environment: Environment,
    reading: Prediction,
    asked: Sequence[str],
    here: Host,
    use_gpu: bool,
    time_limit: float,
    report: Callable[[str], None],
) -> Loaded:
    reason = "no GPU was asked for" if reading.has_cuda else "nothing here is built for CUDA"
    plan = replace(
        _plan(environment, reading, asked, use_gpu), import_first=True, without_gpu=reason
    )
    runner = Runner(environment.installed, plan, here, environment.interpreter, time_limit, report)
    variables = dict(environment.variables)
    with temporary_folder("trace") as scratch:
        run = runner.run((), variables | shadows.tracing(Path(scratch)))
        files = shadows.loaded(Path(scratch))
    stack = sorted(
        {*reading.compiled, *reading.linkers, *nvidia.provider_names()} & set(environment.packages)
    )
    loaded = Loaded(run, [*plan.not_exercised, *runner.unloaded])
    own = {module for name in asked for module in plan.modules.get(name, ())}
    failed = [check for stage in run.stages[:2] for check in stage.checks if check.failure]
    loaded.import_errors = {str(check.failure) for check in failed if check.name in own}
    loaded.stack_loads = all(check.name in plan.apart for check in failed)
    loaded.outside += shadows.shadows(environment, stack, files)
    stub = _stub(runner, run, variables) if use_gpu else None
    loaded.outside += filter(None, [stub])
    failures = [c for c in run.causes() if not (stub and c.code is Code.DRIVER_BROKEN)]
    if names := [name for name in _LOADER_VARIABLES if os.environ.get(name) and failures]:
        with driver_alone() as driver:
            without = {name: value for name, value in variables.items() if name not in names}
            anyway = set(map(gist, runner.run((), without | driver).causes()))
        theirs = [cause for cause in failures if gist(cause) not in anyway]
        # A library that is found only through those variables makes everything fail without.
        if theirs and (loaded.outside or not anyway):
            failures = [cause for cause in failures if cause not in theirs]
            loaded.outside = loaded.outside or [_blame_variables(names, theirs[0])]
    shadowed = [os.path.basename(cause.found) for cause, _ in loaded.outside]
    for failure in failures:
        if not any(name in failure.found for name in shadowed):
            check = next((each for each in failed if each.failure == failure.found), None)
            loaded.failures.append(
                _mismatch(failure, check, environment) or _recognised(failure, environment, here)
            )
    return loaded


def _plan(
    environment: Environment, reading: Prediction, asked: Sequence[str], use_gpu: bool
) -> Plan:
    if environment.python:
        imported = [*reading.compiled, *reading.importers, *reading.linkers]
        return plan_for(environment.installed, imported, reading.loading, use_gpu, asked)
    paths = environment.packages[TORCH].paths
    chains = [
        Chain(TORCH, name, str(paths[f"torch/lib/{name}"]), links_torch=True)
        for name in ("libtorch.so", "libtorch_cpu.so", "libtorch_cuda.so")
        if f"torch/lib/{name}" in paths
    ]
    return Plan(use_gpu, [], chains, [], {TORCH: []}, [], ["libtorch's kernels"])


def _stub(runner: Runner, run: Run, variables: dict[str, str]) -> tuple[Cause, Fix] | None:
    """Returns the fault of a stub libcuda, if it is one.

    Detection lets a stub pass on a machine with no GPU, where it is usual for building.
    """
    if not (path := visible_libraries().get("libcuda.so.1")):
        return None
    if runner.host.lacks_gpu or runner.host.driver_problem:  # The driver stage then asked nothing.
        checks = runner.probe(variables, "driver")
    else:
        checks = next(stage.checks for stage in run.stages if stage.name == "driver")
    answers = (check.failure or "" for check in checks)
    if not any(
        "CUDA error 34" in answer or "undefined symbol: cuInit" in answer for answer in answers
    ):
        return None
    cause = Cause(Quoted(Code.DRIVER_BROKEN, STUB), found=str(path), source="observed: cuInit")
    return cause, Fix(DropStub(path.parent))


def _blame_variables(names: list[str], failure: Cause) -> tuple[Cause, Fix]:
    cause = Cause(BrokenByVariables(tuple(names)), found=failure.found, source=OBSERVED)
    return cause, Fix(UnsetVariables(tuple(names)))


def _mismatch(
    failure: Cause, check: CheckResult | None, environment: Environment
) -> tuple[Cause, None] | None:
    """Returns the failure as a problem of the importer, if its traceback shows which that is."""
    if not (check and check.module and failure.code is Code.API_MISMATCH):
        return None
    if not (own := environment.packages.get(check.importer)):
        return None
    other = environment.packages.get(check.provider)
    provider = f"{check.provider} {other.metadata.version}" if other else ""
    problem = FailedImport(check.module, provider)
    version = str(own.metadata.version)
    return replace(failure, package=check.importer, version=version, problem=problem), None


def _recognised(failure: Cause, environment: Environment, here: Host) -> tuple[Cause, Fix | None]:
    package = environment.packages.get(failure.package)
    failure = replace(failure, version=str(package.metadata.version) if package else "")
    found = recognise(failure.found, here)
    if not found.causes or FROM_ELSEWHERE in failure.found:
        return failure, None
    likeliest = found.causes[0]
    assert isinstance(likeliest.problem, Quoted)
    problem = Recognised(failure.code, likeliest.problem, bool(failure.package))
    cause = replace(failure, problem=problem, file=likeliest.file)
    return cause, next((fix for fix in found.fixes if "cudalock doctor" not in fix.message), None)
