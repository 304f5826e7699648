"""Causes and fixes, as lines of text and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from cudalock.binary.demangle import MANGLED, demangle, readable
from cudalock.model.causes import Cause
from cudalock.report.problems import wording

WIDTH = 80
_MAX_CAUSES_SHOWN = 8
_MAX_DETAIL = 1000


def wrapped(text: str, indent: str = "") -> list[str]:
    """Returns the text in lines. Paths and names stay whole, so that they can be copied."""
    rest = indent + "  "
    return [
        line
        for number, paragraph in enumerate(text.split("\n"))
        for line in textwrap.wrap(
            paragraph,
            WIDTH,
            initial_indent=rest if number else indent,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def cause_lines(causes: Sequence[Cause]) -> Iterator[str]:
    shown: set[str] = set()
    for conflicts, group in groupby(causes[:_MAX_CAUSES_SHOWN], key=lambda cause: cause.conflicts):
        if conflicts and conflicts[0][1:]:
            yield from wrapped(f"conflict: {_either(conflicts)}")
        for cause in group:
            odds = "less likely: " if cause.rank > 1 else ""
            yield from wrapped(readable(f"{odds}{cause} [{cause.code}]"), "  ")
            for detail in _details(cause, shown):
                yield from wrapped(detail, "    ")
    if more := causes[_MAX_CAUSES_SHOWN:]:
        yield f"  and {len(more)} more, which --json lists"


def _either(conflicts: Sequence[Sequence[str]]) -> str:
    """Returns the conflicts with their common members said once: `(a or b) + driver 535`."""
    common = [member for member in conflicts[0] if all(member in each for each in conflicts)]
    rests = [" + ".join(member for member in each if member not in common) for each in conflicts]
    return " + ".join([f"({' or '.join(rests)})", *common] if conflicts[1:] else common)


def _details(cause: Cause, shown: set[str]) -> Iterator[str]:
    """Yields the details that neither its message nor an earlier cause has given."""
    message, found, needed, _ = wording(cause)
    said = " ".join([message, *chain(*cause.conflicts)])
    facts = [
        readable(f"{label}: {text[:_MAX_DETAIL]}")
        for label, text in (("found", found), ("needed", needed))
        if text not in said
    ]
    yield from ["; ".join(facts)] if len("; ".join(facts)) <= WIDTH - 4 else facts
    if cause.host:
        yield f"on: {cause.host}"
    if cause.check:
        yield f"this one if: {cause.check}"
    # Shipped facts may have been read from the same release's wheel for another Python.
    release = "-".join(cause.file.split("-")[:2]) if cause.file.endswith(".whl") else cause.file
    by = f"by: {cause.file}" if release not in cause.source + found + said else ""
    for line in (by, cause.source.partition(" | ")[0] if ":" in cause.source else ""):
        if (value := line.partition(": ")[2]) not in shown:
            shown.add(value)
            yield line


def warning_text(warning: Cause, indent: str = "") -> str:
    message, found, *_ = wording(warning)
    detail = "" if found in message else f"\n{indent}found: {found}"
    return readable(f"{message} [{warning.code}]{detail}")


def cause_json(cause: Cause, host: str) -> dict[str, Any]:
    texts = wording(cause)
    always = {"code": cause.code, "package": cause.package, "host": cause.host or host}
    optional = {
        "file": cause.file,
        "conflicts": list(map(list, cause.conflicts)),
        "symbols": list(map(demangle, MANGLED.findall(f"{texts.found} {texts.needed}"))),
        "rank": cause.rank,
        "check": cause.check,
    }
    return always | texts._asdict() | {key: value for key, value in optional.items() if value}
