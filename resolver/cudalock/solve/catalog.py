"""The `Universe` of a real request: the indexes, seen from the target host."""

import math
import re
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

from packaging.requirements import Requirement as Declared
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput
from cudalock.facts.publishers import publishers
from cudalock.facts.torch import family
from cudalock.host.platforms import Interpreter
from cudalock.model.causes import Cause, Code, Verdict
from cudalock.model.ecosystems import is_foreign, key_name
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.builds import Builds
from cudalock.solve.complete import SearchLimit
from cudalock.solve.declarations import MARKER_ERRORS, Declarations
from cudalock.solve.evidence import Evidence
from cudalock.solve.gpu import GpuConstraints
from cudalock.solve.graph import Candidate, Key, Requirement, Solution
from cudalock.solve.libtorch import Libtorches
from cudalock.solve.lookahead import Lookahead
from cudalock.solve.provided import BARE_LIBTORCH, Base, Provided
from cudalock.solve.recorded import Recorded
from cudalock.solve.releases import FilePolicy, Release, distance_from, group_releases, within
from cudalock.solve.relevance import relevant
from cudalock.solve.supplies import Supplies
from cudalock.solve.ties import Ties
from cudalock.solve.undeclared import Undeclared
from cudalock.solve.wrappers import Wrappers
from cudalock.sources.cache import Once
from cudalock.sources.metadata import BadMetadata, Metadata
from cudalock.sources.readings import Readings
from cudalock.sources.simple import DistFile, version_text
from cudalock.sources.source import Source

_UNUSABLE = Key("<unusable>")
_GPU_LABEL = re.compile(r"cpu|cu(da)?\d")


