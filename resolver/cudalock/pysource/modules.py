"""A wheel's modules: their names, their files and their source."""

import ast
import re
from collections.abc import Collection, Iterable
from itertools import accumulate
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from cudalock.binary.members import Archive
from cudalock.pysource.syntax import parsed

MAX_SOURCE_BYTES = 2 << 20
_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:pure|plat)lib/)?((?:\w+/)*\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
_INSERTED = re.compile(r"sys\.path\..*?(\w+)\.__path__\[0\], *['\"](\w+)")
STRAY_FOLDERS = {"benchmarks", "docs", "examples", "scripts", "test", "tests"}


def module_paths(paths: Iterable[str]) -> dict[str, str]:
    """Returns the file that Python would load for each dotted name."""
    matches = filter(None, map(_MODULE.fullmatch, paths))
    # A package wins over an extension module, and that over a source file.
    ordered = sorted(
        matches,
        key=lambda m: (m[1].endswith("/__init__"), m[0].endswith(".so"), m[0].endswith(".py")),
    )
    return {m[1].removesuffix("/__init__").replace("/", "."): m[0] for m in ordered}


def read_source(wheel: Archive, path: str) -> bytes | None:
    """Returns a file's bytes, or None if it is too large."""
    if wheel.size(path) > MAX_SOURCE_BYTES:
        return None
    with wheel.open(path) as member:
        return member.read(MAX_SOURCE_BYTES)  # Its stated size may be false.


def parse(wheel: Archive, path: str) -> ast.Module | None:
    """Returns a file's tree, or None if it is too large or this interpreter cannot parse it."""
    source = read_source(wheel, path)
    return None if source is None else parsed(source)


def prefixes(name: str) -> Iterable[str]:
    """Returns `a`, `a.b` and `a.b.c` for the last of those."""
    return accumulate(name.split("."), "{}.{}".format)


def is_path_file(path: str) -> bool:
    return path.endswith(".pth") and "/" not in path


def added_folders(texts: Iterable[str]) -> list[str]:
    """Returns the folders in site-packages that `.pth` files name, plainly or in a line of code."""
    found: list[str] = []
    for text in texts:
        found += (f"{line.rstrip('/ ')}/" for line in text.splitlines())
        found += (f"{name}/{folder}/" for name, folder in _INSERTED.findall(text))
    return found


def public_modules(name: str, files: Collection[str], added: Iterable[str] = ()) -> list[str]:
    """Returns the module named after the package, or failing that all of its outermost ones."""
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
