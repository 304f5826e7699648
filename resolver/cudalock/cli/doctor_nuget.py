"""`cudalock doctor`, for a NuGet cache."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from cudalock import problems
from cudalock.cli.options import index_settings, target_host
from cudalock.cli.output import Output
from cudalock.cli.requirements import parse_request, parse_requirement
from cudalock.diagnose.doctor.nuget_cache import Cached, faults
from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.files import cache_dir
from cudalock.model.causes import Cause, Fix
from cudalock.model.host import Host
from cudalock.model.request import CudaChoice, Request
from cudalock.report.host import host_json
from cudalock.sources.repository import Repository

_THEN = "then start a notebook with the lines of `cudalock export --format notebook`"


def run(packages: Sequence[Cached], options: Namespace, output: Output) -> int:
    request = parse_request(options).varied(facts_only=True)
    output.host = host = target_host(options, toolchains=["dotnet"])
    causes: list[Cause] = []
    warnings: list[Cause] = []
    fixes: list[Fix] = []
    with Repository(index_settings(options), cache_dir()) as repository:
        for package in packages:
            found = list(faults(package))
            for cause, hard in found:
                is_allowed = request.allow.covers(cause.code, cause.package)
                (causes if hard and not is_allowed else warnings).append(cause)
            try:
                fix = _lock(package, request, host, repository)
                fixes += [fix] if found else []
            except Incompatible as refusal:
                causes += refusal.causes
                fixes += refusal.fixes
            except (BadInput, NoAnswer) as error:
                warnings.append(problems.not_checked(package.requirement, error))
    names = ", ".join(f"{package.name} {package.version}" for package in packages)
    verdict = Incompatible("", causes, warnings=warnings, fixes=fixes)
    if output.as_json:
        listed = [{"name": f"nuget:{p.name}", "version": str(p.version)} for p in packages]
        findings = output.findings(causes, warnings, fixes)
        about = {"prefix": str(options.prefix), "packages": listed, "host": host_json(host)}
        output.json({"compatible": not causes, **findings, **about})
    else:
        heading = "Faulty" if causes else "No fault found for a built project"
        output.prose(f"{heading}: {options.prefix} ({names})", "bold red" if causes else "bold")
        output.refusal(verdict)
    return verdict.exit_code if causes else 0


def _lock(package: Cached, request: Request, host: Host, repository: Repository) -> Fix:
    """Raises `Incompatible` if the host could not use the package even when joined."""
    texts = ("nuget:TorchSharp", package.requirement)
    flags: tuple[tuple[str, str], ...] = ()
    if not (host.is_gpu_target or request.cuda):
        request, flags = replace(request, cuda=CudaChoice()), (("cuda", "cpu"),)
    requirements = tuple(map(parse_requirement, texts))
    resolve_or_explain(replace(request, requirements=requirements, texts=texts), host, repository)
    return Fix(f"Lock and install it, which joins it in one folder; {_THEN}", texts, flags)
