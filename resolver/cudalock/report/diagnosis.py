"""How the answers of `doctor` for an environment or a NuGet cache are shown."""

from cudalock.model.causes import Outcome
from cudalock.model.ecosystems import TORCH
from cudalock.model.listing import counted, some
from cudalock.report.findings import wrapped
from cudalock.report.host import host_json, host_line
from cudalock.report.terminal import Terminal
from cudalock.report.validation import stage_line, stages_json
from cudalock.report.verdict import Json, verdict_json, warning_lines
from cudalock.urls import without_credentials
from cudalock.validate.stages import NO_GPU
from cudalock.workflow.doctor import Diagnosis, NugetDiagnosis

_MAX_NAMED = 8


def diagnosis_json(found: Diagnosis) -> Json:
    return verdict_json(found.validation.outcome.is_compatible, found.findings) | {
        "hints": list(map(without_credentials, found.findings.hints)),
        "prefix": str(found.prefix),
        "packages": [{"name": name, "version": str(own)} for name, own in found.stack.items()],
        **stages_json(found.validation),
        "host": host_json(found.host),
    }


def show_diagnosis(found: Diagnosis, terminal: Terminal) -> None:
    if found.findings.causes:
        terminal.prose(f"Faulty: {_title(found)}", "bold red")
        terminal.refusal(found.findings)
        return
    (run,), left = found.validation.runs, found.validation.not_exercised
    for stage in run.stages:
        if stage.skipped or stage.checks:
            terminal.line(stage_line(stage, stage.skipped or counted(len(stage.checks), "check")))
    if left:
        terminal.sections(["Not exercised", *(line for x in left for line in wrapped(x, "  "))])
    terminal.prose(host_line(found.host))
    terminal.lines(warning_lines(found.findings))
    terminal.prose(f"No fault found: {_title(found)}", "bold green")
    if found.validation.outcome is Outcome.NO_GPU:
        reason = "there is no GPU here" if run.obstacle == NO_GPU else run.obstacle
        terminal.prose(f"Not proved: {reason}. Host flags judge it for another machine.")


def _title(found: Diagnosis) -> str:
    versions = found.stack
    names = sorted(versions, key=lambda name: (not name.startswith(TORCH), name))
    shown = [f"{n} {versions[n]}" if any(versions[n].release) else n for n in names]
    return f"{found.prefix} ({some(shown, _MAX_NAMED) or 'no package uses torch or CUDA'})"


def nuget_json(found: NugetDiagnosis) -> Json:
    listed = [{"name": f"nuget:{p.name}", "version": str(p.version)} for p in found.packages]
    about = {"prefix": str(found.prefix), "packages": listed, "host": host_json(found.host)}
    return verdict_json(not found.findings.causes, found.findings) | about


def show_nuget(found: NugetDiagnosis, terminal: Terminal) -> None:
    names = ", ".join(f"{package.name} {package.version}" for package in found.packages)
    if found.findings.causes:
        terminal.prose(f"Faulty: {found.prefix} ({names})", "bold red")
    else:
        terminal.prose(f"No fault found for a built project: {found.prefix} ({names})", "bold")
    terminal.refusal(found.findings)
