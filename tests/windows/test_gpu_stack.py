"""CUDA for Windows: torch from a loopback copy of PyTorch's index, a fake driver, and DLLs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.install.prefix.scripts import add_variables
from sources.test_torch_index import put
from support.packages import sdist, wheel
from support.projects import add, write_files
from support.systems import windows
from support.windows import dlls

TAG = "cp311-cp311-win_amd64"
TARGET = ("--platform=windows-x86_64", "--python=3.11", "--driver=576.80", "--gpu=RTX 4090")
LINUX_TAG = "cp311-cp311-manylinux_2_28_x86_64"
on_wine = pytest.mark.skipif("WINE_DLLS" not in os.environ, reason="scripts/wine builds its DLLs")


@pytest.fixture
def stack(index, new_index, monkeypatch):
    """PyPI's torch is for the CPU, and only its Linux wheel names triton."""
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", (pytorch := new_index()).torch_url)
    index.add("torch", "2.8.0", tag=TAG)
    index.add("torch", "2.8.0", tag=LINUX_TAG, requires=["triton==3.4.0; sys_platform == 'linux'"])
    put(pytorch, "", wheel("torch", "2.8.0+cu128", tag=TAG))
    for version in ("3.3.1", "3.4.0", "3.5.0"):
        files = {"triton/__init__.py": ""}
        index.add("triton", version, tag=LINUX_TAG)
        index.add("triton-windows", f"{version}.post20", tag=TAG, files=files, own_module=False)


FITTING = {"torch": "2.8.0+cu128", "triton-windows": "3.4.0.post20"}


@pytest.mark.parametrize("asked", ["triton", "triton-windows"])
def test_triton_windows_fits_torch(cudalock, stack, asked):
    assert cudalock("resolve", "torch", asked, *TARGET).pins == FITTING


@pytest.mark.parametrize("requires", [["triton>=3"], ["triton==3.4.0"], []])
def test_whatever_needs_triton_gets_it(index, cudalock, stack, requires):
    add(index, "sage", "1", "import triton", requires=requires)
    assert cudalock("resolve", "torch", "sage", *TARGET).pins == FITTING | {"sage": "1"}


def test_so_does_a_project_that_imports_it(cudalock, stack):
    write_files({"requirements.txt": "torch\n", "train.py": "import triton.language"})
    assert cudalock("resolve", *TARGET).pins == FITTING


def test_a_pin_of_another_triton_only_warns(cudalock, stack):
    result = cudalock("resolve", "torch", "triton-windows==3.5.0.post20", *TARGET, "--json")
    assert result.pins["triton-windows"] == "3.5.0.post20"
    assert any(
        "is meant for triton-windows==3.4.*" in w["message"] for w in result.json["warnings"]
    )


def test_a_lock_has_the_same_bytes_on_every_system(index, cudalock, snapshot):
    add(index, "app", "1", requires=["colorama; os_name == 'nt'", "uvloop; os_name != 'nt'"])
    add(index, "colorama", "1")
    wheel("local", "1").save(Path("wheels/sub"))
    write_files({"needs/base.txt": "app\r\nlocal\r\n"})
    files = ("-r", str(Path("needs/base.txt")), "-f", str(Path("wheels/sub")))
    assert cudalock("resolve", *files, *TARGET).code == 0
    text = Path("pylock.toml").read_bytes().decode().replace(index.base, "INDEX")
    snapshot(re.sub(r'fingerprint = "\w+"\n', "", text))  # That hashes the index's port.


@on_wine
def test_a_fake_driver_is_detected_and_runs_the_kernel(index, cudalock, fake_driver):
    fake_driver()
    add(index, "app", "1")
    host = cudalock("host", "--json").json
    assert (host["driver"], host["platform"]) == ("535.183.01", "windows-x86_64")
    result = cudalock("sync", "app")
    assert "driver  passed" in result.out


@pytest.fixture
def kit(index, tmp_path, monkeypatch):
    """`kit` opens cuDNN by its name, and an old toolkit on PATH has that name too."""
    plain = Path(os.environ["WINE_DLLS"], "plain.dll")
    (toolkit := tmp_path / "CUDA v11.8/bin").mkdir(parents=True)
    shutil.copy(plain, toolkit / "cudnn64_9.dll")
    monkeypatch.setenv("PATH", f"{toolkit}{os.pathsep}{os.environ['PATH']}")
    code = "import ctypes\ncudnn = ctypes.CDLL('cudnn64_9.dll', winmode=0)"
    files = dlls("kit/gpu.dll: cudnn64_9.dll gpu:8.0") | {"kit/__init__.py": code}
    index.add("kit", tag=TAG, files=files)
    cudnn = {"nvidia/cudnn/bin/cudnn64_9.dll": plain.read_bytes()}
    index.add("nvidia-cudnn-cu12", "9.1.0.70", tag=TAG, files=cudnn, own_module=False)
    return toolkit / "cudnn64_9.dll"


@on_wine
def test_nvidias_dlls_load_from_the_environment_and_not_from_path(cudalock, kit, fake_driver):
    fake_driver()
    result = cudalock("sync", "kit", "nvidia-cudnn-cu12")
    assert (result.code, result.out.count("link    passed")) == (0, 2)
    assert "With your PATH" in result.out


@on_wine
def test_another_copy_that_loads_first_is_found(cudalock, kit, fake_driver, monkeypatch):
    fake_driver()
    assert cudalock("sync", "kit", "nvidia-cudnn-cu12").code == 0
    write_files({"../early/sitecustomize.py": f"import ctypes\nctypes.CDLL({str(kit)!r})"})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../early"))
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert result.codes() == ["shadowed-library"]
    assert "CUDA v11.8" in result.json["causes"][0]["found"]


@on_wine
def test_doctor_reads_the_dlls(cudalock, kit, fake_driver):
    assert cudalock("sync", "kit", *TARGET).code == 3
    result = cudalock("doctor", "--driver=576.80", "--gpu=7.5", "--json")
    assert result.codes() == ["gpu-unsupported"], result.out


@windows
def test_a_dll_that_the_host_lacks_is_named_and_moves_nothing(index, cudalock):
    for version in "12":
        files = dlls("fast/_core.pyd: helper.dll", "fast/helper.dll: absent140.dll")
        index.add(
            "fast", version, tag=TAG, files=files | {"fast/__init__.py": "from . import _core"}
        )
    result = cudalock("sync", "fast")
    assert (result.code, result.err.count("installing the wheels")) == (1, 1)
    assert "'absent140.dll'" in result.err


@on_wine
def test_a_missing_msvc_is_said_before_a_build(index, cudalock):
    index.add("native", "1", tag=LINUX_TAG)
    index.add("native", "1", tag="cp39-cp39-win_amd64")
    index.publish(sdist("native", "1"))
    warnings = cudalock("resolve", "native", "--json").json["warnings"]
    assert any("MSVC" in w["message"] and w["code"] == "missing-toolchain" for w in warnings)


@windows
def test_cmd_activates_libtorchs_variables(tmp_path):
    (prefix := tmp_path / "a b").mkdir()
    add_variables(prefix, {"LIBTORCH": "{root}", "WAYS": "{root}/lib:{previous}"})
    show = "import os; print(os.environ['LIBTORCH'], os.environ['WAYS'], sep=chr(10))"
    line = f'call "{prefix}\\Scripts\\activate.bat" & "{sys.executable}" -c "{show}"'
    printed = subprocess.check_output(line, shell=True, env=os.environ | {"WAYS": "x"}, text=True)
    assert printed.splitlines() == [f"{prefix}/libtorch", f"{prefix}/libtorch/lib;x"]
