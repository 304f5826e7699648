"""conda channels and their solver, through rattler. It needs the conda extra."""

import asyncio
import base64
import os
from collections.abc import Callable, Collection, Coroutine, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import rattler
from rattler import exceptions, networking

from cudalock import __version__
from cudalock.errors import BadInput, NoAnswer, NotCached
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.net.settings import IndexSettings
from cudalock.sources.conda.condarc import read_condarc
from cudalock.sources.index.index_pinning import IndexPins
from cudalock.urls import check_url, public_channel, server

T = TypeVar("T")
Record = rattler.RepoDataRecord
Keep = Callable[[str, list[Record]], list[Record]]
"""Given a package's name and some of its records, those to offer the solver."""

DEFAULT = "conda-forge"
_TIME_LIMIT = 600
"""For one file of a channel's index, in seconds."""


class Tiers(NamedTuple):
    """An order of records that comes before the channels' and the versions'."""

    size: int
    of: Callable[[Record], int]
    """It returns a record's tier, from 0 for the best. It may ask for that package's `records`."""
    plain: int
    """The tiers before this one have accounted for `track_features`, which would override them."""


class Channels:
    """Methods raise `NoAnswer`, or `BadInput` for a channel that does not exist."""

    def __init__(self, settings: IndexSettings, cache: Path, homes: IndexPins) -> None:
        self.condarc = read_condarc(settings.logins)
        alias = self.condarc.alias
        aliased = {"channel_alias": f"{check_url(alias)}/"} if alias else {}
        self._config = rattler.ChannelConfig(root_dir=os.getcwd(), **aliased)
        self._homes = homes
        self._withheld: dict[str, list[str]] = {}
        self._asked: set[str] = set()
        self._used: Sequence[str] = ()
        self._pinned: Collection[str] = ()
        self._offline = settings.offline
        self._settings = settings
        self._folder = cache / "repodata"
        self._gateways: dict[str, rattler.Gateway] = {}
        self._records: dict[tuple[str, str, str], list[Record]] = {}
        self._offers: dict[tuple[str, str, str, str], list[Record]] = {}
        self._failure: Exception | None = None

    def close(self) -> None:
        """rattler maps its cache into memory, and Windows replaces no file that is mapped."""
        self._gateways.clear()

    def urls(self, channel: str) -> list[str]:
        """A name such as `defaults` is several."""
        try:
            names = map(self._placed, self.condarc.groups.get(channel, [channel]))
            return [check_url(rattler.Channel(name, self._config).base_url) for name in names]
        except exceptions.InvalidChannelError as error:
            raise BadInput(f"{channel!r} is not a channel: {error}") from error

    def use(self, urls: Sequence[str], named: Sequence[str], pinned: Collection[str]) -> None:
        """Say which channels a request searches, which it names, and which packages have theirs."""
        allowed, denied = (
            {url for name in names for url in self.urls(name)}
            for names in (self.condarc.allowed, self.condarc.denied)
        )
        for url in urls:
            if url in denied or (allowed and url not in allowed):
                key = "denylist_channels" if url in denied else "allowlist_channels"
                raise BadInput(f"conda's {key} setting rules out the channel {url}")
        known = {url for name in self._homes.channels for url in self.urls(name)}
        known |= {f"{home.place}/" for home in self._homes.packages.values()}
        self._used, self._pinned = urls, pinned
        self._offers.clear()
        self._asked = {url for name in named for url in self.urls(name)} - known

    def records(self, urls: Sequence[str], subdir: str, name: str) -> list[Record]:
        """In the order of the channels."""
        places = [(url, each, subdir, name) for url in urls for each in (subdir, "noarch")]
        if all(place in self._offers for place in places):  # The solver's loop may be running.
            return [record for place in places for record in self._offers[place]]

        async def gather() -> list[list[Record]]:
            return await asyncio.gather(*(self.offered(*place) for place in places))

        return [record for found in self._run(gather()) for record in found]

    def prefetch(self, urls: Sequence[str], subdir: str, names: Sequence[str]) -> None:
        """Fetches the records of many packages at once."""
        places = [(url, each, subdir) for url in urls for each in (subdir, "noarch")]

        async def gather() -> None:
            await asyncio.gather(*(self.offered(*p, name) for p in places for name in names))

        self._run(gather())

    async def offered(self, url: str, subdir: str, target: str, name: str) -> list[Record]:
        self._offers[url, subdir, target, name] = await self._offered(url, subdir, target, name)
        return self._offers[url, subdir, target, name]

    async def _offered(self, url: str, subdir: str, target: str, name: str) -> list[Record]:
        """A locked package comes only from its channel, a mirror, or one that is newly named."""
        found = await self._fetch(url, subdir, name)
        if not found or name in self._pinned:
            return found

        async def of_both(url: str) -> list[Record]:
            return [r for each in (target, "noarch") for r in await self._fetch(url, each, name)]

        if not (home := self._homes.packages.get(CONDA + name)):
            # rattler applies a strict priority only to the channels that it reads itself.
            earlier = takewhile(url.__ne__, self._used if self.condarc.priority == "Strict" else ())
            return [] if any([await of_both(each) for each in earlier]) else found
        if url in (f"{home.place}/", *self._asked):
            return found
        if f"{home.place}/" not in self._used and any(
            r.sha256 and r.sha256.hex() in home.files.values() for r in await of_both(url)
        ):
            return found
        self._withheld.setdefault(name, []).append(url)
        return []

    def passed_over(self, subdir: str) -> dict[str, str]:
        """After a failure, a channel that each locked package was kept from, by its full name.

        Raises `BadInput` if that left a package with none.
        """
        for name, others in list(self._withheld.items()):
            if not self.records(self._used, subdir, name):
                is_given = f"{self._homes.packages[CONDA + name].place}/" in self._used
                raise self._homes.refusal(CONDA + name, sorted(set(others)), is_given=is_given)
        return {CONDA + name: min(others) for name, others in self._withheld.items()}

    def _placed(self, name: str) -> str:
        own = (url for key, url in self.condarc.servers.items() if f"{name}/".startswith(f"{key}/"))
        return f"{url}/{name}" if (url := next(own, None)) else name

    def solve(
        self,
        urls: Sequence[str],
        subdir: str,
        specs: Sequence[str],
        virtual: Sequence[rattler.GenericVirtualPackage],
        keep: Keep,
        cutoff: datetime | None,
        seconds: float,
        preferred: Sequence[Record],
        tiers: Tiers | None = None,
    ) -> list[Record] | str:
        """The records, or the solver's account of why there are none."""
        filtered = [_Filtered(self, url, subdir, keep) for url in urls]
        priority = self.condarc.priority
        tiered = tiers and _Tiered(filtered, subdir, tiers, is_merged=priority == "Disabled")
        solving = rattler.solve(
            tiered.sources() if tiered else filtered,
            list(map(rattler.MatchSpec, specs)),
            self._gateway(""),
            [rattler.Subdir(subdir), *([] if tiered else [rattler.Subdir("noarch")])],
            locked_packages=preferred,
            virtual_packages=virtual,
            timeout=timedelta(seconds=seconds),
            channel_priority=rattler.ChannelPriority["Flexible" if tiered else priority],
            exclude_newer=cutoff and cutoff - timedelta(milliseconds=1),
            timestamp_policy="allow-missing",
        )
        try:
            found = self._run(solving)
            return [tiered.original(record) for record in found] if tiered else found
        except exceptions.SolverError as error:
            heading, _, account = str(error).partition("because of: ")
            if account:
                return account.strip()
            if "cancelled" not in heading:
                raise NoAnswer(f"conda's solver failed on {', '.join(specs)}: {heading}") from error
            raise NoAnswer(
                f"conda's solver gave up after {seconds:.0f} s on {some(specs, 8)}",
                hints=["a lower bound on those packages shortens the search"],
            ) from error

    async def _fetch(self, url: str, subdir: str, name: str) -> list[Record]:
        if (url, subdir, name) not in self._records:
            try:
                self._settings.logins.real(url)  # It refuses a URL whose token was not given.
                found = await self._gateway(url).query(
                    [url],
                    [rattler.Subdir(subdir)],
                    [name],
                    recursive=False,
                    channel_relations="disabled",
                )
            except (exceptions.GatewayError, BadInput) as error:
                self._failure = self._failure or self._described(url, error)
                raise
            # The order in which they arrive must not settle a tie.
            self._records[url, subdir, name] = sorted(found[0], key=lambda each: each.file_name)
        return self._records[url, subdir, name]

    def _gateway(self, url: str) -> rattler.Gateway:
        """One for each server, since rattler tells them apart by neither port nor scheme."""
        if (own := server(url)) not in self._gateways:
            action: Any = "force-cache-only" if self._offline else "cache-or-fetch"
            config = rattler.SourceConfig(cache_action=action)
            client = _client(self._settings, own)
            self._gateways[own] = rattler.Gateway(self._folder, config, client=client)
        return self._gateways[own]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        """rattler turns an error of ours that passes through it into mere text."""
        self._failure = None
        try:
            return asyncio.run(work)
        except exceptions.GatewayError as error:
            raise self._failure or NoAnswer(f"cannot use the channels: {error}") from error

    def _described(self, url: str, error: Exception) -> Exception:
        reason = public_channel(str(error).rpartition("Caused by: ")[2].strip())
        if isinstance(error, BadInput):
            return error
        if self._offline and not url.startswith("file:"):
            return NotCached(url)
        if "could not find subdir" in str(error):
            return BadInput(f"there is no channel at {url}", hints=["check its spelling"])
        return NoAnswer(f"cannot read the channel {url}: {reason}")


