"""`cudalock sync` loses nothing: no file, no working lock, and no package of somebody else's."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.faulty import faulty  # noqa: F401
from support.packages import wheel
from support.projects import add, imports, start_project, write_files, write_project
from support.systems import BIN, SITE

LOCK = Path("pylock.toml")
HIDDEN = "exec('from base import old')"
CLEARS = "import base, shutil\nshutil.rmtree(%r)\n"


def pins(path=LOCK):
    return {
        each["name"]: each.get("version") for each in tomllib.loads(path.read_text())["packages"]
    }


@pytest.fixture
def project(index):
    start_project(index)


@pytest.fixture
def outputs():
    (folder := Path("outputs").absolute()).mkdir()
    (folder / "best.pt").write_text("a week of training")
    return folder


@pytest.mark.parametrize("requirement", ["", "./tool"])
def test_a_module_that_does_work_is_not_imported(cudalock, project, outputs, requirement):
    folder = Path(requirement)
    write_project(folder, "train", ["app"], code=CLEARS % str(outputs))
    Path("requirements.txt").write_text(requirement)
    result = cudalock("sync")
    assert result.code == 0, result.err
    assert "running train, which does work as it is imported (line 2)" in result.out
    for command in ["validate"], ["validate", "--prefix=.venv"], ["doctor"]:
        assert cudalock(*command).code == 0
    assert (outputs / "best.pt").exists()


def test_nor_is_one_that_a_harmless_module_imports(cudalock, project, outputs):
    code = "import importlib\ntry:\n    importlib.import_module('job')\nexcept Exception:\n    pass"
    write_project(Path(), "own", ["app"], code=code)
    Path("job.py").write_text(CLEARS % str(outputs))
    assert cudalock("sync").code == 0
    assert (outputs / "best.pt").exists()


@pytest.mark.parametrize("route", ["variable", "link"])
def test_nor_is_a_script_outside_the_project(cudalock, project, outputs, monkeypatch, route):
    write_files({"../shared/prepare.py": CLEARS % str(outputs), "train.py": "import prepare"})
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../shared" if route == "variable" else "."))
    if route == "link":
        write_project(Path(), "own", ["app"], code="import prepare")
        Path("prepare.py").symlink_to("../shared/prepare.py")
    assert (cudalock("sync").code, (outputs / "best.pt").exists()) == (0, True)


def test_a_withheld_modules_imports_are_still_proved(cudalock, project, outputs):
    write_project(Path(), "train", ["app"], code="from base import never\n" + CLEARS % str(outputs))
    result = cudalock("sync", "--json")
    assert (result.code, result.codes()) == (1, ["api-mismatch"])
    assert (outputs / "best.pt").exists()


def test_a_failed_upgrade_changes_nothing(index, cudalock, project):
    assert cudalock("sync").code == 0
    before = LOCK.read_bytes()
    add(index, "app", "2", "raise RuntimeError('always')")
    Path("requirements.txt").write_text("app>=2\n")
    result = cudalock("sync", "--upgrade")
    assert (result.code, "nothing was changed" in result.err) == (1, True)
    assert (LOCK.read_bytes(), imports("import app")) == (before, True)
    assert sorted(os.listdir()) == [".venv", "pylock.toml", "requirements.txt"]


def test_an_upgrade_that_loses_a_lesser_import_changes_nothing(index, cudalock, project):
    write_files({"train.py": "", "tools/report.py": "import base"})
    assert cudalock("sync").code == 0
    add(index, "app", "2")
    assert (cudalock("sync", "--upgrade").code, imports("import base")) == (1, True)
    assert cudalock("sync", "--upgrade", "--allow=api-mismatch:base").pins == {"app": "2"}


def test_a_lock_with_no_environment_is_not_traded_for_one_that_fails(index, cudalock, project):
    assert cudalock("resolve").code == 0
    before = LOCK.read_bytes()
    add(index, "broken", "1", "raise RuntimeError('always')")
    Path("requirements.txt").write_text("app\nbroken\n")
    assert (cudalock("sync").code, LOCK.read_bytes()) == (1, before)


def test_a_failure_that_is_there_already_holds_nothing_else_up(index, cudalock, project):
    Path("train.py").write_text("import undeclared\n")
    assert cudalock("sync").code == 1
    add(index, "more", "1")
    Path("requirements.txt").write_text("app\nmore\n")
    assert (cudalock("sync").code, "more" in pins(), imports("import more")) == (1, True, True)


def test_a_conda_environment_is_tried_before_it_replaces_one(channel, index, cudalock):
    channel.add_project("six")
    channel.publish()
    add(index, "broken", "1", "raise RuntimeError('always')")
    Path("environment.yml").write_text("dependencies: [python, six]\n")
    Path("train.py").write_text("import six\n")
    first = cudalock("sync", "--json")
    assert (first.code, first.json["warnings"]) == (0, [])
    assert cudalock("resolve", "--json").json["warnings"] == []
    before = LOCK.read_bytes()
    Path("environment.yml").write_text("dependencies: [python, six, {pip: [broken]}]\n")
    assert (cudalock("sync").code, LOCK.read_bytes()) == (1, before)
    assert (imports("import six"), list(Path(".venv").rglob("broken"))) == (True, [])


def test_its_own_environment_is_refused_as_a_base(cudalock, project):
    assert cudalock("sync").code == 0
    before = LOCK.read_bytes()
    assert (cudalock("sync", "--base", ".venv").code, LOCK.read_bytes()) == (2, before)


def run_at_import(command, mark):
    """The code of a package that stands for a user who types a command during a slow sync."""
    run = f"subprocess.run({command!r}, cwd={os.getcwd()!r}, env={dict(os.environ)!r}, check=True)"
    once = f"if not os.path.exists({str(mark)!r}):\n    open({str(mark)!r}, 'w')\n    {run}"
    return f"import os, subprocess\n{once}"


def test_an_add_that_ends_during_a_sync_is_kept(index, cudalock, project, tmp_path):
    assert cudalock("sync").code == 0
    add(index, "more", "1")
    command = [sys.executable, "-m", "cudalock", "add", "more"]
    add(index, "slow", "1", run_at_import(command, tmp_path / "added"))
    Path("requirements.txt").write_text("app\nslow\n")
    assert {"more", "slow"} <= cudalock("sync").pins.keys()
    assert imports("import more, slow")


def test_a_file_that_is_put_in_the_environment_during_a_sync_is_kept(
    index, cudalock, project, tmp_path
):
    assert cudalock("sync").code == 0
    touch = [sys.executable, "-c", f"open('.venv/{BIN}/mine.sh', 'x')"]
    add(index, "slow", "1", run_at_import(touch, tmp_path / "touched"))
    Path("requirements.txt").write_text("app\nslow\n")
    assert (cudalock("sync").code, Path(".venv", BIN, "mine.sh").exists()) == (0, True)


def test_a_repair_reaches_every_target_with_that_pair(index, cudalock, project):
    add(index, "app", "2", HIDDEN, requires=["base"])
    targets = '{here = {}, windows = {platform = "windows-x86_64"}}'
    Path("pyproject.toml").write_text(f"[tool.cudalock]\ntargets = {targets}\n")
    result = cudalock("sync")
    assert result.code == 0, result.err
    for name in "here", "windows":
        assert pins(Path(f"pylock.{name}.toml")) == {"app": "2", "base": "2"}
    assert cudalock("sync").out.startswith("Nothing to do")


@pytest.fixture
def hand_made(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    dists = (
        wheel("base", "2", files={"base/__init__.py": "old = 1"}),
        wheel("app", "1", ["base"], files={"app/__init__.py": "import base"}),
        wheel("flash-attn", "2.5.0"),
    )
    paths = [each.save(tmp_path / "wheels") for each in dists]
    command = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "-p", ".venv"]
    subprocess.run([*command, *paths], check=True)


def test_it_starts_from_a_hand_made_environment_and_keeps_the_rest(index, cudalock, hand_made):
    Path("train.py").write_text("import flash_attn\n")
    result = cudalock("sync")
    assert (result.pins, "Kept the pins of .venv" in result.out) == (
        {"app": "1", "base": "2"},
        True,
    )
    assert (imports("import flash_attn"), list(Path().glob(".venv.*"))) == (True, [])
    assert cudalock("sync", "--upgrade").pins["base"] == "4"
    assert imports("import flash_attn")


def test_a_hand_made_environment_stays_whole_if_a_package_must_change(cudalock, hand_made):
    Path("requirements.txt").write_text("app\nbase>=3\n")
    result = cudalock("sync")
    assert (result.pins["base"], ".venv.before-cudalock" in result.err) == ("4", True)
    assert imports("import flash_attn")
    assert imports("import flash_attn; from base import old", ".venv.before-cudalock")


def test_a_hand_installed_fork_is_not_swapped_for_its_namesake(index, cudalock, hand_made):
    write_project(Path("../fork"), "tool", [], code="IS_FORK = True")
    command = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "-p", ".venv"]
    subprocess.run([*command, "-e", "../fork"], check=True)
    index.add("tool", "1.0")
    Path("requirements.txt").write_text("app\ntool\n")
    for flags in [], ["--upgrade"]:
        assert cudalock("sync", *flags).code == 0
        assert (imports("from tool import IS_FORK"), index.paths("tool")) == (True, [])


def test_the_old_environment_stays_for_a_package_whose_dependency_moves(index, cudalock, project):
    Path("requirements.txt").write_text("base==2\n")
    assert cudalock("sync").code == 0
    command = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-index", "-p", ".venv"]
    subprocess.run([*command, wheel("mine", "1", ["base"]).save(Path("../wheels"))], check=True)
    Path("requirements.txt").write_text("base==4\n")
    assert cudalock("sync").code == 0
    assert imports("import mine; from base import old", ".venv.before-cudalock")


def test_uninstalling_what_the_project_imports_is_seen(cudalock, hand_made):
    Path("train.py").write_text("import flash_attn\n")
    assert cudalock("sync").code == 0
    subprocess.run([find_uv_bin(), "pip", "uninstall", "-p", ".venv", "flash-attn"], check=True)
    assert cudalock("sync").code == 1


def test_it_takes_a_hand_made_environments_python(cudalock, hand_made):
    settings = Path(".venv/pyvenv.cfg")
    own = f"version = 3.{sys.version_info.minor}."
    settings.write_text(settings.read_text().replace(own, "version = 3.9."))
    Path("requirements.txt").write_text("app\nbase==9; python_version == '3.9'\n")
    result = cudalock("sync")
    assert (result.code, "Python 3.9" in result.err) == (1, True)


def test_a_fault_of_the_network_in_a_trial_blames_no_release(faulty, cudalock):  # noqa: F811
    for version in "12":
        add(faulty, "base", version, f"exec({'old = 1' * (version == '1')!r})")
    add(faulty, "app", "1", "", requires=["base"])
    add(faulty, "app", "2", HIDDEN, requires=["base"])
    Path("requirements.txt").write_text("app\n")
    assert cudalock("resolve", "--constrain=base==1").code == 0  # What it reads is now cached.
    LOCK.unlink()
    faulty.fail("base-1-py3-none-any.whl", 503)
    assert (cudalock("sync").code, LOCK.exists()) == (4, False)
    faulty.fail("")
    assert cudalock("sync").pins == {"app": "2", "base": "1"}


def test_a_full_disk_at_import_blames_no_release(index, cudalock, project):
    add(index, "app", "2", "open('/dev/full', 'wb', 0).write(b'x')")
    assert (cudalock("sync").code, LOCK.exists()) == (4, False)


def test_a_package_that_needs_a_variable_is_not_repaired_away(
    index, cudalock, project, monkeypatch
):
    add(index, "app", "2", "import os\nos.environ['DATA_ROOT']")
    add(index, "other", "1", HIDDEN, requires=["base"])
    Path("requirements.txt").write_text("app\nother\n")
    monkeypatch.setenv("DATA_ROOT", "/data")
    result = cudalock("sync", "--json")
    assert result.pins == {"app": "2", "base": "2", "other": "1"}
    assert result.json["warnings"][0]["message"].endswith("works only with your variables")


def test_doctor_runs_no_script_that_setup_py_develop_installed(cudalock, project, outputs):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    info = {"PKG-INFO": "Name: train\nVersion: 1\n", "top_level.txt": "train\n"}
    write_files({f"train.egg-info/{name}": text for name, text in info.items()})
    write_files({"setup.py": "", "train/__init__.py": CLEARS % str(outputs)})
    Path(".venv", SITE, "easy-install.pth").write_text(os.getcwd())
    assert "running train, which does work" in cudalock("doctor").out
    assert (outputs / "best.pt").exists()
