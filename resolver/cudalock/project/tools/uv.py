"""uv's indexes and limits, from its variables, `uv.toml` and `[tool.uv]`.

The meanings are those of astral-sh/uv@26a9dd4b, docs/concepts/{indexes,configuration-files}.md.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.model.request import EVERY_PACKAGE
from cudalock.net.layers import USUAL, Index, IndexRole, Layer, Then
from cudalock.net.logins import with_user
from cudalock.net.pip_config import is_on
from cudalock.project.tools.tables import Table, pyprojects

_STRATEGIES = {"first-index": Then.NOTHING, "unsafe-best-match": Then.EQUALS}
_STRATEGIES |= dict.fromkeys(("unsafe-first-match", "unsafe-any-match"), Then.LAST_RESORTS)
_INDEX_KEYS = (
    *("name", "url", "default", "explicit", "format", "authenticate", "ignore-error-codes"),
    *("exclude-newer", "cache-control", "hash-algorithm", "publish-url"),
)
_TEXT_VARIABLES = (
    *("index-url", "index-strategy", "exclude-newer", "no-build", "no-binary"),
    *("no-sources", "keyring-provider", "resolution", "prerelease", "torch-backend"),
)
_LIST_VARIABLES = ("extra-index-url", "no-build-package", "no-binary-package", "no-sources-package")


class UvConfig:
    """uv's settings as they apply in one folder. Everything raises `BadInput`."""

    def __init__(self, folder: Path, *, for_pip: bool = False) -> None:
        """With `for_pip`, `[pip]` outranks the rest of its file, as it does for `uv pip`."""
        self._for_pip = for_pip
        self.projects = list(_projects(folder))
        """The `[tool.uv]` tables that may have sources: the nearest, and its workspace's."""

        def parts(tables: Sequence[Table]) -> list[Table]:
            pairs = ((each.table("pip"), each)[:: 1 if for_pip else -1] for each in tables)
            return [part for pair in pairs for part in pair]

        chosen = os.environ.get("UV_CONFIG_FILE")
        own = [_file(Path(chosen))] if chosen else _nearest_file(folder)
        is_off = is_on(os.environ.get("UV_NO_CONFIG", ""))
        self._own = parts([*(own if chosen or not is_off else ()), *self.projects])
        files = [*self._own, *parts([] if chosen or is_off else _users())]
        self.tables = [_variables(files), *files]
        """The variables and the files' tables, each of which outranks the next."""

    def has_sources_for(self, name: str) -> bool:
        return self._without_sources().isdisjoint((name, EVERY_PACKAGE))

    def _without_sources(self) -> set[str]:
        every = [EVERY_PACKAGE] * is_on(self._first("no-sources"))
        return {*every, *map(canonicalize_name, self._all("no-sources-package"))}

    def layer(self, sourced: Sequence[Table], is_chosen: Callable[[Table], bool]) -> Layer:
        """Returns the settings as a layer, with the pins in `sourced` too where `is_chosen`."""
        if (strategy := self._first("index-strategy") or "first-index") not in _STRATEGIES:
            raise self._having("index-strategy").error("index-strategy", f"cannot be {strategy!r}")
        layer, named = Layer(no_index=is_on(self._first("no-index"))), dict[str, Index]()
        for table in self.tables:
            for entry in (*table.tables("index"), *_older_entries(table)):
                index = replace(_index(entry), is_named=any(table is own for own in self._own))
                if (name := entry.text("name")) and named.setdefault(name, index) is not index:
                    continue
                layer.indexes.append(index)
                layer.has_default &= not (entry.is_on("default") and entry.is_on("explicit"))
            layer.find_links += map(table.place, table.texts("find-links"))
            for name in table.table("exclude-newer-package").values:
                cutoff = table.table("exclude-newer-package").text(name)
                layer.cutoffs.setdefault(canonicalize_name(name), cutoff)
        if (then := _STRATEGIES[strategy]) is not Then.NOTHING:
            layer.indexes = [replace(each, then=then) for each in layer.indexes]
        for project in (*self.projects, *sourced):
            layer.indexes += self._pins(project, is_chosen)
        layer.trusted_hosts = [
            re.sub(r"^\w+://|/$", "", host) for host in self._all("allow-insecure-host")
        ]
        layer.only_binary = self._names("no-build", "no-build-package", "only-binary")
        layer.no_binary = self._names("no-binary", "no-binary-package")
        layer.no_sources = self._without_sources()
        layer.keyring = self._first("keyring-provider")
        layer.cutoff = self._first("exclude-newer")
        modes = {EVERY_PACKAGE: self._first("prerelease")}
        for own in (table.table("prerelease-package") for table in reversed(self.tables)):
            modes |= {canonicalize_name(name): own.text(name) for name in own.values}
        layer.prereleases = [name for name, mode in modes.items() if mode == "allow"]
        if self._for_pip and (backend := self._first("torch-backend")) != "auto":
            layer.cuda = backend  # Only `uv pip` takes it.
        return layer

    def _pins(self, project: Table, is_chosen: Callable[[Table], bool]) -> Iterator[Index]:
        """Yields an index for each pin of a project. A variable's name outranks the project's."""
        entries = [*self.tables[0].tables("index"), *project.tables("index")]
        entries += (entry for table in self._own for entry in table.tables("index"))
        for key in (sources := project.table("sources")).values:
            name = canonicalize_name(key)
            for source in sources.tables(key) if self.has_sources_for(name) else ():
                if "index" in source and is_chosen(source):
                    own = (e for e in entries if e.text("name") == source.text("index"))
                    if not (entry := next(own, None)):
                        raise source.error("index", "names no [[tool.uv.index]]")
                    yield replace(
                        _index(entry), role=IndexRole.EXPLICIT, pinned=(name,), is_named=True
                    )

    def _having(self, key: str) -> Table:
        return next((table for table in self.tables if key in table), Table({}))

    def _first(self, key: str) -> str:
        return self._having(key).text(key)

    def _all(self, key: str) -> list[str]:
        return [text for table in self.tables for text in table.texts(key)]

    def _names(self, switch: str, *lists: str) -> list[str]:
        """Returns the packages that a switch or its lists name. Under `[pip]` it is a list too."""
        words = self._having(switch).texts(switch)
        own = [EVERY_PACKAGE if is_on(w) else w for w in words if w not in ("false", "0")]
        return [*own, *(name for key in lists for name in self._all(key))]


