"""The footprints of the releases that have been read so far, and the host's verdict on each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from cudalock.facts.torch import family
from cudalock.facts.wheels import shipped_contents
from cudalock.host import rules
from cudalock.model.causes import NO_FAULT, OF_THE_SYSTEM, Cause, Code, Verdict
from cudalock.model.contents import Contents
from cudalock.model.cuda import bulk
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import Needs
from cudalock.model.problems.releases import (
    OnlyInPart,
    OnUse,
    OperatorsForCpu,
    OtherCuda,
    UnreadableLibrary,
)
from cudalock.model.request import CudaChoice
from cudalock.solve.catalog import Catalog
from cudalock.solve.offers.footprint import Footprint
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import SearchLimit

MAX_READS = 40
"""The most releases of one package that one request reads."""
_READERS = 4


class Evidence:
    """A release counts as read only once `learn` has been given it, whatever the cache holds."""

    def __init__(self, catalog: Catalog) -> None:
        self._allow = catalog.request.allow
        self._excluded = [seen for seen in catalog.request.observed if seen.is_alone]
        self._host = catalog.host
        self._requested = catalog.requested
        self._choice = catalog.gpu.choice
        self._use_gpu = catalog.gpu.use_gpu
        self._builds = catalog.builds
        self._readings = catalog.readings
        self._reads: Counter[str] = Counter()
        self._verdicts: dict[Offer, Verdict] = {}
        self._too_new: dict[tuple[str, str], tuple[Cause, ...]] = {}
        self.footprints: dict[Offer, Footprint] = {}
        self.cut_short: list[Offer] = []
        """The releases that a few of their libraries have ruled out. They have no footprint."""
        self.first_faults: dict[str, Cause] = {}
        """The cause against the first release of each package to be turned down."""

    def learn(self, releases: Sequence[Release]) -> None:
        """Read the wheels that are new. Raises `SearchLimit`."""
        new = [r for r in releases if r.is_wheel and r not in self._verdicts]
        shipped = {release: shipped_contents(release.name, release.file.sha256) for release in new}
        self._reads.update(release.name for release in new if not shipped[release])
        for release in new:
            if self._reads[release.name] > MAX_READS and not shipped[release]:
                fault = self.first_faults.get(release.name)
                raise SearchLimit(
                    f"gave up after reading {MAX_READS} unsuitable releases of {release.name}",
                    hints=[str(fault)] if fault else [],
                )

        def read(release: Release) -> tuple[Contents, bool]:
            if contents := shipped[release]:
                return contents, True
            return self._readings.contents_until(
                release.file, release.name, release.version, partial(self._rules_out, release)
            )

        pool = ThreadPoolExecutor(_READERS)
        try:
            for release, (found, is_whole) in zip(new, pool.map(read, new), strict=True):
                footprint = self._footprint(release, found)
                if is_whole:
                    self.footprints[release] = footprint
                    verdict = self._judge(release, footprint)
                else:
                    self.cut_short.append(release)
                    verdict = self._host_verdict(release, footprint)
                self._verdicts[release] = verdict.allowing(self._allow, release.name)
                if old := [c for c in self._verdicts[release].causes if c.code in OF_THE_SYSTEM]:
                    self._too_new[release.name, release.version.public] = tuple(old)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def cuda_majors(self, release: Offer) -> set[int]:
        """Returns the CUDA majors that a release is known to have code for."""
        if release.name == TORCH:
            stamp = self._builds.stamp(release)
            return {stamp.cuda.major} if stamp and stamp.cuda else set()
        footprint = self.footprints.get(release)
        return footprint.cuda_majors if footprint else set()

    def verdict(self, release: Offer) -> Verdict:
        if not (self._excluded or release.label):
            return self._verdicts.get(release, NO_FAULT)
        seen = (s.cause for s in self._excluded if s.rules_out(release.name, release.version))
        # One release's wheels are mostly built on one distro, so the others can wait.
        doubts = (
            self._too_new.get((release.name, release.version.public), ()) if release.label else ()
        )
        unread = Verdict(warnings=doubts, last_resort=bool(doubts))
        return self._verdicts.get(release, unread) | Verdict(tuple(seen))

    def _footprint(self, release: Release, contents: Contents) -> Footprint:
        return Footprint(
            release.name,
            release.version,
            contents,
            release.filename,
            use_gpu=self._use_gpu,
            has_pure_twin=release.has_pure_wheel and not release.is_pure,
        )

    def _rules_out(self, release: Release, beginning: Contents) -> bool:
        """Returns whether these required libraries refuse the host, whatever the others hold."""
        footprint = self._footprint(release, beginning)
        verdict = self._host_verdict(release, footprint).allowing(self._allow, release.name)
        # Kernels for one architecture refuse only in a wheel that has no general ones.
        kernels = footprint.needs.kernels if footprint.needs else ()
        is_settled = any(not each.is_specialised for each in kernels)
        return any(is_settled or cause.code in OF_THE_SYSTEM for cause in verdict.causes)

    def _judge(self, release: Release, footprint: Footprint) -> Verdict:
        verdict = Verdict()
        if paths := footprint.contents.unreadable:
            verdict |= Verdict(warnings=(release.has(UnreadableLibrary(paths[0])),))
        elif self._use_gpu and _lacks_its_kernels(release, footprint.contents):
            # What merely depends on torchvision may use only its models and transforms.
            cause = release.has(OperatorsForCpu(), f"read: {release.filename}")
            is_asked = release.name in self._requested
            verdict |= Verdict((cause,)) if is_asked else Verdict(warnings=(cause,))
        found = self._host_verdict(release, footprint)
        verdict |= found
        if footprint.needs and all(cause.code is Code.CUDA_MISMATCH for cause in found.causes):
            verdict |= Verdict(warnings=tuple(self._partial_support(release, footprint)))
            verdict |= Verdict(warnings=tuple(self._uncompiled_ptx(release, footprint)))
        return verdict

    def _host_verdict(self, release: Release, footprint: Footprint) -> Verdict:
        if not (needs := footprint.needs):
            return NO_FAULT
        found = rules.judge(
            release.name, str(release.version), needs, self._host, use_gpu=self._use_gpu
        )
        # No last resort: older releases seldom have kernels that a newer one lacks.
        verdict = replace(found, last_resort=False)
        choice, runtime = self._choice, footprint.runtime
        if choice and runtime and choice.major not in (None, runtime.major):
            problem = OtherCuda(CudaChoice(choice.major), f"CUDA {runtime.major}")
            verdict |= Verdict((release.has(problem, needs.source),))
        return verdict

    def _partial_support(self, release: Release, footprint: Footprint) -> Iterator[Cause]:
        assert footprint.needs
        for library in footprint.gpu_libraries:
            general = {k: n for k, n in library.containers.items() if not k.is_specialised}
            needs = replace(footprint.needs, kernels=bulk(general))
            found = rules.judge(release.name, "", needs, self._host, use_gpu=self._use_gpu)
            for cause in found.causes:
                problem = OnlyInPart(cause.code, library.name, cause.problem)
                yield release.has(problem, footprint.source([library.path]))

    def _uncompiled_ptx(self, release: Release, footprint: Footprint) -> Iterator[Cause]:
        """Yields a warning for each back end whose PTX the driver cannot compile.

        A back end with PTX for the GPU will be picked on it, as vllm's FlashAttention 2 is.

        Without required kernels, back ends are alternatives, as bitsandbytes' are for each CUDA.
        """
        for part in footprint.back_ends if footprint.gpu_libraries else ():
            if part.kernels and footprint.runtime in (None, part.runtime):
                needs = Needs(kernels=(part.kernels,), ptx=part.ptx)
                found = rules.judge(release.name, "", needs, self._host, use_gpu=self._use_gpu)
                for cause in found.causes:
                    if cause.code is Code.DRIVER_TOO_OLD:
                        problem = OnUse(cause.problem, part.libraries[0].name)
                        source = footprint.source([part.path])
                        yield release.inherits(replace(cause, problem=problem, source=source))


def _lacks_its_kernels(release: Release, contents: Contents) -> bool:
    """Returns whether a member of torch's family lacks its kernels.

    One whose label says `+cpu` has to match torch's instead.
    """
    member = family().get(release.name)
    if not (member and member.has_kernels and contents.libraries) or release.version.local == "cpu":
        return False
    return not any(library.containers for library in contents.libraries)
