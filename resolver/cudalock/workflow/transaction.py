"""The work of `sync`, as one transaction.

It locks, installs, validates and repairs beside the real lock and environment, and replaces those
at the end.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.errors import BuildFailed, CudalockError, Incompatible
from cudalock.files import scratch_folder
from cudalock.host.target import describe_host
from cudalock.install.create import is_current
from cudalock.install.jupyter import register_kernel
from cudalock.install.swap.replacement import replacing
from cudalock.lock.earlier import changes, earlier_pins
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause, Fix, Outcome
from cudalock.model.problems.installed import LockWouldChange
from cudalock.model.request import Observation
from cudalock.sources.uv import Uv, python_in
from cudalock.validate.last_proof import LastProof
from cudalock.validate.validation import Validation
from cudalock.workflow.check import outdated
from cudalock.workflow.failure_fixes import for_error, for_validation
from cudalock.workflow.findings import Findings, Refusal, judging
from cudalock.workflow.inputs.merge import Amendments, Purpose
from cudalock.workflow.install import fitting_lock, installable, installer, unfit_host
from cudalock.workflow.job import Job
from cudalock.workflow.listener import Listener
from cudalock.workflow.repair import trial
from cudalock.workflow.repair.mend import mend
from cudalock.workflow.repair.runs import Runs
from cudalock.workflow.repair.testing import Tested, on_newer_python, tested
from cudalock.workflow.repair.verdicts import test_refusal, validation_refusal
from cudalock.workflow.resolve import save, solved, with_fix
from cudalock.workflow.settings import EVERYTHING, Settings
from cudalock.workflow.solving import Solved, solve
from cudalock.workflow.synced import Repairs, Synced
from cudalock.workflow.validate import left_out, validate_prefix


def transaction(
    settings: Settings,
    listener: Listener,
    jobs: Sequence[Job],
    proof: LastProof,
    *,
    relock: bool,
    amendments: Amendments | None = None,
) -> Synced:
    """Raises `Overtaken` if another command changes a lock meanwhile."""
    targets = solved(settings, Purpose.SYNC, listener, amendments, jobs) if relock else []
    if settings.test and EVERYTHING in settings.upgrade and len(targets) == 1:
        targets = [on_newer_python(targets[0])]
    jobs = [t.job for t in targets] or jobs
    settings = replace(settings, apply_fix=jobs[0].inputs.settings.apply_fix)  # Those still unused.
    work = _Transaction(settings, listener, jobs, targets, proof)
    try:
        result = work.run()
    except (Refusal, BuildFailed) as error:
        work.add_fixes(error)
        if not (settings.apply_fix and error.fixes):
            raise
        findings = Findings.of(error)
    except _ToFix as due:
        findings = due.findings
    else:
        if settings.apply_fix:
            listener.note("nothing was refused, so there was no fix to apply")
        return result
    fixed = with_fix(settings.apply_fix[0], findings, listener)
    settings = replace(settings, apply_fix=settings.apply_fix[1:])
    return transaction(settings, listener, (), proof, relock=True, amendments=fixed)


class _ToFix(Exception):
    """Ends a transaction whose outcome has the fixes that `--apply-fix` chooses from."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings


