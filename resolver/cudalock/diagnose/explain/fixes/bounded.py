"""The fixes that bring packages within some bounds, and move no other pin needlessly."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import Incompatible
from cudalock.facts.nvidia import provider_names
from cudalock.model.advice import Require, Steps
from cudalock.model.causes import Fix
from cudalock.model.conda import CondaRequirement
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.catalog import Catalog
from cudalock.solve.pins import Resolution
from cudalock.sources.repository import Repository


def bounded_fixes(
    request: Request, bounds: Sequence[Requirement], host: Host, repository: Repository
) -> list[Fix]:
    """Returns fixes that have been solved. Raises `Incompatible` if there is none."""
    given = dict(zip(request.texts, request.requirements, strict=True))
    pairs = given.copy()
    moves: list[tuple[str, Requirement]] = []
    for bound in bounds:
        own = [t for t, r in pairs.items() if key_name(r.name) == bound.name and not r.url]
        moves += [(text, _within(pairs.pop(text), bound)) for text in own] or [("", bound)]
    texts = [str(new) for _, new in moves]
    wanted = (*pairs.values(), *(new for _, new in moves))
    request = replace(request, requirements=wanted, texts=(*pairs, *texts))
    catalog = Catalog(request, host, repository)
    request = request.varied(no_compile=not any(_is_small_sdist(b, catalog) for b in bounds))
    request = request.varied(near=tuple(given[old] for old, _ in moves if _is_exact(old)))
    made = tuple((old, str(new)) for old, new in moves)
    try:
        found = resolve_or_explain(request, host, repository, new=texts)
    except Incompatible as refusal:
        # The bounds are the point, and leaving a requirement out cures nothing.
        fixes = [
            replace(
                fix,
                advice=Steps((Require(tuple(texts), ()), fix.advice)),
                moves=(*made, *fix.moves),
            )
            for fix in refusal.fixes
            if fix.requirements and all(new and old not in texts for old, new in fix.moves)
        ]
        if not fixes:
            raise Incompatible(f"{refusal}: {refusal.causes[0]}", refusal.causes) from refusal
        return fixes
    earlier, names = request.earlier, [bound.name for bound in bounds]
    moved = [
        p for p in found.pins if p.name in earlier.versions and not earlier.has(p.name, p.version)
    ]
    moved = [pin for pin in moved if pin.name not in provider_names()]  # Those follow torch.
    pins = [*filter(None, map(found.by_name.get, names)), *moved]
    made = tuple((old, _pinned_as(old, new, found)) for old, new in moves)
    texts = [new for _, new in made]
    unsaid = (pin for pin in pins if f"{pin.name}=={pin.version}" not in texts)
    releases = tuple(dict.fromkeys(f"{pin.name} {pin.version}" for pin in unsaid))
    return [Fix(Require(tuple(texts), releases), (*pairs, *texts), moves=made)]


def _is_small_sdist(bound: Requirement, catalog: Catalog) -> bool:
    """To compile a few kilobytes, as of MarkupSafe, is less trouble than another Python."""
    within = (each for each in catalog.with_files(bound.name) if each.version in bound.specifier)
    return any(each.must_compile and each.is_small for each in islice(within, 1))


def _is_exact(text: str) -> bool:
    return "==" in text.partition(";")[0]


def _pinned_as(old: str, new: Requirement, found: Resolution) -> str:
    """An exact pin stays one, at the nearest release that will do."""
    pin = found.by_name.get(key_name(new.name))
    if pin and _is_exact(old) and not isinstance(new, CondaRequirement):
        new = Requirement(str(new))
        new.specifier = SpecifierSet(f"=={str(pin.version).partition('+')[0]}")
    return str(new)


def _within(own: Requirement, bound: Requirement) -> Requirement:
    """Returns a requirement with the bound in place of each clause that is at odds with it."""
    if isinstance(own, CondaRequirement):
        return own.repinned(str(bound.specifier))
    is_cap = any(each.operator == "<" for each in bound.specifier)
    kept = (
        str(each)
        for each in own.specifier
        if each.operator == "!="
        or (each.operator.startswith(">" if is_cap else "<") and each.version in bound.specifier)
    )
    changed = Requirement(str(own))
    changed.specifier = SpecifierSet(",".join(kept)) & bound.specifier
    return changed
