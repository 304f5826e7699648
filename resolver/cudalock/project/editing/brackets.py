"""A list between brackets, as TOML and YAML write one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cudalock.project.editing.draft import Draft

_COMMA = re.compile(r"(?:\s|#[^\r\n]*+)*+,")
_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(#[^\r\n]*)?[\r\n]")
_SEPARATOR = re.compile(r"[ \t]*,?[ \t]*")


@dataclass(frozen=True)
class Brackets:
    """A change keeps to the list's own layout, and to whether its last item has a comma."""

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
        """Where it ends, or 0."""
        found = _COMMA.match(self.draft.text, end)
        return found.end() if found else 0

    def _has_own_line(self, start: int, end: int) -> bool:
        is_first = not self.draft.before(start).strip()
        return is_first and bool(_REST_OF_LINE.match(self.draft.text, end))
