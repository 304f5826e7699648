"""Indexes, files and the cache, against loopback servers."""

import random
import select
import socket
import ssl
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pypi_simple
import pytest

from cudalock.net import connections
from cudalock.net.cache import Once
from cudalock.net.layers import PYPI
from support.index import basic
from support.packages import dynamic_sdist, sdist, wheel
from support.systems import IS_WINDOWS

GPU = ("--driver", "535.183.01", "--gpu", "A100", "--distro", "ubuntu:22.04")
BULK = {"big/data.bin": random.Random(0).randbytes(3 << 20)}


def locked(name):
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    return next(package for package in packages if package["name"] == name)


@pytest.mark.parametrize("api", ["json", "html"])
@pytest.mark.parametrize(
    ("metadata_files", "ranges", "most_bytes"),
    [
        (True, True, 10_000),
        (False, True, 300_000),
        ("promised", True, 300_000),
        (False, "no-suffix", 500_000),
        (False, False, 3_200_000),
    ],
)
def test_metadata_is_fetched_the_cheapest_way(
    index, cudalock, api, metadata_files, ranges, most_bytes
):
    index.api, index.metadata_files, index.ranges = api, metadata_files, ranges
    index.add("big", requires=["small"], files=BULK)
    index.add("big", "2.0", python=">=4")
    index.publish(wheel("big", "3.0"), yanked="")
    index.add("small")
    result = cudalock("resolve", "big", "--allow=api-mismatch")
    assert result.pins == {"big": "1.0", "small": "1.0"}
    assert "3.1 MB to download" in result.out
    assert index.bytes_sent < most_bytes


def test_one_range_request_is_enough_for_an_ordinary_wheel(index, cudalock):
    index.metadata_files = False
    index.add("big", files=BULK)
    assert cudalock("resolve", "big").code == 0
    assert len(index.paths("/files/")) == 1


def test_a_wheel_with_a_long_directory(index, cudalock):
    index.metadata_files = False
    index.add("big", files=BULK | {f"big/{'long' * 20}{n}.py": "" for n in range(4000)})
    assert cudalock("resolve", "big").pins == {"big": "1.0"}
    assert len(index.paths("/files/")) <= 3
    assert index.bytes_sent < 1 << 20


def test_requires_python_that_only_the_metadata_has(index, cudalock):
    index.requires_python = False
    index.add("a", "1")
    index.add("a", "2", python=">=4")
    assert cudalock("resolve", "a").pins == {"a": "1"}


def test_a_missing_hash_is_computed(index, cudalock):
    index.hashes = False
    dist = index.add("a")
    cudalock("resolve", "a")
    assert locked("a")["wheels"][0]["hashes"] == {"sha256": dist.sha256}


def test_the_same_bytes_cold_warm_offline_and_with_a_damaged_cache(index, cudalock, tmp_path):
    index.add("a", requires=["b"])
    index.add("b")

    def lock(*flags):
        index.requests.clear()
        assert cudalock("resolve", "a", *flags).code == 0
        return Path("pylock.toml").read_bytes()

    cold = lock()
    assert lock() == cold
    assert not index.paths("/files/")
    assert all("If-None-Match" in headers for _, _, headers in index.requests)
    assert lock("--offline") == cold
    assert not index.requests
    for entry in (tmp_path / "cache").glob("*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert lock() == cold


def test_a_new_release_is_seen_despite_the_cache(index, cudalock):
    index.add("a", "1")
    cudalock("resolve", "a")
    index.add("a", "2")
    assert cudalock("resolve", "a", "--upgrade").pins == {"a": "2"}


def test_offline_with_nothing_cached(index, cudalock):
    result = cudalock("resolve", "a", "--offline")
    assert (result.code, index.requests) == (4, [])
    assert "is not in the cache" in result.err


@pytest.mark.parametrize("fault", [429, 503, "truncate"])
@pytest.mark.parametrize("place", ["/simple/a/", "/files/a-2"])
def test_a_passing_fault_is_retried_and_a_lasting_one_is_no_answer(
    index, cudalock, monkeypatch, tmp_path, fault, place
):
    index.metadata_files = False
    index.add("a", "1")
    index.add("a", "2")
    index.faults[place] = [fault]
    assert cudalock("resolve", "a").pins == {"a": "2"}
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "another"))
    index.faults[place] = [fault] * 2
    assert cudalock("resolve", "a").code == 4


