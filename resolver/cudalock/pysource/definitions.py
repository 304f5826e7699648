"""A release's classes and functions, found by their bare names, as an error message has them."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from cudalock.binary.members import Archive
from cudalock.pysource.modules import STRAY_FOLDERS, parse, read_source
from cudalock.pysource.syntax import Scope, bindings, dotted

_DEFINITION = re.compile(rb"(?m)^(?: {0,4}class|def|async def) (\w+)")
_NOT_ITS_OWN = {*STRAY_FOLDERS, "_vendor", "_vendored", "vendor", "vendored"}

Homes = Mapping[str, Sequence[str]]


def list_homes(archive: Archive) -> dict[str, list[str]]:
    """Returns the files that define each name. Stubs count, since they stand for compiled code."""
    found: dict[str, list[str]] = {}
    for path in sorted(archive.names()):
        if path.endswith((".py", ".pyi")) and _NOT_ITS_OWN.isdisjoint(path.split("/")):
            for name in set(_DEFINITION.findall(read_source(archive, path) or b"")):
                found.setdefault(name.decode(), []).append(path)
    return found


class Definitions:
    def __init__(self, archive: Archive, homes: Callable[[], Homes], likely: Homes) -> None:
        """`likely` has the homes in another release, which as a rule spares reading every file."""
        self._homes, self._likely, self._paths = cache(homes), likely, set(archive.names())
        self._parse = cache(lambda path: parse(archive, path))

    def named(self, name: str) -> list[Scope]:
        found = self._in([p for p in self._likely.get(name, ()) if p in self._paths], name)
        return found or self._in(self._homes().get(name, ()), name)

    def lineage(self, name: str) -> Iterator[ast.ClassDef]:
        """Yields the classes of that name, and then their bases as far as this release has them."""
        names = [name]
        for each in names:
            for node in (n for n in self.named(each) if isinstance(n, ast.ClassDef)):
                yield node
                bases = (dotted(b.value if isinstance(b, ast.Subscript) else b) for b in node.bases)
                last = (base.rpartition(".")[2] for base in bases if base)
                names += [b for b in last if b in self._likely and b not in names]

    def _in(self, paths: Sequence[str], name: str) -> list[Scope]:
        nodes = (
            node for tree in filter(None, map(self._parse, paths)) for node in bindings(tree.body)
        )
        return [node for node in nodes if isinstance(node, Scope) and node.name == name]
