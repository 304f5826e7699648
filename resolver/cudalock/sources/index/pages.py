"""Fetching the pages of indexes, and keeping them in the cache without their secrets."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from cudalock.errors import NoAnswer
from cudalock.net.cache import Cache
from cudalock.net.http import Http
from cudalock.net.layers import PYPI
from cudalock.net.simple import ACCEPT, DistFile, FileEntry, dist_file, link_of, page_entries
from cudalock.sources.index.listing import Listing, Packed, pack
from cudalock.urls import local_path

if TYPE_CHECKING:
    from requests import Response

MAX_PAGE_BYTES = 128 << 20
MISSING = (404, 410)
MISSING_IN_BUCKET = (403, 404)
"""A bucket, as PyTorch's index is, answers 403 for what it does not have."""


class Pages:
    """The pages of indexes. Methods give None for one that is missing, and raise `NoAnswer`."""

    def __init__(self, http: Http, cache: Cache, *, offline: bool) -> None:
        self._http = http
        self._cache = cache
        self._offline = offline

    def files(
        self,
        url: str,
        index: str | None,
        project: str = "",
        missing: Collection[int] = MISSING,
        *,
        environment: bool = True,
    ) -> Listing | None:
        def packed(text: str, content_type: str, base: str) -> tuple[tuple[str, Packed], bool]:
            with _reading(url):
                entries = page_entries(text, content_type, base, index)
                logins = self._http.logins
                is_open = not (local_path(url) or logins.is_known(url))
                has_secrets = index != PYPI and self._hide_secrets(entries, base, is_open)
                return (logins.adopt(base, is_open=is_open), pack(entries, project)), has_secrets

        def as_file(base: str, entry: FileEntry) -> DistFile:
            with _reading(url):
                return dist_file(entry, base, index)

        if path := local_path(url):
            path = path / "index.html" if path.is_dir() else path
            if not path.exists():
                return None
            page = packed(path.read_text("utf-8", "replace"), "text/html", path.as_uri())[0]
        else:
            kind = "project-pages-2" if project else "link-pages-2"
            page = self._fetch(kind, url, missing, environment, ACCEPT, packed)
        return Listing.unpacking(page[1], partial(as_file, page[0])) if page else None

    def json_text(self, url: str) -> str | None:
        text: str | None = self._fetch(
            "lists", url, (404,), False, "application/json", lambda text, *_: (text, False)
        )
        return text

    def _hide_secrets(self, entries: list[FileEntry], base: str, is_open: bool) -> bool:
        """Makes the entries' links public, and returns whether any had a secret."""
        logins, found = self._http.logins, False
        for entry in entries:
            if logins.is_secret(url := logins.adopt(link_of(entry, base), is_open=is_open)):
                entry["url"], entry["is-secret"], found = url, True, True
        return found

    def _fetch(
        self,
        kind: str,
        url: str,
        missing: Collection[int],
        environment: bool,
        accept: str,
        read: Callable[[str, str, str], tuple[Any, bool]],
    ) -> Any:
        """Returns what `read` makes of a page's text, type and final URL.

        `read` also says whether the page had secrets.
        Online, a cached page is always revalidated, so the cache cannot change an answer.
        """
        cached = self._cache.get(kind, url)
        etag, known = cached or (None, None)
        if cached and self._offline:
            return known

        def consume(response: "Response") -> Any:
            if response.status_code == 304 and cached:
                return known
            body, found, tag = self._http.body(response, MAX_PAGE_BYTES), None, None
            if response.status_code not in missing:
                # Many mirrors send no tag, and hashing a page takes far less than reading it.
                if (own := f'"{sha256(response.url.encode() + body).hexdigest()}"') == etag:
                    return known
                content_type = response.headers.get("Content-Type", "")
                found, has_secrets = read(body.decode(errors="replace"), content_type, response.url)
                # The cache lacks the secrets, so such a page must be sent whole each time.
                tag = None if has_secrets else response.headers.get("ETag", own)
            self._cache.put(kind, url, (tag, found))
            return found

        headers = {"Accept": accept, "Cache-Control": "max-age=0"}
        headers |= {"If-None-Match": etag} if etag else {}
        return self._http.fetch(
            url, consume, headers=headers, expected=missing, environment=environment
        )


@contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise NoAnswer(f"cannot read the index page {url}: {error}") from error
