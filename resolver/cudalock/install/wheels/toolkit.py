"""Finding the compilers for a lock's builds, before any of them starts."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from cudalock.errors import Incompatible
from cudalock.facts.compilers import provider
from cudalock.facts.toolkits import toolkit_for
from cudalock.host import rules
from cudalock.host.compilers import nvcc_version, toolkit_folders
from cudalock.install.prefix.installed import Installed
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause, Code
from cudalock.model.compilers import ABSENT, CXX, NVCC, Build, Tool
from cudalock.model.host import Host


def matching_toolkit(
    build: Build, own: Iterable[Path], variables: Mapping[str, str]
) -> Path | None:
    """The first with torch's CUDA major, as torch insists, that knows the target's GPUs."""
    for folder in (*own, *toolkit_folders(variables)):
        version = nvcc_version(folder)
        if version and build.cuda and version.major == build.cuda.major:
            older = toolkit_for(version) if version < build.cuda else None
            if not (older and any(c > older.newest_gpu for c in build.capabilities)):
                return folder
    return None


def check_compilers(lock: Lock, host: Host, prefix: Path | None = None) -> None:
    """`host` is this machine, and `prefix` a conda environment. Raises `Incompatible`."""
    causes = [
        cause
        for build in lock.builds
        if not lock.allow.covers(Code.MISSING_TOOLCHAIN, build.package)
        for name, cause in lacking_tools(build, lock, host, prefix).items()
        if name not in build.optional
    ]
    if causes:
        raise Incompatible(
            f"this host cannot build what {lock.path} needs",
            causes,
            hints=["to try anyway, resolve with --allow missing-toolchain"],
        )


def lacking_tools(build: Build, lock: Lock, host: Host, prefix: Path | None) -> dict[str, Cause]:
    """By name, whether or not the build is sure to need them."""
    locked = {package.name for package in lock.pylock.packages}
    causes = {}
    for tool in build.tools:
        seen = host
        if tool.name == NVCC:
            is_locked = (wheel := provider(tool)) and wheel.brings in locked
            if is_locked or matching_toolkit(build, [prefix] if prefix else [], os.environ):
                continue
            seen = replace(host, compilers=(f"{NVCC}={ABSENT}",))
        elif prefix and (tool.name != CXX or any(prefix.glob("bin/*g++"))):
            continue
        if cause := rules.missing_tool(tool, replace(seen, python=lock.python), to_build=True):
            causes[tool.name] = replace(cause, package=build.package, found=_found(tool))
    return causes


def toolkits_in(installed: Installed) -> list[Path]:
    """The folders of those that wheels have put together."""
    return [
        Path(installed.locate(package, path)).parent.parent
        for package, paths in installed.files.items()
        if package.startswith("nvidia-")
        for path in paths
        if path.endswith(f"/bin/{NVCC}")
    ]


def add_links(toolkit: Path) -> None:
    """Wheels cannot hold the links by which a linker finds `-lcudart` in `lib64`."""
    links = {toolkit / "lib64": "lib"}
    for library in sorted(toolkit.glob("lib/*.so.*")):
        links.setdefault(library.with_name(f"{library.name.partition('.so.')[0]}.so"), library.name)
    for link, target in links.items():
        if not os.path.lexists(link):
            link.symlink_to(target)


def _found(tool: Tool) -> str:
    folders = dict.fromkeys(toolkit_folders(os.environ)) if tool.name == NVCC else ()
    return ", ".join(f"nvcc {v} in {each}" for each in folders if (v := nvcc_version(each)))
