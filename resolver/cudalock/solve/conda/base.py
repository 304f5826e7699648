"""A conda solution, as the search for wheels sees it."""

import fnmatch
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.facts import conda as facts
from cudalock.facts.conda import Role
from cudalock.host import rules
from cudalock.host.fleet import mapped
from cudalock.model.causes import Cause, Finding, Verdict
from cudalock.model.conda import as_pep440, distribution_at, spec_name
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.metadata import BadMetadata, Metadata
from cudalock.model.needs import Needs, TorchBuild
from cudalock.model.problems.requirements import (
    FromConda,
    NotTogether,
    RuledOut,
    UnfitForPython,
    UnfitForTheRest,
)
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.solve.conda.judge import python_of
from cudalock.solve.conda.problem import CondaProblem
from cudalock.solve.need import Key, Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.provided import BARE_LIBTORCH, Provided, TorchFacts
from cudalock.sources.conda import records as records
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import Chosen, as_file, cuda_of, name_of, role_of

# Its file is numbered after its newest symbol version: libstdc++.so.6.0.34 has GLIBCXX_3.4.34.
_LIBSTDCXX = re.compile(r"lib/libstdc\+\+\.so\.6\.0\.(\d+)")


@dataclass(frozen=True)
class Clash:
    """conda has no solution with one of each of these sets of builds."""

    parts: tuple[tuple[str, frozenset[str]], ...]
    """One or two sets of URLs, each with its project's name."""

    def has(self, release: Offer, part: int) -> bool:
        name, urls = self.parts[part]
        return isinstance(release, Provided) and release.name == name and release.urls <= urls


@dataclass(frozen=True)
class NoClash:
    release: Provided
    clash: Clash

    def finding(self, other: Offer) -> Finding | None:
        if not self.clash.has(other, 1):
            return None
        return Finding(self.release.has(NotTogether(str(other))), hard=True)