class _Transaction:
    def __init__(
        self,
        settings: Settings,
        listener: Listener,
        jobs: Sequence[Job],
        targets: Sequence[Solved],
        proof: LastProof,
    ) -> None:
        self._settings, self._listener, self._jobs, self._proof = settings, listener, jobs, proof
        self._unwritten = {target.job.path: target for target in targets}
        locks = list(map(self._lock_of, jobs))
        self._job = jobs[locks.index(fitting_lock(locks, listener, how="name one with --target"))]
        """The one for this machine."""
        self._here = describe_host(toolchains=self._lock.toolchains)
        self._gave_up = False
        self._fixes: list[Fix] | None = None
        self._repairs: Repairs | None = None
        self._test: Tested | None = None

    def run(self) -> Synced:
        settings, first, subject = self._settings, self._lock, self._job.subject
        # A login node has no GPU, and is where a cluster's environments are made.
        unfit = first.check(self._here, gpu=not self._here.lacks_gpu).causes
        if unfit and not settings.ignore_host:
            raise Refusal(unfit_host(first, unfit), replace(subject, host=self._here))
        with judging(subject), replacing(settings.environment, self._listener.status) as self._new:
            known = self._proof.outcome(first) if self._is_installed(first) else ""
            found = None if unfit or known else self._tried(first)
            if settings.apply_fix and (fixable := self._fixable(found)):
                raise _ToFix(fixable)
            if settings.test:
                tried = self._lock
                found = self._tested(found, may_move=not (unfit or settings.locked))
                first = first if self._lock is tried else self._lock
                if self._does_worse():
                    return self._result(found, Outcome.FAILED, is_kept=True)
            if found and (worse := self._regression(first, found)):
                return self._result(worse, worse.outcome, is_kept=True)
            is_changed = self._commit()
            if found:
                self._remember(found)
        outcome = found.outcome if found else Outcome(known or Outcome.NO_GPU)
        return replace(self._result(found, outcome), is_changed=is_changed)

    def add_fixes(self, error: CudalockError) -> None:
        if not self._settings.locked:
            error.fixes = tuple(for_error(error, self._job, self._lock, self._fixes_of_lock))

    def _further_fixes(self, found: Validation) -> list[Fix]:
        if self._fixes is None and not self._settings.locked:
            self._fixes = for_validation(found, self._job, self._lock, self._fixes_of_lock)
        return self._fixes or []

    def _fixable(self, found: Validation | None) -> Findings | None:
        if found and found.causes:
            fixes = self._further_fixes(found)
            return Findings(self._job.subject, fixes=fixes) if fixes else None
        every = (target.findings for target in self._unwritten.values())
        return next((each for each in every if each.can_be_fixed), None)

    @property
    def _fixes_of_lock(self) -> Sequence[Fix]:
        target = self._unwritten.get(self._job.path)
        return target.resolution.fixes if target else ()

    @property
    def _lock(self) -> Lock:
        """This machine's lock, as it now stands."""
        return self._lock_of(self._job)

    def _lock_of(self, job: Job) -> Lock:
        lock = target.lock if (target := self._unwritten.get(job.path)) else job.old
        assert isinstance(lock, Lock)
        return lock

    @cached_property
    def _uv(self) -> Uv:
        return installer(self._lock, self._settings)

    def _installable(self, lock: Lock) -> Lock:
        return installable(lock, self._settings, self._listener)

    def _is_installed(self, lock: Lock) -> bool:
        return is_current(self._installable(lock), self._settings.environment)

    def _environment_of(self, lock: Lock) -> Path:
        if self._is_installed(lock):
            return self._new.prefix
        return self._new.to_try(self._installable(lock), self._uv)

    def _validated(self, prefix: Path) -> Validation:
        """Returns the validation, in which whatever is allowed to fail has become a warning."""
        folder = self._job.request.folder
        found = validate_prefix(prefix, self._here, self._settings, self._listener, folder)
        return trial.in_condas_names(found, prefix).allowing(self._lock.allow)

    def _tried(self, lock: Lock) -> Validation:
        """Returns the validation of the lock, after any repairs."""
        found = self._validated(self._environment_of(lock))
        trial.check_evidence(found)
        is_due = not (self._is_installed(lock) and self._proof.was_tried(found.failed))
        if found.causes:  # The fix to apply was printed for what the last repair left.
            is_due = not self._settings.locked and (is_due or not self._settings.apply_fix)
        if is_due and trial.may_be_mended(found):
            found = self._repaired(lock, found)
        if self._settings.locked and (moved := tuple(map(str, changes(lock, self._lock)))):
            raise outdated([Cause(LockWouldChange(lock.path, moved))], "--locked")
        return found

    def _repaired(self, lock: Lock, found: Validation) -> Validation:
        # Reading may mend it at no cost, where the code is newer than the lock or than its day.
        job, first = self._job, self._unwritten.get(lock.path)
        if first:  # The test may have moved its Python, and has left what it saw.
            job = replace(
                first.job, request=replace(first.job.request, observed=first.request.observed)
            )
        is_doubted = any(not (c.is_absent or (c.file and not c.is_own)) for c in found.failures)
        if not (target := first) or (is_doubted and job.request.moment):
            job = replace(job, request=job.request.varied(doubts_day=is_doubted))
            target = solve(job, earlier_pins(lock))
        request = replace(target.request, earlier=earlier_pins(lock))
        known = None if changes(lock, target.lock) else found
        target = replace(target, request=request, validation=known)
        mended = mend(target, self._here, self._environment_of)
        self._gave_up = mended.gave_up
        self._take(mended.target, mended.of_any_host)
        return mended.validation

    def _tested(self, found: Validation | None, *, may_move: bool) -> Validation | None:
        """Runs the test and repairs against it. Returns the validation of the lock that stands."""

        def solved() -> Solved:
            return self._unwritten.get(self._job.path) or solve(self._job, earlier_pins(self._lock))

        old = self._job.old if isinstance(self._job.old, Lock) else None
        with scratch_folder("test-") as scratch:
            runs = Runs(self._settings, self._listener, self._environment_of, scratch)
            self._test = tested(self._lock, solved if may_move else None, old, runs)
            if not (best := self._test.searched and self._test.searched.best):
                return found
            seen = [each for each in best.solved.request.observed if each.package in best.holds]
            if not self._take(best.solved, seen):
                return found
            found = self._tried(self._lock)
            # That may have repaired an import which the test does not make.
            if changes(best.solved.lock, self._lock):
                ran = runs.last(self._lock)
                self._test = replace(self._test, ran=ran, runs=runs.count)
        return found

    def _does_worse(self) -> bool:
        """Whether a failed test leaves the old lock the better one, as far as anything shows."""
        test, old = self._test, self._job.old
        if not (test and test.ran.failures and isinstance(old, Lock) and changes(old, self._lock)):
            return False
        return bool(self._settings.upgrade or (test.searched and test.searched.old_passes))

    def _take(self, target: Solved, shared: Sequence[Observation]) -> bool:
        """Makes a repair this machine's lock, and returns whether it has changed anything."""
        lock, first = self._lock, self._unwritten.get(self._job.path)
        if not changes(lock, target.lock) and lock.python.tag == target.lock.python.tag:
            return False
        before = self._repairs.before if self._repairs else lock
        self._repairs = Repairs(before, target)
        self._unwritten[lock.path] = target.with_reasons_of(first) if first else target
        self._spread(shared)
        return True

    def _spread(self, observed: Sequence[Observation]) -> None:
        """Solves each other target again with what was seen here, which binds where it applies."""
        for job in (each for each in self._jobs if each is not self._job):
            before, known = self._lock_of(job), (*job.request.observed, *observed)
            request = replace(job.request, observed=tuple(dict.fromkeys(known)))
            try:
                target = solve(replace(job, request=request), earlier_pins(before))
            except Incompatible as error:
                text = f"{before.path} has releases that failed here, and no others fit: {error}"
                self._listener.warn(text)
                continue
            if changes(before, target.lock):
                self._unwritten[before.path] = target
                self._listener.note(f"{before.path} has the repair too")

    def _regression(self, first: Lock, found: Validation) -> Validation | None:
        """Returns the failed validation, unless the old lock and environment are no better."""
        old = self._job.old
        dropped = old.requested if isinstance(old, Lock) else ()  # Those go on purpose.
        own = [
            c
            for c in found.failures
            if c.is_own
            and not (c.is_absent and (c.usual or canonicalize_name(c.module)) in dropped)
        ]
        if not (found.causes or own) or self._is_installed(first):
            return None
        if not python_in(self._new.prefix).exists():
            return found if found.causes and old and changes(old, first) else None
        if not found.causes and self._proof.was_tried(found.failed):
            return None
        before = self._validated(self._new.prefix)
        lost = [check for check in own if check.name in before.tried - before.failed]
        found = found.failing_on(lost).allowing(self._lock.allow)
        return found if found.fails_on(lost) or found.blocking - before.failed else None

    def _commit(self) -> bool:
        """Writes the locks and swaps the environment in. Returns whether that was replaced."""
        lock = self._installable(self._lock)
        if is_new := not is_current(lock, self._new.prefix):
            self._new.prepare(lock, self._uv)
        for job in self._jobs:
            job.check_not_overtaken()
        if self._unwritten:
            save(list(self._unwritten.values()))
        if is_new:
            self._new.swap_in()
        return is_new

    def _remember(self, found: Validation) -> None:
        """A GPU that is busy now may be free the next time, so that outcome is not kept."""
        lasts = found.outcome is Outcome.PASSED or (self._here.lacks_gpu and not found.causes)
        outcome = found.outcome if lasts else ""
        self._proof.save(self._lock, outcome, left_out(found), found.failed)

    def _result(
        self, found: Validation | None, outcome: Outcome, *, is_kept: bool = False
    ) -> Synced:
        prefix = self._settings.environment
        target = None if is_kept else self._unwritten.get(self._job.path)
        read, fixes = (target.findings.warnings, target.findings.fixes) if target else ((), ())
        warnings = found.with_warnings_of_reading(read) if found else read
        causes = (*(found.causes if found else ()), *(self._test.causes if self._test else ()))
        if isinstance(failure := self._failure(found, is_kept=is_kept), Refusal):
            failure.fixes = tuple(self._further_fixes(found) if found and found.causes else ())
            fixes = failure.fixes if found and found.causes else fixes
        is_failed = bool(self._test and self._test.ran.failures)
        return Synced(
            self._lock,
            prefix,
            Outcome.FAILED if is_failed else outcome,
            register_kernel(prefix) if self._settings.kernel and not is_kept else None,
            findings=Findings(self._job.subject, causes, warnings, fixes),
            solved=target,
            validation=found,
            tested=self._test,
            repairs=None if is_kept else self._repairs,
            is_kept=is_kept,
            failure=failure,
        )

    def _failure(self, found: Validation | None, *, is_kept: bool) -> CudalockError | None:
        failure: CudalockError
        if not (found and found.causes):
            if not (self._test and self._test.ran.failures):
                return None
            failure = test_refusal(self._test, self._job)
        elif self._settings.locked:
            hint = "without --locked, other releases are tried"
            failure = Incompatible("validation failed", found.causes, hints=[hint])
        else:
            failure = validation_refusal(found, self._lock, self._job, gave_up=self._gave_up)
        is_said = is_kept and not self._settings.locked
        failure.hints += ("nothing was changed, since what is there may work",) * is_said
        subject = self._job.subject if is_kept else self._job.subject.as_saved()
        return Refusal(failure, subject) if isinstance(failure, Incompatible) else failure
