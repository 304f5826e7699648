"""Building extensions against the locked torch, which is a fake here, as nvcc is."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from cudalock.facts.compilers import how_to_install
from cudalock.model.compilers import Tool
from cudalock.model.host import Host, Python
from cudalock.sources.build.torch_projects import built_with
from support.fakes import fake_nvcc, torch_wheel
from support.packages import metadata_text, sdist, wheel
from support.projects import write_files
from support.systems import PYTHON, linux

TARGET = ("--driver", "535.183.01", "--gpu", "A100", "--gpu", "RTX 4090")
BACKEND = """
import json, os, shutil, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    import tool, torch
    with open(os.environ["BUILD_LOG"], "a") as log:
        log.write("built\\n")
    if os.environ.get("BREAK"):
        print("kernel.cu(3): error: identifier is undefined")
        raise SystemExit(1)
    if os.environ.get("WANTS_NVCC") and "CUDA_HOME" not in os.environ:
        raise OSError("CUDA_HOME environment variable is not set.")
    with zipfile.ZipFile(shutil.copy(NAME, folder), "a") as archive:
        seen = {"torch": os.listdir(os.path.dirname(torch.__path__[0])), **os.environ}
        seen["linkable"] = os.listdir(os.environ.get("LIBRARY_PATH", "."))
        archive.writestr("seen.json", json.dumps(seen))
        archive.writestr("ext/_C.so", os.environ.get("CODE", "code"))
    return NAME
build_editable = build_wheel
"""


def extension_files(name="ext", script="CUDAExtension()"):
    built = wheel(name, requires=["einops"])
    pyproject = """[build-system]
