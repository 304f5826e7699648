"""An environment's files are links into uv's cache, so an edit to one reaches the cache."""

import io
import os
import shutil
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from support.packages import wheel
from support.systems import SITE

INSTALL = ("install", "--ignore-host")
FILES = {"kit/model.py": "size = 1\n"}


def installed(name):
    return Path(".venv", SITE, name)


def cached(tmp_path, name):
    return next(tmp_path.glob(f"cache/uv/archive-*/*/{name}"))


def again(cudalock, *flags):
    shutil.rmtree(".venv")
    return cudalock(*INSTALL, *flags)


@pytest.fixture
def kit(index, cudalock):
    index.add("kit", files=FILES, requires=["base"])
    index.add("base")
    assert cudalock("resolve", "kit").code == cudalock(*INSTALL).code == 0


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_a_changed_file_is_replaced_once(kit, cudalock, tmp_path, change):
    path = cached(tmp_path, "kit/model.py")
    path.write_text("size = 2\n") if change == "edit" else path.unlink()
    result = again(cudalock)
    assert (result.code, installed("kit/model.py").read_text()) == (0, "size = 1\n")
    assert "replacing kit, whose" in result.err
    assert again(cudalock, "--offline").code == 0
    assert installed("kit/model.py").read_text() == "size = 1\n"


def test_the_environment_with_the_edit_keeps_it(kit, cudalock, tmp_path):
    installed("kit/model.py").write_text("size = 2\n")
    assert cudalock(*INSTALL, "--prefix=other").code == 0
    assert next(Path("other").rglob("model.py")).read_text() == "size = 1\n"
    assert installed("kit/model.py").read_text() == "size = 2\n"


def test_offline_it_is_named_unless_the_wheel_is_at_hand(kit, cudalock, tmp_path):
    cached(tmp_path, "kit/model.py").write_text("size = 2\n")
    for _ in range(2):
        result = cudalock(*INSTALL, "--offline", "--prefix=other")
        assert result.code == 4
        assert "replacing kit, whose files have changed in uv's cache" in result.err
    assert not Path("other").exists()


def test_a_local_wheel_is_unpacked_again_offline(cudalock, tmp_path):
    path = wheel("kit", files=FILES).save(tmp_path / "wheels")
    assert cudalock("resolve", str(path)).code == cudalock(*INSTALL).code == 0
    cached(tmp_path, "kit/model.py").write_text("size = 2\n")
    assert again(cudalock, "--offline").code == 0
    assert installed("kit/model.py").read_text() == "size = 1\n"


def test_a_new_date_alone_is_no_damage(kit, cudalock, tmp_path):
    os.utime(cached(tmp_path, "kit/model.py"), (time.time() + 60,) * 2)
    assert again(cudalock, "--offline").code == 0


def test_a_wrong_record_is_no_damage(index, cudalock):
    """This wheel was patched after it was built, and its dist-info is unpacked first."""
    built, buffer = wheel("kit", files=FILES | {"kit/gone.py": ""}), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(built.data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in sorted(set(old.namelist()) - {*FILES, "kit/gone.py"}):
            new.writestr(name, old.read(name))
        new.writestr("kit/model.py", "#" * 50_000_000, zipfile.ZIP_DEFLATED)
    index.publish(replace(built, data=buffer.getvalue()))
    assert cudalock("resolve", "kit").code == cudalock(*INSTALL).code == 0
    assert again(cudalock, "--offline").code == 0


def test_files_that_two_wheels_share_are_no_damage(index, cudalock):
    for name in ("one", "two"):
        index.add(name, files={"shared/__init__.py": f"# {name}\n"})
    assert cudalock("resolve", "one").code == cudalock(*INSTALL).code == 0
    assert cudalock("resolve", "one", "two").code == cudalock(*INSTALL).code == 0
    assert again(cudalock, "--offline").code == 0
