"""The line with which a freeze lists the very project that it was made in."""

import re
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.facts.distributions import well_known
from cudalock.project.collected import (
    EDITABLE,
    SETUP_SCRIPT,
    Collected,
    Line,
    Writer,
    read_text,
    required_name,
)
from cudalock.project.formats.frozen import classified
from cudalock.project.formats.pyproject import Pyproject
from cudalock.urls import local_path

_NAMES = {
    SETUP_SCRIPT: re.compile(r"""\bsetup\s*\((?:[^()]*?,)??\s*name\s*=\s*["']([\w.-]+)["']"""),
    "setup.cfg": re.compile(r"^\[metadata\][^\[]*?^name\s*[=:]\s*([\w.-]+)", re.MULTILINE),
}
_PLACE = re.compile(rf"(?:{EDITABLE})?(?:([\w.-]+)\s*@\s*)?(git\+\S+|file:\S+|/\S+|[A-Za-z]:/\S+)")


def leave_out_own(collected: Collected) -> None:
    """Takes those lines out of the requirements, with a note. Raises `BadInput`."""
    if not collected.listed:
        return
    declared = _declared_name()
    is_installed = any(line.where == SETUP_SCRIPT for line in collected.requirements)
    for line, listed in list(classified(collected)):
        name, place = _named(line)
        if declared:
            is_copy = bool(place) and listed.writer is not Writer.PERSON
            is_own = name == declared and (is_installed or is_copy or listed.writer is Writer.TOOL)
        else:
            is_own = bool(place) and listed.writer is Writer.TOOL and _has_package(name)
        if is_own and line in collected.requirements:
            collected.requirements.remove(line)
            collected.notes.append(f"{line.where}: left out {name}, which is this project")


def _named(line: Line) -> tuple[str, str]:
    """Returns a line's package, and any place that it gives. One that is here has no name."""
    if not (match := _PLACE.fullmatch(line.text)):
        is_plain = re.fullmatch(r"[\w.-]+(===?\S+)?", line.text)
        return required_name(line.text) if is_plain else "", ""
    name, place = match.groups("")
    if place.startswith("git+"):
        egg = re.search(r"[#&]egg=([\w.-]+)", place)
        return canonicalize_name(name or (egg[1] if egg else "")), place
    path = local_path(place) or Path(place)
    return ("", "") if path.exists() else (canonicalize_name(name or path.name), place)


def _declared_name() -> str:
    if (path := Path("pyproject.toml")).is_file() and (name := Pyproject(path).name):
        return name
    for file, pattern in _NAMES.items():
        with suppress(BadInput):  # The request may not depend on that file.
            if Path(file).is_file() and (match := pattern.search(read_text(Path(file)))):
                return canonicalize_name(match[1])
    return ""


def _has_package(name: str) -> bool:
    """A well-known package's folder may be a few patched files, which need the rest."""
    return bool(name) and (
        name not in well_known() and Path(name.replace("-", "_"), "__init__.py").is_file()
    )
