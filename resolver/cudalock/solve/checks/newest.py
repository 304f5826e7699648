"""Each requested package should be as new as it can be without making another one older.

With a day, newer means nearer to that day.

A search may have passed over a release that would have worked: resolvelib's backjumping can, and
so does any search that has chosen a dependency first.
"""

from collections.abc import Iterator
from itertools import takewhile

from cudalock.solve.checks.guards import Among, no_worse
from cudalock.solve.need import Aim, Key, Need, Preference, soft_need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


def newer_than(release: Offer) -> Preference:
    return Preference(Aim.NEWER, release.name, (str(release.version),))


class Newest:
    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """For one package at a time."""
        catalog, releases = universe.catalog, solution.releases
        headline = catalog.headline(solution)
        # Raising any other package could drag one away from the release that it should be near.
        names = list(catalog.near or dict.fromkeys([*catalog.earlier.upgraded, *headline]))
        for place, name in enumerate(names):
            if name not in releases or not universe.needs.is_open(
                preference := newer_than(releases[name])
            ):
                continue
            if not (better := _better(releases[name], solution, universe)):
                continue
            yield soft_need(preference, name, is_guard=True, rule=Among(better), brings_in=True)
            if catalog.near:
                for other in filter(releases.__contains__, names[:place]):
                    yield soft_need(preference, other, is_guard=True, only=releases[other])
            else:
                dependents = (need.by.name for need in solution.needs[Key(name)] if need.by)
                kept = sorted({*headline, *dependents} - {name})
                yield from (
                    no_worse(preference, releases[other], catalog.timeline) for other in kept
                )
            return


def _better(current: Offer, solution: Solution, universe: Universe) -> frozenset[Offer]:
    """Those that come before it, and that its dependents would accept."""
    catalog, key = universe.catalog, Key(current.name)
    declared = [n for n in solution.needs[key] if not n.rule and n.by is not current]
    if catalog.near or key.name in catalog.earlier.upgraded:  # There, its dependents give way.
        declared = [need for need in declared if not need.by]
    ahead = (candidate.release for candidate in universe.matches(key, declared))
    return frozenset(takewhile(lambda release: release is not current, ahead))
