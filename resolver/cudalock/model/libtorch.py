"""A libtorch and its wrappers, as a lock holds them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from packaging.version import Version

from cudalock.model.cuda import CudaVersion


class LibtorchOrigin(StrEnum):
    """Where a libtorch comes from, in order of preference."""

    WHEEL = "wheel"
    NUGET = "nuget"
    ARCHIVE = "archive"
    CONDA = "conda"
    """Where conda installs one, there is no choice."""

    @property
    def is_download(self) -> bool:
        """Whether it has files of its own, and is not locked like any other package."""
        return self in (LibtorchOrigin.NUGET, LibtorchOrigin.ARCHIVE)


@dataclass(frozen=True)
class Download:
    name: str
    url: str
    algorithm: str
    digest: str
    size: int | None = None

    def to_table(self) -> dict[str, Any]:
        table = {"name": self.name, "url": self.url, "size": self.size}
        return {key: value for key, value in table.items() if value} | {
            "hashes": {self.algorithm: self.digest}
        }

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        known = [name for name in ("sha512", "sha256") if name in table["hashes"]]
        if not known:
            raise ValueError(f"{table['name']} has neither a sha256 nor a sha512 hash")
        digest = matching(r"[0-9a-f]{64}|[0-9a-f]{128}", table["hashes"][known[0]])
        size = int(table["size"]) if "size" in table else None
        return cls(
            matching(r"\w[\w.+!-]*", table["name"]), str(table["url"]), known[0], digest, size
        )


@dataclass(frozen=True)
class Libtorch:
    version: Version
    """With its variant where that is known: 2.9.0+cu128."""
    cxx11: bool | None
    origin: LibtorchOrigin
    package: str = ""
    """NuGet's `ID/VERSION`, or the path of the official archive."""
    files: tuple[Download, ...] = ()
    """Empty unless its origin `is_download`."""

    @property
    def cuda(self) -> CudaVersion | None:
        return CudaVersion.of_variant(self.version.local or "")

    @property
    def whence(self) -> str:
        return {
            LibtorchOrigin.WHEEL: "the torch wheel",
            LibtorchOrigin.NUGET: f"NuGet's {self.package.replace('/', ' ')}",
            LibtorchOrigin.ARCHIVE: "the official archive",
            LibtorchOrigin.CONDA: "conda",
        }[self.origin]

    def to_table(self) -> dict[str, Any]:
        table = {
            "version": str(self.version),
            "cxx11": self.cxx11,
            "source": self.origin.value,
            "package": self.package or None,
            "files": [file.to_table() for file in self.files] or None,
        }
        return {key: value for key, value in table.items() if value is not None}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        origin = LibtorchOrigin(table["source"])
        return cls(
            Version(table["version"]),
            bool(table["cxx11"]) if "cxx11" in table else None,
            origin,
            str(table.get("package", "")),
            tuple(map(Download.from_table, table["files"])) if origin.is_download else (),
        )


@dataclass(frozen=True)
class Wrapper:
    """A pin for another language's package manager."""

    name: str
    version: str
    """As that manager spells it."""
    shim: str = ""
    """Which of its prebuilt native libraries goes with the libtorch."""
    tree: str = ""
    """The hash that Julia's registry gives its files."""

    @property
    def ecosystem(self) -> str:
        return self.name.partition(":")[0]

    @property
    def own_name(self) -> str:
        return self.name.partition(":")[2]

    def to_table(self) -> dict[str, str]:
        table = {"name": self.name, "version": self.version, "shim": self.shim}
        return {key: value for key, value in {**table, "git-tree-sha1": self.tree}.items() if value}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(
            matching(r"[a-z]+:\w[\w.:/-]*", table["name"]),
            _word(table["version"]),
            _word(table["shim"]) if "shim" in table else "",
            _word(table["git-tree-sha1"]) if "git-tree-sha1" in table else "",
        )


def _word(value: object) -> str:
    return matching(r"\w[\w.+-]*", value)


def matching(pattern: str, value: object) -> str:
    """These end up in file names, scripts and other tools' project files."""
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is not a valid name, version or hash")
    return value
