"""A GPU that cannot be used just now is no verdict. The driver and torch are fakes."""

import os
from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.native import container, gpu_library

TARGET = ("--driver", "535.183.01", "--gpu", "RTX 4090")
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
SLURM = "this Slurm job was granted no GPU"


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 9\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


@pytest.fixture
def installed(index, cudalock):
    def install(fault="", *others):
        kernels = {"torch/lib/libtorch_cuda.so": gpu_library(container("8.0"))}
        index.publish(torch_wheel(fault=fault, files=kernels))
        assert cudalock("resolve", "torch", *others, *TARGET).code == 0
        assert cudalock("install", "--ignore-host").code == 0

    return install


def assert_no_verdict(cudalock, reason):
    for command in (("validate", "--prefix=.venv"), ("doctor",)):
        result = cudalock(*command, "--json")
        assert (result.code, result.json["compatible"], result.codes()) == (3, None, [])
        last = " ".join(cudalock(*command).out.rpartition("Not proved:")[2].split())
        assert reason in last


@pytest.mark.parametrize("error", [2, 46])
def test_detection_still_describes_the_machine(cudalock, fake_driver, index, error):
    fake_driver(INIT_ERROR=error)
    host = cudalock("host", "-o", "host.toml", "--json").json
    assert (host["driver_problem"], host["driver_cuda"], len(host["gpus"])) == (None, "12.2", 1)
    assert f"busy or out of memory (CUDA error {error})" in cudalock("host").out
    assert "busy" not in Path("host.toml").read_text()
    index.publish(torch_wheel())
    assert cudalock("resolve", "torch").pins == {"torch": "2.5.1"}
    assert "busy" not in Path("pylock.toml").read_text()
    assert cudalock("install").code == 0


def test_a_busy_gpu_that_nvml_does_not_list_is_still_a_gpu(cudalock, fake_driver, index):
    fake_driver(INIT_ERROR=46, NVML_ERROR=9)
    index.publish(torch_wheel())
    assert cudalock("resolve", "torch").code == 0


@pytest.mark.parametrize(
    "driver", [{"INIT_ERROR": 2}, {"CONTEXT_ERROR": 46}, {"GPUS": 2, "MEMORY_ERROR": 2}]
)
def test_the_driver_stage(installed, cudalock, fake_driver, driver):
    installed()
    fake_driver(**driver)
    assert_no_verdict(cudalock, "busy or out of memory")


def last_kernels(result):
    *_, stage = (each for each in result.json["stages"] if each["name"] == "kernel")
    return [check["name"] for check in stage["checks"]]


@pytest.mark.parametrize(
    ("driver", "fault", "visible", "busy", "free"),
    [
        ({"CONTEXT_ERROR": 46}, "full-gpu-0", None, 0, [1, 2]),
        ({"CONTEXT_ERROR": 46}, "full-gpu-0", "GPU-2,GPU-0,GPU-1", 1, [0, 2]),
        ({}, "full-gpu-1", None, 1, [0, 2]),  # The driver's small kernel still fits.
    ],
)
def test_the_free_gpus_get_their_kernels(
    installed, cudalock, fake_driver, monkeypatch, driver, fault, visible, busy, free
):
    installed(fault)
    fake_driver(GPUS=3, **driver)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert (result.code, result.json["outcome"]) == (0, "passed")
    ran = [name for name in last_kernels(result) if "matmul" in name or "NCCL" in name]
    assert ran == [*(f"torch matmul on GPU {n}" for n in free), "NCCL all-reduce on 2 GPUs"]
    (left,) = (line for line in result.json["not_exercised"] if "busy" in line)
    assert left.startswith(f"GPU {busy}: ")
    assert cudalock("doctor").code == 0


def test_a_wrong_result_beside_a_busy_gpu_names_the_users_ordinal(installed, cudalock, fake_driver):
    installed("wrong-on-cuda:0")
    fake_driver(GPUS=2, CONTEXT_ERROR=46)
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert (result.code, "on GPU 1" in result.json["causes"][0]["message"]) == (1, True)


def test_an_import_that_takes_the_first_gpu_gets_a_free_one(
    installed, index, cudalock, fake_driver
):
    code = "import torch\none = torch.tensor([1]).to('cuda:0')\none + one"
    index.add("eager", requires=["torch"], files={"eager/__init__.py": code})
    installed("full-gpu-0", "eager")
    fake_driver(GPUS=2, CONTEXT_ERROR=46)
    assert cudalock("validate", "--prefix=.venv").code == 0


