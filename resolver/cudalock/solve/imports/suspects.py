"""Which releases are worth reading: those that a solution has out of their time.

A provider that was current when its consumer was released is what the consumer was tested with.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice

from packaging.version import Version

from cudalock.facts.current import is_only_data
from cudalock.facts.torch import family
from cudalock.model.causes import Why
from cudalock.model.ecosystems import TORCH, TRITON
from cudalock.pysource.uses import UseKind
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.misses import MissFinder, Usage
from cudalock.solve.imports.reader import Reader, is_plain, is_readable, series_of
from cudalock.solve.need import Key, Need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution

# Within this, a package's newest release would have been mended, short of a new major version.
_APART = timedelta(days=180)
# The torch family's own imports are few, and nearly every request has it.
_FAMILY_APART = timedelta(days=730)
# Python 3.12 came out in October 2023. Until then any venv had setuptools, so few declared it.
_SETUPTOOLS_WAS_GIVEN = datetime(2024, 1, 1, tzinfo=UTC)
_FEW_MODULES = 40
_FLOOR = re.compile(r"^[^;]*?[>~=]= *(\d+(?:\.\d+)*)")


class Suspects:
    def __init__(
        self, catalog: Catalog, reader: Reader, judge: MissFinder, solution: Solution
    ) -> None:
        self._catalog, self._reader, self._judge, self._solution = catalog, reader, judge, solution
        self._declared: dict[Offer, list[Need]] = {}
        for need in (need for needs in solution.needs.values() for need in needs):
            if need.by and need.why is Why.DECLARED and need.on.name != need.by.name:
                self._declared.setdefault(need.by, []).append(need)
        self.includes = cache(self._includes)
        self.is_in_time = cache(self._is_in_time)

    def declared(self, release: Offer | None, name: str = "") -> list[Need]:
        needs = self._declared.get(release, []) if release else []
        return [need for need in needs if name in ("", need.on.name)]

    def _includes(self, release: Release) -> bool:
        if not is_readable(release) or release.file.is_installed:
            return False
        if self._reader.is_allowed(release.name):
            return False
        if self._may_miss_triton(release):
            return True
        if self._catalog.is_of_a_day:
            return self._is_pinned_apart(release) or not all(
                map(self.is_in_time, self._below(release))
            )
        is_asked, is_family = release.name in self._catalog.requested, release.name in family()
        if not (moment := self._reader.published(release)):
            has_choice = (self._has_choice(need.on.name) for need in self.declared(release))
            return not is_family and (is_asked or any(has_choice))
        is_pure = release.sample.name.endswith("-any.whl") or not release.sample.is_wheel
        if is_pure and moment < _SETUPTOOLS_WAS_GIVEN:
            return True
        for other, needs in self._partners(release, is_pure):
            if not is_pure and self._is_within_floor(other, release, moment):
                continue
            if self._has_moved(other, needs, moment, patience := self._patience(release)):
                is_recent = patience and moment < (other.published or moment) < moment + _APART * 2
                if not is_recent or self._may_miss(release, other, needs):
                    return True
        return False

    def _is_within_floor(self, other: Offer, release: Release, moment: datetime) -> bool:
        """Whether a partner is an older release, which a lower bound says that it supports.

        Those who build wheels for many Pythons keep such bounds true. Many others do not.
        """
        texts = self._catalog.metadata(release).for_users.get(other.name, [])
        floors = [Version(floor) for text in texts for floor in _FLOOR.findall(text)[:1]]
        is_older = (self._reader.published(other) or moment) < moment
        return is_older and bool(floors) and other.version >= min(floors)

    def _may_miss_triton(self, release: Release) -> bool:
        """On Linux torch brings it, so few declare it. On Windows nothing does."""
        catalog, present = self._catalog, self._solution.releases
        is_asked = release.name in catalog.requested and release.name not in family()
        if not (is_asked and TORCH in present and catalog.gpu.use_gpu):
            return False
        return catalog.ported(TRITON) not in (TRITON, *present)

    def _is_in_time(self, release: Offer) -> bool:
        """Whether a release is the one that the project's author would have been given."""
        catalog, name = self._catalog, release.name
        if not isinstance(release, Release) or release.direct or is_only_data(name):
            return True
        if not catalog.timeline.had_come_out(release):  # A client's moment may be a later one.
            return False
        # An old pin was tried with the releases of when it was written, which may be long before.
        day, published = catalog.request.moment, self._reader.published(release)
        is_recent = bool(day and published and day - published < _APART)
        needs = (need for need in self._solution.needs[Key(name)] if not need.preference)
        bounds = [need for need in needs if is_recent or (need.by and not need.by.direct)]
        current = catalog.timeline.current(name, catalog.named(name, bounds))
        return bool(current and current.version.public == release.version.public)

    def _is_pinned_apart(self, release: Release) -> bool:
        """Whether the user pins one of its dependencies to a major version from years after it."""
        moment = self._reader.published(release)
        for need in self.declared(release) if moment and not release.direct else ():
            other, needs = self._solution.releases[need.on.name], self._solution.needs[need.on]
            tested = self._reader.of_then(other.name, moment, need)
            if (
                tested
                and _major(tested) != _major(other)
                and any(not n.by and n.is_exact for n in needs)
            ):
                later = self._reader.published(other)
                if moment and later and later - moment > _FAMILY_APART:
                    return True
        return False

    def _below(self, release: Release) -> Iterator[Offer]:
        """Yields the release, all that it depends on, and what it has only in an extra."""
        releases, graph = self._solution.releases, self._solution.dependency_names
        optional = self._catalog.metadata(release).mentioned & releases.keys()
        names = [release.name] if release.name == TORCH else [release.name, *sorted(optional)]
        for name in names:  # torch has been tried with all that it declares.
            names += () if name == TORCH else sorted(graph[name].difference(names))
        return (releases[name] for name in names)

    def _patience(self, release: Release) -> timedelta:
        if release.name in family():
            return _FAMILY_APART
        newest = self._newest(release.name, [])
        return timedelta() if newest and newest.version > release.version else _APART

    def _may_miss(self, release: Release, other: Offer, needs: list[Need]) -> bool:
        """Whether a release may miss something in another, by the few modules that name that."""
        tested = self._reader.of_then(other.name, self._reader.published(release), *needs)
        if not (tested and is_readable(other) and other.sample.is_wheel) or other.name == TORCH:
            return True
        code, tops = self._reader.code(release), self._reader.code(other).tops
        # It may import what the other no longer brings.
        lost = set(self._reader.required(tested)) - self._solution.releases.keys()
        words = {word for name in lost for word in (*name.split("-"), name.replace("-", "_"))}
        if words and code.naming(words):
            return True
        if len(naming := code.naming(tops)) > _FEW_MODULES:
            return True
        uses = {use: "" for module in naming for use in code.every_use(module) if use.top in tops}
        misses = self._judge.misses(Usage(release, frozenset(), uses, tested, other), other)
        return bool(misses) or any(use.kind is UseKind.VERSION for use in uses)

    def _partners(self, release: Release, is_pure: bool) -> Iterator[tuple[Offer, list[Need]]]:
        """Yields the packages that a release uses, as chosen and at their newest, with its needs.

        The newest counts too, so that a lock which has mended a fault is read and stays so.
        """
        optional = {*self._catalog.metadata(release).for_users, *["numpy"] * (not is_pure)}
        for name in sorted(optional.union(need.on.name for need in self.declared(release))):
            if name != release.name and (chosen := self._solution.releases.get(name)):
                needs = self.declared(release, name)
                yield chosen, needs
                if needs and (newest := self._newest(name, needs)):
                    yield newest, needs

    def _has_moved(
        self, other: Offer, needs: list[Need], moment: datetime, apart: timedelta
    ) -> bool:
        if not (published := self._reader.published(other)):
            return False
        if published <= moment and other is self._newest(other.name, needs):
            return False  # The newest that this Python has is tested with, however old.
        tested = self._reader.of_then(other.name, moment, *needs)
        if not tested or series_of(tested) == series_of(other):
            return False
        is_far = abs(published - moment) > apart
        return is_far or (apart <= _APART and _major(tested) != _major(other))

    def _newest(self, name: str, needs: list[Need]) -> Release | None:
        plain = filter(is_plain, self._catalog.named(name, needs))
        return next((each for each in plain if not each.verdict.causes), None)

    def _has_choice(self, name: str) -> bool:
        return bool(list(islice(self._catalog.releases(name), 1, 2)))


def _major(release: Offer) -> int | None:
    """Returns a release's major version, or None where versions are dates."""
    return release.version.major if release.version.major < 20 else None
