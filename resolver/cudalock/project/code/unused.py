"""Imports that a project's code makes and never uses, such as of a file that was not committed."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cudalock.project.code.imported import read_project
from cudalock.pysource.scripts import Unreadable, read_statements

_LOOKING_UP = {"globals", "locals", "eval", "exec", "__all__"}
"""With one of these, a file may reach a name without spelling it."""


class UnusedImports:
    def __init__(self, root: Path) -> None:
        code = read_project(root)
        self._entries, self._trees = code.entries, dict[str, ast.Module]()
        self._missing = {each.name for each in code.missing}
        for path in code.main:
            with suppress(Unreadable):
                found = read_statements(root / path)
                self._trees |= {path: found.tree} if found.is_whole else {}

    def places(self, name: str) -> list[str]:
        """Returns where the entries import a dotted name, if none of those imports is used."""
        found = []
        for path in self._entries:
            if path not in self._trees:
                return []
            for line, bound in _importing(self._trees[path], path, name):
                # A package may offer a name to code elsewhere, but not from a file that is gone.
                is_offered = path.endswith("__init__.py") and name not in self._missing
                if is_offered or self._is_used(bound, path):
                    return []
                found.append(f"{path}:{line}")
        return list(dict.fromkeys(found))

    def _is_used(self, bound: str, path: str) -> bool:
        own = set(_words(self._trees[path]))
        stem = PurePosixPath(path.removesuffix("/__init__.py")).stem
        if bound == "*" or bound in own or own & _LOOKING_UP:
            return True
        return any(
            bound in {*taken, *_words(tree, with_attributes=True)}
            for other, tree in self._trees.items()
            for node in ast.walk(tree)
            if isinstance(node, ast.Import | ast.ImportFrom) and other != path
            if stem in (taken := {part for a in node.names for part in _parts(node, a, other)})
        )


def _importing(tree: ast.Module, path: str, name: str) -> Iterator[tuple[int, str]]:
    """Yields the line of each import that goes through a dotted name, and the name it binds."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                whole = f".{'.'.join(_parts(node, alias, path))}."
                is_relative = isinstance(node, ast.ImportFrom) and node.level
                if f".{name}." in whole if is_relative else whole.startswith(f".{name}."):
                    yield alias.lineno, alias.asname or alias.name.partition(".")[0]


def _parts(node: ast.Import | ast.ImportFrom, alias: ast.alias, path: str) -> list[str]:
    if isinstance(node, ast.Import):
        return alias.name.split(".")
    above = PurePosixPath(path).parts[: -node.level] if node.level else ()
    return [*above, *filter(None, (node.module or "").split(".")), alias.name]


def _words(tree: ast.Module, *, with_attributes: bool = False) -> Iterator[str]:
    """Yields the names and strings outside its imports."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(word) | ast.Constant(str(word)):
                yield word
            case ast.Attribute(_, word) if with_attributes:
                yield word
