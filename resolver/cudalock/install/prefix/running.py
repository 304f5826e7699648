"""Running a program in an environment, in place of this process."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.install.prefix.activation import inside

_PLAIN_TO_CMD = re.compile(r"[\w#$*+./:?@\\-]+")


def run_in(prefix: Path, words: Sequence[str]) -> int:
    """Only on Windows does it return, with the program's status. Raises `BadInput`."""
    variables = inside(prefix.absolute(), os.environ)
    if not (program := shutil.which(words[0], path=variables["PATH"])):
        raise BadInput(f"there is no command {words[0]}")
    command = [program, *words[1:]]
    if sys.platform != "win32":
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(program, command, variables)
    return _wait_for(command, variables)


def _wait_for(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Windows' `exec` would return to the shell while the program still ran."""
    # The program gets Ctrl-C too, and decides. Ignoring it outright would be inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    is_batch = command[0].lower().endswith((".bat", ".cmd"))
    line = " ".join(map(for_cmd, command)) if is_batch else command
    status = subprocess.run(line, shell=is_batch, env=variables, check=False).returncode
    return status - (status >> 31 << 32)  # `sys.exit` takes a crash's status only signed.


def for_cmd(word: str) -> str:
    """Returns a word as a batch file is to get it. Raises `BadInput`.

    cmd reads that line, and would take an unquoted `&` for the start of another command.
    """
    if re.search(r'[\r\n]|%.*%|".*[&|<>^]|[&|<>^].*"', word):
        raise BadInput(f"cmd would not pass {word!r} on to a batch file as it is")
    return word if _PLAIN_TO_CMD.fullmatch(word) else '"{}"'.format(word.replace('"', '""'))
