"""How a validation is shown."""

import re
from dataclasses import asdict
from pathlib import Path

from cudalock.model.causes import Outcome
from cudalock.model.listing import some
from cudalock.report.findings import cause_lines
from cudalock.report.host import host_json
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, verdict_json
from cudalock.validate.built_program import Linkage
from cudalock.validate.stages import NO_GPU, Stage
from cudalock.validate.validation import Validation
from cudalock.workflow.findings import Findings
from cudalock.workflow.validate import Validated, left_out

_MAX_CHECKS_NAMED = 6
_ORIGINS = "library origins"
_LIBRARY = re.compile(r"\.(so|dll|pyd|dylib)\b")


def validated_json(found: Validated) -> Json:
    verdict = verdict_json(found.validation.outcome.is_compatible, found.findings)
    return verdict | stages_json(found.validation) | {"host": host_json(found.host)}


def show_validated(found: Validated, terminal: Terminal) -> None:
    show_stages(found.validation, terminal)
    terminal.warnings(found.findings)
    terminal.line(conclusion(found.validation), "bold")
    for line in cause_lines(found.validation.causes):
        terminal.status(line)


def linkage_json(found: Linkage) -> Json:
    return verdict_json(not found.causes, _findings(found)) | {"libraries": found.libraries}


def show_linkage(program: Path, found: Linkage, terminal: Terminal) -> None:
    if found.causes:
        terminal.prose(f"Faulty: {program}", "bold red")
        terminal.refusal(_findings(found))
        return
    terminal.prose(f"Linked correctly, and not run: {program}", "bold green")
    terminal.sections(f"  {path}" for path in found.libraries.values())
    terminal.warnings(Findings(warnings=found.warnings))


def _findings(found: Linkage) -> Findings:
    return Findings(causes=found.causes, warnings=found.warnings, fixes=found.fixes)


def show_stages(result: Validation, terminal: Terminal, last: Stage | None = None) -> None:
    for each in result.runs:
        names = " and ".join(each.variables)
        terminal.line(f"With your {names}" if names else "With clean variables", "bold")
        for stage in (*each.stages, *[last] * (each is result.runs[-1])):
            terminal.lines([stage_line(stage, _detail(stage))] if stage else ())
    if result.not_exercised:
        terminal.line("Not exercised", "bold")
        for item in result.not_exercised:
            terminal.line(f"  {item}")
    terminal.sections(
        ["Not read", *(f"  {item}" for item in result.unread)] if result.unread else ()
    )


def stage_line(stage: Stage, detail: str) -> str:
    return f"  {stage.name:<7} {stage.status:<8} {detail}".rstrip()


def _detail(stage: Stage) -> str:
    names = [c.name for c in stage.checks if bool(c.failure) == (stage.status == "failed")]
    if stage.status == "passed" and stage.name == "link":
        paths = [name for name in names if _LIBRARY.search(name)]
        count = f"{len(paths)} {'libraries' if paths[1:] else 'library'}"
        names = [
            *(name for name in names if name not in (*paths, _ORIGINS)),
            *[count] * bool(paths),
        ]
    elif stage.status == "passed" and stage.name == "import":
        names = list(dict.fromkeys(name.partition(".")[0] for name in names))
    return stage.skipped or some(names, _MAX_CHECKS_NAMED)


def conclusion(result: Validation) -> str:
    but = left_out(result)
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


def stages_json(result: Validation, last: Stage | None = None) -> Json:
    return {
        "outcome": result.outcome,
        "stages": [
            {**asdict(stage), "status": stage.status, "variables": each.variables}
            for each in result.runs
            for stage in filter(None, (*each.stages, *[last] * (each is result.runs[-1])))
        ],
        "not_exercised": result.not_exercised,
        "not_read": result.unread,
    }
