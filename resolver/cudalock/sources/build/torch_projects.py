"""Telling, without running it, that a project is compiled against torch, or by Rust."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from warnings import catch_warnings

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.files import parse_toml
from cudalock.model.compilers import CUDA_SOURCES, CXX, NVCC, RUST, perhaps
from cudalock.model.ecosystems import TORCH
from cudalock.pysource.setup_scripts import Chance, extensions_made

_MAX_SCRIPT_BYTES = 1 << 20
_FOR_RUST = {"maturin", "setuptools-rust"}
# What holds when `install/wheels/extensions.py` builds against a CUDA torch.
_FOR_CUDA = {
    "FORCE_CUDA": "1",
    "torch.version.hip": None,
    "torch.utils.cpp_extension.IS_HIP_EXTENSION": False,
}


class OwnTorch(NamedTuple):
    """An environment whose torch a build is to use, in place of one from an index."""

    interpreter: Path
    folders: tuple[Path, ...]


def built_with(project: Path) -> frozenset[str]:
    """`TORCH` if its build needs that, or else `RUST` or nothing.

    With torch, also `CUDA_SOURCES` if it has any, and each of `CXX` and `NVCC` that it is sure to
    run, or `perhaps` each that it might. basicsr has CUDA sources, and compiles nothing unasked.
    """
    script = _script(project)
    required = _requirements(project) | _imports(script)
    if TORCH not in required:
        keywords = (node.arg for node in ast.walk(script) if isinstance(node, ast.keyword))
        tool = perhaps(RUST) if "optional" in keywords else RUST
        return frozenset([tool] if required & _FOR_RUST else [])
    # A user's folder may hold environments, in which other packages have CUDA code.
    folders = [p for p in project.iterdir() if p.is_dir() and not _is_apart(p)]
    has_cuda = any(project.glob("*.cu")) or any(any(each.rglob("*.cu")) for each in folders)
    # A script that names no extension may leave the compiling to CMake or the like.
    chances = {CXX: max(extensions_made(script, {}).values(), default=Chance.MAYBE)}
    if has_cuda:
        made = extensions_made(script, _FOR_CUDA)
        other = min(max(made.values(), default=Chance.MAYBE), Chance.MAYBE)
        chances[NVCC] = made.get("CUDAExtension", other)
    tools = (t if c is Chance.SURELY else perhaps(t) for t, c in chances.items() if c)
    return frozenset({TORCH, *tools, *([CUDA_SOURCES] if has_cuda else [])})


def fetched_tools(project: Path) -> set[str]:
    """Returns what its `setup.py` would fetch by itself: the newest, whatever the Python or day."""
    calls = (node for node in ast.walk(_script(project)) if isinstance(node, ast.Call))
    found: set[str] = set()
    for call in (each for each in calls if getattr(each.func, "attr", "") == "fetch_build_eggs"):
        with suppress(IndexError, TypeError, ValueError):
            if not isinstance(texts := ast.literal_eval(call.args[0]), str):
                found |= {str(each) for each in map(Requirement, texts) if not each.url}
    return found


def _is_apart(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name.startswith(".") or any((folder / name).exists() for name in marks)


def _requirements(project: Path) -> set[str]:
    with suppress(OSError, KeyError, TypeError, ValueError):
        table = parse_toml((project / "pyproject.toml").read_text(encoding="utf-8-sig"))
        return {canonicalize_name(Requirement(t).name) for t in table["build-system"]["requires"]}
    return set()


def _script(project: Path) -> ast.Module:
    with (
        suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError),
        catch_warnings(action="ignore"),
        (project / "setup.py").open("rb") as script,
    ):
        return ast.parse(script.read(_MAX_SCRIPT_BYTES))
    return ast.Module([], [])


def _imports(script: ast.Module) -> set[str]:
    with suppress(RecursionError):
        return set(map(canonicalize_name, _needed_imports(script)))
    return set()


def _needed_imports(node: ast.AST) -> Iterator[str]:
    """The top-level packages, less those whose absence the script catches and survives."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0]
    elif not (isinstance(node, ast.Try) and node.handlers and not any(map(_stops, node.handlers))):
        for child in ast.iter_child_nodes(node):
            yield from _needed_imports(child)


def _stops(handler: ast.ExceptHandler) -> bool:
    return any(
        isinstance(node, ast.Raise)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) in ("exit", "sys.exit"))
        for node in ast.walk(handler)
    )
