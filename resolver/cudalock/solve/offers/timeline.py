"""The time that each package's release should be of, and the order that this gives its releases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

from cudalock.facts.current import oldest_that_works
from cudalock.facts.torch import family
from cudalock.model.day import FAR_BACK
from cudalock.model.request import Request
from cudalock.solve.offers.offer import Offer

Distance = tuple[bool, bool, timedelta]
_UNDATED: Distance = (True, True, timedelta.max)


class Timeline:
    """A package with no moment is of today, and its newest release comes first."""

    def __init__(self, request: Request, releases: Callable[[str], Sequence[Offer]]) -> None:
        self._releases, self._upgraded = releases, request.earlier.upgraded
        self._default: datetime | None = request.moment
        self._stated = {} if request.earlier.is_dropped else dict(request.preferred)
        self._own: Mapping[str, datetime | None] = {}
        self._dates = cache(self._dates_of)
        # A search that backtracks sorts again and again.
        self._distance, self._sorted = cache(self._distance_of), lru_cache(256)(self._by_distance)

    def set(self, default: datetime | None, own: Mapping[str, datetime | None]) -> None:
        self._default, self._own = default, own

    def preferred_moment(self, name: str) -> datetime | None:
        """Returns the moment that was set for it, before any exception."""
        return self._stated_moment(name) or self._own.get(name, self._default)

    def _stated_moment(self, name: str) -> datetime | None:
        """A version that the project names says more about its package than the project's day."""
        version = self._stated.get(name)
        return self._dates(name).get(version.public) if version else None

    def moment(self, name: str) -> datetime | None:
        if not (moment := self.preferred_moment(name)) or name in self._upgraded:
            return None
        if not (floors := oldest_that_works(name)):
            return moment
        dates = self._dates(name)
        working = (dates.get(r.version.public) for r in self._releases(name) if r.version in floors)
        first = min(filter(None, working), default=None)
        return first and max(moment, first)

    def published(self, release: Offer) -> datetime | None:
        """Returns when a release came out.

        PyTorch's index gives no dates, but PyPI has a build of each of its releases.
        """
        return release.published or self._dates(release.name).get(release.version.public)

    def ordered(self, name: str, releases: Iterable[Offer]) -> Iterable[Offer]:
        """Takes releases newest first. Returns the one that was current, and then the nearest."""
        if not (moment := self.moment(name)) or not self._dates(name):
            return releases
        return self._sorted(tuple(releases), moment)

    def _by_distance(self, releases: tuple[Offer, ...], moment: datetime) -> tuple[Offer, ...]:
        current = self._current(releases, moment)
        return tuple(sorted(releases, key=lambda each: self._distance(each, current, moment)))

    def had_come_out(self, release: Offer, by: str = "") -> bool:
        """Returns whether it was there at its package's moment, or at that of package `by`."""
        moment, published = self.preferred_moment(by or release.name), self.published(release)
        return bool(moment) and (
            release.direct or bool(moment and published and published <= moment)
        )

    def no_further(self, release: Offer) -> list[Offer]:
        """Returns it and the releases that come before it, or none for a package of today."""
        if not (self.moment(release.name) and self.published(release)):
            return []
        ordered = list(self.ordered(release.name, self._releases(release.name)))
        alike = (n for n, r in enumerate(ordered, 1) if r.version.public == release.version.public)
        return ordered[: max(alike, default=0)]

    def current(self, name: str, releases: Iterable[Offer]) -> Offer | None:
        """Returns the newest that had come out by its moment, and has a file for the host."""
        return self._current(releases, moment) if (moment := self.moment(name)) else None

    def _current(self, releases: Iterable[Offer], moment: datetime) -> Offer | None:
        final = (release for release in releases if not release.version.is_prerelease)
        dated = (r for r in final if (published := self.published(r)) and published <= moment)
        return next((r for r in dated if not (r.on_request or r.verdict.causes)), None)

    def _distance_of(self, release: Offer, current: Offer | None, moment: datetime) -> Distance:
        """Returns a sort key. An ancient release comes last: it may fit only by declaring less.

        torchvision 0.2 takes any torch, so where torch has to move on, its family goes with it.
        """
        if not (published := self.published(release)):
            return _UNDATED
        if current and release.version.public == current.version.public:
            return False, False, timedelta()
        then = (current and self.published(current)) or datetime.min.replace(tzinfo=UTC)
        is_ancient = then - published > (timedelta() if release.name in family() else FAR_BACK)
        return True, is_ancient, abs(published - moment)

    def _dates_of(self, name: str) -> dict[str, datetime]:
        return {r.version.public: r.published for r in self._releases(name) if r.published}
