"""Packages of other languages in the search: their releases, and what each needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.facts import wrappers
from cudalock.facts.toolkits import toolkits
from cudalock.facts.wrappers import Row
from cudalock.host import rules
from cudalock.model.causes import Cause, Code, Finding, Problem, Quoted, Verdict
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import CUDA_RUNTIME, LIBTORCH, TORCH, is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.libtorch import Libtorch
from cudalock.model.needs import Needs
from cudalock.model.problems.pairs import NoShim, OtherLibtorch, OtherLibtorchStrings
from cudalock.model.problems.releases import OtherPlatform, OtherToolkit
from cudalock.model.request import Request
from cudalock.solve.need import Key, Need
from cudalock.solve.offers.gpu import GpuConstraints
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.recorded import Recorded, is_out
from cudalock.solve.wrappers.libtorch import LibtorchBuild, Libtorches

_OLD_STRINGS = "-precxx11"


class WrapperRelease(Recorded):
    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        super().__init__(name, rows[0].version, rows[0].source)
        self.rows = rows
        """Several where it can go with several releases of libtorch, or of CUDA."""

    def row_for(self, partner: Offer | None) -> Row:
        fitting = (row for row in self.rows if partner and row.is_for(partner.version))
        return next(fitting, self.rows[-1])


class Runtime(Recorded):
    def __init__(self, cuda: CudaVersion, source: str) -> None:
        super().__init__(CUDA_RUNTIME, Version(str(cuda)), source)
        self.needs = Needs(cuda, source=source)


@dataclass(frozen=True)
class Suits:
    """The rule that a libtorch or CUDA runtime suits a wrapper."""

    package: WrapperRelease
    wrappers: "Wrappers"

    def finding(self, partner: Offer) -> Finding | None:
        cause = self.wrappers.objection(self.package, partner)
        return Finding(cause, hard=True) if cause else None


def _without_older(packages: list[WrapperRelease], within: SpecifierSet) -> list[WrapperRelease]:
    """Leaves one release in a range: the one that its own tool takes, whatever the GPU is."""

    def is_passed_over(package: WrapperRelease) -> bool:
        # Pkg resolves for the Julia that runs it. The others fail on a release that is too new.
        codes = (cause.code for cause in package.verdict.causes)
        return package.name.startswith("julia:") and Code.TOOLCHAIN_TOO_OLD in codes

    inside = [each for each in packages if each.version in within]
    taken = min(inside, key=is_passed_over, default=None)
    return [each for each in packages if each is taken or each not in inside]


class Wrappers:
    def __init__(
        self, request: Request, host: Host, gpu: GpuConstraints, libtorches: Libtorches
    ) -> None:
        self._request = request
        self._host = host
        self._gpu = gpu
        self.libtorches = libtorches
        self._pinned = {key_name(each.name) for each in request.requirements if each.specifier}
        self.releases = cache(self._releases)

    def row_verdict(self, package: WrapperRelease, row: Row) -> Verdict:
        needs = row.needs(is_linux=self._host.is_linux)
        verdict = package.judged(needs, self._host, use_gpu=self._gpu.use_gpu)
        if row["broken"]:
            cause = package.has(Quoted(Code.BROKEN_RELEASE, row["broken"]), row.source)
            verdict |= Verdict((cause,))
        if row["doubt"]:
            code, _, says = row["doubt"].partition(": ")
            doubt = package.has(Quoted(Code(code), says), row.source)
            verdict |= Verdict(warnings=(doubt,), last_resort=True)
        if row["cuda"] == "cpu" and self._gpu.use_gpu:
            verdict |= self._gpu.choice_verdict(package, Stamp(None))
        for soname in row["libraries"].split():
            if soname not in (self._host.libraries or ()):
                lack = rules.missing_library(soname, self._host, is_sure=False)
                verdict |= Verdict(warnings=(package.has(lack, row.source),))
        return verdict.allowing(self._request.allow, package.name)

    def misfits(self, package: WrapperRelease, build: LibtorchBuild) -> Iterator[Finding]:
        """Yields how a libtorch differs from the one that a wrapper is for."""
        row, libtorch = package.row_for(build), self.libtorches.described(build)
        found = libtorch.version, libtorch.whence

        def finding(problem: Problem, *, hard: bool) -> Finding:
            return Finding(package.has(problem, row.source), hard)

        if not row.is_for(build.version):
            meant = (each["libtorch"].removeprefix("==") for each in package.rows)
            yield finding(OtherLibtorch(tuple(meant), *found), hard=False)
        if None not in (row.cxx11, libtorch.cxx11) and row.cxx11 != libtorch.cxx11:
            problem = OtherLibtorchStrings(bool(row.cxx11), *found)
            yield finding(problem, hard="?" not in row["abi"])
        if row["shims"] and not self.shim(row, libtorch):
            offered = (shim for shim in row["shims"].split() if "-" not in shim)
            yield finding(NoShim(tuple(offered), *found), hard=True)

    def shim(self, row: Row, libtorch: Libtorch) -> str:
        """Returns the wrapper's prebuilt library for the same string ABI and CUDA major, if any."""
        shims = row["shims"].split()
        if any(shim.endswith(_OLD_STRINGS) for shim in shims):
            shims = [s for s in shims if s.endswith(_OLD_STRINGS) == (libtorch.cxx11 is False)]
        wanted = libtorch.cuda if self._gpu.use_gpu else None
        built = {CudaVersion.of_variant(shim.partition("-")[0]): shim for shim in shims}
        if not wanted:
            return built.get(None, "")
        alike = [cuda for cuda in built if cuda and cuda.major == wanted.major]
        return built[min(alike, key=lambda cuda: abs(cuda.minor - wanted.minor))] if alike else ""

    def _releases(self, name: str) -> list[Offer]:
        if name == LIBTORCH:
            return list(self.libtorches.releases)
        if name == CUDA_RUNTIME:
            return list(self._runtimes())
        found = self.libtorches.tables.releases[name].values()
        packages = [self._package(name, rows) for rows in found]
        for each in self._request.requirements:
            if isinstance(each, wrappers.NewestOf) and each.name == name:
                packages = _without_older(packages, each.specifier)
        return [each for each in packages if self._is_out(each.rows[0])]

    def _is_out(self, row: Row) -> bool:
        return is_out(row.published, self._request)

    def _package(self, name: str, rows: Sequence[Row]) -> WrapperRelease:
        platform = self._host.platform
        fitting = [row for row in rows if platform in (row["platforms"] or platform).split()]
        package = WrapperRelease(name, fitting or rows)
        if not fitting:
            cause = package.has(OtherPlatform(platform), package.source)
            package.verdict = Verdict((cause,))
        elif not fitting[1:]:
            package.verdict = self.row_verdict(package, fitting[0])
        package.verdict |= Verdict(tuple(self._other_cuda(package)))
        return package

    def _other_cuda(self, package: WrapperRelease) -> Iterator[Cause]:
        """Yields a cause if a package has no build for the chosen CUDA.

        The search would find this too, but would blame each toolkit in place of the package.
        """
        choice, rows = self._gpu.choice, package.rows
        if rows[0].partner != CUDA_RUNTIME or not choice or choice.is_cpu:
            return
        chosen = [Version(str(each.cuda)) for each in toolkits() if choice.admits(each.cuda)]
        is_allowed = self._request.allow.covers(Code.CUDA_MISMATCH, package.name)
        if not is_allowed and not any(row.is_for(cuda) for row in rows for cuda in chosen):
            ranges = " or ".join(each for row in rows for each in row["cuda"].split())
            needed = re.sub(r"[=>]=", "", ranges.replace(",<=", " to "))
            yield package.has(OtherToolkit(choice, needed), package.source)

    def _runtimes(self) -> Iterator[Runtime]:
        self._gpu.require_target("a Julia GPU package")
        newest_first = reversed(toolkits())
        for toolkit in sorted(newest_first, key=lambda each: self._gpu.rank(Stamp(each.cuda))):
            runtime = Runtime(toolkit.cuda, f"recorded: {toolkit.source}")
            verdict = self._gpu.choice_verdict(runtime, Stamp(toolkit.cuda))
            verdict |= runtime.judged([runtime.needs], self._host, use_gpu=self._gpu.use_gpu)
            runtime.verdict = verdict.allowing(self._request.allow, CUDA_RUNTIME)
            yield runtime

    def dependencies(self, release: Recorded) -> Iterator[Need]:
        if isinstance(release, LibtorchBuild):
            yield from self.libtorches.dependencies(release)
        if not isinstance(release, WrapperRelease):
            return
        row = release.rows[0]
        for text in row["requires"].split():
            name, specifier = re.split(r"(?=[=~]=)|$", text, maxsplit=1)
            if is_foreign(name) or not self._request.variation.facts_only:
                yield Need(Key(name), release, specifier=SpecifierSet(specifier))
        if row["provides"]:
            own = f"{release.name.removeprefix('nuget:')}/{release.version}"
            build = next((b for b in self.libtorches.releases if b.libtorch.package == own), None)
            # Where NuGet is shunned it is not listed, and no release has a version below 0.
            yield Need(
                Key(LIBTORCH), release, specifier=SpecifierSet("" if build else "<0"), only=build
            )
        if row.partner:
            code = Code.TORCH_ABI if row.partner == LIBTORCH else Code.CUDA_MISMATCH
            ranges = self._ranges(release, code)
            if row.partner == LIBTORCH:
                yield Need(Key(TORCH), release, either=ranges, code=code, brings_in=False)
            yield Need(
                Key(row.partner), release, either=ranges, code=code, rule=Suits(release, self)
            )

    def _ranges(self, package: WrapperRelease, code: Code) -> tuple[SpecifierSet, ...]:
        row, ranges = package.rows[0], tuple(r for row in package.rows for r in row.ranges)
        is_allowed = self._request.allow.covers(code, package.name, row.partner)
        if row.partner == CUDA_RUNTIME:
            return () if is_allowed and self._gpu.choice else ranges
        if not self._is_forced(package) or (row["strict"] == "yes" and not is_allowed):
            return ranges
        if row["strict"] == "series" and not is_allowed:
            return (SpecifierSet(f"{row['libtorch'].rpartition('.')[0]}.*"),)
        return ()

    def _is_forced(self, package: WrapperRelease) -> bool:
        """Returns whether the user pinned both sides.

        Until then, what is inferred binds the search.
        """
        holders = (n in (TORCH, LIBTORCH) or wrappers.holds_libtorch(n) for n in self._pinned)
        return package.name in self._pinned and any(holders)

    def objection(self, package: WrapperRelease, partner: Offer) -> Cause | None:
        # A wheel that is ruled out anyway is not read for the sake of this.
        if isinstance(partner, LibtorchBuild) and (partner.needs or not partner.verdict.causes):
            for cause, hard in self.misfits(package, partner):
                is_allowed = self._request.allow.covers(cause.code, package.name, LIBTORCH)
                is_binding = hard or not self._is_forced(package)
                if cause.code is not Code.TORCH_ABI and is_binding and not is_allowed:
                    return cause
        if package.rows[1:]:
            return next(iter(self.row_verdict(package, package.row_for(partner)).causes), None)
        return None
