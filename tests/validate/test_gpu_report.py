"""scripts/gpu_report.py, with a fake driver and a fake torch."""

import getpass
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.native import container, gpu_library

CLONE = Path(__file__).parents[2]


@pytest.fixture
def report(index, cudalock, tmp_path):
    """As on a machine without cudalock: a copy of the clone, run by the environment's Python."""
    clone = tmp_path / "clone"
    shutil.copytree(CLONE / "scripts", clone / "scripts")
    for name in ("resolver", "data"):
        (clone / name).symlink_to(CLONE / name)
    (clone / ".carried").symlink_to(sysconfig.get_path("purelib"))

    def run(fault="", python=".venv/bin/python", script=clone / "scripts/gpu_report.py"):
        kernels = {"torch/lib/libtorch_cuda.so": gpu_library(container("8.0"))}
        index.publish(torch_wheel(fault=fault, files=kernels))
        cudalock("resolve", "torch", "--driver=535.183.01", "--gpu=RTX 4090")
        cudalock("install", "--ignore-host")
        index.requests.clear()
        prefix = [".venv"] if python == sys.executable else []
        done = subprocess.run([python, script, *prefix], capture_output=True, text=True)
        assert index.requests == []
        return done

    return run


def test_a_working_machine(report, fake_driver):
    fake_driver(GPUS=2)
    done = report()
    assert done.returncode == 0, done.stdout + done.stderr
    for row in (
        "| GPUs | 2 x NVIDIA GeForce RTX 4090 (8.9) |",
        "| Driver | 535.183.01, for CUDA up to 12.2 |",
        "| Packages | torch 2.5.1 |",
        "| `doctor` | passed (exit 0)",
        "| `validate` | passed (exit 0)",
        "torch convolution on GPU 1",
    ):
        assert row in done.stdout


def test_a_failure_is_shown_without_names_or_paths(report, fake_driver):
    fake_driver()
    names = f"{getpass.getuser()}@{socket.gethostname()}"
    done = report(f"says:{names} lacks {Path.home()}/secret/a.so and /scratch/secret/b.so")
    assert (done.returncode, "| `validate` | failed (exit 1)" in done.stdout) == (1, True)
    assert "USER@HOST lacks .../a.so and .../b.so" in done.stdout
    assert "secret" not in done.stdout


def test_a_busy_gpu_proves_nothing(report, fake_driver):
    fake_driver(CONTEXT_ERROR=46)
    done = report(python=sys.executable, script=CLONE / "scripts/gpu_report.py")
    assert (done.returncode, "skipped, the GPU is busy" in done.stdout) == (3, True)
