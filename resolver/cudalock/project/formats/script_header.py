"""A script's own requirements: https://peps.python.org/pep-0723/."""

import tomllib
from itertools import dropwhile, takewhile
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.errors import BadInput
from cudalock.net.layers import Layer
from cudalock.project.collected import Collected, Line, read_text
from cudalock.project.tools.tables import Table

_START, _END = "# /// script", "# ///"


def has_header(path: Path) -> bool:
    try:
        return _START in map(str.rstrip, read_text(path).splitlines())
    except BadInput:
        return False


def read_header(path: Path, collected: Collected) -> None:
    """Raises `BadInput`."""
    lines = dropwhile(_START.__ne__, map(str.rstrip, read_text(path).splitlines()))
    comments = list(takewhile(lambda line: line == "#" or line.startswith("# "), lines))
    if _END not in comments:
        raise BadInput(f"{path} has no header from `{_START}` to `{_END}`")
    end = max(number for number, line in enumerate(comments) if line == _END)
    try:
        table = Table(tomllib.loads("\n".join(x[2:] for x in comments[1:end])), f"{path}: ")
        collected.pythons &= SpecifierSet(table.text("requires-python"))
    except (tomllib.TOMLDecodeError, InvalidSpecifier) as error:
        raise BadInput(f"{path} has a header that is not valid: {error}") from error
    # uv's settings there may send a name to another place, where the index's would be a namesake.
    uv = table.table("tool", "uv")
    if key := next((key for key in uv.values if key != "exclude-newer"), None):
        raise uv.unhonoured(key, "move the requirements and that setting to a pyproject.toml")
    collected.layers += [Layer(cutoff=uv.text("exclude-newer"))] if uv else []
    collected.requirements += (Line(text, str(path)) for text in table.texts("dependencies"))
