"""`doctor --log` on failures that really happen. Each fix is applied, and has to cure."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.packages import metadata_text, sdist
from support.projects import add, write_files
from support.systems import PYTHON, WHEEL_PLATFORM

TXT, LOG = Path("requirements.txt"), Path("../log")
PLAIN = "class Base: pass\nclass Font(Base): pass\n"
CHANGES = {
    "a module": ("", None, "import PIL.old"),
    "an attribute": ("SMOOTH = 1", "", "import PIL.old; PIL.old.SMOOTH"),
    "an imported name": ("def fetch(): pass", "", "from PIL.old import fetch"),
    "an inherited method": (
        "class Base:\n def size(self): pass\nclass Font(Base): pass",
        PLAIN,
        "from PIL.old import Font; Font().size()",
    ),
    "a keyword": (
        "def fit(a, fast=0): pass",
        "def fit(a): pass",
        "from PIL.old import *; fit(1, fast=1)",
    ),
    "a field": (
        "import dataclasses as d\n@d.dataclass\nclass Args:\n when: int = 0",
        "import dataclasses as d\n@d.dataclass\nclass Args:\n how: int = 0",
        "from PIL.old import Args; Args(when=1)",
    ),
    "a default": (
        "def load(a, b=0): pass",
        "def load(a, b): pass",
        "import PIL.old; PIL.old.load(1)",
    ),
    "a position": (
        "def mel(a, b): pass",
        "def mel(a, *, b): pass",
        "import PIL.old; PIL.old.mel(1, 2)",
    ),
}


def publish(index, before, after):
    """Pillow changes in its third release, and `app` runs the code in `job` when it is called."""
    for version, code in (
        ("1.0", before),
        ("2.0", before),
        ("3.0", after),
        ("3.1", after),
        ("4.0", after),
    ):
        files = {"PIL/__init__.py": ""} | ({} if code is None else {"PIL/old.py": code})
        index.add("pillow", version, files=files, own_module=False)
    add(index, "app", "1", "def run(code):\n exec(code, {})", requires=["pillow"])


@pytest.fixture
def fails(patient):
    def run(code, prefix=".venv"):
        """Runs it where no import shows what it uses, and saves its output."""
        Path("../job.py").write_text(code)
        return patient.fails(f"{Path(prefix, PYTHON)} ../job.py")

    return run


def doctor(cudalock, *flags):
    return cudalock("doctor", "--log", LOG, "--json", *flags)


def messages(result):
    return [fix["message"] for fix in result.json["fixes"]]


def cure(cudalock, fails, code, number=1):
    applied = cudalock("doctor", "--log", LOG, "--apply-fix", number)
    assert applied.code == 0, applied.err
    pins = cudalock("sync").pins
    assert not fails(code)
    return pins


@pytest.mark.parametrize("kind", CHANGES)
def test_each_kind_of_removal_is_cured(index, cudalock, fails, kind):
    *releases, code = CHANGES[kind]
    publish(index, *releases)
    TXT.write_text("app\n")
    assert cudalock("sync").code == 0 and fails(code)
    (cause,) = doctor(cudalock).json["causes"]
    assert (cause["package"], cause["found"], cause["needed"]) == (
        "pillow",
        "pillow 4.0",
        "pillow<3",
    )
    assert cure(cudalock, fails, code) == {"app": "1", "pillow": "2.0"}
    assert TXT.read_text() == "app\npillow<3\n"


def test_a_cause_in_a_chain_and_the_whole_message(index, cudalock, fails, snapshot):
    publish(index, "SMOOTH = 1", "")
    code = "import app\ntry: app.run('import PIL.old; PIL.old.SMOOTH')\nexcept Exception: 1 / 0"
    TXT.write_text("app\npillow>=1.0\n")
    assert cudalock("sync").code == 0 and fails(code)
    snapshot(cudalock("doctor", "--log", LOG).out)
    assert cure(cudalock, fails, code)["pillow"] == "2.0"


def test_a_pin_that_is_too_old_moves_and_stays_a_pin(index, cudalock, fails):
    before, after, code = CHANGES["an inherited method"]
    publish(index, after, before)
    TXT.write_text("pillow==1.0\n")
    assert cudalock("sync").code == 0 and fails(code)
    assert (cure(cudalock, fails, code), TXT.read_text()) == ({"pillow": "3.0"}, "pillow==3.0\n")


def test_every_fix_cures_where_another_pin_is_in_the_way(index, cudalock, fails):
    *releases, code = CHANGES["an attribute"]
    publish(index, *releases)
    add(index, "app", "2", requires=["pillow>=3"])

    def broken():
        TXT.write_text("app==2\n")
        return cudalock("sync").code == 0 and fails(code)

    assert broken()
    solved = doctor(cudalock).json["fixes"]
    assert solved and all("args" in fix for fix in solved)
    for number, _ in enumerate(solved, 1):
        assert broken() and cure(cudalock, fails, code, number) == {"app": "1", "pillow": "2.0"}


@pytest.mark.parametrize("asked", [("app",), ()], ids=["typed", "inferred"])
def test_a_lock_with_no_file_keeps_the_bound(index, cudalock, fails, asked):
    *releases, code = CHANGES["an attribute"]
    publish(index, *releases)
    write_files({} if asked else {"main.py": "import PIL"})
    assert cudalock("sync", *asked).code == 0 and fails(code)
    assert cure(cudalock, fails, code) == {"pillow": "2.0", **dict.fromkeys(asked, "1")}


def test_a_lock_alone_has_the_versions(index, cudalock, fails):
    publish(index, *CHANGES["a keyword"][:2])
    TXT.write_text("pillow<4\n")
    assert cudalock("sync").code == 0 and fails("import PIL.old; PIL.old.fit(1, fast=1)")
    shutil.rmtree(".venv")
    assert doctor(cudalock).json["causes"][0]["found"] == "pillow 3.1"
    assert cudalock("doctor", "--log", LOG, "--apply-fix=1").pins == {"pillow": "2.0"}
    assert "lock has pillow 2.0 already" in messages(doctor(cudalock))[0]


def test_another_tools_venv_gets_a_lock_with_its_own_pins(index, cudalock, fails):
    *releases, code = CHANGES["an attribute"]
    publish(index, *releases)
    uv = [find_uv_bin(), "--no-config", "--no-cache", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    subprocess.run([*uv, "pip", "install", "-p", "env", "-i", index.url, "app"], check=True)
    add(index, "app", "2", requires=["pillow"])
    assert fails(code, "env")
    applied = cudalock("doctor", "--log", LOG, "--prefix=env", "--apply-fix=1")
    assert applied.pins == {"app": "1", "pillow": "2.0"}
    assert cudalock("sync").code == 0 and not fails(code)


def test_a_package_that_is_not_installed_is_added(index, cudalock, fails):
    publish(index, "", "")
    index.add("other")
    TXT.write_text("other\n")
    assert cudalock("sync").code == 0 and fails("import PIL")
    assert cure(cudalock, fails, "import PIL") == {"other": "1.0", "pillow": "4.0"}


def test_a_bound_from_the_table_is_solved_too(index, cudalock, fails):
    for version, files in (("81.0", {"pkg_resources.py": ""}), ("82.0", {})):
        index.add("setuptools", version, files=files)
    TXT.write_text("setuptools\n")
    assert cudalock("sync").code == 0 and fails("import pkg_resources")
    assert cure(cudalock, fails, "import pkg_resources") == {"setuptools": "81.0"}


@pytest.mark.parametrize("kind", ["a module", "an attribute", "an inherited method"])
def test_with_nothing_at_hand_it_names_the_distribution_and_the_bound(index, cudalock, fails, kind):
    *releases, code = CHANGES[kind]
    publish(index, *releases)
    assert cudalock("sync", "app", "--prefix=../env").code == 0 and fails(code, "../env")
    Path("pylock.toml").unlink()
    result = doctor(cudalock)
    assert (result.code, messages(result)[0]) == (1, "Install 'pillow<3'")
    assert doctor(cudalock, "--apply-fix=1").code == 2
    assert cudalock("sync", "app", "pillow<3").code == 0 and not fails(code)


@pytest.mark.parametrize(
    "code",
    [
        "import PIL.old; PIL.old.SMOTH",
        "from PIL.old import Font; Font().sise()",
        "from PIL.old import Font; Font().late",
        "import PIL.old; PIL.old.load()",
        "class Mine: pass\nMine().size",
        "1 / 0",
    ],
)
def test_the_users_own_mistake_gets_no_verdict(index, cudalock, fails, code):
    later = "class Font:\n def fit(self): self.late = 1\ndef load(path): pass"
    publish(index, f"{PLAIN}def load(file): pass", later)
    assert cudalock("sync", "app").code == 0 and fails(code)
    result = doctor(cudalock)
    assert (result.code, result.codes(), messages(result)) == (0, [], [])
    assert "cudalock sync --test" in result.json["notes"][0]


def test_a_name_that_only_the_log_has_is_never_looked_up(index, cudalock):
    add(index, "strange", "1", "old = 1")
    add(index, "strange", "2")
    LOG.write_text("cannot import name 'old' from 'strange' (/x/site-packages/strange/__init__.py)")
    result = doctor(cudalock)
    assert (result.codes(), index.paths()) == (["api-mismatch"], [])
    assert ["sync --test" in message for message in messages(result)] == [True]


def test_without_the_index_the_verdict_stands(index, cudalock):
    LOG.write_text("AttributeError: module 'PIL.Image' has no attribute 'ANTIALIAS'")
    result = doctor(cudalock, "--offline")
    assert "this release of pillow lacks" in result.json["causes"][0]["message"]
    assert "no releases were read" in result.json["hints"][0]


def test_nobody_is_sent_to_resolve_for_a_lock_that_it_made(index, cudalock):
    LOG.write_text("AssertionError: Torch not compiled with CUDA enabled")
    assert "cudalock resolve" in messages(doctor(cudalock))[0]
    index.add("other")
    cudalock("resolve", "other")
    assert "cudalock sync --host" in messages(doctor(cudalock))[0]
    LOG.write_text("PyTorch and torchvision were compiled with different CUDA versions")
    assert "cudalock sync --test" in messages(doctor(cudalock))[0]


def test_a_build_that_lacks_rust_gets_the_python_with_a_wheel(index, cudalock):
    index.publish(sdist("fast", files={"PKG-INFO": metadata_text("fast", "1.0")}))
    index.add("fast", tag=f"cp310-cp310-{WHEEL_PLATFORM}")
    LOG.write_text(
        "Downloading fast-1.0.tar.gz\nBuilding wheel for fast\nerror: can't find Rust compiler"
    )
    assert "--python 3.10" in messages(doctor(cudalock, "--python=3.12"))[0]
    assert cudalock("resolve", "fast==1.0", "--python=3.10", "--no-build").code == 0
