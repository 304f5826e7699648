"""Frozen lists, a read-only cache, an ASCII locale, and a loopback server that trickles."""

import errno
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from cudalock.net import connections
from support.fakes import torch_wheel
from support.packages import wheel
from support.projects import write_project

GPU = ("--driver=535.183.01", "--gpu=A100")
EXPORT = """# This file may be used to create an environment using:
# $ conda create --name <env> --file <this file>
# platform: linux-64
_openmp_mutex=4.5=2_gnu
lib=1=pypi_0
tool=1=pyhd8_0
"""


@pytest.fixture(autouse=True)
def packages(index):
    for version in "12":
        index.add("lib", version)
        index.add("tool", version)


def test_condas_list_as_requirements(channel, cudalock):
    channel.add("_openmp_mutex", "4.5", build="2_gnu")
    for version in "12":
        channel.add_project("tool", version, build="pyhd8_0")
    Path("requirements.txt").write_text(EXPORT)
    result = cudalock("resolve")
    assert (result.pins, result.conda["tool"]) == ({"lib": "1"}, "1 pyhd8_0")


def test_condas_list_as_constraints(index, cudalock):
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version))
    index.add("graphviz", "0.20")
    more = "pytorch=2.5.1=py3.11_cuda12.1_cudnn9.1.0_0\ngraphviz=12.0.0=hba01fac_0\n"
    Path("frozen.txt").write_text(EXPORT + more)
    pins = cudalock("resolve", "lib", "tool", "torch", "graphviz", "-c", "frozen.txt", *GPU).pins
    assert pins == {"lib": "1", "tool": "1", "torch": "2.5.1", "graphviz": "0.20"}


def test_files_among_constraints(cudalock):
    here = wheel("ours", "3").save(Path("wheels")).absolute().as_uri()
    gone = "lib @ file:///croot/lib_1690232220950/work\ntool @ file:///x/tool-1-py3-none-any.whl\n"
    Path("frozen.txt").write_text(f"{gone}ours @ {here}\n")
    assert cudalock("resolve", "lib", "-c", "frozen.txt").pins == {"lib": "2"}
    assert cudalock("resolve", "ours", "tool", "-c", "frozen.txt").pins == {
        "ours": "3",
        "tool": "1",
    }


def test_a_variant_among_constraints(index, cudalock, monkeypatch):
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version))
    index.publish(torch_wheel("2.5.1+cu121"), variant="cu121")
    Path("frozen.txt").write_text("torch==2.5.1+cu121\nlib==1+private\n")
    assert cudalock("resolve", "torch", "-c", "frozen.txt", *GPU).pins == {"torch": "2.5.1"}
    assert cudalock("resolve", "lib", "-c", "frozen.txt").code == 1
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    assert cudalock("resolve", "torch", "-c", "frozen.txt").pins == {"torch": "2.5.1+cu121"}


def test_a_read_only_cache(index, cudalock, tmp_path, monkeypatch):
    def mkdir(path, *arguments, **options):  # Permissions do not stop root.
        if path.is_relative_to(tmp_path / "cache"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        make(path, *arguments, **options)

    make = Path.mkdir
    monkeypatch.setattr(Path, "mkdir", mkdir)
    assert cudalock("resolve", "lib").pins == {"lib": "2"}
    result = cudalock("validate")
    assert (result.code, "CUDALOCK_CACHE_DIR" in result.err) == (4, True)


def test_an_ascii_locale(index, tmp_path):
    folder = tmp_path / "größe"
    write_project(folder / "modèle", "mine", ["lib"])
    wheel("ours", files={"ours/é.py": ""}).save(folder / "räder")
    (folder / "requirements.txt").write_text("# für\n-f räder\n-e ./modèle\nours\n", "utf-8")
    (folder / "nœud.toml").write_text('name = "nœud"\n', "utf-8")

    def run(*words, **variables):
        command = [sys.executable, "-m", "cudalock", *words]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return (folder / "pylock.toml").read_bytes()

    resolve = ("resolve", "--host=nœud.toml", "./modèle", "-r", "requirements.txt", "--fresh")
    clean = run(*resolve)
    for words in (resolve, ["install"], ["validate"], ["export", "--format=requirements"]):
        assert run(*words, LC_ALL="C", PYTHONUTF8="0") == clean


@pytest.fixture
def trickle(monkeypatch):
    """Start a server that sends some bytes at once, and then one now and again."""
    listener = socket.create_server(("127.0.0.1", 0))

    def answer(connection, start):
        with suppress(OSError), connection:
            connection.recv(1 << 16)  # uv refuses an answer that comes before its request.
            connection.sendall(start)
            for _ in range(600):
                connection.sendall(b"a")
                time.sleep(0.1)

    def serve(start):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=answer, args=(listener.accept()[0], start), daemon=True
                ).start()

    def begin(start):
        threading.Thread(target=serve, args=(start,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with listener:
        yield begin


@pytest.mark.parametrize(
    "rest",
    [b"X-Slow: ", b"Content-Length: 99999\r\n\r\nPK\3\4\x14" + bytes(21)],
    ids=["head", "body"],
)
@pytest.mark.parametrize("command", ["resolve", "install"])
def test_a_server_that_trickles(index, cudalock, trickle, monkeypatch, rest, command):
    base = trickle(b"HTTP/1.1 200 OK\r\n" + rest)
    assert cudalock("resolve", "lib").code == 0
    lock = Path("pylock.toml")
    lock.write_text(lock.read_text().replace(index.base, base))
    monkeypatch.setenv("PIP_TIMEOUT", "2")
    # By this clock each read takes ten seconds.
    monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=count(step=10).__next__))
    result = cudalock(command, "-i", f"{base}/simple")
    assert (result.code, "the server is too slow" in result.err) == (4, True), result.err
