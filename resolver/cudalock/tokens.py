"""Telling which parts of a URL are secret, and filling in `${VARIABLES}`.

Nothing marks a token in a path, so it goes by its looks. To hide a folder that is no token costs
little, since `install` takes the real URL from the user's settings.
"""

import os
import re
from urllib.parse import parse_qsl, quote

from cudalock.errors import BadInput

HIDDEN = "***"

# `${NAME}{3}` is what follows the third slash in its value. Only `with_variables` writes that.
_VARIABLE = re.compile(r"\$\{(\w+)\}(?:\{(\d{1,4})\})?")
_IN_PATH = re.compile(r"(?<!\+)https?://[^/\s]+/[^\s?#]*\Z")
_IN_LOGIN = re.compile(r"://[^/\s]*\Z")
_NOT_LAST = re.compile(r"[^\s?#/]+/[^\s?#/]")
_PLAIN_VALUE = re.compile(
    r"cpu|xpu|(cu|rocm|v)?(\d{1,3}|\d{1,4}(\.\d{1,3}){1,3})"
    r"|\+?simple|whl|wheels|nightly|test|pypi|api|artifactory|repository|packages|files|label|t"
)
_FILE = re.compile(r".*\.(whl|gz|zip|bz2|conda|nupkg|metadata|html?|json|git)")
# The folder after one of these is a token: anaconda.org's /t/TOKEN, packagecloud's /priv/TOKEN.
_BEFORE_TOKEN = ("t", "token", "tokens", "priv", "key", "auth")
_TELLING = re.compile(r"(?<![a-z])tok(?![a-z])|(?<!tik)token(?!i[sz])|secret|passw", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_BUILD_NAMES = "cu|cuda|cudnn|cxx|cp|pt|py|pyt|torch|rocm|sm|linux|ubuntu"
_BUILD = re.compile(rf"({_BUILD_NAMES})\d{{1,4}}(?!\d)")
_BUILDS = re.compile(rf"\d{{0,2}}({_BUILD.pattern})+(abi(TRUE|FALSE)?)?")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_ID = re.compile(rf"[0-9a-f]{{8,}}|{_UUID.pattern}")
# Where a file's path has an ID that is no secret.
_PLACE_OF_ID = re.compile(
    r"/(archive|resolve|raw|blob|commits?|tree|tarball|zipball|zip|tar\.gz)/\*/"  # A commit.
    r"|/(files|sha256|blobs|[0-9a-f]{2,3})/\*/"  # A hash: GitLab, PyPI and its mirrors, devpi.
    r"|/_packaging/\*/|/\*/_packaging/"  # Azure's feed and project.
)
# These have names of users and commits anywhere in a path, and never a token.
_PUBLIC_HOST = re.compile(
    r"(.*\.)?(github\.com|githubusercontent\.com|huggingface\.co|pythonhosted\.org|wheels\.vllm\.ai)"
)
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|PASS|CREDENTIALS?|KEY)$|APIKEY$|PASSW(OR)?D$|(^|_)SECRET$", re.IGNORECASE
)
_HARMLESS_QUERY = ("download", "raw", "inline", "dl", "ref", "ref_type")


class UnsetVariable(BadInput):
    pass


def with_variables(text: str) -> str:
    """Fill in those that are set, except in a URL's folders, where they mark a token."""

    def value(match: re.Match[str]) -> str:
        if match[2] or not (found := os.environ.get(match[1])):
            return match[0]
        before = _VARIABLE.sub(_value, text[: match.start()][-2000:])
        after = re.split(r"[\s?#]", text[match.end() :], maxsplit=1)[0]
        if _IN_LOGIN.search(before) and "@" in after.partition("/")[0]:
            return quote(found, safe="%:")
        if _IN_PATH.search(before) and not _FILE.fullmatch(after.partition("/")[0]):
            return found if _PLAIN_VALUE.fullmatch(found) else match[0]
        # It may be a whole URL. Its last part names a channel or a file, and so has to be known.
        parts, marked = found.split("/"), []
        for number, part in enumerate(parts):
            head, tail = "/".join([*parts[:number], ""]), "/".join(parts[number:])
            is_folder = _IN_PATH.search(before + head) and _NOT_LAST.match(tail + after)
            is_marked = number and part and is_folder and not _PLAIN_VALUE.fullmatch(part)
            marked.append(f"{match[0]}{{{number}}}" if is_marked else part)
        return "/".join(marked)

    return _VARIABLE.sub(value, text)


