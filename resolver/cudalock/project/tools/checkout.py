"""This module reads `[tool.uv.sources]` in the checkout of a repository that is required."""

import os
from pathlib import Path
from typing import TypedDict

from cudalock.errors import BadInput
from cudalock.project.formats.direct_sources import Places
from cudalock.project.tools.tables import Table
from cudalock.project.workspace import workspace_root
from cudalock.urls import GitUrl, local_path


class SourceEntry(TypedDict, total=False):
    """An entry is one source as plain data. It has a `url`, an `index` or a `problem`."""

    name: str
    conditions: dict[str, str]
    url: str
    index: str
    problem: str


def sources_in(project: Path, origin: GitUrl, scratch: Path) -> list[SourceEntry]:
    """Return the sources of a project that is checked out in a folder of `scratch`.

    They follow from the commit alone, and from no setting or target, so they can be cached. As for
    uv 0.14.0, they are the project's and its workspace's, and it has none without `[project]`.
    Raises `BadInput` for a `pyproject.toml` that cannot be read.
    """
    # The search for a workspace ends here, and so never reaches this machine's own files.
    (scratch / "pyproject.toml").write_text("[tool.uv.workspace]\n", encoding="utf-8")
    top = scratch.resolve() / project.relative_to(scratch).parts[0]
    document = Table.read(project.resolve() / "pyproject.toml")
    if "project" not in document:
        return []
    root = Table.read((workspace_root(project) or project).resolve() / "pyproject.toml")
    tables = [each.table("tool", "uv") for each in (document, root)]
    places = Places(document, tables)

    def entry(name: str, source: Table) -> SourceEntry:
        conditions = {key: source.text(key) for key in ("marker", "extra", "group")}
        found = SourceEntry(name=name, conditions=conditions)
        try:
            if place := places.at(name, source):
                found["url"] = _within(place.url, top, origin, source)
            else:
                found["index"] = _index_url(source, tables)
        except BadInput as error:
            found["problem"] = str(error).replace(f"{top}{os.sep}", "")
        return found

    return [entry(name, source) for name, source in places.sources()]


def _within(url: str, top: Path, origin: GitUrl, source: Table) -> str:
    """Return the URL, or for a path that folder of the same commit. Raises `BadInput`."""
    if not (path := local_path(url)):
        return url
    key = next(each for each in ("path", "workspace", "url", "file") if each in source)
    if not (path := path.resolve()).is_relative_to(top):
        raise source.error(key, "leads out of the repository")
    # A lock can name a folder of a repository, but not a file of one.
    if not any((path / each).is_file() for each in ("pyproject.toml", "setup.py")):
        raise source.error(key, "is not a project's folder")
    return str(origin._replace(subdirectory="/".join(path.relative_to(top).parts)))


def _index_url(source: Table, tables: list[Table]) -> str:
    for index in (each for table in tables for each in table.tables("index")):
        if index.text("url") and index.text("name") == source.text("index") != "":
            return index.text("url")
    raise source.error("index", f"names no [[tool.uv.index]]: {source.text('index')!r}")
