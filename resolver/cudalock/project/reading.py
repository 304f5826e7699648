"""Reading a project's files, each by its kind, and the settings of the tools around them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.net.layers import Layer
from cudalock.project.collected import EDITABLE, SETUP_SCRIPT, Collected, Line
from cudalock.project.formats.instructions import read_instructions, read_remarks
from cudalock.project.formats.pipfile import PIPFILE, PIPFILE_LOCK, read_pipfile
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.formats.requirements_file import read_requirements
from cudalock.project.formats.script_header import read_header
from cudalock.project.formats.setup_cfg import SETUP_CFG, read_setup_cfg
from cudalock.project.manifests import is_manifest, read_manifest
from cudalock.project.tools.layers import Selection, tool_layers

PYPROJECT = Path("pyproject.toml")
_INSTRUCTIONS = re.compile(
    r".*\.(md|rst|sh|bash|ipynb|dockerfile)|dockerfile.*|readme(\.txt)?|install", re.IGNORECASE
)


def is_toml(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml" and not is_manifest(Path(path))


def is_yaml(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yml", ".yaml")


def is_instructions(path: str | Path) -> bool:
    return bool(_INSTRUCTIONS.fullmatch(Path(path).name))


def is_edited_by_hand(path: str | Path) -> bool:
    """Returns whether a file has requirements in a form that cudalock reads and never changes."""
    name = Path(path).name
    return (
        name in (PIPFILE, PIPFILE_LOCK, SETUP_CFG) or name.endswith(".py") or is_instructions(path)
    )


def collect(
    files: Sequence[str | Path],
    platform: str = "",
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    collected: Collected | None = None,
) -> Collected:
    """Reads the files. Raises `BadInput`, and then a given `collected` has what was read so far."""
    collected, has_extras, has_groups = collected or Collected(), False, False
    for path in map(Path, files):
        if is_manifest(path):
            read_manifest(path, collected, platform)
        elif is_yaml(path):
            need_conda(str(path))
            from cudalock.project.formats.environment_file import read_environment

            read_environment(path, platform, collected)
        elif is_toml(path):
            if not (project := Pyproject(path)).has_requirements:
                raise BadInput(f"{path} has neither [project] nor [dependency-groups]")
            project.read(extras, groups, collected)
            has_extras = has_groups = True
        elif path.name == SETUP_SCRIPT:
            folder = path.parent if path.is_absolute() else f"./{path.parent}"
            collected.requirements.append(Line(f"{EDITABLE}{folder}", str(path)))
        elif path.name in (PIPFILE, PIPFILE_LOCK):
            read_pipfile(path, groups, collected)
            has_groups = True
        elif path.name == SETUP_CFG:
            read_setup_cfg(path, extras, collected)
            has_extras = True
        elif path.suffix == ".py":
            read_header(path, collected)
        elif is_instructions(path):
            read_instructions(path, collected)
        else:
            read_requirements(path, collected)
    read_remarks(collected)
    if (extras and not has_extras) or (groups and not has_groups):
        raise BadInput("extras and groups are those of a pyproject.toml, and none was read")
    return collected


def project_folders(files: Sequence[str]) -> list[Path]:
    """Returns the folders whose settings apply: that of each file, and the current one."""
    folders = (*(Path(each).parent for each in files if not is_instructions(each)), Path())
    return list({os.path.realpath(each): each for each in folders}.values())


def layers_of(
    files: Sequence[str], dependencies: Sequence[Path], selection: Selection
) -> list[Layer]:
    """Returns the index settings of uv, Poetry and PDM, or with no pyproject.toml of `uv pip`."""
    projects = project_folders(files)
    own = set(map(os.path.realpath, projects))
    others = [each for each in dependencies if os.path.realpath(each) not in own]
    return tool_layers(projects, others, selection, for_pip=not any(map(is_toml, files)))
