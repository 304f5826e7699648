"""Changing a requirements file, and those that it includes."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

from cudalock.project.collected import EDITABLE, Choice, Collected, Line, editable
from cudalock.project.editing.draft import Draft, Drafts, Entry
from cudalock.project.formats.remarks import is_remark
from cudalock.project.formats.requirements_file import (
    COMMENT,
    as_requirement,
    joined,
    split_options,
    uncommented,
)


class RequirementsEditor:
    def __init__(self, path: Path, drafts: Drafts) -> None:
        self._draft, self._drafts = drafts.of(path), drafts

    def entries(self) -> Iterator[Entry]:
        return _entries(self._draft, self._drafts, {self._draft})

    def add(self, text: str, section: Choice | None) -> None:
        draft = self._draft
        if draft.text.rstrip("\r\n").endswith("\\"):
            raise draft.at(len(draft.text) - 1).error("the last line ends in a backslash")
        draft.splice(len(draft.text), len(draft.text), f"{for_pip(text)}\n")


def for_pip(text: str) -> str:
    if not text.startswith(EDITABLE):
        return text
    place = text.removeprefix(EDITABLE)
    return f'-e "{place}"' if " " in place else f"-e {place}"


def of_line(line: Line, folder: Path, drafts: Drafts, seen: set[Draft]) -> tuple[str, list[Entry]]:
    """Returns a line's own requirement, if any, and the entries of the files that it includes."""
    if is_remark(uncommented(line)):
        return "", []
    text, options = split_options(line)
    included: list[Entry] = []
    for name in options.requirement:
        if (draft := drafts.of(folder / name, line.where)) not in seen:
            seen.add(draft)
            included += _entries(draft, drafts, seen)
    if options.editable:
        return editable(options.editable), included
    return as_requirement(line._replace(text=text), Collected()), included


def _entries(draft: Draft, drafts: Drafts, seen: set[Draft]) -> Iterator[Entry]:
    texts, number = draft.text.splitlines(), 0
    starts = [0, *accumulate(map(len, draft.text.splitlines(keepends=True)))]
    for line, count in joined(Line(each, f"{draft.path}:{n}") for n, each in enumerate(texts, 1)):
        first, number = number, number + count
        text, included = of_line(line, draft.path.parent, drafts, seen)
        yield from included
        if text:
            start, last = starts[first], texts[number - 1]
            comment = COMMENT.search(last)
            end = starts[number - 1] + len(last[: comment and comment.start()].rstrip())
            indent = len(texts[first]) - len(texts[first].lstrip())
            replace = partial(_replace, draft, start + indent, end)
            remove = partial(draft.splice, start, starts[number])
            yield Entry(line._replace(text=text), None, replace, remove)


def _replace(draft: Draft, start: int, end: int, text: str) -> None:
    """Replaces a requirement and its hashes, which are those of another release."""
    draft.splice(start, end, for_pip(text))
