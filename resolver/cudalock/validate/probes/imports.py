"""Each requested package imports, and so does what the project's own code imports."""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any


def checks(plan: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    for module in plan["imports"]:
        yield module, partial(importlib.import_module, module)
    local = plan["local"]
    if local["entries"]:
        yield "the project's syntax", partial(_compile, local["entries"])
    for name, *_ in local["missing"]:
        yield name, partial(_locate, name)
    for name, _, _, unless in local["imports"]:
        if name not in plan["imports"]:
            yield name, partial(_fall_back, name, unless) if unless else partial(_reach, name)
    # Their package may have been withheld. Opening one shows a missing symbol, and runs no Python.
    paths = (stem + suffix for stem in local["compiled"] for suffix in EXTENSION_SUFFIXES)
    for path in filter(os.path.exists, paths):
        yield os.path.basename(path), partial(ctypes.CDLL, path)


def _compile(paths: list[str]) -> None:
    for path in paths:
        with open(path, "rb") as file:
            source = file.read()
        if b"\0" in source:  # Python's own error for that names no file.
            raise ValueError(f"{os.path.basename(path)} has null bytes; save it as UTF-8")
        try:
            compile(source, path, "exec", dont_inherit=True)
        except SyntaxError as error:  # Its own text does not say whose `__init__.py` it is.
            place = os.sep.join(path.split(os.sep)[-2 if path.endswith("__init__.py") else -1 :])
            raise type(error)(f"{error.msg} ({place}, line {error.lineno})") from None


def _locate(name: str) -> None:
    """Finds a module that the project's folder lacks, which its build may have put elsewhere."""
    module, path = "", None
    for part in name.split("."):
        module = f"{module}.{part}".lstrip(".")
        finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
        found = (each.find_spec(module, path) for each in finders if part)
        spec = next(filter(None, found), None)
        if not spec:
            raise ImportError(f"the project has no {name}")
        path = list(spec.submodule_search_locations or ())


def _fall_back(name: str, tried: list[str]) -> None:
    with suppress(Exception):
        for each in tried:
            _reach(each)
        return
    _reach(name)


def _reach(name: str) -> None:
    """As an import of a dotted name would."""
    if name.endswith(".*"):
        exec(f"from {name[:-2]} import *", {})
        return
    path, *parts = name.split(".")
    value = importlib.import_module(path)
    for part in parts:
        path += f".{part}"
        try:
            value = importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
            value = getattr(value, part)
