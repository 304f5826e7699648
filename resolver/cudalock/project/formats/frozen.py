"""What `pip freeze` and conda's exports write, and how to tell that from what a person wrote."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from cudalock.facts.freezes import Kind, is_a, is_build_folder
from cudalock.facts.unindexed import unindexed
from cudalock.model.conda import as_pep440
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.project.collected import EDITABLE, Collected, Line, Listed, Writer, required_name
from cudalock.urls import local_path

_AT_FILE = re.compile(r"([\w.-]+)(\[[^\]]*\])?\s*@\s*(file:[^\s#]+)(?:#\S*)?(\s+;.*)?")
_VENDORS = re.compile(r"([\w.-]+)==(\d[\d.]*+(?:-[a-z]{3}|[a-z]{3,}+\d)[\w.+-]*+)")
_STAMP = re.compile(r"_(\d{10})(?:\d{3})?/work")
_FROZEN = re.compile(rf"[\w.-]+(===?[^\s,;*]+$|\s*@)|{EDITABLE}")
_EXPORTED = re.compile(rf"{CONDA}(?:\S+::)?([\w.-]+)==?[^=\s*,|<>]+(=[\w.+-]+)?")
_IN_EVERY_EXPORT = {"ca-certificates", "openssl"}
_MOST = 0.8
_LONG = 10
"""A person may well pin fewer packages than this, one by one."""


def from_build_folder(line: Line, collected: Collected) -> str:
    """Returns the package that a line stands for if it names a build folder, or else its text.

    pip lists a package that another tool installed with the place where that tool had it.
    """
    if not (match := _AT_FILE.fullmatch(line.text)):
        return _without_vendors_version(line, collected)
    name, extras, url, marker = match.groups("")
    if not is_build_folder(unquote(url)) or _exists(url):
        return line.text
    pin = ""
    with suppress(InvalidWheelFilename):
        own, version, _, _ = parse_wheel_filename(unquote(url).rpartition("/")[2])
        pin = f"=={version}" if own == canonicalize_name(name) else ""
    stamp = _STAMP.search(url)
    collected.built[line.where] = datetime.fromtimestamp(int(stamp[1]), UTC) if stamp else None
    return f"{name}{extras}{pin}{marker}"


def _without_vendors_version(line: Line, collected: Collected) -> str:
    """A distro's or Anaconda's own build may have a version that pip lists and cannot read."""
    if not (match := _VENDORS.fullmatch(line.text)) or as_pep440(match[2]):
        return line.text
    collected.notes.append(f"{line.where}: read {line.text} as {match[1]}; no index has that build")
    return match[1]


def _exists(url: str) -> bool:
    with suppress(OSError, ValueError):
        return bool((path := local_path(url)) and Path(path).exists())
    return False


def file_of(where: str) -> str:
    return re.sub(r":\d+$", "", where)


def built_notes(collected: Collected) -> Iterator[str]:
    """Yields a note for each file that names build folders."""
    for file, lines in _by_file(collected.listed).items():
        if names := [line.text for line in lines if line.where in collected.built]:
            yield f"{file}: read another machine's build folders as their packages: {some(names)}"


def classified(collected: Collected) -> Iterator[tuple[Line, Listed]]:
    """Yields each line of the requirements files and environment files, with who wrote it."""
    for file, lines in _by_file(collected.listed).items():
        specs = [line for line in lines if line.text.startswith(CONDA)]
        exported = _exported(specs)
        for line in specs:
            yield line, Listed(line.where, file, Writer.TOOL if line in exported else Writer.PERSON)
        others = [line for line in lines if not line.text.startswith(CONDA)]
        writer = Writer.TOOL if exported else _writer(others, collected)
        for line in others:
            own = writer if _is_frozen(line, collected) else Writer.PERSON
            is_built, moment = line.where in collected.built, collected.built.get(line.where)
            yield line, Listed(line.where, file, own, is_built, moment)


def rewritable(collected: Collected) -> dict[str, Listed]:
    """Returns those lines by their texts, with what instructions name and PyPI does not serve."""
    found = {line.text: listed for line, listed in classified(collected)}
    for line in collected.requirements:
        is_prose = collected.from_prose.get(required_name(line.text)) == line.where
        if is_prose and unindexed(line.parsed()):
            found[line.text] = Listed(line.where, line.where, Writer.PERSON)
    return found


def _by_file(lines: Sequence[Line]) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for line in lines:
        found.setdefault(file_of(line.where), []).append(line)
    return found


def _is_frozen(line: Line, collected: Collected) -> bool:
    return line.where in collected.built or bool(_FROZEN.match(line.text))


def _writer(lines: Sequence[Line], collected: Collected) -> Writer:
    frozen = [line for line in lines if _is_frozen(line, collected)]
    if any(line.where in collected.built for line in lines):
        return Writer.TOOL
    if len(frozen) < _MOST * len(lines):
        return Writer.PERSON
    names = [required_name(line.text) for line in frozen]
    has_libraries = any(name.startswith("nvidia-") and is_a(name, Kind.FOLLOWER) for name in names)
    return Writer.TOOL if len(frozen) >= _LONG or has_libraries else Writer.EITHER


def _exported(lines: Sequence[Line]) -> set[Line]:
    """Returns the lines that conda wrote. One that was added later is seldom of the same form."""
    exact = {line: match for line in lines if (match := _EXPORTED.fullmatch(line.text))}
    with_builds = {line: match for line, match in exact.items() if match[2]}
    if len(with_builds) >= _MOST * len(lines) and "python" in (m[1] for m in with_builds.values()):
        return set(with_builds)
    is_whole = {match[1] for match in exact.values()} >= _IN_EVERY_EXPORT
    return set(exact) if is_whole and len(exact) >= _MOST * len(lines) else set()
