"""Reading the chosen wheels that may touch torch, CUDA or NumPy 1, for what they need."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from cudalock.facts import nvidia
from cudalock.facts.flavours import headless_twin
from cudalock.facts.packages import GPU_NAME
from cudalock.host.rules import refuses_executable_stacks
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.solve.catalog import Catalog
from cudalock.solve.checks.pairs import PairChecks
from cudalock.solve.need import Need, unusable
from cudalock.solve.offers.releases import Release
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe

# NumPy 2.0.0 was uploaded in June 2024. Later wheels for NumPy 1 alone say so, or are not read.
_NUMPY_2_SETTLED = datetime(2025, 7, 1, tzinfo=UTC)
_NAMES_NUMPY_2 = re.compile(r"[^;]*(<=? *2\.[1-9]|>= *2)[^;]*")
_NVIDIAS = re.compile(r"nvidia-|cuda-toolkit")


class WheelContents:
    def __init__(self, pairs: PairChecks) -> None:
        self._pairs = pairs

    def unmet(self, universe: Universe, solution: Solution) -> Iterator[Need]:
        """Raises `SearchLimit`."""
        evidence = universe.evidence
        evidence.learn(relevant(solution, universe.catalog))
        for release in solution.releases.values():
            if causes := evidence.verdict(release).causes:
                evidence.first_faults.setdefault(release.name, causes[0])
                yield unusable(release, *causes)
        yield from self._pairs.unmet(universe, solution)


def relevant(solution: Solution, catalog: Catalog) -> list[Release]:
    """Returns the releases that are worth reading, by name. Sdists among them cannot be read."""
    requested, host = catalog.requested, catalog.host
    has_gpu = catalog.gpu.use_gpu and bool(host.gpus or host.driver)
    releases, graph = solution.releases, solution.dependency_names
    # torch has facts of its own, and its publishers have tried it with what it depends on.
    exempt = [TORCH] if TORCH in releases else []
    for name in exempt:
        exempt += graph[name].difference(exempt)
    exempt += ["numpy", *nvidia.provider_names()]
    exempt += dict(catalog.request.base.versions) if catalog.request.base else ()
    has_torch = TORCH in releases
    has_numpy2 = "numpy" in releases and releases["numpy"].version.major >= 2

    def is_relevant(name: str, release: Release) -> bool:
        if TORCH in name or TORCH in graph[name]:
            return True
        declared = catalog.metadata(release)
        is_vouched = declared.is_about_other_things and _surely_loads(release, host)
        is_asked = name in requested and not is_vouched
        if has_torch and is_asked:
            return True
        if release.is_pure:
            return has_torch and TORCH in declared.extras
        mentioned, uploaded = declared.mentioned, release.file.uploaded
        return (
            (has_gpu and is_asked)
            or (host.is_linux and bool(headless_twin(name)))
            or declared.mentions_gpu
            or bool((build := catalog.gpu.recorded(release)) and build.wants)
            or (has_torch and TORCH in mentioned)
            or any(map(GPU_NAME.search, (name, *graph[name])))
            or any(map(_NVIDIAS.match, mentioned))
            or (
                has_numpy2
                and "numpy" in graph[name]
                and not (uploaded and uploaded >= _NUMPY_2_SETTLED)
                and not any(map(_NAMES_NUMPY_2.fullmatch, declared.for_users.get("numpy", ())))
            )
        )

    found = solution.with_files.items()
    return [each for name, each in found if name not in exempt and is_relevant(name, each)]


def _surely_loads(release: Release, host: Host) -> bool:
    """Whether its tag vouches for its libraries here. manylinux takes libGL for granted."""
    has_the_usual = not host.libraries or "libGL.so.1" in host.libraries
    is_usual = has_the_usual and not refuses_executable_stacks(host)
    return release.is_pure or (is_usual and "manylinux" in release.file.name)
