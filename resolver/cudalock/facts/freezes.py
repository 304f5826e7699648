"""What a freeze has that only its author's machine had, and the names that packages have left."""

import re
from enum import StrEnum
from fnmatch import translate
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cudalock.facts.tables import read_rows

_BUILD_FOLDER = "build-folder"
MEDDLES = "it would rewrite this machine's settings for pip"


class Kind(StrEnum):
    CONDA = "conda"
    """conda installs it for its own use. The detail is its module, if that has another name."""
    DISTRO = "distro"
    """Only a distro has it."""
    SYSTEM = "system"
    """An index has it too, so it is a distro's only beside those. The detail is as for `CONDA`."""
    MEDDLER = "meddler"
    """All that it does is to rewrite the machine's settings for pip, as it is built."""
    PLATFORM = "platform"
    """It is only for the system in the detail."""
    PLACEHOLDER = "placeholder"
    """It only points to the package in the detail, and its versions mean nothing."""
    RENAMED = "renamed"
    """Where it has no wheel, the package in the detail has that release."""
    WINDOWS = "windows"
    """On Windows, its releases are post-releases of the package in the detail."""
    FOLLOWER = "follower"
    """torch chooses its version."""


class Known(NamedTuple):
    kind: Kind
    detail: str


def detail_of(name: str, kind: Kind) -> str | None:
    """Returns the detail of a package's row of that kind, or None if it has no such row."""
    return next((row.detail for row in _rows_of(name) if row.kind is kind), None)


def with_post_releases(versions: SpecifierSet) -> SpecifierSet:
    return SpecifierSet(re.sub(r"^(==[\d.]+\d)$", r"\1.*", str(versions)))


def is_a(name: str, *kinds: Kind) -> bool:
    return any(row.kind in kinds for row in _rows_of(name))


def is_build_folder(path: str) -> bool:
    """Returns whether a path is where some tool builds or keeps the packages that it installs."""
    rows = (row for row in read_rows("freezes.csv") if row["kind"] == _BUILD_FOLDER)
    return any(re.search(pattern, path) for row in rows for pattern in row["names"].split())


@cache
def _rows_of(name: str) -> list[Known]:
    return [row for pattern, row in _rows() if pattern.match(name)]


@cache
def _rows() -> list[tuple[re.Pattern[str], Known]]:
    return [
        (
            re.compile("|".join(map(translate, row["names"].split()))),
            Known(Kind(row["kind"]), row["detail"]),
        )
        for row in read_rows("freezes.csv")
        if row["kind"] != _BUILD_FOLDER
    ]
