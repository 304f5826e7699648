"""`resolve --validate`, on faults that no reading shows. torch and the driver are fakes."""

import tomllib
from pathlib import Path

from support.fakes import torch_wheel

CPU = ("--cuda", "cpu", "--validate")
BROKEN = "raise RuntimeError('broken at run time')"


def add(index, name, version, code, **options):
    index.add(name, version, files={f"{name}/__init__.py": code}, **options)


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


def test_the_rounds_are_bounded(index, cudalock):
    add(index, "app", "1", "")
    for version in range(2, 7):
        add(index, "app", str(version), BROKEN)
    result = cudalock("resolve", "app", *CPU, "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert [hint.split()[1] for hint in result.json["hints"]] == ["6", "5", "4", "3", "2"]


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
    result = cudalock("resolve", "app", "--platform", "windows-x86_64", "--validate")
    assert result.code == 2
    assert "--validate needs a machine that can load the lock" in result.err
