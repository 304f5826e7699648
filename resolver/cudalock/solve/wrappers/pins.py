"""What a solution holds outside Python: its libtorch, its wrappers and their warnings."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from cudalock.facts.wrappers import Row, traits
from cudalock.model.causes import Cause, Quoted
from cudalock.model.ecosystems import LIBTORCH
from cudalock.model.host import Host
from cudalock.model.libtorch import Libtorch, Wrapper
from cudalock.model.needs import Needs
from cudalock.model.problems.releases import InParts
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Key
from cudalock.solve.solution import Solution
from cudalock.solve.wrappers.libtorch import LibtorchBuild
from cudalock.solve.wrappers.releases import Runtime, WrapperRelease


@dataclass(frozen=True)
class ForeignPin:
    name: str
    version: Version
    label: str
    """What follows its name in a summary."""
    needs: tuple[Needs, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.label}"


@dataclass(frozen=True)
class Foreign:
    pins: tuple[ForeignPin, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()
    """The pins for other package managers, with the companions that must stand beside them."""
    libtorch: Libtorch | None = None
    obstacle: str = ""
    """Why the libtorch cannot be locked now."""


def foreign_part(solution: Solution, catalog: Catalog, host: Host) -> Foreign:
    pins, wrappers, libtorch, obstacle = [], [], None, ""
    if isinstance(build := solution.releases.get(LIBTORCH), LibtorchBuild):
        libtorch, obstacle = catalog.wrappers.libtorches.described(build), build.obstacle
        label = f"{libtorch.version} from {libtorch.whence}"
        pins.append(ForeignPin(LIBTORCH, libtorch.version, label, build.needs))
    for name, release in sorted(solution.releases.items()):
        if isinstance(release, Runtime):
            pins.append(ForeignPin(name, release.version, str(release.version), (release.needs,)))
            wrappers.append(Wrapper(name, str(release.version)))
        elif isinstance(release, WrapperRelease):
            row = _row(release, solution)
            needs = tuple(row.needs(is_linux=host.is_linux))
            pins.append(ForeignPin(name, release.version, row["version"], needs))
            # A NuGet package that is merely where libtorch came from is no pin for a project.
            if any(each.by is not build or not build for each in solution.needs[Key(name)]):
                shim = catalog.wrappers.shim(row, libtorch) if libtorch else ""
                wrappers += [Wrapper(name, row["version"], shim), *row.companions]
    unique = {wrapper.name: wrapper for wrapper in reversed(wrappers)}
    return Foreign(tuple(pins), tuple(reversed(unique.values())), libtorch, obstacle)


def foreign_warnings(solution: Solution, catalog: Catalog) -> Iterator[Cause]:
    yield from catalog.wrappers.libtorches.tables.warnings()
    build = solution.releases.get(LIBTORCH)
    for _, package in sorted(solution.releases.items()):
        if not isinstance(package, WrapperRelease):
            continue
        row, known = _row(package, solution), traits(package.name)
        if package.rows[1:]:
            yield from catalog.wrappers.row_verdict(package, row).warnings
        if isinstance(build, LibtorchBuild) and row.partner == LIBTORCH:
            yield from (finding.cause for finding in catalog.wrappers.misfits(package, build))
        if (parts := int(row["parts"] or 0)) > 1:
            yield package.has(InParts(parts), row.source)
        for caution in known.cautions:
            if package.version in caution.releases and (catalog.gpu.use_gpu or not caution.gpu):
                yield package.has(Quoted(caution.code, caution.says), known.source)


def _row(package: WrapperRelease, solution: Solution) -> Row:
    return package.row_for(solution.releases.get(package.rows[0].partner))
