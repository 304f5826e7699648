"""This module sends a required repository's dependencies where its `[tool.uv.sources]` says."""

from collections.abc import Collection
from copy import copy
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.facts.torch import with_variants
from cudalock.files import temporary_folder
from cudalock.host.platforms import Interpreter
from cudalock.model.request import EVERY_PACKAGE
from cudalock.net.layers import PYPI
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile
from cudalock.project.collected import Choice
from cudalock.project.tools.checkout import SourceEntry, sources_in
from cudalock.project.tools.layers import Selection
from cudalock.project.tools.tables import Table
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release
from cudalock.sources.index.file_hosts import pytorch_root
from cudalock.sources.source import Checkouts, Source
from cudalock.urls import GitUrl, public, without_credentials


class RepositorySources:
    def __init__(self, source: Source, interpreter: Interpreter, placed: Collection[str]) -> None:
        """`placed` are the packages that the user takes from somewhere other than an index."""
        self._source = source
        self._interpreter = interpreter
        self._placed = placed

    def sourced(self, release: Offer, extra: str, declared: Requirement) -> Requirement:
        """Return a release's requirement, with the URL that its repository gives for it, if any.

        Raises `BadInput` for a source that cannot be followed, rather than take a namesake.
        """
        name, source = canonicalize_name(declared.name), self._source
        if not (isinstance(release, Release) and release.direct and isinstance(source, Checkouts)):
            return declared
        if release.file.revision is None or name == release.name:
            return declared
        if name in self._placed or _is_settled(name, source.settings):
            return declared
        choices = [Choice("extra", extra)] if extra else []
        selection = Selection(lambda marker: self._interpreter.evaluate(marker, extra), choices)
        where = f"{release.name} ({public(release.file.url)})"
        for entry in self._entries(release.file, source):
            if entry["name"] != name or not selection.has(Table(entry["conditions"], f"{where}: ")):
                continue
            if "problem" in entry:
                hint = f"say where it is yourself, with --constrain '{name} @ URL'"
                raise BadInput(
                    f"cannot tell where {where} has {name}: {entry['problem']}", hints=[hint]
                )
            if "index" in entry:
                self._check_index(name, entry["index"], where, source.settings)
                return declared
            # As for uv, the URL takes the place of the requirement's versions too.
            found = copy(declared)
            found.url, found.specifier = entry["url"], SpecifierSet()
            return found
        return declared

    def _entries(self, file: DistFile, checkouts: Checkouts) -> list[SourceEntry]:
        def read() -> list[SourceEntry]:
            with temporary_folder("sdist") as name:
                project = checkouts.unpacked(file, Path(name))
                try:
                    return sources_in(project, GitUrl.parse(file.url), Path(name))
                except BadInput as error:
                    raise BadInput(f"cannot use {public(file.url)}: {error}") from error

        entries: list[SourceEntry] = self._source.remember("repository-sources", file, read)
        return entries

    def _check_index(self, name: str, url: str, where: str, settings: IndexSettings) -> None:
        """Raise `BadInput` unless the package comes from that index anyway.

        A dependency does not add an index, since `install` takes logins from the user's own.
        """
        url = _bare(url)
        if url == PYPI or (name in with_variants() and pytorch_root(url, settings)):
            return
        used = {file.index for file in self._source.files(name) or ()}
        if used and all(not each or _bare(settings.logins.whole(each)) == url for each in used):
            return
        shown = public(url)
        raise BadInput(
            f"{where} takes {name} from the index {shown}, and on yours it may be a namesake",
            hints=[
                f'pin it in pyproject.toml: {name} = {{index = "NAME"}} under [tool.uv.sources], '
                "with a [[tool.uv.index]] of that name",
                f"or search that index first, with --extra-index-url {shown}",
            ],
        )


def _is_settled(name: str, settings: IndexSettings) -> bool:
    """Return whether the user has pinned a package to an index, or turned its sources off."""
    # A pin of torch to a folder of PyTorch's index has become an exclusion from that folder.
    is_hosts = name in with_variants() and any(name in each.excluded for each in settings.indexes)
    is_off = not settings.no_sources.isdisjoint((name, EVERY_PACKAGE))
    return is_hosts or is_off or any(index.pins(name) for index in settings.indexes)


def _bare(url: str) -> str:
    return without_credentials(url).partition("?")[0].rstrip("/")
