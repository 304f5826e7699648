"""The cures in the table of symptoms, on programs that really fail.

`support.cures` carries out each fix that is printed here, and runs the program again. The loader,
the compilers and uv are real. torch and the driver are fakes.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from cudalock.facts.symptoms import kinds
from support.actions import uv
from support.fakes import torch_wheel, write_driver
from support.native import libraries, library
from support.packages import wheel
from support.projects import add, write_project
from support.systems import linux

pytestmark = linux
SCENES = {}
OWN = "_ZN3c104cuda9SetDeviceEa"
JOB = ".venv/bin/python ../job.py"
LOAD = "import ctypes; ctypes.CDLL({!r})"
START_CUDA = """import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
assert not (error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))), (
    "CUDA_ERROR_NO_DEVICE" if error == 100 else f"CUDA error {error}")
"""

NOT_APPLIED = {
    "It takes a reboot, root's rights over the driver, or a container's runtime.": """
        module-and-library-differ error-803 error-804 error-802 container-without-gpu
        container-needs-newer-driver no-driver error-999""",
    "It takes another driver or GPU, or real GPU code.": """
        nccl-for-newer-cuda error-35 old-ptxas new-ptx error-200 cuda-on-amd cuda-on-intel
        nvrtc-lacks-architecture""",
    "It takes another distro, or one of its packages.": """
        glibc executable-stack no-ffmpeg torchcodec-does-not-load no-sndfile no-python-headers
        no-rust no-header no-development-package old-gcc""",
    "It takes a CUDA toolkit.": """
        compiler-lacks-architecture nvcc-cuda-unformatted nvcc-cuda no-nvcc old-nvcc
        xla-without-toolkit no-cuda-headers cupy-from-source""",
    "It takes .NET, Julia, Rust or Windows, with their own packages.": """
        nuget-parts-apart nuget-not-restored nuget-bad-checksum msbuild-large-library
        torchsharp-missing-export torchsharp-does-not-load julia-no-artifact julia-system-library
        torch-sys-does-not-compile cuda-not-linked no-visual-cpp-runtime dll-does-not-initialise
        onnxruntime-provider-dll no-dll wrong-dll""",
    "Only the real package says this, and a fake would merely obey the cure.": """
        mkl-symbol library-not-opened tensorflow-opens-no-library does-not-load
        cudnn-version xla-cudnn-version xla-cudnn-fails family-cuda jax-plugin-release
        torchvision-for-cpu torchvision-operators xformers-cpu another-torch numpy-too-old
        numpy-fails no-cuda-in-python onnxruntime-for-cpu onnxruntime-provider-fails jax-for-cpu
        falls-back-to-cpu two-cupys not-in-the-channels keras-2-code
        torch-warns-of-architecture""",
    "It names no cure, but the way to find one.": """
        driver-fails no-kernel-image cuda-unavailable triton-launcher nothing-published
        requirements-disagree""",
}


def scene(*ids):
    """Registers a function that breaks something, and returns Python code or a shell command."""

    def register(function):
        SCENES[function.__name__] = function, ids
        return function

    return register


class World:
    def __init__(self, request):
        for name in ("index", "cudalock", "monkeypatch", "fake_driver", "patient"):
            setattr(self, name, request.getfixturevalue(name))

    def install(self, *dists):
        for dist in dists:
            self.index.publish(dist)
        uv("install", *(dist.filename.partition("-")[0] for dist in dists))

    def sync(self, *requirements, flags=("--cuda=cpu",)):
        Path("requirements.txt").write_text("\n".join(requirements))
        result = self.cudalock("sync", *flags)
        assert result.code in (0, 3), result.err

    def on_the_path(self, folder, *lines):
        write(libraries(*(f"{folder}/{line}" for line in lines)))
        self.monkeypatch.setenv("LD_LIBRARY_PATH", os.path.abspath(folder))


def write(files):
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)


def versioned(folder, soname, version, symbol="f"):
    """Writes a library whose one symbol has a version."""
    write({f"{folder}/map": f"{version} {{ global: {symbol}; }};".encode()})
    flags = (f"-Wl,-soname,{soname}", f"-Wl,--version-script={os.path.abspath(folder)}/map")
    source = f"void {symbol}(void) {{}}"
    write({f"{folder}/{soname}": library(source, *flags)})
    return os.path.abspath(f"{folder}/{soname}")


def torch_on(soname, symbol):
    """A torch whose run path leads to a wheel of NVIDIA's, and that wheel."""
    files = libraries(f"torch/lib/libtorch_python.so: {soname} {symbol} rpath:$ORIGIN/../../nv")
    own = wheel("nvidia-part", files=libraries(f"nv/{soname}: +{symbol}"))
    return torch_wheel(requires=["nvidia-part==1.0"], files=files), own


