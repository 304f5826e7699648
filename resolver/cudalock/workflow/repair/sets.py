"""Sets of releases near the one that failed the user's command, each solved for the host."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from packaging.version import Version

from cudalock.lock.earlier import earlier_pins, locked_versions
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import OBSERVED, Cause
from cudalock.model.conda import SUBDIRS, as_pep440
from cudalock.model.day import Day
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import CONDA, is_conda, is_foreign
from cudalock.model.host import Python
from cudalock.model.problems.installed import FailedTest
from cudalock.model.request import Observation, Request
from cudalock.solve.catalog import Catalog
from cudalock.solve.offers.releases import Release
from cudalock.sources.repository import Repository
from cudalock.validate.command import Failure
from cudalock.workflow.inputs.target import on_python
from cudalock.workflow.job import Job
from cudalock.workflow.repair.blame import as_stored
from cudalock.workflow.repair.trial import solution_for
from cudalock.workflow.solving import Solved

_TIME_LIMIT = 90
"""The seconds after which a set that is still unsolved is passed over."""


@dataclass(frozen=True)
class Hold:
    """A package that is kept at another release, or added, to get past a failure."""

    name: str
    version: Version | None
    """None if it is added."""
    failure: Failure
    broken: Version | None = None
    """The nearest release that is known to fail so."""
    is_read: bool = False
    """Whether reading has found its release, so that a nearer one is unlikely to do."""
    is_settled: bool = False
    """Whether none can."""

    @property
    def cause(self) -> Cause:
        failure = self.failure
        problem = FailedTest(failure.code, failure.place, failure.kind, bool(self.broken))
        release = (self.name, str(self.broken)) if self.broken else ("", "")
        return Cause(as_stored(problem), *release, OBSERVED, failure.said)


Holds = Mapping[str, Hold]


def versions_in(lock: Lock) -> dict[str, Version]:
    """Returns the public versions of its wheels, sdists and conda packages."""
    own = locked_versions(lock).items()
    parsed = (
        (name, as_pep440(text)) for name, text in own if is_conda(name) or not is_foreign(name)
    )
    return {name: Version(version.public) for name, version in parsed if version}


class Sets:
    def __init__(self, first: Solved, repository: Repository) -> None:
        self.first, self.repository = first, repository
        self.catalog = Catalog(first.request, first.job.host, repository)
        self.versions = versions_in(first.lock)
        self.releases = cache(self._releases)

    def published(self, name: str, version: Version) -> datetime | None:
        release = self.releases(name).get(version)
        return self.catalog.timeline.published(release) if release else None

    def between(self, name: str, start: Version, end: Version) -> list[Version]:
        """Returns the releases from one to the other, both included."""
        low, high = sorted((start, end))
        listed = self._of_channel(name) if is_conda(name) else self.releases(name)
        inside = (version for version in listed if low < version < high)
        return sorted({low, high, *inside}, reverse=start > end)

    def holding(self, holds: Holds) -> Solved | None:
        """Returns the set with those holds, in which as little else has moved as can."""
        versions = {name: hold.version for name, hold in holds.items() if hold.version}
        return self._solved(holds, earlier=self._pins(versions))

    def preferring(self, versions: Mapping[str, Version], holds: Holds) -> Solved | None:
        """Returns the set that is nearest to those versions, and has nothing to compile."""
        nearest = {name: self._nearest(name, version) for name, version in versions.items()}
        return self._solved(holds, earlier=self._pins(nearest))

    def of_day(self, day: Day, holds: Holds) -> Solved | None:
        return self._solved(holds, day=day, earlier=Earlier(is_dropped=not day.date))

    def of_day_on(self, day: Day, python: Python, holds: Holds) -> Solved | None:
        return self._on(python, Earlier(), holds, day)

    def on(self, python: Python, holds: Holds) -> "Sets | None":
        """Returns the sets on another Python, if the request can be met there."""
        job = self.first.job
        first = self._on(python, job.earlier(job.inputs.settings.upgrade), holds)
        return Sets(first, self.repository) if first else None

    def _on(
        self, python: Python, earlier: Earlier, holds: Holds, day: Day | None = None
    ) -> Solved | None:
        inputs, host = on_python(self.first.job.inputs, self.first.job.host, python)
        job = replace(self.first.job, inputs=inputs, host=host)
        # What was seen of releases holds for one Python, and what was missing for any.
        request = self.restated(self.first, holds).request
        missed = tuple(seen for seen in request.observed if not seen.versions)
        return self._for(job, replace(request, observed=missed, earlier=earlier), day)

    def _for(self, job: Job, request: Request, day: Day | None) -> Solved | None:
        """The lock's own day stays, whichever the releases are of."""
        dated, deadline = replace(request, day=day or request.day), time.monotonic() + _TIME_LIMIT
        found = solution_for(dated, job.host, self.repository, deadline)
        return Solved(found, self.first.is_new, job, request) if found else None

    def restated(self, solved: Solved, holds: Holds) -> Solved:
        """Returns the same releases, for the reasons that those holds give."""
        seen = (*self.first.request.observed, *map(self._observation, holds.values()))
        return replace(solved, request=replace(solved.request, observed=seen))

    def _solved(self, holds: Holds, *, earlier: Earlier, day: Day | None = None) -> Solved | None:
        request = replace(self.restated(self.first, holds).request, earlier=earlier)
        return self._for(self.first.job, request, day)

    def _observation(self, hold: Hold) -> Observation:
        name, version = hold.name, hold.version
        if not version:
            return Observation(hold.cause, name, None)
        own = self.versions.get(name, version)
        listed = [] if is_conda(name) else [each.version for each in self.catalog.releases(name)]
        if version > own:
            out = [each for each in (own, *listed) if Version(each.public) < version]
        else:  # conda's releases are not listed, and a post-release stands for the next.
            after = listed or [Version(f"{version.base_version}.post1")]
            out = [each for each in (own, *after) if Version(each.public) > version]
        return Observation(hold.cause, name, (min(out).public, str(max(out))))

    def _pins(self, versions: Mapping[str, Version]) -> Earlier:
        pins = earlier_pins(self.first.lock)
        moved = {n: v for n, v in versions.items() if v != self.versions.get(n)}
        conda = {n.removeprefix(CONDA): str(v) for n, v in moved.items() if is_conda(n)}
        return replace(
            pins,
            versions={**pins.versions, **{n: v for n, v in moved.items() if not is_conda(n)}},
            conda={**pins.conda, **conda},
            any_variant=any(own.local for n, own in pins.versions.items() if n in moved),
        )

    def _nearest(self, name: str, version: Version) -> Version:
        own = self.versions.get(name, version)
        if is_conda(name):
            return version
        return next((v for v in self.between(name, version, own) if v in self.releases(name)), own)

    def _of_channel(self, name: str) -> Iterator[Version]:
        """Yields a conda package's final releases, less those built only for other Pythons."""
        lock = self.first.lock
        for own in (each for each in lock.conda if CONDA + each.name == name):
            place = [own.channel], SUBDIRS[lock.platform], own.name
            for record in self.repository.channels.records(*place):
                abis = [each for each in record.depends if each.startswith("python_abi ")]
                version = as_pep440(str(record.version))
                is_final = version and not version.is_prerelease
                if version and is_final and all(f" {lock.python.series}." in abi for abi in abis):
                    yield version

    def _releases(self, name: str) -> dict[Version, Release]:
        """Returns the final releases that install here without compiling, newest first."""
        found: dict[Version, Release] = {}
        for each in () if is_conda(name) else self.catalog.with_files(name):
            is_odd = each.version.is_prerelease or each.on_request or each.direct
            if not (is_odd or each.verdict.causes or each.must_compile):
                found.setdefault(Version(each.version.public), each)
        return found
