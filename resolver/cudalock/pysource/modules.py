"""The Python files of a wheel."""

import ast
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate

from cudalock.binary.members import Archive
from cudalock.pysource.outline import outline

MAX_SOURCE_BYTES = 2 << 20
Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_CLOSED = Scope | ast.Constant
_UNBINDING = Scope | ast.Global | ast.Nonlocal
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")
_BINDING_FIELDS = (*_BLOCKS, "targets", "target", "elts", "names", "items", "optional_vars")
_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
_PARSING = threading.Lock()  # Warning filters are global.


def module_paths(paths: Iterable[str]) -> dict[str, str]:
    """The file that Python would load for each dotted name."""
    matches = filter(None, map(_MODULE.fullmatch, paths))
    # A package wins over an extension module, and that over a source file.
    ordered = sorted(
        matches,
        key=lambda m: (m[1].endswith("/__init__"), m[0].endswith(".so"), m[0].endswith(".py")),
    )
    return {m[1].removesuffix("/__init__").replace("/", "."): m[0] for m in ordered}


def read_source(wheel: Archive, path: str) -> bytes | None:
    """None for a file that is too large."""
    if wheel.size(path) > MAX_SOURCE_BYTES:
        return None
    with wheel.open(path) as member:
        return member.read(MAX_SOURCE_BYTES)  # Its stated size may be false.


def parse(wheel: Archive, path: str) -> ast.Module | None:
    """None for a file that is too large, or that this interpreter cannot parse."""
    source = read_source(wheel, path)
    return None if source is None else parsed(source)


def parsed(source: bytes) -> ast.Module | None:
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def outlined(source: bytes, keeps: Callable[[bytes], object]) -> ast.Module | None:
    """As `parsed`, but it may lack the bodies that `outline` drops."""
    return parsed(outline(source, keeps)) or parsed(source)


def imported_module(node: ast.ImportFrom, path: str, module: str) -> str:
    """The absolute name after `from`, in the given module and its file."""
    if not node.level:
        return node.module or ""
    parts = module.split(".")
    base = parts[: len(parts) - node.level + path.endswith(("/__init__.py", "/__init__.pyi"))]
    return ".".join([*base, *filter(None, [node.module])])


def top_level(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node outside functions and classes, and those themselves."""
    pending = list(body)
    for node in pending:
        yield node
        if not isinstance(node, _CLOSED):
            pending += ast.iter_child_nodes(node)


def bindings(body: Iterable[ast.AST], *, at_run_time: bool = False) -> Iterator[ast.AST]:
    """As `top_level`, with no expressions but the targets of statements, which is much quicker."""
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
    """All of them, in functions too. It is several times quicker than visiting every node."""
    pending: list[ast.AST] = list(tree.body)
    for node in pending:
        if isinstance(node, ast.stmt):
            yield node
        for block in _among(node._fields, _BLOCKS):
            pending += getattr(node, block)


@cache
def _among(own: tuple[str, ...], fields: tuple[str, ...]) -> list[str]:
    return [field for field in own if field in fields]


def prefixes(name: str) -> Iterable[str]:
    """`a`, `a.b` and `a.b.c` for the last."""
    return accumulate(name.split("."), "{}.{}".format)


def is_type_checking(test: ast.expr) -> bool:
    return (dotted(test) or "").endswith("TYPE_CHECKING")


def dotted(node: ast.AST) -> str | None:
    """`a.b.c` for that expression, and None for any other kind."""
    rest = ""
    while isinstance(node, ast.Attribute):
        rest, node = f".{node.attr}{rest}", node.value
    return node.id + rest if isinstance(node, ast.Name) else None
