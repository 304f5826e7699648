"""A file's text while it is being changed, and what every kind of editor offers."""

import difflib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from cudalock.errors import BadInput
from cudalock.project.collected import Choice, Line, read_bytes

_BOM = "\ufeff"


class Entry(NamedTuple):
    """One requirement in a file. Any change to that file makes it stale."""

    line: Line
    """As it would be typed on the command line."""
    section: Choice | None
    replace: Callable[[str], None]
    remove: Callable[[], None]


class Editor(Protocol):
    """Removing what was just added gives the same bytes. Methods raise `BadInput`."""

    def entries(self) -> Iterator[Entry]: ...

    def add(self, text: str, section: Choice | None) -> None: ...


class Edit(NamedTuple):
    """Lines that give way to others. Either may be none."""

    file: str
    line: int
    old: list[str]
    new: list[str]


class Draft:
    """Its `text` has no byte-order mark and ends with a newline, whatever the file does."""

    def __init__(self, path: Path, asker: str = "") -> None:
        """Raises `BadInput`."""
        self.path = path
        self.original = data = read_bytes(path, asker)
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
        """Past the newline."""
        found = re.compile(r"\r\n?|\n").search(self.text, position)
        return found.end() if found else len(self.text)

    def before(self, position: int) -> str:
        """What its line has before it."""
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


class Drafts:
    """One for each file, however it is reached."""

    def __init__(self) -> None:
        self._open: dict[Path, Draft] = {}

    def of(self, path: Path, asker: str = "") -> Draft:
        if (real := path.resolve()) not in self._open:
            self._open[real] = Draft(path, asker)
        return self._open[real]

    @property
    def changed(self) -> list[Draft]:
        return [draft for draft in self._open.values() if draft.data != draft.original]

    @property
    def contents(self) -> dict[Path, bytes]:
        return {draft.path: draft.data for draft in self.changed}

    def edits(self) -> list[Edit]:
        return [edit for draft in self.changed for edit in draft.edits()]
