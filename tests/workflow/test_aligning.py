"""Targets are kept on the same versions, but never by compiling."""

import tomllib
from pathlib import Path

import pytest

from support.packages import dynamic_sdist, sdist

MAC, LINUX = "py3-none-macosx_11_0_arm64", "py3-none-manylinux_2_28_x86_64"
NEWER_MAC = "py3-none-macosx_15_0_arm64"
PROJECT = """[project]
name = "mine"
dependencies = ["cv", "lib"]

[tool.cudalock.targets]
cluster = {distro = "rocky:9", cuda = "cpu", platform = "linux-x86_64"}
mac = {platform = "macos-arm64"}
"""


def files(target):
    lock = tomllib.loads(Path(f"pylock.{target}.toml").read_text())
    return {
        each["name"]: each["version"] + ("" if "wheels" in each else " sdist")
        for each in lock["packages"]
    }


@pytest.fixture(autouse=True)
def project(index):
    """`lib` can be aligned only on 1."""
    index.add("lib", "1")
    index.add("lib", "2", tag=MAC)
    Path("pyproject.toml").write_text(PROJECT)


def test_the_targets_meet_on_a_release_with_wheels_for_both(index, cudalock):
    index.add("cv", "1", tag=MAC)
    index.add("cv", "1", tag=LINUX)
    index.add("cv", "2", tag=LINUX)
    index.publish(sdist("cv", "2"))
    index.add("cv", "2", tag=NEWER_MAC)
    assert cudalock("resolve").code == 0
    assert files("mac") == files("cluster") == {"cv": "1", "lib": "1"}


def test_the_rest_is_aligned_and_no_build_is_even_started(index, cudalock):
    index.add("cv", "1", tag=MAC)
    index.add("cv", "2", tag=LINUX)
    index.add("cv", "2", tag=NEWER_MAC)
    index.publish(dynamic_sdist("cv", "2", prelude="raise SystemExit('no CMake')"))
    result = cudalock("resolve")
    assert result.out.endswith("The targets differ in cv\n"), result.err
    assert (files("mac"), files("cluster")) == ({"cv": "1", "lib": "1"}, {"cv": "2", "lib": "1"})
    assert "no-build" not in result.out and "only-binary" not in Path("pylock.mac.toml").read_text()
    assert cudalock("resolve", "--check").code == 0


@pytest.mark.parametrize("has_wheel", [True, False], ids=["older", "new"])
def test_nor_is_a_dependency_compiled_for_it(index, cudalock, has_wheel):
    index.add("cv", "1", requires=["codec==1"])
    index.add("cv", "2", tag=MAC, requires=["codec"] if has_wheel else [])
    index.add("codec", "1", tag=LINUX)
    index.add("codec", "2", tag=MAC)
    index.publish(sdist("codec", "1"))
    assert cudalock("resolve").code == 0
    assert files("mac") == {"cv": "2", "lib": "1", **({"codec": "2"} if has_wheel else {})}