def _index(entry: Table) -> Index:
    entry.check_keys(_INDEX_KEYS)
    if (url := entry.text("url")) == USUAL:
        raise entry.error("url", "is missing")
    if (form := entry.text("format") or "simple") not in ("simple", "flat"):
        raise entry.error("format", f"cannot be {form!r}")
    if not all(map(str.isdecimal, codes := entry.texts("ignore-error-codes"))):
        raise entry.error("ignore-error-codes", "must be a list of numbers")
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', entry.text('name').upper())}"
    user = (os.environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    role = IndexRole.DEFAULT if entry.is_on("default") else IndexRole.EXTRA
    return Index(
        with_user(entry.place(url), *user),
        IndexRole.EXPLICIT if entry.is_on("explicit") else role,
        is_flat=form == "flat",
        missing=tuple(map(int, codes)),
        needs_login=entry.text("authenticate") == "always",
        cutoff=entry.text("exclude-newer"),
    )


def _older_entries(table: Table) -> Iterator[Table]:
    for key in ("extra-index-url", "index-url"):
        for url in filter(None, table.texts(key)):
            yield replace(table, values={"url": url, "default": key == "index-url"})


def _variables(files: Sequence[Table]) -> Table:
    def get(key: str) -> str:
        return os.environ.get(f"UV_{key.upper().replace('-', '_')}", "").strip()

    def entry(text: str, *, is_default: bool) -> dict[str, object]:
        # A word is the name of an index in the files, unless it is a folder's.
        own = (e for each in files for e in each.tables("index") if e.text("name") == text)
        if not os.path.exists(text) and (named := next(own, None)):
            place = named.place(named.text("url")) if named.text("url") else ""
            return {**named.values, "url": place, "default": is_default, "explicit": False}
        name, url = re.findall(r"^(?:([\w.-]+)=)?(.*)", text)[0]
        return {"name": name, "url": url, "default": is_default}

    values: dict[str, object] = {key: get(key) for key in _TEXT_VARIABLES}
    values |= {key: get(key).split() for key in _LIST_VARIABLES}
    values["find-links"] = [each for each in get("find-links").split(",") if each]
    values["allow-insecure-host"] = get("insecure-host").split()
    values["index"] = [
        *(entry(text, is_default=False) for text in get("index").split()),
        *(entry(text, is_default=True) for text in get("default-index").split()),
    ]
    return Table({key: value for key, value in values.items() if value}, "uv's variable for ")


def _projects(folder: Path) -> Iterator[Table]:
    is_first = True
    for document in pyprojects(folder):
        table = document.table("tool", "uv")
        if table and (is_first or "workspace" in table):
            yield table
            if "workspace" in table:
                return
        is_first &= not (table or (document.folder / "uv.toml").is_file())


def _nearest_file(folder: Path) -> list[Table]:
    for document in pyprojects(folder):
        if (path := document.folder / "uv.toml").is_file():
            return [Table.read(path)]
        if document.table("tool", "uv"):
            break
    return []


def _file(path: Path) -> Table:
    if not path.is_file():
        raise Table({}).error("UV_CONFIG_FILE", f"names {path}, which does not exist")
    return Table.read(path)


def _users() -> list[Table]:
    get = os.environ.get
    if os.name == "nt":
        user, system = get("APPDATA", ""), [get("PROGRAMDATA", "")]
    else:
        user = get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        system = [*(get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system = [] if is_on(get("UV_NO_SYSTEM_CONFIG", "")) else system
    first = [*filter(os.path.isfile, (Path(each, "uv/uv.toml") for each in system if each))][:1]
    return [Table.read(path) for path in (Path(user, "uv/uv.toml"), *first)]
