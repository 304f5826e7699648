"""A framework is rows in the data, with no code of its own."""

import re
import subprocess

import pytest

from cudalock.facts import frameworks
from cudalock.facts.tables import read_text
from support.systems import PYTHON, linux

MADE_UP = """
[loom]
leads = true
extras = ["loom"]

[[loom.bound]]
package = "shuttle"
releases = "<2"
works-with = "<3"
source = "this test"
"""
HOST = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04")


@pytest.fixture
def loom(index, monkeypatch):
    for version in "123":
        index.add("loom", version)
    caches = (frameworks.frameworks, frameworks.leaders, frameworks.rows)
    monkeypatch.setattr(frameworks, "read_text", lambda name: read_text(name) + MADE_UP)
    for each in caches:
        each.cache_clear()
    yield
    for each in caches:
        each.cache_clear()


def test_a_recorded_bound_holds_a_leader_back_and_says_so(index, cudalock, loom):
    index.add("shuttle", "1", requires=["loom"])
    result = cudalock("resolve", "shuttle", *HOST)
    assert result.pins == {"shuttle": "1", "loom": "2"}
    assert "loom 2, not 3: shuttle 1 needs loom<3" in result.out


def test_a_bound_under_a_frameworks_extra_steers(index, cudalock, loom):
    index.add("weft", "1", extras=["loom"], requires=["loom<2; extra == 'loom'"])
    assert cudalock("resolve", "weft", "loom", *HOST).pins == {"weft": "1", "loom": "1"}


def test_every_row_has_a_source_and_only_documented_keys():
    documented = set(re.findall(r"`([\w-]+)`", read_text("README.md").partition("## framew")[2]))
    for framework in frameworks.frameworks():
        assert framework.table.keys() <= documented
        rows = [row for rows in framework.table.values() if isinstance(rows, list) for row in rows]
        for row in (row for row in rows if isinstance(row, dict)):
            assert row["package"] and row["source"] and row.keys() <= documented


def test_tensorflow_needs_a_target_unless_its_extra_is_asked_for(index, cudalock):
    index.add("tensorflow", "2.18.0", extras=["and-cuda"])
    index.add("tf-keras", "2.18.0", requires=["tensorflow"])
    result = cudalock("resolve", "tf-keras", "--platform=linux-x86_64")
    assert result.code == 2 and "--cuda cpu" in result.err
    assert cudalock("resolve", "tensorflow[and-cuda]", "--platform=linux-x86_64").code == 0


@linux
def test_an_old_tensorflow_is_led_to_libdevice(index, cudalock):
    index.add("tensorflow", "2.13.1")
    index.add("nvidia-cuda-nvcc-cu11", "11.8.89")
    assert cudalock("resolve", "tensorflow", *HOST).code == 0
    assert cudalock("install", "--ignore-host", "--prefix", "a b").code == 0
    command = [f"a b/{PYTHON}", "-c", "import os; print(os.environ['XLA_FLAGS'])"]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.fullmatch(r'--xla_gpu_cuda_data_dir="/.*/a b/.*/nvidia/cuda_nvcc"\n', printed)
