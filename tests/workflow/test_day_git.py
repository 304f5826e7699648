"""A git requirement with no revision takes the commit of the project's day."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from support.packages import wheel
from support.projects import commit, write_files, write_project


@pytest.fixture
def history(monkeypatch, request):
    """Returns a repository's URL and its commits. A branch of 2022 is merged only in 2023."""
    folder, commits = Path("lib").absolute(), {}

    def git(*words):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.invalid")
        subprocess.run(["git", *identity, "-C", folder, *words], check=True, capture_output=True)

    def add(name, day):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T23:59:59Z")
        (folder / name).touch()
        commits[name] = commit(folder)

    write_project(folder, "lib", [])
    write_files(getattr(request, "param", {}))
    add("first", "2021-01-01")
    add("second", "2022-01-01")
    git("switch", "--create", "side")
    add("aside", "2022-03-01")
    git("switch", "main")
    git("merge", "--no-ff", "--no-commit", "side")
    add("merge", "2023-01-01")
    add("last", "2024-01-01")
    return f"git+{folder.as_uri()}", commits


def locked(*beside):
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    (package,) = (each for each in packages if each["name"] not in beside)
    return package["vcs"]["commit-id"]


@pytest.mark.parametrize(
    ("form", "day", "name"),
    [
        ("lib @ {}", "2022-06-01", "second"),
        ("{}", "2022-01-01", "second"),
        ("{}", "2021-12-31", "first"),
        ("{}", "2019-01-01", "first"),
        ("{}", "today", "last"),
        ("{}@main", "2022-06-01", "last"),
    ],
)
def test_the_commit_of_that_day(cudalock, history, form, day, name):
    url, commits = history
    assert cudalock("resolve", form.format(url), f"--as-of={day}").code == 0
    assert locked() == commits[name]


def test_a_lock_keeps_its_commit_until_that_is_upgraded(cudalock, history):
    url, commits = history
    assert cudalock("resolve", url, "--as-of=2022-06-01").code == 0
    assert locked() == commits["second"]
    for flags in ["--upgrade", "lib"], []:
        assert cudalock("resolve", *flags).code == 0
        assert locked() == commits["last"]


@pytest.mark.parametrize(
    ("history", "name"),
    [({"lib/setup.py": "import torch\nCppExtension()", "lib/a.cpp": ""}, "merge"), ({}, "second")],
    indirect=["history"],
)
def test_what_is_compiled_against_a_later_torch_is_of_its_day(cudalock, index, history, name):
    url, commits = history
    index.publish(wheel("torch", "9.0"), uploaded="2023-06-01T00:00:00Z")
    index.publish(wheel("setuptools"), uploaded="2020-01-01T00:00:00Z")
    for _ in range(2):
        result = cudalock("resolve", url, "torch", "--as-of=2022-06-01", "--cuda=cpu")
        assert result.code == 0 and locked("torch", "setuptools") == commits[name], result.err
