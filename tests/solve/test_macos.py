"""Macs as targets. All is loopback."""

import sys
from pathlib import Path

import pytest

from cudalock.host import system
from cudalock.lock.lockfile import read_lock
from cudalock.model.host import Host, Python
from cudalock.report.problems import wording


@pytest.fixture(autouse=True)
def packages(index):
    for version, tags in (("1", ["10_13_x86_64", "11_0_arm64"]), ("2", ["15_0_arm64"])):
        for tag in tags:
            index.add("lib", version, tag=f"py3-none-macosx_{tag}")
    index.add("lib", "3", tag="py3-none-macosx_26_0_universal2")


@pytest.mark.parametrize(
    ("flags", "version", "machine"),
    [
        (["--platform=macos-arm64"], "1", "arm64"),
        (["--distro=macOS 15.3"], "2", "arm64"),
        (["--distro=macos:26"], "3", "arm64"),
        (["--platform=macos-x86_64", "--distro=macos:10.15"], "1", "x86_64"),
        (["--platform=macos-x86_64", "--distro=macos:26"], "3", "x86_64"),
    ],
)
def test_the_newest_wheel_that_runs(cudalock, flags, version, machine):
    assert cudalock("resolve", "lib", *flags).pins == {"lib": version}
    assert f"platform_machine == '{machine}'" in Path("pylock.toml").read_text()
    assert cudalock("resolve", "--upgrade").pins == {"lib": version}


def test_a_version_amends_the_locks_mac(cudalock):
    assert cudalock("resolve", "lib", "--platform=macos-x86_64").code == 0
    result = cudalock("resolve", "--upgrade", "--distro=macos:15", "--json")
    assert (result.pins, result.json["host"]["platform"]) == ({"lib": "1"}, "macos-x86_64")


def test_a_refusal_names_the_version_and_a_fix_has_it(cudalock):
    result = cudalock("resolve", "lib==2", "--platform=macos-arm64", "--json")
    cause, fix = result.json["causes"][0], result.json["fixes"][-1]
    assert (cause["found"], cause["needed"]) == ("macOS 14 (assumed)", "macOS 15 or newer")
    assert (fix["message"], cudalock("resolve", *fix["args"]).code) == ("Use macos:15", 0)
    older = Host("mac", "macos-arm64", Python(11), distro="macos:14")
    cause = read_lock(Path("pylock.toml")).check(older).causes[0]
    assert wording(cause).needed == "macOS 15 or newer"


@pytest.mark.parametrize(
    "flags", [["--distro=macos"], ["--distro=macos:15", "--platform=linux-x86_64"]]
)
def test_bad_flags(cudalock, flags):
    result = cudalock("resolve", "lib", *flags)
    assert (result.code, "--distro" in result.err) == (2, True)


def test_a_report_from_a_mac(cudalock):
    Path("report").write_text("PyTorch version: 2.2.2\nOS: macOS 15.1.1 (x86_64)\n")
    host = cudalock("host", "--from=report", "--json").json
    assert (host["platform"], host["distro"]) == ("macos-x86_64", "macos:15")


def test_detection(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(system.platform, "mac_ver", lambda: ("15.3.1", ("", "", ""), "arm64"))
        assert system.detect_system() == {"distro": "macos:15"}
