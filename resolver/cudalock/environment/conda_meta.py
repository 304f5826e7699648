"""What conda, mamba or rattler has recorded in an environment (CEP 32)."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.model.conda import CondaPackage, distribution_at, spec_name

FOLDER = "conda-meta"


@dataclass(frozen=True)
class Linked:
    """An installed package."""

    name: str
    version: str
    url: str
    depends: tuple[str, ...]
    """Their names."""
    files: tuple[str, ...]
    record: str
    """The path of what says so."""

    @property
    def projects(self) -> dict[str, str]:
        """The Python projects in it, each with the path of its metadata."""
        found = ((distribution_at(path), path) for path in self.files if "-info" in path.lower())
        return {canonicalize_name(project[0]): path for project, path in found if project}


def is_conda_prefix(prefix: Path) -> bool:
    return (prefix / FOLDER).is_dir()


def record_path(prefix: Path, package: CondaPackage) -> Path:
    return prefix / FOLDER / f"{package.name}-{package.version}-{package.build}.json"


def linked_packages(prefix: Path) -> dict[str, Linked]:
    return {each.name: each for each in _linked(prefix)}


def owners(prefix: Path) -> dict[str, Linked]:
    """By Python project."""
    return {project: each for each in _linked(prefix) for project in each.projects}


def linked_files(prefix: Path) -> set[str]:
    """As absolute paths. Empty for a venv."""
    root = prefix.absolute()
    return {os.path.normpath(f"{root}/{path}") for each in _linked(prefix) for path in each.files}


def shared_libraries(prefix: Path) -> dict[str, Path]:
    """By file name. Empty for a venv."""
    paths = prefix.absolute().glob("lib/*.so*") if is_conda_prefix(prefix) else ()
    return {path.name: path for path in sorted(paths)}


def _linked(prefix: Path) -> Iterator[Linked]:
    for path in sorted(prefix.glob(f"{FOLDER}/*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            depends = tuple(map(spec_name, record.get("depends") or ()))
            files = tuple(map(str, record.get("files") or ()))
            url, own = record.get("url") or "", f"{FOLDER}/{path.name}"
            yield Linked(record["name"], record["version"], url, depends, files, own)
