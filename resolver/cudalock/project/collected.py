"""What the files of a request come to."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from pathlib import Path
from typing import Generic, Literal, NamedTuple, TypeVar

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.files import read_start
from cudalock.model.corrections import Correction
from cudalock.model.host import Python
from cudalock.model.request import Project
from cudalock.net.layers import Layer
from cudalock.urls import public_channel

T = TypeVar("T")

SETUP_SCRIPT = "setup.py"
OTHER_FILES = ("environment.yml", "environment.yaml", "requirements.txt", SETUP_SCRIPT)
"""Where a project has its requirements, if not in its pyproject.toml."""
PYTHON_VERSION = Path(".python-version")
MAX_FILE_BYTES = 1 << 20
EDITABLE = "--editable="
"""It starts the text of such a requirement, which is then one word of a command line."""


class Line(NamedTuple):
    text: str
    where: str
    """Such as `environment.yml:7`."""

    def error(self, problem: str, *hints: str) -> BadInput:
        return BadInput(f"{self.where}: {public_channel(problem)}", hints=hints)

    def parsed(self) -> Requirement:
        """As PEP 508 has it. Raises `BadInput`."""
        try:
            return Requirement(self.text)
        except InvalidRequirement as error:
            reason = str(error).partition("\n")[0]
            raise self.error(f"{self.text!r} is not a valid requirement: {reason}") from error


@dataclass(frozen=True)
class Stated(Generic[T]):
    """A value, and the place in a file that states it."""

    value: T
    where: str


class Writer(Enum):
    """Who wrote a line, as far as its file shows."""

    PERSON = auto()
    EITHER = auto()
    """It is in a short file of exact pins."""
    TOOL = auto()
    """`pip freeze` or an export of conda's, which list whatever happened to be installed."""


class Listed(NamedTuple):
    """What is known of a line in a requirements file or an environment file."""

    where: str
    file: str
    writer: Writer
    is_built: bool = False
    """Whether it named a build folder."""
    built: datetime | None = None
    """The time in that folder's name."""


class Choice(NamedTuple):
    """An extra or a group whose requirements are read, as it was asked for or another has it."""

    kind: Literal["extra", "group"]
    name: str
    marker: Marker | None = None


@dataclass
class Collected:
    requirements: list[Line] = field(default_factory=list)
    """As they would be typed on the command line."""
    constraints: list[Line] = field(default_factory=list)
    overrides: list[Line] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)
    hashes: dict[str, frozenset[str]] = field(default_factory=dict)
    """By the text of a requirement."""
    lists: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Values for repeatable flags, by their names in `argparse`."""
    variables: dict[str, str] = field(default_factory=dict)
    index_url: str | None = None
    no_index: bool = False
    pre: bool = False
    project: Project | None = None
    choices: list[Choice] = field(default_factory=list)
    pythons: SpecifierSet = field(default_factory=SpecifierSet)
    python: Stated[Python] | None = None
    """The one that its authors used, which is preferred and not required."""
    preferred: dict[str, Stated[Version]] = field(default_factory=dict)
    """By package, a version to keep if it runs, as an earlier lock's pin is kept."""
    from_prose: dict[str, str] = field(default_factory=dict)
    """For each package that only instructions ask for, their place."""
    listed: list[Line] = field(default_factory=list)
    """The requirements of pip's and conda's files, other than those that hashes vouch for."""
    remarks: list[Line] = field(default_factory=list)
    """The lines of pip's files that are for a person, and have yet to be read as instructions."""
    built: dict[str, datetime | None] = field(default_factory=dict)
    """By its place, each line that named a build folder, and any time in that folder's name."""
    layers: list[Layer] = field(default_factory=list)
    """The index settings in the files that options cannot express."""
    notes: list[str] = field(default_factory=list)
    """What to tell the user was skipped, or read as something else."""
    ignored: list[str] = field(default_factory=list)
    """What to tell the user has no effect."""


def editable(place: str) -> str:
    """Here even a bare word is a folder."""
    is_bare = re.fullmatch(r"\w[\w.-]*(\[.*\])?", place)
    return f"{EDITABLE}{'./' * bool(is_bare)}{place}"


def required_name(requirement: str) -> str:
    """Return the name that a requirement starts with, whether or not the rest is valid."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip().removeprefix(EDITABLE))[0])


def read_text(path: Path, asker: str = "") -> str:
    """As `read_bytes`."""
    data = read_bytes(path, asker)
    return data.decode(json.detect_encoding(data), errors="replace")


def read_bytes(path: Path, asker: str = "") -> bytes:
    """`asker` is where it was included from. Raises `BadInput`."""
    try:
        data = read_start(path, MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"{asker}{': ' * bool(asker)}cannot read {path}: {reason}") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return data
