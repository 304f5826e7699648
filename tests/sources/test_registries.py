"""Wrappers that are newer than the shipped tables. Unless marked, on loopback registries."""

import hashlib
import json
from pathlib import Path

import pytest
from packaging.version import Version

from cudalock.facts import wrappers
from cudalock.net.settings import IndexSettings
from cudalock.sources.registries import common
from cudalock.sources.repository import Repository
from support.fakes import publish_torch_family, torch_wheel
from support.feeds import publish_registry, tarred, zipped
from support.native import described

HOST = ["--python=3.11", "--platform=linux-x86_64", "--distro=ubuntu:22.04"]
HOST += ["--driver=580.65.06", "--gpu=A100"]
DJL = "maven:ai.djl.pytorch:pytorch-engine"
NEW_STRINGS = "_ZN3c106Device3strB5cxx11ERKNSt7__cxx1112basic_stringIcEE"


def picks(result):
    assert result.code == 0, result.out + result.err
    return {line.strip() for line in result.out.splitlines()}


@pytest.fixture
def crates(index, monkeypatch, for_linux):
    monkeypatch.setenv("CUDALOCK_CRATES_INDEX", f"{index.base}/crates")
    publish_torch_family(index)
    index.static["/crates/config.json"] = json.dumps({"dl": f"{index.base}/dl"}).encode()

    def publish(version, libtorch, **more):
        script = f'const TORCH_VERSION: &str = "{libtorch}";'
        data = tarred({f"torch-sys-{version}/build.rs": script})
        index.static[f"/dl/torch-sys/{version}/download"] = data
        entry = {"vers": version, "yanked": False, "pubtime": "2026-12-22T13:25:16Z"} | more
        entry |= {"cksum": hashlib.sha256(data).hexdigest()}
        entry |= {"deps": [{"name": "torch-sys", "req": f"^{version}"}]}
        for path in ("/crates/3/t/tch", "/crates/to/rc/torch-sys"):
            index.static[path] = index.static.get(path, b"") + json.dumps(entry).encode() + b"\n"

    return publish


def test_a_new_tch_is_locked_with_its_libtorch(crates, cudalock):
    crates("1.0.0", "2.8.0")
    crates("1.1.0", "2.16.0", yanked=True)
    crates("1.2.0-rc1", "2.16.0")
    assert cudalock("resolve", "cargo:tch", *HOST).pins["torch"] == "2.8.0"
    assert 'torch-sys = "=1.0.0"' in cudalock("export", "--format=cargo").out
    Path("pylock.toml").unlink()
    assert "cargo:tch 1.0.0" in picks(cudalock("resolve", "cargo:tch", *HOST, "--offline"))
    dated = cudalock("explain", "cargo:tch", *HOST, "--exclude-newer=2026-12-01")
    assert "cargo:tch 0.27.0" in picks(dated)


def test_a_new_tch_is_judged(crates, index, cudalock):
    crates("1.0.0", "2.8.0", rust_version="1.90")
    result = cudalock("explain", "cargo:tch==1.0.0", *HOST, "--toolchain=rustc=1.80", "--json")
    assert result.codes() == ["toolchain-too-old"]
    index.publish(torch_wheel("2.16.0"))
    result = cudalock("explain", "cargo:tch==1.0.0", "torch==2.16.0", *HOST, "--json")
    assert result.codes() == ["torch-abi"]
    assert cudalock("explain", "cargo:tch==2", *HOST).code == 1


def test_a_libtorch_that_is_newer_than_the_facts_too(crates, index, cudalock):
    crates("1.0.0", "3.0.0")
    index.publish(torch_wheel(version="3.0.0"))
    assert "native:libtorch 3.0.0" in cudalock("explain", "cargo:tch==1.0.0", *HOST).out
    down = cudalock("explain", "cargo:tch==1.0.0", *HOST, "--index-url=http://127.0.0.1:1")
    assert down.code == 4


def test_a_recorded_pin_asks_no_registry(crates, index, cudalock):
    assert cudalock("explain", "cargo:tch==0.22.0", *HOST).code == 0
    assert not index.requests


