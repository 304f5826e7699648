"""The request and the target of `resolve` and `explain`, from flags and files together."""

import copy
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.cli import recall
from cudalock.cli.files import add_options, collect, extras_of, project_folders
from cudalock.cli.options import target_host
from cudalock.cli.output import Output
from cudalock.cli.project import PYPROJECT, default_files, is_wanted
from cudalock.cli.requirements import UNNAMED, parse_request, parse_requirement, public_requirement
from cudalock.cli.sources import conda_pins, overridden, sources_of
from cudalock.errors import BadInput, CudalockError
from cudalock.facts.wrappers import toolchains_of
from cudalock.files import cache_dir
from cudalock.host.fleet import mapped
from cudalock.host.platforms import PYTHONS, Interpreter
from cudalock.lock.inputs import is_for, is_for_no_gpu
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Host, Python
from cudalock.model.listing import some
from cudalock.model.metadata import BadMetadata
from cudalock.model.request import EVERY_PACKAGE, Request, parse_cutoff
from cudalock.net.layers import Layer
from cudalock.net.pip_config import pip_layer, pip_options
from cudalock.project.collected import PYTHON_VERSION, Collected, Line, read_text
from cudalock.project.formats.requirements_file import read_requirements
from cudalock.project.tools.limits import read_limits
from cudalock.tokens import with_variables
from cudalock.urls import marked_public, public, twins

if TYPE_CHECKING:
    from cudalock.install.base import BaseEnvironment
    from cudalock.net.settings import IndexSettings
    from cudalock.sources.repository import Repository


def request_and_host(job: Namespace, output: Output) -> tuple[Request, Host]:
    """What the files hold is added to the job's flags, so that a fix can spell all of it out."""
    output.options = job
    toolchains = toolchains_of(each.name for each in parse_request(job).requirements)
    host = _host(job, toolchains)
    if (kept := recall.summary(job)) and not getattr(job, "check", False):
        output.note(kept, "note")
    if job.added:
        added = some(list(map(public_requirement, job.added)))
        own_files = [PYPROJECT, *(each for each in job.requirement if each not in job.added)]
        text = f"{job.output} is the project's, so its requirements stay; to keep {added}"
        output.note(f"{text} in it, add that to {own_files[-1]}", "note")
    pip = pip_options()
    collected = collect(job.requirement, host.platform, extras_of(job), job.group)
    for path in map(Path, job.constraint):
        read_requirements(path, collected, as_constraints=True)
    job.choices, job.pythons = collected.choices, collected.pythons
    _restore_secrets(job, collected)
    own = len(collected.constraints)
    for folder in project_folders(job):
        read_limits(folder, collected)
    for path in map(Path, pip.get("constraint", "").split()):
        read_requirements(path, collected, as_constraints=True, asker="pip's constraint setting")
    for text in dict.fromkeys(collected.ignored):
        output.note(text, "warning", "yellow")
    _checked([*collected.requirements, *collected.overrides])
    # What was typed stands, so an override can only bound it.
    typed = {key_name(each.name) for each in map(parse_requirement, job.requirements)}
    collected.constraints += (
        line for line in collected.overrides if key_name(parse_requirement(line.text).name) in typed
    )
    wanted = _checked(overridden(collected.requirements, collected.overrides))
    wanted = [_with_logins(text, job) for text in wanted if is_wanted(text, job)]
    job.requirements = list(dict.fromkeys([*job.requirements, *wanted]))
    job.constrain = list(dict.fromkeys([*job.constrain, *_checked(collected.constraints[:own])]))
    job.override = list(dict.fromkeys([*job.override, *_checked(collected.overrides)]))
    job.pre |= collected.pre
    add_options(job, collected)
    request = parse_request(job)
    if not (request.requirements or collected.project or job.command == "remove"):
        where = f" in {', '.join(map(str, job.requirement))}" if job.requirement else ""
        hint = "name some, or a file with -r, or run this in a project's folder"
        raise BadInput(f"there are no requirements{where}", hints=[hint])
    base = _base(job.base) if job.base else None
    is_named = job.python or "python" in host.given or job.lock or PYTHON_VERSION.is_file()
    job.may_choose_python = not (is_named or base or request.conda)
    is_upgraded = "" in getattr(job, "upgrade", ())
    if job.lock and (day := job.lock.day) and not (job.as_of or (is_upgraded and day.date)):
        job.as_of = str(day)
    job.may_date = bool(job.requirement) and not (job.as_of or job.lock or is_upgraded)
    if base:
        host = _for_base(base, request, host, job)
    elif request.conda:
        job.requirements = list(dict.fromkeys([*job.requirements, *conda_pins(request.conda)]))
        host = _for_conda(request, host, job)
    elif python := _projects_python(job, host, collected.pythons):
        host = on_python(host, python, job)
    if job.target and host.origin("glibc") == "detected":
        output.note(f"the target {job.target} has no distro, so this machine's is used", "note")

    job.layers, placed = sources_of(job, collected, partial(_applies, host))
    for text in dict.fromkeys(note for layer in job.layers for note in layer.notes):
        output.note(text, "note")
    constraints = [*placed, *_checked(collected.constraints[own:])]
    request = _configured(job, [*job.layers, pip_layer(pip)], constraints)
    hashes = tuple((parse_requirement(text), each) for text, each in collected.hashes.items())
    variables = tuple(collected.variables.items())
    request = replace(
        request,
        files=replace(request.files, hashes=hashes),
        for_lock=replace(request.for_lock, variables=variables, flags=job.flags),
        corrections=tuple(dict.fromkeys(collected.corrections)),
        project=collected.project,
        base=base.record() if base else None,
        folder=Path() if job.is_project else None,
    )
    output.host = host
    output.has_own_python = bool(request.conda) and "python" not in host.given
    return request, host


