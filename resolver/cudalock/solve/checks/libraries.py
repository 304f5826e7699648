"""A required library needs a source for each soname: the lock, the host or a wheel of NVIDIA's."""

from collections.abc import Iterator

from cudalock.facts import nvidia
from cudalock.facts.nvidia import Provider
from cudalock.host import rules
from cudalock.model.causes import Code, Why
from cudalock.model.ecosystems import TORCH
from cudalock.solve.need import Key, Need, unusable
from cudalock.solve.offers.offer import Offer
from cudalock.solve.solution import Solution
from cudalock.solve.supplies import HasSoname, added_to
from cudalock.solve.universe import Universe


class Libraries:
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
