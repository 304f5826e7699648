"""torch's releases against its variants, for one host. No wheel is downloaded for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts import torch
from cudalock.host import rules
from cudalock.model.causes import Cause, Code, Verdict
from cudalock.model.cuda import CudaVersion
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.needs import Needs
from cudalock.model.problems.releases import UnreadKernels
from cudalock.model.request import Request
from cudalock.solve.catalog import Catalog
from cudalock.solve.offers.offer import Offer
from cudalock.sources.repository import Repository


@dataclass(frozen=True)
class Cell:
    version: Version
    cuda: CudaVersion | None
    verdict: Verdict
    is_listed: bool
    """False for a variant that is recorded, when PyTorch's index was not used."""


def cells(request: Request, host: Host, repository: Repository) -> list[Cell]:
    """Returns the cells, newest first. Only torch is judged, and not what it depends on."""
    catalog = Catalog(request, host, repository)
    catalog.gpu.require_target(TORCH)
    wanted = SpecifierSet()
    for requirement in request.requirements:
        wanted &= requirement.specifier
    releases = [r for r in catalog.releases(TORCH) if r.version in wanted and not r.on_request]
    finals = [release for release in releases if not release.version.is_prerelease]
    found = [cell for release in finals if (cell := _listed(release, catalog, host))]
    if not any(release.version.local for release in finals):
        found += (cell for release in finals for cell in _recorded(release, catalog, host))
    # Of two builds with one CUDA, the better one stands.
    best = {
        (c.version, c.cuda): c
        for c in sorted(found, key=lambda c: (not c.verdict.causes, c.is_listed))
    }
    return sorted(best.values(), key=lambda cell: cell.version, reverse=True)


def _listed(release: Offer, catalog: Catalog, host: Host) -> Cell | None:
    if not (stamp := catalog.builds.stamp(release)):
        return None
    verdict = release.verdict
    if catalog.builds.is_known(release) and (build := catalog.builds.build(release)):
        verdict = _judged(build.needs, catalog, host) | verdict
    elif stamp.cuda:
        unread = Cause(UnreadKernels())
        verdict = _judged(Needs(stamp.cuda), catalog, host) | verdict | Verdict(warnings=(unread,))
    return Cell(Version(release.version.public), stamp.cuda, verdict, True)


def _recorded(release: Offer, catalog: Catalog, host: Host) -> Iterator[Cell]:
    """Yields the cells of a release's recorded variants, which are for the same Pythons."""
    of_python = tuple(cause for cause in release.verdict.causes if cause.code is Code.NO_BUILD)
    for variant in torch.variants():
        if build := torch.recorded_build(Version(f"{release.version}+{variant}"), host.platform):
            verdict = _judged(build.needs, catalog, host) | Verdict(of_python)
            yield Cell(release.version, build.needs.cuda, verdict, False)


def _judged(needs: Needs, catalog: Catalog, host: Host) -> Verdict:
    return rules.judge(TORCH, "", needs, host, use_gpu=catalog.gpu.use_gpu and bool(needs.cuda))
