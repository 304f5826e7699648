"""A project's releases, each with the one file that suits the target best."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.facts.publishers import Label, label_of
from cudalock.facts.torch import family, unlabelled_variant
from cudalock.host.platforms import (
    ASSUMED_GLIBC,
    Interpreter,
    glibc_floor,
    macos_floor,
    macos_misfit,
)
from cudalock.model.causes import NO_FAULT, Cause, Code, Problem, Verdict
from cudalock.model.day import FAR_BACK
from cudalock.model.host import Host
from cudalock.model.metadata import python_specifier
from cudalock.model.problems import releases as problems
from cudalock.model.problems.host import TooOld
from cudalock.model.request import Request
from cudalock.model.wheel_names import wheel_name
from cudalock.net.simple import DistFile, upload_moment
from cudalock.solve.offers.offer import Offer
from cudalock.sources.index.listing import Group, Listing

_SMALL_SDIST_BYTES = 1 << 20


@dataclass(frozen=True)
class FilePolicy:
    host: Host
    interpreter: Interpreter
    request: Request

    def has_hash(self, name: str, version: Version, sha256: str | None) -> bool:
        """Returns whether a hash is among those given for the release. An unknown one may be."""
        return not sha256 or all(
            sha256 in hashes
            for requirement, hashes in self._hashes.get(name, ())
            if requirement.specifier.contains(version, prereleases=True)
        )

    @cached_property
    def _hashes(self) -> dict[str, list[tuple[Requirement, frozenset[str]]]]:
        found: dict[str, list[tuple[Requirement, frozenset[str]]]] = {}
        for entry in self.request.files.hashes:
            if not entry[0].marker or self.interpreter.evaluate(entry[0].marker, ""):
                found.setdefault(canonicalize_name(entry[0].name), []).append(entry)
        return found


class Release(Offer):
    """One version of a project. Judging its files waits until the search gets this far."""

    def __init__(
        self,
        name: str,
        version: Version,
        files: Callable[[], Iterable[DistFile]],
        policy: FilePolicy,
        *,
        direct: bool = False,
        siblings: Sequence["Release"] = (),
        folder: str = "",
        uploads: Sequence[str] = (),
        later: Callable[[], Iterable[DistFile]] = tuple,
    ) -> None:
        """`uploads` has the first upload time of each group of its files, where that is at hand.

        `later` lists the files that a cutoff leaves out.
        """
        super().__init__(name, version)
        self.direct = direct
        self.folder = folder
        self._list_files = files
        self._policy = policy
        self._siblings = siblings
        self._uploads = uploads
        self._later = later

    @cached_property
    def files(self) -> list[DistFile]:
        return list(self._list_files())

    @cached_property
    def file(self) -> DistFile:
        """The best file; where `verdict` has causes, the one that comes closest."""
        return min([*filter(self._fits, self.files)] or self.files, key=self._file_rank)

    @cached_property
    def sample(self) -> DistFile:
        """The file to read its Python from: a wheel if it has any, if only for another host."""
        wheels = (file for file in self.files if file.is_wheel)
        return (
            self.file if self.file.is_wheel else min(wheels, key=self._file_rank, default=self.file)
        )

    @cached_property
    def published(self) -> datetime | None:
        """The time of its first upload. Wheels may be added years later."""
        times = map(upload_moment, self._uploads or (f.upload_time or "" for f in self.files))
        return min(filter(None, times), default=None)

    @cached_property
    def label(self) -> Label | None:
        return label_of(self.name, self.version)

    @property
    def on_request(self) -> bool:
        return self.direct or self.file.yanked is not None

    @property
    def is_wheel(self) -> bool:
        return self.file.is_wheel

    @property
    def filename(self) -> str:
        return self.file.title

    @cached_property
    def verdict(self) -> Verdict:
        """What the index page alone shows."""
        if not self._fits(self.file):
            cause = self._misfit()
            return Verdict((replace(cause, problem=self._lack(cause.problem)),))
        file, policy = self.file, self._policy
        doubts: list[Problem] = []
        if file.yanked is not None:
            doubts.append(problems.Yanked(file.yanked))
        if file.is_fallback:
            doubts.append(problems.FromLaterIndex(file.index))
        requires_python = python_specifier(file.requires_python)
        if not policy.interpreter.surely_satisfies(requires_python):
            doubts.append(problems.NeedsPatchNumber(str(requires_python)))
        if self.must_compile:
            request = policy.request
            if request.variation.no_compile and not request.earlier.has(self.name, self.version):
                return Verdict((self.has(self._lack(problems.NoWheel(python=policy.host.python))),))
            doubts.append(self._lack(problems.MustCompile()))
        if not doubts:
            return NO_FAULT
        return Verdict(warnings=tuple(map(self.has, doubts)), last_resort=True)

    @cached_property
    def must_compile(self) -> bool:
        """Whether it has only an sdist here, of a project that publishes native wheels.

        Such a project is seldom easy to compile.
        """
        if self.file.is_wheel or not self._policy.request.files.takes_wheels(self.name):
            return False
        return any(
            (sibling.version >= self.version or sibling.label) and sibling.has_native_wheel
            for sibling in self._siblings
        )

    @property
    def is_small(self) -> bool:
        return self.file.size is not None and self.file.size < _SMALL_SDIST_BYTES

    @property
    def is_pure(self) -> bool:
        return self.file.name.endswith("-any.whl")

    @property
    def has_pure_wheel(self) -> bool:
        return any(file.name.endswith("-none-any.whl") for file in self.files)

    @cached_property
    def has_native_wheel(self) -> bool:
        interpreter = self._policy.interpreter
        return any(file.is_wheel and interpreter.is_for_platform(file.name) for file in self.files)

    def _lack(self, problem: Problem) -> Problem:
        """Returns the problem, naming the cutoff if that hides a wheel which would do."""
        file = next((each for each in self._later() if each.is_wheel and self._fits(each)), None)
        cutoffs = self._policy.request.cutoffs
        return problems.CutOff(problem, cutoffs.label(self.name, file.index)) if file else problem

    def _fits(self, file: DistFile) -> bool:
        return self._suits(file) and self._policy.has_hash(self.name, self.version, file.sha256)

    def _suits(self, file: DistFile) -> bool:
        policy, interpreter = self._policy, self._policy.interpreter
        if file.is_wheel:
            usable = interpreter.rank(file.name) is not None and (
                self.direct or policy.request.files.takes_wheels(self.name)
            )
        else:
            usable = file.is_folder or policy.request.files.may_build(self.name)
            usable &= self.direct or self.name not in family()
        return usable and interpreter.satisfies(python_specifier(file.requires_python))

    def _file_rank(self, file: DistFile) -> tuple[Any, ...]:
        interpreter = self._policy.interpreter
        if not self._fits(file):
            near = file.is_wheel and interpreter.is_for_platform(file.name)
            same_python = near and interpreter.is_for_python(file.name)
            return (
                2,
                not same_python,
                not near,
                glibc_floor(file.name) or macos_floor(file.name) or ASSUMED_GLIBC,
            )
        yanked = file.yanked is not None
        if not file.is_wheel:
            return (yanked, 1, not file.name.endswith(".tar.gz"), 0)
        build = wheel_name(file.name).build
        is_new = file.name not in self._policy.request.earlier.files
        return (yanked, 0, is_new, interpreter.rank(file.name), 1 if build is None else -build)

    def _misfit(self) -> Cause:
        host, interpreter, file = self._policy.host, self._policy.interpreter, self.file
        rules = self._policy.request.files
        if suiting := next(filter(self._suits, self.files), None):
            return self.has(problems.OtherHashes(suiting.name, suiting.sha256))
        if not rules.takes_wheels(self.name):
            return self.has(problems.NoSdist())
        requires_python = python_specifier(file.requires_python)
        if not interpreter.satisfies(requires_python):
            return self.has(problems.OtherPython(host.python, str(requires_python)))
        if not (file.is_wheel and interpreter.is_for_platform(file.name)):
            if rules.may_build(self.name) or all(other.is_wheel for other in self.files):
                is_pure = any(other.name.endswith("-any.whl") for other in self.files)
                return self.has(problems.NoWheel(host.platform, host.python if is_pure else None))
            return self.has(problems.SdistBarred(rules.no_build))
        if interpreter.is_for_python(file.name) and (newer := macos_misfit(file.name, host)):
            return self.inherits(newer)
        if (floor := glibc_floor(file.name)) and interpreter.is_for_python(file.name):
            own = host.glibc or ASSUMED_GLIBC
            problem = TooOld(Code.GLIBC_TOO_OLD, "glibc", str(floor), str(own), not host.glibc)
            return self.has(problem, f"declared: {self.filename}")
        minors = sorted(
            {
                int(match[1])
                for other in self.files
                if interpreter.is_for_platform(other.name)
                for tag in wheel_name(other.name).tags
                if (match := re.fullmatch(r"cp3(\d+)", tag.interpreter))
            }
        )
        offered = ", ".join(f"3.{minor}" for minor in minors)
        return self.has(problems.OtherPython(host.python, offered))


class _NewestFirst(list[Release]):
    """A list that can be searched by version."""


def within(releases: Sequence[Offer], specifier: SpecifierSet) -> Sequence[Offer]:
    """Returns the releases that match, and a few more.

    Checking each of thousands is most of a long search.
    """
    start, end = 0, len(releases)
    for clause in specifier if isinstance(releases, _NewestFirst) else ():
        if clause.operator in ("!=", "===") or "*" in clause.version:
            continue
        # Pre-, post- and local releases are next to their base, and each operator has its own
        # rules for them.
        side = partial(_side, _base(Version(clause.version)))
        if clause.operator in ("<", "<=", "=="):
            start = bisect_left(releases, 0, start, end, key=side)
        if clause.operator in (">", ">=", "==", "~="):
            end = bisect_left(releases, 1, start, end, key=side)
    return releases[start:end]


def _side(bound: Version, release: Offer) -> int:
    """Returns -1 above the bound, 0 at it, and 1 below."""
    own = _base(release.version)
    return (own < bound) - (own > bound)


@cache
def _base(version: Version) -> Version:
    return Version(version.base_version)


def group_releases(name: str, files: Iterable[DistFile], policy: FilePolicy) -> list[Release]:
    """Returns the releases, newest first, without files past the cutoff or with bad names."""
    request = policy.request
    by_version: dict[Version, list[tuple[Group, datetime | None]]] = {}
    for group in Listing.of(files, name).groups:
        # A group is of one index. Unpacking it to see which is slow, and seldom matters.
        cutoff = request.cutoffs.of(name, group.files()[0].index if request.cutoffs.own else None)
        with suppress(InvalidVersion):
            by_version.setdefault(Version(group.version), []).append((group, cutoff))

    def files_of(version: Version, *, are_later: bool = False) -> Iterator[DistFile]:
        for group, cutoff in by_version[version]:
            for file in group.files():
                if bool(cutoff and (at := file.uploaded) and at >= cutoff) == are_later:
                    yield file

    releases = _NewestFirst()
    has_folders = name in family() and policy.host.platform == "linux-aarch64"
    for version in sorted(by_version, reverse=True):
        groups = by_version[version]
        uploads = [g.first_upload for g, cutoff in groups if not cutoff or g.is_before(cutoff)]
        if not uploads:
            continue
        builds: dict[str, list[DistFile]] = {}
        for file in files_of(version) if has_folders else ():
            builds.setdefault(unlabelled_variant(name, file.url), []).append(file)
        files_here = partial(files_of, version)
        later = partial(files_of, version, are_later=True) if any(c for _, c in groups) else tuple
        releases += [
            Release(name, version, own.copy, policy, siblings=releases, folder=folder, later=later)
            for folder, own in sorted(builds.items())
        ] or [
            Release(
                name, version, files_here, policy, siblings=releases, uploads=uploads, later=later
            )
        ]
    return releases


def distance_from(
    specifier: SpecifierSet, releases: Sequence[Offer]
) -> Callable[[Offer], tuple[bool, int, int]]:
    """Returns a sort key: those that match, then by how many minor series lie between.

    Within another series it is level, so that a stable sort keeps the latest patch first.
    """
    bounds = {
        tuple(map(int, re.findall(r"\d+", re.sub(r"^\d+!|[+a-z].*", "", each.version))))
        for each in specifier
    }
    numbers = sorted(bounds | {release.version.release for release in releases})
    steps = {number: step for step, number in enumerate(numbers)}
    series = {each: step for step, each in enumerate(sorted({(*n, 0)[:2] for n in numbers}))}

    def distance(own: tuple[int, ...], bound: tuple[int, ...]) -> tuple[int, int]:
        apart = abs(series[(*own, 0)[:2]] - series[(*bound, 0)[:2]])
        return apart, 0 if apart else abs(steps[own] - steps[bound])

    def key(release: Offer) -> tuple[bool, int, int]:
        if specifier.contains(release.version, prereleases=True):
            return False, 0, 0
        return True, *min(distance(release.version.release, bound) for bound in bounds)

    return key


def is_outgrown(release: Offer, compiled: Offer) -> bool:
    """Whether a release is far older than one that must be compiled, and from before any had to be.

    Its one wheel fits every Python only since it names none, as gensim's of 2014 does.
    """
    if not (compiled.must_compile and release.published and compiled.published):
        return False
    is_pure = isinstance(release, Release) and not release.has_native_wheel
    return is_pure and compiled.published - release.published > FAR_BACK
