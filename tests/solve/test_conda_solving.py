"""Choosing conda's packages, and wheels on top of them, from a loopback channel and index."""

import tomllib
from itertools import product
from pathlib import Path

import pytest

from cudalock.model.conda import cuda_in_build, distribution_at
from support.channel import SERIES, SITE, Channel
from support.fakes import publish_torch_family
from support.native import FIXTURES, described, libraries, library
from support.packages import dynamic_sdist, wheel

A100 = ("--driver", "535.183.01", "--gpu", "A100", "--distro", "ubuntu:22.04")
NATIVE = "py3-none-manylinux_2_17_x86_64"
PY = SERIES.replace(".", "")


@pytest.fixture
def forge(channel):
    """As on conda-forge, the newest release has a CPU build before it has a CUDA one."""
    channel.add_cuda("11.8", "12.0", "12.2", "12.6", "12.9", "13.0")
    builds = {"2.5.1": "11.8 12.0 12.6", "2.10.0": "12.9 13.0", "2.11.0": "13.0", "2.12.0": ""}
    for version, variants in builds.items():
        for cuda in (None, *variants.split()):
            channel.add_pytorch(version, cuda)
    return channel


def refused(cudalock, *arguments):
    """Every fix that is offered has to resolve."""
    result = cudalock("explain", *arguments, "--json")
    assert result.code == 1, result.out
    for fix in result.json["fixes"]:
        assert cudalock("resolve", *fix["args"]).code == 0, fix
    return result


@pytest.mark.parametrize(
    ("arguments", "pytorch", "cuda"),
    [
        (A100, "2.10.0 cuda129", "12.9"),
        (("--driver=580.95.05", "--gpu=A100"), "2.11.0 cuda130", "13.0"),
        (("--driver=470.256.02", "--gpu=A100"), "2.5.1 cuda118", "11.8"),
        (("--driver=580.95.05", "--gpu=V100"), "2.10.0 cuda129", "12.9"),
        (("--driver=580.95.05", "--gpu=A100", "--gpu=V100"), "2.10.0 cuda129", "12.9"),
        (("--gpu=A100",), "2.11.0 cuda130", "13.0"),
        (("conda:pytorch=2.5", *A100), "2.5.1 cuda120", "12.2"),
        (("--cuda=12.6", *A100), "2.5.1 cuda126", "12.6"),
        (("--cuda=12",), "2.10.0 cuda129", "12.9"),
        (("conda:pytorch=2.5.1=cuda120*", "conda:cuda-version=12.9"), "2.5.1 cuda120", "12.9"),
        (("--cuda=cpu", *A100), "2.12.0 cpu", None),
        (("conda:pytorch=*=cpu*",), "2.12.0 cpu", None),
        (("conda:pytorch=2.12", "--allow=cpu-build:pytorch", *A100), "2.12.0 cpu", None),
    ],
)
def test_the_newest_pytorch_that_runs(forge, cudalock, arguments, pytorch, cuda):
    locked = cudalock("resolve", "conda:pytorch", *arguments).conda
    assert locked["pytorch"].startswith(pytorch)
    assert locked.get("cuda-version") == (cuda and f"{cuda} 0")


@pytest.mark.parametrize(
    ("arguments", "code", "conflict"),
    [
        (("conda:pytorch=2.11", *A100), "driver-too-old", "driver 535.183.01"),
        (("conda:pytorch=2.5", "--driver=580", "--gpu=12.0"), "gpu-unsupported", "compute capa"),
        (("conda:pytorch=2.12", *A100), "cpu-build", None),
        (("conda:pytorch=2.10", "--cuda=11.8", *A100), "cuda-mismatch", "--cuda 11.8"),
        (("conda:cuda-version=13", *A100), "driver-too-old", "driver 535.183.01"),
        (("conda:cuda-version=13", "--driver=580", "--gpu=V100"), "gpu-unsupported", "V100"),
        (("conda:pytorch=3", *A100), "no-build", None),
        (("conda:pytorch=2.10", "conda:cuda-version=11.8", *A100), "cpu-build", "11.8"),
    ],
)
def test_a_refusal_has_the_cause_and_fixes(forge, cudalock, arguments, code, conflict):
    result = refused(cudalock, *arguments)
    assert set(result.codes()) == {code}
    assert result.json["fixes"]
    (members,) = result.json["causes"][0]["conflicts"]
    assert (conflict in members[-1]) if conflict else (members == [arguments[0]])


