"""Small operations on URLs."""

import re
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit

from cudalock.errors import BadInput
from cudalock.tokens import HIDDEN, is_harmless, is_secret_name, without_tokens

_LOGIN = re.compile(
    r"(?<!ssh)://[^/\s]*@|://[^/\s:@]*:[^/\s]*@"
    # A password with a bare slash. After a port or a drive letter, the slash starts the path.
    r"|://[^/\s:@\[]*:(?!\d+\b|[/\\])[^\s@]{0,500}@"
    # A URL that was taken for a path, which has one slash left.
    r"|(?:(?<=http)|(?<=https)):/[^/\s]*@"
)
_URL = re.compile(
    r"((?:git\+)?https?://[^/\s?#]*)([^\s?#'\"]*)(\?[^\s#'\"]*(?<![,:;)]))?", re.IGNORECASE
)


def without_credentials(text: str) -> str:
    """Drop the user and password from every URL in `text`, well-formed or not.

    ssh's user is no secret, and is needed.
    """
    return _LOGIN.sub("://", text)


def public(text: str, *, is_file: bool = False) -> str:
    """With no secret in any URL: no login, no query, and `HIDDEN` for a token in its path."""

    def hide(match: re.Match[str]) -> str:
        start, path, query = match.groups("")
        # git has no tokens in paths, and a locked commit is useless without its whole path.
        if not start.startswith("git+"):
            path = without_tokens(start.partition("://")[2], path, is_file=is_file)
        return start + path + query * is_harmless(query[1:])

    return _URL.sub(hide, without_credentials(text))


def public_variable(name: str, value: str) -> str:
    """The value of an environment variable, as a lock may have it."""
    return HIDDEN if value and is_secret_name(name) else public(value)


def quotable(mistake: str) -> str:
    """What was meant as one URL and is not, so that anything before an `@` may be a login."""
    return public_channel(re.sub(r"^([\w+]+://)?.*@", r"\1", mistake, flags=re.DOTALL))


def public_channel(text: str) -> str:
    """conda's `/t/TOKEN` is left out, as conda does, since the channel is the same without."""
    pattern = r"((?<!file)://\S{0,300}?)/t/[\w${}-]+(?=/|$)"
    return public(re.sub(pattern, r"\1", without_credentials(text)))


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

    return Path(url2pathname(urlsplit(url).path))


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
        return cls(match[1], match[2] or "", folder)

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        folder = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.repository}{revision}{folder}"
