"""`explain`: whether some requirements work on a host, and the matrix of torch's builds."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from cudalock.diagnose.explain.matrix import Cell, cells
from cudalock.diagnose.explain.refusal import TIME_LIMIT, conda_fixes
from cudalock.diagnose.explain.suspects import false_suspects
from cudalock.diagnose.explain.variations import Variations
from cudalock.errors import BadInput, Incompatible
from cudalock.files import cache_dir
from cudalock.model.causes import Fix
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_foreign, key_name
from cudalock.model.host import Host
from cudalock.solve.pins import Resolution
from cudalock.solve.wrappers.lockable import unlockable_warning
from cudalock.solve.wrappers.pins import ForeignPin
from cudalock.sources.repository import Repository
from cudalock.workflow.findings import Findings, Refusal
from cudalock.workflow.inputs.merge import Purpose, one_target
from cudalock.workflow.job import Job, read_job
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings
from cudalock.workflow.settling import named, settled
from cudalock.workflow.solving import resolved


@dataclass(frozen=True)
class Explained:
    """A request that works."""

    asked: Sequence[str]
    host: Host
    resolution: Resolution
    findings: Findings
    notes: Sequence[str]
    """What looks wrong about the stack, and is not."""


@dataclass(frozen=True)
class Matrix:
    job: Job
    cells: Sequence[Cell]

    @property
    def runs(self) -> bool:
        return any(not cell.verdict.causes for cell in self.cells)


def explain(
    settings: Settings,
    listener: Listener,
    on_refusal: Callable[[Sequence[str]], None] = lambda _: None,
) -> Explained:
    """Raises `Refusal`, `BadInput` or `NoAnswer`.

    `on_refusal` is given the requirements before a `Refusal` is raised, and where the search for
    its fixes is slow also before that.
    """
    job = read_job(one_target(settings, Purpose.EXPLAIN), listener)
    asked, are_foreign = (
        job.request.texts,
        all(is_foreign(r.name) for r in job.request.requirements),
    )
    job = replace(job, request=job.request.varied(facts_only=are_foreign and not job.request.conda))
    try:
        with listener.progress("resolving") as report, job.open_repository(report) as repository:
            job = settled(job, repository)
            request = named(job.request, job.host, repository)
            found = resolved(job, request, repository, lambda _: on_refusal(asked))
            from_conda = _newer_from_conda(Variations(request, job.host), found, repository)
    except Incompatible as error:
        on_refusal(asked)
        raise Refusal(error, job.subject) from error
    if found.foreign.obstacle:
        found = replace(found, warnings=(*found.warnings, unlockable_warning(found.foreign)))
    findings = Findings(job.subject, (), found.warnings, (*found.fixes, *from_conda))
    notes = list(_notes(found, job.host)) if found.use_gpu else []
    return Explained(asked, job.host, found, findings, notes)


def matrix(settings: Settings, listener: Listener) -> Matrix:
    """Judges every build of torch for the host. Raises `BadInput` or `NoAnswer`."""
    job = read_job(one_target(settings, Purpose.EXPLAIN), listener)
    if {key_name(each.name) for each in job.request.requirements} != {TORCH}:
        hint = "cudalock explain 'torch>=2' --matrix"
        raise BadInput("--matrix is for torch alone", hints=[hint])
    with (
        listener.progress("reading the index") as report,
        Repository(job.indexes, cache_dir(), report) as repository,
    ):
        return Matrix(job, cells(job.request, job.host, repository))


def _newer_from_conda(problem: Variations, wheels: Resolution, repository: Repository) -> list[Fix]:
    """Returns the fix of using conda's builds, for wheels that an old system holds back."""
    held = [each for each in wheels.held_back if each.is_of_system and not is_foreign(each.name)]
    names, deadline = [each.name for each in held], time.monotonic() + TIME_LIMIT
    offers = conda_fixes(problem, names, repository, deadline)[0] if held else []
    return [
        fix
        for fix, resolution in offers
        if any(
            pin.version > Version(each.version)
            for each in held
            for pin in resolution.provided
            if pin.name == each.name
        )
    ]


def _notes(resolution: Resolution, host: Host) -> Iterator[str]:
    builds = [(pin.name, pin.needs) for pin in resolution.pins if pin.needs]
    builds += ((pin.name, pin.needs[0]) for pin in resolution.conda_pins if pin.needs)
    libtorch = resolution.by_name.get(LIBTORCH)
    if isinstance(libtorch, ForeignPin) and libtorch.needs and TORCH not in resolution.by_name:
        builds.append((LIBTORCH, libtorch.needs[0]))
    for name, needs in builds:
        yield from false_suspects(name, needs, host, resolution.warnings)
