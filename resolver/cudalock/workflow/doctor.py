"""`doctor`, for an environment or a NuGet cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from packaging.version import Version

from cudalock.diagnose.doctor.examine import examine
from cudalock.diagnose.doctor.import_ranges import with_ranges
from cudalock.diagnose.doctor.installed import Environment, default_prefix, find_environment
from cudalock.diagnose.doctor.nuget_cache import Cached, cached_packages, faults
from cudalock.diagnose.doctor.repair import Repair, repair
from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.facts.wrappers import NewestOf, bindings
from cudalock.files import cache_dir
from cudalock.host.target import describe_host
from cudalock.model.causes import Cause, Finding, Fix, Outcome
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.problems.pairs import OtherLibtorch
from cudalock.model.problems.releases import NoVerdict
from cudalock.model.request import CudaChoice, Request
from cudalock.project.collected import Collected
from cudalock.project.manifests import manifests_in, read_manifest
from cudalock.project.requirement_text import parse_requirement
from cudalock.sources.repository import Repository
from cudalock.validate.validation import Validation
from cudalock.workflow.explain import explain
from cudalock.workflow.findings import Findings, Subject
from cudalock.workflow.host import target_host
from cudalock.workflow.inputs.indexes import index_settings
from cudalock.workflow.inputs.merge import Inputs
from cudalock.workflow.inputs.request import parse_request
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings

_THEN = "then start a notebook with the lines of `cudalock export --format notebook`"
_SYNC = "Run `cudalock sync`, which installs the libtorch that the project's wrapper is for"


@dataclass(frozen=True)
class Diagnosis:
    prefix: Path
    stack: Mapping[str, Version]
    """The packages that use torch or CUDA."""
    validation: Validation
    """It has the stages and the outcome. The causes are in `findings`."""
    host: Host
    findings: Findings


@dataclass(frozen=True)
class NugetDiagnosis:
    prefix: Path
    packages: Sequence[Cached]
    host: Host
    findings: Findings


def doctor(settings: Settings, listener: Listener) -> Diagnosis | NugetDiagnosis:
    """Examines an environment, and solves its repair. Raises `BadInput` or `NoAnswer`."""
    settings.check_time_limit()
    if settings.prefix and (packages := cached_packages(settings.prefix)):
        return _nuget_cache(settings.prefix, packages, settings)
    request, indexes = parse_request(settings), index_settings(settings)
    host = target_host(settings)
    here = describe_host() if host.given else host
    prefix = settings.prefix or default_prefix()
    # Another environment than the project's is examined by itself.
    is_own = prefix.resolve() == Path(".venv").resolve() or not settings.prefix
    manifests = manifests_in(Path()) if is_own else []
    if manifests and not prefix.exists():
        _judge_project(prefix, manifests, settings, listener)
    environment = find_environment(prefix, settings.time_limit)
    host = replace(host, python=environment.python or host.python, given=host.given - {"python"})
    cure = Repair()
    with listener.progress("examining") as report:
        found = examine(environment, request, host, here, settings.time_limit, report)
        if found.faults:
            report("solving a repair")
            with Repository(indexes, cache_dir(), report) as repository:
                found = with_ranges(environment, found, host, repository)
                cure = repair(environment, found, host, repository)
    fixes = [*found.actions, *sorted(cure.fixes, key=lambda fix: bool(fix.requirements))]
    subject = Subject(host, Inputs(settings))
    misfits = list(_misfits(manifests, environment, host.platform))
    firm = [c for c, hard in misfits if hard and not request.allow.covers(c.code, c.package)]
    warnings = [*found.warnings, *(cause for cause, _ in misfits if cause not in firm)]
    fixes += [Fix(_SYNC)] * bool(firm)
    findings = Findings(subject, [*found.causes, *firm], warnings, fixes, cure.hints)
    stack = {name: environment.packages[name].metadata.version for name in found.stack}
    outcome = Outcome.FAILED if firm else found.outcome
    validation = Validation(outcome, (found.run,), (), (), found.not_exercised)
    return Diagnosis(environment.prefix, stack, validation, host, findings)


def _judge_project(
    prefix: Path, manifests: Sequence[Path], settings: Settings, listener: Listener
) -> NoReturn:
    """With no environment to examine, raises the project's `Refusal`, or else `BadInput`."""
    fitting = some(explain(settings, listener).asked)
    files = some(list(map(str, manifests)))
    hint = f"{fitting}, as in {files}, fits this host; `cudalock sync` installs what it needs"
    raise BadInput(f"{prefix} does not exist", hints=[hint])


def _misfits(
    manifests: Sequence[Path], environment: Environment, platform: str
) -> Iterator[Finding]:
    """Yields each wrapper of the project that is for another libtorch than the environment's."""
    collected, torch = Collected(), environment.packages.get(TORCH)
    for path in manifests:
        read_manifest(path, collected, platform)
    if not (torch and any((version := torch.metadata.version).release)):
        return
    for line in collected.requirements:
        own = parse_requirement(line.text)
        rows = bindings(own.name, own.specifier)
        if not rows or any(row.is_for(version) for row in rows):
            continue
        meant = tuple(row["libtorch"].removeprefix("==") for row in rows)
        is_near = any(each.startswith(f"{version.major}.{version.minor}.") for each in meant)
        is_strict = rows[0]["strict"] == "yes" or (rows[0]["strict"] == "series" and not is_near)
        # A release beyond the data may be the one that is built.
        is_known = not isinstance(own, NewestOf) or version < Version(meant[-1].removesuffix(".*"))
        problem = OtherLibtorch(meant, version, str(environment.prefix))
        source = f"{line.where}; {rows[0].source}"
        cause = Cause(problem, rows[0]["package"], rows[0]["version"], source)
        yield Finding(cause, hard=is_strict and is_known)


def _nuget_cache(folder: Path, packages: Sequence[Cached], settings: Settings) -> NugetDiagnosis:
    request = parse_request(settings).varied(facts_only=True)
    host = target_host(settings, toolchains=["dotnet"])
    causes: list[Cause] = []
    warnings: list[Cause] = []
    fixes: list[Fix] = []
    with Repository(
        index_settings(settings, wrappers=["nuget:TorchSharp"]), cache_dir()
    ) as repository:
        for package in packages:
            found = list(faults(package))
            for cause, hard in found:
                is_allowed = request.allow.covers(cause.code, cause.package)
                (causes if hard and not is_allowed else warnings).append(cause)
            try:
                fix = _locking(package, request, host, repository)
                fixes += [fix] if found else []
            except Incompatible as refusal:
                causes += refusal.causes
                fixes += refusal.fixes
            except (BadInput, NoAnswer) as error:
                warnings.append(Cause(NoVerdict(package.requirement, str(error))))
    findings = Findings(Subject(host, Inputs(settings)), causes, warnings, fixes)
    return NugetDiagnosis(folder, packages, host, findings)


def _locking(package: Cached, request: Request, host: Host, repository: Repository) -> Fix:
    """Raises `Incompatible` if the host could not use the package even when joined."""
    texts = ("nuget:TorchSharp", package.requirement)
    is_for_cpu = not (host.is_gpu_target or request.cuda)
    request = replace(request, cuda=CudaChoice()) if is_for_cpu else request
    requirements = tuple(map(parse_requirement, texts))
    resolve_or_explain(replace(request, requirements=requirements, texts=texts), host, repository)
    message = f"Lock and install it, which joins it in one folder; {_THEN}"
    return Fix(message, texts, (("cuda", "cpu"),) if is_for_cpu else ())
