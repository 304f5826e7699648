"""The host as a constraint on GPU packages."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from urllib.parse import unquote

from packaging.requirements import Requirement

from cudalock.binary.torch_wheel import Stamp
from cudalock.errors import BadInput
from cudalock.facts import conda, torch, wrappers
from cudalock.facts.gpu_faults import Refuses, gpu_faults
from cudalock.facts.gpus import other_maker
from cudalock.facts.packages import RecordedBuild, library_needs, recorded_build
from cudalock.facts.publishers import Label, publishers
from cudalock.host import rules
from cudalock.model.causes import Verdict
from cudalock.model.conda import CondaRequirement, cuda_in_build
from cudalock.model.cuda import CudaVersion, is_variant, other_accelerator
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.needs import Needs
from cudalock.model.problems import releases as problems
from cudalock.model.request import CudaChoice, Request
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release


def cuda_choice(request: Request, host: Host) -> CudaChoice | None:
    """`--cuda`, or what implies it: a pin such as `torch==2.8.0+cpu`, or a Mac."""
    if request.cuda:
        return request.cuda
    for requirement in request.requirements:
        name = key_name(requirement.name)
        if isinstance(requirement, CondaRequirement) and (choice := _conda_choice(requirement)):
            return choice
        if is_foreign(name) and wrappers.is_for_cpu(name):
            return CudaChoice()
        if name in torch.with_variants() or name == LIBTORCH:
            for specifier in requirement.specifier:
                label = specifier.version.partition("+")[2]
                if specifier.operator != "!=" and is_variant(label):
                    return CudaChoice.parse(label)
            if _named_accelerators([requirement]):
                return CudaChoice()
    return CudaChoice() if host.platform.startswith("macos") else None


def _named_accelerators(requirements: Iterable[Requirement]) -> set[str]:
    """Returns which of `ROCm` and `XPU` have a build that is pinned, or named by its file."""
    texts = []
    for each in requirements:
        texts += [clause.version for clause in each.specifier if clause.operator != "!="]
        texts.append(unquote(each.url or "").rpartition("/")[2])
    labels = (label for text in texts for label in re.findall(r"\+([\w.]+)", text.lower()))
    return {other_accelerator(label).partition(" ")[0] for label in labels} - {""}


def _conda_choice(requirement: CondaRequirement) -> CudaChoice | None:
    role = conda.roles().get(requirement.package)
    if role is conda.Role.CPU or (role in conda.FRAMEWORKS and "cpu" in requirement.build):
        return CudaChoice()
    cuda = cuda_in_build(requirement.build) if role is conda.Role.TORCH else None
    return CudaChoice(cuda.major, cuda.minor) if cuda else None


def require_target(what: str, choice: CudaChoice | None, host: Host) -> None:
    """Raises `BadInput`."""
    if not choice:
        require_nvidia(what, host)
    if choice or host.is_gpu_target:
        return
    lack = host.gpu_obstacle or "no GPU was detected"
    raise BadInput(
        f"{what} was requested, but {lack} and no target was given",
        hints=[
            'to lock for a GPU machine: --driver 535.183.01 --gpu "RTX 4090", or --host FILE'
            " (`cudalock host -o FILE` writes one there)",
            "to run without a GPU: --cuda cpu",
        ],
    )


def require_nvidia(what: str, host: Host) -> None:
    """Raises `BadInput` for another maker's GPU, which neither a CUDA nor a CPU lock would use."""
    for gpu in host.other_gpus or ():
        if maker := other_maker(gpu.name):
            raise BadInput(
                f"{what} was requested for {gpu.name}, which needs a build for {maker.name}'s"
                f" {maker.build}; cudalock chooses among CUDA and CPU builds only",
                hints=[
                    f"torch's {maker.build} builds are on PyTorch's index. To lock one unchecked,"
                    f" pin it and name its folder, as in torch==VERSION+{maker.example}"
                    f" --extra-index-url https://download.pytorch.org/whl/{maker.example}",
                    f"for another framework, {maker.name} says where its build is",
                    "to run without the GPU: --cuda cpu",
                    'to lock for an NVIDIA machine: --driver 535.183.01 --gpu "RTX 4090"',
                ],
            )


