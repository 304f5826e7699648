"""The fix of taking a prebuilt extension from a vendor's index, which is never contacted."""

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.diagnose.explain.variations import Variations
from cudalock.facts import torch
from cudalock.facts.publishers import VendorBuild, vendor_builds
from cudalock.host import rules
from cudalock.model.advice import TryVendor
from cudalock.model.causes import Cause, Code, Fix
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import TORCH, key_name
from cudalock.net.settings import IndexSettings
from cudalock.solve.offers.gpu import cuda_choice
from cudalock.solve.pins import Resolution

_OF_THE_BUILD = (Code.NO_BUILD, Code.TORCH_ABI, Code.CXX_ABI, Code.CUDA_MISMATCH)


def for_a_lock(
    problem: Variations, resolution: Resolution, settings: IndexSettings
) -> Iterator[Fix]:
    """Yields fixes for what would be compiled, and for a CUDA build on a CPU target."""
    names = (
        pin.name
        for pin in resolution.pins
        if not (pin.direct or pin.version.local or pin.file.is_installed)
        if not (pin.file.is_wheel and resolution.use_gpu)
    )
    own = next((pin for pin in resolution.pins if pin.name == TORCH), None)
    locked = (own.version.release[:2], own.needs.cuda if own.needs else None) if own else None
    return _fixes(problem, names, settings, locked)


def for_a_refusal(
    problem: Variations, causes: Iterable[Cause], settings: IndexSettings
) -> Iterator[Fix]:
    names = (cause.package for cause in causes if cause.code in _OF_THE_BUILD)
    return _fixes(problem, dict.fromkeys(names), settings, None)


def _fixes(
    problem: Variations,
    names: Iterable[str],
    settings: IndexSettings,
    locked: tuple[tuple[int, ...], CudaVersion | None] | None,
) -> Iterator[Fix]:
    ceiling = rules.ceiling(problem.host)

    def merit(build: VendorBuild) -> tuple[object, ...]:
        """Returns a key that prefers what moves torch least, then the newest supported."""
        series, cuda = Version(build.torch or "0").release, build.cuda or CudaVersion(0, 0)
        is_kept = bool(locked and series == locked[0])
        is_supported = not ceiling or cuda <= ceiling
        return (series, build.cuda) == locked, is_kept, series, is_supported, cuda

    given = {index.url.rstrip("/").rpartition("/")[0] for index in settings.indexes}
    for name in names if settings.has_public_indexes else ():
        builds = [each for each in vendor_builds().get(name, ()) if _suits(each, problem)]
        if not builds or builds[0].index.rstrip("/").rpartition("/")[0] in given:
            continue
        best = max(builds, key=merit)
        yield Fix(TryVendor(name, str(best.version), best.torch, best.cuda, best.index))


def _suits(build: VendorBuild, problem: Variations) -> bool:
    request, host = problem.request, problem.host
    choice = cuda_choice(request, host)

    def asked(name: str) -> SpecifierSet:
        stated = (*request.requirements, *request.constraints)
        return SpecifierSet(
            ",".join(str(each.specifier) for each in stated if key_name(each.name) == name)
        )

    if host.platform not in build.platforms or host.python.free_threaded:
        return False
    if host.python.series not in build.pythons or build.version not in asked(build.package):
        return False
    if not build.cuda or (choice and choice.is_cpu):
        return not build.cuda and bool(choice and choice.is_cpu)
    if choice and not choice.admits(build.cuda):
        return False
    for release, default in torch.pypi_builds().items():
        version = Version(f"{release}+cu{build.cuda.major}{build.cuda.minor}")
        if str(release).startswith(f"{build.torch}.") and version in asked(TORCH):
            is_pypis = host.platform == torch.BUILDS_PLATFORM and default.needs.cuda == build.cuda
            if facts := default if is_pypis else torch.recorded_build(version, host.platform):
                verdict = rules.judge(TORCH, str(version), facts.needs, host, use_gpu=True)
                if not verdict.causes:
                    return True
    return False
