"""What is decided before a job is solved: what its lines mean, its day and its Python."""

from contextlib import suppress
from dataclasses import replace
from itertools import compress

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.facts.distributions import well_known
from cudalock.host.platforms import Interpreter
from cudalock.model.corrections import Correction
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Host
from cudalock.model.metadata import BadMetadata
from cudalock.model.request import Request
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.project.collected import Collected
from cudalock.project.finding import guides_in
from cudalock.project.formats.instructions import read_instructions
from cudalock.project.requirement_text import UNNAMED
from cudalock.solve.dating import find_day
from cudalock.solve.offers.frozen_builds import drop_missing_labels, drop_unfit_labels, follow_torch
from cudalock.solve.offers.frozen_lines import FrozenLines
from cudalock.solve.offers.releases import FilePolicy, group_releases
from cudalock.solve.offers.rewrites import Rewrites
from cudalock.solve.pythons import choose_python, likeliest
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv
from cudalock.urls import local_path
from cudalock.workflow.inputs.merge import Inputs, Purpose
from cudalock.workflow.inputs.target import on_python
from cudalock.workflow.job import Job
from cudalock.workflow.listener import Listener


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
    with Pool(CONNECTIONS) as pool:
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
    if request.moment and not (job.old or other) and (guide := _advice(job)):
        inputs = replace(inputs, preferred={**guide.preferred, **inputs.preferred})
        preferred = {name: each.value for name, each in inputs.preferred.items()}
        python = request.python or (guide.python and (guide.python.value, guide.python.where))
        request = replace(request, preferred=tuple(preferred.items()), python=python or None)
        earlier = replace(asked.earlier, versions={**preferred, **versions})
        asked = replace(request, earlier=earlier)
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


def _advice(job: Job) -> Collected | None:
    """Returns the Python and the versions that a project's instructions name beside pip's files.

    Authors leave torch out of those, or unpinned, and say in the README which one they had.
    """
    files, found = job.inputs.settings.files, Collected()
    if not job.request.folder or job.request.conda or job.request.base:
        return None
    for path in guides_in(job.request.folder):
        if path.as_posix() not in files:
            read_instructions(path, found, used=frozenset())
    for each in (*job.request.requirements, *job.request.constraints):
        own = found.preferred.get(name := key_name(each.name))
        if own and not each.specifier.contains(own.value, prereleases=True):
            del found.preferred[name]
    return found


def _skip_unknown(
    rewrites: Rewrites, inputs: Inputs, repository: Repository, listener: Listener
) -> None:
    """Leaves out what only instructions ask for and no index has, such as a word of their prose."""
    sure = well_known() | {each.name for each in rewrites.as_read.requirements if each.url}
    sure |= {item.name for item in rewrites.items}
    names = [name for name in inputs.from_prose if name not in sure]
    with Pool(CONNECTIONS) as pool:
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
