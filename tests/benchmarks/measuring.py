"""The time, CPU time and peak resident memory of a child process."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

CUDALOCK = Path(sys.executable).with_name("cudalock")
HOST = ("--driver", "580.95.05", "--gpu", "A100", "--distro", "ubuntu:22.04", "--python", "3.11")
CUTOFF = "2026-12-24T00:00:00Z"
TIME_LIMIT = 300

# A child's peak includes what its parent held when it forked, so a small process starts it.
_LAUNCHER = f"""
import os, signal, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
signal.alarm({TIME_LIMIT})
_, status, usage = os.wait4(child, 0)
print(status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float

    def __str__(self):
        return f"{self.seconds:7.3f} s {self.cpu_seconds:6.2f} s of CPU {self.mebibytes:5.0f} MiB"


class TooSlow(Exception):
    pass


def measure(command, folder, exits=(0,), **variables):
    done = subprocess.run(
        [sys.executable, "-Sc", _LAUNCHER, *command],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=True,
    )
    status, *figures = map(float, done.stdout.split())
    if (cost := Cost(*figures)).seconds >= TIME_LIMIT:
        raise TooSlow(f"over {TIME_LIMIT} s")
    if os.waitstatus_to_exitcode(int(status)) not in exits:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return cost


def in_turn(costs):
    seconds, cpu_seconds, mebibytes = zip(*costs, strict=True)
    return Cost(sum(seconds), sum(cpu_seconds), max(mebibytes))


def typical(costs):
    return Cost(*map(median, zip(*costs, strict=True)))
