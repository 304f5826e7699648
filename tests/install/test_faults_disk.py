"""Killed and interrupted runs, full disks and damaged caches."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.files import scratch_folder
from cudalock.install.prefix import layout
from cudalock.net import cache
from support.crashes import child_runs
from support.faulty import BULK, faulty, publish
from support.native import FIXTURES
from support.projects import commit, write_project
from support.systems import linux
from support.waiting import PATIENCE

__all__ = ["faulty"]

LOCK = Path("pylock.toml")
INSTALL = ["install", "--ignore-host"]
CUDALOCK = [sys.executable, "-m", "cudalock"]
EXIT_CODES = {"kill": -9, "interrupt": 130, "full": 4}


@pytest.fixture(scope="module")
def child():
    with child_runs() as run:
        yield run


def files_in(folder):
    """Those that are the same each time that it is installed."""
    varying = ("RECORD", "uv_cache.json")
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())
    return {
        path: b"" if path.name in varying or "conda-meta" in path.parts else path.read_bytes()
        for path in paths
        if path.suffix != ".pyc"
    }


@pytest.fixture
def upgrade(faulty, cudalock, monkeypatch, tmp_path):
    """Install an old lock and return the request for a new one, and a way back to this state."""

    def prepare(kind):
        request = publish(kind, faulty, monkeypatch)
        assert cudalock("resolve", "a==1").code == cudalock(*INSTALL).code == 0
        shutil.copytree(".venv", tmp_path / "old", symlinks=True)

        def restore():
            for folder in (".venv", "carried", tmp_path / "cache"):
                shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(tmp_path / "old", ".venv", symlinks=True)

        return ["resolve", *request, "--upgrade"], restore

    return prepare


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_resolve_fails_at_each_step(upgrade, child, cudalock, fault):
    resolve, restore = upgrade("sdist without a hash")
    old = LOCK.read_bytes()
    assert cudalock(*resolve).code == 0
    new = LOCK.read_bytes()
    for step in itertools.count(1):
        restore()
        LOCK.write_bytes(old)
        code, reached = child(resolve, fault, step)
        if not reached:
            break
        assert code == EXIT_CODES[fault] or (code, LOCK.read_bytes()) == (0, new), step
        assert LOCK.read_bytes() in (old, new), step
        assert (cudalock(*resolve).code, LOCK.read_bytes()) == (0, new), step
    assert (code, step > 6) == (0, True)


@pytest.mark.parametrize(
    ("kind", "fault"), [("archive", "kill"), ("conda", "full"), ("json", "interrupt")]
)
def test_install_fails_at_each_step(upgrade, child, cudalock, kind, fault):
    resolve, restore = upgrade(kind)
    old = files_in(".venv")
    assert cudalock(*resolve).code == cudalock(*INSTALL).code == 0
    new = files_in(".venv")
    for step in itertools.count(1):
        restore()
        code, reached = child(INSTALL, fault, step)
        if not reached:
            break
        assert code == EXIT_CODES[fault] or (code, files_in(".venv")) == (0, new), step
        assert files_in(".venv") in (old, new), step
        assert (cudalock(*INSTALL).code, files_in(".venv")) == (0, new), step
    assert (code, step > 4) == (0, True)


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("json", "resolve"),
        ("no ranges", "resolve"),
        ("json", "install"),
        ("nuget", "install"),
        ("conda", "install"),
        ("json", "download"),
    ],
)
def test_files_that_cannot_grow(upgrade, child, cudalock, kind, command):
    """Unlike an injected error, this reaches uv and rattler, and writes that are half done."""
    resolve, restore = upgrade(kind)
    arguments = {"resolve": resolve, "install": INSTALL}.get(command)
    arguments = arguments or ["install", "--download=carried"]
    if command != "resolve":
        assert cudalock(*resolve).code == 0
    restore()
    before = files_in(".")
    limit = 400 if command == "resolve" or kind == "conda" else 10_000
    assert child(arguments, limit) == (4, False)
    after = files_in(".")
    after.pop(Path("carried/b-1.0-py3-none-any.whl"), None)  # It is small enough to arrive whole.
    assert after == before
    assert cudalock(*arguments).code == 0


def start(*arguments):
    """In a process group of its own, which takes Ctrl-C even if this one ignores it."""
    code = "import signal, runpy; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{code}; runpy.run_module('cudalock')", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.parametrize(
    ("kind", "ending", "command"),
    [
        ("json", "/simple/b/", "resolve"),
        ("json", "/simple/b/", "resolve -r README.md"),
        ("conda", "repodata.json", "resolve"),
        ("conda", "tool-2-0.conda", "install"),
    ],
)
@linux
def test_ctrl_c_does_not_wait_for_a_stalled_server(
    faulty, cudalock, monkeypatch, kind, ending, command
):
    request = publish(kind, faulty, monkeypatch)
    if command == "install":
        assert cudalock("resolve", *request).code == 0
    Path("README.md").write_text("pip install b")  # Its names are looked up in threads.
    before = os.listdir()
    monkeypatch.setenv("PIP_TIMEOUT", "3600")
    faulty.fail(ending, "stall")
    with start(
        *(INSTALL if command == "install" else ["resolve", *request, *command.split()[1:]])
    ) as process:
        try:
            assert faulty.stalled.wait(PATIENCE)
            # Python misses a signal that comes just as it starts to wait.
            assert kind == "conda" or any(line.startswith("waiting") for line in process.stderr)
            os.killpg(process.pid, signal.SIGINT)
            errors = process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()
    assert (process.returncode, errors.splitlines()[-1]) == (130, "interrupted")
    assert os.listdir() == before


def test_a_killed_download_leaves_nothing_after_the_next(faulty, cudalock, monkeypatch, tmp_path):
    assert cudalock("resolve", *publish("json", faulty, monkeypatch)).code == 0
    faulty.fail("a-2-py3-none-any.whl", "stall", times=1)
    with start("install", "--download=carried") as process:
        assert faulty.stalled.wait(PATIENCE)
        process.kill()
    assert cudalock("install", "--download=carried").code == 0
    assert sorted(os.listdir("carried")) == ["a-2-py3-none-any.whl", "b-1.0-py3-none-any.whl"]
    assert [p for p in (tmp_path / "cache").rglob("partial-*") if p.suffix != ".lock"] == []


@linux
def test_the_next_validate_clears_a_killed_ones_environment(faulty, cudalock, tmp_path):
    faulty.add("a")
    assert cudalock("resolve", "a").code == 0
    faulty.fail(".whl", "stall", times=1)
    with start("validate") as process:
        try:
            assert faulty.stalled.wait(PATIENCE)
            (running,) = (tmp_path / "cache/scratch").glob("*/pyvenv.cfg")
            with scratch_folder("another-"):
                assert running.exists()
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert running.exists()
    assert cudalock("validate").code == 0
    assert os.listdir(tmp_path / "cache/scratch") == []


@linux
def test_a_uv_that_outlives_its_run_cannot_write_to_the_next(faulty, cudalock, monkeypatch):
    faulty.add("first")
    faulty.add("second")
    assert cudalock("resolve", "first").code == 0
    faulty.fail(".whl", "stall", times=1)
    with start(*INSTALL) as process:
        try:
            assert faulty.stalled.wait(PATIENCE)
            process.kill()
            (abandoned,) = filter(Path.is_dir, Path().glob("..venv.*"))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    swap_in = layout.swap_in

    def write_then_swap(path):
        (abandoned / "lib").mkdir(parents=True, exist_ok=True)
        (abandoned / "lib/stray.py").touch()
        swap_in(path)

    monkeypatch.setattr(layout, "swap_in", write_then_swap)
    assert cudalock("resolve", "second").code == cudalock(*INSTALL).code == 0
    assert not Path(".venv/lib/stray.py").exists()
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


def test_an_old_environment_that_was_not_yet_deleted(upgrade, cudalock):
    upgrade("json")
    shutil.copytree(".venv", layout.staging_path(Path(".venv")), symlinks=True)
    assert "Nothing to do" in cudalock(*INSTALL).out
    assert sorted(os.listdir()) == [".venv", "pylock.toml"]


def test_an_old_environment_that_is_half_deleted_is_not_put_back(upgrade, cudalock, monkeypatch):
    resolve, _ = upgrade("json")
    assert cudalock(*resolve).code == 0
    monkeypatch.setattr(layout, "_exchange", lambda *_: False)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        assert cudalock(*INSTALL).code == 0
    shutil.rmtree(".venv")
    layout.tidy(Path(".venv"))
    assert os.listdir() == ["pylock.toml"]


@pytest.mark.parametrize(
    "files",
    [
        ["bin/backup.sh", "lib/notes"],
        pytest.param(["pyvenv.cfg", "scripts/train.py"], marks=linux),
        ["pyvenv.cfg/notes"],
        ["cudalock.json", "bin/backup.sh"],
        ["conda-meta/history", "cudalock.json"],
    ],
    ids=" ".join,
)
def test_a_folder_that_only_looks_like_an_environment(cudalock, files):
    shutil.copy(FIXTURES / "pylock.v1.toml", LOCK)
    for name in files:
        Path("mine", name).parent.mkdir(parents=True, exist_ok=True)
        Path("mine", name).write_text("[" * 100_000)
    before = files_in(".")
    assert (cudalock(*INSTALL, "--prefix=mine", "--offline").code, files_in(".")) == (2, before)


@pytest.mark.parametrize("flags", [["export", "--format=requirements"], ["host", "--json"]])
@linux
def test_output_to_a_full_disk(flags):
    shutil.copy(FIXTURES / "pylock.v1.toml", LOCK)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*CUDALOCK, *flags], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (4, False)


def damage(folder, how):
    """Replace each file, since an environment may have a link to it."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    assert paths
    for path in paths:
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(data[: len(data) // 2] if how == "cut" else data.swapcase())


@pytest.mark.parametrize(
    ("kind", "part", "how"),
    [
        ("sdist without a hash", cache._LAYOUT, "cut"),
        ("nuget", cache._LAYOUT, "changed"),
        ("julia", "downloads", "changed"),
        ("conda", cache._LAYOUT, "changed"),
        ("conda", "repodata", "cut"),
        ("conda", "repodata", "changed"),
    ],
)
def test_a_damaged_cache_gives_the_same_lock(
    faulty, cudalock, monkeypatch, tmp_path, kind, part, how
):
    request = publish(kind, faulty, monkeypatch)
    assert cudalock("resolve", *request).code == 0
    expected = LOCK.read_bytes()
    LOCK.unlink()
    damage(tmp_path / "cache" / part, how)
    assert cudalock("resolve", *request, "--offline").code == 4
    assert (cudalock("resolve", *request).code, LOCK.read_bytes()) == (0, expected)


@pytest.mark.parametrize(
    "change", [lambda text: text[:50], lambda text: text.replace("-2-", "-9-")]
)
def test_damaged_repodata_whose_size_and_time_are_as_they_were(
    faulty, cudalock, monkeypatch, tmp_path, change
):
    request = publish("conda", faulty, monkeypatch)
    assert cudalock("resolve", *request).code == 0
    expected = LOCK.read_bytes()
    (path,) = (p for p in (tmp_path / "cache/repodata").glob("*.json") if "tool" in p.read_text())
    status = path.stat()
    path.write_text(change(path.read_text()).ljust(status.st_size, "\0"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (cudalock("resolve", *request, "--upgrade").code, LOCK.read_bytes()) == (0, expected)


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("archive", "downloads"),
        ("conda", "downloads"),
        ("conda", "conda"),
        ("conda", "conda/**/share"),
        ("json", "uv/wheels-*"),
        ("json", "uv/archive-*/*/a"),
    ],
)
def test_a_damaged_cache_gives_the_same_environment(
    faulty, cudalock, monkeypatch, tmp_path, kind, pattern
):
    assert cudalock("resolve", *publish(kind, faulty, monkeypatch)).code == 0
    assert cudalock(*INSTALL).code == 0
    expected = files_in(".venv")
    shutil.rmtree(".venv")
    damage(next((tmp_path / "cache").glob(pattern)), "changed")
    result = cudalock(*INSTALL)
    assert result.code == 0, result.err
    assert files_in(".venv") == expected


@pytest.mark.parametrize("part", ["", "objects", "refs", "a blob", "a lock"])
def test_a_damaged_git_mirror_is_fetched_again(cudalock, tmp_path, part):
    source = tmp_path / "source"
    write_project(source, "tool", [], code=BULK[:100].hex())
    commit(source)
    assert cudalock("resolve", f"git+{source.as_uri()}").code == 0
    (mirror,) = filter(Path.is_dir, (tmp_path / "cache/git").iterdir())
    if part == "a lock":
        (mirror / "refs/heads/main.lock").touch()
    elif part == "a blob":
        blob = subprocess.check_output(["git", "hash-object", source / "tool.py"], text=True)
        damage(mirror / "objects" / blob[:2], "cut")
    else:
        damage(mirror / part, "cut")
    (source / "more").touch()
    newest = commit(source)
    result = cudalock("resolve", f"git+{source.as_uri()}", "--upgrade")
    assert (result.code, newest in LOCK.read_text()) == (0, True), result.err
