"""Where the sonames that required libraries need come from: the lock, the host or NVIDIA."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from cudalock.facts import nvidia
from cudalock.facts.nvidia import Provider
from cudalock.host import rules
from cudalock.model import sonames
from cudalock.model.causes import Cause, Finding
from cudalock.model.ecosystems import TORCH
from cudalock.model.problems.host import MissingLibrary
from cudalock.model.problems.pairs import LacksSoname
from cudalock.model.problems.releases import NoBackEnd
from cudalock.solve.catalog import Catalog
from cudalock.solve.evidence import Evidence
from cudalock.solve.need import Candidate, Key, Need
from cudalock.solve.offers.footprint import Footprint, Part
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.provided import Provided
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution

Verify = Callable[[Mapping[Key, Candidate], frozenset[Need]], Solution | None]


@dataclass(frozen=True)
class HasSoname:
    """The rule that a wheel of NVIDIA's which is added to a lock has the soname."""

    release: Offer
    provider: Provider

    def finding(self, offered: Offer) -> Finding | None:
        if offered.version in self.provider.releases:
            return None
        having = f"{self.provider.package}{self.provider.releases}"
        problem = LacksSoname(self.provider.soname, having, str(offered))
        return Finding(self.release.has(problem, f"read: {self.release.filename}"), hard=True)


def added_to(solution: Solution) -> dict[Need, HasSoname]:
    needs = (need for name in nvidia.provider_names() for need in solution.needs.get(Key(name), ()))
    return {need: need.rule for need in needs if isinstance(need.rule, HasSoname)}


class Supplies:
    """What a lock provides depends on all of it, so each question is about a solution."""

    def __init__(self, catalog: Catalog, evidence: Evidence) -> None:
        self._host = catalog.host
        self._builds = catalog.builds
        self._readings = catalog.readings
        self._base = catalog.base
        self._evidence = evidence

    def trimmed(self, solution: Solution, verify: Verify) -> Solution:
        """Returns the solution without wheels that were added for another, and are now spare."""
        if not (added := added_to(solution)) or not (
            bare := verify(solution.pins, frozenset(added))
        ):
            return solution
        spare = frozenset(
            need
            for need, rule in added.items()
            if rule.release in bare.releases.values() and self.is_in(rule.provider.soname, bare)
        )
        return (spare and verify(solution.pins, spare)) or solution

    def from_host(self, release: Offer, solution: Solution) -> tuple[str, ...]:
        """Returns the sonames that any host must have for the release to load."""
        footprint = self._evidence.footprints.get(release)
        lacking = self.unprovided(footprint, solution) if footprint else {}
        added = {r.provider.soname for r in added_to(solution).values() if r.release is release}
        return tuple(
            soname
            for soname, part in sorted(lacking.items())
            if part and self.is_certain(release, part, solution)
            if soname not in added
        )

    def warnings(self, solution: Solution) -> Iterator[Cause]:
        known = self._host.libraries or ()
        for name, offer in solution.releases.items():
            yield from rules.shadowed_links(name, offer.version, self._host)
        for release, footprint in self.read(solution):
            absent = {
                s: p for s, p in self.unprovided(footprint, solution).items() if s not in known
            }
            source = footprint.source(dict.fromkeys(part.path for part in absent.values() if part))
            yield from (release.has(p, source) for p in rules.needed_of_host([*absent], self._host))
            for rule in (each for each in added_to(solution).values() if each.release is release):
                if finding := rule.finding(solution.releases[rule.provider.package]):
                    yield finding.cause
            if not footprint.required:
                yield from self._stranded(release, footprint, solution)

    def _stranded(self, release: Offer, footprint: Footprint, solution: Solution) -> list[Cause]:
        """Returns a warning if each of a package's back ends needs what the host may lack."""
        known = self._host.libraries or ()
        lacks: dict[str, Part] = {}
        for part in footprint.back_ends:
            # Beside torch, a lack of NVIDIA's libraries is told as a second CUDA major.
            is_told = TORCH in solution.releases or not known
            wanted = (s for s in part.foreign if not (is_told and nvidia.providers_of(s)))
            absent = (s for s in wanted if s not in known and not self.is_in(s, solution))
            if not (soname := next(absent, None)):
                return []
            lacks[soname] = part
        if not lacks:
            return []
        *_, (last, part) = lacks.items()
        alike = sorted(each for each in lacks if each.split(".")[0] == last.split(".")[0])
        cure = rules.where_to_get(last, self._host)
        problem = MissingLibrary(" or ".join(alike), cure, bool(known), True)
        return [release.has(NoBackEnd(problem), footprint.source([part.path]))]

    def read(self, solution: Solution) -> list[tuple[Release, Footprint]]:
        footprints = self._evidence.footprints
        return [(r, footprints[r]) for r in solution.with_files.values() if r in footprints]

    def unprovided(self, footprint: Footprint, solution: Solution) -> dict[str, Part | None]:
        """Returns each soname that the lock lacks, with the part that links against it.

        That is None for one that is only opened by name.
        """
        wanted: dict[str, Part | None] = dict.fromkeys(footprint.opened)
        wanted |= {soname: part for part in footprint.required for soname in part.foreign}
        return {name: part for name, part in wanted.items() if not self.is_in(name, solution)}

    def is_in(self, soname: str, solution: Solution) -> bool:
        return bool(self.source(soname, solution)) or self.is_condas(soname)

    def is_condas(self, soname: str) -> bool:
        return bool(self._base and self._base.has_library(soname))

    def source(self, soname: str, solution: Solution) -> Offer | None:
        """Returns the release whose wheel has a soname, unless conda has it."""
        releases = solution.releases
        if self.is_condas(soname):
            return None
        for provider in nvidia.providers_of(soname).values():
            if (own := releases.get(provider.package)) and own.version in provider.releases:
                return own
        # torch first: it is the likeliest, and its list is usually shipped.
        for name in sorted(releases, key=lambda name: (name != TORCH, name)):
            release = releases[name]
            if name == TORCH and (exports := self._builds.own_exports(release)):
                if soname in exports:
                    return release
            elif footprint := self._evidence.footprints.get(release):
                if footprint.provides(soname):
                    return release
            elif isinstance(release, Release) and release.is_wheel:
                paths = self._readings.library_files(release.file)
                if any(soname in sonames.sonames_of(path) for path in paths):
                    return release
        return None

    def is_certain(self, release: Offer, part: Part, solution: Solution) -> bool:
        """Returns whether nothing unseen, a folder on the host or an unbuilt package, can help."""
        dependencies = (solution.releases[name] for name in solution.dependency_names[release.name])
        return all(d.is_wheel or isinstance(d, Provided) for d in dependencies) and not any(
            path.startswith("/") for library in part.libraries for path in library.run_paths
        )

    def lack(self, release: Offer, soname: str, source: str) -> Cause:
        return release.has(rules.missing_library(soname, self._host), source)
