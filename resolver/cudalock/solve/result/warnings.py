"""What the user should know about a solution that is nevertheless the answer."""

from collections.abc import Collection, Iterator
from functools import partial

from cudalock.facts.behaviour import with_rewrites
from cudalock.facts.frameworks import leaders
from cudalock.facts.packages import GPU_NAME
from cudalock.facts.torch import family
from cudalock.host import rules
from cudalock.host.platforms import ASSUMED_GLIBC
from cudalock.model.causes import Cause
from cudalock.model.ecosystems import CUDA_RUNTIME, LIBTORCH, TORCH
from cudalock.model.host import Host
from cudalock.model.problems import releases as problems
from cudalock.model.problems.host import UnknownDriver, UnknownGlibc, UnknownGpu
from cudalock.model.request import Request
from cudalock.solve.attempt import Attempt
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.files import conflict, overlaps_in
from cudalock.solve.checks.reading import relevant
from cudalock.solve.result.behaviour import Move, behaviour_warnings
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe
from cudalock.solve.wrappers.pins import foreign_warnings
from cudalock.sources.index.indexes import Indexes
from cudalock.urls import local_path


def index_warnings(indexes: Indexes) -> list[Cause]:
    if not (failures := dict(indexes.torch_index_failures)):
        return []
    return [Cause(problems.TorchIndexFailed(), found=failures[min(failures)])]


def source_warnings(indexes: Indexes, names: Collection[str]) -> Iterator[Cause]:
    """Yields a warning for each place that was not used for one of the packages."""
    for name in sorted(names):
        if why := indexes.publisher_failures.get(name):
            yield Cause(problems.PublisherFailed(), name, found=why)
        if other := indexes.passed_over.get(name):
            yield Cause(problems.IndexKept(other, indexes.homes.how_to_move(name)), name)


def solution_warnings(
    solution: Solution, request: Request, host: Host, attempt: Attempt
) -> list[Cause]:
    universe, catalog = attempt.universe, attempt.catalog
    warnings = [
        *attempt.remarks,
        *_release_warnings(solution, universe),
        *_unmet_pairs(solution, attempt),
        *attempt.imports.warnings(solution),
        *behaviour_warnings(request, partial(_move, solution, catalog)),
        *universe.supplies.warnings(solution),
        *(conflict(each, each.first, solution) for each in overlaps_in(solution, catalog)),
        *foreign_warnings(solution, catalog),
        *_escapes(solution, universe),
        *_unknown_facts(solution, host, universe),
        *_unread(solution, host, universe),
        *_old_vc_runtime(solution, host, universe),
    ]
    if host.is_linux and not host.glibc and not host.musl:
        warnings.append(Cause(UnknownGlibc(ASSUMED_GLIBC)))
    undated = [
        name
        for name, release in solution.with_files.items()
        if not (release.direct or release.file.uploaded or local_path(release.file.url))
        if not release.file.is_installed
    ]
    if request.cutoffs.moment and undated:
        warnings.append(Cause(problems.Unchecked("upload times", tuple(undated))))
    return list(dict.fromkeys(warnings))


def _move(solution: Solution, catalog: Catalog, name: str) -> Move | None:
    """Returns a package's move from the day's release.

    The day's release counts even if this Python has no file of it, or a pin rules it out. Code
    was still written for a package's old form for years after a rewrite.
    """
    had_come_out, rewrite = catalog.timeline.had_come_out, with_rewrites().get(name)
    if not (chosen := solution.with_files.get(name)) or (had_come_out(chosen) and not rewrite):
        return None
    listed = (each for each in catalog.releases(name) if not rewrite or each.version < rewrite)
    final = (each for each in listed if not each.version.is_prerelease)
    then = next(filter(had_come_out, final), None)
    return (name, then.version, chosen.version) if then else None


def _unmet_pairs(solution: Solution, attempt: Attempt) -> Iterator[Cause]:
    """Yields each pair's findings that were allowed, and one doubt for each pair."""
    warned = set()
    for need, finding in attempt.pairs.findings(solution):
        if finding.hard or (need.by, need.on) not in warned:
            warned.add((need.by, need.on))
            yield finding.cause


