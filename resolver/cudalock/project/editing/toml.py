"""Where each value of a TOML file is, and changes that touch nothing around it.

tomlkit cannot do this. It keeps no positions, ends the lines that it adds with LF whatever the file
has, and leaves a comma or a blank line behind when what it added is removed again.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import tomlkit
from packaging.utils import canonicalize_name

from cudalock.files import parse_toml
from cudalock.paths import relative
from cudalock.project.collected import Line
from cudalock.project.editing.draft import Brackets, Draft
from cudalock.urls import local_path

Keys = tuple[str | int, ...]

_SIMPLE = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_PART = re.compile(rf"[\w-]+|{_SIMPLE}")
_KEY = re.compile(rf"(?:{_PART.pattern})(?:[ \t]*\.[ \t]*(?:{_PART.pattern}))*")
_MULTILINE = r""""{3}(?:[^\\]|\\.)*?"{3,5}|'{3}.*?'{3,5}"""
_BARE = r"[^\s,\]}#]+(?: \d[^\s,\]}#]*)?"  # A date and its time may have a space between.
_SCALAR = re.compile(f"{_MULTILINE}|{_SIMPLE}|{_BARE}", re.DOTALL)
_GAP = re.compile(r"(?:[\s,=]|#[^\r\n]*)*+")


class _Node(NamedTuple):
    keys: Keys
    kind: Literal["header", "line", "item"]
    """How it is written. An item is between brackets or braces."""
    within: Keys
    """The table or list that it is written in."""
    start: int
    value: int
    end: int


class _Scanner:
    """A finder of the nodes in text that is known to be valid TOML."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.nodes: list[_Node] = []
        table: Keys = ()
        lengths = Counter[Keys]()
        while self._next():
            if text[start := self._at] != "[":
                self._value(table, "line")
                continue
            is_list = text.startswith("[[", start)
            self._at += 1 + is_list
            *above, last = self._key()
            table = ()
            for key in above:
                table = (*table, key)
                table += (lengths[table] - 1,) if lengths[table] else ()
            table = (*table, last)
            if is_list:
                lengths[table] += 1
                table = (*table, lengths[table] - 1)
            self._at = text.index("]", self._at) + 1 + is_list
            self.nodes.append(_Node(table, "header", (), start, self._at, self._at))

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        assert found
        self._at = found.end()
        return found[0]

    def _next(self) -> str:
        self._take(_GAP)
        return self._text[self._at : self._at + 1]

    def _key(self) -> Keys:
        self._next()
        return tuple(next(iter(tomllib.loads(f"{p}=0"))) for p in _PART.findall(self._take(_KEY)))

    def _value(self, within: Keys, kind: Literal["line", "item"], index: int | None = None) -> None:
        start = self._at
        keys = (*within, *(self._key() if index is None else [index]))
        opening, value, count = self._next(), self._at, 0
        if opening in "[{":
            self._at += 1
            while self._next() not in "]}":
                self._value(keys, "item", count if opening == "[" else None)
                count += 1
            self._at += 1
        else:
            self._take(_SCALAR)
        self.nodes.append(_Node(keys, kind, within, start, value, self._at))


