"""What `resolve` prints and writes, and what it does with bad input."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.pylock import Pylock
from uv import find_uv_bin

from support.native import FIXTURES
from support.packages import wheel
from support.systems import PYTHON

TARGET = (
    *("--driver", "535.183.01", "--gpu", "RTX 4090", "--distro", "ubuntu:22.04"),
    *("--python", "3.11", "--platform", "linux-x86_64"),
)
HOST_LINES = """Host
  given: driver 535.183.01, GeForce RTX 4090 (compute capability 8.9), ubuntu:22.04, glibc 2.35, \
GLIBCXX_3.4.30, Python 3.11, linux-x86_64
"""


@pytest.fixture
def stack(index, for_linux):
    for version in ("2.10.0", "2.11.0", "2.12.0", "2.16.0"):
        index.add("torch", version, tag="cp311-cp311-manylinux_2_28_x86_64")
    index.add("torchvision", "0.25.0", requires=["torch==2.10.0", "pillow"])
    index.add("torchvision", "0.29.2", requires=["torch>=2.14.0"])
    index.add("pillow", tag="cp39-abi3-manylinux_2_34_x86_64", python=">=3.9,!=3.11.1")
    return index


def test_the_summary(stack, cudalock):
    result = cudalock("resolve", "torch", *TARGET, "torchvision")
    chosen = ("torch-2.10.0", "torchvision-0.25.0", "pillow")
    size = sum(len(f.dist.data) for name, f in stack.files.items() if name.startswith(chosen))
    assert result.err == ""
    assert (
        result.out
        == f"""Locked 3 packages in pylock.toml ({size / 1000:.1f} kB to download)
  torch 2.10.0 (CUDA 12.8)
  torchvision 0.25.0
Held back
  torch 2.10.0, not 2.16.0: that needs driver 580 or newer
  torchvision 0.25.0, not 0.29.2: that requires torch>=2.14.0, and torch 2.16.0 needs \
