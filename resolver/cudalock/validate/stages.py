"""The four stages, under one set of variables: link, import, driver and kernel."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from cudalock.facts.distributions import distribution_of
from cudalock.facts.modules import STANDARD_MODULES, known_provider
from cudalock.facts.probes import KernelProbe
from cudalock.facts.symptoms import lacked_data, shows_busy_gpu, shows_no_gpu
from cudalock.files import temporary_folder
from cudalock.host.nvidia import BUSY, slurm_obstacle
from cudalock.host.system import bare_host, library_path
from cudalock.install.prefix.installed import Installed
from cudalock.logs.outages import shows_outage
from cudalock.logs.recognise import recognise
from cudalock.model.causes import OBSERVED, Cause, Code
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host, Python
from cudalock.model.problems.installed import COMPILING, AbsentModule, FailedCheck
from cudalock.model.sonames import is_drivers, is_for_gpus
from cudalock.project.code.imported import FileRole, Import
from cudalock.validate.dlls import with_lacking_dll
from cudalock.validate.free_gpus import FreeGpus
from cudalock.validate.local_code import LocalCode
from cudalock.validate.native import Native
from cudalock.validate.plan import Plan
from cudalock.validate.probing import PRINTED, CheckResult, run_probe

_DRIVER_FILES = ("libcuda.so*", "libnvidia-*.so*", "libdxcore.so*")
NO_GPU = "there is no GPU to run on"
_NO_FRAMEWORK = "no GPU framework that cudalock has a probe for is installed"
_NO_LIBRARY = "no library is known to be required"
_NONE_RAN = "no package's probe ran to its end"
_NOT_FOUND = re.compile(
    r"[\w.-]+(?=: cannot open shared object file)|(?<=find module ')[\w.-]+\.dll"
)
OF_THE_TOOLS = (Code.MISSING_TOOLCHAIN, Code.TOOLCHAIN_TOO_OLD)
LACKS_ITS_OWN = "ImportError: the project has no "
FROM_ELSEWHERE = "in place of the environment's copy"


@dataclass(frozen=True)
class Stage:
    name: str
    checks: tuple[CheckResult, ...] = ()
    skipped: str = ""
    """Why it was not run, or not to its end."""
    obstacle: str = ""
    """Why it had no GPU, if it needed one."""

    @property
    def status(self) -> str:
        if self.skipped:
            return "skipped"
        return "failed" if any(c.failure and not c.optional for c in self.checks) else "passed"


@dataclass(frozen=True)
class Run:
    variables: tuple[str, ...]
    """The influential variables that were set. Empty for the clean run."""
    stages: tuple[Stage, ...]
    proved: tuple[str, ...] = ()
    """The packages whose every check ran and passed."""

    @property
    def obstacle(self) -> str:
        """Why it proves nothing about the GPUs, if there was none that it could use."""
        return next((stage.obstacle for stage in self.stages if stage.obstacle), "")

    def causes(self) -> list[Cause]:
        return self._failures(optional=False)

    def warnings(self) -> list[Cause]:
        """Returns the failures of what was not asked for, and of the project's lesser imports."""
        known = set(map(gist, self.causes()))
        return [cause for cause in self._failures(optional=True) if gist(cause) not in known]

    @property
    def failures(self) -> list[CheckResult]:
        return [check for stage in self.stages for check in stage.checks if check.failure]

    def _failures(self, *, optional: bool) -> list[Cause]:
        """Returns each distinct failure once: a library that fails to link fails to import too."""
        causes: dict[str, Cause] = {}
        for stage in self.stages:
            for check in stage.checks:
                if check.failure and check.optional == optional:
                    cause = _cause(stage.name, check, self.variables)
                    causes.setdefault(gist(cause), cause)
        return list(causes.values())


def _cause(stage: str, check: CheckResult, variables: tuple[str, ...]) -> Cause:
    found = str(check.failure)
    if check.is_absent:
        return Cause(AbsentModule(check.file), check.module, found=found, source=OBSERVED)
    top = check.name.lstrip(".").partition(".")[0]
    own = top * (found.startswith(LACKS_ITS_OWN) or bool(check.file and top in STANDARD_MODULES))
    code, package = code_of(stage, check), check.package or own
    problem = FailedCheck(
        code, stage, check.name, bool(package), variables, check.file, check.optional
    )
    return Cause(problem, package, found=found, source=OBSERVED)


