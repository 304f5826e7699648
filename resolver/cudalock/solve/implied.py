"""What a project takes for granted, and so does not declare."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from cudalock.facts.frameworks import Row, rows
from cudalock.model.causes import Cause, Code
from cudalock.model.problems.pairs import ProjectImports, TakenForGranted
from cudalock.project.code.imported import FileRole, ProjectCode, read_project
from cudalock.solve.catalog import Catalog
from cudalock.solve.start import draft

_LAST_WITH_SETUPTOOLS = 11
"""A venv had it up to Python 3.11: https://docs.python.org/3/whatsnew/3.12.html#ensurepip"""


def add_implied(catalog: Catalog) -> None:
    """Adds the frameworks that its main code imports, and to an old project setuptools."""
    reasons = dict[str, Cause]()
    if lacking := list(_frameworks(catalog)):
        present = solution.releases if (solution := draft(catalog)) else catalog.requested
        for row, file in lacking:
            others = (row["package"], *row.get("instead", ()))
            if not any(fnmatchcase(name, other) for name in present for other in others):
                reasons[row["package"]] = Cause(ProjectImports(row["module"], file))
    had_setuptools = catalog.host.python.minor <= _LAST_WITH_SETUPTOOLS and not catalog.base
    if catalog.request.moment and had_setuptools:
        reasons["setuptools"] = Cause(TakenForGranted())
    for name, reason in reasons.items():
        if name not in catalog.requested and catalog.may_add(name) and catalog.project(name):
            catalog.imply(name, reason)


def _frameworks(catalog: Catalog) -> Iterator[tuple[Row, str]]:
    """Yields the row of each that is imported and not requested, and the file that imports it."""
    request = catalog.request
    code = read_project(request.folder) if request.folder else ProjectCode()
    main = FileRole.ENTRY if code.entries else FileRole.SCRIPT
    files = {each.name.partition(".")[0]: each.file for each in code.imports if each.role <= main}
    for row in rows("imported"):
        name = row["package"]
        is_there = name in catalog.requested or catalog.is_provided(name)
        is_left_out = request.allow.covers(Code.API_MISMATCH, name)
        if row["module"] in files and not (is_there or is_left_out):
            yield row, files[row["module"]]
