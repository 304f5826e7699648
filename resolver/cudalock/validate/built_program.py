"""Which libtorch a built program gets from the loader, and whether CUDA comes with it."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cudalock.binary.elf import Library, MalformedBinary, read_library
from cudalock.errors import BadInput, NoAnswer
from cudalock.host.system import bare_host
from cudalock.install.libtorch import cuda_libraries, link_flags
from cudalock.logs.recognise import recognise
from cudalock.model import advice, sonames
from cudalock.model.causes import Cause, Fix
from cudalock.model.problems.installed import (
    CannotFind,
    CudaNotLinked,
    DoesNotLoad,
    NoRunPath,
    OtherFolder,
)

_ENTRY = re.compile(r"^\s*(\S+) => (?:not found|(.+) \(0x[0-9a-f]+\))$", re.MULTILINE)
_PRELOADED = re.compile(r"^\s*(/.+) \(0x[0-9a-f]+\)$", re.MULTILINE)
_COMPLAINT = re.compile(r"^.*(undefined symbol|version .* not found).*$", re.MULTILINE)
_SOURCE = "observed: ldd"


@dataclass(frozen=True)
class Linkage:
    libraries: dict[str, str]
    """The files of libtorch that it loads, by soname."""
    causes: tuple[Cause, ...]
    warnings: tuple[Cause, ...]
    fixes: tuple[Fix, ...]


def check_program(program: Path, locked: Path | None, *, use_gpu: bool, limit: float) -> Linkage:
    """`locked` is the folder that it should load from. Raises `BadInput` or `NoAnswer`."""
    binary = _read(program)
    found, printed = _trace(program, None, limit)
    own = _own_folder(program, binary)
    warnings = []
    if locked and None in found.values():
        before = {soname for soname, path in found.items() if not path}
        found, printed = _trace(program, locked, limit)
        if cured := sorted(soname for soname in before if found.get(soname)):
            warnings.append(Cause(NoRunPath(program, cured[0]), source=_SOURCE))
    if not any(map(sonames.is_torchs, found)):
        raise BadInput(
            f"{program} is not linked against libtorch",
            hints=["for one that loads it at run time, give the wrapper's own native library"],
        )
    libraries = {name: path for name, path in found.items() if path and sonames.is_torchs(name)}
    main = next((path for name, path in libraries.items() if "c10" not in name), None)
    folder = locked or own or (Path(main).parent if main else None)
    faults = list(_shadows(found, folder)) if folder else []
    for soname in [
        name for name, path in found.items() if not path and not sonames.is_drivers(name)
    ][:1]:
        cause = Cause(CannotFind(program, soname))
        faults.append((cause, Fix(advice.StartUnderRun())))
    if main and use_gpu:
        faults += _dropped(program, libraries, folder or Path(main).parent)
    if not faults and None not in found.values() and (complaint := _COMPLAINT.search(printed)):
        known = recognise(complaint[0], bare_host()).causes[:1]
        cause = Cause(DoesNotLoad(program), found=complaint[0])
        faults.append(((*known, cause)[0], Fix(advice.RebuildUnderRun())))
    fixes = tuple(dict.fromkeys(fix for _, fix in faults))
    return Linkage(libraries, tuple(cause for cause, _ in faults), tuple(warnings), fixes)


def _read(program: Path) -> Library:
    try:
        with program.open("rb") as file:
            return read_library(file)
    except OSError as error:
        raise BadInput(f"cannot read {program}: {error.strerror}") from error
    except MalformedBinary as error:
        raise BadInput(f"{program} is not a Linux program or library ({error})") from error


def _trace(program: Path, last: Path | None, limit: float) -> tuple[dict[str, str | None], str]:
    """Returns the real loader's choice for each soname, with `last` added to the caller's path."""
    if not shutil.which("ldd"):
        raise NoAnswer("--binary needs ldd, which comes with glibc")
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(last or "")])
    try:
        printed = subprocess.run(
            ["ldd", "-r", program.absolute()],
            env={**os.environ, "LD_LIBRARY_PATH": ":".join(folders), "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=limit,
            check=False,
        ).stdout
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"ldd gave no answer within {limit:g} seconds") from error
    text = os.fsdecode(printed)
    found = {os.path.basename(path): path for path in _PRELOADED.findall(text) if "=>" not in path}
    return found | {soname: path or None for soname, path in _ENTRY.findall(text)}, text


def _own_folder(program: Path, binary: Library) -> Path | None:
    """Returns the libtorch that its run path names."""
    origin = str(program.resolve().parent)
    folders = (Path(re.sub(r"\$\{?ORIGIN\}?", lambda _: origin, each)) for each in binary.run_paths)
    return next((folder for folder in folders if (folder / "libtorch.so").exists()), None)


def _shadows(found: dict[str, str | None], folder: Path) -> Iterator[tuple[Cause, Fix]]:
    foreign: dict[str, list[str]] = {}
    for soname, path in sorted(found.items()):
        own = folder / soname
        is_bound = sonames.is_torchs(soname) or (sonames.is_for_gpus(soname) and own.exists())
        if path and is_bound and not (own.exists() and own.samefile(path)):
            foreign.setdefault(os.path.normpath(os.path.dirname(path)), []).append(soname)
    for other, names in foreign.items():
        problem = OtherFolder(tuple(names), other, folder)
        cause = Cause(problem, found=found[names[0]] or "", source=_SOURCE)
        yield cause, Fix(advice.AvoidFolder(other))


def _dropped(program: Path, libraries: dict[str, str], folder: Path) -> Iterator[tuple[Cause, Fix]]:
    if lost := [name for name in cuda_libraries(folder) if name not in libraries]:
        cause = Cause(CudaNotLinked(program, tuple(lost)), source=_SOURCE)
        flags = shlex.join(link_flags(folder))
        yield cause, Fix(advice.LinkWithFlags(flags))
