"""Poetry's sources: python-poetry/poetry@f4670233, docs/{repositories,configuration}.md."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs
from packaging.utils import canonicalize_name

from cudalock.model.request import EVERY_PACKAGE, NO_CUTOFF
from cudalock.net.layers import PYTORCH_INDEX, USUAL, Index, IndexRole, Layer, Then
from cudalock.net.logins import with_user
from cudalock.project.formats.poetry_constraints import marker
from cudalock.project.tools.tables import Applies, Table
from cudalock.urls import without_credentials

# `default` and `secondary` are those of Poetry 1, in the order that it searched them.
_PRIORITIES = ("default", "primary", "secondary", "supplemental", "explicit")
_PYPI = "pypi"


def poetry_layer(poetry: Table, applies: Applies) -> Layer:
    """Returns the layer of `[tool.poetry]`. Raises `BadInput`.

    Poetry takes the newest release on any primary source. So do we, but PyPI's only if no other
    has a release that fits, since it may be a namesake.
    """
    sources = sorted(
        poetry.tables("source"),
        key=lambda each: (_PRIORITIES.index(_priority(each)), each.text("name").lower() == _PYPI),
    )
    indexes = {each.text("name").lower(): _index(each) for each in sources}
    layer = Layer(list(indexes.values()))
    # Before Poetry 1.5, a source such as PyTorch's was added to PyPI, and it cannot do without.
    primary = [each for each in layer.indexes if each.role is IndexRole.EXTRA]
    if primary := [each for each in primary if not each.url.startswith(PYTORCH_INDEX)]:
        layer.indexes[layer.indexes.index(primary[-1])] = replace(
            primary[-1], role=IndexRole.DEFAULT
        )
    elif _PYPI in indexes:
        layer.has_default = False
    elif indexes:
        layer.indexes.append(Index(USUAL, IndexRole.DEFAULT, Then.LAST_RESORTS))
    if poetry or (poetry.folder / "poetry.lock").exists():
        _add_limits(layer, poetry.folder, indexes)
    for name, entry in entries(poetry, applies):
        layer.prereleases += [name] * entry.is_on("allow-prereleases")
        if source := entry.text("source").lower():
            if source not in (*indexes, _PYPI):
                raise entry.error("source", "names no [[tool.poetry.source]]")
            index = indexes.get(source, Index(USUAL))
            layer.indexes.append(replace(index, role=IndexRole.EXPLICIT, pinned=(name,)))
    return layer


def entries(poetry: Table, applies: Applies) -> Iterator[tuple[str, Table]]:
    """Yields the dependencies that are more than a version, and are for the target."""
    groups = poetry.table("group")
    tables = [poetry.table("dependencies"), poetry.table("dev-dependencies")]
    for table in (*tables, *(groups.table(name, "dependencies") for name in groups.values)):
        for key in (key for key, value in table.values.items() if not isinstance(value, str)):
            for entry in table.tables(key):
                if not (own := marker(entry)) or applies(own):
                    yield canonicalize_name(key), entry


def _priority(source: Table) -> str:
    older = next((key for key in ("default", "secondary") if source.is_on(key)), "primary")
    if (priority := source.text("priority") or older) not in _PRIORITIES:
        raise source.error("priority", f"cannot be {priority!r}")
    return priority


def _index(source: Table) -> Index:
    source.check_keys(("name", "url", "priority", "default", "secondary"))
    name, url = source.text("name"), source.text("url")
    if url == USUAL and name.lower() != _PYPI:
        raise source.error("url", "is missing")
    roles = {"default": IndexRole.EXTRA, "primary": IndexRole.EXTRA, "explicit": IndexRole.EXPLICIT}
    return Index(
        url and with_user(source.place(url), *_user(name, source.folder)),
        roles.get(_priority(source), IndexRole.LAST),
        Then.PEERS if url and _priority(source) in ("default", "primary") else Then.LAST_RESORTS,
        is_flat=url.endswith((".html", ".htm")),
        is_named=True,
    )


def _add_limits(layer: Layer, project: Path, indexes: Mapping[str, Index]) -> None:
    """Add what Poetry's configuration says about the age and the kind of files."""

    def listed(*keys: str) -> list[str]:
        words = (word.strip() for text in _setting(project, *keys) for word in text.split(","))
        return [EVERY_PACKAGE if w == "true" else w for w in words if w not in ("", "false")]

    layer.no_binary = listed("installer", "no-binary")
    layer.only_binary = listed("installer", "only-binary")
    if (days := "".join(_setting(project, "solver", "min-release-age"))) not in ("", "0"):
        layer.cutoff = f"{days} days"
        names = map(canonicalize_name, listed("solver", "min-release-age-exclude"))
        layer.cutoffs = dict.fromkeys(names, NO_CUTOFF)
        for source in listed("solver", "min-release-age-exclude-source"):
            url = indexes[source.lower()].url if source.lower() in indexes else source
            layer.indexes = [
                replace(each, cutoff=NO_CUTOFF) if _is_at(each, url) else each
                for each in layer.indexes
            ]


def _is_at(index: Index, url: str) -> bool:
    return without_credentials(index.url).rstrip("/") == without_credentials(url).rstrip("/")


def _user(name: str, project: Path) -> Iterator[str]:
    for key in ("username", "password"):
        yield "".join(_setting(project, "http-basic", name, key))


def _setting(project: Path, *keys: str) -> list[str]:
    """Return a value of Poetry's configuration, from its variable or else from its files."""
    if text := os.environ.get(re.sub(r"[.-]", "_", "_".join(["POETRY", *keys]).upper())):
        return [text]
    home = os.environ.get("POETRY_CONFIG_DIR")
    home = home or platformdirs.user_config_dir("pypoetry", appauthor=False, roaming=True)
    paths = (project / "poetry.toml", Path(home, "auth.toml"), Path(home, "config.toml"))
    values = (Table.read(path).table(*keys[:-1]).texts(keys[-1]) for path in paths)
    return next(filter(any, values), [])
