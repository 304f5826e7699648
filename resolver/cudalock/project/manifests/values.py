"""A version in a file, with the place where it is written."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cudalock.project.collected import Line
from cudalock.project.editing.draft import Draft


class Value(NamedTuple):
    """Some text, and the place to change for it to be another."""

    text: str
    draft: Draft
    start: int
    end: int

    @property
    def line(self) -> Line:
        return self.draft.at(self.start, self.text)

    def is_like(self, other: "Value") -> bool:
        return self.text.strip("[]") == other.text.strip("[]")

    def set(self, version: str) -> None:
        """Writes a version there, between brackets if a single one was."""
        is_exact = re.fullmatch(r"\[[^,]*\]", self.draft.text[self.start : self.end])
        self.draft.splice(self.start, self.end, f"[{version}]" if is_exact else version)


def set_together(changes: Iterable[tuple[Value, str]]) -> None:
    """Several values may have one place, for which the first stands."""
    places = {(id(value.draft), value.start): (value, new) for value, new in [*changes][::-1]}
    for _, (value, new) in sorted(places.items(), reverse=True):
        value.set(new)
