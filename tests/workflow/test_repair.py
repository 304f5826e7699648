"""`resolve --validate`, on faults that no reading shows. torch and the driver are fakes."""

import os
import sys
import tomllib
from pathlib import Path

import pytest

from cudalock.workflow.repair import trial
from support.fakes import torch_wheel
from support.packages import metadata_text, sdist, wheel
from support.projects import add
from support.systems import IS_WINDOWS, WHEEL_PLATFORM

CPU = ("--cuda", "cpu", "--validate", "--as-of=today")
HIDDEN = "exec('from base import old')"
BROKEN = "raise RuntimeError('broken at run time')"


def test_the_culprit_is_excluded_and_its_dependent_kept(index, cudalock, tmp_path):
    add(index, "app", "1", "", requires=["helper"])
    add(index, "app", "2", "import helper", requires=["helper"])
    add(index, "helper", "1", "")
    add(index, "helper", "2", BROKEN)
    assert cudalock("resolve", "app").pins == {"app": "2", "helper": "2"}

    result = cudalock("resolve", "app", *CPU)
    assert result.pins == {"app": "2", "helper": "1"}
    assert "helper 2 failed the import stage at app: RuntimeError: broken" in result.err
    assert "Passed on the CPU" in result.out
    lock = tomllib.loads(Path("pylock.toml").read_text())
    assert lock["tool"]["cudalock"]["request"]["excluded"] == ["helper 2"]
    assert not list((tmp_path / "cache").glob("validate-*"))


def test_a_pinned_culprit_makes_torch_give_way(index, cudalock):
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version, files={"torch/release.py": f"IS = {version!r}"}))
    check = "import importlib; assert importlib.import_module('torch.release').IS == '2.5.1'"
    add(index, "plugin", "1", check, requires=["torch"])
    assert cudalock("resolve", "plugin==1", *CPU).pins == {"plugin": "1", "torch": "2.5.1"}


def test_a_trial_never_runs_another_releases_bytecode(index, cudalock, monkeypatch):
    def create_at_one_moment(lock, prefix, *rest):
        create(lock, prefix, *rest)
        for file in prefix.rglob("app/__init__.py"):
            os.utime(file, (1e9, 1e9))

    create = trial.create
    monkeypatch.setattr(trial, "create", create_at_one_moment)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    add(index, "app", "1", "assert 1")
    add(index, "app", "2", "assert 0")
    assert cudalock("resolve", "app", *CPU).pins == {"app": "1"}


def test_with_no_other_choice_the_failure_is_the_refusal(index, cudalock):
    add(index, "app", "1", BROKEN)
    assert cudalock("resolve", "app").code == 0
    before = Path("pylock.toml").read_bytes()
    result = cudalock("resolve", "app", *CPU, "--json")
    assert (result.code, result.codes()) == (1, ["validation-failed"])
    cause = result.json["causes"][0]
    assert (cause["package"], cause["source"]) == ("app", "observed")
    assert Path("pylock.toml").read_bytes() == before

    allowed = cudalock("resolve", "app", *CPU, "--allow", "validation-failed:app", "--json")
    assert (allowed.pins, allowed.codes("warnings")) == ({"app": "1"}, ["validation-failed"])


