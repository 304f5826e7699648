"""Requirements files, pyproject.toml, folders and git repositories as inputs."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from support.native import libraries
from support.packages import sdist, wheel
from support.projects import commit, write_project
from support.systems import PYTHON

NATIVE = "py3-none-manylinux_2_17_x86_64"


@pytest.fixture(autouse=True)
def packages(index):
    for version in ("1.0", "2.0", "3.0rc1"):
        index.add("lib", version)
    index.add("app", requires=["lib>=1"])
    for name in ("fast", "docs", "tests", "lint"):
        index.add(name)


def resolved(cudalock, text, *arguments, encoding="utf-8", name="requirements.txt"):
    Path(name).write_bytes(text.encode(encoding))
    return cudalock("resolve", *arguments)


def locked(name):
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    return next(package for package in packages if package["name"] == name)


def imported(code):
    return subprocess.check_output([f".venv/{PYTHON}", "-I", "-c", code], text=True).strip()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("app\r\nlib==1.0\r\n", "utf-16"),
        ("app\nlib==1.0", "utf-8-sig"),
        ("# Gr\xfc\xdfe\n\n  app\t# ours\nlib\\\n==1.0\n--prefer-binary\napp\n", "cp1252"),
    ],
)
def test_the_same_lock_however_the_file_was_saved(cudalock, text, encoding):
    assert resolved(cudalock, "app\nlib==1.0\n").code == 0
    clean = Path("pylock.toml").read_bytes()
    Path("pylock.toml").unlink()
    assert resolved(cudalock, text, encoding=encoding).code == 0
    assert Path("pylock.toml").read_bytes() == clean


def test_includes_and_constraints(cudalock):
    Path("more").mkdir()
    Path("more/base.txt").write_text("-c limits.txt\napp\n")
    Path("more/limits.txt").write_text("lib<2\nunneeded==1\n")
    result = resolved(cudalock, "-r more/base.txt\n--requirement=more\\base.txt\n")
    assert result.pins == {"app": "1.0", "lib": "1.0"}
    result = cudalock("explain", "lib==2.0", "-c", "more/limits.txt", "--json")
    assert "you constrained it to lib<2" in result.json["causes"][0]["message"]
    assert cudalock("resolve", *result.json["fixes"][0]["args"]).pins == {
        "app": "1.0",
        "lib": "1.0",
    }


def test_options_in_a_file(cudalock, index, new_index):
    other = new_index()
    other.add("lib", "9.0")
    index.publish(sdist("fast"))
    assert resolved(cudalock, "--pre\nlib").pins == {"lib": "3.0rc1"}
    assert resolved(cudalock, f"-i {other.url}\nlib").pins == {"lib": "9.0"}
    assert resolved(cudalock, "--no-binary fast\nfast").code == 0
    assert "sdist" in locked("fast")
    wheel("lib", "0.5").save(Path("wheels"))
    assert resolved(cudalock, "--no-index\n-f wheels\nlib").pins == {"lib": "0.5"}


def test_hashes_choose_the_file_and_refuse_another(cudalock, index):
    source = index.publish(sdist("lib", "2.0"))
    line = "lib==2.0 \\\n    --hash=sha256:{} \\\n    --hash=sha256:{}\n    # via app\n"
    assert resolved(cudalock, line.format("0" * 64, source.sha256)).code == 0
    assert locked("lib")["sdist"]["hashes"]["sha256"] == source.sha256
    result = resolved(cudalock, line.format("0" * 64, "1" * 64))
    assert (result.code, "any of the hashes given" in result.err) == (1, True)
    index.hashes = False
    assert resolved(cudalock, line.format("0" * 64, "1" * 64)).code == 4


def test_an_override_replaces_what_packages_declare(cudalock, index):
    index.add("strict", requires=["lib==1.0", "absent"])
    overrides = ("--override=lib>=2", "--override=absent; sys_platform == 'never'")
    assert cudalock("resolve", "strict", *overrides).pins == {"strict": "1.0", "lib": "2.0"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("app\n\nlib=>1.0\n", "requirements.txt:3: 'lib=>1.0' is not a valid"),
        ("-r requirements.txt\n", "requirements.txt:1: requirements.txt includes itself"),
        ("app\n-r absent.txt\n", "requirements.txt:2: cannot read absent.txt"),
        ("app --hash=md5:00\n", "requirements.txt:1: --hash must"),
        ("app --global-option=x\n", "requirements.txt:1: cudalock does not support --global"),
        ("-e absent\n", "requirements.txt:1: './absent' is not a valid requirement, and there"),
        ("git+https://example.invalid\n", "requirements.txt:1: git+https://example.invalid is not"),
        ("-r https://example.invalid/r.txt\n", "requirements.txt:1: a file can be included only"),
        ("# nothing\n", "there are no requirements in requirements.txt"),
    ],
)
def test_an_error_names_the_file_and_line(cudalock, text, message):
    result = resolved(cudalock, text)
    assert (result.code, message in result.err) == (2, True), result.err


PYPROJECT = """[project]
name = "Mine"
dynamic = ["version"]
requires-python = ">=3.8"
dependencies = ["app"]

