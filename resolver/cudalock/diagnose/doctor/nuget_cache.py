"""Whether the libtorch packages in a NuGet cache are in a state to be loaded. It is only read."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cudalock.model.causes import Cause, Problem
from cudalock.model.problems.installed import HalfJoined, Scattered, Unjoined
from cudalock.sources.registries.nuget import NATIVE_FILE

_PART = re.compile(r"(libtorch-[\w.-]+?)(-part\d+(-primary|-fragment\d+)?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Cached:
    name: str
    version: Version
    folders: tuple[Path, ...]
    """The folder of each of its parts."""

    @property
    def requirement(self) -> str:
        return f"nuget:{self.name}=={self.version}"


def cached_packages(prefix: Path) -> list[Cached]:
    """`prefix` may be the packages folder, or the `.nuget` above it."""
    found: dict[tuple[str, Version], list[Path]] = {}
    for folder in sorted([*prefix.glob("libtorch-*/*"), *prefix.glob("packages/libtorch-*/*")]):
        match = _PART.fullmatch(folder.parent.name)
        if match and any(folder.glob("*/*/native")):
            try:
                found.setdefault((match[1].lower(), Version(folder.name)), []).append(folder)
            except InvalidVersion:
                continue
    return [Cached(*key, tuple(folders)) for key, folders in sorted(found.items())]


def faults(package: Cached) -> Iterator[tuple[Cause, bool]]:
    """Yields each fault, and whether it stops a built project as well as scripts."""
    whole: dict[str, Path] = {}
    fragments: dict[str, list[Path]] = {}
    for folder in package.folders:
        for path in sorted(folder.glob("*/*/native/*")):
            if match := NATIVE_FILE.fullmatch(path.relative_to(folder).as_posix()):
                if match["number"]:
                    fragments.setdefault(match["file"], []).append(path)
                else:
                    whole[match["file"]] = path

    def cause(problem: Problem, found: Path) -> Cause:
        name, version = f"nuget:{package.name}", str(package.version)
        return Cause(problem, name, version, "read: the cache", str(found))

    # MSBuild deletes the fragments once it has joined them, and leaves no other sign.
    for file in sorted({*fragments, *(name[:-4] for name in whole if name.endswith(".sha"))}):
        if _is_intact(whole.get(file), whole.get(f"{file}.sha")):
            continue
        if pieces := fragments.get(file):
            yield cause(Unjoined(file, len(pieces) + (file in whole)), pieces[0]), True
        else:
            yield cause(HalfJoined(file), whole[f"{file}.sha"].with_suffix("")), True
    if len(holders := sorted({path.parent for path in whole.values()})) > 1 and package.folders[1:]:
        yield cause(Scattered(len(holders)), holders[0]), False


def _is_intact(file: Path | None, checksum: Path | None) -> bool:
    if not file or not checksum:
        return False
    with file.open("rb") as joined, checksum.open("rb") as stated:
        return (
            hashlib.file_digest(joined, "sha256").hexdigest().encode() in stated.read(1024).lower()
        )
