"""The program: it parses the command line, runs a command, and turns errors into exit codes."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence

from cudalock.cli.parser import make_parser
from cudalock.garbage import OBJECTS_PER_COLLECTION

_PIPE_CLOSED = 141
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments` it is the program itself, and Ctrl-C ends the process."""
    if arguments is None and sys.getfilesystemencoding() == "ascii" and sys.argv[1:2] != ["run"]:
        # As under LC_ALL=C with PYTHONUTF8=0, where neither we nor a build could name most files.
        variables = os.environ | {"LC_ALL": "C.UTF-8", "PYTHONUTF8": "1"}
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], variables)
    if arguments is None:
        gc.set_threshold(OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    try:
        return _run(arguments)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        if arguments is None:  # Python would first wait for each thread that a server holds up.
            os._exit(_INTERRUPTED)
        return _INTERRUPTED


def _run(arguments: Sequence[str] | None) -> int:
    parser, _ = make_parser()
    options, leftovers = parser.parse_known_args(arguments)
    # argparse stops collecting positionals at the first flag, but people put them anywhere.
    if "requirements" in options and not any(word.startswith("-") for word in leftovers):
        options.requirements += leftovers
    elif leftovers:
        from cudalock.urls import quotable

        parser.error(f"unrecognized arguments: {' '.join(map(quotable, leftovers))}")

    from cudalock.cli.commands import COMMANDS, settings_of
    from cudalock.errors import CudalockError, NoAnswer
    from cudalock.report.terminal import Terminal

    if isinstance(sys.stdout, io.TextIOWrapper):  # Names come from users, whatever their locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    can_apply = "apply_fix" in options and not getattr(options, "check", "log" in options)
    terminal = Terminal(as_json=options.json, can_apply=can_apply)
    try:
        status = COMMANDS[options.command](options, settings_of(options), terminal)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        _discard_stdout()
        return _PIPE_CLOSED
    except CudalockError as error:
        failure = error
    except OSError as error:
        from cudalock.files import UNWRITABLE_CACHE, cache_dir

        where = f"{error.filename}: " if error.filename else ""
        is_of_cache = where.startswith(str(cache_dir())) and error.errno != errno.ENOSPC
        failure = NoAnswer(
            f"{where}{error.strerror or error}", hints=[UNWRITABLE_CACHE] * is_of_cache
        )
    try:
        terminal.fail(failure)
        sys.stdout.flush()
    except OSError:  # The output is on the disk that is full.
        _discard_stdout()
    return failure.exit_code


def _discard_stdout() -> None:
    """Or Python would try to flush it again as it exits, and change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
