"""Whether a project's build backend would find what to install."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from packaging.utils import canonicalize_name

from cudalock.facts.tables import read_rows
from cudalock.model.listing import some
from cudalock.project.tools.tables import Table

_PACKAGE_LISTS = ("packages", "py-modules", "package-dir", "ext-modules")
_OTHER_LAYOUTS = ("src", "setup.py", "setup.cfg")


def obstacle(pyproject: Table, name: str) -> str:
    """Returns why the project of that name cannot be built, as far as its layout shows, or ""."""
    if names := _ambiguous_names(pyproject):
        hint = "list its packages under [tool.setuptools]"
        return f"setuptools cannot choose between {some(names)}; {hint}"
    if absent := _absent_for_poetry(pyproject, name):
        return f"Poetry finds no {absent}; list its packages under [tool.poetry]"
    return ""


def _absent_for_poetry(pyproject: Table, name: str) -> str:
    """Returns a package that it lists, or else the one of its name, if the folder lacks it.

    `poetry init` writes such a file for any folder of scripts. See poetry-core 2.5's
    `masonry/utils/module.py`.
    """
    folder, poetry = pyproject.folder, pyproject.table("tool", "poetry")
    if "build" in poetry or "poetry" not in pyproject.table("build-system").text("build-backend"):
        return ""
    if listed := poetry.tables("packages"):
        places = (f"{each.text('from') or '.'}/{each.text('include')}" for each in listed)
        plain = (place for place in places if "*" not in place)
        return next((p.removeprefix("./") for p in plain if not (folder / p).exists()), "")
    own = canonicalize_name(name)
    beside = (*folder.glob("*"), *folder.glob("src/*"))
    is_there = any(canonicalize_name(each.name.removesuffix(".py")) == own for each in beside)
    return "" if is_there else own.replace("-", "_")


def _ambiguous_names(pyproject: Table) -> list[str]:
    """Returns the top-level packages or modules that setuptools cannot choose from, if any.

    Given no list of packages, it looks for one top-level package, or else one module, and fails if
    it finds several. yolov5 has a `[build-system]`, and cannot be installed for this reason.
    """
    folder, settings = pyproject.folder, pyproject.table("tool", "setuptools")
    backend = pyproject.table("build-system").text("build-backend") or "setuptools"
    if not backend.startswith("setuptools") or any(key in settings for key in _PACKAGE_LISTS):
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