def test_the_whole_of_a_refusal(forge, cudalock, snapshot):
    forge.add_project("lightning", "2.0", ["pytorch >=2.11"])
    result = cudalock("explain", "conda:lightning", *A100, "--platform=linux-x86_64")
    snapshot(result.out.replace(PY, "3XX"))


@pytest.mark.parametrize("requirement", ["conda:pytorch", "conda:lightning", "conda:needs-a-gpu"])
def test_no_gpu_and_no_target_is_not_a_quiet_cpu_build(forge, cudalock, requirement):
    forge.add_project("lightning", "2.0", ["pytorch"])
    forge.add("needs-a-gpu", depends=["__cuda"])
    result = cudalock("resolve", requirement)
    assert (result.code, "--cuda cpu" in result.err) == (2, True)


def test_a_cpu_build_of_another_package_is_not_quiet(forge, cudalock):
    forge.add("xgboost", "3.0", build="cpu_0")
    forge.add("xgboost", "2.0", ["__cuda", "cuda-version >=12"], build="cuda120_0")
    result = cudalock("resolve", "conda:xgboost", *A100, "--json")
    assert (result.conda["xgboost"], result.codes("warnings")) == ("3.0 cpu_0", ["cpu-build"])
    assert cudalock("resolve", "conda:xgboost=*=*cuda*", *A100).conda["xgboost"] == "2.0 cuda120_0"


@pytest.mark.parametrize(
    ("need", "enough", "short", "code"),
    [
        ("__glibc >=2.28,<3.0.a0", "--distro=rocky:8", "--distro=centos:7", "glibc-too-old"),
        ("__cuda >=12.4", "--driver=550.54.14", "--driver=535.183.01", "driver-too-old"),
        ("__cuda_arch >=8.0", "--gpu=A100", "--gpu=T4", "gpu-unsupported"),
    ],
)
def test_virtual_packages_are_the_targets(channel, cudalock, need, enough, short, code):
    channel.add("app", "2.0", ["engine 2.*"])
    channel.add("engine", "2.0", [need])
    channel.add("app", "1.0")
    gpu = ("--gpu=H100",)  # The lowest capability counts.
    assert cudalock("resolve", "conda:app", *gpu, enough).conda["app"] == "2.0 0"
    assert cudalock("resolve", "conda:app", *gpu, short).conda["app"] == "1.0 0"
    result = refused(cudalock, "conda:app=2", *gpu, short)
    assert [(c["code"], c["package"]) for c in result.json["causes"]] == [(code, "conda:engine")]
    allowed = cudalock(
        "resolve", "conda:app", "--upgrade", *gpu, short, f"--allow={code}:engine", "--json"
    )
    assert (allowed.conda["app"], code in allowed.codes("warnings")) == ("2.0 0", True)
    assert (
        cudalock("resolve", "conda:app", *gpu, short, f"--allow={code}:x").conda["app"] == "1.0 0"
    )


def test_cudnn_is_held_to_the_gpus_that_it_dropped(channel, cudalock):
    for version in ("9.10.2.21", "9.20.0.48"):
        channel.add("libcudnn", version)
    assert cudalock("resolve", "conda:libcudnn", "--gpu=V100").conda["libcudnn"] == "9.10.2.21 0"


@pytest.mark.parametrize("old", [False, True], ids=["conda", "tar.bz2"])
def test_a_build_that_the_data_lacks_is_read(channel, index, cudalock, old):
    channel.add_cuda("12.0")
    for version, kernels in (("8.0.0", "8.0,9.0"), ("9.0.0", "9.0")):
        own = libraries(f"torch/lib/libtorch_cuda.so: gpu:{kernels}")
        channel.add_pytorch(version, "12.0", own=own, old=old)
    result = cudalock("resolve", "conda:pytorch", *A100)
    assert result.conda["pytorch"].startswith("8.0.0")
    assert "not 9.0.0: that has no kernels for compute capability 8.0" in result.out
    index.requests.clear()
    first = Path("pylock.toml").read_bytes()
    assert cudalock("resolve", "conda:pytorch", *A100).code == 0
    assert (index.paths("pytorch-"), Path("pylock.toml").read_bytes()) == ([], first)


def test_recorded_builds_cost_no_download(forge, index, cudalock):
    assert cudalock("resolve", "conda:pytorch", *A100).code == 0
    assert index.paths(".conda") == []


