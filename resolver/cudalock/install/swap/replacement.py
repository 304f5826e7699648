"""Making an environment beside the one that it is to replace, and swapping it in."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cudalock.files import file_lock
from cudalock.install.create import create, digest, is_current
from cudalock.install.prefix import layout as folder
from cudalock.install.prefix.records import write_manifest
from cudalock.install.swap.user_files import Carried, take_along
from cudalock.lock.lockfile import Lock
from cudalock.paths import remove_tree, unlimited
from cudalock.sources.uv import Uv


def install(lock: Lock, prefix: Path, uv: Uv, report: Callable[[str], None]) -> bool:
    """Whether there was anything to do. A `CudalockError` leaves any environment as it was."""
    folder.check_not_base(prefix, lock.base)
    with replacing(prefix, report) as new:
        if is_current(lock, new.prefix):  # Another run finished while this one waited.
            return False
        new.prepare(lock, uv)
        new.swap_in()
    return True


@contextmanager
def replacing(prefix: Path, report: Callable[[str], None]) -> Iterator["Replacement"]:
    """Runs take turns at a prefix. Whatever is not swapped in by the end is deleted."""
    prefix = prefix.resolve()
    folder.check_replaceable(prefix)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    path = prefix.with_name(f".{prefix.name}.cudalock-lock")
    with file_lock(path):
        try:
            folder.tidy(prefix)
            yield Replacement(prefix, report)
        finally:
            folder.tidy(prefix)
            # Safe while it is held: filelock starts over if the file it waited on is gone.
            with suppress(OSError):
                path.unlink()


class Replacement:
    """Until `swap_in`, the environment at the prefix is only read."""

    def __init__(self, prefix: Path, report: Callable[[str], None]) -> None:
        self.prefix, self._report = prefix, report
        self._staged = folder.staging_path(prefix)
        self._digest = ""
        self._carried = Carried()
        self._seen: list[tuple[str, int]] = []

    def to_try(self, lock: Lock, uv: Uv) -> Path:
        """Returns the lock's environment, with the user's additions, in a place where it runs."""
        # conda's packages have their folder written into them, so those are linked twice.
        self._stage(lock, uv, self._staged if lock.conda else self.prefix)
        return self._staged

    def prepare(self, lock: Lock, uv: Uv) -> None:
        """Does all of the replacing that takes long or may be refused."""
        self._stage(lock, uv, self.prefix)
        folder.check_replaceable(self.prefix)
        folder.check_movable(self.prefix)
        if self._seen != self._contents():  # The user has gone on working in it.
            self._carried = take_along(self.prefix, self._staged)

    def swap_in(self) -> None:
        for note in self._carried.notes:
            self._report(note)
        if self._carried.is_lossy:
            kept = folder.set_aside(self.prefix)
            self._report(f"the old environment is whole in {kept}; delete it once this one will do")
        folder.swap_in(self.prefix)

    def _stage(self, lock: Lock, uv: Uv, final: Path) -> None:
        if self._digest == (wanted := digest(lock, final)):
            return
        self._digest = ""
        folder.check_unused(self.prefix)  # Before the download, and again before the swap.
        remove_tree(self._staged)
        create(lock, self._staged, uv, self._report, final=final, old=self.prefix)
        write_manifest(unlimited(self._staged))
        folder.check_replaceable(self.prefix)
        self._seen = self._contents()
        self._carried = take_along(self.prefix, self._staged)
        self._digest = wanted

    def _contents(self) -> list[tuple[str, int]]:
        found = folder.entries(unlimited(self.prefix)) if os.path.isdir(self.prefix) else ()
        return [(path, entry.inode()) for path, entry in found]