class GpuConstraints:
    def __init__(self, request: Request, host: Host, builds: Builds) -> None:
        self._host = host
        self._builds = builds
        self._allow = request.allow
        self.choice = cuda_choice(request, host)
        stated = (*request.requirements, *request.constraints)
        self._accelerators = _named_accelerators(stated)
        self._pins = {(key_name(r.name), str(clause)) for r in stated for clause in r.specifier}
        self._asked = {key_name(each.name) for each in request.requirements}
        self._with_extras = {key_name(each.name) for each in request.requirements if each.extras}
        self._ceiling = rules.ceiling(host)
        self.use_gpu = not (self.choice and self.choice.is_cpu)
        self.verdict = cache(self._verdict)

    def needs(self, release: Offer) -> Needs | None:
        """Returns what a usable release asks of any host."""
        if release.name == TORCH:
            build = self._builds.build(release)
            return build.needs if build else None
        return library_needs(release.name, release.version)

    def recorded(self, release: Offer) -> RecordedBuild | None:
        """Returns the recorded build of a wheel on a GPU target.

        A file that the user names may be anybody's build.
        """
        if not (self.use_gpu and isinstance(release, Release)) or release.direct:
            return None
        if release.version.local:
            return None
        return recorded_build(release.name, release.version, self._host.platform)

    def best_first(self, variants: Sequence[Offer]) -> list[Offer]:
        """Order one release's variants. Those of a foreign package come in order."""
        if not variants[1:] or is_foreign(variants[0].name):
            return list(variants)
        if variants[0].name in publishers():
            return sorted(variants, key=self._published_rank)
        if variants[0].name not in torch.with_variants():  # triton's `+git` is a nightly build.
            return sorted(variants, key=lambda release: release.version.local is not None)
        return sorted(
            variants,
            key=lambda r: (self.rank(self._builds.stamp(r)), bool(r.version.local or r.folder)),
        )

    def _published_rank(self, release: Offer) -> tuple[object, ...]:
        """Returns a sort key: the index's wheel, those for the newest torch, then the sdist."""
        if not (label := release.label):
            return (int(not self.use_gpu) if release.is_wheel else 3,)
        series = tuple(-number for number in label.torch or ())
        place = 2 if self.use_gpu or label.cuda else 0
        return place, series, self.rank(Stamp(label.cuda))

    def rank(self, stamp: Stamp | None) -> tuple[int, tuple[int, int]]:
        """Returns a sort key, in which the newest CUDA that the driver fully supports leads."""
        cuda = stamp.cuda if stamp else None
        if stamp and stamp.accelerator:
            return 3, (0, 0)
        if not self.use_gpu:
            return 0 if stamp and not cuda else 1, (0, 0)
        if cuda is None:
            return 2, (0, 0)
        if self._ceiling and cuda <= self._ceiling:
            return 0, (-cuda.major, -cuda.minor)
        return 1, (cuda.major, cuda.minor)

    def _verdict(self, release: Offer) -> Verdict:
        if release.name == TORCH:
            return self._torch_verdict(release)
        needs = library_needs(release.name, release.version)
        is_recorded = needs or gpu_faults(release.name, str(release.version))
        verdict = self._judge(release, needs or Needs()) if is_recorded else Verdict()
        if accelerator := other_accelerator(release.version.local or ""):
            verdict |= self._accelerator_verdict(release, accelerator).allowing(
                self._allow, release.name
            )
        if isinstance(release, Release) and release.label:
            verdict |= self._label_verdict(release, release.label)
        if build := self.recorded(release):
            verdict |= self._recorded_verdict(release, build)
        return verdict

    def _recorded_verdict(self, release: Offer, build: RecordedBuild) -> Verdict:
        if build.wants and release.name not in self._with_extras:  # An extra asks for CUDA.
            self.require_target(release.name)
        if not (build.lacks and (self.choice or self._host.is_gpu_target)):
            return Verdict()
        cause = release.has(build.lacks, build.source)
        if build.refuses and release.name in self._asked:
            return Verdict((cause,)).allowing(self._allow, release.name)
        return Verdict(warnings=(cause,))

    def _accelerator_verdict(self, release: Offer, accelerator: str) -> Verdict:
        """A build for another maker's GPUs is taken only if the user has asked for one."""
        is_named = release.direct or (isinstance(release, Release) and release.file.is_installed)
        is_named |= accelerator.partition(" ")[0] in self._accelerators
        # AMD has builds such as `+gitfc14c65`, whose label does not say what they are for.
        if release.version.local:
            is_named |= (release.name, f"=={release.version}") in self._pins
        if self.use_gpu and (release.name in torch.family() or not is_named):
            return Verdict((release.has(problems.OtherAccelerator(accelerator, wants_cuda=True)),))
        if not is_named:
            return Verdict((release.has(problems.OtherAccelerator(accelerator, wants_cuda=False)),))
        return Verdict(warnings=(release.has(problems.UncheckedAccelerator(accelerator)),))

    def _label_verdict(self, release: Release, label: Label) -> Verdict:
        if not (self.use_gpu and release.file.is_published):
            return Verdict()
        source = f"declared: {release.filename}"
        needs = Needs(runtime=label.cuda and CudaVersion(label.cuda.major, 0), source=source)
        verdict = self._judge(release, needs)
        if not (label.cuda and (not self.choice or self.choice.major == label.cuda.major)):
            verdict |= self.choice_verdict(release, Stamp(label.cuda))
        return verdict.allowing(self._allow, release.name)

    def _judge(self, release: Offer, needs: Needs) -> Verdict:
        verdict = rules.judge(
            release.name,
            str(release.version),
            needs,
            self._host,
            use_gpu=self.use_gpu,
            refusing=self._refusing(release),
        )
        return verdict.allowing(self._allow, release.name)

    def _refusing(self, release: Offer) -> tuple[Refuses, ...]:
        """Returns the kinds of recorded fault that rule it out. An own build may be mended."""
        if release.name not in self._asked or release.direct or release.version.local:
            return ()
        is_pinned = (release.name, f"=={release.version}") in self._pins
        return (Refuses.ASKED,) if is_pinned else (Refuses.ASKED, Refuses.UNPINNED)

    def _torch_verdict(self, release: Offer) -> Verdict:
        self.require_target(TORCH)
        stamp = self._builds.stamp(release)
        if stamp is None:
            return Verdict(warnings=(release.has(problems.UnknownCuda()),))
        wanted = self.choice_verdict(release, stamp).allowing(self._allow, TORCH)
        if not self._builds.is_known(release):
            # Reading costs most of the wheel, so first see whether its CUDA version rules it out.
            known = Needs(stamp.cuda, source=f"read: {release.filename}")
            early = wanted | self._judge(release, known)
            if early.causes or release.verdict.causes:
                return early
        build = self._builds.build(release)
        assert build
        verdict = wanted | self._judge(release, build.needs)
        if self.use_gpu and stamp.cuda and not build.needs.kernels:
            verdict |= Verdict(warnings=(release.has(problems.UnknownKernels()),))
        return verdict

    def require_target(self, what: str) -> None:
        require_target(what, self.choice, self._host)

    def choice_verdict(self, release: Offer, stamp: Stamp) -> Verdict:
        if stamp.accelerator:
            return self._accelerator_verdict(release, stamp.accelerator)
        if not self.use_gpu:
            return Verdict(warnings=(release.has(problems.NeedlessCuda()),) if stamp.cuda else ())
        if stamp.cuda is None:
            return Verdict((release.has(problems.WithoutCuda()),))
        if not self.choice or self.choice.admits(stamp.cuda):
            return Verdict()
        return Verdict((release.has(problems.OtherCuda(self.choice, str(stamp))),))
