"""The four stages, with a fake libcuda and a fake torch. No real GPU code runs here."""

from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.native import libraries, library
from support.systems import linux

TARGET = ("--driver", "535.183.01", "--gpu", "RTX 4090")


def statuses(result):
    """Those of the last run."""
    return {stage["name"]: stage["status"] for stage in result.json["stages"]}


def checks(result, name):
    stage = next(stage for stage in result.json["stages"] if stage["name"] == name)
    return {check["name"]: check["failure"] for check in stage["checks"]}


@pytest.fixture
def lock_torch(index, cudalock):
    def lock(*others, **options):
        index.publish(torch_wheel(**options))
        assert cudalock("resolve", "torch", *others, *TARGET).code == 0

    return lock


def test_without_a_gpu_nothing_is_claimed(lock_torch, cudalock, tmp_path):
    lock_torch()
    result = cudalock("validate")
    assert result.code == 3
    assert (
        result.out
        == """With clean variables
  link    passed   torch, 1 library
  import  passed   torch
  driver  skipped  there is no GPU to run on
  kernel  skipped  there is no GPU to run on
Not exercised
  torch.compile, optional back ends
Not proved: everything loads, but with no GPU here no kernel was run
"""
    )
    assert not Path(".venv").exists()
    assert not list((tmp_path / "cache").glob("validate-*"))


def test_every_gpu_is_used(lock_torch, cudalock, fake_driver):
    lock_torch()
    fake_driver(GPUS=2)
    result = cudalock("validate", "--json")
    assert (result.code, result.json["compatible"], result.codes("warnings")) == (0, True, [])
    assert set(statuses(result).values()) == {"passed"}
    assert checks(result, "driver") == {"GPU 0": None, "GPU 1": None}
    assert len(checks(result, "kernel")) == 1 + 2 * 3 + 1


def test_gpus_hidden_from_this_job_prove_nothing(lock_torch, cudalock, fake_driver, monkeypatch):
    lock_torch()
    fake_driver()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cudalock("validate").code == 3


@pytest.mark.parametrize(
    ("driver", "found"),
    [
        ({"INIT_ERROR": 803}, "different versions"),
        ({"LOAD_ERROR": 222}, "cuModuleLoadData gave CUDA error 222"),
        ({"GPUS": 2, "WRONG_ON_GPU": 1}, "wrong result"),
        ({"ON_LAUNCH": "raise(SIGKILL)"}, "killed by signal 9"),
    ],
)
def test_a_bad_driver_is_not_blamed_on_torch(lock_torch, cudalock, fake_driver, driver, found):
    lock_torch()
    fake_driver(**driver)
    result = cudalock("validate", "--json")
    assert (result.code, result.codes()) == (1, ["driver-broken"])
    assert found in result.json["causes"][0]["found"]
    assert list(statuses(result).values()) == ["passed", "passed", "failed", "skipped"]


@pytest.mark.parametrize(
    ("torch", "code", "found"),
    [
        ({"fault": "cpu-fallback"}, "validation-failed", "ran on cpu instead of cuda:0"),
        ({"fault": "unavailable"}, "validation-failed", "sees 0 of the driver's 2 GPUs"),
        ({"fault": "wrong-on-cuda:1"}, "validation-failed", "differs from the CPU's"),
        ({"fault": "no-kernel"}, "gpu-unsupported", "no kernel image"),
        ({"cuda": None}, "cpu-build", "built without CUDA"),
    ],
)
def test_a_bad_torch_on_a_good_driver(lock_torch, cudalock, fake_driver, torch, code, found):
    lock_torch(**torch)
    fake_driver(GPUS=2)
    result = cudalock("validate", "--json")
    assert (result.code, result.codes()[0]) == (1, code)
    assert found in result.json["causes"][0]["found"]
    assert list(statuses(result).values()) == ["passed", "passed", "passed", "failed"]


def test_an_extension_that_hides_its_load_failure(index, lock_torch, cudalock):
    index.add("torchvision", files=libraries("torchvision/_C.so: gpu:8.9 _ZN3c104goneEv"))
    lock_torch("torchvision", "--allow=torch-abi")
    result = cudalock("validate", "--json")
    assert (result.code, result.codes()) == (1, ["torch-abi"])
    assert (statuses(result)["link"], statuses(result)["import"]) == ("failed", "passed")


@pytest.fixture
def cudnn(tmp_path):
    """A cuDNN in a folder outside, and a torch library that finds its own through a run path."""
    path = tmp_path / "system/libcudnn.so.9"
    path.parent.mkdir()
    path.write_bytes(library("int cudnn(void) { return 9; }", "-Wl,-soname,libcudnn.so.9"))
    flags = (str(path), "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvidia/cudnn/lib")
    user = library("int cudnn(void); int f(void) { return cudnn(); }", *flags)
    return path, {"torch/lib/libtorch_python.so": user}


