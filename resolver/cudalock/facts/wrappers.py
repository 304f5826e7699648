"""The releases of libtorch's wrappers, and of the other packages that come with them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts.tables import read_rows, read_text
from cudalock.model.causes import Code
from cudalock.model.cuda import Kernels
from cudalock.model.ecosystems import CUDA_RUNTIME, LIBTORCH, ForeignRequirement
from cudalock.model.libtorch import Wrapper
from cudalock.model.needs import Needs
from cudalock.model.toolchains import Toolchain

_TABLES = ("wrappers.csv", "libtorch-nuget.csv", "nuget-bundles.csv", "julia.csv")
ABIS = {"cxx11": True, "pre-cxx11": False}
NEWEST = "newest"


class NewestOf(ForeignRequirement):
    """A range of which a project's own tool takes the newest release, so no other will do."""

    def __str__(self) -> str:
        return f"{self.name}[{NEWEST}]{self.specifier}"

    def __copy__(self) -> Any:
        """A copy is made to be given other versions, which are then the solver's to choose."""
        return ForeignRequirement(self.name, self.specifier)


@dataclass(frozen=True)
class Row:
    """One way to use a release. `data/README.md` describes the cells."""

    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    @property
    def version(self) -> Version:
        return Version(self["order"] or self["version"])

    @property
    def published(self) -> date | None:
        return date.fromisoformat(self["date"]) if self["date"] else None

    @property
    def source(self) -> str:
        return f"read: {self['read']}" if self["read"] else f"recorded: {self['source']}"

    @property
    def cxx11(self) -> bool | None:
        return ABIS.get(self["abi"].rstrip("?"))

    @property
    def partner(self) -> str:
        """The package whose release decides which of several rows applies."""
        return LIBTORCH if self["libtorch"] else CUDA_RUNTIME if self["cuda"][1:2] == "=" else ""

    @property
    def ranges(self) -> tuple[SpecifierSet, ...]:
        """The releases of `partner` that it is for."""
        return _ranges(self["libtorch"] or self["cuda"]) if self.partner else ()

    def is_for(self, version: Version) -> bool:
        return any(each.contains(version) for each in self.ranges)

    @property
    def companions(self) -> list[Wrapper]:
        return [Wrapper(*text.split("==")) for text in self["pins"].split()]

    def needs(self, *, is_linux: bool) -> list[Needs]:
        """What is known, then what is inferred."""
        toolchains = tuple(map(Toolchain.parse, self["toolchain"].split()))
        if not is_linux:
            return [Needs(toolchains=toolchains, source=self.source)]
        glibc, glibcxx = map(_version, (self["glibc"], self["glibcxx"]))
        built_on = [*map(_version, self["built_on"].split()), None, None]
        return [
            Needs(glibc=glibc, glibcxx=glibcxx, toolchains=toolchains, source=self.source),
            Needs(
                glibc=None if glibc else built_on[0],
                glibcxx=None if glibcxx else built_on[1],
                kernels=(Kernels.parse(self["kernels"]),) if self["kernels"] else (),
                source=self.source,
                inferred=True,
            ),
        ]


@dataclass(frozen=True)
class Newer:
    """What one ecosystem's registry has beyond the tables."""

    rows: tuple[Row, ...] = ()
    unasked: str = ""
    """Why that is not known."""
    has_failed: bool = False


@dataclass(frozen=True)
class Caution:
    code: Code
    says: str
    gpu: bool
    releases: SpecifierSet


@dataclass(frozen=True)
class Traits:
    """What holds for every release of a package."""

    variables: Mapping[str, str] = field(default_factory=dict)
    cautions: tuple[Caution, ...] = ()
    is_complete: bool = False
    """Whether every release up to the newest recorded one has a row."""
    is_live: bool = False
    """Whether later releases are read from its registry."""
    probe: str = ""
    uuid: str = ""
    source: str = ""
    brought_by: tuple[str, ...] = ()
    """Its ecosystem's packages that depend on its release of the same number."""


@cache
def section(name: str) -> dict[str, Any]:
    """The `toolchain`, `ecosystem`, `package` or `probe` tables."""
    return dict(tomllib.loads(read_text("wrappers.toml"))[name])


@cache
def traits(name: str) -> Traits:
    table = section("package").get(name, {})
    return Traits(
        table.get("variables", {}),
        tuple(
            Caution(Code(c["code"]), c["says"], "gpu" in c, SpecifierSet(c.get("releases", "")))
            for c in table.get("caution", ())
        ),
        table.get("is-complete", False),
        table.get("is-live", False),
        table.get("probe", ""),
        table.get("uuid", ""),
        f"recorded: {table.get('source', '')}",
        tuple(table.get("brought-by", ())),
    )


@cache
def recorded() -> dict[str, dict[Version, list[Row]]]:
    return by_release(Row(cells) for table in _TABLES for cells in read_rows(table))


def by_release(rows: Iterable[Row]) -> dict[str, dict[Version, list[Row]]]:
    """By package, then by release, newest first."""
    found: dict[str, dict[Version, list[Row]]] = {}
    for row in sorted(rows, key=lambda row: row.version, reverse=True):
        found.setdefault(row["package"], {}).setdefault(row.version, []).append(row)
    return found


@cache
def spellings() -> dict[str, str]:
    """Each name that can be requested, and its aliases, in lower case, to its own spelling."""
    names = {name.lower(): name for name in (*recorded(), LIBTORCH, CUDA_RUNTIME)}
    tables = section("package").items()
    return names | {a.lower(): name for name, table in tables for a in table.get("aliases", ())}


def bindings(name: str, specifier: SpecifierSet) -> list[Row]:
    """The rows that say which libtorch the newest release in a range is for, through any bundle."""
    releases = recorded().get(name, {})
    rows = next((releases[version] for version in specifier.filter(releases)), [])
    if not rows or rows[0]["libtorch"]:
        return rows
    parts = (text.partition("==") for text in rows[0]["requires"].split() if "==" in text)
    return [row for part, _, own in parts for row in bindings(part, SpecifierSet(f"=={own}"))]


def toolchains_of(names: Iterable[str]) -> set[str]:
    """Those that the packages' ecosystems build with."""
    tables = (section("ecosystem").get(name.partition(":")[0], {}) for name in names if ":" in name)
    return {table["toolchain"] for table in tables if "toolchain" in table}


def holds_libtorch(name: str) -> bool:
    """Whether it is one of NuGet's packages of libtorch, or a bundle with one."""
    return name.startswith("nuget:libtorch-") or bool(_provided(name))


def is_for_cpu(name: str) -> bool:
    return any(version.endswith("+cpu") for version in _provided(name))


@cache
def _provided(name: str) -> frozenset[str]:
    rows = [row for each in recorded().get(name, {}).values() for row in each]
    required = {text.partition("=")[0] for row in rows for text in row["requires"].split()}
    return frozenset(filter(None, (row["provides"] for row in rows))).union(
        *map(_provided, required)
    )


@cache
def _ranges(text: str) -> tuple[SpecifierSet, ...]:
    return tuple(map(SpecifierSet, text.split()))


def _version(text: str) -> Version | None:
    return Version(text) if text else None
