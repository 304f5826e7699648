"""The words for what can be wrong with a release. `rules` has those for a host that falls short.

Each is a `Cause` with no package yet, which `Cause.about` gives it. Code goes by its `code`, and
never by its words.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.facts.conda import Dropped
from cudalock.facts.nvidia import Provider
from cudalock.model.causes import Cause, Code
from cudalock.model.compilers import Tool
from cudalock.model.host import Gpu, Python
from cudalock.model.libtorch import Libtorch
from cudalock.model.listing import some
from cudalock.model.request import CudaChoice
from cudalock.model.symbols import STRING_ABIS

# Its files.

NO_SDIST = Cause(Code.NO_BUILD, "has no usable sdist, and --no-binary rules out wheels")
MUST_COMPILE = Cause(Code.LAST_RESORT, "has no wheel for this host and must be compiled")
OVER_CONDAS = Cause(
    Code.FILE_CONFLICT, "is a file that would be installed over conda's package of it"
)


def yanked(reason: str) -> Cause:
    return Cause(Code.LAST_RESORT, "was yanked by its publisher" + f": {reason}" * bool(reason))


def from_later_index(index: str | None) -> Cause:
    return Cause(Code.LAST_RESORT, f"is from {index}, since no release on an earlier index fits")


def needs_patch_number(requires: SpecifierSet) -> Cause:
    return Cause(Code.LAST_RESORT, f"needs Python {requires}, and --python gave no patch number")


def other_hashes(filename: str, sha256: str | None) -> Cause:
    problem = "has no file for this host with any of the hashes given"
    return Cause(Code.NO_BUILD, problem, found=f"{filename}, {sha256}")


def no_wheel(platform: str = "this host", python: Python | None = None) -> Cause:
    target = f"Python {python} on {platform}" if python else platform
    return Cause(Code.NO_BUILD, f"has no wheel for {target}", of_python=True)


def sdist_barred(*, by_no_build: bool) -> Cause:
    flag = "--no-build" if by_no_build else "--only-binary"
    return Cause(Code.NO_BUILD, f"has no wheel for this host, and {flag} rules out its sdist")


def other_python(python: Python, offered: str) -> Cause:
    found, needed = f"Python {python}", offered and f"Python {offered}"
    problem = f"has no build for {found}"
    return Cause(Code.NO_BUILD, problem, found=found, needed=needed, of_python=True)


def other_platform(platform: str) -> Cause:
    return Cause(Code.NO_BUILD, f"has no build for {platform}")


def newer_glibc(floor: Version, own: Version, *, is_assumed: bool) -> Cause:
    found, needed = f"glibc {own}" + " (assumed)" * is_assumed, f"glibc {floor} or newer"
    problem = f"needs {needed}"
    return Cause(Code.GLIBC_TOO_OLD, problem, found=found, needed=needed, floor=f"glibc {floor}")


def cut_off(lack: Cause, cutoff: str) -> Cause:
    """Returns the lack of a release or a file, for when a later upload would have met it."""
    return replace(lack, problem=f"{lack.problem}, except for what {cutoff} leaves out")


def bad_metadata(error: Exception) -> Cause:
    return Cause(Code.BROKEN_RELEASE, f"is unusable: {error}")


def unreadable(path: str) -> Cause:
    problem = f"has a library that could not be read, so it was not checked: {path}"
    return Cause(Code.NOT_CHECKED, problem)


# The GPU that it is for.

WITHOUT_CUDA = Cause(Code.CPU_BUILD, "is built without CUDA")
OPERATORS_FOR_CPU = Cause(
    Code.CPU_BUILD, "is built without CUDA, so its operators, such as nms, fail on the GPU"
)
NEEDLESS_CUDA = Cause(
    Code.LAST_RESORT, "is a CUDA build, which runs on the CPU too but is far larger"
)
UNKNOWN_CUDA = Cause(
    Code.NOT_CHECKED, "does not say which CUDA it was built with, so it was not checked"
)
UNKNOWN_KERNELS = Cause(
    Code.NOT_CHECKED, "has kernels that could not be read, so they were not checked"
)


def other_cuda(wanted: CudaChoice, found: str, *, is_runtime: bool = False) -> Cause:
    problem = f"is not {'' if is_runtime else 'built for '}CUDA {wanted}"
    return Cause(Code.CUDA_MISMATCH, problem, found=found, needed=f"CUDA {wanted}")


def accelerator_for_cuda(accelerator: str) -> Cause:
    return Cause(Code.CUDA_MISMATCH, f"is built for {accelerator}, and not for CUDA")


def accelerator_unasked(accelerator: str) -> Cause:
    problem = f"is built for {accelerator}, and is taken only if you pin or name it"
    return Cause(Code.CUDA_MISMATCH, problem)


def accelerator_unchecked(accelerator: str) -> Cause:
    problem = f"is built for {accelerator}, whose GPUs and drivers were not checked"
    return Cause(Code.NOT_CHECKED, problem)


def in_part(library: str, rest: Cause) -> Cause:
    problem = f"can run only part of {library}: the rest {rest.problem}"
    return Cause(rest.code, problem, found=rest.found, needed=rest.needed)


def on_use(library: str, cause: Cause) -> Cause:
    problem = f"fails where it uses {library}: that {cause.problem} (it needs {cause.needed})"
    return replace(cause, problem=problem)


def no_flavour_for_cuda(major: int | None) -> Cause:
    return Cause(Code.CPU_BUILD, f"has no build for CUDA {major}")


def no_flavour_on(platform: str) -> Cause:
    return Cause(Code.CPU_BUILD, f"has no build for CUDA on {platform}")


def no_extra_fits(oldest: str, obstacle: Cause | None) -> Cause:
    problem = "would run on the CPU, since no CUDA extra of it fits"
    return Cause(Code.CPU_BUILD, problem, found=obstacle.message if obstacle else "", needed=oldest)


def ptxas_too_new(variable: str, ptxas: Tool) -> Cause:
    problem = "has a ptxas that is too new for this driver, so its kernels will not load"
    return Cause(Code.MISSING_TOOLCHAIN, f"{problem} (set {variable} to one of CUDA {ptxas.cuda})")


# What it needs of another package. `other` is that one's name and version.

NUMPY_1 = Cause(
    Code.NUMPY_ABI,
    "was built against NumPy 1 and cannot exchange arrays with NumPy 2",
    needed="numpy<2",
)


def outside_bound(code: Code, bound: str, other: str, *, hard: bool) -> Cause:
    return Cause(code, f"{'needs' if hard else 'is meant for'} {bound}", found=other, needed=bound)


def other_variant(member: str, wanted: Stamp, own: Stamp) -> Cause:
    problem = f"is not built for {wanted}, as {member} is"
    return Cause(Code.CUDA_MISMATCH, problem, found=str(own), needed=str(wanted))


def two_majors(own: Iterable[int], other: str, theirs: Iterable[int]) -> Cause:
    first, second = (" or ".join(map(str, sorted(majors))) for majors in (own, theirs))
    problem = f"is built for CUDA {first}, while {other} is built for CUDA {second}"
    return Cause(Code.CUDA_MISMATCH, problem)


def lacks_function(function: str, name: str, own: Version, having: Sequence[Version]) -> Cause:
    if later := [version for version in having if version > own]:
        fits = f"{later[0]} or newer"
    else:
        fits = f"{having[-1]} or older" if having else f"with {function}"
    return Cause(Code.CUDA_MISMATCH, f"needs {name} {fits}", found=f"{name} {own}", needed=function)


def lacks_soname(provider: Provider, other: str) -> Cause:
    problem = f"needs {provider.soname}, which only {provider.package}{provider.releases} has"
    return Cause(Code.CUDA_MISMATCH, problem, found=other)


def no_back_end(lack: Cause) -> Cause:
    return replace(lack, problem=f"has no back end that loads; one {lack.problem}")


def of_optional_code(cause: Cause) -> Cause:
    return replace(cause, problem=f"has optional code that will not load, since it {cause.problem}")


def links_cuda(soname: str, torch: str) -> Cause:
    problem = "links against a CUDA build of torch"
    found = f"{torch}, which is built without CUDA"
    return Cause(Code.CPU_BUILD, problem, found=found, needed=soname)


def lacks_symbols(symbols: Sequence[str], torch: str, fitting: str) -> Cause:
    fits = fitting and f": it links with torch {fitting}"
    more = f" and {len(symbols) - 1} more symbols" if symbols[1:] else ""
    problem = f"was built against another libtorch{fits}"
    return Cause(Code.TORCH_ABI, problem, found=torch, needed=symbols[0] + more)


def lacks_name(name: str, torch: str, fitting: str) -> Cause:
    found, needed = f"{torch}, which lacks it", fitting and f"torch {fitting}"
    return Cause(Code.TORCH_ABI, f"needs {name} in order to import", found=found, needed=needed)


def other_strings(torch: str, *, wants_cxx11: bool) -> Cause:
    problem = f"needs a torch built with {STRING_ABIS[wants_cxx11]}"
    return Cause(Code.CXX_ABI, problem, found=f"{torch}, built with {STRING_ABIS[not wants_cxx11]}")


def other_series(series: Iterable[int], torch: str) -> Cause:
    return Cause(Code.TORCH_ABI, f"is built for torch {'.'.join(map(str, series))}", found=torch)


def other_torch_cuda(wanted: str, torch: str, stamp: Stamp) -> Cause:
    code = Code.CUDA_MISMATCH if stamp.cuda else Code.CPU_BUILD
    problem = f"needs a torch built for CUDA {wanted}"
    return Cause(code, problem, found=f"{torch}, built for {stamp}")


# Wrappers and libtorch.


def other_libtorch(meant: Iterable[str]) -> Cause:
    return Cause(Code.TORCH_ABI, f"is meant for libtorch {' or '.join(meant)}")


def other_libtorch_strings(*, wants_cxx11: bool) -> Cause:
    return Cause(Code.CXX_ABI, f"needs a libtorch built with {STRING_ABIS[wants_cxx11]}")


def no_shim(offered: Iterable[str]) -> Cause:
    return Cause(Code.CUDA_MISMATCH, f"is prebuilt only for {', '.join(offered)}")


def other_toolkit(wanted: CudaChoice, offered: str) -> Cause:
    return Cause(Code.CUDA_MISMATCH, f"has no build for CUDA {wanted}", needed=f"CUDA {offered}")


def second_copy(libtorch: Libtorch, torch: str) -> Cause:
    problem = f"from {libtorch.whence} would shadow the one in torch's wheel"
    return Cause(Code.SHADOWED_LIBRARY, problem, found=torch)


def in_parts(count: int) -> Cause:
    problem = (
        f"comes in {count} packages that only an MSBuild step joins, so scripts and"
        " notebooks cannot load it; `cudalock install` joins them in one folder"
    )
    return Cause(Code.SPLIT_PACKAGE, problem)


def out_of_reach(obstacle: str) -> Cause:
    return Cause(Code.INDEX_UNREACHABLE, "cannot be locked now", found=obstacle)


# conda's packages.

NEEDS_GLIBC = Cause(Code.GLIBC_TOO_OLD, "needs glibc", found="musl")
NEEDS_GPU = Cause(Code.CUDA_MISMATCH, "needs an NVIDIA GPU", found="the CPU alone")
_VIRTUAL = {
    Code.GLIBC_TOO_OLD: "glibc",
    Code.DRIVER_TOO_OLD: "a driver for CUDA",
    Code.GPU_UNSUPPORTED: "compute capability",
}


def unmet_virtual(code: Code, bound: str, own: str, *, is_floor: bool) -> Cause:
    what = _VIRTUAL[code]
    needed = f"{what} {bound}" + " or newer" * is_floor
    said = "" if code is Code.GPU_UNSUPPORTED else needed
    return Cause(code, f"needs {needed}", found=f"{what} {own}", needed=said)


def from_conda(cause: Cause) -> Cause:
    return replace(cause, problem=f"from conda {cause.problem}")


def ruled_out_by(requirement: str) -> Cause:
    return Cause(Code.VERSION_CONFLICT, f"is ruled out by {requirement}")


def not_together(other: str) -> Cause:
    return Cause(Code.VERSION_CONFLICT, f"from conda cannot be installed with {other}")


def not_with_the_rest(python: Python | None) -> Cause:
    if python:
        return Cause(Code.NO_BUILD, f"does not fit Python {python} and the rest", of_python=True)
    return Cause(Code.VERSION_CONFLICT, "does not fit conda's other packages")


def dropped_symbol(row: Dropped, other: str) -> Cause:
    problem = f"needs {row.symbol}, which {row.other}{row.releases} lacks, so it may not import"
    return Cause(Code.MISSING_LIBRARY, problem, found=other, needed=row.symbol)


def predates(gpu: Gpu) -> Cause:
    return Cause(Code.GPU_UNSUPPORTED, f"predates {gpu}, so whatever uses it may not run there")


# Why a preference passes it over.

NO_BETTER = Cause(Code.VERSION_CONFLICT, "is no better")
NOT_AS_LOCKED = Cause(Code.VERSION_CONFLICT, "is not the release that the lock has")
NOT_A_WHEEL = Cause(Code.NOT_CHECKED, "would have to be compiled")
TOO_FAR_BACK = Cause(Code.FILE_CONFLICT, "is too old to be worth it")


# The lock, and commands that go on without an answer.


def no_lock(path: Path) -> Cause:
    return Cause(Code.LOCK_OUTDATED, f"there is no lock of cudalock's at {path}")


def loader_changed(name: str, lock: Path) -> Cause:
    return Cause(Code.LOCK_OUTDATED, f"{name} is not beside {lock}, or has changed")


def lock_would_change(path: Path, moved: Sequence[str]) -> Cause:
    return Cause(Code.LOCK_OUTDATED, f"{path} would change: {some(moved, 10)}")


def not_checked(requirement: str, error: Exception) -> Cause:
    return Cause(Code.NOT_CHECKED, f"{requirement}: {error}")
