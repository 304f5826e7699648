"""A file's text while it is being changed, and what every kind of editor offers."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from cudalock.errors import BadInput
from cudalock.files import read_start
from cudalock.project.collected import MAX_FILE_BYTES, Choice, Line, read_bytes

_BOM = "\ufeff"
_COMMA = re.compile(r"(?:\s|#[^\r\n]*+)*+,")
_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(#[^\r\n]*)?[\r\n]")
_SEPARATOR = re.compile(r"[ \t]*,?[ \t]*")


class Entry(NamedTuple):
    """One requirement in a file. Any change to that file makes it stale."""

    line: Line
    """The requirement as it would be typed on the command line."""
    section: Choice | None
    replace: Callable[[str], None]
    remove: Callable[[], None]


class Editor(Protocol):
    """The editor of one kind of file.

    Removing what was just added gives the same bytes. Methods raise `BadInput`.
    """

    def entries(self) -> Iterator[Entry]: ...

    def add(self, text: str, section: Choice | None) -> None: ...


class Edit(NamedTuple):
    """Lines that give way to others. Either may be none."""

    file: str
    line: int
    old: list[str]
    new: list[str]


class Draft:
    """A file being changed. Its `text` has no byte-order mark, and always ends with a newline."""

    def __init__(self, path: Path, asker: str = "", limit: int = MAX_FILE_BYTES) -> None:
        """Raises `BadInput`."""
        self.path = path
        self.original = data = _read(path, asker, limit)
        encoding = json.detect_encoding(data).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if data.startswith(b"\xff") else "-be"
        self._codec = encoding, "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        try:
            text = data.decode(*self._codec)
        except UnicodeDecodeError as error:
            raise BadInput(f"{path} is not whole {encoding} text; save it as UTF-8") from error
        self._bom = _BOM * text.startswith(_BOM)
        text = text.removeprefix(_BOM)
        self.newline = next(iter(re.findall(r"\r\n?|\n", text)), "\n")
        self._is_open = bool(text) and not text.endswith(("\n", "\r"))
        self.text = self._first = text + self.newline * self._is_open

    @property
    def data(self) -> bytes:
        text = re.sub(r"(\r\n?|\n)\Z", "", self.text) if self._is_open else self.text
        return (self._bom + text).encode(*self._codec)

    def splice(self, start: int, end: int, text: str = "") -> None:
        self.text = self.text[:start] + text.replace("\n", self.newline) + self.text[end:]

    def line_start(self, position: int) -> int:
        return max(self.text.rfind(end, 0, position) for end in "\r\n") + 1

    def line_end(self, position: int) -> int:
        """Returns where a position's line ends, past the newline."""
        found = re.compile(r"\r\n?|\n").search(self.text, position)
        return found.end() if found else len(self.text)

    def before(self, position: int) -> str:
        """Returns what a position's line has before it."""
        return self.text[self.line_start(position) : position]

    def remove_lines(self, start: int, end: int) -> None:
        self.splice(self.line_start(start), self.line_end(end))

    def at(self, position: int, text: str = "") -> Line:
        return Line(text, f"{self.path}:{len(f'{self.text[:position]}.'.splitlines())}")

    def edits(self) -> Iterator[Edit]:
        old, new = self._first.splitlines(), self.text.splitlines()
        for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if kind != "equal":
                yield Edit(str(self.path), a + 1, old[a:b], new[c:d])


def _read(path: Path, asker: str, limit: int) -> bytes:
    """A notebook, or another tool's lock, may be larger than a file that people write."""
    with suppress(OSError, ValueError):
        if len(data := read_start(path, limit + 1)) > limit:
            raise BadInput(f"{path} is larger than the limit of {limit >> 20} MiB")
        return data
    return read_bytes(path, asker)  # It words the failure.


class Drafts:
    """The open drafts, one for each file however it is reached."""

    def __init__(self) -> None:
        self._open: dict[Path, Draft] = {}

    def of(self, path: Path, asker: str = "", limit: int = MAX_FILE_BYTES) -> Draft:
        if (real := path.resolve()) not in self._open:
            self._open[real] = Draft(path, asker, limit)
        return self._open[real]

    @property
    def changed(self) -> list[Draft]:
        return [draft for draft in self._open.values() if draft.data != draft.original]

    @property
    def contents(self) -> dict[Path, bytes]:
        return {draft.path: draft.data for draft in self.changed}

    def edits(self) -> list[Edit]:
        return [edit for draft in self.changed for edit in draft.edits()]


@dataclass(frozen=True)
class Brackets:
    """A list between brackets, as TOML and YAML write one.

    A change keeps to the list's own layout, and to whether its last item has a comma.
    """

    draft: Draft
    start: int
    end: int
    items: Sequence[tuple[int, int]]

    def append(self, text: str) -> None:
        draft = self.draft
        if not self.items:
            if draft.line_end(self.start) < self.end:
                place = draft.line_start(self.end - 1)
                draft.splice(place, place, f"{draft.before(self.end - 1)}    {text},\n")
            else:
                draft.splice(self.start + 1, self.start + 1, text)
            return
        start, end = self.items[-1]
        if not self._has_own_line(start, end):
            draft.splice(end, end, f", {text}")
            return
        comma = self._comma_after(end)
        place = draft.line_end(comma or end)
        draft.splice(place, place, f"{draft.before(start)}{text}{',' * bool(comma)}\n")
        draft.splice(end, end, "," * (not comma))

    def remove(self, index: int) -> None:
        draft, (start, end) = self.draft, self.items[index]
        comma, previous = self._comma_after(end), self.items[index - 1][1] if index else 0
        is_last = index == len(self.items) - 1
        if comma > draft.line_end(end):  # It leads the next item's line.
            draft.splice(comma - 1, comma)
        if self._has_own_line(start, end):
            draft.remove_lines(start, end)
        elif previous and is_last and "#" not in draft.text[previous:start]:
            draft.splice(previous, end)
            return
        else:
            separator = _SEPARATOR.match(draft.text, end)
            draft.splice(start, separator.end() if separator else end)
        if previous and not comma:
            draft.splice((place := self._comma_after(previous)) - 1, place)

    def _comma_after(self, end: int) -> int:
        """Returns the end of the comma that follows an item, or 0 if none does."""
        found = _COMMA.match(self.draft.text, end)
        return found.end() if found else 0

    def _has_own_line(self, start: int, end: int) -> bool:
        is_first = not self.draft.before(start).strip()
        return is_first and bool(_REST_OF_LINE.match(self.draft.text, end))
