"""When `cudalock sync` says that a project loads, it does."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.projects import add, imports, write_files, write_project
from support.systems import BIN

# Reading cannot tell which names it has.
OPAQUE = "globals().update(dict.fromkeys(eval({!r})))"


@pytest.fixture
def project(index):
    for version in range(1, 5):
        add(index, "base", str(version), "old = 1" if version < 3 else "new = 1")
    Path("requirements.txt").write_text("base\n")


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "from base import never"},
        {"train.py": "import undeclared"},
        {"train.py": "if __name__ == '__main__':\n    import undeclared"},
        {"train.py": "import util.misc", "util/misc.py": "import undeclared"},
        {"code/train.py": "import undeclared"},
        {"train.py": "", "scripts/evaluate.py": "from base import never"},
        {"train.py": "from collections import Mapping"},
        {"train.py": "print 'of another time'"},
        {"train.py": "from models.gone import Net", "models/__init__.py": ""},
    ],
)
def test_a_script_that_would_die_on_an_import_is_a_failure(index, cudalock, project, files):
    index.add("undeclared")
    write_files(files)
    for _ in range(2):
        result = cudalock("sync")
        assert (result.code, "everything loads" in result.out) == (1, False)
    assert (imports("import base"), imports("import undeclared")) == (True, False)


def test_a_missing_module_is_named_with_its_file_and_can_be_accepted(cudalock, project):
    write_files({"launch.py": "import submitit"})
    result = cudalock("sync", "--json")
    (cause,) = result.json["causes"]
    assert cause["message"] == "submitit is in no locked package, and launch.py imports it"
    assert result.json["warnings"] == []
    accepted = cudalock("sync", "--allow=api-mismatch:submitit")
    assert (accepted.code, "everything loads except submitit" in accepted.out) == (0, True)
    assert cudalock("sync").out.endswith("matches the lock and loads except submitit\n")


@pytest.mark.parametrize("path", ["tools/release.py", "lib/optional.py", "demo.ipynb"])
def test_a_module_that_only_lesser_code_lacks_is_a_warning(cudalock, project, path):
    cell = {"cell_type": "code", "source": ["import undeclared"]}
    text = json.dumps({"cells": [cell]}) if path.endswith(".ipynb") else "import undeclared"
    write_files({path: text} | ({} if "ipynb" in path else {"train.py": "", "lib/__init__.py": ""}))
    result = cudalock("sync")
    assert (result.code, f"{path} imports it" in result.err) == (0, True)
    assert "everything loads except undeclared" in result.out


@pytest.mark.parametrize(
    "files",
    [
        {"app.py": "import flask", "requirements-dev.txt": "Flask>=2\n"},
        {"tasks.py": "from invoke import task"},
        {"fetch.py": "# /// script\n# dependencies = ['httpx']\n# ///\nimport httpx"},
        {"cells.py": "# %%\n%matplotlib inline\nimport seaborn"},
        {"convert.py": "print 'of another time'"},
    ],
)
def test_a_file_that_is_not_one_of_its_programs_fails_nothing(cudalock, project, files):
    write_files(files | {"train.py": "import base"})
    result = cudalock("sync")
    assert (result.code, "everything loads except" in result.out) == (0, True)


@pytest.mark.parametrize(
    "path", ["archive/old.py", "docs/examples/old.py", "tests/test_old.py", "old_code/run.py"]
)
def test_an_example_or_an_archive_warns_and_moves_nothing(cudalock, project, path):
    write_files({"train.py": "import base"})
    assert cudalock("sync").pins == {"base": "4"}
    write_files({path: "from base import old\nimport pytest"})
    result = cudalock("sync", "--json")
    (warning,) = result.json["warnings"]
    assert (result.pins, warning["message"].endswith(f"{path} imports")) == ({"base": "4"}, True)
    assert cudalock("sync", "--upgrade").pins == {"base": "4"}


def test_a_module_that_nothing_imports_takes_no_name_from_a_script(cudalock, project):
    unused = {"lib/__init__.py": "", "lib/unused.py": "from base import old"}
    write_files(unused | {"train.py": "from base import new"})
    assert cudalock("sync").pins == {"base": "4"}


@pytest.mark.parametrize("code", ["raise ImportError('edited')", "def f(:", "import undeclared"])
def test_an_edit_that_breaks_the_projects_package_is_seen(cudalock, project, code):
    write_project(Path(), "own", ["base"])
    assert cudalock("sync").code == 0
    assert cudalock("sync").out.startswith("Nothing to do")
    Path("own.py").write_text(code)
    assert cudalock("sync").code == 1


def test_a_new_command_is_installed(cudalock, project):
    write_project(Path(), "own", ["base"], code="def main(): pass")
    assert cudalock("sync").code == 0
    with open("pyproject.toml", "a") as file:
        file.write("[tool.ruff]\nline-length = 100\n")
    assert cudalock("sync").out.startswith("Nothing to do")
    with open("pyproject.toml", "a") as file:
        file.write('[project.scripts]\nserve = "own:main"\n')
    assert cudalock("sync").code == 0
    assert (
        subprocess.run([shutil.which("serve", path=Path(".venv", BIN))], check=False).returncode
        == 0
    )


@pytest.mark.parametrize("flags", [[], ["--offline"]])
def test_a_copied_folder_is_installed_with_its_code_of_now(cudalock, project, flags):
    write_project(Path("../lib"), "lib", [], code="N = 1")
    Path("requirements.txt").write_text("../lib\n")
    assert cudalock("sync").code == 0
    Path("../lib/lib.py").write_text("N = 2")
    assert cudalock("sync", *flags).code == 0
    assert imports("import lib; assert lib.N == 2")


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "import base\nbase.old"},
        {"train.py": "", "lib/__init__.py": "", "lib/a.py": "from opaque import old"},
    ],
)
def test_locked_refuses_a_lock_that_plain_sync_would_change(index, cudalock, project, files):
    for version, names in ("1", "['old']"), ("2", "[]"):
        add(index, "opaque", version, OPAQUE.format(names))
    Path("requirements.txt").write_text("base\nopaque\n")
    before = cudalock("sync").pins
    write_files(files)
    result = cudalock("sync", "--locked", "--json")
    assert (result.code, result.codes()) == (1, ["lock-outdated"])
    assert cudalock("sync").pins != before
    assert cudalock("sync", "--locked").code == 0


def test_a_repair_that_failed_is_not_tried_at_every_edit(index, cudalock, project):
    write_project(Path(), "own", ["base"])
    write_files({"lib/__init__.py": "", "lib/a.py": "from base import never"})
    assert "trying without" in cudalock("sync").err
    Path("own.py").write_text("# Edited.")
    result = cudalock("sync")
    assert (result.code, "trying without" in result.err) == (0, False)


def test_a_busy_gpu_is_tried_again(index, cudalock, fake_driver, tmp_path):
    fake_driver()
    busy = tmp_path / "busy"
    fault = f"import os\nif os.path.exists({str(busy)!r}): raise RuntimeError('CUDA error 46')"
    index.publish(torch_wheel())
    add(index, "app", "1", fault, requires=["torch"])
    Path("requirements.txt").write_text("app\n")
    busy.touch()
    assert cudalock("sync").code == 3
    busy.unlink()
    assert cudalock("sync").code == 0


def test_what_was_not_read_is_said(cudalock, project):
    write_files({"train.py": "import base", "lib/__init__.py": "", "lib/big.py": "#" * (3 << 20)})
    result = cudalock("sync")
    assert "Not read\n  lib/big.py: it is larger than 2 MiB\n" in result.out
    assert "everything loads except what was not read" in result.out
