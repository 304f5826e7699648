"""From the dead ends of a failed search to causes that a person can read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from packaging.version import Version

from cudalock.model.causes import Cause, Code, Demand, nearest
from cudalock.model.ecosystems import is_foreign
from cudalock.model.problems import requirements as problems
from cudalock.model.problems.releases import YankedUnpinned
from cudalock.model.ranges import version_ranges
from cudalock.solve.attempt import Attempt
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Candidate, Need
from cudalock.solve.offers.provided import Provided
from cudalock.solve.offers.recorded import Recorded
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import DeadEnd

_OTHER_KINDS = (
    Code.VERSION_CONFLICT,
    Code.CPU_BUILD,
    Code.CXX_ABI,
    Code.CUDA_MISMATCH,
    Code.NO_BUILD,
)


def causes_of(dead_ends: Collection[DeadEnd], attempt: Attempt) -> list[Cause]:
    catalog = attempt.catalog
    ends = [end for end in dead_ends if not end.key.extra] or list(dead_ends)
    # A clash is only the choice made at the time; an empty set of releases is a fact.
    ends = [end for end in ends if not end.clash] or ends
    causes: list[Cause] = []
    conflicts: dict[tuple[str, ...], list[Sequence[Need]]] = {}
    for end in ends:
        if found := _causes(end, attempt):
            causes += found
        else:
            # Older releases repeat the newest one's conflict with other numbers.
            involved = disagreeing(end, catalog)
            parents = (r.by.name if r.by else "" for r in involved)
            conflicts.setdefault((end.key.name, *parents), []).append(involved)
    folded = (_version_conflict(group, catalog) for group in conflicts.values())
    return [*dict.fromkeys(folded), *_fold(causes, catalog)]


def _causes(end: DeadEnd, attempt: Attempt) -> list[Cause]:
    """Returns the causes of a dead end, or none if declared requirements merely disagree."""
    name, needs, catalog, universe = end.key.name, end.needs, attempt.catalog, attempt.universe
    if faults := needs[-1].faults:
        return list(faults)
    named = list(catalog.named(name, needs))
    offered = [r for r in named if not r.on_request or any(e.unlocks(r) for e in needs)]
    if offered and not end.clash:
        finals = [release for release in offered if not release.version.is_prerelease]
        # The search stopped at a release's first need to fail, and its others may fail too.
        last = needs[-1]
        its = universe.dependencies(Candidate(last.by)) if last.by and last.rule else ()
        every = [*needs, *(each for each in its if each.rule and each.on == end.key)]
        is_provided = catalog.is_provided(name)
        # Builds that conda could not install anyway matter only if there are no others.
        possible = [release for release in offered if is_provided and not release.verdict.causes]
        found = [universe.objections(release, every) for release in possible or finals or offered]
        closest = nearest(found, _OTHER_KINDS) if is_foreign(name) or is_provided else found
        # Otherwise nothing would say why conda's own choice was not good enough.
        demands = tuple(need.demand for need in needs if need.narrows and is_provided)
        return [replace(cause, demands=demands) for causes in closest for cause in causes]
    if named and not end.clash:
        return [release.has(YankedUnpinned()) for release in named]
    for need in needs:
        if need.brings_in and not catalog.named_by(need):
            return [_nothing_published(need, catalog)]
    return []


def disagreeing(end: DeadEnd, catalog: Catalog) -> Sequence[Need]:
    name, needs = end.key.name, end.needs
    pairs = (pair for pair in combinations(needs, 2) if not any(catalog.named(name, pair)))
    return next(pairs, [r for r in needs if r.narrows] or needs)


def _version_conflict(group: Sequence[Sequence[Need]], catalog: Catalog) -> Cause:
    """Returns one cause for conflicts between the same packages, in the same order."""
    sides = zip(*group, strict=True)
    demands = tuple(dict.fromkeys(_folded_demand(side, catalog) for side in sides))
    files = [r.by.filename for r in group[0] if r.by and r.by.filename]
    source = f"declared: {files[-1] if files else 'your request'}"
    rows = (r.by.source for r in group[0] if isinstance(r.by, Recorded))
    codes = (r.code for r in group[0] if r.code is not Code.VERSION_CONFLICT)
    return Cause(
        problems.Disagreement(next(codes, Code.VERSION_CONFLICT), demands),
        package=group[0][0].on.name,
        source=next(filter(None, rows), source),
        file=files[-1] if files else "",
    )


def _folded_demand(side: Sequence[Need], catalog: Catalog) -> Demand:
    asked = {r.by.version: str(r) for r in side if r.by}
    if not (parent := side[0].by) or len(asked) == 1:
        return side[0].demand
    published = [release.version for release in catalog.releases(parent.name)]
    newest = max(asked)
    example = "" if len(set(asked.values())) == 1 else str(newest)
    return Demand(f"{parent.name} {version_ranges(set(asked), published)}", asked[newest], example)


def _nothing_published(need: Need, catalog: Catalog) -> Cause:
    name, releases = need.on.name, catalog.releases(need.on.name)
    versions = sorted(release.version for release in releases)
    span = dict.fromkeys(each.public for each in (*versions[:1], *versions[-1:]))
    published = problems.Published(name, tuple(span))
    if releases and isinstance(releases[0], Provided):
        cutoff = cutoffs.label() if (cutoffs := catalog.request.cutoffs).moment else ""
        return Cause(problems.NotInChannels(str(need), cutoff, need.demand, published), name)
    if releases and isinstance(releases[0], Release) and releases[0].file.is_installed:
        return Cause(problems.NotInBase(need.demand, published))
    cutoff = catalog.cutoff_hiding(name, [need])
    problem = problems.NoMatch(str(need), bool(need.by), cutoff, published)
    return need.by.has(problem) if need.by else Cause(problem, name)


def _fold(causes: Sequence[Cause], catalog: Catalog) -> list[Cause]:
    """Returns one cause for each problem of a package, with the newest release's details.

    The host's own faults come first, and releases that were never built for it last.
    """
    groups: dict[tuple[object, str], list[Cause]] = {}
    for cause in causes:
        groups.setdefault((cause.problem.gist, cause.package), []).append(cause)
    covers = {
        key: {Version(c.version) for c in group if c.version} for key, group in groups.items()
    }
    folded = []
    for key, (first, *rest) in groups.items():
        versions = covers[key]
        # It adds nothing if another problem rules out these releases and more.
        if versions and any(key[1] == other[1] and versions < covers[other] for other in covers):
            continue
        releases = catalog.releases(first.package) if versions else ()
        if first.code is not Code.NO_BUILD:
            files = (r.filename for r in releases if str(r.version) == first.version)
            first = replace(first, file=next(files, ""))
        if len(versions) > 1:
            published = [release.version for release in releases]
            span = version_ranges(versions, published)
            first = replace(first, version=span, folded=(first, *rest))
        folded.append(first)
    return sorted(folded, key=lambda cause: (bool(cause.package), cause.code is Code.NO_BUILD))
