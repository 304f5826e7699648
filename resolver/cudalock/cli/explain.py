"""`cudalock explain`."""

import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from cudalock.cli import matrix
from cudalock.cli.dating import settled
from cudalock.cli.options import index_settings
from cudalock.cli.output import Output
from cudalock.cli.project import jobs
from cudalock.cli.recall import newly_asked
from cudalock.cli.request import named, repository_for, request_and_host
from cudalock.diagnose.explain.refusal import TIME_LIMIT, conda_fixes, resolve_or_explain
from cudalock.diagnose.explain.suspects import false_suspects
from cudalock.diagnose.explain.variations import Variations
from cudalock.errors import BadInput, Incompatible
from cudalock.model.causes import Fix
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.report.findings import wrapped
from cudalock.report.host import host_json
from cudalock.report.resolution import stack_json, stack_lines
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import MAX_NAMED
from cudalock.solve.wrappers.lockable import unlockable_warning
from cudalock.solve.wrappers.pins import ForeignPin
from cudalock.sources.repository import Repository


def run(options: Namespace, output: Output) -> int:
    job, *others = jobs(options)
    if others:
        names = ", ".join(each.target for each in (job, *others))
        raise BadInput(f"there are several targets: {names}", hints=["choose one with --target"])
    if job.matrix:
        return matrix.run(job, output)
    if job.why:
        from cudalock.cli import why  # It brings in the writing of locks.

        return why.run(job, output)
    return _explain(job, output)


def _explain(options: Namespace, output: Output) -> int:
    request, host = request_and_host(options, output)
    settings = index_settings(options)
    are_foreign = all(is_foreign(each.name) for each in request.requirements)
    request = request.varied(facts_only=are_foreign and not request.conda)
    asked = some(request.texts, MAX_NAMED)
    said: list[Incompatible] = []

    def refuse(refusal: Incompatible) -> None:
        if not (said or output.as_json):
            with output.pause():
                output.prose(f"Cannot work: {asked}", "bold red")
        said.append(refusal)

    try:
        with (
            output.progress("resolving") as report,
            repository_for(request, host, settings, report) as repository,
        ):
            request, host = settled(options, request, host, None, repository, output)
            request = named(request, host, repository)
            new = newly_asked(options, request)
            resolution = resolve_or_explain(request, host, repository, refuse, new)
            fixes = [*resolution.fixes]
            fixes += _newer_from_conda(Variations(request, host), resolution, repository)
    except Incompatible as refusal:
        if output.as_json:
            raise
        refuse(refusal)
        output.refusal(refusal)
        return refusal.exit_code
    if resolution.foreign.obstacle:
        warning = unlockable_warning(resolution.foreign)
        resolution = replace(resolution, warnings=(*resolution.warnings, warning))
    notes = list(_notes(resolution, host))
    if output.as_json:
        verdict = {"compatible": True, **output.findings((), resolution.warnings, fixes)}
        target = host_json(resolution.target(host))
        output.json({**verdict, **stack_json(resolution), "notes": notes, "host": target})
        return 0
    output.prose(f"Compatible: {asked}", "bold green")
    cleared = ["Not a problem", *(line for note in notes for line in wrapped(note, "  "))]
    output.sections([*stack_lines(resolution), *(cleared if notes else ()), *output.host_summary()])
    for line in (*output.warning_lines(resolution.warnings), *output.fix_lines(fixes)):
        output.line(line)
    return 0


def _newer_from_conda(problem: Variations, wheels: Resolution, repository: Repository) -> list[Fix]:
    """For wheels that an old system holds back."""
    held = [each for each in wheels.held_back if each.is_of_system and not is_foreign(each.name)]
    names, deadline = [each.name for each in held], time.monotonic() + TIME_LIMIT
    offers = conda_fixes(problem, names, repository, deadline)[0] if held else []
    return [
        fix
        for fix, resolution in offers
        if any(
            pin.version > Version(each.version)
            for each in held
            for pin in resolution.provided
            if pin.name == each.name
        )
    ]


def _notes(resolution: Resolution, host: Host) -> Iterator[str]:
    for pin in resolution.pins:
        if pin.needs and resolution.use_gpu:
            yield from false_suspects(pin.name, pin.needs, host, resolution.warnings)
    for own in resolution.conda_pins:
        if own.needs and resolution.use_gpu:
            yield from false_suspects(own.name, own.needs[0], host, resolution.warnings)
    libtorch = resolution.by_name.get(LIBTORCH)
    if (
        isinstance(libtorch, ForeignPin)
        and libtorch.needs
        and resolution.use_gpu
        and TORCH not in resolution.by_name
    ):
        yield from false_suspects(LIBTORCH, libtorch.needs[0], host, resolution.warnings)
