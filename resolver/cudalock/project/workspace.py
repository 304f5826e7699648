"""The members of a workspace, uv's or PDM's."""

import glob
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.paths import relative
from cudalock.project.tools.tables import Table, pyprojects


def members(folder: Path) -> dict[str, Path]:
    """By name, with the root, if the folder's project is one of them. Raises `BadInput`."""
    projects = (Table.read(each / "pyproject.toml").table("project") for each in _folders(folder))
    return {canonicalize_name(p.text("name")): p.folder for p in projects if "name" in p}


def workspace_root(folder: Path) -> Path | None:
    """From the current folder. Raises `BadInput`."""
    return next(map(relative, _folders(folder)), None)


def _folders(folder: Path) -> list[Path]:
    """The root comes first."""
    documents = [each for each in pyprojects(folder) if each]
    for root in documents:
        for tool in ("uv", "pdm"):
            if "workspace" not in root.table("tool", tool):
                continue
            table = root.table("tool", tool, "workspace")
            excluded = set(_matches(table, "exclude"))
            own = (each for each in _matches(table, "members") if each not in excluded)
            folders = [root.folder.resolve(), *own]
            return folders if documents[0].folder.resolve() in folders else []
    return []


def _matches(table: Table, key: str) -> Iterator[Path]:
    for pattern in table.texts(key):
        found = glob.glob(pattern, root_dir=table.folder, recursive=True)
        yield from sorted((table.folder / each).resolve() for each in found)
