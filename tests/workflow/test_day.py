"""A quiet project is locked as of its own day, on a loopback index."""

import os
import subprocess
import sysconfig
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from cudalock.sources.uv import Uv
from support.packages import wheel
from support.projects import imports, write_files, write_project
from support.systems import WHEEL_PLATFORM

A100 = ("--driver=580.65.06", "--gpu=A100")
CODE = "import base\n" + "x = 1\n" * 30
RECENTLY = (datetime.now(UTC) - timedelta(days=30)).date().isoformat()


def publish(index, text, day, code="", **options):
    head, *requires = text.split("; ")
    name, version = head.split()
    files = {f"{name}/__init__.py": code}
    index.publish(
        wheel(name, version, requires, files=files, **options), uploaded=f"{day}T12:00:00Z"
    )


def commit(day, files, author="Ada"):
    write_files(files)
    variables = os.environ | {"GIT_AUTHOR_DATE": f"{day}T18:00:00Z"}
    git = ["git", "-c", f"user.name={author}", "-c", "user.email=a@example.invalid"]
    for command in ["init"], ["add", "--", *files], ["commit", "--message=change"]:
        subprocess.run([*git, *command], env=variables, check=True, capture_output=True)


def lock():
    return tomllib.loads(Path("pylock.toml").read_text())


@pytest.fixture(autouse=True)
def base(index):
    """One release at the start of each year. The third drops `old`, and the fourth brings `new`."""
    for version in range(1, 6):
        code = "old = 1" if version < 3 else "new = 1" * (version > 3)
        publish(index, f"base {version}", f"{2020 + version}-01-01", code)


@pytest.fixture
def quiet():
    commit("2022-06-01", {"requirements.txt": "base\n", "train.py": CODE})


@pytest.fixture
def any_python(monkeypatch):
    monkeypatch.setattr(Uv, "can_get", lambda *_: True)


def test_the_day_is_said_recorded_and_kept(index, cudalock, quiet):
    result = cudalock("sync")
    assert result.pins == {"base": "2"}
    assert "As of 2022-06-01: its code was last worked on in commit" in result.out
    assert "known vulnerabilities. --upgrade gives today's" in result.out
    assert lock()["tool"]["cudalock"]["request"]["as-of"] == "2022-06-01"
    assert cudalock("sync").out.startswith("Nothing to do")

    for version in "12":
        publish(index, f"more {version}", f"202{version}-09-01")
    commit(RECENTLY, {"model.py": CODE})
    assert cudalock("add", "more").pins == {"base": "2", "more": "1"}
    assert cudalock("resolve", "--upgrade", "more").pins == {"base": "2", "more": "2"}
    assert cudalock("resolve", "--upgrade").pins == {"base": "5", "more": "2"}
    assert "as-of" not in lock()["tool"]["cudalock"]["request"]
    assert cudalock("resolve", "--check").code == 0


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (["--as-of=today"], "5"),
        (["--as-of=2023-01-01"], "3"),
        (["--as-of=2019-01-01"], "1"),
        (["--as-of=2024-06-01", "--exclude-newer=2023-06-01"], "3"),
        (["--upgrade"], "5"),
        (["--upgrade", "--as-of=2024-06-01"], "4"),
        (["-r", "requirements.txt"], "2"),
    ],
)
def test_the_flags(cudalock, quiet, flags, version):
    assert cudalock("resolve", *flags).pins == {"base": version}
    assert cudalock("resolve").pins == {"base": version}


def test_a_day_in_the_projects_table_and_one_that_is_no_date(cudalock, quiet):
    assert "neither a date" in cudalock("resolve", "--as-of=01/02/2023").err
    Path("pyproject.toml").write_text("[tool.cudalock]\nas-of = 2023-02-01\n")
    assert cudalock("resolve").pins == {"base": "3"}


@pytest.mark.parametrize(
    ("files", "author", "version"),
    [
        ({"README.md": "words\n" * 50, "docs/conf.py": CODE, ".github/x.py": CODE}, "Ada", "2"),
        ({"train.py": CODE + "# A typo.\n"}, "Ada", "2"),
        ({"model.py": CODE}, "dependabot[bot]", "2"),
        ({"model.py": CODE}, "Ada", "4"),
    ],
)
def test_what_counts_as_work_years_later(cudalock, quiet, files, author, version):
    commit("2024-06-01", files, author)
    assert cudalock("resolve").pins == {"base": version}


def test_a_small_commit_at_the_end_of_real_work_counts(cudalock):
    commit("2022-12-01", {"requirements.txt": "base\n", "train.py": CODE})
    commit("2023-01-10", {"train.py": CODE + "y = 2\n"})
    assert cudalock("resolve").pins == {"base": "3"}


