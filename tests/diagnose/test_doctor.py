"""`doctor` on environments that uv made and that are then broken on purpose.

The libraries are real ELF files and the loader is the real one. torch and the driver are fakes.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import systems
from support.fakes import torch_wheel, write_driver
from support.native import container, described, gpu_library, libraries
from support.packages import wheel

TARGET = ("--driver", "535.183.01", "--gpu", "A100", "--distro", "ubuntu:22.04")
LINUX = "py3-none-manylinux1_x86_64"
SITE = Path(".venv", systems.SITE)
OWN = "_ZN3c104cuda9SetDeviceEa"
CUDART = "nvidia/cuda_runtime/lib/libcudart.so.12"


def torch(version="2.5.1", *, traits="", kernels="7.0 8.0", **options):
    needs = f"+{OWN} libcudart.so.12 cudaMalloc rpath:$ORIGIN/../../{os.path.dirname(CUDART)}"
    files = libraries(f"torch/lib/libtorch_python.so: {needs} {traits}")
    files["torch/lib/libtorch_cuda.so"] = gpu_library(container(kernels))
    return torch_wheel(version, requires=["nvidia-cuda-runtime-cu12"], files=files, **options)


def extension(description, version="1.0", requires=("torch",)):
    files = libraries(f"kit/libkit.so: libtorch_python.so {description}")
    code = "import ctypes, torch; ctypes.CDLL(__path__[0] + '/libkit.so')"
    return wheel("kit", version, requires, tag=LINUX, files=files | {"kit/__init__.py": code})


@pytest.fixture
def environment(index, tmp_path):
    runtime = wheel(
        "nvidia-cuda-runtime-cu12", "12.4.127", tag=LINUX, files=libraries(f"{CUDART}: +cudaMalloc")
    )

    def make(*dists):
        paths = [index.publish(dist).save(tmp_path / "wheels") for dist in (*dists, runtime)]
        uv = [find_uv_bin(), "--no-config", "--no-cache", "--offline", "-q"]
        subprocess.run([*uv, "venv", "--python", sys.executable], check=True)
        install = ("pip", "install", "--python", ".venv", "--no-deps", "--no-index")
        pins = ["==".join(path.name.split("-")[:2]) for path in paths]
        subprocess.run([*uv, *install, "-f", tmp_path / "wheels", *pins], check=True)

    return make


def listing():
    return {path: path.lstat().st_mtime_ns for path in Path().rglob("*")}


def test_a_healthy_environment_has_nothing_to_report_and_is_not_touched(
    environment, cudalock, fake_driver, index
):
    environment(torch(), extension(OWN))
    before = listing()
    for flags, code, compatible in (((), 3, None), (TARGET, 0, True)):
        result = cudalock("doctor", *flags, "--json")
        assert (result.code, result.json["compatible"]) == (code, compatible)
        assert [result.json[key] for key in ("causes", "warnings", "fixes")] == [[], [], []]
    fake_driver()
    result = cudalock("doctor", "--json")
    assert (result.code, result.codes("warnings")) == (0, [])
    assert {stage["status"] for stage in result.json["stages"]} == {"passed"}
    assert (listing(), index.paths()) == (before, [])


def test_what_explain_finds_is_found_with_a_repair_that_resolves(
    environment, cudalock, index, snapshot
):
    environment(torch(traits="numpy1"), wheel("numpy", "2.0.2"))
    index.publish(torch_wheel("2.0.1", cuda="11.7"))
    index.publish(torch())  # Unlike the installed build, the index's is for NumPy 2.
    flags = ("--driver", "470.256.02", "--gpu", "A100", "--distro", "ubuntu:22.04")
    result = cudalock("doctor", *flags, "--json")
    assert (result.code, result.codes()) == (1, ["driver-too-old", "numpy-abi"])
    index.add("numpy", "1.26.4")
    text = cudalock("doctor", *flags).out
    assert cudalock(*shlex.split(text.splitlines()[-1])[1:]).code == 0
    python = ".".join(map(str, sys.version_info[:3]))
    snapshot(text.replace(python, "3.X.Y").replace(python.rpartition(".")[0], "3.X"))


def test_the_installed_binaries_count_and_not_the_version(environment, cudalock, index):
    environment(torch("2.8.0"))
    index.publish(torch("2.8.0", kernels="8.0 9.0"))  # As PyPI's build of this release has.
    assert cudalock("doctor", *TARGET, "--gpu", "H100", "--json").codes() == ["gpu-unsupported"]


def test_an_extension_for_another_torch(environment, cudalock):
    environment(torch(), extension("_ZN3c104cuda9SetDeviceEi", requires=["torch<2.3"]))
    result = cudalock("doctor", "--json")
    assert result.codes() == ["torch-abi", "version-conflict"]
    assert result.json["causes"][0]["symbols"] == ["c10::cuda::SetDevice(int)"]


def test_a_cpu_build_is_a_fault_only_on_a_gpu_host(environment, cudalock, fake_driver, index):
    environment(torch("2.5.1+cpu", cuda=None))
    index.publish(torch())
    assert cudalock("doctor").code == 0
    fake_driver()
    result = cudalock("doctor", "--json")
    assert result.codes() == ["cpu-build"]
    assert result.json["fixes"][-1]["args"][0] == "torch==2.5.1"
    assert cudalock("doctor", "--cuda", "cpu").code == 0


@pytest.mark.parametrize("exports", ["+cudaMalloc", "+cudaFree"], ids=["loads", "fails"])
def test_a_library_shadowed_through_a_variable(environment, cudalock, monkeypatch, exports):
    environment(torch())
    Path("other").mkdir()
    Path("other/libcudart.so.12").write_bytes(described("libcudart.so.12", exports))
    monkeypatch.setenv("LD_LIBRARY_PATH", "other")
    result = cudalock("doctor", "--json")
    assert result.codes() == ["shadowed-library"]
    assert result.json["causes"][0]["found"] == os.path.abspath("other/libcudart.so.12")
    assert result.json["fixes"] == [
        {"message": f"Take {Path.cwd() / 'other'} out of LD_LIBRARY_PATH"}
    ]
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert cudalock("doctor", "--json").codes() == []


def test_asking_whether_a_library_is_loaded_shadows_nothing(environment, cudalock, monkeypatch):
    """CuPy asks so, through cuda-pathfinder, before it loads a wheel's cuBLAS by its path."""
    code = """
import contextlib, ctypes, os, torch
with contextlib.suppress(OSError):
    ctypes.CDLL("libcublas.so.12", os.RTLD_NOLOAD)
ctypes.CDLL(__path__[0] + "/../nvidia/cublas/lib/libcublas.so.12")
"""
    files = libraries("nvidia/cublas/lib/libcublas.so.12: +cublasCreate_v2")
    cublas = wheel("nvidia-cublas-cu12", "12.4.5.8", tag=LINUX, files=files)
    kit = wheel("kit", "1.0", ["torch", "nvidia-cublas-cu12"], files={"kit/__init__.py": code})
    environment(torch(), cublas, kit)
    Path("toolkit").mkdir()
    Path("toolkit/libcublas.so.12").write_bytes(described("libcublas.so.12", "+cublasCreate_v2"))
    monkeypatch.setenv("LD_LIBRARY_PATH", "toolkit")
    result = cudalock("doctor", *TARGET, "--json")
    assert (result.code, result.codes()) == (0, [])


