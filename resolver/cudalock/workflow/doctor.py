"""`doctor`, for an environment or a NuGet cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from cudalock.diagnose.doctor.examine import examine
from cudalock.diagnose.doctor.import_ranges import with_ranges
from cudalock.diagnose.doctor.installed import default_prefix, find_environment
from cudalock.diagnose.doctor.nuget_cache import Cached, cached_packages, faults
from cudalock.diagnose.doctor.repair import Repair, repair
from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.files import cache_dir
from cudalock.host.target import describe_host
from cudalock.model.causes import Cause, Fix
from cudalock.model.host import Host
from cudalock.model.problems.releases import NoVerdict
from cudalock.model.request import CudaChoice, Request
from cudalock.project.requirement_text import parse_requirement
from cudalock.sources.repository import Repository
from cudalock.validate.validation import Validation
from cudalock.workflow.findings import Findings, Subject
from cudalock.workflow.host import target_host
from cudalock.workflow.inputs.indexes import index_settings
from cudalock.workflow.inputs.merge import Inputs
from cudalock.workflow.inputs.request import parse_request
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings

_THEN = "then start a notebook with the lines of `cudalock export --format notebook`"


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
    environment = find_environment(settings.prefix or default_prefix(), settings.time_limit)
    host = replace(host, python=environment.python or host.python, given=host.given - {"python"})
    cure = Repair()
    with listener.progress("examining") as report:
        found = examine(environment, request, host, here, settings.time_limit, report)
        if found.is_of_packages:
            report("solving a repair")
            with Repository(indexes, cache_dir(), report) as repository:
                found = with_ranges(environment, found, host, repository)
                cure = repair(environment, found, host, repository)
    fixes = [*found.actions, *sorted(cure.fixes, key=lambda fix: bool(fix.requirements))]
    subject = Subject(host, Inputs(settings))
    findings = Findings(subject, found.causes, found.warnings, fixes, cure.hints)
    stack = {name: environment.packages[name].metadata.version for name in found.stack}
    validation = Validation(found.outcome, (found.run,), (), (), found.not_exercised)
    return Diagnosis(environment.prefix, stack, validation, host, findings)


def _nuget_cache(folder: Path, packages: Sequence[Cached], settings: Settings) -> NugetDiagnosis:
    request = parse_request(settings).varied(facts_only=True)
    host = target_host(settings, toolchains=["dotnet"])
    causes: list[Cause] = []
    warnings: list[Cause] = []
    fixes: list[Fix] = []
    with Repository(index_settings(settings), cache_dir()) as repository:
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
