"""Where an earlier lock, ours or another tool's, took each package from."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.pylock import PackageSdist, PackageWheel, Pylock
from packaging.utils import canonicalize_name

from cudalock.files import read_toml
from cudalock.lock.lockfile import Lock
from cudalock.model.ecosystems import CONDA
from cudalock.net.layers import PYPI, PYTORCH_INDEX
from cudalock.sources.index.index_pinning import IndexPin, IndexPins, marks
from cudalock.urls import filename, public, public_channel

_OTHER_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")


def index_pins_in(old: Lock | Pylock | None, path: Path) -> IndexPins:
    """`old` is the lock at `path`. Other tools' locks beside it speak for the packages it lacks.

    Raises `BadInput`.
    """
    homes: dict[str, IndexPin] = {}
    for other in filter(Path.is_file, map(path.with_name, reversed(_OTHER_LOCKS))):
        found = _of_other_tool(read_toml(other))
        homes |= {name: replace(home, other_lock=str(other)) for name, home in found}
    if old is None:
        return IndexPins(homes)
    pylock = old if isinstance(old, Pylock) else old.pylock
    own = dict(_of_packages(pylock, path.parent))
    homes |= own
    if isinstance(old, Pylock):
        return IndexPins(homes, str(path))
    named = (_index(str(text).rpartition(" ")[2]) for text in old.request.get("indexes", ()))
    known = marks([*named, *(home.place for home in own.values())]) | old.other_indexes
    for package in old.conda:
        files = {package.file.name: package.file.digest}
        homes[CONDA + package.name] = IndexPin(public_channel(package.channel).rstrip("/"), files)
    channels = [*map(str, old.request.get("channels", ()))]
    return IndexPins(homes, str(path), known, old.other_indexes, tuple(channels))


def _of_packages(lock: Pylock, folder: Path) -> Iterator[tuple[str, IndexPin]]:
    """One that was named by its URL is no index's."""
    for package in lock.packages:
        files: list[PackageWheel | PackageSdist] = [*(package.wheels or ())]
        if files := files + ([package.sdist] if package.sdist else []):
            names = (file.name or filename(file.url or file.path or "") for file in files)
            hashes = dict(zip(names, (f.hashes.get("sha256", "") for f in files), strict=True))
            url = files[0].url or (folder / str(files[0].path)).resolve().as_uri()
            index = _index(package.index) if package.index else None
            yield package.name, IndexPin(index, hashes, public(url, is_file=True))


def _of_other_tool(document: Mapping[str, Any]) -> Iterator[tuple[str, IndexPin]]:
    """Only what may be private, since such a lock may be for other hosts and long out of date."""
    for package in document.get("package", ()):
        with suppress(AttributeError, KeyError, TypeError):
            source = package.get("source", {})
            index = source.get("registry") or (source.get("type") == "legacy" and source["url"])
            files = [*package.get("wheels", ()), *package.get("files", ())]
            files += filter(None, [package.get("sdist")])
            hashes = {
                each.get("file") or filename(each["url"]): each.get("hash", "").partition(":")[2]
                for each in files
            }
            # PDM does not say which index a package is from.
            is_unsaid = "content_hash" in document.get("metadata", {}) and hashes
            is_public = index and (_index(index) == PYPI or index.startswith(PYTORCH_INDEX))
            if (index or is_unsaid) and not is_public and "+" not in package["version"]:
                yield canonicalize_name(package["name"]), IndexPin(index and _index(index), hashes)


def _index(url: str) -> str:
    return public(url).rstrip("/")
