"""Which files of an environment were installed, and with what contents, by installers' records."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.install.prefix import conda_meta
from cudalock.install.prefix.layout import (
    MANIFEST,
    distributions,
    entries,
    recorded_files,
    required_names,
)
from cudalock.model.overlaps import as_recorded

_BOOKKEEPING = re.compile(r".*\.dist-info/(RECORD|INSTALLER|REQUESTED)|conda-meta/[^/]+\.json")


@dataclass(frozen=True)
class RecordedPackage:
    name: str
    label: str
    files: dict[str, str]
    """Its paths in the environment, with hashes in RECORD's form where they are known."""
    requires: frozenset[str] = frozenset()


def packages(prefix: Path) -> Iterator[RecordedPackage]:
    """Yields the packages. A conda package has its Python projects, unless pip replaced them."""
    linked, is_conda = conda_meta.linked_files(prefix), conda_meta.is_conda_prefix(prefix)
    for name, each in distributions(prefix).items():
        site = os.path.relpath(str(each.locate_file("")), prefix)
        # For an egg-info, `recorded_files` guesses whole folders, which may have the user's too.
        recorded = recorded_files(each) if each.read_text("RECORD") else {}
        files = {_within(site, path): digest for path, digest in recorded.items()}
        if is_conda:  # `make_scripts_movable` rewrites these after RECORD has their hashes.
            files |= {path: "" for path in files if path.startswith(("bin/", "Scripts/"))}
        marks = (prefix / path for path in files if re.search(r"-info/(RECORD|PKG-INFO)$", path))
        own = min(filter(Path.exists, marks), key=lambda path: len(path.parts), default=None)
        if own and str(own.absolute()) not in linked:
            yield RecordedPackage(
                name, f"{name}=={each.version}", files, frozenset(required_names(each))
            )
    for package in conda_meta.linked_packages(prefix).values():
        files = dict.fromkeys([*package.files, package.record], "")
        files |= {path: as_recorded(digest) for path, digest in package.hashes.items()}
        yield RecordedPackage(
            f"conda:{package.name}", f"conda:{package.name}={package.version}", files
        )


def is_bookkeeping(path: str) -> bool:
    """Whether a path is an installer's file about a package, which may have no recorded hash."""
    return bool(_BOOKKEEPING.fullmatch(path))


def write_manifest(prefix: Path) -> None:
    """List all that is there now, with a hash for each file that no package's record has one of."""
    hashed = {path for each in packages(prefix) for path, digest in each.files.items() if digest}
    manifest = {MANIFEST: ""}
    for path, entry in entries(prefix):
        manifest[path] = ""
        if path not in hashed and entry.is_file(follow_symlinks=False):
            with open(entry, "rb") as file:
                manifest[path] = as_recorded(hashlib.file_digest(file, "sha256").digest())
    (prefix / MANIFEST).write_text(json.dumps(manifest, indent=0, sort_keys=True), encoding="utf-8")


def _within(folder: str, path: str) -> str:
    return Path(os.path.normpath(os.path.join(folder, path))).as_posix()
