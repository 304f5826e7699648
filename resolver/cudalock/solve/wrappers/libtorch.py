"""The builds of libtorch that a target can have: torch's wheels, NuGet's and the official ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.errors import NoAnswer
from cudalock.facts import archives, torch, wrappers
from cudalock.model.causes import Cause, Code, Finding, Verdict
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.libtorch import Libtorch, LibtorchOrigin
from cudalock.model.needs import Needs, TorchBuild
from cudalock.model.problems.pairs import SecondLibtorch
from cudalock.model.problems.releases import OtherPython
from cudalock.model.request import Request
from cudalock.solve.need import Key, Need
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.gpu import GpuConstraints
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.recorded import Recorded, is_out
from cudalock.solve.wrappers.tables import WrapperTables


class LibtorchBuild(Recorded):
    def __init__(
        self, libtorch: Libtorch, needs: Sequence[Needs], wheel: Offer | None = None
    ) -> None:
        super().__init__(LIBTORCH, libtorch.version)
        self.libtorch = libtorch
        self.needs = tuple(needs)
        """Empty for a wheel that has yet to be read."""
        self.wheel = wheel
        """The release that holds it, which may be conda's."""
        self.obstacle = ""
        """Why it cannot be locked now, if its source is turned off or has failed."""


@dataclass(frozen=True)
class NoSecondCopy:
    build: LibtorchBuild

    def finding(self, framework: Offer) -> Finding:
        problem = SecondLibtorch(self.build.libtorch.whence, str(framework))
        return Finding(self.build.has(problem), hard=True)


