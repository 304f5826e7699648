"""The secrets in URLs. Everything else works with public URLs, which get theirs back here."""

import os
import subprocess
from functools import partial
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from cudalock.errors import BadInput, NoAnswer
from cudalock.net.cache import Once
from cudalock.net.layers import PYPI
from cudalock.tokens import HIDDEN, filled
from cudalock.urls import (
    credentials,
    marked_public,
    public,
    public_channel,
    server,
    without_credentials,
)

KEYRING_TIME_LIMIT = 300
"""The seconds that `keyring` gets. A cloud's backend may wait for a sign-in with a browser."""


class _Place(NamedTuple):
    """An index, a channel or the like, whose secrets serve the other URLs of its server too."""

    url: str
    stem: str
    real_stem: str
    """The URL as far as its last token: public, and as it was given."""
    query: str

    @property
    def has_secret(self) -> bool:
        return bool(self.query) or self.stem != self.real_stem


class Logins:
    """The secrets of URLs. The first given for a URL stands. Threads may share it."""

    def __init__(self, *, asks_keyring: bool = False) -> None:
        self._asks_keyring = asks_keyring
        self._stored: Once[tuple[str, str] | None] = Once()
        self._users: dict[str, tuple[str, str]] = {}
        self._places: list[_Place] = []
        self._tokens: set[str] = set()
        self._links: dict[str, str] = {}
        self._namesakes: dict[str, set[str]] = {}
        """The real URLs of all links, by the names of their files."""
        self.channels: list[str] = []
        """The public URLs of the channels that have been added."""

    def add(
        self, url: str, *, is_channel: bool = False, is_base: bool = False, has_twin: bool = False
    ) -> str:
        """Keep the secrets of a place, and return its public URL. Raises `BadInput`.

        It `has_twin` if another place differs from it only in hidden folders. A channel's URL
        `is_base` if the names of channels are appended to it, so that it does not end with one.
        """
        plain = (public_channel if is_channel else public)(url)
        plain = public(plain) if is_base else plain
        marked = plain if is_channel else marked_public(url)
        shown = marked if has_twin else plain
        real, _, query = self._without_user(filled(url), shown).partition("?")
        real = real.rstrip("/")
        # A lock may have been made with or without the twin, so both forms are known.
        for form in dict.fromkeys([shown, marked]) if HIDDEN not in real else ():
            hidden = form.partition("?")[0].rstrip("/")
            tail = "" if is_channel or HIDDEN not in hidden else hidden.rpartition(HIDDEN)[2]
            stems = hidden.removesuffix(tail), real.removesuffix(tail)
            self._places.append(_Place(hidden, *stems, "" if "?" in shown else query))
            self._tokens |= set(real.split("/")) - set(hidden.split("/")) - {"t"}
        self.channels += [shown.rstrip("/")] * is_channel
        return shown

    def adopt(self, url: str, *, is_open: bool = False) -> str:
        """Keeps the secrets of one link, and returns its public URL.

        `is_open` is as in `public`.
        """
        shown = without_credentials(url)
        above = (each for each in self._places if shown.startswith(f"{each.real_stem}/"))
        if place := max(above, key=lambda each: len(each.real_stem), default=None):
            shown = place.stem + shown.removeprefix(place.real_stem)
        if self._tokens and (
            not is_open or any(server(p.url) == server(url) for p in self._places)
        ):
            shown = "/".join(HIDDEN if part in self._tokens else part for part in shown.split("/"))
        shown = public(shown, is_file=True, is_open=is_open)
        real = url if shown == url else self._without_user(filled(url), shown)
        self._links |= {shown: real} if shown != url else {}
        self._namesakes.setdefault(_last_part(shown), set()).add(real)
        return shown

    def is_secret(self, url: str) -> bool:
        """Whether it takes more than its server's login to fetch a public URL."""
        return HIDDEN in url or url in self._links or self.real(url) != url

    @property
    def has_tokens(self) -> bool:
        return any(place.has_secret for place in self._places)

    def has_token(self, url: str) -> bool:
        """Whether a token was given for a place."""
        return any(p.url == url.rstrip("/") and p.stem != p.real_stem for p in self._places)

    def real(self, url: str) -> str:
        """Returns a public URL with its tokens. Raises `BadInput` if one was not given."""
        # PEP 658's file is signed as its wheel is, if it can be had at all.
        wheel = url.removesuffix(".metadata")
        alike = (
            e for e in [*self._namesakes.get(_last_part(url), ())] if e != url and _fits(url, e)
        )
        if link := self._links.get(wheel) or min(alike, default=None):
            path, mark, query = link.partition("?")
            return f"{path}{url.removeprefix(wheel)}{mark}{query}"
        own = [each for each in self._places if server(each.url) == server(url)]
        place = max(own, key=lambda p: (_shared(p.url, url), p.has_secret), default=None)
        if place and f"{url}/".startswith(f"{place.stem}/"):
            url = place.real_stem + url.removeprefix(place.stem)
        elif HIDDEN in url:
            stems = (each.real_stem.split("/") for each in own)
            parts = url.split("/")
            starts = (s for s in stems if _fits("/".join(parts[: len(s)]), "/".join(s)))
            start = max(starts, key=len, default=[])
            url = "/".join([*start, *parts[len(start) :]])
        if HIDDEN in url:
            raise BadInput(
                f"{url} lacks the folders in place of {HIDDEN}, since they may be tokens",
                hints=["give its index or channel again, in a flag, a variable or a project file"],
            )
        return f"{url}{'&' if '?' in url else '?'}{place.query}" if place and place.query else url

    def user(self, url: str) -> tuple[str, str] | None:
        """Returns the name and password for a URL's server; of several, the closest path's.

        None where only netrc has both, since every client reads that itself. Raises `NoAnswer`.
        """
        known = [base for base in list(self._users) if server(base) == server(url)]
        closest = max(known, key=lambda base: _shared(base, url), default=None)
        given = self._users[closest] if closest else None
        if given and given[1]:
            return given
        if not closest and self._asks_keyring and server(url) != server(PYPI):
            places = (each.url for each in self._places if server(each.url) == server(url))
            closest = max(places, key=lambda base: _shared(base, url), default=None)
        if not (closest and closest.startswith("http")):
            return given
        # A name with no password anywhere is itself a token.
        return self._stored.get(closest, partial(self._look_up, closest, given)) or given

    def _look_up(self, url: str, given: tuple[str, str] | None) -> tuple[str, str] | None:
        from requests.utils import get_netrc_auth  # Slow to load.

        name = given[0] if given else ""
        if (stored := get_netrc_auth(url)) and name in ("", stored[0]):
            return stored if name else None
        return _from_keyring(url, name) if self._asks_keyring else None

    def is_known(self, url: str) -> bool:
        """Whether there is any secret to send with a URL."""
        from requests.utils import get_netrc_auth  # Slow to load.

        return bool(self.user(url) or self.is_secret(url) or get_netrc_auth(url))

    def whole(self, url: str) -> str:
        """Returns a public URL with every secret, for another program."""
        user = self.user(url)
        return with_user(self.real(url), *user) if user else self.real(url)

    def _without_user(self, url: str, shown: str) -> str:
        clean = without_credentials(url)
        if clean != url and (user := credentials(url)):
            self._users.setdefault(shown, user)
        return clean