@scene("stub")
def a_stub_before_the_driver(world):
    stubs = write_driver(Path("../stubs").resolve(), ["libcuda.so.1"], INIT_ERROR=34)
    world.monkeypatch.setenv("LD_LIBRARY_PATH", f"{stubs}:{write_driver(stubs.with_name('real'))}")
    return START_CUDA


@scene("no-device")
def a_hidden_gpu(world):
    world.fake_driver()
    world.monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return START_CUDA


@scene("no-libcuda")
def no_driver_libraries(world):
    if not subprocess.run([sys.executable, "-c", START_CUDA], capture_output=True).returncode:
        pytest.skip("this machine has a driver")
    return START_CUDA


@scene("no-library")
def a_library_in_another_folder(world):
    write(libraries("kit/_C.so: libgone.so.1", "opt/libgone.so.1:"))
    return LOAD.format("kit/_C.so")


@scene("nvidia-symbol-cut-short")
def a_toolkits_older_runtime(world):
    world.install(*torch_on("libcudart.so.12", "cudaGetDriverEntryPoint"))
    world.on_the_path("toolkit", "libcudart.so.12:")
    return "import torch"


@scene("nvidia-symbol-cut-short")
def an_older_wheel_of_the_runtime(world):
    world.install(*torch_on("libcudart.so.12", "cudaGetDriverEntryPoint"))
    world.index.publish(wheel("nvidia-part", "0.9", files=libraries("nv/libcudart.so.12:")))
    uv("install", "nvidia-part==0.9")
    return "import torch"


@scene("nccl-symbol")
def another_nccl(world):
    world.install(*torch_on("libnccl.so.2", "ncclCommRegister"))
    world.on_the_path("toolkit", "libnccl.so.2:")
    return "import torch"


@scene("nvidia-symbol")
def an_nvjitlink_of_another_version(world):
    soname, symbol = "libnvJitLink.so.12", "__nvJitLinkComplete_12_4"
    own = versioned("own", soname, soname, symbol)
    flags = (own, f"-Wl,--enable-new-dtags,-rpath,{os.path.dirname(own)}")
    write({"libcusparse.so.12": library(f"void {symbol}(void); void *p = {symbol};", *flags)})
    versioned("toolkit", soname, soname, "__nvJitLinkComplete_12_1")
    world.on_the_path("toolkit")
    return LOAD.format("./libcusparse.so.12")


@scene("libstdcxx")
def an_old_libstdcxx_before_condas(world):
    own = versioned("conda/lib", "libstdc++.so.6", "GLIBCXX_3.4.99")
    write({"conda/kit/_C.so": library("void f(void); void *p = f;", own)})
    return LOAD.format(os.path.abspath("conda/kit/_C.so"))


@scene("two-libtorches")
def a_distros_libc10(world):
    write(libraries(f"own/libc10.so: +{OWN}", f"own/libtorch.so: libc10.so {OWN} rpath:$ORIGIN"))
    world.on_the_path("usr", "libc10.so:")
    return LOAD.format("own/libtorch.so")


@scene("no-libtorch")
def an_extension_before_torch(world):
    world.install(torch_wheel(files=libraries("torch/lib/libtorch_python.so:")))
    write(libraries("kit/_C.so: libtorch_python.so"))
    return LOAD.format("kit/_C.so")


@scene("torch-symbol")
def an_extension_with_the_other_string_abi(world):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    head = "#include <string>\nnamespace c10 { void made_up(const std::string&)"
    write({"c10.cpp": f"{head} {{}} }}".encode()})
    write({"kit.cpp": f"{head}; }}\nvoid (*p)(const std::string&) = c10::made_up;".encode()})
    build = "c++ -shared -fPIC {0}.cpp -o {0}.so"
    subprocess.run(f"{build.format('c10')} -D_GLIBCXX_USE_CXX11_ABI=0", shell=True, check=True)
    Path("../job.py").write_text("import ctypes as c; c.CDLL('./c10.so', 256); c.CDLL('./kit.so')")
    return [build.format("kit"), JOB]


