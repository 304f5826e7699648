"""`cudalock sync`. With nothing to do, it loads neither the solver nor the probes."""

from argparse import Namespace

from cudalock.cli.check import check_locks
from cudalock.cli.choose_lock import fitting_lock
from cudalock.cli.job import Job, Overtaken, lock_jobs
from cudalock.cli.output import Output
from cudalock.errors import NOT_PROVED, BadInput
from cudalock.host.target import describe_host
from cudalock.install.create import is_current
from cudalock.install.jupyter import register_kernel
from cudalock.install.prefix.layout import check_not_base, check_replaceable, leftovers
from cudalock.lock.inputs import is_unchanged
from cudalock.lock.lockfile import Lock
from cudalock.validate.last_proof import LastProof

_NO_GPU = "no-gpu"
_MAX_RESTARTS = 3


def run(options: Namespace, output: Output) -> int:
    if options.locked and (options.upgrade or options.apply_fix or options.fresh):
        raise BadInput("--locked changes no lock, so it takes no --upgrade, --apply-fix or --fresh")
    for _ in range(_MAX_RESTARTS):
        try:
            return _sync(options, output)
        except Overtaken as error:
            output.note(f"{error}; starting again from that", "note")
    return _sync(options, output)


def _sync(options: Namespace, output: Output) -> int:
    check_replaceable(options.prefix.resolve())
    jobs = lock_jobs(options, output)
    for job in jobs:
        check_not_base(options.prefix, job.request.base)
    proof = LastProof(options.prefix, jobs[0].request, describe_host())
    if options.locked:
        check_locks(jobs, output, "--locked", has_code_changed=proof.has_code_changed)
    is_asked = options.upgrade or options.apply_fix or options.fresh or proof.has_code_changed
    relock = not options.locked and bool(is_asked or not all(map(_is_fresh, jobs)))
    olds = [job.old for job in jobs if isinstance(job.old, Lock)]
    outcome = "" if relock else _proved(fitting_lock(olds, output), proof, options)
    if not outcome:
        from cudalock.cli.syncing import Syncing

        return Syncing(options, output, jobs, proof).run(relock=relock)
    proof.renew()
    is_proved = outcome != _NO_GPU
    kernel = register_kernel(options.prefix) if options.kernel else None
    if output.as_json:
        report = {"compatible": is_proved or None, **output.findings((), ())}
        report |= {"prefix": str(options.prefix), "changed": False, "changes": [], "repairs": []}
        output.json(report | ({"kernel": str(kernel)} if kernel else {}))
    else:
        but = proof.exception + ", though with no GPU here no kernel was run" * (not is_proved)
        output.line(f"Nothing to do: {options.prefix} matches the lock and loads{but}")
        output.sections([f"Registered a Jupyter kernel in {kernel}"] if kernel else [])
    return 0 if is_proved else NOT_PROVED


def _is_fresh(job: Job) -> bool:
    lock = job.old
    if not isinstance(lock, Lock) or (lock.loader and not lock.loader_data()):
        return False
    return is_unchanged(lock, job.request, job.host)


def _proved(lock: Lock, proof: LastProof, options: Namespace) -> str:
    """Returns the outcome that still holds for the environment, if any does."""
    is_installed = is_current(lock, options.prefix) and not leftovers(options.prefix.resolve())
    return proof.outcome(lock) if is_installed else ""
