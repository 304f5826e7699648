"""What a project takes for granted, and so does not declare."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase

from cudalock.facts.distributions import Distribution, distribution_of
from cudalock.facts.frameworks import Row, rows
from cudalock.facts.wrappers import holds_libtorch
from cudalock.model.causes import Cause, Code
from cudalock.model.ecosystems import TORCH, TRITON
from cudalock.model.problems.pairs import ProjectImports, TakenForGranted
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.project.code.imported import FileRole, Import, ProjectCode, read_project
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader, is_readable
from cudalock.solve.imports.undeclared import Undeclared
from cudalock.solve.solution import Solution
from cudalock.solve.start import draft

_LAST_WITH_SETUPTOOLS = 11
"""A venv had it up to Python 3.11: https://docs.python.org/3/whatsnew/3.12.html#ensurepip"""


def add_implied(catalog: Catalog) -> None:
    """Adds the frameworks that its main code imports, and to an old project setuptools.

    Where no file declares its needs, it adds the other well-known packages that it imports too.
    """
    reasons, request = dict[str, Cause](), catalog.request
    code = read_project(request.folder) if request.folder else ProjectCode()
    main = FileRole.ENTRY if code.entries else FileRole.SCRIPT
    imports = [each for each in code.imports if each.role <= main]
    # With no file to say what its work needs, a helper at the top must not hide the code below.
    tops = {each.name.partition(".")[0] for each in imports}
    if request.is_inferred and tops.isdisjoint(row["module"] for row in rows("imported")):
        imports += (each for each in code.imports if main < each.role < FileRole.ASIDE)
    lacking = list(_frameworks(catalog, imports))
    is_inferred = request.is_inferred and not catalog.base  # conda's modules are not listed.
    solution = draft(catalog) if lacking or is_inferred else None
    if solution and is_inferred:
        reasons |= _well_known(catalog, imports, solution)
    for row, file in lacking:
        others = (row["package"], *row.get("instead", ()))
        present = solution.releases if solution else catalog.requested
        if not any(fnmatchcase(name, other) for name in present for other in others):
            reasons[row["package"]] = Cause(ProjectImports(row["module"], file))
    for each in (i for i in imports if i.name.partition(".")[0] == TRITON):
        if (port := catalog.ported(TRITON)) != TRITON:  # Elsewhere torch brings it.
            reasons.setdefault(port, Cause(ProjectImports(TRITON, each.file)))
    had_setuptools = catalog.host.python.minor <= _LAST_WITH_SETUPTOOLS and not catalog.base
    if catalog.request.moment and had_setuptools:
        reasons["setuptools"] = Cause(TakenForGranted())
    for name, reason in reasons.items():
        if name not in catalog.requested and catalog.may_add(name) and catalog.project(name):
            catalog.imply(name, reason)


def _well_known(catalog: Catalog, imports: Sequence[Import], draft: Solution) -> dict[str, Cause]:
    """Returns the package for each import that the draft lacks, where its wheel confirms it."""
    with closing(Reader(catalog)) as reader, Pool(CONNECTIONS) as pool:
        modules, undeclared = reader.modules(draft), Undeclared(catalog, reader)
        wanted: dict[Distribution, Import] = {}
        for each in imports:
            usual = distribution_of(each.name)
            if not usual or reader.is_allowed(each.name.partition(".")[0]):
                continue
            owner = reader.owner(usual.module, modules)
            if not (owner and is_readable(owner) and usual.module in reader.code(owner).modules):
                wanted.setdefault(usual, each)
        found = pool.map(undeclared.of_project, (each.name for each in wanted.values()))
        return {
            name: Cause(ProjectImports(usual.module, each.file))
            for name, (usual, each) in zip(found, wanted.items(), strict=True)
            if name and not reader.is_allowed(name)
        }


def _frameworks(catalog: Catalog, imports: Sequence[Import]) -> Iterator[tuple[Row, str]]:
    """Yields the row of each that is imported and not requested, and the file that imports it."""
    request = catalog.request
    files = {each.name.partition(".")[0]: each.file for each in imports}
    for row in rows("imported"):
        name = row["package"]
        is_there = name in catalog.requested or catalog.is_provided(name)
        is_left_out = request.allow.covers(Code.API_MISMATCH, name)
        # A .NET project's script that exports weights must not bring a second libtorch.
        is_left_out |= name == TORCH and any(map(holds_libtorch, catalog.requested))
        is_left_out |= row.get("only-for-gpus", False) and not catalog.gpu.use_gpu
        if row["module"] in files and not (is_there or is_left_out):
            yield row, files[row["module"]]
