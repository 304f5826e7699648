"""What a host lacks is said with fixes, and each fix cures. All is loopback."""

import sys
from pathlib import Path

import pytest

from support.native import libraries
from support.packages import dynamic_sdist, metadata_text, sdist, wheel
from support.systems import WHEEL_PLATFORM

TXT = Path("requirements.txt")
LINUX = "manylinux_2_17_x86_64"
OWN = f"--python=3.{sys.version_info.minor}"
OLDER = f"3.{sys.version_info.minor - 1}"
OLDER_TAG = "cp{0}-cp{0}-{1}".format(OLDER.replace(".", ""), WHEEL_PLATFORM)


def messages(result):
    return [fix["message"] for fix in result.json["fixes"]]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("app\n", "app\nopencv-python-headless\n"),
        ("opencv-python>=4\n", "opencv-python-headless>=4\n"),
    ],
)
def test_the_headless_opencv_cures_a_host_without_libgl(index, cudalock, before, after):
    index.add("app", requires=["opencv-python"])
    for name, needs in (("opencv-python", "libGL.so.1"), ("opencv-python-headless", "")):
        files = libraries(f"cv2/cv2.so: module {needs}")
        index.add(name, "4", tag=f"py3-none-{LINUX}", files=files)
    Path("host.toml").write_text('format = 1\ndistro = "debian:12"\nlibraries = ["libc.so.6"]\n')
    TXT.write_text(before)
    host = ("--host=host.toml", "--platform=linux-x86_64", "--glibc=2.36")
    refused = cudalock("resolve", *host, "--json")
    assert refused.codes() == ["missing-library"], refused.err
    assert "opencv-python-headless" in messages(refused)[0]
    assert "apt install libgl1" in messages(refused)[1]
    pins = cudalock("resolve", *host, "--apply-fix=1").pins
    assert ("opencv-python" in pins, TXT.read_text()) == (False, after)


def test_where_no_file_lists_requirements_it_is_added_to_those_that_were_found(index, cudalock):
    index.add("app", requires=["opencv-python"])
    for name, needs in (("opencv-python", "libGL.so.1"), ("opencv-python-headless", "")):
        files = libraries(f"cv2/cv2.so: module {needs}")
        index.add(name, "4", tag=f"py3-none-{LINUX}", files=files)
    Path("host.toml").write_text('format = 1\ndistro = "debian:12"\nlibraries = ["libc.so.6"]\n')
    Path("README.md").write_text("pip install app\n")
    host = ("--host=host.toml", "--platform=linux-x86_64", "--glibc=2.36")
    arguments = cudalock("resolve", *host, "--json").json["fixes"][0]["args"]
    for words in arguments, (*host, "--apply-fix=1"):
        assert cudalock("resolve", *words).pins == {"app": "1.0", "opencv-python-headless": "4"}
        Path("pylock.toml").unlink()


@pytest.mark.parametrize(
    "build",
    [
        {"pyproject.toml": '[build-system]\nrequires = ["maturin>=1"]\n'},
        {"setup.py": "from setuptools_rust import RustExtension"},
    ],
)
def test_rust_is_said_with_the_python_that_has_a_wheel(index, cudalock, monkeypatch, build):
    index.publish(sdist("fast", files={"PKG-INFO": metadata_text("fast", "1.0"), **build}))
    index.add("fast", tag=OLDER_TAG)
    TXT.write_text("fast==1.0\n")
    monkeypatch.setenv("RUSTC", sys.executable)
    monkeypatch.setattr("cudalock.host.compilers._has_visual_cpp", lambda _: True)
    assert "missing-toolchain" not in cudalock("explain", OWN, "--json").codes("warnings")
    monkeypatch.setenv("RUSTC", "no-such-compiler")
    result = cudalock("explain", OWN, "--json")
    assert "missing-toolchain" in result.codes("warnings")
    assert messages(result)[0] == f"Use Python {OLDER}" and "rustup" in messages(result)[-1]
    assert cudalock("resolve", OWN, "--apply-fix=1", "--json").codes("warnings") == []


@pytest.mark.parametrize(
    ("printed", "code", "causes"),
    [
        ("error: can't find Rust compiler", 1, ["missing-toolchain", "no-build"]),
        (
            "a.c:9:1: fatal error: sound.h: No such file or directory",
            1,
            ["missing-toolchain", "no-build"],
        ),
        ("a.c:9:1: error: no member named 'ob_digit'", 4, ["no-build"]),
    ],
)
def test_a_failed_build_has_a_cause_and_fixes(index, cudalock, printed, code, causes):
    files = {"PKG-INFO": metadata_text("old", "1.0"), "backend.py": f"exit({printed!r})"}
    files["pyproject.toml"] = (
        '[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]'
    )
    index.publish(sdist("old", files=files))
    index.add("old", tag=OLDER_TAG)
    index.add("old", "1.1")
    cudalock("resolve", "old==1.0")
    result = cudalock("install", "--json")
    assert (result.code, result.codes(), result.json["causes"][-1]["found"]) == (
        code,
        causes,
        printed,
    )
    assert f"--python {OLDER}" in messages(result)[0] and "old==1.1" in messages(result)[1]
    assert cudalock("sync", "old==1.1").code == 0


def test_so_has_one_that_fails_as_its_dependencies_are_learned(index, cudalock):
    index.publish(dynamic_sdist("old", prelude='exit("error: can\'t find Rust compiler")'))
    index.add("old", tag=OLDER_TAG)
    result = cudalock("resolve", "old", "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert (result.codes()[0], f"--python {OLDER}" in messages(result)[0]) == (
        "missing-toolchain",
        True,
    )


def test_an_sdist_is_not_built_again_for_an_unrelated_numpy(index, cudalock):
    log = Path("builds.log").absolute()
    old = dynamic_sdist("old", prelude=f"open({str(log)!r}, 'a').write('x')")
    index.publish(old, uploaded="2022-01-01T00:00:00Z")
    index.publish(wheel("numpy", "2.0"))
    assert cudalock("sync", "old").code == 0
    before = log.read_text()
    assert cudalock("sync", "old", "numpy").pins == {"old": "1.0", "numpy": "2.0"}
    assert log.read_text() == before
