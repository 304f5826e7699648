"""Packages that need a symbol which later releases of a dependency have dropped."""

from collections.abc import Iterator

from cudalock.facts.conda import Dropped, dropped_symbols
from cudalock.model.causes import Cause
from cudalock.model.conda import as_pep440, spec_name
from cudalock.model.problems.pairs import DroppedSymbol
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.records import Chosen, channel_of, has


def clashes(chosen: Chosen) -> Iterator[Dropped]:
    for row in dropped_symbols():
        own, other = chosen.get(row.package), chosen.get(row.other)
        if not (own and other) or (channel_of(own), own.subdir) != (row.channel, row.subdir):
            continue
        if row.other in map(spec_name, own.depends) and lacks_symbol(other, row):
            yield row


def lacks_symbol(record: Record, row: Dropped) -> bool:
    version = as_pep440(str(record.version))
    return version is not None and row.releases.contains(version, prereleases=True)


def clash_warnings(chosen: Chosen) -> Iterator[Cause]:
    for row in clashes(chosen):
        other = f"{row.other} {chosen[row.other].version}"
        problem = DroppedSymbol(row.symbol, f"{row.other}{row.releases}", other)
        yield has(chosen[row.package], problem, row.source)
