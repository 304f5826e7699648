"""`sync --test`: running the user's command, and repairing against it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cudalock.host.system import bare_host
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause
from cudalock.validate.command import Obstacle, Ran
from cudalock.validate.probing import CheckResult
from cudalock.validate.stages import Stage
from cudalock.workflow.inputs.target import allows
from cudalock.workflow.repair.runs import Runs
from cudalock.workflow.repair.search import Search, Searched
from cudalock.workflow.repair.sets import Hold, Sets
from cudalock.workflow.solving import Solved


@dataclass(frozen=True)
class Tested:
    ran: Ran
    """How the command did with the set that stands."""
    runs: int
    searched: Searched | None = None
    only_read: frozenset[str] = frozenset()
    """The held packages whose release that breaks it was read, and not run."""

    @property
    def has_no_answer(self) -> bool:
        """Whether it failed in a way that says nothing of the releases, for or against."""
        is_open = self.searched and (self.searched.is_chance or self.searched.is_cut_short)
        is_stopped = self.ran.obstacle in (Obstacle.TIME, Obstacle.OUTAGE)
        return bool(self.ran.failures and (is_open or is_stopped))

    @property
    def stage(self) -> Stage:
        said = self.ran.failures[0].said if self.ran.failures else None
        return Stage("test", (CheckResult("your command", said),))

    @property
    def causes(self) -> tuple[Cause, ...]:
        failures = () if self.has_no_answer else self.ran.failures[:1]
        return tuple(Hold("", None, failure).cause for failure in failures)


def tested(lock: Lock, solved: Callable[[], Solved] | None, old: Lock | None, runs: Runs) -> Tested:
    """`solved` gives the lock's solution, and is None if nothing may move.

    Raises `BadInput` or `NoAnswer`.
    """
    ran = runs.last(lock)
    if not (ran.failures and solved) or ran.obstacle not in (None, Obstacle.PROGRAM):
        return Tested(ran, runs.count)
    first = solved()
    with first.job.naming_errors(), first.job.solving() as repository:
        ran = runs.of(first.lock) or ran
        found = Search(Sets(first, repository), ran, old, runs).result()
    holds = found.best.holds.values()
    read = (h.name for h in holds if h.broken and (h.name, h.broken) not in runs.failed)
    return Tested(found.best.ran, runs.count, found, frozenset(read))


def on_newer_python(target: Solved) -> Solved:
    """Returns an upgrade on the running Python, if that is newer and has as many wheels."""
    job, python = target.job, replace(bare_host().python, patch=None)
    is_newer = python.minor > job.host.python.minor and not python.free_threaded
    if not (is_newer and job.is_python_free and allows(job.inputs, job.host, python)):
        return target
    with job.solving() as repository:
        other = Sets(target, repository).on(python, {})
    if not other or _sdists(other.first) - _sdists(target):
        return target
    job.listener.note(f"trying Python {python} too (--python chooses another)")
    return other.first


def _sdists(target: Solved) -> set[str]:
    return {pin.name for pin in target.resolution.pins if not pin.file.is_wheel}