def test_the_environments_are_bounded(index, cudalock, monkeypatch):
    monkeypatch.setattr(trial, "MAX_ENVIRONMENTS", 2)
    for version in range(1, 7):
        add(index, "app", str(version), BROKEN if version > 1 else "")
    result = cudalock("resolve", "app", *CPU, "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert result.err.count("installing the wheels") == 2
    assert not Path("pylock.toml").exists()


@pytest.mark.parametrize("is_dated", [True, False])
def test_the_provider_goes_back_to_its_newest_release_that_works(index, cudalock, is_dated):
    def when(year):
        return {"uploaded": f"{year}-01-01T00:00:00Z" if is_dated else None}

    for version in range(1, 8):
        files = {"base/__init__.py": "old = 1" * (version < 4)}
        index.publish(wheel("base", str(version), files=files), **when(2015 + version))
    index.publish(wheel("app", "1", ["base"], files={"app/__init__.py": HIDDEN}), **when(2017))
    assert cudalock("resolve", "app", "--as-of=today").pins == {"app": "1", "base": "7"}

    result = cudalock("resolve", "app", *CPU)
    assert result.pins == {"app": "1", "base": "3"}
    assert "base 3, not 7: app 1 failed the import stage at app beside base 7" in result.out
    assert result.err.count("installing the wheels") == 2


def test_what_was_observed_lasts_as_long_as_the_same_releases(index, cudalock):
    add(index, "base", "1", "old = 1")
    add(index, "base", "2", "")
    add(index, "app", "1", HIDDEN, requires=["base"])
    assert cudalock("resolve", "app", *CPU).pins == {"app": "1", "base": "1"}
    before = Path("pylock.toml").read_text()
    for flags in [], ["--upgrade"], ["--upgrade=base"]:
        assert cudalock("resolve", *flags).code == 0
        assert Path("pylock.toml").read_text() == before
    assert cudalock("resolve", "app", "base==2", "--json").codes() == ["api-mismatch"]

    add(index, "app", "2", "import base", requires=["base"])
    assert cudalock("resolve", "--upgrade").pins == {"app": "2", "base": "2"}
    assert "observed" not in Path("pylock.toml").read_text()

    Path("pylock.toml").write_text(before)
    assert cudalock("resolve", "app==1", "--fresh", "--upgrade").pins["base"] == "2"


def test_the_failing_line_shows_which_dependency_is_to_blame(index, cudalock):
    for name in ("aside", "base"):
        for version in (1, 2):
            code = f"class A: pass\nB = {'int' if version == 1 else 'bool'}"
            files = {f"{name}/__init__.py": code}
            index.publish(
                wheel(name, str(version), files=files), uploaded=f"202{version * 2}-01-01"
            )
    files = {"app/__init__.py": "import aside, base\nclass C(base.B): pass"}
    index.publish(wheel("app", "1", ["aside", "base"], files=files), uploaded="2023-01-01")
    result = cudalock("resolve", "app", *CPU)
    assert result.pins == {"app": "1", "aside": "2", "base": "1"}
    assert result.err.count("installing the wheels") == 2


def test_a_module_that_was_missing_is_added_in_a_release_that_has_it(index, cudalock):
    index.add("setuptools", "81", files={"pkg_resources/__init__.py": ""})
    index.add("setuptools", "82")
    add(index, "app", "1", "exec('import pkg_resources')")
    assert cudalock("resolve", "app", *CPU).pins == {"app": "1", "setuptools": "81"}
    assert cudalock("resolve", "--upgrade").pins == {"app": "1", "setuptools": "81"}


def test_no_release_is_tried_for_a_library_that_the_system_lacks(index, cudalock):
    absent = "absent.dll" if IS_WINDOWS else "libabsent.so.1"
    for version in "12":
        add(index, "app", version, f"import ctypes; ctypes.CDLL({absent!r})")
    result = cudalock("resolve", "app", *CPU, "--json")
    assert (result.codes(), result.err.count("installing the wheels")) == (["missing-library"], 1)


def test_without_a_gpu_the_lock_is_written_and_not_called_proved(index, cudalock):
    index.publish(torch_wheel())
    result = cudalock("resolve", "torch", "--driver=535", "--gpu=A100", "--validate", "--json")
    assert (result.code, result.json["validation"]["outcome"]) == (3, "no-gpu")
    assert Path("pylock.toml").exists()


def test_a_kernel_that_fails_on_this_gpu_excludes_that_torch(index, cudalock, fake_driver):
    fake_driver()
    index.publish(torch_wheel("2.5.1"))
    index.publish(torch_wheel("2.6.0", fault="no-kernel"))
    result = cudalock("resolve", "torch", "--validate")
    assert result.pins == {"torch": "2.5.1"}
    assert "torch 2.5.1, not 2.6.0: that failed the kernel stage" in result.out


def test_this_machines_gpu_does_not_judge_another_target(index, cudalock, fake_driver):
    fake_driver()
    index.publish(torch_wheel("2.6.0", fault="no-kernel"))
    assert cudalock("resolve", "torch", "--gpu=V100", "--validate").code == 3


def test_a_target_that_this_machine_cannot_load(index, cudalock):
    index.add("app")
    result = cudalock("resolve", "app", "--platform", "macos-arm64", "--validate")
    assert result.code == 2
    assert "--validate needs a machine that can load the lock" in result.err


def test_a_repair_that_breaks_another_import_is_not_made(index, cudalock):
    add(index, "base", "1", "old = 1")
    add(index, "base", "2", "new = 1")
    add(index, "app", "1", HIDDEN, requires=["base"])
    add(index, "other", "1", "exec('from base import new')", requires=["base"])
    result = cudalock("resolve", "app", "other", *CPU, "--json")
    assert [cause["package"] for cause in result.json["causes"]] == ["app"]


def test_a_name_that_python_has_dropped_points_to_an_older_one(index, cudalock):
    add(index, "app", "1", "from collections import Mapping")
    result = cudalock("resolve", "app", *CPU)
    assert (result.code, "try an older --python" in " ".join(result.err.split())) == (1, True)


def test_a_crash_is_blamed_on_the_package_that_was_running(index, cudalock):
    crash = "import faulthandler\nfaulthandler._read_null()"
    for version in range(1, 4):
        add(index, "base", str(version), crash * (version > 2))
        add(index, "app", str(version), "import base", requires=["base"])
    result = cudalock("resolve", "app", "--validate")
    assert result.pins == {"app": "3", "base": "2"}
    assert "base 3 failed the import stage" in result.err


@pytest.fixture
def outgrown(index):
    """A package that was pure long ago, and whose third release is built for an older Python."""
    native = "cp{0}-cp{0}-{1}".format(f"3{sys.version_info.minor - 1}", WHEEL_PLATFORM)
    files = {"lib/__init__.py": "old = 1"}
    info = {"PKG-INFO": metadata_text("lib", "3")}
    index.publish(wheel("lib", "1"), uploaded="2014-01-01T00:00:00Z")
    index.publish(wheel("lib", "3", tag=native, files=files), uploaded="2020-01-01T00:00:00Z")
    index.publish(sdist("lib", "3", files=files | info), uploaded="2020-01-01T00:00:00Z")


@pytest.mark.parametrize("day", ["today", "2024-01-01"])
def test_a_wheel_from_before_the_package_was_compiled_is_no_stand_in(outgrown, cudalock, day):
    assert cudalock("resolve", "lib", f"--as-of={day}").pins["lib"] == "3"
    assert cudalock("resolve", "lib<3", f"--as-of={day}").pins["lib"] == "1"


@pytest.mark.parametrize("is_named", [False, True])
def test_a_name_that_only_a_release_without_a_wheel_has_gets_its_python(
    outgrown, index, cudalock, is_named
):
    index.publish(wheel("lib", "4"), uploaded="2022-01-01T00:00:00Z")
    Path("requirements.txt").write_text("lib" + f"\npython 3.{sys.version_info.minor}" * is_named)
    Path("train.py").write_text("from lib import old")
    result = cudalock("sync", "--as-of=2024-01-01", f"--python=3.{sys.version_info.minor}")
    assert result.code == 1 and "lib 4 failed" in result.err and "lib 1" not in result.err
    fix = f"fix 1: Use Python 3.{sys.version_info.minor - 1}, which has a wheel"
    assert (fix in result.err) != is_named


@pytest.mark.parametrize(
    "said", ["requires TensorBoard version 2 or above", "needs tensorboard>=2"]
)
def test_a_repair_goes_to_the_version_that_the_error_asks_for(index, cudalock, said):
    for version in range(1, 4):
        files = {"tensorboard/__init__.py": f"LEVEL = {version}"}
        published = wheel("tensorboard", str(version), files=files)
        index.publish(published, uploaded=f"{2019 + version}-01-01T00:00:00Z")
    code = f"def f(level):\n    if level < 2:\n        raise ImportError({said!r})\n"
    code += "f(__import__('tensorboard').LEVEL)"
    published = wheel("lib", "1", files={"lib/__init__.py": code})
    index.publish(published, uploaded="2020-02-01T00:00:00Z")
    python = f"--python=3.{sys.version_info.minor}"
    result = cudalock("sync", "lib", "tensorboard", "--as-of=2020-06-01", python)
    assert (result.code, result.pins["tensorboard"]) == (0, "2")


@pytest.mark.parametrize(
    ("advice", "is_added"), [("slides-bin`.", True), ("slides-bin+https://a.test/x`", False)]
)
def test_a_package_that_anothers_error_asks_for_is_added(index, cudalock, advice, is_added):
    index.add("slides-bin")
    code = "import importlib.util as u\nif not u.find_spec('slides_bin'):\n"
    code += f"    raise ImportError('No library. Try `pip install {advice}')"
    index.add("slides", files={"slides/__init__.py": code})
    result = cudalock("sync", "slides")
    assert (result.code == 0, "slides-bin" in result.locked) == (is_added, is_added)


def test_to_ask_for_the_driver_is_no_failure_on_a_machine_without_one(index, cudalock):
    index.publish(torch_wheel())
    code = "import sys\nsys.exit('Found no NVIDIA driver on your system.')"
    index.add("eager", requires=["torch"], files={"eager/__init__.py": code})
    result = cudalock("sync", "eager", "--driver=580.95.05", "--gpu=A100")
    assert result.code == 3 and "eager: it loads only where there is a driver" in result.out
