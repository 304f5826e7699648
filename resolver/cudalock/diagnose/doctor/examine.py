"""Weighing what reading an environment predicts against what loading it shows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from cudalock.diagnose.doctor.installed import Environment
from cudalock.diagnose.doctor.loading import Loaded, load
from cudalock.diagnose.doctor.reading import Prediction
from cudalock.facts import nvidia
from cudalock.facts.symptoms import driver_cure
from cudalock.facts.torch import family
from cudalock.host.fleet import mapped
from cudalock.host.system import libstdcxx_facts
from cudalock.host.target import stand_in
from cudalock.install.prefix.layout import read_receipt
from cudalock.model.advice import Reinstall
from cudalock.model.causes import Cause, Code, Finding, Fix, Outcome
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.problems.installed import ReplacedCondas, UnmetRequirement
from cudalock.model.request import CudaChoice, Request
from cudalock.validate.plan import top_level
from cudalock.validate.probes.tracing import missing_in
from cudalock.validate.stages import Run

_OF_THE_SYSTEM = (Code.GLIBC_TOO_OLD, Code.LIBSTDCXX_TOO_OLD, Code.EXECUTABLE_STACK)
_ABIS = {Code.TORCH_ABI, Code.CXX_ABI}
_ABOUT_A_SONAME = (Code.MISSING_LIBRARY, Code.CPU_BUILD, Code.TORCH_ABI)
_OF_THE_GPU = (Code.DRIVER_TOO_OLD, Code.GPU_UNSUPPORTED)


@dataclass(frozen=True)
class Examination:
    outcome: Outcome
    causes: tuple[Cause, ...]
    warnings: tuple[Cause, ...]
    actions: tuple[Fix, ...]
    """What to do by hand."""
    faults: tuple[Cause, ...]
    """The causes that lie in what is installed."""
    request: Request
    """The request, with the choices that the environment was judged by."""
    requested: tuple[str, ...]
    stack: tuple[str, ...]
    """The packages that use torch or CUDA."""
    run: Run
    not_exercised: tuple[str, ...]


def examine(
    environment: Environment,
    request: Request,
    host: Host,
    here: Host,
    time_limit: float,
    report: Callable[[str], None],
) -> Examination:
    """`host` is the machine to judge it for, and `here` the one to load it on."""
    receipt = read_receipt(environment.prefix)
    wanted = receipt.requested if receipt else top_level(environment.installed.distributions)
    requested = [name for name in wanted if name in environment.packages]
    use_gpu = not request.cuda.is_cpu if request.cuda else not receipt or receipt.use_gpu
    if not use_gpu or not (host.is_gpu_target or request.cuda):
        request = replace(request, cuda=CudaChoice())
    report("reading the installed libraries")
    reading = Prediction(
        environment, requested, request, mapped(host, lambda each: _with_conda(each, environment))
    )
    predicted = reading.findings(elsewhere=host.libraries not in (None, here.libraries))
    use_gpu = use_gpu and reading.has_cuda
    loaded = load(environment, reading, wanted, stand_in(here, host), use_gpu, time_limit, report)

    findings = list(_weighed(predicted, loaded, same_system=host.glibc == here.glibc))
    named = [cause for cause, hard in findings if hard]
    observed = [pair for pair in loaded.failures if not any(_explains(c, pair[0]) for c in named)]
    bystanders = {*reading.importers, *reading.linkers}
    for cause, _ in observed:
        # A dependency with no GPU code may have modules that nothing here imports.
        is_unrelated = cause.code is Code.VALIDATION_FAILED and cause.package in bystanders
        findings.append(Finding(cause, cause.found in loaded.import_errors or not is_unrelated))
    findings += (Finding(cause, False) for cause in loaded.run.warnings())
    findings += _replaced(environment, [*reading.compiled, "numpy"])
    outside = [cause for cause, _ in loaded.outside]
    findings += (Finding(cause, True) for cause in outside)
    causes = [c for c, hard in findings if hard and not request.allow.covers(c.code, c.package)]
    rest = [cause for cause, _ in findings if cause not in causes]
    # Several rules can see one fault, and a package's first cause of a kind says enough.
    firsts = {(cause.package, cause.code): cause for cause in reversed(causes)}
    causes = [cause for cause in causes if cause in firsts.values() or cause in outside]

    actions = [fix for cause, fix in (*loaded.outside, *observed) if fix and cause in causes]
    broken = [c for c in causes if c.code is Code.DRIVER_BROKEN]
    actions += (Fix(driver_cure(host.driver_problem or "")) for c in broken[:1] if c not in outside)
    gone = [c for c in causes if c.package in wanted and c.package not in environment.packages]
    actions += (Fix(Reinstall(c.package)) for c in gone if receipt)
    if causes:
        outcome = Outcome.FAILED
    elif loaded.run.obstacle and (not host.is_gpu_target or host.gpus == here.gpus):
        outcome = Outcome.NO_GPU
    else:
        outcome = Outcome.PASSED
    return Examination(
        outcome,
        tuple(causes),
        tuple(cause for cause in rest if cause.code is not Code.NOT_CHECKED),
        tuple(dict.fromkeys(actions)),
        tuple(cause for cause in causes if cause not in (*outside, *broken, *gone)),
        request,
        tuple(requested),
        (*reading.compiled, *reading.importers),
        loaded.run,
        (*(str(c) for c in rest if c.code is Code.NOT_CHECKED), *loaded.not_exercised),
    )


def _with_conda(host: Host, environment: Environment) -> Host:
    """Returns the host with conda's libraries, in whose folder its programs look first."""
    own = environment.installed.shared
    libraries = host.libraries and (*host.libraries, *own)
    return replace(host, libraries=libraries, **libstdcxx_facts(own))


