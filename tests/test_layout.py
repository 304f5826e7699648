"""The layout that docs/development.md describes is the real one."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import cudalock

PACKAGE = Path(cudalock.__file__).parent
PAGE = Path(__file__).parent.parent / "docs/development.md"


def imports():
    """For each module, those of ours that it imports anywhere in its code."""
    paths = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE or not path.name.startswith("__")
    }
    return {module: set(imported(path, paths)) for module, path in paths.items()}


def imported(path, modules):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("cudalock"):
            for alias in node.names:
                full = f"{node.module}.{alias.name}".removeprefix("cudalock.")
                yield from [name for name in (full, full.rpartition(".")[0]) if name in modules][:1]


def test_imports_point_down_the_table():
    table = PAGE.read_text(encoding="utf-8").partition("## Layout")[2].partition("\n## ")[0]
    parts = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    graph = imports()
    assert set(parts) == {module.partition(".")[0] for module in graph}
    upward = [
        (module, other)
        for module, others in graph.items()
        for other in others
        if parts.index(other.partition(".")[0]) < parts.index(module.partition(".")[0])
    ]
    assert not upward


def test_only_the_command_line_knows_its_flags():
    """A requirements file has options of its own, and the data update is another program."""
    users = {path for path in PACKAGE.rglob("*.py") if "Namespace" in path.read_text("utf-8")}
    assert {path.relative_to(PACKAGE).parts[0] for path in users} <= {"cli", "project", "maintain"}
    assert not [other for other in imports()["api"] if other.startswith("cli")]


def test_no_modules_import_each_other():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == set(graph)
