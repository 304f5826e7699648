"""`cudalock explain`."""

from argparse import Namespace
from collections.abc import Iterator

from cudalock.cli.findings import wrapped
from cudalock.cli.host_text import host_json, host_summary
from cudalock.cli.options import index_settings, target_host
from cudalock.cli.output import Output
from cudalock.cli.requirements import parse_request
from cudalock.cli.stack import stack_json, stack_lines
from cudalock.errors import Incompatible
from cudalock.explain.refusal import resolve_or_explain
from cudalock.explain.suspects import false_suspects
from cudalock.files import cache_dir
from cudalock.model.host import Host
from cudalock.solve.resolve import Resolution
from cudalock.sources.repository import Repository


def run(options: Namespace, output: Output) -> int:
    request = parse_request(options)
    settings = index_settings(options)
    output.host = host = target_host(options)
    asked = ", ".join(request.texts)
    try:
        with (
            output.progress("resolving") as report,
            Repository(settings, cache_dir(), report) as repository,
        ):
            resolution = resolve_or_explain(request, host, repository)
    except Incompatible as refusal:
        if output.as_json:
            raise
        output.prose(f"Cannot work: {asked}", "bold red")
        for line in output.refusal_lines(refusal):
            output.line(line)
        return refusal.exit_code
    notes = list(_notes(resolution, host))
    if output.as_json:
        verdict = {"compatible": True, **output.findings((), resolution.warnings)}
        output.json({**verdict, **stack_json(resolution), "notes": notes, "host": host_json(host)})
        return 0
    output.prose(f"Compatible: {asked}", "bold green")
    cleared = ["Not a problem", *(line for note in notes for line in wrapped(note, "  "))]
    output.sections([*stack_lines(resolution), *(cleared if notes else ()), *host_summary(host)])
    for line in output.warning_lines(resolution.warnings):
        output.line(line)
    return 0


def _notes(resolution: Resolution, host: Host) -> Iterator[str]:
    for pin in resolution.pins:
        if pin.needs and resolution.use_gpu:
            yield from false_suspects(pin.name, pin.needs, host, resolution.warnings)
