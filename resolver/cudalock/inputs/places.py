"""The folder, repository or file that a project gives in place of a package's name."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.inputs.poetry_config import entries
from cudalock.inputs.tables import Table
from cudalock.inputs.uv_config import UvConfig
from cudalock.urls import path_url

_KINDS = {"git", "url", "path", "workspace"}
_CONDITIONS = {"marker", "extra", "group", "markers", "python", "platform"}


class Place(NamedTuple):
    url: str
    is_editable: bool


class Places:
    """By `[tool.uv.sources]` and Poetry's tables. Everything raises `BadInput`."""

    def __init__(self, document: Table) -> None:
        uv = UvConfig(document.folder)
        self._sources: dict[str, list[Table]] = {}
        for name, source in entries(document.table("tool", "poetry"), _any_marker):
            self._sources.setdefault(name, []).append(source)
        for table in (*reversed(uv.projects), document.table("tool", "uv")):
            for key in (sources := table.table("sources")).values:
                if uv.has_sources_for(name := canonicalize_name(key)):
                    self._sources[name] = sources.tables(key)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._sources)

    def of(self, name: str) -> Place | None:
        """None for a package that comes from an index."""
        if name not in self:
            return None
        source, *others = self._sources[name]
        if others or source.values.keys() & {"workspace", *_CONDITIONS}:
            raise BadInput(
                f"{source.where.rstrip('.')}: cudalock cannot follow the source of {name}",
                hints=["it takes indexes, or one git, url or path with no condition"],
            )
        if "path" in source:
            url = path_url(source.place(source.text("path")))
        else:
            revision = next(
                (f"@{source.text(k)}" for k in ("rev", "tag", "branch") if k in source), ""
            )
            url = source.text("url") or f"git+{source.text('git').removeprefix('git+')}{revision}"
            url += (
                f"#subdirectory={source.text('subdirectory')}" if "subdirectory" in source else ""
            )
        return Place(url, source.is_on("editable") or source.is_on("develop"))

    def __contains__(self, name: str) -> bool:
        return any(_KINDS & source.values.keys() for source in self._sources.get(name, ()))


def _any_marker(_: Marker) -> bool:
    return True
