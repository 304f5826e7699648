"""Reading the files that users write, and writing files whole or not at all."""

import errno
import json
import os
import re
import shutil
import sys
import tomllib
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import platformdirs

from cudalock.errors import BadInput
from cudalock.paths import move, remove_tree

MAX_TOML_BYTES = 16 << 20
MAX_PASTE_BYTES = 4 << 20
MAX_KEY_PARTS = 100
READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
UNWRITABLE_CACHE = (
    "set CUDALOCK_CACHE_DIR, and UV_CACHE_DIR if you use it, to a folder you can write"
)
# tomllib takes time and memory by the square of a key's parts.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}"""
)
_PRETENDED: ContextVar[Mapping[Path, bytes] | None] = ContextVar("pretended", default=None)


def cache_dir() -> Path:
    chosen = os.environ.get("CUDALOCK_CACHE_DIR")
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("cudalock")
    )


def file_lock(path: Path, *, wait: bool = True) -> AbstractContextManager[object]:
    """Between processes. Without `wait`, entering one that is held raises `OSError`."""
    from filelock import FileLock  # It is slow to import, and most runs never get here.

    return FileLock(path, blocking=wait)


def temporary_folder(purpose: str) -> AbstractContextManager[str]:
    """It is left behind if it cannot be removed, as on Windows while a child still works in it."""
    from tempfile import TemporaryDirectory

    return TemporaryDirectory(prefix=f"cudalock-{purpose}-", ignore_cleanup_errors=True)


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """Beside the cache, so that uv can link gigabytes into it instead of copying them.

    It is locked while in use, so those that killed runs left can be told apart, and are removed.
    """
    root = cache_dir() / "scratch"
    root.mkdir(parents=True, exist_ok=True)
    for name in {path.stem for path in root.iterdir()}:
        with suppress(OSError), file_lock(root / f"{name}.lock", wait=False):
            _remove_scratch(root / name)
    folder = root / f"{prefix}{uuid.uuid4().hex[:12]}"
    with file_lock(folder.with_suffix(".lock")):
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            _remove_scratch(folder)


def _remove_scratch(folder: Path) -> None:
    remove_tree(folder)
    with suppress(OSError):  # filelock starts over if the file that it waited on is gone.
        folder.with_suffix(".lock").unlink()


@contextmanager
def pretending(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Have `read_start` give these for those files, to try a change before it is written."""
    token = _PRETENDED.set({path.resolve(): data for path, data in contents.items()})
    try:
        yield
    finally:
        _PRETENDED.reset(token)


def read_start(path: Path, size: int) -> bytes:
    if (pretended := _PRETENDED.get()) and path.resolve() in pretended:
        return pretended[path.resolve()]
    with path.open("rb") as file:
        start = file.read(min(size, 1 << 16))  # `read` allocates all that it is asked for.
        return start + file.read(size - len(start)) if file.peek(1) else start


@lru_cache(maxsize=4)  # A lock is read as a request, as a host file and as pins.
def parse_toml(text: str) -> Mapping[str, Any]:
    """Raises `ValueError`. A float comes back as typed, so that `python = 3.10` is not 3.1."""
    if _LONG_KEY.search(text):
        raise ValueError(f"a key has more than the limit of {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text, parse_float=str)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def read_toml(path: Path) -> Mapping[str, Any]:
    """The result is shared, so none of it may be changed. Raises `BadInput`."""
    try:
        if len(data := read_start(path, MAX_TOML_BYTES + 1)) > MAX_TOML_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_TOML_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
        return parse_toml(text)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text, which TOML must be; save it as UTF-8") from error
    except ValueError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        raise BadInput(f"{path} is not valid TOML: {error}{oddity_in(line)}") from error


def oddity_in(line: str) -> str:
    """A clause that names what an editor hides in a line that does not parse, if there is any.

    The line itself may have a password, in a place that nothing can tell once it is malformed.
    """
    odd = (c for c in line if c != " " and unicodedata.category(c) in ("Zs", "Cf", "Pi", "Pf"))
    found = next(odd, None)
    return f"; the line has U+{ord(found):04X}, {unicodedata.name(found).lower()}" if found else ""


def read_paste(name: str, limit: int = MAX_PASTE_BYTES) -> str:
    """Copied output, from a file or with `-` from standard input. Raises `BadInput`."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from error
    check_size(len(data), limit)
    return data.decode(json.detect_encoding(data), errors="replace")


def check_size(size: int, limit: int = MAX_PASTE_BYTES) -> None:
    if size > limit:
        raise BadInput(
            f"the text is larger than the limit of {limit >> 20} MiB",
            hints=["give only the part that matters, as with `tail`"],
        )


def check_writable(path: Path) -> None:
    """Catch a mistyped output path before any work is done."""
    if path.is_dir():
        raise BadInput(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise BadInput(f"cannot write {path}: there is no folder {path.parent}")


def write_atomically(path: Path, data: bytes) -> None:
    write_together({path: data})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """None takes its place until all are on the disk, and then they do so in order."""
    temporaries: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            target = path.resolve()
            if target.exists() and not target.is_file():  # A pipe or a device cannot be swapped.
                path.write_bytes(data)
                continue
            temporaries[path] = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
            temporaries[path].write_bytes(data)
            with suppress(OSError):
                shutil.copymode(target, temporaries[path])
        for path, temporary in temporaries.items():
            move(temporary, path.resolve())
    except OSError as error:
        error.filename = str(path)  # A full disk names no file, and the rest the temporary one.
        raise
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)
