"""Giving a GPU target the GPU flavour of each package, and never a twin beside it.

A flavour is for one CUDA major, so each major that the host runs is solved for in turn.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from cudalock.facts.distributions import packages_of
from cudalock.facts.flavours import Flavour, flavours
from cudalock.facts.frameworks import rows
from cudalock.host import rules
from cudalock.model.causes import Cause, Verdict
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Host
from cudalock.model.needs import Needs
from cudalock.model.problems.pairs import NoExtraFits
from cudalock.model.problems.releases import NoFlavour
from cudalock.model.request import Request
from cudalock.project.code.references import imported_anywhere
from cudalock.solve.attempt import Attempt
from cudalock.solve.catalog import Catalog, Picks
from cudalock.solve.checks.cuda import SameMajor
from cudalock.solve.need import Key
from cudalock.solve.offers.gpu import cuda_choice
from cudalock.solve.result.refusal import causes_of
from cudalock.solve.solution import Proof, Solution


@dataclass(frozen=True)
class _Major:
    """What one CUDA major gives."""

    attempt: Attempt
    is_flavoured: bool
    """Whether another major could change it."""
    lacking: tuple[Cause, ...] = ()
    """Why a package in it has no GPU flavour."""

    @property
    def faults(self) -> tuple[bool, ...]:
        """A sort key, worst fault first.

        To run on the CPU is better than not to import, unless that is refused.
        """
        if isinstance(outcome := self.attempt.outcome, Proof):
            return (True,) * 5
        is_asked = any(cause.package in self.attempt.catalog.requested for cause in self.lacking)
        rules = (need.rule for need, _ in self.attempt.pairs.findings(outcome))
        is_mixed = any(isinstance(rule, SameMajor) for rule in rules)
        return False, is_asked, not self.attempt.imports.is_met, bool(self.lacking), is_mixed


def flavoured(request: Request, host: Host, solve: Callable[[Picks], Attempt]) -> Attempt:
    search = _MajorSearch(request, host, solve)
    majors = [search.next_major()]
    while search.untried and majors[-1].is_flavoured and any(majors[-1].faults):
        majors.append(search.next_major())
    best = min(majors, key=lambda major: major.faults)
    for cause in best.lacking:
        is_asked = cause.package in best.attempt.catalog.requested
        if is_asked and not request.allow.covers(cause.code, cause.package):
            return replace(best.attempt, outcome=Proof.of(cause))
    return replace(best.attempt, remarks=best.lacking)


def _is_incidental(name: str, solution: Solution, request: Request) -> bool:
    """Whether only another framework wants it, as TensorFlow 2.12 does jax."""
    others = {row["package"] for row in rows("imported") if row["module"] != name}
    wanting = {need.by and need.by.name for need in solution.needs[Key(name)] if need.brings_in}
    if not wanting - {name} <= others:
        return False
    return not (request.folder and name in packages_of(imported_anywhere(request.folder)))


class _MajorSearch:
    def __init__(self, request: Request, host: Host, solve: Callable[[Picks], Attempt]) -> None:
        self._request = request
        self._host = host
        self._solve = solve
        choice = cuda_choice(request, host)
        self._major = choice.major if choice else None
        for_gpu = not choice.is_cpu if choice else host.is_gpu_target
        # To name a file, or to ask for the sdist, is to pick a flavour.
        own = {*request.files.no_binary, *(key_name(r.name) for r in request.requirements if r.url)}
        asked = {key_name(each.name) for each in request.requirements}
        self._known = [
            each
            for each in flavours()
            if each.package not in own
            if not each.is_headless or asked & {each.package, each.gpu.name} == {each.gpu.name}
        ]
        self._unasked = [each for each in self._known if each.cuda and for_gpu]
        self.untried = self._majors()
        self._is_first = True

    def _majors(self) -> list[int]:
        """Returns the majors that the host runs: what the lock has, and then the newest."""
        locked = self._request.earlier.versions
        ranks = sorted(
            (bool(verdict.warnings), each.brings not in locked, -each.cuda)
            for each in self._unasked
            if each.cuda and not (verdict := self._verdict(each)).causes
        )
        return list(dict.fromkeys(-rank[-1] for rank in ranks))

    def next_major(self) -> _Major:
        major = self.untried.pop(0) if self.untried else None
        is_first, self._is_first = self._is_first, False
        offered = [f for f in self._unasked if f.cuda == major and not self._verdict(f).causes]
        asked = {key_name(each.name) for each in self._request.requirements}
        twins = {each.package: each.gpu.name for each in offered if each.is_twin}
        twins |= self._twins(asked)
        while True:
            first = self._solve(picks := Picks(tuple(twins.items())))
            catalog, outcome = first.catalog, first.outcome
            if isinstance(outcome, Proof):
                is_flavoured = any(each.package in catalog.stood_in for each in offered)
                return _Major(first, is_flavoured)
            both = self._twins(outcome.releases).items()
            if not (more := {k: v for k, v in both if k in outcome.releases and k not in twins}):
                break
            twins |= more
        plain = list(dict.fromkeys(self._plain(catalog, outcome)))
        if is_first and major:
            majors = [major, *self.untried]
            later = self._later(catalog, outcome, plain).intersection(majors)
            majors = [each for each in majors if each not in later] + sorted(later)
            # Going straight to the major that the rest has spares a long and futile search.
            own = map(
                first.universe.evidence.cuda_majors, outcome.releases.values() if plain else ()
            )
            theirs = set().union(*own)
            majors.sort(key=lambda each: each not in theirs)
            if majors[0] != major:
                self.untried = majors
                return self.next_major()
            self.untried = majors[1:]
        if not plain:
            return _Major(first, any(f.package in catalog.stood_in for f in offered))
        extras = {each.package: each.gpu for each in offered if each.package in plain}
        lacking = [self._lack(name, outcome) for name in plain if name not in extras]
        if extras:
            other = self._solve(picks._replace(implied=tuple(extras.values())))
            if isinstance(other.outcome, Proof):
                why = causes_of(other.outcome.dead_ends, other)[0]
            elif other.imports.is_met or not first.imports.is_met or asked & extras.keys():
                return _Major(other, True, tuple(lacking))
            else:
                why = other.imports.warnings(other.outcome)[0]
            lacking += (self._lack(name, outcome, why) for name in extras)
        return _Major(first, True, tuple(lacking))

    def _later(self, catalog: Catalog, solution: Solution, plain: Collection[str]) -> set[int]:
        """Returns the majors whose flavour came after its package's release, or a twin's day."""
        later: set[int] = set()
        is_locked = any(each.brings in catalog.earlier.versions for each in self._unasked)
        for each in self._unasked:
            assert each.cuda
            if each.package in plain:
                declared = catalog.metadata(solution.releases[each.package]).extras
                later |= set() if each.gpu.extras <= declared else {each.cuda}
            elif (name := catalog.stood_in.get(each.package)) and not is_locked:
                moment = catalog.timeline.moment(name)
                dates = filter(None, (r.published for r in catalog.releases(each.brings)))
                later |= {each.cuda} if moment and min(dates, default=moment) > moment else set()
        return later

    def _twins(self, names: Collection[str]) -> dict[str, str]:
        return {f.package: f.gpu.name for f in self._known if f.is_twin and f.gpu.name in names}

    def _plain(self, catalog: Catalog, solution: Solution) -> Iterator[str]:
        """Yields the packages in a solution that want an extra, for which nobody has picked one."""
        picked = {f.package for f in self._unasked if f.brings in solution.releases}
        for each in self._unasked:
            extras = [key.extra for key in solution.pins if key.name == each.package]
            is_picked = each.package in picked or any(map(each.is_picked_by, extras))
            if extras and not (each.is_twin or is_picked or catalog.is_provided(each.package)):
                is_incidental = _is_incidental(each.package, solution, self._request)
                yield from () if is_incidental else [each.package]

    def _verdict(self, flavour: Flavour) -> Verdict:
        assert flavour.cuda
        name, platform = flavour.package, self._host.platform
        if not flavour.is_for(platform):
            return Verdict((Cause(NoFlavour(platform), name, source=flavour.source),))
        if self._major not in (None, flavour.cuda):
            return Verdict((Cause(NoFlavour(major=self._major), name, source=flavour.source),))
        needs = Needs(runtime=CudaVersion(flavour.cuda, 0), source=flavour.source)
        verdict = rules.judge(name, "", needs, self._host, use_gpu=True)
        return verdict.allowing(self._request.allow, name)

    def _lack(self, name: str, solution: Solution, why: Cause | None = None) -> Cause:
        oldest = [each for each in self._unasked if each.package == name][-1]
        if not why and (causes := self._verdict(oldest).causes):
            return causes[0]
        obstacle = why if why and why.package != name else None
        problem = NoExtraFits(str(oldest.gpu), obstacle)
        return solution.releases[name].has(problem, oldest.source)
