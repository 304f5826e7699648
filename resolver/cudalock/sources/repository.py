"""Everything that the solver learns from outside, each thing fetched once."""

import hashlib
import marshal
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self
from urllib.parse import quote

from cudalock.binary.elf import MalformedBinary
from cudalock.binary.members import Archive
from cudalock.errors import BadInput, NoAnswer
from cudalock.facts.wrappers import Newer
from cudalock.files import temporary_folder
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Python
from cudalock.model.libtorch import Download, Libtorch, LibtorchOrigin, Wrapper
from cudalock.model.metadata import (
    BUILT_WITH,
    MAX_METADATA_BYTES,
    BadMetadata,
    Fields,
    Metadata,
    fields,
    wheel_fields,
)
from cudalock.net.archives import DamagedArchive, OpenWheels
from cudalock.net.cache import Cache, Once
from cudalock.net.documents import Documents
from cudalock.net.downloads import Downloads
from cudalock.net.http import CONNECTIONS, Http
from cudalock.net.progress import Waits
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile, split_hash
from cudalock.sources.build.tool_dates import BuildDate, dated_first
from cudalock.sources.build.torch_projects import OwnTorch, built_with
from cudalock.sources.git import Git
from cudalock.sources.index.file_hosts import FileHosts
from cudalock.sources.index.indexes import Indexes
from cudalock.sources.index.listing import Listing
from cudalock.sources.index.pages import Pages
from cudalock.sources.uv import Uv
from cudalock.urls import GitUrl, check_file_url, filename, local_path

if TYPE_CHECKING:
    from requests import Response

    from cudalock.sources.conda.channels import Channels


