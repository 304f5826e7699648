"""`sync`. With nothing to do, it loads neither the solver nor the probes."""

from cudalock.errors import BadInput
from cudalock.host.target import describe_host
from cudalock.install.jupyter import register_kernel
from cudalock.install.prefix.layout import check_not_base, check_replaceable
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Outcome
from cudalock.validate.last_proof import LastProof
from cudalock.workflow.check import check_locks
from cudalock.workflow.inputs.merge import Purpose
from cudalock.workflow.install import fitting_lock, is_settled
from cudalock.workflow.job import Overtaken, lock_jobs
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import MAX_RUNS, Settings
from cudalock.workflow.synced import Synced

_MAX_RESTARTS = 3


def sync(settings: Settings, listener: Listener) -> Synced:
    """Locks if need be, installs, validates and repairs.

    Raises `Incompatible`, `BadInput` or `NoAnswer`. A failed validation is in the result.
    """
    if settings.locked and (settings.upgrade or settings.apply_fix or settings.fresh):
        raise BadInput("--locked changes no lock, so it takes no --upgrade, --apply-fix or --fresh")
    if settings.locked and settings.save_requirements:
        raise BadInput("--locked changes no file, so it takes no --save-requirements")
    if settings.test is not None:
        from cudalock.validate.command import check_command

        check_command(settings.test, settings.environment)
        times = "once" if settings.locked else f"several times, and at most {MAX_RUNS}"
        listener.note(f"the test may run {times}, for up to {settings.time_limit:g} seconds")
    for _ in range(_MAX_RESTARTS):
        try:
            return _sync(settings, listener)
        except Overtaken as error:
            listener.note(f"{error}; starting again from that")
    return _sync(settings, listener)


def _sync(settings: Settings, listener: Listener) -> Synced:
    prefix = settings.environment
    check_replaceable(prefix.resolve())
    jobs = lock_jobs(settings, Purpose.SYNC, listener)
    for job in jobs:
        check_not_base(prefix, job.request.base)
    proof = LastProof(prefix, jobs[0].request, describe_host())
    if settings.locked:
        check_locks(jobs, "--locked", has_code_changed=proof.has_code_changed)
    is_asked = (
        settings.upgrade or settings.apply_fix or settings.fresh or settings.save_requirements
    )
    is_stale = (job.is_loader_missing or not job.is_unchanged for job in jobs)
    relock = not settings.locked and bool(is_asked or proof.has_code_changed or any(is_stale))
    if not (relock or settings.test):
        olds = [job.old for job in jobs if isinstance(job.old, Lock)]
        lock = fitting_lock(olds, listener, how="name one with --target")
        if outcome := is_settled(lock, prefix) and proof.outcome(lock):
            proof.renew()
            kernel = register_kernel(prefix) if settings.kernel else None
            return Synced(lock, prefix, Outcome(outcome), kernel, remembered=proof.exception)
    from cudalock.workflow.transaction import transaction

    return transaction(settings, listener, jobs, proof, relock=relock)
