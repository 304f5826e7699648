"""The request that would replace a faulty environment, with as little changed as possible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from cudalock.diagnose.doctor.examine import Examination
from cudalock.diagnose.doctor.installed import Environment
from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.extras import has_conda
from cudalock.facts.torch import family
from cudalock.install.prefix.conda_meta import Linked
from cudalock.install.prefix.inspection import InstalledPackage
from cudalock.install.prefix.layout import INSTALLERS
from cudalock.install.prefix.overlaps import has_hash
from cudalock.model.advice import InstallAlone, InstallLibrary, LockAfresh
from cudalock.model.causes import OBSERVED, Cause, Code, Fix
from cudalock.model.conda import CondaRequirement
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.settings import Changeable, Changed
from cudalock.solve.pins import Resolution
from cudalock.sources.repository import Repository
from cudalock.urls import local_path, public_channel

_MAX_OTHERS = 20


@dataclass(frozen=True)
class Repair:
    fixes: tuple[Fix, ...] = ()
    hints: tuple[str, ...] = ()


def repair(
    environment: Environment, found: Examination, host: Host, repository: Repository
) -> Repair:
    """Returns the fixes for a faulty environment.

    The verdict stands without an index, so a failure to reach one is only a hint.
    """
    names = _names(environment, found)
    condas = _from_conda(environment, names)
    urls = (linked.url.rsplit("/", 2)[0] for linked in condas.values() if "://" in linked.url)
    channels = found.request.channels or tuple(dict.fromkeys(map(public_channel, urls)))
    settings: dict[Changeable, Changed] = {"channels": channels} if condas else {}
    settings |= {"python": host.python.series} if environment.python else {}
    if found.request.cuda and found.request.cuda.is_cpu:
        settings["cuda"] = "cpu"
    if environment.python:
        host = replace(host, python=replace(host.python, patch=None), given=host.given | {"python"})
    hints = []
    if "cuda" in settings and host.lacks_gpu:
        hints.append("the fixes are for this machine, which has no GPU; host flags change that")
    if any(c.source == OBSERVED and c.code is not Code.MISSING_LIBRARY for c in found.causes):
        hints.append("only loading shows that fault, so add --validate to `cudalock resolve`")
    unsolved = f"`cudalock resolve {' '.join(names)}` picks releases that work together"
    try:
        wanted = {
            name: requirement
            for name in names
            for requirement in (
                [CondaRequirement(condas[name].name).repinned(f"=={condas[name].version}")]
                if name in condas
                else map(Requirement, _pin(name, environment.packages[name], repository))
            )
        }
        texts = {name: str(requirement) for name, requirement in wanted.items()}
        if left := [
            name
            for name in dict.fromkeys([*names, *_requested(environment, found)])
            if name not in texts
        ]:
            hints.append(f"the fixes leave out {some(left)}")
        if not texts:
            return Repair(hints=(f"no index has these packages; {unsolved}",))
        requirements = tuple(dict.fromkeys(wanted.values()))
        pins = tuple(map(str, requirements))
        request = replace(
            found.request, requirements=requirements, texts=pins, channels=channels
        ).varied(no_compile=True)
        solved = resolve_or_explain(request, host, repository)
        if not solved.fixes and all(_stays(c, environment, found, solved) for c in found.faults):
            return _by_hand(found.faults, list(texts))
        fixes = solved.fixes or (Fix(LockAfresh(), pins),)
    except Incompatible as refusal:
        fixes = refusal.fixes
        hints += refusal.hints if fixes else [*refusal.hints, unsolved]
    except (BadInput, NoAnswer) as error:
        return Repair(hints=(f"no repair was solved: {error}", unsolved))
    merged = (
        fix
        if fix.is_action
        else replace(fix, settings=tuple((settings | dict(fix.settings)).items()))
        for fix in fixes
    )
    return Repair(tuple(merged), tuple(hints))


def _stays(fault: Cause, environment: Environment, found: Examination, solved: Resolution) -> bool:
    """Returns whether an environment that is made from the new lock would have the fault too."""
    if any(each.code is fault.code is Code.FILE_CONFLICT for each in solved.warnings):
        return True
    if fault.package in found.stack and fault.source != OBSERVED:
        return False  # The solver has judged the index's build by the same rule.
    installed, idle = environment.installed, {*INSTALLERS} - {pin.name for pin in solved.pins}
    now = {n: each.metadata.version for n, each in environment.packages.items() if n not in idle}
    return now == {pin.name: pin.version for pin in solved.pins} and all(
        has_hash(installed.locate(name, path), digest)
        for name, files in installed.hashes.items()
        for path, digest in files.items()
        if digest
    )


def _by_hand(faults: Sequence[Cause], names: Sequence[str]) -> Repair:
    """Returns what is left to do where the same releases would be locked again."""
    sonames = [c.wanted for c in faults if c.code is Code.MISSING_LIBRARY and c.wanted]
    fixes = [Fix(InstallLibrary(", ".join(sonames), ""))] if sonames else []
    fixes += (Fix(InstallAlone(c.package)) for c in faults if c.code is Code.FILE_CONFLICT)
    command = f"`cudalock resolve {' '.join(names)} --validate`"
    hint = f"locking these releases afresh would change nothing; {command} tries others"
    return Repair(tuple(fixes), () if fixes else (hint,))


def _names(environment: Environment, found: Examination) -> list[str]:
    """Returns what the user would have asked for: in a crowded environment, the GPU stack."""
    others = [name for name in _requested(environment, found) if name not in found.stack]
    condas = _from_conda(environment, others)
    others = [
        name for name in others if name in condas or not environment.packages[name].is_foreign
    ]
    has_numpy_fault = any(cause.code is Code.NUMPY_ABI for cause in found.causes)
    names = [
        *family(),
        *(name for name in found.requested if name in found.stack),
        *(others if len(others) <= _MAX_OTHERS else ()),
        *(c.package for c in found.causes if c.package in (*found.stack, *others)),
        *(["numpy"] if has_numpy_fault else ()),
    ]
    return [name for name in dict.fromkeys(names) if name in environment.packages]


def _requested(environment: Environment, found: Examination) -> list[str]:
    """Returns the requested packages, less those that another conda package depends on."""
    needed = {name for linked in environment.from_conda.values() for name in linked.depends} | {
        "pip"
    }
    condas = (name for name in found.requested if environment.is_condas(name))
    brought = {name for name in condas if environment.from_conda[name].name in needed}
    return [name for name in found.requested if name not in brought]


def _from_conda(environment: Environment, names: list[str]) -> dict[str, Linked]:
    return {
        name: environment.from_conda[name]
        for name in names
        if environment.is_condas(name) and has_conda()
    }


def _pin(name: str, package: InstalledPackage, repository: Repository) -> Iterator[str]:
    """Yields the package's pin, unless it can no longer be had or is from a source tree."""
    version = package.metadata.version
    path = local_path(package.origin)
    if package.origin.endswith(".whl") and (not path or path.is_file()):
        yield f"{name} @ {package.origin}"
    elif (not package.origin or package.origin.endswith(".whl")) and repository.files(name):
        # conda's builds add their own suffixes, and a libtorch may not give its version.
        number = version.base_version if package.is_foreign else version.public
        yield f"{name}=={number}" if any(version.release) else name
