"""Torch.jl, whose libtorch is the `Torch_jll` that the bounds in Julia's registry lead to."""

import re
from collections.abc import Iterator
from datetime import date
from typing import Any

from packaging.version import Version

from cudalock.facts.wrappers import recorded, traits
from cudalock.files import parse_toml
from cudalock.net.archives import tar_files
from cudalock.net.documents import MAX_DOCUMENT_BYTES
from cudalock.sources.registries.common import Cells, Client, final, newer
from cudalock.sources.registries.julia import Registry

_OWN, _WRAPPER, _LIBTORCH = "Torch", "TorchCAPI_jll", "Torch_jll"
_PLATFORMS = {
    ("linux", "x86_64"): "linux-x86_64",
    ("linux", "aarch64"): "linux-aarch64",
    ("macos", "aarch64"): "macos-arm64",
    ("windows", "x86_64"): "windows-x86_64",
}


def newer_rows(client: Client, server: str) -> Iterator[Cells]:
    registry = Registry(server, client.documents, client.downloads, {_OWN, _WRAPPER, _LIBTORCH})
    for version in newer(f"julia:{_OWN}", registry.trees(_OWN)):
        bounds, pins = registry.bounds(_OWN, version), ""
        julia = min(re.findall(r"(?:^| )(\d[\d.]*)", " ".join(bounds["julia"])), key=Version)
        if _WRAPPER in bounds:
            wrapper = final(registry.newest(_WRAPPER, bounds[_WRAPPER]))
            bounds, pins = registry.bounds(_WRAPPER, wrapper), f"julia:{_WRAPPER}=={wrapper}"
        libtorch = final(registry.newest(_LIBTORCH, bounds[_LIBTORCH]))
        yield {
            "package": f"julia:{_OWN}",
            "version": version,
            "date": str(date.today()),  # The registry has none, so any cutoff leaves it out.
            "requires": f"julia:{_LIBTORCH}=={libtorch}",
            "pins": pins,
            "toolchain": f"julia={final(julia)}",
            "read": f"{_OWN}'s Compat.toml in Julia's General registry",
        }
        if Version(libtorch) not in recorded()[f"julia:{_LIBTORCH}"]:
            tree = registry.trees(_LIBTORCH)[libtorch]
            yield from _libtorch_rows(libtorch, _artifacts(client, server, tree))


def _artifacts(client: Client, server: str, tree: str) -> list[Any]:
    url = f"{server}/package/{traits(f'julia:{_LIBTORCH}').uuid}/{tree}"
    package = client.downloads.hashed(f"{_LIBTORCH}.tar.gz", url)
    with client.downloads.path(package).open("rb") as stream:
        for member, file in tar_files(stream):
            if member.name.removeprefix("./") == "Artifacts.toml":
                return list(parse_toml(file.read(MAX_DOCUMENT_BYTES).decode())[_OWN])
    raise ValueError(f"{url} has no Artifacts.toml")


def _libtorch_rows(version: str, artifacts: list[Any]) -> Iterator[Cells]:
    """A build for one CUDA is chosen for the later ones of that major version too."""
    own = {"package": f"julia:{_LIBTORCH}", "version": version}
    own["read"] = f"{_LIBTORCH} {version}, Artifacts.toml"
    for system, platform in _PLATFORMS.items():
        tags = {a.get("cuda", "none") for a in artifacts if (a["os"], a["arch"]) == system}
        cudas = sorted(Version(final(tag)) for tag in tags - {"none"})
        if cudas:
            ranges = " ".join(f">={cuda},<{cuda.major + 1}" for cuda in cudas)
            yield own | {
                "platforms": platform,
                "cuda": ranges,
                "requires": "julia:CUDA_Runtime_jll",
            }
        elif tags:
            yield own | {"platforms": platform, "cuda": "cpu"}
