"""Every kind of source, against loopback servers that fail in every way."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
import requests
import tomlkit

from cudalock.errors import Incompatible, NoAnswer
from cudalock.facts import torch
from cudalock.net.http import Http
from cudalock.net.settings import IndexSettings
from cudalock.urls import without_credentials
from support.channel import Channel
from support.fakes import torch_wheel
from support.faulty import BULK, GPU, LOGIN_PAGE, faulty, publish
from support.feeds import CUDA_PACKAGE
from support.index import basic
from support.packages import sdist, wheel
from support.projects import commit, write_project
from support.publishers import publish_apart

__all__ = ["faulty"]

LOCK = Path("pylock.toml")
WHEEL = "a-2-py3-none-any.whl"
NUPKG = "part1.2.1.0.1.nupkg"
FAULTS = ["truncate", "cut", 429, LOGIN_PAGE, b""]


def check_faults(server, ending, faults, run, result):
    """A lasting fault is no answer, and leaves nothing behind that spoils the next run."""
    for fault in faults:
        server.fail(ending, fault)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PIP_RETRIES", "0")
            failed = run()
        assert (fault, failed.code, result()) == (fault, 4, None), failed.err
        assert 0 < server.hits <= (62 if fault == "loop" else 4)
    server.fail(ending, "reset", times=1)
    retried = run()
    assert (retried.code, server.hits) == (0, 1), retried.err
    return result()


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        ("json", "/simple/a/"),
        ("html", "/simple/a/"),
        ("ranges", WHEEL),
        ("no ranges", WHEEL),
        ("wheel without a hash", WHEEL),
        ("sdist", "a-2.tar.gz"),
        ("sdist without a hash", "a-2.tar.gz"),
        ("archive", ".zip"),
        ("nuget", f"/{CUDA_PACKAGE}.nuspec"),
        ("nuget", "part1/index.json"),
        ("nuget", "part1.json"),
        ("nuget without a catalog", NUPKG),
        ("julia", "/registries"),
        ("julia", "registry"),
        ("conda", "noarch/repodata.json"),
        ("conda", "tool-2-0.conda"),
        ("conda bz2", "tool-2-0.tar.bz2"),
        ("conda without hashes", "tool-2-0.tar.bz2"),
    ],
)
def test_a_fault_never_changes_the_lock(faulty, cudalock, monkeypatch, tmp_path, kind, ending):
    request = publish(kind, faulty, monkeypatch)
    assert cudalock("resolve", *request).code == 0
    expected = LOCK.read_bytes()
    LOCK.unlink()
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "empty"))
    ending = faulty.paths("/registry/")[0] if ending == "registry" else ending
    # What is missing of a range is asked for again, so that fault does no harm.
    faults = [each for each in FAULTS if (kind, each) != ("ranges", "cut")]
    if ending.endswith("repodata.json"):  # rattler pauses for seconds over a broken connection.
        faults[0] = "loop"
    elif kind.startswith("nuget"):  # Each run is slow, and the others show what is retried.
        faults = ["cut", LOGIN_PAGE, b""]
    elif kind in ("json", "ranges", "sdist"):
        faults += ["reset", 500, "loop", "http://["]
    found = check_faults(
        faulty,
        ending,
        faults,
        lambda: cudalock("resolve", *request),
        lambda: LOCK.read_bytes() if LOCK.exists() else None,
    )
    assert found == expected


@pytest.mark.parametrize(
    ("kind", "ending", "flag"),
    [
        ("json", WHEEL, "--prefix=made"),
        ("archive", ".zip", "--prefix=made"),
        ("conda", "tool-2-0.conda", "--prefix=made"),
        ("json", WHEEL, "--download=made"),
        ("nuget", NUPKG, "--download=made"),
    ],
)
def test_a_fault_stops_an_install(faulty, cudalock, monkeypatch, tmp_path, kind, ending, flag):
    assert cudalock("resolve", *publish(kind, faulty, monkeypatch)).code == 0
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "empty"))
    pattern = f"made/*{ending}" if "download" in flag else "made/cudalock.json"
    assert check_faults(
        faulty,
        ending,
        ["reset", "cut", 503, LOGIN_PAGE],
        lambda: cudalock("install", "--ignore-host", flag),
        lambda: next(Path().glob(pattern), None),
    )
    assert not list(Path().glob("made/.partial*"))


@pytest.mark.parametrize(
    ("kind", "ending", "fault", "command"),
    [
        ("json", "/simple/a/", "silent", "resolve"),
        ("ranges", WHEEL, "stall", "resolve"),
        ("conda", "noarch/repodata.json", "silent", "resolve"),
        ("json", WHEEL, "stall", "install"),
    ],
)
def test_a_stall_ends_at_pips_timeout(faulty, cudalock, monkeypatch, kind, ending, fault, command):
    request = publish(kind, faulty, monkeypatch)
    if command == "install":
        assert cudalock("resolve", *request).code == 0
    monkeypatch.setattr("cudalock.sources.conda.channels._TIME_LIMIT", 1)
    monkeypatch.setenv("PIP_TIMEOUT", "0.3")
    monkeypatch.setenv("PIP_RETRIES", "0")
    faulty.fail(ending, fault)
    result = cudalock(command, *request * (command == "resolve"))
    assert result.code == 4
    assert ("timed out" if command == "resolve" else "current value: 1s") in result.err


@pytest.mark.parametrize("api", ["json", "html"])
@pytest.mark.parametrize("fault", ["cut", LOGIN_PAGE], ids=["cut", "login"])
def test_a_metadata_file_with_another_hash_gives_way_to_the_wheel(faulty, cudalock, api, fault):
    faulty.api = api
    faulty.add("a", requires=[f"b>=0.{number}" for number in range(9)] + ["c"])
    faulty.add("b")
    faulty.add("c")
    faulty.fail("a-1.0-py3-none-any.whl.metadata", fault)
    assert (set(cudalock("resolve", "a").pins), faulty.hits) == ({"a", "b", "c"}, 1)


@pytest.fixture
def prebuilt(faulty, monkeypatch):
    """Publish an sdist and wheels. Return the end of the path that lists the one that fits."""

    def add(name):
        monkeypatch.setenv("CUDALOCK_PUBLISHERS", faulty.base)
        monkeypatch.setattr(
            torch, "series_and_variants", lambda: [("2.4", "cpu"), ("2.5", "cu124")]
        )
        faulty.publish(torch_wheel("2.5.1"))
        faulty.publish(sdist(name, "2", ["torch"]))
        on_github = name == "flash-attn"
        for label in ["cu12torch2.5cxx11abiFALSE"] if on_github else ["pt24cpu", "pt25cu124"]:
            publish_apart(faulty, wheel(name, f"2+{label}", ["torch"]))
        return "/releases" if on_github else "2.5.0+cu124.html"

    return add


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("flash-attn", ["truncate", "cut", b"", b"{}"]),
        ("torch-scatter", ["cut", 503, LOGIN_PAGE, b"", b"Busy", b"<a href='/in'>Sign in</a>"]),
    ],
)
def test_a_fault_in_a_publishers_list_is_never_silent(prebuilt, faulty, cudalock, name, faults):
    ending = prebuilt(name)
    for fault in faults:
        faulty.fail(ending, fault)
        result = cudalock("resolve", name, *GPU, "--json")
        assert (result.pins[name], "index-unreachable" in result.codes("warnings")) == ("2", True)
        assert 0 < faulty.hits <= 2
    faulty.fail(ending, "reset", times=1)
    assert "+" in cudalock("resolve", name, *GPU, "--upgrade").pins[name]


@pytest.mark.parametrize(
    "change", [{"size": 1e999}, {"created_at": 5}, {"digest": "sha256:0 --no-index"}], ids=str
)
def test_a_release_with_a_malformed_asset(prebuilt, faulty, cudalock, change):
    ending = prebuilt("flash-attn")
    (releases,) = (
        json.loads(data) for path, data in faulty.static.items() if path.endswith(ending)
    )
    releases[0]["assets"][0] |= change
    faulty.fail(ending, json.dumps(releases).encode())
    result = cudalock("resolve", "flash-attn", *GPU, "--json", "--exclude-newer=2030-01-01")
    assert "index-unreachable" in result.codes("warnings")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_mirrors_other_file_is_not_read_as_the_promised_one(faulty, cudalock, ranges):
    faulty.metadata_files, faulty.ranges = False, ranges
    faulty.add("a", "2", requires=["b"], files={"a/data": BULK})
    faulty.add("b")
    faulty.static[f"/files/{WHEEL}"] = wheel("a", "2", files={"a/data": BULK + b"more"}).data
    assert cudalock("resolve", "a").code == 4
    faulty.static.clear()
    assert cudalock("resolve", "a").pins == {"a": "2", "b": "1.0"}


@pytest.mark.parametrize(
    "change",
    [
        {"url": "http://[/a"},
        {"upload-time": 5},
        {"requires-python": [">=3"]},
        {"size": 1e999},
        {"size": -1},
        pytest.param({"filename": f"a-{'9' * 5000}-py3-none-any.whl"}, id="long name"),
        {"hashes": {"sha256": "0 --no-index"}},
    ],
    ids=str,
)
def test_a_page_with_a_malformed_entry(faulty, cudalock, change):
    faulty.add("a")
    page = json.loads(faulty.respond("/simple/a/", {})[2])
    page["files"][0] |= change
    respond = faulty.respond
    faulty.respond = lambda path, headers: (
        (*respond(path, headers)[:2], json.dumps(page).encode())
        if path == "/simple/a/"
        else respond(path, headers)
    )
    assert cudalock("resolve", "a", "--exclude-newer=2030-01-01").code == 4


@pytest.mark.parametrize("fault", [LOGIN_PAGE, b"", b"Try again later", 401, 403, "reset"])
def test_a_failing_private_index_does_not_lead_to_the_public_package(
    faulty, new_index, cudalock, fault
):
    public = new_index()
    public.add("ours", "99")
    faulty.add("ours", "1")
    flags = ("--index-url", public.url, "--extra-index-url", faulty.url)
    faulty.fail("/ours/", fault)
    assert cudalock("resolve", "ours", *flags).code == 4
    faulty.fail("/ours/", b"<h1>Links for Ours</h1>")  # Some say so for what they do not have.
    assert cudalock("resolve", "ours", *flags).pins == {"ours": "99"}


@pytest.mark.parametrize("fault", [LOGIN_PAGE, b"", b"Try again later"])
def test_nor_does_a_failing_page_of_links(faulty, cudalock, fault):
    faulty.add("ours", "99")
    faulty.fail("/links", fault)
    assert cudalock("resolve", "ours", "-f", f"{faulty.base}/links").code == 4
    faulty.fail("/links", b"<html><body>Index of /links</body></html>")
    assert cudalock("resolve", "ours", "-f", f"{faulty.base}/links").pins == {"ours": "99"}


@pytest.mark.parametrize("fault", [LOGIN_PAGE, 403, 500])
def test_a_failing_private_channel_does_not_lead_to_the_public_package(
    faulty, cudalock, monkeypatch, fault
):
    publish("conda", faulty, monkeypatch)
    Channel(faulty, "own").add("tool", "0.1")
    faulty.fail("/own/linux-64/repodata.json", fault)
    assert cudalock("resolve", "conda:tool", "--channel=own", "--channel=conda-forge").code == 4


def with_login(url):
    return url.replace("://", "://me:hush@")


def logins(server):
    sent = (headers for *_, headers in server.requests)
    return {each.get("Authorization") or each.get("authorization") for each in sent}


@pytest.mark.parametrize("kind", ["json", "ranges", "archive", "nuget", "julia", "conda"])
def test_redirects_are_followed_without_credentials(
    faulty, new_index, cudalock, monkeypatch, tmp_path, kind
):
    request = publish(kind, faulty, monkeypatch)
    other = new_index()
    other.files, other.static, faulty.login = faulty.files, faulty.static, "me:hush"
    for name, value in os.environ.items():
        if value.startswith(faulty.base):
            monkeypatch.setenv(name, with_login(value))
    faulty.fail((".whl", ".metadata", ".zip", ".nupkg", ".conda", ".json", "ries"), other.base)

    results = [cudalock("resolve", *request), cudalock("install", "--ignore-host")]

    assert [result.code for result in results] == [0, 0]
    assert (logins(other), basic("me:hush") in logins(faulty)) == ({None}, True)
    assert not any("hush" in result.out + result.err for result in results)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"hush" in bytes(path) + path.read_bytes()] == []


def test_a_channels_login_is_not_sent_to_another_port(faulty, new_index, cudalock, for_linux):
    other = new_index()
    faulty.login = "me:hush"
    own = Channel(faulty, "own")
    own.add("tool")
    Channel(other, "own").add_python()
    channels = ("--channel", with_login(own.url), "--channel", f"{other.base}/own")
    assert cudalock("resolve", "conda:tool", *channels).code == 0
    assert logins(other) == {None}


def test_a_feed_that_repeats_its_login_in_its_links(faulty, cudalock, monkeypatch):
    request = publish("nuget", faulty, monkeypatch)
    for path, data in faulty.static.items():
        if path.endswith(".json"):
            faulty.static[path] = with_login(data.decode()).encode()
    assert cudalock("resolve", *request).code == 0
    assert "hush" not in LOCK.read_text()


def test_a_password_in_any_script(faulty, cudalock):
    faulty.add("a")
    faulty.login = "me:пароль"
    assert cudalock("resolve", "a", "-i", faulty.url.replace("://", "://me:пароль@")).code == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("environment.yml", f"channels: - https://me:hush{'x' * 80}@127.0.0.1/own"),
        ("environment.yml", "channels: - https://127.0.0.1/t/hush/own"),
        ("environment.yml", "dependencies: []\nchannels: [ftp://127.0.0.1/t/hush/own]"),
        ("pyproject.toml", "channels = [https://127.0.0.1/t/hush/own]"),
        ("requirements.txt", "--channel https://127.0.0.1/t/hush/own"),
    ],
)
def test_a_line_with_a_mistake_is_quoted_without_its_secret(cudalock, name, text):
    Path(name).write_text(text)
    result = cudalock("resolve", "-r", name, "--json")
    assert (result.code, "hush" in result.out + result.err) == (2, False)


@pytest.mark.parametrize(
    "arguments",
    [
        ["a", "--index-url=http://me:x/hush@{}/simple"],
        ["a", "--index-url=http://me:hush x@{}/simple"],
        ["a", "--index-url=me:hush@{}/simple"],
        ["a @ http://me:x/hush@{}/a-1-py3-none-any.whl"],
        ["a @ git+http://me:hush/x@{}/a"],
        ["conda:a", "--channel=http://me:x/hush@{}/own"],
        ["-r", "http://me:hush@{}/requirements.txt"],
    ],
    ids=lambda arguments: arguments[-1],
)
def test_a_mistyped_url_is_quoted_without_its_password(faulty, cudalock, arguments):
    server = faulty.base.removeprefix("http://")
    result = cudalock("resolve", *(each.format(server) for each in arguments), "--json")
    assert (result.code, "hush" in result.out + result.err) == (2, False)


@pytest.mark.parametrize(
    "url",
    [
        "https://host:8443/@scope/a",
        "http://[::1]:80/a@b",
        "file://C:/a@b",
        "git+ssh://git@host/a@v1",
        "git+https://host/a@v1",
    ],
)
def test_an_at_sign_in_a_path_is_no_login(url):
    assert without_credentials(url) == url


def test_a_files_own_login_reaches_no_lock_or_fix(faulty, cudalock):
    url = with_login(faulty.file_url(faulty.add("a", requires=["b<2"])))
    faulty.add("b", "1")
    faulty.add("b", "2")
    refused = cudalock("explain", f"a @ {url}", "b==2", "-i", with_login(faulty.url), "--json")
    assert (bool(refused.json["fixes"]), "hush" in refused.out + refused.err) == (True, False)
    assert (cudalock("resolve", f"a @ {url}").code, "hush" in LOCK.read_text()) == (0, False)


@pytest.fixture
def served_repository(faulty, tmp_path):
    """Over git's dumb HTTP protocol, which is plain files."""
    write_project(tmp_path / "source", "tool", [])
    commit(tmp_path / "source")
    folder = tmp_path / "source/.git"
    subprocess.run(["git", "--git-dir", folder, "update-server-info"], check=True)
    files = filter(Path.is_file, folder.rglob("*"))
    faulty.static |= {f"/tool.git/{path.relative_to(folder)}": path.read_bytes() for path in files}
    return f"git+{faulty.base}/tool.git"