driver 580 or newer
{HOST_LINES}"""
    )


def test_a_refusal_as_json(stack, cudalock):
    answer = cudalock(
        "resolve", "torch==2.11.0", "--host", FIXTURES / "host-v1.toml", "--json"
    ).json
    assert (answer["compatible"], answer["warnings"]) == (False, [])
    assert answer["fixes"][0] == {
        "message": "Use torch 2.10.0 (CUDA 12.8)",
        "args": ["torch==2.10.0", "--host", str(FIXTURES / "host-v1.toml")],
    }
    assert answer["causes"] == [
        {
            "code": "driver-too-old",
            "package": "torch",
            "host": "gpu-node",
            "message": "torch 2.11.0 needs driver 580 or newer",
            "found": "driver 535.183.01",
            "needed": "driver 580 or newer, for CUDA 13",
            "source": "recorded: https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/",
            "file": "torch-2.11.0-cp311-cp311-manylinux_2_28_x86_64.whl",
            "conflicts": [["torch==2.11.0", "driver 535.183.01"]],
        }
    ]


def test_the_lock(stack, cudalock):
    cudalock("resolve", "torchvision", *TARGET, "--allow=cpu-build", "--exclude-newer=2026-12-24")
    written = tomllib.loads(Path("pylock.toml").read_text().replace(stack.base, "http://127.0.0.1"))
    sample = tomllib.loads((FIXTURES / "pylock.v1.toml").read_text())
    assert len(Pylock.from_dict(written).packages) == 3
    # The compressed bytes of a wheel depend on the version of zlib.
    for package in (*written["packages"], *sample["packages"]):
        del package["wheels"][0]["hashes"]["sha256"], package["wheels"][0]["size"]
    assert written["tool"]["cudalock"].pop("fingerprint")
    flags = written["tool"]["cudalock"].pop("flags")
    assert flags == {"allow": ["cpu-build"], "exclude-newer": "2026-12-24"}
    assert written == sample


def test_uv_installs_the_lock_unaided(index, cudalock, tmp_path):
    index.add("a", requires=["b"])
    index.add("b")
    cudalock("resolve", "a")
    variables = {**os.environ, "UV_CACHE_DIR": str(tmp_path / "uv")}
    for arguments in (["venv", "--python", sys.executable], ["pip", "sync", "pylock.toml"]):
        variables.pop("VIRTUAL_ENV", None)
        subprocess.run([find_uv_bin(), "--no-config", *arguments], env=variables, check=True)
    assert subprocess.run([f".venv/{PYTHON}", "-c", "import a, b"]).returncode == 0


@pytest.mark.parametrize("flag", ["--distro=ubuntu:22.04", "--platform=linux-aarch64"])
def test_no_gpu_and_no_target_shows_both_ways_on(stack, cudalock, flag):
    stack.add("torch", "2.16.0", tag="cp311-cp311-manylinux_2_28_aarch64")
    result = cudalock("resolve", "torchvision", "--python", "3.11", flag)
    assert result.code == 2
    assert all(way in result.err for way in ("--driver", "--host", "--cuda cpu"))


def test_text_from_an_index_is_not_markup(index, cudalock):
    index.publish(wheel("a"), yanked="[bold]bad[/nothing] :smile: \x1b[2J")
    assert "[bold]bad[/nothing] :smile: ?[2J" in cudalock("resolve", "a==1.0").err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["trch"], 2, "no package is named trch"),
        (["a=1.0"], 2, "'a=1.0' is not a valid requirement"),
        ([""], 2, "is not a valid requirement"),
        (["a; python_version ~= 'x'"], 2, "marker"),
        (["conda:pytorch"], 2, "there is no channel at"),
        (["hg+https://example.invalid/a"], 2, "other than git's"),
        (["."], 2, "neither a pyproject.toml nor"),
        (["a-1-py3-none-any.whl"], 2, "there is no file"),
        (["a @ ftp://127.0.0.1/a.whl"], 2, "not an http, https or file URL"),
        (["a", "--driver", "12.2"], 2, "--driver: '12.2' is not a driver version"),
        (["a", "--gpu", "RTX 4099"], 2, "did you mean GeForce RTX 4090"),
        (["a", "--distro", "ubunto:22.04"], 2, "did you mean ubuntu:22.04"),
        (["a", "--python", "3.1"], 2, "not a Python version"),
        (["a", "--glibc", "new"], 2, "--glibc"),
        (["a", "--platform", "amiga"], 2, "choose from linux-x86_64"),
        (["a", "--platform", "linux-amd64"], 2, "--platform takes linux-x86_64"),
        (["a", "--cuda", "latest"], 2, "--cuda"),
        (["a", "--exclude-newer", "01/02/2024"], 2, "not a date such as"),
        (["a", "--allow", "everything"], 2, "choose from driver-too-old"),
        (["a", "--host", "missing.toml"], 2, "cannot read missing.toml"),
        (["a", "-o", "lock.toml"], 2, "pylock.NAME.toml"),
        (["a", "-o", "missing/pylock.toml"], 2, "there is no folder missing"),
        (["a", "-i", "pypi.example/simple"], 2, "neither a URL nor a folder"),
        (["a", "-i", "http://me:secret@127.0.0.1:port/"], 2, "127.0.0.1:port/ is not"),
        (["a", "-i", "http://127.0.0.1/simple # ours"], 2, "has a space or a comment"),
        (["a", "-f", "missing"], 2, "no file or folder missing"),
        (["a>1"], 1, "no release that matches a>1"),
    ],
)
def test_bad_input_leaves_the_lock_alone(index, cudalock, arguments, code, message):
    index.add("a")
    index.add("precious")
    assert cudalock("resolve", "precious").code == 0
    before = Path("pylock.toml").read_bytes()
    result = cudalock("resolve", *arguments, "--fresh")
    assert (result.code, result.out, result.err.count("error:")) == (code, "", 1)
    assert message in result.err
    assert "secret" not in result.err
    assert os.listdir() == ["pylock.toml"]
    assert Path("pylock.toml").read_bytes() == before


def test_an_index_that_is_down_is_not_an_incompatibility(index, cudalock):
    index.add("a")
    assert cudalock("resolve", "a").code == 0
    before = Path("pylock.toml").read_bytes()
    index.close()
    result = cudalock("resolve", "a", "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert result.err.endswith(f"error: cannot reach {index.url}/a/: Connection refused\n")
    assert Path("pylock.toml").read_bytes() == before


def test_a_local_file_that_is_not_a_wheel(cudalock):
    Path("a-1-py3-none-any.whl").write_text("<html>404</html>")
    result = cudalock("resolve", "a-1-py3-none-any.whl")
    assert (result.code, "is not a readable wheel" in result.err) == (2, True)
