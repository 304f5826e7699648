"""The universe that a search of a catalog starts from, and a first search in it."""

from contextlib import suppress

from cudalock.errors import BuildFailed
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.cuda import Cuda
from cudalock.solve.checks.kept import first_preferences
from cudalock.solve.checks.numpy import NumPy
from cudalock.solve.checks.observed import Observed
from cudalock.solve.checks.pairs import PairChecks
from cudalock.solve.checks.ports import Ports
from cudalock.solve.checks.successors import Successors
from cudalock.solve.checks.symbols import Symbols
from cudalock.solve.evidence import Evidence
from cudalock.solve.loop import solve
from cudalock.solve.solution import SearchLimit, Solution
from cudalock.solve.universe import Universe

PAIR_CHECKS = (Cuda, Symbols, Successors, Observed, NumPy, Ports)


def prepared(catalog: Catalog, *, preferences: bool = False) -> tuple[Universe, PairChecks]:
    evidence = Evidence(catalog)
    pairs = PairChecks([kind(catalog, evidence) for kind in PAIR_CHECKS])
    first = first_preferences(catalog.request) if preferences else ()
    return Universe(catalog, evidence, pairs.kinds, first), pairs


def draft(catalog: Catalog) -> Solution | None:
    """Returns a solution with no checks, or None, which leaves it to the real search to say why.

    It reads no wheel, and fetches only what the real search needs too.
    """
    universe = prepared(catalog, preferences=True)[0]
    with suppress(SearchLimit, BuildFailed):
        return outcome if isinstance(outcome := solve(universe, ()), Solution) else None
    return None
