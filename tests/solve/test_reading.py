"""Reading wheels on demand, and in advance for the shipped data."""

import csv
import random
from datetime import date
from pathlib import Path

import pytest
from packaging.version import Version

import cudalock_data
from cudalock import maintain
from cudalock.facts import wheels
from cudalock.facts.shared_names import SharedNames
from cudalock.files import read_toml
from support.native import container, described, gpu_library, libraries, library
from support.packages import wheel

HOST = ("--driver", "580.95.05", "--distro", "ubuntu:22.04", "--python", "3.11")


def unknown_torch(version, cuda="13.2", tag="cp311-cp311-manylinux_2_28_x86_64"):
    """Like a real one, it has a few specialised kernels beside its ordinary ones."""
    fatbin = container("8.0 9.0") * 8 + container("9.0a") + container("7.5 8.0 9.0")
    files = {
        "torch/lib/libtorch_cuda.so": gpu_library(fatbin),
        "torch/lib/libtorch_cpu.so": described("libtorch_cpu.so", "glibc2.25 +torch_future"),
        "torch/future.py": "def feature(): pass",
        "torch/lib/libtorch_python.so": library('const char *n = "numpy.core._multiarray_umath";'),
        "torch/version.py": f"cuda = {cuda!r}\n",
    }
    return wheel("torch", version, tag=tag, files=files)


@pytest.mark.parametrize(("gpu", "chosen"), [("A100", "9.0.0"), ("T4", "2.16.0")])
def test_a_torch_newer_than_the_data_is_read(index, cudalock, gpu, chosen):
    index.add("torch", "2.16.0")
    index.publish(unknown_torch("9.0.0"))
    first = cudalock("resolve", "torch", "--gpu", gpu, *HOST)
    assert first.pins == {"torch": chosen}
    assert "reading libtorch_cuda.so" in first.err
    index.requests.clear()
    assert cudalock("resolve", "torch", "--gpu", gpu, *HOST).pins == first.pins
    assert not index.paths("/files/")


@pytest.mark.parametrize(
    ("symbol", "name", "chosen"),
    [
        ("torch_future", "future.feature", "9.0.0"),
        ("torch_is_neg", "version", "2.16.0"),
        ("", "nn.Linear", "2.16.0"),
    ],
)
def test_an_extension_is_matched_with_a_torch_newer_than_the_data(
    index, cudalock, symbol, name, chosen
):
    index.add("torch", "2.16.0")
    index.publish(unknown_torch("9.0.0"))
    files = libraries(f"ext/_C.so: module {symbol}") | {"ext/__init__.py": f"import torch.{name}"}
    index.add("ext", requires=["torch"], files=files)
    assert cudalock("resolve", "ext", "--gpu", "A100", *HOST).pins["torch"] == chosen


@pytest.mark.parametrize(
    ("requirement", "pins", "warnings"),
    [
        ("torch", {"torch": "2.9.0", "ext": "2"}, []),
        ("torch==2.8.0", {"torch": "2.8.0", "ext": "1"}, []),
        ("torch==2.10.0", {"torch": "2.10.0", "ext": "2"}, ["torch-abi"]),
    ],
)
def test_a_cxx_extension_is_taken_to_be_for_the_torch_of_its_day(
    index, cudalock, requirement, pins, warnings
):
    # These are in every torch from 1.9 on. 2.8.0 came out in August 2025, and 2.9.0 in October.
    kinds = "Error TypeError IndexError ValueError AnyType EnumType ListType TensorType"
    symbols = [f"_ZT{t}N3c10{len(kind)}{kind}E" for kind in kinds.split() for t in "ISV"]
    for version in ("2.8.0", "2.9.0", "2.10.0"):
        index.add("torch", version)
    for version, day in (("1", "2025-09-01"), ("2", "2025-12-01")):
        files = libraries(f"ext/_C.so: module {' '.join(symbols)}")
        index.publish(wheel("ext", version, ["torch"], files=files), uploaded=f"{day}T00:00:00Z")
    result = cudalock("resolve", requirement, "ext", "--gpu", "A100", *HOST, "--json")
    assert (result.pins, result.codes("warnings")) == (pins, warnings)


def extension(version="1", **options):
    files = libraries("ext/_C.so: module gpu:8.0 _ZTIN6caffe26NetDefE")
    options.setdefault("tag", "cp311-cp311-manylinux1_x86_64")
    return wheel("ext", version, ["torch"], files=files | options.pop("files", {}), **options)