def test_python_is_condas_to_choose_unless_it_is_given(channel, cudalock):
    for series in ("3.6", "3.9", "3.20"):
        channel.add_python(series)
    channel.add_python("3.21", build="0_73_pypy")
    channel.add("tool")
    Path("node.toml").write_text('python = "3.9.17"\n')

    def python(*arguments):
        return cudalock("resolve", "conda:tool", *arguments).conda["python"].partition(".1 ")[0]

    assert python() == "3.20"
    assert tomllib.loads(Path("pylock.toml").read_text())["requires-python"] == "==3.20.*"
    assert python("--python=3.9") == python("--host=node.toml") == "3.9"
    assert python("--host=node.toml", "conda:python=3.20") == "3.20"
    assert refused(cudalock, "conda:python=3.20", "--python=3.9").codes() == ["no-build"]
    assert "3.7 or newer" in cudalock("resolve", "conda:python=3.6").err


def test_a_package_for_another_python(channel, cudalock):
    channel.add_python("3.9")
    channel.add_project("old", python="3.9")
    result = refused(cudalock, "conda:old", "--python", SERIES)
    assert result.json["causes"][0]["message"].startswith("conda:old 1.0 has no build for Python")
    assert result.json["fixes"][0]["message"] == "Use Python 3.9"


def test_the_cutoff_applies(channel, cudalock):
    channel.add("tool", "1.0")
    channel.add("tool", "2.0", timestamp=1_735_689_600_000)  # The first moment of 2025.
    assert cudalock("resolve", "conda:tool", "--exclude-newer=2024-12-31").conda["tool"] == "1.0 0"
    assert cudalock("resolve", "conda:tool", "--upgrade", "--fresh").conda["tool"] == "2.0 0"


# ---- With wheels


@pytest.fixture
def numpy(channel, index):
    for version in ("1.26.4", "2.0.2", "2.2.0"):
        channel.add_project("numpy", version, python=SERIES)
        index.add("numpy", version)


def test_condas_packages_meet_pip_requirements_whatever_their_names(forge, index, cudalock):
    publish_torch_family(index)
    index.add("trainer", requires=["torch==2.10.0", "graphviz"])
    index.add("graphviz", "0.20")
    forge.add("graphviz", "12.0", files={"bin/dot": ""})  # Not the Python project of that name.
    result = cudalock("resolve", "conda:pytorch", "conda:graphviz", "trainer", "torch", *A100)
    assert result.pins == {"trainer": "1.0", "graphviz": "0.20"}
    assert "torch 2.10.0 from conda" in result.out
    assert index.paths("/simple/torch") == []


def test_a_project_in_a_package_that_does_not_need_python(channel, cudalock):
    channel.add("libopencv", "4.13", files={f"{SITE}/opencv_python-4.13.dist-info/METADATA": ""})
    assert cudalock("resolve", "conda:libopencv", "opencv-python").pins == {}


def test_a_wheels_bound_moves_condas_choice(numpy, index, cudalock):
    index.add("numba", "0.1")  # So old that it declares nothing.
    index.add("numba", "0.60", requires=["numpy<2.1"])
    result = cudalock("resolve", "conda:numpy", "numba")
    assert (result.pins, result.conda["numpy"][:5]) == ({"numba": "0.60"}, "2.0.2")
    assert "conda:numpy 2.0.2, not 2.2.0: numba 0.60 requires numpy<2.1" in result.out


def test_a_wheel_gives_way_where_conda_cannot(numpy, channel, index, cudalock):
    channel.add("scipy", depends=["numpy >=2.1"])
    index.add("numba", "0.59", requires=["numpy<3"])
    index.add("numba", "0.60", requires=["numpy<2.1"])
    assert cudalock("resolve", "conda:scipy", "numba").pins == {"numba": "0.59"}
    result = refused(cudalock, "conda:scipy", "numba==0.60")
    assert result.codes() == ["version-conflict"]
    assert "numba 0.60 requires numpy<2.1" in result.json["causes"][0]["needed"]


def test_two_projects_that_conda_cannot_combine(numpy, channel, index, cudalock):
    channel.add_project("scipy", "1.0", ["numpy <2"])
    channel.add_project("scipy", "2.0", ["numpy"])
    index.add("app", "2.0", requires=["scipy<2", "numpy>=2"])
    index.add("app", "1.0", requires=["scipy<2"])
    result = cudalock("resolve", "conda:scipy", "app")
    assert (result.pins, result.conda["numpy"][:4]) == ({"app": "1.0"}, "1.26")
    assert refused(cudalock, "conda:scipy", "app==2.0").codes() == ["version-conflict"]


