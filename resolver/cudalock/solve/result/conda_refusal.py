"""Why conda's solver found nothing, as causes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudalock.model.causes import Cause, Code, nearest
from cudalock.model.conda import CondaRequirement
from cudalock.model.ecosystems import CONDA
from cudalock.model.problems import requirements as problems
from cudalock.model.problems.releases import CutOff
from cudalock.solve.conda.judge import python_of
from cudalock.solve.conda.problem import CondaProblem, Heed
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import Chosen, has, is_for_gpus, name_of, role_of

_MAX_CAUSES = 3
_OTHER_KINDS = (Code.CPU_BUILD, Code.CUDA_MISMATCH)


def refusal(problem: CondaProblem) -> tuple[list[Cause], set[str]]:
    """Returns the causes, and the requested packages that they are likely to rest on."""
    if direct := {name: c for name in problem.asked if (c := _of_one_package(problem, name))}:
        return [each for causes in direct.values() for each in causes], set(direct)
    # Heed less and less. What the first solution then breaks is what stood in the way.
    steps = [Heed(host=False)]
    steps += [Heed(python=False), Heed(host=False, python=False)] if problem.python else []
    account = ""
    for heed in (*steps, Heed(host=False, variant=False), Heed(False, False, False)):
        outcome = problem.solve({}, heed)
        if isinstance(outcome, str):
            account = outcome
        elif causes := _broken_by(outcome, problem):
            return [_why_cpu(each, account, problem) for each in causes], set(problem.asked)
    named = {name for name in problem.asked if re.search(rf"\s{re.escape(name)}\s", f" {account}")}
    specs = tuple(str(each) for each in problem.request.conda if each.package in named)
    cutoffs = problem.request.cutoffs
    conflict = problems.CondaConflict(specs, cutoffs.label() if cutoffs.moment else "", account)
    return [Cause(conflict, source="declared: the channels' records")], named


def _why_cpu(found: Cause, account: str, problem: CondaProblem) -> Cause:
    """Returns why a package with GPU builds got a CPU build, as it would from a plain conda."""
    has_others = any(map(is_for_gpus, problem.named(found.package.removeprefix(CONDA) or "python")))
    if found.code is not Code.CPU_BUILD or not has_others:
        return found
    return replace(found, problem=problems.FitsOnlyForCpu(account))


def objections(problem: CondaProblem, records: Sequence[Record]) -> list[Cause]:
    """Returns why none of a package's records will do, or nothing if one would.

    Builds of another kind altogether are left out, if some are of the kind wanted.
    """
    newest_first = sorted(records, key=lambda record: record.version)[::-1]
    verdicts = [problem.judge.verdict(record).causes for record in newest_first]
    closest = nearest(verdicts, _OTHER_KINDS) if all(verdicts) else []
    return _folded(each for causes in closest for each in causes)


def _of_one_package(problem: CondaProblem, name: str) -> list[Cause]:
    published = problem.records(name)
    for requirement in problem.asked[name]:
        if not problem.matching(requirement, published):
            lack = _nothing_published(requirement, published, problem.subdir)
            return [_or_cut_off(lack, problem.matching(requirement, problem.later(name)), problem)]
    named = problem.named(name)
    if name == "python" and problem.python and named and not problem.usable(name):
        if not (causes := objections(problem, named)):
            specs = tuple(map(str, problem.asked[name]))
            causes = [Cause(problems.NotThatPython(specs, problem.python))]
        return causes
    return objections(problem, named)


def _or_cut_off(lack: Cause, later: Sequence[Record], problem: CondaProblem) -> Cause:
    cutoff = problem.request.cutoffs.label()
    return replace(lack, problem=CutOff(lack.problem, cutoff)) if later else lack


def _nothing_published(
    requirement: CondaRequirement, found: Sequence[Record], subdir: str
) -> Cause:
    versions = tuple(dict.fromkeys(map(str, sorted((r.version for r in found), reverse=True))))
    spec = str(requirement).removeprefix(CONDA)
    return Cause(
        problems.NoCondaMatch(spec, subdir, requirement.package, versions), requirement.name
    )


def _broken_by(chosen: Chosen, problem: CondaProblem) -> list[Cause]:
    """Returns the causes against the main packages, since a whole stack may share one."""

    def rank(record: Record) -> tuple[bool, bool, bool, str]:
        name = name_of(record)
        return name not in problem.asked, name != "pytorch", not role_of(record), name

    firsts: dict[Code, Cause] = {}
    for record in sorted(chosen.values(), key=rank):
        for each in problem.judge.verdict(record).causes:
            firsts.setdefault(each.code, each)
    causes = list(firsts.values())[:_MAX_CAUSES]
    python = python_of(chosen["python"])
    if problem.python and not problem.is_usable(chosen["python"], Heed(host=False)):
        tied = (r for r in chosen.values() if any(d.startswith("python") for d in r.depends))
        culprit = min((r for r in tied if name_of(r) in problem.asked), key=rank, default=None)
        if culprit and problem.usable("python"):
            compiled = (r for r in sorted(chosen.values(), key=rank) if _lacks_python(r, problem))
            name = name_of(culprit := next(compiled, culprit))
            lack = has(culprit, problems.NoCondaPython(problem.python, False, python))
        else:
            name, lack = "python", Cause(problems.NoCondaPython(problem.python, True, python))
        own = f"python_abi {problem.python.series}."
        later = [
            record
            for record in problem.later(name)
            if any(spec.startswith(own) for spec in record.depends)
            or (name == "python" and problem.is_usable(record, Heed(host=False)))
        ]
        causes.append(_or_cut_off(lack, later, problem))
    return causes


def _lacks_python(record: Record, problem: CondaProblem) -> bool:
    """Returns whether each usable build of that package is for some other Python."""
    assert problem.python
    own = f"python_abi {problem.python.series}."
    name = name_of(record)
    if not any(spec.startswith("python_abi") for spec in record.depends):
        return False
    return not any(spec.startswith(own) for other in problem.usable(name) for spec in other.depends)


def _folded(newest_first: Iterable[Cause]) -> list[Cause]:
    groups: dict[object, list[Cause]] = {}
    for each in newest_first:
        groups.setdefault(each.problem.gist, []).append(each)
    return [
        replace(first, version=f"{rest[-1].version} to {first.version}")
        if rest and rest[-1].version != first.version
        else first
        for first, *rest in groups.values()
    ]
