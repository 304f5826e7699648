"""Changing the requirements in a `pyproject.toml`."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.project.collected import EDITABLE, Choice, Line, editable
from cudalock.project.editing.draft import Drafts, Entry
from cudalock.project.editing.poetry import PoetryEditor
from cudalock.project.editing.requirements import RequirementsEditor
from cudalock.project.editing.toml import Keys, Toml
from cudalock.project.formats.declared import Declared
from cudalock.project.tools.tables import Table
from cudalock.urls import local_path

_MAIN, _EXTRAS = ("project", "dependencies"), ("project", "optional-dependencies")
_GROUPS, _OF_PDM = ("dependency-groups",), ("tool", "pdm", "dev-dependencies")
_OF_UV, _SOURCES = ("tool", "uv", "dev-dependencies"), ("tool", "uv", "sources")
_OURS = ("tool", "cudalock")
_NAMING = {
    "extra": ("extra", "extras"),
    "group": ("group", "groups", "default-groups", "include-group", "include-groups"),
}
_PREFIXED = re.compile(r"[A-Za-z]+:")


class PyprojectEditor:
    """What PEP 508 has no room for, such as `cargo:tch`, goes in `[tool.cudalock]`."""

    def __init__(self, path: Path, drafts: Drafts, target: str = "") -> None:
        self._toml = Toml(drafts.of(path))
        self._poetry = PoetryEditor(self._toml)
        self._target, self._drafts = target, drafts

    def entries(self) -> Iterator[Entry]:
        toml = self._toml
        for listed, section in self._lists():
            items = toml.get(*listed)
            for index, text in enumerate(items if isinstance(items, list) else ()):
                if isinstance(text, str):
                    keys, text = (*listed, index), self._root.with_root(text)
                    text = editable(text[3:].strip()) if text.startswith("-e ") else text
                    replace, remove = partial(self._replace, keys), partial(self._remove, keys)
                    yield Entry(toml.line(keys, text), section, replace, remove)
        for extra, paths in Declared(self._root).files.items():
            section = Choice("extra", extra) if extra else None
            own = (
                each for path in paths for each in RequirementsEditor(path, self._drafts).entries()
            )
            yield from (each._replace(section=section) for each in own)
        yield from self._poetry.entries(with_main=self._is_poetrys)

    def add(self, text: str, section: Choice | None) -> None:
        """A path must have its package's name."""
        toml = self._toml
        is_group = bool(section and section.kind == "group")
        extra = canonicalize_name(section.name) if section else ""
        if _PREFIXED.match(text):
            if section:
                raise toml.draft.at(0).error(f"{text} cannot be in an extra or a group")
            toml.append((*_OURS, "requirements"), text)
        elif not is_group and (paths := Declared(self._root).files.get(extra)):
            if text.startswith(EDITABLE) or local_path(Requirement(text).url or ""):
                raise Line("", str(paths[-1])).error("setuptools takes no path in this file")
            RequirementsEditor(paths[-1], self._drafts).add(text, None)
        elif keys := self._list_for(section):
            toml.append(keys, self._without_path(text))
            self._set_path(text)
        else:
            self._poetry.add(text, section)

    def _list_for(self, section: Choice | None) -> Keys | None:
        """None where Poetry's tables are the place."""
        toml = self._toml
        wanted = section and section._replace(name=canonicalize_name(section.name))
        lists = (keys for keys, own in self._lists() if own == wanted and keys[:2] != _OURS)
        if found := next((keys for keys in lists if toml.get(*keys)), None):
            return found
        if wanted and section and section.kind == "group":
            is_poetrys = self._is_poetrys or wanted.name in self._poetry.groups
            return None if is_poetrys else toml.spelled(_GROUPS, section.name)
        if self._is_poetrys and not (section and toml.get(*_EXTRAS)):
            return None
        keys = _EXTRAS if section else _MAIN
        if toml.get("project") is None:
            raise toml.draft.at(0).error("there is no [project]", "add one, or give --group")
        if keys[1] in self._root.table("project").texts("dynamic"):
            raise toml.line(("project", "dynamic"), "").error(
                f"its {keys[1]} are dynamic, so only its build backend knows where they are",
                "edit the file that has them, and run `cudalock resolve`",
            )
        return toml.spelled(keys, section.name) if section else keys

    def _lists(self) -> Iterator[tuple[Keys, Choice | None]]:
        yield _MAIN, None
        for table in (_EXTRAS, _GROUPS, _OF_PDM):
            for key in self._root.table(*table).values:
                name = canonicalize_name(key)
                yield (*table, key), Choice("extra" if table is _EXTRAS else "group", name)
        yield _OF_UV, Choice("group", "dev")
        yield (*_OURS, "requirements"), None
        yield (*_OURS, "targets", self._target, "requirements"), None

    def _replace(self, keys: Keys, text: str) -> None:
        is_standard = not _PREFIXED.match(text)
        self._toml.set(keys, self._without_path(text) if is_standard else text)
        if is_standard:
            self._set_path(text)

    def _remove(self, keys: Keys) -> None:
        """With it go a list and a source that `add` would have made for it."""
        toml, listed = self._toml, keys[:-1]
        name = _name_in(toml.get(*keys))
        source = toml.get(*(place := toml.spelled(_SOURCES, name)))
        is_alone = sum(_name_in(each.line.text) == name for each in self.entries()) == 1
        if is_alone and isinstance(source, dict) and source.keys() - {"editable"} == {"path"}:
            toml.remove(place)
        toml.remove(listed if toml.is_made(listed) and not self._is_named(listed) else keys)

    def _is_named(self, listed: Keys) -> bool:
        """Whether something else in the file may refer to that extra or group."""
        if not (section := dict(self._lists())[listed]):
            return False
        if section.kind == "extra" and any(
            _name_in(text) == _name_in(self._root.table("project").text("name"))
            and canonicalize_name(section.name)
            in map(canonicalize_name, re.findall(r"[\[,]\s*([\w.-]+)", text))
            for text in (each.line.text for each in self.entries())
        ):
            return True
        tools = self._root.table("tool").values
        tables = [self._toml.get(*_GROUPS), *map(tools.get, ("cudalock", "uv", "poetry"))]
        return canonicalize_name(section.name) in map(
            canonicalize_name, _named_in(tables, _NAMING[section.kind])
        )

    def _without_path(self, text: str) -> str:
        """PEP 508 has only absolute paths, which hold in no other checkout."""
        parsed = Requirement(text.removeprefix(EDITABLE))
        if not local_path(parsed.url or ""):
            return text.removeprefix(EDITABLE)
        parsed.url = None
        return str(parsed)

    def _set_path(self, text: str) -> None:
        parsed = Requirement(text.removeprefix(EDITABLE))
        if parsed.url and local_path(parsed.url):
            keys = self._toml.spelled(_SOURCES, parsed.name)
            source = {"path": self._toml.path_to(parsed.url)}
            self._toml.set(
                keys, source | {"editable": True} if text.startswith(EDITABLE) else source
            )

    @property
    def _root(self) -> Table:
        path = self._toml.draft.path
        return Table(self._toml.values, f"{path}: ", path.parent)

    @property
    def _is_poetrys(self) -> bool:
        """Poetry 2 writes to `[project]`, unless its own table has the dependencies."""
        root = self._root
        own = root.table("tool", "poetry", "dependencies").values.keys() - {"python"}
        is_left = "dependencies" in root.table("project").texts("dynamic") or "project" not in root
        return Declared(root).is_poetrys and bool(own or is_left)


def _name_in(text: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", text.strip(), maxsplit=1)[0])


def _named_in(value: object, keys: Collection[str], key: str = "") -> Iterator[str]:
    """The strings that those keys have, at any depth."""
    if isinstance(value, dict):
        yield from (text for own, each in value.items() for text in _named_in(each, keys, own))
    elif isinstance(value, list):
        yield from (text for each in value for text in _named_in(each, keys, key))
    elif isinstance(value, str) and key in keys:
        yield value
