"""The fixes for modules that a project imports and its environment lacks."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import CudalockError
from cudalock.facts.distributions import named_after
from cudalock.facts.modules import OF_PYTHON_2, STANDARD_MODULES
from cudalock.facts.unindexed import unindexed
from cudalock.model import advice
from cudalock.model.causes import Fix
from cudalock.project.code.files import empty_submodules
from cudalock.project.code.imported import read_project
from cudalock.project.code.unused import UnusedImports
from cudalock.project.collected import EDITABLE
from cudalock.project.finding import guides_in
from cudalock.project.formats.instructions import names_with, repository_of
from cudalock.project.reading import is_edited_by_hand
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader
from cudalock.solve.imports.undeclared import Undeclared
from cudalock.workflow.fix_trials import tried
from cudalock.workflow.job import Job

_MAX_TOLD = 5


def for_modules(job: Job, names: Sequence[str]) -> list[Fix]:
    """Returns the fixes for the dotted names that the project's own code cannot import.

    No namesake is offered for an import that nothing uses, since any at all would seem to do.
    """
    if not (names and job.request.folder):
        return []
    own, imports = {each.name for each in read_project(Path()).missing}, UnusedImports(Path())
    unfetched = {Path(each).name for each in empty_submodules(Path())}
    steps: list[advice.AddForModule | None] = []
    unused: dict[str, tuple[str, ...]] = {}
    for name in dict.fromkeys(each if each in own else each.partition(".")[0] for each in names):
        if name.startswith(".") or not unfetched.isdisjoint(name.split(".")):
            continue
        if step := None if name in own else _named_source(name):
            steps.append(step)
        elif places := imports.places(name):
            unused[name] = tuple(places)
        elif name not in (*own, *STANDARD_MODULES, *OF_PYTHON_2):
            steps.append(_namesake(name, job))
    fixes = _adding(job, [step for step in steps if step])
    return [*fixes, Fix(advice.DeleteImports(tuple(unused.items())))] if unused else fixes


def _adding(job: Job, steps: Sequence[advice.AddForModule]) -> list[Fix]:
    if not (new := tuple(step.requirement for step in steps)):
        return []
    fix = Fix(advice.Steps(tuple(steps)), settings=(("additions", new),))
    # Solving would run a stranger's `setup.py` unasked.
    if any(step.named_at or step.is_sdist or step.is_makers for step in steps):
        return [replace(fix, is_solved=False)]
    if not (job.inputs.settings.infer or all(map(is_edited_by_hand, job.inputs.settings.files))):
        fix = Fix(fix.advice, (*job.request.texts, *new), moves=tuple(("", each) for each in new))
    return [fix] if tried(fix, job) else []


def _named_source(module: str) -> advice.AddForModule | None:
    """Returns the project's own copy, a repository that it names, or else the makers' one."""
    if folder := read_project(Path()).copies.get(module):
        return advice.AddForModule(f"{EDITABLE}./{folder}", module)
    for path in guides_in(Path()):
        if line := repository_of(module, path):
            return advice.AddForModule(line.text, module, named_at=line.where)
    with suppress(InvalidRequirement):
        if known := unindexed(Requirement(module)):
            return advice.AddForModule(str(known.requirement), module, is_makers=True)
    return None


def _namesake(module: str, job: Job) -> advice.AddForModule | None:
    """Tries the module's own name, the like in the project's instructions, and the usual forms."""
    told = dict.fromkeys(name for path in guides_in(Path()) for name in names_with(module, path))
    names = dict.fromkeys([canonicalize_name(module), *[*told][:_MAX_TOLD], *named_after(module)])
    with suppress(CudalockError), job.solving() as repository:
        catalog = Catalog(job.request, job.host, repository)
        with closing(Reader(catalog)) as reader:
            found = (Undeclared(catalog, reader).namesake(module, name) for name in names)
            if release := next(filter(None, found), None):
                return advice.AddForModule(
                    release.name, module, str(release), is_sdist=not release.sample.is_wheel
                )
    return None
