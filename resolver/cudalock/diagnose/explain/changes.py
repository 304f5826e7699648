"""From a set of changes, such as "this pin may move", to a fix with exact values."""

import copy
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Final, Literal

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.diagnose.explain.hosts import last_branch, other_drivers, other_systems
from cudalock.diagnose.explain.variations import Asked, Fact, Solver, Variations
from cudalock.facts.distros import how_to_install
from cudalock.facts.freezes import Kind, detail_of
from cudalock.facts.symptoms import driver_cure
from cudalock.facts.wrappers import NewestOf
from cudalock.host import rules
from cudalock.host.fleet import mapped
from cudalock.host.hostfile import parse_facts
from cudalock.host.platforms import OLDEST_PYTHON
from cudalock.host.target import overlay
from cudalock.model import advice
from cudalock.model.causes import Advice, Cause, Code, Fix
from cudalock.model.conda import CondaRequirement, as_pep440, is_pinned
from cudalock.model.ecosystems import CONDA, LIBTORCH, TORCH
from cudalock.model.host import Host, Python
from cudalock.model.problems.host import OnlyPtx
from cudalock.model.problems.pairs import BrokenUse, OutsideBound
from cudalock.model.request import CudaChoice
from cudalock.model.settings import Changeable, Changed
from cudalock.solve.offers.gpu import cuda_choice
from cudalock.solve.pins import AnyPin, CondaPin, Resolution
from cudalock.solve.resolve import Unresolvable
from cudalock.solve.result.behaviour import Move, behaviour_warnings

CPU: Final = "cpu"
_DOUBTS = (Code.TORCH_ABI, Code.CXX_ABI, Code.NUMPY_ABI)


@dataclass(frozen=True)
class Loosen:
    asked: Asked


@dataclass(frozen=True)
class Remove:
    asked: Asked


@dataclass(frozen=True)
class Forced:
    """These versions hold, whatever packages declare."""

    overrides: tuple[Requirement, ...]
    constraints: tuple[Requirement, ...]
    """They are for what no package declares, which an override would not reach."""
    step: Advice


Change = Loosen | Remove | Forced | Fact | Literal["cpu"]


@dataclass(frozen=True)
class Proposal:
    fix: Fix
    changes: frozenset[Change]
    """The changes that it makes, less any pin that was free to move and stayed."""
    doubted: frozenset[str]
    """The packages that it resolves with, and that may still not work."""
    may_not_import: bool
    """Whether its lock has an import warning, or a pin moves past a change that the code meets."""


def settle(
    problem: Variations, changes: Collection[Change], causes: Sequence[Cause], solver: Solver
) -> Proposal | Unresolvable | None:
    """Returns a proposal, the refusal if the changes are not enough, or None if it is no cure."""
    draft = _Draft(problem, changes, solver)
    if problem.request.requirements and not draft.texts:
        return None
    outcome = draft.choose_python()
    if outcome or not (draft.choose_distro() and draft.choose_driver()):
        return outcome
    draft.choose_toolchains()
    draft.repair_host(causes)
    return draft.pinned()


def unpinned(problem: Variations, changes: Collection[Change], solver: Solver) -> Proposal | None:
    """Returns the same requirements with no versions at all, if that gives other releases."""
    return _Draft(problem, changes, solver).unpinned()


def nearer(problem: Variations, changes: Collection[Change], solver: Solver) -> Proposal | None:
    """Returns the same move of pins on another Python, if that has releases nearer to them."""
    draft = _Draft(problem, changes, solver)
    return draft.pinned() if draft.choose_nearer_python() else None


def oldest(problem: Variations, changes: Collection[Change], solver: Solver) -> Proposal | None:
    """Returns the same move of pins on the oldest Python."""
    draft = _Draft(problem, changes, solver)
    draft.use_python(OLDEST_PYTHON)
    return draft.pinned()


def mismatches(resolution: Resolution) -> list[Cause]:
    """Returns the warnings about an import, whose `wanted` is a range of its provider."""
    of_imports = (each for each in resolution.warnings if each.code is Code.API_MISMATCH)
    return [each for each in of_imports if each.is_a(BrokenUse | OutsideBound)]


