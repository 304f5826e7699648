"""Printing. Results go to stdout and diagnostics to stderr, and no text is ever markup."""

import json
import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TextIO

from cudalock.cli.arguments import fix_arguments, fix_command
from cudalock.errors import CudalockError, Incompatible
from cudalock.host.fleet import culprit
from cudalock.model.causes import Cause, Fix
from cudalock.model.host import Host
from cudalock.report.findings import cause_json, cause_lines, warning_text, wrapped
from cudalock.report.host import host_line, host_summary
from cudalock.urls import public, without_credentials

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status

    from cudalock.cli.fixing import Plan
    from cudalock.project.editing.draft import Edit

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _safe(text: str) -> str:
    """Text from indexes and packages must not steer the terminal."""
    return _CONTROL.sub("?", without_credentials(text))


def printable(text: str) -> str:
    """For what may quote a URL as it was typed."""
    return _safe(public(text, is_file=True))


def _quoted(lines: Iterable[str]) -> list[str]:
    return list(map(printable, lines))


class _Stream:
    """rich is slow to load, and is left out where there would be no colour."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        return Console(file=self._file, soft_wrap=True)

    def print(self, styled: str, style: str, plain: str = "") -> None:
        if self._file.isatty() or os.environ.get("FORCE_COLOR"):
            from rich.text import Text

            self.console.print(Text.assemble((styled, style), plain))
        else:
            print(f"{styled}{plain}\n", end="", file=self._file, flush=True)


class Output:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.as_json: bool = options.json
        self.host: Host | None = None
        """The host that causes are about, which is described after a refusal."""
        self.has_own_python = False
        """Whether conda chooses the Python, so that the host's does not matter."""
        self._stdout, self._stderr = _Stream(sys.stdout), _Stream(sys.stderr)
        self._status: Status | None = None
        self._announced = ""
        self._noted: set[str] = set()

    def line(self, text: str, style: str = "") -> None:
        self._stdout.print(_safe(text), style)

    def prose(self, text: str, style: str = "") -> None:
        for line in wrapped(text):
            self.line(line, style)

    def sections(self, lines: Iterable[str]) -> None:
        """Lines that are not indented are headings."""
        for line in lines:
            self.line(line, "" if line.startswith(" ") else "bold")

    def note(self, text: str, label: str = "", style: str = "") -> None:
        if label == "note":  # Each target, and each fix that is applied, reads the project anew.
            if text in self._noted:
                return
            self._noted.add(text)
        self._stderr.print(f"{label}: " if label else "", style, _safe(text))

    def json(self, value: Mapping[str, Any]) -> None:
        print(json.dumps(value, indent=2))

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        """Yield a function that says what slow thing is happening now."""
        if not sys.stderr.isatty():
            yield self.note
            return
        from rich.text import Text

        with self._stderr.console.status(Text(text)) as status:
            self._status = status
            try:
                yield lambda now: status.update(Text(_safe(now)))
            finally:
                self._status = None

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Print while something slow goes on, which from then on is the search for fixes."""
        if self._status:
            self._status.stop()
        yield
        if self._status:
            self._status.update("looking for causes and fixes")
            self._status.start()

    def announce(self, error: str) -> None:
        """An error's first line, which need not wait for its details."""
        if (message := printable(error)) != self._announced:
            with self.pause():
                self.note(message, "error", "bold red")
        self._announced = message

    def findings(
        self, causes: Iterable[Cause], warnings: Iterable[Cause], fixes: Iterable[Fix] = ()
    ) -> dict[str, Any]:
        """The keys that every verdict has."""

        def describe(cause: Cause) -> dict[str, Any]:
            fields = cause_json(self._placed(cause), self.host.name if self.host else "").items()
            return {key: _safe(value) if isinstance(value, str) else value for key, value in fields}

        return {
            "causes": list(map(describe, causes)),
            "warnings": list(map(describe, warnings)),
            "fixes": list(map(self._fix_json, fixes)),
        }

    def _fix_json(self, fix: Fix) -> dict[str, Any]:
        found: dict[str, Any] = {"message": _safe(fix.message)}
        if fix.requirements:
            found["args"] = fix_arguments(fix, self.options)
        if plan := self._plan(fix):
            found["edits"] = self.edits_json(plan.drafts.edits())
        return found

    def _plan(self, fix: Fix) -> "Plan | None":
        """None unless the request came from files."""
        if not getattr(self.options, "requirement", None):
            return None
        from cudalock.cli.fixing import plan

        return plan(fix, self.options)

    def edits_json(self, edits: "Iterable[Edit]") -> list[dict[str, Any]]:
        return [
            edit._replace(old=_quoted(edit.old), new=_quoted(edit.new))._asdict() for edit in edits
        ]

    def edit_lines(self, edits: "Iterable[Edit]") -> Iterator[str]:
        for edit in edits:
            yield f"  {edit.file}:{edit.line}"
            for sign, lines in (("-", edit.old), ("+", edit.new)):
                shown = [f"    {sign} {line.strip()}" for line in _quoted(lines) if line.strip()]
                yield from (line for line in shown if not line.startswith("    - --hash"))

    def host_summary(self) -> list[str]:
        return host_summary(self.host, with_python=not self.has_own_python) if self.host else []

    def _placed(self, cause: Cause) -> Cause:
        return replace(cause, host=culprit(self.host, cause)) if self.host else cause

    def causes(self, causes: Sequence[Cause]) -> None:
        for line in cause_lines(causes):
            self.note(line)

    def warnings(self, warnings: Iterable[Cause], fixes: Sequence[Fix] = ()) -> None:
        for warning in warnings:
            self.note(warning_text(warning, "  "), "warning", "yellow")
        for line in self._choice_lines(fixes):
            self.note(line)

    def warning_lines(self, warnings: Iterable[Cause]) -> Iterator[str]:
        for warning in warnings:
            yield from wrapped(f"warning: {warning_text(warning)}")

    def fix_lines(self, fixes: Iterable[Fix]) -> Iterator[str]:
        """A command stays on one line, so that it can be pasted."""
        for fix in fixes:
            yield from wrapped(f"fix: {fix.message}")
            if fix.requirements:
                yield f"  {fix_command(fix, self.options)}"

    def refusal(self, refusal: Incompatible) -> None:
        """As a command's result. `fail` prints one as a diagnostic."""
        for line in self._refusal_lines(refusal):
            self.line(line)

    def _refusal_lines(self, refusal: Incompatible) -> Iterator[str]:
        yield from cause_lines(list(map(self._placed, refusal.causes)))
        if self.host:
            yield from wrapped(host_line(self.host, with_python=not self.has_own_python))
        yield from self.warning_lines(refusal.warnings)
        for hint in refusal.hints:
            yield from wrapped(f"hint: {hint}")
        yield from self._choice_lines(refusal.fixes)

    def _choice_lines(self, fixes: Sequence[Fix]) -> Iterator[str]:
        plans = list(map(self._plan, fixes))
        if not any(plans):
            yield from self.fix_lines(fixes)
            return
        for number, (fix, plan) in enumerate(zip(fixes, plans, strict=True), 1):
            yield from wrapped(f"fix {number}: {fix.message}")
            if plan:
                yield from self.edit_lines(plan.drafts.edits())
                yield from (
                    [f"  with {shlex.join(said)}"] if (said := plan.said(self.options)) else ()
                )
            elif fix.requirements:
                yield f"  {fix_command(fix, self.options)}"
        is_asking = self.options.command == "explain" or getattr(self.options, "check", False)
        command = "`cudalock resolve` with the same inputs and" if is_asking else "this again with"
        yield from wrapped(f"To apply a fix and lock, run {command} --apply-fix N")

    def fail(self, error: CudalockError) -> int:
        refusal = error if isinstance(error, Incompatible) else None
        message, *hints = map(printable, (str(error), *error.hints))
        if self.as_json:
            parts = (refusal.causes, refusal.warnings, refusal.fixes) if refusal else ((), (), ())
            verdict = {"compatible": False if refusal else None, **self.findings(*parts)}
            self.json({**verdict, "error": message, "hints": hints})
        self.announce(str(error))
        for line in self._refusal_lines(refusal) if refusal else ():
            self.note(line)
        for hint in () if refusal else hints:
            self.note(hint, "hint", "cyan")
        return error.exit_code
