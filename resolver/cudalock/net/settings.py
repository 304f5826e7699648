"""Where to look for packages and how to connect, once every layer has had its say."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.net.layers import (
    PYG_PAGES,
    PYPI,
    PYTORCH_INDEX,
    PYTORCH_RELEASES,
    USUAL,
    Index,
    IndexRole,
    Layer,
)
from cudalock.net.logins import Logins
from cudalock.net.pip_config import pip_layer, pip_options
from cudalock.tokens import filled, with_variables
from cudalock.urls import check_url, local_path, path_url, public, quotable, twins

NUGET_INDEX = "https://api.nuget.org/v3/index.json"
_LINKS = "torch_stable.html"
JULIA_SERVER = "https://pkg.julialang.org"
REGISTRY_VARIABLES = {
    "cargo": "CUDALOCK_CRATES_INDEX",
    "maven": "CUDALOCK_MAVEN_REPOSITORY",
    "nuget": "CUDALOCK_NUGET_INDEX",
    "julia": "JULIA_PKG_SERVER",
}


@dataclass(frozen=True)
class Mirror:
    """What another language's tool has in place of its public registry."""

    url: str = field(default="off", repr=False)
    """With its secrets."""
    why_off: str = ""


@dataclass(frozen=True)
class IndexSettings:
    """Where to look for packages. Its URLs are public, and `logins` has their secrets."""

    indexes: tuple[Index, ...] = (Index(PYPI, IndexRole.DEFAULT),)
    """The indexes, in the order in which they are searched."""
    find_links: tuple[str, ...] = ()
    torch_index: str | None = PYTORCH_INDEX
    publishers: str | None = ""
    """A mirror of the publishers' own places, or empty for those themselves. None is off."""
    nuget_index: str | None = NUGET_INDEX
    julia_server: str | None = JULIA_SERVER
    crates_index: str | None = ""
    maven_repository: str | None = ""
    """A mirror, or empty for the public one, or None for off. So is `crates_index`."""
    unusable_mirrors: Mapping[str, str] = field(default_factory=dict)
    """By ecosystem, why its own tool's settings leave no registry to ask."""
    logins: Logins = field(default_factory=Logins)
    has_public_indexes: bool = True
    """Whether indexes are used at all, which pip or uv may be told not to do."""
    no_sources: frozenset[str] = frozenset()
    """The packages for which `[tool.uv.sources]` does not count, or `EVERY_PACKAGE`."""
    offline: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 30
    retries: int = 3

    @property
    def index_url(self) -> str | None:
        return next((each.url for each in self.indexes if each.role is IndexRole.DEFAULT), None)

    def why_off(self, ecosystem: str) -> str:
        """Returns the setting that has turned a registry off."""
        return self.unusable_mirrors.get(ecosystem) or REGISTRY_VARIABLES[ecosystem]

    @property
    def libtorch_url(self) -> str | None:
        """The base URL of the official archives, which lie beside the wheels."""
        return self.torch_index and f"{self.torch_index.removesuffix('/whl')}/libtorch"


