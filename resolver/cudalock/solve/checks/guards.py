"""What a preference must not cost: a requested package's version, or an sdist for a wheel."""

from dataclasses import dataclass
from datetime import datetime

from packaging.specifiers import SpecifierSet

from cudalock.model.causes import Cause, Code, Finding
from cudalock.model.problems.releases import PassedOver
from cudalock.solve.need import Need, Preference, soft_need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import is_outgrown
from cudalock.solve.offers.timeline import Timeline

_NO_WHEEL = PassedOver(Code.NOT_CHECKED, "not a wheel")
_NO_BETTER = Finding(Cause(PassedOver(Code.VERSION_CONFLICT, "no better")), hard=True)


@dataclass(frozen=True)
class IsWheel:
    instead_of: Offer | None = None
    """The release that would be compiled, if a wheel that it has outgrown is no better."""

    def finding(self, release: Offer) -> Finding | None:
        is_old = self.instead_of and is_outgrown(release, self.instead_of)
        return (
            None if release.is_wheel and not is_old else Finding(release.has(_NO_WHEEL), hard=True)
        )


@dataclass(frozen=True)
class Among:
    releases: frozenset[Offer]

    def finding(self, release: Offer) -> Finding | None:
        return None if release in self.releases else _NO_BETTER


@dataclass(frozen=True)
class OutBy:
    moment: datetime

    def finding(self, release: Offer) -> Finding | None:
        return _NO_BETTER if release.published and release.published > self.moment else None


def no_worse(preference: Preference, release: Offer, timeline: Timeline) -> Need:
    """Returns the guard that keeps a package from getting older, or further from its day."""
    if nearer := timeline.no_further(release):
        kept = frozenset(each for each in nearer if each.is_wheel or not release.is_wheel)
        return soft_need(preference, release.name, is_guard=True, rule=Among(kept))
    specifier = SpecifierSet(f">={release.version.public}")
    rule = IsWheel() if release.is_wheel else None
    return soft_need(preference, release.name, is_guard=True, specifier=specifier, rule=rule)
