"""A package should have its compiler in the lock, and a framework the CUDA that it names."""

from collections.abc import Iterator
from dataclasses import replace

from cudalock.model.causes import Why
from cudalock.solve.catalog import Catalog
from cudalock.solve.compilers import Tooling
from cudalock.solve.need import Aim, Need, Preference, soft_need
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


class Toolchains:
    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """Nothing that the user cares about moves for the sake of these."""
        catalog = universe.catalog
        frameworks = dict(_wanted(catalog, solution))
        for text in (*frameworks, *Tooling(catalog, solution).lacking_providers()):
            roots = catalog.as_roots(text)
            if universe.needs.is_open(
                preference := Preference(Aim.COMPILER, roots[0].on.name, (text,))
            ):
                yield from (
                    replace(need, why=Why.PREFERRED, preference=preference) for need in roots
                )
                for name in dict.fromkeys([*catalog.headline(solution), *frameworks.values()]):
                    yield soft_need(preference, name, is_guard=True, only=solution.releases[name])
                return


def _wanted(catalog: Catalog, solution: Solution) -> Iterator[tuple[str, str]]:
    """Each requirement that comes before the first that is met, with the package that wants it."""
    for name, release in solution.with_files.items():
        build = catalog.gpu.recorded(release)
        for text in build.wants if build else ():
            if all(need.on in solution.pins for need in catalog.as_roots(text)):
                break
            yield text, name
