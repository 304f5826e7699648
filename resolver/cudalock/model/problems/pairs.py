"""What a release needs of another package without declaring it: its ABI, its CUDA, its names."""

from packaging.version import Version

from cudalock.model.causes import Cause, Code, Problem
from cudalock.model.values import Detail

# Binaries


class OutsideBound(Problem):
    code: Code
    bound: str
    is_hard: bool
    other: Detail[str]

    @property
    def wanted(self) -> str:
        return self.bound


class NumPy1(Problem, code=Code.NUMPY_ABI): ...


class OtherVariant(Problem, code=Code.CUDA_MISMATCH):
    """A torch is not of the variant that a `member` of its family is."""

    member: str
    variant: str
    own: Detail[str]


class TwoMajors(Problem, code=Code.CUDA_MISMATCH):
    own: frozenset[int]
    other: str
    theirs: frozenset[int]


class LacksFunction(Problem, code=Code.CUDA_MISMATCH):
    """One of NVIDIA's wheels lacks a function, which its `nearest` newer or older release has."""

    provider: str
    nearest: Version
    is_newer: bool
    function: Detail[str]
    own: Detail[Version]


class UnknownFunction(Problem, code=Code.CUDA_MISMATCH):
    """No known release of that wheel of NVIDIA's has all the functions."""

    provider: str
    function: str
    own: Detail[Version]


class LacksSoname(Problem, code=Code.CUDA_MISMATCH):
    soname: str
    requirement: str
    other: Detail[str]


class DroppedSymbol(Problem, code=Code.MISSING_LIBRARY):
    symbol: str
    lacking: str
    """The releases of a dependency that have dropped it, as a requirement."""
    other: Detail[str]


class NoExtraFits(Problem, code=Code.CPU_BUILD):
    oldest: Detail[str]
    obstacle: Detail[Cause | None]


class Overwrites(Problem, code=Code.FILE_CONFLICT):
    other: str
    """The name of the other package."""
    version: str
    path: str
    more_paths: int


# torch and libtorch. `fitting` has the range of torch's releases that would do, if any would.


class LinksCuda(Problem, code=Code.CPU_BUILD):
    soname: Detail[str]
    torch: Detail[str]

    @property
    def wanted(self) -> str:
        return self.soname


class LacksSymbols(Problem, code=Code.TORCH_ABI):
    fitting: str
    symbols: Detail[tuple[str, ...]]
    torch: Detail[str]

    @property
    def wanted(self) -> str:
        return "" if self.symbols[1:] else self.symbols[0]


class LacksTorchName(Problem, code=Code.TORCH_ABI):
    name: str
    fitting: Detail[str]
    torch: Detail[str]

    @property
    def wanted(self) -> str:
        return self.fitting and f"torch {self.fitting}"


class OtherStrings(Problem, code=Code.CXX_ABI):
    wants_cxx11: bool
    torch: Detail[str]


class OtherSeries(Problem, code=Code.TORCH_ABI):
    series: tuple[int, ...]
    torch: Detail[str]


class OtherTorchCuda(Problem):
    code: Code
    cuda: str
    torch: Detail[str]
    variant: Detail[str]


class OtherLibtorch(Problem, code=Code.TORCH_ABI):
    meant: tuple[str, ...]
    version: Detail[Version]
    whence: Detail[str]


class OtherLibtorchStrings(Problem, code=Code.CXX_ABI):
    wants_cxx11: bool
    version: Detail[Version]
    whence: Detail[str]


class NoShim(Problem, code=Code.CUDA_MISMATCH):
    offered: tuple[str, ...]
    version: Detail[Version]
    whence: Detail[str]


class SecondLibtorch(Problem, code=Code.SHADOWED_LIBRARY):
    whence: str
    torch: Detail[str]


# Python code. `file` is set where the code is the project's own.


class BrokenUse(Problem, code=Code.API_MISMATCH):
    """The provider does not meet a use of `name`. `release` is where that begins or ends."""

    lack: str
    """It is `name`, `unloaded`, `signature`, `refused` or `version`."""
    name: str
    release: str
    is_provider_old: bool
    file: str
    provider: Detail[str]
    requirement: Detail[str]

    @property
    def wanted(self) -> str:
        return self.requirement


class ChangedApi(Problem, code=Code.API_MISMATCH):
    """The release is the first to lack, or to have, something that a log shows in use."""

    how: str
    name: str
    argument: str
    is_added: bool
    user: str
    requirement: str

    @property
    def wanted(self) -> str:
        return self.requirement


class NotInstalled(Problem, code=Code.API_MISMATCH):
    module: str
    package: str
    user: str


class UndeclaredImport(Problem, code=Code.API_MISMATCH):
    module: str
    provider: str
    file: str

    @property
    def wanted(self) -> str:
        return self.provider


class UnprovidedImport(Problem, code=Code.API_MISMATCH):
    module: str
    file: str

    @property
    def wanted(self) -> str:
        return self.module


class ProjectImports(Problem, code=Code.API_MISMATCH):
    module: str
    file: str = ""


class TakenForGranted(Problem, code=Code.API_MISMATCH): ...


class ChangedBehaviour(Problem, code=Code.API_MISMATCH):
    """The project uses `name`, which does something else than in the release of its day."""

    of_the_day: str
    name: str
    place: str
    more_places: int
    since: Version
    change: str
    cure: str