def test_a_library_shadowed_by_the_users_variables(index, lock_torch, cudalock, cudnn, monkeypatch):
    path, files = cudnn
    index.add("nvidia-cudnn", files={"nvidia/cudnn/lib/libcudnn.so.9": path.read_bytes()})
    lock_torch(requires=["nvidia-cudnn"], files=files)
    assert cudalock("validate").code == 3
    monkeypatch.setenv("LD_LIBRARY_PATH", str(path.parent))
    result = cudalock("validate", "--json")
    assert (result.code, result.codes()) == (1, ["shadowed-library"])
    assert "with your LD_LIBRARY_PATH" in result.json["causes"][0]["message"]
    assert str(path) in result.json["causes"][0]["found"]


def test_a_library_that_only_the_users_variables_supply(lock_torch, cudalock, cudnn, monkeypatch):
    path, files = cudnn
    lock_torch(files=files)
    assert cudalock("validate", "--json").codes() == ["missing-library"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(path.parent))
    result = cudalock("validate", "--json")
    assert (result.code, result.codes("warnings")) == (3, ["missing-library"])


@pytest.mark.parametrize(
    ("code", "found"),
    [
        pytest.param("import os; os.kill(os.getpid(), 9)", "killed by signal 9", marks=linux),
        ("import os; os._exit(0)", "exited with status 0"),
        ("raise SystemExit", "SystemExit"),
        ("import time; time.sleep(600)", "no answer within 3 seconds"),
    ],
)
def test_an_import_that_does_not_return(index, cudalock, code, found):
    index.add("a", files={"a/__init__.py": code})
    cudalock("resolve", "a")
    result = cudalock("validate", "--json", *["--time-limit=3"] * ("sleep" in code))
    assert result.code == 1
    assert found in checks(result, "import")["a"]


def test_which_modules_are_imported(index, cudalock):
    strays = {"tests/__init__.py": "raise Exception", "other/__init__.py": "raise Exception"}
    index.add(
        "driver", files={"driver/__init__.py": "import this_one", "this_one.py": "", **strays}
    )
    Path("this_one.py").write_text("raise Exception")
    cudalock("resolve", "driver")
    result = cudalock("validate", "--json")
    assert (result.code, checks(result, "import")) == (0, {"driver": None})


def test_a_lock_for_the_cpu_passes_without_claiming_a_gpu(index, cudalock):
    index.publish(torch_wheel())
    cudalock("resolve", "torch", "--cuda", "cpu")
    result = cudalock("validate")
    assert (result.code, "Passed on the CPU" in result.out) == (0, True)


def test_a_gpu_package_with_no_probe_is_not_called_proved(index, cudalock, fake_driver):
    index.add("paddlepaddle-gpu")
    fake_driver()
    cudalock("resolve", "paddlepaddle-gpu")
    result = cudalock("validate")
    assert "GPU code of paddlepaddle-gpu" in result.out
    assert "no package's were run" in result.out


@pytest.mark.parametrize("ours", [True, False])
def test_an_existing_environment(lock_torch, cudalock, fake_driver, ours):
    lock_torch()
    fake_driver()
    cudalock("install")
    Path("pylock.toml").unlink()
    if not ours:
        Path(".venv/cudalock.json").unlink()
    result = cudalock("validate", "--prefix", ".venv", "--json")
    assert (result.code, statuses(result)["kernel"]) == (0, "passed")


def test_a_library_deleted_from_an_environment(index, lock_torch, cudalock):
    index.add("torchvision", files=libraries("torchvision/_C.so: gpu:8.9"))
    lock_torch("torchvision", "--allow=torch-abi")
    cudalock("install", "--ignore-host")
    next(Path(".venv").glob("lib/*/site-packages/torchvision/_C.so")).unlink()
    assert cudalock("validate", "--prefix", ".venv", "--json").codes() == ["missing-library"]


def test_a_folder_that_is_no_environment(cudalock):
    assert cudalock("validate", "--prefix", ".").code == 2


@pytest.mark.parametrize(("beside", "code"), [(["torch"], 1), ([], 0)])
def test_a_lazy_package_imports_what_it_needs_for_torch(index, cudalock, beside, code):
    index.publish(torch_wheel())
    source = "def device():\n    import torch\n    return torch.accelerator\ndevice()"
    index.add("transformers", files={"transformers/modeling_utils.py": source})
    assert cudalock("resolve", "transformers", *beside, *(TARGET if beside else ())).code == 0
    result = cudalock("validate", "--json")
    assert result.code == code
    assert [cause["package"] for cause in result.json["causes"]] == ["transformers"] * code