def on_python(host: Host, python: Python, job: Namespace) -> Host:
    """Returns the host with that Python, and makes it the job's flag."""
    job.python = str(python)
    return mapped(host, lambda own: replace(own, python=python, given=own.given | {"python"}))


def _restore_secrets(job: Namespace, collected: Collected) -> None:
    """A fix or a lock names an index without its secrets, and the project's file has those."""
    if not job.requirement and (job.index_url or job.extra_index_url):
        collected = Collected()
        with suppress(BadInput):  # The job does not depend on those files.
            collect(default_files(Path()), job.platform or "", collected=collected)
    urls = filter(None, (collected.index_url, *collected.lists["extra_index_url"]))
    whole = {public(url).rstrip("/"): url for url in urls}
    job.index_url = job.index_url and whole.get(job.index_url.rstrip("/"), job.index_url)
    job.extra_index_url = [whole.get(url.rstrip("/"), url) for url in job.extra_index_url]


def _with_logins(text: str, job: Namespace) -> str:
    """Those that `add` was given, and does not write."""
    for bare, whole in job.logins.items():
        text = text.replace(bare, whole)
    return text


def _host(job: Namespace, toolchains: Collection[str]) -> Host:
    """The lock's hosts lack their libraries, so the machine that made it is detected again."""
    if job.keeps_hosts and not job.is_about_lock:
        here = target_host(job, toolchains=toolchains)
        if is_for(job.lock, here):
            return here
        # That the last machine had no GPU is no preference to do without one.
        if here.gpus and here.platform == job.lock.platform and is_for_no_gpu(job.lock):
            job.driver = job.driver or (here.driver and str(here.driver))
            job.gpu = job.gpu or [str(gpu.capability) for gpu in here.gpus if gpu.capability]
    job.host = [str(job.output)] if job.keeps_hosts else job.host
    return target_host(job, toolchains=toolchains)


def _applies(host: Host, marker: Marker) -> bool:
    return Interpreter(host).evaluate(marker, "")


