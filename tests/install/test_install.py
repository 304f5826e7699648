import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.install.prefix import layout
from support.native import FIXTURES
from support.packages import wheel
from support.systems import BIN, PYTHON, SITE

TARGET = ("--driver", "580.95.05", "--gpu", "RTX 4090")


def run_python(code, folder=".venv"):
    return subprocess.check_output([f"{folder}/{PYTHON}", "-c", code], text=True).strip()


@pytest.fixture
def installed(index, cudalock):
    """Version 1 is installed, and the lock has moved on to version 2."""
    index.add("a", "1")
    cudalock("resolve", "a")
    assert cudalock("install").out == "Installed 1 package in .venv\n"
    index.add("a", "2")
    cudalock("resolve", "a", "--upgrade")


def test_scripts_work_from_the_final_folder(index, cudalock):
    entry_points = {"tool-1.0.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:run\n"}
    index.add("tool", files={"tool/__init__.py": "def run(): print('ran')", **entry_points})
    cudalock("resolve", "tool", "-o", "pylock.gpu.toml")
    assert cudalock("install", "pylock.gpu.toml", "--prefix", "envs/my env").code == 0
    assert subprocess.check_output([f"envs/my env/{BIN}/tool"], text=True) == "ran\n"
    assert os.listdir("envs") == ["my env"]


def test_a_second_run_does_nothing(installed, index, cudalock):
    assert cudalock("install", "--json").json["changed"]
    before = [path.stat().st_mtime_ns for path in (Path(), Path(".venv"))]
    index.requests.clear()
    assert "Nothing to do" in cudalock("install").out
    assert [path.stat().st_mtime_ns for path in (Path(), Path(".venv"))] == before
    assert not index.requests


def test_another_file_of_the_same_version_is_a_change(installed, cudalock):
    cudalock("install")
    path = wheel("a", "2", files={"a/patched.py": "fixed = 1"}).save(Path("wheels"))
    cudalock("resolve", path)
    cudalock("install")
    assert run_python("import a.patched; print(a.patched.fixed)") == "1"


def test_a_removed_package_is_a_change(installed, cudalock):
    cudalock("install")
    shutil.rmtree(Path(".venv", SITE, "a-2.dist-info"))
    assert cudalock("install", "--json").json["changed"]


@pytest.mark.parametrize("exchange", [True, False], ids=["renameat2", "two renames"])
def test_the_old_environment_is_replaced(installed, cudalock, monkeypatch, exchange):
    if not exchange:
        monkeypatch.setattr(layout, "_exchange", lambda *_: False)
    cudalock("install")
    assert run_python("import a; print(a.__version__)") == "2"
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


def test_a_wrong_hash_leaves_the_old_environment(installed, index, cudalock):
    genuine = wheel("a", "2").data
    # The same size, and still a valid archive: only a member's date differs.
    index.faults["/files/a-2"] = [genuine.replace(b"\0\0!\0", b"\0\0\x22\0")] * 9
    result = cudalock("install")
    assert (result.code, "Hash mismatch" in result.err) == (4, True)
    assert run_python("import a; print(a.__version__)") == "1"
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


def test_a_swap_that_was_cut_short_is_recovered(installed, index, cudalock):
    Path(".venv").rename("..venv.cudalock-old")
    Path("..venv.cudalock-new/half").mkdir(parents=True)
    index.faults["/files/"] = [404]
    assert cudalock("install").code == 4
    assert run_python("import a; print(a.__version__)") == "1"


def test_two_installs_at_once(installed):
    command = [sys.executable, "-m", "cudalock", "install", "--ignore-host"]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert run_python("import a; print(a.__version__)") == "2"
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


@pytest.mark.parametrize("folder", ["data", ".venv"])
def test_other_files_are_never_deleted(installed, cudalock, folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "thesis.tex").write_text("years")
    assert cudalock("install", "--prefix", folder).code == 2
    assert Path(folder, "thesis.tex").read_text() == "years"


def test_cudalock_does_not_replace_its_own_environment(installed, cudalock, monkeypatch):
    monkeypatch.setattr(sys, "prefix", os.path.abspath(".venv"))
    result = cudalock("install")
    assert (result.code, "cudalock itself runs from" in result.err) == (2, True)


