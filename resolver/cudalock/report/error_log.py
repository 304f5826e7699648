"""How the answer of `doctor --log` is shown."""

from collections.abc import Iterator

from cudalock.report.findings import cause_lines, wrapped
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import (
    Json,
    fix_lines,
    numbered_lines,
    printable,
    verdict_json,
)
from cudalock.workflow.error_log import LogDiagnosis
from cudalock.workflow.findings import Findings


def log_json(found: LogDiagnosis) -> Json:
    compatible = False if found.findings.causes else None
    hints = list(map(printable, found.findings.hints))
    return verdict_json(compatible, found.findings) | {"notes": found.notes, "hints": hints}


def show_log(found: LogDiagnosis, terminal: Terminal) -> None:
    findings = found.findings
    heading = "The log shows" if findings.causes else "No verdict: no known fault is in this log"
    terminal.line(heading, "bold")
    terminal.lines(cause_lines(findings.causes))
    for hint in findings.hints:
        terminal.prose(f"hint: {printable(hint)}")
    is_solved = any(fix.args for fix in findings.remedies)
    terminal.lines(_choices(findings) if is_solved else fix_lines(findings))
    for note in found.notes:
        terminal.prose(f"note: {note}")


def _choices(findings: Findings) -> Iterator[str]:
    yield from numbered_lines(findings, with_commands=False)
    first = next(n for n, fix in enumerate(findings.remedies, 1) if fix.args)
    start = "Run" if first == 1 else f"For fix {first}, run"
    yield from wrapped(f"{start} this again with --apply-fix {first}, and then `cudalock sync`")
