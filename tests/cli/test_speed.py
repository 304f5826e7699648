"""What keeps runs fast, checked without a stopwatch. `benchmark.py` has the times."""

import gc
import queue
import subprocess
import sys
import tomllib

import pytest

from cudalock import api
from cudalock.files import parse_toml
from cudalock.model.metadata import Metadata
from cudalock.net.progress import Tally, Waits
from cudalock.pysource.walk import Walk
from cudalock.sources.index import pages
from support.fakes import torch_wheel
from support.native import libraries
from support.packages import dynamic_sdist, metadata_text, wheel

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
NATIVE, PURE = "py3-none-manylinux_2_17_x86_64", "py3-none-any"
TODAY = "--as-of=today"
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


@pytest.mark.parametrize("kind", ["json", "html"])
def test_only_the_releases_that_are_looked_at_are_unpacked(index, cudalock, monkeypatch, kind):
    index.api = kind
    for version in range(1, 101):
        index.add("many", str(version))
    unpacked, dist_file = set(), pages.dist_file

    def counting(entry, *place):
        unpacked.add(entry["filename"])
        return dist_file(entry, *place)

    monkeypatch.setattr(pages, "dist_file", counting)
    assert cudalock("resolve", "many<51").pins == {"many": "50"}
    assert unpacked == {"many-50-py3-none-any.whl"}


def test_a_page_with_no_tag_is_read_again_only_if_it_has_changed(index, cudalock, monkeypatch):
    index.has_tags = False
    index.add("a", "1", requires=["b"])
    index.add("b", "1")
    assert cudalock("resolve", "a").code == 0
    index.add("b", "2")
    read, pack = [], pages.pack
    monkeypatch.setattr(pages, "pack", lambda found, name: read.append(name) or pack(found, name))
    assert cudalock("resolve", "a", "--upgrade").pins == {"a": "1", "b": "2"}
    assert read == ["b"]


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


@pytest.fixture
def aged(index):
    """`app` imports what `base` 2 has dropped, and with `extra` there, what `other` 2 has."""
    for name in ("base", "other"):
        for version, year, text in (("1", 2022, "old = 1"), ("2", 2025, "")):
            dist = wheel(name, version, files={f"{name}/__init__.py": text})
            index.publish(dist, uploaded=f"{year}-01-01T00:00:00Z")
    code = "from base import old\nif is_extra_available():\n    from other import old"
    app = wheel("app", "1", ["base", "other"], files={"app/__init__.py": code})
    index.publish(app, uploaded="2022-06-01T00:00:00Z")
    index.add("extra")
    index.add("bystander")


def test_no_part_of_a_wheel_is_fetched_twice(index, cudalock, aged):
    assert cudalock("resolve", "app", TODAY).pins["base"] == "1"
    fetched = [path for path in index.paths("/app-") if path.endswith(".whl")]
    assert len(fetched) == 1


def test_code_is_walked_again_only_if_what_it_asks_about_has_changed(cudalock, aged, monkeypatch):
    assert cudalock("resolve", "app", TODAY).pins["other"] == "2"
    walks, run = [], Walk.run
    monkeypatch.setattr(Walk, "run", lambda self: walks.append(run(self)))
    assert cudalock("resolve", "app", "bystander", TODAY, "--upgrade").pins["base"] == "1"
    assert not walks
    assert cudalock("resolve", "app", "extra", TODAY, "--upgrade").pins["other"] == "1"
    assert walks


@pytest.mark.parametrize(
    ("tag", "requires", "is_read"),
    [(NATIVE, "base>=1", False), (NATIVE, "base", True), (PURE, "base>=1", True)],
)
def test_a_compiled_packages_floor_vouches_for_older_releases(
    index, cudalock, tag, requires, is_read
):
    for version, year, text in (("1", 2022, ""), ("2", 2025, "new = 1")):
        dist = wheel("base", version, files={"base/__init__.py": text})
        index.publish(dist, uploaded=f"{year}-01-01T00:00:00Z")
    app = wheel("app", "1", [requires], tag=tag, files={"app/__init__.py": "from base import new"})
    index.publish(app, uploaded="2026-06-01T00:00:00Z")
    result = cudalock("resolve", "app", "base==1", *TARGET, TODAY, "--json")
    assert result.codes("warnings") == ["api-mismatch"] * is_read


@pytest.mark.parametrize(
    ("readme", "host", "is_read"),
    [
        ("Tables. " * 100, "", False),
        ("Tables. " * 100 + "On a GPU too.", "", True),
        ("Tables.", "", True),
        ("Tables. " * 100, 'glibc = "2.41"', True),
        ("Tables. " * 100, 'libraries = ["libc.so.6"]', True),
    ],
)
def test_libraries_are_read_only_where_something_calls_for_it(
    index, cudalock, tmp_path, readme, host, is_read
):
    files = libraries("kit/_C.so: module") | {"kit/__init__.py": "from . import _C"}
    index.publish(wheel("kit", tag=NATIVE, files=files, readme=readme))
    (path := tmp_path / "node.toml").write_text(f"format = 2\n[[hosts]]\n{host}\n")
    result = cudalock("resolve", "kit", *TARGET[:2], "--host", str(path))
    assert result.code == 0
    assert ("reading the libraries of kit" in result.err) == is_read


@pytest.mark.parametrize(
    ("bound", "is_read"),
    [(">=1.23,<2.5", False), (">=2", False), ("<3", True), (">=1; python_version>='2'", True)],
)
def test_a_bound_that_knows_numpy_2_spares_the_libraries(index, cudalock, bound, is_read):
    index.add("numpy", "2.1")
    files = libraries("kit/_C.so: module") | {"kit/__init__.py": "from . import _C"}
    kit = wheel("kit", requires=[f"numpy{bound}"], tag=NATIVE, files=files)
    index.publish(kit, uploaded="2025-01-01T00:00:00Z")
    index.add("app", requires=["kit"])
    result = cudalock("resolve", "app", *TARGET)
    assert (result.code, "reading the libraries of kit" in result.err) == (0, is_read)


def test_the_api_collects_garbage_seldom_and_only_while_it_works(index, monkeypatch):
    index.add("a")
    own, seen, pack = gc.get_threshold(), [], pages.pack
    monkeypatch.setattr(pages, "pack", lambda *page: seen.append(gc.get_threshold()) or pack(*page))
    api.resolve("a")
    assert seen[0] > own == gc.get_threshold()
