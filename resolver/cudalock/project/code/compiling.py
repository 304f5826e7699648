"""Whether a project's code has torch compile an extension as it runs, as StyleGAN's does."""

import re
from pathlib import Path
from typing import NamedTuple

from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.project.code.imported import read_project
from cudalock.project.code.references import references
from cudalock.pysource.uses import UseKind

_LOADERS = ("torch.utils.cpp_extension.load", "torch.utils.cpp_extension.load_inline")
_NAMES_CUDA_SOURCES = re.compile(rb"""\.cu['"]|cuda_sources""")


class Compiling(NamedTuple):
    file: str
    is_sure: bool
    """Whether an entry script cannot start without it."""
    has_cuda: bool


def compiling(root: Path) -> Compiling | None:
    """Returns the most demanding such file. A helper that is given its sources may get CUDA's."""
    if not (calls := references(root, _LOADERS)):
        return None
    code = read_project(root)
    sure = {
        file
        for use, file in code.uses.items()
        if use.kind is UseKind.CALL and use.name in _LOADERS and not (use.when or use.doubt)
    }.intersection(code.entries)

    def read(file: str) -> Compiling:
        text, is_sure = read_start(root / file, MAX_TOML_BYTES), file in sure
        has_cuda = _NAMES_CUDA_SOURCES.search(text) or (not is_sure and b"cuda" in text.lower())
        return Compiling(file, is_sure, bool(has_cuda))

    files = dict.fromkeys(re.sub(r":\d+$", "", call.place) for call in calls)
    return max(map(read, files), key=lambda each: (each.has_cuda, each.is_sure))
