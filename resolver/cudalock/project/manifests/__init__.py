"""The files in which Rust, .NET, Julia and Java projects name their wrapper of libtorch.

Each is read as text. Their tools' own reports of a project (`cargo metadata`, MSBuild's
`-getItem`, Maven's effective POM) run its code or fetch its packages; their lockfiles do neither.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, cast

from cudalock.errors import BadInput
from cudalock.project.collected import Choice, Collected
from cudalock.project.editing.draft import Drafts, Editor, Entry
from cudalock.project.manifests.references import (
    SYSTEMS,
    Ecosystem,
    Reading,
    Reference,
    Unreadable,
    has_words,
)
from cudalock.project.requirement_text import parse_requirement

_OF_NUGET = rb"(?i:TorchSharp|DiffSharp|libtorch-|TorchVision|TorchAudio)"


class _Kind(NamedTuple):
    module: str
    names: str
    mention: bytes
    """A file without this names no wrapper, so most projects' files are never parsed."""

    @property
    def reader(self) -> Ecosystem:
        return cast(Ecosystem, import_module(f"{__name__}.{self.module}"))


_SCRIPTS = _Kind("scripts", r".+\.(fsx|csx|dib|ipynb)", rb"nuget: *" + _OF_NUGET)
_DOTNET = _Kind("dotnet", r".+\.([cf]sproj|vbproj|slnx?)|Directory\.Packages\.props", _OF_NUGET)
_KINDS = (
    _Kind("cargo", r"Cargo\.(toml|lock)", rb"\btch\b|torch-sys"),
    _DOTNET,
    _Kind("julia", r"(Julia)?(Project|Manifest(-v[\d.]+)?)\.toml", rb"\b(Torch|CUDA)\b"),
    _Kind("maven", r"pom\.xml", rb"ai\.djl"),
    _SCRIPTS,
)


def _kind_of(path: Path) -> _Kind | None:
    return next((kind for kind in _KINDS if re.fullmatch(kind.names, path.name)), None)


def is_manifest(path: Path) -> bool:
    """Returns whether a file is of one of those kinds. Most notebooks are Python's."""
    if path.suffix == ".ipynb":
        return has_words(path, _SCRIPTS.mention)
    return bool(_kind_of(path))


def manifests_in(folder: Path) -> list[Path]:
    """Returns a project's files that name a wrapper, or that may and cannot be read."""
    paths = _files(folder, "|".join(kind.names for kind in _KINDS))
    if not any(_kind_of(path) is _DOTNET for path in paths):
        paths += _files(folder / "src", r".+\.slnx?")
    found: dict[str, list[Path]] = {}
    for kind in _KINDS:
        own = [path for path in paths if _kind_of(path) is kind]
        # Beside a project, a script is a demonstration, and may be for any release.
        if own and not (kind is _SCRIPTS and found.get(_DOTNET.module)):
            found[kind.module] = _naming(kind, own)
    return [path for own in found.values() for path in own]


def prefixes_of(files: Sequence[str]) -> list[str]:
    """Returns the prefix, such as `cargo:`, of the wrappers in each that is a manifest."""
    kinds = (_kind_of(path) for path in map(Path, files) if is_manifest(path))
    return [f"{'nuget' if k in (_DOTNET, _SCRIPTS) else k.module}:" for k in kinds if k]


def _files(folder: Path, pattern: str) -> list[Path]:
    with suppress(OSError):
        names = sorted(filter(re.compile(pattern).fullmatch, os.listdir(folder)))
        return [folder / name for name in names if os.path.isfile(folder / name)]
    return []


def _naming(kind: _Kind, tops: Sequence[Path]) -> list[Path]:
    """Returns those of some files, and of the projects that they list, that name a wrapper."""
    layout = kind.reader.layout(tops)
    every = (*layout.projects, *layout.fallbacks, *layout.shared)
    if not any(has_words(path, kind.mention) for path in every):
        return []

    def names_one(path: Path) -> bool:
        try:
            return bool(_on_any_system(path, Drafts()))
        except Unreadable as error:
            return any(has_words(each, kind.mention) for each in (path, error.path))
        except BadInput:
            return True

    return [*filter(names_one, layout.projects)] or [*filter(names_one, layout.fallbacks)][:1]


def _references(path: Path, reading: Reading) -> list[Reference]:
    kind = _kind_of(path)
    assert kind
    return list(kind.reader.references(path, reading))


def _on_any_system(path: Path, drafts: Drafts) -> list[Reference]:
    found = (each for system in SYSTEMS for each in _references(path, Reading(drafts, system)))
    return list({each.line: each for each in found}.values())


def _meant(path: Path) -> list[Path]:
    """A solution, a workspace or a parent that names no wrapper itself stands for its projects."""
    kind = _kind_of(path)
    assert kind
    return [path] if _on_any_system(path, Drafts()) else _naming(kind, [path])


def read_manifest(path: Path, collected: Collected, platform: str = "") -> None:
    """Adds the release of the wrapper that a file's own tool will build. Raises `BadInput`.

    The platform is by default this machine's.
    """
    reading = Reading(Drafts(), platform.partition("-")[0])
    lines = (each.line for own in _meant(path) for each in _references(own, reading))
    collected.requirements += {line.text: line for line in lines}.values()
    collected.notes += (
        text for text in dict.fromkeys(reading.notes) if text not in collected.notes
    )
    collected.ignored += reading.warnings


class _ManifestEditor:
    def __init__(self, path: Path, drafts: Drafts) -> None:
        self._path, self._drafts, self._files = path, drafts, _meant(path)

    def entries(self) -> Iterator[Entry]:
        for path in self._files:
            yield from map(self._entry, _on_any_system(path, self._drafts))

    def add(self, text: str, section: Choice | None) -> None:
        how = "add it with its own package manager, and run `cudalock sync`"
        if ":" not in parse_requirement(text).name:
            how = "list Python's packages in a requirements.txt, which may start empty"
        raise BadInput(f"cudalock does not add {text} to {self._path}", hints=[how])

    def _entry(self, reference: Reference) -> Entry:
        line = reference.line

        def replace(text: str) -> None:
            new = parse_requirement(text)
            if not reference.move:
                raise line.error(f"the version of {new.name} follows from another package's")
            reference.move(new.specifier)

        def remove() -> None:
            if not reference.remove:
                how = "remove it with its own package manager, and run `cudalock sync`"
                raise line.error(f"cudalock does not remove {reference.name} from there", how)
            reference.remove()

        return Entry(line, None, replace, remove)


def editor_for(path: Path, drafts: Drafts) -> Editor:
    """Returns an editor that changes a wrapper's version wherever that is written."""
    return _ManifestEditor(path, drafts)
