"""Finding the compilers for what a lock builds at install, and for what it compiles as it runs."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.extras import need_conda
from cudalock.facts.compilers import can_be_fetched, provider
from cudalock.facts.toolkits import toolkit_for
from cudalock.files import cache_dir
from cudalock.host import rules
from cudalock.host.compilers import gcc_version, nvcc_version, toolkit_folders
from cudalock.install.prefix.installed import Installed
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause, Code
from cudalock.model.compilers import ABSENT, CXX, NVCC, Build, Tool
from cudalock.model.cuda import CudaVersion
from cudalock.model.host import Host
from cudalock.net.settings import IndexSettings


def matching_toolkit(
    build: Build, own: Iterable[Path], variables: Mapping[str, str]
) -> Path | None:
    """The first with torch's CUDA major, as torch insists, that knows the target's GPUs."""
    if not build.cuda:
        return None
    for folder in (*own, *toolkit_folders(variables), _fetched(build.cuda)):
        version = nvcc_version(folder)
        if version and version.major == build.cuda.major:
            older = toolkit_for(version) if version < build.cuda else None
            if not (older and any(c > older.newest_gpu for c in build.capabilities)):
                return folder
    return None


def prepare_compilers(
    lock: Lock,
    host: Host,
    settings: IndexSettings,
    report: Callable[[str], None],
    prefix: Path | None = None,
) -> None:
    """Fetches an nvcc if it must and can. Raises `Incompatible` if a tool is still lacking.

    `host` is this machine, and `prefix` a conda environment.
    """
    builds = [b for b in lock.builds if not lock.allow.covers(Code.MISSING_TOOLCHAIN, b.package)]
    wanting = (b for b in builds if NVCC in lacking_tools(b, lock, host, prefix))
    if cuda := next((b.cuda for b in wanting), None):
        _fetch(cuda, host, settings, report)
    causes = [
        cause
        for build in builds
        for name, cause in lacking_tools(build, lock, host, prefix).items()
        if name not in build.optional
    ]
    if causes:
        raise Incompatible(
            f"this host cannot build what {lock.path} needs",
            causes,
            hints=["to try anyway, resolve with --allow missing-toolchain"],
        )


def toolkit_to_run(
    lock: Lock, prefix: Path, host: Host, settings: IndexSettings, report: Callable[[str], None]
) -> Path | None:
    """Returns the toolkit for what compiles as it runs, which it fetches if it must and can."""
    capabilities = tuple(gpu.capability for gpu in host.gpus or () if gpu.capability)
    for build in (replace(each, capabilities=capabilities) for each in lock.late_builds):
        if build.cuda and not lock.allow.covers(Code.MISSING_TOOLCHAIN, build.package):
            if found := matching_toolkit(build, [prefix], os.environ):
                return found
            _fetch(build.cuda, host, settings, report)
            return matching_toolkit(build, [prefix], os.environ)
    return None


def header_folders(toolkit: Path, site: Path) -> list[Path]:
    """torch's headers include cuBLAS's and others', which NVIDIA's wheels have."""
    return [*sorted(toolkit.glob("targets/*/include")), *sorted(site.glob("nvidia/*/include"))]


def _fetch(
    cuda: CudaVersion, host: Host, settings: IndexSettings, report: Callable[[str], None]
) -> None:
    """A failure only warns, since what needs the tool will say so."""
    if not can_be_fetched(Tool(NVCC, cuda), host):
        return
    try:
        if not settings.has_public_indexes:
            raise BadInput("--no-index rules that out")
        need_conda("that")
        from cudalock.install.conda.nvcc import fetch_nvcc
        from cudalock.sources.repository import Repository

        with Repository(settings, cache_dir(), report) as repository:
            fetch_nvcc(_fetched(cuda), cuda, gcc_version(os.environ), host, repository, report)
    except (BadInput, NoAnswer) as error:
        reason = "; ".join([str(error), *error.hints])
        report(f"warning: cannot fetch nvcc from conda-forge: {reason}")


def _fetched(cuda: CudaVersion) -> Path:
    return cache_dir() / "toolkits" / f"cuda-{cuda}-gcc-{gcc_version(os.environ)}"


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
    if not os.path.lexists(toolkit / "lib64"):
        (toolkit / "lib64").symlink_to("lib")
    name_for_linker(toolkit / "lib", [Path(each.name) for each in toolkit.glob("lib/*.so.*")])


def name_for_linker(folder: Path, libraries: Iterable[Path]) -> None:
    """Gives each library a link in the folder, by its name without a version."""
    for library in sorted(libraries):
        if not os.path.lexists(link := folder / f"{library.name.partition('.so.')[0]}.so"):
            link.symlink_to(library)


def _found(tool: Tool) -> str:
    folders = dict.fromkeys(toolkit_folders(os.environ)) if tool.name == NVCC else ()
    return ", ".join(f"nvcc {v} in {each}" for each in folders if (v := nvcc_version(each)))