def test_an_active_project_and_one_that_cannot_be_dated_get_the_newest(cudalock):
    Path("requirements.txt").write_text("base\n")
    assert cudalock("resolve", "--json").json["as_of"] is None
    Path("pylock.toml").unlink()
    commit(RECENTLY, {"requirements.txt": "base\n", "train.py": CODE})
    assert cudalock("resolve").pins == {"base": "5"}


@pytest.mark.parametrize("has_git", [True, False])
def test_its_pins_date_it_too(index, cudalock, has_git):
    publish(index, "tool 1", "2023-03-01")
    files = {"requirements.txt": "base\ntool==1\n", "train.py": CODE}
    commit("2021-06-01", files) if has_git else write_files(files)
    result = cudalock("resolve")
    assert result.pins == {"base": "3", "tool": "1"}
    assert "As of 2023-03-01: it requires tool 1, which came out that day" in result.out


def test_a_shallow_clone_with_a_recent_commit_is_dated_by_its_pins(index, cudalock):
    publish(index, "tool 1", "2023-03-01")
    commit("2023-03-02", {"requirements.txt": "base\ntool==1\n", "train.py": CODE})
    commit(RECENTLY, {"README.md": "A typo."})
    subprocess.run(["git", "clone", "-q", "--depth=1", Path.cwd().as_uri(), "../clone"], check=True)
    os.chdir("../clone")
    assert cudalock("resolve").pins == {"base": "3", "tool": "1"}


def test_a_partial_clone_is_dated_by_its_history(cudalock):
    commit("2021-01-01", {"requirements.txt": "base\n", "train.py": "import base\n"})
    commit("2022-06-01", {"train.py": CODE})
    subprocess.run(["git", "config", "uploadpack.allowFilter", "true"], check=True)
    clone = ["git", "clone", "-q", "--filter=blob:none", Path.cwd().as_uri(), "../clone"]
    subprocess.run(clone, check=True)
    os.chdir("../clone")
    assert "As of 2022-06-01" in cudalock("resolve").out


def test_another_tools_pins_come_first(cudalock, quiet):
    Path("uv.lock").write_text('[[package]]\nname = "base"\nversion = "1"\n')
    assert cudalock("resolve").pins == {"base": "1"}


def test_the_day_is_no_limit(index, cudalock):
    publish(index, "late 1; base>=3", "2024-06-01")
    commit("2022-06-01", {"requirements.txt": "base\nlate\n", "train.py": CODE})
    result = cudalock("resolve")
    assert result.pins == {"base": "3", "late": "1"}
    assert "Moved from that day\n  base 3, not 2: late 1 requires base>=3" in result.out


def test_certificates_are_todays_and_setuptools_is_there(index, cudalock):
    for year in 2021, 2025:
        publish(index, f"certifi {year}.1", f"{year}-01-01")
        publish(index, f"setuptools {year - 1970}", f"{year}-01-01")
    commit("2022-06-01", {"requirements.txt": "certifi\n", "train.py": "x = 1\n"})
    assert cudalock("resolve", "--python=3.9").pins == {"certifi": "2025.1", "setuptools": "51"}


def test_nothing_of_its_day_is_read(index, cudalock, quiet, any_python):
    assert cudalock("resolve").code == 0
    assert not [path for path in index.paths("base") if path.endswith(".whl")]


def test_a_pin_from_long_before_the_day_is_read(index, cudalock):
    publish(index, "app 1; base", "2022-03-01", "from base import old")
    publish(index, "app 2; base", "2023-03-01")
    commit("2024-06-01", {"requirements.txt": "app==1\n", "train.py": "import app\n"})
    assert cudalock("resolve").pins == {"app": "1", "base": "2"}


def test_code_that_is_newer_than_the_day_gets_what_it_imports(cudalock):
    commit("2023-06-01", {"requirements.txt": "base\n", "train.py": CODE})
    assert cudalock("sync").pins == {"base": "3"}
    Path("mine.py").write_text("from base import new\n")
    assert cudalock("sync").pins == {"base": "4"}


@pytest.fixture
def torches(index):
    """The wheels are empty, and the shipped facts say which GPUs each release runs on."""
    for torch, vision, day in (
        ("1.0.0", "0.2.2", "2019-03-01"),
        ("1.8.1", "0.9.1", "2021-03-25"),
        ("1.13.0", "0.14.0", "2022-10-28"),
        ("2.0.1", "0.15.2", "2023-05-08"),
        ("2.8.0", "0.23.0", "2025-08-06"),
        ("2.9.0", "0.24.0", "2025-10-15"),
    ):
        publish(index, f"torch {torch}", day)
        pin = "" if vision == "0.2.2" else f"=={torch}"
        publish(index, f"torchvision {vision}; torch{pin}", day)


