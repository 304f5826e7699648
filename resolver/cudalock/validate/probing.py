"""Running a probe or a tool in a child process, where a crash or a hang is a finding."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cudalock.facts.symptoms import shows_busy_gpu
from cudalock.files import temporary_folder
from cudalock.host.pasted import plain_text
from cudalock.host.system import bare_host
from cudalock.install.prefix.layout import WITHOUT_PROJECT
from cudalock.logs.recognise import recognise
from cudalock.validate.probes.tracing import Missing, missing_in
from cudalock.validate.process_tree import ending_tree

_PROBES = Path(__file__).with_name("probes")
_OUTPUT_TAIL = 64 << 10
_LONGEST_LINE = 2000
_LINES_SEARCHED = 300
PRINTED = "; it printed: "
_CRASH = re.compile(r"the process (was killed by signal \d+ \(.*?\)|exited with status 0x\w+)")
# Most telling first: TorchScript, C++, Rust, Java, .NET, Julia, a C++ compiler, Maven and cargo.
_ERRORS = (
    r"^RuntimeError: (.+)",
    r"^  what\(\): (.+)",
    r"^thread .* panicked at .*:\n(.+)",
    r"^(?:Caused by:|Exception in thread \S+) (.+)",
    r"^(?:Unhandled exception\.| ---> )(.+)",
    r"^ERROR: (.+)",
    r"\A(?:.*\n)*?.*\berror(?: [A-Z]+\d+|\[E\d+\])?: (.+)",
    r"^\[ERROR\] (Failed to .+|Plugin .+)",
)


@dataclass(frozen=True)
class CheckResult:
    name: str
    failure: str | None = None
    package: str = ""
    """The package that a failure is put down to, if any."""
    optional: bool = False
    """Whether a failure only warns."""
    is_own: bool = False
    """Whether it is an import in the project's main code."""
    file: str = ""
    """The project's file that has the import, if one has."""
    trail: tuple[str, ...] = ()
    """The packages in its traceback, outermost first."""
    module: str = ""
    """The module that its error says is absent, or lacks a name."""
    provider: str = ""
    """The package that has that module, or its parent."""
    usual: str = ""
    """The package that the data says has that module."""
    mentions: tuple[str, ...] = ()
    """The packages whose names the failing line uses."""

    @cached_property
    def missing(self) -> list[Missing]:
        """The modules and names that its failure says are not there."""
        return missing_in(self.failure or "")

    @property
    def mark(self) -> tuple[str, ...]:
        """What a failure keeps between environments, unlike its paths and versions."""
        said = str(self.failure).partition("\n")[0]
        said = crash[0] if (crash := _CRASH.match(said)) else said  # What it printed last varies.
        return self.name, self.provider, re.sub(r"\S*[/\\]\S*|0x\w+|\d+", "", said)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Returns it with other names for the packages that have a part in it."""

        def new(old: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in old)

        (provider,) = new([self.provider])
        return replace(self, provider=provider, trail=new(self.trail), mentions=new(self.mentions))

    @property
    def is_absent(self) -> bool:
        """Whether the project imports a module that no package in the environment has."""
        is_lacking = self.module == self.name.partition(".")[0] and not self.provider
        return bool(self.file) and is_lacking and any(m.kind == "module" for m in self.missing)

    @property
    def importer(self) -> str:
        """The last package in its traceback but the provider, which may have raised the error."""
        return next((each for each in reversed(self.trail) if each != self.provider), "")


@dataclass(frozen=True)
class Ending:
    status: int | None
    """None if it ran out of time."""
    description: str
    printed: str = ""

    @property
    def failure(self) -> str:
        return "" if self.status == 0 else self.description


def run_probe(
    python: Path,
    probe: str,
    plan: Mapping[str, object],
    variables: Mapping[str, str],
    time_limit: float,
    blame: Callable[[CheckResult, Mapping[str, Any]], CheckResult],
    unsupported: list[str] | None = None,
    withheld: list[str] | None = None,
) -> list[CheckResult]:
    """`blame` completes a failed check, given what `probes/tracing` has found.

    A probe of one package gives `unsupported`, which gains the checks that do not apply here. What
    such a probe printed is all about that package, so it can explain a failure. `withheld`
    gains the reason for each module of the user's that was not imported.
    """
    # An empty working folder, so that nothing in the user's can stand in for a package.
    with temporary_folder("probe") as scratch:
        plan_file, events = Path(scratch, "plan"), Path(scratch, "events")
        plan_file.write_text(json.dumps(plan), encoding="utf-8")
        events.touch()
        command = [python, _PROBES / "runner.py", _PROBES / f"{probe}.py", plan_file, events]
        variables = {**variables, WITHOUT_PROJECT: "1"}
        ending = run_command(command, Path(scratch), variables, time_limit)
        logged = [json.loads(line) for line in events.read_text(encoding="utf-8").splitlines()]
        crash = events.with_suffix(".crash")
        stacks = crash.read_text("utf-8", "replace") if crash.exists() else ""

    checks = [
        CheckResult(event["name"])
        if event["status"] == "passed"
        else blame(CheckResult(event["name"], event["detail"]), event)
        for event in logged
        if event["status"] in ("passed", "failed")
    ]
    last = logged[-1] if logged else {"status": "none"}
    if ending.status != 0 or last["status"] != "finished":
        name = last["name"] if last["status"] == "started" else "the probe process"
        # Windows also logs the exceptions that a library goes on to handle.
        files = re.findall(r'File "(.+)"', stacks.rpartition("most recent call first")[2])
        checks.append(blame(CheckResult(name, ending.description), {"files": files[::-1]}))
    if withheld is not None:
        withheld += (event["detail"] for event in logged if event["status"] == "withheld")
    if unsupported is None:
        return checks
    unsupported += (f"{e['name']}: {e['detail']}" for e in logged if e["status"] == "unsupported")
    return [_explained(check, ending.printed) for check in checks]


def _explained(check: CheckResult, printed: str) -> CheckResult:
    """Returns the check with the printed line that explains its failure.

    A compiler, or a library that falls back on the CPU, prints the reason and raises another.
    """
    if not check.failure or shows_busy_gpu(check.failure):
        return check
    host = bare_host()
    alone = [cause.problem.gist for cause in recognise(check.failure, host).causes[:1]]
    for line in dict.fromkeys(printed.splitlines()[-_LINES_SEARCHED:]):
        failure = f"{check.failure}{PRINTED}{plain_text(line).strip()[-_LONGEST_LINE:]}"
        problems = [cause.problem.gist for cause in recognise(failure, host).causes]
        # The line counts if it gives a cause where there was none, or displaces a vague one.
        if shows_busy_gpu(line) or (problems and not any(each in problems for each in alone)):
            return replace(check, failure=failure)
    return check


def run_command(
    command: Sequence[str | Path] | str,
    folder: Path,
    variables: Mapping[str, str],
    time_limit: float,
    tail: int = _OUTPUT_TAIL,
) -> Ending:
    """A string is for the shell, and whatever that starts ends with it."""
    is_line = isinstance(command, str)
    with tempfile.TemporaryFile() as sink:
        with subprocess.Popen(
            command,
            shell=is_line,
            start_new_session=is_line,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        ) as process:
            try:
                with ending_tree(process.pid) if is_line else nullcontext():
                    status = process.wait(time_limit)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                process.kill()
        sink.seek(max(sink.seek(0, os.SEEK_END) - tail, 0))
        printed = sink.read().decode(errors="replace").replace("\r\n", "\n").strip()
    if status is None:
        ending = f"no answer within {time_limit:g} seconds"
    elif status < 0:
        ending = f"the process was killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        number = f"0x{status:X}" if status >> 31 else status  # Windows' crashes are known so.
        ending = f"the process exited with status {number}"
    return Ending(status, ": ".join(filter(None, [ending, _telling_line(printed)])), printed)


def _telling_line(printed: str) -> str:
    """Returns the line with the error.

    Most runtimes print their error and then a stack. Python's is its last line.
    """
    for pattern in _ERRORS:
        if found := re.findall(pattern, printed, re.MULTILINE):
            return str(found[-1]).strip()[:_LONGEST_LINE]
    return printed.rpartition("\n")[2][-_LONGEST_LINE:]
