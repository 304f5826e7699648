"""`resolve --check`: whether the locks are up to date. An unchanged one needs no solver."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.errors import BadInput, Incompatible
from cudalock.lock.earlier import changes
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause
from cudalock.model.problems.installed import LoaderChanged, LockWouldChange, NoLock
from cudalock.workflow.inputs.merge import Purpose
from cudalock.workflow.job import Job, lock_jobs
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings


def check(settings: Settings, listener: Listener) -> list[Path]:
    """Returns the paths of the locks. Raises `Incompatible` unless all are up to date."""
    if settings.upgrade or settings.validate or settings.apply_fix:
        flags = "--upgrade, --validate or --apply-fix"
        raise BadInput(f"--check changes and installs nothing, so it takes no {flags}")
    if settings.save_requirements:
        raise BadInput("--check writes nothing, so it takes no --save-requirements")
    jobs = lock_jobs(settings, Purpose.CHECK, listener)
    check_locks(jobs, "--check")
    return [job.path for job in jobs]


def check_locks(jobs: Sequence[Job], flag: str, *, has_code_changed: bool = False) -> None:
    """Raises `Incompatible` unless all are up to date. `flag` is what forbids changing them."""
    if causes := [cause for job in jobs for cause in _faults(job, has_code_changed)]:
        raise outdated(causes, flag)


def outdated(causes: Sequence[Cause], flag: str) -> Incompatible:
    return Incompatible("the lock is out of date", causes, hints=[f"run it again without {flag}"])


def _faults(job: Job, has_code_changed: bool) -> Iterator[Cause]:
    """A lock still fits if resolving again would move nothing, though the inputs have changed."""
    path, old = job.path, job.old
    if not isinstance(old, Lock):
        yield Cause(NoLock(path))
        return
    if old.loader and job.is_loader_missing:
        yield Cause(LoaderChanged(old.loader.name, path))
    if job.is_unchanged and not has_code_changed:
        return
    from cudalock.workflow.solving import solve

    new = solve(job, job.earlier()).lock
    moved = list(map(str, changes(old, new)))
    for label, was, now in (
        ("Python", old.python.tag, new.python.tag),
        ("platform", old.platform, new.platform),
        ("for a GPU:", old.use_gpu, new.use_gpu),
        ("variables", old.variables, new.variables),
    ):
        moved[:0] = [f"{label} {was} -> {now}"] if was != now else []
    if moved:
        yield Cause(LockWouldChange(path, tuple(moved)))
        yield from old.check(job.host).causes
