"""What importing a package is certain to load and use, found by following its imports.

Only statements that always run are certain: none under an `if`, a loop, a function or a `try` that
recovers. So the scan misses some needs. Those that wait only for torch are kept apart, as likely.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from cudalock.binary.members import Archive
from cudalock.model.ecosystems import TORCH
from cudalock.pysource.modules import module_paths, outlined, parsed, prefixes, read_source
from cudalock.pysource.outline import only_imports
from cudalock.pysource.uses import Kind, Scan, Use, may_patch

_INSERTED = re.compile(r"sys\.path\..*?(\w+)\.__path__\[0\], *['\"](\w+)")
STRAY_FOLDERS = {"benchmarks", "docs", "examples", "scripts", "test", "tests"}


def is_path_file(path: str) -> bool:
    return path.endswith(".pth") and "/" not in path


def added_folders(texts: Iterable[str]) -> list[str]:
    """The folders in site-packages that `.pth` files name, plainly or in a line of code."""
    found: list[str] = []
    for text in texts:
        found += (f"{line.rstrip('/ ')}/" for line in text.splitlines())
        found += (f"{name}/{folder}/" for name, folder in _INSERTED.findall(text))
    return found


def public_modules(name: str, files: Collection[str], added: Iterable[str] = ()) -> list[str]:
    """The module named after the package, or failing that all of its outermost ones."""
    for folder in added:
        files = [path.removeprefix(folder) for path in files]
    found = set()
    for path in map(PurePosixPath, files):
        parts = (*path.parts[:-1], path.name.partition(".")[0])
        if path.suffix in (".py", ".so", ".pyd") and all(map(str.isidentifier, parts)):
            if parts[-1] == "__init__":
                found.add(parts[:-1])
            elif len(parts) == 1:
                found.add(parts)
    outermost = sorted(
        ".".join(parts)
        for parts in found
        if parts and not any(parts[:length] in found for length in range(1, len(parts)))
        if parts[0] not in STRAY_FOLDERS
    )
    namesakes = [module for module in outermost if canonicalize_name(module) == name]
    return namesakes or [module for module in outermost if not module.startswith("_")]


@dataclass
class Imports:
    certain: set[str] = field(default_factory=set)
    """The paths of the extension modules that are always imported."""
    guarded: set[str] = field(default_factory=set)
    """The paths of those that are imported in a `try` that recovers."""
    torch_names: dict[str, str] = field(default_factory=dict)
    """Each dotted name in torch that is always used, and a file that uses it."""
    likely_torch_names: dict[str, str] = field(default_factory=dict)
    """The same for those under an `if is_torch_available():`, or in a lazy module."""


def scan_imports(wheel: Archive, roots: Sequence[str], lazy: Sequence[str] = ()) -> Imports:
    """`lazy` has further modules to start from, whose uses are likely and not certain."""
    paths = module_paths(wheel.names())
    found = Imports()
    patched: set[str] = set()
    seen: set[str] = set()
    always = [(Use(Kind.IMPORT, root), "") for root in roots]
    beside_torch = [(Use(Kind.IMPORT, module), "") for module in lazy]

    def follow(uses: list[tuple[Use, str]]) -> Iterator[str]:
        """Extend the uses by those of the modules that they import. Yields extension modules."""
        for use, _ in uses:
            for module in prefixes(use.name) if use.kind is Kind.IMPORT else ():
                if module in seen or module not in paths:
                    continue
                seen.add(module)
                if not (path := paths[module]).endswith(".py"):
                    yield path
                elif tree := _tree(read_source(wheel, path) or b""):
                    scan = Scan(tree, path, module)
                    for each in scan.uses:
                        if not each.doubt and each.kind in (Kind.IMPORT, Kind.ATTRIBUTE):
                            (beside_torch if each.when else uses).append((each, path))
                    own = (name for name in scan.patched() if name.startswith("torch."))
                    patched.update(name.rpartition(".")[2] for name in own)
                    found.guarded |= {paths[each] for each in scan.guarded if each in paths}

    def torch_names(uses: list[tuple[Use, str]]) -> dict[str, str]:
        return {
            use.name: path
            for use, path in sorted(uses, key=lambda pair: pair[0].kind)[::-1]
            if use.top == TORCH and TORCH not in paths
            # A package may put back what it knows that some torch lacks.
            if patched.isdisjoint(use.name.split(".")[1:])
        }

    found.certain = set(follow(always))
    found.guarded.update(follow(beside_torch))
    found.guarded = {path for path in found.guarded if not path.endswith(".py")}
    found.torch_names = torch_names(always)
    found.likely_torch_names = torch_names(beside_torch)
    return found


def _tree(source: bytes) -> ast.Module | None:
    """Of a file that never names torch, only the imports matter."""
    if TORCH.encode() in source:
        return outlined(source, may_patch)
    return parsed(only_imports(source)) or parsed(source)
