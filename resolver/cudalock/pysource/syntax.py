"""Parsing Python source, and the ways through its syntax tree that all the readers share."""

import ast
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from cudalock.pysource.outline import outline

Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Import = ast.Import | ast.ImportFrom
STAR = "*"

_CLOSED = Scope | ast.Constant
_UNBINDING = Scope | ast.Global | ast.Nonlocal
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")
_BINDING_FIELDS = (*_BLOCKS, "targets", "target", "elts", "names", "items", "optional_vars")
_PARSING = threading.Lock()  # Warning filters are global.


def parsed(source: bytes) -> ast.Module | None:
    """Returns the syntax tree, or None if this interpreter cannot parse the source."""
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def outlined(source: bytes, keeps: Callable[[bytes], object]) -> ast.Module | None:
    """Returns what `parsed` does, which may lack the bodies that `outline` drops."""
    return parsed(outline(source, keeps)) or parsed(source)


def imported_module(node: ast.ImportFrom, path: str, module: str) -> str:
    """Returns the absolute name after `from`, in the given module and its file."""
    if not node.level:
        return node.module or ""
    parts = module.split(".")
    base = parts[: len(parts) - node.level + path.endswith(("/__init__.py", "/__init__.pyi"))]
    return ".".join([*base, *filter(None, [node.module])])


def imported_names(node: Import, path: str = "", module: str = "") -> Iterator[tuple[str, str]]:
    """Yields each name that an import binds, with the dotted name that it stands for.

    `STAR` stands for the module that it is from. A relative import needs its own file and module.
    """
    base = imported_module(node, path, module) if isinstance(node, ast.ImportFrom) else None
    for alias in node.names:
        if base is not None:
            yield alias.asname or alias.name, base if alias.name == STAR else f"{base}.{alias.name}"
        elif alias.asname:
            yield alias.asname, alias.name
        else:
            top = alias.name.partition(".")[0]
            yield top, top


def top_level(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields every node outside functions and classes, and those themselves."""
    pending = list(body)
    for node in pending:
        yield node
        if not isinstance(node, _CLOSED):
            pending += ast.iter_child_nodes(node)


def bindings(body: Iterable[ast.AST], *, at_run_time: bool = False) -> Iterator[ast.AST]:
    """Yields as `top_level` does, but quickly: its only expressions are statements' targets."""
    pending = list(body)
    for node in pending:
        yield node
        if at_run_time and isinstance(node, ast.If) and is_type_checking(node.test):
            pending += node.orelse
        elif isinstance(node, ast.Starred):
            pending.append(node.value)
        elif not isinstance(node, _UNBINDING):
            for field in _among(node._fields, _BINDING_FIELDS):
                value = getattr(node, field)
                pending += value if isinstance(value, list) else filter(None, [value])


def statements(tree: ast.Module | ast.ClassDef) -> Iterator[ast.stmt]:
    """Yields every statement, in functions too, several times quicker than `ast.walk`."""
    pending: list[ast.AST] = list(tree.body)
    for node in pending:
        if isinstance(node, ast.stmt):
            yield node
        for block in _among(node._fields, _BLOCKS):
            pending += getattr(node, block)


@cache
def _among(own: tuple[str, ...], fields: tuple[str, ...]) -> list[str]:
    return [field for field in own if field in fields]


def is_type_checking(test: ast.expr) -> bool:
    return (dotted(test) or "").endswith("TYPE_CHECKING")


def dotted(node: ast.AST) -> str | None:
    """Returns `a.b.c` for that expression, and None for any other kind."""
    rest = ""
    while isinstance(node, ast.Attribute):
        rest, node = f".{node.attr}{rest}", node.value
    return node.id + rest if isinstance(node, ast.Name) else None
