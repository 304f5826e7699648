"""`cudalock run`."""

import os
import shutil
import signal
import subprocess
from argparse import Namespace

from cudalock.cli.output import Output
from cudalock.errors import BadInput
from cudalock.install.prefix.activation import inside
from cudalock.sources.uv import python_in


def run(options: Namespace, output: Output) -> int:
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words:
        raise BadInput("no command was given", hints=["for example: cudalock run -- cargo build"])
    prefix = options.prefix.absolute()
    if not python_in(prefix).exists():
        raise BadInput(
            f"there is no environment at {options.prefix}",
            hints=["make one with `cudalock install`, or name one with --prefix"],
        )
    variables = inside(prefix, os.environ)
    if not (program := shutil.which(words[0], path=variables["PATH"])):
        raise BadInput(f"there is no command {words[0]}")
    command = [program, *words[1:]]
    if os.name != "nt":  # There `exec` would return to the shell while the command still ran.
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(program, command, variables)
    return subprocess.run(command, env=variables, check=False).returncode
