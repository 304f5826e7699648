"""`resolve`: making a project's locks, and writing them."""

from collections.abc import Sequence
from dataclasses import replace

from cudalock.errors import BadInput, CudalockError, NoAnswer
from cudalock.facts.wrappers import toolchains_of
from cudalock.files import pretending, write_together
from cudalock.host.target import describe_host
from cudalock.lock.lockfile import Lock
from cudalock.lock.write import loader_for
from cudalock.workflow.findings import Findings
from cudalock.workflow.found_requirements import (
    REQUIREMENTS,
    check_undeclared,
    requirements_text,
)
from cudalock.workflow.inputs.merge import Amendments, Purpose
from cudalock.workflow.job import Job, lock_jobs
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings
from cudalock.workflow.solving import Solved, solve_all


def resolve(
    settings: Settings,
    listener: Listener,
    *,
    write: bool = True,
    purpose: Purpose = Purpose.RESOLVE,
    amendments: Amendments | None = None,
) -> list[Solved]:
    """Returns each target's lock. Raises `Incompatible`, `BadInput` or `NoAnswer`."""
    targets = solved(settings, purpose, listener, amendments)
    targets = list(map(_validated, targets)) if settings.validate else targets
    if write:
        save(targets)
    return targets


def solved(
    settings: Settings,
    purpose: Purpose,
    listener: Listener,
    amendments: Amendments | None = None,
    jobs: Sequence[Job] = (),
) -> list[Solved]:
    """Solves each target, and again with each fix of `apply_fix`. `jobs` spares reading them."""
    with pretending(amendments.drafts.contents if amendments and amendments.drafts else {}):
        jobs = jobs or lock_jobs(settings, purpose, listener, amendments)
        if settings.save_requirements:
            check_undeclared(jobs[0].inputs)
        try:
            targets = solve_all(jobs, settings.upgrade)
        except CudalockError as refusal:
            if not (settings.apply_fix and refusal.fixes):
                raise
            findings = Findings.of(refusal)
        else:
            # A failure to install or to load has its own fixes, and those come first.
            if not settings.apply_fix or purpose is Purpose.SYNC:
                return targets
            if not (fixable := [t for t in targets if t.findings.can_be_fixed]):
                listener.note("nothing was refused, so there was no fix to apply")
                return targets
            findings = fixable[0].findings
        fixed = with_fix(settings.apply_fix[0], findings, listener)
    return solved(replace(settings, apply_fix=settings.apply_fix[1:]), purpose, listener, fixed)


def save(targets: Sequence[Solved]) -> None:
    """Writes the locks and the project's changed files: all of them, or none.

    A loader wheel is there before its lock is, and the last one goes only after.
    """
    drafts = targets[0].drafts
    for draft in drafts:
        if draft.path.read_bytes() != draft.original:
            raise NoAnswer(f"{draft.path} was changed meanwhile, so nothing was written")
    contents = {draft.path: draft.data for draft in drafts}
    if (first := targets[0]).job.inputs.settings.save_requirements:
        if REQUIREMENTS.exists():
            raise NoAnswer(f"{REQUIREMENTS} was made meanwhile, so nothing was written")
        contents[REQUIREMENTS] = requirements_text(first).encode()
    for target in targets:
        target.job.check_not_overtaken()
        if wheel := loader_for(path := target.job.path, target.resolution):
            contents[path.with_name(wheel.name)] = wheel.data
        contents[path] = target.text.encode()
    write_together(contents)
    for target in targets:
        path, old = target.job.path, target.job.old
        if isinstance(old, Lock) and old.loader and old.loader != target.lock.loader:
            others = (each for each in path.parent.glob("pylock*.toml") if each.is_file())
            is_used = any(old.loader.name.encode() in each.read_bytes() for each in others)
            if old.loader_data() and not is_used:  # A copy of the lock may still name it.
                path.with_name(old.loader.name).unlink()


def with_fix(number: int, findings: Findings, listener: Listener) -> Amendments:
    """Returns the changes of one of the fixes. Raises `BadInput`."""
    from cudalock.workflow.fixes import amended

    if not 0 < number <= len(findings.fixes):
        raise BadInput(
            f"--apply-fix {number}: there is no such fix",
            hints=[f"{n}: {fix.message}" for n, fix in enumerate(findings.fixes, 1)],
        )
    fix, inputs = findings.fixes[number - 1], findings.subject.inputs
    if not (found := inputs and amended(fix, inputs)):
        raise BadInput(f"fix {number} is not one that cudalock can apply: {fix.message}")
    listener.note(f"applying fix {number}: {fix.message}")
    return replace(found, applied=(*found.applied, number))


def _validated(target: Solved) -> Solved:
    """Installs the lock in a scratch folder, and returns it with any repairs."""
    # These are slow to load, and a plain resolve needs none of them.
    from cudalock.workflow.repair.mend import mend

    names = (each.name for each in target.request.requirements)
    mended = mend(target, describe_host(toolchains=toolchains_of(names)))
    if mended.validation.causes:
        with target.job.naming_errors():
            raise mended.failure()
    resolution = mended.target.resolution
    warnings = (*resolution.warnings, *mended.validation.warnings)
    resolution = replace(resolution, warnings=warnings)
    return replace(mended.target, resolution=resolution, validation=mended.validation)
