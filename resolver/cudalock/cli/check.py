"""`cudalock resolve --check`. For an unchanged lock it loads no solver."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock import problems
from cudalock.cli.job import Job, lock_jobs
from cudalock.cli.output import Output
from cudalock.errors import BadInput, Incompatible
from cudalock.lock.earlier import Change, changes
from cudalock.lock.inputs import is_unchanged
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause


def run(options: Namespace, output: Output) -> int:
    if options.upgrade or options.validate or options.apply_fix:
        raise BadInput(
            "--check changes and installs nothing, so it takes no --upgrade, --validate or "
            "--apply-fix"
        )
    jobs = lock_jobs(options, output)
    check_locks(jobs, output, "--check")
    paths = [str(job.options.output) for job in jobs]
    if output.as_json:
        output.json({"compatible": True, **output.findings((), ()), "locks": paths})
    else:
        output.line(f"Up to date: {', '.join(paths)}")
    return 0


def check_locks(
    jobs: Sequence[Job], output: Output, flag: str, *, has_code_changed: bool = False
) -> None:
    """Raises `Incompatible` unless all are up to date."""
    if causes := [cause for job in jobs for cause in _faults(job, has_code_changed)]:
        output.host = None
        raise _refusal(causes, flag)


def outdated(path: Path, moved: Sequence[Change], flag: str) -> Incompatible:
    return _refusal([problems.lock_would_change(path, list(map(str, moved)))], flag)


def _refusal(causes: Sequence[Cause], flag: str) -> Incompatible:
    return Incompatible("the lock is out of date", causes, hints=[f"run it again without {flag}"])


def _faults(job: Job, has_code_changed: bool) -> Iterator[Cause]:
    """A lock still fits if resolving again would move nothing, though the inputs have changed."""
    path, old = job.options.output, job.old
    if not isinstance(old, Lock):
        yield problems.no_lock(path)
        return
    if old.loader and not old.loader_data():
        yield problems.loader_changed(old.loader.name, path)
    if not has_code_changed and is_unchanged(old, job.request, job.host):
        return
    from cudalock.cli.relock import solve

    new = solve(job, job.earlier(())).lock
    moved = list(map(str, changes(old, new)))
    for label, was, now in (
        ("Python", old.python.tag, new.python.tag),
        ("platform", old.platform, new.platform),
        ("for a GPU:", old.use_gpu, new.use_gpu),
        ("variables", old.variables, new.variables),
    ):
        moved[:0] = [f"{label} {was} -> {now}"] if was != now else []
    if moved:
        yield problems.lock_would_change(path, moved)
        yield from old.check(job.host).causes