def load_settings(
    layers: Sequence[Layer] | None = None,
    pip: Mapping[str, str] | None = None,
    *,
    channels: Sequence[str] = (),
    offline: bool = False,
    mirrors: Mapping[str, Mirror] | None = None,
) -> IndexSettings:
    """Combines the layers, each of which outranks the next, or else pip's. Raises `BadInput`."""
    pip = pip_options() if pip is None else pip
    layers = list(map(_for_torch_index, [pip_layer(pip)] if layers is None else layers))
    for option in ("cert", "client-cert"):
        if option in pip and not Path(pip[option]).expanduser().exists():
            raise BadInput(f"pip's {option} setting names {pip[option]}, which does not exist")
    try:
        timeout = float(pip.get("timeout", IndexSettings.timeout))
        retries = int(pip.get("retries", IndexSettings.retries))
    except ValueError as error:
        raise BadInput(f"pip's timeout and retries settings must be numbers: {error}") from error

    provider = next(filter(None, (layer.keyring for layer in layers)), "")
    logins = Logins(asks_keyring=provider in ("subprocess", "import") and not offline)
    no_index = any(layer.no_index for layer in layers)

    def other_source(variable: str, usual: str) -> str | None:
        text = os.environ.get(variable) or ("off" if no_index else usual)
        return None if text.lower() == "off" else text and logins.add(_index_url(text)).rstrip("/")

    def registry(ecosystem: str, usual: str = "") -> str | None:
        mirror = (mirrors or {}).get(ecosystem)
        return other_source(REGISTRY_VARIABLES[ecosystem], mirror.url if mirror else usual)

    alike = twins(url for layer in layers for url in layer.urls)

    def add(url: str) -> str:
        return logins.add(url, has_twin=public(url).rstrip("/") in alike)

    indexes = tuple(_indexes(layers, add))
    is_off = os.environ.get("CUDALOCK_PUBLISHERS", "").lower() == "off" and not no_index
    named = (each for layer in layers for each in layer.find_links)
    links = (add(_as_url(each)) for each in named if not (is_off and each.startswith(PYG_PAGES)))
    for channel in channels:
        if "://" in channel:
            logins.add(check_url(with_variables(channel)), is_channel=True)
    # As in Julia itself, an empty value turns the server off and the scheme may be left out.
    julia_server = os.environ.get("JULIA_PKG_SERVER", "" if no_index else JULIA_SERVER)
    if julia_server and "://" not in julia_server:
        julia_server = f"https://{julia_server}"
    return IndexSettings(
        indexes=indexes,
        find_links=tuple(dict.fromkeys(links)),
        torch_index=other_source("CUDALOCK_TORCH_INDEX", PYTORCH_INDEX),
        publishers=other_source("CUDALOCK_PUBLISHERS", ""),
        nuget_index=registry("nuget", NUGET_INDEX),
        julia_server=logins.add(check_url(julia_server)).rstrip("/") if julia_server else None,
        crates_index=registry("cargo"),
        maven_repository=registry("maven"),
        unusable_mirrors={name: each.why_off for name, each in (mirrors or {}).items()},
        logins=logins,
        has_public_indexes=not no_index,
        no_sources=frozenset(name for layer in layers for name in layer.no_sources),
        offline=offline,
        cert=os.path.expanduser(pip.get("cert", "")) or None,
        client_cert=os.path.expanduser(pip.get("client-cert", "")) or None,
        proxy=pip.get("proxy"),
        trusted_hosts=tuple(host for layer in layers for host in layer.trusted_hosts),
        timeout=min(timeout, 86_400) if timeout > 0 else IndexSettings.timeout,
        retries=max(retries, 0),
    )


def _for_torch_index(layer: Layer) -> Layer:
    """`CUDALOCK_TORCH_INDEX` also holds where the releases of PyTorch's index are named."""
    if not (root := os.environ.get("CUDALOCK_TORCH_INDEX", "").rstrip("/")):
        return layer
    indexes = []
    for index in layer.indexes:
        if not PYTORCH_RELEASES.fullmatch(index.url):
            indexes.append(index)
        elif root.lower() != "off":
            indexes.append(replace(index, url=root + index.url.removeprefix(PYTORCH_INDEX)))
        elif index.pinned:  # No other index may stand in for it.
            indexes.append(index)
    # The pages of links have the files of the index, which is used unasked.
    own = {x for x in layer.find_links if PYTORCH_RELEASES.fullmatch(x.removesuffix(_LINKS))}
    links = [link for link in layer.find_links if layer.no_index or link not in own]
    return replace(layer, indexes=indexes, find_links=links)


def _indexes(layers: Sequence[Layer], add: Callable[[str], str]) -> Iterator[Index]:
    """Yields the indexes in order. The first default stands, and unused ones give their logins."""
    found: list[Index] = []
    usual: list[str | None] = []
    is_off = False
    for layer in layers:
        is_off |= layer.no_index
        for given in layer.indexes:
            if is_off and not given.url.startswith("http"):
                continue
            url = given.url and add(_index_url(given.url, is_flat=given.is_flat))
            url = url if given.is_flat else url.rstrip("/")
            if is_off:
                continue
            has_default = None in usual or any(each.role is IndexRole.DEFAULT for each in found)
            usual += [url] if given.role is IndexRole.DEFAULT and url != USUAL else []
            if given.role is not IndexRole.DEFAULT or not has_default:
                found.append(replace(given, url=url))
            elif given.pinned:
                found.append(replace(given, url=url, role=IndexRole.EXPLICIT))
        usual += [None] if is_off or not layer.has_default else []
    if None not in usual and not any(each.role is IndexRole.DEFAULT for each in found):
        found.append(Index(USUAL, IndexRole.DEFAULT))
    stand_in = next(filter(None, usual), None if is_off else PYPI)
    for index in sorted(found, key=lambda each: each.role):
        if index.url != USUAL:
            yield index
        elif stand_in:
            yield replace(index, url=stand_in, is_named=False)


def _as_url(text: str) -> str:
    text = with_variables(text)
    if "${" in text:
        filled(text)
    return check_url(text) if "://" in text else path_url(text)


def _index_url(text: str, *, is_flat: bool = False) -> str:
    if "://" in text and len(text.split()) > 1:
        raise BadInput(f"index {quotable(text)!r} has a space or a comment in it")
    url = _as_url(text)
    if (path := local_path(url)) and not (path.is_dir() or (is_flat and path.exists())):
        raise BadInput(f"index {quotable(text)} is neither a URL nor a folder")
    return url
