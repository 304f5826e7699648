"""A package needs a torch that has the symbols, string ABI and Python names that it uses."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto

from packaging.specifiers import SpecifierSet

from cudalock.facts.frameworks import frameworks
from cudalock.facts.packages import library_roles
from cudalock.facts.publishers import Label
from cudalock.model.causes import Code, Finding, Problem
from cudalock.model.ecosystems import TORCH
from cudalock.model.problems.pairs import OtherSeries, OtherStrings, OtherTorchCuda, OutsideBound
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.need import Need
from cudalock.solve.offers.footprint import Footprint
from cudalock.solve.offers.linking import Linking
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release

RECORDED = "recorded bound"


class Aspect(StrEnum):
    """What a package needs of torch. Each member is the name of a method of `Linking`."""

    PYTHON_NAMES = auto()
    CUDA_LIBRARIES = auto()
    SYMBOLS = auto()
    STRINGS = auto()


@dataclass(frozen=True)
class LoadsBeside:
    linking: Linking
    aspect: Aspect
    catalog: Catalog
    findings: dict[Offer, Finding | None] = field(default_factory=dict)

    def finding(self, torch: Offer) -> Finding | None:
        if torch not in self.findings:
            is_moot = _is_ruled_out(torch, self.catalog)
            self.findings[torch] = None if is_moot else getattr(self.linking, self.aspect)(torch)
        return self.findings[torch]


@dataclass(frozen=True)
class WithinBound:
    release: Release
    bound: SpecifierSet
    source: str
    hard: bool
    code: Code = Code.TORCH_ABI

    def finding(self, framework: Offer) -> Finding | None:
        if self.bound.contains(framework.version, prereleases=True):
            return None
        bound = f"{framework.name}{self.bound}"
        problem = OutsideBound(self.code, bound, self.hard, str(framework))
        return Finding(self.release.has(problem, self.source), self.hard)


@dataclass(frozen=True)
class AsLabelled:
    """A publisher's wheel is judged by its name, which spares reading hundreds of megabytes."""

    release: Release
    label: Label
    catalog: Catalog

    def finding(self, torch: Offer) -> Finding | None:
        """Returns a mismatch: hard if we chose the wheel by name, a doubt if the user did."""
        if _is_ruled_out(torch, self.catalog) or not (problem := self._mismatch(torch)):
            return None
        cause = self.release.has(problem, f"declared: {self.release.filename}")
        return Finding(cause, hard=self.release.file.is_published)

    def _mismatch(self, torch: Offer) -> Problem | None:
        label, builds = self.label, self.catalog.builds
        if label.torch and torch.version.release[:2] != label.torch:
            return OtherSeries(label.torch, str(torch))
        if label.cuda and (stamp := builds.stamp(torch)):
            wanted = label.cuda if label.is_exact else label.cuda.major
            if wanted != (stamp.cuda if label.is_exact else stamp.cuda and stamp.cuda.major):
                code = Code.CUDA_MISMATCH if stamp.cuda else Code.CPU_BUILD
                return OtherTorchCuda(code, str(wanted), str(torch), str(stamp))
        if label.cxx11 is not None and not torch.verdict.causes:
            build = builds.build(torch)
            if build and build.cxx11 is (not label.cxx11):
                return OtherStrings(label.cxx11, str(torch))
        return None


class Symbols(PairCheck):
    def from_name(self, release: Release) -> Iterator[Need]:
        if release.label:
            rule = AsLabelled(release, release.label, self.catalog)
            yield self.need(release, TORCH, "label", rule, brings_in=True)

    def from_facts(self, release: Release) -> Iterator[Need]:
        for framework in (each for each in frameworks() if each.name != release.name):
            name, code = framework.name, framework.mismatch
            if recorded := framework.bound(release.name, release.version):
                # A lazy package, such as transformers, has uses that need no framework.
                hard = not library_roles(release.name, release.version).lazy
                rule = WithinBound(release, *recorded, hard, code)
                yield self.need(release, name, RECORDED, rule, brings_in=hard)
            if framework.extras and (bound := self.catalog.bound(release, name, framework.extras)):
                rule = WithinBound(release, bound, f"declared: its {name} extra", False, code)
                yield self.need(release, name, "extra", rule, brings_in=framework.is_needed)
        # Many use TensorFlow beside torch only to load data, so this does not refuse.
        if build := self.catalog.gpu.recorded(release):
            for each in build.bounds:
                rule = WithinBound(release, each.specifier, build.source, False, Code.CUDA_MISMATCH)
                yield self.need(release, each.name, "built with", rule)

    def from_reading(self, release: Release, footprint: Footprint) -> Iterator[Need]:
        linking = Linking(release, footprint, self.catalog.builds)
        may_bring = not self.catalog.request.allow.covers(Code.MISSING_LIBRARY, release.name)
        always = bool(footprint.contents.torch_names)
        aspects = (
            {Aspect.PYTHON_NAMES: always} if always or footprint.contents.likely_torch_names else {}
        )
        if linking.parts:
            aspects |= dict.fromkeys(list(Aspect)[1:], linking.is_hard)
        for aspect, is_needed in aspects.items():
            rule = LoadsBeside(linking, aspect, self.catalog)
            yield self.need(release, TORCH, aspect, rule, brings_in=may_bring and is_needed)
        is_guessed = linking.parts and not (release.label and release.label.torch)
        if is_guessed and (bound := linking.built_for(self.catalog.bound(release, TORCH, [""]))):
            source = footprint.source(part.path for part in linking.parts)
            yield self.need(release, TORCH, "built for", WithinBound(release, bound, source, False))


def _is_ruled_out(torch: Offer, catalog: Catalog) -> bool:
    """Returns whether a torch is unusable anyway, and so is not read for the sake of a rule."""
    if any(cause.code is Code.NO_BUILD for cause in torch.verdict.causes):
        return True
    return not catalog.builds.is_known(torch) and bool(catalog.gpu.verdict(torch).causes)
