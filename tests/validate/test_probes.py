"""The kernel probes: with fakes of the driver and the packages, and on real packages' CPU code."""

import ast
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from cudalock.facts import frameworks
from cudalock.facts.probes import kernel_probes
from cudalock.host.system import bare_host
from cudalock.logs.recognise import recognise
from support.fakes import torch_wheel
from support.native import FIXTURES
from support.probing import PROBES, call

TARGET = ("--driver", "535.183.01", "--gpu", "RTX 4090")
STACKS = {
    "jax": ("jax", "jax-cuda12-plugin"),
    "cupy": ("cupy-cuda12x",),
    "tensorflow": ("tensorflow",),
    "onnxruntime": ("onnxruntime-gpu", "numpy"),
    "torchvision": ("torchvision", "torch"),
}


def kernels(result):
    stage = [stage for stage in result.json["stages"] if stage["name"] == "kernel"][-1]
    return {check["name"]: check["failure"] for check in stage["checks"]}


def blamed(result, kind="causes"):
    return [(cause["package"], cause["code"]) for cause in result.json[kind]]


@pytest.fixture
def fake(index, fake_driver):
    """Publish a fake package, on a machine with two fake GPUs."""
    fake_driver(GPUS=2)

    def publish(name, fault="", version="3.0"):
        module = name.removesuffix("-gpu").removesuffix("-cuda12x").replace("-", "_")
        code = (FIXTURES / "fake_stacks.py").read_text()
        files = {f"{module}/__init__.py": code, f"{module}/fault.txt": fault}
        index.add(name, version, files=files)

    return publish


@pytest.fixture
def validate(cudalock):
    def run(*requirements):
        assert cudalock("resolve", *requirements, *TARGET).code == 0
        return cudalock("validate", "--json")

    return run


@pytest.fixture
def stack(fake, index, validate):
    def run(name, fault=""):
        for package in STACKS[name]:
            index.publish(torch_wheel()) if package == "torch" else fake(package, fault)
        return validate(*STACKS[name])

    return run


@pytest.mark.parametrize(
    ("installed", "selected"),
    [
        ("jax=0.7 jaxlib=0.7", ""),
        ("jax=0.7 jaxlib=0.7 jax-cuda13-plugin=0.7", "jax"),
        ("jax-cuda12-plugin=0.7", ""),
        ("cupy-cuda11x=13 cupy-cuda12x=13", "cupy"),
        ("onnxruntime=1.20", ""),
        ("triton=3.1 torchvision=0.20", ""),
        ("torch=2.5 triton=3.1 flash-attn=2.7.4.post1", "torch flash_attn triton nccl"),
        ("torch=2.0 flash-attn=1.0.9", "torch nccl"),
    ],
)
def test_what_is_installed_selects_the_probes(installed, selected):
    versions = dict(each.split("=") for each in installed.split())
    found = kernel_probes(versions, dict.fromkeys(versions, ()), ())
    assert [probe.name.removeprefix("kernel_") for probe in found] == selected.split()


def test_a_jaxlib_with_cuda_in_it_needs_no_plugin():
    files = {"jaxlib": ["jaxlib/cuda/_solver.so"]}
    (probe,) = kernel_probes({"jax": "0.4.23", "jaxlib": "0.4.23+cuda12.cudnn89"}, files, ())
    assert (probe.name, probe.package, probe.is_framework) == ("kernel_jax", "jaxlib", False)


def test_every_probe_has_a_row_with_a_source_and_suits_python_3_7():
    rows = frameworks.rows("probe")
    assert all(row["source"] and row.get("role") in (None, "framework", "host") for row in rows)
    assert {row["probe"] for row in rows} == {path.stem for path in PROBES.glob("kernel_*.py")}
    for path in PROBES.glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 7))


@pytest.mark.parametrize("name", STACKS)
def test_a_stack_runs_on_every_gpu(stack, name):
    result = stack(name)
    assert (result.code, result.codes("warnings")) == (0, [])
    ran = [check[-5:] for check in kernels(result) if check.startswith(name) and " on " in check]
    assert list(dict.fromkeys(ran)) == ["GPU 0", "GPU 1"]
    assert not any("GPU code of" in line for line in result.json["not_exercised"])


