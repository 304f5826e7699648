"""The first preferences: an earlier lock's pins, and a libtorch that can be had.

Preferring a pin is enough for a dependency. What was asked for is held as well, or a new
requirement's newest release would pull it along.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from cudalock.facts.frameworks import leaders
from cudalock.model.causes import Cause, Code, Finding
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import LIBTORCH, is_foreign, key_name
from cudalock.model.problems.releases import OutOfReach, PassedOver
from cudalock.model.request import Request
from cudalock.solve.need import Aim, Need, Preference, soft_need
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.provided import Provided
from cudalock.solve.wrappers.libtorch import LibtorchBuild

_MOVED = Finding(Cause(PassedOver(Code.VERSION_CONFLICT, "not as locked")), hard=True)


@dataclass(frozen=True)
class AsLocked:
    earlier: Earlier

    def finding(self, release: Offer) -> Finding | None:
        is_free = release.direct or isinstance(release, Provided)
        return None if is_free or self.earlier.has(release.name, release.version) else _MOVED


@dataclass(frozen=True)
class CanBeLocked:
    def finding(self, build: Offer) -> Finding | None:
        if not (isinstance(build, LibtorchBuild) and build.obstacle):
            return None
        return Finding(build.has(OutOfReach(build.obstacle)), hard=True)


def first_preferences(request: Request) -> Iterator[Need]:
    """Yields the needs of those preferences, strongest first."""
    earlier, names = request.earlier, [key_name(each.name) for each in request.requirements]
    for name in sorted(
        {*leaders(), LIBTORCH, *names} & set(() if earlier.upgraded else earlier.versions)
    ):
        public = SpecifierSet(f"=={earlier.versions[name].public}")
        yield soft_need(
            Preference(Aim.KEEP_PIN, name), name, specifier=public, rule=AsLocked(earlier)
        )
    if any(map(is_foreign, names)):
        yield soft_need(Preference(Aim.LOCKABLE_LIBTORCH, LIBTORCH), LIBTORCH, rule=CanBeLocked())
