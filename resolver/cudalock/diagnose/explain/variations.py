"""A request on a host, taken apart into members that can be left out one by one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.errors import BadInput, NoAnswer
from cudalock.host.fleet import mapped
from cudalock.host.platforms import (
    MACOS,
    MACOS_RELEASES,
    OLDEST_PYTHON,
    PYTHONS,
    Interpreter,
    macos_version,
)
from cudalock.model.causes import Allowances, Code, Fix
from cudalock.model.conda import is_pinned
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Gpu, Host, Python
from cudalock.model.metadata import Metadata
from cudalock.model.problems.host import TooOld
from cudalock.model.problems.releases import PythonMisfit
from cudalock.model.request import Request
from cudalock.solve.offers.gpu import cuda_choice
from cudalock.solve.pins import Pin, Resolution
from cudalock.solve.resolve import Unresolvable, check, resolve
from cudalock.sources.repository import Repository

# Beyond any wheel's tag. An unknown glibc would not do, since that is taken for an old one.
_ANY_GLIBC = Version("2.60")
_ANY_GPU = Gpu("", None)


@dataclass(frozen=True)
class Asked:
    """One requirement of the request."""

    position: int
    name: str


class Fact(Enum):
    """A fact of the host or a choice. Its value has the codes that it can bring about."""

    CUDA = (Code.CUDA_MISMATCH,)
    CUTOFF = (Code.NO_BUILD, Code.VERSION_CONFLICT)
    BROKEN_DRIVER = (Code.DRIVER_BROKEN,)
    DRIVER = (Code.DRIVER_TOO_OLD, Code.GPU_UNSUPPORTED)
    SYSTEM = (Code.GLIBC_TOO_OLD, Code.LIBSTDCXX_TOO_OLD, Code.EXECUTABLE_STACK)
    LIBRARIES = (Code.MISSING_LIBRARY,)
    TOOLCHAINS = (Code.TOOLCHAIN_TOO_OLD,)
    PYTHON = (Code.NO_BUILD,)


_EASED: dict[Fact, dict[str, Any]] = {
    Fact.BROKEN_DRIVER: {"driver_problem": None},
    Fact.DRIVER: {"driver": None, "driver_cuda": None},
    Fact.SYSTEM: {"glibc": _ANY_GLIBC, "musl": None, "glibcxx": None, "cxxabi": None},
    Fact.LIBRARIES: {"libraries": None},
    Fact.TOOLCHAINS: {"toolchains": None},
}
Member = Asked | Gpu | Fact


class Undecided(Exception):
    """A solve had no answer."""


@dataclass(frozen=True)
class Variations:
    request: Request
    host: Host
    has_python: bool = field(init=False)
    """Hosts that differ only in this are equal, but conda is free to choose for just one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_python", "python" in self.host.given)

    def members(self) -> list[Member]:
        request, host = self.request, self.host
        choice = cuda_choice(request, host)
        use_gpu = not (choice and choice.is_cpu)
        present = {
            Fact.CUDA: use_gpu and request.cuda,
            Fact.CUTOFF: request.cutoffs.moment,
            Fact.BROKEN_DRIVER: use_gpu and host.driver_problem,
            Fact.DRIVER: use_gpu and (host.driver or host.driver_cuda),
            Fact.SYSTEM: host.is_linux or host.platform.startswith("macos"),
            Fact.LIBRARIES: host.libraries,
            Fact.TOOLCHAINS: host.toolchains,
            Fact.PYTHON: not request.base and (not request.conda or self.has_python),
        }
        return [
            *self.asked(),
            *(gpu for gpu in dict.fromkeys(host.gpus or ()) if use_gpu and gpu.capability),
            *(fact for fact in Fact if present[fact]),
        ]

    def asked(self) -> list[Asked]:
        return [Asked(n, key_name(r.name)) for n, r in enumerate(self.request.requirements)]

    def can_loosen(self, asked: Asked) -> bool:
        """Returns whether the requirement has a version, and is in force on this host."""
        requirement = self.request.requirements[asked.position]
        applies = not requirement.marker or Interpreter(self.host).evaluate(requirement.marker, "")
        return is_pinned(requirement) and applies

    def text(self, asked: Asked) -> str:
        return str((self.request.texts or self.request.requirements)[asked.position])

    def label(self, member: Member) -> str:
        if isinstance(member, Asked):
            return self.text(member)
        if isinstance(member, Gpu):
            return member.name or str(member)
        host = self.host
        libc = "musl" if host.musl else f"glibc {host.glibc or 'as assumed'}"
        if member is Fact.SYSTEM and not host.is_linux:
            return f"macOS {macos_version(host)}"
        return {
            Fact.CUDA: f"--cuda {self.request.cuda}",
            Fact.CUTOFF: "--exclude-newer",
            Fact.BROKEN_DRIVER: "the driver's fault",
            Fact.DRIVER: f"driver {host.driver or f'for CUDA {host.driver_cuda}'}",
            Fact.SYSTEM: f"{host.distro} ({libc})" if host.distro else libc,
            Fact.LIBRARIES: "the host's libraries",
            Fact.TOOLCHAINS: ", ".join(f"{t.name} {t.version}" for t in host.toolchains or ()),
            Fact.PYTHON: f"Python {host.python}",
        }[member]

    def without(self, members: Iterable[Member]) -> "Variations":
        """Drop requirements, and make facts refuse nothing. Python is left as it is."""
        gone = set(members)
        request, host = self.request, self.host
        choice = cuda_choice(request, host)
        is_cpu = bool(choice and choice.is_cpu)
        if is_cpu:  # It may be implied by a requirement that is dropped.
            request = replace(request, cuda=choice)
        if Fact.CUDA in gone:
            request = replace(request, cuda=None)
        if Fact.CUTOFF in gone:
            request = request.without_cutoff()
        if Fact.SYSTEM in gone:
            allow = Allowances((*request.allow.entries, Code.EXECUTABLE_STACK))
            request = replace(request, allow=allow)

        def eased(own: Host) -> Host:
            if not is_cpu and (choice or own.gpus or own.driver or own.driver_problem):
                gpus = tuple(gpu for gpu in own.gpus or () if gpu not in gone)
                own = replace(own, gpus=gpus or (_ANY_GPU,))
            if Fact.SYSTEM in gone and not own.is_linux:
                own = replace(own, distro=f"{MACOS}{MACOS_RELEASES[-1]}")
            for fact in gone.intersection(_EASED):
                own = replace(own, **_EASED[fact])  # type: ignore[index]
            return own

        host = mapped(host, eased)
        dropped = {member.position for member in gone if isinstance(member, Asked)}
        kept = (r for n, r in enumerate(request.requirements) if n not in dropped)
        return Variations(request, host).asking(kept)

    def asking(self, requirements: Iterable[Requirement]) -> "Variations":
        request = replace(self.request, requirements=tuple(requirements), texts=())
        return Variations(request, self.host)

    def after(self, fix: Fix) -> "Variations":
        """Returns it with the fix's moves. The rest is not parsed again, as a path could not be."""
        moves = dict(fix.moves)
        pairs = zip(map(self.text, self.asked()), self.request.requirements, strict=True)
        kept = [Requirement(moves[t]) if t in moves else r for t, r in pairs if moves.get(t, t)]
        return self.asking([*kept, *(Requirement(new) for old, new in fix.moves if not old)])

    def suspects(self, refusal: Unresolvable) -> list[Member]:
        """Returns the members that a refusal points to.

        They are nearly always enough to cause it.
        """
        codes = {cause.code for cause in refusal.causes}

        def is_suspect(member: Member) -> bool:
            if isinstance(member, Asked):
                return member.name in refusal.asked
            if member is Fact.PYTHON:
                return _blames_python(refusal)
            if member is Fact.SYSTEM and not self.host.is_linux:
                roots = (cause.root for cause in refusal.causes)
                return any(isinstance(each, TooOld) and each.what == "macOS" for each in roots)
            own = Fact.DRIVER.value if isinstance(member, Gpu) else member.value
            return not codes.isdisjoint(own)

        return list(filter(is_suspect, self.members()))

    def on_other_pythons(self) -> Iterator["Variations"]:
        """Returns the same request on each other Python, the nearest first."""
        own = self.host.python
        return (self.on(each) for each in sorted(PYTHONS, key=own.distance) if each.tag != own.tag)

    def on(self, python: Python) -> "Variations":
        return Variations(self.request.varied(no_compile=True), replace(self.host, python=python))


