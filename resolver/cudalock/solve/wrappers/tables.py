"""The wrappers' releases for one request: the shipped ones, and any newer in a registry."""

from collections.abc import Callable, Iterator
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import NoAnswer
from cudalock.facts.torch import pypi_builds
from cudalock.facts.wrappers import Newer, Row, by_release, recorded, traits
from cudalock.model.causes import Cause
from cudalock.model.ecosystems import key_name
from cudalock.model.listing import some
from cudalock.model.problems.releases import RegistryFailed
from cudalock.model.request import Request


class WrapperTables:
    def __init__(self, request: Request, newer: Callable[[str], Newer]) -> None:
        self._request, self._ask = request, newer
        named = ((key_name(each.name), each.specifier) for each in request.requirements)
        self._asked = [(name, specifier) for name, specifier in named if ":" in name]

    @cached_property
    def _newer(self) -> dict[str, Newer]:
        """The newer releases of each requested package.

        A pin on a recorded one asks no registry.
        """
        return {
            name: self._ask(name.partition(":")[0])
            for name, specifier in self._asked
            if traits(name).is_live and not _is_recorded(name, specifier)
        }

    @cached_property
    def releases(self) -> dict[str, dict[Version, list[Row]]]:
        """The rows by package, then by release, newest first."""
        lists = {id(each): each.rows for each in self._newer.values()}.values()
        found = by_release(row for rows in lists for row in rows)
        return recorded() | {name: own | recorded().get(name, {}) for name, own in found.items()}

    @property
    def outruns_facts(self) -> bool:
        """Whether a newer release is for a libtorch that only an index knows of."""
        rows = (row for each in self._newer.values() for row in each.rows if row["libtorch"])
        return any(not any(map(row.is_for, pypi_builds())) for row in rows)

    def warnings(self) -> Iterator[Cause]:
        for name, newer in self._newer.items():
            if newer.has_failed:
                yield Cause(RegistryFailed(max(recorded()[name])), name, found=newer.unasked)

    def check_reach(self) -> None:
        """Raises `NoAnswer` for an unknown release, unless a whole list shows there is none."""
        for name, specifier in self._asked:
            if not (known := self.releases.get(name)):
                continue
            newest, newer = max(known), self._newer.get(name)
            why = newer.unasked if newer else ""
            locked = self._request.earlier.versions.get(name)
            if why and locked and locked > newest and locked in specifier:
                raise NoAnswer(f"the lock has {name} {locked}, which cannot be read now: {why}")
            if any(specifier.filter(known, prereleases=True)):
                continue
            texts = (
                each.version.removesuffix(".*") for each in specifier if each.operator != "==="
            )
            is_later = any(Version(text) >= newest for text in texts)
            if (why or not newer) if is_later else not traits(name).is_complete:
                listed = some([rows[0]["version"] for rows in known.values()], 5)
                hints = [f"it knows {listed}", "native:libtorch==VERSION locks a libtorch alone"]
                raise NoAnswer(
                    f"cudalock does not know {name}{specifier}, or what it needs",
                    hints=[*filter(None, [why]), *hints],
                )


def _is_recorded(name: str, specifier: SpecifierSet) -> bool:
    is_pin = any(each.operator in ("==", "===") and "*" not in each.version for each in specifier)
    return is_pin and any(specifier.filter(recorded()[name], prereleases=True))