@pytest.mark.parametrize(
    ("name", "fault", "package", "code", "found"),
    [
        ("jax", "fallback", "jax-cuda12-plugin", "validation-failed", "ran on cpu:0 instead of"),
        ("jax", "one-gpu", "jax-cuda12-plugin", "validation-failed", "sees 1 of the driver's 2"),
        ("jax", "other-plugin", "jax-cuda12-plugin", "version-conflict", "not compatible"),
        ("tensorflow", "fallback", "tensorflow", "validation-failed", "ran on CPU:0 instead of"),
        ("tensorflow", "one-gpu", "tensorflow", "validation-failed", "sees 1 of the driver's 2"),
        ("cupy", "wrong", "cupy-cuda12x", "validation-failed", "differs from the CPU's"),
        ("cupy", "fallback", "cupy-cuda12x", "validation-failed", "on GPU 0 instead of GPU 1"),
        ("onnxruntime", "fallback", "onnxruntime-gpu", "validation-failed", "ran on CPUExec"),
        ("onnxruntime", "loud-fallback", "onnxruntime-gpu", "missing-library", "libcublasLt"),
        ("torchvision", "wrong", "torchvision", "validation-failed", "differs from the CPU's"),
    ],
)
def test_a_fault_is_put_down_to_its_package(stack, name, fault, package, code, found):
    result = stack(name, fault)
    assert (result.code, set(blamed(result))) == (1, {(package, code)})
    assert found in result.json["causes"][0]["found"]


def test_an_extension_is_not_blamed_for_a_broken_torch(index, fake, validate):
    index.publish(torch_wheel(fault="no-kernel"))
    fake("torchvision")
    result = validate("torch", "torchvision")
    assert blamed(result) == [("torch", "gpu-unsupported")]
    assert all(check.startswith("torch ") for check in kernels(result))


def test_a_gpu_that_a_package_does_not_claim_is_no_failure(index, fake, validate):
    index.publish(torch_wheel(fault="old-gpus"))
    fake("flash-attn")
    result = validate("torch", "flash-attn")
    assert result.code == 0
    assert not any("flash" in check for check in kernels(result))
    line = "flash-attn attention on GPU 1: it needs compute capability 8.0 or newer"
    assert line in result.json["not_exercised"]


@pytest.mark.parametrize(
    ("files", "is_failure"),
    [
        ({}, False),
        ({"ops.py": ""}, False),
        ({"ops.py": "def nms(boxes): ..."}, False),
        ({"ops.py": "def __getattr__(name): raise AttributeError(name)"}, False),
        ({"ops.py": "from torch import gone"}, True),
        ({"ops.py": "import torch\ndef nms(*operands): torch.gone()"}, True),
        ({"ops.py": "def nms(*operands): len(0)"}, True),
    ],
)
def test_a_release_that_lacks_what_the_probe_calls_neither_passes_nor_fails(
    index, fake_driver, validate, files, is_failure
):
    fake_driver()
    index.publish(torch_wheel())
    members = {f"torchvision/{name}": code for name, code in {"__init__.py": "", **files}.items()}
    index.add("torchvision", "3.0", files=members)
    result = validate("torch", "torchvision")
    outcomes = [failure for name, failure in kernels(result).items() if "torchvision" in name]
    lacking = [line for line in result.json["not_exercised"] if "this release lacks" in line]
    assert (result.code, len(outcomes), len(lacking)) == ((1, 1, 0) if is_failure else (0, 0, 1))
    assert all(outcomes) and all("torchvision" in line for line in lacking)


def test_finding_the_gpus_is_not_running_on_them(fake, cudalock):
    fake("cupy-cuda12x", "no-array")
    assert cudalock("resolve", "cupy-cuda12x", "--validate").pins == {"cupy-cuda12x": "3.0"}
    result = cudalock("validate")
    assert (result.code, "no package's were run" in result.out) == (0, True)
    assert "cupy matmul on GPU 1: this release lacks" in result.out


def test_a_package_that_an_uninstall_has_emptied_fails(index, fake, validate):
    fake("numpy")
    index.add("onnxruntime-gpu", "3.0", files={"onnxruntime/capi/left.py": ""})
    result = validate("onnxruntime-gpu", "numpy")
    assert (result.code, blamed(result)) == (1, [("onnxruntime-gpu", "file-conflict")])


