"""The pins in a `uv.lock`, a `poetry.lock` or a venv, for a project with no lock of ours."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.host.platforms import Interpreter
from cudalock.lock.earlier import Change, public_versions
from cudalock.lock.lockfile import Lock
from cudalock.model.earlier import Earlier
from cudalock.project.formats import poetry_constraints
from cudalock.project.tools.tables import Table
from cudalock.urls import filename, without_credentials

_NAMES = ("uv.lock", "poetry.lock")
_EXTRA = re.compile(r"""\bextra\s*[=!]=\s*["'][\w.-]+["']""")


class _Pin(NamedTuple):
    version: Version
    files: list[str]
    would_compile: bool
    """Whether it has wheels, and none for the target."""


@dataclass(frozen=True)
class OtherLock:
    """As one target sees it. Such a lock is for many, and may have a package more than once."""

    path: Path
    pins: Mapping[str, _Pin]
    commits: Mapping[str, Mapping[tuple[str, str], str]]
    """By package, as `Earlier` has them."""

    @classmethod
    def find(cls, folders: Iterable[Path], target: Interpreter) -> Self | None:
        """Entries that make no sense are passed over. Raises `BadInput`."""
        paths = (folder / name for folder in folders for name in _NAMES)
        if not (path := next(filter(Path.is_file, paths), None)):
            return None
        pins: dict[str, _Pin] = {}
        commits: dict[str, dict[tuple[str, str], str]] = {}
        for package in Table.read(path).tables("package"):
            with suppress(AttributeError, KeyError, TypeError, ValueError, BadInput):
                if not _applies(package, target):
                    continue
                name, source = canonicalize_name(package.text("name")), package.table("source")
                if "git" in source or source.text("type") == "git":
                    commits[name] = dict(_commits(source))
                elif not source or "registry" in source or source.text("type") == "legacy":
                    pin = _pin(package, target)
                    pins[name] = max(pins.get(name, pin), pin, key=_rank)
        return cls(path, pins, commits)

    @classmethod
    def of_installed(cls, prefix: Path, versions: Mapping[str, str]) -> Self:
        """Takes the packages of an environment that another tool made as its pins."""
        pins = {}
        for name, version in versions.items():
            with suppress(InvalidVersion):
                pins[name] = _Pin(Version(version), [], would_compile=False)
        return cls(prefix, pins, {})

    def earlier(self, upgrade: Collection[str]) -> Earlier:
        """Raises `BadInput` for a package to upgrade that it lacks."""
        loose = tuple(map(canonicalize_name, upgrade))
        if unknown := [name for name in loose if name not in (*self.pins, *self.commits)]:
            raise BadInput(f"{self.path} has no {unknown[0]}")
        kept = {n: pin for n, pin in self.pins.items() if not (n in loose or pin.would_compile)}
        commits = (own for name, own in self.commits.items() if name not in loose)
        return Earlier(
            versions={name: pin.version for name, pin in kept.items()},
            files=frozenset(file for pin in kept.values() for file in pin.files),
            commits={key: commit for own in commits for key, commit in own.items()},
            any_variant=True,  # Its build of torch was a guess at the host.
            upgraded=loose,
        )

    def whatever_the_python(self) -> Earlier:
        """Returns its pins with those that have no wheel for the target, for choosing a Python."""
        versions = {name: pin.version for name, pin in self.pins.items()}
        return replace(self.earlier(()), versions=versions)

    def changes(self, new: Lock) -> list[Change]:
        """Only what moved, since it also has the packages of other platforms and groups."""
        return [
            Change(name, self.pins[name].version.public, version)
            for name, version in sorted(public_versions(new).items())
            if name in self.pins and version != self.pins[name].version.public
        ]


def _rank(pin: _Pin) -> tuple[bool, Version]:
    return not pin.would_compile, pin.version


def _applies(package: Table, target: Interpreter) -> bool:
    """Whichever extras and groups are chosen. Poetry has a marker for each group."""
    markers = package.values.get("resolution-markers") or package.values.get("markers") or []
    if isinstance(markers, dict):
        markers = [markers.get(group, "") for group in package.texts("groups")]
    texts = [_EXTRA.sub("os_name != ''", m) for m in Table({"": markers}).texts("")]
    pythons = poetry_constraints.pythons(Table({"python": package.text("python-versions")}))
    holds = (not text or target.evaluate(Marker(text), "") for text in texts or [""])
    return target.satisfies(pythons) and any(holds)


def _pin(package: Table, target: Interpreter) -> _Pin:
    listed = (each for key in ("wheels", "sdist", "files") for each in package.tables(key))
    files = [f.text("file") or filename(f.text("url") or f.text("path")) for f in listed]
    ranks = [target.rank(name) for name in files if name.endswith(".whl")]
    return _Pin(Version(package.text("version")), files, set(ranks) == {None})


def _commits(source: Table) -> Iterator[tuple[tuple[str, str], str]]:
    """uv writes `URL?branch=NAME#COMMIT`, and Poetry has a key for each part."""
    parts = urlsplit(without_credentials(source.text("git") or source.text("url")))
    query: dict[str, Any] = dict(parse_qsl(parts.query))
    asked = query.get("rev") or query.get("tag") or query.get("branch") or source.text("reference")
    commit = parts.fragment or source.text("resolved_reference")
    bare = parts._replace(query="", fragment="").geturl().removesuffix(".git")
    if re.fullmatch("[0-9a-f]{40}", commit):
        for url in (bare, f"{bare}.git"):
            yield (url, "" if asked == "HEAD" else asked), commit
