"""The well-known packages that their makers publish outside PyPI.

A package of the same name there is somebody else's, or does not install on most hosts.
"""

from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.facts.tables import read_rows


class Unindexed(NamedTuple):
    module: str
    """What code imports if it uses the package. For a model, that is its framework."""
    requirement: Requirement


def unindexed(requirement: Requirement) -> Unindexed | None:
    """Returns where a package is, unless that takes an exact version and none is given."""
    name = canonicalize_name(requirement.name)
    version = next((each.version for each in requirement.specifier if each.operator == "=="), "*")
    for row in read_rows("unindexed.csv"):
        url = row["url"].format(name=name.replace("-", "_"), version=version)
        if "*" not in url and any(fnmatchcase(name, each) for each in row["names"].split()):
            placed = Requirement(f"{name} @ {url}")
            placed.extras, placed.marker = requirement.extras, requirement.marker
            return Unindexed(row["module"], placed)
    return None


def is_used_by(name: str, modules: set[str]) -> bool:
    """Whether it is such a package, and code that imports these top-level modules may use it."""
    rows = (row for row in read_rows("unindexed.csv") if row["module"] in modules)
    return any(fnmatchcase(name, each) for row in rows for each in row["names"].split())
