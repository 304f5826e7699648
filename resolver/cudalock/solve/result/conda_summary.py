"""A conda solution as a lock holds it, with what the user should know about it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cudalock.facts.conda import FRAMEWORKS, Role, conda_name
from cudalock.facts.toolkits import toolkit_for
from cudalock.model.causes import Cause
from cudalock.model.conda import CondaRequirement, as_pep440
from cudalock.model.ecosystems import CONDA
from cudalock.model.held_back import DependenciesUnfit, Faults, HeldBack
from cudalock.model.needs import Needs
from cudalock.model.problems.host import PredatesGpu
from cudalock.model.problems.releases import NeedlessCuda, UnknownKernels
from cudalock.model.problems.requirements import HasCudaBuild
from cudalock.solve.conda.clashes import clash_warnings
from cudalock.solve.conda.judge import python_of
from cudalock.solve.conda.problem import CondaProblem
from cudalock.solve.conda.rounds import Joint
from cudalock.solve.conda.virtual import declared_needs
from cudalock.solve.pins import CondaPart, CondaPin, Resolution
from cudalock.solve.result.behaviour import Move, behaviour_warnings
from cudalock.solve.result.conda_refusal import objections
from cudalock.solve.result.warnings import unknown_gpu_facts
from cudalock.sources.conda import records as records
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import (
    Chosen,
    cuda_of,
    has,
    is_for_gpus,
    name_of,
    role_of,
)
from cudalock.sources.repository import Repository


def with_conda(wheels: Resolution, joint: Joint, repository: Repository) -> Resolution:
    part = _conda_part(joint, repository)
    pins = wheels.pins
    if pins and joint.base.glibcxx:  # Then the host's libstdc++ does not matter.
        pins = tuple(
            replace(pin, needs=pin.needs and replace(pin.needs, glibcxx=None, cxxabi=None))
            for pin in pins
        )
    return replace(
        wheels,
        pins=pins,
        conda=part,
        headline=(*part.headline, *wheels.headline),
        held_back=(*part.held_back, *wheels.held_back),
        warnings=tuple(dict.fromkeys([*part.warnings, *wheels.warnings])),
    )


def _conda_part(joint: Joint, repository: Repository) -> CondaPart:
    chosen, problem, headline = joint.base.chosen, joint.base.problem, joint.headline
    python = python_of(chosen["python"])
    assert python
    needs = dict(_needs(chosen, problem))
    pins = [
        CondaPin(
            records.as_package(record, repository.downloads),
            needs.get(name, ()),
            cuda_of(record) if role_of(record) in FRAMEWORKS else None,
            lambda requirement, record=record: _meets(problem, record, requirement),  # type: ignore[misc]
        )
        for name, record in sorted(chosen.items())
    ]
    watched = [name for name in chosen if CONDA + name in problem.request.variation.watched]
    runtime = [name for name in chosen if role_of(chosen[name]) is Role.RUNTIME]
    changed = behaviour_warnings(problem.request, partial(_move, chosen, problem))
    return CondaPart(
        tuple(pins),
        python,
        tuple(CONDA + name for name in dict.fromkeys([*headline, "python", *sorted(runtime)])),
        tuple(
            each
            for name in dict.fromkeys([*headline, *watched])
            for each in _held_back(chosen[name], joint)
        ),
        tuple(dict.fromkeys([*_warnings(chosen, problem), *clash_warnings(chosen), *changed])),
    )


def _meets(problem: CondaProblem, record: Record, requirement: CondaRequirement) -> bool:
    return bool(problem.matching(requirement, [record]))


def _needs(chosen: Chosen, problem: CondaProblem) -> Iterator[tuple[str, tuple[Needs, ...]]]:
    """Yields the needs that we know of, and the highest that is declared for each fact."""
    declared = {name: declared_needs(record) for name, record in sorted(chosen.items())}
    kept: dict[str, list[Needs]] = {}
    for name, record in sorted(chosen.items()):
        if not _is_repeat(name, chosen) and (needs := problem.judge.needs(record)):
            kept[name] = [needs]
    for fact in ("glibc", "runtime", "oldest_gpu"):
        asking = {name: floor for name, each in declared.items() if (floor := getattr(each, fact))}
        if asking:
            name = max(asking, key=lambda name: (asking[name], name in problem.asked))
            own = (getattr(needs, fact) for each in kept.values() for needs in each)
            if not any(floor and floor >= asking[name] for floor in own):
                needs = replace(Needs(source=declared[name].source), **{fact: asking[name]})
                kept.setdefault(name, []).append(needs)
    return ((name, tuple(each)) for name, each in kept.items())


def _is_repeat(name: str, chosen: Chosen) -> bool:
    return name == "libtorch" and "pytorch" in chosen


def _held_back(chosen: Record, joint: Joint) -> Iterator[HeldBack]:
    """Yields why it is not the newest release, or with a day not that day's."""
    problem, name = joint.base.problem, name_of(chosen)
    if problem.is_as_locked(chosen) or (name == "python" and name not in joint.demands):
        return
    same_channel = [record for record in problem.named(name) if record.channel == chosen.channel]
    if is_dated := bool(problem.timeline.moment(name)):
        best = problem.timeline.current(name, chosen.channel)
    else:
        newer = (r for r in same_channel if r.version > chosen.version and not r.version.is_dev)
        best = max(newer, key=lambda record: record.version, default=None)
    if not best or best.version == chosen.version:
        return
    causes = objections(problem, [r for r in same_channel if r.version == best.version])
    reason = Faults(tuple(causes)) if causes else joint.demands.get(name)
    if reason or not problem.timeline.had_come_out(chosen):  # Otherwise the author had it too.
        reason = reason or DependenciesUnfit()
        versions = str(chosen.version), str(best.version)
        yield HeldBack(CONDA + name, *versions, reason, is_dated=is_dated)


