"""The fix of overriding a package that pins a torch which the GPU rules out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.diagnose.explain.changes import Change, Forced, Loosen, Proposal, settle
from cudalock.diagnose.explain.variations import Fact, Solver, Variations
from cudalock.facts.torch import family
from cudalock.host.platforms import Interpreter
from cudalock.model.advice import Override
from cudalock.model.ecosystems import key_name
from cudalock.model.request import CudaChoice
from cudalock.solve.offers.declarations import Declarations
from cudalock.solve.pins import Pin, Resolution


def overriding(problem: Variations, on_cpu: Proposal | None, solver: Solver) -> Proposal | None:
    """Returns the request with the nearest of torch's family that runs. Raises `Undecided`.

    An override also lifts the members' pins on each other, so each of them gets an exact version.
    `on_cpu` is the fix that does without the GPU, if any. The pins that it moves have to move here.
    """
    request = problem.request.varied(no_compile=True)
    if request.conda or any(key_name(each.name) in family() for each in request.overrides):
        return None
    eased = problem.after(on_cpu.fix) if on_cpu else problem
    cpu = replace(eased.request, cuda=CudaChoice()).varied(no_compile=True)
    solvable = solver.on_any_python(Variations(cpu, problem.host))
    if not (isinstance(solvable, Variations) and (declared := solver.resolution(solvable))):
        return None
    near = tuple(_exactly(pin) for pin in declared.pins if pin.name in family())
    alone = replace(request, project=None, folder=None).varied(near=near, any_python=True)
    names = [each.name for each in near]
    found = solver.resolution(Variations(alone, problem.host).asking(map(Requirement, names)))
    nearest = [pin for pin in found.pins if pin.name in names] if found else []
    if not (demands := tuple(_demands(solvable, declared, nearest, solver))):
        return None
    needed = {name for pin in declared.pins for name in pin.dependencies}
    forced = Forced(
        overrides=tuple(_exactly(pin) for pin in nearest if pin.name in needed),
        constraints=tuple(_exactly(pin) for pin in nearest if pin.name not in needed),
        step=Override(tuple(str(pin) for pin in nearest if pin.name in needed), demands),
    )
    own = (each for each in problem.asked() if each.name in names and problem.can_loosen(each))
    changes: set[Change] = {forced, *map(Loosen, own)}
    changes |= {Fact.PYTHON}.intersection(problem.members())
    changes |= {each for each in on_cpu.changes if isinstance(each, Loosen)} if on_cpu else set()
    return offer if isinstance(offer := settle(problem, changes, (), solver), Proposal) else None


def _exactly(pin: Pin) -> Requirement:
    return Requirement(f"{pin.name}=={pin.version.public}")


def _demands(
    problem: Variations, declared: Resolution, nearest: Sequence[Pin], solver: Solver
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields what each package outside the family declares that rules out one of `nearest`."""
    declarations = Declarations(problem.request, Interpreter(problem.host))
    for pin in declared.pins:
        members = [each for each in nearest if each.name in pin.dependencies]
        if pin.name in family() or not members:
            continue
        metadata = declarations.stated(pin.name, pin.version) or solver.metadata(pin, problem)
        broken = []
        for member in members:
            bounds = (
                declarations.bound(metadata, member.name, [extra])
                for extra in ("", *sorted(metadata.extras))
            )
            if bound := next((b for b in bounds if not b.contains(member.version, True)), None):
                broken.append(f"{member.name}{bound}")
        if broken:
            yield f"{pin.name} {pin.version}", tuple(broken)
