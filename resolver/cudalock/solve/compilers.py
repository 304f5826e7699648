"""The tools that a solution compiles with, and the wheels that provide some of them."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from cudalock.facts import compilers as facts
from cudalock.facts.compilers import ToolProvider
from cudalock.facts.packages import library_roles
from cudalock.host import rules
from cudalock.model.causes import Cause
from cudalock.model.compilers import (
    CC,
    CUDA_SOURCES,
    CXX,
    HEADERS,
    NVCC,
    PTXAS,
    RUST,
    Build,
    Tool,
    perhaps,
)
from cudalock.model.cuda import Capability, CudaVersion
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import Needs
from cudalock.model.problems.host import PtxasTooNew
from cudalock.project.code.compiling import compiling
from cudalock.solve.catalog import Catalog
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution

_IN_CONDA = {
    CC: "bin/*gcc",
    CXX: "bin/*g++",
    NVCC: "bin/nvcc",
    HEADERS: "include/*/Python.h",
    RUST: "bin/rustc",
}
_NINJA = "ninja"
"""`torch.utils.cpp_extension.load` insists on it, and torch does not require it."""


@dataclass(frozen=True)
class _Want:
    package: str
    tool: Tool
    source: str
    variable: str = ""
    """What leads the package to a provider."""
    is_to_build: bool = False
    is_sure: bool = True
    file: str = ""
    """The project's file that has the package compile."""


def _with_companions(compilers: Set[str]) -> set[str]:
    """Returns the compilers with what any extension also takes: C++ and Python's headers."""
    return {*compilers, CXX, HEADERS} if compilers else set()


