"""The fixes that change what is read of a project, for one that fails as it stands."""

import re
import time
from collections.abc import Collection, Iterable, Sequence, Set
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from cudalock.errors import BuildFailed, CudalockError
from cudalock.facts.behaviour import changes, with_rewrites
from cudalock.facts.distributions import packages_of
from cudalock.facts.frameworks import rows
from cudalock.facts.modules import STANDARD_MODULES
from cudalock.files import pretending
from cudalock.host.platforms import OLDEST_PYTHON, PYTHONS
from cudalock.lock.lockfile import Lock
from cudalock.model import advice
from cudalock.model.causes import Code, Fix
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.model.problems.host import DidNotBuild
from cudalock.model.settings import Changeable, Changed
from cudalock.project.code.files import empty_submodules
from cudalock.project.code.imported import read_project
from cudalock.project.code.references import imported_anywhere, references
from cudalock.project.collected import EDITABLE, SETUP_SCRIPT
from cudalock.project.finding import guides_in
from cudalock.project.formats.instructions import repository_of
from cudalock.project.reading import is_edited_by_hand
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader
from cudalock.solve.imports.undeclared import Undeclared
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import resolve
from cudalock.solve.result.behaviour import is_rewrite
from cudalock.solve.wrappers.lockable import lockable
from cudalock.sources.uv import Uv
from cudalock.validate.probes.tracing import missing_in
from cudalock.workflow.fixes import amended
from cudalock.workflow.inputs.merge import inputs_for
from cudalock.workflow.inputs.target import allows
from cudalock.workflow.job import Job, lock_job
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Origin
from cudalock.workflow.settling import named, settled

TIME_LIMIT = 120
_MAX_BUILDS = 4
_BINDING = re.compile(rf"[=<>@]|^{CONDA}")
_Settings = tuple[tuple[Changeable, Changed], ...]


def going_back(job: Job, unbuilt: Collection[str] = (), *, is_misread: bool = False) -> list[Fix]:
    """Returns the fix of going by the code's imports, if the files bind a version or a bad name.

    Before it comes that of doing without the GPU too, if only then the code gets its framework.
    It is no fix if it keeps one of the `unbuilt` releases.
    """
    if not (job.request.folder and read_project(job.request.folder).imports):
        return []
    own: _Settings = (("infer", True),) * (is_misread or any(map(_BINDING.search, job.listed)))
    return _with_settings(own, job, unbuilt)


def _with_settings(own: _Settings, job: Job, unbuilt: Collection[str] = ()) -> list[Fix]:
    own, found = _past_builds(own, job) if own else (own, None)
    is_rid = found and all(f"{pin.name} {pin.version}" not in unbuilt for pin in found.pins)
    fixes = [_described(own, found)] if found and is_rid else []
    if _may_need_old_python(job, found, is_doubted=all(fix.caveat for fix in fixes)):
        bounds = tuple(f"{name}<{release}" for name, release in with_rewrites().items())
        own += (("python", OLDEST_PYTHON.series), ("cuda", "cpu"))
        own, found = _past_builds(_bounded(own, *bounds), job)
        if found:
            fixes[:0] = [fix for fix in [_described(own, found)] if not fix.caveat]
    return fixes


def _past_builds(own: _Settings, job: Job) -> tuple[_Settings, Resolution | None]:
    """Solves with the settings, to which it adds a later release of each sdist that fails."""
    for _ in range(_MAX_BUILDS):
        try:
            return own, _solved(Fix("", settings=own), job)
        except BuildFailed as error:
            try:
                name, version = parse_sdist_filename(error.file)
            except InvalidSdistFilename:  # It is a folder or a repository.
                break
            own = _bounded(own, f"{name}>{version}")
        except CudalockError:
            break
    return own, None


def _bounded(own: _Settings, *bounds: str) -> _Settings:
    settings = dict[Changeable, Any](own)
    settings["constraints"] = (*settings.get("constraints", ()), *bounds)
    return tuple(settings.items())


def without_setup_script(job: Job) -> list[Fix]:
    """Returns the fix for a project that cannot be installed, and whose scripts run in place."""
    if not (job.request.folder and SETUP_SCRIPT in job.inputs.settings.files):
        return []
    code = read_project(Path())
    has_scripts = code.from_above or any("/" not in path for path in code.entries)
    return _with_settings((("infer", True), ("without", (".",))), job) if has_scripts else []


def past_failed_build(job: Job, error: CudalockError, lock: Lock | None = None) -> list[Fix]:
    """Returns the fix of a later release of what does not build, or else of doing without it.

    If it is in a `lock`, its source could be read, so solving shows nothing of a later one's build.
    Where a compiler is lacking, the lock's other extensions would fail next, so they go too.
    """
    lacking = [c for c in error.causes if lock and c.code is Code.MISSING_TOOLCHAIN and c.package]
    failed = [each for each in error.causes if each.is_a(DidNotBuild) and each.version] or lacking
    if not (failed and job.request.folder):
        return []
    if fixes := older_python(job, (cause.found for cause in failed)):
        return fixes
    name = failed[0].package
    own: _Settings = (("constraints", (f"{name}>{failed[0].version}",)),)
    found = None if lock else _tried(Fix("", settings=own), job)
    if found and name in found.by_name:
        return [Fix(advice.UseInstead((str(found.by_name[name]),)), settings=own)]
    return leaving_out(job, {name, *(lock.built if lock and lacking else ())})


