"""`cudalock resolve`."""

from argparse import Namespace
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from cudalock.cli.locking import changed_files, save, solved
from cudalock.cli.output import Output
from cudalock.cli.relock import Result
from cudalock.errors import NOT_PROVED
from cudalock.facts.wrappers import toolchains_of
from cudalock.host.target import describe_host
from cudalock.lock.earlier import Change, changes
from cudalock.lock.targets import differing
from cudalock.model.listing import counted, some
from cudalock.report.host import host_json
from cudalock.report.resolution import download_size, stack_json, stack_lines

if TYPE_CHECKING:
    from cudalock.validate.validation import Validation

_MAX_CHANGES_SHOWN = 20


def run(options: Namespace, output: Output) -> int:
    results = solved(options, output)
    tried = [_validated(each) if options.validate else (each, None) for each in results]
    save([result for result, _ in tried])
    edits = [edit for draft in changed_files(results) for edit in draft.edits()]
    if output.as_json:
        reports = {each.job.options.target: as_json(each, proof, output) for each, proof in tried}
        first = next(iter(reports.values())) | {"edits": output.edits_json(edits)}
        output.json(first | ({"targets": reports} if results[0].job.options.target else {}))
    else:
        output.sections(["Edited", *output.edit_lines(edits)] if edits else ())
        for result, validation in tried:
            show(result, validation, output)
        if names := differing([result for result, _ in tried]):
            output.line(f"The targets differ in {some(names, 8)}", "bold")
    return NOT_PROVED if any(each and each.outcome == "no-gpu" for _, each in tried) else 0


def _validated(result: Result) -> "tuple[Result, Validation]":
    # Slow to load, and a plain resolve needs none of it.
    from cudalock.workflow.repair.trial import Bench, refusal

    job, request = result.job, result.request
    here = describe_host(toolchains=toolchains_of(each.name for each in request.requirements))
    limit, path = job.options.time_limit, job.options.output
    with job.solving() as source, Bench(job.host, here, source, limit, path) as bench:
        trial = bench.mended(bench.tried(request, result.resolution))
        if trial.validation.causes:
            raise refusal(
                trial.validation,
                bench.lock_of(trial.request, trial.resolution),
                gave_up=bench.gave_up,
            )
    resolution = replace(
        trial.resolution, warnings=(*trial.resolution.warnings, *trial.validation.warnings)
    )
    return replace(result, request=trial.request, resolution=resolution), trial.validation


def _changes(result: Result) -> list[Change]:
    """What was asked for comes first."""
    old, other = result.job.old, result.job.other
    found = changes(old, result.lock) if old else other.changes(result.lock) if other else []
    return sorted(found, key=lambda change: change.package not in result.resolution.headline)


def as_json(result: Result, validation: "Validation | None", output: Output) -> dict[str, Any]:
    job, resolution = result.job, result.resolution
    job.take_over()
    report = {"compatible": True, **output.findings((), resolution.warnings, resolution.fixes)}
    report |= {"lock": str(job.options.output), **stack_json(resolution)}
    report |= {"changes": list(map(asdict, _changes(result)))}
    report |= {"pins_from": str(job.other.path)} if job.other else {}
    report |= {"host": host_json(resolution.target(job.host))}
    if validation:
        from cudalock.cli import validate

        report["validation"] = validate.as_json(validation)
    return report


def show(result: Result, validation: "Validation | None", output: Output) -> None:
    job, resolution = result.job, result.resolution
    job.take_over()
    moved = [f"  {change}" for change in _changes(result)]
    if more := moved[_MAX_CHANGES_SHOWN:]:
        moved[_MAX_CHANGES_SHOWN:] = [f"  and {len(more)} more, which --json lists"]
    if job.old:
        advice = "" if job.options.upgrade else " (--upgrade moves pins)"
        moved.insert(0, "Changed" if moved else f"No pin changed{advice}")
    elif job.other:
        kept = f"Kept the pins of {job.other.path}"
        moved.insert(0, f"{kept}, except" if moved else kept)
    if loader := result.lock.loader:
        moved.append(f"Commit {loader.name} too: with it, pip and uv load the libraries as we do")
    output.sections([_heading(result), *stack_lines(resolution), *moved, *output.host_summary()])
    if validation:
        from cudalock.cli import validate

        validate.show(validation, output)
    output.warnings(resolution.warnings, resolution.fixes)


def _heading(result: Result) -> str:
    resolution, path = result.resolution, result.job.options.output
    kinds = (resolution.pins, resolution.foreign.pins, resolution.conda_pins)
    count = sum(map(len, kinds)) + bool(result.request.project)
    count -= sum(pin.file.is_installed for pin in resolution.pins)
    size = decimal(download_size(resolution))
    if any(pin.download_size is None for pin in resolution.pins):
        size = f"at least {size}"
    return f"Locked {counted(count, 'package')} in {path} ({size} to download)"
