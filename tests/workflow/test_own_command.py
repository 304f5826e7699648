"""`sync --test`, on a loopback index."""

import os
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from cudalock import api
from cudalock.host.system import bare_host
from cudalock.lock.earlier import locked_versions
from cudalock.lock.lockfile import read_lock
from support.packages import wheel
from support.projects import add, imports, write_files
from support.systems import linux
from support.waiting import eventually, run_out_of_time_when
from workflow.test_day import commit, publish

TEST = "--test=echo x>> ../runs&& python train.py"
PYENV = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
CHECK = "import base\nassert base.f() == 1\n"


def runs():
    count = Path("../runs").read_text().count("x")
    Path("../runs").unlink()
    return count


def locked():
    lock = tomllib.loads(Path("pylock.toml").read_text())
    return {each["name"]: each["version"] for each in lock["packages"]}


def has_ended(pid):
    try:
        return Path("/proc", pid.read_text().strip(), "stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def returning(value):
    return f"def f():\n    return {value}\n"


@pytest.fixture
def project(index):
    """`base.f` changes its result in base 4, and the index has no dates."""
    for version in range(1, 6):
        add(index, "base", str(version), returning(1 + (version > 3)))
        add(index, "other", str(version))
    write_files({"requirements.txt": "base\nother\n", "train.py": "import other\n" + CHECK})


def test_a_change_two_releases_back_is_found_and_nothing_else_moves(cudalock, project):
    result = cudalock("sync", TEST)
    assert result.pins == {"base": "3", "other": "5"}
    assert result.err.startswith("note: the test may run several times, and at most 24")
    assert "base 3: with 4 it fails at train.py:3\n    AssertionError\n" in result.out
    assert result.out.endswith("no GPU was asked for; the test passes\n")
    assert imports("import train")
    runs()

    assert "python train.py" not in Path("pylock.toml").read_text()
    assert cudalock("sync").out.startswith("Nothing to do")
    assert cudalock("sync", "--upgrade").pins["base"] == "3"
    assert not Path("../runs").exists()
    assert cudalock("sync", TEST).out.endswith("Passed: the test passes\n")
    assert runs() == 1


def test_an_upgrade_lets_go_once_the_code_is_mended(cudalock, project):
    assert cudalock("sync", TEST).pins["base"] == "3"
    write_files({"train.py": "import base\nassert base.f() == 2\n"})
    assert cudalock("sync", "--upgrade", TEST).pins["base"] == "5"
    assert "observed" not in Path("pylock.toml").read_text()


@pytest.mark.parametrize(
    ("code", "most", "says"),
    [
        ("import base\nassert base.f() == 7", 3, "it fails the same way with older releases"),
        ("import base\nbase.typo", 3, "no releases that were tried mend it"),
        ("import sys\nsys.exit(5)", 3, "exited with status 5"),
        ("open('data.csv')", 1, "cannot use a file"),
        ("raise MemoryError", 1, "ran out of memory"),
        pytest.param("import os\nos.kill(os.getpid(), 9)", 1, "ran out of memory", marks=linux),
        pytest.param("import ctypes\nctypes.CDLL('libnone.so.1')", 1, "host lacks", marks=linux),
    ],
)
def test_what_no_version_explains_moves_nothing(cudalock, project, code, most, says):
    write_files({"work.py": f"def main():\n    exec({code!r})"})
    write_files({"train.py": "import base, other, work\nwork.main()"})
    result = cudalock("sync", TEST)
    assert (result.code, locked()) == (1, {"base": "5", "other": "5"})
    assert says in " ".join(result.err.split())
    assert runs() <= most
    assert "Passed" not in result.out
    assert imports("import base; assert base.f() == 2")


@pytest.mark.parametrize("fails", ["n == 1", "n % 2", "n % 3 == 1"])
def test_a_command_that_fails_only_sometimes_is_no_evidence(cudalock, project, fails):
    write_files(
        {"train.py": f"import base\nn = open('../runs').read().count('x')\nassert not {fails}"}
    )
    result = cudalock("sync", TEST, "--json")
    assert (result.code, result.json["compatible"], result.json["causes"]) == (4, None, [])
    assert "both passed and failed" in result.json["error"]
    assert locked() == {"base": "5", "other": "5"}


@pytest.mark.parametrize(
    ("places", "error", "repeats"),
    [(1, "ValueError", 2), (3, "ValueError", 0), (1, "ValueError('this was removed')", 0)],
)
def test_a_failure_is_run_again_only_while_it_may_be_chance(
    cudalock, project, places, error, repeats
):
    check = f"import base, traceback\ndef check():\n    if base.f() != 1:\n        raise {error}\n"
    thrice = "for _ in range(3):\n try: check()\n except ValueError: traceback.print_exc()\n"
    write_files({"train.py": check + thrice * places + "raise SystemExit(base.f() != 1)"})
    result = cudalock("sync", TEST)
    assert result.pins == {"base": "3", "other": "5"}
    assert result.err.count("the failing releases again: V") == repeats


def test_a_break_between_series_takes_no_run_inside_one(index, cudalock):
    for version in ("1.0", "2.0", "2.0.1", "2.0.2", "2.0.3", "3.0"):
        publish(index, f"base {version}", f"202{version[0]}-01-01", returning(int(version < "3")))
    commit("2021-06-01", {"requirements.txt": "base", "train.py": CHECK + "x = 1\n" * 30})
    result = cudalock("sync", "--as-of=today", "--python=3.11", TEST)
    assert result.pins == {"base": "2.0.3"}
    assert "base 2.0.1" not in result.err
    assert "base 2.0.2" not in result.err


def test_the_package_that_the_project_uses_most_is_suspected_first(index, cudalock):
    for name in ("joblib", "pandas", "scipy", "tqdm"):
        for version in (1, 2):
            publish(index, f"{name} {version}", f"202{version}-01-01", f"a = b = c = {version}")
    code = "import joblib, pandas, scipy, tqdm\nfound = scipy.a, scipy.b, scipy.c\n"
    code += "x = 1\n" * 30 + "assert found[0] == 1"
    commit("2021-06-01", {"requirements.txt": "joblib\npandas\nscipy\ntqdm", "train.py": code})
    result = cudalock("sync", "--as-of=today", "--python=3.11", TEST)
    assert "test run 5, with scipy 1: passed" in result.err
    assert runs() == 5


def test_a_removed_name_is_found_by_reading(index, cudalock):
    for version in range(1, 12):
        add(index, "base", f"1.{version}", "old = 1" * (version < 4))
    add(index, "app", "1", "import base\ndef work():\n    base.old\n", requires=["base"])
    write_files({"requirements.txt": "app\n", "train.py": "import app\napp.work()"})
    result = cudalock("sync", TEST, "--json")
    assert (result.pins, runs()) == ({"app": "1", "base": "1.3"}, 2)
    assert result.json["test"]["held"] == [
        {
            "package": "base",
            "version": "1.3",
            "breaks": "1.4",
            "only_read": True,
            "place": "app/__init__.py:3",
            "own_place": "train.py:2",
            "error": "AttributeError: module 'base' has no attribute 'old'",
        }
    ]
    assert result.json["validation"]["stages"][-1]["name"] == "test"
    Path("pylock.toml").unlink()
    shutil.rmtree(".venv")
    assert "base 1.3: with 1.4 (read, not run) it fails" in cudalock("sync", TEST).out


@pytest.mark.parametrize("use", ["Table().append()", "Table(verbose=True)"])
def test_so_is_a_removed_method_or_keyword(index, cudalock, use):
    old = "class Table:\n    def __init__(self, verbose=False): ...\n    def append(self): ...\n"
    for minor in range(1, 12):
        add(
            index,
            "base",
            f"1.{minor}",
            old if minor < 4 else "class Table:\n    def __init__(self): ...",
        )
    code = f"import base\ndef work():\n    base.{use}\nwork()"
    write_files({"requirements.txt": "base\n", "train.py": code})
    assert (cudalock("sync", TEST).pins, runs()) == ({"base": "1.3"}, 3)


def test_a_pin_that_stands_in_the_way_is_named(index, cudalock):
    for version in (1, 2):
        add(index, "base", str(version), "old = 1" * (version < 2))
    code = "import base\ndef f():\n    base.old\nf()"
    write_files({"requirements.txt": "base==2\n", "train.py": code})
    result = cudalock("sync", TEST)
    assert (result.code, runs()) == (1, 1)
    assert "hint: base 1 has what is missed, but a requirement" in result.err


def test_a_module_that_only_a_function_imports_is_added(index, cudalock, project):
    index.add("pyyaml", "6.0", files={"yaml/__init__.py": ""}, own_module=False)
    write_files({"train.py": "def f():\n    import yaml\nf()"})
    assert cudalock("sync", TEST).pins == {"base": "5", "other": "5", "pyyaml": "6.0"}
    assert runs() == 2


@pytest.mark.parametrize(("name", "is_added"), [("PyYAML", True), ("strangers", False)])
def test_so_is_a_well_known_package_that_the_error_asks_for(
    index, cudalock, project, name, is_added
):
    index.add(name.lower(), "6.0", files={"yaml/__init__.py": ""}, own_module=False)
    code = f"import importlib.util as u\nassert u.find_spec('yaml'), 'Run `pip install {name}`.'"
    write_files({"train.py": code})
    assert (cudalock("sync", TEST).code == 0, name.lower() in locked()) == (is_added, is_added)


def test_a_package_with_a_stray_top_module_is_still_a_suspect(index, cudalock, project):
    for version in range(1, 6):
        files = {"kit/__init__.py": returning(1 + (version > 3)), "kitlab.py": ""}
        index.add("kit", str(version), files=files)
    write_files({"requirements.txt": "kit\nother", "train.py": CHECK.replace("base", "kit")})
    result = cudalock("sync", TEST)
    assert "kit 3: with 4 it fails" in result.out


def test_a_release_that_the_error_names_is_tried_first(index, cudalock):
    for minor in range(12):
        code = f"def f():\n    assert {minor} < 10, 'it was removed in 1.10'\n    return 1"
        publish(index, f"base 1.{minor}", f"{2020 + (minor > 0) * 3}-01-{minor + 1:02}", code)
    commit("2021-06-01", {"requirements.txt": "base", "train.py": CHECK + "x = 1\n" * 30})
    result = cudalock("sync", "--as-of=today", "--python=3.11", TEST)
    assert (result.pins, runs()) == ({"base": "1.9"}, 4)


@linux
def test_an_older_set_may_have_another_cuda(index, cudalock):
    for version, year, majors in ("0.5", 2023, [12]), ("0.8", 2025, [12, 13]):
        extras, day = [f"cuda{major}" for major in majors], f"{year}-01-01T00:00:00Z"
        requires = [f"jax-{extra}-plugin=={version}; extra == '{extra}'" for extra in extras]
        files = {"jax/__init__.py": returning(int(year == 2023))}
        index.publish(wheel("jax", version, requires, extras=extras, files=files), uploaded=day)
        for extra in extras:
            index.publish(wheel(f"jax-{extra}-plugin", version), uploaded=day)
    write_files({"requirements.txt": "jax", "train.py": CHECK.replace("base", "jax")})
    cudalock("sync", "--driver=580.95.05", "--gpu=A100", "--python=3.11", TEST)
    assert locked() == {"jax": "0.5", "jax-cuda12-plugin": "0.5"}


@pytest.fixture
def ten(index):
    """A project of 2021, whose ten packages have all moved since. `p6` 2.1 breaks it."""
    names = [f"p{n}" for n in range(10)]
    for name in names:
        for version, year in ("1.0", 2020), ("2.0", 2022), ("2.1", 2023), ("2.2", 2024):
            publish(index, f"{name} {version}", f"{year}-01-01", f"bad = {version > '2.0'}")
    code = f"import {', '.join(names)}\nfound = p6.bad\nassert not found\n" + "x = 1\n" * 30
    commit("2021-01-01", {"requirements.txt": "\n".join(names), "train.py": code})
    return dict.fromkeys(names, "2.2") | {"p6": "2.0"}


def test_ten_moved_packages_are_halved(cudalock, ten):
    result = cudalock("sync", "--as-of=today", "--python=3.11", TEST)
    assert result.pins == ten
    assert runs() < 10, result.err


def test_an_upgrade_goes_as_far_as_the_test_allows(cudalock, ten):
    assert set(cudalock("sync", "--python=3.11").pins.values()) == {"1.0"}
    result = cudalock("sync", "--upgrade", TEST)
    assert result.pins == ten
    assert "Held for the test\n  p6 2.0: with 2.1 it fails at train.py:3" in result.out
    assert cudalock("sync").out.startswith("Nothing to do")


def test_an_upgrade_that_cannot_be_judged_changes_nothing(cudalock, ten):
    cudalock("sync", "--python=3.11")
    before = Path("pylock.toml").read_bytes()
    write_files({"train.py": "assert False"})
    result = cudalock("sync", "--upgrade", TEST)
    assert (result.code, Path("pylock.toml").read_bytes()) == (1, before)
    assert "nothing was changed" in result.err
    assert runs() <= 3
    assert imports("import p6; assert not p6.bad")


def test_the_package_on_the_stack_is_tried_first_and_two_faults_are_both_found(index, cudalock):
    for name in ("a", "b", "c", "d", "e", "f"):
        for minor in range(4):
            is_bad = (name, minor > 1) in (("e", True), ("b", True))
            code = f"def work():\n    {'len(1)' if is_bad else 'pass'}\n"
            publish(index, f"{name} 1.{minor}", f"{2020 + minor}-01-01", code)
    code = "import a, b, c, d, e, f\ndef work():\n    e.work()\n    b.work()\n"
    publish(index, "app 1; a; b; c; d; e; f", "2020-06-01", code)
    write_files({"requirements.txt": "app\n", "train.py": "import app\napp.work()"})
    result = cudalock("sync", "--as-of=today", TEST)
    assert result.pins == dict.fromkeys("acdf", "1.3") | {"app": "1", "b": "1.1", "e": "1.1"}
    assert "test run 3, with e 1.0" in result.err
    assert runs() <= 9, result.err


def test_two_packages_that_only_mend_it_together(index, cudalock):
    for name in "abc":
        for version in (1, 2):
            add(index, name, str(version), f"n = {version}")
    code = "import a, b, c\nn = a.n + c.n\nassert n == 2"
    write_files({"requirements.txt": "a\nb\nc\n", "train.py": code})
    assert cudalock("sync", TEST).pins == {"a": "1", "b": "2", "c": "1"}


def test_a_fault_that_a_later_release_mends_moves_it_forward_no_further(index, cudalock):
    for version in range(1, 6):
        publish(index, f"base {version}", f"{2019 + version}-01-01", returning(int(version > 2)))
    commit("2020-06-01", {"requirements.txt": "base", "train.py": CHECK + "x = 1\n" * 30})
    assert cudalock("sync", "--python=3.11", TEST).pins["base"] == "3"


@pytest.fixture
def pythons(monkeypatch):
    if sys.version_info[:2] != (3, 11) or not all(
        any(PYENV.glob(f"versions/3.{n}.*")) for n in (8, 9, 10)
    ):
        pytest.skip("it needs to run on Python 3.11, with 3.8 to 3.10 in pyenv")
    monkeypatch.setenv("PYENV_ROOT", str(PYENV))


def python():
    return read_lock(Path("pylock.toml")).python.series


def test_the_python_moves_last_and_no_further_than_it_must(index, cudalock, pythons):
    publish(index, "base 1", "2020-01-01")
    publish(index, "base 2", "2024-01-01")
    code = "import base, collections\ndef f():\n    collections.Mapping\nf()\n" + "x = 1\n" * 30
    commit("2021-01-01", {"requirements.txt": "base", "train.py": code})
    result = cudalock("sync", "--as-of=today", TEST)
    assert (result.pins, python()) == ({"base": "2"}, "3.9")
    assert "Python 3.9: with 3.10 it fails at train.py:3" in result.out
    assert cudalock("sync").out.startswith("Nothing to do")

    assert (cudalock("sync", "--upgrade", TEST).code, python()) == (0, "3.9")
    write_files({"train.py": "import base"})
    assert (cudalock("sync", "--upgrade", TEST).code, python()) == (0, "3.11")
    assert cudalock("sync").out.startswith("Nothing to do")


def test_what_had_to_be_added_goes_along_to_another_python(index, cudalock, pythons):
    publish(index, "base 1", "2020-01-01")
    files = {"yaml/__init__.py": ""}
    index.publish(wheel("pyyaml", files=files, own_module=False), uploaded="2020-01-01T00:00:00Z")
    code = "import base, collections\ndef f():\n    import yaml\n    collections.Mapping\nf()\n"
    commit("2021-01-01", {"requirements.txt": "base", "train.py": code + "x = 1\n" * 30})
    result = cudalock("sync", "--as-of=today", TEST)
    assert (sorted(result.pins), python()) == (["base", "pyyaml"], "3.9")
    assert cudalock("sync").out.startswith("Nothing to do")


def test_a_python_that_was_named_stays(index, cudalock, pythons):
    publish(index, "base 1", "2020-01-01")
    code = "import base, collections\ndef f():\n    collections.Mapping\nf()\n" + "x = 1\n" * 30
    commit("2021-01-01", {"requirements.txt": "base", "train.py": code})
    result = cudalock("sync", "--python=3.11", TEST)
    assert (result.code, python()) == (1, "3.11")
    assert "try an older --python" in " ".join(result.err.split())


@linux
def test_a_kill_during_the_search_loses_nothing(cudalock, ten):
    cudalock("sync", "--python=3.11")
    before = Path("pylock.toml").read_bytes()
    test = "--test=echo >> ../runs; [ $(wc -l < ../runs) -lt 5 ] || kill -9 $PPID; python train.py"
    done = subprocess.run(
        [sys.executable, "-m", "cudalock", "sync", "--upgrade", test], check=False
    )
    assert (done.returncode, Path("pylock.toml").read_bytes()) == (-signal.SIGKILL, before)
    assert imports("import train")
    assert cudalock("sync", "--upgrade", TEST).pins == ten
    assert not list(Path().glob(".*cudalock-*"))


@linux
def test_the_time_limit_ends_all_that_it_started(cudalock, project, monkeypatch):
    pid = Path("../pid")
    run_out_of_time_when(monkeypatch, lambda: pid.exists() and pid.read_text())
    result = cudalock("sync", "--test=sleep 600 & echo $! > ../pid; wait")
    assert (result.code, locked()["base"]) == (4, "5")
    assert "ran out of time" in result.err
    assert eventually(lambda: has_ended(pid))


@linux
def test_so_does_the_end_of_cudalock(project):
    # SIGTERM is bit 14 of the signals that a process catches.
    caught = "0x$(sed -n 's/^SigCgt:\\s*//p' /proc/$PPID/status) & 0x4000"
    until_caught = f"until [ $(({caught})) != 0 ]; do sleep 0.02; done"
    test = f"--test=sleep 600 & echo $! > ../pid; {until_caught}; kill $PPID; wait"
    done = subprocess.run([sys.executable, "-m", "cudalock", "sync", test], check=False)
    assert done.returncode == -signal.SIGTERM and eventually(lambda: has_ended(Path("../pid")))


def test_a_conda_package_goes_back_only_as_far_as_it_must(channel, cudalock):
    for name in ("base", "other"):
        for step, version in enumerate(("1.0", "1.1", "1.2", "2.0", "2.1")):
            own = {f"{name}/__init__.py": returning(version[0])}
            channel.add_project(name, version, own=own, timestamp=(171 + step) * 10**10)
    needs = "channels: [conda-forge]\ndependencies: [base, other]\n"
    commit("2024-06-01", {"environment.yml": needs, "train.py": CHECK + "import other\n" * 30})
    found = cudalock("sync", "--as-of=today", TEST)
    assert (found.conda["base"], found.conda["other"]) == ("1.2 0", "2.1 0")
    assert "conda:base 1.2: with 2.0 it fails at train.py:2" in found.out
    assert cudalock("sync", "--upgrade").conda["base"] == "1.2 0"


def test_a_repair_reaches_the_other_targets(cudalock, project):
    targets = (
        "[tool.cudalock.targets.here]\n[tool.cudalock.targets.mac]\nplatform = 'macos-arm64'\n"
    )
    write_files(
        {"pyproject.toml": targets.replace("]\n[", f"]\nplatform = {bare_host().platform!r}\n[")}
    )
    assert cudalock("sync", TEST).code == 0
    assert locked_versions(read_lock(Path("pylock.mac.toml"))) == {"base": "3", "other": "5"}


def test_locked_runs_it_once(cudalock, project):
    cudalock("sync")
    result = cudalock("sync", "--locked", TEST)
    assert (result.code, runs(), locked()["base"]) == (1, 1, "5")
    assert "AssertionError" in result.out


@pytest.mark.parametrize("command", ["", ".venv/bin/python x.py", "uv run pytest"])
def test_a_command_that_would_test_another_environment_is_refused(cudalock, project, command):
    result = cudalock("sync", f"--test={command}")
    assert (result.code, Path("pylock.toml").exists()) == (2, False)


@linux
@pytest.mark.parametrize("path", ["/usr/bin:/bin", f"{Path(sys.executable).parent}:/usr/bin:/bin"])
@pytest.mark.parametrize("command", ["pytest -q", "cd . && A=1 pytest", "python -m pytest"])
def test_its_tool_is_added_and_never_taken_from_elsewhere(
    index, cudalock, project, command, path, monkeypatch
):
    monkeypatch.setenv("PATH", path)
    files = {
        "pytest/__init__.py": "def main():\n    open('../runs', 'a').write('x')",
        "pytest/__main__.py": "import pytest\npytest.main()",
        "pytest-8.0.dist-info/entry_points.txt": "[console_scripts]\npytest = pytest:main",
    }
    index.add("pytest", "8.0", files=files)
    assert (cudalock("sync", f"--test={command}").pins["pytest"], runs()) == ("8.0", 1)


def test_an_unknown_program_is_not_installed_by_its_name(index, cudalock, project):
    add(index, "trainn", "1")
    result = cudalock("sync", "--test=trainn")
    assert (result.code, "trainn" in locked()) == (1, False)
    assert "the test did not start" in result.err


@linux
def test_a_script_that_uses_the_real_environment_proves_no_upgrade(cudalock, ten):
    cudalock("sync", "--python=3.11")
    write_files({"check.sh": ".venv/bin/python train.py"})
    result = cudalock("sync", "--upgrade", "--test=sh check.sh")
    assert (result.code, locked()["p6"]) == (2, "1.0")


def test_no_file_starts_it(cudalock, project):
    write_files({"pyproject.toml": "[tool.cudalock]\ntest = 'touch ../runs'\n"})
    assert (cudalock("sync").code, Path("../runs").exists()) == (2, False)


def test_a_secret_in_its_error_stays_out_of_the_lock(cudalock, project):
    write_files({"train.py": "import base\nassert base.f() == 1, 'hunter2'"})
    found = api.sync(test="python train.py --token hunter2")
    assert found.repairs == (
        "base 5 -> 3: base 4 fails the test at train.py:2 with AssertionError",
    )
    assert found.report.stages[-1].name == "test"
    assert "hunter2" not in Path("pylock.toml").read_text()
