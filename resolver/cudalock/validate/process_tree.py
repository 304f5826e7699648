"""Ending a shell's command together with all that it has started."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SET_QUOTA_AND_TERMINATE = 0x0101  # The access that AssignProcessToJobObject asks for.


@contextmanager
def ending_tree(pid: int) -> Iterator[None]:
    """The process must have been started in a session of its own, which Windows ignores."""
    if sys.platform != "win32":

        def end() -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)

        def end_both(number: int, _: object) -> None:
            end()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        # Its session would outlive a closed terminal, or a scheduler's end of this process.
        is_main = threading.current_thread() is threading.main_thread()
        fatal = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
        caught = [each for each in fatal if signal.getsignal(each) is signal.SIG_DFL]
        try:
            for each in caught:
                signal.signal(each, end_both)
            yield
        finally:
            end()
            for each in caught:
                signal.signal(each, signal.SIG_DFL)
    else:  # https://learn.microsoft.com/en-us/windows/win32/procthread/job-objects
        kernel = ctypes.WinDLL("kernel32")  # A handle has 32 significant bits, and so is an int.
        job = kernel.CreateJobObjectW(None, None)
        process = kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)
        kernel.AssignProcessToJobObject(job, process)
        try:
            yield
        finally:
            kernel.TerminateJobObject(job, 1)
            kernel.CloseHandle(process)
            kernel.CloseHandle(job)
