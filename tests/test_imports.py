"""Which ways of using and of providing a name hold a dependency back, on a loopback index."""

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
