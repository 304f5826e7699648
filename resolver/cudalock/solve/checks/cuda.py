"""The parts of a stack need one CUDA: the same variant, the same major, and the same functions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from cudalock.facts import nvidia, torch
from cudalock.facts.frameworks import leaders
from cudalock.model.causes import Finding, Problem
from cudalock.model.cuda import is_variant
from cudalock.model.ecosystems import TORCH
from cudalock.model.problems.pairs import LacksFunction, OtherVariant, TwoMajors, UnknownFunction
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.evidence import Evidence
from cudalock.solve.need import Need
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.footprint import Footprint
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution


@dataclass(frozen=True)
class SameVariant:
    """The rule that torchvision, torchaudio and the likes of torchcodec match torch's variant."""

    member: Release
    builds: Builds

    def finding(self, framework: Offer) -> Finding | None:
        member = self.member
        own, theirs = self.builds.stamp(member), self.builds.stamp(framework)
        if not own or not theirs:
            return None
        if own.cuda is None and not member.version.local:  # It loads beside any torch.
            fits = True
        elif (
            member.version.local
            or framework.version.local
            or torch.family()[member.name].needs_exact_cuda(member.version)
        ):
            fits = own == theirs
        else:
            fits = bool(own.cuda and theirs.cuda and own.cuda.major == theirs.cuda.major)
        if fits:
            return None
        problem = OtherVariant(str(member), str(own), str(theirs))
        return Finding(framework.has(problem, f"read: {member.filename}"), hard=True)


@dataclass(frozen=True)
class SameMajor:
    release: Release
    evidence: Evidence

    def finding(self, other: Offer) -> Finding | None:
        own, theirs = self.evidence.cuda_majors(self.release), self.evidence.cuda_majors(other)
        # Between equals, the one on the newer CUDA objects, since it is the one that can go back.
        if not theirs or own & theirs or (other.name not in leaders() and max(own) < max(theirs)):
            return None
        footprint = self.evidence.footprints[self.release]
        source = footprint.source(part.path for part in footprint.required or footprint.back_ends)
        problem = TwoMajors(frozenset(own), str(other), frozenset(theirs))
        return Finding(self.release.has(problem, source), hard=False)


@dataclass(frozen=True)
class HasFunctions:
    """NVIDIA's libraries gain and lose functions within one soname, and torch pins its own."""

    release: Release
    soname: str
    wanted: Sequence[str]
    source: str

    def finding(self, other: Offer) -> Finding | None:
        table = nvidia.exports(self.soname.partition(".")[0])
        exports = table.of(other.version)
        if not (lacked := [s for s in self.wanted if exports and s in table and s not in exports]):
            return None
        having = table.having(lacked)
        problem: Problem = UnknownFunction(other.name, lacked[0], other.version)
        if having:
            nearest = next((each for each in having if each > other.version), having[-1])
            is_newer = nearest > other.version
            problem = LacksFunction(other.name, nearest, is_newer, lacked[0], other.version)
        return Finding(self.release.has(problem, self.source), hard=True)


def _is_companions_variant(release: Release) -> bool:
    """Returns whether it must match torch's variant.

    One that the user has named or installed is judged by its libraries alone.
    """
    is_ours = not (release.direct or release.file.is_installed)
    has_variants = torch.on_index().get(release.name) is torch.Holds.VARIANTS
    return is_ours and has_variants and is_variant(release.version.local or "")


class Cuda(PairCheck):
    def __init__(self, catalog: Catalog, evidence: Evidence) -> None:
        super().__init__(catalog, evidence)
        self._same_major = cache(
            lambda own, partner: self.need(own, partner, "one major", SameMajor(own, evidence))
        )

    def from_facts(self, release: Release) -> Iterator[Need]:
        builds = self.catalog.builds
        if release.name != TORCH and release.name in torch.family() and builds.stamp(release):
            yield self.need(release, TORCH, "family", SameVariant(release, builds), brings_in=True)
        elif _is_companions_variant(release):
            yield self.need(release, TORCH, "family", SameVariant(release, builds))
        for soname, symbol in nvidia.links(release.name, release.version):
            source = f"read: {release.filename}"
            yield from self._functions(HasFunctions(release, soname, [symbol], source))

    def from_reading(self, release: Release, footprint: Footprint) -> Iterator[Need]:
        for part in footprint.required:
            for soname in part.outside:
                wanted, source = part.symbols_from(soname), footprint.source([part.path])
                yield from self._functions(HasFunctions(release, soname, wanted, source))

    def read(self, release: Release, solution: Solution) -> Sequence[Need]:
        majors, found = self.evidence.cuda_majors, super().read(release, solution)
        if not (
            self.catalog.gpu.use_gpu and release in self.evidence.footprints and majors(release)
        ):
            return found
        partners = {name for name, other in solution.releases.items() if majors(other)}
        if leading := partners.intersection(leaders()):  # They set the major.
            # torch's family is held to it more closely.
            partners = leading - {TORCH} if release.name in torch.family() else leading
        return [*found, *(self._same_major(release, n) for n in sorted(partners - {release.name}))]

    def _functions(self, rule: HasFunctions) -> Iterator[Need]:
        for provider in nvidia.providers_of(rule.soname).values() if rule.wanted else ():
            yield self.need(rule.release, provider.package, "functions", rule)
