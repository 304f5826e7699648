"""Projects that have torch compile as they run. torch and nvcc are fakes, on loopback."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from cudalock.project.code.compiling import compiling
from support.fakes import torch_wheel
from support.projects import write_files
from support.systems import PYTHON, linux

TARGET = ("--driver=580.95.05", "--gpu=A100")
LOADER = """
import os
def load(name, sources, **options):
    if any(each.endswith(".cu") for each in sources) and "CUDA_HOME" not in os.environ:
        raise OSError("CUDA_HOME environment variable is not set.")
"""
IMPORT = "from torch.utils.cpp_extension import load\n"
AT_ONCE = f"{IMPORT}fused = load('fused', ['fused.cpp', 'fused.cu'])\n"
LATER = f"{IMPORT}def get(sources):\n    return load('fused', sources, extra_cuda_cflags=[])\n"


@pytest.fixture
def project(index, nvcc_channel):
    files = {"torch/utils/__init__.py": "", "torch/utils/cpp_extension.py": LOADER}
    index.publish(torch_wheel("2.0.1", cuda="11.7", files=files))
    index.publish(torch_wheel("2.6.0", files=files))
    index.add("ninja")

    def write(code, torch="torch"):
        write_files({"requirements.txt": torch, "train.py": "import ops.fused\n"})
        write_files({"ops/__init__.py": "", "ops/fused.py": code})

    return write


def seen_by_python(name, **variables):
    command = [f".venv/{PYTHON}", "-c", f"import os; print(os.environ.get({name!r}, ''))"]
    return subprocess.check_output(command, env=variables, text=True).strip()


@pytest.mark.parametrize(
    ("code", "found"),
    [
        (AT_ONCE, ("ops/fused.py", True, True)),
        (f"{IMPORT}load('fused', ['fused.cpp'])", ("ops/fused.py", True, False)),
        (LATER, ("ops/fused.py", False, True)),
        ("from torch import load  # utils.cpp_extension\nload('a.cu')", None),
    ],
)
def test_what_the_code_shows(code, found):
    write_files({"train.py": "import ops.fused\n", "ops/__init__.py": "", "ops/fused.py": code})
    assert compiling(Path()) == found


@linux
def test_it_gets_ninja_and_an_nvcc_that_outlasts_a_cleaned_cache(project, cudalock):
    project(AT_ONCE)
    result = cudalock("sync", *TARGET)
    assert (result.code, list(result.locked)) == (3, ["ninja", "torch"]), result.err
    assert "warning" not in result.err
    home = Path(seen_by_python("CUDA_HOME"))
    assert "release 12.6" in (home / "bin/nvcc").read_text()
    assert seen_by_python("CUDA_HOME", CUDA_HOME="/mine") == "/mine"
    shutil.rmtree(home)
    assert not seen_by_python("CUDA_HOME")
    assert cudalock("sync", *TARGET).code == 3
    assert os.path.isdir(seen_by_python("CUDA_HOME"))


@linux
def test_with_cuda_11_it_fails_and_is_offered_cuda_12(project, cudalock):
    project(AT_ONCE, "torch==2.0.1")
    result = cudalock("sync", *TARGET)
    assert result.code == 1 and "which ops/fused.py compiles" in " ".join(result.err.split())
    result = cudalock("sync", *TARGET, "--apply-fix=1")
    assert (result.code, result.locked["torch"]) == (3, "2.6.0")


@linux
@pytest.mark.parametrize(("code", "flags"), [(LATER, ()), (AT_ONCE, ["--allow=missing-toolchain"])])
def test_what_may_never_compile_or_is_allowed_only_warns(project, cudalock, code, flags):
    project(code, "torch==2.0.1")
    result = cudalock("sync", *TARGET, *flags, "--json")
    assert result.code == 3 and "missing-toolchain" in result.codes("warnings")
