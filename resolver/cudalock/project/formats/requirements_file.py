"""pip's requirements files, and what `conda list --export` and `pip freeze` write in them.

See https://pip.pypa.io/en/stable/reference/requirements-file-format/.
"""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from cudalock.errors import BadInput
from cudalock.facts.conda import Role, roles
from cudalock.model.conda import as_pep440
from cudalock.model.ecosystems import CONDA, TORCH
from cudalock.project.collected import EDITABLE, Collected, Line, editable, read_text
from cudalock.project.formats.frozen import from_build_folder
from cudalock.project.formats.remarks import is_remark
from cudalock.project.tools.tables import Table
from cudalock.tokens import with_variables
from cudalock.urls import local_path, path_url

MAX_FILES = 100
COMMENT = re.compile(r"(^|\s)#.*")
_LOCAL = re.compile(
    r"(?P<name>[\w.-]+\s*+(\[[^\]]*\])?\s*@\s*+)?(?P<path>\.|[^:@;]+(/|\.whl|\.tar\.gz))"
)
_REPEATED = ("extra_index_url", "trusted_host", "only_binary", "no_binary")
# These are how cudalock works anyway, or are about installing and not about what to install.
_NO_EFFECT = ("--prefer-binary", "--require-hashes", "--no-cache-dir", "--upgrade", "-U")
_EXPORTED = re.compile(r"(?:\S+::)?([\w.-]+)=([^=\s]+)=([\w.+-]+)")
_OF_PIP = "pypi_0"
_IN_PLACE = "dev_0"
_FOR_PYTHON = re.compile(r"(?<![a-z])py(\d|h|_)")
_IN_FOLDER = re.compile(rf"{EDITABLE}((?:file:|[./~]|[A-Za-z]:/).*)")
_AT_FILE = re.compile(r"([\w.-]+)\s*@\s*(file:\S+)")


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False)
        self.add_argument("-r", "--requirement", action="append", default=[])
        self.add_argument("-c", "--constraint", action="append", default=[])
        self.add_argument("-e", "--editable")
        self.add_argument("-i", "--index-url", "--pypi-url")
        self.add_argument("-f", "--find-links", action="append", default=[])
        for name in (*_REPEATED, "hash", "use_feature"):
            self.add_argument(f"--{name.replace('_', '-')}", action="append", default=[])
        self.add_argument("--no-index", action="store_true")
        self.add_argument("--pre", action="store_true")
        self.add_argument(*_NO_EFFECT, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message.replace("unrecognized arguments:", "cudalock does not support"))


_PARSER = _Options()


def read_requirements(
    path: Path, collected: Collected, *, as_constraints: bool = False, asker: str = ""
) -> None:
    """Raises `BadInput`."""
    _RequirementsReader(Path(), collected).file(
        path, asker, _Within(path.parent, (), as_constraints)
    )


def read_lines(lines: Iterable[Line], folder: Path, collected: Collected) -> None:
    """Reads a `pip:` section, which conda gives to a pip that it starts in `folder`."""
    _RequirementsReader(folder, collected).lines(lines, _Within(folder, (), False))


class _Within(NamedTuple):
    folder: Path
    above: tuple[Path, ...]
    """The files that are being read."""
    is_constraint: bool