def _unread(solution: Solution, host: Host, universe: Universe) -> Iterator[Cause]:
    """Yields warnings for compiled GPU packages that cannot be read, or not in full."""
    graph, catalog = solution.dependency_names, universe.catalog
    unread = [
        release
        for release in relevant(solution, catalog)
        if not release.file.is_folder
        if release.name not in family() and not release.is_pure
        if graph[release.name].intersection(leaders())
        or any(map(GPU_NAME.search, (release.name, *graph[release.name])))
    ]
    if names := [release.name for release in unread if not release.is_wheel]:
        yield Cause(problems.Unchecked("sdists", tuple(names)))
    if host.platform.startswith("macos") and (names := [r.name for r in unread if r.is_wheel]):
        yield Cause(problems.Unchecked("macos binaries", tuple(names)))
    if not host.is_linux and TORCH in solution.releases:
        names = [
            release.name
            for release, footprint in universe.supplies.read(solution)
            if release.name not in family()
            if any(part.links_torch for part in (*footprint.required, *footprint.back_ends))
        ]
        if names:
            yield Cause(problems.Unchecked("windows symbols", tuple(names)))


def _old_vc_runtime(solution: Solution, host: Host, universe: Universe) -> Iterator[Cause]:
    if not host.vc_runtime:
        return
    toolsets = {release: each.vc_runtime for release, each in universe.supplies.read(solution)}
    if (torch := solution.with_files.get(TORCH)) and torch.is_wheel:
        # It is small, and built with the rest.
        toolsets[torch] = universe.catalog.readings.vc_runtime(torch.file, "torch/lib/c10.dll")
    for release, toolset in toolsets.items():
        if problem := rules.old_vc_runtime(toolset, host):
            yield release.has(problem, f"read: {release.file.name}")


def _escapes(solution: Solution, universe: Universe) -> Iterator[Cause]:
    """Yields a warning for each release that fits only by predating its compiled code."""
    footprints = universe.evidence.footprints
    native = [*universe.evidence.cut_short, *(r for r, each in footprints.items() if each.required)]
    for name, release in sorted(solution.releases.items()):
        if release in footprints and not footprints[release].contents.libraries:
            compiled = [
                other.version
                for other in native
                if other.name == name and other.version > release.version
            ]
            if compiled:
                yield release.has(problems.PredatesCompiledCode(max(compiled)))


def _release_warnings(solution: Solution, universe: Universe) -> Iterator[Cause]:
    catalog = universe.catalog
    for key, (release, extra) in sorted(solution.pins.items()):
        if extra and extra not in catalog.metadata(release).extras:
            yield release.has(problems.UnknownExtra(extra))
        yield from universe.verdict(release).warnings
        asked = release.direct or catalog.request.takes_prereleases(key.name)
        asked = asked or any(r.specifier.prereleases for r in solution.needs[key])
        if release.version.is_prerelease and not (asked or extra or catalog.is_provided(key.name)):
            yield release.has(problems.Prerelease())


def _unknown_facts(solution: Solution, host: Host, universe: Universe) -> Iterator[Cause]:
    footprints = universe.evidence.footprints
    needs_gpu = any(r in footprints and footprints[r].runtime for r in solution.releases.values())
    needs_gpu |= not solution.releases.keys().isdisjoint((*leaders(), LIBTORCH, CUDA_RUNTIME))
    if universe.catalog.gpu.use_gpu and needs_gpu:
        yield from unknown_gpu_facts(host)


def unknown_gpu_facts(host: Host) -> Iterator[Cause]:
    if not host.driver and not host.driver_cuda:
        yield Cause(UnknownDriver(rules.JETPACK if rules.has_jetson(host) else ""))
    if not host.gpus or not all(gpu.capability for gpu in host.gpus):
        yield Cause(UnknownGpu())