class CondaBase:
    """Which project a package holds is read from its files, since names differ and mislead."""

    def __init__(
        self,
        chosen: Chosen,
        problem: CondaProblem,
        packages: CondaPackages,
        clashes: Sequence[Clash],
    ) -> None:
        self.chosen = chosen
        self.problem = problem
        self._packages = packages
        self._clashes = clashes
        self.releases = cache(self._releases)

    @property
    def names(self) -> list[str]:
        return list(self._projects)

    def owner(self, name: str) -> Record:
        return self._projects[name][0]

    def host(self) -> Host:
        """Returns the target with conda's Python and C++ runtime in place of its own."""
        python = python_of(self.chosen["python"])
        assert python
        host = replace(self.problem.host, python=python)
        if not self.glibcxx:
            return host
        return mapped(host, lambda each: replace(each, glibcxx=self.glibcxx, cxxabi=None))

    @cached_property
    def glibcxx(self) -> Version | None:
        files = filter(None, map(_LIBSTDCXX.fullmatch, self._owners))
        return next((Version(f"3.4.{match[1]}") for match in files), None)

    def has_library(self, soname: str) -> bool:
        return f"lib/{soname}" in self._owners

    def has_file(self, pattern: str) -> bool:
        return bool(fnmatch.filter(self._owners, pattern))

    def clashes(self, release: Provided) -> list[Need]:
        return [
            Need(Key(clash.parts[1][0]), release, rule=NoClash(release, clash), brings_in=False)
            for clash in self._clashes
            if clash.parts[1:] and clash.has(release, 0)
        ]

    @cached_property
    def _owners(self) -> dict[str, Record]:
        """The package of each path.

        One may hold a project without depending on Python, as libopencv does.
        """
        chosen = [record for _, record in sorted(self.chosen.items())]
        with Pool(CONNECTIONS) as pool:
            listings = pool.map(self._packages.paths, map(as_file, chosen))
            return {path: r for r, paths in zip(chosen, listings, strict=True) for path in paths}

    @cached_property
    def _projects(self) -> dict[str, tuple[Record, str]]:
        """The package of each project, and the version that the project's own metadata gives."""
        found: dict[str, tuple[Record, str]] = {}
        for path, record in self._owners.items():
            if project := distribution_at(path):
                found.setdefault(canonicalize_name(project[0]), (record, project[1]))
        if "libtorch" in self.chosen and TORCH not in found:
            found[BARE_LIBTORCH] = self.chosen["libtorch"], ""
        return found

    def _releases(self, name: str) -> list[Provided]:
        own, stated = self._projects[name]
        theirs, ours = as_pep440(stated), as_pep440(str(own.version))
        # Builds add suffixes to the project's version, or lose it and say 0.0.0.
        if theirs and any(theirs.release) and not (ours and _is_alike(ours, theirs)):
            return [self._provided(name, theirs, [own])]
        groups: dict[tuple[object, ...], list[Record]] = {_kind(own): [own]}
        published = self.problem.records(name_of(own))
        for record in sorted(published, key=self._rank, reverse=True):
            if as_pep440(str(record.version)):
                groups.setdefault(_kind(record), []).append(record)
        return [
            self._provided(name, as_pep440(str(group[0].version)) or Version("0"), group)
            for group in groups.values()
        ]

    def _rank(self, record: Record) -> tuple[object, ...]:
        """Returns a key, highest best: the release, then the newest fully supported CUDA."""
        cuda, ceiling = cuda_of(record), rules.ceiling(self.problem.host)
        is_wanted = bool(cuda) == self.problem.judge.has_gpu
        return (
            record.version,
            is_wanted,
            bool(cuda and ceiling and cuda <= ceiling),
            cuda or CudaVersion(0, 0),
        )

    def _provided(self, name: str, version: Version, group: Sequence[Record]) -> Provided:
        first, urls = group[0], frozenset(record.url for record in group)
        torch = self._torch_facts(first, version) if role_of(first) is Role.TORCH else None
        release = Provided(name, version, urls, cache(partial(self._metadata, name, first)), torch)
        if self.owner(name).url not in urls:
            causes = (
                replace(c, problem=FromConda(c.problem)) for c in self._objections(release, group)
            )
            release.verdict = Verdict(tuple(map(release.inherits, causes)))
        return release

    def _objections(self, release: Provided, group: Sequence[Record]) -> Sequence[Cause]:
        problem = self.problem
        for requirement in problem.asked.get(name_of(group[0]), ()):
            if not (group := problem.matching(requirement, group)):
                return [Cause(RuledOut(str(requirement)))]
        if causes := min((problem.judge.verdict(record).causes for record in group), key=len):
            return causes
        if any(not clash.parts[1:] and clash.has(release, 0) for clash in self._clashes):
            return [Cause(UnfitForPython(problem.python) if problem.python else UnfitForTheRest())]
        return []

    def _metadata(self, name: str, record: Record) -> Metadata:
        for path in self._packages.paths(as_file(record)):
            if (found := distribution_at(path)) and canonicalize_name(found[0]) == name:
                return self._packages.metadata(as_file(record), path)
        raise BadMetadata(f"{record.file_name} has no metadata for it")

    def _torch_facts(self, record: Record, version: Version) -> TorchFacts:
        cuda = cuda_of(record)

        @cache
        def read() -> tuple[TorchBuild, Container[str] | None]:
            if not self.problem.host.is_linux:
                return TorchBuild(Needs(cuda)), None
            build, exports = self._packages.torch_build(as_file(self._holder(record)), cuda)
            # conda's own bound on NumPy has seen to that ABI.
            return replace(build, numpy1=False), frozenset(exports) or None

        def build() -> TorchBuild:
            cxx11 = facts.torch_cxx11(records.channel_of(record), version)
            return read()[0] if cxx11 is None else TorchBuild(Needs(cuda), cxx11=cxx11)

        is_clear = cuda or not records.is_for_gpus(record)
        return TorchFacts(Stamp(cuda) if is_clear else None, build, lambda: read()[1])

    def _holder(self, record: Record) -> Record:
        """Returns the package with the libraries of a build of pytorch."""
        if "libtorch" not in map(spec_name, record.depends):
            return record
        candidates = [*self.chosen.values(), *reversed(self.problem.records("libtorch"))]
        alike = (r for r in candidates if name_of(r) == "libtorch" and _kind(r) == _kind(record))
        return next(alike, record)


def _kind(record: Record) -> tuple[object, ...]:
    """Returns a key that is shared by the builds which are one release to a wheel."""
    return str(record.version), cuda_of(record) if role_of(record) is Role.TORCH else None


def _is_alike(first: Version, second: Version) -> bool:
    return Version(first.base_version) == Version(second.base_version)
