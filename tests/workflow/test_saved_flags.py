"""A second `resolve` means what the first meant, and drops nothing of the project's."""

import shutil
import tomllib
from pathlib import Path

import pytest

from support.fakes import publish_torch_family
from support.native import FIXTURES
from support.packages import sdist, wheel
from support.projects import write_project

LOCK = Path("pylock.toml")
GPU = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04")


def tool():
    return tomllib.loads(LOCK.read_text())["tool"]["cudalock"]


def names():
    return {each["name"] for each in tomllib.loads(LOCK.read_text())["packages"]}


@pytest.fixture
def jax(index, for_linux):
    index.add("jax", "0.6", requires=["jax-cuda12-plugin; extra == 'cuda12'"], extras=["cuda12"])
    index.add("jax-cuda12-plugin", "0.6")


@pytest.mark.parametrize("words", [[], ["jax"], ["--upgrade"], ["--distro=rocky:9"], ["--pre"]])
@pytest.mark.parametrize("in_project", [True, False])
def test_a_gpu_lock_stays_one_on_a_laptop(jax, cudalock, words, in_project):
    if in_project:
        Path("requirements.txt").write_text("jax\n")
    assert "jax-cuda12-plugin" in cudalock("resolve", "jax", *GPU).pins
    before = LOCK.read_bytes()
    result = cudalock("resolve", *words)
    assert ("jax-cuda12-plugin" in result.pins, "its hosts" in result.err) == (True, True)
    assert (LOCK.read_bytes() == before) == (words in ([], ["jax"], ["--upgrade"]))
    assert cudalock("resolve", "jax", "--fresh").pins == {"jax": "0.6"}


def test_a_lock_of_a_machine_without_a_gpu_does_not_keep_one_from_its_gpu(
    jax, cudalock, fake_driver
):
    assert cudalock("resolve", "jax").pins == {"jax": "0.6"}
    fake_driver()
    assert "jax-cuda12-plugin" in cudalock("resolve").pins


def test_a_host_file_is_not_needed_again(jax, cudalock):
    Path("node.toml").write_text('[[hosts]]\ngpus = ["A100"]\n[[hosts]]\ngpus = ["V100"]\n')
    assert cudalock("resolve", "jax", "--host=node.toml", "--driver=535.183.01").code == 0
    before = LOCK.read_bytes()
    Path("node.toml").unlink()
    assert (cudalock("resolve").code, LOCK.read_bytes()) == (0, before)


@pytest.mark.parametrize(
    "flags",
    [
        ["--no-build"],
        ["--only-binary=new"],
        ["--exclude-newer=2024-06-01"],
        ["--constrain=new<2"],
        ["--extra-index-url=PRIVATE"],
        ["--index-url=PRIVATE"],
        ["--no-index", "--find-links=links"],
    ],
)
def test_choices_apply_to_what_is_added_later(index, new_index, cudalock, flags):
    own = new_index()
    for name in ("old", "new"):
        own.publish(index.add(name, "1")).save(Path("links"))
    index.publish(sdist("new", "2"), uploaded="2025-01-01T00:00:00Z")
    Path("requirements.txt").write_text("old\n")
    assert cudalock("resolve", *(each.replace("PRIVATE", own.url) for each in flags)).code == 0
    Path("requirements.txt").write_text("old\nnew\n")
    assert cudalock("resolve").pins == {"old": "1", "new": "1"}
    assert cudalock("resolve", "--check").code == 0


def test_cuda_and_allowances_last_until_another_gpu_is_named(index, cudalock, for_linux):
    publish_torch_family(index)
    assert cudalock("resolve", "torch==2.11.0", *GPU, "--allow=driver-too-old").code == 0
    assert cudalock("resolve").pins == cudalock("resolve", *GPU).pins == {"torch": "2.11.0"}
    assert cudalock("resolve", "--driver=550.54.14").code == 1
    assert cudalock("resolve", "--cuda=cpu").code == cudalock("resolve").code == 0
    assert tool()["gpu"] is False
    assert cudalock("resolve", "--driver=580.95.05").code == 0
    assert (tool()["gpu"], tool()["hosts"][0]["distro"]) == (True, "ubuntu:22.04")


