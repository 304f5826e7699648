"""Recognising a folder of scripts that setuptools would refuse to build as a package.

Given no list of packages, it looks for one top-level package, or else one module, and fails if it
finds several. yolov5 has a `[build-system]`, and cannot be installed for this reason.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from cudalock.facts.tables import read_rows
from cudalock.project.tools.tables import Table

_LISTS = ("packages", "py-modules", "package-dir", "ext-modules")
_OTHER_LAYOUTS = ("src", "setup.py", "setup.cfg")


def ambiguous_names(pyproject: Table) -> list[str]:
    """The top-level packages or modules that setuptools cannot choose from, or nothing."""
    folder, settings = pyproject.folder, pyproject.table("tool", "setuptools")
    backend = pyproject.table("build-system").text("build-backend") or "setuptools"
    if not backend.startswith("setuptools") or any(key in settings for key in _LISTS):
        return []
    if any((folder / name).exists() for name in _OTHER_LAYOUTS):
        return []
    folders = _unreserved("package", (each.name for each in folder.glob("*/")))
    # setuptools counts a folder of results too, but that must not decide what a lock holds.
    packages = [name for name in folders if any((folder / name).glob("*.py"))]
    found = packages if folders else _unreserved("module", (f.stem for f in folder.glob("*.py")))
    return found if len(found) > 1 else []


def _unreserved(kind: str, names: Iterable[str]) -> list[str]:
    reserved = [r["pattern"] for r in read_rows("setuptools-reserved.csv") if r["kind"] == kind]
    valid = filter(str.isidentifier, names)
    return sorted(name for name in valid if not any(fnmatchcase(name, each) for each in reserved))
