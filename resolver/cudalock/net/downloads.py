"""Whole files too large for memory, kept in the cache under their hashes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

from cudalock.errors import NoAnswer
from cudalock.files import file_lock
from cudalock.model.libtorch import Download
from cudalock.net.archives import is_whole
from cudalock.net.cache import Cache
from cudalock.net.http import Http
from cudalock.net.progress import Tally
from cudalock.paths import move
from cudalock.urls import filename, local_path

if TYPE_CHECKING:
    from requests import Response

T = TypeVar("T")

_AT_ONCE = 6
_WORTH_REPORTING = 20 << 20
_PLAIN = {"Accept-Encoding": "identity"}


class Downloads:
    """Every method raises `NoAnswer`."""

    def __init__(
        self,
        http: Http,
        cache: Path,
        report: Callable[[str], None],
        *,
        offline: bool,
        carried: Sequence[Path] = (),
    ) -> None:
        """`carried` are folders that may have files under their own names."""
        self._carried = carried
        self.http = http
        self._folder = cache / "downloads"
        self._cache = Cache(cache)
        self._report, self._tally = report, Tally(report)
        self._offline = offline

    def hashed(self, name: str, url: str) -> Download:
        """For a file whose server gives no hash. It is kept, so that installing costs nothing."""
        known = self._cache.get("downloads", url)
        if known and self._offline and not local_path(url):
            return Download.from_table(known["file"])
        # PyTorch has replaced an archive in place, so a hash holds only while these do.
        stamp = None if local_path(url) else self.stamp(url)
        if known and stamp and known["stamp"] == stamp:
            return Download.from_table(known["file"])
        digest, path = self._fetch(name, url, "sha256", None)
        file = Download(name, url, "sha256", digest, path.stat().st_size)
        self._cache.put("downloads", url, {"stamp": stamp, "file": file.to_table()})
        return file

    def keep(self, name: str, url: str) -> str:
        """Download a file into the cache, and return its SHA-256."""
        return self._fetch(name, url, "sha256", None)[0]

    def cached(self, file: Download, elsewhere: Iterable[Path] = ()) -> Path | None:
        """A copy with the right hash: ours, or one of `elsewhere`."""
        beside = (folder / file.name for folder in self._carried)
        for path in (self._folder / file.digest, *beside, *elsewhere):
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with path.open("rb") as copy:
                    if hashlib.file_digest(copy, file.algorithm).hexdigest() == file.digest:
                        return path
        return None

    def path(self, file: Download, elsewhere: Iterable[Path] = ()) -> Path:
        """One that is `cached`, or a new download."""
        if path := self.cached(file, elsewhere):
            return path
        is_small = file.size is not None and file.size < _WORTH_REPORTING
        return self._fetch("" if is_small else file.name, file.url, file.algorithm, file.digest)[1]

    def save(self, file: Download, folder: Path) -> None:
        """Put it there under its name. What the cache did not have is not left in it."""
        target, was_cached = folder / file.name, (self._folder / file.digest).exists()
        if (path := self.path(file, [target])) != target:
            partial = target.with_name(f".partial-{file.name}")
            is_spare = path.parent == self._folder and not was_cached
            try:
                (shutil.move if is_spare else shutil.copyfile)(path, partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def each(self, work: Callable[[Download], T], files: Iterable[Download]) -> list[T]:
        """Several at a time. The first failure abandons the rest, and all later downloads."""
        pool, files = ThreadPoolExecutor(_AT_ONCE), list(files)
        for file in files:
            if not (local_path(file.url) or (self._folder / file.digest).exists()):
                self._tally.expect(file.url, file.size or 0)
        try:
            futures = [pool.submit(work, file) for file in files]
            done, _ = wait(futures, return_when=FIRST_EXCEPTION)
            return [future.result() for future in futures if future in done]
        except BaseException:
            self.http.close()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def copy(self, url: str, sha256: str | None, sink: IO[bytes] | None) -> str:
        """Write a file to `sink` and not to the cache. Its SHA-256 must be the one promised."""
        if sha256 or local_path(url):
            found = self._transfer(url, "sha256", sink)
        else:
            with self._arrived(filename(url), url, "sha256", None) as (found, path):
                if sink:
                    self._transfer(path.as_uri(), "sha256", sink)
        if sha256 and found != sha256:
            raise NoAnswer(f"{url} has SHA-256 {found}, not the promised {sha256}")
        return found

    def stamp(self, url: str, *, environment: bool = True) -> list[str] | None:
        """What changes when the file does. None if its server does not say."""
        names = ("ETag", "Last-Modified", "Content-Length")
        values = self.http.fetch(
            url,
            lambda response: [response.headers.get(name, "") for name in names] * response.ok,
            headers=_PLAIN,
            method="HEAD",
            expected=(405, 501),
            environment=environment,
        )
        return values if any(values[:2]) else None

    def _fetch(self, name: str, url: str, algorithm: str, wanted: str | None) -> tuple[str, Path]:
        if name and not self._offline:
            self._report(f"downloading {name}")
        with self._arrived(name, url, algorithm, wanted) as (found, path):
            move(path, self._folder / found)
            return found, self._folder / found

    @contextmanager
    def _arrived(
        self, name: str, url: str, algorithm: str, wanted: str | None
    ) -> Iterator[tuple[str, Path]]:
        """Its hash, and a file that is named after the URL, so that a killed run's is reused."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder.absolute() / f"partial-{hashlib.sha256(url.encode()).hexdigest()}"
        with file_lock(path.with_suffix(".lock")):
            try:
                with path.open("wb") as sink:
                    found = self._transfer(url, algorithm, sink)
                if wanted not in (None, found):
                    raise NoAnswer(f"{url} has {algorithm} {found}, and the lock has {wanted}")
                if not wanted and not is_whole(name, path):  # Its hash would go into the lock.
                    raise NoAnswer(
                        f"{url} is not a whole archive; it was cut short, or is a login page"
                    )
                yield found, path
            finally:
                path.unlink(missing_ok=True)

    def _transfer(self, url: str, algorithm: str, sink: IO[bytes] | None) -> str:
        def consume(chunks: Iterable[bytes]) -> str:
            digest = hashlib.new(algorithm)
            if sink:
                sink.truncate(sink.seek(0))
            for chunk in chunks:
                digest.update(chunk)
                if sink:
                    sink.write(chunk)
            return digest.hexdigest()

        if not (path := local_path(url)):
            return self.http.fetch(url, lambda r: consume(self._counted(url, r)), headers=_PLAIN)
        if not path.is_file():
            raise NoAnswer(f"there is no file {path}")
        with path.open("rb") as source:
            return consume(iter(lambda: source.read(1 << 20), b""))

    def _counted(self, url: str, response: "Response") -> Iterator[bytes]:
        length, done = response.headers.get("Content-Length", ""), 0
        self._tally.expect(url, int(length) if length.isdecimal() else 0)
        for chunk in self.http.chunks(response):
            self._tally.advance(url, done := done + len(chunk))
            yield chunk