class _RequirementsReader:
    def __init__(self, start: Path, collected: Collected) -> None:
        self._start = start
        self._collected = collected
        self._read: set[tuple[Path, bool]] = set()

    def file(self, path: Path, asker: str, within: _Within) -> None:
        text, real = read_text(path, asker), path.resolve()
        if real in within.above:
            raise BadInput(f"{asker}: {path} includes itself")
        if len(self._read) == MAX_FILES:
            raise BadInput(f"{asker}: more than {MAX_FILES} files are included")
        if (real, within.is_constraint) not in self._read:
            self._read.add((real, within.is_constraint))
            numbered = (Line(each, f"{path}:{n}") for n, each in enumerate(text.splitlines(), 1))
            self.lines(numbered, within._replace(folder=path.parent, above=(*within.above, real)))

    def lines(self, lines: Iterable[Line], within: _Within) -> None:
        collected = self._collected
        found = collected.constraints if within.is_constraint else collected.requirements
        for line, _ in joined(lines):
            if not within.is_constraint and is_remark(text := uncommented(line)):
                collected.remarks.append(line._replace(text=text))
                continue
            requirement, options = split_options(line)
            if options.editable:
                place = editable(options.editable).removeprefix(EDITABLE)
                requirement = EDITABLE + self._placed(place)
                if within.is_constraint:
                    requirement = as_constraint(line._replace(text=requirement), collected)
            elif requirement:
                read = as_constraint if within.is_constraint else as_requirement
                requirement = self._placed(read(line._replace(text=requirement), collected))
            if requirement:
                found.append(line._replace(text=requirement))
            if requirement and not (within.is_constraint or options.hash):
                collected.listed.append(found[-1])
            if options.hash:
                collected.hashes[requirement] = _sha256s(options.hash, requirement, line)
            self._apply(options, line, within)

    def _placed(self, requirement: str) -> str:
        """Returns a requirement with its path taken from the folder that pip would run in."""
        match = _LOCAL.match(requirement)
        if not match or self._start == Path() or os.path.isabs(requirement[match.start("path") :]):
            return requirement
        start = os.path.join(".", self._start)
        return f"{match['name'] or ''}{start}/{requirement[match.start('path') :]}"

    def _apply(self, options: argparse.Namespace, line: Line, within: _Within) -> None:
        collected, folder = self._collected, within.folder
        collected.index_url = options.index_url or collected.index_url
        collected.no_index |= options.no_index
        collected.pre |= options.pre
        for name in _REPEATED:
            collected.lists[name] += getattr(options, name)
        for link in options.find_links:
            is_beside = "://" not in link and (folder / link).exists()
            collected.lists["find_links"].append(str(folder / link) if is_beside else link)
        for names, is_constraint in ((options.requirement, False), (options.constraint, True)):
            for name in names:
                if "://" in name:
                    raise line.error("a file can be included only from the disk", "download it")
                self.file(folder / name, line.where, within._replace(is_constraint=is_constraint))


def _sha256s(hashes: list[str], requirement: str, line: Line) -> frozenset[str]:
    found = (re.fullmatch(r"sha256:([0-9a-f]{64})", each.lower()) for each in hashes)
    if not requirement or not (digests := frozenset(match[1] for match in found if match)):
        raise line.error("--hash must follow a requirement, and one has to be sha256:DIGEST")
    return digests


def uncommented(line: Line) -> str:
    return COMMENT.sub("", line.text).strip()


def split_options(line: Line) -> tuple[str, argparse.Namespace]:
    """Returns a line's requirement, which may be empty, and its options. Raises `BadInput`."""
    text = with_variables(uncommented(line))
    requirement, *rest = re.split(r"(?:^|(?<!\s)\s+)(?=-)", text, maxsplit=1)
    try:
        return requirement, _PARSER.parse_args(shlex.split("".join(rest).replace("\\", "/")))
    except ValueError as error:
        raise line.error(str(error)) from error


def joined(lines: Iterable[Line]) -> Iterator[tuple[Line, int]]:
    """Yields the lines joined at final backslashes, except for those of comments.

    Each comes with how many it was made of.
    """
    parts: list[Line] = []
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        is_comment = line.text.lstrip().startswith("#")
        parts.append(line._replace(text=" " * is_comment + line.text.rstrip().removesuffix("\\")))
        if is_comment or not line.text.rstrip().endswith("\\") or number == len(lines):
            yield parts[0]._replace(text="".join(part.text for part in parts)), len(parts)
            parts = []


def as_requirement(line: Line, collected: Collected) -> str:
    """Returns a line as a requirement, though conda may have exported it, or "" to leave it out."""
    if not (match := _EXPORTED.fullmatch(line.text)):
        return from_build_folder(line, collected)
    name, version, build = match.groups()
    if build == _IN_PLACE:
        collected.ignored.append(f"{line.where}: {name} was installed in place; name its folder")
        return ""
    return f"{name}=={version}" if build == _OF_PIP else CONDA + line.text


def as_constraint(line: Line, collected: Collected) -> str:
    """Returns a line as a constraint, or "" if it says nothing of a Python package's version."""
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
