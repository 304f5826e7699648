"""The English for a host that falls short."""

from cudalock.model.causes import Code, Problem
from cudalock.model.compilers import CC, CXX, HEADERS, RUST
from cudalock.model.host import NO_VC_RUNTIME
from cudalock.model.problems import host as p
from cudalock.report.problems.words import Words, aside

TOOLS = {CC: "a C compiler", CXX: "a C++ compiler", HEADERS: "Python.h", RUST: "Rust"}
_VIRTUAL = {
    Code.GLIBC_TOO_OLD: "glibc",
    Code.DRIVER_TOO_OLD: "a driver for CUDA",
    Code.GPU_UNSUPPORTED: "compute capability",
}


def of_gpu(problem: Problem) -> Words | None:
    match problem:
        case p.BrokenDriver(fault):
            return Words(fault, needed="a working driver")
        case p.NoGpu(obstacle):
            return Words("needs an NVIDIA GPU and its driver", obstacle or "no GPU")
        case p.OldDriver(least, series, own):
            driver = f"driver {least} or newer" if least else f"a driver for CUDA {series}"
            needed = f"{driver}, for CUDA {series}" if least else driver
            return Words(f"needs {driver}", f"driver {own or 'of unknown version'}", needed)
        case p.DriverLacksGpu(code, gpu, branch, own):
            needed = f"driver {branch} or {'newer' if code is Code.DRIVER_TOO_OLD else 'older'}"
            return Words(f"{gpu} needs {needed}", f"driver {own}", needed)
        case p.PtxTooNew(gpu, ptx, ceiling):
            says = f"has only PTX for {gpu}, which this driver is too old to compile"
            return Words(says, f"a driver for CUDA {ceiling}", f"a driver for CUDA {ptx}")
        case p.PtxasTooNew(variable, ceiling):
            return Words(
                "has a ptxas that is too new for this driver, so its kernels will not load"
                f" (set {variable} to one of CUDA {ceiling})"
            )
        case p.NoKernels(capability, gpu, archs, oldest, newest, cuda):
            if newest:
                covered = f"{oldest} to {newest}, the range of CUDA {cuda}"
            else:
                covered = f"{oldest} or newer" if oldest else ", ".join(map(str, archs))
            says = f"has no kernels for compute capability {capability}"
            return Words(says, str(gpu), f"a GPU that runs code for {covered}")
        case p.OnlyPtx(gpu):
            return Words(f"has only PTX for {gpu}; compiling it makes first runs slow")
        case p.FailsOnGpu(says, gpu, needs):
            return Words(says, str(gpu), needs)
        case p.PredatesGpu(gpu):
            return Words(f"predates {gpu}, so whatever uses it may not run there")
        case p.NeedsGpu():
            return Words("needs an NVIDIA GPU", "the CPU alone")
        case p.UnknownDriver(cure):
            says = "the driver is unknown, so it was not checked; give --driver"
            return Words(f"{says}. If it is too old: {cure}" if cure else says)
        case p.UnknownGpu():
            return Words("the GPU is unknown, so kernels were not checked; give --gpu")
    return None


def of_system(problem: Problem) -> Words | None:
    match problem:
        case p.TooOld(code, what, least, own, is_assumed, is_sure):
            label = f"libstdc++ with {what}_" if code is Code.LIBSTDCXX_TOO_OLD else f"{what} "
            found, needed = f"{label}{own}" + " (assumed)" * is_assumed, f"{label}{least} or newer"
            return Words(f"{_needs(is_sure)} {needed}", found, needed)
        case p.UnmetVirtual(code, bound, is_floor, own):
            needed = f"{_VIRTUAL[code]} {bound}" + " or newer" * is_floor
            found = f"{_VIRTUAL[code]} {own}"
            return Words(f"needs {needed}", found, "" if code is Code.GPU_UNSUPPORTED else needed)
        case p.NeedsGlibc(glibc, is_sure):
            return Words(f"{_needs(is_sure)} glibc", "musl", f"glibc {glibc}" if glibc else "")
        case p.ExecutableStack(since, glibc, is_sure):
            says = f"{_needs(is_sure)} an executable stack, which glibc {since} and newer refuse"
            return Words(says, f"glibc {glibc}", f"glibc older than {since}")
        case p.MissingLibrary(soname, cure, is_known, is_sure):
            where = ", which neither a package nor the host has" if is_known else " from the host"
            return Words(f"{_needs(is_sure)} {soname}{where}{aside(cure)}", needed=soname)
        case p.OldCopyOnPath(file, symbol, first):
            return Words(
                f"may be given the {file} in LD_LIBRARY_PATH, which lacks {symbol}"
                " (take its folder out of that variable)",
                file,
                f"{file.partition('.')[0]} {first.major}.{first.minor} or newer",
            )
        case p.OldVcRuntime(toolset, runtime):
            return Words(
                f"may not load without the Visual C++ runtime {toolset} or newer"
                " (install Microsoft's latest vc_redist.x64.exe)",
                "none" if runtime == NO_VC_RUNTIME else str(runtime),
                f"Visual C++ runtime {toolset}",
            )
        case p.MissingTool(tool, major, cure, is_to_build, is_sure, is_known, unsuitable, file):
            what = f"nvcc {major}.x" if major else TOOLS.get(tool, tool)
            when = "to be built" if is_to_build else f"when {file or 'it'} runs"
            lack = "lacks" if is_known else "may lack"
            says = f"{_needs(is_sure)} {what} {when}, which the host {lack}{aside(cure)}"
            return Words(says, unsuitable, what)
        case p.DidNotBuild(python):
            start = f"has no wheel for Python {python} here, and its source " * bool(python)
            return Words(f"{start}did not build")
        case p.LockForOtherPlatform(platform, own):
            return Words(f"the lock is for {platform}", own, platform)
        case p.MixedPlatforms(hosts):
            listed = ", ".join(f"{name} is {platform}" for platform, name in hosts)
            return Words(f"a lock is for one platform: {listed}")
        case p.UnknownGlibc(assumed):
            return Words(f"glibc is unknown, so {assumed} was assumed; give --distro or --glibc")
    return None


def _needs(is_sure: bool) -> str:
    return "needs" if is_sure else "may need"
