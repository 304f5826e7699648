"""PDM's sources: pdm-project/pdm@a7e9d001, docs/usage/config.md."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from cudalock.model.request import EVERY_PACKAGE
from cudalock.net.layers import USUAL, Index, IndexRole, Layer, Then
from cudalock.net.logins import with_user
from cudalock.project.tools.tables import Table
from cudalock.urls import without_credentials

_PYPI = "pypi"
_PATTERNS = ("include_packages", "exclude_packages")
_KEYS = ("name", "url", "type", "username", "password", "verify_ssl", *_PATTERNS)


def pdm_layer(pdm: Table) -> Layer:
    """Returns the layer of `[tool.pdm]`. Raises `BadInput`.

    Unless told to respect their order, PDM takes the newest release on any source. So do we, but
    the one named `pypi` only if no other has a release that fits, since it may have a namesake.
    """
    own = {source.text("name"): source for source in pdm.tables("source")}
    for source in own.values():
        source.check_keys(_KEYS)
    stored, is_ignored = _stored(pdm.folder)
    names = [*([] if _PYPI in own or is_ignored else [_PYPI]), *own]
    names += () if is_ignored else (name for name in stored if name not in names)
    resolution = pdm.table("resolution")
    layer = Layer(
        has_default=_PYPI in names,
        only_binary=resolution.texts("only-binary"),
        no_binary=resolution.texts("no-binary"),
        cutoff=resolution.text("exclude-newer") or _stored_cutoff(pdm.folder),
        prereleases=[EVERY_PACKAGE] * resolution.is_on("allow-prereleases"),
    )
    role, is_ordered = IndexRole.EXTRA, resolution.is_on("respect-source-order")
    for name in names:
        source = own.get(name, Table({}, "PDM's ", pdm.folder))
        source = replace(source, values={**stored.get(name, {}), **source.values})
        if name == _PYPI or source.text("url"):
            index = _index(source, IndexRole.DEFAULT if name == _PYPI else role)
            then = Then.LAST_RESORTS if is_ordered or name == _PYPI else Then.PEERS
            layer.indexes.append(replace(index, then=then, is_named=name in own))
            if source.text("verify_ssl") == "false":
                layer.trusted_hosts.append(urlsplit(without_credentials(index.url)).netloc)
        if name == _PYPI and is_ordered:
            role = IndexRole.LAST
    return layer


def _index(source: Table, role: IndexRole) -> Index:
    if (kind := source.text("type") or "index") not in ("index", "find_links"):
        raise source.error("type", f"cannot be {kind!r}")
    url = source.with_root(source.text("url"))
    included, excluded = (
        tuple(re.sub(r"[-_.]+", "-", pattern).lower() for pattern in source.texts(key))
        for key in _PATTERNS
    )
    user = source.text("username"), source.text("password")
    return Index(
        with_user(source.place(url), *user) if url else USUAL,
        role,
        pinned=included,
        excluded=excluded,
        is_flat=kind == "find_links",
    )


def _configs(project: Path) -> list[Table]:
    """Return its configuration files, each of which is outranked by the next."""
    home = os.environ.get("PDM_CONFIG_FILE") or platformdirs.user_config_path("pdm") / "config.toml"
    paths = (platformdirs.site_config_path("pdm") / "config.toml", Path(home), project / "pdm.toml")
    return list(map(Table.read, paths))


def _stored_cutoff(project: Path) -> str:
    texts = (each.table("strategy").text("exclude-newer") for each in reversed(_configs(project)))
    return next(filter(None, texts), "")


def _stored(project: Path) -> tuple[dict[str, dict[str, object]], bool]:
    """Returns the sources in PDM's configuration, and whether it is to use only the project's."""
    found: dict[str, dict[str, object]] = {_PYPI: {}}
    for config in _configs(project):
        for key, value in config.table(_PYPI).values.items():
            if isinstance(value, dict):
                found.setdefault(key, {}).update(value)
            else:
                found[_PYPI][key] = value
    variables = {key: f"PDM_PYPI_{key.upper()}" for key in ("url", "username", "password")}
    variables["ignore_stored_index"] = "PDM_IGNORE_STORED_INDEX"
    found[_PYPI] |= {key: os.environ[name] for key, name in variables.items() if name in os.environ}
    return found, Table(found[_PYPI]).is_on("ignore_stored_index")