@pytest.mark.parametrize("answer", [None, b"<html>Sign in</html>", b'{"vers": 3}'])
def test_a_registry_that_fails_refuses_nothing(crates, index, cudalock, answer):
    crates("1.0.0", "2.8.0")
    assert cudalock("resolve", "cargo:tch", *HOST).code == 0
    lock = Path("pylock.toml").read_bytes()
    del index.static["/crates/3/t/tch"]
    index.static |= {"/crates/3/t/tch": answer} if answer else {}

    free = cudalock("explain", "cargo:tch", *HOST, "--json")
    assert (free.code, "index-unreachable" in free.codes("warnings")) == (0, True)
    assert cudalock("explain", "cargo:tch==1.0.0", *HOST).code == 4
    assert cudalock("resolve", "cargo:tch", "torch", *HOST).code == 4
    assert Path("pylock.toml").read_bytes() == lock


def test_a_registrys_text_reaches_no_file(crates, cudalock):
    crates("1.0.0", "2.8.0; echo")
    assert cudalock("explain", "cargo:tch==1.0.0", *HOST).code == 4


def test_a_new_djl_has_the_variants_of_its_jni_library(index, cudalock, monkeypatch, for_linux):
    monkeypatch.setenv("CUDALOCK_MAVEN_REPOSITORY", f"{index.base}/maven")
    publish_torch_family(index)
    shim = described("libdjl_torch.so", NEW_STRINGS)
    jars = {
        ("engine", "1.0.0"): {"pytorch-engine.properties": b"pytorch_version=2.8.0"},
        ("jni", "2.8.0-1.0.0"): {"jnilib/linux-x86_64/cu128/libdjl_torch.so": shim},
    }
    for (artifact, version), members in jars.items():
        folder = f"/maven/ai/djl/pytorch/pytorch-{artifact}"
        index.static[f"{folder}/{version}/pytorch-{artifact}-{version}.jar"] = zipped(members)
        index.static[f"{folder}/maven-metadata.xml"] = (
            f"<metadata><versioning><versions><version>{version}</version></versions>"
            "<lastUpdated>20261207173459</lastUpdated></versioning></metadata>"
        ).encode()
    assert cudalock("resolve", "maven:djl", *HOST).pins["torch"] == "2.8.0"
    assert "<version>2.8.0-1.0.0</version>" in cudalock("export", "--format=maven").out
    assert cudalock("explain", "maven:djl==1.0.0", *HOST, "--cuda=cpu").code == 1


@pytest.fixture
def nuget(index, monkeypatch):
    base, cuda = f"{index.base}/nuget", "libtorch-cuda-13.0-linux-x64"
    monkeypatch.setenv("CUDALOCK_NUGET_INDEX", f"{base}/index.json")
    kinds = {"PackageBaseAddress/3.0.0": "flat", "RegistrationsBaseUrl/3.6.0": "registration"}
    resources = [{"@id": f"{base}/{path}/", "@type": kind} for kind, path in kinds.items()]
    index.static["/nuget/index.json"] = json.dumps({"resources": resources}).encode()
    for name, version, needs in (
        ("TorchSharp", "1.0.0", {}),
        ("TorchSharp-cpu", "1.0.0", {"TorchSharp": "1.0.0", "libtorch-cpu": "2.13.0.1"}),
        ("TorchSharp-cuda-linux", "1.0.0", {"TorchSharp": "1.0.0", cuda: "2.13.0.1"}),
        ("libtorch-cpu", "2.13.0.1", {"libtorch-cpu-linux-x64": "2.13.0.1"}),
        ("libtorch-cpu-linux-x64", "2.13.0.1", {}),
        (cuda, "2.13.0.1", {f"{cuda}-part{n}": "2.13.0.1" for n in (1, 2)}),
    ):
        listed = [{"id": other, "range": f"[{its}, )"} for other, its in needs.items()]
        entry = {"version": version, "dependencyGroups": [{"dependencies": listed}]}
        page = {"items": [{"items": [{"catalogEntry": entry | {"published": "2026-12-01T00:00"}}]}]}
        index.static[f"/nuget/registration/{name.lower()}/index.json"] = json.dumps(page).encode()
    shim = described("libLibTorchSharp.so", f"{NEW_STRINGS} glibc2.25")
    package = zipped({"runtimes/linux-x64/native/libLibTorchSharp.so": shim})
    index.static["/nuget/flat/torchsharp/1.0.0/torchsharp.1.0.0.nupkg"] = package


