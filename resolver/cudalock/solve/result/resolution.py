"""A solution as the files to install, with its reasons and warnings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import islice

from cudalock.errors import NoAnswer
from cudalock.model.causes import Cause
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign
from cudalock.model.host import Host
from cudalock.model.needs import Loading, Needs
from cudalock.model.problems.pairs import ProjectImports
from cudalock.model.problems.releases import TorchWheelsFailed
from cudalock.model.request import Request
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.solve.attempt import Attempt
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.imported_names import import_needs
from cudalock.solve.compilers import Tooling
from cudalock.solve.loading import helped
from cudalock.solve.moments import old_requested
from cudalock.solve.need import Aim, Key
from cudalock.solve.offers.provided import Provided
from cudalock.solve.offers.releases import Release
from cudalock.solve.pins import Pin, Resolution
from cudalock.solve.result.held_back import held_back
from cudalock.solve.result.warnings import index_warnings, solution_warnings, source_warnings
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe
from cudalock.solve.wrappers.pins import ForeignPin, foreign_part
from cudalock.sources.repository import Repository


def resolution_of(
    solution: Solution, solved: Attempt, request: Request, host: Host, repository: Repository
) -> Resolution:
    """`request` and `host` are the user's, of which conda leaves the attempt only a part."""
    catalog, universe = solved.catalog, solved.universe
    releases = [r for name, r in sorted(solution.releases.items()) if not is_foreign(name)]
    wheels = solution.with_files.values()
    tooling = Tooling(catalog, solution)
    with Pool(CONNECTIONS) as pool:
        pins = tuple(pool.map(lambda r: _pin(r, solution, universe, tooling, repository), wheels))
    warnings = solution_warnings(solution, request, host, solved)
    warnings += tooling.warnings()
    if solution.releases.keys() & {TORCH, LIBTORCH} and not catalog.provided_libtorch:
        warnings += index_warnings(repository.indexes)
    warnings += source_warnings(repository.indexes, solution.releases)
    if failure := catalog.wrappers.libtorches.index_failure:
        warnings.append(Cause(TorchWheelsFailed(), found=failure))
    return Resolution(
        pins,
        tuple(catalog.headline(solution)),
        catalog.gpu.use_gpu,
        tuple(held_back(solved, solution)),
        tuple(warnings),
        foreign_part(solution, catalog, host),
        provided=tuple(
            ForeignPin(release.name, release.version, f"{release.version} from conda")
            for release in releases
            if isinstance(release, Provided)
        ),
        stand_ins=tuple(
            ForeignPin(name, release.version, f"is met by {release}")
            for name, other in catalog.stood_in.items()
            if (release := solution.releases.get(other))
        ),
        implied=(
            *(re.split("[<>=]", str(each))[0] for each in catalog.picks.implied),
            *(
                re.split("[<>=]", w.about[0])[0]
                for w in universe.needs.preferences
                if w.aim is Aim.COMPILER
            ),
        ),
        imported=tuple(
            (cause.root.file, name)
            for name, cause in catalog.implied.items()
            if isinstance(cause.root, ProjectImports)
        ),
        undeclared=(
            *(pair for pair in catalog.implied.items() if not _is_required(pair[0], solution)),
            *((n.on.name, rule.cause) for n, rule in import_needs(solution) if n.brings_in),
        ),
        day=request.day,
        dated_by=tuple(_dated_by(solution, catalog)),
        builds=tuple(tooling.builds),
        demands=tuple(
            str(each.demand)
            for name in request.variation.watched
            for each in solution.needs.get(Key(name), ())
            if not each.preference and (each.narrows or (each.brings_in and not each.rule))
            if not (each.by and each.by.name == name)
        ),
    )


def _is_required(name: str, solution: Solution) -> bool:
    """Returns whether another package brings that one in, or a twin has taken its place."""
    needs = solution.needs.get(Key(name))
    return not needs or any(need.by and need.brings_in for need in needs)


def _dated_by(solution: Solution, catalog: Catalog) -> Iterator[tuple[str, date]]:
    """Yields the old releases that have dependencies, if time has kept any of those back."""

    def is_kept_back(name: str) -> bool:
        moment, needs = catalog.timeline.moment(name), solution.needs[Key(name)]
        named = catalog.named(name, [need for need in needs if not need.preference])
        return bool(
            moment and any((each.published or moment) > moment for each in islice(named, 1))
        )

    if (old := old_requested(solution, catalog)) and any(map(is_kept_back, solution.releases)):
        for release in old:
            if (day := release.published) and solution.dependency_names.get(release.name):
                yield str(release), day.date()


def _pin(
    release: Release,
    solution: Solution,
    universe: Universe,
    tooling: Tooling,
    repository: Repository,
) -> Pin:
    catalog = universe.catalog
    needs, loading = catalog.gpu.needs(release), Loading()
    if (footprint := universe.evidence.footprints.get(release)) and footprint.needs:
        needs = replace(footprint.needs, libraries=universe.supplies.from_host(release, solution))
        own = footprint.loading
        loading = replace(own, opens=own.opens + footprint.opened_among(solution.releases))
    variables = tooling.variables(release.name)
    loading = replace(loading, variables=variables)
    names = solution.dependency_names[release.name]
    sha256 = repository.sha256(release.file)
    if not catalog.policy.has_hash(release.name, release.version, sha256):
        raise NoAnswer(f"{release.file.url} has SHA-256 {sha256}, which is not among those given")
    return Pin(
        release.name,
        release.version,
        replace(release.file, sha256=sha256),
        release.direct,
        repository.size(release.file),
        tuple(sorted(name for name in names if not catalog.is_provided(name))),
        catalog.metadata(release).requires_python,
        tooling.needs(release.name, needs) or (Needs() if variables else None),
        loading,
        helped(release, loading, solution, universe),
    )