def test_a_wheel_built_against_numpy_1_moves_condas_numpy(numpy, index, cudalock):
    files = libraries("torch_ext/_C.so: module numpy1") | {
        "torch_ext/__init__.py": "from . import _C"
    }
    index.add("torch-ext", tag=NATIVE, files=files)
    assert cudalock("resolve", "conda:numpy", "torch-ext").conda["numpy"][:4] == "1.26"


def test_the_extras_of_condas_package_come_as_wheels(channel, index, cudalock):
    channel.add_project("fsspec", requires=["aiohttp; extra == 'http'", "unused"], extras=["http"])
    index.add("aiohttp")
    assert cudalock("resolve", "conda:fsspec", "fsspec[http]").pins == {"aiohttp": "1.0"}


@pytest.mark.parametrize(
    ("stated", "wanted"), [("0.0.0", "4.9"), ("7.1", "7.1"), ("4.9.0+g1", "4.9")]
)
def test_which_version_a_package_provides(channel, cudalock, stated, wanted):
    channel.add_project("py-opencv", "4.9", project="opencv-python", stated=stated, old=True)
    assert cudalock("resolve", "conda:py-opencv", f"opencv-python=={wanted}").pins == {}


def test_a_project_that_conda_can_do_without_is_left_to_the_wheels(channel, index, cudalock):
    channel.add_project("pip", "25.0", ["setuptools"])
    channel.add_project("setuptools", "80.0")
    assert {"pip", "setuptools"} < set(cudalock("resolve", "conda:python").conda)
    index.add("setuptools", "59.0")
    result = cudalock("resolve", "conda:python", "setuptools<60")
    assert (result.pins, "setuptools" in result.conda) == ({"setuptools": "59.0"}, False)
    assert refused(cudalock, "conda:setuptools", "setuptools<60").codes() == ["no-build"]


def test_a_file_is_not_installed_over_condas_package(numpy, cudalock, tmp_path):
    path = wheel("numpy", "2.2.0").save(tmp_path)
    assert refused(cudalock, "conda:numpy", path).codes() == ["file-conflict"]


def test_conda_takes_the_python_that_has_the_newest_wheels(channel, index, cudalock):
    for series in ("3.20", "3.21"):
        channel.add_python(series)
    for version, python in (("2.0", PY), ("1.0", "320")):
        index.add("fast", version, tag=f"cp{python}-cp{python}-manylinux_2_17_x86_64")
    index.publish(dynamic_sdist("fast", "2.0", prelude="raise SystemExit('never built')"))
    result = cudalock("resolve", "conda:python", "fast")
    assert (result.pins, result.conda["python"]) == ({"fast": "2.0"}, f"{SERIES}.1 0_cpython")
    assert "not 3.21.1: some wheel has no build for it" in result.out


def test_an_extension_is_checked_against_condas_torch(forge, index, cudalock):
    old_strings = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs"
    files = libraries(f"ext/_C.so: module libc10.so {old_strings}")
    index.add("ext", tag=NATIVE, requires=["torch"], files=files)
    result = refused(cudalock, "conda:pytorch=2.5", "ext", *A100)
    assert result.codes() == ["cxx-abi"]


def test_a_cuda_extension_does_not_fit_condas_cpu_build(forge, index, cudalock):
    files = libraries("ext/_C.so: module libtorch_cuda.so")
    index.add("ext", tag=NATIVE, requires=["torch"], files=files)
    assert refused(cudalock, "conda:pytorch=2.10", "ext", "--cuda=cpu").codes() == ["cpu-build"]


def test_wheels_get_condas_libstdcxx_and_libraries(channel, index, cudalock, tmp_path):
    script = tmp_path / "versions"
    script.write_text("GLIBCXX_3.4.32 { global: *; };")
    runtime = tmp_path / "libstdc++.so.6"
    flags = ("-Wl,-soname,libstdc++.so.6", f"-Wl,--version-script={script}")
    runtime.write_bytes(library("void fresh(void) {}", *flags))
    source = "void fresh(void); void PyInit__C(void) { fresh(); }"
    files = {"torch_cxx/_C.so": library(source, str(runtime))}
    index.add("torch-cxx", tag=NATIVE, files=files)
    index.add("gpu-ext", tag=NATIVE, files=libraries("gpu_ext/_C.so: module libcudart.so.12"))
    for gcc, symbols in (("9", 28), ("14", 33)):
        channel.add("libstdcxx", gcc, files={f"lib/libstdc++.so.6.0.{symbols}": b""})
    channel.add("cuda-cudart", files={"lib/libcudart.so.12": described("libcudart.so.12", "")})

    assert cudalock("explain", "torch-cxx", *A100, "--json").codes() == ["libstdcxx-too-old"]
    result = cudalock(
        "resolve", "conda:libstdcxx", "conda:cuda-cudart", "torch-cxx", "gpu-ext", *A100
    )
    assert set(result.pins) == {"torch-cxx", "gpu-ext"}
    needs = tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]["needs"]
    fleet = ("--host", FIXTURES / "host-v2.toml")
    assert cudalock("explain", "conda:libstdcxx", "torch-cxx", *fleet).code == 0
    assert not any("glibcxx" in entry or "libraries" in entry for entry in needs)
    result = refused(cudalock, "conda:libstdcxx=9", "torch-cxx", "--distro=ubuntu:24.04")
    assert result.codes() == ["libstdcxx-too-old"]


