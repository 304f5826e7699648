"""A package that compiles should have its compiler in the lock, where NVIDIA has a wheel of it."""

from collections.abc import Iterator
from dataclasses import replace

from cudalock.solve.compilers import Tooling
from cudalock.solve.need import Aim, Need, Why, Wish, wished
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe


class Toolchains:
    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """Nothing that the user cares about moves for the sake of a compiler."""
        catalog = universe.catalog
        for text in Tooling(catalog, solution).lacking_providers():
            roots = catalog.as_roots(text)
            if universe.needs.is_open(wish := Wish(Aim.COMPILER, roots[0].on.name, (text,))):
                yield from (replace(need, why=Why.PREFERRED, wish=wish) for need in roots)
                for name in catalog.headline(solution):
                    yield wished(wish, name, is_guard=True, only=solution.releases[name])
                return
