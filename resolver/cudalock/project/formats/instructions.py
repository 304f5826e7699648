"""The install commands in a README, a Dockerfile, a shell script or a notebook.

This is a stranger's text. It is never run, no index or URL in it is used, and an exact version is
only preferred, since it was written for its author's GPU.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.facts.conda import roles
from cudalock.facts.distributions import packages_of, well_known, wheel_for_conda
from cudalock.facts.flavours import flavours
from cudalock.facts.frameworks import rows
from cudalock.facts.freezes import MEDDLES, Kind, detail_of, is_a
from cudalock.facts.unindexed import is_used_by, unindexed
from cudalock.files import read_start
from cudalock.host.platforms import OLDEST_PYTHON
from cudalock.model.ecosystems import CONDA
from cudalock.model.host import Python
from cudalock.model.listing import some
from cudalock.net.layers import PYTORCH_INDEX
from cudalock.project.collected import (
    EDITABLE,
    Collected,
    Line,
    Stated,
    Writer,
    read_text,
    required_name,
)
from cudalock.project.formats.frozen import classified
from cudalock.project.formats.remarks import MACHINES, ROW
from cudalock.project.formats.requirements_file import joined
from cudalock.project.requirement_text import parse_requirement
from cudalock.tokens import UnsetVariable
from cudalock.urls import local_path, public

MAX_NOTEBOOK_BYTES = 16 << 20
MAX_REQUIREMENTS = 200
_MAX_LINES, _MAX_LINE, _MAX_COMMANDS = 10_000, 4000, 500
_INSTALLER = (
    r"(?:(?:\S*/)?python[\d.]* +-m +|uv +|\{sys\.executable\} +-m +|\S*/)?(?:pip[\d.]*|mim)"
)
"""OpenMMLab's mim hands its arguments to pip."""
_COMMAND = re.compile(
    rf"(?:sudo +(?:-\w+ +)*|\w+=\S* +)*(?:(?P<pip>{_INSTALLER})|(?:\S*/)?(?:conda|(?:micro)?mamba))"
    r" +(?:-\S+ +)*(?:install|create) +(?P<words>.*)"
)
_PROMPT = re.compile(
    r"\s*(?:[-*+>]\s+|\d+[.)]\s+)*(?:\([\w.-]+\)\s*)?(?:[$!%>]\s*|RUN\s+(?:--\S+\s+)*)?"
)
_IN_CODE = re.compile(r"`([^`]++)`|<code>([^<]*+)</code>")
_NAMED_PYTHON = re.compile(
    r"(?i)(?<![\w/.-])python ?(?:version )?[:=]{0,2} ?(3\.\d\d?)\b(?!\.?\d*\+)"
)
_LISTED = re.compile(
    r"\s*+(?:[-*+]|\d+\.)?\s*+\[?([\w.-]++)(?:\]\([^()\s]*+\))?"
    r"(?: *+(?:==?|:) *+| ++)v?(\d+\.\d+(?:\.\d+)?)(?:\+cu\d+)?\s*"
)
_REPOSITORY = re.compile(r"(git\+|git clone (?:--\S+ )*+)?(https://[\w.:-]++/[\w./@-]++)")
_ON_GITHUB = re.compile(r"https://github\.com/[\w.-]++/[\w.-]++")
_WITH_VALUE = {
    *("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "-t", "--target"),
    *("--no-binary", "--only-binary", "--trusted-host", "--prefix", "--root", "--src", "--timeout"),
    *("--global-option", "--install-option", "-C", "--config-settings", "--upgrade-strategy"),
    *("--default-timeout", "--cache-dir", "--proxy", "--python", "--progress-bar"),
    *("-n", "--name", "-p", "--file", "--channel", "--clone"),
}
_INDEX_OPTIONS = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links"}
_INSTALLERS = {
    "pip",
    "wheel",
    "setuptools",
    "uv",
    "conda",
    "mamba",
    "virtualenv",
    "pipenv",
    "poetry",
}
_FOR_A_DEVICE = re.compile(r"cpu|gpu|tpu|rocm|(and-)?cuda.*")


def read_instructions(path: Path, collected: Collected, used: Set[str] | None = None) -> None:
    """Adds what the file's commands install, or of that only the packages that are `used`.

    What cannot be understood is skipped, with a note.
    """
    try:
        lines = list(islice(_cells(path) if path.suffix == ".ipynb" else _lines(path), _MAX_LINES))
    except BadInput as error:
        collected.notes.append(f"{error}; it was skipped")
        return
    reader = _Reader(collected)
    reader.used = used
    for line, _ in joined(lines):
        if len(line.text) <= _MAX_LINE and reader.commands < _MAX_COMMANDS:
            reader.read(line)
    if len(lines) == _MAX_LINES or reader.commands >= _MAX_COMMANDS:
        collected.notes.append(f"{path} is too long, so only its start was read")
    reader.finish()


def read_remarks(collected: Collected) -> None:
    """Reads as instructions the lines of requirements files that pip cannot install."""
    lines, collected.remarks = collected.remarks, []
    if lines:
        places = some([line.where for line in lines])  # A command may have a secret in it.
        collected.notes.append(
            f"{places}: pip cannot install such a line, so it was read as instructions,"
            " whose exact versions are only preferred"
        )
    reader = _Reader(collected)
    for line in lines:
        if not (row := ROW.fullmatch(line.text)):
            reader.read(line._replace(text=line.text[:_MAX_LINE]))
            continue
        _, name, between, version = row.groups("")
        pin = f"=={version.partition('+')[0]}" * bool(version)
        if name.lower() in (*MACHINES, *roles()) or wheel_for_conda(name):
            reader.from_conda(name.lower() + pin, line)
        elif "=" in between or not version:
            reader.from_pip(name + pin, line)
        elif name not in _INSTALLERS:  # As in `Ubuntu 18.04`.
            reader.skip(line, f"{name[:80]}, which is not known to be a package on PyPI")
    reader.finish()


def as_instructions(collected: Collected, modules: Set[str], guides: Iterable[Path]) -> None:
    """Reads the lines of pip's and conda's files anew, as if instructions had them, then `guides`.

    Of what a tool has listed or a guide names, it requires only the packages of these `modules`.
    """
    used, frameworks = packages_of(modules), {row["package"] for row in rows("imported")}
    if used.isdisjoint(frameworks):  # A package such as Keras imports it, and does not say so.
        used |= frameworks
    tops = {module.partition(".")[0] for module in modules}
    names = (required_name(line.text) for line in collected.requirements)
    used |= {name for name in names if is_used_by(name, tops)}
    writers = {line: listed.writer for line, listed in classified(collected)}
    lines, collected.requirements, collected.listed = collected.requirements, [], []
    reader = _Reader(collected)
    for line in lines:
        name = required_name(line.text.removeprefix(CONDA))
        is_litter = writers.get(line) is Writer.TOOL or is_a(name, Kind.CONDA)
        reader.used = used if is_litter else None
        if line.text.startswith(CONDA):
            reader.from_conda(line.text.removeprefix(CONDA), line)
        elif line in writers and (instead := _for_unusable(line)) is not None:
            if instead in well_known():
                collected.notes.append(f"{line.where}: took any release of {instead} for that line")
                reader.take(Requirement(instead), line)
            else:
                reader.skip(line, "a line that is no requirement, or whose path is not here")
        elif line in writers and not re.search(rf"[@/]|^{EDITABLE}|^\.", line.text):
            reader.take(line.parsed(), line)
        elif not (reader.used and "@ " in line.text) or required_name(line.text) in used:
            collected.requirements.append(line)
    reader.finish()
    for path in guides:
        read_instructions(path, collected, used)


def _for_unusable(line: Line) -> str | None:
    """Returns None for a line that can be installed, and otherwise any package that it names."""
    try:
        requirement = parse_requirement(line.text)
    except UnsetVariable:
        raise
    except BadInput:
        return required_name(line.text)
    path = local_path(requirement.url or "")
    return canonicalize_name(requirement.name) if path and not path.exists() else None


def repository_of(module: str, path: Path) -> Line | None:
    """Returns, as a requirement, a repository that the file names and that is named for a module.

    One that is cloned or installed may have more words in its name than one that is only linked.
    """
    word = canonicalize_name(module)
    in_name = re.compile(rf"(^|-){word.replace('-', '-?')}(-|$)")
    with suppress(BadInput):
        for line in islice(_lines(path), _MAX_LINES):
            for command, text in _REPOSITORY.findall(line.text[:_MAX_LINE]):
                url = text.rstrip("/.")
                name = canonicalize_name(url.rpartition("/")[2].partition("@")[0])
                is_linked = name == word and _ON_GITHUB.fullmatch(url)
                if is_linked or (command and in_name.search(name)):
                    return line._replace(text=f"git+{url}")
    return None


def names_with(module: str, path: Path) -> Iterator[str]:
    """Yields the file's words that have a module's name as a part, as `stanford_openie` does."""
    with suppress(BadInput):
        for line in islice(_lines(path), _MAX_LINES):
            words = map(canonicalize_name, re.findall(r"[A-Za-z0-9][\w-]*+", line.text[:_MAX_LINE]))
            yield from (each for each in words if f"-{canonicalize_name(module)}-" in f"-{each}-")


def _lines(path: Path) -> Iterator[Line]:
    for number, text in enumerate(read_text(path).splitlines(), 1):
        yield Line(text.replace("\xa0", " "), f"{path}:{number}")


def _cells(path: Path) -> Iterator[Line]:
    """Yields the lines of a notebook's code that go to a shell. Raises `BadInput`."""
    try:
        cells = json.loads(read_start(path, MAX_NOTEBOOK_BYTES))["cells"]
        for number, cell in enumerate(cells, 1):
            if cell["cell_type"] == "code":
                for text in "".join(cell["source"]).splitlines():
                    yield Line(text, f"{path}:cell {number}")
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        limit = f"{MAX_NOTEBOOK_BYTES >> 20} MiB"
        raise BadInput(f"{path} is no notebook of at most {limit}") from error


class _Reader:
    def __init__(self, collected: Collected) -> None:
        self._collected = collected
        self.commands = 0
        self.used: Set[str] | None = None
        """The only packages to require, if any other's version is just to be preferred."""
        self._mentioned: list[tuple[Requirement, Line]] = []
        """Pins that stand in the prose, and in no command."""
        self._pythons: list[tuple[bool, Stated[Python]]] = []
        """Each is marked if it stands in prose."""

    def read(self, line: Line) -> None:
        spans = [a or b for a, b in _IN_CODE.findall(line.text)]
        for text in spans if spans else [line.text]:
            text = re.sub(r"(^|\s)#.*", "", text)
            for part in re.split(r"&&|\|\||;\s++(?!\w+_\w+\s*[<>=!])|\s\|\s", text):
                if command := _COMMAND.match(_PROMPT.sub("", part, count=1)):
                    self._command(command["words"], line, is_pip=bool(command["pip"]))
        for span in (each for each in spans if re.fullmatch(r"[\w.-]+ ?== ?[\w.+]+", each)):
            with suppress(InvalidRequirement):
                self._mentioned.append((Requirement(span), line))
        if (item := _LISTED.fullmatch(line.text)) and (package := wheel_for_conda(item[1])):
            self._mentioned.append((Requirement(f"{package}=={item[2]}"), line))
        if named := _NAMED_PYTHON.search(line.text):
            self._python(named[1], line, is_prose=not line.text.startswith("FROM"))

    def finish(self) -> None:
        for requirement, line in self._mentioned:
            self._prefer(requirement, line)
        if self._pythons and not self._collected.python:
            self._collected.python = min(self._pythons, key=lambda each: each[0])[1]

    def _command(self, text: str, line: Line, *, is_pip: bool) -> None:
        self.commands += 1
        try:
            words = iter(shlex.split(text))
        except ValueError:
            self.skip(line, "a command whose quotes do not close")
            return
        wanted, is_elsewhere = [], False
        for word in words:
            option, _, value = word.partition("=")
            if is_pip and option in _INDEX_OPTIONS:
                url = value or next(words, "")
                is_elsewhere |= not url.startswith(PYTORCH_INDEX)
                self._collected.notes.append(
                    f"{line.where} names {public(url)}, which was not used"
                )
            elif word in _WITH_VALUE:
                value = next(words, "")
                if "://" in value:
                    self.skip(line, f"{public(value)}, since a URL in instructions is not used")
                elif word in ("-e", "--editable") and value.partition("[")[0].strip("./"):
                    self.skip(line, f"the folder {value[:80]}, which `cudalock add -e` takes")
            elif re.match(r"\d?[<>]", word):  # A redirection ends the arguments.
                break
            elif not word.startswith("-"):
                wanted.append(word)
        for word in wanted:
            if is_pip:
                self.from_pip(word, line, is_elsewhere=is_elsewhere)
            else:
                self.from_conda(word, line)

    def from_pip(self, word: str, line: Line, *, is_elsewhere: bool = False) -> None:
        if "://" in word:
            self.skip(line, f"{public(word)}, since a URL in instructions is not used")
            return
        if word.startswith("."):  # It is the project itself, which has no file to build it from.
            return
        try:
            requirement = Requirement(re.sub(r"\+(\$|\{|<).*|,$", "", word))
        except InvalidRequirement:
            requirement = None
        if not requirement or requirement.url or word.endswith((".whl", ".txt", ".gz", ".zip")):
            self.skip(line, f"{word[:80]!r}, which is no package's name")
        elif is_elsewhere and canonicalize_name(requirement.name) not in well_known():
            self.skip(line, f"{requirement.name}, which on any other index may be a stranger's")
        else:
            self.take(requirement, line)

    def from_conda(self, word: str, line: Line) -> None:
        """conda's packages are taken as wheels, since the channels that it names are not used."""
        spec = re.match(
            r"(?:\S+::)?([\w.-]+)(?:\s*(==?|[<>]=?)\s*(\d[\w.]*?)(?:\.?\*|=.*|$))?", word
        )
        name, operator, version = spec.groups("") if spec else (word, "", "")
        if name == "python":
            self._python(version * operator.startswith("="), line, is_prose=False)
        elif package := wheel_for_conda(name):
            with suppress(InvalidRequirement):
                bound = f"{'==' if operator == '=' else operator}{version}"
                self.take(Requirement(package + bound), line)
        elif not (self.used or name in (*roles(), *MACHINES, *_INSTALLERS)):  # The host picks CUDA.
            self.skip(line, f"conda's {name[:80]}, which is not known to be a package on PyPI")

    def take(self, requirement: Requirement, line: Line) -> None:
        """Of alternatives the first stands, and the host chooses the build."""
        collected = self._collected
        name: str = canonicalize_name(requirement.name)
        if re.search("-(gpu|cuda)", name):  # Another twin, such as xgboost, runs on any host.
            name = next((f.package for f in flavours() if f.is_twin and f.gpu.name == name), name)
        if real := detail_of(name, Kind.PLACEHOLDER):
            name, requirement.specifier = real, SpecifierSet()
        requirement.name = name = detail_of(name, Kind.RENAMED) or name
        if name in (*_INSTALLERS, *sys.stdlib_module_names) or _is_own(name):
            return
        if is_a(name, Kind.MEDDLER):
            self.skip(line, f"{name}, since {MEDDLES}")
            return
        is_unused = self.used is not None and name not in self.used
        is_exact = (not is_unused or name in well_known()) and self._prefer(requirement, line)
        if is_unused or name in collected.from_prose:
            return
        if len(collected.from_prose) == MAX_REQUIREMENTS:
            collected.notes.append(f"instructions after the first {MAX_REQUIREMENTS} were skipped")
            return
        if unindexed(requirement):  # Where it comes from is settled once the indexes are asked.
            collected.preferred.pop(name, None)
            is_exact = False
        requirement.extras = {e for e in requirement.extras if not _FOR_A_DEVICE.fullmatch(e)}
        requirement.specifier = SpecifierSet() if is_exact else requirement.specifier
        collected.from_prose[name] = line.where
        collected.requirements.append(line._replace(text=str(requirement)))

    def _prefer(self, requirement: Requirement, line: Line) -> bool:
        """Returns whether the requirement names one version, or one series."""
        exact = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
        with suppress(InvalidVersion, IndexError):
            version = Version(Version(exact[0].removesuffix(".*")).public)
            name = canonicalize_name(requirement.name)
            self._collected.preferred.setdefault(name, Stated(version, line.where))
        return bool(exact)

    def _python(self, text: str, line: Line, *, is_prose: bool) -> None:
        series = ".".join(text.split(".")[:2])
        with suppress(ValueError):
            python = OLDEST_PYTHON if re.fullmatch(r"3\.[0-6]", series) else Python.parse(series)
            self._pythons.append((is_prose, Stated(python, line.where)))

    def skip(self, line: Line, what: str) -> None:
        self._collected.notes.append(f"{line.where}: skipped {what}")


def _is_own(name: str) -> bool:
    """Returns whether a package is this project's own release, which its code here replaces."""
    module = name.replace("-", "_")
    return name not in well_known() and any(
        Path(folder, module, "__init__.py").is_file() for folder in (".", "src")
    )
