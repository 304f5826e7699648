"""Unpacking a source distribution, and the metadata that can be read without building it."""

import zipfile
from importlib.metadata import Distribution
from pathlib import Path
from typing import IO

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.files import parse_toml
from cudalock.model.metadata import MAX_METADATA_BYTES, BadMetadata, headers
from cudalock.net import archives

MAX_UNPACKED_BYTES = 8 << 30


def unpack(archive: Path, destination: Path) -> Path:
    """Return the project's folder. Raises `BadMetadata`."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                _check_size(sum(member.file_size for member in zipped.infolist()))
                archives.check_zipped(zipped.infolist())
                zipped.extractall(destination)
        else:
            archives.extract_tar(archive, destination, _check_size)
    except (archives.DamagedArchive, *archives.ZIP_DAMAGE) as error:
        raise BadMetadata(f"its archive cannot be unpacked: {error}") from error
    entries = list(destination.glob("*"))
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else destination


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise BadMetadata(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


def static_metadata(project: Path) -> str | None:
    """Returns the metadata that a build is not allowed to change (PEP 643, PEP 621), if any."""
    if (project / "PKG-INFO").is_file():
        text = read_headers(project / "PKG-INFO")
        raw, _ = parse_email(text)
        dynamic = {field.lower() for field in raw.get("dynamic", ())}
        modern = raw.get("metadata_version", "1.0") not in ("1.0", "1.1", "1.2", "2.0", "2.1")
        if modern and dynamic.isdisjoint({"requires-dist", "requires-python"}):
            return text
    try:
        table = parse_toml(_read(project / "pyproject.toml").decode())["project"]
        needed = {"version", "dependencies", "optional-dependencies", "requires-python"}
        if not needed.isdisjoint(table.get("dynamic", ())):
            return None
        lines = [f"Name: {table['name']}", f"Version: {table['version']}"]
        lines.append(f"Requires-Python: {table.get('requires-python', '')}")
        lines += [f"Requires-Dist: {Requirement(text)}" for text in table.get("dependencies", ())]
        for extra, texts in table.get("optional-dependencies", {}).items():
            lines.append(f"Provides-Extra: {extra}")
            lines += [f"Requires-Dist: {_under_extra(text, extra)}" for text in texts]
    except (OSError, KeyError, TypeError, AttributeError, ValueError):
        return None
    return "\n".join(lines) + "\n"


def read_headers(path: Path) -> str:
    return headers(_read(path))


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_METADATA_BYTES + 1)


def _under_extra(text: str, extra: str) -> str:
    requirement = Requirement(text)
    condition = f"({requirement.marker}) and " if requirement.marker else ""
    requirement.marker = None
    return f"{requirement} ; {condition}extra == '{extra}'"


def published_metadata(project: Path) -> str | None:
    """Returns the metadata from the publisher's own build, which another is free to change."""
    # Before metadata 2.2, setuptools wrote the dependencies to the egg-info alone.
    infos = _egg_infos(project)
    if not (project / "PKG-INFO").is_file():
        return None
    text = read_headers(project / "PKG-INFO")
    raw, _ = parse_email(text)
    name = canonicalize_name(raw.get("name", ""))
    own = next((info for info in infos if canonicalize_name(info.stem) == name), None)
    if "requires_dist" in raw or not own:
        return text if "requires_dist" in raw else None
    return text + "".join(
        f"Requires-Dist: {each}\n" for each in Distribution.at(own).requires or ()
    )


def _egg_infos(project: Path) -> tuple[Path, ...]:
    return (*project.glob("*.egg-info"), *project.glob("*/*.egg-info"))


class Unpacked:
    """A project's folder, as an archive of the folder that its packages lie in."""

    def __init__(self, project: Path) -> None:
        if any((project / "src").glob("*/__init__.py")):
            self._root = project / "src"
        elif (project / "PKG-INFO").is_file() and (infos := _egg_infos(project)):
            self._root = infos[0].parent  # setuptools puts that beside the packages.
        else:
            self._root = project

    def names(self) -> list[str]:
        files = (path for path in self._root.rglob("*.py*") if path.is_file())
        return sorted(path.relative_to(self._root).as_posix() for path in files)

    def size(self, name: str) -> int:
        return (self._root / name).stat().st_size

    def open(self, name: str) -> IO[bytes]:
        return (self._root / name).open("rb")
