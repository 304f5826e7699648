"""What keeps runs fast, checked without a stopwatch. `benchmark.py` has the times."""

import queue
import subprocess
import sys
import tomllib

import pytest

from cudalock.files import parse_toml
from cudalock.model.metadata import Metadata
from cudalock.net.progress import Tally, Waits
from cudalock.sources.index import pages
from support.fakes import torch_wheel
from support.packages import dynamic_sdist, metadata_text

TARGET = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04")
SLOW = {
    "elftools",
    "filelock",
    "pefile",
    "pypi_simple",
    "rattler",
    "requests",
    "rich.console",
    "urllib.request",
}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from cudalock.cli.main import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("arguments", "also"),
    [
        (["--help"], {"packaging", "dataclasses"}),
        (["resolve", "--check"], {"cudalock.solve", "tomlkit"}),
        (["resolve", "torch", *TARGET, "--offline", "--upgrade"], set()),
    ],
)
def test_slow_libraries_load_only_where_they_are_used(index, cudalock, arguments, also):
    index.publish(torch_wheel())
    assert cudalock("resolve", "torch", *TARGET).code == 0
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], text=True)
    assert not (SLOW | also) & set(printed.splitlines()[-1].split())


@pytest.mark.parametrize("api", ["json", "html"])
def test_only_the_releases_that_are_looked_at_are_unpacked(index, cudalock, monkeypatch, api):
    index.api = api
    for version in range(1, 101):
        index.add("many", str(version))
    unpacked, dist_file = set(), pages.dist_file

    def counting(entry, *place):
        unpacked.add(entry["filename"])
        return dist_file(entry, *place)

    monkeypatch.setattr(pages, "dist_file", counting)
    assert cudalock("resolve", "many<51").pins == {"many": "50"}
    assert unpacked == {"many-50-py3-none-any.whl"}


def test_no_sdist_is_built_for_the_extra_of_a_release_that_is_not_chosen(index, cudalock):
    index.publish(dynamic_sdist("kit", "1"))
    index.add("kit", "2", extras=["cpu"])
    index.add("kit", "3", extras=["cpu"], requires=["lib>1; extra == 'cpu'"])
    index.add("lib", "1")
    assert cudalock("resolve", "kit[cpu]").pins == {"kit": "2"}
    assert not index.paths(".tar.gz")


def test_a_malformed_requirement_spoils_only_its_extra(index, cudalock):
    index.add("kit", "1", extras=["docs"])
    index.add("kit", "2", extras=["docs"], requires=["sphinx >=> 1; extra == 'docs'"])
    assert cudalock("resolve", "kit[docs]").pins == {"kit": "1"}
    assert cudalock("resolve", "kit", "--upgrade").pins == {"kit": "2"}
    assert cudalock("install").code == 0


@pytest.mark.parametrize(
    ("marker", "is_plain"),
    [
        ("(os_name == 'nt' or os_name == 'posix') and extra == 'gpu'", False),
        ("os_name == 'posix' or (os_name == 'nt') and extra == 'gpu'", True),
        ("(os_name == 'posix') or (os_name == 'nt' or os_name == 'x') and extra == 'gpu'", True),
    ],
)
def test_a_requirement_is_skipped_unread_only_if_it_needs_its_extra(marker, is_plain):
    metadata = Metadata.parse(metadata_text("kit", "1", [f"part; {marker}"]))
    assert (len(metadata.requirements("")), len(metadata.requirements("gpu"))) == (is_plain, 1)


def test_checking_parses_the_lock_once(index, cudalock, monkeypatch):
    index.add("a")
    assert cudalock("resolve", "a").code == 0
    parse_toml.cache_clear()
    parsed, loads = [], tomllib.loads
    monkeypatch.setattr(tomllib, "loads", lambda s, **more: parsed.append(s) or loads(s, **more))
    assert cudalock("resolve", "--check").code == 0
    assert sum("lock-version" in text for text in parsed) == 1


def test_a_long_wait_is_named_once_and_without_secrets(monkeypatch):
    monkeypatch.setattr("cudalock.net.progress.SILENCE", 0.01)
    said = queue.Queue()
    waits = Waits(said.put)
    waits.start()
    with waits.on("waiting for https://me:secret@example.org/simple/a/"), waits.on("reading b"):
        assert said.get(timeout=60) == "waiting for https://example.org/simple/a/"
    with waits.on("reading c"):
        assert said.get(timeout=60) in ("reading c", "reading b")
    waits.close()


def test_a_long_download_is_told_in_bytes_and_at_most_twenty_times(monkeypatch):
    monkeypatch.setattr("cudalock.net.progress.SILENCE", 0)
    tally = Tally((said := []).append)
    for name in "ab":
        tally.expect(name, 500_000_000)
    for step in range(1, 501):
        tally.advance("a", step * 1_000_000)
    tally.advance("b")
    assert (said[0], said[-1]) == ("downloaded 51.0 MB of 1.0 GB", "downloaded 1.0 GB of 1.0 GB")
    assert len(said) <= 20
