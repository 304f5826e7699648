"""What a fix does, or tells the user to do. `report.problems` has the English for each."""

from pathlib import Path

from cudalock.model.causes import Advice, Cause
from cudalock.model.cuda import CudaVersion, DriverVersion

SYNC_WITH_TEST = '`cudalock sync --test "CMD"`'
SYNC_FOR_THIS_HOST = "`cudalock host -o here.toml && cudalock sync --host here.toml`"

# The steps of a request that has been solved


class Steps(Advice):
    steps: tuple[Advice | str, ...]
    """A text is a cure from the data."""
    caveat: Cause | None = None


class UseInstead(Advice):
    items: tuple[str, ...]
    """Releases, a Python or a distro."""


class DropPins(Advice):
    count: int
    releases: tuple[str, ...]


class LeaveOut(Advice):
    what: str
    """A package or a flag."""


class DoWithoutGpu(Advice): ...


class UseCuda(Advice):
    major: int


class AskForCpu(Advice): ...


class Override(Advice):
    releases: tuple[str, ...]
    against: tuple[tuple[str, tuple[str, ...]], ...]
    """Each release that rules one of those out, with its requirements."""


class InstallDriver(Advice):
    driver: DriverVersion | None
    last_branch: float
    """The last that knows the host's GPUs, or infinity."""
    is_jetson: bool


class InstallToolchain(Advice):
    name: str
    version: str


class InstallLibrary(Advice):
    soname: str
    command: str


class InstallTool(Advice):
    name: str
    command: str


# A release that has to be built


class PythonWithWheel(Advice):
    python: str
    release: str


class ReleaseWithWheel(Advice):
    requirement: str
    python: str


class ReadBuildLog(Advice):
    log: Path


# Other requests


class AddRequirement(Advice):
    requirement: str


class AddForModule(Advice):
    requirement: str
    module: str
    seen_in: str = ""
    """The release that has it, if nothing but its name points to that package."""
    named_at: str = ""
    """The place in the instructions that names it, if it is a repository."""
    is_sdist: bool = False
    is_makers: bool = False
    """Whether it is the repository in which a well-known package's makers publish it."""


class DeleteImports(Advice):
    places: tuple[tuple[str, tuple[str, ...]], ...]
    """Each dotted name, with the lines that import it."""


class DoWithoutFiles(Advice):
    files: tuple[str, ...]


class GoByImports(Advice): ...


class UseConda(Advice):
    items: tuple[str, ...]


class DoWithoutWheel(Advice):
    name: str
    requirements: tuple[str, ...]


class UseHeadless(Advice):
    package: str
    twin: str


class LockForGroup(Advice):
    number: int
    groups: int
    hosts: tuple[str, ...]


class TryVendor(Advice):
    name: str
    version: str
    torch: str
    cuda: CudaVersion | None
    index: str


class LockAfresh(Advice): ...


# An environment or a program


class Reinstall(Advice):
    package: str


class InstallAlone(Advice):
    package: str


class AtARisk(Advice):
    step: Advice | str
    risk: str


class InstallRange(Advice):
    requirement: str


class Require(Advice):
    requirements: tuple[str, ...]
    releases: tuple[str, ...]
    """What that gives, with each other pin that has to move."""


class UseTheLock(Advice):
    releases: tuple[str, ...]


class SyncWithTest(Advice):
    is_doubted: bool = False
    """Whether nothing has shown that a version is at fault."""


class DropStub(Advice):
    folder: Path


class DropFromPath(Advice):
    folder: str


class PutFirstOnPath(Advice):
    folder: Path


class UnsetVariables(Advice):
    names: tuple[str, ...]


class StartUnderRun(Advice): ...


class RebuildUnderRun(Advice): ...


class AvoidFolder(Advice):
    folder: str


class LinkWithFlags(Advice):
    flags: str
