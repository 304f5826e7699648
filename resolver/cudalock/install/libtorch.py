"""The `libtorch` folder of an environment, which looks the same whatever its source.

lib/      every library, NVIDIA's too, so that each finds the others beside it
core/     links to torch's main libraries alone
include/, share/, build-version   as in the official archive; NuGet has only the last
bin/      the linker that keeps CUDA in a Rust program
julia/    a project that holds Julia's choice of CUDA runtime
"""

import os
import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from cudalock.errors import Incompatible
from cudalock.install.prefix.conda_meta import linked_packages
from cudalock.install.prefix.installed import Installed, needed_by
from cudalock.install.unpacking import Unusable, join_packages, unpack_archive
from cudalock.lock.export import julia_preferences
from cudalock.lock.lockfile import Lock
from cudalock.model import sonames
from cudalock.model.causes import Cause
from cudalock.model.ecosystems import LIBTORCH, TORCH
from cudalock.model.libtorch import Libtorch, LibtorchOrigin
from cudalock.model.problems.releases import UnusableLibtorch
from cudalock.net.downloads import Downloads
from cudalock.sources.registries.nuget import cached_copy

FOLDER = "libtorch"
LINKER = "bin/keep-cuda-cc"
_CORE = re.compile(r"(lib)?(torch(_cpu|_cuda(_cu|_cpp)?)?|c10(_cuda)?)\.(so|dylib|dll)")
_NVIDIAS = re.compile(r"(lib(?:cudart|cublas|cudnn|cufft|curand|nvrtc|nvToolsExt))\.so[.\d]+")
# RUSTFLAGS would link every build script and macro against CUDA too, and replace a project's own.
_LINKER_SCRIPT = """#!/bin/sh
# Written by cudalock. Links as cc does, but a program that uses libtorch keeps its CUDA libraries.
lib=$(CDPATH= cd -- "${{0%/*}}/../lib" && pwd)
for word; do
    case $word in
        -ltorch | -ltorch_cpu) ;;
        @*) grep -Eqx -e '-ltorch(_cpu)?' "${{word#@}}" || continue ;;
        *) continue ;;
    esac
    exec cc "-L$lib" "$@" {flags} -Xlinker -rpath -Xlinker "$lib"
done
exec cc "$@"
"""


def install_libtorch(
    lock: Lock, prefix: Path, downloads: Downloads, report: Callable[[str], None]
) -> None:
    """Fills the folder, once the wheels are in.

    Raises `NoAnswer`, or `Incompatible` if the locked files are unusable.
    """
    root, libtorch = prefix / FOLDER, lock.libtorch
    if libtorch and libtorch.origin is LibtorchOrigin.CONDA:
        _gather_conda(prefix.absolute(), root.absolute())
    elif libtorch and libtorch.origin.is_download:
        try:
            _unpack(libtorch, lock.platform, root, downloads, report)
        except Unusable as error:
            problem = UnusableLibtorch(libtorch.whence, str(error))
            cause = Cause(problem, LIBTORCH, str(libtorch.version))
            raise Incompatible(f"cannot install {lock.path}", [cause]) from error
    else:
        _gather_wheels(prefix, root, with_torch=libtorch is not None)
    for name, text in julia_preferences(lock.wrappers).items():
        (root / "julia").mkdir(exist_ok=True)
        (root / "julia" / name).write_text(text, encoding="utf-8")
    if not libtorch:
        return
    (root / "build-version").write_text(f"{libtorch.version}\n", encoding="utf-8")
    for name in filter(_CORE.fullmatch, os.listdir(root / "lib")):
        _link(root / "lib" / name, root / "core" / name)
    if lock.platform.startswith("linux"):
        _add_usual_names(root / "lib", libtorch)
        flags = shlex.join(link_flags(root / "lib"))
        (root / LINKER).parent.mkdir(exist_ok=True)
        (root / LINKER).write_text(_LINKER_SCRIPT.format(flags=flags), encoding="utf-8")
        (root / LINKER).chmod(0o755)


def cuda_libraries(folder: Path) -> list[str]:
    """Returns the libraries that register CUDA when they load.

    No program refers to them, so linkers drop them.
    """
    present = (path.name for path in folder.glob("libtorch_cuda*.so"))
    return sorted(filter(_CORE.fullmatch, present))