def test_a_repositorys_login_does_not_follow_a_redirect(
    served_repository, faulty, new_index, cudalock
):
    other = new_index()
    other.static, faulty.login = faulty.static, "me:hush"
    assert cudalock("resolve", served_repository).code == 4
    assert cudalock("resolve", with_login(served_repository)).code == 0
    faulty.fail("/info/refs", other.base)
    assert cudalock("resolve", with_login(served_repository), "--upgrade").code == 0
    assert (logins(other), "hush" in LOCK.read_text()) == ({None}, False)


def test_a_failed_fetch_is_not_a_missing_branch(served_repository, faulty, cudalock):
    assert cudalock("resolve", f"{served_repository}@refs/pull/1/head").code == 2
    faulty.fail("/info/refs", 503, after=1, times=1)
    assert cudalock("resolve", f"{served_repository}@refs/pull/1/head").code == 4


@pytest.fixture(params=["--extra-index-url", "--find-links", "PIP_EXTRA_INDEX_URL"])
def private(request, index, new_index, cudalock, monkeypatch, tmp_path):
    """A lock with a private package. Returns the flags that name its place again."""
    own = new_index()
    own.add("ours", "1")
    index.add("ours", "99")
    index.add("other")
    wheel("ours", "1").save(tmp_path / "links")
    flags = (
        ("-f", tmp_path / "links") if "links" in request.param else ("--extra-index-url", own.url)
    )
    with monkeypatch.context() as patch:
        if request.param.isupper():
            patch.setenv(request.param, own.url)
        result = cudalock("resolve", "ours<2", "other", *(() if request.param.isupper() else flags))
    assert result.pins == {"ours": "1", "other": "1.0"}
    return flags