@pytest.mark.parametrize(
    ("gpus", "slices", "fault", "reason"),
    [(2, 2, "", "MIG"), (2, 1, "", "MIG"), (2, 0, "nccl-finds-no-room", "busy"), (3, 1, "", None)],
)
def test_nccl_runs_only_where_it_can(installed, cudalock, fake_driver, gpus, slices, fault, reason):
    installed(fault)
    fake_driver(GPUS=gpus, SLICES=slices)
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert (result.code, f"torch matmul on GPU {gpus - 1}" in last_kernels(result)) == (0, True)
    assert ("NCCL all-reduce on 2 GPUs" in last_kernels(result)) == (reason is None)
    left = [line for line in result.json["not_exercised"] if "nccl" in line.lower()]
    assert [reason in line for line in left] == [True] * bool(reason)


def test_a_busy_gpu_does_not_hide_a_fault_of_another(installed, cudalock, fake_driver):
    installed()
    fake_driver(GPUS=2, CONTEXT_ERROR=46, WRONG_ON_GPU=1)
    (cause,) = cudalock("validate", "--prefix=.venv", "--json").json["causes"]
    assert "wrong result" in cause["found"]


@pytest.mark.parametrize(
    "said",
    [
        BUSY,
        "CUDA out of memory. Tried to allocate 2.00 MiB",
        "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling"
        " NumCudaDevices() that might have already set an error? Error 2: out of memory",
        "it fell back on the CPU|CUDA failure 2: out of memory",
    ],
)
def test_the_kernel_stage(installed, cudalock, fake_driver, said):
    installed(f"says:{said}")
    fake_driver()
    assert_no_verdict(cudalock, "busy or out of memory")


def test_a_package_that_takes_the_gpu_as_it_is_imported(installed, index, cudalock, fake_driver):
    code = f"import torch\nraise RuntimeError({BUSY!r})"
    index.add("eager", requires=["torch"], files={"eager/__init__.py": code})
    installed("", "eager")
    fake_driver()
    assert_no_verdict(cudalock, "busy or out of memory")


def test_a_trial_blames_no_package(index, cudalock, fake_driver):
    index.publish(torch_wheel("2.5.1"))
    index.publish(torch_wheel("2.6.0", fault=f"says:{BUSY}"))
    fake_driver()
    result = cudalock("resolve", "torch", "--validate")
    assert (result.code, "torch 2.6.0" in result.out) == (3, True)
    assert "observed" not in Path("pylock.toml").read_text()


def test_a_log_of_a_busy_gpu_gives_no_verdict(cudalock):
    Path("log").write_text(f"Unexpected error from cudaGetDeviceCount(). Error 46: {BUSY}")
    result = cudalock("doctor", "--log=log")
    assert (result.code, "busy or unavailable, as when" in " ".join(result.out.split())) == (
        0,
        True,
    )


@pytest.mark.parametrize(("error", "name"), [(0, "NVIDIA GeForce RTX 4090"), (46, "")])
def test_a_name_that_nvml_cannot_decode(cudalock, fake_driver, error, name):
    fake_driver(NVML_NAME='"\\xf8\\x95"', INIT_ERROR=error)
    host = cudalock("host", "--json").json
    assert (host["driver"], host["driver_problem"]) == ("535.183.01", None)
    assert host["gpus"] == [{"name": name, "capability": "8.9"}]


@pytest.fixture
def job(monkeypatch, machine_root):
    device = machine_root / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    monkeypatch.setenv("SLURM_JOB_ID", "7")


@pytest.mark.parametrize(
    "driver", [{"GPUS": 0}, {"INIT_ERROR": 100}, {"NVML_ERROR": 4, "INIT_ERROR": 100}]
)
def test_a_slurm_job_without_gpus(installed, job, cudalock, fake_driver, driver):
    installed()
    fake_driver(**driver)
    host = cudalock("host", "--json").json
    assert (host["gpus"], host["driver_problem"]) == ([], None)
    assert SLURM in cudalock("host").out
    assert SLURM in " ".join(cudalock("install").err.split())
    assert_no_verdict(cudalock, SLURM)
    Path("pylock.toml").unlink()
    result = cudalock("resolve", "torch")
    assert (result.code, SLURM in result.err) == (2, True)
    assert "Slurm" not in cudalock("resolve", "torch", "--driver=535").out


def test_a_slurm_job_that_only_a_variable_keeps_from_the_gpus(
    installed, job, cudalock, fake_driver, monkeypatch
):
    installed()
    fake_driver()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_no_verdict(cudalock, SLURM)


def test_slurm_does_not_excuse_a_broken_driver(job, cudalock, fake_driver, monkeypatch):
    fake_driver(NVML_ERROR=18, INIT_ERROR=803)
    assert "different versions" in cudalock("host", "--json").json["driver_problem"]
    fake_driver(INIT_ERROR=100)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert "does not start" in cudalock("host", "--json").json["driver_problem"]


def test_a_busy_nodes_listing_can_be_read_back(cudalock, fake_driver):
    fake_driver(INIT_ERROR=46)
    Path("nodes.json").write_text(cudalock("host", "--json").out)
    host = cudalock("host", "--from=nodes.json", "--json").json
    assert (host["driver"], "gpu_obstacle" in host) == ("535.183.01", False)
