"""Choosing wrappers and their libtorch. With no index, the shipped facts alone answer."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudalock.facts import archives, torch, wrappers
from cudalock.model.ecosystems import is_foreign
from cudalock.model.libtorch import Wrapper
from cudalock.model.toolchains import Toolchain
from support.fakes import publish_torch_family
from support.packages import wheel
from support.systems import linux

CASES = tomllib.loads(Path(__file__).with_name("wrapper_cases.toml").read_text())["case"]
SYSTEM = ["--python=3.11", "--platform=linux-x86_64"]
HOST = [*SYSTEM, "--distro=ubuntu:22.04", "--driver=580.65.06", "--gpu=H100"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, cudalock):
    flags = [*SYSTEM, *(f"--{flag}={value}" for flag, value in case["host"].items())]
    result = cudalock("explain", *case["request"], *flags, "--json")

    assert (result.code, result.json["compatible"]) == (
        int(not case["compatible"]),
        case["compatible"],
    )
    assert set(case.get("causes", ())) <= set(result.codes())
    assert set(case.get("warnings", ())) <= set(result.codes("warnings"))
    assert not set(case.get("innocent", ())) & set(result.codes())
    assert not result.json.get("hints")
    for text in case.get("says", ()):
        assert text in result.out
    for fix in result.json["fixes"]:
        assert cudalock("explain", *fix["args"]).code == 0, fix
    if picks := case.get("picks"):
        lines = cudalock("explain", *case["request"], *flags).out.splitlines()
        assert {f"  {pick}" for pick in picks} <= set(lines)


def test_explain_asks_no_index(index, cudalock, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    monkeypatch.setenv("CUDALOCK_NUGET_INDEX", f"{index.base}/nuget/index.json")
    result = cudalock("explain", "cargo:tch==0.26.0", *HOST, "--driver=535.183.01", "--json")
    assert result.json["libtorch"] == {"version": "2.13.0+cu126", "cxx11": True, "source": "wheel"}
    assert "index-unreachable" not in result.codes("warnings")
    assert not index.requests


def test_a_refusal_for_an_old_sdk(cudalock, snapshot):
    request = ["nuget:libtorch-cuda-11.1-linux-x64==1.9.0.10", "--toolchain", "dotnet=5.0.100"]
    snapshot(cudalock("explain", *request, *HOST[:-1], "--gpu=V100").out)


@pytest.mark.parametrize("name", sorted(wrappers.recorded()))
def test_every_recorded_package_resolves_somewhere(name, cudalock):
    (row, *_), *_ = wrappers.recorded()[name].values()
    platform = (row["platforms"] or "linux-x86_64").split()[0]
    host = [f"--platform={platform}", "--distro=ubuntu:22.04", "--driver=535.183.01", "--gpu=V100"]
    result = cudalock("explain", name, *host, "--json")
    assert result.code == 0, result.out
    assert name in [each["name"] for each in result.json["wrappers"]]


def test_every_row_is_well_formed_and_has_a_source():
    known = set(wrappers.recorded())
    for releases in wrappers.recorded().values():
        for row in (row for rows in releases.values() for row in rows):
            assert row["source"]
            assert row.needs(is_linux=True)
            assert bool(row.ranges) == bool(row.partner)
            required = {text.split("=")[0].rstrip("~") for text in row["requires"].split()}
            assert set(filter(is_foreign, required)) <= known
            for pin in (Wrapper(row["package"], row["version"]), *row.companions):
                assert Wrapper.from_table(pin.to_table()) == pin
                assert pin.ecosystem != "julia" or wrappers.traits(pin.name).uuid
    assert {a.version.public for a in archives.archives()} <= set(map(str, torch.pypi_builds()))


def test_rust_and_python_get_one_libtorch(index, cudalock, for_linux):
    publish_torch_family(index)
    result = cudalock("resolve", "torchvision", "cargo:tch", *HOST, "--json")
    assert result.pins == {"torch": "2.11.0", "torchvision": "0.26.0"}
    assert result.json["libtorch"] == {"version": "2.11.0+cu130", "cxx11": True, "source": "wheel"}
    assert result.json["wrappers"] == [
        {"name": "cargo:tch", "version": "0.24.0"},
        {"name": "cargo:torch-sys", "version": "0.24.0"},
    ]


def test_a_wrapper_holds_torch_back(index, cudalock, for_linux):
    publish_torch_family(index)
    result = cudalock("resolve", "torch", "cargo:tch==0.18.1", *HOST)
    assert result.pins == {"torch": "2.5.1"}
    assert "torch 2.5.1, not 2.11.0" in result.out


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (["cargo:tch==0.23.0", "torch==2.8.0"], "torch-abi"),
        (["nuget:TorchSharp==0.105.0", "torch"], "cxx-abi"),
        (["nuget:TorchSharp-cuda-linux==0.105.0", "torch"], "shadowed-library"),
    ],
)
def test_a_torch_that_cannot_be_shared(index, cudalock, request_, code, for_linux):
    publish_torch_family(index)
    result = cudalock("resolve", *request_, *HOST, "--json")
    assert (result.code, set(result.codes())) == (1, {code})
    assert result.json["fixes"]


def test_a_source_that_is_off_is_no_refusal(index, cudalock, for_linux):
    publish_torch_family(index)
    result = cudalock("resolve", "cargo:tch==0.24.0", *HOST, "--driver=535.183.01", "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert "CUDALOCK_TORCH_INDEX" in result.json["error"]
    assert not Path("pylock.toml").exists()


def test_a_variant_from_pytorchs_index_serves(index, cudalock, monkeypatch, for_linux):
    publish_torch_family(index)
    index.publish(wheel("torch", "2.11.0+cu126"), variant="cu126")
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    result = cudalock("resolve", "cargo:tch", *HOST, "--driver=535.183.01")
    assert result.pins == {"torch": "2.11.0+cu126"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["cargo:serde"], 2, "did you mean cargo:tch"),
        (["npm:torch"], 2, "unknown prefix"),
        (["cargo:"], 2, "no wrapper of libtorch"),
        (["cargo:tch@0.22.0"], 2, "'cargo:tch==0.22.0'"),
        (["cargo:tch=0.22"], 2, "'cargo:tch==0.22'"),
        (["maven:ai.djl.pytorch:pytorch-engine:0.36.0"], 2, "pytorch-engine==0.36.0"),
        (["cargo:tch", "--toolchain=dotnet"], 2, "such as dotnet=6.0.100"),
        (["cargo:tch", "--toolchain=rust=1.80"], 2, "rustc"),
        (["cargo:tch==99"], 4, "does not know cargo:tch==99"),
        (["nuget:TorchSharp==0.91.52500"], 4, "does not know"),
        (["cargo:tch==0.21.0"], 1, "no release that matches"),
    ],
)
def test_bad_requirements(cudalock, arguments, code, message):
    result = cudalock("resolve", *arguments, *HOST)
    assert (result.code, message in " ".join(result.err.split())) == (code, True), result.err


@pytest.mark.parametrize("name", ["cargo:tch", "julia:Torch", "native:libtorch"])
def test_no_gpu_and_no_target_is_asked_about(cudalock, name, for_linux):
    result = cudalock("explain", name)
    assert (result.code, "--cuda cpu" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("own", "floor", "reaches"),
    [
        ("5.0.408", "6.0.100-preview.5", False),
        ("6.0.100-preview.4.21255.9", "6.0.100-preview.5", False),
        ("6.0.100-preview.5.21302.13", "6.0.100-preview.5", True),
        ("6.0.100-rc.1.21463.6", "6.0.100-preview.5", True),
        ("6", "6.0.100-preview.5", True),
        ("10.0.100", "6.0.100-preview.5", True),
        ("1.10.0", "1.7", True),
        ("3.1.4p223", "3.1", True),
        ("1.56.0-nightly", "1.56", False),
    ],
)
def test_toolchain_order(own, floor, reaches):
    assert Toolchain.parse(f"x={own}").reaches(Toolchain("x", floor)) is reaches


@linux
def test_toolchains_are_detected_saved_and_overridden(cudalock, tmp_path, monkeypatch):
    printed = {"dotnet": "5.0.201", "julia": "julia version 1.11.3", "go": "no such thing"}
    for name, text in printed.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    found = cudalock("host", "-o", "node.toml", "--json").json["toolchains"]
    assert found == ["dotnet=5.0.201", "julia=1.11.3"]
    changed = cudalock("host", "--host=node.toml", "--toolchain=dotnet=8.0.100", "--json")
    assert changed.json["toolchains"] == ["dotnet=8.0.100", "julia=1.11.3"]
    assert cudalock("host", "--distro=rocky:9", "--json").json["toolchains"] is None
    request = ["nuget:libtorch-cuda-11.1-linux-x64==1.9.0.10", "--driver=470", "--gpu=V100"]
    assert cudalock("explain", *request, "--json").codes() == ["toolchain-too-old"]


@settings(max_examples=15)
@given(
    name=st.sampled_from(
        ["cargo:tch", "nuget:TorchSharp", "gem:torch-rb", "cran:torch", "maven:djl"]
    ),
    distro=st.sampled_from(["centos:7", "rocky:8", "ubuntu:20.04", "ubuntu:24.04", "arch"]),
    driver=st.sampled_from(["450.102.04", "470.256.02", "535.183.01", "580.65.06"]),
    gpu=st.sampled_from(["6.1", "7.0", "7.5", "8.6", "9.0", "12.0"]),
)
def test_an_unpinned_choice_holds_when_pinned(cudalock, name, distro, driver, gpu):
    host = [*SYSTEM, f"--distro={distro}", f"--driver={driver}", f"--gpu={gpu}", "--json"]
    free = cudalock("explain", name, *host)
    if free.code:
        assert free.code == 1
        assert set(free.codes()) <= {
            "driver-too-old",
            "gpu-unsupported",
            "glibc-too-old",
            "libstdcxx-too-old",
        }
        return
    wrapper, libtorch = free.json["wrappers"][0], free.json["libtorch"]["version"]
    pins = [f"{wrapper['name']}=={wrapper['version']}", f"native:libtorch=={libtorch}"]
    pinned = cudalock("explain", *pins, *host)
    assert pinned.code == 0
    assert not {"torch-abi", "cxx-abi", "cpu-build"} & set(pinned.codes("warnings"))
