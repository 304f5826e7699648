"""What packages compile with, and where to get it."""

import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts.distros import install_command, package_manager
from cudalock.facts.tables import first_source, read_text
from cudalock.model.compilers import NVCC, Tool
from cudalock.model.cuda import Capability
from cudalock.model.host import Host

FIRST_CUDA_ON_CONDA_FORGE = 12
"""Its `cuda-nvcc` has no earlier release."""


@dataclass(frozen=True)
class ToolUse:
    tools: tuple[str, ...]
    unless: str
    """A package that has everything compiled already."""
    source: str


@dataclass(frozen=True)
class Bundled:
    cuda_major: int
    oldest_gpu: Capability | None
    variable: str
    source: str


@dataclass(frozen=True)
class ToolProvider:
    requirement: str
    brings: str
    """The package that has the tool itself."""
    path: str


def uses(name: str, version: Version) -> list[ToolUse]:
    """Returns what a release compiles with when it runs."""
    rows = _about("need", name, version)
    return [ToolUse(tuple(row["tools"]), row.get("unless", ""), _source(row)) for row in rows]


def bundled_ptxas(name: str, version: Version) -> list[Bundled]:
    return [
        Bundled(
            row["cuda"],
            Capability.parse(row["oldest-gpu"]) if "oldest-gpu" in row else None,
            row["variable"],
            _source(row),
        )
        for row in _about("bundled", name, version)
    ]


def provider(tool: Tool) -> ToolProvider | None:
    for row in _tables()["provider"]:
        if tool.cuda and (row["tool"], row["cuda"]) == (tool.name, tool.cuda.major):
            return ToolProvider(
                row["requirement"].format(cuda=tool.cuda), row["brings"], row["path"]
            )
    return None


def can_be_fetched(tool: Tool, host: Host) -> bool:
    """Whether it is an nvcc that conda-forge has."""
    is_there = tool.cuda and tool.cuda.major >= FIRST_CUDA_ON_CONDA_FORGE
    return bool(tool.name == NVCC and is_there and host.is_linux)


def build_variables(name: str) -> dict[str, str]:
    """Returns the variables for a build, with `{families}` still to be filled in."""
    return next((row["variables"] for row in _tables()["build"] if row["package"] == name), {})


def how_to_install(tool: Tool, host: Host) -> str:
    """Returns the install command, or with no known distro each one's packages, or nothing."""
    row, distro = _tables()["install"].get(tool.name, {}), host.distro
    if host.platform.startswith("windows"):
        return str(row.get("windows") or row.get("anywhere", "")).format(cuda=tool.cuda)
    if tool.cuda and tool.cuda.major < FIRST_CUDA_ON_CONDA_FORGE:
        return f"install NVIDIA's CUDA Toolkit {tool.cuda}, and set CUDA_HOME to it"
    if tool.cuda:
        return (
            f"micromamba create -p ~/cuda -c conda-forge cuda-nvcc cuda-version={tool.cuda}, "
            "and set CUDA_HOME=~/cuda"
        )
    if "anywhere" in row:
        return str(row["anywhere"])
    packages = {
        key: text.format(python=host.python.series)
        for key, text in row.items()
        if key not in ("source", "windows")
    }
    if (manager := package_manager(distro)) is None:
        return ", ".join(f"{each}: {package}" for each, package in packages.items())
    return install_command(distro, packages[manager]) if manager in packages else ""


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(read_text("compilers.toml"))


def _about(kind: str, name: str, version: Version) -> list[dict[str, Any]]:
    return [
        row
        for row in _tables()[kind]
        if row["package"] == name
        if SpecifierSet(row.get("releases", "")).contains(version, prereleases=True)
    ]


def _source(row: dict[str, Any]) -> str:
    return f"recorded: {first_source(row)}"
