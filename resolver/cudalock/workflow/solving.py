"""Solving one job, or each of a project's targets, in the light of the locks that are there."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import BadInput, BuildFailed, Incompatible
from cudalock.facts.distributions import well_known
from cudalock.host.platforms import Interpreter
from cudalock.lock.earlier import Change, changes, public_versions
from cudalock.lock.inputs import portable
from cudalock.lock.lockfile import Lock, parse_lock
from cudalock.lock.targets import Target, aligned
from cudalock.lock.write import lock_text, taken_from
from cudalock.model.causes import Fix
from cudalock.model.conda import as_pep440
from cudalock.model.corrections import Correction
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import CONDA, key_name
from cudalock.model.host import Host
from cudalock.model.metadata import BadMetadata
from cudalock.model.request import Request
from cudalock.net.http import CONNECTIONS
from cudalock.project.requirement_text import UNNAMED
from cudalock.solve.dating import find_day
from cudalock.solve.offers.frozen_builds import drop_missing_labels, drop_unfit_labels, follow_torch
from cudalock.solve.offers.frozen_lines import FrozenLines
from cudalock.solve.offers.releases import FilePolicy, group_releases
from cudalock.solve.offers.rewrites import Rewrites
from cudalock.solve.pins import Resolution
from cudalock.solve.pythons import choose_python, likeliest
from cudalock.solve.resolve import Unresolvable
from cudalock.solve.result.behaviour import is_rewrite
from cudalock.solve.solution import SearchLimit
from cudalock.solve.wrappers.lockable import lockable
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv
from cudalock.urls import local_path
from cudalock.workflow.findings import Findings
from cudalock.workflow.inputs.merge import Inputs, Purpose
from cudalock.workflow.inputs.target import on_python
from cudalock.workflow.job import Job
from cudalock.workflow.listener import Listener

if TYPE_CHECKING:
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
        if (rewrites := self.job.rewrites) and self.job.request.texts != rewrites.as_read.texts:
            read = rewrites.as_read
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
        with job.naming_errors():
            job = settled(job, repository)
        with job.naming_errors():
            files = job.request.files
            files = replace(files, only_binary=files.only_binary.union(only_binary))
            request = replace(job.request, earlier=earlier or job.earlier(upgrade), files=files)
            request = named(request, job.host, repository)
            found = resolved(job, request, repository, job.announce)
            return Solved(lockable(found, request, job.host, repository), not job.old, job, request)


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

    def going_back() -> list[Fix]:
        from cudalock.workflow import further_fixes  # It solves by way of this module.

        return further_fixes.going_back(job)

    def first_fixes(refusal: Unresolvable) -> list[Fix]:
        on_refusal(refusal)
        fixes = going_back() if job.is_a_snapshot else []
        if fixes and job.inputs.settings.apply_fix[:1] == (1,):
            raise Incompatible(str(refusal), refusal.causes, fixes=fixes)
        for fix in fixes[:1]:
            job.listener.note(f"while other fixes are looked for, the first is to {fix.advice}")
        return fixes

    try:
        found = resolve_or_explain(request, job.host, repository, first_fixes, new)
    except (Incompatible, BuildFailed, SearchLimit, BadInput) as error:
        fixes = list(map(rewrites.in_files, error.fixes))
        is_due = job.is_a_snapshot or not isinstance(error, BadInput)
        if is_due and all((fix.requirements and fix.caveat) or fix.is_action for fix in fixes):
            fixes += going_back()
            fixes.sort(key=lambda fix: (fix.is_action, bool(fix.caveat)))
        error.fixes = tuple(dict.fromkeys(fixes))
        raise
    fixes = list(map(rewrites.in_files, found.fixes))
    if not fixes and any(map(is_rewrite, found.warnings)):
        fixes = [fix for fix in going_back() if not fix.caveat]
    return replace(found, fixes=tuple(fixes))


def settled(job: Job, repository: Repository) -> Job:
    """Returns the job with its files' lines as they are meant, and with its day and its Python."""
    if job.rewrites:
        return job
    rewrites = Rewrites(job.request, job.listed, job.host)

    def rewritten(job: Job) -> Job:
        for text in rewrites.notes():
            job.listener.note(text)
        inputs = job.inputs.with_found(cuda="cpu") if rewrites.is_for_cpu else job.inputs
        request = replace(rewrites.applied(job.request), earlier=rewrites.preferring(Earlier()))
        return replace(job, inputs=inputs, request=request, rewrites=rewrites)

    _skip_unknown(rewrites, job.inputs, repository, job.listener)
    export = None
    if job.request.conda:
        from cudalock.solve.conda.exports import Export  # It needs the conda extra.

        Interpreter(job.host)  # It refuses an unknown platform.
        export = Export(rewrites, job.host, repository)
        export.clean(job.request)
    if rewrites.wheels:
        FrozenLines(rewrites, job.request, job.host, repository).clean()
        drop_missing_labels(rewrites, repository)
    job = _with_day_and_python(rewritten(job), repository)
    job = replace(job, unbuilt=_unbuilt(job, repository))
    if export:
        export.loosen(job.request)
    if rewrites.wheels:
        FrozenLines(rewrites, job.request, job.host, repository).fit_to_python()
        drop_unfit_labels(rewrites, job.request, job.host, repository)
        follow_torch(rewrites, rewritten(job).request, job.host, repository)
    return _without_repeats(rewritten(job), rewrites, repository)


