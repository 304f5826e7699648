"""Where a wheel is worth moving other packages for."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from cudalock.facts.publishers import publishers
from cudalock.solve.checks.guards import IsWheel
from cudalock.solve.need import Aim, Key, Need, Preference, soft_need
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


class Prebuilt:
    """A prebuilt flash-attn for an older torch is better than hours of compiling for the newest."""

    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        for release, preference in _unbuilt(universe, solution):
            if release.name in publishers():
                universe.order.hasten(release.name)
                yield soft_need(preference, release.name, rule=IsWheel())
                return


class LaterWheels:
    """A release of the day that has wheels only for earlier Pythons seldom builds for this one."""

    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        catalog = universe.catalog
        for release, preference in _unbuilt(universe, solution):
            if catalog.timeline.moment(release.name) and release.has_native_wheel:
                yield soft_need(preference, release.name, rule=IsWheel(release))
                dependents = (need.by.name for need in solution.needs[Key(release.name)] if need.by)
                for name in sorted({*dependents, *catalog.headline(solution)}):
                    later = SpecifierSet(f">={solution.releases[name].version.public}")
                    yield soft_need(preference, name, is_guard=True, specifier=later)
                return


def _unbuilt(universe: Universe, solution: Solution) -> Iterator[tuple[Release, Preference]]:
    """Yields what would be compiled, unless it was locked so or a wheel has been looked for."""
    needs = universe.needs
    for name, release in solution.with_files.items():
        preference = Preference(Aim.PREBUILT_WHEEL, name)
        is_new = preference not in needs.given_up and needs.is_open(preference)
        is_locked = universe.catalog.earlier.has(name, release.version)
        if release.must_compile and is_new and not is_locked:
            yield release, preference
