"""The CUDA and glibc rules: whether a build's needs are met by a host.

Unknown is not incompatible: a fact that is missing on either side refuses nothing.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from cudalock.facts import compilers, nvidia
from cudalock.facts.distros import how_to_install
from cudalock.facts.gpu_faults import GpuFault, Refuses, gpu_faults
from cudalock.facts.toolkits import (
    driver_ceiling,
    driver_ranges,
    release_branch,
    toolkit_for,
    toolkits,
)
from cudalock.model.causes import Cause, Code, Problem, Verdict
from cudalock.model.compilers import ABSENT, HEADERS, NVCC, RUST, Tool
from cudalock.model.cuda import Arch, Capability, CudaVersion, Kernels
from cudalock.model.host import Gpu, Host
from cudalock.model.needs import Needs
from cudalock.model.problems import host as problems

# Jetson's GPUs do not run their discrete siblings' machine code (DEVICE_REQUIREMENT in
# torch/cuda/__init__.py of torch 2.16.0, which also notes that CUDA 13.2 lifts this).
_JETSON = {Capability(5, 3), Capability(6, 2), Capability(7, 2), Capability(8, 7)}
_JETSON_UNIFIED = CudaVersion(13, 2)
JETPACK = (
    "a Jetson's driver and CUDA come with JetPack, and NVIDIA publishes torch for each JetPack:"
    " take the wheels for yours from"
    " https://docs.nvidia.com/deeplearning/frameworks/install-pytorch-jetson-platform/"
    " and give their folder with --find-links, with a torchvision that was built against them"
)
# From here on a runtime runs on any driver of its major series.
_MINOR_VERSION_COMPATIBILITY = CudaVersion(11, 0)
_REFUSES_EXECUTABLE_STACK = Version("2.41")


def judge(
    package: str,
    version: str,
    needs: Needs,
    host: Host,
    *,
    use_gpu: bool,
    refusing: Collection[Refuses] = (),
) -> Verdict:
    """Returns every way in which `host` falls short; without `use_gpu`, only in what loading needs.

    The release's recorded faults on the host's GPUs warn, except for the kinds in `refusing`.
    """
    if host.kinds:
        return _judge_fleet(package, version, needs, host, use_gpu, refusing)
    hard: list[Cause] = []
    described = list(map(Cause, _system_problems(needs, host)))
    warnings: list[Cause] = []
    if use_gpu:
        if cuda := needs.cuda or needs.runtime:
            hard += _driver_causes(cuda, host)
        for gpu in dict.fromkeys(host.gpus or ()):
            beyond_toolkit = list(_toolkit_causes(needs, gpu))
            hard += beyond_toolkit
            findings = [] if beyond_toolkit else [*map(Cause, _kernel_problems(needs, gpu, host))]
            slow = [cause for cause in findings if cause.code is Code.LAST_RESORT]
            described += (cause for cause in findings if cause not in slow)
            if beyond_toolkit or findings != slow:
                continue
            faults = [
                f for f in gpu_faults(package, version) if f.strikes(gpu.capability, needs.cuda)
            ]
            for fault in faults:
                (hard if fault.refuses in refusing else warnings).append(_fault(fault, needs, gpu))
            warnings += () if faults else slow
    (warnings if needs.inferred else hard).extend(described)

    def attributed(causes: list[Cause]) -> tuple[Cause, ...]:
        return tuple(
            replace(cause, package=package, version=version, source=cause.source or needs.source)
            for cause in causes
        )

    verdict = Verdict(attributed(hard), attributed(warnings), last_resort=bool(warnings))
    return verdict | _host_verdict(host) if use_gpu and needs.cuda else verdict


def ceiling(host: Host) -> CudaVersion | None:
    """Returns the newest CUDA that the host's driver fully supports."""
    return host.driver_cuda or (driver_ceiling(host.driver) if host.driver else None)


def has_jetson(host: Host) -> bool:
    """Returns whether a GPU is a Jetson that does not run PyPI's builds before CUDA 13.2."""
    return any(gpu.capability in _JETSON for gpu in host.gpus or ())


def where_to_get(soname: str, host: Host) -> str:
    """Returns the wheel of NVIDIA's that has a soname, or the distro's command, or nothing."""
    wheels = " or ".join(provider.package for provider in nvidia.providers_of(soname).values())
    return f"{wheels} has it" if wheels else how_to_install([soname], host.distro)


def missing_library(soname: str, host: Host, *, is_sure: bool = True) -> Problem:
    """Returns the problem of a soname that no locked package has, and that the host may lack."""
    cure = where_to_get(soname, host)
    return problems.MissingLibrary(soname, cure, bool(host.libraries), is_sure)


def needed_of_host(sonames: Sequence[str], host: Host) -> Iterator[Problem]:
    """Yields a problem for each of NVIDIA's libraries, and one for those of the distro."""
    own = [soname for soname in sonames if not nvidia.providers_of(soname)]
    yield from (missing_library(soname, host) for soname in sonames if soname not in own)
    if own:
        cure = how_to_install(own, host.distro)
        yield problems.MissingLibrary(", ".join(own), cure, bool(host.libraries), True)


