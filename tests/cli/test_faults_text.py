"""Odd paths and names in scripts and exports, and files in formats that do not exist yet."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cudalock.host import hostfile
from cudalock.lock_format import BASE_FORMAT
from support.faulty import faulty, publish
from support.native import FIXTURES
from support.projects import write_project
from support.systems import IS_WINDOWS, linux

__all__ = ["faulty"]

LOCK = Path("pylock.toml")
ODD = "a b'c\"d$(touch ran)`touch ran`${HOME}\ntouch ran #<&>]]--{root}é"
if IS_WINDOWS:  # It allows none of these in a name.
    ODD = re.sub('["<>\n]', "", ODD)


@pytest.mark.parametrize("kind", ["archive", "conda"])
def test_activating_a_prefix_with_any_name(faulty, cudalock, monkeypatch, kind):
    assert cudalock("resolve", *publish(kind, faulty, monkeypatch)).code == 0
    result = cudalock("install", "--ignore-host", "--prefix", ODD)
    assert result.code == 0, result.err
    name, ending = ("LIBTORCH", "/libtorch") if kind == "archive" else ("CONDA_PREFIX", "")
    script = f'. "$0/bin/activate"; printf "%s|" "${name}" "$(command -v python)"; deactivate'
    done = subprocess.run(["bash", "-c", script, ODD], capture_output=True, text=True)
    root = Path(ODD).absolute()
    assert (done.stdout, done.stderr) == (f"{root}{ending}|{root}/bin/python|", "")
    assert sorted(os.listdir()) == [ODD, "pylock.toml"]


@pytest.mark.parametrize("form", ["nuget", "notebook"])
def test_a_prefix_in_a_dotnet_export(cudalock, form):
    shutil.copy(FIXTURES / "pylock.v2.toml", LOCK)
    text = cudalock("export", f"--format={form}", "--prefix", ODD).out
    if form == "nuget":
        assert len(ElementTree.fromstring(text).findall(".//PackageReference")) == 2
    (literal,) = re.findall(r"Load\((.*)\);$", text, re.MULTILINE)
    assert json.loads(literal) == str(Path(ODD, "libtorch/lib/libtorch.so").absolute())


def test_a_folder_in_the_lock_and_in_requirements(index, cudalock):
    name = ODD.replace("\n", "")
    write_project(Path(name), "tool", [])
    assert cudalock("resolve", f"tool @ {Path(name).absolute().as_uri()}").code == 0
    assert tomllib.loads(LOCK.read_text("utf-8"))["packages"][0]["directory"]["path"] == name
    lines = cudalock("export", "--format=requirements").out.splitlines()
    assert shlex.split(lines[-1].removeprefix("#"))[-1] == f"./{name}/"


def test_a_url_and_a_hash_stay_one_word_in_requirements(index, cudalock):
    dist = index.add("a")
    assert cudalock("resolve", "a").code == 0
    odd = json.dumps("${HOME}\t--no-index \n#\\")[1:-1]
    LOCK.write_text(LOCK.read_text().replace("/files/", f"/{odd}/").replace(dist.sha256, odd))
    _, line = cudalock("export", "--format=requirements").out.splitlines()
    assert (len(line.split()), "${" in line, "\\" in line) == (4, False, False)


@linux
def test_a_locks_name_in_a_dockerfile(cudalock):
    name = "pylock.a b'\"$HOME*.toml"
    shutil.copy(FIXTURES / "pylock.v1.toml", name)
    text = cudalock("export", name, "--format=dockerfile").out
    pattern = json.loads(re.search(r"^COPY (.*)", text, re.MULTILINE)[1])[0]
    assert ([path.name for path in Path().glob(pattern)], set(pattern) & set("$'\"")) == (
        [name],
        set(),
    )
    assert shlex.split(re.search(r"/opt/env -r (.*) \\", text)[1])[0] == name


@pytest.mark.parametrize(
    "command",
    [
        ["resolve", "a"],
        ["resolve", "a", "--check"],
        ["explain", "--why=a"],
        ["install"],
        ["export", "--format=requirements"],
        ["host", "--host=pylock.toml"],
    ],
    ids=" ".join,
)
def test_a_later_lock_is_refused_by_its_format_and_kept(index, cudalock, command):
    index.add("a")
    for text, message in [
        ('lock-version = "1.0"\n[tool.cudalock]\nformat = 99\n', "has lock format 99"),
        ('lock-version = "2.0"\n', "has lock-version 2.0"),
    ]:
        LOCK.write_text(text)
        result = cudalock(*command)
        assert (result.code, message in result.err, LOCK.read_text()) == (2, True, text)


def test_every_format_has_a_sample():
    def samples(pattern):
        return [tomllib.loads(path.read_text()) for path in FIXTURES.glob(pattern)]

    locks = {each["tool"]["cudalock"]["format"] for each in samples("pylock.v*.toml")}
    assert locks == set(range(1, BASE_FORMAT + 1))
    hosts = {each["format"] for each in samples("host-v*.toml")}
    assert hosts == set(range(1, hostfile.FLEET_FORMAT + 1))
