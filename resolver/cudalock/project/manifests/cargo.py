"""tch in a Cargo.toml, its workspace and its Cargo.lock."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.facts.wrappers import recorded
from cudalock.files import read_toml
from cudalock.project.collected import Line
from cudalock.project.manifests import ranges
from cudalock.project.manifests.references import (
    MAX_FILES,
    Layout,
    Reading,
    Reference,
    beside,
    has_words,
    reachable,
    upwards,
)

_TCH, _SYS, _NAME = "tch", "torch-sys", "cargo:tch"
_MANIFEST, _LOCK = "Cargo.toml", "Cargo.lock"
_TABLES = ("dependencies", "dev-dependencies", "build-dependencies")


class _Dependency(NamedTuple):
    """It is where its version is written, which may be in the workspace's file."""

    path: Path
    keys: tuple[str, ...]
    table: Mapping[str, Any]
    line: Line

    @property
    def allowed(self) -> SpecifierSet:
        text = str(self.table.get("version", "*"))
        try:
            return ranges.of_cargo(text)
        except ValueError:
            raise self.line.error(
                f"{text!r} is not a range of {self.line.text}'s releases"
            ) from None


def _table(values: object, *keys: str) -> Mapping[str, Any]:
    for key in keys:
        values = values.get(key) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _declared(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Mapping[str, Any]]]:
    """Cargo locks one graph for all targets, so every target's dependencies count."""
    for above in [(), *(("target", name) for name in _table(values, "target"))]:
        for kind in _TABLES:
            for key, own in _table(values, *above, kind).items():
                yield (*above, kind, key), _as_table(own)


def _as_table(dependency: object) -> Mapping[str, Any]:
    return dependency if isinstance(dependency, dict) else {"version": dependency}


def _root_of(path: Path) -> Path:
    """Returns the manifest of a package's workspace, or else its own."""
    with suppress(BadInput):
        if isinstance(named := _table(read_toml(path), "package").get("workspace"), str):
            return beside(path, named) / _MANIFEST
    for folder in upwards(path.parent):
        if has_words(root := folder / _MANIFEST, rb"(?m)^\W*workspace *[].]"):
            with suppress(BadInput):
                excluded = _list(_table(read_toml(root), "workspace").get("exclude"))
                if any(
                    path.resolve().is_relative_to((folder / str(e)).resolve()) for e in excluded
                ):
                    continue
            return root
    return path


def _members(path: Path) -> Iterator[Path]:
    values = read_toml(path)
    workspace = _table(values, "workspace")
    excluded = {beside(path, str(each)) for each in _list(workspace.get("exclude"))}
    for pattern in _list(workspace.get("members")):
        names = islice(glob.iglob(str(pattern), root_dir=path.parent), MAX_FILES)
        folders = sorted(beside(path, name) for name in names)
        yield from (folder / _MANIFEST for folder in folders if folder not in excluded)
    shared = map(_as_table, _table(workspace, "dependencies").values())
    for own in (*(own for _, own in _declared(values)), *shared):
        if "path" in own:
            yield beside(path, str(own["path"])) / _MANIFEST


def layout(tops: Sequence[Path]) -> Layout:
    root = _root_of(own := tops[0].with_name(_MANIFEST))
    projects, lock = reachable([own], _members), root.with_name(_LOCK)
    is_used = lock.is_file() and (root == own or _is_needed(own, lock))
    return Layout(projects, [lock] * is_used, [root])


def _is_needed(member: Path, lock: Path) -> bool:
    """Returns whether a member depends on tch. The workspace's lock has the others' crates too."""
    if not has_words(lock, _SYS.encode()):
        return False
    try:
        names = {str(_table(read_toml(member), "package").get("name"))}
        packages = list(map(_table, _list(read_toml(lock).get("package"))))
    except BadInput:
        return True
    while True:
        needs = (
            _list(each.get("dependencies")) for each in packages if str(each.get("name")) in names
        )
        if not (new := {str(name).partition(" ")[0] for own in needs for name in own} - names):
            return _SYS in names
        names |= new


def _dependencies(path: Path, reading: Reading) -> Iterator[_Dependency]:
    toml = reading.toml(path)
    for used, own in _declared(toml.values):
        file, keys = path, used
        if own.get("workspace"):
            file, keys = _root_of(path), ("workspace", "dependencies", used[-1])
            own = _as_table(reading.toml(file).get(*keys))
        if (crate := own.get("package", keys[-1])) in (_TCH, _SYS):
            yield _Dependency(file, keys, own, toml.line(used, crate))


