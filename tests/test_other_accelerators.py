"""Builds for ROCm and XPU, as empty wheels on a loopback index and in a folder of links."""

from pathlib import Path

import pytest

from support.packages import wheel

TARGET = ("--driver", "535.183.01", "--gpu", "A100")
FAMILY = ("torch", "torchvision", "torchaudio")


def member(name, version):
    files = {f"{name}/version.py": f"__version__ = {version!r}\ncuda = None\n"}
    return wheel(name, version, [] if name == "torch" else ["torch"], files=files)


@pytest.fixture(params=["rocm6.2", "xpu"])
def label(request, index):
    for name in FAMILY:
        for version in ("2.5.1+cpu", "2.5.1+rocm6.1", f"2.5.1+{request.param}"):
            index.publish(member(name, version))
        index.publish(member(name, f"2.6.0+{request.param}"))
    return request.param


def test_the_cpu_gets_a_cpu_build(label, cudalock):
    assert cudalock("resolve", *FAMILY, "--cuda=cpu").pins == dict.fromkeys(FAMILY, "2.5.1+cpu")


@pytest.mark.parametrize("flags", [("--cuda=cpu",), TARGET])
@pytest.mark.parametrize("name", [*FAMILY, "other"])
def test_one_that_is_all_there_is_is_refused(cudalock, name, flags):
    member("torch", "2.5.1+rocm6.2" if name == "torch" else "2.5.1").save(Path("links"))
    member(name, "2.5.1+rocm6.2").save(Path("links"))
    result = cudalock("resolve", name, "-f", "links", *flags, "--json")
    assert (result.code, result.codes()) == (1, ["cuda-mismatch"])
    assert f"{name} 2.5.1+rocm6.2 is built for ROCm 6.2" in result.json["causes"][0]["message"]


@pytest.mark.parametrize("name", FAMILY)
def test_a_pin_brings_the_matching_family(label, cudalock, name):
    result = cudalock("resolve", *FAMILY, f"{name}==2.5.1+{label}")
    assert {version.partition("+")[2] for version in result.pins.values()} == {label}
    assert "GPUs and drivers were not checked" in result.err


def test_so_does_a_file(label, cudalock):
    path = member("torch", f"2.6.0+{label}").save(Path("files"))
    pins = cudalock("resolve", path, "torchvision", "--cuda=cpu").pins
    assert set(pins.values()) == {f"2.6.0+{label}"}


def test_a_pin_does_not_pass_for_cuda(label, cudalock):
    result = cudalock("resolve", f"torch==2.5.1+{label}", "--cuda=12.4", *TARGET, "--json")
    assert result.codes() == ["cuda-mismatch"]


def test_a_build_that_only_its_version_file_gives_away(index, cudalock):
    index.add("torch", "2.5.1+cpu")
    index.add("torch", "2.6.0+gitabc", files={"torch/version.py": "cuda = None\nhip = '6.2.41'\n"})
    assert cudalock("resolve", "torch", "--cuda=cpu").pins == {"torch": "2.5.1+cpu"}
    assert cudalock("resolve", "torch==2.6.0+gitabc", "--cuda=cpu").code == 0
