"""Changing conda's `environment.yml`. It needs the conda extra.

The text is spliced at the positions of YAML's nodes. A round trip through ruamel.yaml would indent
the whole file one way, and drop its `---` and its CRLFs.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import yaml

from cudalock.model.ecosystems import CONDA, is_conda
from cudalock.project.collected import Choice, Line
from cudalock.project.editing.draft import Brackets, Draft, Drafts, Entry
from cudalock.project.editing.requirements import for_pip, of_line


class EnvironmentEditor:
    """The `Editor` of a valid `environment.yml`. A package with no prefix is pip's."""

    def __init__(self, path: Path, drafts: Drafts) -> None:
        self._draft, self._drafts = drafts.of(path), drafts

    def entries(self) -> Iterator[Entry]:
        draft, listed, seen = self._draft, self._dependencies(), set[Draft]()

        def entry(text: str, node: yaml.Node, within: yaml.Node, index: int) -> Entry:
            line = draft.at(node.start_mark.index, text)
            replace = partial(self._replace, node, within)
            return Entry(line, None, replace, partial(self._remove, within, index))

        for index, item in enumerate(_items(listed)):
            for key, value in _pairs(item) or [("", item)]:
                if key != "pip" and value.value:
                    yield entry(CONDA + value.value.strip(), value, listed, index)
                own = _items(value)
                for inner, node in enumerate(own):
                    line = draft.at(node.start_mark.index, node.value.strip())
                    text, included = of_line(line, draft.path.parent, self._drafts, seen)
                    yield from included
                    if text:  # conda cannot read a `pip:` that has nothing under it.
                        found = entry(text, node, value, inner)
                        whole = partial(self._remove, listed, index)
                        is_kept = own[1:] or (_is_flow(value) and not _is_flow(listed))
                        yield found if is_kept else found._replace(remove=whole)

    def add(self, text: str, section: Choice | None) -> None:
        listed = self._dependencies()
        items = _items(listed)
        pips = [value for item in items for key, value in _pairs(item) if key == "pip"]
        if is_conda(text):
            plain = [item for item in items if isinstance(item, yaml.ScalarNode)]
            self._append(listed, _scalar(text, listed), plain)
        elif pips:
            self._append(pips[-1], _scalar(text, pips[-1]), _items(pips[-1]))
        elif _is_flow(listed):
            self._append(listed, f"{{pip: [{_scalar(text, listed)}]}}", items)
        else:
            self._append(
                listed, f"pip:\n{self._indent(listed)}    - {_scalar(text, listed)}", items
            )

    def _dependencies(self) -> yaml.Node:
        # The reader has one character for each byte that is not UTF-8, too.
        text = re.sub("[\ud800-\udfff]", "\ufffd", self._draft.text)
        try:
            return dict(_pairs(yaml.compose(text, yaml.SafeLoader)))["dependencies"]
        except (yaml.YAMLError, KeyError) as error:
            problem = "its layout is one that cudalock cannot change"
            raise Line("", str(self._draft.path)).error(problem, "edit it yourself") from error

    def _append(self, listed: yaml.Node, text: str, after: Sequence[yaml.Node]) -> None:
        draft = self._draft
        if _is_flow(listed):
            self._brackets(listed).append(text)
            return
        if _items(listed) and not after:
            place = draft.line_start(listed.start_mark.index)
        else:
            place = draft.line_end(_end(after[-1] if after else listed))
        draft.splice(place, place, f"{self._indent(listed)}- {text}\n")

    def _indent(self, listed: yaml.Node) -> str:
        """Returns the indentation of a list's items, or what it would be if it had any."""
        before = self._draft.before(listed.start_mark.index)
        if items := _items(listed):
            return self._draft.before(items[0].start_mark.index).partition("-")[0]
        return " " * (len(before) - len(before.lstrip("- ")) + 2)

    def _replace(self, node: yaml.Node, within: yaml.Node, text: str) -> None:
        self._draft.splice(node.start_mark.index, node.end_mark.index, _scalar(text, within))

    def _remove(self, listed: yaml.Node, index: int) -> None:
        if _is_flow(listed):
            self._brackets(listed).remove(index)
        else:
            self._draft.remove_lines(
                listed.value[index].start_mark.index, _end(listed.value[index])
            )

    def _brackets(self, node: yaml.Node) -> Brackets:
        items = [(each.start_mark.index, _end(each)) for each in node.value]
        return Brackets(self._draft, node.start_mark.index, node.end_mark.index, items)


def _items(node: yaml.Node) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _pairs(node: yaml.Node | None) -> list[tuple[str, yaml.Node]]:
    return [(k.value, v) for k, v in node.value] if isinstance(node, yaml.MappingNode) else []


def _is_flow(node: yaml.Node) -> bool:
    return isinstance(node, yaml.CollectionNode) and bool(node.flow_style)


def _end(node: yaml.Node) -> int:
    """Returns where a node's last word ends. A block's own end is past the comments after it."""
    inner = [*_items(node), *(value for _, value in _pairs(node))]
    return _end(inner[-1]) if inner and not _is_flow(node) else int(node.end_mark.index)


def _scalar(text: str, within: yaml.Node) -> str:
    text = for_pip(text.removeprefix(CONDA))
    with suppress(yaml.YAMLError):
        if yaml.load(f"[{text}]" if _is_flow(within) else f"- {text}", yaml.BaseLoader) == [text]:
            return text
    return json.dumps(text, ensure_ascii=False)
