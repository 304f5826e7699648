"""What a Python that we did not install can import."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import IO

from cudalock.errors import BadInput, Incompatible
from cudalock.host.system import bare_host
from cudalock.install.prefix.installed import Installed
from cudalock.install.prefix.origins import origin_of
from cudalock.logs.recognise import recognise
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Python
from cudalock.model.metadata import BadMetadata, Metadata, headers
from cudalock.model.sonames import is_dll, is_library_file
from cudalock.paths import IS_WINDOWS

_ASK = """import json, sys, sysconfig
threads = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print("\\n" + json.dumps(["%d.%d.%d" % sys.version_info[:3] + threads, sys.path[1:]]))"""


@dataclass(frozen=True)
class InstalledPackage:
    """Its files can be read as if they were still a wheel."""

    metadata: Metadata
    paths: Mapping[str, Path]
    """By their names in a wheel. Some may be gone."""
    is_foreign: bool = False
    """Whether conda or a distro installed it, so that its Python metadata is not kept true."""
    origin: str = ""
    """The URL that it was installed from, if not an index."""

    def names(self) -> list[str]:
        return self._present

    def size(self, name: str) -> int:
        return self.paths[name].stat().st_size

    def open(self, name: str) -> IO[bytes]:
        return self.paths[name].open("rb")

    @cached_property
    def _present(self) -> list[str]:
        return [name for name, path in self.paths.items() if os.path.isfile(path)]

    @cached_property
    def libraries(self) -> dict[str, Path]:
        is_library = is_dll if IS_WINDOWS else is_library_file
        return {name: path for name, path in self.paths.items() if is_library(name)}


def ask(
    interpreter: Path, users: Mapping[str, str], time_limit: float
) -> tuple[Python, list[Path]]:
    """Only the interpreter knows where its imports look: user site, .pth files, PYTHONPATH."""
    variables = {name: value for name, value in users.items() if name != "PYTHONSAFEPATH"}
    try:
        done = subprocess.run(
            [interpreter, "-c", _ASK],
            cwd=interpreter.parent,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=time_limit,
            check=True,
        )
        version, folders = json.loads(done.stdout.rstrip().rpartition("\n")[2])
        return Python.parse(version), list(map(Path, folders))
    except subprocess.CalledProcessError as error:
        found = recognise(error.stderr, bare_host())
        if found.causes:
            raise Incompatible(
                f"{interpreter} does not start", found.causes, fixes=found.fixes
            ) from error
        raise BadInput(f"{interpreter} does not start: {error.stderr.strip()[-300:]}") from error
    except (subprocess.TimeoutExpired, OSError, ValueError) as error:
        reason = "it hangs" if isinstance(error, subprocess.TimeoutExpired) else error
        raise BadInput(f"cannot use {interpreter}: {reason}") from error


def packages_of(installed: Installed) -> dict[str, InstalledPackage]:
    packages = {}
    for name, distribution in installed.distributions.items():
        with suppress(BadMetadata):  # No installer would count it either.
            packages[name] = _package(distribution, installed.files[name])
    return packages


def _package(distribution: Distribution, files: list[str]) -> InstalledPackage:
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    metadata = Metadata.parse(headers(text.encode()))
    site = Path(str(distribution.locate_file("")))
    paths = {name: site / name for name in files if not name.endswith(".pyc")}
    if metadata.name == TORCH:  # conda's are links to its libtorch package, and not recorded.
        paths |= {f"torch/lib/{path.name}": path for path in site.glob("torch/lib/*.so*")}
    is_wheel = distribution.read_text("RECORD") and "conda" not in (
        distribution.read_text("INSTALLER") or ""
    )
    origin = origin_of(distribution) if is_wheel else None
    return InstalledPackage(metadata, paths, not is_wheel, origin.url if origin else "")
