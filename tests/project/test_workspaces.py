"""uv's workspaces, and sources with conditions. All is loopback."""

import shutil
import tomllib
from pathlib import Path

import pytest

from support.packages import wheel
from support.projects import write_project

HEAD = '[project]\nname = "mine"\nversion = "1"\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["parts/*"]\n'
LOCK = Path("pylock.toml")


@pytest.fixture(autouse=True)
def packages(index):
    for name in ("lib", "acme", "mine", "one", "two"):
        index.add(name, "9")


def write(text, name="pyproject.toml"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def locked(result):
    assert result.code == 0, result.err
    packages = tomllib.loads(LOCK.read_text())["packages"]
    return {p["name"]: p.get("directory", {}).get("path") or p.get("version") for p in packages}


def test_a_lock_is_the_same_in_any_checkout(cudalock, tmp_path, monkeypatch):
    write_project(Path("parts/one"), "one", ["two"])
    write_project(Path("parts/two"), "two", ["lib"])
    write_project(Path("my libs/acme"), "acme", [])
    sources = '[tool.uv.sources]\nacme = {path = "my libs/acme"}\n'
    write(f'{HEAD}dependencies = ["one", "acme"]\n{WORKSPACE}{sources}')
    other = shutil.copytree(".", tmp_path / "elsewhere/deeper")
    assert cudalock("resolve").code == 0
    first = LOCK.read_text()
    monkeypatch.chdir(other)
    assert (cudalock("resolve").code, LOCK.read_text()) == (0, first)
    assert str(tmp_path) not in first


def test_a_typed_url_is_recalled_in_another_checkout(cudalock, tmp_path, monkeypatch):
    write_project(Path("my libs/acme"), "acme", [])
    assert cudalock("resolve", f"acme @ {Path('my libs/acme').resolve().as_uri()}").code == 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(Path("project").rename("moved"))
    assert locked(cudalock("resolve")) == {"acme": "my libs/acme"}


@pytest.mark.parametrize(
    ("arguments", "version"),
    [
        (["--python=3.12"], "1"),
        (["--python=3.10"], "9"),
        (["--python=3.10", "--extra=gpu"], "2"),
        (["--python=3.10", "--group=dev"], "parts/acme"),
    ],
)
def test_a_source_with_a_condition(cudalock, index, arguments, version):
    first, second = (index.file_url(index.publish(wheel("acme", each))) for each in "12")
    write_project(Path("parts/acme"), "acme", [])
    write(f"""{HEAD}dependencies = ["acme"]
optional-dependencies.gpu = ["acme"]
[dependency-groups]
dev = ["acme"]
[tool.uv.sources]
acme = [
  {{url = "{first}", marker = "python_version >= '3.11'"}},
  {{url = "{second}", extra = "gpu"}},
  {{path = "parts/acme", editable = true, group = "dev"}},
]
""")
    assert locked(cudalock("resolve", *arguments)) == {"acme": version}


def test_poetrys_sources_with_conditions(cudalock, index):
    url = index.file_url(index.publish(wheel("acme", "1")))
    both = f'{{url = "{url}", platform = "linux"}}, {{version = "*", platform = "win32"}}'
    write(f"[tool.poetry.dependencies]\nacme = [{both}]\n")
    assert locked(cudalock("resolve", "--platform=linux-x86_64")) == {"acme": "1"}
    assert locked(cudalock("resolve", "--platform=windows-x86_64", "--upgrade")) == {"acme": "9"}


def test_a_root_that_is_no_project_stands_for_its_members(cudalock):
    write(WORKSPACE)
    write_project(Path("parts/one"), "one", ["lib"])
    member = HEAD.replace("mine", "two") + 'requires-python = "<3.11"\ndependencies = ["acme"]\n'
    write(member, "parts/two/pyproject.toml")
    assert locked(cudalock("resolve")) == {"one": "parts/one", "lib": "9", "acme": "9"}
    assert 'requires-python = "==3.10.*"' in LOCK.read_text()


@pytest.mark.parametrize(
    ("source", "own"),
    [
        ('path = "parts/one", package = false', ""),
        ("workspace = true", "[tool.uv]\npackage = false"),
    ],
)
def test_a_folder_that_is_no_package(cudalock, source, own):
    write(f'{HEAD}dependencies = ["one[x]"]\n{WORKSPACE}[tool.uv.sources]\none = {{{source}}}\n')
    needs = 'dependencies = ["two"]\noptional-dependencies.x = ["acme"]\n'
    write(HEAD.replace("mine", "one") + needs + own, "parts/one/pyproject.toml")
    write_project(Path("parts/two"), "two", [])
    assert locked(cudalock("resolve")) == {"two": "parts/two", "acme": "9"}


def test_a_member_of_another_workspace(cudalock):
    write(f'{HEAD}dependencies = ["one"]\n[tool.uv.sources]\none = {{workspace = "other"}}\n')
    write(WORKSPACE, "other/pyproject.toml")
    write_project(Path("other/parts/one"), "one", [])
    assert locked(cudalock("resolve")) == {"one": "other/parts/one"}


def test_a_member_that_requires_the_root(cudalock):
    write_project(Path(), "mine", ["lib"])
    more = 'optional-dependencies = {all = ["one"], x = ["acme"]}\n'
    write(Path("pyproject.toml").read_text() + more + WORKSPACE)
    write_project(Path("parts/one"), "one", ["mine[x]"])
    found = locked(cudalock("resolve", "--extra=all"))
    assert found == {"mine": ".", "one": "parts/one", "lib": "9", "acme": "9"}


def test_a_member_that_nothing_needs_is_not_read(cudalock):
    sources = '[tool.uv.sources]\ntwo = {git = "file:///nowhere/two"}\n'
    write(f'{HEAD}dependencies = ["lib"]\n{WORKSPACE}{sources}')
    write(HEAD.replace("mine", "one") + 'dependencies = ["two"]\n', "parts/one/pyproject.toml")
    assert locked(cudalock("resolve")) == {"lib": "9"}


@pytest.mark.parametrize(
    ("files", "settings", "is_package"),
    [
        ("models/a.py segment/b.py", "", False),
        ("train.py model.py tests/a.py", "", False),
        ("mine/a.py tests/a.py utils/b.py train.py detect.py outputs/log.txt", "", True),
        ("mine.py conftest.py", "", True),
        ("models/a.py segment/b.py src/mine.py", "", True),
        ("models/a.py segment/b.py", '[tool.setuptools]\npackages = ["models"]\n', True),
        ("models/a.py segment/b.py", 'build-backend = "hatchling.build"\n', True),
    ],
)
def test_scripts_that_setuptools_cannot_build_are_no_package(cudalock, files, settings, is_package):
    for name in files.split():
        write("", name)
    write(f'{HEAD}dependencies = ["lib"]\n[build-system]\nrequires = ["setuptools"]\n{settings}')
    result = cudalock("resolve")
    assert locked(result) == {"lib": "9"} | ({"mine": "."} if is_package else {})
    assert ("the project itself is not installed" not in result.err) == is_package