def link_flags(folder: Path) -> list[str]:
    # Up to 1.4, libtorch.so has everything.
    names = [name[3:-3] for name in (*cuda_libraries(folder), "libtorch.so")]
    return ["-Wl,--push-state,--no-as-needed", *(f"-l{name}" for name in names), "-Wl,--pop-state"]


def _unpack(
    libtorch: Libtorch,
    platform: str,
    root: Path,
    downloads: Downloads,
    report: Callable[[str], None],
) -> None:
    paths = {file.name: downloads.path(file, [cached_copy(file.name)]) for file in libtorch.files}
    report(f"unpacking libtorch {libtorch.version}")
    if libtorch.origin is LibtorchOrigin.NUGET:
        join_packages(paths, platform, root / "lib")
    for path in paths.values() if libtorch.origin is LibtorchOrigin.ARCHIVE else ():
        unpack_archive(path, root)
    if not any(_CORE.fullmatch(path.name) for path in root.glob("lib/*")):
        raise Unusable(f"has no libtorch for {platform}")


def _gather_wheels(prefix: Path, root: Path, *, with_torch: bool) -> None:
    installed = Installed.at(prefix)
    (root / "lib").mkdir(parents=True)
    folders = r"nvidia/[^/]+/lib" + "|torch/lib|cusparselt/lib" * with_torch
    for package, paths in sorted(installed.files.items(), key=lambda pair: pair[0] != TORCH):
        for path in paths:
            if re.fullmatch(rf"({folders})/[^/]+\.(so[.\d]*|dylib|dll|lib)", path):
                _link(Path(installed.locate(package, path)), root / "lib" / Path(path).name)
    for name in ("include", "share") if with_torch and TORCH in installed.files else ():
        if (folder := Path(installed.locate(TORCH, f"torch/{name}"))).is_dir():
            _link(folder, root / name)


def _gather_conda(prefix: Path, root: Path) -> None:
    """Links only what libtorch loads: with all of conda's libraries, the system's tools break."""
    packages = linked_packages(prefix)
    by_name = {
        Path(file).name: [prefix / own for own in package.files if _is_condas_library(own)]
        for package in packages.values()
        for file in filter(_is_condas_library, package.files)
    }
    holder = packages.get("libtorch") or packages["pytorch"]
    own = [prefix / file for file in holder.files if sonames.is_torchs(Path(file).name)]
    top = next((path.parent.parent for path in own), prefix)
    (root / "lib").mkdir(parents=True)
    # A library's whole package comes with it, since MKL and cuDNN open their parts by name.
    pending = [
        *(path for path in own if path.parent == top / "lib"),
        *by_name.get("libtorch.so", ()),
    ]
    for path in pending:
        if not os.path.lexists(root / "lib" / path.name) and path.is_file():
            _link(path, root / "lib" / path.name)
            pending += (other for name in needed_by(path) for other in by_name.pop(name, ()))
    for name in ("include", "share"):
        _link(top / name, root / name)


def _is_condas_library(file: str) -> bool:
    return file.rpartition("/")[0] == "lib" and sonames.is_library_file(file)


def _add_usual_names(folder: Path, libtorch: Libtorch) -> None:
    """Links NVIDIA's libraries under the names that archives and wheels lack.

    Prebuilt shims link against the sonames. DJL counts no GPUs unless it can open libcudart.so.
    """
    for path in sorted(folder.iterdir()):
        plain = sonames.without_hash(path.name)
        if match := _NVIDIAS.fullmatch(plain):
            _link(path, folder / plain)
            _link(path, folder / f"{match[1]}.so")
        elif plain.startswith("libnvrtc-builtins.so") and libtorch.cuda:
            # NVRTC opens it by this name (pytorch/pytorch#58101).
            _link(path, folder / f"libnvrtc-builtins.so.{libtorch.cuda}")


def _link(target: Path, link: Path) -> None:
    """Makes a relative link, since the environment is moved. The first of a name stays."""
    link.parent.mkdir(exist_ok=True)
    if os.path.lexists(link):
        return
    if os.name != "nt":
        link.symlink_to(os.path.relpath(target, link.parent))
    elif target.is_dir():  # Windows grants symbolic links only to some users.
        shutil.copytree(target, link, copy_function=os.link)
    else:
        os.link(target, link)
