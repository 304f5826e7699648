"""What importing a package is certain to load and use, found by following its imports.

Only statements that always run are certain: none under an `if`, a loop, a function or a `try` that
recovers. So the scan misses some needs. Those that wait only for torch are kept apart, as likely.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from cudalock.binary.members import Archive
from cudalock.model.ecosystems import TORCH
from cudalock.pysource.modules import module_paths, prefixes, read_source
from cudalock.pysource.outline import only_imports
from cudalock.pysource.syntax import outlined, parsed
from cudalock.pysource.uses import NameUse, Scan, UseKind, may_patch
from cudalock.pysource.walk import Walk


@dataclass
class CertainImports:
    certain: set[str] = field(default_factory=set)
    """The paths of the extension modules that are always imported."""
    guarded: set[str] = field(default_factory=set)
    """The paths of the extension modules that are imported in a `try` that recovers."""
    torch_names: dict[str, str] = field(default_factory=dict)
    """Each dotted name in torch that is always used, and a file that uses it."""
    likely_torch_names: dict[str, str] = field(default_factory=dict)
    """The names in torch under an `if is_torch_available():` or in a lazy module, likewise."""


def scan_imports(wheel: Archive, roots: Sequence[str], lazy: Sequence[str] = ()) -> CertainImports:
    """Follows the imports of `roots`, and of `lazy`, whose uses are likely and not certain."""
    walk = _CertainWalk(wheel)
    walk.add(NameUse(UseKind.IMPORT, root) for root in roots)
    walk.add((NameUse(UseKind.IMPORT, module) for module in lazy), defer=True)
    walk.run()
    return CertainImports(
        walk.certain, walk.guarded, walk.unpatched(walk.sure), walk.unpatched(walk.likely)
    )


class _CertainWalk(Walk):
    """A walk over the uses that have no doubt. It defers those that wait for torch."""

    def __init__(self, wheel: Archive) -> None:
        super().__init__()
        self._wheel, self._paths = wheel, module_paths(wheel.names())
        self.certain: set[str] = set()
        self.guarded: set[str] = set()
        self.sure: list[tuple[NameUse, str]] = []
        """The uses of torch, each with its file."""
        self.likely: list[tuple[NameUse, str]] = []

    def unpatched(self, uses: list[tuple[NameUse, str]]) -> dict[str, str]:
        """Maps each name to the first file that imports it, or else to the first that uses it."""
        # A package may put back what it knows that some torch lacks.
        patched = {name.rpartition(".")[2] for name in self.patched if name.startswith("torch.")}
        return {
            use.name: file
            for use, file in sorted(uses, key=lambda pair: pair[0].kind)[::-1]
            if patched.isdisjoint(use.name.split(".")[1:])
        }

    def _follow(self, use: NameUse, file: str) -> Sequence[str]:
        if use.top == TORCH and TORCH not in self._paths:
            (self.likely if self.is_deferred else self.sure).append((use, file))
        modules = prefixes(use.name) if use.kind is UseKind.IMPORT else ()
        return [module for module in modules if module in self._paths]

    def _load(self, module: str) -> bool:
        if not (path := self._paths[module]).endswith(".py"):
            (self.guarded if self.is_deferred else self.certain).add(path)
        elif tree := _tree(read_source(self._wheel, path) or b""):
            scan = Scan(tree, path, module)
            for use in scan.uses:
                if not use.doubt and use.kind in (UseKind.IMPORT, UseKind.ATTRIBUTE):
                    self.add([use], path, defer=bool(use.when))
            self.patched.update(scan.patched())
            tried = filter(None, map(self._paths.get, scan.guarded))
            self.guarded.update(each for each in tried if not each.endswith(".py"))
        return True


def _tree(source: bytes) -> ast.Module | None:
    """Returns an outline, or only the imports of a file that never names torch."""
    if TORCH.encode() in source:
        return outlined(source, may_patch)
    return parsed(only_imports(source)) or parsed(source)
