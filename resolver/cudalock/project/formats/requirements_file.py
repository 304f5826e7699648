"""pip's requirements files: https://pip.pypa.io/en/stable/reference/requirements-file-format/."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from cudalock.errors import BadInput
from cudalock.project.collected import EDITABLE, Collected, Line, editable, read_text
from cudalock.project.formats.frozen import as_constraint, as_requirement
from cudalock.tokens import with_variables

MAX_FILES = 100
COMMENT = re.compile(r"(^|\s)#.*")
_LOCAL = re.compile(
    r"(?P<name>[\w.-]+\s*+(\[[^\]]*\])?\s*@\s*+)?(?P<path>\.|[^:@;]+(/|\.whl|\.tar\.gz))"
)
_REPEATED = ("extra_index_url", "trusted_host", "only_binary", "no_binary")
# These are how cudalock works anyway, or are about installing and not about what to install.
_NO_EFFECT = ("--prefer-binary", "--require-hashes", "--no-cache-dir", "--upgrade", "-U")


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
    _Reader(Path(), collected).file(path, asker, _Within(path.parent, (), as_constraints))


def read_lines(lines: Iterable[Line], folder: Path, collected: Collected) -> None:
    """For a `pip:` section, which conda gives to a pip that it starts in `folder`."""
    _Reader(folder, collected).lines(lines, _Within(folder, (), False))


class _Within(NamedTuple):
    folder: Path
    above: tuple[Path, ...]
    """The files that are being read."""
    is_constraint: bool


class _Reader:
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
            if options.hash:
                collected.hashes[requirement] = _sha256s(options.hash, requirement, line)
            self._apply(options, line, within)

    def _placed(self, requirement: str) -> str:
        """pip takes a package's path from the folder that it runs in."""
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


def split_options(line: Line) -> tuple[str, argparse.Namespace]:
    """Its requirement, which may be empty, and its options. Raises `BadInput`."""
    text = with_variables(COMMENT.sub("", line.text).strip())
    requirement, *rest = re.split(r"(?:^|(?<!\s)\s+)(?=-)", text, maxsplit=1)
    try:
        return requirement, _PARSER.parse_args(shlex.split("".join(rest).replace("\\", "/")))
    except ValueError as error:
        raise line.error(str(error)) from error


def joined(lines: Iterable[Line]) -> Iterator[tuple[Line, int]]:
    """A line that ends in a backslash goes on in the next, unless it is a comment.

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
