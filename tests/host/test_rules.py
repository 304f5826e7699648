from dataclasses import replace
from importlib.resources import files

import pytest
from packaging.version import Version

from cudalock.facts.tables import read_rows
from cudalock.facts.torch import pypi_builds, recorded_build
from cudalock.host.rules import judge
from cudalock.model.cuda import Capability, CudaVersion, DriverVersion, Kernels
from cudalock.model.host import Gpu, Host, Python
from cudalock.model.needs import Needs
from cudalock.report.problems import wording

HOST = Host("test", "linux-x86_64", Python(11))


def codes(findings):
    return [cause.code for cause in findings]


@pytest.mark.parametrize(
    ("cuda", "driver", "libcuda", "runs"),
    [
        ("12.8", "525.60.13", None, True),
        ("12.8", "525.60.11", None, False),
        ("12.8", "525", None, True),
        ("11.8", "450.80.02", None, True),
        ("11.8", "450.51.06", "11.0", False),
        ("10.2", "418.39", None, False),
        ("10.2", "580.95.05", None, True),
        ("13.0", "575.57.08", None, False),
        ("13.9", "580.65.06", None, True),
        ("13.0", "535.183.01", "13.0", True),  # A forward-compatibility libcuda.
        ("13.0", "580.65.06", "12.8", False),  # An older one that loads first.
        ("12.6", None, "12.2", True),
        ("14.0", "580.65.06", None, False),
        ("14.0", "990.1", None, True),
    ],
)
def test_drivers(cuda, driver, libcuda, runs):
    host = replace(
        HOST,
        driver=driver and DriverVersion(driver),
        driver_cuda=libcuda and CudaVersion.parse(libcuda),
    )
    verdict = judge("x", "1", Needs(CudaVersion.parse(cuda)), host, use_gpu=True)
    assert codes(verdict.causes) == ([] if runs else ["driver-too-old"])


def test_windows_has_its_own_driver_floors():
    host = replace(HOST, platform="windows-x86_64", driver=DriverVersion("527.56"))
    verdict = judge("x", "1", Needs(CudaVersion(12, 1)), host, use_gpu=True)
    assert wording(verdict.causes[0]).message == "x 1 needs driver 528.33 or newer"


@pytest.mark.parametrize(
    ("kernels", "gpu", "cuda", "causes", "warnings"),
    [
        ("8.6", "8.9", "12.1", [], []),
        ("8.6", "8.0", "12.1", ["gpu-unsupported"], []),
        ("8.6", "9.0", "12.1", ["gpu-unsupported"], []),
        ("9.0a", "9.0", "12.1", [], []),
        ("10.0a", "10.3", "12.9", ["gpu-unsupported"], []),
        ("10.0f", "10.3", "12.9", [], []),
        ("10.0f", "12.0", "12.9", ["gpu-unsupported"], []),
        ("8.0 8.6", "8.7", "12.1", ["gpu-unsupported"], []),
        ("8.7", "8.7", "12.1", [], []),
        ("8.0", "8.7", "13.2", [], []),
        ("8.0 ptx:8.0", "8.7", "12.1", [], ["last-resort"]),
        ("8.6 ptx:8.6", "9.0", "12.1", [], ["last-resort"]),
        ("8.6 ptx:8.6", "9.0", "11.7", ["gpu-unsupported"], []),  # Its cuDNN predates Hopper.
        ("8.6 ptx:8.6", "9.0", "12.8", ["driver-too-old"], []),  # The PTX is too new to compile.
        ("ptx:9.0", "8.6", "12.1", ["gpu-unsupported"], []),
        ("8.0 9.0 | 8.0", "9.0", "12.1", ["gpu-unsupported"], []),
    ],
)
def test_kernels(kernels, gpu, cuda, causes, warnings):
    needs = Needs(CudaVersion.parse(cuda), tuple(map(Kernels.parse, kernels.split("|"))))
    newest = CudaVersion(needs.cuda.major if needs.cuda.major > 12 else 12, 2)
    host = replace(HOST, driver_cuda=newest, gpus=(Gpu("", Capability.parse(gpu)),))
    verdict = judge("x", "1", needs, host, use_gpu=True)
    assert (codes(verdict.causes), codes(verdict.warnings)) == (causes, warnings)
    assert verdict.last_resort == bool(warnings)


def test_an_unknown_host_refuses_no_shipped_build():
    for build in pypi_builds().values():
        assert not judge("torch", "1", build.needs, HOST, use_gpu=True).causes


def test_recorded_kernels_agree_with_those_read_from_the_same_build():
    compared = 0
    for version, read in pypi_builds().items():
        variant = f"cu{read.needs.cuda.major}{read.needs.cuda.minor}"
        if recorded := recorded_build(Version(f"{version}+{variant}"), "linux-x86_64"):
            assert recorded.needs.kernels[0] in read.needs.kernels, version
            compared += 1
    assert compared >= 40


@pytest.mark.parametrize(
    "table", [file.name for file in files("cudalock_data").iterdir() if file.name.endswith(".csv")]
)
def test_every_row_has_a_source(table):
    rows = read_rows(table)
    assert rows
    assert all(row["source"] and None not in row for row in rows)


def test_a_lock_for_another_gpu_warns_of_a_fault_on_this_one():
    needs = Needs(kernels=(Kernels.parse("8.0 ptx:8.0"),))
    host = replace(HOST, gpus=(Gpu("", Capability.parse("12.0")),))
    verdict = judge("tensorflow", "2.20.0", needs, host, use_gpu=True)
    assert (verdict.causes, codes(verdict.warnings)) == ((), ["gpu-unsupported"])
    assert codes(judge("tensorflow", "2.22.1", needs, host, use_gpu=True).warnings) == [
        "last-resort"
    ]
