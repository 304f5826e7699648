"""A project's day: the time whose releases its code was written against."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from datetime import date as Date
from typing import Self

TODAY = "today"
FAR_BACK = timedelta(days=365)
"""A release this much older than the day's comes last: it may fit only by declaring less."""


@dataclass(frozen=True)
class Day:
    """It orders the candidates, and never rules one out."""

    date: Date | None = None
    """None for today, whenever that is, which asks for the newest releases."""
    evidence: str = field(default="", compare=False)
    """How it was found, as a phrase. Empty if it was given, or comes from the lock."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`."""
        if (text := text.strip().lower()) == TODAY:
            return cls()
        try:
            day = Date.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{text!r} is neither a date such as 2023-06-30, nor today") from None
        return cls(min(day, Date.max - timedelta(days=1)))

    @property
    def end(self) -> datetime | None:
        """The first moment after it, in UTC."""
        return datetime.combine(self.date, time(), UTC) + timedelta(days=1) if self.date else None

    def __str__(self) -> str:
        return str(self.date or TODAY)
