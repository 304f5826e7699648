"""The part of a package's core metadata that resolution uses."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

MAX_METADATA_BYTES = 16 << 20
BUILT_WITH = "Cudalock-Built-With"
"""A field that is added to what a source distribution says of itself."""

Fields = dict[str, Any]
"""What `Metadata` is made of, as plain data that can be cached."""

_KEPT = ("name", "version", "requires_dist", "requires_python", "provides_extra")
_FOR_DEVELOPERS = re.compile(r"(benchmark|dev|doc|test)s?(-.*)?|testing|lint|typing|quality")
_SHORTEST_README = 500
_GPU_STEMS = ("cuda", "gpu", "torch", "nvidia")
_GPU_WORDS = re.compile(r"\b(cuda|gpus?|(py)?torch)\b", re.IGNORECASE)


class BadMetadata(Exception):
    """The file is there, and no installer could use it."""


@dataclass(frozen=True)
class Metadata:
    name: str
    version: Version
    requires: tuple[str, ...]
    requires_python: SpecifierSet
    extras: frozenset[str]
    mentions_gpu: bool
    """Whether its summary, keywords or classifiers speak of GPUs or of torch."""
    built_with: frozenset[str] = frozenset()
    """For a source distribution, the words of `torch_projects.built_with`."""
    is_about_other_things: bool = False
    """Whether it describes itself at length, and nowhere speaks of GPUs or of torch."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `BadMetadata`."""
        return cls.of(fields(text))

    @classmethod
    def of(cls, found: Fields) -> Self:
        """Raises `BadMetadata`."""
        try:
            return cls(
                canonicalize_name(found["name"]),
                Version(found["version"]),
                tuple(found.get("requires_dist", ())),
                python_specifier(found.get("requires_python")),
                frozenset(map(canonicalize_name, found.get("provides_extra", ()))),
                found["mentions_gpu"],
                frozenset(found["built_with"]),
                found.get("is_about_other_things", False),
            )
        except KeyError as error:
            raise BadMetadata(f"its metadata has no {error.args[0]}") from error
        except InvalidVersion as error:
            raise BadMetadata(str(error)) from error

    @property
    def mentioned(self) -> set[str]:
        """The names that it requires under any extra or marker."""
        return set(map(_name_in, self.requires))

    @property
    def for_users(self) -> dict[str, list[str]]:
        """Maps each name to the requirements on it, less those in extras for its developers."""
        found: dict[str, list[str]] = {}
        for text in self.requires:
            if not _FOR_DEVELOPERS.fullmatch(_only_extra(text)):
                found.setdefault(_name_in(text), []).append(text)
        return found

    def requirements(self, extra: str) -> list[Requirement]:
        """Less those that are plainly for another extra, as most are. Raises `BadMetadata`."""
        own = ("", canonicalize_name(extra))
        return [_requirement(text) for text in self.requires if _only_extra(text) in own]


def fields(text: str) -> Fields:
    """Raises `BadMetadata`."""
    from packaging.metadata import parse_email  # Slow to load, and a warm run needs none.

    if re.search(r"(?<!\d)\d{4000}", text):  # Python would not convert it, to compare it.
        raise BadMetadata("its metadata has a number over the limit of 4000 digits")
    raw, others = parse_email(text)
    about = [raw.get("summary", ""), *raw.get("keywords", ()), *raw.get("classifiers", ())]
    return {key: value for key, value in raw.items() if key in _KEPT} | {
        "mentions_gpu": any(map(_GPU_WORDS.search, about)),
        "built_with": others.get(BUILT_WITH.lower(), []),
    }


def wheel_fields(data: bytes) -> Fields:
    """Returns `fields` for a whole METADATA file. Raises `BadMetadata`."""
    head, text = headers(data), data.decode(errors="replace").lower()
    is_long = len(text) - len(head) >= _SHORTEST_README
    is_other = is_long and not any(stem in text for stem in _GPU_STEMS)
    return fields(head) | {"is_about_other_things": is_other}


@cache
def _name_in(text: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", text)[0])


@cache
def _only_extra(text: str) -> str:
    match = re.search(r"""(?:;| and) *extra *== *['"]([\w.-]+)['"]$""", text)
    has_alternative = re.search(r"\bor\b", re.sub(r"\([^()]*\)", "", text))
    return canonicalize_name(match[1]) if match and not has_alternative else ""


def headers(data: bytes) -> str:
    """Core metadata without its body, which is the README and most of its size."""
    if len(data) > MAX_METADATA_BYTES:
        raise BadMetadata(f"its metadata is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    text = re.split(r"\r?\n\r?\n", data.decode(errors="replace"), maxsplit=1)[0]
    return text.rstrip("\r\n") + "\n"


@cache
def python_specifier(text: str | None) -> SpecifierSet:
    """An unreadable Requires-Python restricts nothing, as in pip."""
    try:
        return SpecifierSet(_repaired(text or ""))
    except InvalidSpecifier:
        return SpecifierSet()


@cache
def _requirement(text: str) -> Requirement:
    for attempt in (text, _repaired(text)):
        try:
            return Requirement(attempt)
        except InvalidRequirement:
            continue
    raise BadMetadata(f"it declares the malformed requirement {text!r}")


def _repaired(text: str) -> str:
    """Slips that old tools accepted and that uv installs: `>=1.9.*` and `>=1.0<2`."""
    text = re.sub(r"([<>]=?\s*\d[\d.]*?)\.?\*", r"\1", text)
    return re.sub(r"(\d)\s*([<>]|[!~]=)(?![^;]*['\"])", r"\1,\2", text)
