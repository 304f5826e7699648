"""Resolving by trial: install, load, and move what a failure points to until it is gone."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from cudalock.errors import BadInput, BuildFailed, Incompatible, NoAnswer
from cudalock.files import scratch_folder
from cudalock.host.target import stand_in
from cudalock.install.create import create, digest
from cudalock.install.prefix.conda_meta import owners
from cudalock.lock.earlier import locked_files
from cudalock.lock.lockfile import Lock, parse_lock
from cudalock.lock.write import lock_text
from cudalock.logs.outages import shows_outage
from cudalock.model.causes import Cause
from cudalock.model.ecosystems import CONDA
from cudalock.model.host import Host
from cudalock.model.request import Observation, Request
from cudalock.paths import remove_tree
from cudalock.project.code.imported import read_project
from cudalock.solve.catalog import Catalog
from cudalock.solve.offers.releases import is_outgrown
from cudalock.solve.pins import Pin, Resolution
from cudalock.solve.resolve import resolve
from cudalock.solve.solution import SearchLimit
from cudalock.solve.wrappers.lockable import lockable
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv, UvFailed
from cudalock.validate.bytecode import Bytecode
from cudalock.validate.probing import CheckResult
from cudalock.validate.stages import Stage, is_of_host
from cudalock.validate.validation import Validation, validate
from cudalock.workflow.repair.blame import Lead, Leads

MAX_ENVIRONMENTS = 16
MAX_LEADS = 4
"""The most leads that are followed for one failure."""
_MAX_BYTES_TO_REFINE = 1 << 30


@dataclass(frozen=True)
class Trial:
    request: Request
    """The request, with what was observed on the way."""
    resolution: Resolution
    validation: Validation


class _OutOfTries(Exception):
    pass


class Bench:
    """A context manager. Its methods raise `BadInput` or `NoAnswer`."""

    def __init__(
        self,
        target: Host,
        here: Host,
        repository: Repository,
        time_limit: float,
        path: Path,
        install: Callable[[Lock], Path] | None = None,
    ) -> None:
        """`path` is the lock's. `install` gives a lock's environment, by default a scratch one."""
        self._target, self._here = target, stand_in(here, target)
        self._repository, self._time_limit, self._path = repository, time_limit, path
        self._install = install or self._in_scratch
        self._stack, self._tried = ExitStack(), 0
        self._fetched: set[str] = set()
        self._validations: dict[str, Validation] = {}
        """By the environment's digest, since several steps may lead to the same releases."""
        self.gave_up = False
        """Whether it ran out of environments with leads still to follow."""
        self.of_any_host: set[Observation] = set()
        """The steps that it has taken for a failed import, which no other GPU would change."""

    def __enter__(self) -> Self:
        self._folder = self._stack.enter_context(scratch_folder("validate-"))
        self._bytecode = Bytecode(self._folder / "bytecode")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def lock_of(self, request: Request, resolution: Resolution) -> Lock:
        return parse_lock(self._path, lock_text(self._path, request, self._target, resolution))

    def tried(self, request: Request, resolution: Resolution) -> Trial:
        """Installs and validates a resolution.

        Each environment has the same path, so that most of the bytecode is compiled once.
        """
        self._fetched.update(pin.file.url for pin in resolution.pins)
        lock = self.lock_of(request, resolution)
        if (files := digest(lock, self._folder)) not in self._validations:
            self._validations[files] = self._validated(lock, request)
        return Trial(request, resolution, self._validations[files])

    def _validated(self, lock: Lock, request: Request) -> Validation:
        self._tried += 1
        if causes := lock.check(self._here, gpu=False).causes:
            raise BadInput(
                f"--validate needs a machine that can load the lock: {causes[0]}",
                hints=["resolve without it, and run `cudalock validate` on the target"],
            )
        prefix = self._install(lock)
        self._bytecode.prepare(prefix, locked_files(lock))
        found = validate(
            prefix,
            self._here,
            self._time_limit,
            self._repository.report,
            request.folder,
            offline=self._repository.settings.offline,
            bytecode=self._bytecode.folder,
        )
        check_evidence(found)
        return in_condas_names(found, prefix).allowing(request.allow)

    def _in_scratch(self, lock: Lock) -> Path:
        remove_tree(prefix := self._folder / "environment")
        create(lock, prefix, Uv(self._repository.settings), self._repository.report)
        return prefix

    def mended(self, trial: Trial) -> Trial:
        """Returns the trial with as many failures mended as can be.

        The project's own imports come last.
        """
        first, followed = trial, set[tuple[str, ...]]()
        try:
            trial = self._with_missing(trial)
            while failure := next(self._open_failures(trial, followed), None):
                cause, check = failure
                followed.add(check.mark)
                self._repository.report(f"{cause}: {cause.found}")
                catalog = Catalog(trial.request, self._target, self._repository)
                leads = Leads(catalog, trial.resolution).of(cause, check)[:MAX_LEADS]
                if check not in _kernel_checks(trial.validation):
                    self.of_any_host.update(step for lead in leads for step in lead.steps)
                outcomes = (self._follow(lead, trial, check) for lead in leads)
                trial = next((o for o in outcomes if o and not _breaks_more(o, trial)), trial)
        except _OutOfTries:
            self.gave_up = True
        return self._without_harmful(trial, first)

    def _without_harmful(self, trial: Trial, first: Trial) -> Trial:
        """Takes out each added package that has only turned a warning into a failure."""
        found = trial.validation
        worse = (found.blocking & first.validation.failed) - first.validation.blocking
        culprits = {
            check.provider or check.package for check in found.failures if check.name in worse
        }
        culprits -= {c.usual for c in first.validation.failures if first.validation.fails_on([c])}
        new = [seen for seen in trial.request.observed if seen not in first.request.observed]
        if not (harmful := culprits & {seen.package for seen in new if not seen.versions}):
            return trial
        kept = (seen for seen in new if harmful.isdisjoint((seen.package, seen.cause.package)))
        return self.tried(*solved) if (solved := self._solved(first.request, *kept)) else first

    def _with_missing(self, trial: Trial) -> Trial:
        """Adds the packages of all the modules that are lacking, in one environment."""
        leads = Leads(Catalog(trial.request, self._target, self._repository), trial.resolution)
        failures = self._open_failures(trial, set())
        absent = ((cause, c) for cause, c in failures if c.module and not c.provider)
        firsts = (lead.steps[0] for pair in absent for lead in leads.of(*pair))
        steps = list({step.package: step for step in firsts if not step.versions}.values())
        if not (steps[1:] and (solved := self._solved(trial.request, *steps))):
            return trial
        self._repository.report(f"adding {', '.join(step.package for step in steps)}")
        self.of_any_host.update(steps)
        with passing_over_failed_builds():
            return trial if _breaks_more(found := self.tried(*solved), trial) else found
        return trial

    def _solved(self, request: Request, *seen: Observation) -> tuple[Request, Resolution] | None:
        request = replace(request, observed=(*request.observed, *seen))
        found = solution_for(request.varied(no_compile=True), self._target, self._repository)
        # Where a package cannot be added, the search escapes to another release of its importer.
        is_whole = found and all(each.versions or each.package in found.by_name for each in seen)
        if not (found and is_whole):
            return None
        catalog = Catalog(request, self._target, self._repository)
        names = {each.package for each in seen if each.versions}
        moved = (pin for pin in found.pins if pin.name in names)
        return None if any(_is_outgrown(pin, catalog) for pin in moved) else (request, found)

    def _open_failures(
        self, trial: Trial, followed: set[tuple[str, ...]]
    ) -> Iterator[tuple[Cause, CheckResult]]:
        """Yields the failures that are still to be followed.

        A kernel's failure on a GPU that is not the target's is no reason to change its lock. Nor
        does any release have what a project has added to its own copy of a package.
        """
        kernels = _kernel_checks(trial.validation)
        copies = read_project(folder).copies if (folder := trial.request.folder) else {}
        for cause, check in _failures(trial.validation):
            if check.is_own and check.name.partition(".")[0] in copies:
                continue
            if check.mark not in followed and not (check in kernels and self._here.lacks_gpu):
                pin = trial.resolution.by_name.get(cause.package)
                yield replace(cause, version=str(pin.version)) if pin else cause, check

    def _follow(self, lead: Lead, trial: Trial, failed: CheckResult) -> Trial | None:
        """Returns the weakest step that mends the failure, by galloping and then bisection."""

        @cache
        def solved(place: int) -> tuple[Request, Resolution] | None:
            return self._solved(trial.request, lead.steps[place])

        @cache
        def outcome(place: int) -> Trial | None:
            """Returns the trial of a step, or None if that cannot be solved or built."""
            if not (found := solved(place)):
                return None
            if self._tried >= MAX_ENVIRONMENTS:
                raise _OutOfTries
            seen = lead.steps[place]
            self._repository.report(
                f"trying without {seen}" if seen.versions else f"adding {seen.package}"
            )
            with passing_over_failed_builds():
                return self.tried(*found)
            return None

        def is_past(place: int) -> bool:
            found = outcome(place)
            return not found or all(failed.mark != c.mark for c in found.validation.failures)

        def is_better(place: int) -> bool:
            """Returns whether a step mends it cheaply.

            A newer release is not worth another torch.
            """
            pins = found[1].pins if (found := solved(place)) else ()
            new = (pin.download_size or 0 for pin in pins if pin.file.url not in self._fetched)
            return sum(new) < _MAX_BYTES_TO_REFINE and is_past(place)

        self._fetched.update(pin.file.url for pin in trial.resolution.pins)
        last, start = len(lead.steps) - 1, 0
        galloping = dict.fromkeys(min(4**n - 1, last) for n in range(last.bit_length() + 1))
        for end in [last] if lead.is_dated else galloping:
            if is_past(end):
                try:
                    if lead.is_read and not (end and is_better(end - 1)):
                        return outcome(end)
                    return outcome(bisect_left(range(last + 1), True, start, end, key=is_better))
                except _OutOfTries:
                    self.gave_up = True
                    return outcome(end)
            start = end + 1
        return None