@pytest.mark.parametrize(
    ("gpu", "torch", "vision"),
    [("V100", "1.8.1", "0.9.1"), ("A100", "1.13.0", "0.14.0"), ("RTX 5090", "2.8.0", "0.23.0")],
)
def test_the_host_moves_what_it_must_and_no_more(cudalock, torches, gpu, torch, vision):
    commit("2021-06-01", {"requirements.txt": "torchvision\nbase\n", "train.py": CODE})
    result = cudalock("resolve", "--driver=580.65.06", f"--gpu={gpu}", "--json")
    assert result.pins == {"base": "1", "torch": torch, "torchvision": vision}
    moved = {each["package"]: each for each in result.json["moved"]}
    assert (result.json["held_back"], "torch" in moved) == ([], gpu != "V100")
    assert gpu == "V100" or "kernels" in moved["torch"]["message"]


def test_what_only_a_moved_release_brings_in_is_of_its_time(index, cudalock):
    publish(index, "late 1; base; shared; imported", "2024-06-01")
    publish(index, "early 1; shared", "2021-01-01")
    for name in "shared", "imported":
        publish(index, f"{name} 1", "2021-01-01")
        publish(index, f"{name} 2", "2024-01-01")
    commit("2022-06-01", {"requirements.txt": "early\nlate\n", "train.py": "import imported\n"})
    pins = cudalock("resolve").pins
    assert (pins["base"], pins["shared"], pins["imported"]) == ("4", "1", "1")


def test_a_repair_moves_a_shared_package_on_for_a_moved_release(index, cudalock):
    publish(index, "late 1; base", "2025-06-01", "exec('from base import new')")
    commit("2022-06-01", {"requirements.txt": "base\nlate\n", "train.py": CODE})
    assert cudalock("sync").pins == {"base": "4", "late": "1"}


def test_a_framework_that_it_imports_is_added_of_that_day(cudalock, torches):
    files = {"train.py": "import torch\n", "tools/convert.py": "import tensorflow\n"}
    commit("2023-06-01", files | {"requirements.txt": "base\n"})
    result = cudalock("resolve", *A100)
    assert result.pins == {"base": "3", "torch": "2.0.1"}
    assert "torch 2.0.1 (CUDA 11.7): train.py imports torch" in result.out


def test_but_not_beside_its_twin(index, cudalock):
    for name in "tensorflow", "tensorflow-cpu":
        index.add(name, "2.12.0")
    index.add("app", requires=["tensorflow-cpu"])
    write_files({"train.py": "import tensorflow\n", "requirements.txt": "app\n"})
    assert cudalock("resolve", "--cuda=cpu").pins.keys() == {"app", "tensorflow-cpu"}


def wheels_for(index, text, day, *minors):
    for minor in minors:
        publish(index, text, day, tag=f"cp3{minor}-cp3{minor}-{WHEEL_PLATFORM}")


@pytest.mark.parametrize(
    ("minors", "flags", "python", "version"),
    [
        ((8, 9, 10), [], "3.10", "1"),
        ((8, 9), [], "3.9", "1"),
        ((8, 9, 10), ["--python=3.11"], "3.11", "2"),
    ],
)
def test_the_python_is_of_that_day(index, cudalock, any_python, minors, flags, python, version):
    wheels_for(index, "native 1", "2022-01-01", *minors)
    wheels_for(index, "native 2", "2024-01-01", 9, 10, 11)
    publish(index, "app 1; native", "2022-01-01")
    commit("2023-01-15", {"requirements.txt": "app\n", "train.py": "x = 1\n"})
    assert cudalock("resolve", *flags).pins["native"] == version
    assert cudalock("resolve", "--check").code == cudalock("resolve").code == 0
    assert lock()["requires-python"] == f"=={python}.*"


def test_the_python_suits_the_torch_that_the_gpu_needs(index, cudalock, any_python):
    wheels_for(index, "torch 1.8.1", "2021-03-25", 8, 9)
    wheels_for(index, "torch 2.8.0", "2025-08-06", 9, 10, 11)
    commit("2021-06-01", {"requirements.txt": "torch\n", "train.py": "x = 1\n"})
    assert cudalock("resolve", "--driver=580.65.06", "--gpu=RTX 5090").pins == {"torch": "2.8.0"}
    assert lock()["requires-python"] == "==3.9.*"


