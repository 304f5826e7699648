"""A fix is the smallest move. torch's wheels are empty; the shipped facts say where they run."""

import tomllib
from pathlib import Path

import pytest

from cudalock.sources.uv import Uv
from support.packages import wheel
from support.projects import write_files, write_project

pytestmark = pytest.mark.usefixtures("for_linux")

TXT = Path("requirements.txt")
A100 = ("--driver=580.65.06", "--gpu=A100")
RTX = ("--driver=580.65.06", "--gpu=RTX 5090")
OLD = ("torch==1.8.1", "torchvision==0.9.1")


def publish(index, text, day, code="", minors=()):
    head, *requires = text.split("; ")
    name, version = head.split()
    for tag in [f"cp3{n}-cp3{n}-manylinux1_x86_64" for n in minors] or ["py3-none-any"]:
        built = wheel(name, version, requires, files={f"{name}/__init__.py": code}, tag=tag)
        index.publish(built, uploaded=f"{day}T12:00:00Z")


@pytest.fixture(autouse=True)
def torches(index, monkeypatch):
    monkeypatch.setattr(Uv, "can_get", lambda *_: True)
    for torch, vision, day, minors in (
        ("1.8.1", "0.9.1", "2021-03-25", (8, 9)),
        ("1.13.0", "0.14.0", "2022-10-28", (8, 9, 10)),
        ("2.0.1", "0.15.2", "2023-05-08", (8, 9, 10, 11)),
        ("2.8.0", "0.23.0", "2025-08-06", (9, 10, 11)),
        ("2.9.0", "0.24.0", "2025-10-15", (10, 11)),
    ):
        publish(index, f"torch {torch}", day, minors=minors)
        publish(index, f"torchvision {vision}; torch=={torch}", day, minors=minors)
    for version in range(1, 5):
        publish(index, f"base {version}", f"202{version}-01-01", "old = 1" * (version < 3))


def fixes(result):
    return result.json["fixes"]


def messages(result):
    return [fix["message"] for fix in fixes(result)]


def locked():
    lock = tomllib.loads(Path("pylock.toml").read_text())
    return lock["requires-python"], lock["tool"]["cudalock"]["request"].get("as-of")


def test_the_nearest_set_that_runs_includes_the_python(cudalock):
    result = cudalock("explain", *OLD, *A100, "--python=3.11", "--json")
    assert messages(result)[:2] == [
        "Use torch 1.13.0 (CUDA 11.7), torchvision 0.14.0 and Python 3.10",
        "Use torch 2.0.1 (CUDA 11.7) and torchvision 0.15.2",
    ]
    assert cudalock("resolve", *fixes(result)[0]["args"]).pins["torch"] == "1.13.0"


def test_the_python_stays_if_it_has_the_nearest(cudalock):
    result = cudalock("explain", *OLD, *A100, "--python=3.9", "--json")
    assert "torch 1.13.0" in messages(result)[0]
    assert "Python" not in str(messages(result))


def test_a_fix_that_will_not_import_ranks_lower(index, cudalock):
    publish(index, "kit 1; base", "2021-06-01", "from base import old", minors=[11])
    publish(index, "kit 2; base", "2024-06-01", minors=[10])
    result = cudalock("explain", "kit==2", "base==4", "--python=3.11", "--json")
    assert messages(result)[0] == "Use Python 3.10"
    assert messages(result)[1].startswith("Use kit 1; but kit 1 imports base.old")


@pytest.mark.parametrize(
    ("host", "torch", "python"), [(A100, "1.13.0", "3.8"), (RTX, "2.8.0", "3.9")]
)
def test_a_quiet_project_keeps_its_day_and_gets_the_fixs_python(cudalock, host, torch, python):
    write_files({"requirements.txt": "\n".join([*OLD, "base", ""])})
    arguments = fixes(cudalock("resolve", *host, "--json"))[0]["args"]
    result = cudalock("resolve", *host, "--apply-fix=1")
    pins, facts = result.pins, locked()
    assert (pins["torch"], pins["base"], facts) == (torch, "1", (f"=={python}.*", "2021-03-25"))
    assert "As of 2021-03-25: it requires" in result.out
    assert cudalock("resolve", "--check").code == 0
    Path("pylock.toml").unlink()
    assert (cudalock("resolve", *arguments).pins, locked()) == (pins, facts)


