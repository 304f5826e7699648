"""Where a project's main code uses the names of other packages, inside functions too."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cudalock.files import read_start
from cudalock.project.code.files import stamps
from cudalock.project.code.imported import read_project
from cudalock.pysource.scripts import Unreadable, read_statements
from cudalock.pysource.uses import mentions

_IMPORT = re.compile(r"(?m)^[ \t]*+(?:import|from) ++(\w[\w., ]*+)")
_MAX_BYTES = 1 << 20


class Reference(NamedTuple):
    name: str
    """The full dotted name, whatever it was imported as."""
    keywords: frozenset[str] | None
    """The call's keywords, or None where the name is not called."""
    place: str
    """The file, and in a script the line."""


def imported_anywhere(root: Path) -> set[str]:
    """Returns the modules that its main code imports, if only in a function or under a guard."""
    code = read_project(root)
    texts = (read_start(root / path, _MAX_BYTES).decode(errors="replace") for path in code.main)
    lines = (line for text in texts for line in _IMPORT.findall(text))
    found = {word for line in lines for part in line.split(",") for word in part.split()[:1]}
    return found | {each.name for each in code.imports}


def references(root: Path, names: Collection[str]) -> tuple[Reference, ...]:
    """Returns the uses of those names, the foremost file's first.

    The files are parsed again, since `read_project` drops the bodies of most functions.
    """
    return _references(root.absolute(), frozenset(names), tuple(stamps(root)))


@lru_cache(maxsize=8)  # Each fix that is tried asks again.
def _references(root: Path, names: frozenset[str], _: object) -> tuple[Reference, ...]:
    found: list[Reference] = []
    spelled = [name.encode().split(b".") for name in names]
    for path in read_project(root).main:
        with suppress(Unreadable, OSError):
            text = (root / path).read_bytes()
            if not any(all(part in text for part in parts) for parts in spelled):
                continue
            for name, line, call in mentions(read_statements(root / path).tree, names):
                keywords = frozenset(k.arg for k in call.keywords if k.arg) if call else None
                # A notebook's lines are counted in each cell.
                found.append(Reference(name, keywords, path + f":{line}" * path.endswith(".py")))
    return tuple(found)
