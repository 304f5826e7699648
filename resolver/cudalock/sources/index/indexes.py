"""Choosing the index that a project comes from, and finding its files there."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput, NoAnswer
from cudalock.facts import torch
from cudalock.facts.publishers import publishers
from cudalock.facts.torch import Holds
from cudalock.model.cuda import is_variant
from cudalock.model.ecosystems import TORCH
from cudalock.model.wheel_names import wheel_name
from cudalock.net.cache import Once
from cudalock.net.http import CONNECTIONS
from cudalock.net.layers import PYPI, Index, Then
from cudalock.net.pool import Pool
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile, version_text
from cudalock.sources.index.file_hosts import FileHosts, pytorch_root
from cudalock.sources.index.index_pinning import IndexPin, IndexPins
from cudalock.sources.index.listing import Group, Listing
from cudalock.sources.index.pages import MISSING, MISSING_IN_BUCKET, Pages
from cudalock.sources.index.publishers import Publishers
from cudalock.urls import local_path

_GLIBC_TAG = re.compile(r"^manylinux(_\d+_\d+|\d+)")


class Indexes:
    def __init__(
        self,
        settings: IndexSettings,
        pages: Pages,
        hosts: FileHosts,
        sha256: Callable[[DistFile], str],
    ) -> None:
        self._settings = settings
        self._hosts = hosts
        self._pages = pages
        self._sha256 = sha256
        self._torch_index = settings.torch_index or ""
        self._links: Once[list[DistFile]] = Once()
        self._listings: Once[Listing | None] = Once()
        self._projects: Once[Listing | None] = Once()
        self.homes = IndexPins()
        """Those of the lock that is being replaced."""
        self.passed_over: dict[str, str] = {}
        """By project, a place that would have come first if the lock did not have another."""
        self.torch_index_failures: dict[str, str] = {}
        """Why PyTorch's index was not used, by project."""
        self.publisher_failures: dict[str, str] = {}
        self._publishers = None
        if settings.publishers is not None:
            self._publishers = Publishers(
                settings.publishers,
                pages.json_text,
                lambda url: list(
                    pages.files(url, None, missing=MISSING_IN_BUCKET, environment=False) or ()
                ),
            )

    def locations(self, name: str) -> list[str]:
        indexes, links = self._places(name)
        return [*(index.url for index in indexes), *links]

    def files(self, name: str) -> Listing | None:
        """The files that may be a project's, or None if no index has heard of it.

        As a rule only the first index that has the project is used, so that a public package
        cannot stand in for a private one. Raises `NoAnswer` or `BadInput`.
        """
        return self._projects.get(name, lambda: self._files(name))

    def linked(self, url: str, name: str) -> list[DistFile]:
        """The project's files in a folder or on a page of links."""

        def list_files() -> list[DistFile]:
            path = local_path(url)
            if path and path.is_dir():
                return [DistFile(file.name, file.as_uri()) for file in sorted(path.iterdir())]
            return list(self._pages.files(url, None) or ())

        return [file for file in self._links.get(url, list_files) if version_text(file, name)]

    def listing(self, index: Index, name: str) -> Listing | None:
        def fetch() -> Listing | None:
            if index.needs_login and not self._settings.logins.is_known(index.url):
                raise BadInput(f'{index.url} has authenticate = "always", and no login was found')
            if index.is_flat:
                files = self.linked(index.url, name)
                return Listing.of([replace(file, index=index.url) for file in files], name)
            missing = MISSING_IN_BUCKET if self._is_pytorchs(index.url) else MISSING
            folder, mark, query = index.url.partition("?")
            url = f"{folder.rstrip('/')}/{name}/{mark}{query}"
            found = self._pages.files(url, index.url, name, (*missing, *index.missing))
            if found and self._is_pytorchs(index.url):
                return Listing.of(self._reachable(found, index.url), name)
            return found

        return self._listings.get((index.url, name), fetch)

    def _places(self, name: str) -> tuple[list[Index], Sequence[str]]:
        """The indexes to ask, in order, and the folders and pages of links."""
        indexes = self._settings.indexes
        if pinned := [index for index in indexes if index.pins(name)]:
            return pinned, ()

        def rank(index: Index) -> int:
            """PyTorch's index holds stale copies of ordinary packages."""
            if not self._is_pytorchs(index.url):
                return 1
            return 0 if _is_pytorchs_own(name) else 2

        serving = (index for index in indexes if index.serves(name))
        return sorted(serving, key=rank), self._settings.find_links

    def _files(self, name: str) -> Listing | None:
        indexes, links = self._places(name)
        more = [file for url in links for file in self.linked(url, name)]
        home = self.homes.packages.get(name)
        is_shared = torch.on_index().get(name) in (Holds.VARIANTS, Holds.GAPS)
        folders = [index for index in indexes if is_shared and self._is_pytorchs(index.url)]
        is_added_to = is_shared or name in torch.family()
        is_variants = bool(home and is_added_to and self._is_pytorchs(home.place))
        if home and not (is_variants or any(index.pins(name) for index in indexes)):
            indexes = self._kept(name, home, indexes, more)
        first, found = self._search(name, indexes)
        is_private = first and first.url not in (PYPI, self._settings.index_url)
        is_private = is_private or any(index.pins(name) and index.url != PYPI for index in indexes)
        if name in torch.family() and self._torch_index and not is_private:
            more += self._variant_files(name, list(found or ()))
        elif is_shared and not is_private:
            more += self._shared_files(name, folders, [*more, *(found or ())])
        if is_variants and (failure := self.torch_index_failures.get(name)):
            raise NoAnswer(f"{self.homes.lock} has {name} from PyTorch's index: {failure}")
        if name in publishers() and self._publishers and not is_private:
            try:
                own = list(found or ())
                named = {file.name for file in (*more, *own)}
                more += (f for f in self._publishers.files(name, own) if f.name not in named)
            except NoAnswer as error:
                self.publisher_failures[name] = str(error)
        if more:
            return Listing([*Listing.of(more, name).groups, *(found.groups if found else ())])
        return found

    def _search(self, name: str, indexes: Sequence[Index]) -> tuple[Index | None, Listing | None]:
        """The first index that has the project, and its files with what the later ones add."""
        having = (index for index in indexes if self.listing(index, name))
        if not (first := next(having, None)):
            return None, None
        groups: list[Group] = []
        later = indexes[indexes.index(first) + 1 :] if first.then is not Then.NOTHING else ()
        for index in (first, *(each for each in later if not self._is_stale(each, name))):
            known = {group.version for group in groups}
            listing = self.listing(index, name) or Listing(())
            new = (group for group in listing.groups if group.version not in known)
            is_peer = first.then is index.then is Then.PEERS
            is_equal = index is first or is_peer or first.then is Then.EQUALS
            groups += new if is_equal else map(_as_fallback, new)
        return first, Listing(groups)

    def _kept(
        self, name: str, home: IndexPin, indexes: Sequence[Index], linked: Sequence[DistFile]
    ) -> list[Index]:
        """Of the indexes: the one that the lock has it from, a mirror, or one that is asked for.

        None if it is from the links. Raises `BadInput` if it could only be a namesake.
        """
        own = next((index for index in indexes if home.is_at(index.url)), None)
        passed: list[str] = []
        for index in indexes:
            if not (listing := self.listing(index, name)):
                continue
            if (
                index is own
                or self.homes.is_asked_for(index, home)
                or (not own and self._has_locked_file(listing, home))
            ):
                self.passed_over |= {name: passed[0]} if passed else {}
                return [index]
            passed.append(index.url)
        is_linked = not (own or home.index) and self.homes.known is not None
        if linked and (is_linked or self._has_locked_file(linked, home)):
            self.passed_over |= {name: passed[0]} if passed else {}
        elif passed or linked or own:
            raise self.homes.refusal(name, passed, is_given=bool(own))
        return []

    def _has_locked_file(self, files: Iterable[DistFile], home: IndexPin) -> bool:
        """A mirror has, and a namesake does not."""
        alike = (file for file in files if file.name in home.files)
        return any(self._sha256(file) == home.files[file.name] for file in alike)

    def _is_stale(self, index: Index, name: str) -> bool:
        return self._is_pytorchs(index.url) and not _is_pytorchs_own(name)

    def _is_pytorchs(self, index: str) -> bool:
        return pytorch_root(index, self._settings) is not None

    def _reachable(self, files: Iterable[DistFile], index: str) -> list[DistFile]:
        return [replace(file, url=self._hosts.reachable(file.url, index)) for file in files]

    def _shared_files(
        self, name: str, folders: Sequence[Index], defaults: list[DistFile]
    ) -> list[DistFile]:
        """What PyTorch's index, and the folders of it that were named, add to `defaults`."""
        offered = [file for index in folders for file in self.listing(index, name) or ()]
        if self._torch_index:
            # The default index may withhold a release on purpose.
            released = {version_text(file, name) for file in defaults}
            for file in self._variant_files(name, defaults):
                is_new = (version_text(file, name) or "").partition("+")[0] not in released
                offered.append(replace(file, is_fallback=is_new))
        taken = {use for file in defaults for use in _uses(file, name)}
        added = []
        for file in offered:
            if _taken_version(file, name) and not (uses := _uses(file, name)) <= taken:
                taken |= uses
                added.append(file)
        return added

    def _variant_files(self, name: str, defaults: list[DistFile]) -> list[DistFile]:
        """The `+cpu` and `+cuNNN` wheels on PyTorch's index; nothing if that is unreachable."""
        try:
            pages = self._variant_pages(name)
        except NoAnswer as error:
            self.torch_index_failures[name] = str(error)
            return []
        if name == TORCH and not any(pages):
            self.torch_index_failures[name] = f"{self._torch_index} lists no build of torch"
        # Its own upload times are missing or are those of the last copy, so take the release's.
        released: dict[str | None, str | None] = {}
        for file in sorted(defaults, key=lambda file: file.upload_time or "~"):
            released.setdefault(version_text(file, name), file.upload_time)
        return [
            replace(file, upload_time=released.get(version.public) or file.upload_time)
            for page in pages
            for file in page
            if (version := _taken_version(file, name))
        ]

    def _variant_pages(self, name: str) -> list[list[DistFile]]:
        def page(index: str) -> list[DistFile]:
            url = f"{index}/{name}/"
            found = self._pages.files(url, index, name, MISSING_IN_BUCKET, environment=False)
            return self._reachable(found or (), index)

        # The top-level page lists every variant. A mirror may have only the variants' folders.
        everything = page(self._torch_index)
        if any(_taken_version(file, name) for file in everything):
            return [everything]
        with Pool(CONNECTIONS) as pool:
            return list(pool.map(page, (f"{self._torch_index}/{v}" for v in torch.variants())))


def _as_fallback(group: Group) -> Group:
    def files(listed: Callable[[], list[DistFile]]) -> list[DistFile]:
        return [replace(file, is_fallback=True) for file in listed()]

    return group._replace(files=partial(files, group.files))


def _is_pytorchs_own(name: str) -> bool:
    return name in torch.family() or torch.on_index().get(name) is Holds.ALL


def _uses(file: DistFile, name: str) -> set[tuple[str | None, ...]]:
    """Its release, Pythons and machines. PyTorch's copy of a wheel may have another glibc tag."""
    return {
        (version_text(file, name), tag.interpreter, tag.abi, _GLIBC_TAG.sub("linux", tag.platform))
        for tag in wheel_name(file.name).tags
    }


def _taken_version(file: DistFile, name: str) -> Version | None:
    """None unless it is a wheel of the kind for which PyTorch's index is asked."""
    try:
        version = Version(version_text(file, name) or "")
    except InvalidVersion:
        return None
    variant = version.local or torch.unlabelled_variant(name, file.url)
    is_wanted = is_variant(variant) or torch.on_index().get(name) is Holds.GAPS
    return version if file.is_wheel and is_wanted else None