def kit(version, needs):
    return wheel("kit", version, files=libraries(f"kit/_C.so: libtorch_python.so {needs}"))


LOAD_KIT = "import ctypes, kit, torch; ctypes.CDLL(kit.__path__[0] + '/_C.so')"


@scene("torch-symbol")
def an_extension_for_another_release(world):
    older, newer = "_ZN3c105olderEv", "_ZN3c105newerEv"
    for version, symbol in (("2.4.1", older), ("2.5.1", newer)):
        files = libraries(f"torch/lib/libtorch_python.so: +{symbol}")
        world.index.publish(torch_wheel(version, files=files))
    uv("install", "torch")
    world.install(kit("1", older))
    world.index.publish(kit("2", newer))
    world.patient.matching = {"torch": "torch==2.4.1", "extension": "kit==2"}
    return LOAD_KIT


@scene("libtorch-in-pieces")
def an_extension_for_a_torch_in_pieces(world):
    torch = torch_wheel(files=libraries("torch/lib/libtorch_python.so:"))
    world.install(torch, kit("1", "libtorch_cuda_cu.so"))
    world.index.publish(kit("2", ""))
    world.patient.matching = {"extension": "kit==2"}
    return LOAD_KIT


@scene("no-libcuda-to-link")
def no_libcuda_for_the_linker(world):
    write({"launcher.c": b"int cuInit(unsigned); int main(void) { return cuInit(0); }"})
    if not subprocess.run("cc launcher.c -lcuda", shell=True, capture_output=True).returncode:
        pytest.skip("this machine has a driver")
    return ["cc launcher.c -lcuda"]


@scene("no-compiler")
def no_gcc_on_the_path(world):
    return "import os, subprocess as s; s.run([os.getenv('CC', 'gcc'), '-v'], env={'PATH': '/no'})"


@scene("no-torch-to-build-with")
def a_build_that_imports_torch(world):
    world.index.publish(torch_wheel())
    write_project(Path("ext"), "ext", [])
    backend = Path("ext/backend.py")
    backend.write_text(f"import torch\n{backend.read_text()}")
    return [f"{find_uv_bin()} -q --no-config --no-cache pip install -p .venv ./ext"]


@scene("onnxruntime-emptied")
def one_of_two_onnxruntimes_was_uninstalled(world):
    files = {"onnxruntime/__init__.py": "InferenceSession = 1"}
    gpus = files | {"onnxruntime/capi/cuda": ""}
    world.install(
        wheel("onnxruntime", files=files), wheel("onnxruntime-gpu", files=gpus, own_module=False)
    )
    uv("uninstall", "onnxruntime")
    return "import onnxruntime; onnxruntime.InferenceSession"


USE_CUDA = """import torch
assert torch.version.cuda, "Torch not compiled with CUDA enabled"
major = int(torch.version.cuda.partition(".")[0])
assert major < 13, "The NVIDIA driver on your system is too old (found version 12020)"
assert major > 10, "CUDA capability sm_89 is not compatible with the current PyTorch"
"""
BUILDS = {
    "torch-for-cpu": ("2.5.1+cpu", None, ["--cuda=cpu"]),
    "torch-driver-too-old": ("2.11.0", "13.0", ["--driver=580", "--gpu=A100", "--ignore-host"]),
    "torch-lacks-architecture": ("1.12.1", "10.2", ["--driver=440", "--gpu=V100", "--ignore-host"]),
}
"""Each has a version, its CUDA, and flags with which a lock gets it. The host has driver 535."""


@pytest.mark.parametrize("is_locked", [False, True], ids=["installed", "locked"])
@pytest.mark.parametrize("kind", BUILDS)
def test_a_torch_that_is_not_for_this_host(world, patient, kind, is_locked):
    version, cuda, flags = BUILDS[kind]
    if is_locked:
        world.index.publish(torch_wheel(version, cuda=cuda))
        world.sync("torch", flags=flags)
    else:
        world.install(torch_wheel(version, cuda=cuda))
    world.index.publish(torch_wheel("2.5.1"))
    world.fake_driver()
    assert_diagnosed(world, patient, USE_CUDA, kind)


