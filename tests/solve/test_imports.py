"""Which ways of using and of providing a name hold a dependency back, on a loopback index."""

import json
import subprocess
from pathlib import Path

import pytest

from cudalock.facts.modules import cure_for_build
from support.packages import dynamic_sdist, metadata_text, sdist, wheel

HOOK = "def hook():\n    sys.meta_path.append(Finder(['{}']))"
HAS_IT = {"__init__.py": "def old(): pass"}

TODAY = "--as-of=today"
"""Time would choose releases that fit each other, and leave nothing to read."""


@pytest.fixture
def locked(index, cudalock):
    """The release of `base` that is locked, of 1 and 2."""

    def run(code="from base import old", then=HAS_IT, now=None, build=wheel):
        for version, year, own in (("1", 2022, then), ("2", 2025, now or {"__init__.py": ""})):
            files = {f"base/{path}": text for path, text in own.items()}
            index.publish(wheel("base", version, files=files), uploaded=f"{year}-01-01T00:00:00Z")
        own = code if isinstance(code, dict) else {"__init__.py": code}
        app = build("app", "1", ["base"], files={f"app/{path}": each for path, each in own.items()})
        index.publish(app, uploaded="2022-06-01T00:00:00Z")
        result = cudalock("resolve", "app", TODAY, "--json")
        assert not result.codes("warnings")
        return result.pins["base"]

    return run


@pytest.mark.parametrize(
    "code",
    [
        "import base as b\nX = [b.old]",
        "import base\n@base.old\ndef f(): pass",
        "__import__('base.old').setup()",
        "import base\ndef f(x=base.old): pass",
        "import base\nfor n in 'ab':\n    base.old(n)",
        "if TYPE_CHECKING:\n    pass\nelse:\n    from base import old",
        "if __APP_SETUP__:\n    pass\nelse:\n    from base import old",
        "if base_version < (1,):\n    old = 1\nelse:\n    from base import old",
        "if not is_base_available():\n    old = None\nelse:\n    from base import old",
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


WARNS = "T = {{'old'}}\ndef __getattr__(n):\n    if n in T:\n        warn(n)\n{}    raise E"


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
        {"__init__.py": "from ._c.inner import *", "_c.abi3.so": ""},
        {"__init__.py": "globals().update(table)"},
        {"__init__.py": "from ._h import hook\nhook()", "_h.py": HOOK.format("base.old")},
        {"__init__.py": "from ._b import *", "_b.py": "globals().update(wrapped(_c.old))"},
        {"__init__.py": "import sys\nsys.modules[__name__] = Lazy()"},
        {"__init__.py": "def ("},
        {"__init__.py": WARNS.format("    if n == 'old':\n        return 1\n")},
        {
            "__init__.py": "from ._impl import *",
            "_impl.py": "__all__ = []\nold = 1\ndef f():\n    __all__.append('old')\nf()",
        },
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
        {"__init__.py": WARNS.format("")},
        {"__init__.py": "T = {'a': ['new']}\n__getattr__ = attach(T)"},
        {"__init__.py": "if TYPE_CHECKING:\n    from .mistyped import *"},
        {"__init__.py": "from ._h import hook\nhook()", "_h.py": HOOK.format("base.other")},
        {
            "__init__.py": "L = [('old', 1)]\nT = {n: m for n, m in L}\nL = []\n"
            "def __getattr__(n):\n    if n in T:\n        raise E"
        },
    ],
)
def test_a_name_that_is_not_provided(locked, now):
    assert locked(now=now) == "1"


def test_the_members_of_an_enum_may_be_copied_to_their_module(locked):
    code = "class Kind(IntEnum):\n    old = 1\nthis = sys.modules[__name__]\n"
    code += "for each in Kind:\n    setattr(this, each.name, each.value)\n"
    assert locked(then={"__init__.py": f"{code}old = 1"}, now={"__init__.py": code}) == "2"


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
        result = cudalock("resolve", TODAY, *flags)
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


@pytest.fixture
def aged(index):
    """`app` 1 uses a name that `base` 3 has dropped, and `app` 2 does not."""
    for version in range(1, 5):
        files = {"base/__init__.py": "old = 1" * (version < 3)}
        index.publish(wheel("base", str(version), files=files), uploaded=f"202{version}-01-01")
    for version, year, code in ("1", 2021, "from base import old"), ("2", 2024, "import base"):
        app = wheel("app", version, ["base"], files={"app/__init__.py": code})
        index.publish(app, uploaded=f"{year}-06-01")