class Solver:
    """Solves variations of a problem, until a deadline. Every method raises `Undecided`."""

    def __init__(
        self,
        repository: Repository,
        deadline: float,
        *,
        is_a_guess: bool = False,
        overtime: float = 0,
    ) -> None:
        """With `is_a_guess`, the problems may name packages that do not exist.

        It works for `overtime` seconds past the deadline, until `end_overtime`.
        """
        self._repository = repository
        self._is_a_guess = is_a_guess
        self._usual_deadline, self._deadline = deadline, deadline + overtime
        self._refusals: dict[Variations, Unresolvable | None] = {}
        self._resolutions: dict[Variations, Resolution | None] = {}
        self.trouble = ""
        """Why the first solve to have no answer had none."""

    def end_overtime(self) -> None:
        self._deadline = self._usual_deadline

    def refusal(self, problem: Variations) -> Unresolvable | None:
        if problem not in self._refusals:
            try:
                check(problem.request, problem.host, self._repository, self._deadline)
                self._refusals[problem] = None
            except Unresolvable as refusal:
                self._refusals[problem] = refusal
            except (BadInput, NoAnswer) as error:
                raise self._undecided(error) from error
        return self._refusals[problem]

    def on_any_python(self, problem: Variations) -> Variations | Unresolvable:
        """Returns the problem on the nearest Python that solves it, or a refusal for all."""
        if not (first := self.refusal(problem)):
            return problem
        if not _blames_python(first):
            return first
        # One solve with every Python's builds on offer usually saves one for each.
        mixed = Variations(problem.request.varied(any_python=True), problem.host)
        others = (other for other in problem.on_other_pythons() if not self.refusal(other))
        outcome = self.refusal(mixed) or next(others, first)
        if not _blames_python(outcome):
            return outcome
        oldest = problem.on(OLDEST_PYTHON)
        last = self.refusal(oldest) or oldest
        return outcome if _blames_python(last) else last

    def resolution(self, problem: Variations) -> Resolution | None:
        if problem not in self._resolutions:
            try:
                found = resolve(problem.request, problem.host, self._repository, self._deadline)
            except Unresolvable:
                found = None
            except (BadInput, NoAnswer) as error:
                raise self._undecided(error) from error
            self._resolutions[problem] = found
        return self._resolutions[problem]

    def metadata(self, pin: Pin, problem: Variations) -> Metadata:
        """Returns what a release of that problem's resolution declares, which has been read."""
        return self._repository.metadata(pin.file, problem.host.python, problem.request.moment)

    def _undecided(self, error: Exception) -> Undecided:
        if not (self._is_a_guess and isinstance(error, BadInput)):
            self.trouble = self.trouble or str(error).partition("\n")[0]
        return Undecided()


def _blames_python(outcome: Variations | Unresolvable) -> bool:
    return isinstance(outcome, Unresolvable) and any(c.is_a(PythonMisfit) for c in outcome.causes)
