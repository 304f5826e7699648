"""`cudalock explain torch --matrix`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudalock.cli.options import index_settings
from cudalock.cli.output import Output
from cudalock.cli.request import request_and_host
from cudalock.diagnose.explain.matrix import Cell, cells
from cudalock.errors import BadInput
from cudalock.files import cache_dir
from cudalock.model.causes import Cause, Code
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import TORCH, key_name
from cudalock.report.host import host_json
from cudalock.sources.repository import Repository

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


def run(options: Namespace, output: Output) -> int:
    request, host = request_and_host(options, output)
    if {key_name(each.name) for each in request.requirements} != {TORCH}:
        raise BadInput(
            "--matrix is for torch alone", hints=["cudalock explain 'torch>=2' --matrix"]
        )
    with (
        output.progress("reading the index") as report,
        Repository(index_settings(options), cache_dir(), report) as repository,
    ):
        found = cells(request, host, repository)
    runs = any(not cell.verdict.causes for cell in found)
    if output.as_json:
        matrix = [
            {
                "version": str(cell.version),
                "cuda": cell.cuda and str(cell.cuda),
                "runs": not cell.verdict.causes,
                "listed": cell.is_listed,
                **{
                    k: v
                    for k, v in output.findings(cell.verdict.causes, cell.verdict.warnings).items()
                    if k != "fixes"
                },
            }
            for cell in found
        ]
        verdict = {"compatible": runs, **output.findings((), ())}
        output.json({**verdict, "matrix": matrix, "host": host_json(host)})
    else:
        for line in (*_tables(found), *_legend(found)):
            output.line(line)
        if request.cutoffs.of(TORCH, None):
            output.line(f"This has only what {request.cutoffs.label(TORCH)} allows.")
        output.sections(output.host_summary())
    return 0 if runs else 1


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
    word = (
        _reason(causes[0])
        if causes
        else f"{_reason(doubt)}?"
        if doubt
        else "runs" + "?" * bool(warnings)
    )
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
