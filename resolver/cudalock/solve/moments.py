"""Which moment each package in a search should be of."""

import heapq
from collections import defaultdict
from collections.abc import Container, Set
from datetime import datetime, timedelta
from operator import itemgetter

from packaging.utils import canonicalize_name

from cudalock.facts.modules import known_provider
from cudalock.model.ecosystems import TORCH
from cudalock.project.code.imported import read_project
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Candidate, Key, Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.solution import Solution
from cudalock.solve.start import draft, prepared
from cudalock.sources.repository import Repository
from cudalock.urls import GitUrl

OLD = timedelta(days=365)
"""The dependencies of a requested release that is older than this prefer its day."""
_MAX_ROUNDS = 3


def date_dependencies(catalog: Catalog) -> Solution | None:
    """Sets each package's moment: the project's day, or that of an old requested release.

    A release that had to move past its moment passes its own on to what only it brings in. All of
    that depends on the search, and the search on the moments, so it is repeated. Returns the
    last draft, if that was made with the final moments.
    """
    request, timeline = catalog.request, catalog.timeline
    if default := request.moment:
        moments: dict[str, datetime | None] = {}
    elif request.day or request.earlier.is_dropped:
        return None
    else:
        old = _old(catalog, likeliest := _likeliest(catalog))
        moments = dict.fromkeys(catalog.requested)
        for release in filter(_is_plain, old):
            moments |= dict.fromkeys(_required(catalog, release) - catalog.requested, old[release])
        if all(map(_is_plain, old)) and not any(moments.values()):
            return None
        default = max(old.values()) if len(old) == len(likeliest) else None
    for _ in range(_MAX_ROUNDS):
        timeline.set(default, moments)
        if not (solution := draft(catalog)):
            return None
        found = _moments(solution, catalog)
        if all(timeline.preferred_moment(name) == moment for name, moment in found.items()):
            return solution
        moments = moments | found
    timeline.set(default, moments)
    return None


def old_requested(solution: Solution, catalog: Catalog) -> dict[Offer, datetime]:
    """Returns the requested releases whose dependencies prefer their day, earliest first."""
    request, releases = catalog.request, solution.releases
    if request.day or request.earlier.is_dropped:
        return {}
    return _old(catalog, [releases[name] for name in catalog.requested if name in releases])


def commits_for_torch(
    solution: Solution, catalog: Catalog, repository: Repository
) -> dict[tuple[str, str], str]:
    """Returns the commits of torch's day for the repositories that are compiled against it.

    One that names no revision is taken at the project's day, and seldom suits a later torch.
    """
    torch, moment, earlier = solution.releases.get(TORCH), catalog.request.moment, catalog.earlier
    day = _day_of(torch, catalog) if torch and moment else None
    if not (day and moment and day > moment):
        return {}
    found = {}
    for name, release in solution.with_files.items():
        if (file := release.sample).url.startswith("git+") and name not in earlier.upgraded:
            key = GitUrl.parse(file.url).repository, ""
            is_free = not file.revision and key not in earlier.commits
            if is_free and TORCH in catalog.metadata(release).built_with:
                found[key] = repository.git.commit(*key, day)
    return found


def _is_plain(release: Offer) -> bool:
    """Whether its metadata takes no build, and no guess at which of a publisher's wheels fits."""
    return release.is_wheel and not release.label


def _required(catalog: Catalog, release: Offer) -> set[str]:
    extras = {root.on.extra for root in catalog.roots if root.on.name == release.name}
    return {n.on.name for each in extras for n in catalog.dependencies(Candidate(release, each))}


def _likeliest(catalog: Catalog) -> list[Offer]:
    """Returns the first choice for each requested package, as if it were the only one."""
    universe, needs = prepared(catalog)[0], defaultdict[Key, list[Need]](list)
    for root in catalog.roots:
        needs[root.on].append(root)
    matches = (universe.matches(key, needs[key]) for key in map(Key, catalog.requested))
    return [first.release for each in matches if (first := next(each, None))]


def _old(catalog: Catalog, releases: list[Offer]) -> dict[Offer, datetime]:
    limit = catalog.request.now - OLD
    dates = {each: day for each in releases if (day := _day_of(each, catalog)) and day < limit}
    return dict(sorted(dates.items(), key=itemgetter(1)))


def _day_of(release: Offer, catalog: Catalog) -> datetime | None:
    """Packages that are released together may be uploaded in either order, so a day is added."""
    published = catalog.timeline.published(release)
    return published and published + timedelta(days=1)


def _moments(solution: Solution, catalog: Catalog) -> dict[str, datetime | None]:
    """A dependency of several old releases takes the latest of their days."""
    found: dict[str, datetime | None] = dict.fromkeys(solution.releases)
    if moment := catalog.request.moment:
        own = {root.on.name for root in catalog.roots if root.brings_in} | _imported(catalog)
        return found | _passed_on(own & found.keys(), moment, solution, catalog, ())
    for release, moment in old_requested(solution, catalog).items():
        below = solution.dependency_names[release.name]
        found |= _passed_on(below, moment, solution, catalog, catalog.requested)
    return found


def _passed_on(
    names: Set[str], moment: datetime, solution: Solution, catalog: Catalog, apart: Container[str]
) -> dict[str, datetime]:
    """Returns, for the names and all below them, the earliest moment that any path hands down."""
    found: dict[str, datetime] = {}
    pending = sorted((moment, name) for name in names)
    while pending:
        own, name = heapq.heappop(pending)
        if name not in found and name not in apart:
            found[name] = own
            has_moved = (catalog.timeline.published(solution.releases[name]) or own) > own
            passed = (has_moved and _day_of(solution.releases[name], catalog)) or own
            for below in solution.dependency_names[name]:
                heapq.heappush(pending, (passed, below))
    return found


def _imported(catalog: Catalog) -> set[str]:
    """Returns the packages that the project's code seems to import, declared or not."""
    folder, python = catalog.request.folder, catalog.host.python
    tops = {i.name.partition(".")[0] for i in read_project(folder).imports} if folder else ()
    return {known_provider(top, python)[0] or canonicalize_name(top) for top in tops}