def _move(chosen: Chosen, problem: CondaProblem, project: str) -> Move | None:
    if not (record := chosen.get(name := conda_name(project))):
        return None
    day_end = problem.request.moment
    dates = ((r, records.published(r)) for r in problem.records(name) if not r.version.is_dev)
    earlier = (
        as_pep440(str(r.version)) for r, date in dates if date and day_end and date < day_end
    )
    then, now = max(filter(None, earlier), default=None), as_pep440(str(record.version))
    return (CONDA + name, then, now) if then and now else None


def _warnings(chosen: Chosen, problem: CondaProblem) -> Iterator[Cause]:
    judge, host = problem.judge, problem.host
    for name, record in sorted(chosen.items()):
        if _is_repeat(name, chosen):
            continue
        yield from judge.verdict(record).warnings if judge.has_rules_for(name) else ()
        role, needs = role_of(record), judge.needs(record)
        if not judge.use_gpu:
            if role in FRAMEWORKS and is_for_gpus(record):
                yield has(record, NeedlessCuda())
        elif role is Role.RUNTIME:
            yield from unknown_gpu_facts(host)
            yield from _older_than_gpu(record, problem)
        elif role is Role.TORCH and is_for_gpus(record) and not (needs and needs.kernels):
            yield from list(unknown_gpu_facts(host)) or [has(record, UnknownKernels())]
        elif judge.has_gpu and name in problem.asked and role not in FRAMEWORKS:
            yield from _cpu_build(record, problem)


def _older_than_gpu(runtime: Record, problem: CondaProblem) -> Iterator[Cause]:
    toolkit = toolkit_for(cuda) if (cuda := cuda_of(runtime)) else None
    if toolkit:
        for gpu in problem.judge.newer_gpus(runtime):
            yield has(runtime, PredatesGpu(gpu), f"recorded: {toolkit.source}")


def _cpu_build(record: Record, problem: CondaProblem) -> Iterator[Cause]:
    """Yields a warning for a CPU build of a package that has a CUDA build too."""
    name = name_of(record)
    has_build = any(each.build for each in problem.asked[name])
    others = [
        each for each in problem.records(name) if "cuda" in str(each.build) and is_for_gpus(each)
    ]
    if others and not (has_build or is_for_gpus(record)):
        yield has(record, HasCudaBuild(name))
