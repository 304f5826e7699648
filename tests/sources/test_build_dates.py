"""A source is built with the tools of its own time, and with today's where those do not do."""

import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from cudalock.files import cache_dir
from support.packages import dynamic_sdist, wheel
from support.projects import commit, imports, write_project

# The first year whose tools know the Python that runs the tests.
YEAR = sys.version_info.minor + 2012
RECENT = f"{datetime.now(UTC) - timedelta(days=30):%FT%TZ}"
HOOK = "def get_requires_for_build_wheel(*_, **__):\n    "


def day(year, month=1):
    return f"{year}-{month:02}-15T00:00:00Z"


def add_tool(index, name, times):
    for version, uploaded in times.items():
        index.publish(wheel(name, version), uploaded=uploaded)


@pytest.fixture
def builds(index):
    """Publishes an sdist, and returns a function that lists the releases that have built it."""
    add_tool(index, "tool", {"1": day(2015), "2": day(YEAR - 1, 11), "3": day(YEAR, 3)})
    add_tool(index, "tool", {"4": RECENT})
    log = Path("tools.log").absolute()

    def publish(uploaded, tool="tool", then="", **options):
        code = f"import {tool}\nprint({tool}.__version__, file=open({str(log)!r}, 'a'), flush=True)"
        sdist = dynamic_sdist("old", build_requires=[tool], prelude=f"{code}\n{then}", **options)
        index.publish(sdist, uploaded=uploaded)
        return seen

    def seen():
        versions = list(dict.fromkeys(log.read_text().split()))
        log.unlink()
        return versions

    return publish


@pytest.mark.parametrize(
    ("uploaded", "then", "tools"),
    [
        pytest.param(day(YEAR, 6), "", ["3"], id="of its time"),
        pytest.param(day(2016), "", ["2"], id="no older than the Python"),
        pytest.param(f"{datetime.now(UTC) - timedelta(days=60):%FT%TZ}", "", ["4"], id="recent"),
        pytest.param(None, "", ["4"], id="undated"),
        pytest.param(
            day(YEAR, 6), "assert tool.__version__ == '4'", ["3", "4"], id="only today's do"
        ),
    ],
)
def test_an_sdists_tools(cudalock, builds, uploaded, then, tools):
    seen = builds(uploaded, then=then)
    assert cudalock("resolve", "old").pins == {"old": "1.0"}
    assert seen() == tools
    assert cudalock("install").code == 0
    assert seen() == tools


def test_a_tool_with_no_upload_time_still_builds(index, cudalock, builds):
    add_tool(index, "undated", {"1": None})
    seen = builds(day(YEAR, 6), "undated")
    assert cudalock("sync", "old").code == 0
    assert seen() == ["1"]


def test_a_dated_build_gets_what_it_takes_for_granted_of_that_date(index, cudalock, builds):
    add_tool(index, "pip", {"1": day(2015), "2": RECENT})
    seen = builds(day(YEAR, 6), then=f"{HOOK}import pip; assert pip.__version__ == '1'; return []")
    assert cudalock("sync", "old").code == 0
    assert seen() == ["3"]


def test_a_tool_that_a_script_fetches_with_pip_is_of_its_date(index, cudalock, builds, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    add_tool(index, "fetched", {"1": day(2015), "2": RECENT})
    code = f"""{HOOK}import importlib.util, subprocess, sys
    if not importlib.util.find_spec("fetched"):
        subprocess.check_call([sys.executable, "-m", "pip", "wheel", "--quiet", "fetched>=1"])
    assert importlib.import_module("fetched").__version__ == "1"
    return []"""
    seen = builds(day(YEAR, 6), then=code)
    assert cudalock("sync", "old").code == 0
    assert seen() == ["3"]


def test_an_old_sdist_installs_although_uv_cannot_read_its_metadata(index, cudalock):
    index.publish(dynamic_sdist("old", requires=["other (>=3.) ; extra == 'all'"]))
    assert cudalock("sync", "old").pins == {"old": "1.0"}
    assert imports("import old")


@pytest.mark.parametrize("uploaded", [day(YEAR, 6), RECENT, None], ids=["old", "recent", "undated"])
def test_todays_tools_build_what_uv_cannot_read(index, cudalock, builds, uploaded):
    lax = ["other (>=3.) ; extra == 'all'"]
    seen = builds(uploaded, then="assert tool.__version__ == '4'", requires=lax)
    index.publish(dynamic_sdist("also-lax", requires=lax), uploaded=RECENT)
    index.publish(dynamic_sdist("sound"), uploaded=RECENT)
    assert cudalock("resolve", "old", "also-lax", "sound", "tool").code == 0
    seen()
    result = cudalock("install")
    assert result.code == 0, result.err
    assert seen()[-1] == "4"
    assert imports("import old, also_lax, sound, tool")


def test_each_lock_builds_with_its_own_numpy(index, cudalock, builds):
    add_tool(index, "numpy", {"1.0": day(YEAR, 4), "1.5": day(YEAR, 3), "2.0": RECENT})
    seen = builds(day(YEAR, 6), "numpy")
    cudalock("resolve", "old")
    assert seen() == ["1.5"]
    for version in ("1.0", "2.0"):
        assert cudalock("sync", "old", f"numpy=={version}", "--fresh").code == 0
        assert seen() == [version]


@pytest.mark.parametrize("kind", ["editable", "folder", "git"])
@pytest.mark.parametrize(("as_of", "version"), [(f"{YEAR}-06-01", "3"), ("today", "4")])
def test_a_tree_gets_the_tools_of_the_locks_day(cudalock, builds, kind, as_of, version):
    write_project(folder := Path("lib").absolute(), "lib", [], is_static=False, tools=["tool"])
    with (folder / "backend.py").open("a") as backend:
        backend.write(f"\nassert tool.__version__ == {version!r}\n")
    commit(folder)
    asked = {"editable": ["-e", "./lib"], "folder": ["./lib"], "git": [f"git+{folder.as_uri()}"]}
    assert cudalock("sync", *asked[kind], f"--as-of={as_of}").code == 0
    assert imports("import lib")


@pytest.mark.parametrize(
    ("then", "requires", "tools"),
    [
        pytest.param("", [], ["3"], id="of its time"),
        pytest.param("", ["other (>=3.) ; extra == 'all'"], ["3"], id="not built by uv"),
        pytest.param("assert tool.__version__ == '4'", [], ["3", "4"], id="only today's do"),
        pytest.param(
            "assert tool.__version__ == '4'",
            ["other (>=3.) ; extra == 'all'"],
            ["3", "4"],
            id="only today's do, and not by uv",
        ),
    ],
)
def test_a_carried_folder_has_the_same_tools(index, cudalock, builds, then, requires, tools):
    seen = builds(day(YEAR, 6), then=then, requires=requires)
    assert cudalock("resolve", "old").code == cudalock("install", "--download=my files").code == 0
    assert seen() == tools
    shutil.rmtree(cache_dir())
    index.requests.clear()
    result = cudalock("install", "--offline", "--find-links=my files")
    assert (result.code, index.requests) == (0, []), result.err
    assert seen() == tools