def shadowed_links(package: str, version: Version, host: Host) -> Iterator[Cause]:
    """Yields the old copies in LD_LIBRARY_PATH that one of NVIDIA's wheels would load.

    The loader's cache has only sonames, so a library with its full version is on that path.
    """
    for soname, symbol in nvidia.links(package, version):
        stem = soname.partition(".")[0]
        first = min(nvidia.exports(stem).having([symbol]), default=None)
        copies = filter(re.compile(rf"{re.escape(soname)}(\.\d+)+").fullmatch, host.libraries or ())
        for name in copies:
            if first and Version(name.partition(".so.")[2]).release[:2] < first.release[:2]:
                problem = problems.OldCopyOnPath(name, symbol, first)
                yield Cause(problem, package, str(version), f"read: PyPI {package} {version}")


def old_vc_runtime(toolset: Version | None, host: Host) -> Problem | None:
    """Returns a problem if the runtime is older than the toolset, against Microsoft's rule.

    An older one often works, and some Pythons bring their own, so this is only ever a warning.
    """
    if not (toolset and host.vc_runtime and host.vc_runtime < toolset):
        return None
    return problems.OldVcRuntime(toolset, host.vc_runtime)


def missing_tool(
    tool: Tool,
    host: Host,
    *,
    to_build: bool = False,
    is_sure: bool = True,
    is_fetched: bool = False,
    file: str = "",
) -> Cause | None:
    """Returns a cause if the host lacks the tool, or may lack nvcc or Rust, as most hosts do.

    `is_fetched` says that an install is still to come, which fetches the tool if it can.
    """
    name = f"python{host.python.tag}-headers" if tool.name == HEADERS else tool.name
    facts = (fact.partition("=") for fact in host.compilers or ())
    found = [value for key, _, value in facts if key == name]
    good = f"{tool.cuda.major}." if tool.cuda else "yes"
    bad = next((value for value in found if not value.startswith(good)), None)
    if not (bad or (tool.name in (NVCC, RUST) and not found)):
        return None
    is_fetched = is_fetched and compilers.can_be_fetched(tool, host)
    problem = problems.MissingTool(
        tool.name,
        tool.cuda.major if tool.cuda else None,
        "conda-forge's is then fetched" if is_fetched else compilers.how_to_install(tool, host),
        to_build,
        is_sure,
        is_host_known=bool(bad),
        unsuitable=f"{name} {bad}" if bad and bad != ABSENT else "",
        file=file,
    )
    return Cause(problem)


def _judge_fleet(
    package: str,
    version: str,
    needs: Needs,
    fleet: Host,
    use_gpu: bool,
    refusing: Collection[Refuses],
) -> Verdict:
    """Returns each problem once, with the first kind of host to have it."""
    causes: dict[object, Cause] = {}
    warnings: dict[object, Cause] = {}
    last_resort = False
    for kind in fleet.kinds:
        verdict = judge(package, version, needs, kind, use_gpu=use_gpu, refusing=refusing)
        last_resort |= verdict.last_resort
        for kept, found in ((causes, verdict.causes), (warnings, verdict.warnings)):
            for cause in found:
                kept.setdefault(cause.problem.gist, replace(cause, host=kind.name))
    return Verdict(tuple(causes.values()), tuple(warnings.values()), last_resort)


def _host_verdict(host: Host) -> Verdict:
    """Returns the faults that stop every CUDA build alike."""
    if host.driver_problem:
        return Verdict((Cause(problems.BrokenDriver(host.driver_problem)),))
    verdict = Verdict()
    # A libcuda that has answered is the proof that it knows its GPUs.
    if not host.driver or host.driver_cuda:
        return verdict
    for gpu in dict.fromkeys(host.gpus or ()):
        if not gpu.capability or not (known := driver_ranges().get(gpu.capability)):
            continue
        if known.first_branch and host.driver.branch < known.first_branch:
            code, branch = Code.DRIVER_TOO_OLD, known.first_branch
        elif known.last_branch and release_branch(host.driver) > known.last_branch:
            code, branch = Code.GPU_UNSUPPORTED, known.last_branch
        else:
            continue
        problem = problems.DriverLacksGpu(code, gpu, branch, host.driver)
        cause = Cause(problem, source=f"recorded: {known.source}")
        verdict |= Verdict(warnings=(cause,)) if known.inferred else Verdict((cause,))
    return verdict


def _driver_causes(cuda: CudaVersion, host: Host) -> Iterator[Cause]:
    newest = ceiling(host)
    toolkit = toolkit_for(cuda)
    floor = toolkit and (toolkit.linux_floor if host.is_linux else toolkit.windows_floor)
    by_major = cuda >= _MINOR_VERSION_COMPATIBILITY
    if host.driver and floor and newest == driver_ceiling(host.driver):
        runs = host.driver.reaches(floor)
    elif host.driver_cuda:  # It differs from the table's: a forward-compatibility libcuda.
        runs = host.driver_cuda >= (CudaVersion(cuda.major, 0) if by_major else cuda)
    else:  # A CUDA major that the table lacks is beyond every driver that the table has.
        runs = (
            not host.driver
            or cuda < toolkits()[0].cuda
            or host.driver.branch > toolkits()[-1].driver_branch
        )
    if not runs:
        problem = problems.OldDriver(floor or None, cuda.major if by_major else cuda, host.driver)
        yield Cause(problem, source=f"recorded: {toolkit.source}" if toolkit else "")


