"""Against the real conda-forge, and beside micromamba where that is installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from cudalock.facts import conda as facts
from cudalock.files import cache_dir
from cudalock.host.system import libstdcxx_facts
from cudalock.model.cuda import Kernels
from cudalock.net.settings import load_settings
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import as_file, cuda_of
from cudalock.sources.repository import Repository

pytestmark = pytest.mark.real_index

A100 = ("--driver", "535.183.01", "--gpu", "A100", "--distro", "ubuntu:22.04")
needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")


def under_run(*command):
    return subprocess.check_output(
        [sys.executable, "-m", "cudalock", "run", "--", *command], text=True
    )


def micromamba(*arguments, **overrides):
    root = cache_dir() / "micromamba"
    command = ["micromamba", *arguments, "--yes", "--json", "--no-rc", "--root-prefix", root]
    return json.loads(subprocess.check_output(command, env=os.environ | overrides))


@pytest.fixture
def environment(cudalock):
    text = "dependencies:\n- python=3.11\n- numpy\n- pip:\n  - numba==0.60.0\n  - tqdm\n"
    Path("environment.yml").write_text(text)
    return cudalock("resolve", "-r", "environment.yml")


def test_an_environment_file_installs_with_one_numpy(environment, cudalock):
    assert set(environment.pins) == {"numba", "llvmlite", "tqdm"}
    assert cudalock("install").code == 0
    code = "import numba, numpy; print(numba.njit(lambda a: a.sum())(numpy.arange(4)))"
    assert under_run("python", "-c", code) == "6\n"
    assert under_run("tqdm", "--version").strip() == environment.pins["tqdm"]
    (installer,) = Path(".venv/lib/python3.11/site-packages").glob("numpy-*/INSTALLER")
    assert installer.read_text().strip() == "conda"
    # The solver takes libstdc++'s newest symbol version from the name of its file.
    runtime = Path(".venv/lib/libstdc++.so.6")
    number = runtime.resolve().name.rpartition(".")[2]
    assert libstdcxx_facts({runtime.name: runtime})["glibcxx"] == Version(f"3.4.{number}")


@needs_micromamba
def test_micromamba_installs_the_explicit_file(environment, cudalock):
    assert cudalock("export", "--format=conda-explicit", "--output-dir=.").code == 0
    micromamba("create", "--prefix=./theirs", "--file=explicit.txt")
    code = "import numpy; print(numpy.__version__)"
    printed = subprocess.check_output(["theirs/bin/python", "-c", code], text=True)
    assert printed.split() == environment.conda["numpy"].split()[:1]


def test_pytorch_gets_a_cuda_12_build_on_driver_535(cudalock):
    locked = cudalock("resolve", "conda:pytorch", *A100).conda
    assert (" cuda12" in locked["pytorch"], locked["cuda-version"][:3]) == (True, "12.")
    assert " cpu_" in cudalock("resolve", "conda:pytorch", "--cuda=cpu").conda["pytorch"]


@needs_micromamba
@pytest.mark.parametrize(
    ("specs", "use_gpu", "rule"),
    [
        ("python=3.11 numpy", False, None),
        ("python=3.12 numpy scipy pandas matplotlib scikit-learn", False, None),
        ("python=3.13 pytorch", False, None),
        ("python=3.13 pytorch=2.10", True, None),
        ("python=3.13 pytorch", True, "pytorch"),  # A GPU host gets no CPU build.
        ("python=3.11 pytorch=2.5", True, "cuda-version"),  # The driver fully supports its CUDA.
    ],
)
@pytest.mark.heavy
def test_micromamba_agrees_but_for_our_rules(cudalock, specs, use_gpu, rule):
    flags = A100 if use_gpu else ("--cuda=cpu", *A100[-2:])
    locked = cudalock("resolve", *(f"conda:{spec}" for spec in specs.split()), *flags).conda
    ours = {name: text.split()[0] for name, text in locked.items()}

    def theirs(*more):
        virtual = {"CONDA_OVERRIDE_GLIBC": "2.35", "CONDA_OVERRIDE_CUDA": "12.2" * use_gpu}
        words = ("create", "--dry-run", "--prefix=./theirs", "--channel=conda-forge")
        linked = micromamba(*words, *specs.split(), *more, **virtual)["actions"]["LINK"]
        return {each["name"]: each["version"] for each in linked}

    if rule:
        assert theirs()[rule] != ours[rule]
    # Told the outcome of our rule, it agrees on everything.
    assert theirs(*([f"{rule}={locked[rule].replace(' ', '=')}"] if rule else ())) == ours


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("arguments", "exit_codes"),
    [(("--cuda=cpu",), {0}), (("torchvision", *A100), {0, 3})],
    ids=["cpu", "cuda"],
)
def test_pytorch_installs_and_imports(cudalock, arguments, exit_codes):
    assert cudalock("resolve", "conda:pytorch", *arguments).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert under_run("python", "-c", "import torch; print(int(torch.ones(3).sum()))") == "3\n"
    assert cudalock("validate", "--prefix=.venv").code in exit_codes
    assert cudalock("doctor", "--json").json["causes"] == []


@pytest.mark.heavy
@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
def test_tch_runs_on_condas_libtorch(cudalock):
    assert cudalock("resolve", "conda:libtorch=2.10", "cargo:tch", "--cuda=cpu").code == 0
    result = cudalock("validate", "--json")
    checks = [check["name"] for check in result.json["stages"][1]["checks"]]
    assert (result.code, checks) == (0, ["cargo:tch on the CPU"])


@pytest.mark.heavy
@pytest.mark.parametrize(
    "build", ["2.1.2-cuda118", "2.3.1-cuda120", "2.6.0-cuda126", "2.10.0-cuda129", "2.10.0-cuda130"]
)
def test_recorded_kernels_are_those_in_the_binaries(build):
    with Repository(load_settings(), cache_dir()) as repository:
        channels = repository.channels
        records = channels.records(channels.urls("conda-forge"), "linux-64", "libtorch")
        record = next(each for each in records if each.file_name.startswith(f"libtorch-{build}"))
        read, _ = CondaPackages(repository).torch_build(as_file(record), cuda_of(record))
    version = Version(str(record.version))
    recorded = facts.torch_needs("conda-forge", version, "linux-64", cuda_of(record))
    assert (Kernels.union(read.needs.kernels),) == recorded.kernels
    assert read.cxx11 is facts.torch_cxx11("conda-forge", version) is True
