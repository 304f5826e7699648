"""Installed libraries find one another. They are real ELF files, and fakes of NVIDIA's."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.fakes import torch_wheel
from support.native import libraries, library
from support.packages import wheel
from support.systems import PYTHON

TARGET = ("--driver", "580.95.05", "--gpu", "A100")
LINUX = "py3-none-manylinux1_x86_64"
LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/libkernels.so')"


def python(code, prefix=".venv"):
    return subprocess.run([f"{prefix}/{PYTHON}", "-c", code], capture_output=True, text=True)


@pytest.fixture
def publish(index):
    """A cuBLAS that needs a library of yet another wheel, with no run path to it."""
    runtime = libraries("nvidia/cuda_runtime/lib/libcudart.so.12:")
    cublas = libraries("nvidia/cublas/lib/libcublas.so.12: +gemm libcudart.so.12")
    index.add("nvidia-cuda-runtime-cu12", "12.9.79", tag=LINUX, files=runtime)
    index.add(
        *("nvidia-cublas-cu12", "12.9.1.4"),
        requires=["nvidia-cuda-runtime-cu12"],
        tag=LINUX,
        files=cublas,
    )

    def gpukit(description):
        files = libraries(f"gpukit/libkernels.so: gpu:8.0 {description}")
        index.add("gpukit", tag=LINUX, files=files | {"gpukit/__init__.py": LOADS})

    return gpukit


def test_the_loader_finds_a_wheel_that_was_added(publish, cudalock):
    publish("libcublas.so.12 gemm")
    assert "nvidia-cublas-cu12" in cudalock("resolve", "gpukit", *TARGET).pins
    assert cudalock("install", "--ignore-host").code == 0
    Path(".venv").rename("moved")

    assert python("import gpukit", "moved").stderr == ""
    # Programs that do not import the package load none of it.
    assert python("print('cublas' in open('/proc/self/maps').read())", "moved").stdout == "False\n"
    assert cudalock("validate", "--prefix", "moved").code == 3

    next(Path("moved").glob("lib/*/site-packages/_cudalock_loader.pth")).unlink()
    assert "libcublas.so.12: cannot open" in python("import gpukit", "moved").stderr
    result = cudalock("validate", "--prefix", "moved", "--json")
    assert (result.code, set(result.codes())) == (1, {"missing-library"})
    assert result.json["causes"][0]["package"] == "gpukit"


@pytest.mark.parametrize("way", ["uv", "pip", "exported folder"])
def test_other_installers_get_the_same_help(publish, cudalock, monkeypatch, way):
    publish("libcublas.so.12 gemm")
    assert cudalock("resolve", "gpukit", *TARGET).code == 0
    Path("requirements.lock.txt").write_text(cudalock("export", "--format=requirements").out)
    assert cudalock("export", "--format=requirements", "--output-dir=../out").code == 0
    monkeypatch.chdir(
        Path.cwd().rename("../moved").resolve() if way != "exported folder" else "../out"
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    by_uv = [find_uv_bin(), "pip", "sync", "--no-cache", "--python=.venv", "pylock.toml"]
    by_pip = [
        sys.executable,
        "-m",
        "pip",
        "--python=.venv",
        "install",
        "-r",
        "requirements.lock.txt",
    ]
    subprocess.run([*(by_uv if way == "uv" else [*by_pip, "--no-deps"]), "--quiet"], check=True)
    assert python("import gpukit").stderr == ""


@pytest.mark.parametrize(
    ("package", "soname", "companion"),
    [
        ("nvidia-cuda-nvrtc 13.0.88", "libnvrtc.so.13", "libnvrtc-builtins.so.13.0"),
        ("nvidia-cuda-cupti 13.0.85", "libcupti.so.13", "libnvperf_host.so"),
    ],
)
@pytest.mark.parametrize("installer", ["cudalock", "uv"])
def test_a_library_finds_the_neighbour_that_it_opens_by_name(
    index, publish, cudalock, package, soname, companion, installer
):
    source = f'#include <dlfcn.h>\nint works(void) {{ return !!dlopen("{companion}", RTLD_NOW); }}'
    files = libraries(f"nvidia/cu13/lib/{companion}:", "nvidia/cu13/lib/libunrelated.so.1:")
    files[f"nvidia/cu13/lib/{soname}"] = library(source, f"-Wl,-soname,{soname}", "-ldl")
    index.add(*package.split(), tag=LINUX, files=files)
    publish(soname)
    assert cudalock("resolve", "gpukit", *TARGET).code == 0
    if installer == "cudalock":
        assert cudalock("install", "--ignore-host").code == 0
    else:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
        subprocess.run([find_uv_bin(), "pip", "sync", "-qn", "-p.venv", "pylock.toml"], check=True)
    works, maps = f"ctypes.CDLL('{soname}').works()", "open('/proc/self/maps').read()"
    ran = python(f"import ctypes, gpukit; print({works}, 'libunrelated' in {maps})")
    assert (ran.stdout, ran.stderr) == ("1 False\n", "")


def test_the_wheel_beside_the_lock_follows_it(publish, index, cudalock):
    publish("libcublas.so.12 gemm")
    assert cudalock("resolve", "gpukit", *TARGET).code == 0
    (loader,) = Path().glob("*.whl")
    before = loader.read_bytes()
    loader.unlink()
    assert cudalock("resolve", "--check").code == 1
    assert cudalock("install", "--ignore-host").out == "Installed 3 packages in .venv\n"
    assert ("No pin changed" in cudalock("resolve").out, loader.read_bytes()) == (True, before)
    index.add("plain")
    assert (cudalock("resolve", "plain").code, loader.exists()) == (0, False)


def test_a_library_with_a_run_path_gets_no_hook(publish, cudalock):
    publish("libcudart.so.12 rpath:$ORIGIN/../nvidia/cuda_runtime/lib")
    assert cudalock("resolve", "gpukit", *TARGET).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert python("import gpukit").stderr == ""
    assert not list(Path(".venv").glob("lib/*/site-packages/_cudalock*"))
    assert not list(Path().glob("*.whl"))


def test_what_torch_loads_for_an_extension_needs_no_hook(index, publish, cudalock):
    uses_runtime = "libcudart.so.12 rpath:$ORIGIN/../../nvidia/cuda_runtime/lib"
    files = libraries(f"torch/lib/libtorch_python.so: {uses_runtime}")
    index.publish(torch_wheel(requires=["nvidia-cuda-runtime-cu12"], files=files))
    publish("libtorch_python.so libcudart.so.12")
    assert cudalock("resolve", "torch", "gpukit", *TARGET).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert python("import torch, gpukit").stderr == ""
    assert not list(Path(".venv").glob("lib/*/site-packages/_cudalock*"))
    assert not list(Path().glob("*.whl"))


def test_install_checks_the_libraries_that_the_lock_leaves_to_the_host(publish, cudalock):
    publish("libnowhere.so.7")
    assert cudalock("resolve", "gpukit", *TARGET, "--distro", "ubuntu:22.04").code == 0
    result = cudalock("install", "--json")
    assert (result.code, result.codes()) == (1, ["missing-library"])
    assert result.json["causes"][0]["needed"] == "libnowhere.so.7"


@pytest.mark.parametrize("driver", ["libcuda.so.1", "libnvidia-encode.so.1"])
def test_a_library_that_links_the_driver_is_no_failure_without_a_gpu(publish, cudalock, driver):
    publish(f"{driver} libcudart.so.12")
    assert cudalock("resolve", "gpukit", *TARGET).code == 0
    result = cudalock("validate")
    assert result.code == 3
    assert "link    passed   1 library" in result.out
    assert "gpukit: it loads only where there is a driver" in result.out


@pytest.mark.parametrize(
    "line",
    [
        "outer/packages",
        "import sys, os, outer; sys.path.insert(0, os.path.join(outer.__path__[0], 'packages'))",
    ],
)
def test_a_module_in_a_folder_that_a_pth_file_adds(publish, index, cudalock, line):
    files = libraries("outer/packages/inner/libkernels.so: gpu:8.0 libcublas.so.12 gemm")
    files |= {"outer/packages/inner/__init__.py": LOADS, "outer.pth": line}
    index.publish(wheel("gpu-libs", tag=LINUX, files=files, own_module=False))
    cudalock("resolve", "gpu-libs", *TARGET)
    assert cudalock("install", "--ignore-host").code == 0
    assert python("import inner").stderr == ""
    assert "import  passed   inner" in cudalock("validate", "--prefix", ".venv").out
