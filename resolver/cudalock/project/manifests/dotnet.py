"""TorchSharp and its kin in .NET projects, their solution and their packages.lock.json."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import MAX_TOML_BYTES
from cudalock.project.manifests.msbuild import CENTRAL, IMPLIED, Project, nearest
from cudalock.project.manifests.nuget import TORCHSHARP, Package, Restored, known_name, restored
from cudalock.project.manifests.references import (
    MAX_FILES,
    Layout,
    Reading,
    Reference,
    Unreadable,
    beside,
    contents,
    has_words,
    reachable,
)

_PROJECTS = (".csproj", ".fsproj", ".vbproj")
_LOCK = "packages.lock.json"


def _listed(path: Path) -> Iterator[Path]:
    """Yields a solution's projects or a project's references, which both quote their paths."""
    text = re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", contents(path))
    for quoted in re.findall(rb'"([^"\n]*+)"', text):
        if (name := os.fsdecode(quoted)).endswith(_PROJECTS):
            yield beside(path, name)


def layout(tops: Sequence[Path]) -> Layout:
    central = [path for path in tops if path.name == CENTRAL]
    starts = [path for path in tops if path.name != CENTRAL]
    if not starts:
        nested = (path for deep in ("*", "*/*") for path in tops[0].parent.glob(f"{deep}/*proj"))
        starts = sorted(islice(nested, MAX_FILES))
    projects = [path for path in reachable(starts, _listed) if path.suffix in _PROJECTS]
    shared = {file for path in projects for name in IMPLIED for file in nearest(path.parent, name)}
    for path in [path for path in (*projects, *shared) if has_words(path, rb"<Import\s")]:
        with suppress(BadInput):
            shared.update(Project(path, Reading()).files.values())
    locks = (path.with_name(_LOCK) for path in projects)
    return Layout(projects, [] if projects else central, [*shared, *locks])


def _lock(path: Path, reading: Reading) -> dict[str, Restored]:
    if not has_words(path, rb"(?i)torch|DiffSharp"):
        return {}
    try:
        frameworks = json.loads(reading.draft(path, MAX_TOML_BYTES).text)["dependencies"].values()
        return {
            name.lower(): Restored(str(own.get("requested", "")), str(own["resolved"]))
            for packages in frameworks
            for name, own in packages.items()
            if known_name(name) and own["type"] != "Project"
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        hint = "`dotnet restore --force-evaluate` writes it anew"
        problem = BadInput(f"{path} is not a lock of NuGet's: {error}", hints=[hint])
        raise Unreadable(path, problem) from error


def references(path: Path, reading: Reading) -> Iterator[Reference]:
    if path.suffix in (".sln", ".slnx"):
        return
    project, packages = Project(path, reading), []
    for item in project.items("PackageVersion") if path.name == CENTRAL else project.packages():
        if known_name(item.name):
            # An imported reference may be other projects' too.
            is_own = item.element.draft is reading.draft(path)
            where = item.element.where if is_own else str(path)
            is_alone = is_own and ";" not in item.element.attributes.get("include", "")
            remove = item.element.remove if is_alone else None
            packages.append(Package(item.name, item.version, where, remove))
            if not item.is_sure:
                reading.notes.append(
                    f"{item.element.where}: only MSBuild can tell whether the condition on "
                    f"{item.name} holds, so it is taken to"
                )
    lock = _lock(path.with_name(_LOCK), reading)
    found = restored(packages, lock, reading)
    yield from found
    # Another package has brought it. A project that this one refers to speaks for itself.
    is_named = any(not each.name.startswith("nuget:libtorch") for each in found)
    if (own := lock.get("torchsharp")) and not is_named:
        others = reachable([path], _listed)[1:]
        if not any(has_words(each, rb'(?i)"(Torch|Diff)Sharp') for each in others):
            yield Reference(TORCHSHARP, f"=={own.resolved}", str(path))
