"""Solving one job, or each of a project's targets, in the light of the locks that are there."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, BuildFailed, Incompatible, NoAnswer
from cudalock.lock.earlier import Change, changes, public_versions
from cudalock.lock.inputs import portable
from cudalock.lock.lockfile import Lock, parse_lock
from cudalock.lock.targets import Target, aligned
from cudalock.lock.write import lock_text, on_the_path, taken_from
from cudalock.model.causes import Fix
from cudalock.model.conda import as_pep440
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import CONDA
from cudalock.model.request import Request
from cudalock.model.settings import words
from cudalock.paths import to_paste
from cudalock.solve.offers.rewrites import Rewrites
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import Unresolvable
from cudalock.solve.result.behaviour import is_rewrite
from cudalock.solve.solution import SearchLimit
from cudalock.solve.wrappers.lockable import lockable
from cudalock.sources.repository import Repository
from cudalock.workflow.findings import Findings
from cudalock.workflow.inputs.merge import Inputs
from cudalock.workflow.job import Job
from cudalock.workflow.settling import named, settled

if TYPE_CHECKING:
    from cudalock.project.code.imported import FromAbove
    from cudalock.project.editing.draft import Draft, Edit
    from cudalock.validate.validation import Validation


@dataclass(frozen=True)
class Solved(Target):
    """A lock that has not been written yet."""

    job: Job
    request: Request
    validation: "Validation | None" = None

    @cached_property
    def text(self) -> str:
        request = self.request
        # The next run must know its inputs for the same without asking an index what they mean.
        read = self.job.rewrites.as_read if self.job.rewrites else self.job.request
        request = replace(request, preferred=read.preferred)
        if self.job.request.texts != read.texts:
            request = replace(
                request, texts=read.texts, cuda=read.cuda, corrections=read.corrections
            )
        return lock_text(self.job.path, request, self.job.host, self.resolution)

    @cached_property
    def lock(self) -> Lock:
        return parse_lock(self.job.path, self.text)

    @property
    def findings(self) -> Findings:
        return Findings(self.job.subject, (), self.resolution.warnings, self.resolution.fixes)

    @property
    def changes(self) -> list[Change]:
        """How it differs from the pins that it started from, with what was asked for first."""
        old, other = self.job.old, self.job.other
        found = changes(old, self.lock) if old else other.changes(self.lock) if other else []
        return sorted(found, key=lambda change: change.package not in self.resolution.headline)

    @property
    def taken(self) -> dict[str, list[str]]:
        return taken_from(self.request, self.resolution)

    @property
    def on_the_path(self) -> "dict[Path, FromAbove]":
        return on_the_path(self.request, self.resolution)

    @property
    def departures(self) -> list[tuple[Change, str]]:
        """Each version that the project's files name and the lock does not have, with its place."""
        stated = [(n, s.value.public, s.where) for n, s in self.job.inputs.preferred.items()]
        stated += self.job.rewrites.stated() if self.job.rewrites else ()
        versions = public_versions(self.lock) if stated else {}
        return [
            (Change(name, version, own), where)
            for name, version, where in stated
            if (own := versions.get(name) or versions.get(CONDA + name))
            if (as_pep440(own) or own) != (as_pep440(version) or version)
        ]

    @property
    def drafts(self) -> "list[Draft]":
        """The project's files that are changed along with the lock."""
        drafts = self.job.inputs.amendments.drafts
        return drafts.changed if drafts else []

    @property
    def edits(self) -> "list[Edit]":
        return [edit for draft in self.drafts for edit in draft.edits()]

    def again(self, earlier: Earlier, only_binary: Collection[str] = ()) -> "Solved":
        return solve(self.job, earlier, only_binary)


def solve_all(jobs: Sequence[Job], upgrade: Sequence[str]) -> list[Solved]:
    """Solves each target, and then brings them to the same versions."""
    return aligned([solve(job, upgrade=_among(upgrade, job, jobs)) for job in jobs])


def solve(
    job: Job,
    earlier: Earlier | None = None,
    only_binary: Collection[str] = (),
    upgrade: Sequence[str] = (),
) -> Solved:
    """Without `earlier`, it keeps the job's own pins, less those to `upgrade`.

    Raises `Refusal`, `BadInput` or `NoAnswer`.
    """
    with job.solving() as repository:
        with _with_fixes_for_sources(job), _with_fix_for_lines(job), job.naming_errors():
            job = settled(job, repository)
        with _with_fixes_for_sources(job), job.naming_errors():
            files = job.request.files
            files = replace(files, only_binary=files.only_binary.union(only_binary))
            request = replace(job.request, earlier=earlier or job.earlier(upgrade), files=files)
            request = named(request, job.host, repository)
            found = resolved(job, request, repository, job.announce)
            return Solved(lockable(found, request, job.host, repository), not job.old, job, request)