def test_a_quiet_projects_pin_moves_to_the_latest_patch(index, cudalock):
    publish(index, "torch 1.13.1", "2022-12-15", minors=[8])
    TXT.write_text("torch==1.8.1\n")
    assert messages(cudalock("resolve", *A100, "--json"))[0] == "Use torch 1.13.1 (CUDA 11.7)"


def test_sync_keeps_the_day_though_the_fix_moves_the_pin_that_gave_it(index, cudalock, monkeypatch):
    monkeypatch.setattr(Uv, "can_get", lambda *_: False)
    publish(index, "tool 1; gone", "2021-06-01")
    publish(index, "tool 2", "2024-06-01")
    TXT.write_text("tool==1\nbase\n")
    assert cudalock("sync", "--apply-fix=1").pins == {"tool": "2", "base": "1"}
    assert locked()[1] == "2021-06-01"
    assert cudalock("sync").out.startswith("Nothing to do")


def test_a_framework_that_only_the_code_imports_is_in_the_arguments(cudalock):
    write_files({"requirements.txt": "base==9\n", "train.py": "import torch, base\n"})
    flags = (*A100, "--as-of=2023-06-01", "--json")
    result = cudalock("resolve", *flags)
    assert result.json["causes"][0]["conflicts"] == [["base==9"]]
    pins = cudalock("resolve", *fixes(result)[0]["args"]).pins
    Path("pylock.toml").unlink()
    assert (
        pins == {"base": "4", "torch": "2.0.1"} == cudalock("resolve", *flags, "--apply-fix=1").pins
    )


def test_such_a_framework_can_be_what_is_refused(cudalock):
    write_files({"requirements.txt": "base\n", "train.py": "import torch, base\n"})
    result = cudalock("resolve", *RTX, "--python=3.8", "--json")
    assert "gpu-unsupported" in result.codes()
    assert messages(result)[0] == "Use Python 3.9"
    assert cudalock("resolve", *fixes(result)[0]["args"]).pins["torch"] == "2.8.0"


@pytest.fixture
def voice(index):
    publish(index, "voice 1; torch==2.0.1; torchvision", "2023-06-01")


@pytest.mark.parametrize("own", [[], ["torch==2.0.1"], ["torchvision==0.15.2"]])
def test_a_dependencys_pin_is_overridden_before_the_gpu_is_given_up(cudalock, voice, own):
    result = cudalock("resolve", "voice", *own, *RTX, "--python=3.11", "--json")
    assert "against what voice 1 declares (torch==2.0.1)" in messages(result)[0]
    assert messages(result)[1] == "Do without the GPU"
    pins = cudalock("resolve", *fixes(result)[0]["args"]).pins
    assert pins == {"voice": "1", "torch": "2.8.0", "torchvision": "0.23.0"}


def test_so_it_is_before_a_release_that_lacks_what_the_code_imports(index, cudalock):
    index.publish(wheel("voice", "0.1"), uploaded="2022-06-01T00:00:00Z")
    new = wheel("voice", "1", ["torch==2.0.1"], files={"voice/tts.py": ""})
    index.publish(new, uploaded="2023-06-01T00:00:00Z")
    write_files({"requirements.txt": "voice==1\n", "train.py": "import voice.tts\n"})
    found = messages(cudalock("resolve", *RTX, "--python=3.11", "--json"))
    assert "against what voice 1 declares" in found[0] and "voice 0.1" in str(found[1:])


