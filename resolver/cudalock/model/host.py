"""A machine, as far as it decides what can run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from packaging.version import Version

from cudalock.model.cuda import Capability, CudaVersion, DriverVersion
from cudalock.model.toolchains import Toolchain

NO_VC_RUNTIME = Version("0")


@dataclass(frozen=True)
class Gpu:
    name: str
    """Empty when only the capability was given."""
    capability: Capability | None

    def __str__(self) -> str:
        capability = f"compute capability {self.capability or 'unknown'}"
        return f"{self.name} ({capability})" if self.name else capability


@dataclass(frozen=True)
class Python:
    """A CPython 3 version, with or without its patch number."""

    minor: int
    patch: int | None = None
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(
            r"(?:python ?)?3\.([7-9]|[1-9][0-9])(?:\.([0-9]{1,2}))?(t?)", text.strip().lower()
        )
        if not match:
            raise ValueError(f"{text!r} is not a Python version such as 3.11 (3.7 or newer)")
        return cls(int(match[1]), int(match[2]) if match[2] else None, bool(match[3]))

    @property
    def series(self) -> str:
        return f"3.{self.minor}"

    @property
    def released(self) -> datetime:
        """The date when its series came out: each October since 3.8 (PEP 569, PEP 602)."""
        return datetime(2011 + self.minor, 10, 1, tzinfo=UTC)

    @property
    def tag(self) -> str:
        """What tells its wheels from another Python's: 3.13, or 3.13t."""
        return self.series + "t" * self.free_threaded

    def distance(self, other: "Python", *, older_first: bool = False) -> tuple[int, int]:
        """Returns a sort key for the other: the nearest series leads, and of two the newer."""
        apart = other.minor - self.minor
        return abs(apart), apart if older_first else -apart

    def __str__(self) -> str:
        patch = "" if self.patch is None else f".{self.patch}"
        return f"{self.series}{patch}{'t' if self.free_threaded else ''}"


@dataclass(frozen=True)
class Host:
    """None means unknown. A host known to have no NVIDIA GPU has `gpus == ()`."""

    name: str
    platform: str
    python: Python
    distro: str | None = None
    glibc: Version | None = None
    musl: Version | None = None
    glibcxx: Version | None = None
    cxxabi: Version | None = None
    vc_runtime: Version | None = None
    """Windows' Visual C++ runtime. `NO_VC_RUNTIME` if it has none."""
    driver: DriverVersion | None = None
    driver_cuda: CudaVersion | None = None
    """The newest CUDA that the loaded libcuda supports. It overrides the driver table."""
    driver_problem: str | None = None
    """Why the driver is unusable, on a host that has or should have a GPU."""
    gpus: tuple[Gpu, ...] | None = None
    other_gpus: tuple[Gpu, ...] | None = None
    """AMD's and Intel's, which `gpus` leaves out. They are detected only where it is empty."""
    gpu_obstacle: str | None = field(default=None, compare=False)
    """Why this process can use no GPU just now, though nothing is broken. It is never saved."""
    libraries: tuple[str, ...] | None = None
    """The sonames that the loader can find."""
    toolchains: tuple[Toolchain, ...] | None = None
    """The toolchains whose version is known. Any other may still be there."""
    compilers: tuple[str, ...] | None = None
    """Such as `cc=no` and `nvcc=12.8`. They bring warnings, and never change a lock."""
    given: frozenset[str] = field(default=frozenset(), compare=False)
    """The fields that came from a flag or a file. Other known fields were detected."""
    sources: tuple[str, ...] = field(default=(), compare=False)
    """The values of `--host` that name it."""
    kinds: tuple["Host", ...] = ()
    """The hosts of a fleet, of whose facts the other fields have the least."""

    @property
    def is_linux(self) -> bool:
        return self.platform.startswith("linux")

    @property
    def lacks_gpu(self) -> bool:
        """Whether it is known to have no GPU, as opposed to one that does not work."""
        return self.gpus == () and not self.driver_problem

    @property
    def is_gpu_target(self) -> bool:
        """Whether it has a GPU, working or not, or a driver that implies one."""
        is_implied = (self.driver or self.gpu_obstacle) and not self.lacks_gpu
        return bool(self.gpus or self.driver_problem or is_implied)

    def origin(self, fact: str) -> str:
        if getattr(self, fact) is None:
            return "unknown"
        return "given" if fact in self.given else "detected"


Facts = Mapping[str, object]
"""Some of a host's fields, by name."""
