"""The tools with which packages compile code on the user's machine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cudalock.model.cuda import Capability, CudaVersion

CC, CXX, HEADERS, NVCC, PTXAS = "cc", "c++", "python-headers", "nvcc", "ptxas"
RUST = "rustc"
CUDA_SOURCES = "cuda-sources"
"""Among what a source distribution is built with, as torch may be."""
ABSENT = "no"
_FACT = r"(cc|c\+\+|rustc|python3\.\d+t?-headers)=(yes|no)|nvcc=(no|\d\d?\.\d\d?)"


def perhaps(tool: str) -> str:
    """Among what a source distribution is built with, a tool that it may do without."""
    return f"{tool}?"


def parse_fact(text: str) -> str:
    """One of a host's `compilers`. Raises `ValueError`."""
    fact = "".join(text.lower().split())
    if not re.fullmatch(_FACT, fact):
        raise ValueError(f"{text!r} is not one of cc=yes, c++=no, python3.11-headers=no, nvcc=12.8")
    return fact


@dataclass(frozen=True)
class Tool:
    name: str
    cuda: CudaVersion | None = None
    """For NVIDIA's, the best version. Any of its major will do."""

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, cuda = text.partition("=")
        return cls(name, CudaVersion.parse(cuda) if cuda else None)

    def __str__(self) -> str:
        return f"{self.name}={self.cuda}" if self.cuda else self.name


@dataclass(frozen=True)
class Build:
    """A package that is compiled against the locked torch when it is installed."""

    package: str
    cuda: CudaVersion | None
    """torch's, if it has CUDA sources."""
    capabilities: tuple[Capability, ...]
    optional: tuple[str, ...] = ()
    """The tools that it is not sure to need. It is given them if they are there."""

    @property
    def tools(self) -> list[Tool]:
        return [Tool(CXX), Tool(HEADERS), *([Tool(NVCC, self.cuda)] if self.cuda else [])]

    def to_table(self) -> dict[str, Any]:
        gpu = {"cuda": str(self.cuda), "capabilities": list(map(str, self.capabilities))}
        optional = {"optional": list(self.optional)} if self.optional else {}
        return {"package": self.package, **(gpu if self.cuda else {}), **optional}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(
            str(table["package"]),
            CudaVersion.parse(table["cuda"]) if "cuda" in table else None,
            tuple(map(Capability.parse, table.get("capabilities", ()))),
            tuple(map(str, table.get("optional", ()))),
        )
