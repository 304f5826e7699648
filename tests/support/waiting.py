"""Waiting for another process, so that a busy machine only makes a test slower."""

import subprocess
import time

PATIENCE = 120
"""The seconds after which what a test waits for is taken never to come."""


def eventually(is_so):
    """Returns whether a condition comes to hold."""
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def run_out_of_time_when(monkeypatch, is_so):
    """Makes the time limit of a shell's command pass once a condition holds, and no sooner."""
    wait = subprocess.Popen.wait

    def waiting(process, timeout=None):
        if timeout and isinstance(process.args, str):
            assert eventually(is_so)
            timeout = 0
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", waiting)
