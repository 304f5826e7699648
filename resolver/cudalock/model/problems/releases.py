"""What can be wrong with one release, whatever else is chosen."""

from typing import Literal

from packaging.version import Version

from cudalock.model.causes import Code, Problem, Qualified
from cudalock.model.host import Python
from cudalock.model.request import CudaChoice
from cudalock.model.values import Detail

# Its files


class PythonMisfit(Problem, code=Code.NO_BUILD):
    """The base of the problems that another Python might not have."""


class NoWheel(PythonMisfit):
    platform: str = ""
    python: Python | None = None


class OtherPython(PythonMisfit):
    python: Python
    offered: Detail[str]


class OtherPlatform(Problem, code=Code.NO_BUILD):
    platform: str


class NoSdist(Problem, code=Code.NO_BUILD): ...


class SdistBarred(Problem, code=Code.NO_BUILD):
    by_no_build: bool


class OtherHashes(Problem, code=Code.NO_BUILD):
    filename: Detail[str]
    sha256: Detail[str | None]


class CutOff(Qualified):
    """A later upload would not have had the problem."""

    cutoff: str


class MustCompile(Problem, code=Code.LAST_RESORT): ...


class Yanked(Problem, code=Code.LAST_RESORT):
    reason: str


class YankedUnpinned(Problem, code=Code.NO_BUILD): ...


class Prerelease(Problem, code=Code.LAST_RESORT): ...


class FromLaterIndex(Problem, code=Code.LAST_RESORT):
    index: str | None


class NeedsPatchNumber(Problem, code=Code.LAST_RESORT):
    requires: str


class PredatesCompiledCode(Problem, code=Code.LAST_RESORT):
    compiled: Version


class UnknownExtra(Problem, code=Code.UNKNOWN_EXTRA):
    extra: str


class UnusableMetadata(Problem, code=Code.BROKEN_RELEASE):
    error: str


class UnusableLibtorch(Problem, code=Code.BROKEN_RELEASE):
    whence: str
    error: str


class InParts(Problem, code=Code.SPLIT_PACKAGE):
    count: int


class OverCondas(Problem, code=Code.FILE_CONFLICT): ...


class PassedOver(Problem):
    """A preference, or one of its guards, rules the release out."""

    code: Code
    rule: Literal["no better", "not as locked", "not a wheel", "too old"]


# The accelerator that it is built for


class WithoutCuda(Problem, code=Code.CPU_BUILD): ...


class OperatorsForCpu(Problem, code=Code.CPU_BUILD): ...


class NeedlessCuda(Problem, code=Code.LAST_RESORT): ...


class OtherCuda(Problem, code=Code.CUDA_MISMATCH):
    choice: CudaChoice
    own: Detail[str]
    is_runtime: bool = False


class OtherToolkit(Problem, code=Code.CUDA_MISMATCH):
    choice: CudaChoice
    offered: Detail[str]


class OtherAccelerator(Problem, code=Code.CUDA_MISMATCH):
    accelerator: str
    wants_cuda: bool


class NoFlavour(Problem, code=Code.CPU_BUILD):
    """It has no GPU flavour on that platform, or with none for that CUDA major."""

    platform: str = ""
    major: int | None = None


class OnlyInPart(Problem):
    """Some of a library's kernels have the problem, and the rest run."""

    code: Code
    library: str
    rest: Problem


class OnUse(Qualified):
    library: str


class NoBackEnd(Qualified): ...


class InOptionalCode(Qualified): ...


# What could not be checked


class UnreadableLibrary(Problem, code=Code.NOT_CHECKED):
    path: str


class UnknownCuda(Problem, code=Code.NOT_CHECKED): ...


class UnknownKernels(Problem, code=Code.NOT_CHECKED): ...


class UnreadKernels(Problem, code=Code.NOT_CHECKED): ...


class UncheckedAccelerator(Problem, code=Code.NOT_CHECKED):
    accelerator: str


class Unchecked(Problem, code=Code.NOT_CHECKED):
    what: Literal["sdists", "macos binaries", "windows symbols", "upload times"]
    packages: tuple[str, ...]


class NoVerdict(Problem, code=Code.NOT_CHECKED):
    requirement: str
    error: str


# Where it comes from. The cause's `found` has the error of a source that failed.


class TorchIndexFailed(Problem, code=Code.INDEX_UNREACHABLE): ...


class TorchIndexOff(Problem, code=Code.INDEX_UNREACHABLE): ...


class TorchWheelsFailed(Problem, code=Code.INDEX_UNREACHABLE): ...


class PublisherFailed(Problem, code=Code.INDEX_UNREACHABLE): ...


class RegistryFailed(Problem, code=Code.INDEX_UNREACHABLE):
    newest: Version


class LibtorchSourceFailed(Problem, code=Code.INDEX_UNREACHABLE):
    version: Version
    whence: str


class OutOfReach(Problem, code=Code.INDEX_UNREACHABLE):
    obstacle: Detail[str]


class UnlockableLibtorch(Problem, code=Code.INDEX_UNREACHABLE):
    version: Version
    whence: str
    obstacle: str


class IndexKept(Problem, code=Code.INDEX_KEPT):
    other_index: str
    cure: str
