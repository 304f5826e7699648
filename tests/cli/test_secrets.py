"""No token reaches a lock, an export, a message or the cache, and `install` still works."""

import json
import random
import shutil
import string
import subprocess
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest

from cudalock.install.prefix.activation import activated
from cudalock.tokens import with_variables
from cudalock.urls import public
from support.channel import Channel
from support.packages import dynamic_sdist, wheel
from support.systems import PYTHON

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
    assert subprocess.check_output([f".venv/{PYTHON}", "-c", code], text=True) == "1\n"


@pytest.mark.parametrize("kind", ["path", "query"])
def test_an_index_in_a_flag_has_to_be_given_again(private, cudalock, leaks, monkeypatch, kind):
    url = protect(private, kind)
    assert leaks(["resolve", "ours", "--extra-index-url", url]) == []
    assert {cudalock("install").code, cudalock("resolve").code} <= {2, 4}
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
    assert leaks(["install"], ["resolve"]) == []


def test_each_user_has_their_own_token_of_any_kind(private, leaks, monkeypatch):
    Path("requirements.txt").write_text(f"-i {private.base}/${{MINE}}/simple\nours\n")
    for token, command in (("hush", "resolve"), ("mum", "install"), ("839201774655", "resolve")):
        monkeypatch.setenv("MINE", token)
        private.token = token
        assert leaks([command], secret=f"/{token}/") == []


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("-i ${MINE}\nours", "{base}/hunter/simple"),
        ("-i ${MINE}/simple/\nours", "{base}/hunter"),
        ("-i http://${MINE}\nours", "{host}/hunter/simple"),
        ("ours @ ${MINE}", "{base}/hunter/files/ours-1-py3-none-any.whl"),
    ],
)
def test_a_variable_with_more_of_the_url_in_it(private, leaks, monkeypatch, line, value):
    private.token = "hunter"
    monkeypatch.setenv("MINE", value.format(base=private.base, host=private.base[7:]))
    Path("requirements.txt").write_text(line)
    commands = (["resolve"], ["install"], ["export", "--format=requirements"], ["resolve"])
    assert leaks(*commands, secret="/hunter") == []
    assert f"{private.base}/***/files/ours-1" in Path("pylock.toml").read_text()


@pytest.mark.parametrize(
    "url",
    ["https://host/whl/nightly/cu128", "https://host/conda-forge/", "git+https://host/a/b.git@v1"],
)
def test_an_ordinary_url_in_a_variable_stays_whole(monkeypatch, url):
    monkeypatch.setenv("MINE", url)
    assert with_variables("${MINE}") == url


def test_the_variables_of_an_environment_file(channel, cudalock, leaks, monkeypatch):
    given = {
        "PIP_EXTRA_INDEX_URL": f"http://me:{TOKEN}@host/simple",
        "HF_TOKEN": TOKEN,
        "TOKENIZERS_PARALLELISM": "false",
    }
    Path("environment.yml").write_text(f"dependencies: [python]\nvariables: {json.dumps(given)}")
    commands = (["resolve"], ["resolve", "--check"], ["install"], ["resolve", "--upgrade"])
    assert leaks(*commands, allowed=["environment.yml", "state", "activate"]) == []
    assert activated(Path(".venv"), {}).items() >= given.items()
    Path("environment.yml").unlink()
    monkeypatch.delenv("HF_TOKEN", raising=False)
    assert "HF_TOKEN is not set" in cudalock("install").err
    assert "HF_TOKEN" not in activated(Path(".venv"), {})


def test_a_lock_in_a_folder_of_its_own(private, leaks):
    Path("requirements.txt").write_text(f"-i {protect(private, 'login')}\nours\n")
    Path("locks").mkdir()
    commands = (["resolve", "-o", "locks/pylock.toml"], ["install", "locks/pylock.toml"])
    assert leaks(*commands, allowed=["requirements.txt"]) == []


@pytest.mark.parametrize("line", ['password = "{}', "password = {}", "{}", 'a = "b" {}'])
def test_a_line_of_toml_that_does_not_parse(cudalock, line):
    Path("pyproject.toml").write_text(f"[[tool.pdm.source]]\n{line.format(TOKEN)}\n")
    result = cudalock("resolve")
    assert (result.code, "line 2" in result.err, TOKEN in result.err) == (2, True, False)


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


@pytest.mark.parametrize(
    "text",
    [
        "channels: [URL/own, conda-forge]",
        "{channels: [own, conda-forge], custom_channels: {own: URL}}",
    ],
)
def test_a_token_in_a_channel_of_condarc(channel, new_index, leaks, text):
    own = Channel(new_index(), "own")
    own.add("tool")
    own.server.token = TOKEN
    Path("../home").mkdir()
    Path("../home/.condarc").write_text(text.replace("URL", f"{own.server.base}/{TOKEN}"))
    commands = (["resolve", "conda:tool"], ["install"], ["export", "--format=conda-explicit"])
    assert leaks(*commands, allowed=[".condarc"]) == []


def test_indexes_that_only_hidden_folders_tell_apart(index, new_index, cudalock, leaks):
    server = new_index()
    for folder, name in ((TOKEN, "one"), (TOKEN + "2", "two")):
        made = wheel(name, "1")
        link = f"<a href='../../{made.filename}#sha256={made.sha256}'>{made.filename}</a>"
        server.static[f"/{folder}/simple/{name}/"] = link.encode()
        server.static[f"/{folder}/{made.filename}"] = made.data
        index.add(name, "99")
    lines = [f"--extra-index-url {server.base}/{each}/simple" for each in (TOKEN, TOKEN + "2")]
    for order, command in ((1, "resolve"), (-1, "install"), (-1, "resolve")):
        Path("requirements.txt").write_text("\n".join([*lines[::order], "one", "two"]))
        assert leaks([command], allowed=["requirements.txt"]) == []
    assert cudalock("resolve").pins == {"one": "1", "two": "1"}