requires = ["torch", "tool"]
build-backend = "backend"
backend-path = ["."]
"""
    return {
        "PKG-INFO": metadata_text(name, "1.0", format="2.1"),
        f"{name}.egg-info/requires.txt": "einops\n\n[test]\npytest\n",
        "pyproject.toml": pyproject,
        "backend.py": f"NAME = {built.filename!r}\n{BACKEND}",
        "csrc/kernel.cu": "",
        "setup.py": script,
        built.filename: built.data,
    }


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    def install(version):
        program = tmp_path / f"cuda-{version}/bin/nvcc"
        program.parent.mkdir(parents=True)
        program.write_text(fake_nvcc(version))
        program.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(program.parent.parent))
        return program.parent.parent

    return install


@pytest.fixture
def builds(index, tmp_path, monkeypatch):
    """Publishes the extension, and counts its builds."""
    monkeypatch.setattr("cudalock.host.compilers._USUAL_TOOLKIT", tmp_path / "usr/local/cuda")
    monkeypatch.setenv("BUILD_LOG", str(log := tmp_path / "builds.log"))
    log.touch()
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version))
    index.add("tool", requires=["torch"])
    index.add("einops")
    index.publish(sdist("ext", files=extension_files()))
    return lambda: len(log.read_text().split())


def seen(prefix=".venv"):
    return json.loads(next(Path(prefix).rglob("seen.json")).read_text())


def test_resolving_runs_no_code_and_records_the_build(builds, cudalock):
    result = cudalock("resolve", "ext", *TARGET)
    assert result.pins == {"ext": "1.0", "einops": "1.0", "torch": "2.6.0"}
    assert "ext, for compute capability 8.0, 8.9" in result.out
    assert "needs nvcc 12.x to be built" in result.err
    tool = tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]
    assert tool["builds"] == [{"package": "ext", "cuda": "12.4", "capabilities": ["8.0", "8.9"]}]
    assert (tool["format"], builds()) == (2, 0)


def test_it_is_built_against_the_locked_torch_for_the_target(builds, toolkit, cudalock):
    folder = toolkit("12.1")
    cudalock("resolve", "ext", "torch==2.5.1", *TARGET)
    result = cudalock("install", "--ignore-host")
    assert result.code == 0, result.err
    assert "torch-2.5.1.dist-info" in seen()["torch"]
    names = ("TORCH_CUDA_ARCH_LIST", "FORCE_CUDA", "FORCE_ONLY_CUDA", "CPPFLAGS", "CUDA_HOME")
    assert [seen()[name] for name in names] == ["8.0;8.9", "1", "1", "-g0", str(folder)]
    assert not list(Path(".venv").rglob("tool"))
    assert "Nothing to do" in cudalock("install", "--ignore-host").out


def test_a_build_is_kept_for_each_torch_and_each_set_of_gpus(builds, toolkit, cudalock, tmp_path):
    toolkit("12.4")

    def count_after(*arguments):
        cudalock("resolve", "ext", *arguments)
        assert cudalock("install", "--ignore-host").code == 0
        return builds()

    assert count_after("torch==2.5.1", *TARGET) == 1
    assert count_after("torch==2.6.0", *TARGET) == 2
    assert count_after("torch==2.5.1", *TARGET) == 2
    assert count_after("torch==2.5.1", *TARGET[:4]) == 3
    for cached in (tmp_path / "cache/built").rglob("*.whl"):
        cached.write_bytes(cached.read_bytes()[:-40])
    assert count_after("torch==2.6.0", *TARGET) == 4


@pytest.mark.parametrize(("code", "count"), [("kernels", 1), ("_ARRAY_API", 2)])
def test_only_a_build_that_uses_numpy_is_repeated_for_it(
    builds, index, cudalock, monkeypatch, code, count
):
    monkeypatch.setenv("CODE", code)
    index.add("numpy", "2.0")
    index.add("plots", requires=["numpy"])
    for more in ((), ("plots",), ("plots", "tool")):
        cudalock("resolve", "ext", "--cuda=cpu", *more)
        assert cudalock("install").code == 0
    assert builds() == count


@pytest.mark.parametrize("flags", [("-e", "./ext"), ("./ext",)])
def test_a_folder_is_built_again_only_once_it_has_changed(builds, cudalock, flags):
    for name, content in extension_files().items():
        Path("ext", name).parent.mkdir(parents=True, exist_ok=True)
        Path("ext", name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def count_after(*more):
        cudalock("resolve", *flags, "--cuda=cpu", *more)
        assert cudalock("install").code == 0
        return builds()

    assert (count_after(), count_after("tool")) == (1, 1)
    Path("ext/csrc/kernel.cu").write_text("// changed")
    assert count_after() == 2


@pytest.mark.parametrize(("nvcc", "gpu"), [(None, "A100"), ("11.8", "A100"), ("12.4", "B200")])
def test_without_a_matching_nvcc_nothing_starts(builds, toolkit, index, cudalock, nvcc, gpu):
    index.publish(torch_wheel("2.8.0"))
    if nvcc:
        toolkit(nvcc)
    cudalock("resolve", "ext", "--driver=580.95.05", "--gpu", gpu)
    index.requests.clear()
    result = cudalock("install", "--ignore-host", "--json")
    assert (result.code, result.codes()) == (1, ["missing-toolchain"])
    assert "cuda-nvcc cuda-version=12.8" in result.err
    assert not nvcc or f"nvcc {nvcc} in" in result.err
    assert (index.requests, os.listdir()) == ([], ["pylock.toml"])


def test_a_matching_toolkit_beside_the_default_is_found(builds, toolkit, cudalock, tmp_path):
    toolkit("11.8")
    (tmp_path / "usr/local").mkdir(parents=True)
    other = tmp_path / "usr/local/cuda-12.6"
    other.symlink_to(toolkit("12.6"))
    os.environ["CUDA_HOME"] = str(tmp_path / "cuda-11.8")
    cudalock("resolve", "ext", *TARGET)
    assert cudalock("install", "--ignore-host").code == 0
    assert seen()["CUDA_HOME"] == str(other)


@pytest.mark.parametrize("flags", [("--cuda=cpu",), (*TARGET, "--allow=missing-toolchain:ext")])
def test_nvcc_is_not_insisted_on_for_the_cpu_or_where_allowed(builds, cudalock, flags):
    cudalock("resolve", "ext", *flags)
    assert cudalock("install", "--ignore-host").code == 0
    assert ("FORCE_CUDA" in seen()) == (flags != ("--cuda=cpu",))


def test_a_failed_build_shows_the_compilers_error_and_loses_nothing(
    builds, toolkit, cudalock, monkeypatch
):
    toolkit("12.4")
    cudalock("resolve", "einops")
    cudalock("install")
    cudalock("resolve", "ext", *TARGET)
    monkeypatch.setenv("BREAK", "1")
    result = cudalock("install", "--ignore-host")
    assert result.code == 4
    assert "did not compile against torch 2.6.0" in result.err
    assert "found: kernel.cu(3): error: identifier" in result.err
    assert subprocess.run([f".venv/{PYTHON}", "-c", "import einops"]).returncode == 0


def test_flash_attn_is_told_to_compile_and_for_what(builds, toolkit, index, cudalock):
    toolkit("12.4")
    index.publish(sdist("flash-attn", files=extension_files("flash-attn")))
    cudalock("resolve", "flash-attn", *TARGET, "--gpu=H100")
    assert cudalock("install", "--ignore-host").code == 0
    assert (seen()["FLASH_ATTENTION_FORCE_BUILD"], seen()["FLASH_ATTN_CUDA_ARCHS"]) == (
        "TRUE",
        "80;90",
    )


def test_it_is_built_behind_an_air_gap(builds, toolkit, index, cudalock, monkeypatch, tmp_path):
    toolkit("12.4")
    cudalock("resolve", "ext", *TARGET)
    assert cudalock("install", "--download", "files").code == 0
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "other-cache"))
    index.requests.clear()
    result = cudalock("install", "--ignore-host", "--offline", "--find-links", "files")
    assert (result.code, builds(), index.requests) == (0, 1, []), result.err


def test_the_users_own_project_is_built_against_the_locked_torch(builds, toolkit, cudalock):
    toolkit("12.4")
    for name, content in extension_files().items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with Path("pyproject.toml").open("a") as file:
        file.write('[project]\nname = "ext"\nversion = "1.0"\ndependencies = ["torch==2.5.1"]\n')
    assert cudalock("resolve", *TARGET).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert "torch-2.5.1.dist-info" in seen()["torch"]


def test_a_locked_nvcc_is_found_at_run_time_unless_the_user_has_chosen(builds, index, cudalock):
    index.publish(torch_wheel("2.11.0", cuda="13.0"))
    index.add("flashinfer-python", requires=["torch"])
    index.add("cuda-toolkit", "13.0.2", requires=["nvidia-cuda-nvcc"])
    files = {"nvidia/cu13/bin/nvcc": fake_nvcc("13.0"), "nvidia/cu13/lib/libcudart.so.13": ""}
    index.add("nvidia-cuda-nvcc", "13.0.88", files=files)
    cudalock("resolve", "flashinfer-python", "--driver=580.95.05", "--gpu=A100")
    assert cudalock("install", "--ignore-host").code == 0

    def home(**variables):
        command = [f".venv/{PYTHON}", "-c", "import os; print(os.environ['CUDA_HOME'])"]
        return Path(subprocess.check_output(command, env=variables, text=True).strip())

    assert (home() / "lib64/libcudart.so").is_file()
    assert home(CUDA_HOME="/mine") == Path("/mine")


@linux
def test_install_warns_of_a_compiler_that_this_machine_lacks(index, cudalock, monkeypatch):
    index.add("triton", "3.1.0")
    assert "warning" not in cudalock("resolve", "triton", *TARGET).err
    before = Path("pylock.toml").read_bytes()
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "needs a C compiler" in cudalock("resolve", "triton", *TARGET).err
    assert Path("pylock.toml").read_bytes() == before
    result = cudalock("install", "--json")
    assert (result.code, result.codes("warnings")) == (0, ["missing-toolchain"])


@pytest.mark.parametrize(
    ("script", "needs_torch"),
    [
        ("import torch", True),
        ("def extensions():\n from torch.utils.cpp_extension import CUDAExtension", True),
        ("try:\n import torch\nexcept ImportError:\n raise SystemExit('install torch')", True),
        ("try:\n import torch\nexcept ImportError:\n sys.exit(1)", True),
        ("try:\n import torch\nexcept ImportError:\n print('compiling later')", False),
        ("import torchvision_like  # import torch", False),
        ("print 'Python 2'", False),
    ],
)
def test_what_a_setup_script_shows(script, needs_torch):
    Path("setup.py").write_text(f"\ufeff{script}\n", encoding="utf-8", newline="\r\n")
    assert ("torch" in built_with(Path())) == needs_torch


OPT_IN = """
def make():
    if torch.cuda.is_available() or os.getenv("FORCE_CUDA", "0") == "1":
        kind = CUDAExtension
    else:
        kind = CppExtension
    return kind("ext", [])