def test_a_torch_wheel_does_not_join_condas_libtorch(channel, index, cudalock):
    publish_torch_family(index)
    channel.add("libtorch", "2.10.0", build="cpu_0")
    channel.add_pytorch("2.10.0", None, ["libtorch 2.10.0"])
    result = cudalock("resolve", "conda:libtorch", "torch", "--cuda=cpu")
    assert (result.pins, "pytorch" in result.conda) == ({}, True)


def test_a_wrapper_and_conda_share_one_libtorch(forge, cudalock):
    result = cudalock("resolve", "conda:pytorch", "cargo:tch==0.18.1", *A100, "--json")
    assert result.conda["pytorch"].startswith("2.5.1 cuda120")
    assert result.json["libtorch"] == {"version": "2.5.1+cu120", "cxx11": True, "source": "conda"}


def test_conda_is_offered_where_glibc_is_too_old_for_the_wheel(forge, index, cudalock):
    publish_torch_family(index)
    target = ("--driver=535.183.01", "--gpu=A100", "--distro=centos:7")
    fixes = refused(cudalock, "torch==2.10.0", *target).json["fixes"]
    assert ["conda:pytorch", "torch==2.10.0"] in [fix["args"][:2] for fix in fixes]
    result = cudalock("explain", "torch", *target, "--python", SERIES, "--json")
    (fix,) = result.json["fixes"]
    assert fix["message"] == "Use conda:pytorch 2.10.0 (CUDA 12.9), in a conda environment"


def test_an_unrelated_package_of_the_same_name_is_not_offered(channel, index, cudalock):
    index.add("pandoc", tag="py3-none-manylinux_2_28_x86_64")
    channel.add("pandoc", files={"bin/pandoc": ""})
    fixes = refused(cudalock, "pandoc", "--distro=centos:7").json["fixes"]
    assert [fix["message"] for fix in fixes] == ["Use rocky:8 (glibc 2.28)"]


# ---- Channels


def test_the_order_of_channels(channel, index, cudalock):
    channel.add("tool", "2.0")
    channel.add("tool", "3.0", ["absent"])
    own = Channel(index, "own")
    own.add("tool", "1.0")

    def tool(*arguments):
        Path("pylock.toml").unlink(missing_ok=True)
        return cudalock("resolve", *arguments).conda["tool"]

    assert tool("conda:tool", "--channel=own") == "1.0 0"  # conda-forge is added, for Python.
    assert tool("conda:tool", "--channel=conda-forge", f"--channel={own.url}") == "2.0 0"
    assert tool("conda:tool>1", "--channel=own") == "2.0 0"
    assert tool("conda:own::tool") == tool(f"conda:{own.url}/linux-64::tool") == "1.0 0"
    assert cudalock("resolve", "conda:tool", "--channel=own", "--channel=nodefaults").code == 2
    own.add_python()
    index.requests.clear()
    assert (tool("conda:tool", "--channel=own"), index.paths("conda-forge")) == ("1.0 0", [])


def test_defaults_is_several_channels(channel, index, cudalock, monkeypatch):
    main, more = Channel(index, "pkgs/main"), Channel(index, "pkgs/r")
    monkeypatch.setenv("CONDA_DEFAULT_CHANNELS", f"{main.url},{more.url}")
    more.add("r-base")
    assert "r-base" in cudalock("resolve", "conda:r-base", "--channel=defaults").conda


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["conda:nonesuch"], "no conda package is named nonesuch"),
        (["conda:python", "--channel=conda-froge"], "there is no channel at"),
        (["conda:python", "--channel=ftp://x/y"], "not an http, https or file URL"),
        (["conda:"], "not a valid requirement"),
        (["conda:numpy pandas"], "not a version and a build"),
        (["conda:numpy=>1"], "not a valid requirement"),
        (["conda:__cuda>=12"], "describes a host"),
        (["conda:https://x/c/linux-64/a-1-0.conda"], "names a file"),
    ],
)
def test_bad_input(channel, cudalock, arguments, message):
    result = cudalock("resolve", *arguments)
    assert (result.code, message in result.err) == (2, True), result.err


