"""The work of `cudalock sync`, as one transaction.

It locks, installs, validates and repairs beside the real lock and environment, and replaces those
at the end.
"""

import copy
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.cli import resolve, validate
from cudalock.cli.check import outdated
from cudalock.cli.choose_lock import fitting_lock
from cudalock.cli.install import installable, installer, refusal_by_host
from cudalock.cli.job import Job
from cudalock.cli.locking import changed_files, save, solved
from cudalock.cli.output import Output
from cudalock.cli.relock import Result, solve
from cudalock.errors import NOT_PROVED, CudalockError, Incompatible
from cudalock.host.target import describe_host
from cudalock.install.create import is_current
from cudalock.install.jupyter import register_kernel
from cudalock.install.swap.replacement import replacing
from cudalock.lock.earlier import Change, changes, earlier_pins
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause
from cudalock.model.listing import counted
from cudalock.model.request import Observation
from cudalock.report.resolution import repair_reasons
from cudalock.sources.uv import Uv, python_in
from cudalock.validate.last_proof import LastProof
from cudalock.validate.validation import Outcome, Validation
from cudalock.validate.validation import validate as validate_prefix
from cudalock.workflow.repair import trial as trials


class Syncing:
    def __init__(
        self, options: Namespace, output: Output, jobs: Sequence[Job], proof: LastProof
    ) -> None:
        self._options, self._output, self._jobs, self._proof = options, output, jobs, proof
        self._results: dict[Path, Result] = {}
        """The locks that have been solved, and are still to be written."""
        self._gave_up = False
        self._repairs: list[dict[str, Any]] = []

    def run(self, *, relock: bool) -> int:
        """Raises `Overtaken` if another command changes a lock meanwhile."""
        options, output = self._options, self._output
        if relock:
            self._results = {r.lock.path: r for r in solved(options, output, self._jobs)}
            self._jobs = [result.job for result in self._results.values()]
        locks = list(map(self._lock_of, self._jobs))
        self._job = self._jobs[locks.index(first := fitting_lock(locks, output))]
        self._here = describe_host(toolchains=first.toolchains)
        # A login node has no GPU, and is where a cluster's environments are made.
        unfit = first.check(self._here, gpu=not self._here.lacks_gpu).causes
        if unfit and not options.ignore_host:
            output.host = self._here
            raise refusal_by_host(first, unfit)
        with replacing(options.prefix, output.note) as self._new:
            known = self._proof.outcome(first) if self._is_installed(first) else ""
            found = None if unfit or known else self._tried(first)
            if found and (worse := self._regression(first, found)):
                return self._end(worse, worse.outcome, is_changed=False, is_kept=True)
            outcome = found.outcome if found else Outcome(known or Outcome.NO_GPU)
            is_changed = self._commit()
            if found:
                self._remember(found)
        return self._end(found, outcome, is_changed=is_changed)

    @property
    def _lock(self) -> Lock:
        """The one for this machine, as it now stands."""
        return self._lock_of(self._job)

    def _lock_of(self, job: Job) -> Lock:
        lock = result.lock if (result := self._results.get(job.options.output)) else job.old
        assert isinstance(lock, Lock)
        return lock

    @cached_property
    def _uv(self) -> Uv:
        return installer(self._lock, self._options)

    def _is_installed(self, lock: Lock) -> bool:
        return is_current(installable(lock, self._options, self._output), self._options.prefix)

    def _environment_of(self, lock: Lock) -> Path:
        if self._is_installed(lock):
            return self._new.prefix
        return self._new.to_try(installable(lock, self._options, self._output), self._uv)

    def _validated(self, prefix: Path) -> Validation:
        """What is allowed to fail has become a warning."""
        options, folder = self._options, self._job.request.folder
        with self._output.progress("validating") as report:
            found = validate_prefix(
                prefix, self._here, options.time_limit, report, folder, offline=options.offline
            )
        return trials.in_condas_names(found, prefix).allowing(self._lock.allow)

    def _tried(self, lock: Lock) -> Validation:
        """Returns the validation of the lock, after any repairs."""
        found = self._validated(self._environment_of(lock))
        trials.check_evidence(found)
        if found.causes:
            is_due = not self._options.locked
        else:
            is_due = not (self._is_installed(lock) and self._proof.was_tried(found.failed))
        if is_due and trials.may_be_mended(found):
            found = self._repaired(lock, found)
        if self._options.locked and (moved := changes(lock, self._lock)):
            raise outdated(lock.path, moved, "--locked")
        return found

    def _repaired(self, lock: Lock, found: Validation) -> Validation:
        # Reading may mend it at no cost, where the code is newer than the lock or than its day.
        job, result = self._job, self._results.get(lock.path)
        is_doubted = any(not (c.is_absent or (c.file and not c.is_own)) for c in found.failures)
        if not result or (is_doubted and job.request.moment):
            job.request = job.request.varied(doubts_day=is_doubted)
            result = solve(job, earlier_pins(lock))
        request = replace(result.request, earlier=earlier_pins(lock))
        limit = self._options.time_limit
        with (
            job.solving() as source,
            trials.Bench(
                job.host, self._here, source, limit, lock.path, self._environment_of
            ) as bench,
        ):
            if changes(lock, result.lock):
                last = bench.mended(bench.tried(request, result.resolution))
            else:
                last = bench.mended(trials.Trial(request, result.resolution, found))
        self._gave_up = bench.gave_up
        mended = replace(result, request=last.request, resolution=last.resolution)
        if moved := changes(lock, mended.lock):
            self._keep(mended, moved)
            self._spread([seen for seen in last.request.observed if seen in bench.of_any_host])
        return last.validation

    def _keep(self, mended: Result, moved: Sequence[Change]) -> None:
        resolution = mended.resolution
        reasons = repair_reasons(resolution, mended.request.observed)
        self._repairs = [
            {**vars(change), "message": f"{change}: {reasons[change.package]}"}
            for change in moved
            if change.package in reasons
        ]
        # A pin that was merely kept has no reason, so those of the first search stand.
        if first := self._results.get(mended.lock.path):
            repaired = {change.package for change in moved}
            kept = (each for each in first.resolution.held_back if each.name not in repaired)
            resolution = replace(resolution, held_back=(*kept, *resolution.held_back))
        self._results[mended.lock.path] = replace(mended, resolution=resolution)

    def _spread(self, observed: Sequence[Observation]) -> None:
        """Solves each other target again with what was seen here, which binds where it applies."""
        for job in (each for each in self._jobs if each is not self._job):
            before, told = self._lock_of(job), copy.copy(job)
            known = tuple(dict.fromkeys([*job.request.observed, *observed]))
            told.request = replace(job.request, observed=known)
            try:
                result = solve(told, earlier_pins(before))
            except Incompatible as error:
                text = f"{before.path} has releases that failed here, and no others fit: {error}"
                self._output.note(text, "warning", "yellow")
                continue
            if changes(before, result.lock):
                self._results[before.path] = result
                self._output.note(f"{before.path} has the repair too", "note")
        self._job.take_over()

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
        """Returns whether the environment was replaced."""
        lock = installable(self._lock, self._options, self._output)
        if is_new := not is_current(lock, self._new.prefix):
            self._new.prepare(lock, self._uv)
        for job in self._jobs:
            job.check_not_overtaken()
        if self._results:
            save(list(self._results.values()))
        if is_new:
            self._new.swap_in()
        return is_new

    def _remember(self, found: Validation) -> None:
        """A GPU that is busy now may be free the next time, so that outcome is not kept."""
        lasts = found.outcome is Outcome.PASSED or (self._here.lacks_gpu and not found.causes)
        outcome = found.outcome if lasts else ""
        self._proof.save(self._lock, outcome, validate.exception(found), found.failed)

    def _end(
        self, found: Validation | None, outcome: Outcome, *, is_changed: bool, is_kept: bool = False
    ) -> int:
        """`is_kept` says that the lock and the environment were left, for those that fail."""
        failure = self._failure(found, is_kept=is_kept) if found and found.causes else None
        if is_kept:
            self._results, self._repairs = {}, []
        self._report(found, outcome, is_changed=is_changed, is_kept=is_kept)
        if failure and not self._output.as_json:
            raise failure
        return failure.exit_code if failure else NOT_PROVED * (outcome is Outcome.NO_GPU)

    def _failure(self, found: Validation, *, is_kept: bool) -> CudalockError:
        if self._options.locked:
            hint = "without --locked, other releases are tried"
            return Incompatible("validation failed", found.causes, hints=[hint])
        failure = trials.refusal(found, self._lock, gave_up=self._gave_up)
        if is_kept:
            failure.hints += ("nothing was changed, since what is there may work",)
        return failure

    def _report(
        self, found: Validation | None, outcome: Outcome, *, is_changed: bool, is_kept: bool
    ) -> None:
        options, output, path = self._options, self._output, self._job.options.output
        result = self._results.get(path)
        kernel = register_kernel(options.prefix) if options.kernel and not is_kept else None
        drafts = changed_files([result]) if result else []
        edits = [edit for draft in drafts for edit in draft.edits()]
        warnings = _warnings(result, found)
        fixes = result.resolution.fixes if result else ()
        if output.as_json:
            report = resolve.as_json(result, None, output) if result else {"changes": []}
            report |= {"compatible": validate.COMPATIBLE[outcome], "lock": str(path)}
            report |= output.findings(found.causes if found else (), warnings, fixes)
            report |= {"prefix": str(options.prefix), "changed": is_changed}
            report |= {"edits": output.edits_json(edits), "repairs": self._repairs}
            report |= {"validation": validate.as_json(found)} if found else {}
            output.json(report | ({"kernel": str(kernel)} if kernel else {}))
            return
        if found:
            validate.show(found, output)
        output.sections(["Edited", *output.edit_lines(edits)] if edits else ())
        if result and (result.job.old != result.lock or is_changed):
            resolve.show(
                replace(result, resolution=replace(result.resolution, warnings=(), fixes=())),
                None,
                output,
            )
        output.warnings(warnings, fixes)
        repairs = (f"  {each['message']}" for each in self._repairs)
        output.sections(["Repaired", *repairs] if self._repairs else ())
        if is_changed:
            count = counted(len(self._lock.pylock.packages) + len(self._lock.conda), "package")
            output.sections([f"Installed {count} in {options.prefix}"])
        elif not is_kept:
            output.sections([f"{options.prefix} already matches {path}"])
        output.sections([f"Registered a Jupyter kernel in {kernel}"] if kernel else [])


def _warnings(result: Result | None, found: Validation | None) -> list[Cause]:
    """Leaves out reading's warnings about missing modules, where the imports were tried."""
    read = result.resolution.warnings if result else ()
    return found.with_warnings_of_reading(read) if found else list(read)
