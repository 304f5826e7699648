"""Solving conda's side, then the wheels on top, and feeding back what those cannot accept.

The wheels' search is offered conda's choice of each project first, and its other builds after.
Holding it to the first would send it back through years of a wheel's releases instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import SpecifierSet

from cudalock.errors import NoAnswer
from cudalock.facts.conda import FRAMEWORKS
from cudalock.model.causes import Cause, Code
from cudalock.model.ecosystems import CONDA, LIBTORCH, TORCH, ForeignRequirement, is_conda
from cudalock.model.held_back import NoWheelForPython, Reason, WheelsNeedIt
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.problems.releases import PythonMisfit
from cudalock.model.request import Request
from cudalock.solve.attempt import Attempt
from cudalock.solve.catalog import Catalog, CondaSide
from cudalock.solve.conda.base import Clash, CondaBase
from cudalock.solve.conda.judge import Judge
from cudalock.solve.conda.problem import CondaProblem, Limits
from cudalock.solve.conda.search import CondaSearch
from cudalock.solve.need import Key
from cudalock.solve.offers.gpu import require_target
from cudalock.solve.offers.provided import BARE_LIBTORCH, Provided
from cudalock.solve.result.conda_refusal import refusal
from cudalock.solve.result.refusal import causes_of
from cudalock.solve.solution import Proof, SearchLimit, Solution
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import Chosen, name_of, role_of
from cudalock.sources.repository import Repository

MAX_ROUNDS = 30

SolveWheels = Callable[[Request, Host, CondaSide | None], Attempt]


@dataclass(frozen=True)
class CondaRefusal:
    """conda's side has no solution, whatever the wheels."""

    causes: list[Cause]
    asked: set[str]


@dataclass(frozen=True)
class Joint:
    base: CondaBase
    wheels: Attempt
    headline: list[str]
    """The headline packages on conda's side."""
    demands: dict[str, Reason]
    """Why the wheels have limited each conda package that they have."""