def test_a_new_torchsharp_brings_a_new_libtorch(nuget, cudalock):
    cuda = cudalock("explain", "nuget:TorchSharp-cuda-linux", *HOST)
    assert {"nuget:TorchSharp-cuda-linux 1.0.0"} <= picks(cuda)
    assert "2.13.0+cu130 from NuGet's libtorch-cuda-13.0-linux-x64 2.13.0.1" in cuda.out
    assert "2.13.0+cpu" in cudalock("explain", "nuget:TorchSharp-cpu==1.0.0", *HOST).out


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--driver=535.183.01", "driver-too-old"), ("--distro=centos:7", "glibc-too-old")],
)
def test_a_new_torchsharp_is_judged(nuget, cudalock, flag, cause):
    result = cudalock("explain", "nuget:TorchSharp-cuda-linux==1.0.0", *HOST, flag, "--json")
    assert cause in result.codes()


def test_a_new_torch_jl_follows_the_registrys_bounds(index, cudalock, monkeypatch):
    def versions(*numbers):
        return "".join(f'["{each}"]\ngit-tree-sha1 = "{"a" * 40}"\n' for each in numbers)

    listed = {
        "Torch": versions("0.1.3", "0.2.0"),
        "TorchCAPI_jll": versions("0.2.0+0", "0.3.0+0", "0.3.1+1", "0.4.0+0"),
        "Torch_jll": versions("1.10.2+0", "2.5.1+0", "2.6.0+0"),
    }
    bounds = {
        "Torch": '["0.2-0"]\nTorchCAPI_jll = "0.3"\njulia = "1.10.0-1"\n["0-0.1"]\njulia = "1"',
        "TorchCAPI_jll": '["0.3"]\nTorch_jll = ["1.10", "2.5.1 - 2.5"]',
    }
    monkeypatch.setenv("JULIA_PKG_SERVER", publish_registry(index, listed, bounds))
    artifacts = '[[Torch]]\narch = "x86_64"\nos = "linux"\ncuda = "12.4"\n'
    uuid = wrappers.traits("julia:Torch_jll").uuid
    index.static[f"/julia/package/{uuid}/{'a' * 40}"] = tarred({"Artifacts.toml": artifacts})

    result = cudalock("explain", "julia:Torch", *HOST, "--json")
    pins = {each["name"]: each["version"] for each in result.json["wrappers"]}
    wanted = {"julia:Torch": "0.2.0", "julia:TorchCAPI_jll": "0.3.1", "julia:Torch_jll": "2.5.1"}
    assert (pins | wanted, pins["native:cuda"][:3]) == (pins, "12.")
    assert cudalock("explain", "julia:Torch==0.2.0", *HOST, "--driver=470.256.02").code == 1
    assert cudalock("explain", "julia:Torch==0.2.0", *HOST, "--toolchain=julia=1.9").code == 1


@pytest.mark.real_index
@pytest.mark.parametrize(("name", "last"), [("cargo:tch", "0.23.0"), (DJL, "0.35.1")])
def test_the_real_registries_agree_with_the_tables(name, last, monkeypatch, tmp_path):
    monkeypatch.setattr(common, "recorded", lambda: {name: [Version(last)]})
    with Repository(IndexSettings(), tmp_path) as repository:
        found = repository.newer_wrappers(name.partition(":")[0])
    known = wrappers.recorded()[name]
    rows = [row for row in found.rows if row.version in known]
    assert len(rows) > 1, found.unasked
    columns = ("libtorch", "abi", "shims", "pins", "doubt", "glibcxx")
    for row in rows:
        recorded = [[each[column] for column in columns] for each in known[row.version]]
        assert [row[column] for column in columns] in recorded
