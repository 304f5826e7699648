"""The fixes that change what is read of a project, for one that fails as it stands."""

import re
from collections.abc import Collection, Sequence, Set
from pathlib import Path
from typing import Any

from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from cudalock.errors import BuildFailed, CudalockError, NoAnswer, NotCached
from cudalock.facts.behaviour import changes, with_rewrites
from cudalock.facts.compilers import FIRST_CUDA_ON_CONDA_FORGE
from cudalock.facts.distributions import packages_of
from cudalock.facts.frameworks import rows
from cudalock.facts.modules import STANDARD_MODULES, stricter_since
from cudalock.host.platforms import OLDEST_PYTHON, PYTHONS
from cudalock.lock.lockfile import Lock
from cudalock.model import advice
from cudalock.model.causes import Code, Fix
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.model.problems.host import DidNotBuild
from cudalock.model.settings import Changeable, Changed
from cudalock.project.code.imported import read_project
from cudalock.project.code.references import imported_anywhere, references
from cudalock.project.collected import EDITABLE, SETUP_SCRIPT
from cudalock.project.requirement_text import UNNAMED
from cudalock.solve.pins import Resolution
from cudalock.solve.result.behaviour import is_rewrite
from cudalock.sources.uv import Uv
from cudalock.urls import GitUrl, filename, local_path, public
from cudalock.validate.probes.tracing import missing_in
from cudalock.workflow.fix_trials import solved_with, tried
from cudalock.workflow.inputs.target import allows
from cudalock.workflow.job import Job
from cudalock.workflow.settings import Origin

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
            return own, solved_with(Fix("", settings=own), job)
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


def without_setup_script(job: Job, *others: str) -> list[Fix]:
    """Returns the fix for a project that cannot be installed, and whose scripts run in place."""
    if not (job.request.folder and SETUP_SCRIPT in job.inputs.settings.files):
        return []
    code = read_project(Path())
    has_scripts = code.from_above or any("/" not in path for path in code.entries)
    return (
        _with_settings((("infer", True), ("without", (".", *others))), job) if has_scripts else []
    )


def past_failed_build(job: Job, error: CudalockError, lock: Lock | None = None) -> list[Fix]:
    """Returns the fix of a later release of what does not build, or else of doing without it.

    If it is in a `lock`, its source could be read, so solving shows nothing of a later one's build.
    Where a compiler is lacking, the lock's other extensions would fail next, so they go too.
    """
    if fixes := older_python(job, [str(error), *(cause.found for cause in error.causes)]):
        return fixes
    lacking = [c for c in error.causes if lock and c.code is Code.MISSING_TOOLCHAIN and c.package]
    failed = [each for each in error.causes if each.is_a(DidNotBuild) and each.version] or lacking
    if not (failed and job.request.folder):
        return []
    name = failed[0].package
    own: _Settings = (("constraints", (f"{name}>{failed[0].version}",)),)
    found = None if lock else tried(Fix("", settings=own), job)
    if found and name in found.by_name:
        return [Fix(advice.UseInstead((str(found.by_name[name]),)), settings=own)]
    return leaving_out(job, {name, *(lock.built if lock and lacking else ())})


def on_later_cuda(job: Job, lock: Lock) -> list[Fix]:
    """Returns the fix for builds that need an nvcc which only NVIDIA's installer has."""
    major = FIRST_CUDA_ON_CONDA_FORGE
    is_older = (
        build.cuda and build.cuda.major < major for build in (*lock.builds, *lock.late_builds)
    )
    if not (any(is_older) and job.host.is_linux):
        return []
    own: _Settings = (("cuda", str(major)),)
    inferring: _Settings = (("infer", True), *own)
    for settings in (own, inferring) if job.request.folder else (own,):
        if found := tried(Fix("", settings=settings), job):
            return [_described(settings, found)]
    return []


