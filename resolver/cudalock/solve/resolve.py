"""From a request and a host to the exact files to install."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cudalock.errors import BadInput, BuildFailed, CudalockError, Incompatible, NoAnswer
from cudalock.facts.conda import Role, roles
from cudalock.facts.flavours import flavours
from cudalock.facts.frameworks import frameworks
from cudalock.facts.packages import GPU_NAME
from cudalock.host.platforms import Interpreter
from cudalock.model.causes import Cause, Code
from cudalock.model.ecosystems import LIBTORCH, TORCH, key_name
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.problems.host import MixedPlatforms
from cudalock.model.problems.releases import TorchIndexOff
from cudalock.model.request import Request
from cudalock.solve.attempt import Attempt, attempt
from cudalock.solve.catalog import Catalog, CondaSide, Picks
from cudalock.solve.flavours import flavoured
from cudalock.solve.moments import commits_for_torch
from cudalock.solve.offers.gpu import require_nvidia
from cudalock.solve.pins import Resolution
from cudalock.solve.result.refusal import causes_of
from cudalock.solve.result.resolution import resolution_of
from cudalock.solve.result.warnings import index_warnings, source_warnings
from cudalock.solve.solution import Proof, Solution
from cudalock.sources.repository import Repository

if TYPE_CHECKING:
    from cudalock.solve.conda.rounds import Joint

MAX_NAMED = 8


class Unresolvable(Incompatible):
    """No choice of releases meets the request."""

    def __init__(
        self,
        request: Request,
        causes: Sequence[Cause],
        asked: Collection[str],
        *,
        stuck: Collection[str] = (),
        yanked: Collection[str] = (),
        warnings: Sequence[Cause] = (),
    ) -> None:
        texts = some(request.texts or list(map(str, request.requirements)), MAX_NAMED)
        texts = texts or "what the project imports"
        super().__init__(f"cannot resolve {texts}", causes, warnings=warnings)
        self.asked = frozenset(asked)
        """The requested packages that are enough to bring this about."""
        self.stuck = frozenset(stuck)
        """The packages that had no release left."""
        self.yanked = frozenset(yanked)
        """The stuck packages that a pin on a yanked release might help."""


def check(request: Request, host: Host, repository: Repository, deadline: float) -> None:
    """Raises what `resolve` would, without the work of finding the best solution."""
    _solved(request, host, repository, deadline, best=False)


def resolve(
    request: Request, host: Host, repository: Repository, deadline: float = math.inf
) -> Resolution:
    """Raises `Unresolvable`, `BadInput` or `NoAnswer`."""
    solved, solution, conda = _solved(request, host, repository, deadline, best=True)
    if commits := commits_for_torch(solution, solved.catalog, repository):
        earlier = replace(request.earlier, commits={**commits, **request.earlier.commits})
        with suppress(Unresolvable, BuildFailed):
            later = replace(request, earlier=earlier)
            solved, solution, conda = _solved(later, host, repository, deadline, best=True)
    resolution = resolution_of(solution, solved, request, host, repository)
    if host.other_gpus and resolution.use_gpu and not request.cuda:
        for name in _for_gpus(resolution, request):
            require_nvidia(name, host)
    if not conda:
        return resolution
    from cudalock.solve.result.conda_summary import with_conda

    return with_conda(resolution, conda, repository)


def _for_gpus(resolution: Resolution, request: Request) -> Iterator[str]:
    """Yields the packages that need CUDA to be of use, and frameworks with no flavour picked."""
    extras = [(key_name(r.name), extra) for r in request.requirements for extra in r.extras]
    plain = {
        each.package
        for each in flavours()
        if each.cuda and not any(n == each.package and each.is_picked_by(e) for n, e in extras)
    }
    plain |= {each.name for each in frameworks() if roles().get(each.name) is Role.FRAMEWORK}
    for pin in resolution.pins:
        if pin.name in plain or (pin.needs and pin.needs.runtime and GPU_NAME.search(pin.name)):
            yield pin.name


def _solved(
    request: Request, host: Host, repository: Repository, deadline: float, *, best: bool
) -> tuple[Attempt, Solution, "Joint | None"]:
    if len(platforms := {kind.platform: kind.name for kind in host.kinds}) > 1:
        raise Unresolvable(request, [Cause(MixedPlatforms(tuple(platforms.items())))], ())

    def solve_wheels(request: Request, host: Host, base: CondaSide | None) -> Attempt:
        def solve(picks: Picks) -> Attempt:
            catalog = Catalog(request, host, repository, deadline, base, picks)
            if best:
                _check_names(catalog, repository)
            return attempt(catalog, best=best)

        return flavoured(request, host, solve)

    conda = None
    if request.conda:
        from cudalock.solve.conda.rounds import CondaRefusal, Rounds  # It needs the conda extra.

        Interpreter(host)  # It refuses an unknown platform.
        rounds = Rounds(request, host, repository, deadline, improve=best)
        rounds.problem.check_names()
        if isinstance(joint := rounds.run(solve_wheels), CondaRefusal):
            repository.indexes.passed_over |= repository.channels.passed_over(rounds.problem.subdir)
            names = {*joint.asked, *(cause.package for cause in joint.causes)}
            warnings = list(source_warnings(repository.indexes, names))
            raise Unresolvable(request, joint.causes, joint.asked, warnings=warnings)
        solved, conda = joint.wheels, joint
    else:
        solved = solve_wheels(request, host, None)
    outcome = solved.outcome
    for name, reason in repository.indexes.publisher_failures.items():
        asked = (str(r.specifier) for r in request.requirements if key_name(r.name) == name)
        locked = request.earlier.versions.get(name) if not request.earlier.any_variant else None
        is_wanted = isinstance(outcome, Proof) or name in outcome.releases
        if is_wanted and any("+" in text for text in (*asked, str(locked))):
            raise NoAnswer(f"that build of {name} would be at its publisher: {reason}")
    if isinstance(outcome, Proof):
        raise _refusal(outcome, request, solved, repository)
    return solved, outcome, conda


def _check_names(catalog: Catalog, repository: Repository) -> None:
    catalog.wrappers.libtorches.tables.check_reach()
    unknown = [name for name in catalog.requested if catalog.project(name) is None]
    if unknown:
        places = (place for name in unknown for place in repository.indexes.locations(name))
        searched = ", ".join(dict.fromkeys(places)) or "nowhere"
        raise BadInput(
            f"no package is named {' or '.join(unknown)}",
            hints=[f"check the spelling; looked in {searched}"],
        )


def _refusal(
    proof: Proof, request: Request, solved: Attempt, repository: Repository
) -> CudalockError:
    ends, catalog = proof.dead_ends, solved.catalog
    causes = causes_of(ends, solved)
    for name, why in repository.indexes.publisher_failures.items():
        if any(cause.package == name and cause.code is Code.NO_BUILD for cause in causes):
            hint = "CUDALOCK_PUBLISHERS=off gives the verdict for the index alone"
            return NoAnswer(f"a build of {name} may be at its publisher: {why}", hints=[hint])
    lacks_cuda = any((each.code, each.package) == (Code.CPU_BUILD, TORCH) for each in causes)
    for end in ends:
        wants_variant = lacks_cuda or any("+" in str(need.specifier) for need in end.needs)
        reason = repository.indexes.torch_index_failures.get(end.key.name.replace(LIBTORCH, TORCH))
        # Without torch itself in the request, the facts stand in for that index.
        if end.key.name == LIBTORCH and TORCH not in catalog.requested:
            failure = catalog.wrappers.libtorches.index_failure
            if failure and not any(catalog.named(LIBTORCH, end.needs)):
                return NoAnswer(f"that libtorch may be in a newer torch wheel: {failure}")
            continue
        if reason and (wants_variant or (request.cuda and not request.cuda.is_cpu)):
            return NoAnswer(f"that build of {end.key.name} would be on PyTorch's index: {reason}")

    def as_typed(name: str) -> str:
        return next((own for own, other in catalog.stood_in.items() if other == name), name)

    warnings = index_warnings(repository.indexes)
    warnings += source_warnings(repository.indexes, {*proof.asked, *(e.key.name for e in ends)})
    warnings += catalog.wrappers.libtorches.tables.warnings()
    if lacks_cuda and not (repository.settings.torch_index or catalog.is_provided(TORCH)):
        warnings.append(Cause(TorchIndexOff()))
    return Unresolvable(
        request,
        causes,
        {*map(as_typed, proof.asked), *proof.asked, *(each.name for each in request.conda)},
        stuck={name for end in ends for name in (end.key.name, as_typed(end.key.name))},
        yanked={
            end.key.name
            for end in ends
            if any(release.on_request for release in catalog.named(end.key.name, end.needs))
        },
        warnings=warnings,
    )
