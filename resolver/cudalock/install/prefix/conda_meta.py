"""What conda, mamba or rattler has recorded in an environment (CEP 32)."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.model.conda import CondaPackage, distribution_at, spec_name

FOLDER = "conda-meta"
STATE = f"{FOLDER}/state"
"""The environment's variables, which `conda env config vars` sets too."""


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
    hashes: dict[str, bytes]
    """The SHA-256 of files as they were installed, where it is recorded."""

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
    if not is_conda_prefix(prefix):
        return {}
    dlls = {path.name.lower(): path for path in prefix.absolute().glob("Library/bin/*.dll")}
    return dlls | {path.name: path for path in sorted(prefix.absolute().glob("lib/*.so*"))}


def write_state(prefix: Path, locked: Mapping[str, str], *, earlier: Path) -> None:
    """With the user's variables from the `earlier` environment, under the lock's."""
    if variables := {**_own_variables(earlier), **locked}:
        # conda keeps the other keys when it rewrites the file.
        state = {"env_vars": variables, "cudalock": dict(locked)}
        (prefix / STATE).write_text(json.dumps(state), encoding="utf-8")


def has_own_variables(prefix: Path, *, of: Path) -> bool:
    """Whether it has all that the user set in the other environment."""
    is_readable = _state(of, "env_vars") is not None
    return is_readable and _own_variables(of).items() <= (_state(prefix, "env_vars") or {}).items()


def _own_variables(prefix: Path) -> dict[str, Any]:
    locked, variables = _state(prefix, "cudalock") or {}, _state(prefix, "env_vars") or {}
    return {name: value for name, value in variables.items() if locked.get(name) != value}


def _state(prefix: Path, key: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((prefix / STATE).read_bytes())[key])
    return None


def _hashes(record: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """A file that had the prefix written into it differs from the package's."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for each in record["paths_data"]["paths"]:
            packed = None if each.get("prefix_placeholder") else each.get("sha256")
            digest = each.get("sha256_in_prefix") or packed
            if digest and each.get("path_type") not in ("softlink", "directory"):
                yield str(each["_path"]), bytes.fromhex(digest)


def _linked(prefix: Path) -> Iterator[Linked]:
    for path in sorted(prefix.glob(f"{FOLDER}/*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            depends = tuple(map(spec_name, record.get("depends") or ()))
            files = tuple(map(str, record.get("files") or ()))
            url, own = record.get("url") or "", f"{FOLDER}/{path.name}"
            hashes = dict(_hashes(record))
            yield Linked(record["name"], record["version"], url, depends, files, own, hashes)
