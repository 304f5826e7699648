"""Asking a program of this machine a question."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_TIME_LIMIT = 20


def printed(command: Sequence[str | Path], *, with_errors: bool = False) -> str:
    """Returns its output, or nothing if it is missing, fails or hangs."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if with_errors else subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
            timeout=_TIME_LIMIT,
            check=True,
        ).stdout
    return ""
