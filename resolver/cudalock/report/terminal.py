"""Printing. Results go to stdout and diagnostics to stderr, and no text is ever markup."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

from cudalock.errors import BuildFailed, CudalockError, Incompatible
from cudalock.report.findings import warning_text, wrapped
from cudalock.report.verdict import Json, choice_lines, printable, refusal_lines, safe, verdict_json
from cudalock.workflow.findings import Findings
from cudalock.workflow.listener import Listener

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status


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


class Terminal(Listener):
    def __init__(self, *, as_json: bool, can_apply: bool) -> None:
        """`can_apply` says whether the command itself takes `--apply-fix`."""
        self.as_json = as_json
        self._can_apply = can_apply
        self._stdout, self._stderr = _Stream(sys.stdout), _Stream(sys.stderr)
        self._status: Status | None = None
        self._said: set[str] = set()

    # Results.

    def line(self, text: str, style: str = "") -> None:
        self._stdout.print(safe(text), style)

    def lines(self, lines: Iterable[str], style: str = "") -> None:
        for line in lines:
            self.line(line, style)

    def prose(self, text: str, style: str = "") -> None:
        self.lines(wrapped(text), style)

    def sections(self, lines: Iterable[str]) -> None:
        """Prints the lines that are not indented as headings."""
        for line in lines:
            self.line(line, "" if line.startswith(" ") else "bold")

    def early(self, heading: str, style: str) -> None:
        """Prints a result's heading, once, while its details are still being looked for."""
        if not self.as_json and self._is_new(heading):
            with self._pause():
                self.prose(heading, style)

    def json(self, value: Json) -> None:
        print(json.dumps(value, indent=2))

    def refusal(self, findings: Findings) -> None:
        self.lines(refusal_lines(findings, can_apply=self._can_apply))

    # Diagnostics.

    def labelled(self, label: str, text: str, style: str = "") -> None:
        self._stderr.print(f"{label}: ", style, safe(text))

    def status(self, text: str) -> None:
        self._stderr.print("", "", safe(text))

    def note(self, text: str) -> None:
        if self._is_new(text):  # Each target, and each fix that is applied, reads the project anew.
            self.labelled("note", text)

    def warn(self, text: str) -> None:
        self.labelled("warning", text, "yellow")

    def warnings(self, findings: Findings) -> None:
        for warning in findings.warnings:
            self.warn(warning_text(warning, "  "))
        for line in choice_lines(findings, can_apply=self._can_apply):
            self.status(line)

    def announce(self, error: str) -> None:
        if self._is_new(message := printable(error)):
            with self._pause():
                self.labelled("error", message, "bold red")

    def fail(self, error: CudalockError) -> None:
        has_findings = error.fixes or isinstance(error, Incompatible | BuildFailed)
        findings = Findings.of(error) if has_findings else None
        message, *hints = map(printable, (str(error), *error.hints))
        if self.as_json:
            verdict = verdict_json(False if isinstance(error, Incompatible) else None, findings)
            self.json(verdict | {"error": message, "hints": hints})
        self.announce(str(error))
        for line in refusal_lines(findings, can_apply=self._can_apply) if findings else ():
            self.status(line)
        for hint in () if findings else hints:
            self.labelled("hint", hint, "cyan")

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        if not sys.stderr.isatty():
            yield self.status
            return
        from rich.text import Text

        with self._stderr.console.status(Text(text)) as status:
            self._status = status
            try:
                yield lambda now: status.update(Text(safe(now)))
            finally:
                self._status = None

    @contextmanager
    def _pause(self) -> Iterator[None]:
        """Lets us print during slow work, which from then on is the search for fixes."""
        if self._status:
            self._status.stop()
        yield
        if self._status:
            self._status.update("looking for causes and fixes")
            self._status.start()

    def _is_new(self, text: str) -> bool:
        is_new = text not in self._said
        self._said.add(text)
        return is_new
