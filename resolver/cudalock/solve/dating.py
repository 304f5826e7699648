"""Finding a project's day, from its history and the dates of its pins."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cudalock.host.platforms import Interpreter
from cudalock.model.day import Day
from cudalock.model.ecosystems import is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.project.history import QUIET, last_work
from cudalock.solve.offers.releases import FilePolicy, group_releases
from cudalock.sources.repository import Repository
from cudalock.sources.source import Source

_EXACT = ("==", "===", "~=")
_EXACT_IN_CONDA = re.compile(r"([~=]?=)?\d[^,|]*")


def find_day(folder: Path, request: Request, host: Host, source: Repository) -> Day | None:
    """Returns None for a project that is not quiet, or that cannot be dated."""
    quiet = request.now - QUIET
    if (commit := last_work(folder)) and commit.moment > quiet:
        return None
    stated = [r for r in request.requirements if not (r.url or is_foreign(key_name(r.name)))]
    stated += (Requirement(f"{n}=={v.public}") for n, v in request.earlier.versions.items())
    pinned = {key_name(r.name) for r in stated if any(s.operator in _EXACT for s in r.specifier)}
    # Nearly every environment file pins its Python, however loose the rest is.
    specs = [each for each in request.conda if each.package != "python"]
    pinned |= {each.name for each in specs if _EXACT_IN_CONDA.fullmatch(each.version)}
    names = {*(key_name(r.name) for r in stated), *(each.name for each in specs)}
    # One old pin among loose requirements says little about when the rest was written.
    if not commit and 2 * len(pinned) < max(len(names), 1):
        return None
    pins = _dates(stated, FilePolicy(host, Interpreter(host), request), source)
    if request.conda:
        from cudalock.solve.conda.pin_dates import pin_dates

        pins = sorted([*pins, *pin_dates(request, host, source)])
    found = []
    if commit:
        found.append((commit.moment, f"its code was last worked on in commit {commit.name}"))
    if pins:  # With a history, a few later pins are somebody's security updates.
        moment, pin = pins[3 * len(pins) // 4 if commit else -1]
        found.append((moment, f"it requires {pin}, which came out that day"))
    if not found or (latest := max(found))[0] > quiet:
        return None
    return Day(latest[0].date(), latest[1])


def _dates(
    stated: Sequence[Requirement], policy: FilePolicy, source: Source
) -> list[tuple[datetime, str]]:
    """Returns when the oldest release that meets each lower bound came out, earliest first."""

    def first(requirement: Requirement) -> tuple[datetime, str] | None:
        name = key_name(requirement.name)
        if not (floor := _floor(requirement)):
            return None
        releases = group_releases(name, source.files(name) or (), policy)
        dated = (r for r in reversed(releases) if r.version >= floor and r.published)
        release = next(dated, None)
        # A later release stands in for none that is gone, since it may be years later.
        if release and release.published and _series(release.version) == _series(floor):
            return release.published, str(release)
        return None

    with Pool(CONNECTIONS) as pool:
        return sorted(set(filter(None, pool.map(first, stated))))


def _series(version: Version) -> tuple[int, int]:
    return version.major, version.minor


def _floor(requirement: Requirement) -> Version | None:
    bounds = (s.version for s in requirement.specifier if s.operator in (*_EXACT, ">="))
    try:
        return max((Version(Version(b.removesuffix(".*")).public) for b in bounds), default=None)
    except InvalidVersion:
        return None
