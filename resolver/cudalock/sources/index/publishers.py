"""Listing the wheels that a package's publisher keeps outside any index."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import InvalidVersion, Version

from cudalock.errors import NoAnswer
from cudalock.facts import torch
from cudalock.facts.publishers import Publisher, label_of, publishers
from cudalock.net.cache import Once
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.net.simple import DistFile, checked_digest, version_text
from cudalock.urls import without_credentials

_GITHUB = "https://api.github.com/repos"
_RELEASES_PER_PAGE = 100
_MAX_PAGES = 5
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


class Publishers:
    def __init__(
        self,
        mirror: str,
        json_text: Callable[[str], str | None],
        links: Callable[[str], list[DistFile]],
    ) -> None:
        """A mirror has `https://HOST/PATH` at `HOST/PATH`. `json_text` gives None for no page."""
        self._mirror = mirror
        self._json_text = json_text
        self._links = links
        self._listings: Once[list[DistFile]] = Once()

    def files(self, name: str, indexed: Sequence[DistFile]) -> list[DistFile]:
        """`indexed` are the package's files on the index. Raises `NoAnswer`."""
        publisher = publishers()[name]
        lister = self._of_github if publisher.layout == "github" else self._of_pages
        released: dict[str | None, DistFile] = {}
        for file in sorted(indexed, key=lambda file: file.upload_time or "~"):
            released.setdefault(version_text(file, name), file)
        found = {}
        for file in self._listings.get(publisher.place, lambda: list(lister(publisher))):
            if version := _labelled_version(file, name):
                own = released.get(version.public, file)
                found[file.name] = replace(
                    file,
                    url=self._mirrored(file.url),
                    upload_time=file.upload_time or own.upload_time,
                    yanked=own.yanked,
                    is_published=True,
                )
        return list(found.values())

    def _mirrored(self, url: str) -> str:
        is_there = not self._mirror or url.startswith(f"{self._mirror}/")
        return url if is_there else f"{self._mirror}/{url.partition('://')[2]}"

    def _of_github(self, publisher: Publisher) -> Iterator[DistFile]:
        """https://docs.github.com/en/rest/releases/releases#list-releases"""
        base = self._mirrored(f"{_GITHUB}/{publisher.place}/releases")
        for page in range(1, _MAX_PAGES + 1):
            if (
                text := self._json_text(f"{base}?per_page={_RELEASES_PER_PAGE}&page={page}")
            ) is None:
                raise NoAnswer(f"there is no {base}")
            try:
                if not isinstance(releases := json.loads(text), list):
                    raise TypeError
                yield from (_asset(asset) for release in releases for asset in release["assets"])
            except _MALFORMED as error:
                raise NoAnswer(f"{base} is not a list of releases") from error
            if len(releases) < _RELEASES_PER_PAGE:
                return

    def _of_pages(self, publisher: Publisher) -> Iterator[DistFile]:
        urls = [
            self._mirrored(publisher.place.format(torch=series, variant=variant))
            for series, variant in torch.series_and_variants()
        ]
        # The first alone, so that a server that is down is asked once.
        pages = [self._links(urls[0])]
        with Pool(CONNECTIONS) as pool:
            pages += pool.map(self._links, urls[1:])
        if not any(pages):
            raise NoAnswer(f"there is no page such as {urls[-1]}")
        for url, page in zip(urls, pages, strict=True):
            if page and not any(file.is_wheel for file in page):
                raise NoAnswer(f"{url} lists no wheels; a login or proxy page may be in the way")
        return (file for page in pages for file in page)


def _asset(asset: dict[str, Any]) -> DistFile:
    # GitHub has no digest for a file that was uploaded before it began to keep them.
    algorithm, _, digest = (asset.get("digest") or "").partition(":")
    return DistFile(
        str(asset["name"]),
        without_credentials(asset["browser_download_url"]),
        checked_digest(digest) if algorithm == "sha256" else None,
        int(asset["size"]),
        (asset.get("created_at") or "").strip() or None,
    )


def _labelled_version(file: DistFile, name: str) -> Version | None:
    if not (file.is_wheel and file.url.startswith(("https://", "http://"))):
        return None
    try:
        version = Version(version_text(file, name) or "")
    except InvalidVersion:
        return None
    return version if label_of(name, version) else None