def _toolkit_causes(needs: Needs, gpu: Gpu) -> Iterator[Cause]:
    """Yields a cause if the kernels are unknown, and the toolkit cannot compile for the GPU."""
    cuda = needs.cuda or needs.runtime
    toolkit = toolkit_for(cuda) if cuda else None
    if not toolkit or not gpu.capability or (needs.kernels and not needs.inferred):
        return
    too_new = toolkit.cuda == needs.cuda and gpu.capability.major > toolkit.newest_gpu.major
    if too_new or gpu.capability < toolkit.oldest_gpu:
        problem = problems.NoKernels(
            gpu.capability, gpu, oldest=toolkit.oldest_gpu, newest=toolkit.newest_gpu, cuda=cuda
        )
        yield Cause(problem, source=f"recorded: {toolkit.source}")


def _kernel_problems(needs: Needs, gpu: Gpu, host: Host) -> Iterator[Problem]:
    capability = gpu.capability
    if capability is None:
        return
    if needs.oldest_gpu and capability < needs.oldest_gpu:
        yield problems.NoKernels(capability, gpu, oldest=needs.oldest_gpu)
    built_with = needs.cuda or needs.ptx
    lacking = [
        kernels
        for kernels in needs.kernels
        if not any(_sass_runs(arch, capability, built_with) for arch in kernels.sass)
    ]
    if not lacking:
        return
    stranded = [kernels for kernels in lacking if not _can_jit(kernels, capability, needs.cuda)]
    newest = ceiling(host)
    if stranded:
        yield problems.NoKernels(capability, gpu, stranded[0].sass or stranded[0].ptx)
    elif built_with and newest and newest < built_with:
        yield problems.PtxTooNew(gpu, built_with, newest)
    else:
        yield problems.OnlyPtx(gpu)


def _fault(fault: GpuFault, needs: Needs, gpu: Gpu) -> Cause:
    says = fault.says.format(capability=gpu.capability, cuda=needs.cuda)
    return Cause(problems.FailsOnGpu(says, gpu, fault.needs), source=f"recorded: {fault.source}")


def _sass_runs(arch: Arch, gpu: Capability, cuda: CudaVersion | None) -> bool:
    if arch.suffix == "a" or (gpu in _JETSON and not (cuda and cuda >= _JETSON_UNIFIED)):
        return gpu == arch.capability
    return gpu.major == arch.capability.major and gpu >= arch.capability


def _can_jit(kernels: Kernels, gpu: Capability, cuda: CudaVersion | None) -> bool:
    # The cuDNN and cuBLAS of a toolkit that predates the GPU fail on it whatever torch carries.
    toolkit = toolkit_for(cuda) if cuda else None
    if toolkit and gpu > toolkit.newest_gpu:
        return False
    return any(
        _sass_runs(arch, gpu, cuda) if arch.suffix else gpu >= arch.capability
        for arch in kernels.ptx
    )


def _system_problems(needs: Needs, host: Host) -> Iterator[Problem]:
    is_sure = not needs.inferred
    if needs.glibc and host.musl:
        yield problems.NeedsGlibc(needs.glibc, is_sure)
    for code, what, needed, found in (
        (Code.GLIBC_TOO_OLD, "glibc", needs.glibc, host.glibc),
        (Code.LIBSTDCXX_TOO_OLD, "GLIBCXX", needs.glibcxx, host.glibcxx),
        (Code.LIBSTDCXX_TOO_OLD, "CXXABI", needs.cxxabi, host.cxxabi),
    ):
        if needed and found and found < needed:
            yield problems.TooOld(code, what, str(needed), str(found), is_sure=is_sure)
            if code is Code.LIBSTDCXX_TOO_OLD:  # Its two series advance together.
                break
    for floor in needs.toolchains:
        for own in host.toolchains or ():
            if own.name == floor.name and not own.reaches(floor):
                versions = str(floor.version), str(own.version)
                yield problems.TooOld(Code.TOOLCHAIN_TOO_OLD, own.name, *versions, is_sure=is_sure)
    for soname in needs.libraries:
        if host.libraries and soname not in host.libraries:
            yield missing_library(soname, host, is_sure=is_sure)
    if needs.executable_stack and host.glibc and refuses_executable_stacks(host):
        yield problems.ExecutableStack(_REFUSES_EXECUTABLE_STACK, host.glibc, is_sure)


def refuses_executable_stacks(host: Host) -> bool:
    return bool(host.glibc and host.glibc >= _REFUSES_EXECUTABLE_STACK)
