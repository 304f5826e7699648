"""Small documents from a server, which `--offline` takes from the cache."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from cudalock.errors import NoAnswer
from cudalock.net.cache import Cache
from cudalock.net.http import Http

if TYPE_CHECKING:
    from requests import Response

MAX_DOCUMENT_BYTES = 16 << 20


class Documents:
    def __init__(self, http: Http, cache: Cache, *, offline: bool) -> None:
        self._http = http
        self._cache = cache
        self._offline = offline
        self._texts: dict[str, str] = {}

    def adopt(self, url: str) -> str:
        """A link in a document, without the credentials that some servers put there."""
        # It is a registry's address for everybody, and `install` could not ask for it again.
        return self._http.logins.adopt(url, is_open=True)

    def text(self, url: str, missing: Collection[int] = ()) -> str:
        """Empty for a status in `missing`. Raises `NoAnswer`."""
        if url not in self._texts:
            self._texts[url] = self._fetch(url, missing)
        return self._texts[url]

    def _fetch(self, url: str, missing: Collection[int]) -> str:
        if self._offline and (cached := self._cache.get("documents", url)) is not None:
            return str(cached)

        def consume(response: "Response") -> str:
            body = self._http.body(response, MAX_DOCUMENT_BYTES) if response.ok else b""
            if response.ok and not body:
                raise NoAnswer(f"{url} sent nothing")
            return body.decode("utf-8-sig", errors="replace")

        text = self._http.fetch(url, consume, expected=missing, environment=False)
        self._cache.put("documents", url, text)
        return text