def leaving_out(job: Job, names: Set[str]) -> list[Fix]:
    """Returns the fix of doing without requirements that the project's code never imports."""
    asked = {canonicalize_name(each.name) for each in job.request.requirements}
    if not (job.request.folder and names <= asked):
        return []
    if names & packages_of(imported_anywhere(Path())):
        return []
    own: _Settings = (("infer", True), ("without", tuple(sorted(names))))
    found = _tried(Fix("", settings=own), job)
    is_rid = found and names.isdisjoint(found.by_name)
    return [_described(own, found, some(sorted(names), 8))] if found and is_rid else []


def older_python(job: Job, failures: Iterable[str]) -> list[Fix]:
    """Returns the fix of the nearest Python that has what is missed of the standard library."""
    missed = (each for failure in failures for each in missing_in(failure)[:1])
    names = {f"{each.module}.{each.name}".rstrip(".") for each in missed}
    names = {name for name in names if name.partition(".")[0] in STANDARD_MODULES}
    if not names or job.request.base:
        return []
    with job.solving() as repository:
        uv, own = Uv(repository.settings), job.host.python
    older = (each for each in reversed(PYTHONS) if each.minor < own.minor)
    usable = (each for each in older if allows(job.inputs, job.host, each) and uv.can_get(each))
    if not (python := next((each for each in usable if uv.has(each, names)), None)):
        return []
    fix = Fix(advice.UseInstead((f"Python {python}",)), settings=(("python", python.series),))
    return [fix] if _tried(fix, job) else []


def _may_need_old_python(job: Job, found: Resolution | None, *, is_doubted: bool) -> bool:
    """Whether the code, or a pin that `found` has moved, is for a framework before its rewrite."""
    request, rewritten = job.request, with_rewrites()
    is_said = any(
        "python" in job.inputs.settings.said_by(o) for o in (Origin.GIVEN, Origin.AMENDED)
    )
    if is_said or request.base or not request.moment:
        return False
    for name, release in rewritten.items():
        pins = (s for each in request.requirements if each.name == name for s in each.specifier)
        is_old = any(str(each).startswith(f"=={release.major - 1}.") for each in pins)
        now = found and found.by_name.get(name)
        if is_old and now and not str(now.version).startswith(f"{release.major - 1}."):
            return True
    names = {name for each in changes() if each.package in rewritten for name in each.names}
    return is_doubted and bool(references(Path(), names))


def _described(settings: _Settings, found: Resolution, left_out: str = SETUP_SCRIPT) -> Fix:
    pins = (found.by_name.get(row["package"]) for row in rows("imported"))
    steps = {"infer": advice.GoByImports(), "cuda": advice.DoWithoutGpu()}
    steps["without"] = advice.LeaveOut(left_out)
    uses = [*map(str, filter(None, pins)), *(f"Python {v}" for k, v in settings if k == "python")]
    told = [steps[name] for name, _ in settings if name in steps]
    told += [advice.UseInstead(tuple(uses))] if uses else []
    caveat = next(filter(is_rewrite, found.warnings), None)
    return Fix(advice.Steps(tuple(told), caveat), settings=settings)


def adding(job: Job, modules: Sequence[str]) -> list[Fix]:
    """Returns the fix of adding what has each of these top-level modules, as far as is known."""
    steps = [_source_of(module, job) for module in dict.fromkeys(modules)]
    if not (found := [step for step in steps if step]):
        return []
    new = tuple(step.requirement for step in found)
    fix = Fix(advice.Steps(tuple(found)), settings=(("additions", new),))
    # Solving would run a stranger's `setup.py` unasked.
    if any(step.named_at or step.is_sdist for step in found):
        return [replace(fix, is_solved=False)]
    if not (job.inputs.settings.infer or all(map(is_edited_by_hand, job.inputs.settings.files))):
        fix = Fix(fix.advice, (*job.request.texts, *new), moves=tuple(("", each) for each in new))
    return [fix] if _tried(fix, job) else []


def _source_of(module: str, job: Job) -> advice.AddForModule | None:
    """What the project has or names comes before a package that only has the module's name."""
    if folder := read_project(Path()).copies.get(module):
        return advice.AddForModule(f"{EDITABLE}./{folder}", module)
    if any(Path(each).name == module for each in empty_submodules(Path())):
        return None
    for path in guides_in(Path()):
        if line := repository_of(module, path):
            return advice.AddForModule(line.text, module, named_at=line.where)
    with suppress(CudalockError), job.solving() as repository:
        catalog = Catalog(job.request, job.host, repository)
        with closing(Reader(catalog)) as reader:
            if release := Undeclared(catalog, reader).namesake(module):
                return advice.AddForModule(
                    release.name, module, str(release), is_sdist=not release.sample.is_wheel
                )
    return None


def _tried(fix: Fix, job: Job) -> Resolution | None:
    with suppress(CudalockError):
        return _solved(fix, job)
    return None


def _solved(fix: Fix, job: Job) -> Resolution | None:
    """Solves the job as `--apply-fix` would with that fix, and says nothing. It may raise."""
    before = job.inputs
    if not (amendments := amended(fix, before)):
        return None
    contents = amendments.drafts.contents if amendments.drafts else {}
    with pretending(contents):
        every = inputs_for(before.given, before.purpose, amendments)
        new = lock_job(next(each for each in every if each.target == before.target), Listener())
        with job.solving() as repository:
            new = settled(new, repository)
            request = named(replace(new.request, earlier=new.earlier()), new.host, repository)
            found = resolve(request, new.host, repository, time.monotonic() + TIME_LIMIT)
            return lockable(found, request, new.host, repository)
