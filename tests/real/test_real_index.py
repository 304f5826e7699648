"""Against the real PyPI. `pytest -m "real_index and not heavy"` is the quick part."""

import os
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from uv import find_uv_bin

from cudalock.errors import Incompatible
from cudalock.facts.torch import pypi_builds
from cudalock.files import cache_dir
from cudalock.model.cuda import Capability, DriverVersion
from cudalock.model.host import Gpu, Host, Python
from cudalock.model.request import Cutoffs, Request, parse_cutoff
from cudalock.net.settings import load_settings
from cudalock.solve.resolve import resolve
from cudalock.sources.repository import Repository
from support.probing import call

pytestmark = pytest.mark.real_index

CHECKOUT = Path(__file__).parents[2]
CUTOFF = "2026-12-23"
MAIN_JOB = (
    *("torch", "torchvision", "numpy", "--driver", "535.183.01", "--gpu", "RTX 4090"),
    *("--distro", "ubuntu:22.04", "--python", "3.11", "--exclude-newer", CUTOFF),
)


def uv(*arguments, **options):
    command = [find_uv_bin(), "--no-config", "--system-certs", *arguments]
    return subprocess.check_output(command, text=True, **options)


def test_the_main_job_resolves(cudalock):
    result = cudalock("resolve", *MAIN_JOB)
    assert (result.pins["torch"], result.pins["torchvision"]) == ("2.10.0", "0.25.0")
    assert "torch 2.10.0, not 2.16.0: that needs driver 580 or newer" in result.out


@pytest.mark.heavy
def test_the_main_job_installs_and_loads(cudalock):
    assert cudalock("resolve", *MAIN_JOB).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    # The kernel probe's own calls into the real torch, on the one device that is always there.
    call("torch", "for name in OPERATIONS: compare(name, 'cpu')").check_returncode()
    has_gpu = bool(cudalock("host", "--json").json["gpus"])
    assert cudalock("validate").code == (0 if has_gpu else 3)


@pytest.mark.parametrize(
    "request_text", ["jupyterlab", "fastapi[standard]", "boto3 awscli", "omegaconf==2.3.0"]
)
def test_ordinary_projects_get_uvs_pins(cudalock, request_text):
    target = ("--python", "3.11", "--distro", "ubuntu:22.04", "--platform", "linux-x86_64")
    target += ("--as-of=today",) * ("==" in request_text)  # An old release prefers its own day.
    ours = cudalock("resolve", *request_text.split(), *target, "--exclude-newer", CUTOFF).pins
    theirs = uv(
        *("pip", "compile", "-", "--no-header", "--no-annotate", "--python-version", "3.11"),
        *("--python-platform", "x86_64-manylinux_2_35", "--exclude-newer", CUTOFF),
        input="\n".join(request_text.split()),
        env={**os.environ, "TZ": "UTC"},
    )
    assert ours == dict(line.split("==") for line in theirs.split())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, CHECKOUT)
        package = next(tmp_path.glob("*.whl"))
    elif (CHECKOUT / ".git").exists():
        package = f"cudalock @ git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    uv("venv", "--python", sys.executable, tmp_path / "tool")
    uv("pip", "install", "--python", tmp_path / "tool/bin/python", package)

    def run(*arguments):
        return subprocess.check_output([tmp_path / "tool/bin/cudalock", *arguments], text=True)

    assert "torch 2.10.0 (CUDA 12.8)" in run("resolve", *MAIN_JOB)
    run("resolve", "numpy", "--cuda", "cpu")
    assert "Installed 1 package" in run("install")
    assert "Passed on the CPU" in run("validate")


DRIVERS = "450.80.02 470.256.02 510.108.03 525.60.13 535.183.01 550.127.05 570.133.20 580.95.05"
# Each capability with the first and last driver branch that has such GPUs.
GPUS = {
    "3.7": (0, 470),
    "5.2": (0, 580),
    "6.1": (0, 580),
    "7.0": (0, 580),
    "7.5": (0, 999),
    "8.0": (450, 999),
    "8.6": (455, 999),
    "8.9": (520, 999),
    "9.0": (520, 999),
    "10.0": (570, 999),
    "12.0": (570, 999),
}
MATRIX = [
    (driver, gpu, glibc, python)
    for driver, (gpu, (first, last)) in product(DRIVERS.split(), GPUS.items())
    if first <= int(driver[:3]) <= last
    for glibc, python in product((17, 27, 28, 35, 39), range(8, 13))
]


