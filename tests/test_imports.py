"""Which ways of using and of providing a name hold a dependency back, on a loopback index."""

import json
import subprocess
from pathlib import Path

import pytest

from support.packages import metadata_text, sdist, wheel

HAS_IT = {"__init__.py": "def old(): pass"}


@pytest.fixture
def locked(index, cudalock):
    """The release of `base` that is locked, of 1 and 2."""

    def run(code="from base import old", then=HAS_IT, now=None, build=wheel):
        for version, year, own in (("1", 2022, then), ("2", 2025, now or {"__init__.py": ""})):
            files = {f"base/{path}": text for path, text in own.items()}
            index.publish(wheel("base", version, files=files), uploaded=f"{year}-01-01T00:00:00Z")
        app = build("app", "1", ["base"], files={"app/__init__.py": code})
        index.publish(app, uploaded="2022-06-01T00:00:00Z")
        result = cudalock("resolve", "app", "--json")
        assert not result.codes("warnings")
        return result.pins["base"]

    return run


@pytest.mark.parametrize(
    "code",
    [
        "import base as b\nX = [b.old]",
        "import base\n@base.old\ndef f(): pass",
        "import base\ndef f(x=base.old): pass",
        "import base\nfor n in 'ab':\n    base.old(n)",
        "if TYPE_CHECKING:\n    pass\nelse:\n    from base import old",
        "if __APP_SETUP__:\n    pass\nelse:\n    from base import old",
        "if base_version < (1,):\n    old = 1\nelse:\n    from base import old",
        "b = get_module('base')\nif b:\n    X = b.old",
        "try:\n    import base\nexcept E:\n    base = None\nif base is not None:\n    base.old",
        "try:\n    from base import old\nexcept ImportError:\n    raise RuntimeError",
    ],
)
def test_a_use_at_import(locked, code):
    assert locked(code) == "1"


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    from base import old\nexcept ImportError:\n    old = None",
        "if TYPE_CHECKING:\n    from base import old",
        "if base_version < (2,):\n    from base import old",
        "def f():\n    from base import old",
        "import base\nif hasattr(base, 'old'):\n    X = base.old",
        "import base\nbase.old = 1\nX = base.old",
        "from __future__ import annotations\nimport base\ndef f(x: base.old): pass",
        "print 'Python 2'\nfrom base import old",
    ],
)
def test_no_use_at_import(locked, code):
    assert locked(code) == "2"


@pytest.mark.parametrize(
    "now",
    [
        {"__init__.py": "from ._impl import *", "_impl.py": "old = 1"},
        {"__init__.py": "from elsewhere import *"},
        {"__init__.py": "", "old.py": ""},
        {"__init__.py": "from ._c import *", "_c.abi3.so": "", "_c.pyi": "old: int"},
        {"__init__.py": "def __getattr__(n):\n    if n == 'old':\n        return 1\n    raise E"},
        {"__init__.py": "def __getattr__(n):\n    return getattr(_impl, n)"},
        {"__init__.py": "T = {'a': ['old']}\n__getattr__ = attach(T)"},
        {"__init__.py": "globals().update(table)"},
        {"__init__.py": "import sys\nsys.modules[__name__] = Lazy()"},
        {"__init__.py": "def ("},
    ],
)
def test_a_name_that_is_or_may_be_provided(locked, now):
    assert locked(now=now) == "2"


@pytest.mark.parametrize(
    "now",
    [
        {"__init__.py": "from ._impl import *", "_impl.py": "__all__ = ['new']\nold = new = 1"},
        {"__init__.py": "def __getattr__(n):\n    if n == 'old':\n        raise E\n    raise E"},
        {"__init__.py": "T = {'old': 1}\ndef __getattr__(n):\n    if n in T:\n        raise E"},
        {"__init__.py": "T = {'old': ('gone', None)}\n__getattr__ = deprecations(T)"},
        {"__init__.py": "T = {'a': ['new']}\n__getattr__ = attach(T)"},
    ],
)
def test_a_name_that_is_not_provided(locked, now):
    assert locked(now=now) == "1"


def test_a_module_that_was_always_dynamic_can_lose_a_name(locked):
    dynamic = "globals().update(table)\n"
    assert locked(then={"__init__.py": f"{dynamic}old = 1"}, now={"__init__.py": dynamic}) == "1"


def test_an_sdist_is_read(locked):
    def build(name, version, requires, files):
        files = {f"src/{path}": text for path, text in files.items()}
        return sdist(
            name, version, files=files | {"PKG-INFO": metadata_text(name, version, requires)}
        )

    assert locked(build=build) == "1"


def test_the_same_lock_comes_of_a_relock_and_of_the_cache(index, cudalock, locked):
    index.publish(wheel("six", "1"), uploaded="2020-01-01T00:00:00Z")
    assert locked("import six\nfrom base import old") == "1"
    before = Path("pylock.toml").read_text()
    for flags in [], ["--upgrade"], ["--upgrade=base"], ["--upgrade", "--offline"]:
        result = cudalock("resolve", *flags)
        assert "six 1: app 1 imports six, and does not declare it" in result.out
        assert Path("pylock.toml").read_text() == before


@pytest.fixture
def project(index, cudalock):
    """Locks a project that has some files, and requires a `base` whose 3 has dropped `old`."""
    for version in range(1, 8):
        code = "old = 1" if version < 3 else ""
        index.publish(wheel("base", str(version), files={"base/__init__.py": code}))
    Path("requirements.txt").write_text("base\n")

    def run(files, *flags):
        for path, text in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cudalock("resolve", "--json", *flags)

    return run


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": [text]} for text in cells]})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("train.py", "from base import old"),
        ("train.py", b"\xef\xbb\xbfimport base\r\nX = base.old\r\n"),
        ("src/app/é.py", "from . import sibling\nfrom .. import parent\nfrom base import old"),
        ("try.ipynb", notebook("%matplotlib inline\nimport base", "%%bash\nls", "?x", "base.old")),
    ],
)
def test_the_projects_own_code_counts(project, path, text):
    result = project({path: text})
    assert (result.pins, result.codes("warnings")) == ({"base": "2"}, [])
    (held,) = result.json["held_back"]
    assert held["message"] == f"base 2, not 7: {path} imports base.old, which base 3 removed"


@pytest.mark.parametrize(
    "files",
    [
        {"env/pyvenv.cfg": "", "env/lib/a.py": "from base import old"},
        {"third_party/a.py": "from base import old", "b.py": "import a"},
        {".gitignore": "scratch/\n", "scratch/a.py": "from base import old"},
        {"models/base.py": "old = 1", "models/a.py": "from base import old"},
        {"a.py": "from base import mistyped"},
        {"tests/test_a.py": "import pytest", "docs/conf.py": "import sphinx"},
        {"a.ipynb": "[", "b.ipynb": "{}", "c.ipynb": "[1]", "d.py": b"\xff\0"},
    ],
)
def test_what_is_not_the_projects_own_use(project, files):
    subprocess.run(["git", "init", "-q"], check=True)
    result = project(files)
    assert (result.pins, result.codes("warnings")) == ({"base": "7"}, [])


def test_a_module_that_nothing_has_is_a_warning_and_is_never_added(project, index):
    index.add("squatted")
    result = project({"train.py": "import os, base, squatted"})
    assert result.pins == {"base": "7"}
    (warning,) = result.json["warnings"]
    assert warning["message"] == "train.py imports squatted, which no locked package has"
    assert not project({}, "--allow=api-mismatch").codes("warnings")