def test_what_an_extra_brings_in_does_not_count_as_requested(environment, cudalock):
    offers = ["part; extra == 'cu-blas'", "other; extra == 'fft'"]
    parts = [wheel(name, "1.0", files={f"{name}/__init__.py": ""}) for name in ("part", "other")]
    environment(wheel("kit", "1.0", ["bundle[cu_blas]"]), wheel("bundle", "1.0", offers), *parts)
    stages = {
        stage["name"]: stage
        for stage in cudalock("validate", "--prefix", ".venv", "--json").json["stages"]
    }
    imported = {check["name"] for check in stages["import"]["checks"]}
    assert imported & {"kit", "bundle", "part", "other"} == {"kit", "other"}


def test_a_library_shadowed_by_the_systems_copy(environment, cudalock):
    # glibc comes with libnss_files, and no run path leads to the wheel's.
    needs = f"{OWN} libtorch_python.so libnss_files.so.2"
    own = libraries("kit/lib/libnss_files.so.2:", f"kit/libkit.so: {needs}")
    code = "import ctypes, torch; ctypes.CDLL(__path__[0] + '/libkit.so')"
    environment(torch(), wheel("kit", tag=LINUX, files=own | {"kit/__init__.py": code}))
    (cause,) = cudalock("doctor", "--json").json["causes"]
    assert (cause["code"], cause["package"]) == ("shadowed-library", "kit")
    assert "the system's search path" in cause["message"]


