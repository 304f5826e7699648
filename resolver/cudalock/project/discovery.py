"""Finding a project's files, and reading them and the settings of the tools around them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.net.layers import Layer
from cudalock.project.collected import EDITABLE, OTHER_FILES, SETUP_SCRIPT, Collected, Line
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.formats.requirements_file import read_requirements
from cudalock.project.tools.layers import Selection, tool_layers

PYPROJECT = Path("pyproject.toml")


def is_toml(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".toml"


def is_yaml(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".yml", ".yaml")


def default_files(folder: Path) -> tuple[str, ...]:
    """Returns the files that have the requirements of the project in a folder.

    Many a pyproject.toml is only for packaging or for tools, and the dependencies lie beside it.
    """
    project = Pyproject(folder / PYPROJECT) if (folder / PYPROJECT).exists() else None
    own = [project.path] if project and project.has_requirements else []
    others = [path for name in OTHER_FILES if (path := folder / name).exists()]
    if not (project and project.has_dependencies):
        is_setup = others[1:] and not own and _is_setup_script(others[-1])
        own += [*others[:1], *(others[-1:] if is_setup else ())]
    return tuple(map(str, own))


def _is_setup_script(path: Path) -> bool:
    """Some projects give that name to an installer of their own, which must not be run."""
    text = read_start(path, MAX_TOML_BYTES) if path.name == SETUP_SCRIPT else b""
    return bool(re.search(rb"(?m)^\s*(from|import) (setuptools|distutils|skbuild)", text))


def collect(
    files: Sequence[str | Path],
    platform: str = "",
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    collected: Collected | None = None,
) -> Collected:
    """Reads the files. Raises `BadInput`, and then a given `collected` has what was read so far."""
    collected, has_pyproject = collected or Collected(), False
    for path in map(Path, files):
        if is_yaml(path):
            need_conda(str(path))
            from cudalock.project.formats.environment_file import read_environment

            read_environment(path, platform, collected)
        elif is_toml(path):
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


def project_folders(files: Sequence[str]) -> list[Path]:
    """Returns the folders whose settings apply: that of each file, and the current one."""
    folders = (*(Path(each).parent for each in files), Path())
    return list({os.path.realpath(each): each for each in folders}.values())


def layers_of(
    files: Sequence[str], dependencies: Sequence[Path], selection: Selection
) -> list[Layer]:
    """Returns the index settings of uv, Poetry and PDM, or with no pyproject.toml of `uv pip`."""
    projects = project_folders(files)
    own = set(map(os.path.realpath, projects))
    others = [each for each in dependencies if os.path.realpath(each) not in own]
    return tool_layers(projects, others, selection, for_pip=not any(map(is_toml, files)))
