"""Every fix that `doctor` prints in a test is carried out afterwards, and has to cure.

The `cudalock` fixture saves the test's files and variables whenever `doctor` offers a fix. Once the
test has passed, each fix is applied to a fresh copy of that state. An action is carried out by its
words, as a user would read them: see `support.actions`.

A log is judged by the program that wrote it, so it must come from `Patient.fails`. A pasted one has
nothing to run again; `diagnose/test_table_cures.py` accounts for what those print.
"""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.actions import ACTIONS, BEYOND_TESTS

_HOST_FLAGS = ("--host", "--driver", "--gpu", "--distro", "--glibc", "--cuda", "--allow")


@dataclass
class Visit:
    arguments: list[str]
    program: str | None
    variables: dict[str, str]
    copy: Path


class Patient:
    """A test's folder and variables, and the program that fails there."""

    def __init__(self, root, store, cudalock):
        self.root, self.log, self.cudalock = root, root / "log", cudalock
        self.program, self.arguments, self.report = None, [], {}
        self.matching = {}
        """The requirements for a `torch` and an `extension` that each suit the other's build."""
        self._store, self._visits = store, {}

    def fails(self, program=None):
        """Runs a shell command, or the last one again, and saves its errors as the log."""
        self.program = program or self.program
        done = subprocess.run(self.program, shell=True, capture_output=True, check=False)
        self.log.write_bytes(done.stderr)
        return bool(done.returncode)

    def note(self, arguments, output):
        is_log = any(word.startswith("--log") for word in arguments)
        if not re.search(r'^fix\b|"fixes": \[\s*\{', output, re.MULTILINE):
            return
        if (is_log and not self.program) or (arguments[0], output) in self._visits:
            return
        copy = self._store() / "root"
        shutil.copytree(self.root, copy, symlinks=True, ignore=self._cache)
        plain = [word for word in arguments if word != "--json"]
        visit = Visit(plain, self.program if is_log else None, dict(os.environ), copy)
        self._visits[arguments[0], output] = visit

    def cure_all(self):
        last = dict(os.environ)
        try:
            for visit in self._visits.values():
                self._cure(visit)
        finally:
            _set_variables(last)

    def _cure(self, visit):
        self._restore(visit)
        self.report = self.cudalock(*visit.arguments, "--json").json
        # Of several possible causes, only the true one's fix has anything to act on.
        is_ranked = any(cause.get("check") for cause in self.report["causes"])
        applied = 0
        for number, fix in enumerate(self.report["fixes"], 1):
            ways = [(_solved, (number, fix["args"]))] if "args" in fix else _ways(fix["message"])
            assert ways or re.search("|".join(BEYOND_TESTS), fix["message"]), fix
            done = [self._cures(visit, fix, action, words) for action, words in ways]
            assert any(done) or is_ranked or not ways, f"nothing to act on: {fix}"
            applied += any(done)
        assert applied or not is_ranked, self.report

    def _cures(self, visit, fix, action, words):
        self._restore(visit)
        if action(self, *words) is False:
            return False
        failure = f"{action.__name__} does not cure: {fix}"
        if self.program:
            assert not self.fails(), f"{failure}\n{self.log.read_text()}"
        else:
            after = self.cudalock(*self.arguments, "--json").json
            before, left = ({c["message"] for c in r["causes"]} for r in (self.report, after))
            assert not left if "args" in fix else left < before, f"{failure}\n{after['causes']}"
        return True

    def _restore(self, visit):
        for path in self.root.iterdir():
            if path.is_dir() and not path.is_symlink():
                path.name == "cache" or shutil.rmtree(path)
            else:
                path.unlink()
        shutil.copytree(visit.copy, self.root, symlinks=True, dirs_exist_ok=True)
        os.chdir(self.root / "project")
        _set_variables(visit.variables)
        self.program, self.arguments = visit.program, visit.arguments

    def _cache(self, folder, _names):
        return ["cache"] if Path(folder) == self.root else []

    def succeeds(self, *arguments):
        result = self.cudalock(*arguments)
        assert result.code in (0, 3), result.out + result.err


def _ways(message):
    """A fix may offer several ways, and each has to cure by itself."""
    found = ((action, re.search(pattern, message, re.IGNORECASE)) for pattern, action in ACTIONS)
    return [(action, match.groups()) for action, match in found if match]


def _solved(patient, number, arguments):
    if patient.program:
        patient.succeeds(*patient.arguments, "--apply-fix", number)
        patient.succeeds("sync")
        patient.program = re.sub(r"\S*env/bin/", ".venv/bin/", patient.program)
        return
    patient.succeeds("resolve", *arguments)
    patient.succeeds("install", "--prefix=cured", "--ignore-host")
    pairs = (arguments[n : n + 2] for n, word in enumerate(arguments) if word in _HOST_FLAGS)
    patient.arguments = ["doctor", "--prefix=cured", *(word for pair in pairs for word in pair)]


def _set_variables(variables):
    os.environ.clear()
    os.environ.update(variables)
