"""Following a package's imports, and listing the names in a torch."""

import ast
import importlib
import io
from pathlib import Path

import pytest
from packaging.version import Version

from cudalock.facts import torch
from cudalock.facts.shared_names import SharedNames
from cudalock.model.names import absence
from cudalock.net.archives import ZipArchive
from cudalock.pysource.certain import scan_imports
from cudalock.pysource.outline import only_imports, outline
from cudalock.pysource.syntax import bindings, outlined
from cudalock.pysource.torch_names import read_names
from support.packages import wheel


def opened(name, files):
    return ZipArchive(io.BytesIO(wheel(name, files=files).data))


def scan(code, **others):
    files = {f"pkg/{name}.py": text for name, text in others.items()}
    files |= {"pkg/__init__.py": code, "pkg/_C.cpython-311-x86_64-linux-gnu.so": ""}
    return scan_imports(opened("pkg", files), ["pkg"])


@pytest.mark.parametrize(
    "code",
    [
        "from torch.a import b",
        "import torch.a.b",
        "from . import inner",
        "from pkg.inner import *",
        "import torch\nX = [torch.a.b]",
        "import torch.a as z\nclass C(z.b): pass",
        "from torch import a\n@a.b()\ndef f(): pass",
        "import torch\ndef f(x: torch.a.b): pass",
        "class C:\n  from torch.a import b",
        "try:\n  from torch.a import b\nexcept ImportError as e:\n  raise RuntimeError from e",
        "\ufeff# coding: utf-8\r\nfrom torch.a import b\r\n",
    ],
)
def test_a_name_that_is_always_used(code):
    assert "torch.a.b" in scan(code, inner="from torch.a import b").torch_names


@pytest.mark.parametrize(
    "code",
    [
        "if TYPE_CHECKING:\n  from torch.a import b",
        "def f():\n  from . import inner",
        "try:\n  from . import inner\nexcept ImportError:\n  pass",
        "try:\n  from torch.a import b\nexcept ImportError:\n  import other\n  raise",
        "with suppress(ImportError):\n  from torch.a import b",
        "import torch\nX = torch.a.b if new else None",
        "import torch\nX = new and torch.a.b",
        "import torch\nX = lambda: torch.a.b",
        "from __future__ import annotations\nimport torch\ndef f(x: torch.a.b): pass",
        "from torch import a\nif old:\n  a = shim\nX = a.b",
        "import torch\nif old:\n  torch.a.b = shim\nfrom . import inner",
        "import sys\nsys.modules['torch.a'] = shim\nfrom . import inner",
        "from .torch.a import b",
        "from torch.a import b\nprint 'Python 2'",
    ],
)
def test_a_name_that_may_not_be(code):
    assert "torch.a.b" not in scan(code, inner="from torch.a import b").torch_names


@pytest.mark.parametrize(
    ("code", "certain", "guarded"),
    [
        ("from ._C import f", 1, 0),
        ("import pkg.inner", 1, 0),
        ("try:\n  from . import _C\nexcept ImportError:\n  _C = None", 0, 1),
        ("def load():\n  from . import _C", 0, 0),
    ],
)
def test_extension_modules(code, certain, guarded):
    found = scan(code, inner="from . import _C, inner")
    assert (len(found.certain), len(found.guarded)) == (certain, guarded)


TORCH = {
    "torch/__init__.py": "from torch._C import *\nimport torch.nn\ntorch.nn.added = torch.float8",
    "torch/_C.cpython-311-x86_64-linux-gnu.so": "",
    "torch/nn/__init__.py": "from .modules import *\nif new:\n  maybe = 1\ndef f():\n  local = 1",
    "torch/nn/modules.py": "class Linear: pass  # No functorch.uint4.",
    "torch/lazy.py": "def __getattr__(name): return torch.xpu",
    "torch/moved/__init__.py": "import sys\nsys.modules[__name__] = other",
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(
            (f"torch.{name}", None)
            for name in (
                *("nn.Linear.forward", "nn.maybe", "nn.added", "nn.modules", "nn.__file__"),
                *("float8", "anything", "lazy.once", "moved.anything.below", "_C._nn.gelu"),
            )
        ),
        ("torch.nn.local", ("torch.nn.local", True, "torch.nn.local")),
        ("torch.nn.attention.flex", ("torch.nn.attention", True, "torch.nn.attention")),
        ("torch.compiler.disable", ("torch.compiler", True, "torch.compiler/")),
        ("torch.uint4", ("torch.uint4", False, "torch.uint4")),
        ("torch.xpu.is_available", ("torch.xpu", False, "torch.xpu/")),
    ],
)
def test_which_names_are_absent(name, expected):
    entries = read_names(opened("torch", TORCH))
    assert (
        absence(
            name, entries, ever={"torch.compiler/", "torch.uint4", "torch.lazy.once", "torch.xpu/"}
        )
        == expected
    )


def test_a_table_of_shared_names_grows_and_is_corrected():
    one, two = Version("1"), Version("2")
    many = [f"name{number}" for number in range(5000)]
    first = SharedNames(SharedNames(None).updated([(two, many), (one, ["wrong"])]))
    table = SharedNames(first.updated([(one, ["name1", "name4999", "only"])]))

    assert all(name in table.of(two) for name in many)
    assert table.having(["name1", "name4999"]) == [one, two]
    assert table.having(["name1", "only"]) == [one]
    assert not any(name in table for name in ("wrong", "name", "a", "z", ""))
    assert table.of(Version("3")) is None


def test_every_shipped_torch_has_its_exports_and_names():
    assert set(torch.exports().releases) == set(torch.python_names().releases)
    # It is in libtorch_cuda, without which torchvision's own torch would be refused.
    linked = torch.exports().having(["_ZN2at4cuda26getCurrentDevicePropertiesEv"])
    assert linked == sorted(torch.pypi_builds())


@pytest.mark.parametrize("module", ["argparse", "ast", "dataclasses", "enum", "tarfile", "typing"])
def test_an_outline_is_the_module_without_its_bodies(module):
    source = Path(importlib.import_module(module).__file__).read_bytes()

    def emptied(text):
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                node.body = []
        return ast.dump(tree)

    short = outline(source, lambda _: False)
    assert len(short) < len(source) * 0.6
    assert emptied(short) == emptied(source)
    assert outline(source, lambda _: True).strip() == source.strip()

    def imports(text):
        return {ast.dump(n) for n in bindings(ast.parse(text).body) if isinstance(n, ast.alias)}

    assert imports(only_imports(source)) == imports(source)


def test_a_module_that_cannot_be_outlined_is_parsed_whole():
    source = b"def f():\n    x = [\n1]\nimport os\n"
    assert ast.dump(outlined(source, lambda _: False)) == ast.dump(ast.parse(source))
