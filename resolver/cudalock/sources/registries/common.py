"""What the registries' readers share. Each gives rows with the columns of the shipped tables."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from cudalock.binary.members import Archive, read_member
from cudalock.facts.wrappers import recorded
from cudalock.net.documents import Documents
from cudalock.net.downloads import Downloads

MAX_NEWER = 12
Cells = dict[str, str]


@dataclass(frozen=True)
class Client:
    """Its functions raise `NoAnswer`."""

    documents: Documents
    downloads: Downloads
    zipped: Callable[[str, Callable[[Archive], Any]], Any]
    """What a function finds in the zip file at a URL, of which only the parts read are fetched."""


def newer(name: str, versions: Iterable[str]) -> list[str]:
    """The final releases after the last one that is recorded, newest first."""
    last = max(recorded()[name])
    found = {each for each in versions if is_final(each) and Version(each) > last}
    return sorted(found, key=Version, reverse=True)[:MAX_NEWER]


def is_final(version: str) -> bool:
    return bool(re.fullmatch(r"\d{1,9}(\.\d{1,9}){0,3}", version, re.ASCII))


def final(version: str) -> str:
    """A version from a registry ends up in project files. Raises `ValueError`."""
    if not is_final(version):
        raise ValueError(f"{version[:40]!r} is not the number of a release")
    return version


def shim_needs(archive: Archive, path: str) -> Cells:
    """What a wrapper's prebuilt library for Linux asks of the system and of libtorch."""
    if not (found := read_member(archive, path)):
        raise ValueError(f"{path} is not a library")
    system, symbols = found[0].system, found[0].symbols
    return {
        "glibc": str(system.glibc or ""),
        "glibcxx": str(system.glibcxx or ""),
        "abi": "cxx11" if any("__cxx11" in symbol for symbol in symbols) else "pre-cxx11",
    }
