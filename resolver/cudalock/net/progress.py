"""Saying what is being waited for, and how much of a download has come."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cudalock.urls import public_channel

SILENCE = 2.0
"""In seconds."""
_LEAST_STEP = 5_000_000
_STEPS = 20
"""The most times that the progress of downloads of a known size is told."""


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


class Tally:
    """The bytes of several downloads, by any key. It is told only where they take a while."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._lock = report, threading.Lock()
        self._sizes: dict[str, int] = {}
        self._done: dict[str, int] = {}
        self._told, self._since = 0, time.monotonic()

    def expect(self, key: str, size: int) -> None:
        with self._lock:
            is_over = sum(self._done.values()) >= sum(self._sizes.values())
            if is_over and key not in self._sizes:
                self._sizes, self._done, self._told, self._since = {}, {}, 0, time.monotonic()
            self._sizes[key] = size or self._sizes.get(key, 0)

    def advance(self, key: str, done: int | None = None) -> None:
        """With no `done`, the download is whole."""
        with self._lock:
            self._done[key] = self._sizes.get(key, 0) if done is None else done
            if time.monotonic() - self._since < SILENCE:
                return
            now, total = sum(self._done.values()), sum(self._sizes.values())
            if now - self._told > max(total // _STEPS, _LEAST_STEP):
                from rich.filesize import decimal

                self._told, self._since = now, time.monotonic()
                self._report(
                    f"downloaded {decimal(now)}" + f" of {decimal(total)}" * (now <= total)
                )