def _fits(shown: str, real: str) -> bool:
    """Return whether one URL is the other with any folders hidden. Older locks hide other ones."""
    hidden, whole = shown.split("/"), real.partition("?")[0].split("/")
    return len(hidden) == len(whole) and all(
        part in (HIDDEN, own) for part, own in zip(hidden, whole, strict=True)
    )


def _last_part(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2]


def _shared(first: str, second: str) -> int:
    """Returns how many folders two URLs start with in common."""
    pairs = zip(first.split("/"), second.split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def with_user(url: str, name: str, password: str) -> str:
    """Returns an HTTP URL with that login, unless it has one of its own."""
    if not (name or password) or not url.startswith("http") or without_credentials(url) != url:
        return url
    return url.replace("://", f"://{quote(name, safe='')}:{quote(password, safe='')}@", 1)


def _from_keyring(url: str, name: str) -> tuple[str, str] | None:
    """Asks the `keyring` program for the login of a public URL or its server, as pip and uv do.

    Without `name`, that is asked for too. Returns None if there is no such login or program.
    Raises `NoAnswer`.
    """
    if name.startswith("-"):  # It would be read as an option.
        return None
    parts = urlsplit(url)
    # pip asks about an index with a slash at its end, and uv has stored http's with the scheme.
    services = [url.rstrip("/"), f"{url.rstrip('/')}/", parts.netloc]
    for service in services + [f"http://{parts.netloc}"] * (parts.scheme == "http"):
        try:
            done = subprocess.run(
                ["keyring", "get", service, *([name] if name else ["--mode", "creds"])],
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if name else subprocess.DEVNULL,  # Before 25.2 it knows no --mode.
                encoding="utf-8",
                errors="replace",
                timeout=KEYRING_TIME_LIMIT,
                check=False,
            )
        except FileNotFoundError:
            return None
        except subprocess.TimeoutExpired as error:
            raise NoAnswer(
                f"keyring gave no login for {service} in {KEYRING_TIME_LIMIT} s"
            ) from error
        lines = [*[name] * bool(name), *done.stdout.splitlines()]
        if not done.returncode and lines[1:]:
            return lines[0], lines[1]
    return None
