"""The causes, warnings and fixes of a verdict, as lines and as JSON, with no secret in them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cudalock.model.causes import Cause
from cudalock.paths import to_paste
from cudalock.report.findings import cause_json, cause_lines, warning_text, wrapped
from cudalock.report.host import host_line, host_summary
from cudalock.urls import public, without_credentials
from cudalock.workflow.findings import Findings, Subject

if TYPE_CHECKING:
    from cudalock.project.editing.draft import Edit
    from cudalock.workflow.fixes import Remedy

Json = dict[str, Any]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Text from indexes and packages must not steer the terminal."""
    return _CONTROL.sub("?", without_credentials(text))


def printable(text: str) -> str:
    """Returns the text without any secret, even one in a URL as it was typed."""
    return safe(public(text, is_file=True))


def verdict_json(compatible: bool | None, findings: Findings | None = None) -> Json:
    """Returns the keys that every verdict has."""
    findings = findings or Findings()
    subject = findings.subject

    def described(cause: Cause) -> Json:
        fields = cause_json(subject.placed(cause), subject.host.name if subject.host else "")
        return {k: safe(value) if isinstance(value, str) else value for k, value in fields.items()}

    return {
        "compatible": compatible,
        "causes": list(map(described, findings.causes)),
        "warnings": list(map(described, findings.warnings)),
        "fixes": list(map(_fix_json, findings.remedies)),
    }


def _fix_json(fix: "Remedy") -> Json:
    found: Json = {"message": safe(fix.message)}
    found |= {"args": fix.args} if fix.args else {}
    return found | ({} if fix.edits is None else {"edits": edits_json(fix.edits)})


def public_edit(edit: "Edit") -> "Edit":
    return edit._replace(old=list(map(printable, edit.old)), new=list(map(printable, edit.new)))


def edits_json(edits: "Iterable[Edit]") -> list[Json]:
    return [public_edit(edit)._asdict() for edit in edits]


def edit_lines(edits: "Iterable[Edit]") -> Iterator[str]:
    for edit in map(public_edit, edits):
        yield f"  {edit.file}:{edit.line}"
        for sign, lines in (("-", edit.old), ("+", edit.new)):
            shown = [f"    {sign} {line.strip()}" for line in lines if line.strip()]
            yield from (line for line in shown if not line.startswith("    - --hash"))


def host_lines(subject: Subject) -> list[str]:
    host = subject.host
    return host_summary(host, with_python=not subject.has_own_python) if host else []


def warning_lines(findings: Findings) -> Iterator[str]:
    for warning in findings.warnings:
        yield from wrapped(f"warning: {warning_text(warning)}")


def refusal_lines(findings: Findings, *, can_apply: bool) -> Iterator[str]:
    subject = findings.subject
    yield from cause_lines(list(map(subject.placed, findings.causes)))
    if subject.host:
        yield from wrapped(host_line(subject.host, with_python=not subject.has_own_python))
    yield from warning_lines(findings)
    for hint in findings.hints:
        yield from wrapped(f"hint: {hint}")
    yield from choice_lines(findings, can_apply=can_apply)


def fix_lines(findings: Findings) -> Iterator[str]:
    """Yields each fix with its command."""
    for fix in findings.remedies:
        yield from (*wrapped(f"fix: {fix.message}"), *_command(fix))


def choice_lines(findings: Findings, *, can_apply: bool) -> Iterator[str]:
    """Yields the fixes with their numbers and edits, if any can be applied to the project."""
    if all(fix.edits is None for fix in findings.remedies):
        yield from fix_lines(findings)
        return
    yield from numbered_lines(findings, with_commands=True)
    command = "this again with" if can_apply else "`cudalock resolve` with the same inputs and"
    flags = " ".join(f"--apply-fix {number}" for number in (*findings.applied, "N"))
    yield from wrapped(f"To apply a fix and lock, run {command} {flags}")


def numbered_lines(findings: Findings, *, with_commands: bool) -> Iterator[str]:
    """Yields each fix with its edits. `with_commands` is for those that have none."""
    for number, fix in enumerate(findings.remedies, 1):
        yield from wrapped(f"fix {number}: {fix.message}")
        is_command = with_commands and fix.edits is None
        yield from _command(fix) if is_command else edit_lines(fix.edits or ())
        if fix.beside_edits and not fix.message.endswith(flags := to_paste(fix.beside_edits)):
            yield f"  with {flags}"


def _command(fix: "Remedy") -> list[str]:
    """A command stays on one line, so that it can be pasted."""
    elsewhere = ["-o", str(fix.lock)] if fix.lock != Path("pylock.toml") else []
    return [f"  {to_paste(['cudalock', 'resolve', *fix.args, *elsewhere])}"] if fix.args else []
