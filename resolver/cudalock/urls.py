"""Small operations on URLs."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit

from cudalock.errors import BadInput
from cudalock.paths import IS_WINDOWS
from cudalock.tokens import (
    HIDDEN,
    filled,
    is_harmless,
    is_secret_name,
    with_variables,
    without_tokens,
)

_LOGIN = re.compile(
    r"(?<!ssh)://[^/\s]*@|://[^/\s:@]*:[^/\s]*@"
    # A password with a bare slash. After a port or a drive letter, the slash starts the path.
    r"|://[^/\s:@\[]*:(?!\d+\b|[/\\])[^\s@]{0,500}@"
    # A URL that was taken for a path, which has one slash left, of either kind.
    r"|(?:(?<=http)|(?<=https)):[/\\][^/\s]*@"
)
_URL = re.compile(
    r"((?:git\+)?https?://[^/\s?#]*)([^\s?#'\"]*)(\?[^\s#'\"]*(?<![,:;)]))?", re.IGNORECASE
)


def without_credentials(text: str) -> str:
    """Drop the user and password from every URL in `text`, well-formed or not.

    ssh's user is no secret, and is needed.
    """
    return _LOGIN.sub("://", text)


def public(
    text: str, *, is_file: bool = False, is_channel: bool = False, is_open: bool = False
) -> str:
    """Return the text with no login or query in any URL, and `HIDDEN` for what may be a token.

    A link `is_open` if a server gives it to everybody, so that its path has no secret.
    """

    def hide(match: re.Match[str]) -> str:
        start, path, query = match.groups("")
        # git has no tokens in paths, and a locked commit is useless without its whole path.
        if not (is_open or start.startswith("git+")):
            host, kept = start.partition("://")[2], path.rstrip(".,:;)`")  # A sentence goes on.
            shown = without_tokens(host, kept, is_file=is_file, is_channel=is_channel)
            path = shown + path.removeprefix(kept)
        return start + path + query * is_harmless(query[1:])

    return _URL.sub(hide, without_credentials(text))


def twins(texts: Iterable[str]) -> set[str]:
    """Return the public URLs that stand for several of these places. Raises `UnsetVariable`."""
    forms: dict[str, set[str]] = {}
    for url in map(with_variables, texts):
        if HIDDEN in (shown := public(url)) and HIDDEN not in url:
            forms.setdefault(shown.rstrip("/"), set()).add(_bare(url))
    return {shown for shown, places in forms.items() if len(places) > 1}


def marked_public(url: str) -> str:
    """Return the public URL with a mark that tells it from its twins. Raises `UnsetVariable`.

    The mark is six digits of a hash, which are too few to give a token away.
    """
    mark = "" if HIDDEN in url else hashlib.sha256(_bare(url).encode()).hexdigest()[:6]
    return public(url).replace(HIDDEN, mark + HIDDEN, 1)


def _bare(url: str) -> str:
    return without_credentials(filled(url)).partition("?")[0].rstrip("/")


def public_variable(name: str, value: str) -> str:
    """The value of an environment variable, as a lock may have it."""
    return HIDDEN if value and is_secret_name(name) else public(value)


def quotable(mistake: str) -> str:
    """What was meant as one URL and is not, so that anything before an `@` may be a login."""
    return public_anywhere(re.sub(r"^([\w+]+://)?.*@", r"\1", mistake, flags=re.DOTALL))


def public_channel(text: str) -> str:
    """conda's `/t/TOKEN` is left out, as conda does, since the channel is the same without."""
    pattern = r"((?<!file)://\S{0,300}?)/t/[\w${}-]+(?=/|$)"
    return public(re.sub(pattern, r"\1", without_credentials(text)), is_channel=True)


def public_anywhere(text: str) -> str:
    """Return text whose URLs may be of any kind, without the secrets of any kind."""
    return public(public_channel(text), is_file=True)


def server(url: str) -> str:
    parts = urlsplit(without_credentials(url).lower())
    usual = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"


def credentials(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def local_path(url: str) -> Path | None:
    """The path of a `file:` URL, or None for any other."""
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # It loads HTTP, TLS and email.

    parts = urlsplit(url)
    is_share = IS_WINDOWS and parts.netloc not in ("", "localhost")
    return Path(url2pathname(f"//{parts.netloc}" * is_share + parts.path))


def path_url(path: str) -> str:
    return Path(path).expanduser().absolute().as_uri()


def filename(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def check_url(url: str) -> str:
    """Return a URL that can be fetched. Raises `BadInput`."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            return url
    except ValueError:
        pass
    hints = ["in a password, write / as %2F, ? as %3F and # as %23"] if "@" in url else []
    raise BadInput(f"{quotable(url)} is not an http, https or file URL", hints=hints)


def check_file_url(url: str) -> str:
    """Return a URL that can name a wheel, an sdist or a project's folder. Raises `BadInput`."""
    path = local_path(check_url(url))
    if "subdirectory=" in urlsplit(url).fragment:
        hint = "build a wheel of it and name that instead"
        raise BadInput(f"{without_credentials(url)} names a folder in an archive", hints=[hint])
    if path and not path.exists():
        raise BadInput(f"there is no file {path}")
    if (
        path
        and path.is_dir()
        and not any((path / n).exists() for n in ("pyproject.toml", "setup.py"))
    ):
        raise BadInput(f"the folder {path} has neither a pyproject.toml nor a setup.py")
    return url


class GitUrl(NamedTuple):
    repository: str
    revision: str
    subdirectory: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `git+https://host/path@revision#subdirectory=folder`. Raises `BadInput`."""
        match = re.fullmatch(
            r"git\+((?:https?|ssh|git|file)://(?!-)[^/#]*/[^@#?]+)(?:@(\w[\w./+-]*))?(?:#(.*))?",
            url,
        )
        folder = parse_qs(match[3] or "").get("subdirectory", [""])[0] if match else ""
        is_outside = ".." in Path(folder).parts or Path(folder).is_absolute()
        # A password with a bare slash would be read as a port and a path.
        if not match or is_outside or re.search(r"://[^/@\[]*:\d*[^/@\d][^/@]*/", match[1]):
            example = "for example: git+https://example.org/name.git@v1.0"
            raise BadInput(f"{without_credentials(url)} is not a git URL", hints=[example])
        # https://github.blog/2021-09-01-improving-git-protocol-security-github/ ended `git://`.
        return cls(re.sub(r"^git(?=://github\.com/)", "https", match[1]), match[2] or "", folder)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.repository}{revision}{folder}"
