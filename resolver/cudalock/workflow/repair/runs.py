"""The runs of the user's command in one `sync`, each in the environment of a lock."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from cudalock.install.create import digest
from cudalock.install.prefix.conda_meta import owners
from cudalock.lock.earlier import locked_files
from cudalock.lock.lockfile import Lock
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.validate.bytecode import Bytecode
from cudalock.validate.command import Failure, Ran, check_not_used, run_test
from cudalock.workflow.listener import Listener
from cudalock.workflow.repair.sets import versions_in
from cudalock.workflow.repair.trial import passing_over_failed_builds
from cudalock.workflow.settings import MAX_RUNS, Settings


class OutOfRuns(Exception):
    pass


class Runs:
    """Its methods raise `OutOfRuns`, `BadInput` or `NoAnswer`."""

    def __init__(
        self, settings: Settings, listener: Listener, install: Callable[[Lock], Path], scratch: Path
    ) -> None:
        self._settings, self._listener, self._install = settings, listener, install
        self._prefix, self._bytecode = settings.environment.resolve(), Bytecode(scratch)
        self._known: dict[str, Ran] = {}
        self.count = 0
        self.failed: set[tuple[str, Version]] = set()
        """The releases of the sets with which it has failed."""

    def has(self, lock: Lock) -> bool:
        return digest(lock, self._prefix) in self._known

    def sightings(self, failure: Failure) -> int:
        return sum(ran.sightings(failure) for ran in self._known.values())

    def of(self, lock: Lock, news: Sequence[str] = ()) -> Ran | None:
        """Returns how the command did, or None if the lock cannot be built.

        `news` has what sets the lock apart.
        """
        with passing_over_failed_builds():
            return self._known.get(digest(lock, self._prefix)) or self.again(lock, news)
        return None

    def again(self, lock: Lock, news: Sequence[str] = ()) -> Ran:
        if self.count >= MAX_RUNS - 1:  # One is kept for `last`.
            raise OutOfRuns
        return self._run(lock, news)

    def last(self, lock: Lock) -> Ran:
        return self._known.get(digest(lock, self._prefix)) or self._run(lock, ())

    def _run(self, lock: Lock, news: Sequence[str]) -> Ran:
        prefix, settings = self._install(lock), self._settings
        self.count += 1
        # In the real environment it has the bytecode that the user's own runs have.
        bytecode = None if prefix == self._prefix else self._bytecode
        if bytecode:
            bytecode.prepare(prefix, locked_files(lock))
        title = f"test run {self.count}" + f", with {some(news)}" * bool(news)
        with self._listener.progress(title):
            ran = run_test(str(settings.test), prefix, lock.python, settings.time_limit, bytecode)
        check_not_used(self._prefix, self._bytecode)
        self._listener.status(
            f"{title}: {ran.failures[0].said[:200] if ran.failures else 'passed'}"
        )
        ran = _in_condas_names(ran, prefix)
        self.failed.update(versions_in(lock).items() if ran.failures else ())
        self._known.setdefault(digest(lock, self._prefix), ran)
        return ran


def _in_condas_names(ran: Ran, prefix: Path) -> Ran:
    names = {name: CONDA + each.name for name, each in owners(prefix).items()}
    failures = tuple(replace(f, check=f.check.renamed(names)) for f in ran.failures)
    return Ran(ran.ending, failures, frozenset(names.get(each, each) for each in ran.unloaded))
