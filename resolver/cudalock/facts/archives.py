"""PyTorch's official libtorch archives for Linux, and what they ask of a host."""

from dataclasses import dataclass, replace
from functools import cache

from packaging.version import Version

from cudalock.facts import torch
from cudalock.facts.tables import read_rows
from cudalock.facts.wrappers import ABIS
from cudalock.model.cuda import CudaVersion
from cudalock.model.needs import Needs


@dataclass(frozen=True)
class LibtorchArchive:
    version: Version
    """The version, with its variant."""
    cxx11: bool
    path: str
    """Below the `libtorch` folder of PyTorch's server."""


@cache
def archives() -> list[LibtorchArchive]:
    return [
        LibtorchArchive(
            Version(f"{row['libtorch']}+{variant}"),
            ABIS[row["abi"]],
            f"{variant}/{row['name']}-{row['libtorch']}"
            f"{'' if variant in row['unlabelled'].split() else f'+{variant}'}.zip",
        )
        for row in read_rows("libtorch-archives.csv")
        for variant in row["variants"].split()
    ]


@cache
def needs_of(version: Version, cxx11: bool | None, platform: str) -> tuple[Needs, ...]:
    """Returns what an archive or NuGet's copy needs. It has the kernels of its variant's wheel."""
    cuda = CudaVersion.of_variant(version.local or "")
    if platform != torch.BUILDS_PLATFORM:
        return (Needs(cuda),)
    wheel = torch.pypi_builds().get(Version(version.public))
    variant = torch.recorded_build(version, platform)
    alike = variant or (wheel if wheel and wheel.needs.cuda == cuda else None)
    gpu = replace(alike.needs, glibc=None, glibcxx=None, cxxabi=None) if alike else Needs(cuda)
    found = [replace(gpu, executable_stack=False)]
    if wheel and wheel.needs.executable_stack:
        found.append(Needs(executable_stack=True, source=wheel.needs.source, inferred=True))
    for row in read_rows("libtorch-archives.csv"):
        if (row["libtorch"], ABIS[row["abi"]]) == (version.public, cxx11):
            glibc, source = Version(row["glibc"].rstrip("?")), f"recorded: {row['source']}"
            found.append(Needs(glibc=glibc, source=source, inferred="?" in row["glibc"]))
    return tuple(found)
