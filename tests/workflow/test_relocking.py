"""Keeping pins, upgrading, `--check`, named targets, and the views of `explain`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.channel import SERIES
from support.fakes import publish_torch_family, torch_wheel
from support.packages import dynamic_sdist

OLD = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04", "--python=3.11")
NEW = ("--driver=580.95.05", *OLD[1:])


def pins(name):
    lock = tomllib.loads(Path(f"pylock.{name}.toml").read_text())
    return {package["name"]: package["version"] for package in lock["packages"]}


@pytest.fixture
def aged(index, cudalock):
    """A lock of version 1 of everything, since when version 2 has come out."""
    index.add("app", "1", requires=["lib"])
    index.add("lib", "1")
    index.add("other", "1")
    assert cudalock("resolve", "app", "other").code == 0
    index.add("app", "2", requires=["lib>=2", "new"])
    for name in ("lib", "other", "new"):
        index.add(name, "2")


def test_pins_stay(aged, cudalock):
    before = Path("pylock.toml").read_bytes()
    result = cudalock("resolve", "app", "other")
    assert ("No pin changed" in result.out, "Held back" in result.out) == (True, False)
    assert Path("pylock.toml").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "changes"),
    [
        ("app other --upgrade", "app 1 -> 2|other 1 -> 2|lib 1 -> 2|+ new 2"),
        ("app other --upgrade app", "app 1 -> 2|lib 1 -> 2|+ new 2"),
        ("--upgrade LIB", "lib 1 -> 2"),
        ("app>=2 other", "app 1 -> 2|lib 1 -> 2|+ new 2"),
        ("app", "- other 1"),
    ],
)
def test_only_what_must_move_does(aged, cudalock, arguments, changes):
    shown = (
        cudalock("resolve", *arguments.split()).out.partition("Changed\n")[2].partition("Host")[0]
    )
    assert [line.strip() for line in shown.splitlines()] == changes.split("|")


def test_upgrading_what_is_not_locked(aged, cudalock):
    result = cudalock("resolve", "--upgrade", "ap")
    assert (result.code, "the lock has no ap" in result.err) == (2, True)


def test_a_new_requirement_fits_in_with_the_pins(index, cudalock, for_linux):
    publish_torch_family(index)
    assert cudalock("resolve", "torch==2.0.1", *NEW).code == 0
    assert cudalock("resolve", "torch", "torchvision", *NEW).pins["torchvision"] == "0.15.2"
    moved = cudalock("resolve", "--upgrade", "torch").pins
    assert moved == {"torch": "2.11.0", "torchvision": "0.26.0"}
    assert cudalock("resolve", "torch", "torchvision", *OLD).pins["torch"] == "2.10.0"


def test_a_pin_moves_rather_than_have_something_old_compiled(index, cudalock, for_linux):
    for version in ("1", "2"):
        index.add("numpy", version)
    assert cudalock("resolve", "numpy").code == 0
    index.add("numba", "2", requires=["numpy<2"], tag="py3-none-manylinux_2_17_x86_64")
    index.publish(dynamic_sdist("numba", "1", prelude="raise SystemExit('never built')"))
    assert cudalock("resolve", "numpy", "numba").pins == {"numpy": "1", "numba": "2"}


def test_a_variant_stays_until_another_cuda_is_asked_for(index, cudalock, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    for version in ("2.5.1", "2.6.0"):
        for variant in ("cpu", "cu118", "cu124"):
            index.publish(torch_wheel(f"{version}+{variant}"), variant=variant)
    assert cudalock("resolve", "torch<2.6", "--driver=470.256.02", "--gpu=A100").code == 0
    assert cudalock("resolve", "torch", *NEW).pins == {"torch": "2.5.1+cu118"}
    assert cudalock("resolve", "torch", "--cuda=cpu").pins == {"torch": "2.5.1+cpu"}


def test_condas_pins_stay_too(channel, cudalock):
    channel.add_project("app", "1", ["lib"])
    channel.add("lib", "1")
    assert cudalock("resolve", "conda:app").code == 0
    channel.add_project("app", "2", ["lib"])
    channel.add("lib", "2")
    channel.add_python("3.20")
    assert cudalock("resolve", "conda:app", "--json").json["changes"] == []
    assert cudalock("resolve", "--check").code == 0
    changes = cudalock("resolve", "--upgrade", "app", "--json").json["changes"]
    assert changes == [{"package": "conda:app", "old": "1", "new": "2"}]
    assert cudalock("resolve", "--upgrade").conda["lib"] == "2 0"
    assert cudalock("resolve", "conda:app").conda["python"].startswith(SERIES)


def test_another_tools_lock_is_a_starting_point(aged, cudalock):
    text = Path("pylock.toml").read_text()
    Path("pylock.toml").write_text(text.partition("[tool.cudalock]")[0])
    assert cudalock("resolve", "app", "other").pins == {"app": "1", "lib": "1", "other": "1"}


def test_check_needs_no_index_for_an_unchanged_lock(index, cudalock, for_linux):
    publish_torch_family(index)
    Path("requirements.txt").write_text("torch\n")
    assert cudalock("resolve", *OLD).code == 0
    index.requests.clear()
    for arguments in ((), OLD):
        assert cudalock("resolve", "--check", *arguments).out == "Up to date: pylock.toml\n"
    assert index.requests == []


@pytest.mark.parametrize(
    ("requirements", "flags", "fault"),
    [
        ("torch>=2", (), None),
        ("torch", NEW, None),
        ("torch\nnumpy", (), "+ numpy 2.0.2"),
        ("torch<2.9", (), "torch 2.10.0 -> 2.8.0"),
        ("torch", ("--driver=470.256.02", *OLD[1:]), "needs driver 525.60.13 or newer"),
        ("torch", ("--python=3.12",), "Python 3.11 -> 3.12"),
    ],
)
def test_check_says_whether_the_lock_still_fits(
    index, cudalock, requirements, flags, fault, for_linux
):
    publish_torch_family(index)
    assert cudalock("resolve", "torch", *OLD).code == 0
    before = Path("pylock.toml").read_bytes()
    Path("requirements.txt").write_text(requirements)
    result = cudalock("resolve", "--check", *flags)
    assert (result.code, (fault or "") in " ".join(result.err.split())) == (int(bool(fault)), True)
    assert Path("pylock.toml").read_bytes() == before


def test_check_notices_a_missing_or_edited_lock(aged, cudalock):
    text = Path("pylock.toml").read_text()
    head, *packages = text.split("[[packages]]\n")
    Path("pylock.toml").write_text("[[packages]]\n".join([head, packages[0], packages[2]]))
    assert cudalock("resolve", "--check", "--json").codes() == ["lock-outdated"]
    Path("pylock.toml").unlink()
    assert (cudalock("resolve", "app", "--check").code, os.listdir()) == (1, [])


TARGETS = """[project]
name = "mine"
dependencies = ["torch", "lib"]

