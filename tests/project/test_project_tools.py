"""A project's requirements mean what they do to uv, Poetry and PDM. All is loopback."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from cudalock.project.formats import poetry_constraints
from cudalock.project.tools.tables import Table
from support.packages import wheel
from support.projects import commit, write_project

HEAD = '[project]\nname = "mine"\nversion = "1"\n'
UV_INDEX = '[[tool.uv.index]]\nname = "corp"\nurl = "URL"\nexplicit = true\n'
POETRY_INDEX = '[[tool.poetry.source]]\nname = "corp"\nurl = "URL"\npriority = "explicit"\n'
POETRY_CORE = (
    '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
)
GPU = f"""[project.optional-dependencies]
gpu = ["acme"]
all = ["mine[GPU]; sys_platform == 'linux'", "acme"]
[tool.uv.sources]
acme = [{{index = "corp", extra = "gpu"}}, {{index = "corp", group = "cuda"}}]
{UV_INDEX}"""


@pytest.fixture(autouse=True)
def write(index, new_index):
    """acme is 1 on the private index, and 9 on the public one."""
    private = new_index()
    private.add("acme", "1")
    index.add("acme", "9")
    index.add("top", "1", requires=["acme"])
    for version in ("1", "2"):
        index.add("lib", version)

    def write(text, name="pyproject.toml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("URL", private.url))

    return write


def locked():
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    return {
        each["name"]: each.get("directory", {}).get("path") or each.get("version")
        for each in packages
    }


def uv(index, *arguments):
    command = [find_uv_bin(), *arguments, "--quiet", "--no-cache", "--python", sys.executable]
    return subprocess.check_output([*command, "--default-index", index.url], text=True)


@pytest.mark.parametrize(
    ("arguments", "version"),
    [
        (["--extra=all"], "1"),
        (["--extra=all", "--platform=windows-x86_64"], "9"),
        (["--all-extras"], "1"),
        (["--group=dev"], "1"),
        (["--group=extras"], "1"),
        (["--group=plain"], "9"),
        ([".[gpu]"], "1"),
        ([".[all]"], "1"),
    ],
)
def test_a_pin_is_for_an_extra_or_group_however_it_is_reached(
    write, cudalock, arguments, version, for_linux
):
    groups = 'cuda = ["acme"]\ndev = [{include-group = "cuda"}]\nextras = ["mine[all]"]\n'
    write(f'{HEAD}{GPU}[dependency-groups]\n{groups}plain = ["acme"]\n')
    assert cudalock("resolve", *arguments).code == 0
    assert locked()["acme"] == version


def test_a_pin_for_an_extra_of_a_member_that_another_requires(write, cudalock, for_linux):
    write(f'{HEAD}dependencies = ["one"]\n[tool.uv.workspace]\nmembers = ["parts/*"]\n')
    write(HEAD.replace("mine", "one") + 'dependencies = ["two[all]"]', "parts/one/pyproject.toml")
    write((HEAD + GPU).replace("mine", "two"), "parts/two/pyproject.toml")
    assert cudalock("resolve").code == 0
    assert locked() == {"one": "parts/one", "two": "parts/two", "acme": "1"}


@pytest.mark.parametrize("head", ["[tool.poetry]\n", f'{HEAD}dependencies = ["acme"]\n'])
@pytest.mark.parametrize(
    ("public", "private", "flag"),
    [
        ('python = "<3.11"', 'python = ">=3.11"', "--python=3.10"),
        ('python = "3.10 || ~3.9"', 'python = "^3.11"', "--python=3.10"),
        ('platform = "!=linux"', 'platform = "linux || darwin"', "--platform=windows-x86_64"),
    ],
)
def test_poetrys_conditions(write, cudalock, head, public, private, flag, for_linux):
    both = f'acme = [{{{public}, source = "pypi"}}, {{{private}, source = "corp"}}]'
    write(f"{head}[tool.poetry.dependencies]\n{both}\n{POETRY_INDEX}")
    assert cudalock("resolve", "--python=3.11").pins == {"acme": "1"}
    assert cudalock("resolve", flag).pins == {"acme": "9"}


def test_poetrys_exclusive_extras(write, cudalock):
    write(f"""[tool.poetry.dependencies]
