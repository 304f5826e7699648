"""Reading the files that a job's flags name, and the settings of the tools around them."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.net.layers import Layer
from cudalock.project.collected import EDITABLE, SETUP_SCRIPT, Collected, Line
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.formats.requirements_file import read_requirements
from cudalock.project.tools.layers import EVERY_EXTRA, Selection, tool_layers

_ADDED = ("channel", "extra_index_url", "find_links", "trusted_host", "only_binary", "no_binary")


def collect(
    files: Sequence[str | Path],
    platform: str = "",
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    collected: Collected | None = None,
) -> Collected:
    """Raises `BadInput`, and then a `collected` that was given has what was read so far."""
    collected, has_pyproject = collected or Collected(), False
    for path in map(Path, files):
        if path.suffix.lower() in (".yml", ".yaml"):
            need_conda(str(path))
            from cudalock.project.formats.environment_file import read_environment

            read_environment(path, platform, collected)
        elif path.suffix.lower() == ".toml":
            if not (project := Pyproject(path)).has_requirements:
                raise BadInput(f"{path} has neither [project] nor [dependency-groups]")
            project.read(extras, groups, collected)
            has_pyproject = True
        elif path.name == SETUP_SCRIPT:
            folder = path.parent if path.is_absolute() else f"./{path.parent}"
            collected.requirements.append(Line(f"{EDITABLE}{folder}", str(path)))
        else:
            read_requirements(path, collected)
    if (extras or groups) and not has_pyproject:
        raise BadInput("extras and groups are those of a pyproject.toml, and none was read")
    return collected


def add_options(job: Namespace, collected: Collected) -> None:
    """Those that the files have, beneath the job's own flags."""
    for flag in _ADDED:
        setattr(job, flag, list(dict.fromkeys([*getattr(job, flag, ()), *collected.lists[flag]])))
    job.index_url = job.index_url or collected.index_url
    job.no_index |= collected.no_index


def extras_of(job: Namespace) -> list[str]:
    return [*job.extra, *[EVERY_EXTRA] * job.all_extras]


def project_folders(job: Namespace) -> list[Path]:
    """Those whose settings apply: beside each file of the job, and the current one."""
    folders = (*(Path(each).parent for each in job.requirement), Path())
    return list({os.path.realpath(each): each for each in folders}.values())


def pyprojects_of(job: Namespace) -> list[Path]:
    """Return those among the job's files. With none, it is what `uv pip` would be used for."""
    return [Path(each) for each in job.requirement if Path(each).suffix.lower() == ".toml"]


def layers_of(job: Namespace, dependencies: Sequence[Path], selection: Selection) -> list[Layer]:
    """Those of uv, Poetry and PDM."""
    projects = project_folders(job)
    own = set(map(os.path.realpath, projects))
    others = [each for each in dependencies if os.path.realpath(each) not in own]
    return tool_layers(projects, others, selection, for_pip=not pyprojects_of(job))
