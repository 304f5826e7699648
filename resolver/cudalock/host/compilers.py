"""Finding compilers where the packages that use them look."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.host.programs import printed
from cudalock.model.compilers import ABSENT, CC, CXX, NVCC, RUST
from cudalock.model.cuda import CudaVersion
from cudalock.model.host import Python
from cudalock.paths import IS_WINDOWS

_PROGRAMS = {CC: ("CC", "gcc", "clang"), CXX: ("CXX", "c++", "g++"), RUST: ("RUSTC", "rustc")}
_USUAL_TOOLKIT = Path("/usr/local/cuda")


def detect_compilers(python: Python) -> tuple[str, ...]:
    """`python` is the running one. The nvcc is the one that packages would pick."""
    present = {name: has_program(name, os.environ) for name in _PROGRAMS}
    present[f"python{python.tag}-headers"] = Path(
        sysconfig.get_path("include"), "Python.h"
    ).exists()
    facts = (f"{name}={'yes' if is_there else ABSENT}" for name, is_there in present.items())
    first = next(toolkit_folders(os.environ))
    return tuple(sorted([*facts, f"{NVCC}={nvcc_version(first) or ABSENT}"]))


def has_program(tool: str, variables: Mapping[str, str]) -> bool:
    variable, *names = _PROGRAMS[tool]
    if IS_WINDOWS and tool != RUST:
        return bool(shutil.which("cl", path=variables.get("PATH"))) or _has_visual_cpp(variables)
    chosen = variables.get(variable, "").split()[:1]
    return any(shutil.which(name, path=variables.get("PATH")) for name in chosen or names)


def _has_visual_cpp(variables: Mapping[str, str]) -> bool:
    """Asks Visual Studio's installer, as setuptools does in `_distutils/compilers/C/msvc.py`."""
    folder = variables.get("PROGRAMFILES(X86)") or variables.get("PROGRAMFILES", "")
    command = [f"{folder}/Microsoft Visual Studio/Installer/vswhere.exe", "-prerelease"]
    command += ["-products", "*", "-requiresAny", "-property", "installationPath"]
    for part in ("Component.VC.Tools.x86.x64", "Workload.WDExpress"):
        command += ["-requires", f"Microsoft.VisualStudio.{part}"]
    return bool(printed(command).strip())


def toolkit_folders(variables: Mapping[str, str]) -> Iterator[Path]:
    """In the order of torch and FlashInfer, which take the first, and then the others."""
    yield from (Path(variables[name]) for name in ("CUDA_HOME", "CUDA_PATH") if variables.get(name))
    if program := shutil.which(NVCC, path=variables.get("PATH")):
        yield Path(program).parent.parent
    yield _USUAL_TOOLKIT
    yield from sorted(_USUAL_TOOLKIT.parent.glob(f"{_USUAL_TOOLKIT.name}-*"), reverse=True)


def gcc_version(variables: Mapping[str, str]) -> str:
    """Returns that of the compiler that torch has nvcc use, or nothing if that is no gcc."""
    macros = printed([*(variables.get("CC") or "gcc").split(), "-dM", "-E", "-"])
    major = re.search(r"#define __GNUC__ (\d+)", macros)
    return major[1] if major and "__clang__" not in macros else ""


def nvcc_version(toolkit: Path) -> CudaVersion | None:
    match = re.search(r"release (\d+)\.(\d+)", printed([toolkit / "bin" / NVCC, "--version"]))
    return CudaVersion(int(match[1]), int(match[2])) if match else None
