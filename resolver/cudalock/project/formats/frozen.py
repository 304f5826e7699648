"""The lines that `conda list --export` and `pip freeze` write, and that pip itself cannot take."""

import re
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cudalock.facts.conda import Role, roles
from cudalock.model.conda import as_pep440
from cudalock.model.ecosystems import CONDA, TORCH
from cudalock.project.collected import EDITABLE, Collected, Line
from cudalock.project.tools.tables import Table
from cudalock.urls import local_path, path_url

_EXPORTED = re.compile(r"(?:\S+::)?([\w.-]+)=([^=\s]+)=([\w.+-]+)")
_OF_PIP = "pypi_0"
_IN_PLACE = "dev_0"
_FOR_PYTHON = re.compile(r"(?<![a-z])py(\d|h|_)")
_IN_FOLDER = re.compile(rf"{EDITABLE}((?:file:|[./~]|[A-Za-z]:/).*)")
_AT_FILE = re.compile(r"([\w.-]+)\s*@\s*(file:\S+)")


def as_requirement(line: Line, collected: Collected) -> str:
    """Empty for a line that is left out."""
    if not (match := _EXPORTED.fullmatch(line.text)):
        return line.text
    name, version, build = match.groups()
    if build == _IN_PLACE:
        collected.ignored.append(f"{line.where}: {name} was installed in place; name its folder")
        return ""
    return f"{name}=={version}" if build == _OF_PIP else CONDA + line.text


def as_constraint(line: Line, collected: Collected) -> str:
    """Empty for a line that says nothing of a Python package's version."""
    if match := _EXPORTED.fullmatch(line.text):
        name, version, build = match.groups()
        is_python = build == _OF_PIP or _FOR_PYTHON.search(build)
        name = TORCH if roles().get(name) is Role.TORCH else name
        return f"{name}=={version}" if is_python and as_pep440(version) else ""
    # pip lists each of conda's packages with the folder that it was built in, on another machine.
    if (match := _AT_FILE.fullmatch(line.text)) and (path := local_path(match[2])):
        if not (path.is_file() or _is_project(path)):
            try:
                return f"{match[1]}=={parse_wheel_filename(path.name)[1].public}"
            except InvalidWheelFilename:
                return _gone(line, collected)
    # It lists an editable that is in no repository by its folder alone.
    elif match := _IN_FOLDER.fullmatch(line.text):
        if not _is_project(folder := local_path(match[1]) or Path(match[1]).expanduser()):
            return _gone(line, collected)
        if name := Table.read(folder / "pyproject.toml").table("project").text("name"):
            return f"{EDITABLE}{name} @ {path_url(str(folder))}"
    return line.text


def _is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def _gone(line: Line, collected: Collected) -> str:
    file = line.where.rpartition(":")[0]
    collected.ignored.append(f"{file}: lines that name a folder that is gone bind nothing")
    return ""
