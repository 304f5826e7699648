"""One run of the loop for a request's wheels and wrappers, with the checks in their order."""

from dataclasses import dataclass

from cudalock.model.causes import Cause
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.doubts import Doubts
from cudalock.solve.checks.files import Files
from cudalock.solve.checks.imported_names import ImportedNames
from cudalock.solve.checks.libraries import Libraries
from cudalock.solve.checks.newest import Newest
from cudalock.solve.checks.pairs import PairChecks
from cudalock.solve.checks.prebuilt import LaterWheels, Prebuilt
from cudalock.solve.checks.reading import WheelContents
from cudalock.solve.checks.toolchains import Toolchains
from cudalock.solve.implied import add_implied
from cudalock.solve.loop import Check, solve
from cudalock.solve.moments import date_dependencies
from cudalock.solve.solution import Proof, Solution
from cudalock.solve.start import prepared
from cudalock.solve.universe import Universe


@dataclass(frozen=True)
class Attempt:
    universe: Universe
    pairs: PairChecks
    imports: ImportedNames
    outcome: Solution | Proof
    remarks: tuple[Cause, ...] = ()
    """Warnings about the choice between attempts."""

    @property
    def catalog(self) -> Catalog:
        return self.universe.catalog


def attempt(catalog: Catalog, *, best: bool = True) -> Attempt:
    """Runs the loop. Without `best`, any solution that meets the hard needs will do."""
    add_implied(catalog)
    first = date_dependencies(catalog) if best else None
    universe, pairs = prepared(catalog, preferences=best)
    imports = ImportedNames(catalog)
    checks: list[Check] = [Prebuilt(), WheelContents(pairs), Libraries()]
    if best:
        checks += [LaterWheels(), Newest(), Doubts(pairs), imports, Files(), Toolchains()]
    return Attempt(universe, pairs, imports, solve(universe, checks, first))
