"""Real wrappers on the real torch wheels, through cargo and Maven. They compute on the CPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.binary.elf import read_library
from support.feeds import nuget_config, publish_dotnet_package
from support.manifests import cargo_toml, csproj, dependency, pom, reference, write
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


ON_THE_CPU = ("sync", "--cuda", "cpu", "--python", "3.11")
JAVA = """import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.Shape;

public class Main {
    public static void main(String[] arguments) {
        try (NDManager manager = NDManager.newBaseManager()) {
            System.out.println(manager.ones(new Shape(2, 3)).mul(7).sum().getFloat());
        }
    }
}
"""
# It stands in for TorchSharp, whose package is only on NuGet, and finds libtorch as that does.
STAND_IN = """using System.Runtime.InteropServices;

public static unsafe class StandIn {
    [DllImport("torch_cpu")] static extern int aoti_torch_dtype_float32();
    [DllImport("torch_cpu")] static extern int aoti_torch_mm_out(nint result, nint a, nint b);
    [DllImport("torch_cpu")] static extern int aoti_torch_create_tensor_from_blob(
        float* data, long rank, long[] sizes, long[] strides, long offset, int type,
        int device, int index, out nint tensor);

    static nint Matrix(float* data) {
        var (one, type) = (new long[] { 1, 1 }, aoti_torch_dtype_float32());
        aoti_torch_create_tensor_from_blob(data, 2, one, one, 0, type, 0, -1, out var tensor);
        return tensor;
    }

    public static float Product(float a, float b) {
        float result = 0;
        aoti_torch_mm_out(Matrix(&result), Matrix(&a), Matrix(&b));
        return result;
    }
}
"""
FRAMEWORK = "<TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>"


@needs("cargo")
def test_a_tch_project_computes_after_sync(cudalock, monkeypatch):
    """Cargo builds this tch on a later torch-sys, which is for a later libtorch."""
    write({"Cargo.toml": cargo_toml('tch = "=0.18.0"'), "src/main.rs": PROGRAM})
    assert cudalock(*ON_THE_CPU).pins["torch"] == "2.5.1"
    monkeypatch.setenv("CARGO_PROFILE_DEV_DEBUG", "false")
    assert under_run("cargo", "run", "--quiet") == "42\n"
    assert cudalock("sync", "--locked").code == 0, "the new Cargo.lock says the same"


@needs("mvn")
def test_a_djl_project_computes_after_sync(cudalock, monkeypatch, tmp_path):
    bom = dependency("ai.djl:bom", "${djl.version}", "<type>pom</type><scope>import</scope>")
    more = (
        "<properties><djl.version>0.33.0</djl.version><maven.compiler.source>11"
        "</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>"
        f"<dependencyManagement><dependencies>{bom}</dependencies></dependencyManagement>"
    )
    own = (dependency(f"ai.djl.pytorch:pytorch-{name}") for name in ("engine", "jni"))
    write({"pom.xml": pom(*own, more=more), "src/main/java/Main.java": JAVA})
    for name in ("DJL_OFFLINE", "OPT_OUT_TRACKING"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("DJL_CACHE_DIR", str(tmp_path / "djl"))
    assert cudalock(*ON_THE_CPU).pins["torch"] == "2.5.1"
    assert "42.0" in under_run("mvn", "-q", "-B", "compile", "exec:java", "-Dexec.mainClass=Main")


@needs("dotnet")
def test_a_dotnet_project_computes_after_sync_with_a_loopback_feed(
    cudalock, new_index, monkeypatch, tmp_path
):
    feed = new_index()
    for name in ("DOTNET_CLI_TELEMETRY_OPTOUT", "DOTNET_NOLOGO", "MSBUILDDISABLENODEREUSE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "true")
    monkeypatch.setenv("UseSharedCompilation", "false")
    monkeypatch.setenv("NUGET_PACKAGES", str(tmp_path / "nuget"))
    monkeypatch.delenv("CUDALOCK_NUGET_INDEX")
    config = nuget_config(publish_dotnet_package(feed, "other", ["1.0.0"], {}))
    unsafe = f"{FRAMEWORK}<AllowUnsafeBlocks>true</AllowUnsafeBlocks>"
    write({"../lib/NuGet.Config": config, "../lib/StandIn.cs": STAND_IN})
    write({"../lib/TorchSharp.csproj": csproj(properties=unsafe)})
    subprocess.run(["dotnet", "build", "--output", "out"], cwd="../lib", check=True)
    members = {"lib/net6.0/TorchSharp.dll": Path("../lib/out/TorchSharp.dll").read_bytes()}
    publish_dotnet_package(feed, "TorchSharp", ["0.105.2", "0.106.0"], members)

    program = f"{FRAMEWORK}<OutputType>Exe</OutputType><UseAppHost>false</UseAppHost>"
    write({"demo.csproj": csproj(reference("TorchSharp", "0.105.2"), properties=program)})
    write({"NuGet.Config": config, "Main.cs": "System.Console.WriteLine(StandIn.Product(6, 7));"})
    assert cudalock(*ON_THE_CPU).pins["torch"] == "2.7.1"
    assert feed.paths("torchsharp.0.105.2.nupkg"), "validation restores from the project's feed"
    assert under_run("dotnet", "run") == "42\n"
