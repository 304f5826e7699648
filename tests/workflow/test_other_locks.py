"""A first lock starts from the pins of uv or Poetry. All is loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.fakes import torch_wheel
from support.projects import commit, write_project

HEAD = '[project]\nname = "mine"\nversion = "1"\n'
HOST = ("--driver=535.183.01", "--gpu=A100")


@pytest.fixture(autouse=True)
def packages(index):
    for version in ("1", "2", "3"):
        index.add("lib", version, requires=["dep"])
        index.add("dep", version)
    Path("pyproject.toml").write_text(f'{HEAD}dependencies = ["lib"]\n')


def write_lock(name, *packages):
    entries = (f'[[package]]\nname = "{n}"\nversion = "{v}"\n{rest}\n' for n, v, rest in packages)
    Path(name).write_text("".join(entries))


def test_a_lock_that_uv_wrote(cudalock, index, tmp_path):
    write_project(tmp_path / "part", "part", [])
    first = commit(tmp_path / "part")
    source = f'part = {{git = "{(tmp_path / "part").as_uri()}", branch = "main"}}'
    text = f'{HEAD}dependencies = ["lib", "part"]\n[tool.uv.sources]\n{source}\n'
    Path("pyproject.toml").write_text(text)
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--python", sys.executable]
    subprocess.run([*command, "--default-index", index.url], check=True)
    index.add("lib", "4", requires=["dep"])
    index.add("dep", "4")
    (tmp_path / "part/part.py").write_text("# Later\n")
    commit(tmp_path / "part")

    result = cudalock("resolve", "--json")
    versions = {each["name"]: each["version"] for each in result.json["packages"]}
    assert versions == {"lib": "3", "dep": "3", "part": "1.0"}
    assert (result.json["pins_from"], first in Path("pylock.toml").read_text()) == ("uv.lock", True)


def test_only_what_the_host_rules_out_moves(cudalock, index):
    for version, cuda in (("2.10.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
    index.add("dep", "2.5rc1")
    Path("pyproject.toml").write_text('[tool.poetry.dependencies]\nlib = "*"\ntorch = "*"\n')
    write_lock(
        "poetry.lock", ("Lib", "1", ""), ("dep", "2.5rc1", ""), ("torch", "2.11.0+cu130", "")
    )
    result = cudalock("resolve", *HOST)
    assert result.pins == {"lib": "1", "dep": "2.5rc1", "torch": "2.10.0"}
    assert "Kept the pins of poetry.lock, except\n  torch 2.11.0 -> 2.10.0\nHost" in result.out


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (
            "uv.lock",
            "resolution-markers = [\"python_full_version < '3.11' and extra == 'extra-4-mine-a'\"]",
            "resolution-markers = [\"python_full_version >= '3.11'\"]",
        ),
        (
            "poetry.lock",
            'groups = ["main"]\nmarkers = {main = "python_version < \'3.11\'"}',
            "markers = \"python_version >= '3.11'\"",
        ),
        ("poetry.lock", 'python-versions = "*"', 'python-versions = ">=3.11,<4.0"'),
    ],
)
def test_the_pin_is_the_one_for_the_target(cudalock, name, old, new):
    write_lock(name, ("lib", "1", old), ("lib", "2", new), ("odd", "not one", "source = 1"))
    assert cudalock("resolve", "--python=3.10").pins["lib"] == "1"
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "--python=3.12").pins["lib"] == "2"


def test_a_pin_is_not_worth_compiling_for(cudalock):
    files = 'files = [{file = "lib-1-cp38-cp38-win_amd64.whl"}, {file = "lib-1.tar.gz"}]'
    write_lock("poetry.lock", ("lib", "1", files), ("dep", "1", ""))
    assert cudalock("resolve").pins == {"lib": "3", "dep": "1"}


def test_upgrades_and_our_own_lock_come_first(cudalock):
    write_lock("uv.lock", ("lib", "1", ""), ("dep", "1", ""))
    assert cudalock("resolve", "--upgrade", "dep").pins == {"lib": "1", "dep": "3"}
    assert cudalock("resolve").pins == {"lib": "1", "dep": "3"}
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "--upgrade").pins == {"lib": "3", "dep": "3"}


def test_a_member_starts_from_its_workspaces_lock(cudalock, monkeypatch):
    write_lock("uv.lock", ("lib", "2", ""))
    Path("app").mkdir()
    Path("pyproject.toml").rename("app/pyproject.toml")
    Path("pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["app"]\n')
    monkeypatch.chdir("app")
    assert cudalock("resolve").pins["lib"] == "2"
