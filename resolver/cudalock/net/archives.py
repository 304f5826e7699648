"""Reading archives within limits, and parts of one on a server without downloading the rest."""

import bz2
import gzip
import hashlib
import io
import re
import sys
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from cudalock.errors import NoAnswer
from cudalock.net.http import Http
from cudalock.net.simple import DistFile
from cudalock.urls import local_path

if TYPE_CHECKING:
    from requests import Response

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python is older, and cannot extract safely (PEP 706).
    from backports import tarfile

MAX_ENTRIES = 500_000
MAX_UNPACKED_BYTES = 32 << 30
MAX_HEADER_BYTES = 1 << 20
MAX_DEPTH = 100
# What zipfile raises, besides its own error, for a damaged name, offset, flag or member.
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError)
TAR_DAMAGE = tarfile.TarError

# Builders put `.dist-info` last, so for most wheels this one request has the directory and the
# metadata. It is also the least that any later request asks for.
_BLOCK = 128 << 10
_LONGEST_BLOCK = 2 << 20
# The fixed part of a zip member's header, and room for its name and extra field.
_HEADER_ROOM = 1024
_MAX_IDLE, _MOST_KEPT = 150, 20 << 20
"""How many wheels are kept open, and the most bytes that one of them may have spooled."""


class DamagedArchive(Exception):
    """The file arrived whole, and is not a valid archive or is over a limit."""


