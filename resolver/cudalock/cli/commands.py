"""Each command calls the workflow, shows its result and returns an exit code.

Loading modules is half of a warm run, so a command imports its own.
"""

import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from cudalock.errors import NOT_PROVED, BadInput, Incompatible
from cudalock.model.causes import Outcome
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, verdict_json
from cudalock.workflow.findings import Findings, Refusal
from cudalock.workflow.settings import Settings

if TYPE_CHECKING:
    from cudalock.workflow.solving import Solved

T = TypeVar("T")
_EXIT_CODES = {
    Outcome.PASSED: 0,
    Outcome.FAILED: Incompatible.exit_code,
    Outcome.NO_GPU: NOT_PROVED,
}


def settings_of(options: Namespace) -> Settings:
    """Returns the settings among a command's flags."""
    flags = {name: value for name, value in vars(options).items() if value is not None}
    if folders := flags.get("editable"):
        from cudalock.project.collected import editable

        flags["requirements"] = [*flags["requirements"], *map(editable, folders)]
    return Settings.given({f.name: flags[f.name] for f in fields(Settings) if f.name in flags})


def _show(
    found: T,
    as_json: Callable[[T], Json],
    as_text: Callable[[T, Terminal], None],
    terminal: Terminal,
) -> None:
    if terminal.as_json:
        terminal.json(as_json(found))
    else:
        as_text(found, terminal)


def _status(findings: Findings) -> int:
    return Incompatible.exit_code if findings.causes else 0


