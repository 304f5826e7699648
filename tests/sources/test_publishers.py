"""Wheels from loopback copies of their publishers' places. `scenarios` has the choice of one."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from cudalock.net.layers import PYG_PAGES, Layer
from cudalock.net.settings import load_settings
from support.fakes import torch_wheel
from support.packages import sdist, wheel
from support.publishers import publish_apart
from support.systems import PYTHON

TARGET = ("--driver", "535.183.01", "--gpu", "A100")
LISTING = "/api.github.com/repos/Dao-AILab/flash-attention/releases"
VERSION = "2.8.3+cu12torch2.5cxx11abiFALSE"


@pytest.fixture
def prebuilt(index, monkeypatch):
    monkeypatch.setenv("CUDALOCK_PUBLISHERS", index.base)
    index.publish(torch_wheel("2.5.1"))
    index.publish(sdist("flash-attn", "2.8.3", ["torch"]))
    return wheel("flash-attn", VERSION, ["torch"], inner="2.8.3")


@pytest.mark.parametrize("digest", [True, False])
def test_it_is_locked_with_its_hash_and_installs(prebuilt, index, cudalock, digest):
    publish_apart(index, prebuilt, digest=digest)
    result = cudalock("resolve", "flash-attn", *TARGET)
    assert f", from {index.base}/github.com/Dao-AILab/flash-attention/releases/" in result.out
    package = tomllib.loads(Path("pylock.toml").read_text())["packages"][0]
    assert package["archive"]["hashes"] == {"sha256": prebuilt.sha256}
    assert cudalock("install", "--ignore-host").code == 0
    assert subprocess.run([f".venv/{PYTHON}", "-c", "import flash_attn"]).returncode == 0
    assert "Nothing to do" in cudalock("install", "--ignore-host").out
    before = Path("pylock.toml").read_bytes()
    assert cudalock("resolve", "flash-attn", *TARGET, "--offline", "--upgrade").code == 0
    assert Path("pylock.toml").read_bytes() == before


@pytest.mark.parametrize("fault", [403, 404, 429, b"<html>", b'{"message": "moved"}'])
def test_a_list_that_cannot_be_had_is_never_passed_over_in_silence(
    prebuilt, index, cudalock, fault
):
    publish_apart(index, prebuilt)
    index.faults[LISTING] = [fault] * 9
    result = cudalock("resolve", "flash-attn", *TARGET, "--json")
    assert result.pins["flash-attn"] == "2.8.3"
    assert "index-unreachable" in result.codes("warnings")
    assert cudalock("resolve", "flash-attn", *TARGET, "--no-build").code == 4


def test_nor_does_it_move_a_pin(prebuilt, index, cudalock):
    publish_apart(index, prebuilt)
    cudalock("resolve", "flash-attn", *TARGET)
    before = Path("pylock.toml").read_bytes()
    index.faults[LISTING] = [403] * 9
    result = cudalock("resolve", "flash-attn", "torch", *TARGET)
    assert (result.code, Path("pylock.toml").read_bytes()) == (4, before)
    assert "would be at its publisher" in result.err


def test_a_full_page_of_releases_is_followed_by_the_next(prebuilt, index, cudalock):
    publish_apart(index, prebuilt)
    index.faults[LISTING] = [json.dumps([{"assets": []}] * 100).encode()]
    assert cudalock("resolve", "flash-attn", *TARGET).pins["flash-attn"] == VERSION.lower()
    assert index.paths(LISTING)[-1].endswith("page=2")


def test_a_private_package_of_that_name_is_not_replaced(prebuilt, index, new_index, cudalock):
    publish_apart(index, prebuilt)
    private = new_index()
    private.add("flash-attn", "2.0")
    result = cudalock("resolve", "flash-attn", *TARGET, "--extra-index-url", private.url)
    assert (result.pins, index.paths(LISTING)) == ({"flash-attn": "2.0"}, [])


@pytest.mark.parametrize(
    ("change", "is_offered"),
    [
        ([], True),
        (["torch==2.16.0"], False),
        (["deepspeed<0.19"], False),
        (["--python=3.8"], False),
        (["--driver=470.256.02"], False),
        (["--platform=linux-aarch64"], False),
    ],
)
def test_a_vendors_index_is_offered_only_for_what_its_docs_list(
    index, cudalock, change, is_offered
):
    index.add("torch", "2.16.0")
    for version in ("0.18.0", "0.19.2"):
        index.publish(sdist("deepspeed", version))
    target = ["--driver=580.95.05", "--gpu=A100", "--python=3.11", "--platform=linux-x86_64"]
    typed, flags = ([w for w in change if w.startswith("-") is kind] for kind in (False, True))
    result = cudalock("explain", "deepspeed", *typed, "--no-build", *target, *flags, "--json")
    assert result.code == 1
    offers = [fix for fix in result.json["fixes"] if "wheels.astral.sh" in fix["message"]]
    assert [list(fix) for fix in offers] == [["message"]] * is_offered


def test_a_files_link_to_pygs_pages_is_not_followed_while_publishers_are_off(monkeypatch):
    links = [f"{PYG_PAGES[1]}torch-1.8.0+cpu.html", "https://example.invalid/wheels"]
    assert load_settings([Layer(find_links=links)], {}).find_links == (links[1],)
    monkeypatch.delenv("CUDALOCK_PUBLISHERS")
    assert len(load_settings([Layer(find_links=links)], {}).find_links) == 2
