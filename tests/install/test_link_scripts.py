"""What `install` says of the conda link scripts that it does not run. All is loopback."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from support.systems import linux

pytestmark = linux

NOTICE = """#!/bin/bash
set -e
cat << EOF >> $PREFIX/.messages.txt
To enable CUDA, use curl; or not.
EOF
echo "See the licence" >> "${PREFIX}/.messages.txt"
"""


def test_each_cost_is_said_and_the_command_runs_a_script(channel, cudalock):
    scripts = {"a": 'echo made > /dev/null; touch "$PREFIX/made"', "b": "curl -O URL", "c": NOTICE}
    for name, text in scripts.items():
        channel.add(name, files={f"bin/.{name}-post-link.sh": text})
    assert cudalock("resolve", "conda:a", "conda:b", "conda:c").code == 0
    said = cudalock("install").err
    assert "a-post-link.sh, was not run, so whatever it sets up is missing" in said
    assert "b-post-link.sh, was not run, so the files that it downloads are missing" in said
    assert "scripts of c were not run, and would only print a notice" in said
    assert not Path(".venv/made").exists()
    command = shlex.split(re.search("read it: (.*)", said)[1])
    subprocess.run([sys.executable, "-m", *command], check=True)
    assert Path(".venv/made").exists()
