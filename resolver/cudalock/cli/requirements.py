"""Requirements and choices as they are typed on a command line."""

import re
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudalock.cli.foreign_requirements import PREFIX, parse_foreign
from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.model.causes import Allowances
from cudalock.model.day import Day
from cudalock.model.ecosystems import is_conda, is_foreign
from cudalock.model.request import (
    CudaChoice,
    Cutoffs,
    FileRules,
    ForLock,
    Request,
    is_cooldown,
    parse_cutoff,
)
from cudalock.project.collected import EDITABLE
from cudalock.tokens import filled, with_variables
from cudalock.urls import (
    GitUrl,
    filename,
    local_path,
    path_url,
    public,
    public_channel,
)

T = TypeVar("T")

UNNAMED = "cudalock-unnamed"
"""What a folder, repository or archive is called until its metadata has been read."""

MAX_LENGTH = 4000
"""Python refuses to convert a much longer number, which a version could be."""
_ARCHIVE = re.compile(r".+\.(whl|tar\.gz|zip)([?#]\S*)?")
_NAMED = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@")


def parse_request(options: Namespace) -> Request:
    """Raises `BadInput`."""

    def parsed(flag: str, parse: Callable[[Any], T], value: object) -> T:
        try:
            return parse(value)
        except ValueError as error:
            raise BadInput(f"{flag}: {error}") from error

    def listed(flag: str) -> list[str]:
        return list(getattr(options, flag, ()))  # `doctor` has only some of the flags.

    given = filter(None, [options.index_url, *options.extra_index_url, *options.find_links])
    places = map(with_variables, given)
    cuda, cutoff = options.cuda, options.exclude_newer
    constraints = listed("constrain")
    stated = (*options.requirements, *constraints, *listed("override"))
    return Request(
        requirements=tuple(map(parse_requirement, options.requirements)),
        texts=tuple(map(public_requirement, options.requirements)),
        cuda=None if cuda is None else parsed("--cuda", CudaChoice.parse, cuda),
        cutoffs=Cutoffs(
            moment=None if cutoff is None else parsed("--exclude-newer", parse_cutoff, cutoff),
            cooldown=cutoff if cutoff and is_cooldown(cutoff) else "",
        ),
        day=None if options.as_of is None else parsed("--as-of", Day.parse, options.as_of),
        allow=parsed("--allow", Allowances.parse, options.allow),
        constraints=tuple(_limit("a constraint", each) for each in constraints),
        overrides=tuple(_limit("an override", each) for each in listed("override")),
        prereleases=options.pre,
        files=FileRules(options.no_build, _names(options.only_binary), _names(options.no_binary)),
        for_lock=ForLock(
            editable=frozenset(_folder(text) for text in stated if text.startswith(EDITABLE)),
            indexes=tuple(public(url) for url in places if url.startswith("http")),
        ),
        channels=tuple(dict.fromkeys(public_channel(each.strip()) for each in options.channel)),
    )


def public_requirement(text: str) -> str:
    text = text.strip()
    return public_channel(text) if is_conda(text.lower()) else public(text, is_file=True)


def parse_requirement(text: str) -> Requirement:
    """PEP 508, a prefixed name, or a path or URL. Raises `BadInput`."""
    text = with_variables(text.strip().removeprefix(EDITABLE))
    if len(text) > MAX_LENGTH:  # Some of the patterns below take time by its square.
        raise BadInput(f"a requirement is longer than the limit of {MAX_LENGTH} characters")
    if is_conda(text.lower()):
        need_conda(public_channel(text))
        from cudalock.cli.conda_requirements import parse_conda

        return parse_conda(text)
    if "${" in text:
        filled(text)  # It refuses a variable that is not set.
    if re.search(r"(^|@\s*)(hg|svn|bzr)\+", text):
        raise BadInput(f"{text} is in a repository other than git's", hints=["name a wheel of it"])
    place, *markers = re.split(r"\s+;|;\s+", text, maxsplit=1)
    if not _NAMED.match(text) and (unnamed := _from_place(place.strip())):
        text = " ; ".join([unnamed, *markers])
    elif PREFIX.match(text):
        return parse_foreign(text)
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        reason = str(error).partition("\n")[0]
        hints = ["examples: torch, 'torch==2.8.0', 'numpy>=1.26,<2', 'fastapi[standard]'"]
        raise BadInput(f"{text!r} is not a valid requirement: {reason}", hints=hints) from error
    if requirement.url and requirement.url.startswith("git+"):
        GitUrl.parse(requirement.url)
    elif requirement.url and "://" not in requirement.url:
        requirement.url = path_url(requirement.url.removeprefix("file:"))
    return requirement


def _from_place(text: str) -> str | None:
    """`NAME @ URL`, for a file, a folder or a repository that is given without a name."""
    place, extras = re.split(r"(?=\[[^\]]*\]$)|$", text, maxsplit=1)
    url = place if "://" in place else path_url(place)
    if egg := re.search(r"[#&]egg=([\w.-]+)(\[[^\]]*\])?", url):
        return f"{egg[1]}{egg[2] or extras} @ {url}"
    if _ARCHIVE.fullmatch(place):
        # The name ends where the version begins.
        name = re.match(r"([A-Za-z0-9][\w.-]*?)-v?\d", filename(url))
        return f"{name[1] if name else UNNAMED}{extras} @ {url}"
    is_path = re.match(r"[.~]|[^:]*[/\\]|[A-Za-z]:[/\\]", place)
    if is_path and not Path(place).expanduser().is_dir():
        raise BadInput(f"{text!r} is not a valid requirement, and there is no folder {place}")
    return f"{UNNAMED}{extras} @ {url}" if is_path or place.startswith(("git+", "file:")) else None


def _names(texts: Sequence[str]) -> frozenset[str]:
    """As pip reads `--only-binary` and `--no-binary`."""
    names: set[str] = set()
    for name in (each.strip() for text in texts for each in text.split(",")):
        names = set() if name == ":none:" else names | {canonicalize_name(name)}
    return frozenset(names)


def _limit(flag: str, text: str) -> Requirement:
    requirement = parse_requirement(text)
    if is_foreign(requirement.name) or requirement.name == UNNAMED:
        raise BadInput(f"{flag}: {text!r} is not a Python package's name and versions")
    return requirement


def _folder(text: str) -> str:
    url = parse_requirement(text).url or ""
    path = local_path(url)
    if not url.startswith("git+") and not (path and path.is_dir()):
        raise BadInput(f"{text.removeprefix(EDITABLE)} is not a folder, so it cannot be editable")
    return path.resolve().as_uri() if path else url
