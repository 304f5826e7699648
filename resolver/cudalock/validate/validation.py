"""Proving that an environment loads and computes on the GPU, with and without your variables."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cudalock.files import temporary_folder
from cudalock.install.base import of_base
from cudalock.install.prefix.activation import activated
from cudalock.install.prefix.installed import Installed
from cudalock.install.prefix.layout import read_receipt
from cudalock.model.causes import Allowances, Cause, Outcome
from cudalock.model.host import Host
from cudalock.model.problems.host import MissingTool
from cudalock.model.problems.installed import COMPILING, OnlyWithVariables
from cudalock.paths import IS_WINDOWS
from cudalock.project.code.references import imported_anywhere
from cudalock.sources.uv import python_in
from cudalock.validate.last_proof import influential
from cudalock.validate.local_code import with_project
from cudalock.validate.native import Native
from cudalock.validate.plan import incidental, make_plan
from cudalock.validate.probing import CheckResult
from cudalock.validate.stages import Run, Runner, driver_alone, gist

# A clean run keeps these, since they say who the user is and which GPUs are theirs.
_KEPT = re.compile(
    r"HOME|USER|LOGNAME|LANG|LC_\w+|TE?MP(DIR)?|KMP_AFFINITY|OMP_NUM_THREADS"
    r"|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|USER(NAME|PROFILE|DOMAIN)|HOME(DRIVE|PATH)"
    r"|(LOCAL)?APPDATA|PROGRAM(DATA|FILES.*|W6432)|PROCESSOR_\w+|NUMBER_OF_PROCESSORS"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|MPS_\w+)"
)
# Kernels that are compiled at run time need the user's compilers, and NCCL the site's settings.
_TOOLS = re.compile(
    r"PATH|CC|CXX|CPATH|C_INCLUDE_PATH|LIBRARY_PATH|CUDA_(HOME|PATH|ROOT)|XLA_FLAGS"
    r"|TRITON_\w+_PATH|NCCL_\w+"
)


@dataclass(frozen=True)
class Validation:
    outcome: Outcome
    runs: tuple[Run, ...]
    causes: tuple[Cause, ...]
    warnings: tuple[Cause, ...]
    not_exercised: tuple[str, ...]
    unread: tuple[str, ...] = ()
    """The parts of the project that were not read, and whose imports were therefore not tried."""

    @property
    def failures(self) -> list[CheckResult]:
        """The failures of the last run, which has the variables of the user's program."""
        return self.runs[-1].failures

    @property
    def tried(self) -> set[str]:
        return {check.name for stage in self.runs[-1].stages for check in stage.checks}

    @property
    def failed(self) -> set[str]:
        return {check.name for check in self.failures}

    @property
    def blocking(self) -> set[str]:
        """The names of the failed checks that are more than a warning."""
        warned = {each.found for each in self.warnings}
        return {c.name for c in self.failures if not (c.optional or c.failure in warned)}

    def fails_on(self, checks: Iterable[CheckResult]) -> bool:
        """Returns whether the failure of any of those checks is among its causes."""
        return any(check.failure == cause.found for check in checks for cause in self.causes)

    def with_warnings_of_reading(self, read: Iterable[Cause]) -> list[Cause]:
        """Returns both lists of warnings, less reading's about imports and tools that were tried.

        What the project's main code has met comes first, and what only an example has comes last.
        """
        tried = {name.partition(".")[0] for name in self.tried}
        ranks = {c.failure: 0 if c.is_own else 2 for c in self.failures[::-1] if c.file}
        if COMPILING in self.tried:
            read = (w for w in read if not (isinstance(w.problem, MissingTool) and w.problem.file))
        every = (*(w for w in read if w.package or w.wanted not in tried), *self.warnings)
        return sorted(every, key=lambda warning: ranks.get(warning.found, 1))

    def failing_on(self, checks: Iterable[CheckResult]) -> Self:
        """Returns it with the warnings about those checks as causes."""
        failures = {check.failure for check in checks}
        more = tuple(each for each in self.warnings if each.found in failures)
        rest = tuple(each for each in self.warnings if each not in more)
        outcome = Outcome.FAILED if more else self.outcome
        return replace(self, outcome=outcome, causes=self.causes + more, warnings=rest)

    def allowing(self, allow: Allowances) -> Self:
        """Returns the validation with what the user has allowed to fail as warnings."""
        allowed = tuple(cause for cause in self.causes if allow.covers(cause.code, cause.package))
        causes = tuple(cause for cause in self.causes if cause not in allowed)
        rest = Outcome.NO_GPU if self.runs[-1].obstacle else Outcome.PASSED
        outcome = Outcome.FAILED if causes else rest
        return replace(self, outcome=outcome, causes=causes, warnings=self.warnings + allowed)


