"""XML with the place of each value, which ElementTree does not keep."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from cudalock.errors import BadInput
from cudalock.files import oddity_in
from cudalock.project.editing.draft import Draft
from cudalock.project.manifests.values import Value

MAX_DEPTH = 100
_ATTRIBUTE = re.compile(r"""\s*([^\s=>]+)\s*=\s*("[^"]*"|'[^']*')""")
_TAG = re.compile(r"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")


@dataclass
class Element:
    """Names are in lower case, since MSBuild and NuGet take most in any."""

    draft: Draft
    name: str
    """Its tag as it is written."""
    attributes: dict[str, str]
    start: int
    closing: int = 0
    """Where its end tag starts, or with none where it ends."""
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    @property
    def tag(self) -> str:
        return self.name.rpartition(":")[2].lower()

    @property
    def where(self) -> str:
        return self.draft.at(self.start).where

    def all(self, path: str) -> Iterator["Element"]:
        """Yields the elements at a path such as `dependencies/dependency`, where `*` is any."""
        first, _, rest = path.lower().partition("/")
        for child in self.children:
            if first in (child.tag, "*"):
                yield from child.all(rest) if rest else [child]

    def get(self, path: str) -> str:
        return next((each.text.strip() for each in self.all(path)), "")

    def child(self, path: str) -> Value | None:
        return next((each.value for each in self.all(path)), None)

    @property
    def value(self) -> Value:
        text, start = self.text.strip(), self._end_of_tag(self.start)
        raw = self.draft.text[start : self.closing]
        found = re.sub(r"(?s)<!--.*?-->", lambda comment: " " * len(comment[0]), raw).find(text)
        if found < 0:
            return Value(text, self.draft, start, self.closing)
        return Value(text, self.draft, start + found, start + found + len(text))

    def attribute(self, name: str) -> Value | None:
        position = self.start + 1 + len(self.name)
        while found := _ATTRIBUTE.match(self.draft.text, position):
            if found[1].lower() == name:
                text = self.attributes[name].strip()
                return Value(text, self.draft, found.start(2) + 1, found.end(2) - 1)
            position = found.end()
        return None

    def remove(self) -> None:
        draft, end = self.draft, self._end_of_tag(self.start)
        end = end if draft.text[end - 2] == "/" else self._end_of_tag(self.closing)
        if (draft.before(self.start) + draft.text[end : draft.line_end(end)]).strip():
            draft.splice(self.start, end)
        else:
            draft.remove_lines(self.start, end)

    def _end_of_tag(self, start: int) -> int:
        found = _TAG.match(self.draft.text, start)
        assert found
        return found.end()


def parse_xml(draft: Draft) -> Element:
    """Returns the root. Raises `BadInput`, also for any entity of the file's own."""
    # A byte of another encoding becomes one character, so that every place stays.
    data = draft.text.encode(errors="replace")
    parser = expat.ParserCreate("utf-8")
    open_ones = [Element(draft, "", {}, 0)]
    last = [0, 0]

    def place() -> int:
        index = parser.CurrentByteIndex
        last[:] = index, last[1] + len(data[last[0] : index].decode())
        return last[1]

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(open_ones) > MAX_DEPTH:
            raise BadInput(f"{draft.path} is nested deeper than the limit of {MAX_DEPTH}")
        element = Element(draft, name, {k.lower(): v for k, v in attributes.items()}, place())
        open_ones[-1].children.append(element)
        open_ones.append(element)

    def end(_: str) -> None:
        open_ones.pop().closing = place()

    def text(more: str) -> None:
        if not open_ones[-1].children:
            open_ones[-1].text += more

    def refuse(*_: object) -> None:
        raise BadInput(f"{draft.path} declares an XML entity, which cudalock does not expand")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, refuse
    parser.buffer_text = True
    parser.UseForeignDTD(True)  # Maven knows HTML's entities, as in a developer's name.
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        line = "".join(re.split(r"\r\n?|\n", draft.text)[error.lineno - 1 : error.lineno])
        raise BadInput(f"{draft.path} is not valid XML: {error}{oddity_in(line)}") from error
    return open_ones[0].children[0]