class Rounds:
    def __init__(
        self,
        request: Request,
        host: Host,
        repository: Repository,
        deadline: float,
        *,
        improve: bool,
    ) -> None:
        self._packages = CondaPackages(repository)
        judge = Judge(request, host, self._packages)
        self.problem = CondaProblem(request, host, repository.channels, judge, deadline)
        self.search = CondaSearch(self.problem, improve=improve)
        self._demands: dict[str, Reason] = {}
        self._improve = improve
        self._limits: Limits = {}
        self._clashes: list[Clash] = []
        self._uncertain: set[str] = set()
        others = [each for each in request.requirements if not is_conda(each.name)]
        if "libtorch" in self.problem.asked:
            others.append(ForeignRequirement(LIBTORCH, SpecifierSet()))
        near = (each for each in request.variation.near if not is_conda(each.name))
        self._wheels_request = replace(
            request, requirements=tuple(others), cuda=judge.choice
        ).varied(near=tuple(near))

    def run(self, solve_wheels: SolveWheels) -> Joint | CondaRefusal:
        """Returns both sides, of which the wheels may have failed.

        Raises `BadInput` or `NoAnswer`.
        """
        if not (chosen := self.search.best({})):
            return self._refused()
        request = self._wheels_request
        joint = None
        if request.requirements and not self.problem.python:
            joint = self._on_the_best_python(chosen, solve_wheels)
        joint = joint or self._agreed(chosen, request, solve_wheels)
        if isinstance(joint.wheels.outcome, Proof) and self._uncertain:
            names = ", ".join(sorted(self._uncertain))
            raise NoAnswer(f"found no releases of {names} that suit both conda and the wheels")
        return joint

    def _on_the_best_python(self, first: Chosen, solve_wheels: SolveWheels) -> Joint | None:
        """Returns both sides on the best Python with wheels, or None if each needs compiling.

        conda likes the newest, for which wheels come late.
        """
        request = self._wheels_request.varied(no_compile=True)
        chosen: Chosen | None = first
        best: Joint | None = None
        while chosen:
            joint = self._agreed(chosen, request, solve_wheels)
            catalog, outcome = joint.wheels.catalog, joint.wheels.outcome
            if best and not _is_better(joint, best):
                break
            if isinstance(outcome, Solution):
                best = joint
                is_free = self._improve and not (
                    request.moment or "python" in request.earlier.conda
                )
                if not (is_free and _is_held_by_python(catalog, outcome)):
                    break
            elif not any(
                cause.is_a(PythonMisfit) for cause in causes_of(outcome.dead_ends, joint.wheels)
            ):
                return joint
            self.problem.shunned.add(joint.base.host().python.tag)
            chosen = self.search.best({})
        if not best:
            self.problem.shunned.clear()
            self._clashes.clear()
        return best

    def _agreed(self, chosen: Chosen, request: Request, solve_wheels: SolveWheels) -> Joint:
        self._limits = {}
        self._demands = {"python": NoWheelForPython()} if self.problem.shunned else {}
        for _ in range(MAX_ROUNDS):
            self._check_target(chosen)
            base = CondaBase(chosen, self.problem, self._packages, tuple(self._clashes))
            if request.requirements or any(not seen.versions for seen in request.observed):
                wheels = solve_wheels(request, base.host(), base)
            else:  # Then no package has to be read, nor the project's code.
                bare = replace(request, folder=None, day=None)
                wheels = solve_wheels(bare, self.problem.host, None)
            if isinstance(outcome := wheels.outcome, Solution):
                following = self._moved(base, outcome)
            else:
                following = self._without(base, outcome)
            if not following:
                headline = self.search.headline(chosen)
                return Joint(base, wheels, headline, self._demands)
            chosen = following
        disputed = some(sorted({*self._limits, *self._demands} or self.problem.asked), 8)
        raise SearchLimit(
            f"conda and the wheels did not agree on {disputed} in {MAX_ROUNDS} rounds"
        )

    def _refused(self) -> CondaRefusal:
        causes, asked = refusal(self.problem)
        if needy := [c for c in causes if c.code is Code.CUDA_MISMATCH]:
            require_target(needy[0].package, self.problem.judge.choice, self.problem.host)
        return CondaRefusal(causes, {CONDA + name for name in asked})

    def _check_target(self, chosen: Chosen) -> None:
        for name in self.search.headline(chosen):
            if role_of(chosen[name]) in FRAMEWORKS:
                require_target(CONDA + name, self.problem.judge.choice, self.problem.host)

    def _moved(self, base: CondaBase, solution: Solution) -> Chosen | None:
        """Returns conda's next solution, the same after a new clash, or None if both agree."""
        if TORCH in solution.releases and BARE_LIBTORCH in base.names and not self.problem.added:
            self.problem.added.append("pytorch")  # The wheel would bring a second libtorch.
            if chosen := self.search.best(self._limits):
                return chosen
            self.problem.added.clear()
        used = {name: r for name, r in solution.releases.items() if isinstance(r, Provided)}
        moved = [name for name, release in used.items() if base.owner(name).url not in release.urls]
        if not moved:
            return None
        accepted = {name: self._accepted(name, base, solution) for name in used}
        limits = _as_limits(accepted, base)
        if chosen := self.search.best({**self._limits, **limits}) or self.search.best(limits):
            self._limits = {**self._limits, **limits}
            for name in moved:
                asking = (r for r in solution.needs[Key(name)] if r.by is not used[name])
                needs = [r for r in asking if not r.accepts(base.releases(name)[0])]
                objections = (r.objection(base.releases(name)[0]) for r in needs)
                reasons: list[Reason] = [*filter(None, objections), *(r.demand for r in needs)]
                self._demands[name_of(base.owner(name))] = next(iter(reasons), WheelsNeedIt())
            return chosen
        self._learn(accepted, moved, base)
        return base.chosen

    def _accepted(self, name: str, base: CondaBase, solution: Solution) -> frozenset[str]:
        """Returns the builds that would do as well as the one that the wheels were solved with."""
        used, needs = solution.releases[name], solution.needs[Key(name)]
        needs = [need for need in needs if need.by is not used]
        first, *others = base.releases(name)
        # Leaving out a choice that was passed over makes each round count.
        offered = [first, *others] if used is first else others
        return frozenset().union(
            *(
                release.urls
                for release in offered
                if release is used
                or (not release.verdict.causes and all(need.accepts(release) for need in needs))
            )
        )

    def _learn(
        self, accepted: dict[str, frozenset[str]], moved: list[str], base: CondaBase
    ) -> None:
        """Find the fewest projects whose accepted builds conda cannot combine."""

        def is_infeasible(names: list[str]) -> bool:
            return not self.search.is_feasible(_as_limits({n: accepted[n] for n in names}, base))

        if alone := [name for name in moved if is_infeasible([name])]:
            self._clashes += (Clash(((name, accepted[name]),)) for name in alone)
            return
        core = sorted(accepted, key=lambda name: (name in moved, name))
        for name in list(core):
            if core[2:] and is_infeasible(smaller := [n for n in core if n != name]):
                core = smaller
        if core[2:]:  # The search has no way to say this, so it is told more than is known.
            self._uncertain.update(core)
        self._clashes.append(Clash(tuple((name, accepted[name]) for name in core[-2:])))

    def _without(self, base: CondaBase, proof: Proof) -> Chosen | None:
        """Leave a project to the wheels, if conda can do without it at no cost to the request."""
        current = base.chosen
        for name in sorted({end.key.name for end in proof.dead_ends} & set(base.names)):
            package = name_of(base.owner(name))
            if package in self.search.headline(current):
                continue
            limits = {**self._limits, package: frozenset[str]()}
            if not (
                chosen := self.search.best(limits)
            ):  # The pip that we add may be what needs it.
                chosen = self.search.best(limits := {**limits, "pip": frozenset[str]()})
            kept = self.search.headline(current)
            prefers = self.problem.timeline.prefers
            if chosen and all(n in chosen and not prefers(current[n], chosen[n]) for n in kept):
                self._limits = limits
                return chosen
        return None