@pytest.mark.parametrize("words", [["ours"], ["ours", "--upgrade"], ["ours", "--upgrade=ours"]])
def test_nor_does_forgetting_the_private_index_when_relocking(private, index, cudalock, words):
    before = Path("pylock.toml").read_bytes()
    result = cudalock("resolve", *words, "--fresh")
    assert (result.code, Path("pylock.toml").read_bytes()) == (2, before)
    assert "pylock.toml has ours from" in result.err
    assert not [path for _, path, *_ in index.requests if "ours-99" in path]
    assert cudalock("resolve", "ours", *private).pins == {"ours": "1"}


def test_a_mirror_may_take_the_place_of_that_index(private, index, cudalock):
    index.add("ours", "1")
    assert cudalock("resolve", "ours", "--upgrade", "--fresh").pins == {"ours": "99"}


def test_that_index_is_not_needed_once_its_package_is_not(private, cudalock):
    assert cudalock("resolve", "other").pins == {"other": "1.0"}


def test_deleting_its_entry_lets_the_public_package_in(private, cudalock):
    lock = tomlkit.parse(Path("pylock.toml").read_text())
    lock["packages"] = []
    Path("pylock.toml").write_text(tomlkit.dumps(lock))
    assert cudalock("resolve", "ours", "--fresh").pins == {"ours": "99"}


def test_a_handshake_that_breaks_off_is_tried_again(index, cudalock, monkeypatch):
    index.add("lib")
    faults, send = [requests.exceptions.SSLError("tlsv1 alert decode error")], requests.Session.send

    def once(*arguments, **options):
        if faults:
            raise faults.pop()
        return send(*arguments, **options)

    monkeypatch.setattr(requests.Session, "send", once)
    assert cudalock("resolve", "lib").pins == {"lib": "1.0"} and not faults


def test_a_fault_while_a_refusal_is_explained_keeps_its_own_reason():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        try:
            raise Incompatible("cannot resolve a", [])
        except Incompatible:
            with pytest.raises(NoAnswer, match="refused"):
                url = f"http://127.0.0.1:{unused.getsockname()[1]}/"
                Http(IndexSettings(retries=0)).fetch(url, print)
