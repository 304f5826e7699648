"""What the readers of every ecosystem's files share."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from packaging.specifiers import SpecifierSet

from cudalock.errors import BadInput
from cudalock.files import MAX_TOML_BYTES, read_start, read_toml
from cudalock.project.collected import MAX_FILE_BYTES, Line
from cudalock.project.editing.draft import Draft, Drafts

if TYPE_CHECKING:
    from cudalock.project.editing.toml import Toml
    from cudalock.project.manifests.markup import Element

SYSTEMS = ("linux", "windows", "macos")
MAX_FILES = 500
"""Of one solution or workspace."""


class Unreadable(BadInput):
    def __init__(self, path: Path, error: BadInput) -> None:
        super().__init__(str(error), hints=error.hints)
        self.path = path


class Reference(NamedTuple):
    """A wrapper that a project uses. Any change to its files makes it stale."""

    name: str
    versions: str
    """What follows the name in a requirement."""
    where: str
    move: Callable[[SpecifierSet], None] | None = None
    """It makes the project's tool take a release of those."""
    remove: Callable[[], None] | None = None

    @property
    def line(self) -> Line:
        return Line(self.name + self.versions, self.where)


class Layout(NamedTuple):
    """The files of a folder's project. Finding them raises nothing."""

    projects: Sequence[Path]
    fallbacks: Sequence[Path] = ()
    """These count only if none of the projects names a wrapper."""
    shared: Sequence[Path] = ()
    """The others that a wrapper's name may be in."""


@dataclass
class Reading:
    """The open files, and what there is to say about them. Methods raise `Unreadable`."""

    drafts: Drafts = field(default_factory=Drafts)
    system: str = ""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        own = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
        self.system = self.system or own

    def draft(self, path: Path, limit: int = MAX_FILE_BYTES) -> Draft:
        with _blaming(path):
            return self.drafts.of(path, limit=limit)

    def toml(self, path: Path) -> "Toml":
        from cudalock.project.editing.toml import Toml

        with _blaming(path):
            read_toml(path)  # It says best what is wrong with a file.
        return Toml(self.draft(path, MAX_TOML_BYTES))

    def xml(self, path: Path) -> "Element":
        from cudalock.project.manifests.markup import parse_xml

        draft = self.draft(path)
        with _blaming(path):
            return parse_xml(draft)


class Ecosystem(Protocol):
    """The module that reads one ecosystem's files."""

    def layout(self, tops: Sequence[Path]) -> Layout:
        """`tops` are its files in one folder."""

    def references(self, path: Path, reading: Reading) -> Iterable[Reference]:
        """Raises `BadInput`."""


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise Unreadable(path, error) from error


def contents(path: Path) -> bytes:
    """Returns a file's start, in which ASCII reads the same whatever the encoding, or nothing."""
    with suppress(OSError, ValueError):
        return read_start(path, MAX_TOML_BYTES).replace(b"\0", b"") if path.is_file() else b""
    return b""


def has_words(path: Path, pattern: bytes) -> bool:
    return bool(re.search(pattern, contents(path)))


def beside(file: Path, relative: str) -> Path:
    """Returns the path that a file names, with either kind of slash."""
    return Path(os.path.normpath(file.parent / relative.strip().replace("\\", "/")))


def upwards(folder: Path) -> list[Path]:
    """Returns a folder and those above it, as relative paths if it is one."""
    count = len(Path(os.path.abspath(folder)).parts)
    return [Path(os.path.normpath(folder / ("../" * depth))) for depth in range(count)]


def reachable(starts: Iterable[Path], following: Callable[[Path], Iterable[Path]]) -> list[Path]:
    """Returns the files that some lead to, with themselves. One that is damaged leads nowhere."""
    found: dict[str, Path] = {}
    pending = list(starts)
    while pending and len(found) < MAX_FILES:
        path = pending.pop(0)
        if os.path.isfile(path) and (real := os.path.realpath(path)) not in found:
            found[real] = path
            with suppress(BadInput):
                pending += following(path)
    return list(found.values())
