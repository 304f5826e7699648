"""Why something cannot work, or deserves a warning."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from types import UnionType
from typing import TYPE_CHECKING, NamedTuple, Self

from packaging.utils import canonicalize_name

from cudalock.model.ecosystems import CONDA, LIBTORCH, TORCH
from cudalock.model.settings import Changeable, Changed
from cudalock.model.values import Detail, Value, english

_ONE_BUILD = {TORCH, LIBTORCH, f"{CONDA}pytorch", f"{CONDA}libtorch", "pytorch"}
OBSERVED = "observed"
"""The `source` of a cause that only loading or running has shown."""


class Code(StrEnum):
    """The cause codes of the JSON output. Their spelling is a contract."""

    DRIVER_TOO_OLD = "driver-too-old"
    DRIVER_BROKEN = "driver-broken"
    GPU_UNSUPPORTED = "gpu-unsupported"
    GLIBC_TOO_OLD = "glibc-too-old"
    LIBSTDCXX_TOO_OLD = "libstdcxx-too-old"
    MISSING_LIBRARY = "missing-library"
    SHADOWED_LIBRARY = "shadowed-library"
    TORCH_ABI = "torch-abi"
    CXX_ABI = "cxx-abi"
    NUMPY_ABI = "numpy-abi"
    API_MISMATCH = "api-mismatch"
    CUDA_MISMATCH = "cuda-mismatch"
    CPU_BUILD = "cpu-build"
    EXECUTABLE_STACK = "executable-stack"
    BROKEN_RELEASE = "broken-release"
    CUDA_NOT_LINKED = "cuda-not-linked"
    SPLIT_PACKAGE = "split-package"
    TOOLCHAIN_TOO_OLD = "toolchain-too-old"
    MISSING_TOOLCHAIN = "missing-toolchain"
    FILE_CONFLICT = "file-conflict"
    NO_BUILD = "no-build"
    VERSION_CONFLICT = "version-conflict"
    VALIDATION_FAILED = "validation-failed"
    LOCK_OUTDATED = "lock-outdated"

    # These only ever warn.
    NOT_CHECKED = "not-checked"
    INDEX_UNREACHABLE = "index-unreachable"
    INDEX_KEPT = "index-kept"
    LAST_RESORT = "last-resort"
    UNKNOWN_EXTRA = "unknown-extra"


OF_THE_SYSTEM = (Code.GLIBC_TOO_OLD, Code.LIBSTDCXX_TOO_OLD)
ALLOWABLE = (
    Code.DRIVER_TOO_OLD,
    Code.DRIVER_BROKEN,
    Code.GPU_UNSUPPORTED,
    Code.GLIBC_TOO_OLD,
    Code.LIBSTDCXX_TOO_OLD,
    Code.MISSING_LIBRARY,
    Code.TORCH_ABI,
    Code.CXX_ABI,
    Code.NUMPY_ABI,
    Code.API_MISMATCH,
    Code.CUDA_MISMATCH,
    Code.CPU_BUILD,
    Code.EXECUTABLE_STACK,
    Code.SHADOWED_LIBRARY,
    Code.BROKEN_RELEASE,
    Code.CUDA_NOT_LINKED,
    Code.SPLIT_PACKAGE,
    Code.TOOLCHAIN_TOO_OLD,
    Code.MISSING_TOOLCHAIN,
    Code.FILE_CONFLICT,
    Code.VALIDATION_FAILED,
)


class Outcome(StrEnum):
    """How a validation ended."""

    PASSED = "passed"
    FAILED = "failed"
    NO_GPU = "no-gpu"
    """There was none, or it was busy."""

    @property
    def is_compatible(self) -> bool | None:
        return None if self is Outcome.NO_GPU else self is Outcome.PASSED


class Why(Enum):
    """The kind of evidence for a need."""

    ASKED = auto()
    CONSTRAINED = auto()
    DECLARED = auto()
    """A package's metadata states it, or a wrapper's row in the data."""
    FOUND = auto()
    """A check has found it. Its rule has the details."""
    PREFERRED = auto()
    """It is our own policy."""


class Demand(Value):
    """A requirement, and who has it: some releases of a package, or the user, or we do."""

    by: str | Why
    requirement: str
    example: str = ""
    """If the releases differ in what they require, this is the one that has `requirement`."""
    sake: str = ""
    """The requested package that brings in the one that has it."""


class Problem(Value):
    """The base of the types in `problems`. Its `code` is given with the class, or is a field."""

    def __init_subclass__(cls, code: Code | None = None) -> None:
        super().__init_subclass__()
        if code:
            cls.code = code  # type: ignore[method-assign, assignment]

    if TYPE_CHECKING:

        @property
        def code(self) -> Code: ...

    @property
    def wanted(self) -> str:
        """The soname, symbol, module or requirement that is lacking, if it names just one."""
        return ""

    @property
    def floor(self) -> str:
        """The oldest driver branch or glibc that would do, such as `driver 580`."""
        return ""


class Qualified(Problem):
    """The base of the types that add a circumstance to another problem."""

    problem: Problem

    @property
    def code(self) -> Code:
        return self.problem.code


class Quoted(Problem):
    """A problem that comes in words: from a row of the data, a host's description or a lock."""

    code: Code
    says: str
    needed: Detail[str] = ""

    @property
    def wanted(self) -> str:
        return self.needed


