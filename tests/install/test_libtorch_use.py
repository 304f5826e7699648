"""`run`, activation, linking and validation, with a fake libtorch and a real linker and loader."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.feeds import fake_libtorch, publish_archive
from support.native import library
from support.packages import wheel
from support.systems import linux

pytestmark = linux

GPU = ["--driver=580.65.06", "--gpu=A100"]
SPLIT_CUDA = ("libtorch_cuda.so", "libtorch_cuda_cu.so", "libtorch_cuda_cpp.so")
PRINT = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


@pytest.fixture(autouse=True)
def no_toolchains(isolated, tmp_path, monkeypatch):
    """A path with the C compiler's tools and no wrapper's, so that nothing is ever fetched."""
    (tmp_path / "bin").mkdir()
    for name in ("cc", "c++", "as", "ld", "ldd", "grep", "bash", "sh", "dirname", "realpath"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name) or shutil.which("cc"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.fixture
def install(index, cudalock, monkeypatch):
    def run(prefix=".venv", variant="cu111", **options):
        monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
        label = "" if variant == "cu102" else f"+{variant}"
        path = f"{variant}/libtorch-cxx11-abi-shared-with-deps-1.8.0{label}.zip"
        publish_archive(index, path, fake_libtorch(**options))
        request = ["cargo:tch==0.4.0", f"native:libtorch==1.8.0+{variant}"]
        assert cudalock("resolve", *request, "--driver=580", "--gpu=V100").code == 0
        assert cudalock("install", "--ignore-host", "--prefix", prefix).code == 0
        return Path(prefix).absolute() / "libtorch"

    return run


def run(*words, prefix=".venv", **options):
    command = [sys.executable, "-m", "cudalock", "run", "--prefix", prefix, "--", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def link(linker, root, *extra):
    """As rustc does: every library is named, and only libtorch_cpu is used."""
    source = "int cpu_function(void); int main(void) { return cpu_function(); }"
    names = ["-Wl,--as-needed", "-ltorch_cuda", "-ltorch_cpu", "-ltorch", "-lc10"]
    command = [linker, "-x", "c", "-", "-o", "program", f"-L{root}/lib", *names, *extra]
    subprocess.run(command, input=source, text=True, check=True)


def test_run_sets_the_variables_and_passes_everything_through(install, monkeypatch):
    root = install()
    monkeypatch.setenv("LD_LIBRARY_PATH", "/theirs")
    monkeypatch.setenv("LIBTORCH_USE_PYTORCH", "1")
    variables = json.loads(run(*PRINT).stdout)
    assert variables["LD_LIBRARY_PATH"] == f"{root}/lib:/theirs"
    assert (variables["LIBTORCH"], variables["LIBTORCH_CXX11_ABI"]) == (str(root), "1")
    assert variables["CMAKE_PREFIX_PATH"] == str(root)
    assert "LIBTORCH_USE_PYTORCH" not in variables

    code = "import sys; print(sys.prefix, sys.argv[1:], input()); sys.exit(7)"
    done = run("python", "-c", code, "--json", "--", "a b", input="typed")
    assert (done.returncode, done.stdout) == (7, f"{root.parent} ['--json', '--', 'a b'] typed\n")


def test_run_refuses_clearly(install, cudalock):
    assert "cudalock install" in cudalock("run", "--", "python").err
    install()
    for words, message in (([], "no command was given"), (["absent"], "no command absent")):
        result = cudalock("run", "--", *words)
        assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize("previous", [None, "/theirs"])
def test_activation_matches_run_and_is_undone(install, monkeypatch, previous):
    install("first")
    prefix = "it's $(a) {b}"
    os.rename("first", prefix)
    if previous:
        monkeypatch.setenv("LD_LIBRARY_PATH", previous)
        monkeypatch.setenv("LIBTORCH_LIB", previous)
    script = '. "$0/bin/activate"; . "$0/bin/activate"; "$@"; deactivate; "$@"'
    done = subprocess.run(["bash", "-c", script, prefix, *PRINT], capture_output=True, check=True)

    def ours(variables):
        return {k: v for k, v in variables.items() if k.startswith(("LIBTORCH", "LD_", "CARGO_T"))}

    active, after = map(json.loads, done.stdout.splitlines())
    assert ours(active) == ours(json.loads(run(*PRINT, prefix=prefix).stdout))
    assert ours(after) == ours(os.environ)


def test_the_wheels_libraries_are_gathered(index, cudalock):
    files = {f"torch/lib/{name}": data for name, data in fake_libtorch().items() if "-" not in name}
    files["torch/include/ATen/ATen.h"] = ""
    index.publish(torch_wheel("2.5.1", files=files, requires=["nvidia-cuda-runtime-cu12"]))
    runtime = {"nvidia/cuda_runtime/lib/libcudart.so.12": library()}
    index.publish(wheel("nvidia-cuda-runtime-cu12", "12.4.127", files=runtime))
    assert cudalock("resolve", "cargo:tch", "maven:djl==0.33.0", *GPU).code == 0
    assert cudalock("install", "--ignore-host").code == 0

    variables = json.loads(run(*PRINT).stdout)
    root = Path(variables["LIBTORCH"])
    assert (root / "include/ATen/ATen.h").exists()
    assert (root / "lib/libcudart.so").read_bytes() == library()
    assert variables["LIBTORCH_CXX11_ABI"] == "0"
    assert (variables["PYTORCH_VERSION"], variables["PYTORCH_FLAVOR"]) == (
        "2.5.1",
        "cu124-precxx11",
    )
    core = ["libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_cuda.so"]
    assert sorted(os.listdir(variables["PYTORCH_LIBRARY_PATH"])) == core
    assert "<version>2.5.1-0.33.0</version>" in cudalock("export", "--format=maven").out


@pytest.mark.parametrize(("variant", "cuda"), [("cu111", SPLIT_CUDA), ("cu102", SPLIT_CUDA[:1])])
def test_the_linker_keeps_the_cuda_libraries_that_are_there(install, cudalock, variant, cuda):
    root = install(variant=variant, cuda=cuda)

    link("cc", root)
    dropped = cudalock("validate", "--binary=program", "--json")
    assert (dropped.code, dropped.codes()) == (1, ["cuda-not-linked"])
    assert all(name in dropped.json["causes"][0]["message"] for name in cuda)

    link(json.loads(run(*PRINT).stdout)["CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER"], root)
    kept = cudalock("validate", "--binary=program", "--json")
    assert (kept.code, kept.codes("warnings")) == (0, [])
    assert set(cuda) <= set(kept.json["libraries"])
    assert subprocess.run(["./program"], check=False).returncode == 0


def test_the_linker_leaves_other_programs_alone(install, cudalock):
    command = [install() / "bin/keep-cuda-cc", "-x", "c", "-", "-o", "plain"]
    subprocess.run(command, input="int main(void) {}", text=True, check=True)
    result = cudalock("validate", "--binary=plain")
    assert (result.code, "not linked against libtorch" in result.err) == (2, True)


@pytest.mark.parametrize("has_environment", [True, False])
def test_a_decoy_on_the_library_path(install, cudalock, monkeypatch, has_environment):
    root = install(".venv" if has_environment else "elsewhere")
    link(root / "bin/keep-cuda-cc", root)
    Path("decoy").mkdir()
    Path("decoy/libtorch_cpu.so").write_bytes(library("", "-Wl,-soname,libtorch_cpu.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", os.path.abspath("decoy"))

    assert cudalock("validate", "--binary=program", "--json").codes() == ["shadowed-library"]
    assert cudalock("validate", "--json").codes() == ["shadowed-library"]
    assert run("./program", prefix=root.parent).returncode == 0


def test_a_program_built_for_another_libtorch(install, cudalock):
    root = install()
    Path("other").mkdir()
    source = "void _ZN3c104goneEv(void) {}"
    Path("other/libtorch_cpu.so").write_bytes(library(source, "-Wl,-soname,libtorch_cpu.so"))
    main = "void _ZN3c104goneEv(void); int main(void) { _ZN3c104goneEv(); }"
    flags = ["-Wl,--no-as-needed", "other/libtorch_cpu.so", root / "lib/libtorch_cuda.so"]
    subprocess.run(
        ["cc", "-o", "program", *flags, "-x", "c", "-"], input=main, text=True, check=True
    )
    assert cudalock("validate", "--binary=program", "--json").codes() == ["torch-abi"]


@pytest.mark.parametrize("name", ["absent", "pylock.toml", "."])
def test_a_file_that_is_no_program(install, cudalock, name):
    install()
    assert cudalock("validate", "--binary", name).code == 2


def stage(result, name):
    found = next(each for each in result.json["stages"] if each["name"] == name)
    return [check["name"] for check in found["checks"]]


def test_without_its_toolchain_libtorch_runs_by_itself(install, cudalock, fake_driver):
    install()
    assert cudalock("validate").code == 3
    fake_driver(GPUS=2)
    result = cudalock("validate", "--json")
    assert result.code == 0
    assert stage(result, "kernel")[-1] == "libtorch convolution on GPU 1"
    assert "cargo is not installed, so libtorch was run by itself" in result.out


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        (2, "validation-failed", "differs from the CPU's"),
        (-1, "gpu-unsupported", "no kernel image"),
    ],
)
def test_a_libtorch_that_computes_wrongly_or_aborts(install, cudalock, answer, code, message):
    install(answer=answer)
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert (result.code, result.codes(), message in result.out) == (1, [code], True)


@pytest.mark.parametrize(
    ("failing", "code", "through"),
    [
        ("never", 0, "cargo:tch on GPU 0"),
        ("fetch", 0, "libtorch elementwise on GPU 0"),
        ("*--package*", 1, "libtorch elementwise on GPU 0"),
        ("run*0", 1, "cargo:tch on GPU 0"),
    ],
)
def test_the_kernel_stage_goes_through_the_wrapper(
    install, cudalock, fake_driver, tmp_path, failing, code, through
):
    """With a fake cargo. A failure to fetch says nothing about the lock."""
    install()
    fake_driver()
    (tmp_path / "bin/cargo").write_text(
        "#!/bin/sh\n"
        """grep -q 'tch = "=0.4.0"' Cargo.toml && [ -f "$LIBTORCH/build-version" ] || exit 9\n"""
        f'case "$*" in {failing}) echo "error: no luck"; exit 1;; esac\n'
    )
    (tmp_path / "bin/cargo").chmod(0o755)
    result = cudalock("validate", "--prefix=.venv", "--json")
    assert (result.code, stage(result, "kernel")[0]) == (code, through)
    assert ("no luck" in result.out) is (failing != "never")


def test_doctor_examines_an_installed_libtorch(install, cudalock):
    install()
    result = cudalock("doctor", "--json")
    assert result.json["packages"] == [{"name": "torch", "version": "1.8.0+cu111"}]
