"""Running cudalock in a child process that fails at a chosen step.

A step is a line of cudalock that changes a file or starts a program. Run as a program, this
imports cudalock once and forks for each request, since starting up is most of a run's time.
"""

import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

_CHANGES = {"os.rename", "os.remove", "os.symlink", "shutil.rmtree", "subprocess.Popen"}
_PRELOADED = ("resolve", "install", "download")


@contextmanager
def child_runs():
    """Yields a function that returns the exit code, and whether the run got as far as the step."""
    from support.systems import needs_linux

    needs_linux("it forks")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-P", __file__], **pipes) as server:

        def run(arguments, fault, step=0):
            """`fault` is "kill", "interrupt", "full", or the most bytes that a file may have."""
            request = [arguments, fault, step, os.getcwd(), dict(os.environ)]
            print(json.dumps(request), file=server.stdin)
            reached = (line := server.stdout.readline()) == "reached\n"
            return int(server.stdout.readline() if reached else line), reached

        yield run


def _arm(fault, step, replies):
    seen = []

    def hook(event, details):
        if event not in _CHANGES and not (event == "open" and details[2] & os.O_WRONLY):
            return
        frame = sys._getframe(1)
        while frame and not frame.f_globals.get("__name__", "").startswith("cudalock."):
            frame = frame.f_back
        if not frame or frame.f_globals["__name__"].startswith("cudalock.host"):
            return
        if (place := (frame.f_code, frame.f_lineno, frame.f_back.f_lineno)) not in seen:
            seen.append(place)
            if len(seen) == step:
                os.write(replies, b"reached\n")
                if fault == "full":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.killpg(0, signal.SIGKILL if fault == "kill" else signal.SIGINT)

    if isinstance(fault, int):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (fault, fault))
    else:
        sys.addaudithook(hook)


def _serve():
    from cudalock.cli.main import main

    for name in _PRELOADED:
        __import__(f"cudalock.workflow.{name}")
    replies = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for line in sys.stdin:
        arguments, fault, step, folder, variables = json.loads(line)
        if not (child := os.fork()):
            os.setsid()
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(variables)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            os.dup2(1, 2)
            _arm(fault, step, replies)
            os._exit(main(arguments))
        os.write(replies, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    _serve()
