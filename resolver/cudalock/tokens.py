"""Telling which parts of a URL are secret, and filling in `${VARIABLES}`.

Nothing marks a token in a path, so it goes by its looks. To hide a folder that is no token costs
little, since `install` takes the real URL from the user's settings.
"""

import os
import re
from urllib.parse import parse_qsl, quote

from cudalock.errors import BadInput

HIDDEN = "***"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_IN_PATH = re.compile(r"(?<!\+)https?://[^/\s]+/[^\s?#]*\Z")
_IN_LOGIN = re.compile(r"://[^/\s]*\Z")
_PLAIN_VALUE = re.compile(r"cpu|(cu|rocm|v)?[\d.]+")
_FILE = re.compile(r".*\.(whl|gz|zip|bz2|conda|nupkg|metadata|html?|json|git)")
# The folder after one of these is a token: anaconda.org's /t/TOKEN, packagecloud's /priv/TOKEN.
_BEFORE_TOKEN = ("t", "token", "tokens", "priv", "key", "auth")
_TELLING = re.compile(r"(?<![a-z])tok(?![a-z])|(?<!tik)token(?!i[sz])|secret|passw", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_BUILD = re.compile(r"(cu|cuda|cudnn|cxx|cp|pt|py|pyt|torch|rocm|sm|linux|ubuntu)\d{1,4}(?!\d)")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEX_TOKEN_LENGTHS = (32, 48)
_HARMLESS_QUERY = ("download", "raw", "inline", "dl", "ref", "ref_type")


class UnsetVariable(BadInput):
    pass


def with_variables(text: str) -> str:
    """Fill in those that are set, except in a URL's folders, where they mark a token."""

    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1])):
            return match[0]
        before = _VARIABLE.sub(lambda m: os.environ.get(m[1], ""), text[: match.start()][-2000:])
        after = re.split(r"[\s?#]", text[match.end() :], maxsplit=1)[0]
        if _IN_LOGIN.search(before) and "@" in after.partition("/")[0]:
            return quote(found, safe="%:")
        is_folder = _IN_PATH.search(before) and not _FILE.fullmatch(after.partition("/")[0])
        return match[0] if is_folder and not _PLAIN_VALUE.fullmatch(found) else found

    return _VARIABLE.sub(value, text)


def filled(url: str) -> str:
    """With every variable's value. Raises `UnsetVariable`."""
    if unset := [name for name in _VARIABLE.findall(url) if not os.environ.get(name)]:
        raise UnsetVariable(f"a URL has the variable ${{{unset[0]}}}, which is not set")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], url)


def without_tokens(path: str, *, is_file: bool) -> str:
    """The folders of a file, unlike those of an index, are often named by a hash or an ID."""
    parts = path.split("/")
    return "/".join(
        HIDDEN if part and _is_token(part, before, is_file) else part
        for before, part in zip(["", *parts], parts, strict=False)
    )


def is_harmless(query: str) -> bool:
    return all(name in _HARMLESS_QUERY for name, _ in parse_qsl(query, keep_blank_values=True))


def _is_token(part: str, before: str, is_file: bool) -> bool:
    if _FILE.fullmatch(part):
        return False
    if "${" in part or (before in _BEFORE_TOKEN and len(part) > 3 and not is_file):
        return True
    if _UUID.fullmatch(part):
        return not is_file
    if is_file and re.fullmatch("[0-9a-f]+", part):
        return len(part) in _HEX_TOKEN_LENGTHS
    if before != "simple" and _TELLING.search(part):
        return True
    part = _BUILD.sub("", re.sub("%..", "-", part))
    pieces = _PIECE.findall(part)
    if len(part) >= 16 and len(part) < 3 * len(pieces) and re.search("[a-z][A-Z]", part):
        return True
    return any(_is_random(word, is_file) for word in re.findall("[A-Za-z0-9]+", part))


def _is_random(word: str, is_file: bool) -> bool:
    """Names change between letters and digits, or small letters and capitals, only now and then."""
    pieces = _PIECE.findall(word)
    if all(len(piece) > 2 and piece.istitle() for piece in pieces):
        return False
    if is_file:  # Its URL may have the name of any user or project, such as AUTOMATIC1111.
        return len(word) >= 24 or (len(pieces) > 3 and 6 <= len(word) < 3 * len(pieces))
    has_number = not word.isdigit() and re.search(r"\d{3}|\d\D+\d", word)
    return len(word) >= 16 or (len(word) >= 6 and bool(has_number or len(pieces) > 3))
