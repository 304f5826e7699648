"""The request that some settings make, with what their files and other tools' settings add."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput, CudalockError
from cudalock.model.causes import Allowances
from cudalock.model.day import Day
from cudalock.model.ecosystems import is_foreign, key_name
from cudalock.model.request import (
    EVERY_PACKAGE,
    CudaChoice,
    Cutoffs,
    FileRules,
    ForLock,
    Request,
    is_cooldown,
    parse_cutoff,
)
from cudalock.net.layers import Layer
from cudalock.net.pip_config import pip_options
from cudalock.project.code.references import imported_anywhere
from cudalock.project.collected import EDITABLE, Collected, Line
from cudalock.project.finding import guides_in, usual_files
from cudalock.project.formats.frozen import built_notes
from cudalock.project.formats.instructions import as_instructions
from cudalock.project.formats.own_name import leave_out_own
from cudalock.project.formats.requirements_file import read_requirements
from cudalock.project.package_sources import overridden
from cudalock.project.reading import collect, project_folders
from cudalock.project.requirement_text import UNNAMED, parse_requirement, public_requirement
from cudalock.project.tools.limits import read_limits
from cudalock.tokens import with_variables
from cudalock.urls import local_path, marked_public, public, public_channel, twins
from cudalock.workflow.inputs.indexes import options_in
from cudalock.workflow.inputs.merge import Inputs, is_wanted, read_files
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Origin, Settings

T = TypeVar("T")


def parse_request(settings: Settings) -> Request:
    """Returns the request of the settings alone, and reads no file. Raises `BadInput`."""

    def parsed(flag: str, parse: Callable[[Any], T], value: object) -> T:
        try:
            return parse(value)
        except ValueError as error:
            raise BadInput(f"{flag}: {error}") from error

    places = map(with_variables, _places(settings))
    cuda, cutoff = settings.cuda, settings.exclude_newer
    stated = (*settings.requirements, *settings.constraints, *settings.overrides)
    return Request(
        requirements=tuple(map(parse_requirement, settings.requirements)),
        texts=tuple(map(public_requirement, settings.requirements)),
        cuda=None if cuda is None else parsed("--cuda", CudaChoice.parse, cuda),
        cutoffs=Cutoffs(
            moment=None if cutoff is None else parsed("--exclude-newer", parse_cutoff, cutoff),
            cooldown=cutoff if cutoff and is_cooldown(cutoff) else "",
        ),
        day=None if settings.as_of is None else parsed("--as-of", Day.parse, settings.as_of),
        allow=parsed("--allow", Allowances.parse, settings.allow),
        constraints=tuple(_limit("a constraint", each) for each in settings.constraints),
        overrides=tuple(_limit("an override", each) for each in settings.overrides),
        prereleases=settings.pre,
        files=FileRules(
            settings.no_build, _names(settings.only_binary), _names(settings.no_binary)
        ),
        for_lock=ForLock(
            editable=frozenset(_folder(text) for text in stated if text.startswith(EDITABLE)),
            indexes=tuple(public(url) for url in places if url.startswith("http")),
        ),
        channels=tuple(dict.fromkeys(public_channel(each.strip()) for each in settings.channels)),
    )


def with_files(
    inputs: Inputs, platform: str, listener: Listener
) -> tuple[Inputs, Collected, list[Line]]:
    """Adds what the files hold to the settings, so that a fix can spell all of it out.

    It returns the constraints of other tools' settings apart, since those apply by themselves.
    """
    settings, collected = inputs.settings, read_files(inputs.settings, platform)
    leave_out_own(collected)
    if settings.infer:
        guides = (path for path in guides_in(Path()) if path.as_posix() not in settings.files)
        as_instructions(collected, imported_anywhere(Path()), guides)
    collected.requirements += (Line(text, "--with") for text in settings.additions)
    for path in map(Path, settings.constraint_files):
        read_requirements(path, collected, as_constraints=True)
    inputs = replace(
        inputs,
        choices=collected.choices,
        pythons=collected.pythons,
        preferred=collected.preferred,
        from_prose=collected.from_prose,
    )
    settings = _with_index_secrets(settings, collected)
    own = len(collected.constraints)
    for folder in project_folders(settings.files):
        read_limits(folder, collected)
    for path in map(Path, pip_options().get("constraint", "").split()):
        read_requirements(path, collected, as_constraints=True, asker="pip's constraint setting")
    for text in (*built_notes(collected), *collected.notes):
        listener.note(text)
    for text in dict.fromkeys(collected.ignored):
        listener.warn(text)
    checked([*collected.requirements, *collected.overrides])
    # What was typed stands, so an override can only bound it.
    typed = {key_name(each.name) for each in map(parse_requirement, settings.requirements)}
    collected.constraints += (
        line for line in collected.overrides if key_name(parse_requirement(line.text).name) in typed
    )
    wanted = checked(overridden(collected.requirements, collected.overrides))
    listed = {
        "requirements": tuple(_with_logins(t, inputs) for t in wanted if is_wanted(t, settings)),
        "constraints": checked(collected.constraints[:own]),
        "overrides": checked(collected.overrides),
        "pre": collected.pre,
    }
    settings = settings.filled(Origin.FILES, {**listed, **options_in(collected)})
    return replace(inputs, settings=settings), collected, collected.constraints[own:]


def configured(settings: Settings, layers: Sequence[Layer], bounds: Sequence[str]) -> Request:
    """Returns the request with what other tools' settings add. Raises `BadInput`."""

    def gathered(names: Callable[[Layer], Iterable[str]]) -> list[str]:
        return [name for layer in reversed(layers) for name in names(layer)]

    prereleases = set(gathered(lambda layer: layer.prereleases))
    alike = twins([*_places(settings), *(url for layer in layers for url in layer.urls)])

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
    moments = [settings.exclude_newer, *(layer.cutoff for layer in layers)]
    whole = replace(
        settings,
        constraints=tuple(dict.fromkeys([*settings.constraints, *bounds])),
        only_binary=(*gathered(lambda layer: layer.only_binary), *settings.only_binary),
        no_binary=(*gathered(lambda layer: layer.no_binary), *settings.no_binary),
        pre=settings.pre or EVERY_PACKAGE in prereleases,
        cuda=next(filter(None, [settings.cuda, *(layer.cuda for layer in layers)]), settings.cuda),
        exclude_newer=next(filter(None, moments), None),
    )
    request = parse_request(whole)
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


