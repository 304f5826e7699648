"""A day's work through the real command line, on whichever system runs the tests."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from cudalock.errors import BadInput
from cudalock.install.prefix.running import for_cmd
from support.projects import add, imports, write_files, write_project
from support.systems import PYTHON, SITE, windows
from support.waiting import eventually, run_out_of_time_when

CUDALOCK = [sys.executable, "-m", "cudalock"]


def run(*words, **options):
    return subprocess.run([*CUDALOCK, *words], capture_output=True, check=False, **options)


@pytest.fixture
def project(index, monkeypatch, tmp_path):
    (folder := tmp_path / "my проект & 模型").mkdir()
    monkeypatch.chdir(folder)
    files = {"app-1.dist-info/entry_points.txt": "[console_scripts]\napp = app:main"}
    index.add("app", "1", files=files | {"app/__init__.py": "def main():\n    print('hello')"})
    add(index, "more", "1")
    write_files({"requirements.txt": "app\r\n", "train.py": "import app\r\n"})


def test_sync_run_add_remove_doctor_and_export(cudalock, project):
    assert cudalock("sync", "--cuda=cpu").pins == {"app": "1"}
    assert run("run", "--", "app").stdout.strip() == b"hello"
    write_files({f".venv/{SITE}/notes.txt": "mine"})

    assert cudalock("add", "more").code == 0
    assert Path("requirements.txt").read_bytes() == b"app\r\nmore\r\n"
    assert cudalock("sync", "--test=python train.py").code == 0
    assert imports("import more")
    assert Path(".venv", SITE, "notes.txt").read_text() == "mine"
    assert cudalock("sync").out.startswith("Nothing to do")
    assert [cudalock(command).code for command in ("validate", "doctor")] == [0, 0]
    assert "more-1-py3" in cudalock("export", "--format=requirements").out

    assert (cudalock("remove", "more").code, cudalock("install").code) == (0, 0)
    assert not imports("import more")
    assert sorted(os.listdir()) == [".venv", "pylock.toml", "requirements.txt", "train.py"]


def test_run_passes_words_and_statuses_on(cudalock, project):
    cudalock("sync")
    words = ["a b", 'say "x"', "&", "c:\\d e\\", "", "%PATH%", "模型"]
    code = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    done = run("run", "--", "python", "-c", code, *words)
    assert (done.returncode, json.loads(done.stdout)) == (7, words)


def test_output_survives_a_legacy_code_page(project):
    done = run("resolve", "-r", "模型.txt", env=os.environ | {"PYTHONIOENCODING": "cp437"})
    assert (done.returncode, b"Traceback" in done.stderr) == (2, False)


def test_a_word_that_cmd_would_act_on_is_quoted_or_refused():
    assert list(map(for_cmd, ["-Dx.y", "a&b", "a b", ""])) == ["-Dx.y", '"a&b"', '"a b"', '""']
    for word in ('"&calc', "%PATH%", "a\nb"):
        with pytest.raises(BadInput):
            for_cmd(word)


@windows
def test_a_batch_file_gets_its_words_and_a_crash_its_status(cudalock, project):
    cudalock("sync")
    write_files({"tool.cmd": '@python -c "import sys; print(sys.argv[1:])" %*\r\n@exit /b 3\r\n'})
    done = run("run", "--", ".\\tool.cmd", "a&b", "c d")
    assert (done.returncode, done.stdout.strip()) == (3, b"['a&b', 'c d']")
    crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000005)"
    assert run("run", "python", "-c", crash).returncode == 0xC0000005


@windows
def test_a_python_that_still_runs_gets_a_message_and_loses_nothing(cudalock, project):
    cudalock("sync")
    before = Path("pylock.toml").read_bytes()
    write_files({"requirements.txt": "app\nmore\n"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([f".venv/{PYTHON}", "-uc", "print(); input()"], **pipes) as python:
        python.stdout.readline()
        result = cudalock("sync")
        python.communicate(b"\n")
    assert (result.code, Path("pylock.toml").read_bytes()) == (2, before)
    assert "while its python.exe is running" in result.err
    assert imports("import app")
    assert cudalock("sync").pins == {"app": "1", "more": "1"}


@windows
def test_a_folder_that_windows_will_not_move_leaves_both_as_they_were(
    cudalock, project, monkeypatch
):
    """Wine moves a folder that has an open file, so Windows' refusal is imitated."""
    cudalock("sync")
    before, replace = Path("pylock.toml").read_bytes(), os.replace
    write_files({"requirements.txt": "app\nmore\n"})

    def refusing(source, target):
        if Path(source).name == ".venv":
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr("cudalock.paths._PAUSES", (0,))
    result = cudalock("sync")
    assert (result.code, Path("pylock.toml").read_bytes()) == (2, before)
    assert "a program has a file or a folder of it open" in result.err
    assert imports("import app")