def past_unreached(job: Job, error: NoAnswer) -> list[Fix]:
    """Returns the fix of doing without the files' repositories and archives that cannot be had.

    One that the code imports must then come from an index.
    """
    lines, gone, found = _remote_lines(job), dict[str, str](), None
    while not found:
        left = (
            each for place, each in lines.items() if place in str(error) and each[0] not in gone
        )
        if isinstance(error, BuildFailed | NotCached):
            return []
        if not (line := next(left, None)):  # Many a `setup.py` declares the same lines.
            return without_setup_script(job, *gone) if gone else []
        gone[line[0]] = line[1]
        own: _Settings = (("infer", True), ("without", tuple(gone)))
        try:
            found = solved_with(Fix("", settings=own), job)
        except NoAnswer as further:
            error = further
        except CudalockError:
            return []
    if packages_of(imported_anywhere(Path())).intersection(gone.values()) - found.by_name.keys():
        return []
    return [_described(own, found, f"the link to {some(sorted(gone.values()), 8)}")]


def _remote_lines(job: Job) -> dict[str, tuple[str, str]]:
    """Maps each URL in a project's files to its word for `--without`, and its likely name."""
    found = {}
    for each, text in zip(job.request.requirements, job.request.texts, strict=True):
        is_of_files = job.request.folder and text not in job.inputs.settings.additions
        if is_of_files and each.url and not local_path(each.url):
            url = GitUrl.parse(each.url).repository if each.url.startswith("git+") else each.url
            name = filename(url).removesuffix(".git") if each.name == UNNAMED else each.name
            word = text.removeprefix(EDITABLE) if each.name == UNNAMED else name
            found[public(url).partition("#")[0]] = word, str(canonicalize_name(name))
    return found


def leaving_out(job: Job, names: Set[str]) -> list[Fix]:
    """Returns the fix of doing without requirements that the project's code never imports."""
    asked = {canonicalize_name(each.name) for each in job.request.requirements}
    if not (job.request.folder and names <= asked):
        return []
    if names & packages_of(imported_anywhere(Path())):
        return []
    own: _Settings = (("infer", True), ("without", tuple(sorted(names))))
    found = tried(Fix("", settings=own), job)
    is_rid = found and names.isdisjoint(found.by_name)
    return [_described(own, found)] if found and is_rid else []


def older_python(job: Job, failures: Sequence[str]) -> list[Fix]:
    """Returns the fix of the nearest Python that has what is missed, or that is less strict."""
    missed = (each for failure in failures for each in missing_in(failure)[:1])
    names = {f"{each.module}.{each.name}".rstrip(".") for each in missed}
    names = {name for name in names if name.partition(".")[0] in STANDARD_MODULES}
    own, minors = job.host.python, (m for each in failures for m in stricter_since(each))
    first = min((minor for minor in minors if minor <= own.minor), default=None)
    if not (names or first) or job.request.base:
        return []
    with job.solving() as repository:
        uv = Uv(repository.settings)
    oldest = read_project(job.request.folder).oldest_minor if job.request.folder else 0
    older = (each for each in reversed(PYTHONS) if oldest <= each.minor < (first or own.minor))
    usable = (each for each in older if allows(job.inputs, job.host, each) and uv.can_get(each))
    if not (python := next((each for each in usable if not names or uv.has(each, names)), None)):
        return []
    fix = Fix(advice.UseInstead((f"Python {python}",)), settings=(("python", python.series),))
    return [fix] if tried(fix, job) else []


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


def _described(settings: _Settings, found: Resolution, left_out: str = "") -> Fix:
    pins = (found.by_name.get(row["package"]) for row in rows("imported"))
    values = dict[Changeable, Any](settings)
    words = [SETUP_SCRIPT if each == "." else each for each in values.get("without", ())]
    cuda, left_out = str(values.get("cuda")), left_out or some(words, 8)
    steps = {"infer": advice.GoByImports(), "without": advice.LeaveOut(left_out)}
    steps["cuda"] = advice.UseCuda(int(cuda)) if cuda.isdigit() else advice.DoWithoutGpu()
    uses = [*map(str, filter(None, pins)), *(f"Python {v}" for k, v in settings if k == "python")]
    told = [steps[name] for name, _ in settings if name in steps]
    told += [advice.UseInstead(tuple(uses))] if uses else []
    caveat = next(filter(is_rewrite, found.warnings), None)
    return Fix(advice.Steps(tuple(told), caveat), settings=settings)
