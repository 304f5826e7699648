"""Where a project's main code uses the names of other packages, inside functions too."""

import ast
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cudalock.project.code.files import stamps
from cudalock.project.code.imported import read_project
from cudalock.pysource.modules import dotted, statements
from cudalock.pysource.scripts import Unreadable, read_statements


class Reference(NamedTuple):
    name: str
    """It is the full dotted name, whatever it was imported as."""
    keywords: frozenset[str] | None
    """These are the call's. It is None where the name is not called."""
    place: str
    """It is the file, and in a script the line."""


def references(root: Path, names: Collection[str]) -> tuple[Reference, ...]:
    """Returns the uses of those names, the foremost file's first."""
    return _references(root.absolute(), frozenset(names), tuple(stamps(root)))


@lru_cache(maxsize=8)  # Each fix that is tried asks again.
def _references(root: Path, names: frozenset[str], _: object) -> tuple[Reference, ...]:
    found: list[Reference] = []
    for path in read_project(root).main:
        with suppress(Unreadable):
            found += _in_file(read_statements(root / path).tree, path, names)
    return tuple(found)


def _in_file(tree: ast.Module, path: str, names: frozenset[str]) -> Iterator[Reference]:
    tops = {name.partition(".")[0] for name in names}
    aliases = {alias: full for alias, full in _imports(tree) if full.partition(".")[0] in tops}
    nodes = list(ast.walk(tree)) if aliases else []
    calls = {node.func: node.keywords for node in nodes if isinstance(node, ast.Call)}
    uses = (n for n in nodes if isinstance(n, ast.Name | ast.Attribute))
    for node in sorted(uses, key=lambda node: node.lineno):
        head, dot, rest = (dotted(node) or "").partition(".")
        if head not in aliases or not isinstance(node.ctx, ast.Load):
            continue
        if (name := aliases[head] + dot + rest) in names:
            keywords = frozenset(k.arg for k in calls[node] if k.arg) if node in calls else None
            # A notebook's lines are counted in each cell.
            yield Reference(name, keywords, path + f":{node.lineno}" * path.endswith(".py"))


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yields each name that an absolute import binds, with the dotted name that it stands for."""
    for node in statements(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                yield (each.asname, each.name) if each.asname else (top, top)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((n.asname or n.name, f"{node.module}.{n.name}") for n in node.names)
