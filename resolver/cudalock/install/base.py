"""Building on an environment that is there already, such as a container's or a cluster's."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

from cudalock.errors import BadInput, Incompatible
from cudalock.install.prefix.inspection import ask
from cudalock.install.prefix.layout import distributions_in, site_folders
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause
from cudalock.model.host import Python
from cudalock.model.problems.installed import BaseChanged
from cudalock.model.request import BuiltOn
from cudalock.sources.uv import python_in

_TIME_LIMIT = 120
_PATH_FILE = "cudalock-base.pth"


@dataclass(frozen=True)
class BaseEnvironment:
    interpreter: Path
    python: Python
    folders: tuple[Path, ...]
    """The folders on its path that have packages."""

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        return distributions_in(self.folders)

    @property
    def versions(self) -> dict[str, str]:
        return {name: each.version or "" for name, each in sorted(self.distributions.items())}

    def record(self) -> BuiltOn:
        return BuiltOn(str(self.interpreter), tuple(self.versions.items()))

    def digest(self, name: str) -> str | None:
        """Returns a digest that stands for the package's files, as a wheel's hash would."""
        record = self.distributions[name].read_text("RECORD")
        return (
            hashlib.sha256(f"{self.interpreter} {record}".encode()).hexdigest() if record else None
        )


def find_base(text: str) -> BaseEnvironment:
    """Returns the base of an interpreter's path, command or folder. Raises `BadInput`."""
    given = os.path.expanduser(text)
    found = shutil.which(python_in(Path(given)) if os.path.isdir(given) else given)
    if not found:
        raise BadInput(f"the base {text} is not a Python", hints=["name one with --base"])
    # A venv's is a link, and would lose its packages if that were followed.
    interpreter = Path(os.path.abspath(found))
    python, path = ask(interpreter, os.environ | {"PYTHONNOUSERSITE": "1"}, _TIME_LIMIT)
    return BaseEnvironment(
        interpreter, python, tuple(each for each in path if any(each.glob("*-info")))
    )


def checked_base(lock: Lock) -> BaseEnvironment | None:
    """Returns the base that a lock was built on.

    Raises `BadInput`, or `Incompatible` if it has changed.
    """
    if not lock.base:
        return None
    base = find_base(lock.base.interpreter)
    now, then = {"Python": base.python.tag, **base.versions}, dict(lock.base.versions)
    causes = [
        Cause(BaseChanged(name, version, now.get(name)))
        for name, version in {"Python": lock.python.tag, **then}.items()
        if now.get(name) != version
    ]
    if causes:
        hint = "name the right one with --base, or run `cudalock resolve` for this one"
        raise Incompatible(
            f"{base.interpreter} is not the base of {lock.path}", causes, hints=[hint]
        )
    return base


def link_to_base(prefix: Path, base: BaseEnvironment) -> None:
    """Makes the base's packages visible in a venv.

    A venv sees only its interpreter's own packages, and a base may be a venv or a module.
    """
    lines = (f"import site; site.addsitedir({str(folder)!a})\n" for folder in base.folders)
    (site_of(prefix) / _PATH_FILE).write_text("".join(lines), encoding="ascii")


def site_of(venv: Path) -> Path:
    (site,) = site_folders(venv)
    return site


def of_base(table: Mapping[str, list[str]]) -> dict[str, Distribution]:
    """Returns the packages that a receipt's table names."""
    found = distributions_in(map(Path, table.get("folders", ())))
    return {name: found[name] for name in table.get("packages", ()) if name in found}