def newest_that_runs(filenames, driver, gpu, glibc, python):
    """The rules again, in the plainest form and sharing no code with the resolver."""
    major, minor = map(int, gpu.split("."))
    for version, build in sorted(pypi_builds().items(), reverse=True):
        has_wheel = any(
            name.startswith(f"torch-{version}-")
            and f"-cp3{python}-cp3{python}-manylinux" in name
            and name.endswith("x86_64.whl")
            for name in filenames
        )
        has_kernels = all(
            any(a.capability.major == major and a.capability.minor <= minor for a in each.sass)
            for each in build.needs.kernels
        )
        floor = {9: 384, 10: 440, 11: 450, 12: 525, 13: 580}[build.needs.cuda.major]
        if (
            has_wheel
            and has_kernels
            and int(driver[:3]) >= floor
            and glibc >= build.needs.glibc.minor
        ):
            return version
    return None


@pytest.mark.parametrize(
    "hosts", [MATRIX[::37], pytest.param(MATRIX, marks=pytest.mark.heavy)], ids=["sample", "all"]
)
def test_the_newest_torch_that_runs(hosts):
    request = Request((Requirement("torch"),), cutoffs=Cutoffs(parse_cutoff(CUTOFF)))
    wrong, refused = [], 0
    with Repository(load_settings(), cache_dir()) as repository:
        repository.indexes.files = cache(repository.indexes.files)
        files = repository.indexes.files("torch")
        filenames = [file.name for file in files if file.uploaded < request.cutoffs.moment]
        for driver, gpu, glibc, python in hosts:
            host = Host(
                *("matrix", "linux-x86_64", Python(python)),
                glibc=Version(f"2.{glibc}"),
                driver=DriverVersion(driver),
                gpus=(Gpu("", Capability.parse(gpu)),),
            )
            try:
                pins = {pin.name: pin for pin in resolve(request, host, repository).pins}
                chosen = pins["torch"].version
            except Incompatible:
                chosen = None
                refused += 1
            if chosen != newest_that_runs(filenames, driver, gpu, glibc, python):
                wrong.append((driver, gpu, glibc, python, chosen))
    print(f"{len(hosts)} hosts, {refused} refused, {len(wrong)} wrong")
    assert not wrong
    assert 0 < refused < len(hosts)


def test_a_builds_cure_outlasts_what_its_backend_asks_for(cudalock):
    asks = "setup(name='own', version='1', py_modules=['own'], setup_requires=['setuptools_scm'])"
    Path("setup.py").write_text(f"import pkg_resources\nfrom setuptools import setup\n{asks}\n")
    Path("own.py").touch()
    result = cudalock("sync", "--as-of=today", "--cuda=cpu")
    assert (result.code, "again with setuptools<82" in result.err) == (0, True)


def test_a_project_whose_ranges_todays_tools_refuse_is_built_with_older_ones(cudalock):
    old = "python_requires='>=3.6.*', extras_require={'dev': ['six>=1.5.*']}"
    Path("setup.py").write_text(f"from setuptools import setup\nsetup(name='own', {old})\n")
    Path("own.py").touch()
    assert cudalock("sync", "--as-of=today", "--cuda=cpu").code == 0


def test_an_editable_folder_does_not_hide_its_package_from_a_script_beside_it(cudalock):
    Path("kit/kit").mkdir(parents=True)
    Path("kit/setup.py").write_text("import setuptools as s\ns.setup(name='kit', packages=['kit'])")
    Path("kit/kit/__init__.py").write_text("LEVEL = 1")
    Path("train.py").write_text("from kit import LEVEL")
    assert cudalock("sync", "-e", "./kit", "--as-of=today", "--cuda=cpu").code == 0
    assert subprocess.run([".venv/bin/python", "train.py"], check=False).returncode == 0