def test_the_python_suits_another_tools_pins(index, cudalock, any_python):
    wheels_for(index, "native 1", "2022-01-01", 8, 9)
    wheels_for(index, "native 2", "2024-01-01", 9, 10, 11)
    Path("poetry.lock").write_text('[[package]]\nname = "native"\nversion = "1"\n')
    commit("2023-07-15", {"requirements.txt": "native\n", "train.py": "x = 1\n"})
    assert cudalock("resolve").pins == {"native": "1"}


def test_a_python_that_cannot_be_had_is_passed_over(cudalock, quiet, monkeypatch):
    monkeypatch.setattr(Uv, "can_get", lambda *_: False)
    assert (cudalock("sync").pins, imports("from base import old")) == ({"base": "2"}, True)


def test_so_is_one_whose_download_fails(index, cudalock, quiet, monkeypatch):
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS")
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", f"{index.base}/pythons")
    monkeypatch.setenv("UV_MANAGED_PYTHON", "1")  # So that none of this machine's is found.
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(Path("../pythons").resolve()))
    assert cudalock("resolve").pins == {"base": "2"}
    assert lock()["requires-python"] == f"=={sysconfig.get_python_version()}.*"
    assert len(index.paths("/pythons/")) == 1


def test_a_setup_script_beside_the_requirements_is_installed(index, cudalock):
    write_project(Path(), "own", ["base"], is_static=False)
    index.add("more")
    write_files({"setup.py": "from setuptools import setup\n", "requirements.txt": ""})
    assert cudalock("add", "more").code == cudalock("sync").code == 0
    assert imports("import os; os.chdir('/'); import own, base, more")


def test_an_installer_of_that_name_is_not_run(cudalock):
    write_files({"setup.py": "open('ran', 'w')\n", "requirements.txt": "base\n"})
    assert (cudalock("sync").pins, Path("ran").exists()) == ({"base": "5"}, False)


@pytest.fixture
def apps(index):
    publish(index, "aged 1; middle", "2022-06-01")
    publish(index, "middle 1; base", "2019-01-01")
    publish(index, "fresh 1; aside", RECENTLY)
    publish(index, "demanding 1; base>=3", RECENTLY)
    for version in "12":
        publish(index, f"aside {version}", f"202{version}-09-01")


@pytest.mark.parametrize(
    ("request_", "wanted"),
    [
        ("aged", {"base": "2"}),
        ("aged fresh", {"base": "2", "aside": "2"}),
        ("aged demanding", {"base": "3"}),
        ("aged base", {"base": "5"}),
        ("demanding", {"base": "5"}),
        ("aged --as-of=today", {"base": "5"}),
        ("aged --upgrade", {"base": "5"}),
        ("aged --exclude-newer=2023-02-01", {"base": "3"}),
    ],
)
def test_the_dependencies_of_an_old_release_prefer_its_day(cudalock, apps, request_, wanted):
    result = cudalock("resolve", *request_.split())
    assert wanted.items() <= result.pins.items()
    is_dated = wanted["base"] in "23" and "exclude" not in request_
    assert ("dependencies of its own day\n  aged 1: 2022-06-01" in result.out) == is_dated


@pytest.mark.parametrize(
    ("line", "day", "version"),
    [("six", "2024-06-01", "1"), ("six>=2", "2024-06-01", "3"), ("six", RECENTLY, "4")],
)
def test_a_quiet_projects_readme_says_which_release_its_list_means(
    index, cudalock, line, day, version
):
    for each in range(1, 5):
        publish(index, f"six {each}", f"{2021 + each}-01-01")
    readme = "pip install six==1 base\npip install -r requirements.txt\n"
    commit(day, {"requirements.txt": line, "README.md": readme, "train.py": "x = 1\n" * 30})
    assert cudalock("sync").pins == {"six": version}
    assert cudalock("sync", "--locked").out.startswith("Nothing to do")


def test_a_quiet_projects_readme_names_its_python(cudalock, any_python):
    readme = "conda create -n mine python=3.12\n"
    commit("2022-06-01", {"requirements.txt": "base\n", "README.md": readme, "train.py": CODE})
    assert "using Python 3.12, since README.md:1 names it" in cudalock("resolve").err


def test_no_python_is_chosen_that_is_too_old_for_the_code(cudalock, any_python):
    code = f"{CODE}def f(a: int | None): ...\n"
    commit("2022-06-01", {"requirements.txt": "base\n", "train.py": code})
    assert "using Python 3.10" in cudalock("resolve").err
