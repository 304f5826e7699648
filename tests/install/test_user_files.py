"""Nothing of the user's is lost: in an environment, or under a name that a command writes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.native import FIXTURES
from support.packages import wheel
from support.systems import BIN, IS_WINDOWS, PYTHON, SITE, linux

VENV = Path(".venv")
OWN = [
    "lib/model.py",
    f"{BIN}/train.sh",
    f"{SITE}/a/weights/big.pt",
    f"{SITE}/mine.pth",
    "pip.conf",
]
OWN += (
    f"{BIN}/{name}" for name in ("python_env.sh", "pythonrc.py", "python3_x.sh", "activate.local")
)


def keep(*paths):
    for path in paths:
        (VENV / path).parent.mkdir(parents=True, exist_ok=True)
        (VENV / path).write_text(f"# {path}")


def is_kept(*paths):
    return all((VENV / path).read_text() == f"# {path}" for path in paths)


def version(module="a"):
    code = f"import {module}; print({module}.__version__)"
    return subprocess.run([VENV / PYTHON, "-c", code], capture_output=True, text=True).stdout


def add_by_hand(dist):
    command = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--python", VENV]
    subprocess.run([*command, dist.save(Path("../wheels"))], check=True)


@pytest.fixture(params=["ours", "released", "venv", "uv"])
def old(request, index, cudalock):
    """An environment with version 1, by who made it, and a lock of version 2."""
    first = index.add("a", "1", files={"a/gone.py": "# Theirs."})
    if request.param in ("ours", "released"):
        assert cudalock("resolve", "a").code == cudalock("install").code == 0
    else:
        venv = [sys.executable, "-m", "venv", "--without-pip"]
        uv = [find_uv_bin(), "venv", "-q", "--no-cache", "--python", sys.executable]
        subprocess.run([*(uv if request.param == "uv" else venv), VENV], check=True)
        add_by_hand(first)
    if request.param == "released":
        (VENV / "cudalock-files.json").unlink()
    index.add("a", "2", files={"a/new.py": "theirs"})
    assert cudalock("resolve", "a==2").code == 0


def test_the_users_files_survive(old, cudalock):
    keep(*OWN)
    (VENV / "share/empty").mkdir(parents=True)
    if not IS_WINDOWS:
        (VENV / "bin/train.sh").chmod(0o750)
        (VENV / "lib/data").symlink_to("../../../outside")
    assert version() == "1\n"
    result = cudalock("install")
    assert (result.code, version(), is_kept(*OWN)) == (0, "2\n", True)
    if not IS_WINDOWS:
        assert (VENV / "bin/train.sh").stat().st_mode & 0o777 == 0o750
        assert os.readlink(VENV / "lib/data") == "../../../outside"
    assert os.listdir(VENV / "share") == ["empty"]
    assert ("your edits" in result.err, list(VENV.rglob("gone.py"))) == (False, [])
    assert cudalock("resolve", "a==1").code == cudalock("install").code == 0
    assert (version(), is_kept(*OWN)) == ("1\n", True)


@pytest.mark.parametrize("path", [f"{SITE}/a/new.py", f"{SITE}/a/new.py/inner"])
def test_a_file_in_a_packages_way_is_a_refusal(old, cudalock, path):
    keep(path)
    result = cudalock("install")
    assert (result.code, path in result.err, version(), is_kept(path)) == (2, True, "1\n", True)
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


@pytest.mark.parametrize("when", [1, 2**32])
def test_edits_of_installed_files_are_saved_whatever_their_times(old, cudalock, when):
    other = "activate.bat" if IS_WINDOWS else "activate.fish"
    edited = [f"{SITE}/a/gone.py", f"{BIN}/activate", f"{BIN}/{other}"]
    for path in edited:
        (VENV / path).unlink()
        keep(path)
        os.utime(VENV / path, (when, when))
    keep(f"{BIN}/python_tool.py")
    os.utime(VENV / f"{BIN}/python_tool.py", (1, 1))
    os.utime(VENV / "pyvenv.cfg", (2**33, 2**33))
    result = cudalock("install")
    assert (result.code, "cudalock-saved" in result.err) == (0, True)
    assert is_kept(f"{BIN}/python_tool.py")
    for path in edited:
        assert (VENV / "cudalock-saved/1" / path).read_text() == f"# {path}"


@pytest.mark.parametrize("old", ["ours", "released"], indirect=True)
def test_a_copied_environment_has_no_edits(old, cudalock):
    VENV.rename("../first")
    shutil.copytree("../first", VENV, symlinks=True, copy_function=shutil.copy)
    assert (cudalock("install").code, (VENV / "cudalock-saved").exists()) == (0, False)


@pytest.mark.parametrize("old", ["venv"], indirect=True)
def test_a_file_that_record_has_no_hash_of_is_not_called_an_edit(old, cudalock):
    record = VENV / SITE / "a-1.dist-info/RECORD"  # As virtualenv writes it.
    paths = (line.partition(",")[0] for line in record.read_text().splitlines())
    record.write_text("".join(f"{path},,\n" for path in paths))
    assert "your edits" not in cudalock("install").err
    assert [len(list(VENV.glob(f"*-saved/**/{n}"))) for n in ("gone.py", "INSTALLER")] == [1, 0]


@pytest.mark.parametrize("old", ["venv"], indirect=True)
def test_another_tools_file_may_never_have_matched_its_record(old, cudalock):
    (VENV / SITE / "a/gone.py").unlink()
    keep(f"{SITE}/a/gone.py")
    assert f"replaced {SITE}/a/gone.py, " in cudalock("install").err


@linux
def test_a_link_in_place_of_an_installed_file_is_saved(old, cudalock):
    (VENV / "bin/activate").unlink()
    (VENV / "bin/activate").symlink_to("../../mine.sh")
    assert cudalock("install").code == 0
    assert os.readlink(VENV / "cudalock-saved/1/bin/activate") == "../../mine.sh"


def test_a_venv_still_sees_the_systems_packages(old, cudalock):
    settings, line = VENV / "pyvenv.cfg", b"include-system-site-packages = "
    settings.write_bytes(settings.read_bytes().replace(line + b"false", line + b"true"))
    assert "your edits" not in cudalock("install").err
    assert (line + b"true" in settings.read_bytes(), version()) == (True, "2\n")


def test_the_loader_wheel_is_part_of_the_lock(old, cudalock):
    add_by_hand(wheel("cudalock-loader", "1", files={"_cudalock_loader.py": "# The hook."}))
    result = cudalock("install")
    assert (result.code, "k-loader" in result.err, "your edits" in result.err) == (0, False, False)
    assert list(VENV.rglob("*_loader*")) == []


@pytest.mark.parametrize("old", ["ours"], indirect=True)
def test_an_added_package_stays_unless_it_is_in_the_way(old, cudalock):
    add_by_hand(wheel("notebook", "7"))
    add_by_hand(wheel("rival", "3", files={"a/new.py": "another"}))
    result = cudalock("install")
    assert (version("notebook"), version("rival")) == ("7\n", "")
    assert ("notebook==7" in result.err, "the lock lacks: rival==3" in result.err) == (True, True)


@pytest.mark.parametrize("old", ["venv"], indirect=True)
def test_a_project_that_is_its_own_environment(old, cudalock, monkeypatch):
    keep("lib/model.py", ".gitignore")
    assert (cudalock("install").code, is_kept("lib/model.py", ".gitignore")) == (0, True)
    assert cudalock("resolve", "a==1").code == cudalock("install").code == 0
    assert is_kept("lib/model.py", ".gitignore")
    assert cudalock("resolve", "a==2").code == 0
    monkeypatch.chdir(VENV)
    assert cudalock("install", "../pylock.toml", "--prefix=.").code == 2


@pytest.mark.parametrize("old", ["ours"], indirect=True)
@linux
def test_files_follow_site_packages_to_another_python(old, cudalock):
    keep("lib/python3.6/site-packages/a/weights.pt")
    assert cudalock("install").code == 0
    assert (VENV / SITE / "a/weights.pt").is_file()


def test_a_conda_environments_own_scripts_survive(channel, cudalock):
    for number in "12":
        channel.add_project("a", number, files={f"etc/conda/activate.d/a{number}.sh": ""})
    assert cudalock("resolve", "conda:a=1").code == cudalock("install").code == 0
    keep("etc/conda/activate.d/mine.sh", "conda-meta/pinned", ".condarc")
    assert cudalock("resolve", "conda:a=2").code == cudalock("install").code == 0
    assert is_kept("etc/conda/activate.d/mine.sh", "conda-meta/pinned", ".condarc")
    assert sorted(os.listdir(VENV / "etc/conda/activate.d")) == ["a2.sh", "mine.sh"]
    assert not (VENV / "cudalock-saved").exists()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_conda_environments_edits_are_told_by_content(index, channel, cudalock, has_manifest):
    for number in "12":
        channel.add_project("a", number, files={"share/a.txt": number})
        script = {f"b-{number}.dist-info/entry_points.txt": f"[console_scripts]\nb = b:f{number}"}
        index.add("b", number, files=script)
    assert cudalock("resolve", "conda:a=1", "b==1").code == cudalock("install").code == 0
    if not has_manifest:
        (VENV / "cudalock-files.json").unlink()
    (VENV / "share/a.txt").unlink()
    keep("share/a.txt")
    os.utime(VENV / "share/a.txt", (1, 1))
    assert cudalock("resolve", "conda:a=2", "b==2").code == 0
    assert "your edits of share/a.txt are" in cudalock("install").err
    saved = {path.name for path in VENV.glob("cudalock-saved/1/*/*")}
    assert saved == ({"a.txt"} if has_manifest else {"a.txt", "b"})


def test_the_users_conda_variables_stay_and_the_locks_follow_the_lock(channel, cudalock):
    def install(variables):
        Path("environment.yml").write_text(f"dependencies: [python]\nvariables: {variables}\n")
        assert cudalock("resolve").code == cudalock("install").code == 0
        return json.loads((VENV / "conda-meta/state").read_text())

    state = install("{GONE: a, MOVED: a}")
    state["env_vars"]["MINE"] = "own"
    (VENV / "conda-meta/state").write_text(json.dumps(state))
    assert install("{MOVED: b}")["env_vars"] == {"MINE": "own", "MOVED": "b"}
    assert "MINE=own" in (VENV / "bin/activate").read_text()
    assert not (VENV / "cudalock-saved").exists()
    assert install("{MINE: locked}")["env_vars"] == {"MINE": "locked"}
    assert "own" in (VENV / "cudalock-saved/1/conda-meta/state").read_text()


@pytest.mark.parametrize("wanted", ["a", "conda:a"])
@pytest.mark.parametrize(
    "path", ["a", "a/__init__.py", "a-1.0.dist-info", os.path.relpath(f"{BIN}/activate", SITE)]
)
def test_what_was_deleted_is_put_back(index, request, cudalock, wanted, path):
    index.add("a")
    if wanted != "a":
        request.getfixturevalue("channel").add_project("a")
    assert cudalock("resolve", wanted).code == cudalock("install").code == 0
    assert version() == "1.0\n"
    assert not cudalock("install", "--json").json["changed"]
    gone = VENV / SITE / path
    (shutil.rmtree if gone.is_dir() else os.unlink)(gone)
    assert cudalock("install", "--json").json["changed"]
    assert (gone.exists(), version()) == (True, "1.0\n")


@pytest.mark.parametrize(
    "text",
    [
        '[project]\nname = "mine"\n',
        "torch\n",
        "format = 3\n",
        (FIXTURES / "pylock.v1.toml").read_text(),
    ],
    ids=["pyproject", "requirements", "later host file", "lock"],
)
def test_host_writes_over_no_other_kind_of_file(cudalock, text):
    Path("other.toml").write_text(text)
    assert (cudalock("host", "-o", "other.toml").code, Path("other.toml").read_text()) == (2, text)


@pytest.mark.parametrize("name", ["host-v1.toml", "host-v2.toml"])
def test_host_replaces_a_host_file(cudalock, name):
    shutil.copy(FIXTURES / name, "host.toml")
    assert cudalock("host", "--driver=470.82.01", "-o", "host.toml").code == 0
    assert "470.82.01" in Path("host.toml").read_text()


def test_resolve_writes_over_no_other_kind_of_file(index, cudalock):
    index.add("a")
    Path("notes.toml").write_text('[project]\nname = "mine"\n')
    Path("pylock.toml").symlink_to("notes.toml")
    assert cudalock("resolve", "a", "--fresh").code == 2
    assert Path("notes.toml").read_text() == '[project]\nname = "mine"\n'
