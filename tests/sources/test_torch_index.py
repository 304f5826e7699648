"""A loopback copy of PyTorch's index: its nightly folder, its second host, its lack of hashes."""

import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from cudalock.net.layers import PYTORCH_INDEX
from support.packages import wheel
from support.systems import SITE

HOST = ["--driver=570.133.20", "--gpu=A100", "--distro=ubuntu:22.04", "--platform=linux-x86_64"]
HOST += [f"--python={sys.version_info[0]}.{sys.version_info[1]}"]


def put(server, folder, dist, *, files=None, hashed=True):
    """`files` is the server that the page links to. Both have the file."""
    path = f"/whl/{folder}/{dist.filename}".replace("//", "/")
    files = files or server
    server.static[path] = files.static[path] = dist.data
    link = f"{files.base}{quote(path)}" + f"#sha256={dist.sha256}" * hashed
    page = f"{path.rpartition('/')[0]}/{dist.name}/"
    server.static[page] = server.static.get(page, b"") + f'<a href="{link}">x</a>'.encode()
    return path


def locked():
    return Path("pylock.toml").read_text(encoding="utf-8")


@pytest.fixture
def pytorch(index, new_index, monkeypatch):
    server = new_index()
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", server.torch_url)
    return server


@pytest.fixture
def second(index, pytorch, new_index):
    server = new_index()
    index.add("torch", "2.8.0")
    put(pytorch, "", wheel("torch", "2.8.0+cu126"), files=server)
    return server


@pytest.mark.parametrize("name", ["triton", "pytorch-triton"])
def test_a_nightly_folder_supplies_its_triton_and_no_numpy(index, pytorch, cudalock, name):
    index.add("app", requires=[f"{name}==3.7.0+git9c288bc5", "numpy"])
    index.add(name, "3.6.0")
    index.add("numpy", "2.2.6")
    put(pytorch, "nightly/cu128", wheel(name, "3.7.0+git9c288bc5"))
    put(pytorch, "nightly/cu128", wheel("numpy", "9"))
    nightly = f"--extra-index-url={pytorch.torch_url}/nightly/cu128"
    assert cudalock("resolve", name, *HOST).pins == {name: "3.6.0"}
    result = cudalock("resolve", "app", nightly, *HOST)
    assert result.pins == {"app": "1.0", name: "3.7.0+git9c288bc5", "numpy": "2.2.6"}


def test_a_namesake_on_pypi_does_not_replace_pytorchs_own(index, pytorch, cudalock):
    index.add("pytorch-triton-rocm", "99")
    put(pytorch, "rocm6.3", wheel("pytorch-triton-rocm", "3.3.0"))
    folder = f"--extra-index-url={pytorch.torch_url}/rocm6.3"
    result = cudalock("resolve", "pytorch-triton-rocm", folder, *HOST)
    assert result.pins == {"pytorch-triton-rocm": "3.3.0"}


def test_a_private_torchao_is_not_replaced(pytorch, new_index, cudalock):
    (private := new_index()).add("torchao", "0.1")
    put(pytorch, "", wheel("torchao", "0.1+cu128"))
    result = cudalock("resolve", "torchao", f"--extra-index-url={private.url}", *HOST)
    assert result.pins == {"torchao": "0.1"}
    assert not pytorch.requests


def test_the_second_host_is_used_where_it_answers(second, cudalock):
    assert cudalock("resolve", "torch", "--cuda=12.6", *HOST).pins == {"torch": "2.8.0+cu126"}
    assert f"{second.base}/whl/torch-" in locked()


@pytest.mark.parametrize("how", ["closed", "forbidden"])
def test_a_blocked_second_host_gives_way_to_the_first(pytorch, second, cudalock, how):
    if how == "closed":
        second.close()
    second.faults["/whl/"] = [403] * 9
    assert cudalock("resolve", "torch", "--cuda=12.6", *HOST).pins == {"torch": "2.8.0+cu126"}
    assert f"{pytorch.base}/whl/torch-" in (online := locked())
    assert cudalock("resolve", "torch", "--cuda=12.6", *HOST, "--offline").code == 0
    assert locked().split("[tool")[0] == online.split("[tool")[0]


def test_with_no_host_for_the_files_pypi_is_used_and_the_host_named(pytorch, second, cudalock):
    second.close()
    pytorch.faults[".whl"] = [403] * 9
    host = second.base.removeprefix("http://")
    pinned = cudalock("resolve", "torch==2.8.0+cu126", *HOST)
    assert pinned.code == 4
    assert f"has its files on {host}" in pinned.err
    result = cudalock("resolve", "torch", *HOST, "--json")
    assert result.pins == {"torch": "2.8.0"}
    assert result.codes("warnings") == ["index-unreachable"]
    assert f"has its files on {host}" in result.json["warnings"][0]["found"]


def test_a_lock_from_outside_the_firewall_installs(pytorch, new_index, cudalock, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    put(pytorch, "cpu", wheel("demo", "1.0"), files=(second := new_index()))
    assert cudalock("resolve", "demo", f"--index-url={pytorch.torch_url}/cpu").code == 0
    before = locked()
    second.faults["/whl/"] = [403] * 99
    pytorch.faults[".whl"] = [403]
    refused = cudalock("install")
    assert refused.code == 4
    assert f"allow {second.base.removeprefix('http://')}" in refused.err
    assert cudalock("install").code == 0
    assert Path(".venv", SITE, "demo-1.0.dist-info").exists()
    assert locked() == before


def test_a_redirect_to_a_blocked_host_names_it(index, new_index, cudalock, monkeypatch):
    (blocked := new_index()).close()
    elsewhere = {"Location": blocked.base.replace("127.0.0.1", "localhost")}
    monkeypatch.setattr(index, "respond", lambda *_: (301, dict(elsewhere), b""))
    result = cudalock("resolve", "demo")
    assert result.code == 4
    assert "(redirected to localhost)" in result.err


def test_a_wheel_with_no_hash_is_downloaded_again_only_if_it_changes(pytorch, cudalock):
    path = put(pytorch, "nightly", first := wheel("demo", "1.0"), hashed=False)
    command = ("resolve", "demo", f"--index-url={pytorch.torch_url}/nightly", "--fresh")
    assert cudalock(*command).code == 0
    pytorch.requests.clear()
    assert cudalock(*command).code == 0
    assert [method for method, asked, _ in pytorch.requests if asked == path] == ["HEAD"]
    assert first.sha256 in locked()
    pytorch.static[path] = (rebuilt := wheel("demo", "1.0", files={"new.py": ""})).data
    Path("pylock.toml").unlink()
    assert cudalock(*command).code == 0
    assert rebuilt.sha256 in locked()


@pytest.mark.parametrize(
    "option",
    ["--extra-index-url {}/cu113", "-i {}/cu118/", "-f {}/torch_stable.html", "-f {}/cu121"],
)
def test_a_file_does_not_reach_the_index_when_that_is_off(index, cudalock, option):
    index.add("lib")
    Path("requirements.txt").write_text(f"{option.format(PYTORCH_INDEX)}\nlib\n")
    assert cudalock("resolve", *HOST).pins == {"lib": "1.0"}


def test_a_mirror_stands_in_for_the_folder_that_a_file_names(pytorch, cudalock):
    put(pytorch, "cu126", wheel("torchrec", "1.0+cu126"))
    Path("requirements.txt").write_text(f"--extra-index-url {PYTORCH_INDEX}/cu126\ntorchrec\n")
    assert cudalock("resolve", *HOST).pins == {"torchrec": "1.0+cu126"}
