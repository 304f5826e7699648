"""Wheels whose files have changed in uv's cache since it unpacked them.

An environment's files are hard links to those, so patching one patches every later install. Hashing
gigabytes would take longer than installing them, so only files with a later date are hashed.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cudalock.files import cache_dir
from cudalock.install.prefix.installed import Installed
from cudalock.install.prefix.overlaps import has_hash
from cudalock.lock.lockfile import Lock, package_file


def damaged(lock: Lock, installed: Installed, started: float) -> list[str]:
    """`started` is when this install began. What was unpacked since then is sound."""
    owners = Counter(path for paths in installed.files.values() for path in paths)

    def is_damaged(name: str, stamp: Path) -> bool:
        hashes = _linked_files(installed, name)
        metadata = next(
            (p for p in hashes if p.endswith("-info/METADATA") and p.count("/") == 1), ""
        )
        if (unpacked := _modified(installed.locate(name, metadata))) >= started:
            return False
        site, known = installed.locate(name, ""), max(unpacked, _modified(stamp))
        return any(
            not 0 < _modified(file := f"{site}/{path}") <= known and not has_hash(file, digest)
            for path, digest in hashes.items()
            if owners[path] == 1
        )

    return [
        name
        for name, stamp in _stamps(lock)
        if name not in installed.files or is_damaged(name, stamp)
    ]


def trust(lock: Lock) -> None:
    """Note that its wheels are sound now, so that one with a wrong RECORD is not fetched again."""
    with suppress(OSError):  # The cache may be read-only.
        for _, stamp in _stamps(lock):
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.touch()


def _stamps(lock: Lock) -> Iterator[tuple[str, Path]]:
    folder = cache_dir() / "sound"
    for package in lock.pylock.packages:
        if (file := package_file(package)) and package.name not in lock.built:
            yield package.name, folder / hashlib.sha256(file.sha256.encode()).hexdigest()


def _linked_files(installed: Installed, name: str) -> dict[str, str]:
    """With their hashes. Scripts and the rest of the dist-info are written anew for each prefix."""
    return {
        path: digest
        for path, digest in installed.hashes[name].items()
        if digest and not path.startswith("../")
        if ".dist-info/" not in path or path.endswith(".dist-info/METADATA")
    }


def _modified(path: str | Path) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