@pytest.mark.parametrize("place", ["index", "index without hashes", "folder"])
def test_a_second_resolve_reads_no_binary(index, cudalock, tmp_path, place):
    index.add("torch", "2.3.1")
    index.hashes = place == "index"
    links = (
        extension().save(tmp_path / "wheels") if place == "folder" else index.publish(extension())
    )
    request = ("resolve", links if place == "folder" else "ext", "--gpu", "A100", *HOST)
    first = cudalock(*request)
    lock = Path("pylock.toml").read_bytes()
    assert "reading the libraries of ext-1" in first.err
    assert "reading" not in cudalock(*request).err
    assert Path("pylock.toml").read_bytes() == lock


def test_only_the_members_that_matter_are_fetched(index, cudalock):
    index.add("torch", "2.3.1")
    index.publish(extension(files={"ext/weights.bin": random.Random(0).randbytes(4 << 20)}))
    assert cudalock("resolve", "ext", "--gpu", "A100", *HOST).code == 0
    assert index.bytes_sent < 1 << 20


def large(version, small, big="gpu:7.5,9.0"):
    """The big library takes 1 MB to fetch, and 22 MB unpacked."""
    files = libraries(f"gpu_ext/_small.so: module {small}", f"gpu_ext/_big.so: module {big}")
    files["gpu_ext/_big.so"] += random.Random(0).randbytes(1 << 20) + bytes(21 << 20)
    files["gpu_ext/__init__.py"] = "from . import _big, _small"
    return wheel("gpu-ext", version, files=files, tag="cp311-cp311-manylinux1_x86_64")


def test_a_small_library_that_refuses_spares_the_large(index, cudalock):
    index.publish(large("1", "gpu:7.5,9.0"))
    index.publish(large("2", "gpu:9.0"))
    request = ("resolve", "gpu-ext", "--gpu", "T4", *HOST)
    cold = cudalock(*request)
    assert cold.pins == {"gpu-ext": "1"}
    assert "_big.so in gpu_ext-1" in cold.err
    assert "_big.so in gpu_ext-2" not in cold.err
    assert index.bytes_sent < 2 << 20
    lock = Path("pylock.toml").read_bytes()

    # Another host has all of it read, which changes nothing for the first.
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "gpu-ext", "--gpu", "H100", *HOST).pins == {"gpu-ext": "2"}
    Path("pylock.toml").unlink()
    assert cudalock(*request, "--offline").out == cold.out
    assert Path("pylock.toml").read_bytes() == lock


@pytest.mark.parametrize(
    ("small", "flags"), [("gpu:9.0a", ()), ("gpu:9.0", ("--allow", "gpu-unsupported"))]
)
def test_an_objection_that_is_not_hard_stops_no_reading(index, cudalock, small, flags):
    index.publish(large("2", small))
    result = cudalock("resolve", "gpu-ext", "--gpu", "T4", *HOST, *flags)
    assert result.pins == {"gpu-ext": "2"}
    assert "_big.so in gpu_ext-2" in result.err


def test_a_wheel_is_fetched_once_for_all_steps(index, cudalock):
    index.ranges = False
    dist = index.publish(large("1", "gpu:7.5"))
    assert cudalock("resolve", "gpu-ext", "--gpu", "T4", *HOST).code == 0
    assert len([path for path in index.paths(dist.filename) if path.endswith(".whl")]) <= 2


def test_reading_is_bounded(index, cudalock, monkeypatch):
    monkeypatch.setattr("cudalock.solve.evidence.MAX_READS", 3)
    index.add("torch", "2.8.0")
    for version in "12345":
        index.publish(extension(version))
    result = cudalock("resolve", "ext", "--gpu", "A100", *HOST)
    assert result.code == 4
    assert "gave up after reading 3 unsuitable releases of ext" in result.err
    assert "ext 5 was built against another libtorch" in result.err


