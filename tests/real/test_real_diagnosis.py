"""`explain` against the real PyPI, and `doctor` on real environments that are broken on purpose."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

pytestmark = pytest.mark.real_index

# A request, its distro, driver, GPU and Python, the codes of its causes, and its first fix.
VERDICTS = """
torch==2.11.0 | ubuntu:22.04 535.183.01 A100 3.11 | driver-too-old | torch==2.10.0
torch==2.8.0 | ubuntu:22.04 535.183.01 A100 3.11 | |
torch==2.5.1 | ubuntu:24.04 575.57.08 5090 3.12 | gpu-unsupported | torch==2.8.0
torch==2.8.0 | ubuntu:22.04 570.133.20 1080Ti 3.11 | gpu-unsupported | torch==2.7.1
torch==2.8.0 | centos:7 470.256.02 V100 3.11 | glibc-too-old libstdcxx-too-old driver-too-old | torch==2.0.1
torch==2.1.2 | ubuntu:24.04 550.127.05 L4 3.12 | no-build | torch==2.2.2
torch==2.5.1 torchvision==0.19.1 | ubuntu:22.04 550.127.05 T4 3.11 | version-conflict | torchvision==0.20.1
torch==2.8.0 torchtext==0.18.0 | ubuntu:22.04 570.133.20 H100 3.11 | torch-abi cxx-abi | torch==2.3.1
torch==2.1.2 numpy>=2 | ubuntu:22.04 550.127.05 A10G 3.11 | numpy-abi | numpy==1.26.4
"""  # noqa: E501
TARGET = ("--driver", "570.133.20", "--gpu", "A100")


@pytest.mark.parametrize("row", VERDICTS.strip().splitlines())
@pytest.mark.heavy
def test_a_verdict_and_its_fixes(row, cudalock):
    request, host, codes, moved = (part.split() for part in row.split("|"))
    flags = map("--{}={}".format, ("distro", "driver", "gpu", "python"), host)
    result = cudalock("explain", *request, *flags, "--exclude-newer=2026-12-23", "--json")
    assert (result.code, result.codes()) == (int(bool(codes)), codes)
    assert [pin for fix in result.json["fixes"][:1] for pin in moved if pin in fix["args"]] == moved
    for fix in result.json["fixes"]:
        assert cudalock("resolve", *fix["args"]).code == 0


def install(*arguments):
    command = [find_uv_bin(), "--no-config", "--system-certs", "pip", "install", "-q"]
    subprocess.run([*command, "--python", ".venv", *arguments], check=True)


@pytest.mark.heavy
def test_each_fault_of_a_real_environment_is_found(cudalock, monkeypatch):
    def codes(*flags):
        result = cudalock("doctor", *flags, "--json")
        assert result.json["causes"] or not result.json["warnings"]
        return set(result.codes())

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    install("torch==2.5.1", "torchvision==0.20.1", "numpy")
    assert codes(*TARGET) == set()
    assert codes("--driver", "470.256.02", "--gpu", "A100") == {"driver-too-old"}
    assert codes("--driver", "575.57.08", "--gpu", "RTX 5090") == {"gpu-unsupported"}

    install("--target", "older", "nvidia-nvjitlink-cu12==12.1.105")
    with monkeypatch.context() as variables:
        variables.setenv("LD_LIBRARY_PATH", os.path.abspath("older/nvidia/nvjitlink/lib"))
        assert codes(*TARGET) == {"shadowed-library"}

    lost = next(Path(".venv").rglob("libcudnn_ops.so.9"))
    lost.rename("lost")
    assert codes(*TARGET) == {"missing-library"}
    Path("lost").rename(lost)

    install("--no-deps", "torchtext==0.18.0", "torchvision==0.19.1")
    assert codes(*TARGET) == {"torch-abi", "version-conflict"}
    command = cudalock("doctor", *TARGET).out.splitlines()[-1]
    assert cudalock(*shlex.split(command)[1:]).code == 0
    assert cudalock("install", "--prefix", "repaired", "--ignore-host").code == 0
    assert codes("--prefix", "repaired", *TARGET) == set()
