"""Connections, with pip's proxies and certificates."""

import os
import ssl
import threading
import warnings
from collections.abc import Hashable
from typing import Any
from urllib.parse import urlsplit

import certifi
import requests
from urllib3.exceptions import InsecureRequestWarning

from cudalock import __version__
from cudalock.errors import BadInput
from cudalock.net.connections import PacedAdapter
from cudalock.net.settings import IndexSettings


class Session(requests.Session):
    def __init__(self, settings: IndexSettings, connections: int) -> None:
        super().__init__()
        self.headers["User-Agent"] = f"cudalock/{__version__}"
        self.mount("https://", _TlsAdapter(settings, connections))
        self.mount("http://", PacedAdapter(pool_maxsize=connections))
        self._proxy = settings.proxy
        self._merged: dict[Hashable, Any] = {}

    def merge_environment_settings(self, url: Any, *_: Any, **__: Any) -> Any:
        """Once for each server, since it takes a third of a request's time. Bodies stream."""
        if (server := urlsplit(url)[:2]) not in self._merged:
            proxies = dict.fromkeys(("http", "https"), self._proxy) if self._proxy else {}
            merge = super().merge_environment_settings
            self._merged[server] = merge(url, proxies, True, None, None)
        return self._merged[server]


class _TlsAdapter(PacedAdapter):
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
        """The shared context already holds what this would load for each connection."""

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