@pytest.mark.parametrize("flags", [(), TARGET])
def test_a_stub_libcuda(environment, cudalock, monkeypatch, tmp_path, flags):
    environment(torch())
    stubs = write_driver(tmp_path / "stubs", ["libcuda.so.1"], INIT_ERROR=34)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stubs))
    (cause,) = cudalock("doctor", *flags, "--json").json["causes"]
    assert (cause["code"], cause["found"]) == ("driver-broken", str(stubs / "libcuda.so.1"))


def test_a_broken_driver_is_one_cause(environment, cudalock, fake_driver):
    environment(torch())
    fake_driver(NVML_ERROR=18, INIT_ERROR=803)
    result = cudalock("doctor", "--json")
    assert result.codes() == ["driver-broken"]
    assert [fix["message"][:6] for fix in result.json["fixes"]] == ["Reboot"]


def test_a_library_that_was_deleted(environment, cudalock):
    environment(torch())
    (SITE / CUDART).unlink()
    (cause,) = cudalock("doctor", "--json").json["causes"]
    assert cause["message"] == f"nvidia-cuda-runtime-cu12 12.4.127 has lost {CUDART}"


def test_a_library_that_was_cut_short(environment, cudalock):
    environment(torch(), extension(OWN))
    os.truncate(SITE / "torch/lib/libtorch_python.so", 3000)
    result = cudalock("doctor", *TARGET, "--json")
    assert result.code == 1
    assert "damaged or cut short" in result.json["causes"][0]["message"]


def test_two_faults_of_one_package(environment, cudalock, index):
    environment(torch(traits="numpy1 libgone.so.1"), wheel("numpy", "2.0.2"))
    index.publish(torch())  # PyPI's build of this release has neither.
    assert cudalock("doctor", "--json").codes() == ["numpy-abi", "missing-library"]


def test_torch_was_uninstalled(environment, cudalock):
    environment(wheel("models", requires=["torch"], files={"models/__init__.py": "import torch"}))
    (cause,) = cudalock("doctor", "--json").json["causes"]
    assert (cause["message"], cause["found"]) == ("models 1.0 requires torch", "no torch")


def test_a_system_library_that_is_missing(environment, cudalock):
    environment(torch(), extension(f"{OWN} libmpi_cxx.so.40"))
    result = cudalock("doctor", "--json")
    assert (result.codes(), result.codes("warnings")) == (["missing-library"], [])
    assert "libmpi_cxx.so.40" in result.json["causes"][0]["message"]


def test_a_kernel_that_fails_though_reading_saw_nothing(environment, cudalock, fake_driver):
    environment(torch(fault="no-kernel"))
    fake_driver()
    assert cudalock("doctor", "--json").codes() == ["gpu-unsupported"]


def plain(name, code, **options):
    return wheel(name, files={f"{name}/__init__.py": code}, **options)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import gone", "No module named 'gone'"),
        (
            "import torch; torch.cuda; raise ValueError('for no known reason')",
            "for no known reason",
        ),
        ("import os; os.kill(os.getpid(), 9)", "killed by signal 9"),
    ],
)
def test_a_top_level_package_that_does_not_import(environment, cudalock, code, error):
    environment(torch(), plain("tool", code, requires=["torch"]), plain("zeal", "1 / 0"))
    result = cudalock("doctor", *TARGET, "--json")
    found = {cause["package"]: cause["found"] for cause in result.json["causes"]}
    assert (result.code, error in found["tool"], "division" in found["zeal"]) == (1, True, True)
    assert error in " ".join(cudalock("doctor", *TARGET).out.split())
    assert not result.json["fixes"] and "--validate` tries others" in result.json["hints"][0]