class Catalog:
    def __init__(
        self,
        request: Request,
        host: Host,
        repository: Source,
        deadline: float = math.inf,
        base: Base | None = None,
    ) -> None:
        """Past `deadline`, on the monotonic clock, any search raises `SearchLimit`."""
        self._host = host
        self._deadline = deadline
        self._base = base
        self._provided = frozenset(base.names if base else ())
        self.provided_libtorch = next(
            (n for n in ("torch", BARE_LIBTORCH) if self.is_provided(n)), ""
        )
        """The name under which conda has one, if it does."""
        self.near = {key_name(each.name): each.specifier for each in request.near}
        self._repository = repository
        self.interpreter = Interpreter(host, any_version=request.any_python)
        self._declarations = Declarations(request, self.interpreter)
        self.readings = readings = Readings(repository)
        self.builds = Builds(host, readings)
        self.gpu = GpuConstraints(request, host, self.builds)
        self.evidence = Evidence(request, host, self.gpu, readings)
        self.undeclared = Undeclared(
            request,
            self.builds,
            self.gpu,
            self.evidence,
            lambda release, extras: self._declarations.torch_bound(self.metadata(release), extras),
        )
        self.ties = Ties(self.undeclared, request.allow)
        self.supplies = Supplies(
            request, host, self.builds, self.evidence, readings, self._can_meet, base
        )
        libtorches = Libtorches(
            request,
            host,
            self.builds,
            self.gpu,
            self.project,
            lambda: repository.closed(),
            self.provided_libtorch,
        )
        self.wrappers = Wrappers(request, host, self.gpu, libtorches)
        self.unlocked: set[Release] = set()
        self.policy = FilePolicy(host, self.interpreter, request)
        self.earlier, self.watched = request.earlier, request.watched
        self._request = request
        self._projects: Once[list[Release] | None] = Once()
        self._by_url: dict[str, Release] = {}
        self._declared: dict[Candidate, list[Requirement]] = {}
        self._named_by: dict[Hashable, Set[Release]] = {}
        self._stand_ins = {k: v for k, v in request.stand_ins if not self.is_provided(k)}
        self._lookahead = Lookahead(self, repository.speculate, self._declarations, self._stand_ins)
        self.stood_in: dict[str, str] = {}
        """The stand-ins that some requirement has been turned to."""
        self.added = [str(each) for each in request.implied]
        """The requirements that nobody typed."""
        self.shunned: dict[str, Cause] = {}
        """The packages that are kept out, since they would overwrite another's files."""
        self.remarks: list[Cause] = []
        """Warnings from the loops around the search."""
        wanted = self._declarations.applying(request.requirements)
        limits = self._declarations.applying(request.constraints)
        names = {key_name(each.name) for each in wanted}
        # `pip freeze` lists both twins, and only the version of the one that stays counts.
        wanted = [
            Declared(each.name) if self._stand_ins.get(key_name(each.name)) in names else each
            for each in wanted
        ]
        self.roots = [part for declared in wanted for part in self._split(declared, None)]
        self.requested = dict.fromkeys(root.key.name for root in self.roots).keys()
        self.roots += (part for each in request.implied for part in self._split(each, None))
        # A wheel may be tied to these without depending on them.
        self.roots += [
            Requirement(Key(name)) for name in ("torch", "numpy") if self.is_provided(name)
        ]
        # A constraint's URL says where a package is, unless a requirement does.
        placed = {key_name(each.name) for each in wanted if each.url}
        limits = [each for each in limits if not (each.url and key_name(each.name) in placed)]
        self.roots += (self._limit(each) for each in limits)
        self.roots += (self._held(name) for name in sorted(self.earlier.held))
        # A file that the user names replaces the index for that project.
        self._overridden = {root.key.name for root in self.roots if root.only}
        self._lookahead.anticipate([*wanted, *request.implied])

    def _limit(self, constraint: Declared) -> Requirement:
        """`pip freeze` gives the build that suited another host, such as `torch==2.1.0+cu121`."""
        limit = replace(self._split(constraint, None)[0], optional=True)
        public, _, label = str(limit.specifier).partition("+")
        if _GPU_LABEL.search(label) and limit.is_exact and len(limit.specifier) == 1:
            files = self._repository.files(limit.key.name) or ()
            if not any(f"{public.lstrip('=')}+{label}-" in file.name for file in files):
                return replace(limit, specifier=SpecifierSet(f"=={public.lstrip('=')}"))
        return limit

    def _held(self, name: str) -> Requirement:
        moved = Cause(Code.VERSION_CONFLICT, "is not the release that the lock has")

        def objection(release: Release) -> Cause | None:
            is_free = release.direct or isinstance(release, Provided)
            return None if is_free or self.earlier.has(name, release.version) else moved

        public = SpecifierSet(f"=={self.earlier.versions[name].public}")
        return Requirement(Key(name), specifier=public, condition=objection, optional=True)

    def is_provided(self, name: str) -> bool:
        """Whether conda installs it, so that no index is asked."""
        return name in self._provided

    def conda_has(self, pattern: str) -> bool:
        """Whether conda installs a file whose path matches."""
        return bool(self._base and self._base.has_file(pattern))

    def as_roots(self, text: str) -> list[Requirement]:
        return self._split(Declared(text), None)

    def project(self, name: str) -> list[Release] | None:
        """Its releases on the indexes, newest first, or None if no index has heard of it."""

        def load() -> list[Release] | None:
            files = self._repository.files(name)
            return None if files is None else group_releases(name, files, self.policy)

        if self._base and self.is_provided(name):
            return list(self._base.releases(name))
        if is_foreign(name):
            return self.wrappers.releases(name)
        if name in self._overridden or name == _UNUSABLE.name:
            return []
        return self._projects.get(name, load)

    def releases(self, name: str) -> Sequence[Release]:
        direct = [release for release in self._by_url.values() if release.name == name]
        listed = self.project(name) or []
        return [*direct, *listed] if direct else listed

    def named_by(self, requirement: Requirement) -> Set[Release]:
        """In the order of `releases`."""
        # Backtracking asks this again and again of projects with thousands of releases.
        releases = self.releases(requirement.key.name)
        key = (
            requirement.key.name,
            requirement.specifier,
            requirement.only,
            len(releases),
            requirement.either,
        )
        if key not in self._named_by:
            near = within(releases, requirement.specifier)
            self._named_by[key] = dict.fromkeys(filter(requirement.names, near)).keys()
        return self._named_by[key]

    def verdict(self, release: Release) -> Verdict:
        if isinstance(release, Provided):
            return release.verdict
        if release.direct and self.is_provided(release.name):
            problem = "is a file that would be installed over conda's package of it"
            return Verdict((release.cause(Code.FILE_CONFLICT, problem),))
        verdict = release.verdict | self.gpu.verdict(release) | self.evidence.verdict(release)
        return verdict | self.supplies.verdict(release)

    def relevant(self, solution: Solution) -> list[Release]:
        has_gpu = self.gpu.use_gpu and bool(self._host.gpus or self._host.driver)
        return relevant(solution, self.requested, self.metadata, has_gpu=has_gpu)

    def objections(self, release: Release, requirements: Sequence[Requirement]) -> list[Cause]:
        """Why a release that the requirements name is of no use to them."""
        causes = []
        for requirement in requirements:
            if cause := requirement.objection(release):
                if not self.builds.is_known(release):
                    return [cause]  # A second reason is not worth reading the wheel for.
                causes.append(cause)
        # A wheel's tag and its symbols may both show that glibc is too old.
        causes[:0] = self.verdict(release).causes
        return causes and list({(each.code, each.problem): each for each in causes}.values())

    def matches(
        self, key: Key, requirements: Sequence[Requirement], *, permissive: bool = False
    ) -> Iterator[Candidate]:
        wants_prerelease = self._request.prereleases or any(
            r.specifier.prereleases for r in requirements
        )
        prereleases, last_resorts = [], []
        for release in self._preferred(key.name, requirements):
            asked = release.on_request and any(r.unlocks(release) for r in requirements)
            if asked:
                self.unlocked.add(release)
            if release.verdict.causes:
                continue
            if release.on_request and not asked:
                if permissive and release in self.unlocked:
                    last_resorts.append(release)
            elif not self.earlier.any_variant and self.earlier.has(key.name, release.version):
                if not self.objections(release, requirements):
                    yield Candidate(release, key.extra)
            elif release.version.is_prerelease and not wants_prerelease:
                prereleases.append(release)
            elif release.verdict.last_resort:
                last_resorts.append(release)
            elif not self.objections(release, requirements):
                if self.verdict(release).last_resort:
                    last_resorts.append(release)
                else:
                    yield Candidate(release, key.extra)
        for release in (*last_resorts, *prereleases):
            if not self.objections(release, requirements):
                yield Candidate(release, key.extra)

    def named(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Release]:
        """The releases that every requirement names, in the order of `releases`."""
        sets = sorted((self.named_by(each) for each in requirements if each.narrows), key=len)
        named = iter(sets[0] if sets else self.releases(name))
        for others in sets[1:]:
            named = filter(others.__contains__, named)
        return named

    def _preferred(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Release]:
        named = self.named(name, requirements)
        if name in self.near:
            named = iter(sorted(named, key=distance_from(self.near[name], self.releases(name))))
        if name in self.earlier.versions and not self.is_provided(name):
            has = partial(self.earlier.has, name)
            ordered = sorted(named, key=lambda release: not has(release.version))
            kept = [release for release in ordered if has(release.version)]
            return chain(self._best_first(name, kept), self._best_first(name, ordered[len(kept) :]))
        return self._best_first(name, named)

    def _best_first(self, name: str, named: Iterable[Release]) -> Iterator[Release]:
        if not (name in family() or name in publishers()) or self.is_provided(name):
            return iter(named)
        groups = groupby(named, key=lambda release: release.version.public)
        return (release for _, group in groups for release in self.gpu.best_first(list(group)))

    def metadata(self, release: Release) -> Metadata:
        if isinstance(release, Provided):
            return release.metadata()
        return self._repository.metadata(release.file, self._host.python)

    def dependencies(self, candidate: Candidate) -> Iterator[Requirement]:
        if time.monotonic() > self._deadline:
            raise SearchLimit("the search ran out of time")
        release, extra = candidate
        if self._base and isinstance(release, Provided) and not extra:
            yield from self._base.clashes(release)
            return
        if isinstance(release, Recorded) and not extra:
            yield from self.wrappers.dependencies(release)
            return
        if extra:
            yield Requirement(Key(release.name), release, only=release)
        else:
            yield from self.ties.of_label(release)
        if candidate not in self._declared:
            self._lookahead.older_than(release)
            self._declared[candidate] = self._read_dependencies(candidate)
        yield from self._declared[candidate]
        if not extra and not any(need.unmet for need in self._declared[candidate]):
            yield from self.ties.requirements(release)
            yield from self.supplies.requirements(release)

    def _can_meet(self, requirement: Requirement) -> bool:
        return next(self.matches(requirement.key, [requirement]), None) is not None

    def _read_dependencies(self, candidate: Candidate) -> list[Requirement]:
        release = candidate.release
        try:
            metadata = self.metadata(release)
            is_own = (metadata.name, metadata.version.public) == (
                release.name,
                release.version.public,
            )
            if not is_own and not isinstance(release, Provided):
                raise BadMetadata(f"its metadata says it is {metadata.name} {metadata.version}")
            declared = self._declarations.active(metadata, candidate.extra)
        except (BadMetadata, *MARKER_ERRORS) as error:
            cause = release.cause(Code.BROKEN_RELEASE, f"is unusable: {error}")
            return [Requirement(_UNUSABLE, release, unmet=cause)]
        if not self.interpreter.satisfies(metadata.requires_python):
            cause = release.wrong_python(str(metadata.requires_python))
            return [Requirement(_UNUSABLE, release, unmet=cause)]
        self._lookahead.anticipate(declared)
        return [part for each in declared for part in self._split(each, release)]

    def _split(self, declared: Declared, parent: Release | None) -> list[Requirement]:
        name = key_name(declared.name)
        if name in self._stand_ins and not declared.url:
            name = self.stood_in.setdefault(name, self._stand_ins[name])
        only = self._direct_release(name, declared.url) if declared.url else None
        extras = sorted({"", *map(canonicalize_name, declared.extras)})
        return [Requirement(Key(name, extra), parent, declared.specifier, only) for extra in extras]

    def _direct_release(self, name: str, url: str) -> Release:
        file = self._repository.direct_file(url, self.earlier.commits)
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
            if not (file.is_folder or self.policy.may_build(name)):
                raise BadInput(f"{file.url} is not a wheel, and --no-build was given")
            return self._repository.metadata(file, self._host.python).version
        except InvalidVersion as error:
            raise BadInput(f"{file.name} is not the name of a wheel of {name}") from error
        except BadMetadata as error:
            raise BadInput(f"cannot use {file.url}: {error}") from error
