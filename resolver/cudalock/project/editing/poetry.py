"""Changing the dependencies in Poetry's tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.project.collected import EDITABLE, Choice
from cudalock.project.editing.draft import Entry
from cudalock.project.editing.toml import Keys, Toml
from cudalock.project.formats.declared import poetry_requirement
from cudalock.project.tools.tables import Table
from cudalock.urls import GitUrl, local_path

_POETRY = ("tool", "poetry")
_MAIN, _EXTRAS = (*_POETRY, "dependencies"), (*_POETRY, "extras")
_PLACES = ("git", "rev", "tag", "branch", "subdirectory", "url", "path", "file", "develop")


class PoetryEditor:
    def __init__(self, toml: Toml) -> None:
        self._toml = toml

    @property
    def groups(self) -> dict[str, Keys]:
        names = self._toml.get(*_POETRY, "group") or ()
        older = (*_POETRY, "dev-dependencies")
        found: dict[str, Keys] = {} if self._toml.get(*older) is None else {"dev": older}
        return found | {canonicalize_name(n): (*_POETRY, "group", n, "dependencies") for n in names}

    def entries(self, *, with_main: bool) -> Iterator[Entry]:
        for name, table in self.groups.items():
            yield from self._entries(table, Choice("group", name))
        yield from self._entries(_MAIN, None) if with_main else ()

    def add(self, text: str, section: Choice | None) -> None:
        toml, name = self._toml, Requirement(text.removeprefix(EDITABLE)).name
        table: Keys = _MAIN
        value = self._value(text)
        if section and section.kind == "group":
            new = (*_POETRY, "group", section.name, "dependencies")
            table = self.groups.get(canonicalize_name(section.name), new)
        elif section:
            value["optional"] = True
        keys = toml.spelled(table, name)
        if (old := toml.get(*keys)) is None:
            toml.set(keys, value["version"] if value.keys() == {"version"} else value)
        elif not (section and section.kind == "extra"):
            if section or not (isinstance(old, dict) and old.get("optional")):
                raise toml.line(keys, "").error(f"{name} is there, for other conditions", "edit it")
            toml.remove((*keys, "optional"))
        if section and section.kind == "extra":
            toml.append(toml.spelled(_EXTRAS, section.name), name)

    def _entries(self, table: Keys, section: Choice | None) -> Iterator[Entry]:
        toml = self._toml
        for key, value in (toml.get(*table) or {}).items():
            if key.lower() == "python":
                continue
            for index, own in enumerate(value if isinstance(value, list) else [value]):
                is_one_of = isinstance(value, list) and len(value) > 1
                keys = (*table, key, index) if isinstance(value, list) else (*table, key)
                line = toml.line(keys, "")
                entry = Table(own if isinstance(own, dict) else {"version": own}, f"{line.where}: ")
                line = line._replace(text=poetry_requirement(key, entry))
                whole, replace = keys if is_one_of else (*table, key), partial(self._replace, keys)
                extras = [] if section else self._extras_with(key)
                if not (extras and entry.is_on("optional")):
                    yield Entry(line, section, replace, partial(self._remove, whole, extras))
                    continue
                for each in extras:
                    remove = partial(self._remove, None if extras[1:] else whole, [each])
                    extra = Choice("extra", canonicalize_name(str(each[-2])))
                    yield Entry(line, extra, replace, remove)

    def _extras_with(self, name: str) -> list[Keys]:
        return [
            (*_EXTRAS, extra, index)
            for extra, names in (self._toml.get(*_EXTRAS) or {}).items()
            for index, each in enumerate(names)
            if canonicalize_name(each) == canonicalize_name(name)
        ]

    def _remove(self, keys: Keys | None, extras: list[Keys]) -> None:
        for each in reversed(extras) if not (keys and isinstance(keys[-1], int)) else ():
            self._toml.remove(each[:-1] if self._toml.is_made(each[:-1]) else each)
        if keys:
            self._toml.remove(keys)

    def _replace(self, keys: Keys, text: str) -> None:
        """Its conditions, its index and whether it is optional stay."""
        toml, new = self._toml, self._value(text)
        if isinstance(old := toml.get(*keys), str):
            toml.set(keys, new["version"] if new.keys() == {"version"} else new)
            return
        new.pop("markers", None)
        for key in (key for key in new if new[key] != old.get(key)):
            toml.set((*keys, key), new[key])
        if new.get("version") != "*":
            for key in old.keys() & {*_PLACES, "version"} - new.keys():
                toml.remove((*keys, key))

    def _value(self, text: str) -> dict[str, Any]:
        parsed = Requirement(text.removeprefix(EDITABLE))
        value: dict[str, Any]
        if not parsed.url:
            value = {"version": ",".join(sorted(map(str, parsed.specifier), reverse=True)) or "*"}
        elif parsed.url.startswith("git+"):
            value = dict(zip(("git", "rev", "subdirectory"), GitUrl.parse(parsed.url), strict=True))
        elif local_path(parsed.url):
            value = {"path": self._toml.path_to(parsed.url), "develop": text.startswith(EDITABLE)}
        else:
            value = {"url": parsed.url}
        value |= {"extras": sorted(parsed.extras), "markers": str(parsed.marker or "")}
        return {key: each for key, each in value.items() if each}