class Toml:
    """The draft of a valid TOML file, changed by its keys. Methods raise `BadInput`."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._scanned: tuple[str, list[_Node]] = "", []

    @property
    def values(self) -> Mapping[str, Any]:
        try:
            return parse_toml(self.draft.text)
        except ValueError as error:
            problem = "its layout is one that cudalock cannot change"
            raise Line("", str(self.draft.path)).error(problem, "edit it yourself") from error

    def get(self, *keys: str | int) -> Any:
        found: Any = self.values
        for key in keys:
            if isinstance(key, int) and isinstance(found, list):
                found = found[key]
            else:
                found = found.get(key) if isinstance(found, dict) else None
        return found

    def spelled(self, table: Keys, name: str) -> Keys:
        """Returns the keys of a package, extra or group, however the file spells its name."""
        wanted = canonicalize_name(name)
        own = (key for key in self.get(*table) or () if canonicalize_name(key) == wanted)
        return (*table, next(own, name))

    def path_to(self, url: str) -> str:
        """Returns the path of a `file:` URL from this file's folder."""
        return relative(local_path(url) or "", self.draft.path.parent).as_posix()

    def line(self, keys: Keys, text: str) -> Line:
        return self.draft.at(min(node.start for node in self._beneath(keys)), text)

    def set(self, keys: Keys, value: object) -> None:
        if (node := self._node(keys)) and node.kind != "header":
            self.draft.splice(node.value, node.end, _written(value, self.draft.text[node.value]))
            return
        if self._beneath(keys):
            self.remove(keys)
        self._insert(keys, _written(value))

    def append(self, keys: Keys, text: str) -> None:
        """Adds an item to a list. A new list gets no final comma, by which `is_made` knows it."""
        if not (node := self._node(keys)):
            self._insert(keys, f"[\n    {_written(text)}\n]")
        elif not isinstance(self.get(*keys), list):
            raise self.line(keys, "").error(f"{keys[-1]} must be a list")
        else:
            items = (brackets := self._brackets(node)).items
            brackets.append(_written(text, self.draft.text[items[-1][0]] if items else ""))

    def is_made(self, keys: Keys) -> bool:
        """Whether a list has one item, and is just as `append` would have made it."""
        node, items = self._node(keys), self.get(*keys)
        made = f"[\n    {_written(items[0])}\n]".replace("\n", self.draft.newline)
        return bool(node and self.draft.text[node.value : node.end] == made)

    def remove(self, keys: Keys) -> None:
        """Removes a value, and a table that this empties if it is where `set` would put one."""
        draft = self.draft
        for _ in self._outermost(keys):  # Each removal moves the rest.
            node = self._outermost(keys)[-1]
            if node.kind != "item":
                draft.remove_lines(node.start, node.end)
            elif parent := self._node(node.within):
                brackets = self._brackets(parent)
                brackets.remove(brackets.items.index((node.start, node.end)))
        if (header := self._node(keys[:-1])) and header.kind == "header":
            made = self._header(keys[:-1]).replace("\n", draft.newline)
            if draft.text.endswith(draft.newline + made):
                draft.splice(len(draft.text) - len(made), len(draft.text))
            elif (rest := draft.text[draft.line_end(header.end) :]) and not rest.strip():
                draft.splice(
                    draft.line_start(len(draft.text) - len(draft.newline)), len(draft.text)
                )

    def _outermost(self, keys: Keys) -> list[_Node]:
        """Returns the lines or items that define a value."""
        found = self._beneath(keys)
        return [node for node in found if node.kind != "item" or len(node.within) < len(keys)]

    def _insert(self, keys: Keys, value: str) -> None:
        draft, table = self.draft, keys[:-1]

        def pair(within: Keys) -> str:
            return f"{_dotted(keys[len(within) :])} = {value}"

        for depth in range(len(table), 0, -1):
            if (node := self._node(table[:depth])) and node.kind != "header":
                if draft.text[node.value] != "{":
                    raise self.line(node.keys, "").error(f"{node.keys[-1]} must be a table")
                self._brackets(node).append(re.sub(r"\n *", "", pair(node.keys)))
                return
        lines = (node for node in self._beneath(table) if node.kind == "line")
        siblings = [node for node in lines if len(node.within) <= len(table)]
        if last := siblings[-1] if siblings else self._node(table):
            place, indent = draft.line_end(last.end), draft.before(last.start)
            # By a blank line, `remove` tells an empty table that ended the file from one we made.
            blank = "\n" * (not siblings and not draft.text[place:].strip())
            draft.splice(
                place, place, f"{indent}{pair(last.within if siblings else table)}\n{blank}"
            )
        else:
            draft.splice(len(draft.text), len(draft.text), f"{self._header(table)}{pair(table)}\n")

    def _header(self, table: Keys) -> str:
        return f"\n[{_dotted(table)}]\n"

    @property
    def _nodes(self) -> list[_Node]:
        if self._scanned[0] != self.draft.text:
            self._scanned = self.draft.text, _Scanner(self.draft.text).nodes if self.values else []
        return self._scanned[1]

    def _node(self, keys: Keys) -> _Node | None:
        return next((node for node in self._nodes if node.keys == keys), None)

    def _beneath(self, keys: Keys) -> list[_Node]:
        return [node for node in self._nodes if node.keys[: len(keys)] == keys]

    def _brackets(self, node: _Node) -> Brackets:
        items = [(each.start, each.end) for each in self._nodes if each.within == node.keys]
        return Brackets(self.draft, node.value, node.end, items)


def _dotted(keys: Keys) -> str:
    return ".".join(tomlkit.key(str(key)).as_string() for key in keys)


def _written(value: object, quote: str = "") -> str:
    """Returns a value as one line of TOML. A string takes its neighbour's quotes, if it can."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_written(each)}' for key, each in value.items())} }}"
    if isinstance(value, str) and "'" not in value and (quote == "'" or '"' in value):
        return f"'{value}'"
    return str(tomlkit.item(value).as_string())
