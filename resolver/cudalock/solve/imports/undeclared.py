"""What a release or a project needs of a package that it imports and does not require."""

from datetime import datetime, timedelta
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.facts.distributions import Distribution, distribution_of, well_known
from cudalock.facts.frameworks import rows
from cudalock.facts.unindexed import unindexed
from cudalock.model.ecosystems import TORCH
from cudalock.project.code.files import declared_words, is_setup_script
from cudalock.project.code.imported import ProjectCode, read_project
from cudalock.project.collected import SETUP_SCRIPT, Collected
from cudalock.project.finding import guides_in
from cudalock.project.formats.instructions import read_instructions
from cudalock.solve.catalog import Catalog
from cudalock.solve.imports.misses import Lack, MissFinder
from cudalock.solve.imports.reader import Reader, is_plain, is_readable
from cudalock.solve.offers.releases import Release

_NEIGHBOURS = 3
_MAX_TOLD = 12
_LONGEST_WAIT = timedelta(days=730)


class Undeclared:
    def __init__(self, catalog: Catalog, reader: Reader) -> None:
        self._catalog, self._reader = catalog, reader
        self.provider = cache(self._provider)

    def of_project(self, name: str) -> str:
        """Returns the package for a name that the project imports, or an empty string.

        It is well known, or else the project's instructions install it.
        """
        if usual := distribution_of(name):
            return self._confirmed(usual)
        top = name.partition(".")[0]
        return next(filter(None, (self._confirmed(Distribution(n, top)) for n in self._told)), "")

    def _confirmed(self, usual: Distribution) -> str:
        """No one's word is trusted alone: the release of the day must have the module."""
        reader, folder = self._reader, self._catalog.request.folder
        if not (folder and self._catalog.may_add(usual.package)) or usual.module in self._own:
            return ""
        plain = list(filter(is_plain, self._catalog.releases(usual.package)))
        release = reader.of_then(usual.package, self._catalog.request.moment)
        if plain and not release:  # Its authors may have taken it from a repository at first.
            release = plain[-1] if plain[-1].published else plain[0]
        is_there = release and usual.module in reader.code(release).modules
        return self._catalog.ported(usual.package) if is_there else ""

    def may_be_overlooked(self, name: str) -> bool:
        """Whether what only a project's lesser code imports is worth adding.

        A plain list is often incomplete. A package's, or an extra, leaves things out on purpose,
        and a tool of its developers' is not worth a framework's gigabytes.
        """
        request, top = self._catalog.request, name.partition(".")[0]
        if request.is_inferred or not request.folder:
            return request.is_inferred
        if request.project or is_setup_script(request.folder / SETUP_SCRIPT):
            return False
        usual, frameworks = distribution_of(name), {row["module"] for row in rows("imported")}
        words = {top.lower(), *([usual.package.replace("-", "_")] if usual else [])}
        return top not in frameworks and words.isdisjoint(declared_words(request.folder))

    def namesake(self, module: str, name: str) -> Release | None:
        """Returns the release of the named package, if it has all that is used of a module.

        Anybody can publish one, so it is only for the user to choose.
        """
        request, reader = self._catalog.request, self._reader
        if not (request.folder and self._catalog.may_add(name)):
            return None
        uses = [use for use in read_project(request.folder).uses if use.top == module]
        if name != canonicalize_name(module) and all(use.name == module for use in uses):
            return None  # As after a star import, nothing could tell it from any other.
        releases = list(filter(is_readable, self._catalog.releases(name)))
        release = reader.of_then(name, request.moment)
        if releases and not release:  # Its authors may have taken it from a repository at first.
            release = releases[-1 if request.moment else 0]
        if not release or _is_too_late(release, request.moment):
            return None
        code = reader.code(release)
        if module not in code.modules:  # An sdist has no compiled module yet.
            return release if any(Path(p).name == f"{module}.pyx" for p in code.files()) else None
        misses = filter(
            None, (MissFinder(self._catalog, reader).apparent(u, release) for u in uses)
        )
        lacked = (m.name.replace(".", "/") for m in misses if m.lack is Lack.NAME and not m.opaque)
        return release if all(f"{each}.pyx" in code.files() for each in lacked) else None

    @cached_property
    def _own(self) -> set[str]:
        """Each `read_project` lists the whole folder, to see whether it has changed."""
        folder = self._catalog.request.folder
        code = read_project(folder) if folder else ProjectCode()
        return {*code.copies, *code.bare}

    @cached_property
    def _told(self) -> list[str]:
        """The packages in the project's instructions whose modules the table does not know."""
        folder, found = self._catalog.request.folder, Collected()
        for path in guides_in(folder) if folder else ():
            read_instructions(path, found)
        own = {*well_known(), *(each.name for each in self._catalog.request.requirements)}
        names = (n for n in found.from_prose if n not in own and not unindexed(Requirement(n)))
        return list(islice(names, _MAX_TOLD))

    def _provider(self, importer: Release, module: str, *, is_lazy: bool) -> str:
        """Returns a package that had the module and that the importer's kin required, or "".

        A name alone is never enough, since anybody can publish a package of that name. Nor is an
        extra, for a module that is loaded lazily.
        """
        catalog, reader, moment = self._catalog, self._reader, importer.published
        is_vendored = any(
            each.endswith(f"vendor.{module}") for each in reader.code(importer).modules
        )
        if module == TORCH or is_vendored or catalog.is_provided(canonicalize_name(module)):
            return ""
        if (port := catalog.ported(module)) != module:  # Elsewhere torch brings it.
            return port
        below = list(filter(None, (reader.of_then(n, moment) for n in reader.required(importer))))
        naming = {each: set(reader.required(each)) for each in below}
        if not is_lazy:
            newer = (r for r in catalog.releases(importer.name) if r.version > importer.version)
            later = islice(filter(is_plain, reversed(list(newer))), _NEIGHBOURS)
            kin = (importer, *later, *below)
            naming |= {each: found.mentioned for each in kin if (found := reader.metadata(each))}
        word = canonicalize_name(module).strip("-")
        named = {name for names in naming.values() for name in names if word in name}
        for name in sorted(named, key=lambda n: (len(n), n)):
            vouching = (catalog.may_add(name, each) for each in naming if name in naming[each])
            if not (catalog.may_add(name, importer) and any(vouching)):
                continue
            # A folder alone may be a namespace that many share.
            if (release := reader.of_then(name, moment)) and module in reader.code(release).paths:
                return catalog.ported(name)
        return ""


def _is_too_late(release: Release, moment: datetime | None) -> bool:
    """A name that was first taken years after a project's day is somebody else's."""
    return bool(moment and release.published and release.published > moment + _LONGEST_WAIT)
