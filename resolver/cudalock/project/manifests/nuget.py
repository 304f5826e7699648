"""The releases that NuGet restores for some references, in a project or in a script."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts.wrappers import Row, recorded, spellings, traits
from cudalock.project.collected import Line
from cudalock.project.manifests import ranges
from cudalock.project.manifests.references import Reading, Reference
from cudalock.project.manifests.values import Value, set_together

TORCHSHARP = "nuget:TorchSharp"


class Package(NamedTuple):
    """A reference as it is written."""

    name: str
    version: Value | None
    where: str
    remove: Callable[[], None] | None = None


class Restored(NamedTuple):
    """An entry of packages.lock.json."""

    requested: str
    resolved: str


def known_name(package: str) -> str:
    """Returns the wrapper that a package is or brings, or nothing for any other."""
    if package.lower() in map(str.lower, traits(TORCHSHARP).brought_by):
        return TORCHSHARP
    return spellings().get(f"nuget:{package.lower()}", "")


def _taken(own: Package, name: str, lock: Mapping[str, Restored]) -> str:
    """A floating version takes the highest release that fits, and any other the lowest."""
    if not own.version:
        raise Line("", own.where).error(f"{own.name} has no version, here or in a central file")
    text, restored = own.version.text, lock.get(own.name.lower())
    try:
        allowed = ranges.of_nuget(text)
        if restored and restored.requested and ranges.of_nuget(restored.requested) == allowed:
            return f"=={Version(restored.resolved)}"
    except ValueError:
        written = own.version.draft.text[own.version.start : own.version.end]
        problem = f"{written!r} is not a final release of {own.name}, or a range of them"
        raise own.version.line.error(problem) from None
    return ranges.highest(name, [allowed]) if "*" in text else ranges.lowest(name, allowed)


def _rows(reference: Reference) -> list[Row]:
    found = re.search(r"[=>]=([\d.]+)", reference.versions)
    return recorded()[reference.name].get(Version(found[1]), []) if found else []


def _required(reference: Reference) -> Iterator[Reference]:
    for text in _rows(reference)[0]["requires"].split():
        name, _, version = text.partition("==")
        yield Reference(name, f"=={version}", reference.where)


def _for_system(reference: Reference, system: str) -> Iterator[Reference]:
    """NuGet restores another system's libtorch too, of which nothing is then used."""
    rows = _rows(reference)
    is_own = any(system in (row["platforms"] or system) for row in rows)
    if is_own or not rows or reference.name == TORCHSHARP:
        yield reference
        return
    for part in _required(reference):
        # A bundle's version is that of the wrapper in it.
        move = reference.move if part.versions == reference.versions else None
        if not part.name.startswith("nuget:libtorch"):
            yield from _for_system(part._replace(move=move), system)


def _beside_direct(reference: Reference, direct: Mapping[str, Reference]) -> Iterator[Reference]:
    """A bundle names only the least release of its wrapper, and a direct reference outranks it."""
    parts = list(_required(reference)) if _rows(reference) else []

    def is_raised(part: Reference) -> bool:
        own = _rows(direct[part.name]) if part.name in direct else []
        return bool(own) and own[0].version > Version(part.versions.removeprefix("=="))

    if any(map(is_raised, parts)):
        yield from (part for part in parts if not is_raised(part))
    else:
        yield reference


def restored(
    packages: Sequence[Package], lock: Mapping[str, Restored], reading: Reading
) -> list[Reference]:
    """Returns the wrappers among some packages. Raises `BadInput`."""
    own = [each for each in packages if known_name(each.name)]
    names = {f"nuget:{each.name}".lower() for each in own}
    found = []
    for each in own:
        name = known_name(each.name)
        is_itself = name.lower() == f"nuget:{each.name}".lower()
        if is_itself or name.lower() not in names:
            move = partial(_move, each, own)
            remove = each.remove if is_itself else None
            found.append(Reference(name, _taken(each, name, lock), each.where, move, remove))
    found = [part for each in found for part in _for_system(each, reading.system)]
    direct = {each.name: each for each in found}
    return [part for each in found for part in _beside_direct(each, direct)]


def _move(own: Package, others: Sequence[Package], wanted: SpecifierSet) -> None:
    """Packages that are released together move together, since NuGet refuses a downgrade."""

    def family(package: Package) -> str:
        return re.split(r"[.-]", known_name(package.name))[0]

    assert own.version
    new = ranges.chosen(known_name(own.name), wanted)
    alike = (each.version for each in others if family(each) == family(own))
    values = [value for value in alike if value and value.is_like(own.version)]
    # A script's reference with no version has an empty place after its name.
    set_together((value, f", {new}" if value.start == value.end else new) for value in values)