class Libtorches:
    def __init__(
        self,
        request: Request,
        host: Host,
        builds: Builds,
        gpu: GpuConstraints,
        project: Callable[[str], Sequence[Offer] | None],
        closed: Callable[[], Mapping[LibtorchOrigin, str]],
        provided: str,
        tables: WrapperTables,
    ) -> None:
        self.tables = tables
        self._request = request
        self._host = host
        self._builds = builds
        self._gpu = gpu
        self._project = project
        self._closed = closed
        self._provided = provided
        self._requested = [key_name(each.name) for each in request.requirements]
        self.index_failure = ""
        """Why torch's wheels were passed over, when nothing else needed their index."""

    @cached_property
    def releases(self) -> list[LibtorchBuild]:
        """The builds, newest first, and within a release in order of preference."""
        self._gpu.require_target("libtorch")
        if self._provided:  # Any other would be a second copy.
            return list(map(self._of_conda, self._project(self._provided) or ()))
        found = [*self._wheels(), *self._packages()]
        if TORCH not in self._requested:  # Otherwise the wheel is the one libtorch.
            found += self._archives()
        for build in found:
            build.verdict = self._verdict(build)

        def rank(build: LibtorchBuild) -> tuple[object, ...]:
            libtorch = build.libtorch
            tier, cuda = self._gpu.rank(Stamp(libtorch.cuda) if build.needs else None)
            return tier, list(LibtorchOrigin).index(libtorch.origin), cuda, not libtorch.cxx11

        ranked = sorted(found, key=rank)
        return sorted(ranked, key=lambda build: Version(build.version.public), reverse=True)

    def described(self, build: LibtorchBuild) -> Libtorch:
        """Returns a build's libtorch with its variant and ABI, reading its wheel if need be."""
        if build.needs or not build.wheel or not (facts := self._builds.build(build.wheel)):
            return build.libtorch
        return replace(_of_wheel(build.version, facts), origin=build.libtorch.origin)

    def dependencies(self, build: LibtorchBuild) -> Iterator[Need]:
        if build.wheel:
            yield Need(Key(build.wheel.name), build, only=build.wheel)
            return
        if build.libtorch.origin is LibtorchOrigin.NUGET:
            name, version = build.libtorch.package.split("/")
            yield Need(Key(f"nuget:{name}"), build, specifier=SpecifierSet(f"=={version}"))
        if not self._request.allow.covers(Code.SHADOWED_LIBRARY, LIBTORCH):
            yield Need(Key(TORCH), build, rule=NoSecondCopy(build), brings_in=False)

    def _of_conda(self, release: Offer) -> LibtorchBuild:
        stamp = self._builds.stamp(release)
        version = _of_wheel(
            release.version, TorchBuild(Needs(stamp.cuda if stamp else None))
        ).version
        build = LibtorchBuild(Libtorch(version, None, LibtorchOrigin.CONDA), [], release)
        build.verdict = self._verdict(build)
        return build

    def _wheels(self) -> Iterator[LibtorchBuild]:
        listed: Sequence[Offer] = []
        # A project's scripts may bring in torch, whose wheel is then the one libtorch.
        may_have_torch = not self._request.variation.facts_only or self._request.folder
        if may_have_torch or self.tables.outruns_facts:
            try:
                listed = self._project(TORCH) or []
            except NoAnswer as error:
                if not all(map(is_foreign, self._requested)):
                    raise
                self.index_failure = str(error)
        for wheel in listed:
            if wheel.version.is_prerelease or wheel.on_request:
                continue
            if self._builds.is_known(wheel) and (facts := self._builds.build(wheel)):
                yield LibtorchBuild(_of_wheel(wheel.version, facts), [facts.needs], wheel)
            else:
                yield LibtorchBuild(Libtorch(wheel.version, None, LibtorchOrigin.WHEEL), [], wheel)
        if self._host.platform == torch.BUILDS_PLATFORM and TORCH not in self._requested:
            yield from self._recorded_wheels(are_listed=bool(listed))

    def _recorded_wheels(self, *, are_listed: bool) -> Iterator[LibtorchBuild]:
        """Yields the wheels in the facts, for an index that was not asked or did not answer."""
        cutoffs = self._request.cutoffs
        limit = f" that {cutoffs.label(TORCH)} allows" if cutoffs.of(TORCH, None) else ""
        unlisted = self.index_failure or f"no index has torch{limit}"
        unlisted = "" if self._request.variation.facts_only else unlisted
        variants_closed = self._closed().get(LibtorchOrigin.WHEEL, "")
        for version, default in torch.pypi_builds().items():
            if not is_out(default.published, self._request):
                continue
            offered = [] if are_listed else [(default, unlisted)]
            if variants_closed or not are_listed:
                labelled = (Version(f"{version}+{variant}") for variant in torch.variants())
                variants = (torch.recorded_build(each, self._host.platform) for each in labelled)
                offered += ((facts, variants_closed or unlisted) for facts in variants if facts)
            for facts, obstacle in offered:
                build = LibtorchBuild(_of_wheel(version, facts), [facts.needs])
                build.obstacle = obstacle
                yield build

    def _packages(self) -> Iterator[LibtorchBuild]:
        """Yields NuGet's builds. They have no headers, and so serve only .NET."""
        wanted = [name for name in self._requested if name.startswith("nuget:")]
        if not wanted or (
            TORCH in self._requested and not any(map(wrappers.holds_libtorch, wanted))
        ):
            return
        platform = self._host.platform
        for name, releases in self.tables.releases.items():
            for row in (row for rows in releases.values() for row in rows if row["provides"]):
                if row["platforms"] == platform and is_out(row.published, self._request):
                    version, package = Version(row["provides"]), name.removeprefix("nuget:")
                    libtorch = Libtorch(
                        version, row.cxx11, LibtorchOrigin.NUGET, f"{package}/{row.version}"
                    )
                    build = LibtorchBuild(libtorch, archives.needs_of(version, row.cxx11, platform))
                    build.obstacle = self._closed().get(LibtorchOrigin.NUGET, "")
                    yield build

    def _archives(self) -> Iterator[LibtorchBuild]:
        platform, obstacle = self._host.platform, self._closed().get(LibtorchOrigin.ARCHIVE, "")
        for each in archives.archives() if platform == torch.BUILDS_PLATFORM else ():
            wheel = torch.pypi_builds().get(Version(each.version.public))
            if is_out(wheel.published if wheel else None, self._request):
                libtorch = Libtorch(each.version, each.cxx11, LibtorchOrigin.ARCHIVE, each.path)
                build = LibtorchBuild(
                    libtorch, archives.needs_of(each.version, each.cxx11, platform)
                )
                build.obstacle = obstacle
                yield build

    def _verdict(self, build: LibtorchBuild) -> Verdict:
        verdict = Verdict()
        if build.needs:
            verdict = self._gpu.choice_verdict(build, Stamp(build.libtorch.cuda))
            verdict |= build.judged(build.needs, self._host, use_gpu=self._gpu.use_gpu)
        if build.wheel:
            # The same glibc floor may be in both its symbols and its tag.
            said = {cause.code for cause in verdict.causes}
            causes = (cause for cause in build.wheel.verdict.causes if cause.code not in said)
            verdict |= Verdict(tuple(map(build.inherits, causes)))
        elif build.libtorch.origin is LibtorchOrigin.WHEEL:
            verdict |= Verdict(tuple(self._other_python(build)))
        verdict = verdict.allowing(self._request.allow, LIBTORCH)
        return replace(verdict, warnings=()) if build.wheel else verdict  # torch gives those.

    def _other_python(self, build: LibtorchBuild) -> Iterator[Cause]:
        pythons = torch.pypi_builds()[Version(build.version.public)].pythons
        python = self._host.python
        if not self._request.variation.any_python and python.tag not in pythons:
            yield build.has(OtherPython(python, ", ".join(pythons)))


def _of_wheel(version: Version, facts: TorchBuild) -> Libtorch:
    cuda: CudaVersion | None = facts.needs.cuda
    variant = f"cu{cuda.major}{cuda.minor}" if cuda else "cpu"
    return Libtorch(Version(f"{version.public}+{variant}"), facts.cxx11, LibtorchOrigin.WHEEL)