def check_limits(entries: int, size: int, name: str = "") -> None:
    """Raises `DamagedArchive` if the totals so far, or the next entry's name, are over a limit."""
    if name.count("/") + name.count("\\") > MAX_DEPTH:  # Making or removing it would recurse.
        raise DamagedArchive(f"it has folders deeper than the limit of {MAX_DEPTH}")
    if entries > MAX_ENTRIES:
        raise DamagedArchive(f"it has more than the limit of {MAX_ENTRIES} entries")
    if size > MAX_UNPACKED_BYTES:
        raise DamagedArchive(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


def check_zipped(entries: Sequence[zipfile.ZipInfo]) -> None:
    """Raises `DamagedArchive`."""
    size = 0
    for count, entry in enumerate(entries, 1):
        check_limits(count, size := size + entry.file_size, entry.filename)
        # zipfile inflates these into memory without a bound. uv does not install them either.
        if entry.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise DamagedArchive(f"its {entry.filename} is compressed with bzip2 or LZMA")


def is_whole(name: str, path: Path) -> bool:
    """Whether a file starts and ends as the kind of archive that its name says."""
    if name.endswith((".whl", ".zip", ".nupkg", ".conda")):
        return zipfile.is_zipfile(path)
    if not name.endswith((".gz", ".bz2")):
        return True
    with (gzip.GzipFile if name.endswith(".gz") else bz2.BZ2File)(path) as stream:
        try:
            return stream.seek(MAX_UNPACKED_BYTES) > 0
        except (OSError, EOFError, zlib.error):
            return False


class _TarEntry(tarfile.TarInfo):
    """An entry with a bound on long names and extended headers, which tarfile reads whole."""

    def _proc_member(self, archive: object) -> Any:
        if self.type in b"LKxgX" and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise DamagedArchive(f"a header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def extract_tar(path: Path, destination: Path, check_size: Callable[[int], None]) -> None:
    """Unpacks a tar file, giving `check_size` each running total. Raises `DamagedArchive`."""
    size = 0
    try:
        with tarfile.open(path, tarinfo=_TarEntry) as archive:
            for count, entry in enumerate(archive, 1):
                check_size(size := size + entry.size)
                check_limits(count, size, entry.name)
                archive.extract(entry, destination, filter="data")
    except (tarfile.TarError, ValueError) as error:  # The filter's, for a path on another drive.
        raise DamagedArchive(str(error)) from error


def tar_files(stream: Any) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yields the plain files of a tar stream, in one pass. Raises `DamagedArchive`."""
    size = 0
    try:
        with tarfile.open(None, "r|*", stream, 1 << 16, tarinfo=_TarEntry) as archive:
            for count, entry in enumerate(archive, 1):
                check_limits(count, size := size + entry.size, entry.name)
                if entry.isfile() and (file := archive.extractfile(entry)):
                    yield entry, file
    except (tarfile.TarError, RecursionError) as error:  # Each header may lead to another.
        raise DamagedArchive(f"it is not a readable tar file: {error}") from error


class RemoteFile(io.RawIOBase):
    """A file on a server, fetched on demand. Its pieces lie end to end in a temporary file.

    A server that ignores ranges sends everything in answer to the first request.
    """

    def __init__(self, http: Http, file: DistFile, spool: IO[bytes]) -> None:
        self._http = http
        self._url, self._sha256, size = file.url, file.sha256, file.size
        self._spool = spool
        self._held: dict[tuple[int, int], int] = {}
        """For each span that has been fetched, its place in the spool."""
        self._position, self._size = 0, size or 0
        if size is not None:
            self._fetch(f"{size - _BLOCK}-" if size > _BLOCK else None)
        elif not self._fetch(f"-{_BLOCK}"):
            # Some servers have ranges but not the kind that counts from the end.
            self._fetch(f"0-{_BLOCK - 1}")

    @property
    def fetched(self) -> int:
        return sum(end - start for start, end in self._held)

    def ensure(self, start: int, end: int) -> None:
        """Fetch what is missing of a span, in one request."""
        end = min(end, self._size)
        for held_start, held_end in sorted(self._held):
            if held_start <= start < held_end:
                start = held_end
        if start >= end:
            return
        # A reader that keeps coming back is after many small members, and each request costs.
        ahead = min(_BLOCK << len(self._held) // 2, _LONGEST_BLOCK)
        end = min(max(end, start + ahead), self._size)
        for held_start, held_end in sorted(self._held, reverse=True):
            if held_start < end <= held_end:
                end = held_start
        self._fetch(f"{start}-{end - 1}")
        if not any(low <= start and end <= high for low, high in self._held):
            raise NoAnswer(f"{self._url} answered a range request with other bytes")

    def _fetch(self, span: str | None) -> bool:
        """Fetches a range or all. Returns False if one that counts from the end is refused."""

        def consume(response: "Response") -> bool:
            if response.status_code >= 400:
                return False
            partial = re.match(
                r"bytes (\d{1,12})-\d+/(\d{1,12})$", response.headers.get("Content-Range", "")
            )
            if response.status_code == 206 and not partial:
                raise NoAnswer(f"{self._url} sent part of the file without saying which")
            start, digest = int(partial[1]) if partial else 0, hashlib.sha256()
            place = self._spool.seek(0, io.SEEK_END)
            for chunk in self._http.chunks(response):
                self._spool.write(chunk)
                digest.update(chunk)
            end = start + self._spool.tell() - place
            size = int(partial[2]) if partial else end
            # What is read here is cached under the promised hash, which a part cannot show.
            if self._size not in (0, size):
                raise NoAnswer(f"{self._url} has {size} bytes, not the promised {self._size}")
            if end - start == size and self._sha256 not in (None, found := digest.hexdigest()):
                raise NoAnswer(f"{self._url} has SHA-256 {found}, not the promised {self._sha256}")
            self._held[start, end] = place
            self._size = size
            return True

        headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={span}"} if span else {})}
        refusals = (400, 405, 416, 501) if span and span.startswith("-") else ()
        return self._http.fetch(self._url, consume, headers=headers, expected=refusals)

    def read(self, size: int = -1, /) -> bytes:
        end = self._size if size < 0 else min(self._position + size, self._size)
        self.ensure(self._position, end)
        pieces = []
        for (low, high), place in sorted(self._held.items()):
            if low <= self._position < min(high, end):
                self._spool.seek(place + self._position - low)
                pieces.append(self._spool.read(min(high, end) - self._position))
                self._position = min(high, end)
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class ZipArchive:
    def __init__(self, stream: IO[bytes] | RemoteFile) -> None:
        self._stream = stream
        self._zip = zipfile.ZipFile(stream)
        check_zipped(self._zip.infolist())

    @property
    def fetched(self) -> int:
        return self._stream.fetched if isinstance(self._stream, RemoteFile) else 0

    def names(self) -> list[str]:
        return self._zip.namelist()

    def size(self, name: str) -> int:
        return self._zip.getinfo(name).file_size

    def open(self, name: str) -> IO[bytes]:
        if isinstance(self._stream, RemoteFile):
            info = self._zip.getinfo(name)
            start = info.header_offset
            self._stream.ensure(start, start + _HEADER_ROOM + info.compress_size)
        return self._zip.open(name)


@contextmanager
def open_file(http: Http, file: DistFile) -> Iterator[IO[bytes] | RemoteFile]:
    path = local_path(file.url)
    with path.open("rb") if path else tempfile.SpooledTemporaryFile(_BLOCK) as stream:
        yield stream if path else RemoteFile(http, file, stream)


@contextmanager
def open_wheel(http: Http, file: DistFile) -> Iterator[ZipArchive]:
    """Raises `DamagedArchive`, also for a member found damaged inside the block."""
    with open_file(http, file) as stream:
        try:
            yield ZipArchive(stream)
        except ZIP_DAMAGE as error:
            kind = "wheel" if file.is_wheel else "package"
            raise DamagedArchive(f"it is not a readable {kind}: {error}") from error


class OpenWheels:
    """Keeps the last wheels open, so that their next reader need not fetch the same parts."""

    def __init__(self, http: Http) -> None:
        self._http, self._lock = http, threading.Lock()
        self._idle: dict[str, tuple[ExitStack, ZipArchive]] = {}

    @contextmanager
    def open(self, file: DistFile) -> Iterator[ZipArchive]:
        """Lends a wheel to one reader at a time. Raises what `open_wheel` does."""
        with self._lock:
            stack, archive = self._idle.pop(file.url, None) or (ExitStack(), None)
        with stack:
            archive = archive or stack.enter_context(open_wheel(self._http, file))
            yield archive
            with self._lock:
                if 0 < archive.fetched < _MOST_KEPT and file.url not in self._idle:
                    self._idle[file.url] = stack.pop_all(), archive
        self.close(leaving=_MAX_IDLE)

    def close(self, leaving: int = 0) -> None:
        with self._lock:
            while len(self._idle) > leaving:
                self._idle.pop(next(iter(self._idle)))[0].close()
