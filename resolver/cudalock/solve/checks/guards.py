"""What a wish must not cost: a requested package's version, or a wheel that turns into an sdist."""

from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from cudalock.model.causes import Cause, Code, Finding
from cudalock.solve.need import Need, Wish, wished
from cudalock.solve.releases import Release

_NO_WHEEL = Finding(Cause(Code.NOT_CHECKED, "would have to be compiled"), firm=True)


@dataclass(frozen=True)
class IsWheel:
    def finding(self, release: Release) -> Finding | None:
        return None if release.file.is_wheel else _NO_WHEEL


def no_older(wish: Wish, release: Release) -> Need:
    specifier = SpecifierSet(f">={release.version.public}")
    rule = IsWheel() if release.file.is_wheel else None
    return wished(wish, release.name, is_guard=True, specifier=specifier, rule=rule)
