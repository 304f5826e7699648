"""No token reaches a lock, an export, a message or the cache, and `install` still works."""

import random
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.urls import public
from support.channel import Channel
from support.packages import dynamic_sdist

TOKEN = "x7Kq9ZpL2mWv8RtB"


@pytest.fixture
def private(index, new_index):
    own = new_index()
    own.add("ours", "1")
    own.publish(dynamic_sdist("built"))
    index.add("ours", "99")
    return own


@pytest.fixture
def leaks(cudalock, tmp_path):
    """Runs commands that must succeed, each with an empty cache, and says where a secret went."""

    def run(*commands, secret=TOKEN, allowed=()):
        found = []
        for words in commands:
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
            result = cudalock(*words)
            assert result.code == 0, result.err
            found += [words] * (secret in result.out + result.err)
            files = (p for p in tmp_path.rglob("*") if p.is_file() and not p.is_symlink())
            found += (
                p for p in files if p.name not in allowed and secret.encode() in p.read_bytes()
            )
        return found

    return run


def protect(server, kind):
    """Its URL, with the secret that it now asks for."""
    if kind == "path":
        server.token = TOKEN
        return f"{server.base}/{TOKEN}/simple"
    if kind == "query":
        server.query = f"token={TOKEN}"
        return f"{server.url}/?{server.query}"
    if kind == "signed":
        server.signature = f"Expires=1&Signature={TOKEN}"
        return server.url
    server.login = f"me:{TOKEN}"
    return server.url.replace("://", f"://{server.login}@")


@pytest.mark.parametrize("api", ["json", "html"])
@pytest.mark.parametrize("kind", ["path", "query", "signed", "login"])
def test_an_index_in_the_projects_file(private, leaks, kind, api):
    private.api = api
    Path("requirements.txt").write_text(f"-i {protect(private, kind)}\nours\nbuilt\n")
    commands = (
        ["resolve", "--json"],
        ["resolve", "--upgrade"],
        ["install"],
        ["validate"],
        ["install", "--download=files"],
        ["install", "--offline", "--find-links=files", "--prefix=offline"],
        ["export", "--format=requirements"],
    )
    assert leaks(*commands, allowed=["requirements.txt"]) == []
    code = "import built, ours; print(ours.__version__)"
    assert subprocess.check_output([".venv/bin/python", "-c", code]) == b"1\n"


@pytest.mark.parametrize("kind", ["path", "query"])
def test_an_index_in_a_flag_has_to_be_given_again(private, cudalock, leaks, monkeypatch, kind):
    url = protect(private, kind)
    assert leaks(["resolve", "ours", "--extra-index-url", url]) == []
    assert {cudalock("install").code, cudalock("resolve").code} <= {2, 4}
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
    assert leaks(["install"], ["resolve"]) == []


def test_each_user_has_their_own_token_of_any_kind(private, leaks, monkeypatch):
    Path("requirements.txt").write_text(f"-i {private.base}/${{MINE}}/simple\nours\n")
    for token, command in (("hush", "resolve"), ("mum", "install"), ("quiet", "resolve")):
        monkeypatch.setenv("MINE", token)
        private.token = token
        assert leaks([command], secret=f"/{token}/") == []


def test_a_signed_link_is_asked_for_again(private, cudalock):
    private.signature = "Signature=first"
    assert cudalock("resolve", "ours", "-i", private.url).code == 0
    private.signature = "Signature=second"
    assert cudalock("install").code == 0


def test_a_page_of_signed_links(private, leaks):
    private.signature = f"sig={TOKEN}"
    link = f"/files/ours-1-py3-none-any.whl?{private.signature}"
    private.static["/links.html"] = f"<html><a href='{link}'>ours</a></html>".encode()
    resolve = ["resolve", "ours", "--no-index", "-f", f"{private.base}/links.html"]
    assert leaks(resolve, ["install"]) == []


