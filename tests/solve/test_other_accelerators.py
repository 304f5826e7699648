"""Builds for ROCm and XPU, as empty wheels on a loopback index and in a folder of links."""

from pathlib import Path
from shutil import rmtree

import pytest

from cudalock.facts.gpus import other_maker
from cudalock.facts.tables import read_rows
from cudalock.host import target
from cudalock.host.other_gpus import detect_other_gpus
from support.native import libraries
from support.packages import wheel

TARGET = ("--driver", "535.183.01", "--gpu", "A100")
CARD, BUILT_IN = "bus/pci/devices/0000:03:00.0", "bus/pci/devices/0000:00:02.0"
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


@pytest.mark.parametrize(
    ("gpu", "build"),
    [("MI300X", "ROCm"), ("Radeon RX 7900 XTX", "ROCm"), ("gfx90a", "ROCm"), ("Arc B580", "XPU")],
)
def test_another_makers_gpu_is_told_what_it_needs(index, cudalock, gpu, build):
    index.add("torch", "2.8.0")
    result = cudalock("resolve", "torch", "--gpu", gpu)
    assert result.code == 2
    assert all(
        text in " ".join(result.err.split()) for text in (gpu, build, "download.pytorch.org")
    )
    assert not Path("pylock.toml").exists()


def test_no_name_of_nvidias_is_taken_for_anothers():
    assert not [row["name"] for row in read_rows("gpus.csv") if other_maker(row["name"])]


def test_it_gets_the_build_that_is_asked_for(label, cudalock):
    assert cudalock("resolve", "torch", "--gpu=MI300X", "--cuda=cpu").pins == {"torch": "2.5.1+cpu"}
    assert cudalock("resolve", f"torch==2.6.0+{label}", "--gpu=MI300X", "--fresh").code == 0


@pytest.mark.parametrize(
    ("asked", "code"), [("flax", 2), ("kit-cuda12", 2), ("jax[rocm]", 0), ("plain", 0)]
)
def test_nor_is_it_handed_another_frameworks_cpu_or_cuda_build(index, cudalock, asked, code):
    index.publish(wheel("flax", "1", ["jax"]))
    index.publish(wheel("jax", "0.7.0", ["plain; extra == 'rocm'"]))
    index.add("plain", "1")
    native = libraries("kit/_C.so: module isa:8.0 gpu:8.0,ptx:8.0")
    index.add("kit-cuda12", "1", files=native, tag="py3-none-manylinux1_x86_64")
    result = cudalock("resolve", asked, "--gpu=MI300X")
    assert (result.code, "ROCm" in result.err) == (code, bool(code))


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"class/kfd/kfd/topology/nodes/1/properties": "gfx_target_version 90010"}, "AMD gfx90a"),
        ({"class/kfd/kfd/topology/nodes/0/properties": "gfx_target_version 0"}, None),
        ({f"{CARD}/vendor": "0x8086", f"{CARD}/class": "0x030000"}, "Intel GPU"),
        ({f"{BUILT_IN}/vendor": "0x8086", f"{BUILT_IN}/class": "0x030000"}, None),
    ],
)
def test_one_in_a_fake_sysfs_is_detected_and_saved(
    index, cudalock, machine_root, monkeypatch, files, name
):
    monkeypatch.setattr(target, "detect_other_gpus", lambda: detect_other_gpus(machine_root))
    index.add("torch", "2.8.0")
    for path, text in files.items():
        (machine_root / "sys" / path).parent.mkdir(parents=True, exist_ok=True)
        (machine_root / "sys" / path).write_text(f"{text}\n")
    gpus = cudalock("host", "-o", "host.toml", "--json").json["gpus"]
    assert [gpu["name"] for gpu in gpus] == [name] * bool(name)
    assert cudalock("resolve", "torch", *TARGET).code == 0
    rmtree(machine_root / "sys")
    result = cudalock("resolve", "torch", "--host=host.toml", "--fresh")
    assert (result.code, (name or "no GPU") in result.err) == (2, True)


@pytest.mark.parametrize(
    ("asked", "code", "has_plugin"),
    [("tensorflow", "", False), ("tensorflow", "import jax", True), ("flax", "", True)],
)
def test_a_jax_that_only_tensorflow_wants_gets_no_cuda(
    index, cudalock, for_linux, asked, code, has_plugin
):
    index.add(asked, "2.12", requires=["jax"])
    index.add("jax", "0.6", requires=["jax-cuda12-plugin; extra == 'cuda12'"], extras=["cuda12"])
    index.add("jax-cuda12-plugin", "0.6")
    Path("requirements.txt").write_text(asked)
    Path("train.py").write_text(code)
    host = ("--driver=535.183.01", "--gpu=A100", "--allow=cpu-build")
    assert ("jax-cuda12-plugin" in cudalock("resolve", *host).pins) == has_plugin
