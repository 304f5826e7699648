"""TorchSharp, whose bundles on a NuGet feed name the libtorch that each release is for."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.version import Version

from cudalock.binary.members import Archive
from cudalock.facts.wrappers import recorded
from cudalock.sources.registries.common import Cells, Client, final, newer, shim_needs
from cudalock.sources.registries.nuget import RUNTIMES, NuGet, normalised

_OWN = "TorchSharp"
_BUNDLES = {"cpu": "", "cuda-linux": "linux-x86_64", "cuda-windows": "windows-x86_64"}
_LIBTORCH = re.compile(r"libtorch-(?:cpu|cuda-(\d+)\.(\d))(?:-([a-z]+-[a-z]+64))?")
_SHIM = re.compile(r"runtimes/([\w-]+)/native/\w*LibTorchSharp\.(?:so|dll|dylib)")
_PLATFORMS = {runtime: platform for platform, runtime in RUNTIMES.items()}


def newer_rows(client: Client, index: str) -> Iterator[Cells]:
    feed = NuGet(index, client.documents, client.downloads)
    releases = _listed(feed, _OWN)
    for version in newer(f"nuget:{_OWN}", releases):
        bundles = {kind: _listed(feed, f"{_OWN}-{kind}").get(version) for kind in _BUNDLES}
        needs = {kind: _libtorches(entry)[0] for kind, entry in bundles.items() if entry}
        if not needs:  # They are uploaded one by one.
            continue
        libtorch = _series(next(iter(needs.values()))[1])
        own = client.zipped(feed.package_url(_OWN, version), _shims)
        yield _row(_OWN, releases[version], libtorch=f"=={libtorch}", strict="series", **own)
        for kind, (name, its) in needs.items():
            requires = f"nuget:{_OWN}=={version} nuget:{name}=={its}"
            platforms = _BUNDLES[kind] or own["platforms"]
            yield _row(f"{_OWN}-{kind}", bundles[kind], platforms=platforms, requires=requires)
            yield from _libtorch_rows(feed, name, its, own.get("abi", ""))


def _libtorch_rows(feed: NuGet, name: str, version: str, abi: str) -> Iterator[Cells]:
    """A package for no one system depends on one for each."""
    found = _LIBTORCH.fullmatch(name)
    if not found or Version(version) in recorded().get(f"nuget:{name}", {}):
        return
    major, minor, runtime = found.groups()
    needs = _libtorches(entry := _listed(feed, name)[version])
    if platform := _PLATFORMS.get(runtime):
        provides = f"{_series(version)}+{f'cu{major}{minor}' if major else 'cpu'}"
        abi = abi if platform.startswith("linux") else ""
        parts = str(len(needs) or 1)
        yield _row(name, entry, platforms=platform, provides=provides, abi=abi, parts=parts)
    for part, its in () if runtime else needs:
        if platform := _PLATFORMS.get(part.removeprefix(f"{name}-")):
            yield _row(name, entry, platforms=platform, requires=f"nuget:{part}=={its}")
            yield from _libtorch_rows(feed, part, its, abi)


def _row(name: str, entry: Any, **cells: str) -> Cells:
    version, day = normalised(entry["version"]), entry.get("published", "")[:10]
    own = {"package": f"nuget:{name}", "version": version, "date": day}
    return own | {"read": f"NuGet's {name} {version}"} | cells


def _listed(feed: NuGet, name: str) -> dict[str, Any]:
    return {version: each for version, each in feed.releases(name) if each.get("listed", True)}


def _libtorches(entry: Any) -> list[tuple[str, str]]:
    """Those that it depends on. NuGet takes the lowest version of a range."""
    groups = entry.get("dependencyGroups", ())
    needs = (each for group in groups for each in group.get("dependencies", ()))
    return sorted(
        {
            (name, normalised(final(re.findall(r"[\d.]+", each["range"])[0])))
            for each in needs
            if re.fullmatch(r"libtorch[\w.-]*", name := each["id"].lower(), re.ASCII)
        }
    )


def _series(version: str) -> str:
    """A fourth number counts NuGet's packagings of one libtorch."""
    return ".".join(version.split(".")[:3])


def _shims(package: Archive) -> Cells:
    found = filter(None, map(_SHIM.fullmatch, package.names()))
    paths = {_PLATFORMS[each[1]]: each[0] for each in found if each[1] in _PLATFORMS}
    linux = shim_needs(package, paths["linux-x86_64"]) if "linux-x86_64" in paths else {}
    return linux | {"platforms": " ".join(sorted(paths))}
