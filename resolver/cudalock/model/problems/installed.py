"""What is wrong with a lock, an environment or a program that exists already.

The cause's `found` has the output of a check that failed, or the path of the file at fault.
"""

from pathlib import Path

from cudalock.model.causes import Code, Problem, Qualified, Quoted
from cudalock.model.values import Detail

# A lock


class NoLock(Problem, code=Code.LOCK_OUTDATED):
    path: Path


class LoaderChanged(Problem, code=Code.LOCK_OUTDATED):
    name: str
    lock: Path


class LockWouldChange(Problem, code=Code.LOCK_OUTDATED):
    path: Path
    moved: tuple[str, ...]


class BaseChanged(Problem, code=Code.LOCK_OUTDATED):
    name: str
    locked: str
    now: Detail[str | None]


# Validation


COMPILING = "a JIT extension"
"""The check that torch can compile for the project."""


class FailedCheck(Problem):
    code: Code
    stage: str
    check: str
    is_of_package: bool
    variables: tuple[str, ...]
    file: str
    """The project's file that has the import, if one has."""
    is_optional: bool


class FailedTest(Problem):
    """The user's own command has failed."""

    code: Code
    place: str
    kind: str
    """The class of the exception, if one was printed."""
    is_of_package: bool


class AbsentModule(Problem, code=Code.API_MISMATCH):
    file: str


class OnlyWithVariables(Qualified):
    variables: tuple[str, ...]


class Beside(Qualified):
    other: str


class Without(Qualified):
    package: str


# What `doctor` finds in an environment


class Recognised(Problem):
    """A failed check, whose output is a known symptom."""

    code: Code
    symptom: Quoted
    is_of_package: bool

    @property
    def wanted(self) -> str:
        return self.symptom.wanted


class FailedImport(Problem, code=Code.API_MISMATCH):
    module: str
    provider: str
    """The installed release that has that module, if one has."""


class UnmetRequirement(Problem, code=Code.VERSION_CONFLICT):
    requirement: str
    name: Detail[str]
    installed: Detail[str]


class DamagedLibrary(Problem, code=Code.MISSING_LIBRARY): ...


class LostLibraries(Problem, code=Code.MISSING_LIBRARY):
    paths: tuple[str, ...]

    @property
    def wanted(self) -> str:
        return Path(self.paths[0]).name


class ReplacedCondas(Problem, code=Code.FILE_CONFLICT):
    linked: str


class Shadowed(Problem, code=Code.SHADOWED_LIBRARY):
    sonames: tuple[str, ...]
    is_by_variable: bool
    is_of_package: bool
    own: Detail[Path]


class BrokenByVariables(Problem, code=Code.SHADOWED_LIBRARY):
    variables: tuple[str, ...]


# A NuGet cache


class Unjoined(Problem, code=Code.SPLIT_PACKAGE):
    file: str
    pieces: int


class HalfJoined(Problem, code=Code.SPLIT_PACKAGE):
    file: str


class Scattered(Problem, code=Code.SPLIT_PACKAGE):
    folders: int


# A built program


class NoRunPath(Problem, code=Code.MISSING_LIBRARY):
    program: Path
    soname: str


class CannotFind(Problem, code=Code.MISSING_LIBRARY):
    program: Path
    soname: str


class DoesNotLoad(Problem, code=Code.VALIDATION_FAILED):
    program: Path


class OtherFolder(Problem, code=Code.SHADOWED_LIBRARY):
    sonames: tuple[str, ...]
    taken_from: str
    own: Path


class CudaNotLinked(Problem, code=Code.CUDA_NOT_LINKED):
    program: Path
    sonames: tuple[str, ...]