def _placed(check: CheckResult, own: Import | None) -> CheckResult:
    """Returns the check of one of the project's imports, with what its failure means."""
    if not own:
        return check
    check = replace(check, file=own.file, is_own=own.role is not FileRole.ASIDE)
    counts = own.role is FileRole.ENTRY or (own.role is FileRole.SCRIPT and not check.is_absent)
    return replace(check, optional=not counts)


def gist(failure: Cause) -> str:
    """Returns what stays the same when a failure recurs.

    Compilers name temporary files, and logs the time.
    """
    if failure.code in OF_THE_TOOLS:
        return f"{failure.package} {failure.code}"
    said, printed, _ = failure.found.partition(PRINTED)
    return f"{said} {failure.code}" if printed else said


@dataclass(frozen=True)
class Runner:
    environment: Installed
    plan: Plan
    host: Host
    python: Path
    time_limit: float
    report: Callable[[str], None]
    unloaded: list[str] = field(default_factory=list)
    """What could not be tried here, and why."""
    native: Native | None = None
    tools: Mapping[str, str] = field(default_factory=dict)
    """The variables that lead to the user's compilers, for the clean run's kernels."""

    def run(self, names: tuple[str, ...], variables: Mapping[str, str]) -> Run:
        """`names` has the variables to mention in causes."""
        proved: list[str] = []
        stages = tuple(self._stages(variables, proved, is_clean=not names))
        return Run(names, stages, tuple(proved))

    def _stages(
        self, variables: Mapping[str, str], proved: list[str], *, is_clean: bool
    ) -> Iterator[Stage]:
        plan, native = self.plan, self.native
        # This comes first, since a package may take a GPU as it is imported.
        driver, gpus = self._driver(variables)
        users, variables = variables, gpus.shown_in(variables)
        probe = partial(self.probe, variables)
        checks = probe("link") if plan.frameworks or plan.libraries else ()
        own = native.link(variables, ours_first=is_clean) if native else ()
        link = _stage("link", checks + own) if checks or own else Stage("link", skipped=_NO_LIBRARY)
        yield link
        imports = (*plan.local.imports, *plan.local.missing)
        placed = {each.name: each for each in imports if each.name not in plan.imports}
        checks = tuple(_placed(check, placed.get(check.name)) for check in probe("imports"))
        checks += self._apart(variables)
        checks = tuple(replace(c, optional=c.optional or c.name in plan.incidental) for c in checks)
        if not any(check.failure and check.package == TORCH for check in checks):
            checks += self._compiling(self._with_tools(variables) if is_clean else variables)
        if native and not any(check.failure for check in own):
            checks += native.compute(0, variables, ours_first=is_clean)
        yield _stage("import", checks)
        yield driver

        if driver.skipped or not (plan.probes or (native and native.has_kernels)):
            yield Stage("kernel", skipped=driver.skipped or _NO_FRAMEWORK)
        elif "failed" in (driver.status, link.status):
            yield Stage("kernel", skipped="an earlier stage failed")
        else:
            checks = self._kernels(users, gpus, proved, is_clean=is_clean)
            own = gpus.run(partial(_computed, native, is_clean), users) if native else ()
            kernel = _stage("kernel", checks + own)
            is_idle = kernel.status == "passed" and not (proved or own)
            yield replace(kernel, skipped=_NONE_RAN) if is_idle else kernel

    def _driver(self, variables: Mapping[str, str]) -> tuple[Stage, FreeGpus]:
        host = self.host
        if not self.plan.use_gpu:
            stage = Stage("driver", skipped=self.plan.without_gpu)
        elif host.driver_problem:
            stage = Stage("driver", (CheckResult("the driver", host.driver_problem),))
        elif checks := () if host.lacks_gpu else self.probe(variables, "driver"):
            gpus = FreeGpus(len(checks), self.unloaded.append)
            return _stage("driver", tuple(gpus.set_aside(checks))), gpus
        else:
            # Where Slurm only sets CUDA_VISIBLE_DEVICES, detection still sees the node's GPUs.
            reason = host.gpu_obstacle or (host.gpus and slurm_obstacle()) or NO_GPU
            stage = Stage("driver", skipped=reason, obstacle=reason)
        return stage, FreeGpus(0, self.unloaded.append)

    def _apart(self, variables: Mapping[str, str]) -> tuple[CheckResult, ...]:
        """Imports the modules together, and then any that failed in a process of its own."""

        def imported(modules: Sequence[str]) -> tuple[CheckResult, ...]:
            guarded = LocalCode(self.plan.local.folders, self.plan.local.files)
            plan = replace(self.plan, imports=list(modules), local=guarded)
            return replace(self, plan=plan).probe(variables, "imports")

        modules = self.plan.apart
        together = imported(modules) if modules[1:] else ()
        passed = {check.name: (check,) for check in together if not check.failure}
        return tuple(c for module in modules for c in passed.get(module) or imported([module]))

    def _compiling(self, variables: Mapping[str, str]) -> tuple[CheckResult, ...]:
        if not (own := self.plan.local.compiling):
            return ()
        self.report("compiling a small extension")
        self.unloaded.append(f"the sources that {own.file} compiles as it runs")
        given = {"name": COMPILING, "has_cuda": own.has_cuda and self.plan.use_gpu}
        given["has_gpu"] = not self.host.lacks_gpu

        def blame(check: CheckResult, _: object) -> CheckResult:
            return replace(check, package=TORCH, file=own.file, optional=not own.is_sure)

        return tuple(run_probe(self.python, "compiling", given, variables, self.time_limit, blame))

    def _with_tools(self, clean: Mapping[str, str]) -> Mapping[str, str]:
        paths = filter(None, (clean.get("PATH"), self.tools.get("PATH")))
        return {**self.tools, **clean, "PATH": os.pathsep.join(paths)}

    def _kernels(
        self, variables: Mapping[str, str], gpus: FreeGpus, proved: list[str], *, is_clean: bool
    ) -> tuple[CheckResult, ...]:
        """Runs each probe in a process of its own, so that none loads libraries for another."""
        variables = self._with_tools(variables) if is_clean else variables
        found: list[CheckResult] = []
        for probe in self.plan.probes:
            free = len(gpus.ordinals)
            if free < probe.gpus or any(check.package in probe.needs for check in found):
                self.unloaded.append(f"the {probe.subject} probe: {_obstacle(probe, free)}")
                continue
            unsupported: list[str] = []
            checks = gpus.run(partial(self._kernel, probe, unsupported), variables)
            if probe.is_of_host and any(shows_busy_gpu(c.failure or "") for c in checks):
                self.unloaded.append(f"the {probe.subject} probe: {BUSY}")
                continue
            found += (replace(check, optional=probe.optional) for check in checks)
            self.unloaded.extend(unsupported)
            if checks and not (unsupported or probe.is_of_host or any(c.failure for c in checks)):
                proved.append(probe.package)
        return tuple(found)

    def _kernel(
        self, probe: KernelProbe, left: list[str], variables: Mapping[str, str], gpus: int
    ) -> list[CheckResult]:
        """Returns the checks that ran, and fills `left` with why any others did not."""
        self.report(f"running the {probe.subject} probe")
        oldest = astuple(probe.oldest_gpu) if probe.oldest_gpu else ()
        given = {"package": probe.package, "gpus": gpus, "oldest_gpu": oldest}
        culprit = "" if probe.is_of_host else probe.package
        left.clear()

        def blame(check: CheckResult, _: object) -> CheckResult:
            return replace(check, package=culprit)

        return run_probe(self.python, probe.name, given, variables, self.time_limit, blame, left)

    def probe(self, variables: Mapping[str, str], name: str) -> tuple[CheckResult, ...]:
        self.report(f"running the {name} probe")
        given = {**asdict(self.plan), "has_driver": not self.host.lacks_gpu}
        blame = partial(_blamed, self.environment, self.plan, self.host.python, name)
        left = self.unloaded
        checks = run_probe(self.python, name, given, variables, self.time_limit, blame, None, left)
        # A machine with no GPU has no driver, which is no fault of a lock made for one.
        if self.plan.use_gpu and self.host.lacks_gpu:
            for check in [c for c in checks if c.failure and _lacks_driver(c.failure)]:
                self.unloaded.append(f"{check.name}: it loads only where there is a driver")
                checks.remove(check)
        return tuple(checks)


