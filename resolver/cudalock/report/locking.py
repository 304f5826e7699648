"""How new locks are shown, for `resolve`, `add`, `remove` and `sync`."""

from dataclasses import asdict

from rich.filesize import decimal

from cudalock.lock.targets import differing
from cudalock.model.listing import counted, some
from cudalock.report.host import host_json
from cudalock.report.resolution import download_size, stack_json, stack_lines
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, edit_lines, edits_json, host_lines, verdict_json
from cudalock.workflow.solving import Solved

_MAX_CHANGES_SHOWN = 20


def resolved_json(found: list[Solved]) -> Json:
    targets = {each.job.inputs.target: solved_json(each) for each in found}
    first = next(iter(targets.values())) | {"edits": edits_json(found[0].edits)}
    return first | ({} if "" in targets else {"targets": targets})


def show_resolved(found: list[Solved], terminal: Terminal) -> None:
    show_edits(found[0], terminal)
    for target in found:
        show_solved(target, terminal)
        terminal.warnings(target.findings)
        if target.validation:
            from cudalock.report.validation import conclusion, show_stages

            show_stages(target.validation, terminal)
            terminal.line(conclusion(target.validation), "bold")
    if names := differing(found):
        terminal.line(f"The targets differ in {some(names, 8)}", "bold")


def show_edits(target: Solved, terminal: Terminal) -> None:
    if edits := target.edits:
        terminal.sections(["Edited", *edit_lines(edits)])


def solved_json(target: Solved) -> Json:
    job, resolution = target.job, target.resolution
    report = verdict_json(True, target.findings) | {"lock": str(job.path), **stack_json(resolution)}
    report |= {"changes": list(map(asdict, target.changes))}
    report |= {"pins_from": str(job.other.path)} if job.other else {}
    report |= {"taken": target.taken} if target.taken else {}
    report |= {"host": host_json(resolution.target(job.host))}
    if target.validation:
        from cudalock.report.validation import stages_json

        report["validation"] = stages_json(target.validation)
    return report


def show_solved(target: Solved, terminal: Terminal) -> None:
    job = target.job
    moved = [f"  {change}" for change in target.changes]
    if more := moved[_MAX_CHANGES_SHOWN:]:
        moved[_MAX_CHANGES_SHOWN:] = [f"  and {len(more)} more, which --json lists"]
    if job.old:
        advice = "" if job.inputs.settings.upgrade else " (--upgrade moves pins)"
        moved.insert(0, "Changed" if moved else f"No pin changed{advice}")
    elif job.other:
        kept = f"Kept the pins of {job.other.path}"
        moved.insert(0, f"{kept}, except" if moved else kept)
    moved += ["Wrote requirements.txt"] * job.inputs.settings.save_requirements
    if loader := target.lock.loader:
        moved.append(f"Commit {loader.name} too: with it, pip and uv load the libraries as we do")
    stack = stack_lines(target.resolution)
    if target.taken:
        stack += [
            "Taken from",
            *(f"  {file}: {some(own, 12)}" for file, own in target.taken.items()),
        ]
    if found := target.on_the_path.values():
        lines = (f"  ./{each.folder}: {each.file} imports {each.name} from there" for each in found)
        stack += ["On Python's path", *lines]
    if departures := target.departures:
        stack += ["Not as stated", *(f"  {change} ({where})" for change, where in departures)]
    terminal.sections([_heading(target), *stack, *moved, *host_lines(job.subject)])


def _heading(target: Solved) -> str:
    resolution, path = target.resolution, target.job.path
    kinds = (resolution.pins, resolution.foreign.pins, resolution.conda_pins)
    count = sum(map(len, kinds)) + bool(target.request.project)
    count -= sum(pin.file.is_installed for pin in resolution.pins)
    size = decimal(download_size(resolution))
    if any(pin.download_size is None for pin in resolution.pins):
        size = f"at least {size}"
    return f"Locked {counted(count, 'package')} in {path} ({size} to download)"
