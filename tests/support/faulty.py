"""A loopback index whose connections fail, and a request for each kind of source."""

import hashlib
import json
import random
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

import pytest

from cudalock.net import http
from support.channel import Channel
from support.feeds import (
    CUDA_PACKAGE,
    fake_libtorch,
    publish_archive,
    publish_nuget,
    publish_registry,
    split_packages,
)
from support.index import Index
from support.native import library
from support.packages import sdist, wheel
from support.systems import lock_for_linux

GPU = ["--driver=580.65.06", "--gpu=A100"]
ARCHIVE = "cu111/libtorch-cxx11-abi-shared-with-deps-1.8.0+cu111.zip"
LOGIN_PAGE = b"<html><body><form method='post'><input name='user'></form></body></html>"
BULK = random.Random(0).randbytes(300_000)


class Faulty(Index):
    """`fail` takes a status, a whole body, a URL to redirect to, or one of these:

    truncate   half of the body that it announced
    cut        half of a body that it gave no length for, which HTTP cannot tell from all of it
    reset      a TCP reset, after the headers
    stall      half of the body, and the rest once `released` is set
    silent     nothing until `released` is set
    loop       a redirect to itself
    """

    def __init__(self):
        super().__init__()
        self._server.RequestHandlerClass = _Handler
        self.stalled, self.released = threading.Event(), threading.Event()
        self.fail("")

    def fail(self, ending, fault=None, *, times=1000, after=0):
        """For the paths with that ending, in place of any earlier fault."""
        self._ending, self._coming = ending, [None] * after + [fault] * times
        self.hits = 0

    def next_fault(self, path):
        fault = self._coming.pop(0) if path.endswith(self._ending) and self._coming else None
        self.hits += fault is not None
        return fault

    def close(self):
        self.released.set()
        super().close()

    def respond(self, path, headers):
        """Like PyPI's, its pages are whole documents, and give the hashes of metadata files."""
        status, reply, body = super().respond(path, headers)
        if status == 200 and reply.get("Content-Type") == "text/html":
            links = re.sub(
                r'"true">([^<]+)',
                lambda match: f'"sha256={self._metadata_hash(match[1])}">{match[1]}',
                body.decode(),
            )
            body = f"<html><body>\n{links}\n</body></html>".encode()
        elif status == 200 and path.endswith(".html"):
            body = b"<html><body>\n%s\n</body></html>" % body
        elif status == 200 and path.startswith("/simple/"):
            page = json.loads(body)
            for entry in (each for each in page["files"] if each["core-metadata"]):
                entry["core-metadata"] = {"sha256": self._metadata_hash(entry["filename"])}
            body = json.dumps(page).encode()
        elif status == 200 and reply.get("ETag") == headers.get("If-None-Match", ""):
            return 304, reply, b""
        return status, reply, body

    def _metadata_hash(self, filename):
        return hashlib.sha256(self.files[filename].dist.metadata.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        index, path = self.server.index, unquote(urlsplit(self.path).path)
        index.requests.append((self.command, unquote(self.path), dict(self.headers)))
        status, headers, body = index.respond(path, self.headers)
        fault = index.next_fault(path) if self.command == "GET" else None
        if isinstance(fault, int):
            status, headers, body = fault, {"Retry-After": 0}, b""
        elif isinstance(fault, bytes):
            status, headers, body = 200, {"Content-Type": "text/html"}, fault
        elif fault == "loop" or "://" in (fault or ""):
            place = self.path if fault == "loop" else fault + self.path
            status, headers, body = 302, {"Location": place}, b""
        elif fault == "silent":
            self._wait()
        self.send_response(status)
        ending = {"Connection": "close"} if fault == "cut" else {"Content-Length": len(body)}
        for name, value in (headers | ending).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self._send(body, fault)

    do_HEAD = do_GET

    def _send(self, body, fault):
        half = len(body) // 2
        self.wfile.write(body[:half])
        if fault == "stall":
            self._wait()
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        if fault in ("truncate", "cut", "reset"):
            self.close_connection = True
        else:
            self.wfile.write(body[half:])

    def _wait(self):
        self.server.index.stalled.set()
        self.server.index.released.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def faulty(monkeypatch):
    """The default index and channel. Retries do not pause."""
    server = Faulty()
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.base)
    monkeypatch.setattr(http, "_FIRST_PAUSE", 0)
    yield server
    server.close()


def publish(kind, server, monkeypatch):
    """Arguments for `resolve`. Where there is an older release, a fault must not lead to it."""
    server.add("a", "1")
    server.add("b")
    if kind.startswith("sdist"):
        server.hashes = kind == "sdist"
        files = {"PKG-INFO": sdist("a", "2", ["b"]).metadata, "data": BULK}
        server.publish(sdist("a", "2", ["b"], files=files))
    elif kind == "archive":
        monkeypatch.setenv("CUDALOCK_TORCH_INDEX", server.torch_url)
        publish_archive(server, ARCHIVE, fake_libtorch())
        return ["cargo:tch==0.4.0", "native:libtorch==1.8.0+cu111", *GPU]
    elif kind.startswith("nuget"):
        packages = split_packages(CUDA_PACKAGE, fake_libtorch(), pieces=2)
        feed = publish_nuget(server, packages, "2.1.0.1", catalog=kind == "nuget")
        monkeypatch.setenv("CUDALOCK_NUGET_INDEX", feed)
        return ["nuget:TorchSharp==0.101.2", f"nuget:{CUDA_PACKAGE}==2.1.0.1", *GPU]
    elif kind == "julia":
        versions = {"Torch": "0.1.3", "TorchCAPI_jll": "0.2.0+0", "Torch_jll": "1.10.2+0"}
        versions["CUDA_Runtime_jll"] = "0.22.0+1"
        texts = {name: f'["{v}"]\ngit-tree-sha1 = "{"a" * 40}"\n' for name, v in versions.items()}
        monkeypatch.setenv("JULIA_PKG_SERVER", publish_registry(server, texts))
        files = {"nvidia/nvtx/lib/libnvToolsExt.so.1": library()}
        server.add("nvidia-nvtx-cu11", "11.8.86", files=files)
        return ["julia:Torch", *GPU]
    elif kind.startswith("conda"):
        lock_for_linux(monkeypatch)
        forge = Channel(server, "conda-forge")
        forge.add_python()
        forge.add_project("tool", "1")
        forge.add_project("tool", "2", old=kind != "conda", files={"share/data": "whole"})
        if kind == "conda without hashes":
            del forge.records["noarch"]["tool-2-0.tar.bz2"]["sha256"]
            forge.publish()
        return ["conda:tool", "tool"]
    else:
        server.api = "html" if kind == "html" else "json"
        server.hashes = kind != "wheel without a hash"
        server.metadata_files = "ranges" not in kind
        server.ranges = kind != "no ranges"
        server.publish(wheel("a", "2", ["b"], files={"a/data": BULK}))
    return ["a"]