def test_a_member_that_no_package_declares_goes_with_the_override(index, cudalock):
    publish(index, "voice 1; torch==2.0.1", "2023-06-01")
    result = cudalock("resolve", "voice", "torchvision", *RTX, "--python=3.11", "--json")
    assert cudalock("resolve", *fixes(result)[0]["args"]).pins["torchvision"] == "0.23.0"


def test_nothing_is_overridden_that_only_the_user_pins(index, cudalock):
    publish(index, "voice 1; torch", "2023-06-01")
    result = cudalock("resolve", "voice", "torch==2.0.1", *RTX, "--python=3.11", "--json")
    assert messages(result)[0] == "Use torch 2.8.0 (CUDA 12.8)"
    assert "verride" not in str(messages(result))


@pytest.mark.parametrize("is_in_table", [False, True])
def test_an_override_is_applied_beside_those_that_are_there(index, cudalock, is_in_table):
    publish(index, "voice 1; torch==2.0.1; base==1", "2023-06-01")
    TXT.write_text("voice\n")
    if is_in_table:
        Path("pyproject.toml").write_text('[tool.cudalock]\noverrides = ["base==2"]\n')
    flags = [*RTX, "--python=3.11", *["--override=base==2"] * (not is_in_table)]
    wanted = {"voice": "1", "torch": "2.8.0", "base": "2"}
    assert cudalock("resolve", *flags, "--apply-fix=1").pins == wanted
    assert cudalock("resolve", "--upgrade").pins == wanted


def test_the_projects_own_setup_script_is_overridden_on_a_python_that_has_torch(cudalock):
    write_project(Path(), "own", ["torch==1.8.1"], is_static=False)
    write_files({"setup.py": "from setuptools import setup\n", "requirements.txt": "base\n"})
    flags = (*RTX, "--as-of=2021-06-01")
    result = cudalock("resolve", *flags, "--json")
    assert "declares (torch==1.8.1)" in messages(result)[0]
    for arguments in [*flags, "--apply-fix=1"], fixes(result)[0]["args"]:
        assert "torch 2.8.0" in cudalock("resolve", *arguments).out
        assert locked() == ("==3.9.*", "2021-06-01")
        Path("pylock.toml").unlink()


@pytest.fixture
def apps(index):
    """`app` 1 uses a name that `base` 3 has dropped, and `app` 2 needs `core` to move too."""
    for version, year, code in ("1", 2021, "from base import old"), ("2", 2024, "import base"):
        publish(index, f"core {version}", f"{year}-06-01")
        publish(index, f"app {version}; base; core=={version}", f"{year}-06-01", code)
    TXT.write_text("app==1\ncore==1\n")


def test_an_import_fix_keeps_what_was_just_added(cudalock, apps):
    assert cudalock("resolve", "--as-of=today").code == 0
    assert messages(cudalock("add", "base==4", "--json")) == ["Use app 2 and core 2", "Use base 2"]
    # Once the lock has it, it is a pin like any other.
    assert messages(cudalock("resolve", "--json")) == ["Use base 2", "Use app 2 and core 2"]


def test_an_import_fix_in_a_project_that_is_installed(cudalock, apps):
    write_project(Path("own"), "own", [])
    TXT.write_text("-e ./own\napp==1\ncore==1\nbase==4\n")
    assert messages(cudalock("resolve", "--as-of=today", "--json"))[0] == "Use base 2"


def test_the_fix_of_a_refusal_keeps_it_too(index, cudalock, apps):
    for version in "12":
        publish(index, f"plugin {version}; core=={version}", "2024-06-01")
    assert cudalock("resolve").code == 0
    wanted = ["Use app 2 and core 2", "Use plugin 1"]
    found = messages(cudalock("add", "plugin==2", "--json"))
    assert [each for each in found if each.startswith("Use")] == wanted
    TXT.write_text("app==1\ncore==1\nplugin==2\n")
    assert messages(cudalock("explain", "--json")) == found
    assert cudalock("resolve", "--apply-fix=1").pins["plugin"] == "2"