[project.optional-dependencies]
speed = ["fast"]
all = ["mine[speed]; os_name == 'posix'", "docs"]

[dependency-groups]
test = ["tests"]
dev = [{include-group = "test"}, "lint"]
"""


@pytest.mark.parametrize(
    ("arguments", "more"),
    [
        ((), ""),
        (("--extra=speed",), "fast"),
        (("--extra=all",), "fast docs"),
        (("--extra=all", "--platform=windows-x86_64"), "docs"),
        (("--all-extras", "--group=dev"), "fast docs tests lint"),
    ],
)
def test_a_pyproject(cudalock, arguments, more, for_linux):
    Path("requirements.txt").write_text("ignored\n")
    result = resolved(cudalock, PYPROJECT, *arguments, name="pyproject.toml")
    assert set(result.pins) == {"app", "lib", *more.split()}


@pytest.mark.parametrize(
    ("old", "new", "arguments", "message"),
    [
        ('"app"', '"app=1"', (), "pyproject.toml:5: 'app=1' is not a valid"),
        ('["app"]', '"app"', (), "pyproject.toml:5: dependencies must be a list"),
        ("", "", ("--extra=slow",), "has no extra named slow"),
        ("", "", ("--group=absent",), "has no group named absent"),
        ('["tests"]', '[{include-group = "dev"}]', ("--group=dev",), "dev includes itself"),
        (">=3.8", ">=3.12", ("--python=3.9",), "requires Python >=3.12, not 3.9"),
        ("[dep", "[tool.cudalock]\ngpu = 1\n[dep", (), "pyproject.toml:12: [tool.cudalock] has"),
    ],
)
def test_a_bad_pyproject(cudalock, old, new, arguments, message):
    result = resolved(cudalock, PYPROJECT.replace(old, new, 1), *arguments, name="pyproject.toml")
    assert (result.code, message in result.err) == (2, True), result.err


def test_the_projects_python_does_not_depend_on_who_resolves(cudalock):
    def python(*arguments):
        return cudalock("resolve", *arguments, "--json").json["host"]["python"]

    Path("pyproject.toml").write_text(PYPROJECT.replace(">=3.8", ">=3.8,<3.10"))
    assert (python(), python("--python=3.8"), python()) == ("3.9", "3.8", "3.8")
    Path(".python-version").write_text("3.9.2\r\n")
    assert python() == "3.9.2"


def test_the_table_holds_hosts_indexes_and_other_requirements(cudalock, new_index, monkeypatch):
    private = new_index()
    private.login = "me:hush"
    private.add("secret")
    monkeypatch.setenv("PASSWORD", "hush")
    Path("node.toml").write_text('driver = "535.183.01"\n')
    Path("requirements.txt").write_text("app\n")
    url = private.url.replace("://", "://me:${PASSWORD}@")
    table = f"""[tool.cudalock]
