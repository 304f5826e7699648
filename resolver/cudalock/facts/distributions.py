"""The well-known packages that a project's imports and instructions may stand for."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from packaging.utils import canonicalize_name

from cudalock.facts.flavours import flavours
from cudalock.facts.frameworks import rows
from cudalock.facts.modules import known_provider
from cudalock.facts.tables import read_rows
from cudalock.facts.torch import family
from cudalock.model.host import Python

_AFFIXED = ("py{}", "py-{}", "python-{}", "{}-py", "{}-python", "{}-pytorch", "pytorch-{}")
"""How a package is often named after its module, as pyradiomics is."""


class Distribution(NamedTuple):
    package: str
    module: str
    """What its wheel must be seen to have, since the table alone is not trusted."""


def distribution_of(name: str) -> Distribution | None:
    """Returns the usual package for a dotted name, going by the longest start that is known."""
    while name and name not in _by_module():
        name = name.rpartition(".")[0]
    return _by_module().get(name)


def usual_package(module: str, python: Python) -> str:
    """Returns the well-known package of a dotted name, or an empty string."""
    if known := distribution_of(module):
        return known.package
    own = canonicalize_name(module.partition(".")[0])
    return known_provider(module, python)[0] or own * (own in (*well_known(), *family()))


@cache
def well_known() -> frozenset[str]:
    """Returns the names of the table's packages, and of the frameworks and their flavours."""
    names = {each.package for each in _by_module().values()}
    names |= {row["package"] for row in rows("imported")}
    return frozenset(names.union(*((each.package, each.gpu.name) for each in flavours())))


def wheel_for_conda(name: str) -> str:
    """Returns the well-known package on PyPI that one of conda's is, or an empty string."""
    name = canonicalize_name(name)
    found = _conda_names().get(name, name)
    return found if found in well_known() else ""


@cache
def _by_module() -> dict[str, Distribution]:
    return {
        row["module"]: Distribution(row["package"], row["needs"] or row["module"])
        for row in read_rows("distributions.csv")
    }


@cache
def _conda_names() -> dict[str, str]:
    table = read_rows("distributions.csv")
    names = {conda: row["package"] for row in table for conda in row["conda"].split()}
    names |= {row["package"]: row["pypi"] for row in rows("conda") if "pypi" in row}
    return {canonicalize_name(conda): package for conda, package in names.items()}


def named_after(module: str) -> list[str]:
    """Returns the usual names for a module's package, other than its own."""
    return [form.format(canonicalize_name(module)) for form in _AFFIXED]


def packages_of(modules: Collection[str]) -> set[str]:
    """Returns the packages that these dotted names may be from, by the table or by their names."""
    starts = (".".join(name.split(".")[:parts]) for name in modules for parts in (1, 2))
    alike = set(map(canonicalize_name, starts))  # azure.identity is in azure-identity.
    unknown = (name for name in alike if not distribution_of(name.replace("-", "_")))
    affixed = (each for name in unknown for each in named_after(name))
    return {*alike, *affixed, *(usual.package for usual in map(distribution_of, modules) if usual)}
