"""Torch.jl and CUDA.jl in a Project.toml and its Manifest.toml."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.facts.wrappers import NEWEST, traits
from cudalock.project.manifests import ranges
from cudalock.project.manifests.references import Layout, Reading, Reference

_TORCH, _CUDA = _PACKAGES = ("Torch", "CUDA")


def _manifest_in(folder: Path) -> list[Path]:
    """One with a version in its name is only for that Julia, so the newest stands in for none."""
    plain = (folder / name for name in ("JuliaManifest.toml", "Manifest.toml"))
    own = sorted(folder.glob("*Manifest-v*.toml"), key=lambda p: (len(p.name), p.name))
    return [path for path in (*plain, *reversed(own)) if path.is_file()][:1]


def layout(tops: Sequence[Path]) -> Layout:
    projects = [path for path in tops if "Project" in path.name]  # JuliaProject.toml is first.
    manifest = _manifest_in(tops[0].parent)
    return Layout(projects[:1], manifest)


def _installed(path: Path, reading: Reading) -> Iterator[tuple[str, Version, str]]:
    toml = reading.toml(path)
    for package in _PACKAGES:
        keys = ("deps", package) if toml.get("manifest_format") else (package,)
        for own in listed if isinstance(listed := toml.get(*keys), list) else ():
            if isinstance(own, dict) and own.get("uuid") == traits(f"julia:{package}").uuid:
                line = toml.line(keys, package)
                try:
                    yield package, Version(str(own.get("version"))), line.where
                except InvalidVersion:
                    raise line.error(f"it names no release of {package}") from None


def references(path: Path, reading: Reading) -> Iterator[Reference]:
    if "Manifest" in path.name:
        for package, release, where in _installed(path, reading):
            yield Reference(f"julia:{package}", f"=={release}", where)
        return
    toml, manifest = reading.toml(path), _manifest_in(path.parent)
    own = [each for each in _PACKAGES if toml.get("deps", each) == traits(f"julia:{each}").uuid]
    if not own:
        return
    installed = {name: v for each in manifest for name, v, _ in _installed(each, reading)}
    is_current = True
    for package in own:
        name, compat = f"julia:{package}", toml.get("compat", package)
        line = toml.line(("deps" if compat is None else "compat", package), package)
        try:
            union = [SpecifierSet()] if compat is None else ranges.of_julia(str(compat))
        except ValueError:
            raise line.error(f"{compat!r} is not a range of {package}'s releases") from None
        version, versions = installed.get(package), ranges.spanning(name, union)
        if version and any(version in each for each in union):
            versions = f"=={version}"
        elif version:
            is_current = False
            reading.warnings.append(
                f"{manifest[0]} has {package} {version}, which {line.where} rules out; "
                f'run `Pkg.update("{package}")`'
            )
        elif package == _CUDA and _TORCH in own:
            reading.notes.append(
                f"{line.where}: Torch's own bounds limit which CUDA.jl Pkg takes, so run "
                "`cudalock sync` again once there is a Manifest.toml"
            )
        if not (versions.startswith("==") or (package == _CUDA and _TORCH in own)):
            versions = f"[{NEWEST}]{versions}"
        yield Reference(name, versions, line.where, partial(_move, path, package, reading))
    for package in installed.keys() - own if is_current else ():
        where = toml.line(("deps", own[0]), "").where
        yield Reference(f"julia:{package}", f"=={installed[package]}", where)


def _move(path: Path, package: str, reading: Reading, wanted: SpecifierSet) -> None:
    reading.toml(path).set(("compat", package), f"={ranges.chosen(f'julia:{package}', wanted)}")