@scene("numpy-1", "removed-from-numpy")
def code_for_numpy_1(world):
    add(world.index, "numpy", "1.26.4", "float_ = _ARRAY_API = 1")
    refusal = "raise AttributeError(f'`np.{name}` was removed in the NumPy 2.0 release')"
    add(world.index, "numpy", "2.0.2", f"def __getattr__(name): {refusal}")
    world.sync("numpy")
    return """import numpy
try: numpy.float_
finally: assert hasattr(numpy, "_ARRAY_API"), "_ARRAY_API not found"
"""


@scene("torch-name")
def a_module_that_torch_removed(world):
    world.index.publish(torch_wheel("1.13.1", files={"torch/_six.py": ""}))
    world.index.publish(torch_wheel("2.5.1"))
    world.sync("torch")
    return "import torch._six"


def added_to_torch(world, name):
    world.index.publish(torch_wheel("1.13.1"))
    world.index.publish(torch_wheel("2.0.1", files={"torch/__init__.py": f"{name} = 1"}))
    world.sync("torch==1.13.1")
    return f"import torch; torch.{name}"


@scene("torch-attribute")
def a_function_that_torch_mentioned_before_it_had_it(world):
    return added_to_torch(world, "compile")


TORCH_LOAD = """import argparse, os, types
safe = []
serialization = types.SimpleNamespace(add_safe_globals=safe.extend)
def load(path, weights_only={}):
    if weights_only and not os.getenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"):
        assert argparse.Namespace in safe, (
            "Weights only load failed. In PyTorch 2.6, we changed the default value. "
            "Unsupported global: GLOBAL argparse.Namespace was not an allowed global")
"""


@scene("weights-only")
def a_checkpoint_with_a_class(world):
    for version, default in (("2.5.1", False), ("2.6.0", True)):
        files = {"torch/__init__.py": TORCH_LOAD.format(default)}
        world.index.publish(torch_wheel(version, files=files))
    world.sync("torch")
    return "import argparse, torch; torch.load('model.pt')"


def test_an_older_torch_is_the_last_resort_for_a_checkpoint(world, patient):
    job = a_checkpoint_with_a_class(world)
    Path("../job.py").write_text(job)
    assert patient.fails(JOB)
    safe, last = patient.cudalock("doctor", "--log", patient.log, "--json").json["fixes"]
    assert "add_safe_globals" in safe["message"] and "args" not in safe
    assert "gives torch 2.5.1; but any file" in last["message"] and "args" in last
    # It would not help a call that asks for weights only.
    Path("../job.py").write_text(job.replace(".pt'", ".pt', weights_only=True"))
    assert patient.fails(JOB)
    assert "torch<2.6" not in patient.cudalock("doctor", "--log", patient.log).out


@scene("no-pkg-resources")
def pkg_resources_in_another_tools_venv(world):
    world.index.add("setuptools", "81.0", files={"pkg_resources.py": ""})
    world.install(wheel("setuptools", "82.0"), wheel("app"))
    return "import pkg_resources"


@pytest.fixture
def world(request):
    subprocess.run([find_uv_bin(), "-q", "--no-config", "venv", "-p", sys.executable], check=True)
    return World(request)


def assert_diagnosed(world, patient, program, *ids):
    if isinstance(program, str):
        Path("../job.py").write_text(program)
    assert patient.fails(JOB if isinstance(program, str) else " && ".join(program))
    log = " ".join(patient.log.read_text().split())
    assert {kind.id for kind in kinds() if kind.pattern.search(log)} >= set(ids), log
    result = world.cudalock("doctor", "--log", patient.log, "--json")
    assert (result.code, bool(result.json["fixes"])) == (1, True)


@pytest.mark.parametrize("name", SCENES)
def test_a_failure_gets_fixes_that_cure(world, patient, name):
    function, ids = SCENES[name]
    assert_diagnosed(world, patient, function(world), *ids)


def test_each_cure_in_the_table_is_applied_or_accounted_for():
    applied = {*BUILDS, *(each for _, ids in SCENES.values() for each in ids)}
    excused = " ".join(NOT_APPLIED.values()).split()
    with_cures = [kind.id for kind in kinds() if any(s.cure or s.wants for s in kind.suspects)]
    assert sorted([*applied, *excused]) == sorted(with_cures)