def test_a_linked_prefix_stays_a_link(installed, cudalock):
    Path(".venv").rename("real")
    Path(".venv").symlink_to("real")
    cudalock("install")
    assert Path(".venv").is_symlink()
    assert run_python("import a; print(a.__version__)", "real") == "2"


def test_a_lock_with_local_wheels_can_be_moved(cudalock, monkeypatch, tmp_path):
    cudalock("resolve", wheel("a").save(Path("my wheels")))
    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    assert cudalock("install", "moved/pylock.toml").code == 0
    assert run_python("import a; print(a.__version__)") == "1.0"


def test_a_host_without_a_gpu_is_refused_before_any_download(index, cudalock, for_linux):
    index.add("torch", "2.11.0")
    cudalock("resolve", "torch", *TARGET)
    index.requests.clear()
    result = cudalock("install", "--json")
    assert (result.code, result.codes(), index.requests) == (1, ["driver-broken"], [])
    assert not Path(".venv").exists()
    assert cudalock("install", "--ignore-host").code == 0


def test_an_older_driver_is_refused_unless_the_lock_allows_it(
    index, cudalock, fake_driver, for_linux
):
    index.add("torch", "2.11.0")
    fake_driver()
    cudalock("resolve", "torch", *TARGET)
    assert cudalock("install", "--json").codes() == ["driver-too-old"]
    cudalock("resolve", "torch", *TARGET, "--allow", "driver-too-old:torch")
    allowed = cudalock("install", "--json")
    assert (allowed.code, allowed.codes("warnings")) == (0, ["driver-too-old"])


@pytest.mark.parametrize(
    ("tag", "flags", "code"),
    [
        ("py3-none-manylinux_2_99_x86_64", ["--glibc", "2.99"], "glibc-too-old"),
        ("py3-none-any", ["--platform", "macos-arm64"], "no-build"),
    ],
)
@pytest.mark.parametrize("command", ["install", "validate"])
def test_a_lock_that_cannot_load_here(index, cudalock, command, tag, flags, code, for_linux):
    index.add("a", tag=tag)
    cudalock("resolve", "a", *flags)
    assert cudalock(command, "--json").codes() == [code]


def test_a_python_that_cannot_be_found(index, cudalock):
    index.add("a")
    cudalock("resolve", "a", "--python", "3.99")
    result = cudalock("install")
    assert (result.code, "finding Python 3.99 failed" in result.err) == (4, True)
    assert os.listdir() == ["pylock.toml"]


def test_the_first_lock_format_opens_whole(cudalock, fake_driver):
    fake_driver(CUDA_VERSION=11080)
    cause = cudalock("install", FIXTURES / "pylock.v1.toml", "--json").json["causes"][0]
    assert cause["message"] == "torch 2.10.0 needs driver 525.60.13 or newer"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[[packages]]", "<<<<<<< HEAD", "not valid TOML"),
        ('lock-version = "1.0"', "", "not a valid lock"),
        ("tool.cudalock", "tool.other", "no [tool.cudalock] table"),
        ("format = 1", "format = 4", "has lock format 4"),
        ("requested =", "other =", "lacks the key 'requested'"),
        ('cuda = "12.8"', 'cuda = "twelve"', "is damaged"),
        ('python = "3.11"\n', 'python = "snake"\n', "not a Python version"),
    ],
)
@pytest.mark.parametrize("command", ["install", "validate"])
def test_a_bad_lock(cudalock, command, old, new, message):
    Path("pylock.toml").write_text((FIXTURES / "pylock.v1.toml").read_text().replace(old, new))
    result = cudalock(command)
    assert (result.code, result.err.count("error:")) == (2, 1)
    assert message in result.err


def test_no_lock(cudalock):
    result = cudalock("install")
    assert (result.code, "cudalock resolve" in result.err) == (2, True)


def test_packages_that_overwrite_each_other_are_named_whatever_their_names(index, cudalock):
    for name in ("pil", "pillow"):
        index.add(name, files={"PIL/Image.py": f"# {name}"})
    cudalock("resolve", "pil", "pillow")
    result = cudalock("install")
    winner = next(Path(".venv").rglob("Image.py")).read_text()[2:]
    assert f"write different content to PIL/Image.py; {winner}'s copy" in result.err
