"""One lock to be made or checked: its inputs, and the lock that is there."""

import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.pylock import Pylock

from cudalock.cli.options import check_time_limit, index_settings
from cudalock.cli.output import Output
from cudalock.cli.project import jobs
from cudalock.cli.request import on_python, repository_for, request_and_host
from cudalock.errors import BadInput, CudalockError, NoAnswer
from cudalock.files import MAX_TOML_BYTES, check_writable, read_start
from cudalock.host.platforms import Interpreter
from cudalock.lock.earlier import earlier_pins, observed_in, read_earlier
from cudalock.lock.lockfile import Lock, check_lock_name
from cudalock.lock.other_tools import OtherLock
from cudalock.lock.package_indexes import homes_in
from cudalock.lock_format import UnknownFormat
from cudalock.model.earlier import Earlier
from cudalock.project.workspace import workspace_root
from cudalock.sources.index.index_pinning import marks
from cudalock.urls import local_path

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from cudalock.sources.repository import Repository

EVERYTHING = ""
"""What `--upgrade` holds when it is given no name."""


class Overtaken(NoAnswer):
    """Another command has changed a lock since this one read it."""


class Job:
    def __init__(self, options: Namespace, output: Output) -> None:
        self.options = options
        self._output = output
        self.old = _replaced(options, output)
        self._read = _contents(options.output)
        installed = {}
        if options.command == "sync" and not self.old:
            from cudalock.cli.adopting import hand_installed, keep_sources

            keep_sources(options, installed := hand_installed(options.prefix))
        request, self.host = request_and_host(options, output)
        self.settings = index_settings(options)
        others = (each.url for each in self.settings.indexes if each.url != self.settings.index_url)
        marked = marks(url for url in others if not local_path(url))
        self.request = replace(
            request,
            for_lock=replace(request.for_lock, other_indexes=marked),
            observed=observed_in(options.lock, request, self.host),
        )
        self._has_own_python = output.has_own_python
        is_first = not (self.old or EVERYTHING in getattr(options, "upgrade", ()))
        theirs = self._adopted(installed) if installed else None
        self.other = (self._other_lock() or theirs) if is_first else None
        """uv's or Poetry's lock, or a venv's packages, where the pins start from those."""

    def _adopted(self, installed: "Mapping[str, Distribution]") -> OtherLock:
        """Takes the Python of a venv that another tool made, and returns its packages."""
        from cudalock.install.prefix.layout import INSTALLERS, venv_python

        options = self.options
        python = venv_python(options.prefix) or self.host.python
        is_allowed = Interpreter(replace(self.host, python=python)).satisfies(options.pythons)
        if options.may_choose_python and is_allowed:
            options.may_choose_python = installed.keys() <= INSTALLERS
            self.host = on_python(self.host, python, options)
        versions = {name: each.version or "" for name, each in installed.items()}
        return OtherLock.of_installed(options.prefix, versions)

    def check_not_overtaken(self) -> None:
        """Raises `Overtaken`, since writing the lock now would undo the other command's work."""
        if _contents(self.options.output) != self._read:
            raise Overtaken(f"{self.options.output} was changed meanwhile, so nothing was written")

    def _other_lock(self) -> OtherLock | None:
        folders = [Path(each).parent for each in self.options.requirement]
        roots = filter(None, map(workspace_root, folders))
        return OtherLock.find([*folders, *roots], Interpreter(self.host))

    def settle(self, repository: "Repository") -> None:
        """Finds the day and the Python of a first lock."""
        from cudalock.cli.dating import settled

        before = self.host
        self.request, self.host = settled(
            self.options, self.request, self.host, self.other, repository, self._output
        )
        if self.other and self.host != before:
            self.other = self._other_lock() or self.other

    def take_over(self) -> None:
        """Make what is printed from now on be about this lock."""
        output = self._output
        output.options, output.host = self.options, self.host
        output.has_own_python = self._has_own_python

    def earlier(self, upgrade: Sequence[str]) -> Earlier:
        if self.other:
            return self.other.earlier(upgrade)
        if not self.old or EVERYTHING in upgrade:
            return Earlier(is_dropped=EVERYTHING in upgrade)
        cuda = self.request.cuda and str(self.request.cuda)
        is_alike = isinstance(self.old, Lock) and self.old.request.get("cuda") == cuda
        return replace(earlier_pins(self.old, upgrade), any_variant=not is_alike)

    @contextmanager
    def solving(self) -> Iterator["Repository"]:
        self.take_over()
        target = f" for {self.options.target}" if self.options.target else ""
        try:
            with (
                self._output.progress(f"resolving{target}") as report,
                repository_for(self.request, self.host, self.settings, report) as repository,
            ):
                repository.indexes.homes = homes_in(self.old, self.options.output)
                yield repository
        except CudalockError as error:
            error.args = (self._placed(error),)
            raise

    def announce(self, error: CudalockError) -> None:
        if not self.options.apply_fix:
            self._output.announce(self._placed(error))

    def _placed(self, error: CudalockError) -> str:
        return f"target {self.options.target}: {error}" if self.options.target else str(error)


def _contents(path: Path) -> bytes:
    return read_start(path, MAX_TOML_BYTES) if path.is_file() else b""


def _replaced(options: Namespace, output: Output) -> Lock | Pylock | None:
    """Raises `BadInput` unless the file is a lock. A damaged one has lost its hosts and indexes."""
    path = options.output
    if options.lock or not path.is_file() or not path.stat().st_size:
        lock: Lock | None = options.lock
        return lock
    try:
        return read_earlier(path)
    except UnknownFormat:
        raise
    except BadInput as error:
        with path.open("rb") as file:
            is_lock = re.search(
                rb"lock-version|\[\[packages\]\]|cudalock resolve", file.read(1 << 20)
            )
        if not is_lock:
            raise BadInput(f"{path} is not a lock, so it was left as it is") from error
        if getattr(options, "check", False) or not options.fresh:
            hint = "mend it, or start over with --fresh and the flags that it was made with"
            raise BadInput(str(error), hints=[hint]) from error
        output.note(f"{error}; its pins were not kept", "warning", "yellow")
        return None


def lock_jobs(options: Namespace, output: Output) -> list[Job]:
    check_time_limit(options)
    flags = jobs(options)
    for each in flags:
        check_writable(each.output)
        check_lock_name(each.output)
    return [Job(each, output) for each in flags]
