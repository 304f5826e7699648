"""The simple repository API, in JSON (PEP 691) and HTML (PEP 503)."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urljoin

from packaging.utils import canonicalize_name

from cudalock.model.metadata import Metadata
from cudalock.model.request import parse_timestamp
from cudalock.urls import filename, local_path

INSTALLED = "installed:"
MAX_ENTRY_LENGTH = 4000
_TOO_LONG = f"an entry is longer than the limit of {MAX_ENTRY_LENGTH} characters"
_MALFORMED = (AttributeError, KeyError, TypeError, OverflowError, RecursionError)
_PACKAGE_FILE = re.compile(r"\.(whl|zip|t?gz|bz2|xz|egg|exe|msi|rpm)$")
ACCEPT = (
    "application/vnd.pypi.simple.v1+json, "
    "application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
)


FileEntry = dict[str, Any]
"""A file as the JSON API gives it, not yet checked."""


@dataclass(frozen=True)
class DistFile:
    """A wheel, an sdist, a project's folder, or a commit of its repository."""

    name: str
    url: str
    sha256: str | None = None
    size: int | None = None
    upload_time: str | None = None
    requires_python: str | None = None
    yanked: str | None = None
    """The reason for which it was yanked, which may be empty, or None if it was not."""
    has_metadata: bool = False
    """Whether the index serves its metadata as a separate file (PEP 658)."""
    index: str | None = None
    is_published: bool = False
    """Whether it is from its publisher's own place, and on no index."""
    is_folder: bool = False
    revision: str | None = None
    """For a repository, what was asked for, which may be empty. Its URL has the commit."""
    metadata_sha256: str | None = None
    is_secret: bool = False
    """Whether its URL lacks a token or a signature."""
    is_fallback: bool = False
    """Whether an earlier index has its project, though not its release."""
    stated: Metadata | None = None
    """The metadata that the user gives in place of its own."""

    @property
    def is_tree(self) -> bool:
        return self.is_folder or self.revision is not None

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl") and not self.is_tree

    @property
    def title(self) -> str:
        """Its name in messages, since an installed package's file name is made up."""
        package = self.url.removeprefix(INSTALLED)
        return f"the installed {package}" if self.is_installed else self.name

    @property
    def is_installed(self) -> bool:
        """Whether it stands for a package on disk, which may be anybody's build."""
        return self.url.startswith(INSTALLED)

    @property
    def uploaded(self) -> datetime | None:
        return upload_moment(self.upload_time)


def upload_moment(text: str | None) -> datetime | None:
    try:
        return parse_timestamp(text or "")
    except ValueError:
        return None


def page_entries(text: str, content_type: str, url: str, index: str | None) -> list[FileEntry]:
    """Raises `ValueError` for a page that is not one of files."""
    try:
        if "json" in content_type:
            page = json.loads(text)
            version = str(page.get("meta", {}).get("api-version", "1.0"))
            if version.partition(".")[0] != "1":
                raise ValueError(f"it uses version {version} of the API")
            entries = list(page["files"])
        else:
            entries = _html_entries(text, url, index)
        # Python refuses to convert a much longer number, which a version could be.
        if any(len(entry["filename"].strip()) > MAX_ENTRY_LENGTH for entry in entries):
            raise ValueError(_TOO_LONG)
    except _MALFORMED as error:
        raise ValueError("its JSON is not a list of files") from error
    return entries


def _html_entries(text: str, url: str, index: str | None) -> list[FileEntry]:
    from pypi_simple import UnsupportedRepoVersionError, parse_links_stream  # Slow to load.

    try:
        links = [_as_entry(link.url, link.attrs) for link in parse_links_stream([text], url)]
    except UnsupportedRepoVersionError as error:
        raise ValueError(str(error)) from error
    has_packages = any(_PACKAGE_FILE.search(entry["filename"]) for entry in links)
    if not (has_packages or local_path(url) or _is_empty_listing(text, url, index, links)):
        raise ValueError("it is not an index page; a login or proxy page may be in the way")
    return links


