"""The sets with which a failing command is likeliest to pass, for a search to go towards."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from packaging.version import Version

from cudalock.facts.current import is_only_data
from cudalock.facts.frameworks import leaders
from cudalock.facts.torch import family
from cudalock.host.platforms import PYTHONS
from cudalock.lock.lockfile import Lock
from cudalock.model.day import Day
from cudalock.model.earlier import Earlier
from cudalock.model.host import Python
from cudalock.project.history import last_work
from cudalock.solve.dating import find_day
from cudalock.solve.pythons import choose_python
from cudalock.sources.uv import Uv
from cudalock.validate.command import Failure, Ran
from cudalock.workflow.inputs.target import allows
from cudalock.workflow.repair.sets import Holds, Sets, versions_in
from cudalock.workflow.solving import Solved

_YEAR = timedelta(days=365)
_RELEASES_A_YEAR = 2
"""A year back is at least this many releases back, as on an index with no dates."""


@dataclass(frozen=True)
class End:
    label: str
    lock: Lock
    solved: Solved | None = None
    """None for the lock that is there already."""


def ends(
    sets: Sets, holds: Holds, ran: Ran, old: Lock | None, is_too_old: Callable[[], bool]
) -> Iterator[End]:
    """`is_too_old` says whether the last one failed in another way."""

    def end(label: str, solved: Solved | None) -> list[End]:
        return [End(label, solved.lock, solved)] if solved else []

    first, failure = sets.first, ran.failures[0]
    if old:
        yield End(f"the releases of {old.path} as it was", old)
    if day := _projects_day(sets):
        label, python = f"the releases of {day}", _python_of(day, sets)
        if python and (own := sets.of_day_on(day, python, holds)):
            # Solving for that day on a much later Python would walk through years of releases.
            yield from end(label, sets.preferring(versions_in(own.lock), holds))
            yield from end(f"{label} on Python {python}", own)
        else:
            yield from end(label, sets.of_day(day, holds))
    callers = failure.check.trail or (() if first.request.moment else first.resolution.headline)
    if versions := _of_callers(sets, callers):
        yield from end("the releases of each caller's day", sets.preferring(versions, holds))
    yield from end("today's releases", sets.of_day(Day(), holds))
    yield from end("older releases", sets.preferring(_back(sets, ran, 2), holds))
    years = 1 if is_too_old() else 6
    yield from end("other old releases", sets.preferring(_back(sets, ran, years), holds))


def other_pythons(sets: Sets, end: Python) -> list[Python]:
    """Returns those that may be tried after the first set's, as far as that one."""
    job = sets.first.job
    own, uv = job.host.python, Uv(sets.repository.settings)
    low, high = sorted((own.minor, end.minor))
    between = [p for p in PYTHONS if low < p.minor < high and not p.free_threaded]
    usable = [p for p in between if allows(job.inputs, job.host, p) and uv.can_get(p)]
    return [*sorted(usable, key=own.distance), end] if job.is_python_free else []


def _projects_day(sets: Sets) -> Day | None:
    """An active project's is that of its last commit."""
    job = sets.first.job
    folder, request = job.inputs.folder, replace(sets.first.request, earlier=Earlier())
    if day := find_day(folder, request, job.host, sets.repository):
        return day
    return Day(commit.moment.date()) if (commit := last_work(folder)) else None


def _python_of(day: Day, sets: Sets) -> Python | None:
    job, repository = sets.first.job, sets.repository
    if not job.is_python_free:
        return None
    request = replace(sets.first.request, day=day, earlier=Earlier(), observed=())
    can_get = Uv(repository.settings).can_get
    choice = choose_python(request, job.host, job.inputs.pythons, repository, can_get)
    return choice.python if choice and can_get(choice.python) else None


def _of_callers(sets: Sets, callers: tuple[str, ...]) -> dict[str, Version]:
    """Returns, for what those packages depend on, the releases that each was tested with."""
    graph = {pin.name: pin.dependencies for pin in sets.first.resolution.pins}
    moments: dict[str, datetime] = {}
    for caller in (name for name in callers if name in graph):
        if moment := sets.published(caller, sets.versions[caller]):
            below = list(graph[caller])
            for name in below:
                below += (each for each in graph.get(name, ()) if each not in below)
                moments[name] = min(moment, moments.get(name, moment))
    return _as_of(sets, {name: each + timedelta(days=1) for name, each in moments.items()})


def _back(sets: Sets, ran: Ran, years: int) -> dict[str, Version]:
    """A framework is gigabytes, so it goes back only if the failure points to it."""
    named = {name for each in ran.failures for name in _named(each)}
    kept = ran.unloaded | ({*leaders(), *family()} - named)
    found = {}
    for name, own in sets.versions.items():
        older = [] if name in kept else [each for each in sets.releases(name) if each < own]
        if older and not is_only_data(name):
            moment = sets.published(name, own)
            dated = _as_of(sets, {name: moment - years * _YEAR} if moment else {})
            found[name] = min([*older[: years * _RELEASES_A_YEAR], *dated.values()])
    return found


def _named(failure: Failure) -> tuple[str, ...]:
    return failure.check.provider, *failure.check.trail, *failure.check.mentions


def _as_of(sets: Sets, moments: Mapping[str, datetime]) -> dict[str, Version]:
    """Returns the releases that were current then, where those are older than the first set's."""
    found = {}
    for name, moment in moments.items():
        own = sets.versions.get(name)
        listed = [v for v in sets.releases(name) if own and v <= own and not is_only_data(name)]
        current = (v for v in listed if (sets.published(name, v) or moment) <= moment)
        if listed and (version := next(current, listed[-1])) != own:
            found[name] = version
    return found