acme = [
  {{markers = "extra == 'cpu' and extra != 'gpu'", optional = true}},
  {{markers = "extra == 'gpu' and extra != 'cpu'", optional = true, source = "corp"}},
]
lib = "1"
[tool.poetry.extras]
cpu = ["acme"]
gpu = ["acme"]
{POETRY_INDEX}""")
    assert cudalock("resolve").pins == {"lib": "1"}
    assert cudalock("resolve", "--extra=cpu").pins == {"lib": "1", "acme": "9"}
    assert cudalock("resolve", "--extra=gpu").pins == {"lib": "1", "acme": "1"}


@pytest.mark.parametrize("arguments", [["acme"], ["top"], ["-r", "requirements.txt"]])
def test_a_path_source_is_for_any_requirement_of_that_name(write, cudalock, monkeypatch, arguments):
    write_project(Path("acme"), "acme", [])
    write("acme", "requirements.txt")
    write(f'{HEAD}[tool.uv.sources]\nacme = {{path = "acme"}}\ngone = {{path = "gone"}}\n')
    assert cudalock("resolve", *arguments).code == 0
    assert locked()["acme"] == "acme"
    monkeypatch.chdir(shutil.copytree(".", "../elsewhere"))
    assert cudalock("resolve", "--check", *arguments).code == 0
    monkeypatch.chdir("../project")
    write_project(Path("acme"), "acme", ["lib"])
    assert cudalock("resolve", "--check", *arguments).code == 1


def test_a_typed_name_has_its_git_or_url_source(write, cudalock, tmp_path):
    write_project(tmp_path / "repository", "acme", [])
    first = commit(tmp_path / "repository")
    wheel("acme", "2").save(tmp_path / "wheels")
    sources = f"{HEAD}[tool.uv.sources]\nacme = "
    write(f'{sources}{{git = "{tmp_path.as_uri()}/repository"}}')
    assert cudalock("resolve", "acme").code == 0
    assert first in Path("pylock.toml").read_text()
    write(f'{sources}{{url = "{tmp_path.as_uri()}/wheels/acme-2-py3-none-any.whl"}}')
    assert cudalock("resolve", "acme", "--fresh").pins == {"acme": "2"}


@pytest.mark.parametrize(
    ("rest", "place"),
    [
        ('[tool.uv.workspace]\nmembers = ["parts/*"]', "parts/acme"),
        ('[tool.uv.workspace]\nmembers = ["parts/*"]\nexclude = ["parts/a*"]', "9"),
        ('[tool.pdm.workspace]\nmembers = ["parts/acme"]', "parts/acme"),
    ],
)
def test_a_member_that_only_a_dependency_needs(write, index, cudalock, rest, place):
    write_project(Path("parts/acme"), "acme", [])
    write_project(Path("parts/unneeded"), "unneeded", [])
    write(f'{HEAD}dependencies = ["top"]\n{rest}')
    assert cudalock("resolve").code == 0
    assert locked() == {"top": "1", "acme": place}
    assert cudalock("install").code == 0
    if "uv" in rest:
        uv(index, "lock")
        assert ('editable = "parts/acme"' in Path("uv.lock").read_text()) == (place != "9")


def test_a_member_takes_the_others_from_its_workspace(write, cudalock, monkeypatch):
    write_project(Path("acme"), "acme", [])
    write('[tool.uv.workspace]\nmembers = ["acme", "app"]\n')
    sources = "[tool.uv.sources]\nacme = {workspace = true}"
    for name in ("app", "apart"):
        write(f'{HEAD}dependencies = ["acme"]\n{sources}', f"{name}/pyproject.toml")
    monkeypatch.chdir("app")
    assert (cudalock("resolve").code, locked()) == (0, {"acme": "../acme"})
    monkeypatch.chdir("../apart")
    assert "names no member" in cudalock("resolve").err


@pytest.mark.parametrize(
    "text",
    [
        f'[tool.poetry]\nname = "mine"\npackage-mode = false\nOWN{POETRY_CORE}',
        "[tool.poetry]\npackage-mode = false\nOWN",
        '[tool.poetry]\nname = "mine"\nversion = "1"\nOWN',
        f'{HEAD}dynamic = ["dependencies"]\n[tool.poetry]\npackage-mode = false\nOWN{POETRY_CORE}',
        f'{HEAD}dependencies = ["lib<2"]\n[tool.poetry]\npackage-mode = false\n{POETRY_CORE}',
        f'{HEAD}dependencies = ["lib<2"]\n[tool.pdm]\ndistribution = false\n{POETRY_CORE}',
    ],
)
def test_a_project_that_is_no_package(write, cudalock, text):
    write(text.replace("OWN", '[tool.poetry.dependencies]\npython = "^3.9"\nlib = "^1"\n'))
    assert (cudalock("resolve").code, locked()) == (0, {"lib": "1"})
    assert not list(Path().glob("*.egg-info"))


def test_poetrys_package_is_locked_with_its_dependencies(write, cudalock):
    write_project(Path("acme"), "acme", [])
    own = 'python = "~3.10"\nlib = "^1"\nacme = {path = "acme"}\n'
    own += 'top = {version = "*", optional = true}'
    text = f'[tool.poetry]\nname = "mine"\n[tool.poetry.dependencies]\n{own}\n'
    write(text + POETRY_CORE)
    Path("mine.py").touch()
    assert cudalock("resolve", "--json").json["host"]["python"] == "3.10"
    assert locked() == {"mine": ".", "lib": "1", "acme": "acme"}
    write(text)
    assert "has no [build-system]" in cudalock("resolve", ".", "--fresh").err


def test_another_backend_is_asked_if_poetrys_table_has_no_dependencies(cudalock):
    write_project(Path(), "mine", ["lib<2"], is_static=False)
    with open("pyproject.toml", "a") as file:
        file.write('[tool.poetry]\nname = "mine"\n')
    assert (cudalock("resolve").code, locked()) == (0, {"mine": ".", "lib": "1"})


@pytest.mark.parametrize(
    ("text", "standard"),
    [
        ("*", ""),
        ("1.2", "==1.2"),
        ("=1.2+cpu", "==1.2+cpu"),
        ("1.x", "==1.*"),
        ("^1.2.3", ">=1.2.3,<2"),
        ("^2.1.0+cu121", ">=2.1.0,<3"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0.0", ">=0.0,<0.1"),
        ("^0", ">=0,<1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        ("~=1.2", ">=1.2,<2"),
        (">= 1.2 < 1.5, != 1.3.*", ">=1.2,<1.5,!=1.3.*"),
        ("^1.2 || ^2.0", ">=1.2,<3"),
        ("^2 || ^1", ">=1,<3"),
        (">=3.8,<3.9.7 || >3.9.7,<4.0", ">=3.8,!=3.9.7,<4.0"),
    ],
)
def test_poetrys_constraints(text, standard):
    assert poetry_constraints.specifier(Table({"lib": text}), "lib") == SpecifierSet(standard)


def test_poetrys_pythons_may_have_a_gap():
    allowed = poetry_constraints.pythons(Table({"python": "~2.7 || 3.9 || ^3.11"}))
    assert list(allowed.filter(["3.8.1", "3.9.1", "3.10.1", "3.12.1"])) == ["3.9.1", "3.12.1"]


@pytest.mark.parametrize(
    "entry", ['"^1 || ^3"', '"one"', '{python = "new"}', "3", '{markers = "a"}']
)
def test_a_constraint_of_poetrys_that_cannot_be_honoured(write, cudalock, entry):
    write(f"[tool.poetry.dependencies]\nlib = {entry}\n")
    result = cudalock("resolve")
    assert (result.code, "tool.poetry.dependencies.lib" in result.err) == (2, True)


def test_requirements_beside_a_poetry_table_that_has_only_a_python(write, cudalock):
    write('[tool.poetry]\nname = "mine"\n[tool.poetry.dependencies]\npython = "^3.9"\n')
    write("lib<2", "requirements.txt")
    assert (cudalock("resolve").code, locked()) == (0, {"lib": "1"})


@pytest.mark.parametrize(
    "text",
    [
        '[tool.poetry.group.Dev.dependencies]\nlib = "^1"',
        '[tool.poetry.dev-dependencies]\nlib = "^1"',
        '[tool.poetry.group]\ndev.include-groups = ["a"]\na.dependencies.lib = "^1"',
        '[tool.uv]\ndev-dependencies = ["lib<2"]',
        '[tool.uv]\ndev-dependencies = ["lib<2"]\n[dependency-groups]\ndev = ["lib"]',
        '[tool.pdm.dev-dependencies]\ndev = ["lib<2"]',
    ],
)
def test_each_tools_groups(write, cudalock, text):
    write(text)
    assert cudalock("resolve", "--group=dev").pins == {"lib": "1"}
    assert "it has dev" in cudalock("resolve", "--group=absent").err


@pytest.mark.parametrize(
    "text",
    [
        "acme @ file:///${PROJECT_ROOT}/acme",
        "acme @ {root:uri}/acme",
        "-e file:///${PROJECT_ROOT}/acme#egg=acme",
        "-e acme @ file:///${PROJECT_ROOT}/acme",
        "-e ./acme",
    ],
)
def test_pdms_ways_to_name_a_folder(write, cudalock, text):
    write_project(Path("app/acme"), "acme", [])
    own = "" if text.startswith("-e") else f'dependencies = ["{text}"]\n'
    write(f'{HEAD}{own}[dependency-groups]\ndev = ["{text}"]', "app/pyproject.toml")
    assert cudalock("resolve", "-r", "app/pyproject.toml", "--group=dev").code == 0
    assert locked() == {"acme": "app/acme"}


@pytest.mark.parametrize("name", ["uv.toml", "../uv.toml", "pyproject.toml"])
@pytest.mark.parametrize(
    ("setting", "pins"),
    [
        ('constraint-dependencies = ["lib<2"]', {"lib": "1", "top": "1", "acme": "9"}),
        ('override-dependencies = ["lib<2"]', {"lib": "1", "top": "1", "acme": "9"}),
        ('exclude-dependencies = ["acme", "lib"]', {"top": "1"}),
    ],
)
def test_uvs_limits_beside_a_requirements_file(write, index, cudalock, name, setting, pins):
    write("[tool.uv]\n" * (name == "pyproject.toml") + setting, name)
    write("top\nlib>=2" if "override" in setting else "top\nlib", "requirements.txt")
    assert cudalock("resolve").pins == pins
    theirs = uv(index, "pip", "compile", "requirements.txt", "--no-header", "--no-annotate")
    assert dict(line.split("==") for line in theirs.split()) == pins


@pytest.mark.parametrize("value", ["1", "<2", "file:///${PROJECT_ROOT}/lib-1-py3-none-any.whl"])
def test_pdms_overrides(write, index, cudalock, value):
    index.add("strict", "1", requires=["lib>=2"])
    wheel("lib", "1").save(Path())
    overrides = f'[tool.pdm.resolution.overrides]\nlib = "{value}"'
    write(f'{HEAD}dependencies = ["strict", "lib>=2"]\n{overrides}')
    assert cudalock("resolve").pins == {"strict": "1", "lib": "1"}
    assert cudalock("resolve", "lib", "--fresh", "--upgrade").pins == {"lib": "1"}


@pytest.mark.parametrize("variable", ["UV_INDEX", "UV_DEFAULT_INDEX"])
def test_a_variable_may_name_an_index_of_the_files(write, cudalock, monkeypatch, variable):
    write(UV_INDEX)
    monkeypatch.setenv(variable, "corp")
    assert cudalock("resolve", "acme").pins == {"acme": "1"}


def test_a_parents_pyproject_that_is_not_toml(write, cudalock):
    write("{% if a %}", "../pyproject.toml")
    assert cudalock("resolve", "lib").code == 0
    write(UV_INDEX + "oops", "../pyproject.toml")
    assert "not valid TOML" in cudalock("resolve", "acme").err


def test_editables_in_the_output_of_pip_freeze(write, cudalock):
    write_project(Path("acme"), "acme", [])
    write(f"-e /gone/path\n-e {Path('acme').absolute().as_posix()}\nlib==1\n", "frozen.txt")
    assert cudalock("resolve", "lib", "top", "-c", "frozen.txt").code == 0
    assert locked() == {"lib": "1", "top": "1", "acme": "acme"}