class Tooling:
    def __init__(self, catalog: Catalog, solution: Solution) -> None:
        self._catalog = catalog
        self._host = catalog.host
        self._releases = solution.releases
        self._own = solution.with_files.values()  # conda sees to the needs of its packages.
        torch = self._releases.get(TORCH)
        stamp = catalog.builds.stamp(torch) if torch and catalog.gpu.use_gpu else None
        self._cuda = stamp.cuda if stamp else None
        sources = (release for release in self._own if not release.is_wheel)
        tools = {release.name: catalog.metadata(release).built_with for release in sources}
        if project := catalog.request.project:
            tools[project.name] = project.built_with
        builds = dict(self._builds(tools)) if torch else {}
        self.builds = list(builds)
        wants = [
            _Want(build.package, tool, "read: its source", is_to_build=True, is_sure=is_sure)
            for build, possible in builds.items()
            for tool in build.tools
            if (is_sure := tool.name not in build.optional) or tool.name in possible
        ]
        wants += (
            _Want(name, Tool(RUST), "read: its source", is_to_build=True, is_sure=RUST in own)
            for name, own in sorted(tools.items())
            if own & {RUST, perhaps(RUST)}
        )
        if self._host.platform.startswith("windows"):  # Few such machines have a compiler.
            wants += (
                _Want(r.name, Tool(CXX), "read: its other files", is_to_build=True, is_sure=False)
                for r in self._own
                if r.must_compile and TORCH not in tools[r.name]
            )
        if self._host.is_linux and catalog.gpu.use_gpu:
            wants += (want for release in self._own for want in self._to_run(release))
        in_conda, folder = catalog.conda_has, catalog.request.folder
        self._compiling = compiling(folder) if torch and folder else None
        wants += self._of_project()
        self._wants = [w for w in wants if not in_conda(_IN_CONDA.get(w.tool.name, ""))]

    def lacking_providers(self) -> list[str]:
        """Returns the requirements for the tools' wheels that the solution lacks.

        They are locked whatever the host has, so that any host will do.
        """
        found = (self._provider(want) for want in self._wants)
        lacking = {p.requirement for p in found if p and p.brings not in self._releases}
        has_ninja = _NINJA in self._releases or self._catalog.conda_has(f"bin/{_NINJA}")
        return sorted(lacking | ({_NINJA} if self._compiling and not has_ninja else set()))

    def needs(self, name: str, others: Needs | None) -> Needs | None:
        """Returns `others` with the tools that any host must have for the package to run."""
        wants = (w for w in self._of_host() if w.package == name and not w.is_to_build)
        if not (own := [want for want in wants if want.tool.name != PTXAS]):
            return others
        needs = others or Needs(source=own[0].source)
        return replace(needs, compilers=tuple(want.tool for want in own))

    def variables(self, name: str) -> tuple[str, ...]:
        """Returns a package's variables, each as `NAME=PATH` with a path from site-packages."""
        wants = (want for want in self._wants if want.package == name and want.variable)
        found = [f"{w.variable}={p.path}" for w in wants if (p := self._locked_provider(w))]
        recorded = library_roles(name, self._releases[name].version).sets
        return (*found, *(text for package, text in recorded if package in self._releases))

    def warnings(self) -> Iterator[Cause]:
        for want in self._of_host():
            if want.tool.name == PTXAS:
                cause: Cause | None = Cause(PtxasTooNew(want.variable, want.tool.cuda))
            else:
                cause = rules.missing_tool(
                    want.tool,
                    self._host,
                    to_build=want.is_to_build,
                    is_sure=want.is_sure,
                    is_fetched=True,
                    file=want.file,
                )
            if cause:
                release = self._releases.get(want.package)
                version = str(release.version) if release else ""
                yield Cause(cause.problem, want.package, version, want.source)

    def _of_host(self) -> list[_Want]:
        return [want for want in self._wants if not self._locked_provider(want)]

    def _provider(self, want: _Want) -> ToolProvider | None:
        return facts.provider(want.tool) if self._host.is_linux else None

    def _locked_provider(self, want: _Want) -> ToolProvider | None:
        provider = self._provider(want)
        return provider if provider and provider.brings in self._releases else None

    def _builds(self, tools: Mapping[str, Set[str]]) -> Iterator[tuple[Build, set[str]]]:
        """Yields each build, with the tools that it may need unasked."""
        for name, own in sorted(tools.items()):
            if TORCH in own:
                cuda = self._cuda if CUDA_SOURCES in own else None
                build = Build(name, cuda, self._capabilities() if cuda else ())
                sure = _with_companions(own & {CXX, NVCC} if cuda else own & {CXX})
                possible = {t for t in (CXX, NVCC) if perhaps(t) in own and (cuda or t == CXX)}
                optional = tuple(tool.name for tool in build.tools if tool.name not in sure)
                yield replace(build, optional=optional), _with_companions(possible)

    def _capabilities(self) -> tuple[Capability, ...]:
        """Returns the target's capabilities, or if those are unknown all that torch supports."""
        found = {gpu.capability for gpu in self._host.gpus or () if gpu.capability}
        if not found and (needs := self._catalog.gpu.needs(self._releases[TORCH])):
            found = {arch.capability for kernels in needs.kernels for arch in kernels.sass}
        return tuple(sorted(found))

    def _of_project(self) -> Iterator[_Want]:
        """Yields what torch needs for the extensions that the project has it compile as it runs."""
        if own := self._compiling:
            want = _Want(TORCH, Tool(CXX), f"read: {own.file}", is_sure=own.is_sure, file=own.file)
            yield from (want, replace(want, tool=Tool(HEADERS)))
            if own.has_cuda and self._cuda:
                yield replace(want, tool=Tool(NVCC, self._cuda), variable="CUDA_HOME")

    def _to_run(self, release: Release) -> Iterator[_Want]:
        for use in facts.uses(release.name, release.version):
            for name in () if use.unless in self._releases else use.tools:
                if name != NVCC:
                    yield _Want(release.name, Tool(name), use.source)
                elif self._cuda:
                    yield _Want(release.name, Tool(name, self._cuda), use.source, "CUDA_HOME")
        for bundled in facts.bundled_ptxas(release.name, release.version):
            if newest := self._too_old_for(bundled):
                yield _Want(release.name, Tool(PTXAS, newest), bundled.source, bundled.variable)

    def _too_old_for(self, bundled: facts.Bundled) -> CudaVersion | None:
        """Returns the CUDA of the oldest driver that would be given its code and cannot load it."""
        oldest = bundled.oldest_gpu
        ceilings = (
            rules.ceiling(kind)
            for kind in self._host.kinds or (self._host,)
            if not oldest or any(g.capability and g.capability >= oldest for g in kind.gpus or ())
        )
        return min((c for c in ceilings if c and c.major < bundled.cuda_major), default=None)