def _locked(path: Path, reading: Reading) -> dict[str, tuple[Version, str]]:
    """Returns the version and the place of each of the two crates that a lock has."""
    if not has_words(path, rb'"(tch|torch-sys)"'):
        return {}
    toml, found = reading.toml(path), {}
    for own in map(_table, _list(toml.get("package"))):
        if (crate := own.get("name")) in (_TCH, _SYS):
            where = toml.draft.at(max(toml.draft.text.find(f'name = "{crate}"'), 0)).where
            found[crate] = _version(own.get("version"), Line(crate, where)), where
    return found


def _version(text: object, line: Line) -> Version:
    try:
        return Version(str(text))
    except InvalidVersion:
        raise line.error(f"{text!r} is not a release of {line.text}") from None


def references(path: Path, reading: Reading) -> Iterator[Reference]:
    if path.name == _LOCK:
        locked = _locked(path, reading)
        if _SYS in locked:
            yield Reference(_NAME, f"=={locked[_SYS][0]}", locked[_SYS][1])
        return
    if not (own := sorted(_dependencies(path, reading), key=lambda each: each.line.text)):
        return
    root, first = _root_of(path), own[0]
    locked = _locked(root.with_name(_LOCK), reading)
    sources = (*own, *_patches(root, first.line, reading))
    if other := next((each for each in sources if {"git", "path"} & each.table.keys()), None):
        yield Reference(_NAME, f"=={_unpublished(other, locked, reading)}", first.line.where)
        return
    versions = _built(own, {crate: version for crate, (version, _) in locked.items()}, reading)
    yield Reference(_NAME, versions, first.line.where, partial(_move, path, reading))


def _patches(root: Path, line: Line, reading: Reading) -> Iterator[_Dependency]:
    for key, own in _table(reading.toml(root).values, "patch", "crates-io").items():
        if _table(own).get("package", key) in (_TCH, _SYS):
            yield _Dependency(root, (), _table(own), line)


def _unpublished(
    own: _Dependency, locked: Mapping[str, tuple[Version, str]], reading: Reading
) -> Version:
    crate = own.line.text
    reading.notes.append(
        f"{own.line.where}: {crate} is not from a registry, and is taken to need the libtorch "
        "of the release with its number"
    )
    if "path" in own.table:
        manifest = beside(own.path, str(own.table["path"])) / _MANIFEST
        if isinstance(version := reading.toml(manifest).get("package", "version"), str):
            return _version(version, own.line)
    if crate not in locked:
        problem = f"only a {_LOCK} can tell which release of {crate} that is"
        raise own.line.error(problem, "make one with `cargo generate-lockfile`")
    return locked[crate][0]


def _built(own: Sequence[_Dependency], locked: Mapping[str, Version], reading: Reading) -> str:
    """Returns the release of tch whose libtorch the build will ask for.

    That is torch-sys's doing, and tch takes any compatible one: 0.18.0 gets 0.18.1, which is for
    another libtorch. The two crates share their numbers wherever that matters.
    """
    allowed = {_TCH: SpecifierSet(), _SYS: SpecifierSet()}
    for each in own:
        allowed[each.line.text] &= each.allowed
    kept = {crate: v for crate, v in locked.items() if v in allowed[crate]}
    first = own[0].line.text
    if first in kept:
        version = kept[first]
    elif (newest := ranges.highest(_NAME, [allowed[first]])).startswith("=="):
        version = Version(newest.removeprefix("=="))
    else:
        return newest
    if first == _SYS or not (rows := recorded()[_NAME].get(version)):
        return f"=={version}"
    fitting = allowed[_SYS] & ranges.of_cargo(rows[0].companions[0].version)
    options = [kept[_SYS]] if _SYS in kept else []
    bindings = next(fitting.filter([*options, *recorded()[_NAME]]), version)
    its = recorded()[_NAME].get(bindings)
    if its and its[0]["libtorch"] == rows[0]["libtorch"]:
        return f"=={version}"
    reading.notes.append(
        f"{own[0].line.where}: Cargo builds tch {version} on {_SYS} {bindings}, "
        f"so it needs the libtorch of tch {bindings}"
    )
    return f"=={bindings}"


def _move(path: Path, reading: Reading, wanted: SpecifierSet) -> None:
    """Cargo mends its own lock once that no longer fits."""
    version = ranges.chosen(_NAME, wanted)
    rows = recorded()[_NAME].get(Version(version))
    pins = {_TCH: version, _SYS: rows[0].companions[0].version if rows else version}
    own = list(_dependencies(path, reading))
    for each in own:
        toml = reading.toml(each.path)
        keys = each.keys if isinstance(toml.get(*each.keys), str) else (*each.keys, "version")
        toml.set(keys, f"={pins[each.line.text]}")
    if next(references(path, reading)).versions != f"=={version}":
        used = next(k for k, _ in _declared(reading.toml(path).values) if k[-1] == own[0].keys[-1])
        reading.toml(path).set((*used[:-1], _SYS), f"={pins[_SYS]}")
