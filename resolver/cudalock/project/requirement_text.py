"""Requirements as users type them: PEP 508, a path or URL, or a name such as `cargo:tch`."""

import difflib
import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.facts import wrappers
from cudalock.model.ecosystems import ForeignRequirement, is_conda
from cudalock.project.collected import EDITABLE
from cudalock.tokens import filled, with_variables
from cudalock.urls import (
    GitUrl,
    filename,
    path_url,
    public,
    public_channel,
)

UNNAMED = "cudalock-unnamed"
"""What a folder, repository or archive is called until its metadata has been read."""

MAX_LENGTH = 4000
"""Python refuses to convert a much longer number, which a version could be."""
_ARCHIVE = re.compile(r".+\.(whl|tar\.gz|zip)([?#]\S*)?")
_NAMED = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@")
_PREFIX = re.compile(r"([A-Za-z]+):(?![/\\])")


def public_requirement(text: str) -> str:
    text = text.strip()
    return public_channel(text) if is_conda(text.lower()) else public(text, is_file=True)


def parse_requirement(text: str) -> Requirement:
    """Raises `BadInput`."""
    text = with_variables(text.strip().removeprefix(EDITABLE))
    if len(text) > MAX_LENGTH:  # Some of the patterns below take time by its square.
        raise BadInput(f"a requirement is longer than the limit of {MAX_LENGTH} characters")
    if is_conda(text.lower()):
        need_conda(public_channel(text))
        from cudalock.project.conda_requirement import parse_conda

        return parse_conda(text)
    if "${" in text:
        filled(text)  # It refuses a variable that is not set.
    if re.search(r"(^|@\s*)(hg|svn|bzr)\+", text):
        raise BadInput(f"{text} is in a repository other than git's", hints=["name a wheel of it"])
    place, *markers = re.split(r"\s+;|;\s+", text, maxsplit=1)
    if not _NAMED.match(text) and (unnamed := _from_place(place.strip())):
        text = " ; ".join([unnamed, *markers])
    elif _PREFIX.match(text):
        return _parse_foreign(text)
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
    """Returns `NAME @ URL` for a file, a folder or a repository that is given without a name."""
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


def _parse_foreign(text: str) -> ForeignRequirement:
    match = re.fullmatch(r"(\w+:) *([\w.:/-]*)(.*)", text, re.DOTALL)
    assert match
    typed, rest = match[1] + match[2], match[3].strip()
    name = wrappers.spellings().get(typed.lower())
    if not name:
        raise _unknown(typed)
    releases = wrappers.recorded().get(name, {})
    is_newest = bool(releases) and rest.startswith(mark := f"[{wrappers.NEWEST}]")
    rest = rest.removeprefix(mark) if is_newest else rest
    # opam has both 0.17 and v0.17.0, which PEP 440 takes for one version.
    for rows in releases.values():
        rest = re.sub(
            rf"(?<![\w.!]){re.escape(rows[0]['version'])}(?![\w.])", str(rows[0].version), rest
        )
    try:
        specifier = SpecifierSet(rest)
    except InvalidSpecifier as error:
        version = re.search(r"\d[\w.+]*", rest)
        example = f"{name}=={version[0] if version else next(iter(releases), '2.9.0')}"
        raise BadInput(
            f"{text!r} is not a valid requirement: {rest!r} is no version specifier",
            hints=[f"versions are written as for pip, as in '{example}'"],
        ) from error
    return (wrappers.NewestOf if is_newest else ForeignRequirement)(name, specifier)


def _unknown(typed: str) -> BadInput:
    ecosystem = typed.partition(":")[0].lower()
    names = sorted(set(wrappers.spellings().values()))
    if not (own := [name for name in names if name.startswith(f"{ecosystem}:")]):
        prefixes = sorted({"conda", *(name.partition(":")[0] for name in names)})
        return BadInput(f"{typed}: unknown prefix", hints=[f"use one of {', '.join(prefixes)}"])
    base, _, version = typed.rpartition(":")
    if base.lower() in wrappers.spellings():
        return BadInput(f"{typed!r} is not a valid requirement", hints=[f"write {base}=={version}"])
    near = difflib.get_close_matches(typed, own, n=4, cutoff=0)
    return BadInput(
        f"{typed} is no wrapper of libtorch that cudalock knows",
        hints=[f"did you mean {', '.join(near)}?", "other packages stay with their own manager"],
    )
