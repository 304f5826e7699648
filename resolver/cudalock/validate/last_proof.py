"""What `sync` last proved of an environment, so that it need not prove it again."""

import glob
import hashlib
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cudalock.install.prefix.layout import read_receipt, site_folders
from cudalock.lock.lockfile import Lock
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.paths import IS_WINDOWS
from cudalock.project.code.files import is_auxiliary, stamps
from cudalock.project.code.imported import ProjectCode, read_project

INFLUENTIAL = ("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")
"""The variables that can change what loads."""


def influential() -> dict[str, str]:
    """Returns those that are set, and on Windows the part of `PATH` that has CUDA's DLLs."""
    found = {name: os.environ.get(name, "") for name in INFLUENTIAL}
    if IS_WINDOWS:
        folders = filter(None, os.environ.get("PATH", "").split(os.pathsep))
        toolkits = (each for each in folders if glob.glob("cu*64_*.dll", root_dir=each))
        found |= {"PATH": os.pathsep.join(toolkits), "CUDA_PATH": os.environ.get("CUDA_PATH", "")}
    return {name: value for name, value in found.items() if value}


class LastProof:
    """It is kept in the receipt, and so goes with the environment."""

    def __init__(self, prefix: Path, request: Request, here: Host) -> None:
        self._prefix, self._folder = prefix, request.folder
        self._saved = receipt.proof if (receipt := read_receipt(prefix)) else {}
        variables = list(influential().items())
        self._host = _digest((here.driver, here.gpus, here.driver_problem, request.base, variables))
        self._stamps = {request.folder.resolve(): stamps(request.folder)} if request.folder else {}
        self._files = _digest(list(self._stamps.values()))

    @property
    def has_code_changed(self) -> bool:
        """Whether the project uses something else of other packages than at the last proof."""
        return self._has_changed("uses")

    def outcome(self, lock: Lock) -> str:
        """Returns the last validation's outcome for the installed lock, if that still holds."""
        now = {"host": self._host, "packages": self._packages(lock)}
        holds = now.items() <= self._saved.items() and not self._has_changed("checks")
        return self._saved.get("outcome", "") if holds else ""

    @property
    def exception(self) -> str:
        """What the last validation left out of "everything loads", as a phrase."""
        return self._saved.get("exception", "")

    def was_tried(self, failures: Iterable[str]) -> bool:
        """Whether these are the very imports that a repair has already left failing."""
        return self._saved.get("unrepaired") == _digest(sorted(failures))

    def renew(self) -> None:
        """Spares the next run from reading files whose edits have changed no import."""
        self._write(self._saved | {"files": self._files})

    def save(self, lock: Lock, outcome: str, exception: str, unrepaired: Iterable[str]) -> None:
        """With no `outcome`, the next run validates again."""
        found = {"outcome": outcome, "exception": exception}
        found |= {"unrepaired": _digest(sorted(unrepaired)), "packages": self._packages(lock)}
        self._write(found | {"host": self._host, "files": self._files, **self._digests})

    def _write(self, proof: dict[str, str]) -> None:
        if (receipt := read_receipt(self._prefix)) and receipt.proof != proof:
            replace(receipt, proof=proof).save(self._prefix)

    def _has_changed(self, key: str) -> bool:
        is_edited = self._saved.get("files", self._files) != self._files
        return is_edited and self._saved.get(key) != self._digests[key]

    @cached_property
    def _digests(self) -> dict[str, str]:
        code = read_project(self._folder) if self._folder else ProjectCode()
        uses = [use for use in code.uses if use.top not in sys.stdlib_module_names]
        imports = [each for each in code.imports if each.name not in sys.stdlib_module_names]
        checks = uses, imports, code.missing, code.compiled, code.unread, code.unparsed
        folders = sorted({each.folder for each in code.from_above})
        return {"uses": _digest([*uses, *folders]), "checks": _digest(checks)}

    def _packages(self, lock: Lock) -> str:
        """Covers those added by hand, and every edit of one that is installed in place."""
        records = (path for site in site_folders(self._prefix) for path in site.glob("*-info"))
        found: list[object] = [sorted(path.name for path in records)]
        for each in (package.directory for package in lock.pylock.packages if package.directory):
            if (folder := lock.place(each.path)) not in self._stamps:
                self._stamps[folder] = stamps(folder)
            found += (stamp for stamp in self._stamps[folder] if not is_auxiliary(stamp[0]))
        return _digest(found)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
