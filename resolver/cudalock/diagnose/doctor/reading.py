"""What the solver's rules say of the packages that are installed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement as Declared

from cudalock.binary.elf import MalformedBinary
from cudalock.diagnose.doctor.installed import Environment
from cudalock.facts import nvidia
from cudalock.facts.torch import family
from cudalock.install.installed_index import InstalledSource
from cudalock.install.prefix.overlaps import overwritten
from cudalock.model.causes import Cause, Finding
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.needs import Loading
from cudalock.model.problems.installed import DamagedLibrary, LostLibraries, UnmetRequirement
from cudalock.model.request import Request
from cudalock.model.sonames import is_vendored
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.reading import relevant
from cudalock.solve.compilers import Tooling
from cudalock.solve.need import Candidate, Key, Need
from cudalock.solve.solution import Solution
from cudalock.solve.start import prepared


class Prediction:
    def __init__(
        self, environment: Environment, requested: Sequence[str], request: Request, host: Host
    ) -> None:
        self._packages = environment.packages
        self._installed = environment.installed
        request = replace(request.without_cutoff(), requirements=tuple(map(Declared, requested)))
        self._catalog = catalog = Catalog(
            request, host, InstalledSource(environment.packages, host)
        )
        self._universe, self._pairs = prepared(catalog)
        evidence = self._universe.evidence
        self._releases = {n: r for n in sorted(environment.packages) for r in catalog.with_files(n)}
        self._declared: list[Need] = []
        self._damage: list[Finding] = []
        self._check_torch()
        self._solution = self._as_solution()
        plain = set(requested) - {TORCH, *nvidia.provider_names()}
        others = (
            r for n, r in self._releases.items() if n in plain and self._packages[n].libraries
        )
        evidence.learn(list(dict.fromkeys([*relevant(self._solution, catalog), *others])))
        self._footprints = {r.name: each for r, each in evidence.footprints.items()}
        self.compiled = [
            name
            for name in self._releases
            if name in family() or (name in self._footprints and self._is_gpu_code(name))
        ]
        """The packages with libraries that use torch or CUDA."""
        self.importers = [
            name
            for name, footprint in self._footprints.items()
            if name not in self.compiled
            if footprint.contents.torch_names or footprint.contents.likely_torch_names
        ]
        """The packages that use torch from Python alone."""
        self.linkers = [
            name
            for name in requested
            if name in self._footprints and name not in self.compiled and self._can_miss(name)
        ]
        """The other requested packages for which the loader has to search."""

    @property
    def has_cuda(self) -> bool:
        """Whether a package has CUDA code, or may have, as a torch that cannot be read does."""
        if (torch := self._releases.get(TORCH)) and not self._catalog.builds.stamp(torch):
            return True
        return any(map(self._universe.evidence.cuda_majors, self._releases.values()))

    @property
    def loading(self) -> dict[str, Loading]:
        """What each package must load, less what it opens by name and may know where to find."""
        names = (*self.compiled, *self.linkers)
        footprints = {name: self._footprints[name] for name in names if name in self._footprints}
        return {name: Loading(each.loading.libraries) for name, each in footprints.items()}

    def findings(self, *, elsewhere: bool) -> list[Finding]:
        """`elsewhere` is for a host with known libraries, on which nothing can be loaded."""
        catalog, solution = self._catalog, self._solution
        found = [*self._damage, *self._lost_files()]
        for release in self._releases.values():
            verdict = self._universe.verdict(release)
            found += (Finding(cause, True) for cause in verdict.causes)
            if catalog.gpu.use_gpu or release.name != TORCH:
                found += (Finding(cause, False) for cause in verdict.warnings)
        found += (
            Finding(finding.cause, finding.hard and finding.cause.code not in need.allowed)
            for need, finding in self._pairs.findings(solution)
        )
        found += self._unmet()
        used = {*self.compiled, *solution.dependency_names.get(TORCH, ())}
        found += (Finding(each, each.package in used) for each in overwritten(self._installed))
        found += (Finding(each, False) for each in self._lacking_tools())
        for cause in self._universe.supplies.warnings(solution):
            certain = self._universe.supplies.from_host(self._releases[cause.package], solution)
            found.append(Finding(cause, elsewhere and cause.wanted in certain))
        return [Finding(_versionless(cause), hard) for cause, hard in dict.fromkeys(found)]

    def _lacking_tools(self) -> Iterator[Cause]:
        return Tooling(self._catalog, self._solution).warnings() if self.has_cuda else iter(())

    def _is_gpu_code(self, name: str) -> bool:
        footprint = self._footprints[name]
        parts = (*footprint.required, *footprint.back_ends)
        return any(part.links_torch or part.runtime or part.kernels for part in parts)

    def _can_miss(self, name: str) -> bool:
        """Returns whether the loader searches for a library. One renamed for its wheel is safe."""
        return any(
            part.foreign or not all(is_vendored(each.name) for each in part.libraries[1:])
            for part in self._footprints[name].required
        )

    def _check_torch(self) -> None:
        """Every rule about torch reads its libraries, so a damaged one is taken out first."""
        try:
            if release := self._releases.get(TORCH):
                self._catalog.builds.build(release)
        except MalformedBinary as error:
            cause = self._releases.pop(TORCH).has(DamagedLibrary())
            self._damage.append(Finding(replace(cause, found=str(error)), True))

    def _as_solution(self) -> Solution:
        pins = {Key(name): Candidate(release) for name, release in self._releases.items()}
        requirements: dict[Key, list[Need]] = {key: [] for key in pins}
        pending = list(pins.values())
        for candidate in pending:
            for need in self._catalog.dependencies(candidate):
                if need.faults:
                    continue
                self._declared.append(need)
                if release := self._releases.get(need.on.name):
                    requirements.setdefault(need.on, []).append(need)
                    if need.on not in pins:
                        pins[need.on] = Candidate(release, need.on.extra)
                        pending.append(pins[need.on])
        return Solution(pins, requirements)

    def _unmet(self) -> Iterator[Finding]:
        """Yields the unmet requirements within the GPU stack. The rest is for `pip check`."""
        stack = {*self.compiled, *nvidia.provider_names()}
        for need in self._declared:
            parent, name = need.by, need.on.name
            assert parent
            is_about_stack = name == TORCH or (parent.name in stack and name in {*stack, "numpy"})
            release = self._releases.get(name)
            is_unmet = not need.names(release) if release else name == TORCH and not self._damage
            packages = (
                self._packages[each] for each in (parent.name, name) if each in self._packages
            )
            if is_about_stack and is_unmet and not any(each.is_foreign for each in packages):
                problem = UnmetRequirement(str(need), name, str(release or ""))
                yield Finding(parent.has(problem, f"declared: {parent.filename}"), True)

    def _lost_files(self) -> Iterator[Finding]:
        """Yields the packages that have lost libraries.

        Uninstalling one of two wheels that share paths, as NVIDIA's do, deletes the other's.
        """
        for name in sorted({*self.compiled, *nvidia.provider_names()} & set(self._releases)):
            package = self._packages[name]
            gone = [file for file, path in package.libraries.items() if not os.path.exists(path)]
            if gone and not package.is_foreign:
                cause = self._releases[name].has(LostLibraries(tuple(gone)), "declared: its RECORD")
                yield Finding(cause, True)


def _versionless(cause: Cause) -> Cause:
    """Returns the cause without version 0, which stands in for a libtorch's unknown one."""
    return replace(cause, version="") if cause.version.partition("+")[0] == "0" else cause
