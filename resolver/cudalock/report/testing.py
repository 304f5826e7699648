"""How the runs of the user's own command are shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cudalock.model.listing import counted
from cudalock.report.verdict import Json, printable

if TYPE_CHECKING:
    from cudalock.workflow.repair.testing import Tested

_LINES_SHOWN = 25
_WIDEST = 400


def tested_json(found: "Tested") -> Json:
    holds = found.searched.best.holds.values() if found.searched else ()
    return {
        "passed": not found.ran.failures,
        "runs": found.runs,
        "status": found.ran.ending.status,
        "output": "\n".join(_tail(found)),
        "held": [
            {
                "package": hold.name,
                "version": hold.version and str(hold.version),
                "breaks": hold.broken and str(hold.broken),
                "only_read": hold.name in found.only_read,
                "place": printable(hold.failure.place),
                "own_place": printable(hold.failure.own_place),
                "error": printable(hold.failure.said),
            }
            for hold in holds
        ],
    }


def output_lines(found: "Tested") -> list[str]:
    tail = [f"  {line}" for line in _tail(found)] if found.ran.failures else []
    return ["The end of the test's output", *tail] if tail else []


def held_lines(found: "Tested") -> Iterator[str]:
    """Yields what the command keeps from moving on, and where it would fail."""
    if not (searched := found.searched):
        return
    unrun = dict.fromkeys(found.only_read, " (read, not run)")
    rows = [
        (
            f"{h.name} {h.version or 'is added'}",
            f"{h.broken}{unrun.get(h.name, '')}" if h.broken else "",
            h.failure,
        )
        for h in searched.best.holds.values()
    ]
    if searched.python:
        python = searched.best.solved.lock.python.series
        rows.insert(0, (f"Python {python}", searched.python[0].series, searched.python[1]))
    for held, broken, failure in rows:
        called = f", from {failure.own_place}" * (failure.own_place not in ("", failure.place))
        place = f" at {failure.place}{called}" * bool(failure.place)
        yield printable(f"  {held}: {f'with {broken}' if broken else 'without it'} it fails{place}")
        yield printable(f"    {failure.said[:_WIDEST]}")
    if searched.is_cut_short and not found.ran.failures:
        yield f"  The search ended at {counted(found.runs, 'run')}, so newer releases may pass too."


def _tail(found: "Tested") -> list[str]:
    lines = found.ran.ending.printed.splitlines()[-_LINES_SHOWN:]
    return [printable(line[:_WIDEST]) for line in lines]