@pytest.mark.parametrize("part", ["linux-64/repodata.json", "noarch/repodata.json", "numpy-"])
@pytest.mark.parametrize("fault", [503, b"nonsense"])
def test_a_failing_channel_gives_no_answer(numpy, index, cudalock, part, fault):
    index.faults[part] = [fault] * 50
    assert cudalock("resolve", "conda:numpy", "numpy").code == 4


def test_a_package_without_a_sha256_is_hashed(channel, cudalock):
    channel.add("tool", old=True)
    digest = channel.records["linux-64"]["tool-1.0-0.tar.bz2"].pop("sha256")
    channel.publish()
    assert cudalock("resolve", "conda:tool").code == 0
    assert digest in Path("pylock.toml").read_text()


@pytest.mark.parametrize(
    ("build", "cuda"),
    {
        "cuda129_mkl_py313_h623d66f_303": "12.9",
        "cuda92py36h7ecc001_1": "9.2",
        "py39cuda112h5a1e1b2_0_cuda": "11.2",
        "py3.11_cuda12.1_cudnn9.1.0_0": "12.1",
        "py3.7_cuda10.1.243_cudnn7.6.3_0": "10.1",
        "py311_cu121": "12.1",
        "gpu_cuda118_py311h7668aad_100": "11.8",
        "py312h1234567_200_cuda129": "12.9",
        "cpu_mkl_py313_h7b4a8e5_100": "None",
        "icu72_0": "None",
    }.items(),
)
def test_the_cuda_in_a_build_string(build, cuda):
    assert str(cuda_in_build(build)) == cuda


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("site-packages/typing_extensions-4.1.dist-info/METADATA", ("typing_extensions", "4.1")),
        ("lib/python3.9/site-packages/torch-2.5.1-py3.9.egg-info/PKG-INFO", ("torch", "2.5.1")),
        ("Lib/site-packages/ruamel.yaml-0.1-py3.9.egg-info", ("ruamel.yaml", "0.1")),
        ("lib/python3.13t/site-packages/vtk.egg-info/PKG-INFO", ("vtk", "")),
        ("site-packages/opencv-python-4.9.dist-info/METADATA", ("opencv-python", "4.9")),
        ("site-packages/setuptools/_vendor/wheel-0.4.dist-info/METADATA", None),
    ],
)
def test_the_project_in_a_path(path, found):
    assert distribution_at(path) == found


@pytest.mark.parametrize(
    ("name", "more", "mkl", "warnings"),
    [
        ("pytorch", (), "2024.0.0", []),
        ("pytorch", ("conda:mkl",), "2024.0.0", []),
        ("pytorch", ("conda:mkl=2025",), "2025.0.0", ["missing-library"]),
        ("other", (), "2025.0.0", []),
    ],
)
def test_mkl_keeps_the_symbol_that_pytorchs_own_builds_need(
    channel, index, cudalock, name, more, mkl, warnings
):
    for version in ("2024.0.0", "2024.1.0", "2025.0.0"):
        channel.add("mkl", version)
    Channel(index, name).add_pytorch("2.5.1", None, ["mkl >=2018"])
    flags = ("--channel", name, "--channel", "conda-forge", "--cuda=cpu", "--json")
    result = cudalock("resolve", "conda:pytorch", *more, *flags)
    assert (result.conda["mkl"], result.codes("warnings")) == (f"{mkl} 0", warnings)


def test_a_search_that_would_not_end_names_the_packages(channel, cudalock, monkeypatch):
    """Twelve packages each want one of eleven seats to themselves."""
    monkeypatch.setattr("cudalock.solve.conda.problem.TIME_LIMIT", 1)
    for guest, seat in product(range(12), range(11)):
        channel.add(f"seat{seat}", str(guest))
        channel.add(f"guest{guest}", str(seat), [f"seat{seat} =={guest}"])
    result = cudalock("resolve", *(f"conda:guest{guest}" for guest in range(12)))
    assert result.code == 4
    assert "gave up after 1 s on guest0, guest1" in result.err
