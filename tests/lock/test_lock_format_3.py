"""A lock of format 3, as its first release wrote it, still opens."""

import shutil
import tomllib
from pathlib import Path

import pytest

from cudalock.lock.lockfile import read_lock
from support.native import FIXTURES


@pytest.fixture(autouse=True)
def copied():
    shutil.copy(FIXTURES / "pylock.v3.toml", "pylock.toml")


def test_it_opens_whole():
    lock, table = read_lock(Path("pylock.toml")), tomllib.loads(Path("pylock.toml").read_text())
    tool = table["tool"]["cudalock"]
    assert tool == {
        "format": 3,
        "requested": list(lock.requested),
        "gpu": lock.use_gpu,
        "fingerprint": lock.fingerprint,
        "other-indexes": sorted(lock.other_indexes),
        "secret-links": sorted(lock.secret_links),
        "request": lock.request,
        "flags": lock.flags,
        "hosts": list(lock.hosts),
        "needs": [
            {"package": e.package, "version": e.version} | e.needs.to_table() | e.loading.to_table()
            for e in lock.needs
        ],
        "base": {"python": lock.base.interpreter, "packages": dict(lock.base.versions)},
        "observed": [each.to_table() for each in lock.observed],
    }
    packages = {each["name"]: each for each in table["packages"]}
    loader = packages.pop("cudalock-loader")["archive"]
    assert (lock.loader.name, lock.loader.sha256) == (loader["path"], loader["hashes"]["sha256"])
    assert lock.pylock.to_dict()["packages"] == list(packages.values())


def test_install_judges_a_host_by_it(cudalock, fake_driver):
    fake_driver(CUDA_VERSION=11080)
    result = cudalock("install", "--json")
    assert result.code == 1
    assert "torch 2.6.0 needs driver 525.60.13 or newer" in [
        cause["message"] for cause in result.json["causes"]
    ]
