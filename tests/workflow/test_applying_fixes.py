"""A fix as lines of the project's files, and `--apply-fix`. All is loopback."""

import tomllib
from pathlib import Path

import pytest

from support.fakes import torch_wheel
from support.projects import write_project
from support.systems import WHEEL_PLATFORM

HOST = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04", "--python=3.11")
TXT, TOML = Path("requirements.txt"), Path("pyproject.toml")
HEAD = '[project]\nname = "mine"\nversion = "1"\n'


@pytest.fixture(autouse=True)
def packages(index):
    for version, cuda in (("2.10.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
    index.add("lib", "1")


def tool(name="pylock.toml"):
    return tomllib.loads(Path(name).read_text())["tool"]["cudalock"]


def number_of(result, words):
    return next(n for n, fix in enumerate(result.json["fixes"], 1) if words in fix["message"])


def test_a_fix_is_shown_as_lines(cudalock, snapshot):
    TXT.write_text("lib\n-r gpu.txt\n")
    Path("gpu.txt").write_text("# GPU\ntorch == 2.11.0  # why\n")
    result = cudalock("resolve", *HOST)
    assert result.code == 1
    snapshot(result.err[result.err.index("fix 1") :])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "lib\r\nTorch==VERSION ; os_name=='posix' # why"),
        ("pyproject.toml", f"{HEAD}dependencies = [\n 'torch==VERSION',\n]\n"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = {version = "==VERSION"}\n'),
        ("pyproject.toml", '[tool.cudalock]\nrequirements = ["torch==VERSION"]\n' + HEAD),
        ("environment.yml", "dependencies:\n- pip:\n  - torch==VERSION # why\n"),
    ],
)
def test_a_pin_moves(cudalock, channel, name, text):
    Path(name).write_bytes(text.replace("VERSION", "2.11.0").encode())
    assert cudalock("resolve", *HOST, "--apply-fix=1").pins["torch"] == "2.10.0"
    assert Path(name).read_bytes() == text.replace("VERSION", "2.10.0").encode()
    assert cudalock("resolve", "--check").code == 0


def test_a_conda_pin_moves(cudalock, channel):
    channel.add("zlib", "1.2")
    Path("environment.yml").write_text("dependencies:\n- python\n- zlib=9 # why\n")
    assert cudalock("resolve", "--apply-fix=1").conda["zlib"].startswith("1.2")
    assert Path("environment.yml").read_text() == "dependencies:\n- python\n- zlib==1.2 # why\n"


def test_arguments_keep_the_project_and_its_extras(cudalock):
    write_project(Path(), "mine", ["lib"])
    extras = '[project.optional-dependencies]\nother = ["torch==2.11.0"]\ngpu = ["torch==2.11.0"]\n'
    TOML.write_text(before := TOML.read_text() + extras)
    fixes = cudalock("resolve", *HOST, "--extra=gpu", "--json").json["fixes"]
    old, new = 'gpu = ["torch==2.11.0"]', 'gpu = ["torch==2.10.0"]'
    assert fixes[0]["edits"] == [{"file": TOML.name, "line": 11, "old": [old], "new": [new]}]
    for fix in fixes:
        assert cudalock("explain", *fix["args"]).code == cudalock("resolve", *fix["args"]).code == 0
        assert 'directory = {path = ".", editable = true}' in Path("pylock.toml").read_text()
        assert (tool()["flags"]["extras"], TOML.read_text()) == (["gpu"], before)


def test_a_flag_changes_where_it_was_given(cudalock):
    text = f'{HEAD}dependencies = ["torch==2.11.0"]\n[tool.cudalock]\ngpus = ["A100"]\n'
    TOML.write_text(f'{text}driver = "535.183.01"\n')
    number = number_of(cudalock("resolve", "--json"), "Install driver")
    assert cudalock("resolve", "--apply-fix", number).pins == {"torch": "2.11.0"}
    assert TOML.read_text().startswith(f'{text}driver = "580')
    assert cudalock("resolve", "--check").code == 0


def test_a_flag_that_the_lock_kept_is_left_out(cudalock):
    TXT.write_text("torch\n")
    host = ("--driver=580.65.06", "--gpu=A100")
    assert cudalock("resolve", *host, "--cuda=12").pins == {"torch": "2.10.0"}
    number = number_of(cudalock("add", "torch==2.11.0", "--json"), "Leave out --cuda")
    assert cudalock("add", "torch==2.11.0", "--apply-fix", number).pins == {"torch": "2.11.0"}
    assert (TXT.read_text(), "cuda" in tool()["flags"]) == ("torch==2.11.0\n", False)


def test_another_python_widens_the_projects_range(cudalock, index):
    index.add("old", tag=f"cp310-cp310-{WHEEL_PLATFORM}")
    TOML.write_text(f'{HEAD}requires-python = ">=3.11,<4"\ndependencies = ["old"]\n')
    fix = cudalock("resolve", "--json").json["fixes"][0]
    assert cudalock("explain", *fix["args"]).code == 0
    assert cudalock("resolve", "--apply-fix=1").pins == {"old": "1.0"}
    assert '"<4,>=3.10"' in TOML.read_text()
    assert cudalock("resolve", "--check").code == 0


def test_each_target_has_its_fix(cudalock):
    own = '{driver = "535.183.01", gpus = ["A100"], requirements = ["torch==2.11.0"]}'
    TOML.write_text(f"{HEAD}[tool.cudalock.targets]\na = {own}\nb = {own}\n")
    before = TOML.read_text()
    assert (cudalock("resolve", "--apply-fix=1").code, TOML.read_text()) == (1, before)
    assert cudalock("resolve", "--apply-fix=1", "--apply-fix=1").code == 0
    assert TOML.read_text() == before.replace("2.11.0", "2.10.0")


def test_typed_requirements(cudalock):
    result = cudalock("resolve", "torch==2.11.0", "lib", *HOST, "--apply-fix=1")
    assert result.pins == {"torch": "2.10.0", "lib": "1"}


def test_a_fix_that_is_not_there(cudalock):
    TXT.write_text("torch==2.11.0\n")
    result = cudalock("resolve", *HOST, "--apply-fix=9")
    assert (result.code, list(Path().iterdir())) == (2, [TXT])
    assert "1: Use torch 2.10.0" in result.err


def test_another_file_adds_to_the_projects_lock(cudalock):
    TXT.write_text("lib\n")
    Path("gpu.txt").write_text("torch\n")
    assert cudalock("resolve", *HOST).pins == {"lib": "1"}
    assert list(cudalock("resolve", "-r", "gpu.txt").pins) == ["lib", "torch"]
    assert list(cudalock("resolve", "-r", "gpu.txt", "--fresh", *HOST).pins) == ["torch"]