def _replaced(environment: Environment, projects: Sequence[str]) -> Iterator[Finding]:
    for name in projects:
        linked, package = environment.from_conda.get(name), environment.packages.get(name)
        if linked and package and not environment.is_condas(name):
            problem = ReplacedCondas(f"{linked.name} {linked.version}")
            version = str(package.metadata.version)
            yield Finding(Cause(problem, name, version, "read: conda-meta"), False)


def _weighed(predicted: list[Finding], loaded: Loaded, *, same_system: bool) -> Iterator[Finding]:
    """Yields the findings: what works outranks a rule, and a failure confirms a doubt."""
    loads = same_system and loaded.stack_loads
    computes = TORCH in loaded.run.proved
    has_stub = any(cause.code is Code.DRIVER_BROKEN for cause, _ in loaded.outside)
    # A host that is too old for torch is too old for what goes with it, which is no news.
    of_torch = {cause.code for cause, hard in predicted if hard and cause.package == TORCH}
    for cause, hard in sorted(predicted, key=lambda each: each.cause.package not in ("", TORCH)):
        if cause.package in family() and cause.package != TORCH and cause.code in of_torch:
            continue
        if (loads and cause.code in _OF_THE_SYSTEM) or (
            has_stub and cause.code is Code.DRIVER_BROKEN
        ):
            continue
        is_torchs = cause.package in ("", TORCH, *nvidia.provider_names())
        if computes and is_torchs and cause.code in _OF_THE_GPU:
            continue
        if computes and is_torchs and cause.code in (Code.VERSION_CONFLICT, Code.MISSING_LIBRARY):
            hard = False
        failed = ((failure.package, failure.code) for failure, _ in loaded.failures)
        yield Finding(cause, hard or (cause.package, cause.code) in failed)


def _explains(cause: Cause, failure: Cause) -> bool:
    """Returns whether reading has named the cause of a failure, which it does more exactly."""
    if cause.code in _ABOUT_A_SONAME and cause.wanted and cause.wanted in failure.found:
        return True
    if isinstance(problem := cause.problem, UnmetRequirement) and not problem.installed:
        absent = (each.module for each in missing_in(failure.found) if each.kind == "module")
        if problem.name.replace("-", "_") in absent:
            return True
    if cause.code is failure.code:
        return cause.package in (failure.package, TORCH, "") or not failure.package
    is_vague = failure.code is Code.VALIDATION_FAILED
    return cause.package == failure.package and (is_vague or {cause.code, failure.code} <= _ABIS)
