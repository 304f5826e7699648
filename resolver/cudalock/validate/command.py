"""Running the user's own command in an environment, and reading how it failed."""

import ast
import os
import re
import shutil
import signal
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import dropwhile
from pathlib import Path

from rich.text import Text

from cudalock.errors import BadInput
from cudalock.facts.symptoms import shows_busy_gpu
from cudalock.files import read_start
from cudalock.install.prefix.activation import inside
from cudalock.install.prefix.installed import Installed
from cudalock.logs.outages import shows_outage
from cudalock.logs.tracebacks import Frame, Raised, raised_in
from cudalock.model.causes import Code
from cudalock.model.host import Python
from cudalock.paths import IS_WINDOWS, relative
from cudalock.validate.bytecode import Bytecode
from cudalock.validate.probes.tracing import missing_in
from cudalock.validate.probing import CheckResult, Ending, run_command
from cudalock.validate.stages import code_of, is_of_host, traced

_OUTPUT_TAIL = 2 << 20
_MAX_FAILURES = 30
_LINES_BEFORE = 5
_MAX_SOURCE_BYTES = 2 << 20
_OWN_ENVIRONMENT = re.compile(
    r"\b(cudalock|uv|poetry|pdm|pipenv|hatch|conda|(?:micro)?mamba) run\b"
)
_INSTALLED = re.compile(r".*(?:site|dist)-packages[/\\]")
_NO_MEMORY = re.compile(r"MemoryError|(?i:out of memory|can(?:no|')t allocate memory)")
_NO_TOOL = re.compile(
    r"python[\d.]*(?:exe)?: No module named ([\w.]+)$|: (\w+): (?:command )?not found$"
    r"|'(\w+)' is not recognized as an"
)
_PROGRAM = re.compile(r"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*(\w+)(?![^\s;&|)])")
_PYTHON_SCRIPT = re.compile(rb"#! ?/\S*python|#!.*\n(.*\n){0,9}?.*(pyenv.* exec|'''exec' .*python)")
_NOT_RUN = (126, 127, 9009)  # For a command that sh, or cmd, cannot find or execute.
_BY_NATURE = re.compile(
    r"(Attribute|Import|ModuleNotFound|Name|NotImplemented|Syntax|Type)Error"
    r"|.*(Deprecat|deprecated|FutureWarning|(been|was) removed|no longer (support|accept))"
)


class Obstacle(Enum):
    """Why a command fails whatever the releases."""

    TIME = auto()
    OUTAGE = auto()
    MEMORY = auto()
    FILE = auto()
    PROGRAM = auto()
    HOST = auto()


@dataclass(frozen=True)
class Failure:
    """One exception that the command printed, or else how it ended."""

    check: CheckResult
    """Its error, with the packages that have a part in it."""
    raised: Raised | None = None
    place: str = ""
    """The file and line that raised it, from the project's folder or site-packages."""
    own_place: str = ""
    """The last such place in the user's own code."""
    is_of_tool: bool = False
    """Whether the program or module that the command starts is not there."""
    ways: int = 1
    """By how many different stacks it came in one run, as from several tests."""

    @property
    def said(self) -> str:
        return str(self.check.failure)

    @property
    def kind(self) -> str:
        return self.raised.kind if self.raised else ""

    @property
    def code(self) -> Code:
        return code_of("test", self.check)

    @property
    def mark(self) -> tuple[str, ...]:
        """What it keeps from one environment to another."""
        return self.own_place, self.check.package, *self.check.mark

    @property
    def may_be_chance(self) -> bool:
        return not _BY_NATURE.match(self.said) or "NoneType" in self.said

    @property
    def obstacle(self) -> Obstacle | None:
        if shows_outage(self.said):
            return Obstacle.OUTAGE
        if _NO_MEMORY.search(self.said) or shows_busy_gpu(self.said):
            return Obstacle.MEMORY
        if self.kind in ("FileNotFoundError", "PermissionError") and not _INSTALLED.match(
            self.said
        ):
            return Obstacle.FILE
        if self.is_of_tool:
            return Obstacle.PROGRAM
        return Obstacle.HOST if is_of_host(self.code, self.said) else None


@dataclass(frozen=True)
class Ran:
    ending: Ending
    failures: tuple[Failure, ...] = ()
    """The last to be printed comes first. A command that passed has none."""
    unloaded: frozenset[str] = frozenset()
    """The packages that it is known not to have imported."""

    @property
    def obstacle(self) -> Obstacle | None:
        if not self.failures:
            return None
        if (status := self.ending.status) is None:
            return Obstacle.TIME
        if status in _NOT_RUN:
            return Obstacle.PROGRAM
        if sys.platform != "win32" and status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return Obstacle.MEMORY
        return self.failures[0].obstacle

    def has(self, failure: Failure) -> bool:
        return self.sightings(failure) > 0

    def sightings(self, failure: Failure) -> int:
        return sum(each.ways for each in self.failures if each.mark == failure.mark)


def check_command(command: str, prefix: Path) -> None:
    """Raises `BadInput` unless it would run in whichever environment is put on its PATH."""
    if not command.strip():
        raise BadInput("--test needs a command", hints=['for example: --test "python train.py"'])
    own = rf"(?<![\w.-]){re.escape(prefix.name)}[/\\](bin|Scripts)\b"
    if found := _OWN_ENVIRONMENT.search(command) or re.search(own, command):
        raise _elsewhere(f"`{found[0]}`")