@dataclass(frozen=True)
class Cause:
    """A problem, with the release that has it and the evidence."""

    problem: Problem
    package: str = ""
    version: str = ""
    source: str = ""
    found: str = ""
    """What was seen, verbatim: a program's output, an error or a path."""
    needed: str = ""
    """What would cure it, where that is known apart from the problem."""
    file: str = ""
    """The wheel or library that has the need."""
    folded: tuple["Cause", ...] = ()
    """If `version` is a range, these are the causes that it stands for, newest first."""
    demands: tuple[Demand, ...] = ()
    """For a project that conda installs, these rule out conda's own choice."""
    conflicts: tuple[tuple[str, ...], ...] = ()
    """Each smallest set of requirements and host facts that brings it about."""
    check: str = ""
    """How to tell it from the other possible causes of the same message."""
    rank: int = 0
    """Its place among those causes, from 1 for the likeliest."""
    host: str = ""
    """The name of the host in a fleet that it is about."""

    def __str__(self) -> str:
        return english(self)

    @property
    def code(self) -> Code:
        return self.problem.code

    @property
    def root(self) -> Problem:
        """The problem without the circumstances that qualify it."""
        problem = self.problem
        while isinstance(problem, Qualified):
            problem = problem.problem
        return problem

    @property
    def wanted(self) -> str:
        return self.needed or self.root.wanted

    @property
    def floor(self) -> str:
        return self.root.floor

    def is_a(self, kind: type[Problem] | UnionType) -> bool:
        return isinstance(self.root, kind)


def nearest(objections: Sequence[Sequence[Cause]], kinds: Sequence[Code]) -> list[Sequence[Cause]]:
    """Returns the objections to those builds that are nearest to the kind that is wanted.

    Each entry has the causes against one build. A cause with a code in `kinds` shows a build of
    another kind altogether, and the more so the earlier that code is listed.
    """

    def distance(causes: Sequence[Cause]) -> list[bool]:
        return [any(cause.code is code for cause in causes) for code in kinds]

    least = min(map(distance, objections), default=[])
    return [causes for causes in objections if distance(causes) == least]


class Advice(Value):
    """The base of the types in `advice`."""


@dataclass(frozen=True)
class Fix:
    """A change to a request, or something to do by hand."""

    advice: Advice | str
    """A text is a cure from the data."""
    requirements: tuple[str, ...] = ()
    settings: tuple[tuple[Changeable, Changed], ...] = ()
    """The settings that it changes."""
    moves: tuple[tuple[str, str], ...] = ()
    """Each requirement that it changes, as it was and as it is. Either may be empty."""
    implied: tuple[str, ...] = ()
    """The packages that only the project's code brings in, which a command line has to name."""
    is_solved: bool = True

    @property
    def caveat(self) -> "Cause | None":
        """What may still not work after it."""
        return getattr(self.advice, "caveat", None)

    @property
    def is_action(self) -> bool:
        return not (self.requirements or self.settings)

    @property
    def message(self) -> str:
        text = str(self.advice)
        return text[:1].upper() + text[1:]


class Finding(NamedTuple):
    cause: Cause
    hard: bool
    """Whether the cause may refuse. Any other steers a free choice, and warns against a pin."""


@dataclass(frozen=True)
class Allowances:
    """The causes that the user has turned into warnings, as `CODE` or `CODE:PACKAGE`."""

    entries: tuple[str, ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        entries = set()
        for text in texts:
            code, _, package = text.partition(":")
            if code not in ALLOWABLE:
                raise ValueError(f"{code!r} cannot be allowed; choose from {', '.join(ALLOWABLE)}")
            entries.add(f"{code}:{canonicalize_name(package)}" if package else code)
        return cls(tuple(sorted(entries)))

    def codes(self, *packages: str) -> frozenset[Code]:
        return frozenset(code for code in ALLOWABLE if self.covers(code, *packages))

    def covers(self, code: Code, *packages: str) -> bool:
        """Returns whether the code is allowed for everything, or for any of the packages."""
        if not self.entries:
            return False
        names: set[str] = set(map(canonicalize_name, packages))
        names |= {name.removeprefix(CONDA) for name in names}
        if names & _ONE_BUILD:
            names |= _ONE_BUILD
        return code in self.entries or any(f"{code}:{name}" in self.entries for name in names)


@dataclass(frozen=True)
class Verdict:
    """Whether one build suits a host. It does unless there are causes."""

    causes: tuple[Cause, ...] = ()
    warnings: tuple[Cause, ...] = ()
    last_resort: bool = False
    """The build is usable, but any build without this mark is preferred, however old."""

    def __or__(self, other: "Verdict") -> "Verdict":
        if self is NO_FAULT or other is NO_FAULT:
            return other if self is NO_FAULT else self
        return Verdict(
            self.causes + other.causes,
            self.warnings + other.warnings,
            self.last_resort or other.last_resort,
        )

    def allowing(self, allowances: Allowances, package: str) -> "Verdict":
        if not self.causes:
            return self
        allowed = tuple(cause for cause in self.causes if allowances.covers(cause.code, package))
        causes = tuple(cause for cause in self.causes if cause not in allowed)
        return Verdict(causes, self.warnings + allowed, self.last_resort)


NO_FAULT = Verdict()
"""This one is cheap to combine, for the verdicts that a search asks for at every step."""