def test_a_warning_against_pins_has_fixes_that_were_solved(cudalock, aged):
    result = cudalock("resolve", "app==1", "base==4", "--json")
    assert result.codes("warnings") == ["api-mismatch"]
    fixes = [fix["args"][:2] for fix in result.json["fixes"]]
    assert fixes == [["app==1", "base==2"], ["app==2", "base==4"]]
    for arguments in fixes:
        assert not cudalock("resolve", *arguments, "--json").codes("warnings")


def test_a_kept_pin_gives_way_to_one_that_imports(cudalock, aged):
    assert cudalock("resolve", "app==1", TODAY).pins == {"app": "1", "base": "2"}
    assert cudalock("resolve", "app", "base==4").pins == {"app": "2", "base": "4"}


def test_such_a_fix_can_be_applied_to_the_file(cudalock, aged):
    Path("requirements.txt").write_text("app==1\nbase==4  # why\n")
    assert "    + base==2  # why" in cudalock("resolve").err
    assert cudalock("resolve", "--apply-fix=1").pins == {"app": "1", "base": "2"}
    assert Path("requirements.txt").read_text() == "app==1\nbase==2  # why\n"


def test_doctor_names_both_packages_and_the_range_that_works(cudalock, aged, index):
    assert cudalock("resolve", "app==1", TODAY, "--allow=api-mismatch").pins["base"] == "4"
    assert cudalock("install").code == 0
    result = cudalock("doctor", "--json")
    (cause,) = result.json["causes"]
    assert (cause["code"], cause["needed"]) == ("api-mismatch", "base<3")
    assert cause["message"] == "app 1 imports base.old, which base 3 removed"
    assert cudalock("resolve", *result.json["fixes"][-1]["args"], TODAY).pins["base"] == "2"

    index.files.clear()
    (cause,) = cudalock("doctor", "--json", "--no-index").json["causes"]
    assert cause["message"] == "app 1 uses what base 4 does not have"


def test_an_index_with_no_dates_is_read_too(index, cudalock):
    for version in range(1, 8):
        files = {"base/__init__.py": "old = 1" * (1 < version < 4)}
        index.publish(wheel("base", str(version), files=files), uploaded=None)
    files = {"app/__init__.py": "from base import old"}
    index.publish(wheel("app", "1", ["base"], files=files), uploaded=None)
    assert cudalock("resolve", "app", TODAY).pins == {"app": "1", "base": "3"}


BY_NAME = "from importlib import import_module as load\n{}"
LAZY = "if TYPE_CHECKING:\n    {}\nelse:\n    sys.modules[__name__] = Lazy()"
USE = "from base import old"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"__init__.py": LAZY.format("from .model import M"), "model.py": USE}, "1"),
        (
            {
                "__init__.py": "__getattr__ = attach(T)",
                "__init__.pyi": "from . import m",
                "m.py": USE,
            },
            "1",
        ),
        ({"__init__.py": "", "sub/__init__.py": USE}, "1"),
        ({"__init__.py": "__all__ = ['m']", "m.py": USE}, "1"),
        ({"__init__.py": "__all__ = listed()\nfrom . import *", "m.py": USE}, "1"),
        ({"__init__.py": "from .m import f\nf()", "m.py": "import base\ndef f(): base.old"}, "1"),
        ({"__init__.py": "from .m import b\nX = b.old", "m.py": "import base as b"}, "1"),
        ({"__init__.py": "if not IS_WASM:\n    from . import m", "m.py": USE}, "1"),
        ({"__init__.py": "if is_base_available():\n    from . import m", "m.py": USE}, "1"),
        ({"__init__.py": BY_NAME.format("X = [load(f'app.{n}') for n in N]"), "m.py": USE}, "1"),
        ({"__init__.py": BY_NAME.format("for n in N: load('.' + n, __name__)"), "m.py": USE}, "1"),
        ({"__init__.py": BY_NAME.format("for n in N: load('app.%s' % n)"), "m.py": USE}, "1"),
        ({"__init__.py": BY_NAME.format("for n in N: load(f'plugins.{n}')"), "m.py": USE}, "2"),
        ({"__init__.py": BY_NAME.format("def f(n): load(f'app.{n}')"), "m.py": USE}, "2"),
        ({"__init__.py": "if is_other_available():\n    from . import m", "m.py": USE}, "2"),
        ({"__init__.py": "", "unused.py": USE, "contrib/__init__.py": USE}, "2"),
        ({"__init__.py": "", "sub/__init__.py": f"import optional\n{USE}"}, "2"),
        ({"__init__.py": LAZY.format("from .a.b import M"), "a/b/__init__.py": USE}, "2"),
        ({"__init__.py": "import base\ndef f():\n    if new: return\n    base.old\nf()"}, "2"),
    ],
)
def test_which_of_a_packages_modules_count(locked, files, expected):
    assert locked(files) == expected


