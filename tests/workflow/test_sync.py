"""`cudalock sync`, from a project's folder to an environment, on a loopback index."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cudalock.errors import BuildFailed
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv
from support.fakes import torch_wheel
from support.packages import dynamic_sdist
from support.projects import add, imports, start_project, write_project
from support.systems import BIN, PYTHON, SITE, WHEEL_PLATFORM, linux

HIDDEN = "exec('from base import old')"
UNREADABLE = "import base\ngetattr(base, 'old')"


@pytest.fixture
def project(index):
    start_project(index)


def test_it_locks_installs_and_then_has_nothing_to_do(index, cudalock, project):
    first = cudalock("sync", "--cuda=cpu")
    assert first.pins == {"app": "1", "base": "4"}
    assert first.out.splitlines()[-2:] == [
        "Installed 2 packages in .venv",
        "Passed on the CPU: everything loads, and no GPU was asked for",
    ]
    assert imports("import app")

    index.requests.clear()
    Path("train.py").write_text("import os\n")
    for _ in range(2):
        again = cudalock("sync")
        assert (again.code, again.out) == (0, "Nothing to do: .venv matches the lock and loads\n")
    assert not index.requests
    assert cudalock("sync", "--json").json["changed"] is False


def test_a_new_requirement_keeps_the_other_pins(index, cudalock, project):
    assert cudalock("sync").code == 0
    add(index, "base", "5")
    add(index, "more", "1")
    Path("requirements.txt").write_text("app\nmore\n")
    result = cudalock("sync", "--json")
    assert result.pins == {"app": "1", "base": "4", "more": "1"}
    assert result.json["changes"] == [{"package": "more", "old": None, "new": "1"}]
    assert cudalock("sync", "--upgrade", "base").pins["base"] == "5"


def test_an_import_that_fails_is_repaired_and_stays_so(index, cudalock, project):
    add(index, "app", "2", HIDDEN, requires=["base", "aside"])
    add(index, "aside", "1")
    assert cudalock("resolve").pins == {"app": "2", "aside": "1", "base": "4"}
    add(index, "aside", "2")

    result = cudalock("sync")
    assert result.pins == {"app": "2", "aside": "1", "base": "2"}
    assert "Repaired\n  base 4 -> 2: app 2 failed the import stage at app" in result.out
    assert imports("import app")
    assert cudalock("sync").out.startswith("Nothing to do")
    assert cudalock("sync", "--upgrade").pins == {"app": "2", "aside": "2", "base": "2"}


@pytest.mark.parametrize("requirements", ["app\n", "app\nbase\n"])
def test_a_new_import_in_the_projects_code_moves_its_provider(cudalock, project, requirements):
    Path("requirements.txt").write_text(requirements)
    assert cudalock("sync").pins["base"] == "4"
    Path("train.py").write_text("from base import old\n")
    result = cudalock("sync")
    assert result.pins["base"] == "2"
    assert "train.py imports base.old, which base 3 removed" in result.out
    assert imports("import train")


def test_the_projects_imports_are_run_and_its_code_is_not(index, cudalock, project):
    for version, names in ("5", "['old']"), ("6", "[]"):
        add(index, "base", version, f"globals().update(dict.fromkeys(eval({names!r})))")
    Path("train.py").write_text("from base import old\nopen('ran', 'w')\n")
    result = cudalock("sync", "--json")
    assert result.pins["base"] == "5"
    assert [each["package"] for each in result.json["repairs"]] == ["base"]
    assert not Path("ran").exists()


def test_what_cannot_be_repaired_fails_each_time_and_leaves_an_environment(
    index, cudalock, project
):
    add(index, "broken", "1", "raise RuntimeError('always')")
    Path("requirements.txt").write_text("app\nbroken\n")
    for _ in range(2):
        result = cudalock("sync", "--json")
        assert (result.code, result.codes()) == (1, ["validation-failed"])
    assert imports("import app")
    assert "RuntimeError: always" in cudalock("sync").err
    allowed = cudalock("sync", "--allow=validation-failed:broken", "--json")
    assert (allowed.code, allowed.codes("warnings")) == (0, ["validation-failed"])


def test_locked_changes_no_lock(index, cudalock, project):
    assert cudalock("sync", "--locked", "--json").codes() == ["lock-outdated"]
    assert not Path("pylock.toml").exists()
    assert cudalock("resolve").code == 0
    assert cudalock("sync", "--locked").code == 0
    before = Path("pylock.toml").read_bytes()

    add(index, "app", "2", HIDDEN, requires=["base"])
    Path("requirements.txt").write_text("app>=2\n")
    assert cudalock("sync", "--locked").code == 1
    assert Path("pylock.toml").read_bytes() == before
    assert cudalock("resolve").code == 0
    before = Path("pylock.toml").read_bytes()
    assert cudalock("sync", "--locked", "--json").codes() == ["api-mismatch"]
    assert Path("pylock.toml").read_bytes() == before
    assert cudalock("sync", "--locked", "--upgrade").code == 2


def test_a_refusal_changes_nothing_and_its_fix_can_be_applied(cudalock, project):
    Path("requirements.txt").write_text("app\nbase==9\n")
    assert cudalock("sync").code == 1
    assert os.listdir() == ["requirements.txt"]
    assert cudalock("sync", "--apply-fix=1").pins["base"] == "4"
    assert imports("import app")


def test_for_a_gpu_that_is_not_here_it_installs_and_proves_nothing(index, cudalock):
    index.publish(torch_wheel())
    Path("requirements.txt").write_text("torch\n")
    assert cudalock("sync").code == 2
    assert cudalock("sync", "--driver=535.183.01", "--gpu=A100").code == 3
    again = cudalock("sync")
    assert (again.code, again.out.startswith("Nothing to do")) == (3, True)


def test_with_a_fake_gpu_it_runs_the_kernels(index, cudalock, fake_driver):
    fake_driver()
    index.publish(torch_wheel())
    Path("requirements.txt").write_text("torch\n")
    result = cudalock("sync")
    assert (result.code, "kernels ran on every GPU" in result.out) == (0, True)


def test_a_damaged_environment_is_installed_again(cudalock, project):
    assert cudalock("sync").code == 0
    Path(".venv", SITE, "base/__init__.py").unlink()
    assert cudalock("sync", "--json").json["changed"] is True


@linux
def test_a_kill_in_the_middle_loses_nothing(index, cudalock, project, tmp_path):
    assert cudalock("sync").code == 0
    started, go = tmp_path / "started", tmp_path / "go"
    wait = f"while not os.path.exists({str(go)!r}): time.sleep(0.1)"
    add(index, "slow", "1", f"import os, time\nopen({str(started)!r}, 'w')\n{wait}")
    Path("requirements.txt").write_text("app\nslow\n")
    process = subprocess.Popen([sys.executable, "-m", "cudalock", "sync"], start_new_session=True)
    while not started.exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert imports("import app")

    go.touch()
    result = cudalock("sync")
    assert (result.pins["slow"], "Passed" in result.out) == ("1", True)


def test_a_jupyter_kernel_has_the_environments_variables(index, cudalock, project, tmp_path):
    result = cudalock("sync", "--kernel")
    assert (result.code, "cudalock add ipykernel" in result.err) == (2, True)
    paths = f"def jupyter_data_dir(): return {str(tmp_path / 'jupyter')!r}"
    index.add("ipykernel", files={"jupyter_core/paths.py": paths})
    assert cudalock("add", "ipykernel").code == 0
    for command in "sync", "sync", "install":
        folder = Path(cudalock(command, "--kernel", "--json").json["kernel"])
        assert list((tmp_path / "jupyter/kernels").iterdir()) == [folder]
    spec, prefix = json.loads((folder / "kernel.json").read_text()), Path(".venv").resolve()
    assert spec["argv"][:3] == [str(prefix / PYTHON), "-m", "ipykernel_launcher"]
    path = f"{prefix / BIN}{os.pathsep}${{PATH}}"
    assert spec["env"] == {"PATH": path, "VIRTUAL_ENV": str(prefix)}


@pytest.mark.parametrize("is_static", [True, False])
def test_the_project_is_installed_editable_and_imported(cudalock, project, is_static):
    write_project(Path(), "own", ["app"], is_static=is_static, code=UNREADABLE)
    Path("requirements.txt").write_text("" if is_static else "-e .\n")
    result = cudalock("sync", "--json")
    assert result.code == 0, result.err
    assert [each["new"] for each in result.json["repairs"]] == ["2"]
    assert imports("import os; os.chdir('/'); import own")


def test_a_project_that_has_only_a_setup_script(cudalock, project):
    write_project(Path(), "own", ["app"], is_static=False)
    Path("requirements.txt").unlink()
    Path("setup.py").write_text("setup()\n")
    assert cudalock("sync").code == 0
    assert imports("import os; os.chdir('/'); import own, app")
    assert "setup.py is a program" in cudalock("add", "base").err
    assert Path("setup.py").read_text() == "setup()\n"


def test_well_known_modules_that_the_project_imports_are_added_at_once(index, cudalock, project):
    index.add("pillow", files={"PIL/__init__.py": "", "PIL/Image.py": ""})
    index.add("tqdm")
    Path("train.py").write_text("from PIL import Image\nimport tqdm\n")
    result = cudalock("sync", "--json")
    assert set(result.pins) == {"app", "base", "pillow", "tqdm"}
    assert result.json["repairs"][0]["message"] == "+ pillow 1.0: the project imports PIL"
    assert result.err.count("installing the wheels") == 2
    assert "pillow" in cudalock("sync", "--upgrade").pins


def test_it_takes_the_python_that_old_pins_have_wheels_for(index, cudalock):
    for minor in (8, 9):
        index.add("old", "1", tag=f"cp3{minor}-cp3{minor}-{WHEEL_PLATFORM}")
    Path("requirements.txt").write_text("old==1\n")
    assert cudalock("resolve", "--as-of=today").code == 1
    assert cudalock("sync", "--python=3.11").code == 1
    assert "using Python 3.9, since 3.1" in cudalock("sync", "--as-of=today").err


@pytest.mark.parametrize("is_installed", [True, False])
def test_python_37_is_taken_if_it_is_there_and_only_it_has_the_pins(
    index, cudalock, monkeypatch, is_installed
):
    """Which Pythons there are is imitated."""
    monkeypatch.setattr(Uv, "can_get", lambda _, python: python.minor > 7 or is_installed)
    index.add("old", "1", tag=f"cp37-cp37m-{WHEEL_PLATFORM}")
    Path("requirements.txt").write_text("old==1\n")
    result = cudalock("resolve", "--as-of=2020-06-01")
    assert (result.code == 0, "using Python 3.7" in result.err) == (is_installed, is_installed)


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_build_that_fails_for_one_python_is_tried_for_another(
    index, cudalock, monkeypatch, is_pinned
):
    """The Pythons and the build are imitated."""

    def build(_, file, python, date):
        if python.minor > 11:
            output = "ModuleNotFoundError: No module named 'imp'"
            raise BuildFailed("it failed", file=file.name, output=output)
        return "Name: tool\nVersion: 1\n"

    monkeypatch.setattr(Repository, "_sdist_metadata", build)
    monkeypatch.setattr(Uv, "can_get", lambda *_: True)
    monkeypatch.setattr(Uv, "has", lambda _, python, names: python.minor < 12)
    index.publish(dynamic_sdist("tool", "1"))
    index.add("old", "1", tag=f"cp311-cp311-{WHEEL_PLATFORM}")
    Path("requirements.txt").write_text("tool\n" + "old==1\n" * is_pinned)
    result = cudalock("resolve", "--as-of=2024-12-01")
    if not is_pinned:
        assert "fix 1: Use Python 3.11" in result.err
        result = cudalock("resolve", "--as-of=2024-12-01", "--apply-fix=1")
    assert "tool" in result.pins


@pytest.fixture
def lazy(index):
    """Only a submodule of `kit` imports yaml, as torch.utils.tensorboard does tensorboard."""
    for version in range(1, 5):
        files = {"kit/board.py": "exec('import yaml')" * (version > 1)}
        index.add("kit", str(version), files=files | {"kit/plot.py": "exec('import PIL')"})
    Path("requirements.txt").write_text("kit\n")


def test_all_missing_modules_are_added_in_one_environment(index, cudalock, lazy):
    for name, module in ("pyyaml", "yaml"), ("pillow", "PIL"):
        index.add(name, "1", files={f"{module}/__init__.py": ""}, own_module=False)
    Path("train.py").write_text("import kit.board\nimport kit.plot\n")
    result = cudalock("sync")
    assert result.pins == {"kit": "4", "pillow": "1", "pyyaml": "1"}
    assert result.err.count("installing the wheels") == 2


def test_no_package_goes_back_for_want_of_a_well_known_one(cudalock, lazy):
    Path("train.py").write_text("import kit.board\n")
    result = cudalock("sync")
    assert (result.code, result.err.count("installing the wheels")) == (1, 1), result.err
    assert "`cudalock add` the package that has yaml" in result.err
