"""What is in a folder: a Python environment, however it was made, or an unpacked libtorch."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.install.prefix.activation import activated
from cudalock.install.prefix.conda_meta import Linked, owners
from cudalock.install.prefix.inspection import InstalledPackage, ask, packages_of
from cudalock.install.prefix.installed import Installed, needed_by
from cudalock.install.prefix.layout import distributions_in
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Python
from cudalock.model.metadata import Metadata
from cudalock.model.sonames import is_for_gpus
from cudalock.sources.uv import python_in

_PATH_LISTS = ("LD_LIBRARY_PATH", "PYTHONPATH")


@dataclass(frozen=True)
class Environment:
    prefix: Path
    interpreter: Path
    python: Python | None
    """None for a libtorch, which is loaded by cudalock's own interpreter."""
    packages: Mapping[str, InstalledPackage]
    installed: Installed
    from_conda: Mapping[str, Linked] = field(default_factory=dict)
    """By project, the package that conda installed, which pip may have replaced since."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The user's, with the environment active."""

    def is_condas(self, project: str) -> bool:
        linked = self.from_conda.get(project)
        return bool(linked and (self.prefix / linked.projects[project]).exists())


def _users_variables(prefix: Path) -> dict[str, str]:
    """For a child that runs in another folder, and must leave nothing behind."""
    variables = activated(prefix, os.environ) | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUDA_CACHE_DISABLE": "1",
    }
    for name in filter(variables.get, _PATH_LISTS):
        entries = variables[name].split(os.pathsep)
        # The loader expands an entry such as $ORIGIN itself.
        variables[name] = os.pathsep.join(e if "$" in e else os.path.abspath(e) for e in entries)
    return variables


def default_prefix() -> Path:
    active = (os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    return Path(".venv" if os.path.exists(".venv") else next(filter(None, active), ".venv"))


def find_environment(prefix: Path, time_limit: float) -> Environment:
    """Raises `BadInput`, or `Incompatible` if its Python cannot start."""
    root = prefix.absolute()
    for interpreter in (python_in(root), root / "bin/python3", root / "python.exe"):
        if interpreter.is_file():
            found = _environment(prefix, interpreter, time_limit)
            # Where libtorch is all that a lock needed, the Python beside it is of no interest.
            if TORCH in found.packages or not (root / "libtorch/lib/libtorch.so").exists():
                return found
            break
    for folder in (root / "lib", root / "libtorch/lib", root):
        if any(folder.glob("libtorch*.so")):
            packages, variables = {TORCH: _libtorch(folder)}, _users_variables(root)
            python = Path(sys.executable)
            return Environment(prefix, python, None, packages, Installed({}), variables=variables)
    if python_in(root).is_symlink():
        raise BadInput(
            f"the Python of {prefix} is gone: {os.path.realpath(python_in(root))}",
            hints=["make the environment again"],
        )
    problem = (
        "is neither a Python environment nor a libtorch, and has none of NuGet's"
        if root.exists()
        else "does not exist"
    )
    raise BadInput(f"{prefix} {problem}", hints=["name one with --prefix, or an error with --log"])


def _environment(prefix: Path, interpreter: Path, time_limit: float) -> Environment:
    variables = _users_variables(prefix)
    python, folders = ask(interpreter, variables, time_limit)
    installed = Installed(distributions_in(folders), prefix)
    packages = packages_of(installed)
    return Environment(prefix, interpreter, python, packages, installed, owners(prefix), variables)


def _libtorch(folder: Path) -> InstalledPackage:
    # The folder may be a distro's or conda's, and hold much else.
    own = (path for path in folder.glob("*.so*") if is_for_gpus(path.name))
    paths = {f"torch/lib/{path.name}": path for path in own}
    version = Version("0")
    with suppress(OSError, InvalidVersion):
        version = Version((folder.parent / "build-version").read_text(errors="replace"))
    if (stamp := folder.parent / "version.py").is_file():  # It is a torch wheel's own folder.
        paths["torch/version.py"] = stamp
    elif not version.local and (variant := _variant(folder)):
        version = Version(f"{version}+{variant}")
    return InstalledPackage(Metadata.parse(f"Name: torch\nVersion: {version}\n"), paths)


def _variant(folder: Path) -> str:
    """From the CUDA runtime that it links against, whose name may show only the major."""
    if not (cuda := sorted(folder.glob("libtorch_cuda*.so"))):
        return "cpu"
    for path in (*folder.glob("libc10_cuda.so"), *cuda):
        needed = " ".join(needed_by(path))
        if runtime := re.search(r"libcudart[-\w]*\.so\.(\d+)(?:\.(\d))?", needed):
            return f"cu{runtime[1]}{runtime[2] or 0}"
    return ""
