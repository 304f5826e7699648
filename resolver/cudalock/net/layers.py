"""What one tool's settings, or the flags, say about where packages come from."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


def _constant(module: str, name: str) -> str:
    """Returns a module's constant without importing it, which for pypi_simple is slow."""
    spec = find_spec(module)
    assert spec and spec.origin
    for node in ast.parse(Path(spec.origin).read_bytes()).body:
        match node:
            case ast.AnnAssign(ast.Name(own), _, value) | ast.Assign([ast.Name(own)], value):
                if own == name and value:
                    return str(ast.literal_eval(value))
    return str(getattr(import_module(module), name))


PYPI = _constant("pypi_simple", "PYPI_SIMPLE_ENDPOINT").rstrip("/")
PYTORCH_INDEX = "https://download.pytorch.org/whl"
PYTORCH_RELEASES = re.compile(rf"{re.escape(PYTORCH_INDEX)}(/(cpu|cu\d+))?/?")
"""That index, or its folder of one variant."""
PYG_PAGES = ("https://data.pyg.org/whl/", "https://pytorch-geometric.com/whl/")
"""The second is their earlier place: https://github.com/pyg-team/pytorch_geometric/pull/3085"""
USUAL = ""
"""The URL that stands for PyPI, or for what the layers beneath put in its place."""


class IndexRole(IntEnum):
    """The kinds of index, in the order in which they are searched."""

    EXTRA = auto()
    DEFAULT = auto()
    """It takes PyPI's place."""
    LAST = auto()
    EXPLICIT = auto()
    """It is asked only for the packages that are pinned to it."""


class Then(Enum):
    """What the later indexes add to a project that this one has."""

    NOTHING = auto()
    LAST_RESORTS = auto()
    EQUALS = auto()
    PEERS = auto()
    """The releases of the others of this kind are equals, and the rest are last resorts."""


@dataclass(frozen=True)
class Index:
    url: str
    role: IndexRole = IndexRole.EXTRA
    then: Then = Then.NOTHING
    pinned: tuple[str, ...] = ()
    """Patterns for the names that come only from the indexes that they are pinned to."""
    excluded: tuple[str, ...] = ()
    is_flat: bool = False
    """Whether it is one folder or page of every project's files."""
    is_named: bool = False
    """Whether a flag or the project names it, rather than this machine's settings."""
    missing: tuple[int, ...] = ()
    """The HTTP statuses besides 404 that mean that it lacks a project."""
    needs_login: bool = False
    cutoff: str = ""

    def pins(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.pinned)

    def serves(self, name: str) -> bool:
        """Whether it is searched for a name that is pinned nowhere."""
        is_excluded = any(fnmatchcase(name, pattern) for pattern in self.excluded)
        return self.role is not IndexRole.EXPLICIT and not is_excluded


@dataclass
class Layer:
    """The settings of one tool, or the flags. URLs are as they were given, with their secrets."""

    indexes: list[Index] = field(default_factory=list)
    has_default: bool = True
    """Whether it keeps PyPI, or puts another index in that place."""
    no_index: bool = False
    """It turns off the indexes of this layer and of those beneath."""
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    keyring: str = ""
    """The name of a provider."""
    only_binary: list[str] = field(default_factory=list)
    no_binary: list[str] = field(default_factory=list)
    no_sources: set[str] = field(default_factory=set)
    """The packages for which `[tool.uv.sources]` does not count, or `EVERY_PACKAGE`."""
    cutoff: str = ""
    cutoffs: dict[str, str] = field(default_factory=dict)
    """The cutoffs of single packages, by name."""
    prereleases: list[str] = field(default_factory=list)
    """The packages whose pre-releases count as final ones, or `EVERY_PACKAGE`."""
    cuda: str = ""
    """The CUDA version to use, as `--cuda` takes it."""
    notes: list[str] = field(default_factory=list)
    """What to tell the user."""

    @property
    def urls(self) -> list[str]:
        return [*(index.url for index in self.indexes), *self.find_links]


def as_pip_takes(main: str | None, extras: Iterable[str], *, is_named: bool) -> list[Index]:
    """Returns pip's indexes with PyPI last, so that it cannot stand in for a private one."""
    found = [
        Index(
            url, IndexRole.LAST if url.rstrip("/") == PYPI else IndexRole.EXTRA, is_named=is_named
        )
        for url in extras
    ]
    return [*found, Index(main, IndexRole.DEFAULT, is_named=is_named)] if main else found