def run_test(
    command: str, prefix: Path, python: Python, time_limit: float, bytecode: Bytecode | None
) -> Ran:
    """Runs it by the shell, in the current folder. Raises `BadInput` or `NoAnswer`."""
    variables = inside(prefix.absolute(), os.environ)
    if tool := _from_elsewhere(command, prefix, variables["PATH"]):
        said = f"{tool} is not in the environment"
        return Ran(Ending(_NOT_RUN[1], said), (_lacking(tool, said),))
    variables.setdefault("PYTHONIOENCODING", "utf-8")  # A file would get Windows' code page.
    if bytecode:
        variables["PYTHONPYCACHEPREFIX"] = str(bytecode.folder)
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
    ending = run_command(command, Path(), variables, time_limit, _OUTPUT_TAIL)
    installed = Installed.at(prefix)
    is_recorded = bytecode and bytecode.has_any_of(prefix)
    unloaded = frozenset(bytecode.unloaded(installed) if bytecode and is_recorded else ())
    if ending.status == 0:
        return Ran(ending, (), unloaded)
    printed = raised_in(Text.from_ansi(ending.printed).plain) if ending.status is not None else []
    errors = [each for each in printed if each.frames][-_MAX_FAILURES:]
    stacks = {(str(each), *each.frames): each for each in reversed(errors)}
    failures = [_failure(each, installed, python) for each in stacks.values()]
    ways = Counter(each.mark for each in failures)
    found = {each.mark: replace(each, ways=ways[each.mark]) for each in failures}
    plain = Failure(CheckResult("the command", ending.description))
    if tool := "".join(next(iter(_NO_TOOL.findall(ending.printed[-1000:])), ())):
        plain = _lacking(tool, ending.description)
    return Ran(ending, tuple(found.values()) or (plain,), unloaded)


def check_not_used(other: Path, bytecode: Bytecode) -> None:
    """Raises `BadInput` if the command has imported from that other environment."""
    if bytecode.has_any_of(other):
        raise _elsewhere(f"something in it names {other.name}, which")


def _elsewhere(what: str) -> BadInput:
    return BadInput(
        f"the test must use the environment that is being tried, and {what} leads to another",
        hints=["say plain `python`, since that environment is first on the test's PATH"],
    )


def _from_elsewhere(command: str, prefix: Path, path: str) -> str:
    """Returns a tool such as pytest that the environment lacks, and another Python would run."""
    for word in _PROGRAM.findall(re.sub(r"""'[^']*'|"[^"]*\"""", "", command)):
        if (found := shutil.which(word, path=path)) and prefix.absolute() not in Path(
            found
        ).parents:
            with suppress(OSError):
                is_launcher = IS_WINDOWS and Path(found).parent.name == "Scripts"
                if is_launcher or _PYTHON_SCRIPT.match(read_start(Path(found), 1000)):
                    return str(word)
    return ""


def _lacking(tool: str, said: str) -> Failure:
    """Returns the failure for want of a tool, which reads as the project's import of its module."""
    return Failure(CheckResult(tool, said, file="the command", module=tool), is_of_tool=True)


def _failure(raised: Raised, installed: Installed, python: Python) -> Failure:
    # What comes before the user's own code is a test runner.
    frames = list(dropwhile(lambda each: not _is_own(each), raised.frames)) or raised.frames
    own = next(filter(_is_own, reversed(frames)), None)
    modules = (each.module for each in missing_in(str(raised)))
    module = next(filter(None, modules), "")
    trace = {
        "files": [each.file for each in frames if _INSTALLED.match(each.file)],
        "module": module,
        "mentions": [*re.findall(r"[A-Za-z_][\w.]+", str(raised)), *_mentions(frames[-1])],
    }
    check = CheckResult(module or "the command", str(raised), file=own.file if own else "")
    check = traced(installed, python, check, trace)
    check = replace(check, package=next(reversed(check.trail), ""))
    return Failure(check, raised, _place(frames[-1]), _place(own) if own else "")


def _is_own(frame: Frame) -> bool:
    is_elsewhere = _INSTALLED.match(frame.file) or frame.file.startswith("<frozen")
    return not is_elsewhere and Path.cwd() in Path(os.path.abspath(frame.file)).parents


def _place(frame: Frame) -> str:
    if _is_own(frame):
        return f"{relative(frame.file).as_posix()}:{frame.line}"
    file, count = _INSTALLED.subn("", frame.file)
    return f"{Path(file).as_posix() if count else Path(file).name}:{frame.line}"


def _mentions(frame: Frame) -> list[str]:
    """Returns the modules that its line and those just before it use, the nearest first."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        nodes = list(ast.walk(ast.parse(read_start(Path(frame.file), _MAX_SOURCE_BYTES))))
        imported = {
            (alias.asname or alias.name).split(".")[0]: getattr(node, "module", alias.name)
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
            for alias in node.names
        }
        names = (node for node in nodes if isinstance(node, ast.Name) and node.id in imported)
        near = [node for node in names if 0 <= frame.line - node.lineno <= _LINES_BEFORE]
        return [imported[node.id] for node in sorted(near, key=lambda node: -node.lineno)]
    return []
