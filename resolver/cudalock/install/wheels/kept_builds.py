"""A wheel that was compiled earlier, which serves for as long as what it was made of stands."""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from zlib import error as ZlibError

from packaging.pylock import Package

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.install.prefix.conda_meta import shared_libraries
from cudalock.lock.lockfile import Lock, is_editable
from cudalock.model.sonames import is_library_file

# What compiled code imports to reach NumPy's C API: numpy/_core/include/numpy/__multiarray_api.h.
_NUMPYS_API = b"_ARRAY_API"
_SONAME = re.compile(rb"\0(lib[\w.+-]{1,80}\.so[.\d]*)(?=\0)")
_IS_COMPILED = re.compile(
    r"\.([ch](pp|xx|\+\+)?|cc|hh|cuh?|inl|pyx|px[di]|rs|f\d*|cmake|in|so|pyd)$"
    r"|^(setup\.(py|cfg)|CMakeLists\.txt|Makefile|meson\.build|Cargo\.\w+)$"
)
_NO_SOURCE = re.compile(r"pylock.*\.toml|pyproject\.toml|requirements.*\.txt|cudalock_loader-.*")


class KeptBuild:
    """`folder` is for one source, torch, Python, compiler and set of GPUs."""

    def __init__(
        self, folder: Path, package: Package, lock: Lock, prefix: Path, numpy: str
    ) -> None:
        """`numpy` sets the environment's NumPy apart from any other."""
        self._folder, self._prefix, self._numpy = folder, prefix, numpy
        self._source = package.directory and lock.place(package.directory.path)
        self._is_editable = is_editable(package)

    def wheel(self) -> Path | None:
        for wheel in self._folder.glob("*/*.whl"):
            with suppress(zipfile.BadZipFile, ZlibError, EOFError):
                if wheel.parent.name == self._made_of(wheel):
                    return wheel
        return None

    def keep(self, wheel: Path) -> Path:
        for stale in self._folder.glob("*/") if self._source else ():
            shutil.rmtree(stale, ignore_errors=True)
        (place := self._folder / self._made_of(wheel)).mkdir(exist_ok=True)
        return Path(shutil.move(wheel, place / wheel.name))

    def _made_of(self, wheel: Path) -> str:
        """Returns a digest of the source, and of what the compiled code takes from its neighbours.

        That is NumPy's headers if it uses those, and the names of the libraries that conda has.
        """
        files = sorted(_sources(self._source, self._is_editable)) if self._source else []
        parts: list[object] = [(path, (s := path.stat()).st_size, s.st_mtime_ns) for path in files]
        parts.append(self._source and _packaging(self._source))
        condas = shared_libraries(self._prefix)
        for code in _compiled(wheel, files if self._is_editable else ()):
            parts.append(_NUMPYS_API in code and self._numpy)
            parts.append(sorted(condas.keys() & map(bytes.decode, _SONAME.findall(code))))
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _compiled(wheel: Path, in_place: Sequence[Path]) -> Iterator[bytes]:
    """Yields each library. Raises an error of zipfile's if any member is damaged."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if (data := archive.read(name)) and (is_library_file(name) or name.endswith(".pyd")):
                yield data
    yield from (path.read_bytes() for path in in_place if path.suffix in (".so", ".pyd"))


def _sources(folder: Path, is_in_place: bool) -> Iterator[Path]:
    """An editable build leaves its libraries among the sources, and copies no Python code."""
    for place, folders, names in os.walk(folder):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = (
            f for f in folders if not (is_environment or f[0] == "." or f == "__pycache__")
        )
        for name in () if is_environment else names:
            is_source = _IS_COMPILED.search(name) if is_in_place else not _NO_SOURCE.fullmatch(name)
            if is_source and name[0] != "." and os.path.exists(path := Path(place, name)):
                yield path


def _packaging(folder: Path) -> object:
    """Returns `pyproject.toml` less the requirements, which change no compiled code."""
    with suppress(BadInput, AttributeError):
        table = read_toml(folder / "pyproject.toml")
        project = {k: v for k, v in table.get("project", {}).items() if "dependencies" not in k}
        tools = {k: v for k, v in table.get("tool", {}).items() if k != "cudalock"}
        return project, tools, table.get("build-system")
    return None
