"""One DNS lookup for connections that open together.

Of dozens at once a resolver may drop some, and glibc asks again only after five seconds.
"""

import socket
import time
from contextlib import suppress

from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, NameResolutionError
from urllib3.util.connection import allowed_gai_family

from cudalock.net.cache import Once

_found: Once[list[str]] = Once()


def sharing_lookups(kind: type[HTTPConnection]) -> type[HTTPConnection]:
    """A SOCKS connection is left as it is, since its proxy may be the one to look names up."""
    is_direct = kind._new_conn is HTTPConnection._new_conn
    return type(kind.__name__, (kind,), {"_new_conn": _connect}) if is_direct else kind


def _connect(self: HTTPConnection) -> socket.socket:
    name = self._dns_host
    try:
        *others, last = _found.get((name, int(time.monotonic())), lambda: _addresses(name))
    except socket.gaierror as error:
        raise NameResolutionError(self.host, self, error) from error
    try:
        for address in others:
            self._dns_host = address
            with suppress(ConnectTimeoutError):  # A refusal is a kind of that.
                return HTTPConnection._new_conn(self)
        self._dns_host = last
        return HTTPConnection._new_conn(self)
    finally:
        self._dns_host = name  # The certificate is checked against it.


def _addresses(name: str) -> list[str]:
    found = socket.getaddrinfo(name.strip("[]"), None, allowed_gai_family(), socket.SOCK_STREAM)
    return [
        socket.getnameinfo(each[4], socket.NI_NUMERICHOST | socket.NI_NUMERICSERV)[0]
        for each in found
    ]
