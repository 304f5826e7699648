"""Importing a module runs it, so a module of the user's is imported only if it does no work.

A module does work if, as it is imported, it calls anything that is not known to be harmless.
"""

from __future__ import annotations

import ast
import builtins
import glob
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

_HARMLESS = re.compile(
    r"(abc|collections|dataclasses|enum|math|re|string|textwrap|typing|typing_extensions|warnings"
    r"|os\.path|os\.environ|importlib\.metadata|packaging\.version)\.[\w.]+"
    r"|functools\.(partial|wraps)|importlib\.(import_module|util\.find_spec)|pathlib\.\w*Path"
    r"|logging\.(getLogger|NullHandler)|os\.(getenv|getcwd)|sys\.path\.(append|insert)"
    r"|builtins\.(all|any|bool|dict|dir|enumerate|float|frozenset|getattr|globals|hasattr|int"
    r"|isinstance|issubclass|len|list|locals|max|min|object|print|property|range|repr|set|sorted"
    r"|str|tuple|type|vars|zip|\w+Error|\w*Exception|\w*Warning)"
)
# Of a value that the module has made itself, and so with harmless calls alone.
_HARMLESS_METHODS = re.compile(
    r"absolute|addHandler|append|endswith|extend|format|get|items|join|keys|lower|partition"
    r"|resolve|setLevel|split|startswith|strip|update|upper|values"
)
_ACCESSORS = ("getter", "setter", "deleter")


class WouldRun(BaseException):
    """It is no `Exception`, so that no `except` of the importer's takes it for a failure."""


def install(folders: list[str], files: list[str]) -> None:
    """Guards the files, the folders, and all else that is neither Python's nor an installer's."""
    listed = set(map(os.path.realpath, files))
    installed = [entry for entry in sys.path if glob.glob(f"{glob.escape(entry)}/*.dist-info")]
    others = (sys.prefix, sys.base_prefix, os.path.dirname(__file__), *installed)
    # Whether the files in a folder are the user's. The innermost folder decides.
    places = {os.path.join(os.path.realpath(each), ""): False for each in others}
    places.update({os.path.join(os.path.realpath(each), ""): True for each in folders})
    get_code = SourceFileLoader.get_code

    def is_own(spelled: str) -> bool:
        path = os.path.realpath(spelled)
        folder = max(filter(path.startswith, places), key=len, default="")
        is_installed = any("-packages" + os.sep in each for each in (spelled, path))
        return path in listed or (places.get(folder, True) and not is_installed)

    def is_foreign(name: str) -> bool:
        top = name.partition(".")[0]
        try:
            spec = importlib.util.find_spec(top) if top else None
        except (ImportError, ValueError):
            return False
        paths = (
            [spec.origin]
            if spec and spec.has_location
            else spec and spec.submodule_search_locations
        )
        return bool(spec) and not any(is_own(str(path)) for path in paths or ())

    def guarded(loader: Any, name: str) -> Any:
        if is_own(loader.path):
            line = first_work(ast.parse(loader.get_data(loader.path), loader.path), is_foreign)
            if line:
                raise WouldRun(f"running {name}, which does work as it is imported (line {line})")
        return get_code(loader, name)

    SourceFileLoader.get_code = guarded  # type: ignore[assignment, method-assign]


def first_work(tree: ast.Module, is_foreign: Callable[[str], bool]) -> int:
    """Returns the first line that does work as the module is imported, or 0.

    `is_foreign` says whether a dotted name is in code that is not the user's.
    """
    nodes = list(_executed(tree))
    imported: dict[str, str] = {}
    defined = set()
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            imported.update(_bindings(node))
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)

    def origin(node: ast.AST) -> str:
        """Returns the full dotted name of something imported or built in, or an empty string."""
        if isinstance(node, ast.Attribute):
            owner = origin(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        is_builtin = hasattr(builtins, node.id) and node.id not in defined
        return imported.get(node.id) or f"builtins.{node.id}" * is_builtin

    assigned = (node for node in nodes if isinstance(node, ast.Assign) and origin(node.value))
    aliases = {getattr(name, "id", None) for node in assigned for name in node.targets}

    def is_harmless(callee: ast.AST) -> bool:
        name = origin(callee)
        if name:
            return bool(_HARMLESS.fullmatch(name))
        # A class of the user's may have a method of such a name.
        if not isinstance(callee, ast.Attribute) or callee.attr in defined:
            return False
        is_alias = any(getattr(each, "id", "") in aliases for each in ast.walk(callee))
        return not is_alias and bool(_HARMLESS_METHODS.fullmatch(callee.attr))

    # Another package's decorator wraps or registers. One of the user's may do anything.
    decorators = {each for node in nodes for each in getattr(node, "decorator_list", ())}
    lines = [node.lineno for node in nodes if isinstance(node, ast.While)]
    for each in decorators:
        callee = each.func if isinstance(each, ast.Call) else each
        if not (is_foreign(origin(callee)) or getattr(callee, "attr", "") in _ACCESSORS):
            lines.append(each.lineno)
    calls = (node for node in nodes if isinstance(node, ast.Call) and node not in decorators)
    lines += (call.lineno for call in calls if not is_harmless(call.func))
    return min(lines, default=0)


def _executed(tree: ast.Module) -> Iterator[ast.AST]:
    """Yields every node that an import may evaluate."""
    pending: list[ast.AST] = [tree]
    for node in pending:
        yield node
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Lambda):
            children = [node.args]
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            children = [each for each in children if not isinstance(each, ast.stmt)]
        elif isinstance(node, ast.If) and _is_for_main(node.test):
            children = list(node.orelse)
        pending += children


def _is_for_main(test: ast.expr) -> bool:
    if not (isinstance(test, ast.Compare) and [type(op) for op in test.ops] == [ast.Eq]):
        return False
    sides = {ast.dump(each) for each in (test.left, *test.comparators)}
    return sides == {ast.dump(ast.parse(t, mode="eval").body) for t in ("__name__", "'__main__'")}


def _bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            start = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, f"{start}.{alias.name}"
        else:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top
