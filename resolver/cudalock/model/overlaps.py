"""Packages that write different code to one path, as their RECORD files show."""

import base64
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

from cudalock.model.causes import Cause
from cudalock.model.problems.pairs import Overwrites
from cudalock.model.sonames import is_library_file

Record = Mapping[str, str]
"""The hash of each path."""

_FLAVOUR = re.compile(r"cu(da)?\d*x?|gpu|cpu|headless")
# What many wheels ship by mistake, and nothing imports.
_STRAY = re.compile(
    r"(tests?|docs?|examples?|benchmarks?|scripts|\.\.)/|(setup|conftest|noxfile|build_\w+)\.py$"
)


class Overlap(NamedTuple):
    first: str
    second: str
    paths: list[str]
    """The paths that both write, libraries first."""

    def cause(self, name: str, version: object, other: object) -> Cause:
        """Returns it as a problem of `name`, which is either of the two.

        `other` is the release of the other one, as in `nvidia-nccl-cu12 2.21.5`.
        """
        rival, _, release = str(other).partition(" ")
        problem = Overwrites(rival, release, self.paths[0], len(self.paths) - 1)
        return Cause(problem, name, str(version), "read: their RECORD files")


def record_hashes(record: str) -> dict[str, str]:
    """Returns the hash of each path in a RECORD. Some are empty."""
    return {row[0]: "".join(row[1:2]) for row in csv.reader(record.splitlines()) if row}


def as_recorded(digest: bytes, algorithm: str = "sha256") -> str:
    """Returns a digest as a RECORD writes it."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def code_hashes(record: Record) -> dict[str, str]:
    """Returns the hashes of the modules and libraries in a RECORD."""
    return {
        path: digest
        for path, digest in record.items()
        if digest and (path.endswith(".py") or is_library_file(path)) and not _STRAY.match(path)
    }


def overlaps(records: Mapping[str, Record]) -> Iterator[Overlap]:
    owners: dict[str, list[str]] = {}
    shared: dict[tuple[str, str], list[str]] = {}
    for name, record in sorted(records.items()):
        for path, digest in record.items():
            for other in owners.setdefault(path, []):
                if records[other][path] != digest:
                    shared.setdefault((other, name), []).append(path)
            owners[path].append(name)
    for pair, paths in sorted(shared.items()):
        # The members of a namespace each have their own copy of that file.
        if not all(path.endswith("/__init__.py") for path in paths):
            yield Overlap(*pair, sorted(paths, key=lambda path: (path.endswith(".py"), path)))


def alike_names(names: Iterable[str], compiled: Iterable[str]) -> set[str]:
    """Returns the names that may share a project, as opencv-python and its variants do."""
    words = {name: _words(name) for name in names}
    counts = Counter(words.values())
    found = {name for name in words if counts[words[name]] > 1}
    for first, second in permutations((name for name in compiled if words[name]), 2):
        if words[first] < words[second]:
            found |= {first, second}
    return found


def _words(name: str) -> frozenset[str]:
    return frozenset(word for word in name.split("-") if not _FLAVOUR.fullmatch(word))
