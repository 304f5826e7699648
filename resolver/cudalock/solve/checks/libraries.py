"""A required library needs a source for each soname: the lock, the host or a wheel of NVIDIA's."""

from collections.abc import Iterator

from cudalock.facts import nvidia
from cudalock.facts.nvidia import Provider
from cudalock.host import rules
from cudalock.model.causes import Cause, Code, Why
from cudalock.model.ecosystems import TORCH
from cudalock.model.sonames import is_for_gpus
from cudalock.solve.need import NOTHING, Key, Need, unusable
from cudalock.solve.offers.offer import Offer
from cudalock.solve.solution import Solution
from cudalock.solve.supplies import HasSoname, added_to
from cudalock.solve.universe import Universe


class Libraries:
    def __init__(self) -> None:
        self._first: dict[str, list[Cause]] = {}
        """For each package, what the first release to lack a library of the host's lacked."""

    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        supplies, catalog = universe.supplies, universe.catalog
        known = catalog.host.libraries or ()
        # Only one library of a soname can be loaded.
        chosen = {rule.provider.soname: rule.provider for rule in added_to(solution).values()}
        for release, footprint in supplies.read(solution):
            own = (need.rule for need in universe.needs.of(release))
            added = {rule.provider.soname for rule in own if isinstance(rule, HasSoname)}
            missing = []
            for soname, part in supplies.unprovided(footprint, solution).items():
                if soname in known or soname in added:
                    continue
                if provider := chosen.get(soname) or _provider(release, soname, solution, universe):
                    chosen[soname] = provider
                    yield _need(release, provider, universe)
                elif part and known and supplies.is_certain(release, part, solution):
                    missing.append(supplies.lack(release, soname, footprint.source([part.path])))
            if missing and not catalog.request.allow.covers(Code.MISSING_LIBRARY, release.name):
                universe.evidence.first_faults.setdefault(release.name, missing[0])
                yield unusable(release, *missing)
                yield from self._dead_end(release, missing, solution, universe)

    def _dead_end(
        self, release: Offer, missing: list[Cause], solution: Solution, universe: Universe
    ) -> Iterator[Need]:
        """Yields a need that ends the search, unless one other release is still to be read.

        One wheel may link a library by accident. If two do, so do the rest, and so does whatever
        depends on them until it is years older. Another release may well be for another CUDA.
        """
        if all(is_for_gpus(cause.wanted) for cause in missing):
            return
        first, key = self._first.setdefault(release.name, missing), Key(release.name)
        others = (c for c in universe.matches(key, solution.needs[key]) if c.release is not release)
        if first is not missing or not next(others, None):
            trial = next(reversed(universe.needs.trials), None)
            yield Need(NOTHING, why=Why.FOUND, faults=tuple(first), preference=trial)


def _provider(
    release: Offer, soname: str, solution: Solution, universe: Universe
) -> Provider | None:
    """For the release's own CUDA major, or else torch's, or else the driver's."""
    offered, framework = nvidia.providers_of(soname), solution.releases.get(TORCH)
    stamp = universe.catalog.builds.stamp(framework) if framework else None
    own = universe.evidence.footprints[release].runtime
    cuda = own or (stamp and stamp.cuda) or rules.ceiling(universe.catalog.host)
    majors = [cuda.major] if cuda and cuda.major in offered else [] if own else sorted(offered)
    for provider in (offered[major] for major in reversed(majors)):
        need = _need(release, provider, universe)
        if next(universe.matches(need.on, [need]), None):
            return provider
    return None


def _need(release: Offer, provider: Provider, universe: Universe) -> Need:
    allowed = universe.catalog.request.allow.codes(release.name, provider.package)
    if universe.catalog.gpu.recorded(release):  # It runs without, and its bounds do the steering.
        allowed |= {Code.CUDA_MISMATCH}
    rule = HasSoname(release, provider)
    return Need(Key(provider.package), release, Why.FOUND, rule=rule, allowed=allowed)
