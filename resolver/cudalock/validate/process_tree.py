"""Ending a shell's command together with all that it has started."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SET_QUOTA_AND_TERMINATE = 0x0101  # The access that AssignProcessToJobObject asks for.


@contextmanager
def ending_tree(pid: int) -> Iterator[None]:
    """The process must have been started in a session of its own, which Windows ignores."""
    if sys.platform != "win32":
        try:
            yield
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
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