def test_what_a_file_no_longer_says_is_forgotten(index, cudalock, for_linux):
    publish_torch_family(index)
    Path("requirements.txt").write_text("--only-binary torch\ntorch\n")
    Path("pyproject.toml").write_text('[tool.cudalock]\ncuda = "cpu"\n')
    assert cudalock("resolve", *GPU).code == 0
    Path("requirements.txt").write_text("torch\n")
    Path("pyproject.toml").unlink()
    assert cudalock("resolve").code == 0
    assert (tool()["gpu"], tool()["request"]) == (True, {"requirements": ["torch"]})


def test_files_extras_and_groups_are_read_again(index, cudalock, monkeypatch):
    for name in "abcd":
        index.add(name)
    text = '[project]\nname = "mine"\ndependencies = ["a"]\noptional-dependencies.x = ["b"]\n'
    Path("pyproject.toml").write_text(f'{text}[dependency-groups]\ndev = ["c"]\n')
    assert cudalock("resolve", "--extra=x", "--group=dev").code == 0
    assert set(cudalock("resolve").pins) == {"a", "b", "c"}
    Path("gpu.txt").write_text("c\n")
    assert set(cudalock("resolve", "-r", "gpu.txt", "--fresh").pins) == {"c"}
    Path("gpu.txt").write_text("c\nd\n")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cudalock("resolve", "-o", "../pylock.toml").code == 0
    monkeypatch.chdir("..")
    assert (names(), tool()["flags"]) == ({"c", "d"}, {"files": ["gpu.txt"]})


def test_a_python_that_overruled_the_projects(index, cudalock):
    index.add("a")
    Path("requirements.txt").write_text("a\n")
    Path(".python-version").write_text("3.12\n")
    assert cudalock("resolve", "--python=3.10").code == cudalock("resolve").code == 0
    assert tool()["hosts"][0]["python"] == "3.10"


def test_a_released_lock_gives_its_hosts_and_choices(index, cudalock, for_linux):
    publish_torch_family(index)
    shutil.copy(FIXTURES / "pylock.v1.toml", LOCK)
    before = tool()
    assert cudalock("resolve", "-i", index.url).pins["torch"] == "2.10.0"
    assert tool()["hosts"] == before["hosts"]
    assert tool()["request"] == before["request"] | {"indexes": [index.url]}


@pytest.mark.parametrize("kind", ["requirements", "package", "dynamic", "foreign", "named"])
def test_a_typed_requirement_joins_the_projects(index, cudalock, kind):
    index.add("lib")
    index.add("timm")
    if kind in ("package", "dynamic"):
        write_project(Path(), "mine", ["lib"], is_static=kind == "package")
        with open("pyproject.toml", "a") as file:
            file.write(
                '[project]\nname = "mine"\ndynamic = ["dependencies"]\n' * (kind == "dynamic")
            )
    else:
        Path("more.txt" if kind == "named" else "requirements.txt").write_text("lib\n")
    assert cudalock("resolve", *["-r", "more.txt"] * (kind == "named")).code == 0
    before = names()
    if kind == "foreign":
        LOCK.write_text(LOCK.read_text().partition("[tool.cudalock]")[0])
    result = cudalock("resolve", "timm")
    assert (result.code, names(), "to keep timm" in result.err) == (0, {*before, "timm"}, True)
    assert cudalock("resolve", "timm", "--fresh").pins == {"timm": "1.0"}


def test_a_lock_that_is_not_the_projects_stays_apart(index, cudalock):
    for name in "abc":
        index.add(name)
    Path("requirements.txt").write_text("a\n")
    assert cudalock("resolve", "b").pins == {"b": "1.0"}
    assert cudalock("resolve", "c").pins == {"c": "1.0"}


