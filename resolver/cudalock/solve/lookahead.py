"""Fetching in the background what the search will probably ask for. It changes no answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Protocol

from packaging.requirements import Requirement as Declared

from cudalock.model.causes import Verdict
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import is_foreign, key_name
from cudalock.model.metadata import Metadata
from cudalock.solve.need import Need
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.declarations import Declarations
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release, within
from cudalock.solve.offers.timeline import Timeline

_LONGEST = 16
_LONGEST_OF_A_LONG_WALK = 64


class _Catalog(Protocol):
    roots: list[Need]
    earlier: Earlier
    builds: Builds
    timeline: Timeline

    def is_provided(self, name: str) -> bool: ...
    def project(self, name: str) -> Sequence[Offer] | None: ...
    def releases(self, name: str) -> Sequence[Offer]: ...
    def verdict(self, release: Release) -> Verdict: ...
    def metadata(self, release: Release) -> Metadata: ...


class Lookahead:
    def __init__(
        self,
        catalog: _Catalog,
        speculate: Callable[[Callable[[], object]], None],
        declarations: Declarations,
        stand_ins: Mapping[str, str],
    ) -> None:
        self._catalog = catalog
        self._speculate = speculate
        self._declarations = declarations
        self._stand_ins = stand_ins
        self._tried: Counter[str] = Counter()
        self._asked: set[Release] = set()
        self._anticipated: set[tuple[str, ...]] = set()

    def anticipate(self, requirements: Iterable[Declared]) -> None:
        """The metadata of each one's likeliest release, and so on down."""
        for declared in requirements:
            name = self._stand_ins.get(key_name(declared.name), key_name(declared.name))
            identity = (name, str(declared.specifier), *sorted(declared.extras))
            is_elsewhere = declared.url or is_foreign(name) or self._catalog.is_provided(name)
            if not is_elsewhere and identity not in self._anticipated:
                self._anticipated.add(identity)
                self._speculate(partial(self._likeliest, name, declared))

    def older_than(self, release: Release) -> None:
        """A search that is walking down a project's releases will probably go on."""
        tried = self._tried[release.name]
        count = max(min(tried * 2, _LONGEST), min(tried // 2, _LONGEST_OF_A_LONG_WALK))
        self._tried[release.name] += 1
        releases = self._catalog.releases(release.name)
        releases = (
            list(self._catalog.timeline.ordered(release.name, releases)) if count else [release]
        )
        older = (
            other
            for other in islice(releases, releases.index(release) + 1, None)
            if isinstance(other, Release)
            if other.version.local == release.version.local and not other.direct
            if other.is_wheel and not (other.verdict.causes or other.file.is_published)
        )
        for other in islice(older, count):
            if other not in self._asked:
                self._asked.add(other)
                self._speculate(partial(self._catalog.metadata, other))

    def _likeliest(self, name: str, declared: Declared) -> None:
        catalog = self._catalog
        roots = [root for root in catalog.roots if root.on.name == name]
        releases = catalog.project(name) or []
        locked = (release for release in releases if catalog.earlier.has(name, release.version))
        near = catalog.timeline.ordered(name, within(releases, declared.specifier))
        for release in chain(locked if name in catalog.earlier.versions else (), near):
            if release.version not in declared.specifier or release.version.is_prerelease:
                continue
            if not all(root.names(release) for root in roots) or release.verdict.causes:
                continue
            if not isinstance(release, Release) or release.file.is_published:
                continue
            if not (release.is_wheel and catalog.builds.is_known(release)):
                return  # Never build, or read a whole wheel, on a guess.
            if not catalog.verdict(release).causes:
                metadata = catalog.metadata(release)
                for extra in ("", *declared.extras):
                    self.anticipate(self._declarations.active(metadata, extra))
                return
