"""Making a project's locks and writing them, for every command that does."""

import copy
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cudalock.cli.arguments import with_added
from cudalock.cli.job import Job, lock_jobs
from cudalock.cli.output import Output
from cudalock.cli.relock import Result, solve_all
from cudalock.errors import BadInput, Incompatible, NoAnswer
from cudalock.files import pretending, write_together
from cudalock.lock.lockfile import Lock
from cudalock.lock.write import loader_for

if TYPE_CHECKING:
    from cudalock.project.editing.draft import Draft


def solved(options: Namespace, output: Output, jobs: Sequence[Job] = ()) -> list[Result]:
    """One for each target, with the fixes of `--apply-fix`. Nothing is written.

    `options` has `resolve`'s flags. Raises `Incompatible`, `BadInput` or `NoAnswer`.
    """
    with pretending(options.drafts.contents if options.drafts else {}):
        jobs = jobs or lock_jobs(options, output)
        try:
            results = solve_all(jobs, options.upgrade)
        except Incompatible as refusal:
            if not options.apply_fix:
                raise
            fixed = _with_fix(options, refusal, output)
        else:
            solvable = (r for r in results if any(fix.requirements for fix in r.resolution.fixes))
            warned = next(solvable, None)
            if not (options.apply_fix and warned):
                if options.apply_fix:
                    output.note("nothing was refused, so there was no fix to apply", "note")
                return results
            warned.job.take_over()
            fixed = _with_fix(options, Incompatible("", (), fixes=warned.resolution.fixes), output)
    return solved(fixed, output)


def save(results: Sequence[Result]) -> None:
    """The project's files that were changed, and the locks: all of them, or none.

    A loader wheel is there before its lock is, and the last one goes only after.
    """
    drafts = changed_files(results)
    for draft in drafts:
        if draft.path.read_bytes() != draft.original:
            raise NoAnswer(f"{draft.path} was changed meanwhile, so nothing was written")
    contents = {draft.path: draft.data for draft in drafts}
    for result in results:
        result.job.check_not_overtaken()
        path = result.job.options.output
        if wheel := loader_for(path, result.resolution):
            contents[path.with_name(wheel.name)] = wheel.data
        contents[path] = result.text.encode()
    write_together(contents)
    for result in results:
        path, old = result.job.options.output, result.job.old
        if isinstance(old, Lock) and old.loader and old.loader != result.lock.loader:
            others = (each for each in path.parent.glob("pylock*.toml") if each.is_file())
            is_used = any(old.loader.name.encode() in each.read_bytes() for each in others)
            if old.loader_data() and not is_used:  # A copy of the lock may still name it.
                path.with_name(old.loader.name).unlink()


def changed_files(results: Sequence[Result]) -> "list[Draft]":
    drafts = results[0].job.options.drafts
    return drafts.changed if drafts else []


def _with_fix(options: Namespace, refusal: Incompatible, output: Output) -> Namespace:
    from cudalock.cli.fixing import plan

    job, (number, *later) = output.options, options.apply_fix
    if not refusal.fixes:
        raise refusal
    if not 0 < number <= len(refusal.fixes):
        raise BadInput(
            f"--apply-fix {number}: there is no such fix",
            hints=[f"{n}: {fix.message}" for n, fix in enumerate(refusal.fixes, 1)],
        )
    if not (found := plan(fix := refusal.fixes[number - 1], job)):
        raise BadInput(f"fix {number} is not one that cudalock can apply: {fix.message}")
    output.note(f"applying fix {number}: {fix.message}", "note")
    fixed = copy.copy(options)
    fixed.drafts, fixed.apply_fix = found.drafts, later
    own = options.amended.get(job.target, {})
    own = own | with_added(found.flags, vars(options) | job.recalled | own)
    own |= {"requirements": found.typed, "settled": job.settled}
    fixed.amended = options.amended | {job.target: own}
    return fixed
