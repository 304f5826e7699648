"""Running a probe's own functions in `.venv`, so that they can be tried on the CPU."""

import os
import subprocess
from pathlib import Path

from cudalock.validate import probes
from support.systems import PYTHON

PROBES = Path(probes.__file__).parent


def call(probe, expression, **variables):
    script = (
        "import runpy, sys; exec(sys.argv[3], runpy.run_path(sys.argv[1])['load'](sys.argv[2]))"
    )
    paths = (PROBES / "runner.py", PROBES / f"kernel_{probe}.py")
    command = [f".venv/{PYTHON}", "-c", script, *paths, expression]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