def validate(
    prefix: Path,
    host: Host,
    time_limit: float,
    report: Callable[[str], None],
    project: Path | None = None,
    *,
    offline: bool,
    bytecode: Path | None = None,
) -> Validation:
    """Runs the stages. With a `project`, what the code in that folder imports is tried too."""
    receipt = read_receipt(prefix)
    environment = Installed.at(prefix).upon(of_base(receipt.base if receipt else {}), prefix)
    plan = make_plan(environment, receipt)
    plan = replace(
        plan, local=with_project(environment, project, receipt.requested if receipt else ())
    )
    if project and plan.local.entries:
        plan = replace(plan, incidental=incidental(environment, plan, imported_anywhere(project)))
    python = python_in(prefix.absolute())
    given = tuple(influential())

    native = Native(prefix, receipt, time_limit, report) if receipt and receipt.variables else None
    tools = {name: value for name, value in os.environ.items() if _TOOLS.fullmatch(name)}
    runner = Runner(environment, plan, host, python, time_limit, report, native=native, tools=tools)
    with driver_alone() as driver, temporary_folder("build") as scratch:
        if native:
            native.build(Path(scratch), offline=offline)
        cached = {"PYTHONPYCACHEPREFIX": str(bytecode)} if bytecode else {}
        runs = [runner.run((), activated(prefix, _clean_variables(python) | driver | cached))]
        # A package may need a variable that the clean run lacks, and is not to blame for that.
        if given or _may_need_variables(runs[0]):
            names = given or ("variables",)
            runs.append(runner.run(names, activated(prefix, os.environ | cached)))
    skipped = native.not_exercised if native else []
    not_exercised = tuple(dict.fromkeys([*skipped, *plan.not_exercised, *runner.unloaded]))
    return _judged(runs, not_exercised, tuple(plan.local.unread))


def _may_need_variables(clean: Run) -> bool:
    return any(not c.is_absent and (c.is_own or not c.optional) for c in clean.failures)


def _judged(runs: list[Run], not_exercised: tuple[str, ...], unread: tuple[str, ...]) -> Validation:
    """Returns the outcome of the last run, which has the variables of the user's program."""
    clean, final = runs[0], runs[-1]
    if final.failures == clean.failures and final.variables == ("variables",):
        final, runs = clean, [clean]
    failed = {check.name for check in final.failures}
    cured = {check.failure for check in clean.failures if check.name not in failed}
    warnings = final.warnings()
    warnings += (
        replace(c, problem=OnlyWithVariables(c.problem, final.variables))
        for c in clean.causes()
        if c.found in cured
    )
    plain = {gist(cause): cause for cause in clean.causes()}
    causes = tuple(plain.get(gist(cause), cause) for cause in final.causes())
    outcome = Outcome.FAILED if causes else Outcome.NO_GPU if final.obstacle else Outcome.PASSED
    return Validation(outcome, tuple(runs), causes, tuple(warnings), not_exercised, unread)


def _clean_variables(python: Path) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
    windows = os.environ.get("SYSTEMROOT", "")
    system = [f"{windows}\\System32", windows] if IS_WINDOWS else [os.defpath]
    return variables | {"PATH": os.pathsep.join((str(python.parent), *system))}
