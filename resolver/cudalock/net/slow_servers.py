"""Giving up on a server that sends too slowly, which never trips a socket's timeout."""

import http.client
import io
import socket
import time
from typing import Any

from requests.adapters import HTTPAdapter

from cudalock.net.dns import sharing_lookups

SLOWEST = 256
"""In bytes a second."""


class TooSlow(Exception):
    """It is no `OSError`, so that it passes through urllib3 and requests as it is."""


class PacedAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if (kind := pool.ConnectionCls).response_class is not _Response:
            pool.ConnectionCls = type(
                kind.__name__, (sharing_lookups(kind),), {"response_class": _Response}
            )
        return pool


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_Paced(self.fp.detach(), sock.gettimeout() or 30))


class _Paced(io.RawIOBase):
    """Only the time spent waiting counts, and that from the first byte on."""

    def __init__(self, stream: Any, period: float) -> None:
        self._stream = stream
        self._period = period
        self._waited: float | None = None
        self._received = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._waited is not None and self._waited > self._period:
            if self._received < SLOWEST * self._waited:
                raise TooSlow(
                    f"the server is too slow: {self._received} bytes in {self._waited:.0f} seconds"
                )
            self._waited, self._received = 0, 0
        start = time.monotonic()
        count: int = self._stream.readinto(buffer)
        self._waited = 0 if self._waited is None else self._waited + time.monotonic() - start
        self._received += count
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()
