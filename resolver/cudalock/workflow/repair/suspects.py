"""Which packages a failure of the user's command points to."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import closing, suppress
from datetime import timedelta
from itertools import pairwise

from packaging.version import Version

from cudalock.diagnose.doctor.bounds import AtHand, Bounds
from cudalock.errors import NoAnswer
from cudalock.facts import nvidia
from cudalock.facts.distributions import distribution_of, well_known
from cudalock.logs.recognise import recognise
from cudalock.model.ecosystems import is_conda
from cudalock.project.code.imported import FileRole, ProjectCode, read_project
from cudalock.solve.imports.reader import Reader
from cudalock.validate.command import Failure, Ran
from cudalock.workflow.repair.blame import advised, missing_package, nearest_with
from cudalock.workflow.repair.sets import Hold, Sets


def read_holds(sets: Sets, ran: Ran, versions: Mapping[str, Version]) -> Iterator[Hold]:
    """Yields what, by reading, brings back each module, name or argument that was missed."""
    loaded = {n: v for n, v in versions.items() if n not in ran.unloaded and not is_conda(n)}
    bounds = Bounds(AtHand(locked=loaded), sets.first.request, sets.first.job.host, sets.repository)
    with closing(Reader(sets.catalog)) as reader:
        for failure in ran.failures:
            check = failure.check
            if own := versions.get(name := check.provider):
                current, releases = sets.releases(name).get(own), sets.releases(name).values()
                if found := current and nearest_with(
                    check, current, releases, sets.catalog, reader
                ):
                    pair = found.release, found.lacking[-1]
                    good, bad = (Version(each.version.public) for each in pair)
                    yield Hold(name, good, failure, bad, is_read=True, is_settled=found.is_sure)
            elif check.module:
                own = versions.get(check.importer)
                importer = sets.releases(check.importer).get(own) if own else None
                if name := missing_package(check, importer, sets.catalog, reader):
                    yield Hold(name, None, failure, is_read=True, is_settled=True)
            elif name := _asked_for(failure, sets, versions):
                yield Hold(name, None, failure, is_read=True, is_settled=True)
            else:
                with suppress(NoAnswer):  # Reading has a time limit, and halving can do without.
                    yield from _of_class_or_call(failure, bounds, sets)


def _asked_for(failure: Failure, sets: Sets, versions: Mapping[str, Version]) -> str:
    """Returns a package that the error says to install, if it is well known and absent."""
    absent = (
        name for name in advised(failure.said) if name in well_known() and name not in versions
    )
    return next(filter(sets.catalog.may_add, absent), "")


def _of_class_or_call(failure: Failure, bounds: Bounds, sets: Sets) -> Iterator[Hold]:
    """Yields the nearest release that has a missed method, or takes a refused argument."""
    leads = recognise(failure.raised.traceback, sets.first.job.host).leads if failure.raised else ()
    for found in (bounds.read(lead.use) for lead in leads if lead.use):
        if found.problem and found.first and found.failing:
            is_added, listed = found.problem.is_added, sorted(sets.releases(found.package))
            place = bisect_left(listed, found.first)
            sides = listed[:place][-1:], listed[place:][:1]
            for good, bad in zip(sides[is_added], sides[not is_added], strict=False):
                yield Hold(found.package, good, failure, bad, is_read=True)


def suspects(
    sets: Sets,
    failure: Failure,
    unloaded: frozenset[str],
    failing: Mapping[str, Version],
    passing: Mapping[str, Version],
) -> list[list[str]]:
    """Returns the packages that differ: those that the failure names, their like, and the rest.

    Of those named alike, the furthest from its caller's day comes first. Of their like, it is the
    one that the project uses most.
    """
    check, graph = failure.check, {p.name: p.dependencies for p in sets.first.resolution.pins}
    callers = {called: caller for caller, called in pairwise(check.trail)}
    idle = {*unloaded, *nvidia.provider_names()}  # Those follow their framework.
    moved = {n for n, v in failing.items() if passing.get(n, v) != v and n not in idle}

    def gap(name: str) -> timedelta:
        caller = callers[name] if callers.get(name) in failing else name
        then = sets.published(caller, (passing if caller == name else failing)[caller])
        now = sets.published(name, failing[name])
        return abs(now - then) if now and then else timedelta()

    def ranked(*kinds: Sequence[str]) -> list[str]:
        groups = (sorted(filter(moved.__contains__, k), key=gap, reverse=True) for k in kinds)
        return list(dict.fromkeys(name for group in groups for name in group))

    # A package that only calls the code that raised is no likelier than any that the code uses.
    stack = () if failure.place == failure.own_place else check.trail[::-1]
    named = ranked([check.provider], stack, *([name] for name in check.mentions))
    used = [name for each in (*check.trail[-1:], *check.mentions) for name in graph.get(each, ())]
    known = {*named, *_tied(sets, moved) - {*sets.first.resolution.headline}}
    uses = _uses(sets)
    near = sorted(
        (n for n in ranked(check.trail, used, [*uses]) if n not in known), key=lambda n: -uses[n]
    )
    return [named, near, [name for name in ranked(sorted(moved)) if name not in {*known, *near}]]


def _uses(sets: Sets) -> Counter[str]:
    """Counts the names that the project's main code takes from each well-known package."""
    code = read_project(folder) if (folder := sets.first.request.folder) else ProjectCode()
    imported = {each.name for each in code.imports if each.role is not FileRole.ASIDE}
    usual = map(distribution_of, sorted(imported | {use.name for use in code.uses}))
    return Counter(each.package for each in usual if each)


def _tied(sets: Sets, moved: Set[str]) -> set[str]:
    """Returns those that follow another of the moved, as pydantic-core does pydantic."""
    found = set()
    for pin in (each for each in sets.first.resolution.pins if each.name in moved):
        if release := sets.releases(pin.name).get(sets.versions[pin.name]):
            bounds = ((n, sets.catalog.bound(release, n, ())) for n in pin.dependencies)
            found |= {n for n, bound in bounds if str(bound) == f"=={sets.versions.get(n)}"}
    return found