class _Filtered:
    """One channel, as a `rattler.RepoDataSource`."""

    def __init__(self, channels: Channels, url: str, target: str, keep: Keep) -> None:
        self._channels, self._url, self._target, self._keep = channels, url, target, keep

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> list[Record]:
        offer = self._channels.offered(self._url, str(platform), self._target, name.normalized)
        return self._keep(name.normalized, await offer)

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        return []  # Asked only for a spec whose name is a pattern.


class _Tiered:
    """It shows each tier of each channel to the solver as a channel of its own.

    A channel's priority is the only order of ours that the solver takes, short of a limit.
    """

    def __init__(
        self, channels: Sequence[_Filtered], target: str, tiers: Tiers, *, is_merged: bool
    ) -> None:
        self._groups = [channels] if is_merged else [[each] for each in channels]
        self._subdirs = rattler.Subdir(target), rattler.Subdir("noarch")
        self._tiers = tiers
        self._splits: dict[str, asyncio.Future[dict[int, list[Record]]]] = {}
        self._originals: dict[str, Record] = {}

    def sources(self) -> list["_Tier"]:
        return [_Tier(self, rank) for rank in range(self._tiers.size * len(self._groups))]

    def original(self, record: Record) -> Record:
        return self._originals.get(record.url, record)

    async def records(self, name: rattler.PackageName, rank: int) -> list[Record]:
        if name.normalized not in self._splits:
            self._splits[name.normalized] = asyncio.ensure_future(self._split(name))
        return (await self._splits[name.normalized]).get(rank, [])

    async def _split(self, name: rattler.PackageName) -> dict[int, list[Record]]:
        places = [(n, each) for n, group in enumerate(self._groups) for each in group]
        asked = (each.fetch_package_records(s, name) for _, each in places for s in self._subdirs)
        found = await asyncio.gather(*asked)
        ranks: dict[int, list[Record]] = {}
        for number, records in enumerate(found):
            for record in records:
                tier = self._tiers.of(record)
                rank = tier * len(self._groups) + places[number // len(self._subdirs)][0]
                copy = Record(record, record.file_name, record.url, f"file:///tier/{rank}/")
                if tier < self._tiers.plain:
                    copy.track_features = []
                ranks.setdefault(rank, []).append(copy)
                self._originals[record.url] = record
        return ranks


class _Tier:
    """It is one of those channels, as a `rattler.RepoDataSource`."""

    def __init__(self, tiered: _Tiered, rank: int) -> None:
        self._tiered, self._rank = tiered, rank

    async def fetch_package_records(
        self, platform: rattler.Subdir, name: rattler.PackageName
    ) -> list[Record]:
        return await self._tiered.records(name, self._rank)

    def package_names(self, platform: rattler.Subdir) -> list[str]:
        return []


def _client(settings: IndexSettings, own: str) -> rattler.Client:
    """rattler sees only public URLs, so that no secret gets into its cache or its records."""
    urls = [f"{url}/" for url in settings.logins.channels if server(url) == own]
    logins = {urlsplit(url)[1:3]: user for url in urls if (user := settings.logins.user(url))}

    def headers(host: str, path: str) -> dict[str, str] | None:
        for (place, folder), login in logins.items():
            if host == urlsplit(f"//{place}").hostname and path.startswith(folder):
                return {
                    "Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
                }
        return None

    with_tokens = {
        url: [settings.logins.real(url)] for url in urls if settings.logins.has_token(url)
    }
    middlewares: list[Any] = [networking.RetryMiddleware(settings.retries)]
    middlewares += [networking.AddHeadersMiddleware(headers)] if logins else []
    middlewares += [networking.MirrorMiddleware(with_tokens), networking.AuthenticationMiddleware()]
    return rattler.Client(middlewares, user_agent=f"cudalock/{__version__}", timeout=_TIME_LIMIT)