def _configured(job: Namespace, layers: Sequence[Layer], constraints: Sequence[str]) -> Request:
    """With what other tools' settings add. A fix leaves that out, since it applies by itself."""
    flags = copy.copy(job)
    flags.constrain = list(dict.fromkeys([*job.constrain, *constraints]))
    for flag in ("only_binary", "no_binary"):
        names = (name for layer in reversed(layers) for name in getattr(layer, flag))
        setattr(flags, flag, [*names, *getattr(job, flag)])
    prereleases = {name for layer in layers for name in layer.prereleases}
    flags.pre |= EVERY_PACKAGE in prereleases
    flags.cuda = next(filter(None, [job.cuda, *(layer.cuda for layer in layers)]), job.cuda)
    job.has_cutoff_setting = any(layer.cutoff for layer in layers)
    flags.exclude_newer = next(filter(None, [job.exclude_newer, *(x.cutoff for x in layers)]), None)
    typed = filter(None, [job.index_url, *job.extra_index_url, *job.find_links])
    alike = twins([*typed, *(url for layer in layers for url in layer.urls)])

    def shown(url: str) -> str:
        return (marked_public if public(url).rstrip("/") in alike else public)(url).rstrip("/")

    indexes = [(shown(with_variables(i.url)), i) for x in layers for i in x.indexes]
    cutoffs = [pair for layer in layers for pair in layer.cutoffs.items()]
    cutoffs += ((url, index.cutoff) for url, index in indexes if index.cutoff)
    for key, text in cutoffs:
        try:
            parse_cutoff(text)
        except ValueError as error:
            raise BadInput(f"the exclude-newer setting for {key}: {error}") from error
    request = parse_request(flags)
    named = (
        " ".join([*i.pinned, url]) for url, i in indexes if i.is_named and url.startswith("http")
    )
    recorded = tuple(dict.fromkeys([*request.for_lock.indexes, *named]))
    return replace(
        request,
        prereleases_of=frozenset(prereleases - {EVERY_PACKAGE}),
        cutoffs=replace(request.cutoffs, own=tuple(dict.fromkeys(cutoffs))),
        for_lock=replace(request.for_lock, indexes=recorded),
    )


def named(request: Request, host: Host, repository: "Repository") -> Request:
    """Only its metadata says which package a folder or a repository is."""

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


def _checked(lines: Iterable[Line]) -> list[str]:
    texts = []
    for line in lines:
        try:
            parse_requirement(line.text)
        except CudalockError as error:
            raise type(error)(f"{line.where}: {error}", hints=error.hints) from error
        texts.append(line.text)
    return texts


def _base(text: str) -> "BaseEnvironment":
    from cudalock.install.base import find_base

    return find_base(text)


def _for_base(base: "BaseEnvironment", request: Request, host: Host, job: Namespace) -> Host:
    python = base.python
    if request.conda:
        raise BadInput("conda's packages need a Python of their own, so they take no --base")
    if "python" in job.typed_flags and host.python.tag != python.tag:
        raise BadInput(f"the base has Python {python}, not {host.python}")
    if not Interpreter(replace(host, python=python)).satisfies(job.pythons):
        raise BadInput(f"the project requires Python {job.pythons}, and the base has {python}")
    job.base, job.python = str(base.interpreter), None
    job.flags["base"] = job.base
    return mapped(host, lambda own: replace(own, python=python, given=own.given | {"python"}))


def repository_for(
    request: Request, host: Host, settings: "IndexSettings", report: Callable[[str], None]
) -> "Repository":
    from cudalock.sources.repository import Repository

    if not request.base:
        return Repository(settings, cache_dir(), report)
    from cudalock.install.base_repository import OnBase

    return OnBase(settings, cache_dir(), report, _base(request.base.interpreter), host)


def _for_conda(request: Request, host: Host, job: Namespace) -> Host:
    """A host file's Python is the one that was there. conda brings its own."""
    if job.python:
        return host
    if any(each.package == "python" and each.version for each in request.conda):
        return replace(host, given=host.given - {"python"})
    return replace(host, python=replace(host.python, patch=None))


def _projects_python(job: Namespace, host: Host, allowed: SpecifierSet) -> Python | None:
    """The one to use in place of the host's. It should not depend on who runs the command."""

    def is_allowed(python: Python) -> bool:
        return Interpreter(replace(host, python=python)).satisfies(allowed)

    if job.python:
        if not is_allowed(host.python):
            raise BadInput(f"the project requires Python {allowed}, not {host.python}")
        return None
    choices = []
    if job.is_project and PYTHON_VERSION.is_file():
        with suppress(ValueError):  # pyenv also takes names such as `system`.
            choices.append(Python.parse(re.sub(r"(?s)\s.*", "", read_text(PYTHON_VERSION).strip())))
    if "python" not in host.given and job.lock and (job.is_project or job.keeps_hosts):
        choices.append(job.lock.python)
    nearest = sorted(PYTHONS, key=lambda each: (abs(each.minor - host.python.minor), -each.minor))
    if not (python := next(filter(is_allowed, [*choices, host.python, *nearest]), None)):
        raise BadInput(f"the project requires Python {allowed}, which cudalock does not know")
    return None if python == host.python else python
