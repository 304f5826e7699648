"""What a build asks of the machine that runs it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple, Self

from packaging.version import Version

from cudalock.model.compilers import Tool
from cudalock.model.cuda import Capability, CudaVersion, Kernels
from cudalock.model.toolchains import Toolchain


@dataclass(frozen=True)
class Needs:
    """Every field that is None or empty is unknown or does not apply, and refuses nothing."""

    cuda: CudaVersion | None = None
    """The CUDA that a framework was built with, and whose cuBLAS and cuDNN it brings."""
    kernels: tuple[Kernels, ...] = ()
    """A GPU must be able to run each of these."""
    runtime: CudaVersion | None = None
    """For a build that is no framework, the oldest CUDA of the series that it links against."""
    ptx: CudaVersion | None = None
    """The oldest CUDA that can compile its PTX."""
    oldest_gpu: Capability | None = None
    glibc: Version | None = None
    glibcxx: Version | None = None
    cxxabi: Version | None = None
    executable_stack: bool = False
    libraries: tuple[str, ...] = ()
    """The sonames that the host must have."""
    toolchains: tuple[Toolchain, ...] = ()
    """The oldest version of each that will do."""
    compilers: tuple[Tool, ...] = ()
    """What it compiles with when it runs. The lack of one only warns."""
    source: str = ""
    inferred: bool = False
    """Whether everything but `cuda` was deduced, so that it may warn but not refuse."""

    @classmethod
    def combined(cls, parts: Iterable["Needs"]) -> Self:
        """What several libraries ask of the C and C++ runtimes together."""
        parts = list(parts)
        return cls(
            glibc=max((part.glibc for part in parts if part.glibc), default=None),
            glibcxx=max((part.glibcxx for part in parts if part.glibcxx), default=None),
            cxxabi=max((part.cxxabi for part in parts if part.cxxabi), default=None),
            executable_stack=any(part.executable_stack for part in parts),
        )

    def to_table(self) -> dict[str, Any]:
        """The form used in lockfiles, shipped data and the cache."""
        versions = {
            "cuda": self.cuda,
            "runtime": self.runtime,
            "ptx": self.ptx,
            "oldest-gpu": self.oldest_gpu,
            "glibc": self.glibc,
            "glibcxx": self.glibcxx,
            "cxxabi": self.cxxabi,
        }
        table = {
            **{key: str(value) for key, value in versions.items() if value},
            "kernels": [str(kernels) for kernels in self.kernels],
            "executable-stack": self.executable_stack,
            "libraries": list(self.libraries),
            "toolchains": list(map(str, self.toolchains)),
            "compilers": list(map(str, self.compilers)),
            "inferred": self.inferred,
            "source": self.source,
        }
        return {key: value for key, value in table.items() if value}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        def text(key: str) -> str:
            return str(table.get(key, ""))

        def cuda(key: str) -> CudaVersion | None:
            return CudaVersion.parse(text(key)) if text(key) else None

        return cls(
            cuda=cuda("cuda"),
            runtime=cuda("runtime"),
            ptx=cuda("ptx"),
            kernels=tuple(Kernels.parse(str(kernels)) for kernels in table.get("kernels", ())),
            oldest_gpu=Capability.parse(text("oldest-gpu")) if text("oldest-gpu") else None,
            glibc=Version(text("glibc")) if text("glibc") else None,
            glibcxx=Version(text("glibcxx")) if text("glibcxx") else None,
            cxxabi=Version(text("cxxabi")) if text("cxxabi") else None,
            executable_stack=bool(table.get("executable-stack")),
            libraries=tuple(map(str, table.get("libraries", ()))),
            toolchains=tuple(Toolchain.parse(str(each)) for each in table.get("toolchains", ())),
            compilers=tuple(Tool.parse(str(each)) for each in table.get("compilers", ())),
            source=text("source"),
            inferred=bool(table.get("inferred")),
        )


@dataclass(frozen=True)
class Loading:
    """What the loader has to find for a package to work."""

    libraries: tuple[str, ...] = ()
    """Patterns for the paths of its required libraries."""
    opens: tuple[str, ...] = ()
    """The sonames that it loads by name."""
    variables: tuple[str, ...] = ()
    """Each `NAME=PATH` that leads it to another package's files, from site-packages."""

    def to_table(self) -> dict[str, list[str]]:
        table = {"loads": list(self.libraries), "opens": list(self.opens)}
        table["sets"] = list(self.variables)
        return {key: value for key, value in table.items() if value}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(*(tuple(map(str, table.get(key, ()))) for key in ("loads", "opens", "sets")))


class Helped(NamedTuple):
    """A package, with only what it needs help with."""

    modules: Sequence[str]
    loading: Loading
    needs_condas_runtime: bool
    """Its run path may lead past conda's C++ runtime to the system's, which is then the one that
    conda's own libraries get, and too old for them."""


@dataclass(frozen=True)
class TorchBuild:
    """The facts of one torch wheel. Without `needs.cuda` it is a CPU build."""

    needs: Needs
    numpy1: bool = False
    """Built against NumPy 1, so that it cannot exchange arrays with NumPy 2."""
    cxx11: bool | None = None
    """Whether it has libstdc++'s C++11 string ABI rather than the old one."""
    published: date | None = None
    pythons: tuple[str, ...] = ()
    """Those that the release has wheels for."""

    def to_table(self) -> dict[str, Any]:
        flags: dict[str, object] = {
            "numpy1": self.numpy1 or None,
            "cxx11": self.cxx11,
            "published": self.published,
        }
        flags["pythons"] = " ".join(self.pythons) or None
        return self.needs.to_table() | {key: on for key, on in flags.items() if on is not None}

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        return cls(
            Needs.from_table(table),
            bool(table.get("numpy1")),
            table.get("cxx11"),
            table.get("published"),
            tuple(table.get("pythons", "").split()),
        )