@pytest.mark.parametrize(("place", "body"), [("/simple/a/", b"{}"), ("/files/a-2", b"not a zip")])
def test_garbage_does_not_change_the_answer(index, cudalock, place, body):
    index.metadata_files = False
    index.add("a", "1")
    index.add("a", "2")
    index.faults[place] = [body]
    assert cudalock("resolve", "a").code == 4


def test_a_login_page_is_not_an_empty_project(index, cudalock):
    index.api = "html"
    index.add("a")
    index.faults["/simple/a/"] = [b"<a href='/login'>Sign in</a>"]
    result = cudalock("resolve", "a")
    assert (result.code, "not an index page" in result.err) == (4, True)


def test_a_private_package_is_not_replaced_by_a_public_one(index, new_index, cudalock):
    private = new_index()
    private.add("ours", "1", requires=["public"])
    index.add("ours", "99")
    index.add("public")
    result = cudalock("resolve", "ours", "--extra-index-url", private.url)
    assert result.pins == {"ours": "1", "public": "1.0"}
    private.faults["/ours/"] = [500] * 2
    assert cudalock("resolve", "ours", "--extra-index-url", private.url).code == 4


def test_credentials_reach_their_index_and_nothing_else(index, new_index, cudalock, tmp_path):
    private = new_index()
    private.login = "me:s3@cret"
    private.add("ours", requires=["public"])
    index.add("public")
    flag = "--extra-index-url=" + private.url.replace("://", "://me:s3%40cret@")

    results = [cudalock("resolve", "ours", flag), cudalock("resolve", "typo", flag, "--json")]
    assert cudalock("install").code == 4
    results.append(cudalock("install", flag))

    assert [result.code for result in results] == [0, 2, 0]
    assert not any("Authorization" in headers for _, _, headers in index.requests)
    written = [Path("pylock.toml").read_text(), *(r.out + r.err for r in results)]
    assert not any("cret" in text for text in written)


def test_netrc(index, cudalock, tmp_path, monkeypatch):
    index.login = "me:secret"
    index.add("a")
    refused = cudalock("resolve", "a")
    assert (refused.code, "401" in refused.err) == (4, True)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert cudalock("resolve", "a").code == 0
    assert index.requests[-1][2]["Authorization"] == basic("me:secret")


def test_pips_configuration_file_then_its_variables_then_flags(
    new_index, cudalock, tmp_path, monkeypatch
):
    servers = [new_index() for _ in range(3)]
    for number, server in enumerate(servers):
        server.add("a", str(number))
    config = tmp_path / "pip.conf"
    config.write_text(f"[global]\nindex_url = {servers[0].url}/\n", encoding="utf-8-sig")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    assert cudalock("resolve", "a").pins == {"a": "0"}
    monkeypatch.setenv("PIP_INDEX_URL", servers[1].url)
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "a").pins == {"a": "1"}
    assert cudalock("resolve", "a", "-i", servers[2].url).pins == {"a": "2"}


@pytest.mark.parametrize("variable", ["PIP_PROXY", "HTTP_PROXY"])
def test_a_proxy(index, new_index, cudalock, monkeypatch, variable):
    proxy = new_index()
    proxy.add("a")
    monkeypatch.setenv(variable, proxy.base)
    assert cudalock("resolve", "a").pins == {"a": "1.0"}
    assert cudalock("install").code == 0
    assert f"{index.url}/a/" in proxy.paths()
    assert not index.requests