def _computed(
    native: Native, is_clean: bool, variables: Mapping[str, str], gpus: int
) -> tuple[CheckResult, ...]:
    return native.compute(gpus, variables, ours_first=is_clean)


def _stage(name: str, checks: tuple[CheckResult, ...]) -> Stage:
    """Returns the stage without the checks that met a busy GPU, which neither pass nor fail."""
    busy = [check for check in checks if shows_busy_gpu(check.failure or "")]
    if not busy:
        return Stage(name, checks)

    def follows(check: CheckResult) -> bool:
        """Returns whether it follows from a busy GPU, as cuBLAS's vaguer errors do."""
        if not (check.failure and check.package and check.package in {c.package for c in busy}):
            return False
        return code_of(name, check) in (Code.VALIDATION_FAILED, Code.DRIVER_BROKEN)

    said = str(busy[0].failure).partition("\n")[0]
    rest = tuple(check for check in checks if check not in busy and not follows(check))
    stage = Stage(name, rest, obstacle=f"{BUSY} ({busy[0].name}: {said})")
    return stage if stage.status == "failed" else replace(stage, skipped=stage.obstacle)


@contextmanager
def driver_alone() -> Iterator[dict[str, str]]:
    """Yields variables that give the driver and no more of LD_LIBRARY_PATH.

    Some containers offer the driver only through that.
    """
    with temporary_folder("driver") as links:
        for folder in library_path():
            for file in (file for pattern in _DRIVER_FILES for file in folder.glob(pattern)):
                if not Path(links, file.name).is_symlink():
                    Path(links, file.name).symlink_to(file.absolute())
        yield {"LD_LIBRARY_PATH": links} if any(Path(links).iterdir()) else {}


