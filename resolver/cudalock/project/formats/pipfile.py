"""Pipenv's files: https://pipenv.pypa.io/en/latest/pipfile.html."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.markers import default_environment
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.model.host import Python
from cudalock.net.layers import PYPI, USUAL, Index, IndexRole, Layer
from cudalock.project.collected import EDITABLE, Collected, Line, Stated, read_text
from cudalock.project.tools.tables import Table
from cudalock.urls import path_url

PIPFILE, PIPFILE_LOCK = "Pipfile", "Pipfile.lock"
_NO_CATEGORIES = ("source", "requires", "scripts", "pipenv", "_meta")
_OF_THE_LOCK = {"packages": "default", "dev-packages": "develop"}
# Pipenv's first releases wrote this address of PyPI into every file.
_PUBLIC = (PYPI, "https://pypi.python.org/simple")


def read_pipfile(path: Path, groups: Collection[str], collected: Collected) -> None:
    """Reads a Pipfile, and prefers the versions of the lock beside it. Raises `BadInput`.

    A lock that is named by itself gives the requirements too.
    """
    lock = _lock(path.with_name(PIPFILE_LOCK))
    is_lock = path.name == PIPFILE_LOCK
    own = lock if is_lock else Table.read(path)
    if not path.is_file():
        raise BadInput(f"cannot read {path}: there is no such file")
    head, pinned = own.table("_meta") if is_lock else own, dict[str, list[str]]()
    for category in ("packages", *("dev-packages" if g == "dev" else g for g in groups)):
        in_lock = _OF_THE_LOCK.get(category, category)
        key = in_lock if is_lock else category
        if category != "packages" and (key not in own or key in _NO_CATEGORIES):
            raise BadInput(f"{path} has no category {category}")
        locked = dict(_entries(lock.table(in_lock)))
        for name, entry in _entries(own.table(key)):
            text = _requirement(name, entry, locked.get(name), path.parent)
            collected.requirements.append(Line(text, f"{path}: {name}"))
            if index := entry.text("index"):
                pinned.setdefault(index, []).append(name)
        for name, entry in locked.items():
            with suppress(InvalidVersion):
                version = Version(entry.text("version").removeprefix("=="))
                collected.preferred[name] = Stated(version, str(path.with_name(PIPFILE_LOCK)))
    collected.layers.append(_layer(head.tables("sources" if is_lock else "source"), pinned, path))
    collected.pre |= own.table("pipenv").is_on("allow_prereleases")
    requires = head.table("requires")
    with suppress(ValueError):
        series = (requires.text("python_version") or requires.text("python_full_version")).split(
            "."
        )
        collected.python = Stated(Python.parse(".".join(series[:2])), str(path))


def _lock(path: Path) -> Table:
    if not path.is_file():
        return Table({})
    try:
        return Table(dict(json.loads(read_text(path))), f"{path}: ", path.parent)
    except (ValueError, TypeError, RecursionError) as error:
        raise BadInput(f"{path} is not a valid lock of Pipenv's: {error}") from error


def _entries(category: Table) -> Iterator[tuple[str, Table]]:
    """A string stands for a table that has only a version."""
    for key, value in category.values.items():
        entry = value if isinstance(value, dict) else {"version": category.text(key)}
        yield canonicalize_name(key), Table(entry, f"{category.where}{key}.", category.folder)


def _requirement(name: str, entry: Table, locked: Table | None, folder: Path) -> str:
    if vcs := next((key for key in ("hg", "svn", "bzr") if key in entry), None):
        raise entry.unhonoured(vcs)
    extras = f"[{','.join(entry.texts('extras'))}]" if entry.texts("extras") else ""
    markers = [f"{key} {entry.text(key)}" for key in default_environment() if key in entry]
    markers += filter(None, [entry.text("markers")])
    marker = f" ; {' and '.join(f'({each})' for each in markers)}" if markers else ""
    if git := entry.text("git"):
        url = re.sub(r"^git@([^:]+):", r"ssh://git@\1/", git.removeprefix("git+"))
        revision = (locked and locked.text("ref")) or entry.text("ref")
        inside = entry.text("subdirectory")
        url += f"@{revision}" * bool(revision) + f"#subdirectory={inside}" * bool(inside)
        return f"{name}{extras} @ git+{url}{marker}"
    if place := entry.text("path") or entry.text("file"):
        # Pipenv names a folder's entry by a hash, so the folder has to say what it is.
        url = place if "://" in place else path_url(os.path.join(folder, place))
        return f"{EDITABLE * entry.is_on('editable')}{url}{extras}{marker}"
    version = entry.text("version").removeprefix("*")
    return f"{name}{extras}{'==' * version[:1].isdigit()}{version}{marker}"


def _layer(sources: list[Table], pinned: dict[str, list[str]], path: Path) -> Layer:
    """The first source is searched, and any other only for the packages that name it."""
    if unknown := pinned.keys() - {each.text("name") for each in sources} - {"pypi"}:
        raise BadInput(f"{path} has no source named {min(unknown)}")
    layer = Layer()
    for number, source in enumerate(sources):
        url = re.sub(r"\$(\w+)", r"${\1}", source.text("url"))
        is_public, names = url.rstrip("/") in _PUBLIC, tuple(pinned.get(source.text("name"), ()))
        if not url:
            raise source.error("url", "is missing")
        if number or not is_public:
            role = IndexRole.EXPLICIT if number else IndexRole.DEFAULT
            own = USUAL if is_public else url
            layer.indexes.append(Index(own, role, pinned=names, is_named=not is_public))
    return layer