def test_the_receipt_says_what_was_requested(index, cudalock):
    index.add("app", requires=["kit", "unused"])
    index.add("kit")
    index.publish(plain("unused", "1 / 0"))
    cudalock("resolve", "app", "kit")
    cudalock("install")
    assert cudalock("doctor").code == 0
    (SITE / "kit/__init__.py").unlink()  # It may be a hard link into a cache.
    (SITE / "kit/__init__.py").write_text("raise OSError('damaged')")
    (cause,) = cudalock("doctor", "--json").json["causes"]
    assert (cause["package"], cause["found"]) == ("kit", "OSError: damaged")
    for folder in SITE.glob("kit*"):
        shutil.rmtree(folder)
    result = cudalock("doctor", "--json")
    assert (result.code, result.json["fixes"][0]["message"][:12]) == (1, "Put kit back")
    shutil.rmtree(os.environ["CUDALOCK_CACHE_DIR"])
    assert (cudalock("install").code, cudalock("doctor").code) == (0, 0)


def test_an_editable_project_that_does_not_import(environment, cudalock):
    Path("mine.py").write_text("import gone")
    environment(wheel("mine", files={"_mine.pth": str(Path.cwd())}, own_module=False))
    assert "No module named 'gone'" in cudalock("doctor", "--json").json["causes"][0]["found"]


def test_stray_modules_and_packages_that_dislike_each_other_are_no_fault(environment, cudalock):
    strays = dict.fromkeys(["tests/__init__.py", "example/__init__.py", "setup.py"], "1 / 0")
    environment(
        wheel("py-yam", files={"yam.py": "", "release.py": "1 / 0"}, own_module=False),
        wheel("pictures", files={"PIC/__init__.py": "", **strays}, own_module=False),
        wheel("cushion", files={"art.py": "", **strays}, own_module=False),
        wheel(
            "ns-store",
            files={"ns/store/__init__.py": "", "ns/_store/__init__.py": "1 / 0"},
            own_module=False,
        ),
        plain("first", ""),
        plain("second", "import sys; assert 'first' not in sys.modules"),
    )
    result = cudalock("doctor", "--json")
    (imports,) = (stage["checks"] for stage in result.json["stages"] if stage["name"] == "import")
    assert result.code == 0
    assert {check["name"] for check in imports} >= {"yam", "PIC", "art", "first", "second"}


def test_a_top_level_package_without_gpu_code_is_loaded_if_it_needs_libraries(
    environment, cudalock, monkeypatch
):
    files = libraries("io2/_io.so: module libio.so.1 rpath:$ORIGIN", "io2/libio.so.1: libgone.so.1")
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/_io.so')"
    environment(wheel("io2", tag=LINUX, files=files | {"io2/__init__.py": code}))
    assert cudalock("doctor", "--json").codes() == ["missing-library"]
    Path("libio.so.1").write_bytes(described("libio.so.1", ""))
    monkeypatch.setenv("LD_LIBRARY_PATH", ".")
    assert "shadowed-library" in cudalock("doctor", "--json").codes()


def test_a_library_that_only_another_host_lacks(environment, cudalock):
    environment(torch(), extension(f"{OWN} libnss_files.so.2"))
    Path("node.toml").write_text('libraries = ["libc.so.6"]')
    assert cudalock("doctor", "--json").codes() == []
    assert cudalock("doctor", "--host", "node.toml", "--json").codes() == ["missing-library"]


def test_what_broken_installers_leave_behind_is_passed_over(environment, cudalock):
    environment(torch())
    leftovers = {
        "~orch-1.0.dist-info": b"Name: torch\nVersion: 1.0\n",
        "a-1.dist-info": b"Name: a b\nVersion: 1\n",
        "b-1.dist-info": b"Name: b\nVersion: 1\nAuthor: Andr\xe9\n",
        "c-1.dist-info": b"Name: c\nVersion: unknown\n",
    }
    (SITE / "empty-1.dist-info").mkdir()
    for name, metadata in leftovers.items():
        (SITE / name).mkdir()
        (SITE / name / "METADATA").write_bytes(metadata)
    result = cudalock("doctor", *TARGET, "--json")
    assert (result.code, result.json["packages"]) == (0, [{"name": "torch", "version": "2.5.1"}])