def lacked_libraries(failure: str) -> list[str]:
    return _NOT_FOUND.findall(failure)


def _lacks_driver(failure: str) -> bool:
    return any(map(is_drivers, lacked_libraries(failure))) or shows_no_gpu(failure)


def _obstacle(probe: KernelProbe, gpus: int) -> str:
    if gpus < probe.gpus:
        return f"it takes {probe.gpus} free GPUs"
    return f"that of {' or '.join(probe.needs)} did not pass"


def _blamed(
    environment: Installed,
    plan: Plan,
    python: Python,
    probe: str,
    check: CheckResult,
    trace: Mapping[str, Any],
) -> CheckResult:
    """Returns the check, blamed on the last package in its traceback that is no framework."""
    if probe == "driver":
        return check
    check = traced(environment, python, check, trace)
    owners = {library.name: library.package for library in plan.libraries}
    owners |= {module: name for name, modules in plan.modules.items() for module in modules}
    callers = (each for each in reversed(check.trail) if each not in ("numpy", *plan.frameworks))
    own = owners.get(check.name) or environment.provider(check.name)
    return replace(check, package=next(callers, own))


def traced(
    environment: Installed, python: Python, check: CheckResult, trace: Mapping[str, Any]
) -> CheckResult:
    """Returns the check with the packages behind what `probes/tracing` has found."""
    owners = filter(None, map(environment.owner, trace.get("files", ())))
    trail = tuple(owner for owner, _ in groupby(owners))
    module = trace.get("module", "")
    usual = known_provider(module, python)[0]
    if not (usual or trail) and (known := module and distribution_of(check.name)):
        usual = known.package
    mentions = map(environment.provider, trace.get("mentions", ()))
    return replace(
        check,
        failure=check.failure and with_lacking_dll(check.failure, environment),
        trail=trail,
        module=module,
        provider=environment.provider(module) or usual * (usual in environment.files),
        usual=usual,
        mentions=tuple(filter(None, dict.fromkeys(mentions))),
    )


def is_of_host(code: Code, failure: str) -> bool:
    """Returns whether any release would meet the same tool, driver, network, data or library."""
    if code in (*OF_THE_TOOLS, Code.DRIVER_BROKEN) or shows_outage(failure) or lacked_data(failure):
        return True
    return not all(map(is_for_gpus, lacked_libraries(failure)))


def code_of(stage: str, check: CheckResult) -> Code:
    failure = check.failure or ""
    if stage == "driver":
        return Code.DRIVER_BROKEN
    if failure.startswith(LACKS_ITS_OWN):
        return Code.API_MISMATCH
    if FROM_ELSEWHERE in failure:
        return Code.SHADOWED_LIBRARY
    causes = recognise(failure, bare_host()).causes
    if check.name == COMPILING:
        return next((c.code for c in causes if c.code in OF_THE_TOOLS), Code.MISSING_TOOLCHAIN)
    vague = (
        Code.API_MISMATCH
        if check.module and (check.importer or check.file)
        else Code.VALIDATION_FAILED
    )
    return causes[0].code if causes else vague
