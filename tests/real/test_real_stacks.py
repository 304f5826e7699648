"""Real stacks from the real index. None of these tests needs a GPU, or runs a kernel on one."""

import subprocess
from pathlib import Path

import pytest

from cudalock.binary.elf import read_library
from cudalock.binary.fatbin import read_fatbin
from support.native import FIXTURES
from support.packages import metadata_text, sdist

pytestmark = pytest.mark.real_index

HOST = ("--gpu", "A100", "--distro", "ubuntu:22.04", "--python", "3.11")
CUTOFF = ("--exclude-newer", "2026-12-24")


def printed(code):
    return subprocess.check_output([".venv/bin/python", "-c", code], text=True).strip()


def test_jax_gets_the_plugin_that_the_driver_runs(cudalock):
    pins = cudalock("resolve", "jax", "--driver=535.183.01", *HOST, *CUTOFF).pins
    assert [name for name in pins if name.endswith("-plugin")] == ["jax-cuda12-plugin"]


def test_flash_attn_is_to_be_built_against_the_torch_that_runs(cudalock):
    result = cudalock("resolve", "flash-attn", "--driver=535.183.01", *HOST, *CUTOFF, "--json")
    assert result.json["builds"] == [
        {"package": "flash-attn", "cuda": "12.8", "capabilities": ["8.0"]}
    ]
    assert "building" not in result.err


def test_a_library_with_an_executable_stack_is_refused_on_a_new_glibc(cudalock):
    request = ("explain", "ctranslate2==4.4.0", "--driver=580.95.05", "--gpu=A100", "--python=3.11")
    assert cudalock(*request, *CUTOFF, "--glibc=2.41", "--json").codes() == ["executable-stack"]


@pytest.mark.heavy
def test_cupy_compiles_a_kernel_with_the_nvrtc_that_we_load(cudalock):
    request = ("cupy-cuda13x", "nvidia-cuda-nvrtc==13.0.88", "--driver=580.95.05", *HOST, *CUTOFF)
    assert "nvidia-cuda-nvrtc" in cudalock("resolve", *request).pins
    assert cudalock("install", "--ignore-host").code == 0
    code = """
from cupy_backends.cuda.libs import nvrtc
program = nvrtc.createProgram('extern "C" __global__ void one(int* x) { *x = 1; }', "a.cu", [], [])
nvrtc.compileProgram(program, ["--gpu-architecture=compute_80"])
print(nvrtc.getPTX(program))
"""
    assert ".entry one" in printed(code)


@pytest.mark.heavy
def test_whisper_gets_one_onnx_runtime_which_has_cuda(cudalock):
    request = ("faster-whisper", "onnxruntime-gpu", "--driver=580.95.05", *HOST, *CUTOFF)
    assert "onnxruntime" not in cudalock("resolve", *request).pins
    assert "warning" not in cudalock("install", "--ignore-host").err
    code = "import faster_whisper, onnxruntime; print(onnxruntime.get_available_providers())"
    assert "CUDAExecutionProvider" in printed(code)


@pytest.mark.heavy
@pytest.mark.parametrize("driver", ["535.183.01", "580.95.05"])
def test_vllm_loads(cudalock, driver):
    assert "vllm" in cudalock("resolve", "vllm", "--driver", driver, *HOST, *CUTOFF).pins
    assert cudalock("validate").code in (0, 3)


@pytest.mark.heavy
@pytest.mark.parametrize(("torch", "is_locked"), [("2.11.0", True), ("2.10.0", False)])
def test_a_cuda_extension_is_built(cudalock, torch, is_locked):
    sources = FIXTURES / "cuda_extension"
    files = {path.name: path.read_bytes() for path in sources.glob("*.*")}
    files["PKG-INFO"] = metadata_text("doubler", "1.0", format="2.1")
    files["doubler.egg-info/top_level.txt"] = "doubler\n"
    path = sdist("doubler", files=files).save(Path("dist"))
    pins = cudalock("resolve", path, f"torch=={torch}", "--driver=580.95.05", *HOST, *CUTOFF).pins
    assert ("nvidia-cuda-nvcc" in pins) == is_locked

    result = cudalock("install", "--ignore-host")
    assert result.code == 0, result.err
    assert printed("import doubler, torch; print(doubler.twice(torch.ones(1)).item())") == "2.0"
    with next(Path(".venv").rglob("doubler_cuda*.so")).open("rb") as file:
        fatbin = read_fatbin(file, *read_library(file).fatbin)
    assert list(map(str, fatbin.containers)) == ["8.0"]
