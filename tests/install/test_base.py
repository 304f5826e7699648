"""`--base`, with a venv as the environment that is there. Its torch is a fake."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.fakes import torch_wheel
from support.packages import wheel
from support.projects import write_project
from support.systems import PYTHON

NGC = "2.6.0a0+ecf3bae"
GPU = ("--driver=570.86.15", "--gpu=H100")


@pytest.fixture
def base(index, tmp_path):
    """It has a vendor's torch, whose own requirement is not met, and an old `lib`."""
    folder = tmp_path / "base"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)

    def put(*dists):
        for dist in dists:
            (path := tmp_path / dist.filename).write_bytes(dist.data)
            command = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "-p", folder, path]
            subprocess.run(command, check=True)

    put(torch_wheel(NGC, requires=["lib>=5", "absent"]), wheel("lib", "1"), wheel("unused", "1"))
    index.publish(torch_wheel("2.8.0"))
    index.add("lib", "2")
    for version, requires in ("1", ["torch>=2.6", "lib", "more"]), ("2", ["torch>=2.7"]):
        files = {"app/__init__.py": "import torch, lib, more"}
        index.add("app", version, requires=requires, files=files)
    index.add("more")
    put.python = str(folder / PYTHON)
    return put


def test_only_the_rest_is_locked_and_installed(cudalock, index, base):
    result = cudalock("sync", "app", "--base", base.python, *GPU)
    assert result.code == 3, result.err
    assert "torch 2.6.0 (CUDA 12.4), from the base" in result.out
    assert "app 1, not 2: that requires torch>=2.7" in result.out
    lock = tomllib.loads(Path("pylock.toml").read_text())
    assert [each["name"] for each in lock["packages"]] == ["app", "more"]
    tool = lock["tool"]["cudalock"]
    assert tool["base"] == {"python": base.python, "packages": {"lib": "1", "torch": NGC}}
    assert tool["format"] == 3
    assert not index.paths("torch")

    code = "import app, torch; print(torch.__file__)"
    printed = subprocess.check_output([f".venv/{PYTHON}", "-c", code], text=True)
    assert printed.startswith(str(Path(base.python).parents[1]))
    assert cudalock("sync").out.startswith("Nothing to do")
    assert cudalock("resolve", "--upgrade").pins == {"app": "1", "more": "1.0"}


def test_a_setup_script_that_imports_torch_gets_the_bases(cudalock, index, base):
    write_project(Path("ext"), "ext", ["more"], is_static=False, tools=["torch"])
    result = cudalock("sync", "./ext", "--base", base.python, *GPU)
    assert result.code == 3, result.err
    assert not [path for path in index.paths() if "torch" in path]


def test_its_torch_runs_the_kernels_on_a_fake_gpu(cudalock, base, fake_driver):
    fake_driver()
    result = cudalock("sync", "app", "--base", Path(base.python).parents[1])
    assert (result.code, "kernels ran on every GPU" in result.out) == (0, True)


def test_what_the_base_cannot_meet_is_refused_with_a_fix(cudalock, base):
    result = cudalock("resolve", "app==2", "--base", base.python, *GPU, "--json")
    assert result.code == 1
    assert "the base has torch 2.6.0" in result.json["causes"][0]["message"]
    assert cudalock("resolve", *result.json["fixes"][0]["args"]).pins["app"] == "1"


def test_its_torch_is_judged_for_the_host(cudalock, base):
    flags = ("--base", base.python, "--driver=470.57.02", "--gpu=V100", "--json")
    assert cudalock("explain", "torch", *flags).codes() == ["driver-too-old"]


def test_install_checks_that_the_base_is_the_same(cudalock, base):
    assert cudalock("resolve", "app", "--base", base.python, "--cuda=cpu").code == 0
    assert cudalock("install").code == 0
    base(wheel("unused", "2"))
    assert cudalock("install").code == 0
    base(wheel("lib", "1.5"))
    (cause,) = cudalock("install", "--json").json["causes"]
    assert (cause["needed"], cause["found"]) == ("lib 1", "lib 1.5")
    assert cudalock("sync").code == 0
    assert 'lib = "1.5"' in Path("pylock.toml").read_text()


def test_a_base_that_has_moved_can_be_named(cudalock, base, tmp_path):
    assert cudalock("resolve", "app", "--base", base.python, "--cuda=cpu").code == 0
    (tmp_path / "base").rename(tmp_path / "moved")
    assert cudalock("install").code == 2
    assert cudalock("install", "--base", tmp_path / "moved").code == 0
    subprocess.run([f".venv/{PYTHON}", "-c", "import app"], check=True)


def test_bad_uses(cudalock, base):
    flags = ("--base", base.python, "--cuda=cpu")
    assert "is not a Python" in cudalock("resolve", "app", "--base=nowhere").err
    assert "the base has Python" in cudalock("resolve", "app", *flags, "--python=3.9").err
    assert "take no --base" in cudalock("resolve", "conda:zlib", *flags).err
    result = cudalock("sync", "app", *flags, "--prefix", Path(base.python).parents[1])
    assert (result.code, "is the base" in result.err) == (2, True)
    subprocess.run([base.python, "-c", "import torch"], check=True)
    assert cudalock("export", "--format=dockerfile").code == 2


def test_an_upgraded_base_is_validated_again(cudalock, base):
    Path("requirements.txt").write_text("app\n")
    Path("train.py").write_text("import unused\n")
    assert cudalock("sync", "--base", base.python, *GPU).code == 3
    base(wheel("unused", "2", files={"unused/__init__.py": "raise ImportError('upgraded')"}))
    assert cudalock("sync", "--locked").code == cudalock("sync").code == 1