def _is_outgrown(pin: Pin, catalog: Catalog) -> bool:
    """Whether the search has gone far back only because a repair compiles nothing."""
    releases = catalog.with_files(pin.name)
    own = (each for each in releases if each.version == pin.version)
    return any(is_outgrown(each, other) for each in own for other in releases)


def solution_for(
    request: Request, host: Host, repository: Repository, deadline: float = math.inf
) -> Resolution | None:
    """Returns None where there is none, with no search for causes or fixes."""
    with suppress(Incompatible, SearchLimit), passing_over_failed_builds():
        return lockable(resolve(request, host, repository, deadline), request, host, repository)
    return None


def in_condas_names(found: Validation, prefix: Path) -> Validation:
    names = {name: CONDA + each.name for name, each in owners(prefix).items()}
    causes = tuple(replace(c, package=names.get(c.package, c.package)) for c in found.causes)

    def renamed(stage: Stage) -> Stage:
        checks = (replace(c, provider=names.get(c.provider, c.provider)) for c in stage.checks)
        return replace(stage, checks=tuple(checks))

    runs = (replace(run, stages=tuple(map(renamed, run.stages))) for run in found.runs)
    return replace(found, causes=causes, runs=tuple(runs))


def may_be_mended(found: Validation) -> bool:
    return any(_failures(found))