@pytest.mark.parametrize(
    ("code", "then", "now", "expected"),
    [
        ("base.f(1)", "def f(a): pass", "def f(k, a): pass", "1"),
        ("base.f(a=1)", "def f(a): pass", "def f(b=1): pass", "1"),
        ("base.f(a=1)", "def f(a): pass", "@renames\ndef f(b=1): pass", "2"),
        ("base.f(a=1)", "def f(a): pass", "def f(b=1, **rest): pass", "2"),
        ("base.f(*given)", "def f(a): pass", "def f(k, a): pass", "2"),
        ("base.c.m", "class C:\n  def m(s): pass\nc = C()", "class C:\n  n = 1\nc = C()", "1"),
        ("base.C.m", "class C:\n  def m(s): pass", "class C(Parent):\n  n = 1", "2"),
        ("base.old", "old = 1", "from typing import old\ndel old", "1"),
        ("base.sub.x", "from . import sub", "", "1"),
        ("import base.sub\nbase.sub.x", "from . import sub", "", "2"),
        ("if parse(base.__version__) >= parse('2'):\n    raise E", "", "", "1"),
    ],
)
def test_other_ways_in_which_a_provider_changes(locked, code, then, now, expected):
    then, now = ({"__init__.py": f"__version__ = ''\n{t}", "sub.py": "x = 1"} for t in (then, now))
    assert locked(f"import base\n{code}", then, now) == expected


@pytest.mark.parametrize(
    ("code", "now", "expected"),
    [
        ("from base.config import config", "config = make()", "1"),
        ("from base import config", "config = make()", "2"),
        ("from base.config import config", "sys.modules['base.config'] = config = make()", "2"),
        ("from base.config import config", "config = make()\n__path__ = more(__path__)", "2"),
    ],
)
def test_a_submodule_that_has_become_an_object(locked, code, now, expected):
    then = {"__init__.py": "", "config.py": "config = make()"}
    assert locked(code, then, {"__init__.py": now}) == expected


def test_a_name_among_hundreds_of_stars(locked):
    def release(*names):
        files = {f"m/a{n}.py": f"class A{n}: pass" for n in range(100)}
        stars = "\n".join(f"from .a{n} import *" for n in range(100))
        own = {"m/a99.py": "\n".join(f"def {name}(): pass" for name in names)}
        return files | own | {"m/__init__.py": stars, "__init__.py": "from .m import *"}

    assert locked(now=release("new")) == "1"


def test_jax_moves_to_a_release_whose_jaxlib_is_still_there(index, cudalock):
    for version, year in ("0.3", 2022), ("0.4", 2023), ("0.5", 2024):
        bound = [f"jaxlib=={version}; extra == 'cpu'"]
        files, day = {"jax/__init__.py": "import jaxlib"}, f"{year}-01-01"
        index.publish(wheel("jax", version, bound, files=files, extras=["cpu"]), uploaded=day)
        if version != "0.3":
            index.publish(wheel("jaxlib", version), uploaded=day)
    result = cudalock("resolve", "jax", "--as-of=2022-06-01")
    assert result.pins == {"jax": "0.4", "jaxlib": "0.4"}


def test_a_package_goes_back_whose_cython_refuses_a_pinned_numpy(index, cudalock, for_linux):
    for version, year in ("1.26", 2023), ("2.0", 2024):
        index.publish(wheel("numpy", version), uploaded=f"{year}-01-01")
    check = "if old:\n    raise ImportError('arrow requires NumPy 2.0 or newer')"
    for version, year, text in ("1", 2023, ""), ("2", 2025, check):
        files = {"arrow/__init__.py": "import arrow.lib", "arrow/lib.so": "", "arrow/lib.pyx": text}
        built = wheel("arrow", version, files=files, tag="py3-none-manylinux1_x86_64")
        index.publish(built, uploaded=f"{year}-06-01")
    assert cudalock("resolve", "arrow", "numpy<2").pins == {"arrow": "1", "numpy": "1.26"}


def test_the_projects_code_may_be_for_a_major_version_long_ago(index, cudalock):
    for version in ("0.27", "0.28", *(f"1.{minor}" for minor in range(60))):
        index.add("base", version, files={"base/__init__.py": "old = 1" * (version < "1")})
    Path("requirements.txt").write_text("base\n")
    Path("train.py").write_text(USE)
    assert cudalock("resolve").pins == {"base": "0.28"}


