"""The disk cache, and the sharing of work between threads."""

import hashlib
import marshal
import os
import threading
import zlib
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from cudalock.files import READ_ONLY

T = TypeVar("T")

# Reading compressed JSON took most of a warm run. marshal's format can change with Python.
_LAYOUT = f"v2-{marshal.version}"
_CHECKSUM = 4


class Cache:
    """Plain data by kind and key. A checksum makes a damaged entry a miss."""

    def __init__(self, root: Path) -> None:
        self._root = root / _LAYOUT

    def get(self, kind: str, key: str) -> Any:
        try:
            entry = memoryview(self._path(kind, key).read_bytes())
        except OSError:
            return None
        data = entry[_CHECKSUM:]
        return marshal.loads(data) if data and entry[:_CHECKSUM] == _checksum(data) else None

    def put(self, kind: str, key: str, value: Any) -> None:
        """With few system calls, since each costs a thread its turn."""
        path = self._path(kind, key)
        data = marshal.dumps(value)
        temporary = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_native_id()}")
        try:
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(_checksum(data) + data)
            temporary.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            error.filename = str(path)  # A full disk names no file.
            if error.errno not in READ_ONLY:  # One that is shared or built in is still of use.
                raise

    def _path(self, kind: str, key: str) -> Path:
        return self._root / kind / hashlib.sha256(key.encode()).hexdigest()


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM)


class Once(Generic[T]):
    """Computes each key's value, or its failure, once, in the first thread that asks."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[T]] = {}
        self._values: dict[Hashable, T] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._values:  # A search asks at every step, and a future takes a lock.
            return self._values[key]
        with self._lock:
            first = key not in self._results
            if first:
                self._results[key] = Future()
            result = self._results[key]
        if first:
            try:
                result.set_result(self._values.setdefault(key, compute()))
            except BaseException as error:
                result.set_exception(error)
        return result.result()
