"""Reading the files that a job's flags name, and the settings of the tools around them."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.cli.requirements import UNNAMED, parse_requirement
from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.inputs.collected import Collected
from cudalock.inputs.pyproject import Pyproject
from cudalock.inputs.requirements_file import read_requirements
from cudalock.inputs.tools import EVERY_EXTRA, Selection, tool_layers
from cudalock.model.ecosystems import key_name
from cudalock.sources.layers import Layer
from cudalock.urls import local_path

_ADDED = ("channel", "extra_index_url", "find_links", "trusted_host", "only_binary", "no_binary")


def collect(job: Namespace, platform: str, collected: Collected) -> None:
    """Raises `BadInput`."""
    extras, has_pyproject = extras_of(job), False
    for path in map(Path, job.requirement):
        if path.suffix.lower() in (".yml", ".yaml"):
            need_conda(str(path))
            from cudalock.inputs.environment_file import read_environment

            read_environment(path, platform, collected)
        elif path.suffix.lower() == ".toml":
            if not (project := Pyproject(path)).has_requirements:
                raise BadInput(f"{path} has neither [project] nor [dependency-groups]")
            project.read(extras, job.group, collected)
            has_pyproject = True
        else:
            read_requirements(path, collected)
    for path in map(Path, job.constraint):
        read_requirements(path, collected, as_constraints=True)
    if (extras or job.group) and not has_pyproject:
        raise BadInput("extras and groups are those of a pyproject.toml, and none was read")


def add_options(job: Namespace, collected: Collected) -> None:
    """Those that the files have, beneath the job's own flags."""
    for flag in _ADDED:
        setattr(job, flag, list(dict.fromkeys([*getattr(job, flag, ()), *collected.lists[flag]])))
    job.index_url = job.index_url or collected.index_url
    job.no_index |= collected.no_index


def extras_of(job: Namespace) -> list[str]:
    return [*job.extra, *[EVERY_EXTRA] * job.all_extras]


def local_projects(texts: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The folders among some requirements, and what those take from no index, as constraints.

    A folder's metadata has only its dependencies' names. Raises `BadInput`.
    """
    pending = list(map(parse_requirement, texts))
    given = {key_name(each.name) for each in pending if each.url and each.name != UNNAMED}
    given |= {project.name for each in pending for project in _project_at(each.url)}
    folders: list[Path] = []
    constraints: list[str] = []
    for requirement in pending:
        for project in _project_at(requirement.url):
            folders.append(project.path.parent)
            for line in project.placed(sorted(requirement.extras), given):
                constraints.append(line.text)
                pending.append(parse_requirement(line.text))
                given.add(key_name(pending[-1].name))
    return folders, constraints


def layers_of(job: Namespace, dependencies: Sequence[Path], selection: Selection) -> list[Layer]:
    """Those of uv, Poetry and PDM: beside each file of the job, and in the current folder."""
    files = list(map(Path, job.requirement))
    projects = {os.path.realpath(each): each for each in (*(f.parent for f in files), Path())}
    others = [each for each in dependencies if os.path.realpath(each) not in projects]
    for_pip = not any(path.suffix.lower() == ".toml" for path in files)
    return tool_layers(list(projects.values()), others, selection, for_pip=for_pip)


def _project_at(url: str | None) -> Iterator[Pyproject]:
    if (path := local_path(url or "")) and (path / "pyproject.toml").is_file():
        yield Pyproject(path / "pyproject.toml")