class Repository:
    """The indexes and other sources of packages, behind the cache.

    Methods block, may be called from any thread, and raise `NoAnswer` if a fetch fails.
    """

    own_torch: OwnTorch | None = None

    def __init__(
        self, settings: IndexSettings, cache: Path, report: Callable[[str], None] = lambda _: None
    ) -> None:
        self.settings = settings
        self._cache_folder = cache
        self._cache = Cache(cache)
        self._once: Once[Any] = Once()
        self._pool = ThreadPoolExecutor(CONNECTIONS)
        self._waits = Waits(report)
        self.report: Callable[[str], None] = self._waits.report
        self.http = Http(settings, self._waits)
        self._wheels = OpenWheels(self.http)
        self._grown: dict[str, dict[str, bytes]] = {}
        """The small readings of each file that has new ones, by its key in the cache."""
        pages = Pages(self.http, self._cache, offline=settings.offline)
        hosts = FileHosts(settings, self.http, self._cache)
        self.indexes = Indexes(settings, pages, hosts, self.sha256)
        self.downloads = Downloads(self.http, cache, self.report, offline=settings.offline)
        self._documents = Documents(self.http, self._cache, offline=settings.offline)
        self.git = Git(cache, self.report, offline=settings.offline)
        self._failures: dict[LibtorchOrigin, str] = {}

    def __enter__(self) -> Self:
        self._waits.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._waits.close()
        self.http.close()
        self._pool.shutdown(wait=False, cancel_futures=True)
        if "channels" in vars(self):
            self.channels.close()
        self._wheels.close()
        for key, parts in self._grown.copy().items():
            self._cache.put("parts", key, parts.copy())

    def speculate(self, work: Callable[[], object]) -> None:
        """Do in the background what may be needed soon. A failure surfaces only if it is."""
        if not self.settings.offline:
            with suppress(RuntimeError):  # The pool has shut down.
                self._pool.submit(work)

    def files(self, name: str) -> Listing | None:
        return self.indexes.files(name)

    @cached_property
    def channels(self) -> "Channels":
        from cudalock.sources.conda.channels import Channels

        return Channels(self.settings, self._cache_folder, self.indexes.homes)

    def closed(self) -> dict[LibtorchOrigin, str]:
        """Returns why each closed source of libtorch is of no use. A wheel's is PyTorch's index."""
        reasons = dict(self._failures)
        off = "" if self.settings.torch_index else "PyTorch's index is off (CUDALOCK_TORCH_INDEX)"
        if reason := off or self.indexes.torch_index_failures.get(TORCH):
            reasons[LibtorchOrigin.WHEEL] = reason
        if off:
            reasons[LibtorchOrigin.ARCHIVE] = off
        if not self.settings.nuget_index:
            reasons[LibtorchOrigin.NUGET] = f"NuGet is off ({self.settings.why_off('nuget')})"
        return reasons

    def newer_wrappers(self, ecosystem: str) -> Newer:
        """Returns a registry's releases that the data lacks, or if it fails the reason."""
        from cudalock.sources.registries import common, lookup  # Few requests have a wrapper.

        def zipped(url: str, read: Callable[[Archive], Any]) -> Any:
            def compute() -> Any:
                with self._wheels.open(file) as archive:
                    return read(archive)

            return self.remember("wrapper-packages", file := DistFile(filename(url), url), compute)

        client = common.Client(self._documents, self.downloads, zipped)
        ask = partial(lookup.newer_releases, ecosystem, self.settings, client)
        found: Newer = self._once.get(("registry", ecosystem), ask)
        return found

    def libtorch_files(self, libtorch: Libtorch) -> tuple[Download, ...]:
        """Returns the files of a libtorch with their hashes. A failure closes that source."""
        from cudalock.sources.registries.nuget import NuGet

        try:
            if libtorch.origin is LibtorchOrigin.NUGET:
                feed = NuGet(self.settings.nuget_index or "", self._documents, self.downloads)
                return feed.parts(*libtorch.package.split("/"))
            base = self.settings.libtorch_url
            name = libtorch.package.rpartition("/")[2]
            return (self.downloads.hashed(name, f"{base}/{quote(libtorch.package)}"),)
        except NoAnswer as error:
            self._failures[libtorch.origin] = str(error)
            raise

    def julia_trees(self, wrappers: Sequence[Wrapper]) -> list[Wrapper]:
        from cudalock.sources.registries import julia

        if not (server := self.settings.julia_server):
            raise NoAnswer(
                "Julia's packages cannot be locked: its server is off (JULIA_PKG_SERVER)"
            )
        return julia.with_tree_hashes(wrappers, server, self._documents, self.downloads)

    def open(self, file: DistFile) -> AbstractContextManager[Archive]:
        """Opens a wheel, or an sdist with its files shown as a wheel would have them."""
        return self._wheels.open(file) if file.is_wheel else self._open_sdist(file)

    @contextmanager
    def _open_sdist(self, file: DistFile) -> Iterator[Archive]:
        from cudalock.sources.build.sdists import Unpacked

        with temporary_folder("sdist") as scratch:
            yield Unpacked(self.unpacked(file, Path(scratch)))

    def direct_file(
        self, url: str, commits: Mapping[tuple[str, str], str], day_end: datetime | None
    ) -> DistFile:
        """Returns what a requirement's URL names. Raises `BadInput`.

        `commits` are those to keep. Any other repository with no revision is taken at `day_end`.
        """
        if url.startswith("git+"):
            place = GitUrl.parse(url)
            key = self.git.adopt(place.repository), place.revision
            find = partial(self.git.commit, *key, day_end)
            commit = commits.get(key) or self._once.get((*key, day_end), find)
            exact = GitUrl(key[0], commit, place.subdirectory)
            return DistFile(filename(key[0]), str(exact), revision=place.revision)
        link, sha256 = split_hash(check_file_url(url))
        bare = self.http.logins.adopt(link)
        if (path := local_path(bare)) and path.is_dir():
            return DistFile(path.resolve().name, path.resolve().as_uri(), is_folder=True)
        return DistFile(filename(bare), bare, sha256, is_secret=self.http.logins.is_secret(bare))

    def metadata(self, file: DistFile, python: Python, day_end: datetime | None = None) -> Metadata:
        """Returns a file's metadata.

        Raises `BadMetadata` or `BuildFailed`. `day_end` dates a folder or a repository.
        """
        if file.stated:
            return file.stated if file.is_wheel else self._with_tools(file.stated, file)

        def read() -> Fields:
            if file.is_wheel:
                return wheel_fields(self._wheel_metadata(file))
            return fields(self._sdist_metadata(file, python, BuildDate.of(file, day_end)))

        kind = "metadata-2" if file.is_wheel else f"sdist-metadata-3-{python.series}"

        def load() -> Metadata:
            return Metadata.of(self.remember(kind, file, read))

        metadata: Metadata = self._once.get((f"parsed {kind}", file.url), load)
        return metadata

    def sha256(self, file: DistFile) -> str:
        """Returns the hash that the index gives, or where there is none that of a download."""
        if file.is_tree or (file.sha256 and not local_path(file.url)):
            return file.sha256 or ""

        def compute() -> str:
            if file.is_secret and not file.index:  # `install` may have no other way to get it.
                return self.downloads.keep(file.name, file.url)
            self.report(f"hashing {file.name}")
            return self._download(file, None)

        return str(self.remember("hashes", file, compute))

    def size(self, file: DistFile) -> int | None:
        """Returns a file's size. It is only for display, so any failure gives None."""

        def ask() -> int | None:
            if path := local_path(file.url):
                return path.stat().st_size
            length = self.http.fetch(
                file.url,
                lambda r: r.headers.get("Content-Length", ""),
                method="HEAD",
                environment=False,
            )
            return int(length) if length.isdecimal() else None

        try:
            return 0 if file.is_tree else file.size or self.remember("sizes", file, ask)
        except NoAnswer:
            return None

    def remember(
        self,
        kind: str,
        file: DistFile,
        compute: Callable[[], Any],
        *,
        costly: bool = False,
        part: str = "",
    ) -> Any:
        """Returns what `compute` gives, cached by the file's hash.

        A file with none is trusted offline, or if its server says that it is the same.
        A `costly` result is worth hashing such a file for. Other parts of a file are many and
        small, so they share an entry, which is written on exit.
        """

        def computed() -> Any:
            try:
                with self._waits.on(f"reading {file.name}"):
                    return compute()
            except (DamagedArchive, MalformedBinary) as error:
                # It may be the mirror's copy that is damaged, so this must not change the answer.
                failure = BadInput if local_path(file.url) else NoAnswer
                raise failure(f"cannot read {local_path(file.url) or file.url}: {error}") from error

        def load() -> Any:
            sha256 = self.sha256(file) if costly else file.sha256
            key = _cache_key(file, sha256, part)
            local = local_path(file.url) is not None
            is_fixed = costly or (not local and (sha256 or file.is_tree or self.settings.offline))
            stamp = None if is_fixed or local else self._stamp(file)
            if is_fixed or (stamp and self._cache.get(f"{kind}-stamps", key) == stamp):
                cached = self._cache.get(kind, key)
                if cached is not None:
                    return cached
            value = computed()
            if costly or not local:
                self._cache.put(kind, key, value)
            if not (is_fixed or local):
                self._cache.put(f"{kind}-stamps", key, stamp)
            return value

        if costly or not part:
            return self._once.get((kind, file.url, part), load)
        parts, own = self.remember("parts", file, dict), f"{kind} {part}"
        if own not in parts:
            parts[own] = marshal.dumps(computed())
            if not local_path(file.url):
                self._grown[_cache_key(file, file.sha256)] = parts
        return marshal.loads(parts[own])

    def _stamp(self, file: DistFile) -> list[str] | None:
        def ask() -> list[str] | None:
            try:
                return self.downloads.stamp(file.url, environment=False)
            except NoAnswer:  # A signed link may be good for GET alone.
                return None

        stamp: list[str] | None = self._once.get(("stamp", file.url), ask)
        return stamp

    def _wheel_metadata(self, file: DistFile) -> bytes:
        def consume(response: "Response") -> bytes | None:
            return self.http.body(response, MAX_METADATA_BYTES) if response.ok else None

        # Mirrors copy the promise of a metadata file without copying the file, or all of it.
        if file.has_metadata and not local_path(file.url):
            bare, mark, query = file.url.partition("?")
            url = f"{bare}.metadata{mark}{query}"
            data = self.http.fetch(url, consume, expected=(403, 404))
            if data and file.metadata_sha256 in (None, hashlib.sha256(data).hexdigest()):
                return data
        with self._wheels.open(file) as wheel:
            names = [n for n in wheel.names() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
            if len(names) != 1:
                raise BadMetadata(f"it has {len(names)} METADATA files instead of one")
            with wheel.open(names[0]) as member:
                return member.read(MAX_METADATA_BYTES + 1)

    def _with_tools(self, stated: Metadata, file: DistFile) -> Metadata:
        """Add what only a source's files show: what it is compiled with."""

        def read() -> list[str]:
            with temporary_folder("sdist") as scratch:
                return sorted(built_with(self.unpacked(file, Path(scratch))))

        tools = frozenset(self.remember("build-tools-2", file, read))
        requires = (*stated.requires, *{TORCH} & tools)
        return replace(stated, requires=requires, built_with=tools)

    def _sdist_metadata(self, file: DistFile, python: Python, date: BuildDate | None) -> str:
        from cudalock.sources.build import backends, sdists

        with temporary_folder("sdist") as scratch:
            project = self.unpacked(file, Path(scratch))
            tools = built_with(project)
            # To ask the backend of a torch extension would take a torch, and maturin's Rust.
            text = sdists.static_metadata(project) or (tools and sdists.published_metadata(project))
            if not text:
                self.report(f"building {file.name} to learn its dependencies")
                uv, torch = Uv(self.settings), TORCH in tools and (self.own_torch or True)
                build = partial(backends.built_metadata, project, file.name, python, uv, torch)
                text = dated_first(date, build)
        added = [f"{BUILT_WITH}: {tool}" for tool in sorted(tools)]
        added += [f"Requires-Dist: {TORCH}"] if TORCH in tools else []
        return "\n".join([text.rstrip("\r\n"), *added, ""])

    def unpacked(self, file: DistFile, scratch: Path) -> Path:
        """Returns the project's folder, for anything but a wheel. Raises `BadMetadata`."""
        from cudalock.sources.build import sdists

        if file.is_folder and (path := local_path(file.url)):
            return path
        if file.is_tree:
            place = GitUrl.parse(file.url)
            self.git.copy(place.repository, place.revision, scratch / "source")
            return scratch / "source" / place.subdirectory
        with (scratch / "archive").open("wb") as sink:
            self._download(file, sink)
        return sdists.unpack(scratch / "archive", scratch / "source")

    def _download(self, file: DistFile, sink: IO[bytes] | None) -> str:
        """Return the file's hash, which must be the one promised."""
        return self.downloads.copy(file.url, file.sha256, sink)


def _cache_key(file: DistFile, sha256: str | None, part: str = "") -> str:
    return f"{file.name} {sha256 or file.url} {part}".rstrip()
