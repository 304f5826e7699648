"""The releases on offer and what they declare, as the target host sees them."""

import math
import re
import time
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, partial
from itertools import chain, filterfalse, groupby
from typing import NamedTuple, Protocol

from packaging.requirements import Requirement as Declared
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.facts.flavours import flavours
from cudalock.facts.frameworks import leaders
from cudalock.facts.freezes import Kind, detail_of, with_post_releases
from cudalock.facts.modules import is_well_known
from cudalock.facts.publishers import publishers
from cudalock.facts.torch import family, on_index
from cudalock.host.platforms import Interpreter
from cudalock.model.causes import Cause, Verdict, Why
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.metadata import BadMetadata, Metadata
from cudalock.model.problems.releases import OtherPython, OverCondas, UnusableMetadata
from cudalock.model.request import Cutoffs, Request
from cudalock.net.cache import Once
from cudalock.net.simple import DistFile, version_text
from cudalock.solve.lookahead import Lookahead
from cudalock.solve.need import NOTHING, Candidate, Key, Need, unusable
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.declarations import MARKER_ERRORS, Declarations
from cudalock.solve.offers.gpu import GpuConstraints
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.provided import BARE_LIBTORCH, Provided
from cudalock.solve.offers.recorded import Recorded
from cudalock.solve.offers.releases import (
    FilePolicy,
    Release,
    distance_from,
    group_releases,
    within,
)
from cudalock.solve.offers.repository_sources import RepositorySources
from cudalock.solve.offers.timeline import Timeline
from cudalock.solve.solution import SearchLimit, Solution
from cudalock.solve.wrappers.libtorch import Libtorches
from cudalock.solve.wrappers.releases import Wrappers
from cudalock.solve.wrappers.tables import WrapperTables
from cudalock.sources.source import Source
from cudalock.sources.wheels.readings import Readings

_GPU_LABEL = re.compile(r"cpu|cu(da)?\d")


def _has_builds(name: str) -> bool:
    """Return whether PyTorch's index or its publisher adds builds to those of its index."""
    return name in family() or name in on_index() or name in publishers()


class Picks(NamedTuple):
    """The GPU flavours that one attempt is made with."""

    stand_ins: tuple[tuple[str, str], ...] = ()
    """Pairs of a package, and another that meets every requirement on it."""
    implied: tuple[Declared, ...] = ()
    """What a first solution showed to be needed as well."""


_NO_PICKS = Picks()


class CondaSide(Protocol):
    """What a conda solution gives the wheels that are installed on top of it."""

    @property
    def names(self) -> Collection[str]:
        """The projects that conda installs. No wheel may be installed under these names."""

    def releases(self, name: str) -> list[Provided]:
        """Returns conda's own choice, and then the others, newest first."""

    def clashes(self, release: Provided) -> list[Need]:
        """Returns the needs that keep out what conda cannot install together with a release."""

    def has_library(self, soname: str) -> bool: ...
    def has_file(self, pattern: str) -> bool: ...


