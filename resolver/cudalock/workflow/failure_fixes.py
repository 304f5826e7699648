"""Choosing the fixes for a lock that does not build or load, and their order."""

import re
from collections.abc import Sequence, Set
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from cudalock.errors import BuildFailed, CudalockError
from cudalock.facts.flavours import headless_twin
from cudalock.host.platforms import OLDEST_PYTHON, PYTHONS
from cudalock.install.wheels.failed_builds import with_wheels
from cudalock.lock.earlier import locked_versions
from cudalock.lock.lockfile import Lock
from cudalock.model.advice import DoWithoutFiles, UseInstead
from cudalock.model.causes import ALLOWABLE, Code, Fix
from cudalock.model.host import Python
from cudalock.model.problems.installed import COMPILING
from cudalock.project.code.imported import read_project
from cudalock.project.collected import required_name
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.reader import Reader, is_plain
from cudalock.solve.offers.releases import Release
from cudalock.validate.probing import CheckResult
from cudalock.validate.stages import LACKS_ITS_OWN
from cudalock.validate.validation import Validation
from cudalock.workflow.fix_trials import tried
from cudalock.workflow.further_fixes import (
    going_back,
    leaving_out,
    older_python,
    on_later_cuda,
    past_failed_build,
    without_setup_script,
)
from cudalock.workflow.job import Job
from cudalock.workflow.module_fixes import for_modules
from cudalock.workflow.repair.blame import nearest_with


def for_error(error: CudalockError, job: Job, lock: Lock, of_lock: Sequence[Fix]) -> list[Fix]:
    """Returns its fixes, and that of doing without what cannot be built or lacks a library."""
    codes, names = {cause.code for cause in error.causes}, {c.package for c in error.causes}
    is_build = isinstance(error, BuildFailed) or Code.MISSING_TOOLCHAIN in codes
    if not (is_build or codes == {Code.MISSING_LIBRARY}):
        return list(error.fixes)
    folders = {each.name for each in lock.pylock.packages if each.directory}
    if not is_build:
        own = leaving_out(job, names)
    elif folders.isdisjoint(re.findall(r"[\w-]+", str(error))):
        own = past_failed_build(job, error, lock)
    else:
        own = without_setup_script(job)
    if Code.MISSING_TOOLCHAIN in codes:
        own = [*own, *on_later_cuda(job, lock)]
    unfit = [
        f"{name} {version}" for name, version in locked_versions(lock).items() if name in names
    ]
    return _ordered([*error.fixes, *(own or going_back(job, unfit))], of_lock, names)


def for_validation(found: Validation, job: Job, lock: Lock, of_lock: Sequence[Fix]) -> list[Fix]:
    failed = [check for check in found.failures if found.fails_on([check])]
    if any(check.name == COMPILING for check in failed):
        if fixes := on_later_cuda(job, lock):
            return fixes
        failed = [check for check in failed if check.name != COMPILING]
    tops = {check: (check.module or check.name).partition(".")[0] for check in failed}
    copies = read_project(Path()).copies if job.request.folder else {}
    absent = [top for check, top in tops.items() if check.is_absent or top in copies]
    own = [c.name for c in failed if str(c.failure).startswith(LACKS_ITS_OWN)]
    others = (c for c, top in tops.items() if top not in absent and c.name not in own)
    is_of_package = any(c.package or c.provider for c in others)
    fixes = older_python(job, [str(check.failure) for check in failed])
    fixes = fixes or _python_for_release(failed, job, lock)
    fixes = fixes or (going_back(job) if is_of_package else [])
    fixes = fixes or for_modules(job, [*absent, *own])
    if failed and not (fixes or any(check.file for check in failed)):
        fixes = leaving_out(job, {check.package for check in failed})
    fixes = [*fixes, *_without_untold(found, failed, job)]
    blamed = {name for check in failed for name in (check.package, check.provider, *check.trail)}
    return _ordered(fixes, of_lock, blamed)


def _without_untold(found: Validation, failed: Sequence[CheckResult], job: Job) -> list[Fix]:
    """Returns the fix for failures that are all in scripts which the README does not run."""
    files = tuple(dict.fromkeys(check.file for check in failed))
    untold = read_project(Path()).untold if job.request.folder else frozenset()
    if not (files and all(check.file and check.name in untold for check in failed)):
        return []
    if not all(cause.package and cause.code in ALLOWABLE for cause in found.causes):
        return []
    allowed = tuple(dict.fromkeys(f"{cause.code}:{cause.package}" for cause in found.causes))
    return [Fix(DoWithoutFiles(files), settings=(("allow", allowed),))]


def _python_for_release(failed: Sequence[CheckResult], job: Job, lock: Lock) -> list[Fix]:
    """Returns the fix for a name that only releases for an older Python have.

    Code for a Python that its project names may fail on an older one, where no import shows it.
    """
    host, versions = replace(job.host, python=lock.python), locked_versions(lock)
    check = next((each for each in failed if each.provider and each.module), None)
    named = job.request.python
    if not check or lock.conda or lock.base or (named and named[0].minor >= lock.python.minor):
        return []
    with suppress(CudalockError), job.solving() as repository:
        catalog = Catalog(job.request, host, repository)
        releases = list(filter(is_plain, catalog.releases(check.provider)))
        current = next((r for r in releases if str(r.version) == versions.get(r.name)), None)
        with closing(Reader(catalog)) as reader:
            near = current and nearest_with(check, current, releases, catalog, reader)
        if not near:
            return []
        if near.release.must_compile:
            every = (*PYTHONS, OLDEST_PYTHON)  # scipy.misc.imread has wheels for no later one.
            fixes = [*with_wheels(check.provider, near.release.version, host, repository, every)]
        else:
            fixes = [f for f in _python_of_its_time(near.release, lock.python) if tried(f, job)]
        oldest = read_project(Path()).oldest_minor if job.request.folder else 0
        pythons = ((fix, Python.parse(str(v))) for fix in fixes for _, v in fix.settings[:1])
        return [fix for fix, python in pythons if python.minor >= oldest]
    return []


def _python_of_its_time(release: Release, own: Python) -> list[Fix]:
    """Returns the fix for a release that is older than the Python, and has not loaded on it."""
    if not release.published or own.released <= release.published:
        return []
    python = next((p for p in reversed(PYTHONS) if p.released <= release.published), PYTHONS[0])
    told = UseInstead((f"Python {python.series}", str(release)))
    bound = f"{release.name}<={release.version.public}"
    fix = Fix(told, settings=(("python", python.series), ("constraints", (bound,))))
    return [fix] if python.minor < own.minor else []


def _ordered(fixes: Sequence[Fix], of_lock: Sequence[Fix], blamed: Set[str]) -> list[Fix]:
    """A fix of the lock's warnings is left out if it moves only unblamed packages."""
    involved = {*blamed, *map(headless_twin, blamed)}

    def is_near(fix: Fix) -> bool:
        moved = {required_name(text) for move in fix.moves for text in move if text}
        return not moved or not moved.isdisjoint(involved)

    every = {fix.message: fix for fix in (*filter(is_near, of_lock), *fixes)}
    return sorted(every.values(), key=lambda fix: fix.is_action)
