"""The oldest releases that pyproject.toml allows really work."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# Between them, these use every dependency.
SAMPLE = (
    *("binaries", "conda_solving", "editing", "environment_files", "faults_archives"),
    *("faults_disk", "host", "install", "ordinary_input", "sources", "windows", "wrappers"),
)


def test_every_dependency_has_a_floor():
    project = PYPROJECT["project"]
    needed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["conda"])
    assert [r.name for r in needed if not {s.operator for s in r.specifier} & {">=", "=="}] == []


@pytest.mark.real_index
@pytest.mark.heavy
def test_the_tests_pass_on_the_floors():
    subprocess.run([sys.executable, "-m", "venv", "oldest"], check=True)
    python = Path("oldest/bin/python").absolute()
    install = [find_uv_bin(), "pip", "install", "-q", "-p", python, "--resolution=lowest-direct"]
    builders = [*PYPROJECT["build-system"]["requires"], "editables>=0.3"]
    extras = ("--extra=conda", "--extra=test")
    subprocess.run([*install, "-r", ROOT / "pyproject.toml", *extras, *builders], check=True)
    subprocess.run([*install, "--no-deps", "--no-build-isolation", "-e", ROOT], check=True)
    files = (next(ROOT.glob(f"tests/*/test_{name}.py")) for name in SAMPLE)
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
