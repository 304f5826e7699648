"""A table in another tool's settings, whose mistakes are reported with its file."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.net.pip_config import is_on

Applies = Callable[[Marker], bool]
_ROOT = re.compile(r"file:///?\$\{PROJECT_ROOT\}|\{root:uri\}")


@dataclass(frozen=True)
class Table:
    """Methods raise `BadInput`. A key that is absent is empty."""

    values: Mapping[str, Any]
    where: str = ""
    folder: Path = Path()
    """What its paths are from."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Empty if there is no such file."""
        return cls(read_toml(path) if path.is_file() else {}, f"{path}: ", path.parent)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, key: str, problem: str, *hints: str) -> BadInput:
        return BadInput(f"{self.where}{key} {problem}", hints=hints)

    def unhonoured(self, key: str, *hints: str) -> BadInput:
        return self.error(key, "is a setting that cudalock cannot honour", *hints)

    def table(self, *keys: str) -> Self:
        if not keys:
            return self
        if not isinstance(values := self.values.get(keys[0], {}), dict):
            raise self.error(keys[0], "must be a table")
        return type(self)(values, f"{self.where}{keys[0]}.", self.folder).table(*keys[1:])

    def split(self, key: str) -> list[Self]:
        """Return a table for each entry of a list, which has that entry as the key's value."""
        value = self.values.get(key, [])
        each = value if isinstance(value, list) else [value]
        return [type(self)({key: entry}, self.where, self.folder) for entry in each]

    def tables(self, key: str) -> list[Self]:
        """For one table, or a list of them."""
        return [each.table(key) for each in self.split(key)]

    def text(self, key: str) -> str:
        if isinstance(value := self.values.get(key, ""), dict | list):
            raise self.error(key, "must be a quoted string")
        return str(value).lower() if isinstance(value, bool) else str(value).strip()

    def texts(self, key: str) -> list[str]:
        return [each.text(key) for each in self.split(key)]

    def is_on(self, key: str) -> bool:
        return is_on(self.text(key))

    def place(self, text: str) -> str:
        """A URL, or a path from the current folder."""
        is_url = "://" in text or text.startswith(("${", "~"))
        return text if is_url else str(self.folder / text)

    def with_root(self, text: str) -> str:
        """With PDM's and Hatch's words for the project's folder filled in."""
        return _ROOT.sub(lambda _: self.folder.resolve().as_uri(), text)

    def marker(self, key: str) -> Marker | None:
        try:
            if marker := (Marker(self.text(key)) if self.text(key) else None):
                marker.evaluate()
        except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName) as error:
            raise self.error(key, f"is not a valid marker: {self.text(key)!r}") from error
        return marker

    def check_keys(self, known: Collection[str]) -> None:
        """One that we do not know may change where packages come from."""
        if unknown := [key for key in self.values if key not in known]:
            raise self.unhonoured(unknown[0])


def pyprojects(folder: Path) -> Iterator[Table]:
    """One for the folder and for each above it. Raises `BadInput`.

    As uv does, it passes over a parent's file that is not TOML, such as a template. One that seems
    to have uv's settings may name a private index, so it is not passed over.
    """
    yield Table.read(folder / "pyproject.toml")
    for path in (each / "pyproject.toml" for each in folder.resolve().parents):
        try:
            yield Table.read(path)
        except BadInput:
            if os.access(path, os.R_OK) and b"[tool.uv" in path.read_bytes():
                raise
            yield Table({}, folder=path.parent)