@contextmanager
def _with_fixes_for_sources(job: Job) -> Iterator[None]:
    try:
        yield
    except BuildFailed as error:
        from cudalock.workflow.further_fixes import past_failed_build, without_setup_script

        found = past_failed_build(job, error) or without_setup_script(job)
        error.fixes = tuple(sorted((*error.fixes, *found), key=lambda fix: fix.is_action))
        raise
    except NoAnswer as error:
        from cudalock.workflow.further_fixes import past_unreached

        # No fix: the host may only be down, and `--apply-fix` have been meant for a refusal.
        for fix in past_unreached(job, error):
            flags = to_paste(words(dict(fix.settings)))
            error.hints += (f"if it is gone for good, {fix.advice}, with {flags}",)
        raise


@contextmanager
def _with_fix_for_lines(job: Job) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        from cudalock.workflow.further_fixes import going_back

        error.fixes += () if job.old else tuple(going_back(job, is_misread=True))
        raise


def resolved(
    job: Job, request: Request, repository: Repository, on_refusal: Callable[[Unresolvable], None]
) -> Resolution:
    """As `resolve_or_explain`, with fixes that change the lines as the files have them."""
    rewrites = job.rewrites or Rewrites(request, {}, job.host)
    fresh = {*newly_asked(job.inputs, request)}
    if job.inputs.lock:
        written = newly_asked(job.inputs, rewrites.as_read)
        fresh -= {item.text for item in rewrites.items if item.written not in written}
    new = [text for text in request.texts if text in fresh]

    @cache  # It solves anew, and a refusal that gets no first fix asks again.
    def going_back(*, is_misread: bool, may_leave_out: bool) -> tuple[Fix, ...]:
        from cudalock.workflow import further_fixes  # It loads the probes and the editors.

        fixes = further_fixes.going_back(job, is_misread=is_misread)
        if may_leave_out and not fixes:  # Its pins bind for as long as it is installed.
            fixes = further_fixes.without_setup_script(job)
        return tuple(fixes)

    def first_fixes(refusal: Unresolvable) -> list[Fix]:
        on_refusal(refusal)
        fixes = list(going_back(is_misread=False, may_leave_out=True) if job.is_a_snapshot else ())
        if fixes and job.inputs.settings.apply_fix[:1] == (1,):
            raise Incompatible(str(refusal), refusal.causes, fixes=fixes)
        for fix in fixes[:1]:
            job.listener.note(f"while other fixes are looked for, the first is to {fix.advice}")
        return fixes

    try:
        found = resolve_or_explain(request, job.host, repository, first_fixes, new)
    except (Incompatible, BuildFailed, SearchLimit, BadInput) as error:
        fixes = list(map(rewrites.in_files, error.fixes))
        # In a project that is being worked on, a name that no index has is a slip to mend.
        is_old = job.is_a_snapshot or (request.moment and not job.old)
        is_due = is_old or not isinstance(error, BadInput)
        if is_due and all((fix.requirements and fix.caveat) or fix.is_action for fix in fixes):
            is_alone = all(fix.is_action for fix in fixes) and not isinstance(error, BuildFailed)
            fixes += going_back(is_misread=isinstance(error, BadInput), may_leave_out=is_alone)
            fixes.sort(key=lambda fix: (fix.is_action, bool(fix.caveat)))
        error.fixes = tuple(dict.fromkeys(fixes))
        raise
    fixes = list(map(rewrites.in_files, found.fixes))
    if not fixes and any(map(is_rewrite, found.warnings)):
        fixes = [f for f in going_back(is_misread=False, may_leave_out=False) if not f.caveat]
    return replace(found, fixes=tuple(fixes))


def newly_asked(inputs: Inputs, request: Request) -> list[str]:
    """Returns the requirements that are new or changed since the lock, if there is one."""
    if not (lock := inputs.lock):
        return []
    locked = lock.request.get("requirements", ())
    return [text for text in request.texts if portable(text, lock.path.parent) not in locked]


def _among(upgrade: Sequence[str], job: Job, jobs: Sequence[Job]) -> list[str]:
    """A package may be in only some of the locks. If it is in none, that is an error."""
    return [name for name in upgrade if _has(job, name) or not any(_has(j, name) for j in jobs)]


def _has(job: Job, name: str) -> bool:
    try:
        return bool(job.earlier([name]).upgraded)
    except BadInput:
        return False
