"""Where the sonames that required libraries need come from: the lock, the host or NVIDIA."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from cudalock import rules
from cudalock.facts import nvidia
from cudalock.facts.nvidia import Provider
from cudalock.model import sonames
from cudalock.model.causes import NO_FAULT, Cause, Code, Verdict
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.builds import Builds
from cudalock.solve.evidence import Evidence
from cudalock.solve.footprint import Footprint, Part
from cudalock.solve.graph import Key, Requirement, Solution
from cudalock.solve.provided import Base, Provided
from cudalock.solve.releases import Release
from cudalock.sources.readings import Readings


class Supplies:
    """What a lock provides depends on all of it, so this follows each solution."""

    def __init__(
        self,
        request: Request,
        host: Host,
        builds: Builds,
        evidence: Evidence,
        readings: Readings,
        usable: Callable[[Requirement], bool],
        base: Base | None,
    ) -> None:
        self._allow = request.allow
        self._host = host
        self._builds = builds
        self._evidence = evidence
        self._readings = readings
        self._usable = usable
        self._base = base
        self._added: dict[Release, dict[str, Provider]] = {}
        self._missing: dict[Release, tuple[Cause, ...]] = {}

    def requirements(self, release: Release) -> Iterator[Requirement]:
        for provider in self._added.get(release, {}).values():
            yield self._requirement(release, provider)

    def verdict(self, release: Release) -> Verdict:
        causes = self._missing.get(release)
        return Verdict(causes).allowing(self._allow, release.name) if causes else NO_FAULT

    def extend(self, solution: Solution) -> bool:
        """Find a source for what a solution lacks, and say whether to solve again."""
        changed = False
        for release, footprint in self._read(solution):
            added = self._added.setdefault(release, {})
            missing = []
            for soname, part in self._unprovided(footprint, solution).items():
                if soname in (self._host.libraries or ()) or soname in added:
                    continue
                if provider := self._provider(release, soname, solution):
                    added[soname] = provider
                    changed = True
                elif part and self._host.libraries and self._is_certain(release, part, solution):
                    missing.append(self._lacks(release, soname, footprint.source([part.path])))
            if missing and release not in self._missing:
                self._missing[release] = tuple(missing)
                changed = True
        return changed

    def trim(self, solve: Callable[[], Solution]) -> Solution:
        """Drop the providers that were added for some other solution. `solve` keeps its pins."""
        added, self._added = self._added, {}
        bare = solve()
        for release, providers in added.items():
            self._added[release] = {
                soname: provider
                for soname, provider in providers.items()
                if release not in bare.releases.values() or not self.is_in(soname, bare)
            }
        return solve()

    def from_host(self, release: Release, solution: Solution) -> tuple[str, ...]:
        """The sonames that any host must have for the release to load."""
        footprint = self._evidence.footprints.get(release)
        lacking = self._unprovided(footprint, solution) if footprint else {}
        return tuple(
            soname
            for soname, part in sorted(lacking.items())
            if part and self._is_certain(release, part, solution)
            if soname not in self._added.get(release, ())
        )

    def warnings(self, solution: Solution) -> Iterator[Cause]:
        known = self._host.libraries or ()
        for release, footprint in self._read(solution):
            refused = {cause.needed for cause in self._missing.get(release, ())}
            for soname, part in self._unprovided(footprint, solution).items():
                if soname not in known and soname not in refused:
                    yield self._lacks(
                        release, soname, footprint.source([part.path] if part else [])
                    )
            for provider in self._added.get(release, {}).values():
                chosen = solution.releases.get(provider.package)
                yield from filter(None, [chosen and _other_soname(release, provider, chosen)])
            if known and not footprint.required:
                yield from self._stranded(release, footprint, solution)

    def _stranded(self, release: Release, footprint: Footprint, solution: Solution) -> list[Cause]:
        """A warning if none of a package's back ends has what it needs."""
        known = self._host.libraries or ()
        found = []
        for part in footprint.back_ends:
            # Beside torch, a lack of NVIDIA's libraries is told as a second CUDA major.
            beside = "torch" in solution.releases
            wanted = (s for s in part.foreign if not (beside and nvidia.providers_of(s)))
            absent = (s for s in wanted if s not in known and not self.is_in(s, solution))
            if not (soname := next(absent, None)):
                return []
            cause = self._lacks(release, soname, footprint.source([part.path]))
            found = [replace(cause, problem=f"has no back end that loads; one {cause.problem}")]
        return found

    def _read(self, solution: Solution) -> list[tuple[Release, Footprint]]:
        footprints = self._evidence.footprints
        return [(r, footprints[r]) for _, r in sorted(solution.releases.items()) if r in footprints]

    def _unprovided(self, footprint: Footprint, solution: Solution) -> dict[str, Part | None]:
        """Each with the part that links against it, or None if it is only opened by name."""
        wanted: dict[str, Part | None] = dict.fromkeys(footprint.opened)
        wanted |= {soname: part for part in footprint.required for soname in part.foreign}
        return {name: part for name, part in wanted.items() if not self.is_in(name, solution)}

    def is_in(self, soname: str, solution: Solution) -> bool:
        return bool(self.source(soname, solution)) or self.is_condas(soname)

    def is_condas(self, soname: str) -> bool:
        return bool(self._base and self._base.has_library(soname))

    def source(self, soname: str, solution: Solution) -> Release | None:
        """The release whose wheel has it, unless conda has it."""
        releases = solution.releases
        if self.is_condas(soname):
            return None
        for provider in nvidia.providers_of(soname).values():
            if (own := releases.get(provider.package)) and own.version in provider.releases:
                return own
        # torch first: it is the likeliest, and its list is usually shipped.
        for name in sorted(releases, key=lambda name: (name != "torch", name)):
            release = releases[name]
            if name == "torch" and (exports := self._builds.own_exports(release)):
                if soname in exports:
                    return release
            elif footprint := self._evidence.footprints.get(release):
                if footprint.provides(soname):
                    return release
            elif release.file.is_wheel:
                paths = self._readings.library_files(release.file)
                if any(soname in sonames.sonames_of(path) for path in paths):
                    return release
        return None

    def _provider(self, release: Release, soname: str, solution: Solution) -> Provider | None:
        offered = nvidia.providers_of(soname)
        for other in solution.releases.values():  # Only one library of a soname can be loaded.
            if soname in self._added.get(other, ()):
                return self._added[other][soname]
        framework = solution.releases.get("torch")
        stamp = self._builds.stamp(framework) if framework else None
        own = self._evidence.footprints[release].runtime
        cuda = own or (stamp and stamp.cuda) or rules.ceiling(self._host)
        majors = [cuda.major] if cuda and cuda.major in offered else [] if own else sorted(offered)
        candidates = (offered[major] for major in reversed(majors))
        return next((p for p in candidates if self._usable(self._requirement(release, p))), None)

    def _requirement(self, release: Release, provider: Provider) -> Requirement:
        if self._allow.covers(Code.CUDA_MISMATCH, release.name, provider.package):
            return Requirement(Key(provider.package), release)
        condition = partial(_other_soname, release, provider)
        return Requirement(Key(provider.package), release, condition=condition)

    def _is_certain(self, release: Release, part: Part, solution: Solution) -> bool:
        """Whether nothing unseen, a folder on the host or a package yet to be built, can help."""
        dependencies = (solution.releases[name] for name in solution.dependency_names[release.name])
        return all(d.file.is_wheel or isinstance(d, Provided) for d in dependencies) and not any(
            path.startswith("/") for library in part.libraries for path in library.run_paths
        )

    def _lacks(self, release: Release, soname: str, source: str) -> Cause:
        cause = rules.missing_library(soname, self._host)
        return replace(cause, package=release.name, version=str(release.version), source=source)


def _other_soname(release: Release, provider: Provider, offered: Release) -> Cause | None:
    if offered.version in provider.releases:
        return None
    return release.cause(
        Code.CUDA_MISMATCH,
        f"needs {provider.soname}, which only {provider.package}{provider.releases} has",
        found=str(offered),
        source=f"read: {release.file.name}",
    )
