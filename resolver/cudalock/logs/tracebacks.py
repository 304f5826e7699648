"""Python's tracebacks in a program's output, as Python, pytest, IPython and rich print them."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_LINE = 2000
_MAX_MESSAGE_LINES = 12
_MARGIN = re.compile(r"^(\[rank\d+\]: ?|\s*[|│] ?)")  # torchrun, an exception group, rich
_FILE = r"(?P<file>[^\s:]+\.pyx?|[^\s:]?:?[/\\~.][^:]*\.pyx?)"
_FRAMES = tuple(
    re.compile(pattern)
    for pattern in (
        r'\s*File "(?P<file>[^"]+)", line (?P<line>\d+)(?:, in (?P<function>.+))?',
        rf"File {_FILE}:(?P<line>\d+)(?:, in (?P<function>[\w.<>]+).*)?",
        r"(?P<file>Cell In ?\[\d+\]), line (?P<line>\d+).*",
        rf"{_FILE}:(?P<line>\d+):? in (?P<function>\S+)",
        rf"{_FILE}:(?P<line>\d+):(?: (?P<kind>\w+))?",
        rf"{_FILE} in (?P<function>[\w.<>]+)(?:\(.*\))?",
    )
)
_RAISED = re.compile(r"(?P<kind>(?:[\w<>]+\.)*[A-Z_]\w*)(?:: ?(?P<message>.*))?")
_LIKE_AN_ERROR = re.compile(r"\w(Error|Exception|Warning|Exit|Interrupt)$|(^|\.)Exception$")
_MARKED_CODE = re.compile(r"(?:-+> *\d+|❱ *\d+|>) [ │|]*(.+)")
_BETWEEN = re.compile(r"Traceback \(most|During handling of|The above exception|[-_=─╭ ]{5}")


class Frame(NamedTuple):
    file: str
    line: int
    """It is 0 where the output has none."""
    function: str = ""
    code: str = ""


@dataclass
class Raised:
    kind: str
    """The exception's class, without its module."""
    message: str
    """Its first lines."""
    frames: list[Frame] = field(default_factory=list)
    """Outermost first. A bare error has none."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.kind, self.message.partition("\n")[0])))

    @property
    def traceback(self) -> str:
        """It as Python prints one."""
        lines = (
            f'  File "{f.file}", line {f.line}, in {f.function or "?"}\n    {f.code}'
            for f in self.frames
        )
        return "\n".join([*lines, str(self)])


def raised_in(text: str) -> list[Raised]:
    """Returns each exception in plain text, in the order printed: a cause before its effect."""
    found: list[Raised] = []
    frames: list[Frame] = []
    marked, in_message = "", False
    for whole in text.splitlines():
        line = _MARGIN.sub("", whole[:_MAX_LINE]).rstrip(" │|")
        is_pytests = line.startswith("E ")
        said = (
            re.sub("^assert ", r"AssertionError: \g<0>", line[1:].strip()) if is_pytests else line
        )
        if not is_pytests and (
            match := next(filter(None, (p.fullmatch(line) for p in _FRAMES)), None)
        ):
            parts = match.groupdict()
            frame = Frame(parts["file"], int(parts.get("line") or 0), parts.get("function") or "")
            # pytest's long form has the code first, and its last frame after the error.
            frame = frame._replace(code=marked) if "kind" in parts else frame
            (found[-1].frames if parts.get("kind") and found else frames).append(frame)
            marked, in_message = "", False
        elif code := _MARKED_CODE.fullmatch(line):
            marked = code[1]
            if frames and not whole.startswith(">"):
                frames[-1] = frames[-1]._replace(code=marked)
        elif not (in_message and not frames and is_pytests) and (
            raised := _raised(said, is_sure=is_pytests or bool(frames))
        ):
            raised.frames, frames, in_message = frames, [], True
            found.append(raised)
        elif in_message and not _BETWEEN.match(line) and (said or not found[-1].message):
            if found[-1].message.count("\n") < _MAX_MESSAGE_LINES:
                found[-1].message = f"{found[-1].message}\n{said}".strip()
        else:
            in_message = False
            if frames and not frames[-1].code:
                frames[-1] = frames[-1]._replace(code=line.strip())
    return found


def _raised(line: str, *, is_sure: bool) -> Raised | None:
    """`is_sure` says that an exception is due, so that its class may have any name."""
    match = _RAISED.fullmatch(line)
    if not (match and (is_sure or _LIKE_AN_ERROR.search(match["kind"]))):
        return None
    return Raised(match["kind"].rpartition(".")[2], match["message"] or "")
