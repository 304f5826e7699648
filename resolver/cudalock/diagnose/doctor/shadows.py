"""Which copy of each library the loader really took, from its own trace.

A library that fails to load is unmapped again, so the process's map cannot show the copy at fault.
"""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cudalock.diagnose.doctor.installed import Environment
from cudalock.host.system import library_path
from cudalock.model import sonames
from cudalock.model.advice import DropFromPath, PutFirstOnPath
from cudalock.model.causes import Cause, Fix
from cudalock.model.problems.installed import Shadowed

_STEP = re.compile(r"trying file=(.+)|file=([^\s/]+) \[\d+\];  generating link map")
# Any recent copy of these serves, and every toolchain has its own.
_INTERCHANGEABLE = re.compile(r"lib(g|i)?omp|libgfortran|libquadmath|libnuma")


def tracing(folder: Path) -> dict[str, str]:
    """Returns the variables that make glibc's loader write its searches there; see ld.so(8)."""
    return {"LD_DEBUG": "libs,files", "LD_DEBUG_OUTPUT": str(folder / "trace")}


def loaded(folder: Path) -> set[tuple[str, str]]:
    """Returns each soname that a process searched for and mapped, with the file that it took.

    A search alone loads nothing. NVIDIA's cuda-pathfinder, which CuPy uses, asks whether a library
    is loaded already with RTLD_NOLOAD, and that search ends at the system's copy.
    """
    found = set()
    for trace in folder.glob("trace.*"):
        last = ""
        for tried, mapped in _STEP.findall(os.fsdecode(trace.read_bytes())):
            last = tried or last
            if mapped:
                found.add((mapped, last))
    return found


def shadows(
    environment: Environment, stack: Collection[str], files: Collection[tuple[str, str]]
) -> Iterator[tuple[Cause, Fix]]:
    """Yields a fault for each folder whose libraries loaded in place of the stack's own."""
    copies = [
        (name, path) for name in stack for path in environment.packages[name].libraries.values()
    ] + [
        ("", path)
        for name, path in environment.installed.shared.items()
        if sonames.is_for_gpus(name)
    ]
    owners = {s: (name, path) for name, path in copies for s in sonames.sonames_of(path.as_posix())}
    ours = {os.path.realpath(path) for _, path in copies}
    root = environment.prefix.resolve()
    folders: dict[str, dict[str, str]] = {}
    for soname, file in sorted(files):
        is_bound = not (sonames.is_everywhere(soname) or sonames.is_drivers(soname))
        is_ours = os.path.realpath(file) in ours or Path(file).resolve().is_relative_to(root)
        if soname in owners and is_bound and not is_ours and not _INTERCHANGEABLE.match(soname):
            folders.setdefault(os.path.normpath(os.path.dirname(file)), {})[soname] = file
    for folder, foreign in folders.items():
        first = next(iter(foreign))
        package, path = owners[first]
        by_variable = folder in map(os.path.abspath, library_path())
        problem = Shadowed(tuple(foreign), by_variable, bool(package), path)
        cause = Cause(problem, package, source="observed: the loader's trace", found=foreign[first])
        yield cause, Fix(DropFromPath(folder) if by_variable else PutFirstOnPath(path.parent))
