"""Which of a solution's wheels would not find the libraries that the others have for them."""

import posixpath
from dataclasses import replace

from cudalock.model import sonames
from cudalock.model.contents import NativeLibrary
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import Helped, Loading
from cudalock.solve.offers.footprint import Part
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe

# Every CUDA build of torch loads these as it is imported: libtorch_cuda.so links against them.
# On Windows it loads every DLL that it has.
_LOADED_BY_TORCH = ("libcudart.so.", "libcublas.so.", "libcublasLt.so.")


def helped(release: Release, loading: Loading, solution: Solution, universe: Universe) -> Helped:
    """In doubt it is helped, since the hook loads only what the installed files show to need it."""
    footprint, file = universe.evidence.footprints.get(release), release.file
    is_lost = footprint and (
        any(universe.supplies.is_in(soname, solution) for soname in footprint.opened)
        or any(
            _is_lost(soname, library, part, solution, universe)
            for part in footprint.required
            for library in part.libraries
            for soname in set(library.needed).intersection(part.foreign)
        )
    )
    is_native = universe.catalog.host.is_linux and not file.name.endswith("-any.whl")
    needs_runtime = is_native and universe.supplies.is_condas(sonames.CXX_RUNTIME)
    modules: list[str] = []
    if is_lost or needs_runtime:
        guess = [release.name.replace("-", "_")]
        modules = universe.catalog.readings.modules(file, release.name) if file.is_wheel else guess
    own = loading if is_lost else replace(loading, libraries=(), opens=())
    return Helped(modules, own, needs_runtime)


def _is_lost(
    soname: str, library: NativeLibrary, part: Part, solution: Solution, universe: Universe
) -> bool:
    if not (source := universe.supplies.source(soname, solution)):
        return universe.supplies.is_condas(soname)
    graph = solution.dependency_names
    own = graph.get(TORCH, set())  # Some come by way of cuda-toolkit.
    is_torchs = source.name in {TORCH}.union(own, *(graph[name] for name in own))
    if (
        part.links_torch
        and is_torchs
        and (soname.startswith(_LOADED_BY_TORCH) or sonames.is_dll(soname))
    ):
        return False
    origin = posixpath.dirname(library.path) or "."
    folders = (each.replace("${ORIGIN}", "$ORIGIN") for each in library.run_paths)
    reached = {
        posixpath.normpath(f"{each.replace('$ORIGIN', origin)}/{soname}") for each in folders
    }
    # What that library needs in its turn is unknown, unless its wheel depends on no other.
    return bool(graph[source.name]) or not (
        reached
        and isinstance(source, Release)
        and source.is_wheel
        and reached & set(universe.catalog.readings.library_files(source.file))
    )