@pytest.mark.parametrize("line", ["import pkg_resources", "import pip, Cython"])
def test_a_build_gets_what_it_takes_for_granted(index, cudalock, line):
    index.add("setuptools", "81", files={"pkg_resources/__init__.py": ""})
    index.add("setuptools", "82")
    index.add("pip")
    index.add("cython", files={"Cython/__init__.py": ""}, own_module=False)
    hook = f"def get_requires_for_build_wheel(*_, **__):\n    {line}\n    return []"
    index.publish(dynamic_sdist("old", build_requires=["setuptools"], prelude=hook))
    assert cudalock("sync", "old").pins == {"old": "1.0"}


@pytest.mark.parametrize(
    ("printed", "cure"),
    [
        (
            "/env/bin/python: No module named pip\nCalledProcessError",
            "pip",
        ),
        ("No module named pip\nNo module named 'pybind11'", "pybind11"),
        ("ModuleNotFoundError: No module named 'tensorflow'", ""),
        ("cc1: fatal error: kit/_mask.c: No such file or directory", "cython"),
        ("Cython.Compiler.Errors.CompileError: kit/fast.pyx", "cython<3"),
        ("got an unexpected keyword argument 'strip_trailing_zero'", "packaging>=22"),
        ("kit/a.c:1:10: fatal error: zlib.h: No such file or directory", ""),
        ("Backend operation failed: HookMissing('build_editable')", "setuptools>=64,<66"),
        ("'python_requires' must be a string; Invalid specifier: '>=3.6.*'", "setuptools>=64,<66"),
    ],
)
def test_what_a_build_lacks_is_read_from_its_output(printed, cure):
    assert cure_for_build(printed) == cure


def test_a_build_gets_no_package_for_its_name_alone(index, cudalock):
    index.add("squatter")
    hook = "def get_requires_for_build_wheel(*_, **__):\n    import squatter"
    index.publish(dynamic_sdist("old", prelude=hook))
    assert (cudalock("resolve", "old").code, index.paths("squatter")) == (4, [])


def test_a_module_that_has_become_dynamic_can_still_lose_a_submodule(locked):
    assert locked(then={"old.py": ""}, now={"__init__.py": "own = locals()"}) == "1"


@pytest.mark.parametrize("code", ["globals().update(table)", "def f():\n    own = globals()"])
def test_a_name_that_only_a_later_stub_lists_is_not_new(index, cudalock, code):
    for version, stub in ("1", ""), ("2", "made: int"):
        files = {"base/__init__.py": code, "base/__init__.pyi": stub}
        index.add("base", version, files=files)
    Path("requirements.txt").write_text("base==1\n")
    Path("plot.py").write_text("from base import made")
    assert not cudalock("resolve", "--json").codes("warnings")


@pytest.mark.parametrize(
    ("code", "pins"),
    [
        ("from base import old", {"app": "1", "base": "1", "helper": "1.0"}),
        ("import base\ndef f():\n    return base.old\nf()", {"base": "1"}),
        ("import helper", {"app": "1", "base": "2", "helper": "1.0"}),
        ("from base import kept", {"app": "1", "base": "2"}),
    ],
)
def test_a_recent_release_is_read_only_for_a_reason(index, cudalock, code, pins):
    then = wheel("base", "1", ["helper"], files={"base/__init__.py": "old = kept = 1"})
    index.publish(then, uploaded="2026-01-01T00:00:00Z")
    now = wheel("base", "2", files={"base/__init__.py": "kept = 1"})
    index.publish(now, uploaded="2026-06-01T00:00:00Z")
    index.publish(wheel("helper"), uploaded="2025-01-01T00:00:00Z")
    app = wheel("app", "1", ["base"], files={"app/__init__.py": "import app.a", "app/a.py": code})
    index.publish(app, uploaded="2026-03-01T00:00:00Z")
    found = cudalock("resolve", "app", TODAY).pins
    assert found | pins == found
    assert ("helper" in found) == ("kept" not in code)


def test_a_build_gets_what_its_script_would_fetch_by_itself(index, cudalock):
    index.add("tool")
    script = "dist.Distribution().fetch_build_eggs(['tool>=1'])\ndist.fetch_build_eggs(computed)"
    index.publish(dynamic_sdist("old", prelude="import tool", files={"setup.py": script}))
    assert cudalock("resolve", "old").pins == {"old": "1.0"}
