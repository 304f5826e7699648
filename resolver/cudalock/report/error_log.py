"""How the answer of `doctor --log` is shown."""

from cudalock.report.findings import cause_lines
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, fix_lines, verdict_json
from cudalock.workflow.error_log import LogDiagnosis


def log_json(found: LogDiagnosis) -> Json:
    compatible = False if found.findings.causes else None
    return verdict_json(compatible, found.findings) | {"notes": found.notes}


def show_log(found: LogDiagnosis, terminal: Terminal) -> None:
    causes = found.findings.causes
    heading = "The log shows" if causes else "No verdict: no known fault is in this log"
    terminal.line(heading, "bold")
    terminal.lines([*cause_lines(causes), *fix_lines(found.findings)])
    for note in found.notes:
        terminal.prose(f"note: {note}")
