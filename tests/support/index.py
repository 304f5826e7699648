"""A package index on loopback, which can imitate the ways that real ones differ and fail."""

import base64
import hashlib
import html
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from support.packages import Dist, wheel


@dataclass
class Published:
    dist: Dist
    yanked: str | None = None
    uploaded: str = "2024-01-01T00:00:00Z"
    variant: str | None = None
    """The folder of the loopback copy of PyTorch's index that it is in, instead of /simple."""

    @property
    def path(self):
        """Under /files. One with no label needs its folder, since PyPI has the same name."""
        is_unlabelled = self.variant and "+" not in self.dist.filename
        return f"{self.variant}/{self.dist.filename}" if is_unlabelled else self.dist.filename


class Index:
    def __init__(self, tls=None):
        self.files: dict[str, Published] = {}
        self._filenames: dict[str, dict[str, None]] = {}
        self.requests: list[tuple[str, str, dict]] = []
        self.api = "json"
        self.has_tags = True
        self.metadata_files = True
        """True, False, or "promised" for a mirror that advertises them and has none."""
        self.ranges = True
        """True, False, or "no-suffix" for a server that refuses `bytes=-N`."""
        self.hashes = True
        self.requires_python = True
        self.lists_all_variants = True
        self.login = None
        self.token = ""
        """A folder that every path must start with."""
        self.query = ""
        """What every request must have."""
        self.signature = ""
        """A query that its links have, and that a request for a file must have."""
        self.faults: dict[str, list] = {}
        """For a part of a path, what its next requests get: a status, a body, or "truncate"."""
        self.static: dict[str, bytes] = {}
        """Anything else that it serves, by path."""
        self.bytes_sent = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        self._server.index = self
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.base = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.base}/simple"
        self.torch_url = f"{self.base}/whl"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, dist, **details):
        file = Published(dist, **details)
        self.files[file.path] = file
        self._filenames.setdefault(canonicalize_name(dist.name), {})[file.path] = None
        return dist

    def add(self, name, version="1.0", **options):
        return self.publish(wheel(name, version, **options))

    def file_url(self, dist):
        return f"{self.base}/files/{quote(dist.filename)}"

    def paths(self, containing=""):
        return [path for _, path, _ in self.requests if containing in path]

    def admitted(self, target):
        """The path of a request without its token, or None if it lacks a secret."""
        parts = urlsplit(target)
        path, start = unquote(parts.path), f"/{self.token}" * bool(self.token)
        wanted = self.signature if "/files/" in path and self.signature else self.query
        return (
            path.removeprefix(start) if path.startswith(start) and wanted in parts.query else None
        )

    def respond(self, path, headers):
        if path is None:
            return 403, {}, b""
        if self.login and headers.get("Authorization") != basic(self.login):
            return 401, {"WWW-Authenticate": "Basic"}, b""
        if path in self.static and "Range" in headers:
            return self._file(self.static[path], headers["Range"])
        if path in self.static:
            return 200, {"ETag": f'"{hash(self.static[path])}"'}, self.static[path]
        if match := re.fullmatch(r"/simple/([^/]+)/", path):
            return self._page(match[1], lambda file: not file.variant, self.api, 404)
        if match := re.fullmatch(r"/whl/(?:([^/]+)/)?([^/]+)/", path):
            wanted = {match[1]} if match[1] or not self.lists_all_variants else None
            return self._page(
                match[2], lambda f: f.variant and (not wanted or f.variant in wanted), "html", 403
            )
        name = path.removeprefix("/files/")
        if name in self.files:
            return self._file(self.files[name].dist.data, headers.get("Range"))
        if self.metadata_files is True and name.removesuffix(".metadata") in self.files:
            return 200, {}, self.files[name.removesuffix(".metadata")].dist.metadata.encode()
        return 404, {}, b""

    def _page(self, project, include, api, missing):
        own = (self.files.get(name) for name in self._filenames.get(project, ()))
        files = [file for file in own if file and include(file)]
        if not files:
            return missing, {}, b""
        entries = [self._entry(file) for file in files]
        if api == "json":
            body = json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": entries})
            return 200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, body.encode()
        return 200, {"Content-Type": "text/html"}, "\n".join(map(_anchor, entries)).encode()

    def _entry(self, file):
        dist = file.dist
        return {
            "filename": dist.filename,
            "url": f"/{self.token}" * bool(self.token)
            + f"/files/{quote(file.path)}"
            + f"?{self.signature}" * bool(self.signature),
            "hashes": {"sha256": dist.sha256} if self.hashes else {},
            "size": len(dist.data),
            **({"upload-time": file.uploaded} if file.uploaded else {}),
            "requires-python": dist.python if self.requires_python else None,
            "yanked": False if file.yanked is None else file.yanked or True,
            "core-metadata": bool(self.metadata_files) and dist.filename.endswith(".whl"),
        }

    def _file(self, data, span):
        match = re.fullmatch(r"bytes=(\d*)-(\d*)", span or "")
        if not match or not self.ranges:
            return 200, {"Accept-Ranges": "none"} if not self.ranges else {}, data
        if not match[1] and self.ranges == "no-suffix":
            return 501, {}, b""
        start = int(match[1]) if match[1] else max(len(data) - int(match[2]), 0)
        end = min(int(match[2]) + 1, len(data)) if match[1] and match[2] else len(data)
        return 206, {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def _anchor(entry):
    fragment = "".join(f"#sha256={value}" for value in entry["hashes"].values())
    attributes = {
        "href": entry["url"] + fragment,
        "data-requires-python": entry["requires-python"],
        "data-yanked": {False: None, True: ""}.get(entry["yanked"], entry["yanked"]),
        "data-core-metadata": "true" if entry["core-metadata"] else None,
    }
    text = " ".join(f'{k}="{html.escape(v)}"' for k, v in attributes.items() if v is not None)
    return f"<a {text}>{entry['filename']}</a><br/>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        index = self.server.index
        # A request that came through a proxy setting has a whole URL for its path.
        path = unquote(urlsplit(self.path).path)
        index.requests.append((self.command, unquote(self.path), dict(self.headers)))
        status, headers, body = index.respond(index.admitted(self.path), self.headers)
        fault = next((f.pop(0) for part, f in index.faults.items() if part in path and f), None)
        if isinstance(fault, int):
            status, body = fault, b""
        elif isinstance(fault, bytes):
            body = fault
        if status == 200 and path.endswith("/") and index.has_tags:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
            if self.headers.get("If-None-Match") == headers["ETag"]:
                status, body = 304, b""
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if fault == "truncate":
            body, self.close_connection = body[: len(body) // 2], True
        if self.command == "GET":
            index.bytes_sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