def filled(url: str) -> str:
    """With every variable's value. Raises `UnsetVariable`."""
    if unset := [match[1] for match in _VARIABLE.finditer(url) if not _value(match)]:
        raise UnsetVariable(f"a URL has the variable ${{{unset[0]}}}, which is not set")
    return _VARIABLE.sub(_value, url)


def _value(variable: re.Match[str]) -> str:
    found = os.environ.get(variable[1], "")
    return "".join(found.split("/")[int(variable[2]) :][:1]) if variable[2] else found


def without_tokens(host: str, path: str, *, is_file: bool) -> str:
    """The folders of a file, unlike those of an index, are often named by a hash or an ID."""
    parts, is_public = path.split("/"), _PUBLIC_HOST.fullmatch(host)
    project = _squashed(re.split(r"-\d", parts[-1])[0]) if is_file else ""

    def is_token(before: str, part: str, after: str) -> bool:
        if not part or _FILE.fullmatch(part):
            return False
        if "${" in part:
            return True
        if is_public or (project and _squashed(part) == project):
            return False
        if before in _BEFORE_TOKEN and len(part) > 3 and not _PLAIN_VALUE.fullmatch(part):
            return True
        if is_file and _ID.fullmatch(part):
            return len(part) >= 16 and not _PLACE_OF_ID.search(f"/{before}/*/{after}/")
        return bool(before != "simple" and _TELLING.search(part)) or _is_random(part, is_file)

    around = zip(["", *parts], parts, [*parts[1:], ""], strict=False)
    return "/".join(HIDDEN if is_token(*each) else each[1] for each in around)


def is_secret_name(variable: str) -> bool:
    """As HF_TOKEN is, and TOKENIZERS_PARALLELISM is not."""
    return bool(_SECRET_NAME.search(variable))


def is_harmless(query: str) -> bool:
    return all(name in _HARMLESS_QUERY for name, _ in parse_qsl(query, keep_blank_values=True))


def _squashed(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())


def _is_random(part: str, is_file: bool) -> bool:
    part = re.sub("%..", "-", part)
    if _UUID.fullmatch(part) or any(map(_is_long, re.findall("[A-Za-z0-9]{16,}", part))):
        return True
    part = _BUILD.sub("", part)
    if (
        len(part) >= 16
        and len(part) < 3 * len(_PIECE.findall(part))
        and re.search("[a-z][A-Z]", part)
    ):
        return True
    return any(_is_mixed(word, is_file) for word in re.findall("[A-Za-z0-9]{6,}", part))


def _is_long(word: str) -> bool:
    """Whether nothing accounts for its length, as in PublicPackagesFeed or cu118torch2."""
    return not (_is_titles(word) or _BUILDS.fullmatch(word))


def _is_titles(word: str) -> bool:
    pieces = _PIECE.findall(word)
    return all(len(p) > 2 and p.istitle() and re.search("[aeiouy]", p.lower()) for p in pieces)


def _is_mixed(word: str, is_file: bool) -> bool:
    """Names change between letters and digits, or small letters and capitals, only now and then."""
    pieces = _PIECE.findall(word)
    if _is_titles(word):
        return False
    if is_file:  # Its URL may have the name of any user or project, such as AUTOMATIC1111.
        return len(pieces) > 3 and len(word) < 3 * len(pieces)
    return len(pieces) > 3 or bool(not word.isdigit() and re.search(r"\d{3}|\d\D+\d", word))
