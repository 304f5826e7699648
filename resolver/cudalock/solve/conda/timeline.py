"""The order that a project's day gives the records of each conda package."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache

from cudalock.facts.current import oldest_that_works
from cudalock.model.conda import as_pep440
from cudalock.model.day import FAR_BACK
from cudalock.model.ecosystems import CONDA
from cudalock.model.host import Python
from cudalock.model.request import Request
from cudalock.solve.conda.judge import Judge, python_of
from cudalock.sources.conda.channels import Record, Tiers
from cudalock.sources.conda.records import name_of, published

_UNDATED = datetime.min.replace(tzinfo=UTC)
_STEP = timedelta(days=183)
_MAX_STEPS = 16
_OF_THE_DAY, _DISCOURAGED, _ALMOST, _LATER = range(4)


class CondaTimeline:
    """A package with no moment is of today, and its newest release comes first.

    Otherwise the records that the author could have had come first, in conda's own order. Later
    builds of the day's release follow, and then later records, half a year at a time.
    """

    def __init__(
        self, request: Request, python: Python, judge: Judge, named: Callable[[str], list[Record]]
    ) -> None:
        """`python` is the one that was usual that day. `named` gives what the request allows."""
        self._request, self._python, self._judge, self._named = request, python, judge, named
        since = request.now - request.moment if request.moment else timedelta()
        self._last = _LATER + min(max(since // _STEP, 0), _MAX_STEPS) + 1
        self.moment = cache(self._moment)
        self.current = cache(self._current)
        self._releases = cache(self._releases_of)

    @property
    def tiers(self) -> Tiers | None:
        return Tiers(self._last + 1, self._tier, _ALMOST) if self._request.moment else None

    def prefers(self, record: Record, other: Record) -> bool:
        """Returns whether the first is strictly the better of two records of one package."""
        if not self.moment(name_of(record)):
            return bool(record.version > other.version)
        own, theirs = self._distance(record), self._distance(other)
        return own < theirs or (own == theirs and record.version > other.version)

    def had_come_out(self, record: Record) -> bool:
        moment = self.moment(name_of(record))
        return bool(moment and self._released(record) < moment)

    def _moment(self, name: str) -> datetime | None:
        if not (moment := self._request.moment) or CONDA + name in self._request.earlier.upgraded:
            return None
        if not (floors := oldest_that_works(name)):
            return moment
        dates = self._releases(name).items()
        working = (date for (_, text), date in dates if (v := as_pep440(text)) and v in floors)
        first = min(working, default=None)
        return first and max(moment, first + timedelta(days=1))

    def _current(self, name: str, channel: str) -> Record | None:
        """Returns a record of the channel's newest release that had come out by then."""
        own = (r for r in self._named(name) if r.channel == channel and not r.version.is_dev)
        then = (r for r in own if self.had_come_out(r) and not self._is_early(r))
        return max(then, key=lambda record: record.version, default=None)

    def _tier(self, record: Record) -> int:
        in_time = _DISCOURAGED if record.track_features else _OF_THE_DAY
        if not (moment := self.moment(name := name_of(record))):
            return in_time
        if self._judge.is_doubtful(record):  # Only a download of minutes would rule it out.
            return self._last
        date, current = published(record) or _UNDATED, self.current(name, record.channel)
        if date >= moment:
            is_rebuilt = current and current.version == record.version
            return _ALMOST if is_rebuilt else min(_LATER + (date - moment) // _STEP, self._last - 1)
        # An ancient build would fit merely because it declares less.
        if current and self._released(current) - date > FAR_BACK:
            return self._last
        return _ALMOST if self._is_early(record) else in_time

    def _distance(self, record: Record) -> tuple[int, datetime]:
        """Returns a sort key: the tier, and among later releases the earliest date."""
        tier = self._tier(record)
        return tier, self._released(record) if _LATER <= tier < self._last else _UNDATED

    def _is_early(self, record: Record) -> bool:
        """Returns whether it is a Python that projects had not yet taken up."""
        own = python_of(record) if name_of(record) == "python" else None
        return bool(own and own.minor > self._python.minor)

    def _released(self, record: Record) -> datetime:
        own = published(record) or _UNDATED
        return self._releases(name_of(record)).get((record.channel, str(record.version)), own)

    def _releases_of(self, name: str) -> dict[tuple[str, str], datetime]:
        """Returns the date of each version's first build, by channel and version."""
        dates = [((r.channel, str(r.version)), published(r) or _UNDATED) for r in self._named(name)]
        return dict(sorted(dates, key=lambda pair: pair[1], reverse=True))
