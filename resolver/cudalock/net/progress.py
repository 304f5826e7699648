"""Saying what is being waited for, whenever nothing has been said for a while."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cudalock.urls import public_channel

SILENCE = 2.0
"""In seconds."""


class Waits:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._going: dict[object, str] = {}
        self._said = ""
        self._since = time.monotonic()
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def report(self, text: str) -> None:
        self._said, self._since = text, time.monotonic()
        self._report(text)

    @contextmanager
    def on(self, text: str) -> Iterator[None]:
        self._going[key := object()] = text
        try:
            yield
        finally:
            del self._going[key]

    def _watch(self) -> None:
        while not self._closed.wait(SILENCE / 4):
            oldest = next(iter(self._going.copy().values()), self._said)
            if oldest != self._said and time.monotonic() - self._since >= SILENCE:
                self.report(public_channel(oldest))
                self._said = oldest
