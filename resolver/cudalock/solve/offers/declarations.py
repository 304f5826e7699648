"""Which declared requirements apply to the target, once the user's overrides are in place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.facts import freezes
from cudalock.host.platforms import Interpreter
from cudalock.model.corrections import Kind, corrections_of
from cudalock.model.ecosystems import key_name
from cudalock.model.metadata import BadMetadata, Metadata, python_specifier
from cudalock.model.request import Request
from cudalock.solve.offers.offer import Offer

MARKER_ERRORS = (UndefinedComparison, UndefinedEnvironmentName)


Overrides = dict[str, list[Requirement]]


def _by_name(requirements: Iterable[Requirement]) -> Overrides:
    found: Overrides = {}
    for each in requirements:
        found.setdefault(key_name(each.name), []).append(each)
    return found


def _meddles(name: str) -> bool:
    return freezes.is_a(canonicalize_name(name), freezes.Kind.MEDDLER)


class Declarations:
    def __init__(self, request: Request, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self._project = request.project
        self._overrides = _by_name(request.overrides)
        self._corrections = request.corrections

    def applying(self, typed: Iterable[Requirement]) -> list[Requirement]:
        """Of the user's own. Raises `BadInput`."""
        try:
            return [each for each in typed if self._applies(each, "")]
        except MARKER_ERRORS as error:
            raise BadInput(f"a requirement's marker cannot be evaluated: {error}") from error

    def active(
        self,
        metadata: Metadata,
        extra: str,
        sourced: Callable[[Requirement], Requirement] = lambda declared: declared,
    ) -> list[Requirement]:
        """What an extra adds, or for "" the plain list. Raises `BadMetadata` or `MARKER_ERRORS`.

        Each requirement that the user has not overridden passes through `sourced`.
        """
        requires = [r for r in metadata.requirements(extra) if not _meddles(r.name)]
        active = [r for r in requires if self._applies(r, extra)]
        # The lock is for every patch release of its Python, so add what only early ones need.
        names = {canonicalize_name(r.name) for r in active}
        active += [
            r
            for r in requires
            if canonicalize_name(r.name) not in names and self._applies(r, extra, patch=0)
        ]
        active = [r for r in active if not (extra and self._applies(r, ""))]
        own = self._own_overrides(metadata.name, metadata.version)
        # One for a package that it does not declare adds that.
        active += (Requirement(n) for n in own if not extra and n not in metadata.mentioned)
        overrides = self._overrides | own
        corrected = (each for declared in active for each in self._corrected(declared, overrides))
        return [each if key_name(each.name) in overrides else sourced(each) for each in corrected]

    def stated(self, name: str, version: Version) -> Metadata | None:
        """Return the metadata that the user gives in place of a release's own, if any."""
        for entry in corrections_of(self._corrections, "dependency-metadata", name, version):
            pythons, extras = python_specifier(entry.requires_python), frozenset(entry.extras)
            return Metadata(name, version, entry.requires, pythons, extras, mentions_gpu=False)
        return None

    def stated_version(self, name: str) -> Version | None:
        """Return that of a package's stated metadata, for a source that does not show its own."""
        own = (c for c in self._corrections if (c.kind, c.package) == ("dependency-metadata", name))
        versions = {each.version for each in own}
        return versions.pop() if len(versions) == 1 else None

    def bound(self, metadata: Metadata, name: str, extras: Sequence[str]) -> SpecifierSet:
        """What it asks of a package under those extras, of which "" is its plain list."""
        bound = SpecifierSet()
        with suppress(BadMetadata, *MARKER_ERRORS):
            for extra in filter({"", *metadata.extras}.__contains__, extras):
                for declared in self.active(metadata, extra):
                    if canonicalize_name(declared.name) == name:
                        bound &= declared.specifier
        return bound

    def is_excluded(self, name: str, importer: Offer | None) -> bool:
        """Return whether this package is not among the importer's needs, as the user may say."""
        if _meddles(name):
            return True
        overrides = self._overrides
        if importer:
            stated = self.stated(importer.name, importer.version)
            if stated and name not in stated.mentioned:
                return True
            overrides = overrides | self._own_overrides(importer.name, importer.version)
        return name in overrides and not self.applying(overrides[name])

    def _own_overrides(self, name: str, version: Version) -> Overrides:
        """Return those for one release's dependencies. An exclusion overrides with nothing."""

        def listed(kind: Kind) -> Overrides:
            entries = corrections_of(self._corrections, kind, name, version)
            return _by_name(Requirement(text) for each in entries for text in each.requires)

        return listed("override-dependencies") | {n: [] for n in listed("exclude-dependencies")}

    def _corrected(self, declared: Requirement, overrides: Overrides) -> Iterator[Requirement]:
        name = canonicalize_name(declared.name)
        if name not in overrides and not (self._project and self._project.name == name):
            yield declared
        for override in overrides.get(name, ()):
            if self._applies(override, ""):
                corrected = Requirement(str(override))
                corrected.extras = {*declared.extras, *override.extras}
                yield corrected

    def _applies(self, declared: Requirement, extra: str, patch: int | None = None) -> bool:
        return not declared.marker or self._interpreter.evaluate(declared.marker, extra, patch)