def test_maintained_contents_stand_in_for_those_very_files(index, cudalock, tmp_path, monkeypatch):
    index.add("torch", "2.3.1")
    index.add("torch", "2.8.0")
    index.publish(extension())
    index.publish(extension(tag="cp312-cp312-manylinux1_x86_64"))
    assert maintain.main([str(tmp_path), "--only", "ext"]) == 0
    saved = (tmp_path / "wheels/ext.json.xz").read_bytes()
    assert len(wheels.decode(saved)) == 1

    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "empty"))
    index.requests.clear()
    assert maintain.main([str(tmp_path), "--only", "ext"]) == 0
    assert (tmp_path / "wheels/ext.json.xz").read_bytes() == saved

    monkeypatch.setattr(wheels, "_entries", lambda _: wheels.decode(saved))
    assert cudalock("resolve", "ext", "--gpu", "A100", *HOST).pins["torch"] == "2.3.1"
    assert not [path for path in index.paths("ext-1") if path.endswith(".whl")]
    # Another file of the same name is read.
    index.publish(extension(files={"ext/_C.so": library()}))
    assert cudalock("resolve", "ext", "--gpu=A100", *HOST, "--upgrade").pins["torch"] == "2.8.0"


def test_maintenance_lists_nvidias_libraries(index, tmp_path):
    for package, version, path in (
        ("nvidia-cudnn-cu12", "8.9", "nvidia/cudnn/lib/libcudnn.so.8"),
        ("nvidia-cudnn-cu12", "9.1", "nvidia/cudnn/lib/libcudnn.so.9"),
        ("nvidia-cuda-runtime", "13.0", "nvidia/cu13/lib/libcudart.so.13"),
    ):
        files = libraries(f"{path}: +cudaMalloc")
        index.add(package, version, tag="py3-none-manylinux1_x86_64", files=files)
    assert maintain.main([str(tmp_path), "--only", "nvidia"]) == 0
    rows = csv.reader((tmp_path / "nvidia-libraries.csv").read_text().splitlines())
    assert [row[:4] for row in rows][1:] == [
        ["libcudart.so.13", "13", "nvidia-cuda-runtime", ">=13.0,<14"],
        ["libcudnn.so.8", "12", "nvidia-cudnn-cu12", ">=8.9,<=8.9"],
        ["libcudnn.so.9", "12", "nvidia-cudnn-cu12", ">=9.1,<10"],
    ]
    exports = SharedNames((tmp_path / "cuda-runtime-exports.zip").read_bytes())
    assert exports.having(["cudaMalloc"]) == [Version("13.0")]


def test_the_shipped_data_is_small():
    folder = Path(cudalock_data.__file__).parent
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 10_000_000


def test_a_cuda_newer_than_the_data_is_passed_over_without_reading(index, cudalock):
    index.publish(unknown_torch("9.0.0", cuda="19.0"))
    index.publish(wheel("torch", "2.8.0"))
    result = cudalock("resolve", "torch", "--gpu", "A100", *HOST, "--json")
    assert result.pins == {"torch": "2.8.0"}
    assert "reading" not in result.err
    pinned = cudalock("resolve", "torch==9.0.0", "--gpu", "A100", *HOST, "--json")
    assert pinned.codes() == ["driver-too-old"]


def test_somebodys_own_build_does_not_borrow_pypis_facts(cudalock, tmp_path):
    path = unknown_torch("2.16.0", tag="cp311-cp311-linux_x86_64").save(tmp_path)
    assert cudalock("resolve", path, "--gpu", "T4", *HOST, "--json").codes() == ["gpu-unsupported"]


def test_maintenance_reads_one_wheel_of_each_new_release(index, tmp_path):
    index.publish(unknown_torch("9.0.0"))
    index.publish(unknown_torch("9.0.0", tag="cp311-cp311-win_amd64"))
    assert maintain.main([str(tmp_path), "--only", "torch"]) == 0
    index.publish(unknown_torch("10.0.0"))
    index.requests.clear()
    assert maintain.main([str(tmp_path), "--only", "torch"]) == 0

    assert not index.paths("torch-9.0.0")
    builds = read_toml(tmp_path / "torch-builds.toml")
    assert list(builds) == ["9.0.0", "10.0.0"]
    assert builds["9.0.0"] == {
        "cuda": "13.2",
        "glibc": "2.25",
        "kernels": ["8.0 9.0"],
        "numpy1": True,
        "published": date(2024, 1, 1),
        "pythons": "3.11",
        "source": "read: torch-9.0.0-cp311-cp311-manylinux_2_28_x86_64.whl",
    }
    exports = SharedNames((tmp_path / "torch-exports.zip").read_bytes())
    assert exports.having(["torch_future", "libtorch_cuda.so"]) == list(map(Version, builds))
