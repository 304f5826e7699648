"""Unpacking libtorch's archive, and joining NuGet's fragments. No file is held in memory."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote
from zipfile import ZipFile, ZipInfo

from cudalock.net.archives import ZIP_DAMAGE, DamagedArchive, check_zipped
from cudalock.sources.registries.nuget import NATIVE_FILE, RUNTIMES

_CHUNK = 1 << 20


class Unusable(Exception):
    """The files are those that were locked, and do not make a libtorch."""


class _Piece(NamedTuple):
    order: tuple[int, int]
    package: ZipFile
    member: ZipInfo


def unpack_archive(archive: Path, root: Path) -> None:
    """Its `libtorch` folder becomes `root`. A link comes out as a plain file."""
    with _opened({archive.name: archive}) as opened:
        for package in opened.values():
            for member in package.infolist():
                top, *rest = re.split(r"[/\\]", member.filename)
                if ".." in rest:
                    raise Unusable(f"has an entry outside its folder: {member.filename}")
                if top == "libtorch" and not member.is_dir() and ":" not in member.filename:
                    root.joinpath(*rest).parent.mkdir(parents=True, exist_ok=True)
                    with package.open(member) as source, root.joinpath(*rest).open("wb") as sink:
                        shutil.copyfileobj(source, sink, _CHUNK)


def join_packages(packages: Mapping[str, Path], platform: str, folder: Path) -> None:
    """Put each native file of the packages, which are given by name, whole in one folder."""
    folder.mkdir(parents=True)
    pieces: dict[str, list[_Piece]] = {}
    with _opened(packages) as opened:
        for name, package in opened.items():
            # Some releases give two fragments one number. Their packages' numbers are right.
            own = re.search(r"-fragment(\d+)\.", name)
            for member in package.infolist():
                match = NATIVE_FILE.fullmatch(unquote(member.filename))
                if match and match["runtime"] == RUNTIMES.get(platform):
                    order = int(match["number"] or 0), int(own[1]) if own else 0
                    pieces.setdefault(match["file"], []).append(_Piece(order, package, member))
        for file in (file for file in pieces if not file.endswith(".sha")):
            ordered = sorted(pieces[file], key=lambda piece: piece.order)
            with (folder / file).open("wb") as sink:
                _join(file, ordered, pieces.get(f"{file}.sha", []), sink)


def _join(file: str, pieces: list[_Piece], checksums: list[_Piece], sink: IO[bytes]) -> None:
    numbers = [piece.order[0] for piece in pieces]
    if absent := sorted(set(range(min(numbers[-1], len(numbers)) + 1)) - set(numbers)):
        raise Unusable(f"lacks fragment {absent[0]} of {file}")
    digest = hashlib.sha256()
    # A file that is whole may be in several packages.
    for _, package, member in pieces if numbers[-1] else pieces[:1]:
        with package.open(member) as source:
            while chunk := source.read(_CHUNK):
                digest.update(chunk)
                sink.write(chunk)
    for _, package, member in checksums:
        with package.open(member) as source:
            if digest.hexdigest().encode() not in source.read(1024).lower():
                raise Unusable(f"has fragments of {file} that fail its checksum when joined")


@contextmanager
def _opened(archives: Mapping[str, Path]) -> Iterator[dict[str, ZipFile]]:
    try:
        with ExitStack() as stack:
            opened = {name: stack.enter_context(ZipFile(path)) for name, path in archives.items()}
            check_zipped([member for each in opened.values() for member in each.infolist()])
            yield opened
    except DamagedArchive as error:
        raise Unusable(f"cannot be unpacked: {error}") from error
    except ZIP_DAMAGE as error:
        raise Unusable(f"is not a readable zip file: {error}") from error
