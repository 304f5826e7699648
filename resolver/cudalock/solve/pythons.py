"""Choosing the Python, where nothing names one: one that the project's releases have wheels for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from cudalock.facts.torch import family
from cudalock.host.platforms import OLDEST_PYTHON, PYTHONS, Interpreter
from cudalock.model.ecosystems import is_foreign
from cudalock.model.host import Host, Python
from cudalock.model.listing import some
from cudalock.model.metadata import BadMetadata
from cudalock.model.problems.releases import PythonMisfit
from cudalock.model.request import Request
from cudalock.project.code.imported import read_project
from cudalock.solve.catalog import Catalog
from cudalock.solve.implied import add_implied
from cudalock.solve.moments import date_dependencies
from cudalock.solve.need import Key
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.releases import FilePolicy, Release, group_releases, within
from cudalock.solve.solution import Solution
from cudalock.solve.start import draft
from cudalock.sources.source import Source

_ADOPTION = timedelta(days=365)
"""How long a new Python takes to be the one that projects are run with."""


class PythonChoice(NamedTuple):
    python: Python
    reason: str


class _Wanted(NamedTuple):
    """A package of which the Python should have one of these releases."""

    label: str
    name: str
    versions: SpecifierSet
    is_vital: bool
    """Whether no other release would do, so that the lack means compiling or a refusal."""


def likeliest(request: Request, host: Host) -> Python:
    """Returns the Python that the project names, or that was usual on its day, or the host's."""
    if request.python:
        return min(PYTHONS, key=request.python[0].distance)
    if not (moment := request.moment):
        return host.python
    usual = (each for each in PYTHONS if each.released + _ADOPTION <= moment)
    return max(usual, key=lambda each: each.minor, default=PYTHONS[0])


def choose_python(
    request: Request,
    host: Host,
    allowed: SpecifierSet,
    source: Source,
    is_obtainable: Callable[[Python], bool],
) -> PythonChoice | None:
    """Returns None if the host's is as good as any."""
    first, moment = likeliest(request, host), request.moment
    catalog = Catalog(
        request.varied(any_python=True, is_sketch=True), replace(host, python=first), source
    )
    wanted, own = _wanted(catalog)

    @cache
    def lacking(python: Python) -> list[_Wanted]:
        target = replace(host, python=python)
        policy = FilePolicy(target, Interpreter(target), request)
        return [each for each in wanted if not _has_wheel(each, policy, source)]

    def rank(python: Python) -> tuple[int, ...]:
        lacks = lacking(python)
        vital = sum(each.is_vital for each in lacks)
        return vital, len(lacks), *first.distance(python, older_first=bool(moment))

    def is_usable(python: Python) -> bool:
        return Interpreter(replace(host, python=python)).satisfies(allowed & own)

    pythons = [host.python, *(each for each in PYTHONS if each.tag != host.python.tag)]
    usable = list(filter(is_usable, pythons))
    ranked = (
        sorted(usable, key=rank)
        if moment or request.python or lacking(first) or first not in usable
        else []
    )
    needs_oldest = ranked and moment and rank(ranked[0])[0] and not rank(OLDEST_PYTHON)[0]
    if needs_oldest and is_usable(OLDEST_PYTHON) and is_obtainable(OLDEST_PYTHON):
        ranked.insert(0, OLDEST_PYTHON)
    best = next((each for each in ranked if each == host.python or is_obtainable(each)), None)
    if ranked and rank(best or host.python)[0] > rank(ranked[0])[0]:
        best = ranked[0]  # That one has to be installed, and its absence says so.
    if not best or best == host.python:
        return None
    if lacks := [each.label for each in lacking(host.python) if each not in lacking(best)]:
        limit = f" that {request.cutoffs.label()} allows" if request.cutoffs.moment else ""
        return PythonChoice(best, f"{host.python.series} has no wheel of {some(lacks)}{limit}")
    if request.python and best.tag == request.python[0].tag:
        return PythonChoice(best, f"{request.python[1]} names it")
    is_allowed = host.python in usable
    return PythonChoice(best, "it is of that day" if is_allowed else f"the project requires {own}")


def _wanted(catalog: Catalog) -> tuple[list[_Wanted], SpecifierSet]:
    """Returns what should have wheels, and the Pythons that its own folders and code allow.

    With a day or another tool's pins, that is each release that would be chosen if any Python's
    builds would do. Otherwise it is only what the requirements pin.
    """
    request, own = catalog.request, SpecifierSet()
    if request.folder and (minor := read_project(request.folder).oldest_minor):
        own &= f">=3.{minor}"
    roots = [root for root in catalog.roots if root.brings_in and not is_foreign(root.on.name)]
    wanted = [_Wanted(str(r), r.on.name, r.specifier, True) for r in roots if r.specifier]
    for folder in {r.only for r in roots if isinstance(r.only, Release) and r.only.file.is_folder}:
        with suppress(BadMetadata):
            own &= catalog.metadata(folder).requires_python
    if not (request.moment or request.earlier.versions):
        return wanted, own
    add_implied(catalog)
    solution = date_dependencies(catalog) or draft(catalog) or Solution({}, {})
    for name, release in solution.with_files.items():
        if not release.direct and (request.moment or request.earlier.has(name, release.version)):
            is_vital = name in family() or any(n.is_exact for n in solution.needs[Key(name)])
            versions = SpecifierSet(f"=={release.version.public}")
            wanted.append(_Wanted(str(release), name, versions, is_vital))
    return list({each.name: each for each in wanted}.values()), own


def _has_wheel(wanted: _Wanted, policy: FilePolicy, source: Source) -> bool:
    """Returns whether it has a wheel, or no such release at all, which no Python would help."""
    releases = group_releases(wanted.name, source.files(wanted.name) or (), policy)
    named = [
        r for r in within(releases, wanted.versions) if wanted.versions.contains(r.version, True)
    ]
    return not named or any(map(_installs_quickly, named))


def _installs_quickly(release: Offer) -> bool:
    if release.verdict.causes:
        return not any(cause.is_a(PythonMisfit) for cause in release.verdict.causes)
    return not release.must_compile