hosts = ["node.toml"]
python = 3.10
requirements = ["secret"]
overrides = ["lib<2"]
extra-index-urls = ["{url}"]
"""
    result = resolved(cudalock, table, "--json", name="pyproject.toml")
    assert result.pins == {"secret": "1.0", "app": "1.0", "lib": "1.0"}
    assert (result.json["host"]["name"], result.json["host"]["python"]) == ("node", "3.10")
    assert "hush" not in Path("pylock.toml").read_text()
    assert cudalock("install", "--download=files").code == 0
    assert cudalock("resolve", "lib", "--upgrade", "--fresh").pins == {"lib": "2.0"}


def test_a_project_with_a_build_system_is_installed_in_place(cudalock, index):
    index.add("plugin", requires=["mine"])
    index.add("mine", "9.0")
    write_project(Path(), "mine", ["plugin"])
    assert cudalock("resolve").code == 0
    assert locked("mine") == {"name": "mine", "directory": {"path": ".", "editable": True}}
    assert cudalock("install").out == "Installed 2 packages in .venv\n"
    Path("mine.py").write_text("edited = True\n")
    assert imported("import mine; print(mine.edited)") == "True"
    assert "Nothing to do" in cudalock("install").out


@pytest.mark.parametrize("is_static", [True, False])
def test_folders(cudalock, is_static):
    write_project(Path("libs/one"), "one", ["lib<2"], is_static=is_static)
    write_project(Path("two"), "two", [], is_static=is_static)
    assert resolved(cudalock, "-e libs/one\n./two\n").code == 0
    assert locked("one")["directory"] == {"path": "libs/one", "editable": True}
    assert locked("lib")["version"] == "1.0"
    assert cudalock("install").code == 0
    assert imported("import one, two; print(one.__file__)") == str(
        Path("libs/one/one.py").absolute()
    )
    assert cudalock("resolve", "--check").code == 0
    write_project(Path("libs/one"), "one", ["lib<2", "fast"], is_static=is_static)
    assert "+ fast 1.0" in cudalock("resolve", "--check").err


def test_a_git_url_is_locked_to_a_commit(cudalock, tmp_path):
    repository = tmp_path / "repository"
    write_project(repository / "python", "tool", ["lib"], code="number = 1")
    first = commit(repository, tag="v1")
    url = f"git+{repository.as_uri()}@main#subdirectory=python"
    assert resolved(cudalock, f"{url}  # ours\n").code == 0
    source = {"type": "git", "url": repository.as_uri(), "requested-revision": "main"}
    assert locked("tool")["vcs"] == source | {"commit-id": first, "subdirectory": "python"}

    write_project(repository / "python", "tool", ["fast"], code="number = 2")
    second = commit(repository)
    assert "No pin changed" in cudalock("resolve").out
    assert cudalock("install").code == 0
    assert imported("import tool; print(tool.number)") == "1"
    assert f"tool @{first[:12]} -> @{second[:12]}" in cudalock("resolve", "--upgrade", "tool").out
    assert cudalock("install").code == 0
    assert imported("import tool, fast; print(tool.number)") == "2"

    for revision in ("v1", first[:8], first):
        assert cudalock("resolve", f"tool @ {url.replace('main', revision)}").code == 0
        assert locked("tool")["vcs"]["commit-id"] == first
    result = cudalock("resolve", url.replace("main", "absent"))
    assert (result.code, "no branch, tag or commit absent" in result.err) == (2, True)
    assert cudalock("resolve", f"git+{tmp_path.as_uri()}/absent").code == 4


def test_uvs_sources_are_followed_and_never_replaced_by_a_public_package(cudalock):
    write_project(Path("vendored"), "lib", [])
    text = f"{PYPROJECT}\n[tool.uv.sources]\nlib = {{path = 'vendored', editable = true}}\n"
    text = text.replace('["app"]', '["app", "lib"]')
    assert resolved(cudalock, text, name="pyproject.toml").code == 0
    assert locked("lib")["directory"] == {"path": "vendored", "editable": True}
    text = text.replace("path = 'vendored'", "workspace = true")
    assert "names no member" in resolved(cudalock, text, name="pyproject.toml").err


def test_a_release_with_a_pure_wheel_can_do_without_its_gpu_library(cudalock, index):
    files = libraries("kitchen/cuda/_C.so: module libcudart.so.13 gpu:8.0")
    index.add("kitchen", tag=NATIVE, files=files)
    target = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04")
    assert cudalock("explain", "kitchen", *target, "--json").codes() == ["driver-too-old"]
    index.add("kitchen")
    assert cudalock("explain", "kitchen", *target).code == 0
