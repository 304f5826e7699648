"""The time whose setuptools, Cython and other tools a source is first built with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self, TypeVar

from cudalock.errors import BuildFailed
from cudalock.model.host import Python
from cudalock.model.request import NO_CUTOFF, Cutoffs
from cudalock.net.simple import DistFile
from cudalock.sources.uv import UvFailed

_T = TypeVar("_T")
_RECENT = timedelta(days=365)
# An earlier setuptools meets `setup_requires` with easy_install where pip is absent, and tries to
# build the newest NumPy. Compare setuptools/installer.py in 51.1.1 and 52.0.0, of January 2021.
_OLDEST = datetime(2021, 2, 1, tzinfo=UTC)
# setuptools has had editable builds since 64.0.0, of August 2022:
# https://setuptools.pypa.io/en/latest/userguide/development_mode.html
_OLDEST_FOR_TREES = datetime(2022, 9, 1, tzinfo=UTC)


@dataclass(frozen=True)
class BuildDate:
    moment: datetime
    spares_numpy: bool = False
    """Whether NumPy is exempt, because the result must load beside a given release of it."""

    @classmethod
    def of(cls, source: DistFile, day_end: datetime | None) -> Self | None:
        """Returns None for a source that is recent or has no date, which gets today's tools."""
        if source.is_tree:
            return cls(max(day_end, _OLDEST_FOR_TREES)) if day_end else None
        uploaded = source.uploaded
        return cls(uploaded) if uploaded and uploaded < datetime.now(UTC) - _RECENT else None

    def cutoffs(self, python: Python) -> Cutoffs:
        """Returns the limit for tools of this date, or for later ones that know the Python."""
        # Python 3.9 came in October 2020, and another each year (https://peps.python.org/pep-0602/).
        # The tools have until the end of that year to catch up.
        known = datetime(python.minor + 2012, 1, 1, tzinfo=UTC)
        spared = (("numpy", NO_CUTOFF),) if self.spares_numpy else ()
        return Cutoffs(max(self.moment, known, _OLDEST), own=spared)

    def flags(self, python: Python) -> list[str]:
        """Returns those cutoffs as uv's flags."""
        cutoffs = self.cutoffs(python)
        assert cutoffs.moment
        own = (f"--exclude-newer-package={name}={text}" for name, text in cutoffs.own)
        return [f"--exclude-newer={cutoffs.moment.isoformat()}", *own]


def dated_first(date: BuildDate | None, build: Callable[[BuildDate | None], _T]) -> _T:
    """Builds with the tools of that date, and with today's if those fail or cannot be had."""
    if date:
        with suppress(BuildFailed, UvFailed):
            return build(date)
    return build(None)