def _is_empty_listing(text: str, url: str, index: str | None, links: list[FileEntry]) -> bool:
    """Whether a page is like "Links for NAME", so that others, even public ones, are asked."""
    if re.search("<form|<script", text, re.IGNORECASE):
        return False
    if not index:
        return bool(links or re.search("<html|<body", text, re.IGNORECASE))
    project = filename(url.partition("?")[0].rstrip("/"))
    return not links and canonicalize_name(project) in canonicalize_name(text)


def version_text(file: DistFile, project: str) -> str | None:
    """Returns the version in a file's name, or None unless it is that project's wheel or sdist."""
    return version_in(file.name, project)


def version_in(name: str, project: str) -> str | None:
    match = _file_pattern(project, name.endswith(".whl")).fullmatch(name)
    return match[1] if match else None


@cache
def _file_pattern(project: str, wheel: bool) -> re.Pattern[str]:
    # `packaging` takes seven times as long, and a page may list ten thousand files. It reads the
    # names of those that a search reaches.
    # Old sdists keep the dashes of their project's name, so a name cannot be split at one.
    name = "[-_.]+".join(map(re.escape, project.split("-")))
    rest = r"([^-]+)(?:-[^-]+){3,4}\.whl" if wheel else r"(v?\d.*)\.(?:tar\.gz|zip)"
    return re.compile(f"{name}-{rest}", re.IGNORECASE)


def split_hash(url: str) -> tuple[str, str | None]:
    """Returns a URL without its fragment, and the SHA-256 that the fragment gives."""
    bare, _, fragment = url.partition("#")
    match = re.search(r"(?:^|&)sha256=(\w+)", fragment)
    return bare, match[1].lower() if match else None


def link_of(entry: FileEntry, base: str) -> str:
    """Raises `ValueError`."""
    if not isinstance(link := entry.get("url"), str):
        raise ValueError("its JSON is not a list of files")
    # Pages have thousands of links, most are absolute, and urljoin is slow.
    url = link if link.startswith(("https://", "http://")) else urljoin(base, link)
    return url.partition("#")[0]


def checked_digest(text: str | None) -> str | None:
    """Returns a hash in lower case. Raises `ValueError` if it is not safe to write into a lock."""
    if text and not (text.isascii() and text.isalnum()):
        raise ValueError(f"{text[:80]!r} is not a hash")
    return text.lower() if text else None


def dist_file(entry: FileEntry, base: str, index: str | None) -> DistFile:
    """Raises `ValueError`."""
    try:
        yanked, size = entry.get("yanked"), int(entry.get("size") or 0)
        metadata = entry.get("core-metadata") or entry.get("dist-info-metadata")
        metadata_hashes = metadata if isinstance(metadata, dict) else {}
        file = DistFile(
            name=entry["filename"].strip(),
            url=link_of(entry, base),
            sha256=checked_digest((entry.get("hashes") or {}).get("sha256")),
            size=size or None,
            upload_time=(entry.get("upload-time") or "").strip() or None,
            requires_python=(entry.get("requires-python") or "").strip() or None,
            yanked=None if not yanked else "" if yanked is True else str(yanked),
            has_metadata=bool(metadata),
            metadata_sha256=checked_digest(metadata_hashes.get("sha256")),
            index=index,
            is_secret=entry.get("is-secret") is True,
        )
    except _MALFORMED as error:
        raise ValueError("its JSON is not a list of files") from error
    if size < 0:
        raise ValueError("a file's size is negative")
    if len(file.requires_python or "") > MAX_ENTRY_LENGTH:
        raise ValueError(_TOO_LONG)
    return file


def _as_entry(link: str, attributes: Mapping[str, object]) -> FileEntry:
    data = {key.removeprefix("data-"): str(value) for key, value in attributes.items()}
    url, sha256 = split_hash(link.strip())
    metadata = data.get("core-metadata", data.get("dist-info-metadata", "false"))
    algorithm, _, digest = metadata.partition("=")
    return {
        "filename": filename(url),
        "url": url,
        "hashes": {"sha256": sha256},
        "upload-time": data.get("upload-time"),
        "requires-python": data.get("requires-python"),
        "yanked": "yanked" in data and (data["yanked"] or True),
        "core-metadata": metadata != "false" and {algorithm: digest},
    }
