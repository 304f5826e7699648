"""HTTP with the user's credentials, and bounded retries.

requests is slow to load, so that waits for the first fetch, which an offline run never makes.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from cudalock.errors import CudalockError, NoAnswer, NotCached
from cudalock.net.cache import Once
from cudalock.net.progress import Waits
from cudalock.net.settings import IndexSettings
from cudalock.urls import public_anywhere

if TYPE_CHECKING:
    from requests import Response, Session

T = TypeVar("T")

CONNECTIONS = 32
MAX_DOWNLOAD_BYTES = 16 << 30
_CONNECT_TIMEOUT = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class Http:
    """An HTTP client that is safe to share between threads."""

    def __init__(self, settings: IndexSettings, waits: Waits | None = None) -> None:
        self._settings = settings
        self._waits = waits or Waits(print)  # It says nothing until it is started.
        self.logins = settings.logins
        self._closed = threading.Event()
        self._session: Once[Session] = Once()

    def fetch(
        self,
        url: str,
        consume: Callable[["Response"], T],
        *,
        headers: Mapping[str, str] | None = None,
        expected: Collection[int] = (),
        method: str = "GET",
        environment: bool = True,
    ) -> T:
        """Pass a successful or `expected` response to `consume`. Raises `NoAnswer`.

        `consume` is called again if the body breaks off, so it must be able to start over.
        """
        if self._settings.offline:
            raise NotCached(url)
        import requests

        from cudalock.net.connections import TooSlow

        retries = self._settings.retries if environment else min(self._settings.retries, 1)
        for attempt in range(retries + 1):
            pause = _FIRST_PAUSE * 2**attempt
            try:
                with (
                    self._waits.on(f"waiting for {url}"),
                    self._send(method, url, headers) as response,
                ):
                    if response.status_code < 400 or response.status_code in expected:
                        return consume(response)
                    failure = _refusal(url, response)
                    if response.status_code not in _PASSING_FAULTS:
                        break
                    if (asked := response.headers.get("Retry-After", "")).isdecimal():
                        pause = int(asked)
            except requests.exceptions.SSLError as error:
                failure = NoAnswer(f"cannot reach {_redirected(url, error)}: {_innermost(error)}")
                if "certificate" in str(failure).lower():  # Any other handshake may yet succeed.
                    hint = "for a private certificate authority, set PIP_CERT to its bundle"
                    raise NoAnswer(str(failure), hints=[hint]) from error
            except TooSlow as error:  # Another try would take as long.
                raise NoAnswer(f"cannot fetch {url}: {error}") from error
            except (requests.RequestException, ConnectionError) as error:
                failure = NoAnswer(f"cannot reach {_redirected(url, error)}: {_innermost(error)}")
            if attempt == retries or self._closed.wait(min(pause, _LONGEST_PAUSE)):
                break
        raise failure

    def chunks(self, response: "Response", limit: int | None = None) -> Iterator[bytes]:
        size, limit = 0, limit or MAX_DOWNLOAD_BYTES
        for chunk in response.iter_content(1 << 18):
            if (size := size + len(chunk)) > limit:
                url = public_anywhere(response.url)
                raise NoAnswer(f"{url} is larger than the limit of {limit >> 20} MiB")
            if self._closed.is_set():
                raise NoAnswer("the download was abandoned")
            yield chunk

    def body(self, response: "Response", limit: int) -> bytes:
        body = b"".join(self.chunks(response, limit))
        # With neither header, a server that dies looks like one that has finished. Half of a page
        # of links is a page of fewer links, whereas other formats no longer parse.
        is_unframed = not any(
            h in response.headers for h in ("Content-Length", "Transfer-Encoding")
        )
        if is_unframed and b"<html" in body[:1024].lower() and b"</html" not in body.lower():
            raise ConnectionError("the page breaks off")
        return body

    def close(self) -> None:
        """Stop retrying and downloading, so that fetches made on a guess do not delay the exit."""
        self._closed.set()

    def _send(self, method: str, url: str, headers: Mapping[str, str] | None) -> "Response":
        from requests.auth import HTTPBasicAuth
        from requests.exceptions import InvalidURL

        from cudalock.net.connections import Session

        session = self._session.get(None, lambda: Session(self._settings, CONNECTIONS * 2))
        timeout = self._settings.timeout
        try:
            login = self.logins.user(url)
            return session.request(
                method,
                self.logins.real(url),
                headers=headers,
                # As uv and git send them. requests would fail on what Latin-1 lacks.
                auth=login and HTTPBasicAuth(*(part.encode() for part in login)),
                timeout=(min(timeout, _CONNECT_TIMEOUT), timeout),
            )
        except ValueError as error:  # A server's link or redirect is not a URL.
            raise InvalidURL(error) from error


def _refusal(url: str, response: "Response") -> NoAnswer:
    hints = []
    if response.status_code in (401, 403):
        hints.append(
            "give the index's user and password in its URL or in ~/.netrc, or have `keyring` on "
            "PATH and give --keyring-provider subprocess"
        )
    status = f"{response.status_code} {response.reason}"
    return NoAnswer(f"{_redirected(url, response)} answered {status}", hints=hints)


def _redirected(url: str, outcome: object) -> str:
    """Returns the URL, with the host that failed if a redirect led to another."""
    with suppress(AttributeError, ValueError):
        host = urlsplit(outcome.request.url).hostname  # type: ignore[attr-defined]
        if host != urlsplit(url).hostname:
            return f"{url} (redirected to {host})"
    return url


def _innermost(error: BaseException) -> str:
    """Returns an error's first cause, which requests wraps in three layers of detail."""
    while (inner := error.__cause__ or error.__context__) and not isinstance(inner, CudalockError):
        error = inner  # One of ours is only what was being handled at the time.
    return public_anywhere(getattr(error, "strerror", None) or str(error))
