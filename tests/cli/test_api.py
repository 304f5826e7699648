"""The Python API, and the examples of its page. All is loopback."""

import dataclasses
import re
from pathlib import Path

import pytest

from cudalock import api
from support.fakes import torch_wheel
from support.projects import write_project

TESTS = Path(__file__).parents[1]


def test_the_examples(index, capfd):
    for version, cuda in (("2.10.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
    text = (TESTS.parent / "docs/api.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(dataclasses.FrozenInstanceError):
        names["lock"].python = "3.12"
    assert all(name in text for name in api.__all__)


def test_a_project_is_locked_as_the_command_does(index, cudalock):
    first = index.add("lib", "1")
    write_project(Path(), "mine", ["lib"])
    lock = api.resolve(python="3.12")
    assert (lock["lib"].url, lock["mine"].url) == (index.file_url(first), Path.cwd().as_uri())
    assert not Path("pylock.toml").exists()
    api.resolve(python="3.12", write=True)
    assert cudalock("resolve", "--check").code == 0
    index.add("lib", "2")
    versions = [api.resolve(upgrade=each)["lib"].version for each in (False, True, "lib")]
    assert (versions, api.resolve().python) == (["1", "2", "2"], "3.12")


def test_conda_and_wrappers(channel):
    channel.add("zlib", "1.3")
    assert api.Package("conda:zlib", "1.3") in api.explain("conda:zlib").packages
    assert api.resolve("conda:zlib")["conda:zlib"].sha256
    names = [each.name for each in api.explain("cargo:tch==0.22.0", cuda="cpu").packages]
    assert {"cargo:tch", "native:libtorch"} <= set(names)


@pytest.mark.parametrize("name", ["pylock.v1.toml", "pylock.v2.toml", "pylock.v2-conda.toml"])
def test_every_released_format_is_read(name):
    lock = api.read_lock(TESTS / "fixtures" / name)
    assert lock.platform == "linux-x86_64"
    assert lock.packages and all(each.version for each in lock.packages)


def test_sync_gives_the_commands_verdict_and_then_has_nothing_to_do(index, cudalock, fake_driver):
    index.publish(torch_wheel())
    fake_driver()
    Path("requirements.txt").write_text("torch\n")
    made = api.sync()
    assert (made.changed, made.report.compatible, made.prefix) == (True, True, Path(".venv"))
    assert made.lock == api.read_lock()
    stages = {stage.name: stage for stage in made.report.stages}
    assert "torch matmul on GPU 0" in stages["kernel"].checks
    assert "Nothing to do" in cudalock("sync").out
    again = api.sync(locked=True)
    assert (again.changed, again.report.compatible, again.report.stages) == (False, True, ())


def test_sync_says_what_it_repaired_and_refuses_what_it_cannot(index):
    index.add("lib", "1")
    index.add("lib", "2", files={"lib/__init__.py": "raise RuntimeError('broken')"})
    (repair,) = api.sync("lib").repairs
    assert repair.startswith("lib 2 -> 1")
    before = Path("pylock.toml").read_bytes()
    with pytest.raises(api.Refused, match="validation failed") as refusal:
        api.sync("lib==2", fresh=True)
    assert "RuntimeError: broken" in refusal.value.explanation.causes[0].found
    assert Path("pylock.toml").read_bytes() == before


def test_install_validate_and_doctor(index, capfd):
    index.publish(torch_wheel())
    api.resolve("torch", driver="535.183.01", gpus="A100", write=True)
    with pytest.raises(api.Refused, match="this host cannot run"):
        api.install()
    assert [api.install(prefix="env", ignore_host=True).changed for _ in range(2)] == [True, False]
    assert api.validate().compatible is api.validate(prefix="env").compatible is None
    assert api.doctor("env", driver="535.183.01", gpus="A100").compatible
    faulty = api.doctor("env", driver="470.256.02", gpus="A100", offline=True)
    assert (faulty.compatible, faulty.causes[0].code) == (False, "driver-too-old")
    assert capfd.readouterr() == ("", "")


def test_doctor_takes_the_text_of_an_error():
    report = api.doctor(log="CUDA error: no kernel image is available for execution on the device")
    assert (report.compatible, report.causes[0].code) == (False, "gpu-unsupported")
    assert api.doctor(log="all is well") == api.Report(None, (), (), ())


def test_errors(index):
    with pytest.raises(TypeError, match="gpu"):
        api.explain("lib", gpu="A100")
    with pytest.raises(api.BadInput, match="--gpu"):
        api.explain("lib", gpus="no such card")
    with pytest.raises(api.BadInput, match="no lock"):
        api.read_lock()
    with pytest.raises(api.BadInput) as failure:
        api.resolve("lib @ https://me:hunter2@host.invalid/a b c")
    assert "hunter2" not in str(failure.value)
    index.login = "me:password"
    with pytest.raises(api.NoAnswer, match="401"):
        api.resolve("lib")
    Path("pyproject.toml").write_text("[tool.cudalock.targets]\na = {}\nb = {}\n")
    with pytest.raises(api.BadInput, match="several targets"):
        api.resolve()
