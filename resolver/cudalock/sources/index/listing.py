"""A project's files by release. A search looks at few of thousands, so the rest stay packed."""

import marshal
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple, Self

from cudalock.net.simple import DistFile, FileEntry, upload_moment, version_in, version_text

Packed = dict[str, tuple[str, bytes]]
"""For each version as it is spelled, its first upload time and its entries."""


class Group(NamedTuple):
    version: str
    """The version as spelled, or empty for files that are no wheel or sdist of the project."""
    first_upload: str
    files: Callable[[], list[DistFile]]

    def is_before(self, cutoff: datetime) -> bool:
        moment = upload_moment(self.first_upload)
        return not moment or moment < cutoff


def pack(entries: Iterable[FileEntry], project: str) -> Packed:
    """Raises `ValueError`."""
    groups: dict[str, list[FileEntry]] = {}
    for entry in entries:
        groups.setdefault(version_in(entry["filename"].strip(), project) or "", []).append(entry)
    return {
        version: (min(str(each.get("upload-time") or "") for each in group), marshal.dumps(group))
        for version, group in groups.items()
    }


class Listing:
    def __init__(self, groups: Iterable[Group]) -> None:
        self.groups = list(groups)

    @classmethod
    def unpacking(cls, packed: Packed, as_file: Callable[[FileEntry], DistFile]) -> Self:
        def files(data: bytes) -> list[DistFile]:
            return list(map(as_file, marshal.loads(data)))

        return cls(Group(key, first, partial(files, data)) for key, (first, data) in packed.items())

    @classmethod
    def of(cls, files: Iterable[DistFile], project: str) -> Self:
        if isinstance(files, cls):
            return files
        return cls(
            Group(version_text(file, project) or "", file.upload_time or "", [file].copy)
            for file in files
        )

    def __iter__(self) -> Iterator[DistFile]:
        return (file for group in self.groups for file in group.files())

    def __bool__(self) -> bool:
        return bool(self.groups)
