"""Holding a request to where the projects around it say that each package is."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement

from cudalock.errors import BadInput
from cudalock.model.conda import CondaRequirement
from cudalock.model.ecosystems import CONDA, key_name
from cudalock.net.layers import Layer
from cudalock.project.collected import EDITABLE, Collected, Line
from cudalock.project.formats.direct_sources import Places
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.reading import is_toml, layers_of, project_folders
from cudalock.project.requirement_text import UNNAMED, parse_requirement
from cudalock.project.tools.layers import Selection
from cudalock.project.tools.tables import Applies, Table
from cudalock.project.tools.unsupported import refuse_ruled_out, refuse_unhonoured
from cudalock.project.workspace import members
from cudalock.sources.conda.condarc import channel_pins
from cudalock.urls import local_path, public_channel


def overridden(lines: Iterable[Line], overrides: Sequence[Line]) -> Iterator[Line]:
    """To uv and PDM, an override replaces a project's own requirement too."""
    parsed = [(each, parse_requirement(each.text)) for each in dict.fromkeys(overrides)]
    for line in lines:
        own = parse_requirement(line.text)
        found = [pair for pair in parsed if key_name(pair[1].name) == key_name(own.name)]
        if not found:
            yield line
        for given, override in found:
            new = Requirement(str(override))
            new.extras |= own.extras
            if own.marker:
                new.marker = own.marker & new.marker if new.marker else own.marker
            yield given._replace(text=f"{EDITABLE * given.text.startswith(EDITABLE)}{new}")


class Sources(NamedTuple):
    layers: list[Layer]
    """The other tools' index settings."""
    constraints: list[str]
    """One for each package that comes from a folder, a repository or a file."""
    requirements: list[str]
    """Those of the project's extras that a member of its workspace wants."""


def sources_of(
    files: Sequence[str],
    requirements: Sequence[str],
    bounds: Sequence[str],
    collected: Collected,
    applies: Applies,
) -> Sources:
    """`bounds` has the constraints and the overrides. Raises `BadInput`."""
    pending, limits = list(map(parse_requirement, requirements)), map(parse_requirement, bounds)
    folders, more = project_folders(files), list[str]()
    urls = {name_of(each): each.url for each in (*limits, *pending) if each.url}
    # The projects that are read have their dependencies among the requirements already.
    projects = list(map(Path, filter(is_toml, files)))
    for folder in folders:
        refuse_unhonoured(folder, for_pip=not projects)
    urls = {Pyproject(path).name: "" for path in projects} | urls
    constraints: list[str] = []
    selection = Selection(applies, choices := list(collected.choices))

    def place(name: str, places: Places) -> None:
        if name not in urls and (found := places.of(name, selection)):
            urls[name] = found.url
            constraints.append(found.requirement(name, ()))

    def follow(requirements: list[Requirement], *, are_needed: bool) -> None:
        """A folder's metadata has only its dependencies' names, and not their sources."""
        for each in requirements:
            is_own = bool(own and own.name == key_name(each.name) and each.extras and are_needed)
            project = _project(own.url if own and is_own else each.url or urls.get(name_of(each)))
            if not project or not _is_for_target(each, applies):
                continue
            if (key := (project.path.parent, frozenset(each.extras))) not in seen:
                seen[key] = None
                for inner in project.requirements(sorted(each.extras), choices):
                    if not inner.url and _is_for_target(inner, applies):
                        place(key_name(inner.name), project.places)
                    # A member wants extras of the project, whose metadata the solver never reads.
                    more.extend([str(inner)] * (is_own and inner not in requirements))
                    requirements.append(inner)

    own, others = collected.project, []
    bounded = [*bounds, *(line.text for line in collected.constraints)]
    asked = set(map(name_of, [*pending, *map(parse_requirement, bounded)]))
    for folder in folders:
        places = Places(Table.read(folder / "pyproject.toml"))
        for name in places:
            if name in asked or name in places.named or places.is_here(name, selection):
                place(name, places)
                others.append(Requirement(name))
    seen: dict[tuple[Path, frozenset[str]], None] = {}
    follow(pending, are_needed=True)
    for member in (each for folder in folders for each in members(folder).values()):
        if project := _project(member.as_uri()):
            for name in filter(project.places.named.__contains__, project.places):
                place(name, project.places)
    for path in projects:
        refuse_ruled_out(path.parent, Selection(applies, collected.choices), pending)
    follow(others, are_needed=False)
    dependencies = list(dict.fromkeys(folder for folder, _ in seen))
    return Sources(
        [*collected.layers, *layers_of(files, dependencies, selection)], constraints, more
    )


def name_of(requirement: Requirement) -> str:
    """Returns the package's name, which for a folder is in its `pyproject.toml`, if anywhere."""
    project = _project(requirement.url) if requirement.name == UNNAMED else None
    return (project and project.name) or key_name(requirement.name)


def _project(url: str | None) -> Pyproject | None:
    folder = local_path(url or "")
    path = folder and folder / "pyproject.toml"
    return Pyproject(path) if path and path.is_file() else None


def _is_for_target(requirement: Requirement, applies: Applies) -> bool:
    with suppress(UndefinedComparison, UndefinedEnvironmentName):  # The solver reports these.
        return not requirement.marker or applies(requirement.marker)
    return False


def conda_pins(asked: Sequence[CondaRequirement]) -> Iterator[str]:
    """Yields the pins in conda's settings that name a channel. Raises `BadInput`."""
    for text in channel_pins():
        pin = parse_requirement(CONDA + text)
        if not any(each.name == pin.name for each in asked):
            raise BadInput(
                f"conda's pinned_packages setting has {public_channel(text)}, which cudalock can "
                "honour only for a package that is asked for",
                hints=[f"ask for {pin.name} too, or remove the pin"],
            )
        yield CONDA + text