@pytest.fixture
def tls_index(new_index, tmp_path, monkeypatch):
    """Signed by an authority of its own, whose certificate is `authority.pem`."""

    def make(name, *flags):
        files = ("-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files, *flags]
        subprocess.run(command, check=True, capture_output=True)

    if IS_WINDOWS:  # conda's openssl has no settings there.
        (settings := tmp_path / "openssl.cnf").write_text(
            "[req]\nx509_extensions=ca\n[ca]\nbasicConstraints=CA:TRUE\n"
        )
        monkeypatch.setenv("OPENSSL_CONF", str(settings))
    make("authority")
    make(
        *("server", "-CA", tmp_path / "authority.pem", "-CAkey", tmp_path / "authority.key"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    server = new_index(tls=context)
    server.add("a")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    return server


@pytest.mark.parametrize(
    "variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "PIP_TRUSTED_HOST"]
)
def test_a_private_certificate_authority(tls_index, cudalock, tmp_path, monkeypatch, variable):
    refused = cudalock("resolve", "a")
    assert (refused.code, "PIP_CERT" in refused.err) == (4, True)
    value = "127.0.0.1" if variable == "PIP_TRUSTED_HOST" else tmp_path / "authority.pem"
    monkeypatch.setenv(variable, str(value))
    assert cudalock("resolve", "a").pins == {"a": "1.0"}
    assert cudalock("install").code == 0


@pytest.fixture
def looked_up(monkeypatch):
    """A fake DNS, whose `index.test` has a dead loopback address and then the real one."""
    names, real = [], socket.getaddrinfo

    def getaddrinfo(name, *rest):
        if name.startswith("127."):
            return real(name, *rest)
        names.append(name)
        if name != "index.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real("127.0.0.2", *rest) + real("127.0.0.1", *rest)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(connections, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(connections, "_found", Once())
    return names


def test_connections_that_open_together_share_a_lookup(index, cudalock, looked_up):
    names = [f"p{number}" for number in range(20)]
    for name in names:
        index.add(name)
    url = index.url.replace("127.0.0.1", "index.test")
    assert set(cudalock("resolve", *names, "--index-url", url).pins) == set(names)
    assert looked_up == ["index.test"]


def test_an_unknown_host_is_named(cudalock, looked_up):
    result = cudalock("resolve", "a", "--index-url", "http://other.test/simple")
    assert result.code == 4
    assert "other.test/simple/a/: Name or service not known" in result.err


def test_a_certificate_is_checked_against_the_name_and_not_its_address(
    tls_index, cudalock, looked_up, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "authority.pem"))
    url = tls_index.url.replace("127.0.0.1", "index.test")
    result = cudalock("resolve", "a", "--index-url", url)
    assert (result.code, "not valid for 'index.test'" in result.err) == (4, True)


class Tunnel(BaseHTTPRequestHandler):
    """A proxy for HTTPS, which leads to the port that is asked for on loopback."""

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", self.path.rpartition(":")[2])) as server:
            self.send_response(200)
            self.end_headers()
            other = {server: self.connection, self.connection: server}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[end].sendall(data)


def test_a_tunnel_checks_the_certificate_against_the_index_and_not_the_proxy(
    tls_index, cudalock, looked_up, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_CERT", str(tmp_path / "authority.pem"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("PIP_PROXY", f"http://index.test:{proxy.server_port}")
        result = cudalock("resolve", "a")
        proxy.shutdown()
    assert (result.pins, looked_up) == ({"a": "1.0"}, ["index.test"])


def test_a_folder_of_wheels_joins_the_index(index, cudalock):
    index.add("a", "1")
    index.add("b")
    wheel("a", "2", ["b"]).save(Path("my wheels"))
    wheel("a-b", "7").save(Path("my wheels"))
    assert cudalock("resolve", "a", "-f", "my wheels").pins == {"a": "2", "b": "1.0"}
    assert locked("a")["wheels"][0]["path"] == "my wheels/a-2-py3-none-any.whl"


@pytest.mark.parametrize(
    "form", ["{path}", "a @ {path}", "a @ {uri}", "{url}", "a @ {url}#sha256={hash}"]
)
def test_a_named_file_replaces_the_index(index, new_index, cudalock, form):
    index.add("a", "5")
    index.add("user", requires=["a[x]"])
    index.add("b")
    elsewhere = new_index()
    dist = elsewhere.add("a", "1+own", requires=["b; extra == 'x'"], extras=["x"])
    path = dist.save(Path("wheels"))
    url = elsewhere.file_url(dist)
    text = form.format(path=path, uri=path.absolute().as_uri(), url=url, hash=dist.sha256)
    assert cudalock("resolve", "user", text).pins == {"a": "1+own", "b": "1.0", "user": "1.0"}
    assert locked("a")["archive"]["hashes"] == {"sha256": dist.sha256}
    assert cudalock("install").code == 0


def test_a_dependency_on_a_url(index, new_index, cudalock):
    elsewhere = new_index()
    index.add("a", "5")
    index.add("user", requires=[f"a @ {elsewhere.file_url(elsewhere.add('a', '1'))}"])
    assert cudalock("resolve", "a", "user").pins == {"a": "1", "user": "1.0"}


def test_a_named_wheel_for_another_platform(cudalock):
    path = wheel("a", tag="cp27-cp27m-win32").save(Path())
    assert cudalock("resolve", path, "--json").codes() == ["no-build"]


def test_static_metadata_in_pyproject_needs_no_build(index, cudalock, for_linux):
    pyproject = """[project]
name = "a"
version = "1.0"
dependencies = ["b"]
optional-dependencies.x = ["c; python_version < '3' or os_name == 'posix'", "d; os_name == 'nt'"]
"""
    index.publish(sdist("a", files={"pyproject.toml": pyproject}))
    index.add("b")
    index.add("c")
    assert set(cudalock("resolve", "a").pins) == {"a", "b"}
    assert set(cudalock("resolve", "a[x]").pins) == {"a", "b", "c"}


def test_a_dynamic_sdist_is_built_once_in_isolation(index, cudalock):
    prelude = "import tool, importlib.util\nassert not importlib.util.find_spec('cudalock')"
    index.publish(dynamic_sdist("my-lib", requires=["b"], build_requires=["tool"], prelude=prelude))
    index.add("tool")
    index.add("b")
    first = cudalock("resolve", "my-lib", "--python", "3.99")
    assert (first.pins, "building" in first.err) == ({"my-lib": "1.0", "b": "1.0"}, True)
    assert "building" not in cudalock("resolve", "my-lib", "--python", "3.99").err
    assert cudalock("resolve", "my-lib", "--fresh").code == 0
    assert cudalock("validate").code == 0


def test_a_failed_build_is_no_answer(index, cudalock):
    index.add("a", "1")
    index.publish(dynamic_sdist("a", "2", prelude="raise SystemExit('needs nvcc')"))
    result = cudalock("resolve", "a")
    assert (result.code, "needs nvcc" in result.err) == (4, True)
    assert cudalock("resolve", "a", "--no-build").pins == {"a": "1"}


def test_an_sdist_with_the_wrong_hash_is_not_built(index, cudalock):
    index.publish(dynamic_sdist("a"))
    index.faults["/files/a-"] = [dynamic_sdist("a", requires=["other"]).data]
    result = cudalock("resolve", "a")
    assert (result.code, "not the promised" in result.err, "building" in result.err) == (
        4,
        True,
        False,
    )


def test_an_sdist_cannot_write_outside_its_folder(index, cudalock):
    index.publish(sdist("a", files={"../../escaped": ""}))
    assert cudalock("resolve", "a", "--json").codes() == ["broken-release"]


def test_a_mirror_of_pytorchs_index_with_only_variant_folders(
    index, cudalock, monkeypatch, for_linux
):
    index.lists_all_variants = False
    index.add("torch", "2.10.0")
    index.publish(wheel("torch", "2.11.0+cu126"), variant="cu126")
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url + "/")
    assert cudalock("resolve", "torch", *GPU).pins == {"torch": "2.11.0+cu126"}
    assert cudalock("install", "--ignore-host").code == 0


def test_a_variant_folder_as_an_extra_index_serves_only_the_family(index, cudalock, monkeypatch):
    index.add("torch", "2.16.0")
    index.add("numpy", "2")
    index.publish(wheel("torch", "2.7.1+cu118", ["numpy"]), variant="cu118")
    index.publish(wheel("numpy", "1"), variant="cu118")
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    result = cudalock("resolve", "torch", *GPU, "--extra-index-url", f"{index.torch_url}/cu118")
    assert result.pins == {"torch": "2.7.1+cu118", "numpy": "2"}


@pytest.mark.parametrize("down", [True, False], ids=["down", "forbidden"])
def test_without_pytorchs_index_pypi_is_used(index, new_index, cudalock, monkeypatch, down):
    index.add("torch", "2.10.0")
    other = new_index()
    if down:
        other.close()
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", other.torch_url)
    result = cudalock("resolve", "torch", *GPU)
    assert result.pins == {"torch": "2.10.0"}
    assert "a better variant of torch may exist" in result.err
    # What only that index could have is not called incompatible.
    assert cudalock("resolve", "torch==2.10.0+cu126", *GPU).code == 4
    assert cudalock("resolve", "torch", "--cuda", "12.6", *GPU).code == 4


def test_a_cutoff_that_the_index_cannot_honour(index, cudalock):
    index.api = "html"
    index.add("a")
    result = cudalock("resolve", "a", "--exclude-newer", "2020-01-01")
    assert "--exclude-newer had no effect on a" in result.err


def test_the_default_index_is_the_librarys_constant():
    assert f"{PYPI}/" == pypi_simple.PYPI_SIMPLE_ENDPOINT