def test_without_an_index_the_verdict_stands(environment, cudalock):
    environment(torch())
    result = cudalock("doctor", *TARGET, "--gpu", "H100", "--offline", "--json")
    assert (result.code, result.json["fixes"]) == (1, [])
    assert "`cudalock resolve torch`" in result.json["hints"][-1]


def test_a_conda_layout_with_an_egg_info_and_its_own_libraries(environment, cudalock):
    environment(torch(), extension(f"{OWN} libextra.so.1 rpath:$ORIGIN/../../.."))
    Path(".venv/conda-meta").mkdir()
    Path(".venv/lib/libextra.so.1").write_bytes(described("libextra.so.1", ""))
    info = SITE / "torch-2.5.1-py3.egg-info"
    info.mkdir()
    (info / "top_level.txt").write_text("torch\n")
    (SITE / "torch-2.5.1.dist-info/METADATA").rename(info / "PKG-INFO")
    shutil.rmtree(SITE / "torch-2.5.1.dist-info")
    result = cudalock("doctor", "--gpu", "A100", "--driver", "535", "--json")
    assert (result.code, result.codes("warnings")) == (0, [])
    assert {package["name"] for package in result.json["packages"]} == {"torch", "kit"}


def test_an_unpacked_libtorch(cudalock, monkeypatch):
    files = libraries(
        f"libtorch/lib/libc10.so: +{OWN}",
        "libtorch/lib/libcudart-0123abcd.so.12:",
        f"libtorch/lib/libtorch.so: libc10.so {OWN} rpath:$ORIGIN",
        "libtorch/lib/libtorch_cuda.so: gpu:8.0 libcudart-0123abcd.so.12 rpath:$ORIGIN",
        "libtorch/lib/libffi.so.8:",  # A conda environment's lib folder has such things too.
        "system/libc10.so:",
    )
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    assert cudalock("doctor", "--prefix", "libtorch", *TARGET).code == 0
    old = ("doctor", "--prefix", "libtorch", "--driver", "470", "--gpu", "A100", "--json")
    assert cudalock(*old).json["causes"][0]["message"] == "torch needs driver 525.60.13 or newer"
    Path("libtorch/build-version").write_text("2.1.0+cu121\n")
    assert cudalock(*old).json["causes"][0]["message"].startswith("torch 2.1.0+cu121 needs")
    monkeypatch.setenv("LD_LIBRARY_PATH", "system")
    assert cudalock("doctor", "--prefix", "libtorch", "--json").codes() == ["shadowed-library"]


def test_the_active_environment_is_the_default_without_a_venv(environment, cudalock, monkeypatch):
    environment(torch())
    Path(".venv").rename("active")
    monkeypatch.setenv("VIRTUAL_ENV", "active")
    assert cudalock("doctor", *TARGET, "--json").json["prefix"] == "active"


def test_a_folder_that_is_no_environment(cudalock):
    Path("empty").mkdir()
    Path("stale/bin").mkdir(parents=True)
    Path("stale/bin/python").symlink_to("/gone/python3")
    problems = {
        "absent": "does not exist",
        "empty": "is neither",
        "stale": "is gone: /gone/python3",
    }
    for prefix, problem in problems.items():
        result = cudalock("doctor", "--prefix", prefix)
        assert (result.code, problem in result.err) == (2, True)


@pytest.mark.parametrize(("on_disk", "kind"), [("cpu", "causes"), ("gpu", "warnings")])
def test_a_gpu_package_that_its_twin_has_overwritten(environment, cudalock, on_disk, kind):
    files = libraries("ort/_C.so: module gpu:8.0") | {"ort/core.py": "# gpu"}
    environment(
        wheel("ort-gpu", tag=LINUX, files=files), wheel("ort", files={"ort/core.py": "# cpu"})
    )
    (SITE / "ort/core.py").write_text(f"# {on_disk}")
    result = cudalock("doctor", *TARGET, "--json")
    assert result.codes(kind) == ["file-conflict"]
    assert result.json[kind][0]["package"] == ("ort-gpu" if on_disk == "cpu" else "ort")
