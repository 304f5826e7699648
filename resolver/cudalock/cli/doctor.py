"""`cudalock doctor`, for an environment."""

from argparse import Namespace
from dataclasses import replace

from cudalock.cli import doctor_nuget, validate
from cudalock.cli.options import check_time_limit, index_settings, target_host
from cudalock.cli.output import Output
from cudalock.cli.requirements import parse_request
from cudalock.diagnose.doctor.examine import Examination, examine
from cudalock.diagnose.doctor.import_ranges import with_ranges
from cudalock.diagnose.doctor.installed import Environment, default_prefix, find_patient
from cudalock.diagnose.doctor.nuget_cache import cached_packages
from cudalock.diagnose.doctor.repair import Repair, repair
from cudalock.errors import Incompatible
from cudalock.files import cache_dir
from cudalock.host.target import describe_host
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.listing import counted, some
from cudalock.report.findings import wrapped
from cudalock.report.host import host_json, host_line
from cudalock.sources.repository import Repository
from cudalock.urls import without_credentials
from cudalock.validate.stages import NO_GPU
from cudalock.validate.validation import Outcome, Validation

_MAX_NAMED = 8


def run(options: Namespace, output: Output) -> int:
    check_time_limit(options)
    if options.prefix and (packages := cached_packages(options.prefix)):
        return doctor_nuget.run(packages, options, output)
    request, settings = parse_request(options), index_settings(options)
    host = target_host(options)
    here = describe_host() if host.given else host
    environment = find_patient(options.prefix or default_prefix(), options.time_limit)
    output.host = host = replace(
        host, python=environment.python or host.python, given=host.given - {"python"}
    )
    cure = Repair()
    with output.progress("examining") as report:
        found = examine(environment, request, host, here, options.time_limit, report)
        if found.is_of_packages:
            report("solving a repair")
            with Repository(settings, cache_dir(), report) as repository:
                found = with_ranges(environment, found, host, repository)
                cure = repair(environment, found, host, repository)
    solved = [fix for fix in cure.fixes if fix.requirements]
    fixes = [*found.actions, *(fix for fix in cure.fixes if fix not in solved), *solved]
    verdict = Incompatible("", found.causes, warnings=found.warnings, fixes=fixes, hints=cure.hints)
    if output.as_json:
        _json(environment, found, verdict, host, output)
    elif found.causes:
        output.prose(f"Faulty: {_title(environment, found)}", "bold red")
        output.refusal(verdict)
    else:
        _show_sound(environment, found, host, output)
    return validate.EXIT_CODES[found.outcome]


def _title(environment: Environment, found: Examination) -> str:
    versions = {name: environment.packages[name].metadata.version for name in found.stack}
    names = sorted(versions, key=lambda name: (not name.startswith(TORCH), name))
    shown = [f"{n} {versions[n]}" if any(versions[n].release) else n for n in names]
    return f"{environment.prefix} ({some(shown, _MAX_NAMED) or 'no package uses torch or CUDA'})"


def _show_sound(environment: Environment, found: Examination, host: Host, output: Output) -> None:
    output.prose(f"No fault found: {_title(environment, found)}", "bold green")
    for stage in found.run.stages:
        count = len(stage.checks)
        if stage.skipped or count:
            detail = stage.skipped or counted(count, "check")
            output.line(validate.stage_line(stage, detail))
    unexercised = (line for item in found.not_exercised for line in wrapped(item, "  "))
    output.sections(["Not exercised", *unexercised] if found.not_exercised else [])
    output.prose(host_line(host))
    for line in output.warning_lines(found.warnings):
        output.line(line)
    if found.outcome is Outcome.NO_GPU:
        reason = "there is no GPU here" if found.run.obstacle == NO_GPU else found.run.obstacle
        output.prose(f"Not proved: {reason}. Host flags judge it for another machine.")


def _json(
    environment: Environment, found: Examination, verdict: Incompatible, host: Host, output: Output
) -> None:
    result = Validation(found.outcome, (found.run,), (), (), found.not_exercised)
    output.json(
        {
            "compatible": validate.COMPATIBLE[found.outcome],
            **output.findings(verdict.causes, verdict.warnings, verdict.fixes),
            "hints": list(map(without_credentials, verdict.hints)),
            "prefix": str(environment.prefix),
            "packages": [
                {"name": name, "version": str(environment.packages[name].metadata.version)}
                for name in found.stack
            ],
            **validate.as_json(result),
            "host": host_json(host),
        }
    )
