"""Connections, with pip's proxies and certificates, shared DNS lookups and a least speed."""

import http.client
import io
import os
import socket
import ssl
import threading
import time
import warnings
from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import certifi
import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, InsecureRequestWarning, NameResolutionError
from urllib3.util.connection import allowed_gai_family

from cudalock import __version__
from cudalock.errors import BadInput
from cudalock.net.cache import Once
from cudalock.net.settings import IndexSettings

SLOWEST = 256
"""The least that a server must send, in bytes a second."""
_found: Once[list[str]] = Once()


class TooSlow(Exception):
    """A server trickles, which never trips a socket's timeout.

    It is no `OSError`, so that it passes through urllib3 and requests as it is.
    """


class Session(requests.Session):
    def __init__(self, settings: IndexSettings, connections: int) -> None:
        super().__init__()
        self.headers["User-Agent"] = f"cudalock/{__version__}"
        self.mount("https://", _TlsAdapter(settings, connections))
        self.mount("http://", _PacedAdapter(pool_maxsize=connections))
        self._proxy = settings.proxy
        self._merged: dict[Hashable, Any] = {}

    def merge_environment_settings(self, url: Any, *_: Any, **__: Any) -> Any:
        """Returns a server's settings, which are kept, since merging takes a third of a request."""
        if (server := urlsplit(url)[:2]) not in self._merged:
            proxies = dict.fromkeys(("http", "https"), self._proxy) if self._proxy else {}
            merge = super().merge_environment_settings
            self._merged[server] = merge(url, proxies, True, None, None)
        return self._merged[server]


class _PacedAdapter(HTTPAdapter):
    """An adapter whose responses raise `TooSlow`, and whose connections share their lookups."""

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if (kind := pool.ConnectionCls).response_class is not _Response:
            # A SOCKS proxy may be the one to look names up.
            is_direct = kind in (HTTPConnection, HTTPSConnection)
            bases = (_SharedLookup, kind) if is_direct else (kind,)
            pool.ConnectionCls = type(kind.__name__, bases, {"response_class": _Response})
        return pool


class _TlsAdapter(_PacedAdapter):
    """Trusts the system's authorities as well as the bundle, as pip does.

    All connections share one context, since loading the authorities costs more than a handshake.
    """

    def __init__(self, settings: IndexSettings, connections: int) -> None:
        super().__init__(pool_maxsize=connections)
        self._settings = settings
        self._contexts: dict[tuple[str, bool], ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> tuple[Any, Any]:
        server, _ = super().build_connection_pool_key_attributes(request, verify, cert)
        names = {server["host"], f"{server['host']}:{server['port'] or 443}"}
        checked = names.isdisjoint(self._settings.trusted_hosts)
        # `verify` is a path when REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE is set.
        bundle = self._settings.cert or (verify if isinstance(verify, str) else certifi.where())
        with self._lock:
            if (bundle, checked) not in self._contexts:
                self._contexts[bundle, checked] = self._context(bundle, checked)
        context = self._contexts[bundle, checked]
        return server, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Does nothing, since the shared context holds what this would load for each connection."""

    def _context(self, bundle: str, checked: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_default_certs()
            context.load_verify_locations(*((None, bundle) if os.path.isdir(bundle) else (bundle,)))
            if self._settings.client_cert:
                context.load_cert_chain(self._settings.client_cert)
        except OSError as error:
            names = " and ".join(filter(None, (bundle, self._settings.client_cert)))
            raise BadInput(f"cannot load the certificates in {names}: {error}") from error
        if not checked:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            warnings.simplefilter("ignore", InsecureRequestWarning)
        return context


class _SharedLookup(HTTPConnection):
    """A connection that shares one DNS lookup with those that open in the same second.

    Of dozens at once a resolver may drop some, and glibc asks again only after five seconds.
    """

    def __init__(self, host: str, *arguments: Any, **options: Any) -> None:
        super().__init__(host, *arguments, **options)
        self._name = host  # `self.host` lacks a final dot, which matters to DNS.
        if isinstance(self, HTTPSConnection) and not self.proxy:
            self.server_hostname = self.host  # The certificate is checked against it.

    def connect(self) -> None:
        if self.proxy and self.proxy.scheme == "https":
            super().connect()  # urllib3 checks such a proxy's certificate against `host` alone.
            return
        name = self._name
        try:
            *others, last = _found.get((name, int(time.monotonic())), lambda: _addresses(name))
        except socket.gaierror as error:
            raise NameResolutionError(self.host, self, error) from error
        for address in others:
            with suppress(ConnectTimeoutError):  # A refusal is a kind of that.
                self._connect_to(address)
                return
        self._connect_to(last)

    def _connect_to(self, address: str) -> None:
        self.host = address
        try:
            super().connect()
        finally:
            self.host = self._name


def _addresses(name: str) -> list[str]:
    found = socket.getaddrinfo(name.strip("[]"), None, allowed_gai_family(), socket.SOCK_STREAM)
    return [
        socket.getnameinfo(each[4], socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
        for each in found
    ]


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_Paced(self.fp.detach(), sock.gettimeout() or 30))


class _Paced(io.RawIOBase):
    """A stream that raises `TooSlow`. It counts the time spent waiting, from the first byte on."""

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