def _sync(_: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.report.installing import show_synced, synced_json
    from cudalock.workflow.sync import sync

    _show(found := sync(settings, terminal), synced_json, show_synced, terminal)
    if found.failure and not terminal.as_json:
        raise found.failure
    return found.failure.exit_code if found.failure else _EXIT_CODES[found.outcome]


def _resolve(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    if options.check:
        return _check(settings, terminal)
    from cudalock.workflow.resolve import resolve

    return _locked(resolve(settings, terminal), terminal)


def _edit(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.workflow.edit import add, remove

    return _locked((add if options.command == "add" else remove)(settings, terminal), terminal)


def _locked(found: "list[Solved]", terminal: Terminal) -> int:
    from cudalock.report.locking import resolved_json, show_resolved

    _show(found, resolved_json, show_resolved, terminal)
    return max((_EXIT_CODES[t.validation.outcome] for t in found if t.validation), default=0)


def _check(settings: Settings, terminal: Terminal) -> int:
    from cudalock.workflow.check import check

    paths = list(map(str, check(settings, terminal)))
    if terminal.as_json:
        terminal.json(verdict_json(True) | {"locks": paths})
    else:
        terminal.line(f"Up to date: {', '.join(paths)}")
    return 0


def _install(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.report import installing as report
    from cudalock.workflow.install import install

    if options.download:
        from cudalock.workflow.download import download  # It brings in the solver.

        files = download(options.download, settings, terminal)
        _show(files, report.downloaded_json, report.show_downloaded, terminal)
    else:
        found = install(settings, terminal)
        _show(found, report.installation_json, report.show_installation, terminal)
    return 0


def _validate(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.report import validation as report
    from cudalock.workflow.validate import validate, validate_program

    if options.binary:
        linkage = validate_program(options.binary, settings)
        _show(linkage, report.linkage_json, partial(report.show_linkage, options.binary), terminal)
        return Incompatible.exit_code if linkage.causes else 0
    found = validate(settings, terminal)
    _show(found, report.validated_json, report.show_validated, terminal)
    return _EXIT_CODES[found.validation.outcome]


def _explain(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.report import explanation as report
    from cudalock.workflow.explain import explain, matrix
    from cudalock.workflow.why import why

    if options.matrix:
        _show(cells := matrix(settings, terminal), report.matrix_json, report.show_matrix, terminal)
        return 0 if cells.runs else Incompatible.exit_code
    if options.why:
        _show(why(options.why, settings, terminal), report.why_json, report.show_why, terminal)
        return 0
    try:
        found = explain(settings, terminal, partial(report.show_cannot_work, terminal=terminal))
    except Refusal as refusal:
        if terminal.as_json:
            raise
        terminal.refusal(Findings.of(refusal))  # It is this command's result, and no error.
        return refusal.exit_code
    _show(found, report.explained_json, report.show_explained, terminal)
    return 0


def _doctor(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    if options.log is not None:
        from cudalock.files import read_paste
        from cudalock.report.error_log import log_json, show_log
        from cudalock.workflow.error_log import apply_fix, diagnose_log

        log = diagnose_log(read_paste(options.log), settings, terminal)
        if settings.apply_fix:
            status = _locked(apply_fix(log, settings, terminal), terminal)
            terminal.note("`cudalock sync` installs this lock")
            return status
        _show(log, log_json, show_log, terminal)
        return _status(log.findings)
    if settings.apply_fix:
        raise BadInput("doctor takes --apply-fix only with --log")
    from cudalock.report import diagnosis as report
    from cudalock.workflow.doctor import NugetDiagnosis, doctor

    if isinstance(found := doctor(settings, terminal), NugetDiagnosis):
        _show(found, report.nuget_json, report.show_nuget, terminal)
        return _status(found.findings)
    _show(found, report.diagnosis_json, report.show_diagnosis, terminal)
    return _EXIT_CODES[found.validation.outcome]


def _host(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.report.host import host_json, host_table
    from cudalock.workflow.host import describe

    host = describe(settings, terminal, paste=options.paste, save_as=options.output)
    # srun mixes its tasks' lines, and keeps whole only those of at most 1024 bytes.
    is_mixed = os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if terminal.as_json and is_mixed and "SLURM_LABELIO" not in os.environ:
        brief = replace(host, libraries=None, gpus=host.gpus and tuple(dict.fromkeys(host.gpus)))
        print(json.dumps(host_json(brief), separators=(",", ":")))
    elif terminal.as_json:
        terminal.json(host_json(host))
    else:
        terminal.lines(host_table(host))
    return 0


def _export(options: Namespace, settings: Settings, terminal: Terminal) -> int:
    from cudalock.workflow.export import export

    files = export(settings, terminal, options.format.lower(), options.output_dir)
    if not options.output_dir:
        parts = (f"# {name}\n{text}" if len(files) > 1 else text for name, text in files.items())
        if isinstance(sys.stdout, io.TextIOWrapper):  # It is a file's text, whatever the code page.
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")
        print("\n".join(parts), end="")
    return 0


def _run(options: Namespace, settings: Settings, _: Terminal) -> int:
    from cudalock.install.prefix.running import run_in
    from cudalock.sources.uv import python_in

    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words:
        raise BadInput("no command was given", hints=["for example: cudalock run -- cargo build"])
    if not python_in(settings.environment).exists():
        raise BadInput(
            f"there is no environment at {settings.environment}",
            hints=["make one with `cudalock install`, or name one with --prefix"],
        )
    return run_in(settings.environment, words)


def _completion(options: Namespace, _settings: Settings, _terminal: Terminal) -> int:
    import shtab

    from cudalock.cli.parser import make_parser

    paths = {"FILE": shtab.FILE, "LOCK": shtab.FILE, "PLACE": shtab.FILE, "DIR": shtab.DIRECTORY}
    parser, commands = make_parser()
    for action in (action for command in commands.values() for action in command._actions):
        if action.metavar in paths:
            action.complete = paths[str(action.metavar)]  # type: ignore[attr-defined]
    print(shtab.complete(parser, options.shell))
    return 0


COMMANDS: Mapping[str, Callable[[Namespace, Settings, Terminal], int]] = {
    "sync": _sync,
    "host": _host,
    "resolve": _resolve,
    "add": _edit,
    "remove": _edit,
    "install": _install,
    "validate": _validate,
    "explain": _explain,
    "doctor": _doctor,
    "run": _run,
    "export": _export,
    "completion": _completion,
}
