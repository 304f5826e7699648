"""Finding the nearest release that gained or lost a name, for repairs and for error logs."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cudalock.model.ecosystems import TORCH
from cudalock.pysource.uses import NameUse, UseKind
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.misses import MissFinder
from cudalock.solve.imports.reader import Reader, series_of
from cudalock.solve.offers.releases import Release

UNREAD = "unread"
_STEPS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 96, 128)
"""The series that are read, by their distance. Most breaks are recent, and most names last long."""


class Served(NamedTuple):
    """Whether one release has what some code uses."""

    is_met: bool
    opaque: frozenset[str] = frozenset()
    """The ways in which the release might do otherwise."""
    required: int = 0
    """How many arguments the function requires, if the use is a call."""


def name_reader(
    name: str, start: Release, catalog: Catalog, reader: Reader, *, is_attribute: bool
) -> Callable[[Release], Served]:
    """Returns a function that looks for a dotted name in the releases of `start`'s package."""
    use = NameUse(UseKind.ATTRIBUTE if is_attribute else UseKind.IMPORT, name)
    finder = MissFinder(catalog, reader)
    # The shipped names cost nothing to read, and have torch's native ones too.
    if start.name == TORCH and finder.apparent(use, start):
        return lambda release: Served(not finder.apparent(use, release))

    def read(release: Release) -> Served:
        if not (code := reader.code(release)).paths:
            return Served(False, frozenset([UNREAD]))
        absence = code.absence(name, is_attribute=is_attribute)
        return Served(not absence, absence.opaque if absence else frozenset())

    return read


def ways_to_change(
    start: Release, releases: Sequence[Release], differs: Callable[[Release], bool]
) -> Iterator[Sequence[Release]]:
    """Yields the releases from `start` to the first that differs, going back and then forward.

    `releases` has the newest first.
    """
    older = [each for each in releases if each.version < start.version]
    newer = [each for each in reversed(releases) if each.version > start.version]
    for way in ([start, *older], [start, *newer]):
        last = 0
        for place in sampled_places(way):
            if differs(way[place]):
                yield way[: bisect_left(way, True, last + 1, place, key=differs) + 1]
                break
            last = place


def sampled_places(way: Sequence[Release]) -> list[int]:
    """Returns where to look. Going back, a series is met at its latest patch."""
    starts = sorted({series_of(r): n for n, r in reversed(list(enumerate(way)))}.values())
    return [*(starts[n] for n in _STEPS if n < len(starts)), len(way) - 1]