def test_a_release_with_no_probe_is_not_called_proved(index, fake, validate):
    index.publish(torch_wheel())
    index.add("flash-attn", "1.0.9", requires=["torch"])
    assert "GPU code of flash-attn" in validate("flash-attn").json["not_exercised"]


@pytest.mark.parametrize("fault", ["needs-compiler", "no-headers"])
def test_triton_without_a_toolchain_fails_only_if_it_was_asked_for(
    index, fake, validate, cudalock, fault
):
    index.publish(torch_wheel(requires=["triton"]))
    fake("triton", fault)
    expected = [("triton", "missing-toolchain")]
    result = validate("torch")
    assert (result.code, blamed(result), blamed(result, "warnings")) == (0, [], expected)
    assert "agree with the CPU, except those of triton" in cudalock("validate").out

    assert cudalock("install").code == 0
    doctor = cudalock("doctor", "--prefix", ".venv", "--json")
    assert blamed(doctor, "warnings").count(expected[0]) == 1
    assert expected[0] not in blamed(doctor)

    result = validate("torch", "triton")
    assert (result.code, blamed(result)) == (1, expected)
    assert ("Python.h" in result.json["causes"][0]["found"]) == (fault == "no-headers")


def test_the_users_compiler_serves_the_clean_run(index, fake, validate, tmp_path, monkeypatch):
    index.publish(torch_wheel())
    fake("triton", "needs-compiler")
    (tmp_path / "site-cc").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    result = validate("torch", "triton")
    assert (result.code, result.codes("warnings")) == (0, [])
    assert kernels(result)["triton kernel on GPU 1"] is None


def test_a_probe_that_may_fail_and_does_proves_nothing(index, fake, cudalock):
    code = "def get_cuda_device_count(): return 0"
    index.add("ctranslate2", "4.5.0", files={"ctranslate2/__init__.py": code})
    fake("numpy")
    index.add("app", requires=["ctranslate2", "numpy"])
    cudalock("resolve", "app", *TARGET)
    result = cudalock("validate")
    assert (result.code, "no package's were run" in result.out) == (0, True)
    assert "ctranslate2 was not asked for, and failed the kernel stage" in result.err


@pytest.mark.parametrize("fault", ["needs-compiler", "no-headers", "compiler-fails"])
def test_a_missing_toolchain_excludes_no_release(index, fake, cudalock, fault):
    index.publish(torch_wheel(requires=["triton"]))
    fake("triton", "", "3.0")
    fake("triton", fault, "3.1")
    result = cudalock("resolve", "torch", "--validate", "--json")
    assert (result.pins["triton"], "missing-toolchain" in result.codes("warnings")) == ("3.1", True)
    result = cudalock("resolve", "torch", "triton", "--validate", "--json")
    assert (result.code, result.codes()) == (1, ["missing-toolchain"])


def test_a_wrong_result_excludes_that_release(fake, cudalock):
    fake("cupy-cuda12x", "", "12.0")
    fake("cupy-cuda12x", "wrong", "12.1")
    assert cudalock("resolve", "cupy-cuda12x", "--validate").pins == {"cupy-cuda12x": "12.0"}


@pytest.mark.parametrize(
    ("gpus", "fault", "code", "ran"),
    [
        (1, "", 0, False),
        (2, "", 0, True),
        (2, "no-nccl", 0, False),
        (2, "nccl-reaches-one", 1, True),
    ],
)
def test_nccl_takes_several_gpus(index, fake_driver, validate, gpus, fault, code, ran):
    fake_driver(GPUS=gpus)
    index.publish(torch_wheel(fault=fault))
    result = validate("torch")
    assert (result.code, any("NCCL" in check for check in kernels(result))) == (code, ran)
    assert blamed(result) == [("", "validation-failed")] * code
    assert any("nccl" in line.lower() for line in result.json["not_exercised"]) != ran