def _as_limits(accepted: dict[str, frozenset[str]], base: CondaBase) -> Limits:
    """Returns the accepted builds by package, since one package may hold several projects."""
    limits: dict[str, frozenset[str]] = {}
    for name, urls in accepted.items():
        package = name_of(base.owner(name))
        limits[package] = limits.get(package, urls) & urls
    return limits


def _is_held_by_python(catalog: Catalog, solution: Solution) -> bool:
    for name in catalog.headline(solution):
        asked = [root for root in catalog.roots if root.on == Key(name)]
        finals = (r for r in catalog.named(name, asked) if not r.version.is_prerelease)
        newest = next((release for release in finals if not release.on_request), None)
        if newest and any(cause.is_a(PythonMisfit) for cause in newest.verdict.causes):
            return True
    return False


def _is_better(joint: Joint, other: Joint) -> bool:
    """Returns whether some headline package is newer, and none but Python is older."""
    catalog, own, theirs = joint.wheels.catalog, joint.wheels.outcome, other.wheels.outcome
    if isinstance(own, Proof) or isinstance(theirs, Proof):
        return False
    names = (name for name in catalog.headline(own) if name in theirs.releases)
    pairs: list[tuple[Any, Any]] = [
        (own.releases[n].version, theirs.releases[n].version) for n in names
    ]
    shared = set(joint.headline).intersection(other.headline) - {"python"}
    pairs += ((joint.base.chosen[n].version, other.base.chosen[n].version) for n in shared)
    return all(new >= old for new, old in pairs) and any(new > old for new, old in pairs)