@pytest.mark.parametrize("signature", ["", "Signature=1"])
@pytest.mark.parametrize("written", [f"team/{TOKEN}", "team/***"])
def test_a_lock_that_hides_fewer_folders_still_installs(private, cudalock, written, signature):
    private.token, private.signature = f"team/{TOKEN}", signature
    Path("requirements.txt").write_text(f"-i {private.base}/{private.token}/simple\nours\n")
    assert cudalock("resolve").code == 0
    lock = Path("pylock.toml")
    assert "/***/***/" in lock.read_text()
    lock.write_text(lock.read_text().replace("***/***", written))
    shutil.rmtree("../cache")
    assert cudalock("install").code == 0
    assert cudalock("resolve", "--upgrade").pins == {"ours": "1"}
    assert TOKEN not in lock.read_text()


@pytest.mark.parametrize("has_login", [False, True])
def test_a_links_folder_is_hidden_only_if_it_took_a_secret_to_learn(index, cudalock, has_login):
    made = wheel("ours", "1")
    index.static[f"/store/{made.filename}"] = made.data
    index.static["/simple/ours/"] = f"<a href='/store/{made.filename}'>{made.filename}</a>".encode()
    Path("requirements.txt").write_text(
        f"-i {protect(index, 'login') if has_login else index.url}\nours"
    )
    assert cudalock("resolve").code == 0
    assert ("/store/" in Path("pylock.toml").read_text()) != has_login
    shutil.rmtree("../cache")
    assert cudalock("install").code == 0


@pytest.mark.parametrize("end", ["simple", "files/a-1-py3-none-any.whl"])
@pytest.mark.parametrize(
    "letters",
    [
        string.ascii_letters + string.digits,
        string.ascii_lowercase + string.digits,
        string.ascii_lowercase,
        string.hexdigits[:16],
        string.digits,
    ],
)
def test_random_tokens_are_hidden(letters, end):
    draw = random.Random(0)
    tokens = ["".join(draw.choices(letters, k=length)) for length in (6, 8, 12, 16, 32, 64) * 200]
    tokens += ["3f2b8c1e-9d4a-4b6f-8e21-7a5c0d9e1f34", "AbCdefGhijKLmnop", "nyxhCHWAXAY3", "hush"]
    shown = {public(f"https://host/{token}/{end}", is_file=".whl" in end) for token in tokens}
    assert shown == {f"https://host/***/{end}"}


@pytest.mark.parametrize(
    "url",
    [
        "https://host/org/PublicPackages/_packaging/onnxruntime-cuda-12/pypi/simple",
        "https://host/api/v4/projects/12345678/packages/pypi/simple",
        "https://host/artifactory/api/pypi/ml-team2024/simple",
        "https://host/repository/ml-team2024/simple",
        "https://host/ml-team2024/dev/+simple/",
        "https://europe-python.pkg.dev/ml-team2024/wheels2/simple/",
        "https://dl.cloudsmith.io/basic/org/ml-team2024/python/simple/",
        "https://user.github.io/llama-cpp-python-cuBLAS-wheels/AVX2/cu118",
        "https://host/whl/nightly/rocm6.2.4",
        "https://conda.anaconda.org/nvidia/label/cuda-12.1.0",
        f"https://host/packages/ab/cd/{'0f' * 30}/tokenizers-1-py3-none-any.whl",
        f"https://github.com/AUTOMATIC1111/tiktoken/archive/{'1a' * 20}/a.zip",
        f"https://huggingface.co/org/a/resolve/{'1a' * 20}/a-1-py3-none-any.whl",
        f"https://host/api/v4/projects/1/packages/pypi/files/{'0f' * 32}/a-1-py3-none-any.whl",
        "https://host/root/pypi/+f/0f3/a1b2c3d4e5f60/a-1-py3-none-any.whl",
        "https://host/o/{0}/_packaging/{0}/pypi/download/a/1/a-1-py3-none-any.whl".format(
            "3f2b8c1e-9d4a-4b6f-8e21-7a5c0d9e1f34"
        ),
        "https://host/t/tensorflowdatasets/tensorflowdatasets-1.zip",
        f"https://wheels.vllm.ai/{'1a' * 20}/vllm-1-py3-none-any.whl",
        f"https://raw.githubusercontent.com/facebookresearch/a/{'1a' * 20}/a.zip",
        "https://github.com/facebookresearch/detectron2/archive/main.zip",
        "https://huggingface.co/resolve/main/a-1-py3-none-any.whl?download=true",
    ],
)
def test_ordinary_urls_stay_whole(url):
    assert public(url, is_file=".whl" in url or ".zip" in url) == url


@pytest.mark.parametrize(
    "url",
    [
        "https://dl.cloudsmith.io/{}/org/name/python/simple/",
        "https://pypi.anaconda.org/t/{}/org/simple",
        "https://host/{}/artifactory/api/pypi/name/simple",
        "https://host/{}/root/pypi/+simple/",
        "https://github.com.example/{}/simple",
        "https://host/simple/{}/",
        "https://host/{}",
    ],
)
def test_a_known_layout_vouches_only_for_its_own_folders(url):
    assert "hush" not in public(url.format("hush"))


@pytest.mark.parametrize("kind", [PurePosixPath, PureWindowsPath])
def test_a_url_that_was_taken_for_a_path_loses_its_login(kind):
    assert TOKEN not in public(f"cannot read {kind(f'https://me:{TOKEN}@host/a.txt')}")
