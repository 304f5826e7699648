"""The ways in which a host falls short of what a build or a lock needs.

Where `is_sure` is false, the need was only inferred.
"""

from packaging.version import Version

from cudalock.model.causes import Code, Problem
from cudalock.model.cuda import Arch, Capability, CudaVersion, DriverVersion
from cudalock.model.host import Gpu
from cudalock.model.values import Detail

# The driver


class BrokenDriver(Problem, code=Code.DRIVER_BROKEN):
    fault: str
    """The host's `driver_problem`."""


class NoGpu(Problem, code=Code.DRIVER_BROKEN):
    obstacle: Detail[str | None]


class OldDriver(Problem, code=Code.DRIVER_TOO_OLD):
    least: DriverVersion | None
    series: CudaVersion | int
    """The CUDA that it is needed for. From 11 on, only the major counts."""
    own: Detail[DriverVersion | None]

    @property
    def floor(self) -> str:
        return f"driver {self.least.branch}" if self.least else ""


class DriverLacksGpu(Problem):
    """The driver predates the GPU, or has dropped it. `branch` is the nearest that knows it."""

    code: Code
    gpu: Gpu
    branch: int
    own: Detail[DriverVersion]

    @property
    def floor(self) -> str:
        return f"driver {self.branch}" if self.code is Code.DRIVER_TOO_OLD else ""


class PtxTooNew(Problem, code=Code.DRIVER_TOO_OLD):
    gpu: Gpu
    ptx: Detail[CudaVersion]
    ceiling: Detail[CudaVersion]


class PtxasTooNew(Problem, code=Code.MISSING_TOOLCHAIN):
    variable: str
    ceiling: CudaVersion | None


# The GPU


class NoKernels(Problem, code=Code.GPU_UNSUPPORTED):
    """Its code is for `archs`, or from `oldest` on, or up to the `newest` that `cuda` knows."""

    capability: Capability
    gpu: Detail[Gpu]
    archs: Detail[tuple[Arch, ...]] = ()
    oldest: Detail[Capability | None] = None
    newest: Detail[Capability | None] = None
    cuda: Detail[CudaVersion | None] = None


class OnlyPtx(Problem, code=Code.LAST_RESORT):
    gpu: Gpu


class FailsOnGpu(Problem, code=Code.GPU_UNSUPPORTED):
    """A recorded fault, in the words of the data."""

    says: str
    gpu: Detail[Gpu]
    needs: Detail[str]


class PredatesGpu(Problem, code=Code.GPU_UNSUPPORTED):
    gpu: Gpu


class NeedsGpu(Problem, code=Code.CUDA_MISMATCH): ...


# The system


class TooOld(Problem):
    code: Code
    what: str
    """It is `glibc`, `GLIBCXX`, `CXXABI`, `macOS`, or the name of a toolchain."""
    least: str
    own: Detail[str]
    is_assumed: Detail[bool] = False
    is_sure: bool = True

    @property
    def floor(self) -> str:
        return f"glibc {self.least}" if self.code is Code.GLIBC_TOO_OLD else ""


class UnmetVirtual(Problem):
    """A conda package's bound on the virtual package that `code` stands for."""

    code: Code
    bound: str
    is_floor: bool
    own: Detail[str]


class NeedsGlibc(Problem, code=Code.GLIBC_TOO_OLD):
    least: Detail[Version | None] = None
    is_sure: bool = True


class ExecutableStack(Problem, code=Code.EXECUTABLE_STACK):
    refused_since: Version
    own: Detail[Version]
    is_sure: bool


class MissingLibrary(Problem, code=Code.MISSING_LIBRARY):
    soname: str
    cure: str
    is_host_known: bool
    is_sure: bool

    @property
    def wanted(self) -> str:
        return self.soname


class OldCopyOnPath(Problem, code=Code.SHADOWED_LIBRARY):
    file: str
    symbol: str
    first: Detail[Version]
    """The first release of that library with the symbol."""


class OldVcRuntime(Problem, code=Code.MISSING_LIBRARY):
    toolset: Version
    own: Detail[Version]


class MissingTool(Problem, code=Code.MISSING_TOOLCHAIN):
    tool: str
    cuda_major: int | None
    cure: str
    is_to_build: bool
    is_sure: bool
    is_host_known: bool
    unsuitable: Detail[str]
    """The name and version of the host's own, if it has one."""
    file: str = ""
    """The project's file that has the package compile."""


class DidNotBuild(Problem, code=Code.NO_BUILD):
    python: str
    """The series that it has no wheel for, or nothing for a folder or a repository."""


class LockForOtherPlatform(Problem, code=Code.NO_BUILD):
    platform: str
    own: Detail[str]


class MixedPlatforms(Problem, code=Code.NO_BUILD):
    hosts: tuple[tuple[str, str], ...]
    """Each platform, with the name of a host that has it."""


# What is unknown of it


class UnknownDriver(Problem, code=Code.NOT_CHECKED):
    cure: str
    """What to do if it is too old, where that is not to install another."""


class UnknownGpu(Problem, code=Code.NOT_CHECKED): ...


class UnknownGlibc(Problem, code=Code.NOT_CHECKED):
    assumed: Version
