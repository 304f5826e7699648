"""Two wheels should not overwrite each other's files, where doing without one costs little."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from cudalock.facts.frameworks import leaders
from cudalock.model.causes import Cause, Code, Finding
from cudalock.model.overlaps import Overlap, alike_names, overlaps
from cudalock.model.problems.releases import PassedOver
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Aim, Always, Need, Preference, soft_need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe

# How far a package may go back to lose a dependency.
_MAX_OLDER = 20
_MAX_AGE = timedelta(days=730)
_TOO_OLD = Finding(Cause(PassedOver(Code.FILE_CONFLICT, "too old")), hard=True)


@dataclass(frozen=True)
class NotFarBack:
    current: Offer
    floor: Offer

    def finding(self, release: Offer) -> Finding | None:
        is_near = release.version >= self.floor.version and release.is_wheel
        return None if is_near or release is self.current else _TOO_OLD


class Files:
    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """Yields the needs that avoid an overlap, for one package at a time."""
        catalog, graph = universe.catalog, solution.dependency_names
        choices = [
            conflict(overlap, name, solution)
            for overlap in overlaps_in(solution, catalog)
            if not catalog.request.allow.covers(Code.FILE_CONFLICT, overlap.first, overlap.second)
            # A package that asks for both means to have them, and does not go back for that.
            if not any({overlap.first, overlap.second} <= each for each in graph.values())
            for name in (overlap.first, overlap.second)
            if name not in catalog.requested
            if universe.needs.is_open(Preference(Aim.AVOID_OVERLAP, name))
        ]
        if choices:
            # A leading framework is the last thing to move.
            leaders_own = {name for leader in leaders() for name in graph.get(leader, ())}
            cause = min(choices, key=lambda each: each.package in leaders_own)
            preference = Preference(Aim.AVOID_OVERLAP, cause.package)
            yield soft_need(preference, cause.package, rule=Always(cause))
            yield from _guards(preference, solution, catalog)


def overlaps_in(solution: Solution, catalog: Catalog) -> list[Overlap]:
    """Returns the overlaps between wheels with alike names. `install` compares all wheels."""
    wheels = {name: r.file for name, r in solution.with_files.items() if r.is_wheel}
    compiled = {name for name, file in wheels.items() if not file.name.endswith("-any.whl")}
    names = sorted(alike_names(wheels, compiled))
    with Pool(CONNECTIONS) as pool:
        records = pool.map(catalog.readings.record, (wheels[name] for name in names))
        return list(overlaps(dict(zip(names, records, strict=True))))


def conflict(overlap: Overlap, name: str, solution: Solution) -> Cause:
    other = overlap.second if name == overlap.first else overlap.first
    return overlap.cause(name, solution.releases[name].version, solution.releases[other])


def _guards(preference: Preference, solution: Solution, catalog: Catalog) -> Iterator[Need]:
    """Yields guards: a dependent may go back a little, and another requested package may not."""
    dependents = {name := preference.package}
    graph = solution.dependency_names
    while more := {each for each in graph if graph[each] & dependents} - dependents:
        dependents |= more
    for other, release in sorted(solution.releases.items()):
        if other != name and (other in dependents or other in catalog.requested):
            steps = _MAX_OLDER if other in dependents else 0
            rule = NotFarBack(release, _floor(release, steps, catalog))
            yield soft_need(preference, other, is_guard=True, rule=rule)


def _floor(release: Offer, steps: int, catalog: Catalog) -> Offer:
    older = (each for each in catalog.releases(release.name) if each.version < release.version)
    floor = release
    for each in islice(older, steps):
        then, now = (r.file.uploaded if isinstance(r, Release) else None for r in (each, release))
        if not (then and now and now - then > _MAX_AGE):
            floor = each
    return floor