def checked(lines: Iterable[Line]) -> tuple[str, ...]:
    """Returns their texts. Raises an error that names the first line that is no requirement."""
    texts = []
    for line in lines:
        try:
            parse_requirement(line.text)
        except CudalockError as error:
            raise type(error)(f"{line.where}: {error}", hints=error.hints) from error
        texts.append(line.text)
    return tuple(texts)


def _places(settings: Settings) -> list[str]:
    urls = (settings.index_url, *settings.extra_index_urls, *settings.find_links)
    return [url for url in urls if url]


def _with_index_secrets(settings: Settings, collected: Collected) -> Settings:
    """A fix or a lock names an index without its secrets, and the project's file has those."""
    if not settings.files and (settings.index_url or settings.extra_index_urls):
        collected = Collected()
        with suppress(BadInput):  # The request does not depend on those files.
            collect(usual_files(Path()), settings.platform or "", collected=collected)
    urls = filter(None, (collected.index_url, *options_in(collected)["extra_index_urls"]))
    whole = {public(url).rstrip("/"): url for url in urls}

    def restored(url: str) -> str:
        return whole.get(url.rstrip("/"), url)

    first, others = settings.index_url, tuple(map(restored, settings.extra_index_urls))
    return replace(settings, index_url=first and restored(first), extra_index_urls=others)


def _with_logins(text: str, inputs: Inputs) -> str:
    for bare, whole in inputs.amendments.logins.items():
        text = text.replace(bare, whole)
    return text


def _names(texts: Sequence[str]) -> frozenset[str]:
    """Reads `--only-binary` or `--no-binary` as pip does."""
    names: set[str] = set()
    for name in (each.strip() for text in texts for each in text.split(",")):
        names = set() if name == ":none:" else names | {canonicalize_name(name)}
    return frozenset(names)


def _limit(kind: str, text: str) -> Requirement:
    requirement = parse_requirement(text)
    if is_foreign(requirement.name) or requirement.name == UNNAMED:
        raise BadInput(f"{kind}: {text!r} is not a Python package's name and versions")
    return requirement


def _folder(text: str) -> str:
    url = parse_requirement(text).url or ""
    path = local_path(url)
    if not url.startswith("git+") and not (path and path.is_dir()):
        raise BadInput(f"{text.removeprefix(EDITABLE)} is not a folder, so it cannot be editable")
    return path.resolve().as_uri() if path else url
