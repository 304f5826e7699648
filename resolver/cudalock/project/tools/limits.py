"""This module reads the constraints, overrides and exclusions in uv's and PDM's settings.

uv's mean what astral-sh/uv@26a9dd4b says in docs/concepts/resolution.md.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.model.corrections import Correction, Kind
from cudalock.project.collected import Collected, Line, required_name
from cudalock.project.formats.direct_sources import Places
from cudalock.project.tools.tables import Table
from cudalock.project.tools.uv import UvConfig

_FOR_ONE_PACKAGE: tuple[Kind, ...] = ("override-dependencies", "exclude-dependencies")


def read_limits(folder: Path, collected: Collected) -> None:
    """Add them to `collected`. Raises `BadInput`."""

    def lines(key: str) -> list[Line]:
        entries = (each for table in uv.tables for each in table.split(key))
        plain = (e for e in entries if key not in _FOR_ONE_PACKAGE or not _is_table(e, key))
        return [line for entry in plain for line in _lines(entry, key)]

    uv, document = UvConfig(folder), Table.read(folder / "pyproject.toml")
    pdm = document.table("tool", "pdm", "resolution")
    overrides = [*map(Places(document).sourced, lines("override-dependencies"))]
    for name in (forced := pdm.table("overrides")).values:
        value = pdm.with_root(forced.text(name))
        sign = " @ " if "://" in value else "==" if re.match(r"\w", value) else ""
        overrides.append(Line(f"{name}{sign}{value}", f"{forced.where}{name}"))
    exclusions = [*lines("exclude-dependencies"), *_lines(pdm, "excludes")]
    excluded = {required_name(line.text) for line in exclusions}
    collected.constraints += lines("constraint-dependencies")
    collected.overrides += (line for line in overrides if required_name(line.text) not in excluded)
    collected.overrides += (
        line._replace(text=f"{line.text} ; sys_platform == 'never'") for line in exclusions
    )
    project = canonicalize_name(document.table("project").text("name"))
    for table in uv.tables:
        collected.corrections += _corrections(table, project, excluded)


def _corrections(table: Table, project: str, excluded: Collection[str]) -> Iterator[Correction]:
    def correction(kind: Kind, target: Table, lines: list[Line]) -> Correction:
        if not (name := canonicalize_name(target.text("name"))):
            raise target.error("name", "is missing")
        if name == project:
            raise target.error("name", "is the project itself", "change its own dependencies")
        for line in lines:
            if line.parsed().url:
                raise line.error("cudalock cannot honour a URL here")
        try:
            version = Version(target.text("version")) if "version" in target else None
        except InvalidVersion as error:
            raise target.error("version", "is not a version") from error
        requires = tuple(line.text for line in lines if required_name(line.text) not in excluded)
        return Correction(kind, name, version, requires)

    for kind in _FOR_ONE_PACKAGE:
        for entry in (each.table(kind) for each in table.split(kind) if _is_table(each, kind)):
            entry.check_keys(("package", "dependencies"))
            yield correction(kind, entry.table("package"), _lines(entry, "dependencies"))
    for entry in table.tables("dependency-metadata"):
        yield replace(
            correction("dependency-metadata", entry, _lines(entry, "requires-dist")),
            requires_python=entry.text("requires-python"),
            extras=tuple(map(canonicalize_name, entry.texts("provides-extra"))),
        )


def _is_table(entry: Table, key: str) -> bool:
    return isinstance(entry.values[key], dict)


def _lines(table: Table, key: str) -> list[Line]:
    return [Line(text, f"{table.where}{key}") for text in table.texts(key)]