def check_evidence(found: Validation) -> None:
    """Raises `NoAnswer` if the network or the disk is behind a failure, and so no release is."""
    if cause := next((each for each in found.causes if shows_outage(each.found)), None):
        raise NoAnswer(f"validation met a fault of the network or the disk: {cause.found}")


@contextmanager
def passing_over_failed_builds() -> Iterator[None]:
    """Suppresses a failed build, which rules a release out.

    Any other failure says nothing of it.
    """
    try:
        yield
    except (BuildFailed, UvFailed) as error:
        is_build = isinstance(error, BuildFailed) or error.unbuilt
        if not is_build or shows_outage(str(error)):
            raise


def _breaks_more(after: Trial, before: Trial) -> bool:
    """Returns whether a check that passed now fails.

    One that only an example has does not count.
    """
    passed = before.validation.tried - before.validation.failed
    return any(c.name in passed and (c.is_own or not c.file) for c in after.validation.failures)


def _kernel_checks(found: Validation) -> set[CheckResult]:
    stages = (stage for run in found.runs for stage in run.stages)
    return {check for stage in stages if stage.name == "kernel" for check in stage.checks}


def _failures(found: Validation) -> Iterator[tuple[Cause, CheckResult]]:
    """Yields the failures that another release might mend: those under any variables."""
    anyway = {check.name for check in found.runs[0].failures}
    checks: dict[str | None, CheckResult] = {}
    for check in (each for run in found.runs for each in run.failures):
        if check.name in anyway & found.failed:
            checks.setdefault(check.failure, check)
    own = (c for c in found.warnings if c.found in checks and _is_worth_trying(checks[c.found]))
    causes = (cause for cause in (*found.causes, *own) if cause.found in checks)
    return (
        (cause, checks[cause.found]) for cause in causes if not is_of_host(cause.code, cause.found)
    )


def _is_worth_trying(check: CheckResult) -> bool:
    """Returns whether a mere warning is about the project's main code, and may have a cure."""
    return check.is_own and check.optional and bool(check.usual or not check.is_absent)
