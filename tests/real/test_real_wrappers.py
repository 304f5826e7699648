"""Real wrappers on the real torch wheels, through cargo and Maven. They compute on the CPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.binary.elf import read_library
from support.native import described

pytestmark = [pytest.mark.real_index, pytest.mark.heavy]

TARGET = ("--driver", "580.95.05", "--gpu", "A100", "--exclude-newer", "2026-12-23")
PROGRAM = """fn main() {
    let ones = tch::Tensor::ones(&[2, 3], (tch::Kind::Float, tch::Device::Cpu));
    println!("{}", (ones * 7).sum(tch::Kind::Float).double_value(&[]));
}
"""


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool}")


def under_run(*command):
    words = [sys.executable, "-m", "cudalock", "run", "--", *command]
    return subprocess.check_output(words, text=True)


def linked(program):
    with open(program, "rb") as file:
        return set(read_library(file).needed)


@needs("cargo")
@pytest.mark.parametrize(
    ("wrapper", "python", "kept"),
    [
        ("cargo:tch", "3.11", {"libtorch_cuda.so"}),
        ("cargo:tch==0.10.3", "3.9", {"libtorch_cuda_cu.so", "libtorch_cuda_cpp.so"}),
        ("cargo:tch==0.4.0", "3.9", {"libtorch_cuda.so"}),
    ],
)
def test_a_rust_program_computes_and_keeps_cuda(cudalock, monkeypatch, wrapper, python, kept):
    target = TARGET if wrapper == "cargo:tch" else (*TARGET[:3], "V100", *TARGET[4:])
    assert cudalock("resolve", wrapper, *target, "--python", python).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    head = '[package]\nname = "demo"\nversion = "0.0.0"\nedition = "2018"\n\n'
    Path("Cargo.toml").write_text(head + cudalock("export", "--format", "cargo").out)
    Path("src").mkdir()
    Path("src/main.rs").write_text(PROGRAM)
    monkeypatch.setenv("CARGO_PROFILE_DEV_DEBUG", "false")
    assert under_run("cargo", "run", "--quiet") == "42\n"
    assert kept <= linked("target/debug/demo")
    assert cudalock("validate", "--binary", "target/debug/demo").code == 0

    with monkeypatch.context() as patch:
        Path("decoy").mkdir()
        Path("decoy/libtorch_cpu.so").write_bytes(described("libtorch_cpu.so", ""))
        patch.setenv("LD_LIBRARY_PATH", os.path.abspath("decoy"))
        result = cudalock("validate", "--binary", "target/debug/demo", "--json")
        assert "shadowed-library" in result.codes()

    under_run("cargo", "rustc", "--quiet", "--", "-C", "linker=cc")
    result = cudalock("validate", "--binary", "target/debug/demo", "--json")
    # 0.4.0 refers to a symbol of its one CUDA library, which is therefore never dropped.
    assert result.codes() == ([] if wrapper.endswith("0.4.0") else ["cuda-not-linked"])


@needs("mvn")
def test_djl_runs_from_the_exported_pins(cudalock):
    assert cudalock("resolve", "maven:djl==0.36.0", *TARGET, "--python", "3.11").code == 0
    result = cudalock("validate", "--json")
    checks = [check for stage in result.json["stages"] for check in stage["checks"]]
    passed = [check["name"] for check in checks if check["failure"] is None]
    assert "maven:ai.djl.pytorch:pytorch-engine on the CPU" in passed
    assert result.code in (0, 3)
