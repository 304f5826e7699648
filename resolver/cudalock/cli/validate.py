"""`cudalock validate`."""

import re
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cudalock.cli import validate_binary
from cudalock.cli.choose_lock import chosen_lock
from cudalock.cli.install import installer
from cudalock.cli.options import check_time_limit
from cudalock.cli.output import Output
from cudalock.errors import NOT_PROVED, BadInput, Incompatible
from cudalock.files import scratch_folder
from cudalock.host.target import describe_host
from cudalock.install.create import create
from cudalock.lock.lockfile import Lock
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.report.host import host_json
from cudalock.sources.uv import python_in
from cudalock.validate.stages import NO_GPU, Stage
from cudalock.validate.validation import Outcome, Validation, validate

EXIT_CODES = {Outcome.PASSED: 0, Outcome.FAILED: 1, Outcome.NO_GPU: NOT_PROVED}
COMPATIBLE = {Outcome.PASSED: True, Outcome.FAILED: False, Outcome.NO_GPU: None}
_MAX_CHECKS_NAMED = 6


def run(options: Namespace, output: Output) -> int:
    check_time_limit(options)
    if options.binary:
        return validate_binary.run(options, output)
    if options.prefix and not python_in(options.prefix).exists():
        raise BadInput(f"{options.prefix} is not a Python environment")
    lock = None if options.prefix else chosen_lock(options.lock, output)
    host = describe_host(toolchains=lock.toolchains if lock else ())
    output.host = host
    if lock:
        result = _validate_lock(lock, host, options, output)
    else:
        result = _validate_prefix(options.prefix, host, options, output)
    if output.as_json:
        verdict = output.findings(result.causes, result.warnings)
        compatible = COMPATIBLE[result.outcome]
        output.json(
            {"compatible": compatible, **verdict, **as_json(result), "host": host_json(host)}
        )
    else:
        show(result, output)
        output.causes(result.causes)
        output.warnings(result.warnings)
    return EXIT_CODES[result.outcome]


def _validate_prefix(prefix: Path, host: Host, options: Namespace, output: Output) -> Validation:
    with output.progress("validating") as report:
        return validate(prefix, host, options.time_limit, report, offline=options.offline)


def _validate_lock(lock: Lock, host: Host, options: Namespace, output: Output) -> Validation:
    if causes := lock.check(host, gpu=False).causes:
        raise Incompatible(f"this host cannot load {lock.path}", causes)
    with scratch_folder("validate-") as scratch:
        create(lock, scratch, installer(lock, options), output.note)
        result = _validate_prefix(scratch, host, options, output)
    # The GPU rules do not stop a validation, which outranks them, but they can explain it.
    if result.outcome is Outcome.FAILED and host.gpus and not host.driver_problem:
        return replace(result, causes=lock.check(host).causes + result.causes)
    return result


def show(result: Validation, output: Output) -> None:
    for each in result.runs:
        names = " and ".join(each.variables)
        output.line(f"With your {names}" if names else "With clean variables", "bold")
        for stage in each.stages:
            output.line(stage_line(stage, _detail(stage)))
    if result.not_exercised:
        output.line("Not exercised", "bold")
        for item in result.not_exercised:
            output.line(f"  {item}")
    output.sections(["Not read", *(f"  {item}" for item in result.unread)] if result.unread else ())
    output.line(_conclusion(result), "bold")


def stage_line(stage: Stage, detail: str) -> str:
    return f"  {stage.name:<7} {stage.status:<8} {detail}".rstrip()


def _detail(stage: Stage) -> str:
    names = [c.name for c in stage.checks if bool(c.failure) == (stage.status == "failed")]
    return stage.skipped or some(names, _MAX_CHECKS_NAMED)


def exception(result: Validation) -> str:
    """Returns what "everything loads" must leave out, as a phrase that follows it."""
    failed = (c for c in result.failures if c.file or not c.optional)
    names = list(dict.fromkeys(check.module if check.is_absent else check.name for check in failed))
    parts = filter(None, (some(names), "what was not read" * bool(result.unread)))
    return f" except {text}" if (text := " and ".join(parts)) else ""


def _conclusion(result: Validation) -> str:
    but = exception(result)
    ran = {stage.name for stage in result.runs[-1].stages if stage.status == "passed"}
    if result.outcome is Outcome.FAILED:
        return "Failed"
    if (obstacle := result.runs[-1].obstacle) == NO_GPU:
        return f"Not proved: everything loads{but}, but with no GPU here no kernel was run"
    if obstacle:
        return f"Not proved: nothing failed{but}, but {obstacle}"
    if "kernel" in ran:
        unasked = (check.package for check in result.failures if check.optional and not check.file)
        others = (
            f", except those of {names}" if (names := ", ".join(dict.fromkeys(unasked))) else ""
        )
        free = "free " * any(re.match(r"GPU \d", each) for each in result.not_exercised)
        loads = f"; everything loads{but}" * bool(but)
        return f"Passed: kernels ran on every {free}GPU and agree with the CPU{others}{loads}"
    if "driver" in ran:
        return f"Passed: everything imports{but} and the driver runs kernels; no package's were run"
    return f"Passed on the CPU: everything loads{but}, and no GPU was asked for"


def as_json(result: Validation) -> dict[str, Any]:
    return {
        "outcome": result.outcome,
        "stages": [
            {**asdict(stage), "status": stage.status, "variables": each.variables}
            for each in result.runs
            for stage in each.stages
        ],
        "not_exercised": result.not_exercised,
        "not_read": result.unread,
    }
