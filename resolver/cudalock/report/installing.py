"""How the results of `sync` and `install` are shown."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.errors import NoAnswer
from cudalock.lock.earlier import Change, changes
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Outcome
from cudalock.model.listing import counted
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, edits_json, printable, verdict_json
from cudalock.workflow.install import Installation
from cudalock.workflow.synced import Synced

if TYPE_CHECKING:
    from cudalock.workflow.download import Downloaded


def synced_json(found: Synced) -> Json:
    is_open = isinstance(found.failure, NoAnswer)
    verdict = verdict_json(None if is_open else found.outcome.is_compatible, found.findings)
    place = {"prefix": str(found.prefix), "changed": found.is_changed}
    if found.remembered is not None:
        return verdict | place | {"changes": [], "repairs": []} | _kernel_json(found.kernel)
    # A `sync` with nothing to do needs none of these, which are slow to load.
    from cudalock.report.locking import solved_json
    from cudalock.report.testing import tested_json
    from cudalock.report.validation import stages_json

    report = solved_json(found.solved) if found.solved else {"changes": []}
    report |= verdict | {"lock": str(found.lock.path)} | place
    report["edits"] = edits_json(found.solved.edits if found.solved else ())
    report["repairs"] = [{**vars(change), "message": text} for change, text in repairs_of(found)]
    if found.validation:
        report["validation"] = stages_json(found.validation, found.test_stage)
    report |= {"test": tested_json(found.tested)} if found.tested else {}
    if failure := found.failure:
        report |= {"error": printable(str(failure)), "hints": list(map(printable, failure.hints))}
    return report | _kernel_json(found.kernel)


def show_synced(found: Synced, terminal: Terminal) -> None:
    """The verdict comes last. That of a failure is its error, which the caller raises."""
    if found.remembered is None:
        _show_work(found, terminal)
    terminal.sections(_kernel_lines(found.kernel))
    if found.remembered is not None:
        unproved = ", though with no GPU here no kernel was run" * (found.outcome is Outcome.NO_GPU)
        but = found.remembered + unproved
        terminal.line(f"Nothing to do: {found.prefix} matches the lock and loads{but}")
    elif not found.failure and (found.validation or found.tested):
        from cudalock.report.validation import conclusion

        if found.validation:
            text = conclusion(found.validation) + "; the test passes" * bool(found.tested)
        elif found.outcome is Outcome.NO_GPU:
            text = "Not proved: the test passes, but no kernel has run on the lock's GPU"
        else:
            text = "Passed: the test passes"
        terminal.line(text, "bold")
        if found.is_changed and not found.tested:
            step = "work under `cudalock run --`; if a program fails, `cudalock sync --test CMD`"
            terminal.labelled("next", step)


def _show_work(found: Synced, terminal: Terminal) -> None:
    from cudalock.report.locking import show_edits, show_solved
    from cudalock.report.testing import held_lines, output_lines
    from cudalock.report.validation import show_stages

    tested = found.tested
    if solved := found.solved:
        show_edits(solved, terminal)
        if (
            solved.job.old != solved.lock
            or found.is_changed
            or solved.job.inputs.settings.save_requirements
        ):
            show_solved(solved, terminal)
    if found.validation:
        show_stages(found.validation, terminal, found.test_stage)
    has_fixes = found.failure and found.failure.fixes  # It shows them.
    terminal.warnings(replace(found.findings, fixes=()) if has_fixes else found.findings)
    own = tested.searched.best.holds if tested and tested.searched else ()
    if repairs := [f"  {text}" for change, text in repairs_of(found) if change.package not in own]:
        terminal.sections(["Repaired", *repairs])
    if tested and not found.is_kept and (held := list(held_lines(tested))):
        terminal.sections(["Held for the test", *held])
    if found.is_changed:
        terminal.sections([f"Installed {counted(_count(found.lock), 'package')} in {found.prefix}"])
    elif not found.is_kept:
        terminal.sections([f"{found.prefix} already matches {found.lock.path}"])
    terminal.sections(output_lines(tested) if tested else ())


def repairs_of(found: Synced) -> list[tuple[Change, str]]:
    """Returns each change that a repair made for a reason of its own, with a sentence."""
    if not found.repairs:
        return []
    from cudalock.report.resolution import repair_reasons

    target = found.repairs.target
    moved = changes(found.repairs.before, target.lock)
    reasons = repair_reasons(target.resolution, target.request.observed)
    return [(each, f"{each}: {reasons[each.package]}") for each in moved if each.package in reasons]


def installation_json(found: Installation) -> Json:
    verdict = verdict_json(True if found.findings.subject.host else None, found.findings)
    verdict |= {"lock": str(found.lock.path), "prefix": str(found.prefix)}
    verdict |= {"changed": found.is_changed, "installed": _count(found.lock)}
    return verdict | _kernel_json(found.kernel)


def show_installation(found: Installation, terminal: Terminal) -> None:
    lock, count = found.lock, _count(found.lock)
    terminal.warnings(found.findings)
    if found.is_changed:
        parts = [counted(count, "package")] if count or not lock.libtorch else []
        parts += [f"libtorch {lock.libtorch.version}"] if lock.libtorch else []
        terminal.line(f"Installed {' and '.join(parts)} in {found.prefix}")
        for ecosystem in sorted({each.ecosystem for each in lock.wrappers} - {"native"}):
            step = f"pin with `cudalock export --format {ecosystem}`, and work under `cudalock run`"
            terminal.labelled("next", step)
    else:
        terminal.line(f"Nothing to do: {found.prefix} already matches {lock.path}")
    terminal.lines(_kernel_lines(found.kernel))


def downloaded_json(found: "Downloaded") -> Json:
    return verdict_json(None) | {"folder": str(found.folder), "files": found.count}


def show_downloaded(found: "Downloaded", terminal: Terminal) -> None:
    terminal.line(f"Collected {counted(found.count, 'file')} in {found.folder}")
    needs = "" if found.lock.conda else f"; it needs Python {found.lock.python.series}"
    command = f"`cudalock install --offline --find-links {found.folder}`"
    terminal.labelled("next", f"there, run {command}{needs}")


def _count(lock: Lock) -> int:
    return len(lock.pylock.packages) + len(lock.conda)


def _kernel_json(kernel: Path | None) -> Json:
    return {"kernel": str(kernel)} if kernel else {}


def _kernel_lines(kernel: Path | None) -> list[str]:
    return [f"Registered a Jupyter kernel in {kernel}"] if kernel else []