def test_a_fix_is_whole_whatever_the_lock_has(index, cudalock):
    index.add("a")
    index.publish(wheel("b"), uploaded="2025-01-01T00:00:00Z")
    Path("requirements.txt").write_text("a\n")
    assert cudalock("resolve", "--exclude-newer=2024-06-01").code == 0
    Path("requirements.txt").write_text("a\nb\n")
    fix = cudalock("resolve", "--json").json["fixes"][0]
    assert cudalock("explain", *fix["args"]).code == 0
    assert set(cudalock("resolve", *fix["args"]).pins) == {"a", "b"}


@pytest.mark.parametrize("rest", ["", "dependencies = []\n", '[dependency-groups]\ndev = ["x"]\n'])
def test_requirements_beside_a_pyproject_with_none(index, cudalock, rest):
    index.add("lib")
    Path("pyproject.toml").write_text(
        f'[project]\nname = "mine"\nrequires-python = "<3.10"\n{rest}'
    )
    Path("requirements.txt").write_text("lib\n")
    assert (cudalock("resolve").pins, tool()["hosts"][0]["python"]) == ({"lib": "1.0"}, "3.9")


def test_a_damaged_lock_is_not_replaced_unasked(jax, cudalock):
    assert cudalock("resolve", "jax", *GPU).code == 0
    LOCK.write_text(f"<<<<<<< HEAD\n{LOCK.read_text()}")
    result = cudalock("resolve", "jax")
    assert (result.code, "--fresh" in result.err, LOCK.read_text()[0]) == (2, True, "<")
    assert "jax-cuda12-plugin" in cudalock("resolve", "jax", *GPU, "--fresh").pins


@pytest.mark.parametrize("words", [[], ["--upgrade"]])
def test_a_file_of_constraints_is_read_again(index, cudalock, words):
    for release in ("a", "1"), ("b", "1"), ("b", "9"):
        index.add(*release)
    Path("requirements.txt").write_text("a\n")
    Path("bounds.txt").write_text("b<5\n")
    assert cudalock("resolve", "-c", "bounds.txt").code == 0
    Path("requirements.txt").write_text("a\nb\n")
    assert cudalock("resolve", *words).pins == {"a": "1", "b": "1"}


@pytest.mark.parametrize("flag", ["--index-url", "--extra-index-url"])
@pytest.mark.parametrize("is_in_path", [False, True])
def test_a_fix_works_with_the_secret_in_the_projects_file(new_index, cudalock, flag, is_in_path):
    private, secret = new_index(), "x7Kq9ZpL2mWv8RtB"
    private.add("ours", "1")
    if is_in_path:
        private.token, url = secret, f"{private.base}/{secret}/simple"
    else:
        private.login, url = f"me:{secret}", private.url.replace("://", f"://me:{secret}@")
    Path("requirements.txt").write_text(f"{flag} {url}\nours==7\n")
    fix = cudalock("resolve", "--json").json["fixes"][0]
    assert cudalock("resolve", *fix["args"]).pins == {"ours": "1"}
    Path("requirements.txt").write_text(f"{flag} {url}\nours\n")
    assert cudalock("resolve", "--upgrade").pins == {"ours": "1"}
    assert secret not in str(fix) + LOCK.read_text()


def test_on_windows_one_flag_amends_the_locks_host(index, cudalock, monkeypatch):
    index.add("lib")
    monkeypatch.setattr("cudalock.workflow.inputs.saved_flags.IS_WINDOWS", True)
    host = ("--platform=windows-x86_64", "--driver=560.94", "--gpu=A100")
    assert cudalock("resolve", "lib", *host).code == cudalock("resolve", "--gpu=H100").code == 0
    (saved,) = tool()["hosts"]
    assert (saved["driver"], saved["platform"]) == ("560.94", "windows-x86_64")