class _Draft:
    """A fix in the making. A fact that is still to be chosen refuses nothing."""

    def __init__(self, problem: Variations, changes: Collection[Change], solver: Solver) -> None:
        self._problem = problem
        self._solver = solver
        self._changes = changes
        self._open = {fact for fact in Fact if fact in changes}
        self._host = problem.host
        self._settings: dict[Changeable, Changed] = {}
        self._uses: list[str] = []
        self._steps: list[Advice | str] = []
        self._is_action = False
        asked = problem.asked()
        self.texts = {each: problem.text(each) for each in asked if Remove(each) not in changes}
        self._loose = [each for each in self.texts if Loosen(each) in changes]
        self._requirements = {each: self._original(each) for each in self.texts}
        self._requirements |= {each: _with(self._original(each), "") for each in self._loose}
        self._steps += [advice.LeaveOut(each.name) for each in asked if each not in self.texts]
        # Compiling is no fix, and merely learning what such an sdist needs can take gigabytes.
        self._request = problem.request.varied(no_compile=True)
        self._change_choices()
        for forced in (change for change in changes if isinstance(change, Forced)):
            self._force(forced)

    def _original(self, asked: Asked) -> Requirement:
        return self._problem.request.requirements[asked.position]

    def _change_choices(self) -> None:
        request = self._request
        if Fact.CUTOFF in self._open:
            self._request = request.without_cutoff()
            self._note(advice.LeaveOut("--exclude-newer"), ("exclude_newer", None))
        if CPU in self._changes:
            self._note(advice.DoWithoutGpu(), ("cuda", CPU))
        elif Fact.CUDA in self._open:
            self._note(advice.LeaveOut(f"--cuda {request.cuda}"), ("cuda", None))
        elif (
            cuda_choice(request, self._host)
            == CudaChoice()
            != cuda_choice(self._now().request, self._host)
        ):
            self._note(advice.AskForCpu(), ("cuda", CPU))  # The pin that implied it has gone.
        if "cuda" in self._settings:
            self._request = replace(
                self._request, cuda=CudaChoice() if self._settings["cuda"] else None
            )
        self._open -= {Fact.CUDA, Fact.CUTOFF}

    def _force(self, forced: Forced) -> None:
        request, loose = self._request, {asked.name for asked in self._loose}
        self._request = replace(
            request,
            overrides=(*request.overrides, *forced.overrides),
            constraints=(*request.constraints, *forced.constraints),
        )
        self._steps.append(forced.step)
        self._settings["overrides"] = tuple(map(str, forced.overrides))
        if limits := tuple(str(each) for each in forced.constraints if each.name not in loose):
            self._settings["constraints"] = limits

    def _note(self, step: Advice | str, *settings: tuple[Changeable, Changed]) -> None:
        self._steps.append(step)
        self._settings |= settings

    def _now(self, host: Host | None = None, *, near: bool = True) -> Variations:
        wanted = tuple(self._original(each) for each in self._loose if near)
        problem = Variations(self._request.varied(near=wanted), host or self._host)
        problem = problem.asking(self._requirements.values())
        return problem.without(self._open) if self._open else problem

    def _given(self, **facts: str) -> Host:
        return mapped(self._host, lambda own: overlay(own, parse_facts(facts, str)))

    def choose_python(self) -> Unresolvable | None:
        if Fact.PYTHON not in self._open:
            return self._solver.refusal(self._now())
        outcome = self._solver.on_any_python(self._now())
        if isinstance(outcome, Unresolvable):
            return outcome
        self._open.remove(Fact.PYTHON)
        self.use_python(outcome.host.python)
        return None

    def choose_nearer_python(self) -> bool:
        """Returns whether it took the nearest Python that has the releases nearest to the pins."""
        now = self._now()
        found = self._solver.resolution(Variations(now.request.varied(any_python=True), now.host))
        if not found or not (moved := self._moved(found)):
            return False
        exact = {asked: self._original(asked) for asked in self.texts} | self._exactly(moved)
        outcome = self._solver.on_any_python(
            Variations(self._request, now.host).asking(exact.values())
        )
        if isinstance(outcome, Variations):
            self.use_python(outcome.host.python)
        return "python" in self._settings

    def use_python(self, python: Python) -> None:
        if python != self._host.python:
            self._host = self._given(python=str(python))
            self._uses.append(f"Python {python}")
            self._settings["python"] = str(python)

    def choose_distro(self) -> bool:
        if Fact.SYSTEM not in self._open:
            return True
        self._open.remove(Fact.SYSTEM)
        for distro in other_systems(self._host):
            if not self._solver.refusal(self._now(host := self._given(distro=distro))):
                self._host = host
                self._uses.append(f"{distro} (glibc {host.glibc})" if host.glibc else distro)
                self._settings |= {"distro": distro, "glibc": None}
                return True
        return False

    def choose_driver(self) -> bool:
        if Fact.DRIVER not in self._open:
            return True
        self._open.remove(Fact.DRIVER)
        hosts = [self._given(driver=str(driver)) for driver in other_drivers(self._host)]
        lowest = bisect_left(
            hosts, True, key=lambda host: not self._solver.refusal(self._now(host))
        )
        if lowest == len(hosts):
            return False
        self._host = hosts[lowest]
        self._open.discard(Fact.BROKEN_DRIVER)
        driver, last = self._host.driver, last_branch(self._host)
        step = advice.InstallDriver(driver, last, rules.has_jetson(self._host))
        self._note(step, ("driver", str(driver)))
        return True

    def choose_toolchains(self) -> None:
        if Fact.TOOLCHAINS not in self._open or not (found := self._solver.resolution(self._now())):
            return
        self._open.remove(Fact.TOOLCHAINS)
        own = {each.name: each for each in self._host.toolchains or ()}
        for floor in (t for pin in found.foreign.pins for n in pin.needs for t in n.toolchains):
            if floor.name in own and not own[floor.name].reaches(floor):
                own[floor.name] = floor
        for newer in sorted(set(own.values()).difference(self._host.toolchains or ())):
            self._note(advice.InstallToolchain(newer.name, str(newer.version)))
        self._settings["toolchains"] = tuple(map(str, own.values()))
        self._host = mapped(self._host, lambda each: replace(each, toolchains=tuple(own.values())))

    def repair_host(self, causes: Sequence[Cause]) -> None:
        """Adds the steps that no flag can express."""
        host = self._host
        if Fact.BROKEN_DRIVER in self._open and host.driver_problem:
            self._note(driver_cure(host.driver_problem))
            self._is_action = True
        if Fact.LIBRARIES in self._open and host.libraries:
            self._open.remove(Fact.LIBRARIES)
            sonames = sorted({c.wanted for c in causes if c.code is Code.MISSING_LIBRARY})
            libraries = (*host.libraries, *sonames)
            self._host = mapped(host, lambda each: replace(each, libraries=libraries))
            if sonames:
                command = how_to_install(sonames, host.distro)
                self._note(advice.InstallLibrary(", ".join(sonames), command))
            self._is_action = True

    def pinned(self) -> Proposal | None:
        resolution = self._solver.resolution(self._now())
        if not resolution or self._is_escape(resolution):
            return None
        moved = self._moved(resolution)
        self._requirements |= self._exactly(moved)
        self._requirements |= {a: self._original(a) for a in self._loose if a not in moved}
        if self._loose:
            resolution = self._solver.resolution(self._now(near=False))
        uses = (*map(str, moved.values()), *self._uses)
        steps = [advice.UseInstead(uses), *self._steps] if uses else self._steps
        return self._offer(steps, resolution) if resolution else None

    def unpinned(self) -> Proposal | None:
        nearest = self._solver.resolution(self._now())
        newest = self._solver.resolution(self._now(near=False))
        if not (nearest and newest) or (moved := self._moved(newest)) == self._moved(nearest):
            return None
        if self._is_escape(newest):
            return None
        releases = tuple(map(str, moved.values()))
        return self._offer([advice.DropPins(len(self._loose), releases)], newest)

    def _moved(self, resolution: Resolution) -> dict[Asked, AnyPin]:
        pins = resolution.by_name
        return {
            asked: pins[asked.name]
            for asked in self._loose
            if asked.name in pins
            if not _is_met(self._original(asked), pins[asked.name])
        }

    def _crossings(self, resolution: Resolution) -> dict[str, Move]:
        """Returns the move of each exact pin, under its package's present name."""
        found = {}
        for asked, pin in self._moved(resolution).items():
            name = asked.name.removeprefix(CONDA)
            old = re.search(r"(?<![<>!~])==?(\d+(\.\d+)*)", str(self._original(asked)))
            if old and (new := as_pep440(str(pin.version))):
                found[detail_of(name, Kind.RENAMED) or name] = asked.name, Version(old[1]), new
        return found

    def _exactly(self, moved: dict[Asked, AnyPin]) -> dict[Asked, Requirement]:
        found = {}
        for asked, pin in moved.items():
            labelled = "+" in str(self._original(asked).specifier)
            version = str(pin.version) if labelled else str(pin.version).partition("+")[0]
            found[asked] = _with(self._original(asked), f"=={version}")
        return found

    def _is_escape(self, resolution: Resolution) -> bool:
        """Returns whether a pin moves to a release that is too old or obscure to be judged."""
        free = (asked for asked in self.texts if not is_pinned(self._original(asked)))
        moved = {asked.name for asked in (*self._moved(resolution), *(free if self._loose else ()))}
        if not resolution.use_gpu:  # There a CUDA build of torch is a last resort, and will do.
            moved -= {TORCH, LIBTORCH}
        # One that has only PTX for the GPU has been judged, and runs.
        unjudged = (
            w for w in resolution.warnings if w.code is Code.LAST_RESORT and not w.is_a(OnlyPtx)
        )
        return any(warning.package in moved for warning in unjudged)

    def _offer(self, steps: Sequence[Advice | str], resolution: Resolution) -> Proposal | None:
        if not steps:
            return None
        doubts = [warning for warning in resolution.warnings if warning.code in _DOUBTS]
        of_host = (w for w in resolution.warnings if w.code in Fact.DRIVER.value and not w.package)
        crossed = behaviour_warnings(self._request, self._crossings(resolution).get)
        unmet = [*mismatches(resolution), *crossed]
        fix = Fix(advice.Steps(tuple(steps), next(chain(doubts, of_host, unmet), None)))
        stayed = [a for a in self._loose if self._requirements[a] == self._original(a)]
        if not self._is_action:
            texts = self.texts | {
                a: str(self._requirements[a]) for a in self._loose if a not in stayed
            }
            asked = self._problem.asked()
            pairs = ((self._problem.text(each), texts.get(each, "")) for each in asked)
            moves = tuple(dict.fromkeys((old, new) for old, new in pairs if old != new))
            settings = tuple(self._settings.items())
            added = (name for name, cause in resolution.undeclared if not cause.package)
            implied = tuple(dict.fromkeys(added)) if self._request.folder else ()
            fix = Fix(fix.advice, tuple(dict.fromkeys(texts.values())), settings, moves, implied)
        changes = frozenset(self._changes).difference(map(Loosen, stayed))
        return Proposal(fix, changes, frozenset(doubt.package for doubt in doubts), bool(unmet))


def _is_met(requirement: Requirement, pin: AnyPin) -> bool:
    if isinstance(pin, CondaPin):
        return isinstance(requirement, CondaRequirement) and pin.meets(requirement)
    # Its own tool would take another release of the range, so a fix has to name this one.
    is_open = isinstance(requirement, NewestOf)
    return not is_open and requirement.specifier.contains(pin.version, True)


def _with(requirement: Requirement, specifier: str) -> Requirement:
    if isinstance(requirement, CondaRequirement):
        return requirement.repinned(specifier)
    changed = copy.copy(requirement)
    changed.specifier = SpecifierSet(specifier)
    return changed