def _unbuilt(job: Job, repository: Repository) -> frozenset[str]:
    """Returns the packages whose preferred version would be compiled, which it is not worth."""
    policy = FilePolicy(job.host, Interpreter(job.host), job.request)

    def must_compile(name: str, version: Version) -> bool:
        releases = group_releases(name, repository.files(name) or (), policy)
        return any(each.must_compile for each in releases if each.version == version)

    preferred = dict(job.request.preferred)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return frozenset(compress(preferred, pool.map(must_compile, preferred, preferred.values())))


def _without_repeats(job: Job, rewrites: Rewrites, repository: Repository) -> Job:
    """Many a `setup.py` declares the lines of `requirements.txt`, which would bring those back."""
    request, corrections = job.request, []
    if request.texts == rewrites.as_read.texts:
        return job
    for url in (each.url for each in request.requirements if each.url and not each.marker):
        if (path := local_path(url)) and path.is_dir():
            with suppress(BadMetadata):  # The solver reports it.
                file = repository.direct_file(url, {}, request.moment)
                metadata = repository.metadata(file, job.host.python, request.moment)
                if names := rewrites.repeated_in(metadata.requirements("")):
                    corrections.append(
                        Correction("exclude-dependencies", metadata.name, None, names)
                    )
    return replace(job, request=replace(request, corrections=(*request.corrections, *corrections)))


def _with_day_and_python(job: Job, repository: Repository) -> Job:
    """Returns the job with the day and the Python of a first lock, where nothing has named them."""
    inputs, request, host, other = job.inputs, job.request, job.host, job.other
    known = inputs.amendments.settled.get(inputs.target, {}).copy()
    pins = other.whatever_the_python() if other else Earlier(any_variant=True)
    versions = {**request.earlier.versions, **dict(request.preferred), **pins.versions}
    asked = replace(request, earlier=replace(pins, versions=versions))
    if job.may_date:
        if "day" not in known:
            dated = (
                request if other and not other.path.is_file() else asked
            )  # A venv's are no pins.
            known["day"] = find_day(inputs.folder, dated, host, repository)
        if day := known["day"]:
            request, asked = replace(request, day=day), replace(asked, day=day)
            inputs = inputs.with_found(as_of=str(day))
    if job.may_choose_python and (
        request.moment or request.python or inputs.purpose is Purpose.SYNC
    ):
        asked = named(asked, replace(host, python=likeliest(asked, host)), repository)
        if "python" not in known:
            can_get = Uv(repository.settings).can_get
            known["python"] = choose_python(asked, host, inputs.pythons, repository, can_get)
        if choice := known["python"]:
            text = f"using Python {choice.python}, since {choice.reason} (--python chooses another)"
            job.listener.note(text)
            inputs, host = on_python(inputs, host, choice.python)
    by_target = {**inputs.amendments.settled, inputs.target: known}
    inputs = replace(inputs, amendments=replace(inputs.amendments, settled=by_target))
    new = replace(job, inputs=inputs, request=request, host=host)
    other = (new.other_lock() or other) if other and host != job.host else other
    return replace(new, other=other, may_date=False, may_choose_python=False)


def _skip_unknown(
    rewrites: Rewrites, inputs: Inputs, repository: Repository, listener: Listener
) -> None:
    """Leaves out what only instructions ask for and no index has, such as a word of their prose."""
    names = [name for name in inputs.from_prose if name not in well_known()]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        unknown = list(compress(names, (not files for files in pool.map(repository.files, names))))
    for name in unknown:
        listener.note(f"{inputs.from_prose[name]}: skipped {name}, which no index has")
    rewrites.skipped.update(unknown)


def named(request: Request, host: Host, repository: Repository) -> Request:
    """Returns the request with the name of each folder and repository, from its metadata."""

    def with_name(requirement: Requirement) -> Requirement:
        if requirement.name != UNNAMED or not requirement.url:
            return requirement
        file = repository.direct_file(requirement.url, request.earlier.commits, request.moment)
        try:
            name = repository.metadata(file, host.python, request.moment).name
        except BadMetadata as error:
            raise BadInput(f"cannot use {file.url}: {error}") from error
        return Requirement(name + str(requirement).removeprefix(UNNAMED))

    applies = Interpreter(host).evaluate
    wanted = (
        (with_name(each), text)
        for each, text in zip(request.requirements, request.texts, strict=True)
        if each.name != UNNAMED or not each.marker or applies(each.marker, "")
    )
    own = request.project.name if request.project else None
    pairs = [pair for pair in wanted if key_name(pair[0].name) != own]
    return replace(
        request,
        requirements=tuple(each for each, _ in pairs),
        texts=tuple(text for _, text in pairs),
    )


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
