"""How the answers of `explain` are shown."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from cudalock.diagnose.explain.matrix import Cell
from cudalock.model.causes import Cause, Code
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import TORCH
from cudalock.model.listing import some
from cudalock.report.findings import wrapped
from cudalock.report.host import host_json
from cudalock.report.resolution import stack_json, stack_lines
from cudalock.report.terminal import Terminal
from cudalock.report.verdict import Json, fix_lines, host_lines, verdict_json, warning_lines
from cudalock.solve.resolve import MAX_NAMED
from cudalock.workflow.explain import Explained, Matrix
from cudalock.workflow.findings import Findings
from cudalock.workflow.why import Justification

_MAX_CHAINS = 8
_MAX_COLUMNS = 7
_WORDS = {
    Code.DRIVER_TOO_OLD: "driver",
    Code.DRIVER_BROKEN: "no driver",
    Code.GPU_UNSUPPORTED: "GPU",
    Code.GLIBC_TOO_OLD: "glibc",
    Code.LIBSTDCXX_TOO_OLD: "libstdc++",
    Code.EXECUTABLE_STACK: "stack",
    Code.NO_BUILD: "Python",
}


def explained_json(found: Explained) -> Json:
    host = host_json(found.resolution.target(found.host))
    verdict = verdict_json(True, found.findings)
    return verdict | stack_json(found.resolution) | {"notes": found.notes, "host": host}


def show_explained(found: Explained, terminal: Terminal) -> None:
    findings = found.findings
    terminal.prose(f"Compatible: {some(found.asked, MAX_NAMED)}", "bold green")
    cleared = [line for note in found.notes for line in wrapped(note, "  ")]
    cleared[:0] = ["Not a problem"] if cleared else []
    terminal.sections([*stack_lines(found.resolution), *cleared, *host_lines(findings.subject)])
    terminal.lines([*warning_lines(findings), *fix_lines(findings)])


def show_cannot_work(asked: Sequence[str], terminal: Terminal) -> None:
    terminal.early(f"Cannot work: {some(asked, MAX_NAMED)}", "bold red")


def why_json(found: Justification) -> Json:
    return verdict_json(True) | {
        "package": found.name,
        "version": found.version,
        "needed_by": found.chains,
        "demands": _demands(found),
        "upgrade": found.newest if found.newest != found.version else None,
        "message": _answer(found),
    }


def show_why(found: Justification, terminal: Terminal) -> None:
    lines = [f"{found.name} {found.version} is needed by"]
    lines += [f"  {' -> '.join(['your request', *way])}" for way in found.chains[:_MAX_CHAINS]]
    lines += [f"  and {len(more)} more"] if (more := found.chains[_MAX_CHAINS:]) else []
    if found.newest == found.version and (demands := _demands(found)):
        lines += ["Its bounds", *(f"  {each}" for each in demands)]
    terminal.sections([*lines, _answer(found)])


def _demands(found: Justification) -> list[str]:
    return list(dict.fromkeys(found.upgraded.resolution.demands))


def _answer(found: Justification) -> str:
    name, cutoffs = found.name, found.upgraded.job.request.cutoffs
    if found.newest != found.version:
        along = f", with {some(list(map(str, found.along)), 6)}" if found.along else ""
        gives = found.newest or "a lock without it"
        return f"Only the lock keeps it: --upgrade {name} gives {gives}{along}"
    for held in found.upgraded.resolution.held_back:
        if held.name == name:
            return f"Not {held.newest}: {held.reason}"
    limit = f", of those that {cutoffs.label(name)} allows" if cutoffs.of(name, None) else ""
    return f"It is the newest that was asked for{limit}"


def matrix_json(found: Matrix) -> Json:
    def cell_json(cell: Cell) -> Json:
        findings = Findings(found.job.subject, cell.verdict.causes, cell.verdict.warnings)
        verdict = verdict_json(not findings.causes, findings)
        return {
            "version": str(cell.version),
            "cuda": cell.cuda and str(cell.cuda),
            "runs": verdict["compatible"],
            "listed": cell.is_listed,
            "causes": verdict["causes"],
            "warnings": verdict["warnings"],
        }

    matrix = list(map(cell_json, found.cells))
    return verdict_json(found.runs) | {"matrix": matrix, "host": host_json(found.job.host)}


def show_matrix(found: Matrix, terminal: Terminal) -> None:
    terminal.lines([*_tables(found.cells), *_legend(found.cells)])
    if (cutoffs := found.job.request.cutoffs).of(TORCH, None):
        terminal.line(f"This has only what {cutoffs.label(TORCH)} allows.")
    terminal.sections(host_lines(found.job.subject))


def _tables(found: Sequence[Cell]) -> Iterator[str]:
    """Variants come and go, so a new table starts where one would get too wide."""
    block: list[Cell] = []
    for _, row in groupby(found, key=lambda cell: cell.version):
        more = list(row)
        if block and len({cell.cuda for cell in (*block, *more)}) > _MAX_COLUMNS:
            yield from _table(block)
            block = []
        block += more
    yield from _table(block) if block else ["No release of torch matches."]


def _table(block: Sequence[Cell]) -> Iterator[str]:
    columns = sorted({cell.cuda for cell in block}, key=lambda cuda: cuda or CudaVersion(0, 0))
    rows = [[TORCH, *(f"CUDA {cuda}" if cuda else "CPU" for cuda in columns)]]
    for version, row in groupby(block, key=lambda cell: cell.version):
        texts = {cell.cuda: _text(cell) for cell in row}
        rows.append([str(version), *(texts.get(cuda, "") for cuda in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield ""


def _text(cell: Cell) -> str:
    causes, warnings = cell.verdict.causes, cell.verdict.warnings
    doubt = next((each for each in warnings if each.code in _WORDS), None)
    if causes:
        word = _reason(causes[0])
    else:
        word = f"{_reason(doubt)}?" if doubt else "runs" + "?" * bool(warnings)
    return word + "*" * (not cell.is_listed)


def _reason(cause: Cause) -> str:
    return cause.floor or _WORDS.get(cause.code, cause.code)


def _legend(found: Sequence[Cell]) -> Iterator[str]:
    meanings = {
        "driver": "needs that driver or newer",
        "glibc": "needs that glibc or newer",
        "GPU": "has no kernels for this GPU",
        "Python": "has no wheel for this Python and platform",
        "stack": "needs an executable stack",
        "?": "in doubt, or only through PTX",
        "*": "recorded; PyTorch's index was not used",
    }
    shown = " ".join(map(_text, found))
    yield from (f"{word}: {meaning}" for word, meaning in meanings.items() if word in shown)