if __name__ == "__main__":
    wanted = os.getenv("EXT_OPS")
    modules = [make()] if wanted == "True" else []
"""
IF_THERE = "if CUDA_HOME is not None:\n CUDAExtension()"


@pytest.mark.parametrize(
    ("script", "tools"),
    [
        ("setup(ext_modules=[cpp_extension.CUDAExtension()])", "c++ nvcc"),
        ("from torch.utils.cpp_extension import CUDAExtension as E\nE()", "c++ nvcc"),
        ("SKIP = os.getenv('SKIP', 'NO') == 'YES'\nif not SKIP:\n CUDAExtension()", "c++ nvcc"),
        ("if not IS_HIP_EXTENSION:\n CUDAExtension()", "c++? nvcc"),
        (f"{OPT_IN}make()", "c++? nvcc"),
        ("@cache\ndef archs():\n return 1\nCUDAExtension()", "c++ nvcc"),
        (OPT_IN, ""),
        (f"os.environ['EXT_OPS'] = decide(){OPT_IN}", "c++? nvcc?"),
        (f"{OPT_IN}class Build:\n def run(self):\n  make()", "c++? nvcc?"),
        ("def unused():\n CUDAExtension()", ""),
        (f"CppExtension()\n{IF_THERE}", "c++ nvcc?"),
        ("try:\n CUDAExtension()\nexcept OSError:\n pass", "c++? nvcc?"),
        ("def f():\n if no_gpu():\n  return\n CUDAExtension()\nf()", "c++? nvcc?"),
        ("def f():\n f()\n CUDAExtension(optional=True)\nf()", "c++? nvcc?"),
        ("subprocess.run(['cmake'])", "c++? nvcc?"),
    ],
)
def test_how_sure_it_is_that_a_script_compiles(script, tools):
    Path("setup.py").write_text(f"import torch\n{script}\n")
    Path("kernel.cu").touch()
    assert built_with(Path()) == {"torch", "cuda-sources", *tools.split()}


def test_code_that_is_compiled_only_on_request_needs_no_compiler(
    builds, index, cudalock, monkeypatch
):
    monkeypatch.setenv("CXX", "no-such-compiler")
    index.publish(sdist("ext", files=extension_files(script=OPT_IN)))
    assert "missing-toolchain" not in cudalock("resolve", "ext", *TARGET).err
    assert (cudalock("install", "--ignore-host").code, builds()) == (0, 1)


def test_a_build_that_may_need_nvcc_is_tried(builds, toolkit, index, cudalock, monkeypatch):
    index.publish(sdist("ext", files=extension_files(script=IF_THERE)))
    assert "may need nvcc 12.x" in cudalock("resolve", "ext", *TARGET).err
    monkeypatch.setenv("WANTS_NVCC", "1")
    result = cudalock("install", "--ignore-host", "--json")
    assert (result.code, result.codes(), builds()) == (1, ["missing-toolchain"], 1)
    monkeypatch.delenv("WANTS_NVCC")
    result = cudalock("install", "--ignore-host")
    assert (result.code, "CUDA sources were not compiled" in result.err) == (0, True)
    folder = toolkit("12.4")
    result = cudalock("install", "--ignore-host", "--prefix=other")
    assert (result.code, "not compiled" in result.err) == (0, False)
    assert (seen("other")["FORCE_CUDA"], seen("other")["CUDA_HOME"]) == ("1", str(folder))


def test_pip_is_told_to_build_against_the_installed_torch(builds, cudalock):
    cudalock("resolve", "ext", *TARGET)
    result = cudalock("export", "--format=requirements")
    (line,) = (line for line in result.out.splitlines() if "ext-1.0" in line)
    assert line.startswith("#   pip install --no-deps --no-build-isolation ")
    assert "#sha256=" in line and "warning" in result.err


@pytest.mark.parametrize(
    ("package", "line"),
    [
        ("ext", "--mount=from=cuda,target=/usr/local/cuda"),
        ("flashinfer-python", "COPY --from=cuda / /usr/local/cuda"),
    ],
)
def test_an_image_keeps_nvcc_only_if_it_compiles_later(builds, index, cudalock, package, line):
    index.add("flashinfer-python", requires=["torch"])
    cudalock("resolve", package, *TARGET, "--distro=ubuntu:22.04")
    recipe = cudalock("export", "--format=dockerfile").out
    assert [each.strip(" \\") for each in recipe.splitlines() if "local/cuda" in each] == [line]
    assert "cuda=A_TOOLKIT_OF_CUDA_12 ." in recipe and "build-essential" in recipe


@pytest.mark.parametrize(("cuda", "cure"), [("11.7", "CUDA Toolkit 11.7"), ("12.8", "conda-forge")])
def test_conda_forge_is_named_only_for_an_nvcc_that_it_has(cuda, cure):
    assert cure in how_to_install(Tool.parse(f"nvcc={cuda}"), Host("", "linux-x86_64", Python(11)))


@linux
@pytest.mark.parametrize("is_imported", [False, True])
def test_extensions_that_lack_nvcc_are_done_without_together(
    builds, index, cudalock, monkeypatch, is_imported
):
    monkeypatch.setenv("WANTS_NVCC", "1")
    index.publish(sdist("more", files=extension_files("more")))
    Path("requirements.txt").write_text("torch\next\nmore\n")
    Path("train.py").write_text("import torch\n" + "def fast():\n    import more\n" * is_imported)
    fixes = [fix["message"] for fix in cudalock("sync", *TARGET, "--json").json["fixes"]]
    assert any("leave out ext, more" in fix for fix in fixes) != is_imported
    if not is_imported:
        assert cudalock("sync", *TARGET, "--apply-fix=1").code == 3


@linux
@pytest.mark.parametrize(("cuda", "fetched"), [("12.1", "12.6"), ("12.8", "12.8")])
def test_the_nearest_nvcc_that_takes_the_hosts_gcc_is_fetched_once(
    builds, nvcc_channel, index, cudalock, cuda, fetched
):
    index.publish(torch_wheel("2.99.0", cuda=cuda))
    index.add("sparse", files={"nvidia/cusparse/lib/libcusparse.so.12": ""})
    result = cudalock("resolve", "ext", "sparse", "--driver=580.95.05", "--gpu=A100")
    assert "conda-forge's is then fetched" in " ".join(result.err.split())
    result = cudalock("install", "--ignore-host")
    assert result.code == 0, result.err
    assert f"release {fetched}" in Path(seen()["CUDA_HOME"], "bin/nvcc").read_text()
    assert "libcusparse.so" in seen()["linkable"]
    assert not Path(seen()["CUDA_HOME"], "lib/libstdc++.so").exists()
    index.requests.clear()
    assert cudalock("install", "--ignore-host", "--prefix=other").code == 0
    assert not index.paths("/conda-forge")


@linux
@pytest.mark.parametrize("reason", ["own", "denied", "allowed"])
def test_no_nvcc_is_fetched_unless_it_is_needed_and_permitted(
    builds, nvcc_channel, toolkit, index, cudalock, monkeypatch, reason
):
    if reason == "own":
        toolkit("12.4")
    if reason == "denied":
        monkeypatch.setenv("CONDA_DENYLIST_CHANNELS", "conda-forge")
    cudalock("resolve", "ext", *TARGET, *["--allow=missing-toolchain"] * (reason == "allowed"))
    result = cudalock("install", "--ignore-host")
    assert (result.code, index.paths("/conda-forge")) == (reason == "denied", [])
    assert ("denylist_channels" in result.err) == (reason == "denied")


@linux
def test_a_build_for_cuda_11_is_offered_a_torch_whose_nvcc_can_be_fetched(
    builds, nvcc_channel, index, cudalock
):
    index.publish(torch_wheel("2.0.1", cuda="11.7"))
    write_files({"requirements.txt": "torch==2.0.1\next\n", "train.py": "import torch, ext\n"})
    target = ("--driver=580.95.05", "--gpu=A100")
    result = cudalock("sync", *target, "--json")
    assert result.codes() == ["missing-toolchain"]
    assert {"--infer", "--cuda"} <= {*result.json["fixes"][0]["args"]}
    assert cudalock("sync", *target, "--apply-fix=1").code == 3
    assert "toolkits" in seen()["CUDA_HOME"]


def test_a_folders_dependencies_are_learned_on_a_host_with_no_toolkit(builds, cudalock):
    hook = "def get_requires_for_build_wheel(*_, **__):\n    os.environ['CUDA_HOME']\n    return []"
    Path("ext").mkdir()
    for name, data in extension_files().items():
        if "PKG-INFO" not in name and "egg-info" not in name:
            (path := Path("ext", name)).parent.mkdir(exist_ok=True)
            data = f"{data}\n{hook}\n" if name == "backend.py" else data
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
    result = cudalock("resolve", "./ext", *TARGET)
    assert result.code == 0 and "einops" in Path("pylock.toml").read_text(), result.err
