"""This module chooses which files of a lock's local folders an image may have.

A project's folder also holds secrets, history, environments and checkpoints, and nobody can list
all of those. So the files to copy are listed instead.
"""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.project.collected import read_text
from cudalock.urls import without_credentials

# Hidden files, keys, and the settings in which installers keep logins stay out even if tracked.
_PRIVATE = re.compile(
    r"(.*/)?(\..*|.*\.(env|pem|key|p12|pfx)|id_(rsa|ecdsa|ed25519)|__pycache__/.*"
    r"|pip\.(conf|ini)|(uv|poetry|pdm|auth)\.toml)"
)
_SOURCE = re.compile(
    r".*\.(py[ix]?|px[di]|c|cc|cpp|cxx|cuh?|h|hh|hpp|rs|cmake)|pyproject\.toml|setup\.cfg"
    r"|MANIFEST\.in|CMakeLists\.txt|Makefile|meson\.build|Cargo\.(toml|lock)|requirements.*\.(txt|in)"
    r"|(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGELOG|HISTORY|VERSION).*",
    re.IGNORECASE,
)
_REQUIREMENTS = re.compile(r"pyproject\.toml|requirements.*\.(txt|in)|environment\.ya?ml")
_VERSION_FROM_GIT = re.compile(r"""[-_"](scm|vcs)\b|versioneer|(git|dynamic)[-_]versioning""")


def image_files(context: Path, places: Collection[str]) -> list[str]:
    """Return the files for these folders and archives. All paths are from `context`.

    Raises `BadInput` if one of them is a list of requirements with a login in it.
    """
    found: set[str] = set()
    for place in places:
        if not (folder := context / place).is_dir():
            found.add(Path(place).as_posix())
            continue
        listed = filterfalse(_PRIVATE.fullmatch, _tracked(folder) or _sources(folder))
        found |= {Path(place, name).as_posix() for name in listed if (folder / name).is_file()}
    # Docker copies what a link points to, which may be any file.
    allowed = {context.resolve() / name for name in found}
    found = {name for name in found if name in places or (context / name).resolve() in allowed}
    for name in sorted(found):
        if _REQUIREMENTS.fullmatch(Path(name).name):
            text = re.sub(r"[^\s/]*\$\{\w+\}@", "", read_text(context / name))
            if without_credentials(text) != text:
                hint = "write it as a ${VARIABLE}, or keep it in ~/.netrc"
                raise BadInput(f"{name} has a login, which an image would keep", hints=[hint])
    return sorted(found)


def needs_history(context: Path, places: Iterable[str]) -> bool:
    """Return whether a folder's build asks the context's repository for its version."""
    files = (context / place / name for place in places for name in ("pyproject.toml", "setup.py"))
    texts = map(read_text, filter(Path.is_file, files))
    return (context / ".git").is_dir() and any(map(_VERSION_FROM_GIT.search, texts))


def _tracked(folder: Path) -> list[str]:
    """Return what git tracks there, or nothing if git does not know the folder's project."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z", "--recurse-submodules"]
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
        names = os.fsdecode(listed).split("\0")
        return names if {"pyproject.toml", "setup.py"} & set(names) else []
    return []


def _sources(folder: Path) -> Iterator[str]:
    """Yield the code, the files that builds read, and the data inside Python packages."""
    packages: set[Path] = set()
    for root, folders, files in os.walk(folder):
        inner = Path(root).relative_to(folder)
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = (name for name in folders if not name.startswith("."))
        if inner.parts and ("__init__.py" in files or inner.parent in packages):
            packages.add(inner)
        own = (name for name in files if inner in packages or _SOURCE.fullmatch(name))
        yield from ((inner / name).as_posix() for name in own)