# For each probe whose package can compute on a CPU, the call that has it do so.
ON_THE_CPU = {
    "jax": "compare(jax.devices('cpu')[0])",
    "onnxruntime": "compare('CPUExecutionProvider', {})",
    "ctranslate2": "compare('cpu', 0)",
    "torchvision": "compare('cpu')",
    "torchaudio": "compare('cpu')",
    "bitsandbytes": "compare('cpu')",
    "xformers": "compare('cpu', torch.float32)",
    "triton": "os.environ['TRITON_INTERPRET'] = '1'; compare('cpu')",
}
# A Python, its requirements, and the probes that it runs.
REAL = {
    "old": (
        "3.9",
        "torch==1.13.1 torchvision==0.14.1 torchaudio==0.13.1 xformers==0.0.16 bitsandbytes==0.41.3"
        " jax==0.4.18 jaxlib==0.4.18 onnxruntime==1.10.0 ctranslate2==3.24.0 numpy<2 scipy<1.12",
        set(ON_THE_CPU) - {"triton"},
    ),
    "newest": (
        sys.executable,
        "torch torchvision torchaudio bitsandbytes jax onnxruntime ctranslate2",
        set(ON_THE_CPU) - {"xformers"},
    ),
}


def install(python, requirements):
    uv = [find_uv_bin(), "--no-config", "--no-python-downloads", "--system-certs", "-q"]
    subprocess.run([*uv, "venv", "--python", python, ".venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", ".venv", *requirements.split()], check=True)


@pytest.mark.real_index
@pytest.mark.heavy
@pytest.mark.parametrize("age", REAL)
def test_the_operations_on_real_packages_cpu_code(age):
    python, requirements, names = REAL[age]
    install(python, requirements)
    results = {name: call(name, ON_THE_CPU[name]) for name in sorted(names)}
    assert {name: each.stderr[-2000:] for name, each in results.items() if each.returncode} == {}


@pytest.mark.real_index
@pytest.mark.heavy
def test_real_tensorflow_finds_its_cuda_libraries(cudalock):
    """With pip's install of the same wheels, it finds only the runtime."""
    assert cudalock("resolve", "tensorflow==2.16.1", *TARGET).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    script = (
        "[compare(name, 'CPU:0') for name in OPERATIONS]; import ctypes\n"
        "own = ctypes.CDLL(f'{tf.sysconfig.get_lib()}/libtensorflow_framework.so.2')\n"
        "status = ctypes.c_uint64()\n"
        "own._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))"
    )
    result = call("tensorflow", script, TF_CPP_VMODULE="dso_loader=2", LD_LIBRARY_PATH="")
    assert result.returncode == 0, result.stderr
    for name in ("cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cudnn"):
        assert f"Successfully opened dynamic library lib{name}.so" in result.stderr


@pytest.mark.real_index
@pytest.mark.heavy
def test_real_onnxruntime_is_caught_falling_back_on_the_cpu(cudalock, fake_driver):
    """It has neither NVIDIA's libraries nor a real driver, and still gives the right answer."""
    install(sys.executable, "onnxruntime-gpu")
    fake_driver()
    result = cudalock("validate", "--prefix", ".venv", "--json")
    assert (result.code, blamed(result)[0]) == (1, ("onnxruntime-gpu", "missing-library"))
    assert "ran on CPUExecutionProvider" in result.json["causes"][0]["found"]


@pytest.mark.real_index
@pytest.mark.heavy
def test_real_triton_and_xformers_without_a_gpu(fake_driver):
    install(sys.executable, "torch==2.16.0 xformers==0.0.36")
    source = "triton.compiler.ASTSource(triton.jit(multiply_add), dict(a=T, b=T, out=T))"
    target = "triton.backends.compiler.GPUTarget('cuda', 89, 32)"
    script = f"T = '*fp32'; print(triton.compile({source}, target={target}).asm['cubin'][1:4])"
    assert call("triton", script, TRITON_CACHE_DIR="cache").stdout == "b'ELF'\n"

    fake_driver()
    script = "from triton.backends.nvidia.driver import CudaUtils; CudaUtils()"
    for broken in ({"PATH": ""}, {"CC": "/gone/gcc"}, {"CC": "false"}):
        printed = call("triton", script, TRITON_CACHE_DIR="cache", **broken).stderr
        assert [c.code for c in recognise(printed, bare_host()).causes] == ["missing-toolchain"]

    script = (
        "from .unsupported import why_unsupported\n"
        "try: compare('cpu')\n"
        "except Exception as error: print(why_unsupported(error))"
    )
    assert "this release lacks" in call("xformers", script).stdout


def test_cupy_has_its_own_cache_folder_by_the_time_it_is_imported(fake, cudalock):
    fake("cupy-cuda12x", "reads-cache-folder")
    cudalock("resolve", "cupy-cuda12x", *TARGET)
    assert kernels(cudalock("validate", "--json"))["cupy matmul on GPU 1"] is None