@pytest.mark.parametrize("kind", ["path", "signed", "login"])
def test_a_requirements_own_url(private, cudalock, leaks, kind):
    base = protect(private, kind).removesuffix("/simple")
    url = f"{base}/files/ours-1-py3-none-any.whl" + f"?{private.signature}" * (kind == "signed")
    assert leaks(["resolve", url]) == []
    assert cudalock("install", "--prefix=cached").code == 0
    assert leaks(["install", "--prefix=by-flag", "-f", url]) == []
    Path("requirements.txt").write_text(f"ours @ {url}\n")
    assert (
        leaks(["install"], ["export", "--format=requirements"], allowed=["requirements.txt"]) == []
    )


def test_pip_installs_the_export_from_the_users_own_index(private, cudalock):
    url = protect(private, "path")
    assert cudalock("resolve", "ours", "-i", url).code == 0
    Path("pins.txt").write_text(cudalock("export", "--format=requirements").out)
    command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target=site"]
    subprocess.run([*command, "-r", "pins.txt", "-i", url], check=True)
    assert Path("site/ours-1.dist-info").is_dir()


@pytest.mark.parametrize("kind", ["path", "query", "signed"])
@pytest.mark.parametrize("fault", ["refusal", "unknown", "page", "file", "build", "flag"])
def test_messages(private, cudalock, kind, fault):
    url = protect(private, kind)
    private.publish(dynamic_sdist("needy", build_requires=["tool"]))
    private.metadata_files = False
    private.faults[{"page": "/ours/", "file": "/files/", "build": "/tool/"}.get(fault, "?")] = [
        500
    ] * 9
    wanted = {"refusal": "ours>1", "unknown": "typo", "build": "needy"}.get(fault, "ours")
    result = cudalock("resolve", wanted, f"--index-url{'s' * (fault == 'flag')}={url}", "--json")
    assert (result.code != 0, TOKEN in result.out + result.err) == (True, False)


def test_a_token_in_a_channel_of_condarc(channel, new_index, leaks):
    own = Channel(new_index(), "own")
    own.add("tool")
    own.server.token = TOKEN
    Path("../home").mkdir()
    Path("../home/.condarc").write_text(f"channels: [{own.server.base}/{TOKEN}/own, conda-forge]")
    commands = (["resolve", "conda:tool"], ["install"], ["export", "--format=conda-explicit"])
    assert leaks(*commands, allowed=[".condarc"]) == []


def test_indexes_that_only_their_tokens_tell_apart(private, cudalock):
    flags = (f"--extra-index-url={private.base}/{each}/simple" for each in (TOKEN, TOKEN[::-1]))
    result = cudalock("resolve", "ours", *flags)
    assert (result.code, "differ only in" in result.err) == (2, True)


@pytest.mark.parametrize(
    "letters", [string.ascii_letters + string.digits, string.hexdigits[:16], string.ascii_lowercase]
)
def test_random_tokens_are_hidden(letters):
    draw = random.Random(0)
    tokens = ("".join(draw.choices(letters, k=length)) for length in (20, 32, 40) * 300)
    assert {public(f"https://host/{token}/simple") for token in tokens} == {
        "https://host/***/simple"
    }


@pytest.mark.parametrize(
    "url",
    [
        "https://host/org/PublicPackages/_packaging/onnxruntime-cuda-12/pypi/simple",
        "https://host/api/v4/projects/12345678/packages/pypi/simple",
        "https://host/llama-cpp-python-cuBLAS-wheels/AVX2/cu118",
        "https://host/packaging/wheels/py310_cu118_pyt201/download.html",
        "https://host/whl/nightly/rocm6.2.4",
        "https://host/nvidia/label/cuda-12.1.0",
        f"https://host/packages/ab/cd/{'0f' * 30}/tokenizers-1-py3-none-any.whl",
        f"https://host/AUTOMATIC1111/tiktoken/archive/{'1a' * 20}/a.zip",
        "https://host/resolve/main/a-1-py3-none-any.whl?download=true",
    ],
)
def test_ordinary_urls_stay_whole(url):
    assert public(url, is_file=".whl" in url or ".zip" in url) == url
