"""The result of a search: the exact files to install."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.model.causes import Cause, Fix
from cudalock.model.compilers import Build
from cudalock.model.conda import CondaPackage, CondaRequirement
from cudalock.model.cuda import CudaVersion
from cudalock.model.day import Day
from cudalock.model.ecosystems import CONDA
from cudalock.model.held_back import HeldBack
from cudalock.model.host import Host, Python
from cudalock.model.needs import Helped, Loading, Needs
from cudalock.net.simple import DistFile
from cudalock.solve.wrappers.pins import Foreign, ForeignPin


@dataclass(frozen=True)
class Pin:
    name: str
    version: Version
    file: DistFile
    """Its `sha256` is set, unless it `is_tree`."""
    direct: bool
    download_size: int | None
    dependencies: tuple[str, ...]
    requires_python: SpecifierSet
    needs: Needs | None
    loading: Loading
    helped: Helped

    def __str__(self) -> str:
        cuda = self.needs.cuda if self.needs else None
        text = f"{self.name} {self.version}" + (f" (CUDA {cuda})" if cuda else "")
        origin = "the base" if self.file.is_installed else self.publisher
        return f"{text}, from {origin}" if origin else text

    @property
    def publisher(self) -> str | None:
        """The folder of a wheel that is on no index."""
        return unquote(self.file.url.rpartition("/")[0]) if self.file.is_published else None


@dataclass(frozen=True)
class CondaPin:
    package: CondaPackage
    needs: tuple[Needs, ...]
    cuda: CudaVersion | None
    """The CUDA that it was built with, if it is a framework."""
    meets: Callable[[CondaRequirement], bool] = field(compare=False)

    @property
    def name(self) -> str:
        return CONDA + self.package.name

    @property
    def version(self) -> str:
        return self.package.version

    def __str__(self) -> str:
        return f"{self.name} {self.version}" + (f" (CUDA {self.cuda})" if self.cuda else "")


@dataclass(frozen=True)
class CondaPart:
    pins: tuple[CondaPin, ...]
    """The packages, sorted by name."""
    python: Python
    headline: tuple[str, ...]
    held_back: tuple[HeldBack, ...]
    warnings: tuple[Cause, ...]


AnyPin = Pin | ForeignPin | CondaPin


@dataclass(frozen=True)
class Resolution:
    pins: tuple[Pin, ...]
    """The packages, sorted by name."""
    headline: tuple[str, ...]
    use_gpu: bool
    """False when the CPU was asked for."""
    held_back: tuple[HeldBack, ...]
    warnings: tuple[Cause, ...]
    foreign: Foreign
    conda: CondaPart | None = None
    provided: tuple[ForeignPin, ...] = ()
    """The Python requirements that conda's packages meet."""
    stand_ins: tuple[ForeignPin, ...] = ()
    """The requirements that a GPU twin meets."""
    implied: tuple[str, ...] = ()
    """What was added for the GPU's sake."""
    imported: tuple[tuple[str, str], ...] = ()
    """Each package that the project's imports stand for, after the file that has the import."""
    undeclared: tuple[tuple[str, Cause], ...] = ()
    """What was added because a package imports it, and why."""
    day: Day | None = None
    dated_by: tuple[tuple[str, date], ...] = ()
    """Each old requested release whose dependencies are of its day, and that day."""
    builds: tuple[Build, ...] = ()
    demands: tuple[str, ...] = ()
    """Who asks for the packages that were watched."""
    fixes: tuple[Fix, ...] = ()
    """The fixes for its warnings. An explanation adds them."""

    @property
    def conda_pins(self) -> tuple[CondaPin, ...]:
        return self.conda.pins if self.conda else ()

    @property
    def by_name(self) -> dict[str, AnyPin]:
        kinds = (self.pins, self.foreign.pins, self.conda_pins, self.provided, self.stand_ins)
        return {pin.name: pin for pins in kinds for pin in pins}

    def target(self, host: Host) -> Host:
        """Returns the host with the Python that the environment will have."""
        return replace(host, python=self.conda.python) if self.conda else host