[tool.cudalock]
python = "3.11"
distro = "ubuntu:22.04"

[tool.cudalock.targets]
laptop = {platform = "macos-arm64"}
ci = {cuda = "cpu", requirements = ["pytest"]}
cluster = {driver = "535.183.01", gpus = ["RTX 4090"]}
"""


@pytest.fixture
def team(index):
    for version, cuda in (("2.10.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
        files = {"torch/version.py": "cuda = None\n"}
        index.add("torch", version, tag="cp311-cp311-macosx_11_0_arm64", files=files)
    index.add("lib", "1")
    index.add("pytest")
    Path("pyproject.toml").write_text(TARGETS.replace("3.11", SERIES))


def test_targets_get_their_own_locks_on_the_same_versions(team, index, cudalock):
    result = cudalock("resolve", "--json")
    assert list(result.json["targets"]) == ["laptop", "ci", "cluster"]
    assert pins("laptop") == pins("cluster") == {"lib": "1", "torch": "2.10.0"}
    assert pins("ci") == {**pins("cluster"), "pytest": "1.0"}
    index.add("lib", "2")
    with open("pyproject.toml", "a") as file:
        file.write('fresh = {driver = "580.95.05"}\n')
    assert cudalock("resolve", "--check").code == 1
    assert cudalock("resolve").code == cudalock("resolve", "--check").code == 0
    assert pins("fresh") == pins("cluster") == {"lib": "1", "torch": "2.10.0"}
    assert cudalock("resolve", "--upgrade", "pytest", "--upgrade", "lib").code == 0
    assert pins("fresh") == pins("laptop") == {"lib": "2", "torch": "2.10.0"}


def test_targets_differ_only_where_they_must(team, cudalock):
    text = Path("pyproject.toml").read_text().replace('["pytest"]', '["torch>=2.11"]')
    Path("pyproject.toml").write_text(text)
    assert cudalock("resolve").out.endswith("The targets differ in torch\n")


def test_no_lock_is_written_if_one_target_is_refused(team, cudalock):
    text = Path("pyproject.toml").read_text().replace('"torch"', '"torch>=2.11"')
    Path("pyproject.toml").write_text(text)
    result = cudalock("resolve")
    assert (result.code, "target cluster: cannot resolve" in result.err) == (1, True)
    assert os.listdir() == ["pyproject.toml"]
    assert cudalock("resolve", "--target=ci").code == 0
    assert cudalock("explain").code == 2
    assert cudalock("explain", "torch==2.11.0", "--target=cluster").code == 1


def test_install_picks_the_target_that_fits(team, cudalock, fake_driver):
    assert cudalock("resolve").code == 0
    assert cudalock("install", "--json").json["lock"] == "pylock.ci.toml"
    assert cudalock("install", "--ignore-host").code == 2
    fake_driver()
    assert cudalock("install", "--json").json["lock"] == "pylock.cluster.toml"
    fake_driver(CUDA_VERSION=11040)
    assert set(cudalock("install", "--json").codes()) == {"driver-too-old"}  # Not the CPU's lock.


def test_why(aged, index, cudalock):
    result = cudalock("explain", "--why", "lib", "--json").json
    assert (result["needed_by"], result["upgrade"]) == ([["app", "lib"]], "2")
    index.add("cap", requires=["lib<2"])
    assert cudalock("resolve", "app", "cap", "lib").code == 0
    assert cudalock("explain", "--why", "lib").out == (
        "lib 1 is needed by\n"
        "  your request -> lib\n"
        "  your request -> app -> lib\n"
        "  your request -> cap -> lib\n"
        "Its bounds\n"
        "  you asked for lib\n"
        "  app 1 requires lib\n"
        "  cap 1.0 requires lib<2\n"
        "Not 2: cap 1.0 requires lib<2\n"
    )
    assert cudalock("explain", "--why", "absent").code == 2


def test_the_matrix(index, cudalock, snapshot, for_linux):
    publish_torch_family(index)
    host = ("--driver=535.183.01", "--gpu=P100", "--distro=centos:7", "--platform=linux-x86_64")
    snapshot(cudalock("explain", "torch", "--matrix", *host, "--python=3.12").out)
    assert not [path for path in index.paths() if path.endswith(".whl")]
    result = cudalock("explain", "torch>=2.11", "--matrix", *OLD, "--json")
    listed = [cell for cell in result.json["matrix"] if cell["listed"]]
    assert [(c["cuda"], c["causes"][0]["code"]) for c in listed] == [("13.0", "driver-too-old")]
    assert cudalock("explain", "numpy", "--matrix").code == 2


def test_completion_and_examples(cudalock):
    script = cudalock("completion", "bash").out
    ask = "COMP_WORDS=(cudalock resolve --upg); COMP_CWORD=2; _shtab_cudalock; echo $COMPREPLY"
    assert subprocess.check_output(["bash", "-c", f"{script}\n{ask}"], text=True) == "--upgrade\n"
    assert "--upgrade" in cudalock("completion", "zsh").out
    assert "cudalock resolve --check" in cudalock("resolve", "--help").out


def test_a_name_that_the_locale_cannot_print():
    Path("node.toml").write_text('[[hosts]]\nname = "nœud"\n[[hosts]]\ngpus = []\n', "utf-8")
    command = [sys.executable, "-m", "cudalock", "host", "--host=node.toml"]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert printed.startswith(b"n\\u0153ud")


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cudalock", "host", "--json"]
    assert subprocess.run(command, stdout=writer, stderr=subprocess.PIPE).stderr == b""
    os.close(writer)
