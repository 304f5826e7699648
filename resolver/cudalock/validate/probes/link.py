"""Each required library loads after its framework, and from the environment."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


def checks(plan: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    # Extensions have no run path. They find libtorch only because it is already loaded.
    for framework in plan["frameworks"]:
        yield framework, partial(importlib.import_module, framework)
    for library in plan["libraries"]:
        yield library["name"], partial(load, library, plan)
    if os.name == "nt":
        yield "library origins", partial(check_dll_origins, plan["provided"])
    elif os.path.exists("/proc/self/maps"):
        yield "library origins", partial(check_origins, plan["provided"])


def load(library: dict[str, Any], plan: dict[str, Any]) -> None:
    for module in plan["modules"][library["package"]]:
        with contextlib.suppress(Exception):  # The import stage reports that.
            importlib.util.find_spec(module)  # As an import would, this runs any preloading hook.
            if plan["import_first"]:
                importlib.import_module(module)
    # A plugin may crash when anything but its host loads it, and nothing loads without a driver.
    if library["links_torch"] and (plan["has_driver"] or not library["links_driver"]):
        for path in (*library["own"], library["path"]):
            ctypes.CDLL(path)
        return
    gone = [path for path in [library["path"]] if path and not os.path.exists(path)]
    # A DLL that loads another by its name looks in PATH, which Python by default does not.
    how: dict[str, Any] = {"winmode": 0} if os.name == "nt" and sys.version_info[1] > 7 else {}
    for name in (*gone, *library["sonames"]):
        ctypes.CDLL(name, **how)


def check_origins(provided: list[str]) -> None:
    with open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        mapped = {line[line.index("/") :].rstrip("\n") for line in maps if "/" in line}
    ours = set(map(os.path.realpath, provided))
    unloaded = set(map(soname, ours)) - set(map(soname, ours & mapped))
    refuse(sorted(path for path in mapped if soname(path) in unloaded))


def check_dll_origins(provided: list[str]) -> None:
    """Windows gives whoever asks for a DLL the first one of that name that was loaded."""
    kernel, path = ctypes.CDLL("kernel32"), ctypes.create_unicode_buffer(32768)
    handles, size = (ctypes.c_void_p * 8192)(), ctypes.c_ulong()
    this_process = ctypes.c_void_p(-1)
    kernel.K32EnumProcessModules(this_process, handles, ctypes.sizeof(handles), ctypes.byref(size))
    first: dict[str, str] = {}
    for handle in filter(None, handles):
        kernel.GetModuleFileNameW(ctypes.c_void_p(handle), path, len(path))
        first.setdefault(os.path.basename(path.value).lower(), path.value)
    loaded = filter(None, {first.get(os.path.basename(each).lower()) for each in provided})
    # A wheel may have a copy of its own, under the same name.
    ours = {os.path.normcase(os.path.realpath(each)) for each in (*provided, sys.prefix)}
    inside = tuple(os.path.join(each, "") for each in ours)
    refuse(
        sorted(
            p
            for p in loaded
            if not os.path.normcase(os.path.realpath(p) + os.sep).startswith(inside)
        )
    )


def refuse(foreign: list[str]) -> None:
    if foreign:
        raise RuntimeError(f"{', '.join(foreign)} loaded in place of the environment's copy")


def soname(path: str) -> str:
    """libcudnn.so.9 for libcudnn.so.9.1.0: the map shows the file that a link points to."""
    return re.sub(r"(\.so\.\d+)[.\d]*$", r"\1", os.path.basename(path))
