"""What the project's own code imports of the packages in a solution."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.binary.imports import IF_NEWER
from cudalock.facts.modules import known_provider
from cudalock.facts.torch import family
from cudalock.model.causes import Cause, Code
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader, Use, is_plain, series_of
from cudalock.solve.recorded import Recorded
from cudalock.solve.solution import Solution
from cudalock.sources.http import CONNECTIONS
from cudalock.sources.scripts import is_auxiliary, project_uses

_MAX_PROBES = 6


class Script(Recorded):
    """A file of the project's own, which is in no solution."""

    def __init__(self, path: str) -> None:
        super().__init__(path, Version("0"))

    def cause(self, code: Code, problem: str, **details: Any) -> Cause:
        return Cause(code, f"{self.name} {problem}", **details)


class OwnCode:
    def __init__(self, catalog: Catalog, reader: Reader) -> None:
        self._catalog, self._reader = catalog, reader
        self._script = cache(Script)

    def uses(self, solution: Solution, pool: ThreadPoolExecutor) -> Iterator[Use]:
        """A script has no date, so ever older releases are tried for one that has the name."""
        owners = self._reader.owners(solution, pool) if self._own_uses else {}
        for spelled, path in self._own_uses.items():
            name = spelled.removesuffix(IF_NEWER).removesuffix("()")
            owner = self._reader.owner(name, owners)
            if not (owner and owner.file.is_wheel) or self._reader.is_allowed(owner.name):
                continue
            if not (absence := self._reader.code(owner).absence(name)) or absence.opaque:
                continue
            older = (r for r in self._catalog.releases(owner.name) if r.version < owner.version)
            series = list({series_of(r): r for r in filter(is_plain, older)}.values())
            for place in sorted({min(2**step, len(series)) for step in range(_MAX_PROBES)} - {0}):
                use = Use(
                    self._script(path), frozenset(), ((name, path),), series[place - 1], owner
                )
                if self._reader.misses(use, owner):
                    yield use
                    break

    def unprovided(self, solution: Solution) -> dict[str, str]:
        """The modules that the project imports and nothing has, each with a file that does."""
        project = self._catalog.request.project
        known = {*family(), project and canonicalize_name(project.name)}
        releases = [each for each in solution.releases.values() if each.name not in known]
        if self._catalog.base or not (
            self._own_uses and all(map(self._reader.is_readable, releases))
        ):
            return {}  # What cannot be read may have any module.
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            had = {*self._reader.owners(solution, pool), *solution.releases, "nvidia"}
        had.update(["functorch", "torchgen"] * ("torch" in had))
        tops = (
            (name.partition(".")[0], path)
            for name, path in self._own_uses.items()
            if not (name.endswith(IF_NEWER) or is_auxiliary(path))
        )
        return {top: path for top, path in sorted(tops, reverse=True) if top not in had}

    @cached_property
    def _own_uses(self) -> dict[str, str]:
        folder, python = self._catalog.request.folder, self._catalog.host.python
        uses = project_uses(folder) if folder and not self._reader.is_allowed("") else {}
        named = ((known_provider(name, python)[1], path) for name, path in uses.items())
        return {n: path for n, path in named if n.partition(".")[0] not in sys.stdlib_module_names}