@windows
def test_the_time_limit_ends_what_the_test_started(cudalock, project, monkeypatch):
    write_files({"hold.py": "import time\nfile = open('held', 'w')\ntime.sleep(600)"})
    held = Path("held")
    run_out_of_time_when(monkeypatch, held.exists)
    assert cudalock("sync", "--test=python hold.py").code == 4

    def is_deleted():
        with suppress(PermissionError):  # Windows deletes no file that is open.
            held.unlink()
        return not held.exists()

    assert eventually(is_deleted)


@windows
def test_a_package_on_another_drive(cudalock, project, tmp_path):
    if Path(__file__).drive == tmp_path.drive:
        pytest.skip("the checkout and the temporary folder are on one drive")
    with TemporaryDirectory(dir=Path(__file__).parent) as other:
        write_project(Path(other, "far"), "far", ["more"])
        write_files({"requirements.txt": f"-e {Path(other, 'far')}\n", "train.py": ""})
        assert cudalock("sync").code == 0
        assert imports("import far, more")
        assert cudalock("sync", "--locked").code == 0


@windows
def test_under_onedrive_nothing_is_linked_to_the_cache(cudalock, project, monkeypatch):
    monkeypatch.setenv("OneDrive", str(Path.cwd().parent).upper())
    assert cudalock("sync").code == 0
    assert Path(".venv", SITE, "app/__init__.py").stat().st_nlink == 1


@pytest.mark.parametrize("is_synced", [False, True])
def test_nor_is_a_conda_package(channel, cudalock, monkeypatch, is_synced):
    monkeypatch.setattr("cudalock.install.conda.link.is_in_onedrive", lambda _: is_synced)
    channel.add("tool", files={"share/file": "text"})
    assert cudalock("resolve", "conda:tool").code == cudalock("install").code == 0
    assert (Path(".venv/share/file").stat().st_nlink == 1) == is_synced


def test_a_path_past_260_characters_is_installed_and_replaced(index, cudalock, project):
    deep = "deep/" + "/".join(["x" * 50] * 5) + "/header.h"
    index.add("deep", "1", files={deep: ""})
    write_files({"requirements.txt": "deep\n", "train.py": ""})
    assert cudalock("sync").code == 0
    assert cudalock("sync").out.startswith("Nothing to do")
    write_files({"requirements.txt": "app\n"})
    assert cudalock("sync").pins == {"app": "1"}
    assert not list(Path().glob(".*cudalock-*"))


@windows
@pytest.mark.real_index
def test_the_main_job_with_pypis_torch(cudalock, monkeypatch, tmp_path):
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)
    code = "import numpy, torch\nprint(float(torch.from_numpy(numpy.ones(3)).sum()))"
    write_files({"requirements.txt": "torch==2.8.0\nnumpy\n", "train.py": code})
    assert cudalock("sync", "--cuda=cpu").pins["torch"] == "2.8.0"
    assert run("run", "python", "train.py").stdout.strip() == b"3.0"
    assert [cudalock(*words).code for words in (["add", "six"], ["sync"], ["doctor"])] == [0, 0, 0]
    assert imports("import six")