class Catalog:
    """It answers questions. What a search learns is in its `Universe`."""

    def __init__(
        self,
        request: Request,
        host: Host,
        repository: Source,
        deadline: float = math.inf,
        base: CondaSide | None = None,
        picks: Picks = _NO_PICKS,
    ) -> None:
        """Past `deadline`, on the monotonic clock, any search raises `SearchLimit`."""
        self.request, self.earlier, self.host, self.base = request, request.earlier, host, base
        self.picks, self._deadline = picks, deadline
        self._provided = frozenset(base.names if base else ())
        self.provided_libtorch = next(filter(self.is_provided, (TORCH, BARE_LIBTORCH)), "")
        """The name under which conda has one, if it does."""
        self.tied_to_conda = list(filter(self.is_provided, (*leaders(), "numpy")))
        """A wheel may be tied to these without depending on them."""
        self.near = {key_name(each.name): each.specifier for each in request.variation.near}
        self._distance = cache(lambda n: cache(distance_from(self.near[n], self.releases(n))))
        self._repository = repository
        self.interpreter = Interpreter(host, any_version=request.variation.any_python)
        self._declarations = Declarations(request, self.interpreter)
        self.readings = Readings(repository)
        self.builds = Builds(host, self.readings)
        self.gpu = GpuConstraints(request, host, self.builds)
        libtorches = Libtorches(
            request,
            host,
            self.builds,
            self.gpu,
            self.project,
            lambda: repository.closed(),
            self.provided_libtorch,
            WrapperTables(request, lambda ecosystem: repository.newer_wrappers(ecosystem)),
        )
        self.wrappers = Wrappers(request, host, self.gpu, libtorches)
        self.policy = FilePolicy(host, self.interpreter, request)
        self._projects: Once[list[Release] | None] = Once()
        self.timeline = Timeline(request, self.releases)
        self.implied: dict[str, Cause] = {}
        """What the project needs and does not declare, with the reason for each."""
        self._by_url: dict[str, Offer] = {}
        self._declared: dict[Candidate, list[Need]] = {}
        self._named_by: dict[Hashable, Set[Offer]] = {}
        self._stand_ins = {k: v for k, v in picks.stand_ins if not self.is_provided(k)}
        self._let_stand_in(seen.package for seen in request.observed if not seen.versions)
        self._lookahead = Lookahead(self, repository.speculate, self._declarations, self._stand_ins)
        self.stood_in: dict[str, str] = {}
        """The stand-ins that some requirement has been turned to."""
        wanted = self._declarations.applying(request.requirements)
        limits = self._declarations.applying(request.constraints)
        names = {key_name(each.name) for each in wanted}
        # `pip freeze` lists both twins, and only the version of the one that stays counts.
        wanted = [
            Declared(each.name) if self._stand_ins.get(key_name(each.name)) in names else each
            for each in wanted
        ]
        # A constraint's URL says where a package is, unless a requirement does.
        own = {key_name(each.name) for each in wanted if each.url}
        limits = [each for each in limits if not (each.url and key_name(each.name) in own)]
        # What takes a fetch or a build waits until it is needed: a workspace may have a hundred.
        later = [each for each in limits if each.url and ".whl" not in each.url]
        self._placed = {key_name(each.name): each.url for each in reversed(later)}
        self.roots = [part for declared in wanted for part in self._split(declared, None)]
        self.requested = dict.fromkeys(root.on.name for root in self.roots).keys()
        self.roots += (part for each in picks.implied for part in self._split(each, None))
        missed = (seen.package for seen in request.observed if seen.is_alone and not seen.versions)
        added = (*self.tied_to_conda, *filter(self.may_add, missed))
        self.roots += (Need(Key(name), why=Why.ASKED) for name in added)
        # A file that the user names replaces the index for that project.
        self.roots += (self._limit(each) for each in limits if each not in later)
        self._overridden = {*self._placed, *(root.on.name for root in self.roots if root.only)}
        placed = self._overridden | {canonicalize_name(each.package) for each in request.conda}
        self._sources = RepositorySources(repository, self.interpreter, placed)
        self.roots += self._placed_by_repositories()
        self._overridden |= {root.on.name for root in self.roots if root.only}
        self._lookahead.anticipate([*wanted, *picks.implied])

    def _placed_by_repositories(self) -> list[Need]:
        """Return as limits the URLs that the requested repositories give, and so on down.

        Every solution has those, so they also meet a requirement that has only the name.
        """
        pending, seen = [root for root in self.roots if root.brings_in], set[Candidate]()
        for need in pending:
            if not isinstance(release := need.only, Release) or release.file.revision is None:
                continue
            if (candidate := Candidate(release, need.on.extra)) not in seen:
                seen.add(candidate)
                pending += self._read_dependencies(candidate)
        return [replace(need, brings_in=False) for need in pending if need.by and need.only]

    def _limit(self, constraint: Declared) -> Need:
        """`pip freeze` gives the build that suited another host, such as `torch==2.1.0+cu121`."""
        limit = replace(self._split(constraint, None)[0], why=Why.CONSTRAINED, brings_in=False)
        public, _, label = str(limit.specifier).partition("+")
        if _GPU_LABEL.search(label) and limit.is_exact and len(limit.specifier) == 1:
            files = self._repository.files(limit.on.name) or ()
            if not any(f"{public.lstrip('=')}+{label}-" in file.name for file in files):
                return replace(limit, specifier=SpecifierSet(f"=={public.lstrip('=')}"))
        return limit

    def headline(self, solution: Solution) -> list[str]:
        """Returns the packages that were asked for, and the leaders however they came."""
        has_libtorch = Key(LIBTORCH) in solution.pins
        leading = (LIBTORCH if name == TORCH and has_libtorch else name for name in leaders())
        names = [*self.requested, *filterfalse(self.is_provided, leading)]
        return [name for name in dict.fromkeys(names) if Key(name) in solution.pins]

    def is_provided(self, name: str) -> bool:
        """Returns whether conda installs the project, so that no index is asked."""
        return name in self._provided

    def ported(self, name: str) -> str:
        """Returns the name under which a package has wheels for this host, as a rule its own."""
        port = self.host.platform.startswith("windows") and detail_of(name, Kind.WINDOWS)
        if not port or self.is_provided(name):
            return name
        files = self._repository.files(name) or ()
        is_own = (f.is_wheel and self.interpreter.is_for_platform(f.name) for f in files)
        return name if any(is_own) else port

    def may_add(self, name: str, importer: Release | None = None) -> bool:
        """Return whether a package that nothing requires may be added for an importer's sake.

        The importer's word holds only on its own index, since on any other the name may be a
        stranger's. The data's word for a well-known package holds everywhere.
        """
        if self._declarations.is_excluded(name, importer):
            return False
        if not importer or is_well_known(name):
            return True
        kin = self.with_files(importer.name) if _has_builds(importer.name) else [importer]
        own = {None, *(each.sample.index for each in kin)}  # None is for the user's own files.
        is_own = (each.sample.index in own for each in self.with_files(name))
        return any(is_own) if _has_builds(name) else all(is_own)

    def conda_has(self, pattern: str) -> bool:
        """Returns whether conda installs a file whose path matches."""
        return bool(self.base and self.base.has_file(pattern))

    @property
    def is_of_a_day(self) -> bool:
        """Whether time can vouch for releases: there is a day, and the Python was out by then."""
        moment = None if self.request.variation.doubts_day else self.request.moment
        return bool(moment and self.host.python.released <= moment)

    def imply(self, name: str, reason: Cause) -> None:
        """Adds a root, which the searches that start after this must meet."""
        self.implied[name] = reason
        self._let_stand_in([name])
        self.roots += self.as_roots(name)
        self._lookahead.anticipate([Declared(name)])

    def _let_stand_in(self, added: Iterable[str]) -> None:
        """A headless OpenCV that was added for an import also serves those that require OpenCV.

        Otherwise the search would flee the two's clash, to a release of mmengine that has neither.
        """
        names, asked = set(added), {key_name(each.name) for each in self.request.requirements}
        for each in (f for f in flavours() if f.is_headless and f.gpu.name in names):
            if each.package not in asked and not self.is_provided(each.package):
                self._stand_ins[each.package] = each.gpu.name

    def as_roots(self, text: str) -> list[Need]:
        return self._split(Declared(text), None)

    def project(self, name: str) -> Sequence[Offer] | None:
        """Returns a project's releases, newest first, or None if no index has heard of it."""

        def load() -> list[Release] | None:
            files = self._repository.files(name)
            return None if files is None else group_releases(name, files, self.policy)

        if self.base and self.is_provided(name):
            return list(self.base.releases(name))
        if is_foreign(name):
            return self.wrappers.releases(name)
        if name in self._overridden or name == NOTHING.name:
            return []
        return self._projects.get(name, load)

    def releases(self, name: str) -> Sequence[Offer]:
        direct = [release for release in self._by_url.values() if release.name == name]
        listed = self.project(name) or []
        return [*direct, *listed] if direct else listed

    def with_files(self, name: str) -> list[Release]:
        """Returns a project's releases that are not `Recorded`."""
        return [each for each in self.releases(name) if isinstance(each, Release)]

    def cutoff_hiding(self, name: str, needs: Sequence[Need]) -> str:
        """Returns the words for a cutoff that hides a release which the needs name, if one does."""
        cutoffs = self.request.cutoffs
        if cutoffs == Cutoffs() or self.is_provided(name):
            return ""
        request = replace(self.request, cutoffs=Cutoffs())
        whole = Catalog(request, self.host, self._repository, self._deadline, self.base, self.picks)
        seen = {release.version for release in self.releases(name)}
        if not (
            hidden := next((r for r in whole.named(name, needs) if r.version not in seen), None)
        ):
            return ""
        return (
            cutoffs.label(name, hidden.file.index)
            if isinstance(hidden, Release)
            else cutoffs.label()
        )

    def named_by(self, need: Need) -> Set[Offer]:
        """Returns the releases that a need names, in the order of `releases`."""
        # Backtracking asks this again and again of projects with thousands of releases.
        releases = self.releases(need.on.name)
        key = (
            need.on.name,
            need.specifier,
            need.only,
            len(releases),
            need.either,
        )
        if key not in self._named_by:
            near = within(releases, need.specifier)
            self._named_by[key] = dict.fromkeys(filter(need.names, near)).keys()
        return self._named_by[key]

    def verdict(self, release: Offer) -> Verdict:
        if isinstance(release, Provided):
            return release.verdict
        if release.direct and self.is_provided(release.name):
            return Verdict((release.has(OverCondas()),))
        return release.verdict | self.gpu.verdict(release)

    def named(self, name: str, needs: Sequence[Need]) -> Iterator[Offer]:
        """Yields the releases that every need names, in the order of `releases`."""
        sets = sorted((self.named_by(each) for each in needs if each.narrows), key=len)
        named = iter(sets[0] if sets else self.releases(name))
        for others in sets[1:]:
            named = filter(others.__contains__, named)
        return named

    def preferred(self, name: str, needs: Sequence[Need]) -> Iterator[Offer]:
        named = iter(self.timeline.ordered(name, self.named(name, needs)))
        if name in self.near:
            # A pin that must move goes to its series' latest patch, whatever the day.
            distance = self._distance(name)
            others = (each for each in self.named(name, needs) if distance(each)[0])
            named = chain((r for r in named if not distance(r)[0]), sorted(others, key=distance))
        if name in self.earlier.versions and not self.is_provided(name):
            has = partial(self.earlier.has, name)
            ordered = sorted(named, key=lambda release: not has(release.version))
            kept = [release for release in ordered if has(release.version)]
            return chain(self._best_first(name, kept), self._best_first(name, ordered[len(kept) :]))
        return self._best_first(name, named)

    def _best_first(self, name: str, named: Iterable[Offer]) -> Iterator[Offer]:
        if not _has_builds(name) or self.is_provided(name):
            return iter(named)
        groups = groupby(named, key=lambda release: release.version.public)
        return (release for _, group in groups for release in self.gpu.best_first(list(group)))

    def metadata(self, release: Offer) -> Metadata:
        if isinstance(release, Provided):
            return release.metadata()
        assert isinstance(release, Release)
        stated = self._declarations.stated(release.name, release.version)
        is_spared = self.request.variation.is_sketch and release.must_compile
        file = release.sample if is_spared else release.file
        file = replace(file, stated=stated) if stated else file
        return self._repository.metadata(file, self.host.python, self.request.moment)

    def sampled_metadata(self, release: Release) -> Metadata | None:
        """Returns the metadata of a wheel for any host, or None if the release has no wheel."""
        return self.metadata_of(release.sample) if release.sample.is_wheel else None

    def metadata_of(self, wheel: DistFile) -> Metadata:
        return self._repository.metadata(wheel, self.host.python)

    def bound(self, release: Offer, name: str, extras: Sequence[str]) -> SpecifierSet:
        return self._declarations.bound(self.metadata(release), name, extras)

    def dependencies(self, candidate: Candidate) -> Sequence[Need]:
        """Returns the needs that a candidate declares. Raises `SearchLimit`."""
        if time.monotonic() > self._deadline:
            raise SearchLimit("the search ran out of time")
        release, extra = candidate
        if candidate not in self._declared:
            if self.base and isinstance(release, Provided) and not extra:
                needs = self.base.clashes(release)
            elif isinstance(release, Recorded) and not extra:
                needs = list(self.wrappers.dependencies(release))
            else:
                if isinstance(release, Release):
                    self._lookahead.older_than(release)
                needs = self._read_dependencies(candidate)
            self._declared[candidate] = needs
        return self._declared[candidate]

    def _read_dependencies(self, candidate: Candidate) -> list[Need]:
        release = candidate.release
        try:
            metadata = self.metadata(release)
            is_own = (metadata.name, metadata.version.public) == (
                release.name,
                release.version.public,
            )
            if not is_own and not isinstance(release, Provided):
                raise BadMetadata(f"its metadata says it is {metadata.name} {metadata.version}")
            sourced = partial(self._sources.sourced, *candidate)
            declared = self._declarations.active(metadata, candidate.extra, sourced)
        except (BadMetadata, *MARKER_ERRORS) as error:
            return [unusable(release, release.has(UnusableMetadata(str(error))))]
        if not self.interpreter.satisfies(metadata.requires_python):
            problem = OtherPython(self.host.python, str(metadata.requires_python))
            return [unusable(release, release.has(problem))]
        self._lookahead.anticipate(declared)
        return [part for each in declared for part in self._split(each, *candidate)]

    def _split(self, declared: Declared, parent: Offer | None, through: str = "") -> list[Need]:
        name = key_name(declared.name)
        if name in self._stand_ins and not declared.url:
            name = self.stood_in.setdefault(name, self._stand_ins[name])
        url = self._placed.get(name, declared.url)
        specifier = declared.specifier
        if parent and not url and (real := self._meant_by(name)):
            name, specifier = real, SpecifierSet()
        if not url and (port := self.ported(name)) != name:
            name, specifier = port, with_post_releases(specifier)
        only = self._direct_release(name, url) if url else None
        extras = sorted({"", *map(canonicalize_name, declared.extras)})
        why = Why.DECLARED if parent else Why.ASKED
        return [
            Need(Key(name, extra), parent, why, specifier, only=only, through=through)
            for extra in extras
        ]

    def _meant_by(self, name: str) -> str | None:
        """Returns what was meant by a dependency on a stub, such as sklearn or pytorch."""
        real = detail_of(name, Kind.PLACEHOLDER) or detail_of(name, Kind.RENAMED)
        files = self._repository.files(name) if real and not self.is_provided(name) else ()
        return real if files and not any(each.is_wheel for each in files) else None

    def _direct_release(self, name: str, url: str) -> Offer:
        day_end = None if name in self.earlier.upgraded else self.request.moment
        file = self._repository.direct_file(url, self.earlier.commits, day_end)
        if file.url not in self._by_url:
            version = self._direct_version(name, file)
            self._by_url[file.url] = Release(
                name, version, lambda: [file], self.policy, direct=True
            )
        if self._by_url[file.url].name != name:
            raise BadInput(f"{file.url} is asked for under two names")
        return self._by_url[file.url]

    def _direct_version(self, name: str, file: DistFile) -> Version:
        try:
            if file.is_wheel:
                return Version(version_text(file, name) or "")
            if not (file.is_folder or self.policy.request.files.may_build(name)):
                raise BadInput(f"{file.url} is not a wheel, and --no-build was given")
            stated = self._declarations.stated_version(name)
            return (
                stated
                or self._repository.metadata(file, self.host.python, self.request.moment).version
            )
        except InvalidVersion as error:
            raise BadInput(f"{file.name} is not the name of a wheel of {name}") from error
        except BadMetadata as error:
            raise BadInput(f"cannot use {file.url}: {error}") from error
