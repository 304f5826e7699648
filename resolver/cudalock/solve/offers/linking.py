"""Whether a release that has been read can be loaded beside a given torch."""

import re
from collections.abc import Callable
from datetime import timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts import nvidia, torch
from cudalock.model import names, sonames, symbols
from cudalock.model.causes import Finding, Problem
from cudalock.model.problems.pairs import LacksSymbols, LacksTorchName, LinksCuda, OtherStrings
from cudalock.model.problems.releases import InOptionalCode
from cudalock.model.ranges import version_ranges
from cudalock.solve.offers.builds import Builds
from cudalock.solve.offers.footprint import Footprint, Part
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import Release

# With fewer, a library barely touches torch's C++ classes.
_MANY_CXX_SYMBOLS = 20
# An extension for a new torch may be uploaded just before it.
_HEAD_START = timedelta(days=4)


class Linking:
    """A release's links to torch. Each check takes a torch, and returns a finding or None."""

    def __init__(self, release: Release, footprint: Footprint, builds: Builds) -> None:
        self._release = release
        self._footprint = footprint
        self._builds = builds
        required = [part for part in footprint.required if part.links_torch]
        self.is_hard = bool(required)
        self.parts = required or [part for part in footprint.back_ends if part.torch_symbols]
        """The required parts that link torch, or with none the back ends that do."""

    def cuda_libraries(self, framework: Offer) -> Finding | None:
        part = self._failing(_cuda_sonames) if self.is_hard else None
        if not (part and self._is_for_cpu(framework)):
            return None
        return self._finding(LinksCuda(_cuda_sonames(part)[0], str(framework)), part)

    def symbols(self, framework: Offer) -> Finding | None:
        if not (part := self._failing(lambda part: self._missing(part, framework))):
            return None
        lacked = self._missing(part, framework)
        linkable = self._linkable(part)
        if self._has_other_strings(part, framework):
            # If the string ABI is all that is wrong, the nearest release with its own has the rest.
            alike = [
                version
                for version, build in torch.pypi_builds().items()
                if build.cxx11 == symbols.string_abi(part.torch_symbols)
            ]
            older = [version for version in alike if version <= framework.version]
            if (max(older) if older else min(alike, default=None)) in linkable:
                return None
        fits = version_ranges(set(linkable), torch.exports().releases) if linkable else ""
        finding = self._finding(LacksSymbols(fits, tuple(lacked), str(framework)), part)
        # A variant's list is that of PyPI's build, so it may be this variant's own extension.
        is_proved = bool(linkable) or not self._builds.borrows_exports(framework)
        return finding._replace(hard=finding.hard and is_proved)

    def strings(self, framework: Offer) -> Finding | None:
        if not (part := self._failing(lambda part: self._has_other_strings(part, framework))):
            return None
        own = bool(symbols.string_abi(part.torch_symbols))
        return self._finding(OtherStrings(own, str(framework)), part)

    def python_names(self, framework: Offer) -> Finding | None:
        if (entries := self._builds.python_names(framework)) is None:
            return None
        table = torch.python_names()
        contents = self._footprint.contents
        absent = [
            (absence._replace(hard=absence.hard and name in contents.torch_names), path)
            for name, path in {**contents.likely_torch_names, **contents.torch_names}.items()
            if (absence := names.absence(name, entries, table))
            # A native name that has dropped off the list is seldom gone.
            if absence.hard or min(table.having([absence.entry])) > framework.version
        ]
        if not absent:
            return None
        absence, path = max(absent, key=lambda pair: pair[0].hard)
        having = set(table.having([absence.entry]))
        fits = version_ranges(having, table.releases) if having else ""
        problem = LacksTorchName(absence.name, fits, str(framework))
        return Finding(self._release.has(problem, self._footprint.source([path])), absence.hard)

    def built_for(self, declared: SpecifierSet) -> SpecifierSet | None:
        """Returns the torch that a wheel with no stable ABI was most likely built against.

        Another may have all of its symbols and still lay its data out differently.
        """
        parts = (*self._footprint.required, *self._footprint.back_ends)
        wanted = {name for part in parts for name in self._wanted(part, with_sonames=False)}
        if sum(name.startswith("_Z") for name in wanted) < _MANY_CXX_SYMBOLS:
            return None
        linkable = list(declared.filter(torch.exports().having(wanted)))
        if uploaded := self._release.file.uploaded:
            latest = uploaded.date() + _HEAD_START
            builds = torch.pypi_builds()
            linkable = [v for v in linkable if (builds[v].published or latest) < latest][-1:]
        if not linkable:
            return None
        first, last = linkable[0], linkable[-1]
        # It may be for a torch that is newer than the data.
        if last.release[:2] == max(torch.pypi_builds()).release[:2]:
            return SpecifierSet(f">={first.major}.{first.minor}")
        if first.release[:2] == last.release[:2]:
            return SpecifierSet(f"=={last.major}.{last.minor}.*")
        return SpecifierSet(f">={first.major}.{first.minor},<{last.major}.{last.minor + 1}")

    def _failing(self, fails: Callable[[Part], object]) -> Part | None:
        """Returns a part that fails.

        Back ends whose names differ only in numbers are alternatives.
        """
        groups: dict[str, list[Part]] = {}
        for part in self.parts:
            name = part.path if self.is_hard else re.sub(r"[\d.]+", "", part.path)
            groups.setdefault(name, []).append(part)
        return next((group[-1] for group in groups.values() if all(map(fails, group))), None)

    def _is_for_cpu(self, framework: Offer) -> bool:
        stamp = self._builds.stamp(framework)
        return stamp is not None and stamp.cuda is None

    def _missing(self, part: Part, framework: Offer) -> list[str]:
        if self._is_for_cpu(framework) and _cuda_sonames(part):
            return []
        if (exports := self._builds.exports(framework)) is None:
            return []
        borrowed = self._builds.borrows_exports(framework)
        sibling = torch.pypi_builds().get(Version(framework.version.public))
        build = self._builds.build(framework)
        comparable = not borrowed or (sibling and build and sibling.cxx11 == build.cxx11)
        return [
            name
            # Variants cut libtorch_cuda into different pieces.
            for name in self._wanted(part, with_sonames=not borrowed)
            if name not in exports
            if comparable or symbols.takes_cxx11_strings(name) is None
        ]

    def _wanted(self, part: Part, *, with_sonames: bool) -> list[str]:
        wanted = part.torch_symbols
        # Another package's library may define names in torch's namespaces.
        if not all(map(nvidia.providers_of, part.foreign)):
            wanted = [name for name in wanted if name in torch.exports()]
        return [*wanted, *filter(sonames.is_torchs, part.outside if with_sonames else ())]

    def _linkable(self, part: Part) -> list[Version]:
        return torch.exports().having(self._wanted(part, with_sonames=False))

    def _has_other_strings(self, part: Part, framework: Offer) -> bool:
        own = symbols.string_abi(part.torch_symbols)
        build = self._builds.build(framework) if own is not None else None
        return build is not None and build.cxx11 is (not own)

    def _finding(self, problem: Problem, part: Part) -> Finding:
        problem = problem if self.is_hard else InOptionalCode(problem)
        cause = self._release.has(problem, self._footprint.source([part.path]))
        return Finding(cause, self.is_hard)


def _cuda_sonames(part: Part) -> list[str]:
    return [soname for soname in part.outside if sonames.is_torchs(soname) and "cuda" in soname]
