"""The folder, repository or file that a project gives in place of a package's name."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.project.collected import EDITABLE, Line, required_name
from cudalock.project.formats import poetry_constraints
from cudalock.project.tools.layers import Selection
from cudalock.project.tools.poetry import entries
from cudalock.project.tools.tables import Table
from cudalock.project.tools.uv import UvConfig
from cudalock.project.workspace import members
from cudalock.urls import local_path, path_url

_KINDS = {"git", "url", "path", "file", "workspace"}
_CONDITIONS = {"marker", "extra", "group", "markers", "python", "platform"}


class Place(NamedTuple):
    url: str
    is_editable: bool
    is_virtual: bool
    """Whether it is a folder of which only the dependencies are installed."""

    def requirement(self, name: str, extras: Collection[str]) -> str:
        chosen = f"[{','.join(sorted(extras))}]" if extras else ""
        return f"{EDITABLE * self.is_editable}{name}{chosen} @ {self.url}"


class Places:
    """By `[tool.uv.sources]`, a workspace and Poetry's tables. Everything raises `BadInput`."""

    def __init__(self, document: Table, only: Sequence[Table] | None = None) -> None:
        """`only` are `[tool.uv]` tables to read in place of all settings, the strongest first."""
        uv = UvConfig(document.folder) if only is None else None
        self._sources: dict[str, list[Table]] = {}
        for name, source in entries(document.table("tool", "poetry"), _any_marker) if uv else ():
            self._sources.setdefault(name, []).append(source)
        self._document, self._poetrys = document, set(self._sources)
        self._members = members(document.folder)
        found = {name: [Table({"workspace": True})] for name in self._members}
        for table in reversed([document.table("tool", "uv"), *uv.projects] if uv else only or ()):
            sources = table.table("sources")
            found |= {canonicalize_name(key): sources.tables(key) for key in sources.values}
        self._sources |= {name: found[name] for name in found if not uv or uv.has_sources_for(name)}

    def sources(self) -> Iterator[tuple[str, Table]]:
        """Yield every source with its package's name, even one that names an index."""
        return ((name, source) for name, own in self._sources.items() for source in own)

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._sources)

    def of(self, name: str, selection: Selection | None = None) -> Place | None:
        """None for a package that comes from an index.

        Without `selection`, so is one whose source depends on the target or on what is chosen.
        """
        sources = self._sources.get(name, [])
        if selection:
            sources = [each for each in sources if _is_chosen(each, selection)]
        elif sources[1:] or any(each.values.keys() & _CONDITIONS for each in sources):
            return None
        return next(filter(None, (self.at(name, source) for source in sources)), None)

    def at(self, name: str, source: Table) -> Place | None:
        """Return the place that one source gives, whatever its conditions, or None for an index."""
        if not _KINDS & source.values.keys():
            return None
        if source.is_on("lfs") or {"git", "path"} <= source.values.keys():
            raise source.unhonoured("lfs" if source.is_on("lfs") else "path")
        if "workspace" in source:
            other = source.text("workspace")
            own = self._members if other == "true" else members(source.folder / other)
            if other == "false" or name not in own:
                raise source.error("workspace", "names no member of this workspace")
            url = path_url(str(own[name]))
            return Place(url, source.text("editable") != "false", _is_virtual(url, source))
        inner = source.text("subdirectory")
        if path := source.text("path") or source.text("file"):
            url = path_url(source.place(path))
            if inner and (folder := local_path(url)) and folder.is_dir():
                url, inner = (folder / inner).as_uri(), ""
        else:
            revision = next(
                (f"@{source.text(k)}" for k in ("rev", "tag", "branch") if k in source), ""
            )
            # Poetry also takes git's short form, `git@host:name.git`.
            git = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", source.text("git"))
            url = source.text("url") or f"git+{git.removeprefix('git+')}{revision}"
        url += f"#subdirectory={inner}" if inner else ""
        is_editable = source.is_on("editable") or source.is_on("develop")
        return Place(url, is_editable, _is_virtual(url, source))

    def sourced(self, line: Line) -> Line:
        """A name may mean something other than the package on an index."""
        parsed = line.parsed()
        if not (place := self.of(canonicalize_name(parsed.name))):
            return line
        marker = f" ; {parsed.marker}" if parsed.marker else ""
        return line._replace(text=place.requirement(parsed.name, parsed.extras) + marker)

    @cached_property
    def named(self) -> set[str]:
        """The packages that the project requires anywhere: in any extra and in any group too.

        uv and Poetry lock all of those together, so such a package has its source whoever needs it.
        """
        project, uv = self._document.table("project"), self._document.table("tool", "uv")
        if "optional-dependencies" in project.texts("dynamic"):
            return set(self._sources)
        tables = (project.table("optional-dependencies"), self._document.table("dependency-groups"))
        lists = [each for table in tables for each in table.values.values()]
        lists += (project.texts("dependencies"), uv.texts("dev-dependencies"))
        texts = (text for each in lists if isinstance(each, list) for text in each)
        return self._poetrys | {required_name(text) for text in texts if isinstance(text, str)}

    def is_here(self, name: str, selection: Selection) -> bool:
        """Whether it is a project or a file on this disk."""
        try:
            path = (place := self.of(name, selection)) and local_path(place.url)
        except BadInput:
            return False
        marks = (path, path / "pyproject.toml", path / "setup.py") if path else ()
        return any(each.is_file() for each in marks)

    def __contains__(self, name: str) -> bool:
        return any(_KINDS & source.values.keys() for source in self._sources.get(name, ()))


def _is_chosen(source: Table, selection: Selection) -> bool:
    return selection.has(source) and selection.holds(poetry_constraints.marker(source))


def _is_virtual(url: str, source: Table) -> bool:
    if not ((folder := local_path(url)) and (folder / "pyproject.toml").is_file()):
        return False
    own = Table.read(folder / "pyproject.toml").table("tool", "uv")
    return (source.text("package") or own.text("package")) == "false"


def _any_marker(_: Marker) -> bool:
    return True
