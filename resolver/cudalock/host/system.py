"""Detecting the operating system, Python and system libraries of this machine."""

import os
import platform
import shutil
import socket
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import distro
from packaging import tags
from packaging.version import Version

from cudalock.binary.elf import MalformedBinary, highest_version, read_library
from cudalock.binary.pe import file_version
from cudalock.host.compilers import detect_compilers
from cudalock.host.platforms import parse_macos
from cudalock.host.programs import printed
from cudalock.model.host import NO_VC_RUNTIME, Host, Python
from cudalock.model.sonames import VC_RUNTIME

_SYSTEMS = {"darwin": "macos"}
_MACHINES = {"amd64": "x86_64"}
_LDCONFIG_ABIS = {"x86_64": "x86-64", "aarch64": "AArch64"}


def bare_host() -> Host:
    """What is known without looking at any file."""
    system, machine = platform.system().lower(), platform.machine().lower()
    return Host(
        name=socket.gethostname(),
        platform=f"{_SYSTEMS.get(system, system)}-{_MACHINES.get(machine, machine)}",
        python=Python(
            sys.version_info.minor,
            sys.version_info.micro,
            bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        ),
    )


def detect_system() -> dict[str, object]:
    if sys.platform == "darwin":
        # A Python that was built with an old SDK is told 10.16, which packaging sees through.
        return {
            "distro": parse_macos("macos:" + ".".join(next(tags.mac_platforms()).split("_")[1:3]))
        }
    if sys.platform == "win32":
        runtime = vc_runtime(Path(os.environ.get("SYSTEMROOT", "C:/Windows")))
        return {"vc_runtime": runtime, "compilers": detect_compilers(bare_host().python)}
    if sys.platform != "linux":
        return {}
    libraries = visible_libraries()
    facts: dict[str, object] = {"libraries": tuple(sorted(libraries)) or None, **_libc()}
    facts["compilers"] = detect_compilers(bare_host().python)
    if distro.id():
        facts["distro"] = ":".join(filter(None, (distro.id(), distro.version())))
    return facts | libstdcxx_facts(libraries)


def vc_runtime(windows: Path) -> Version | None:
    try:
        with (windows / "System32" / VC_RUNTIME).open("rb") as file:
            return file_version(file)
    except FileNotFoundError:
        return NO_VC_RUNTIME
    except (OSError, MalformedBinary):
        return None


def libstdcxx_facts(libraries: Mapping[str, Path]) -> dict[str, Any]:
    try:
        with libraries["libstdc++.so.6"].open("rb") as file:
            versions = read_library(file).defined_versions
    except (KeyError, OSError, MalformedBinary):
        return {}
    return {fact: highest_version(versions, fact.upper()) for fact in ("glibcxx", "cxxabi")}


def visible_libraries() -> dict[str, Path]:
    """For each soname, the file that the loader would open."""
    found: dict[str, Path] = {}
    for folder in library_path():
        for path in sorted(folder.glob("*.so*")):
            if os.path.isfile(path):
                found.setdefault(path.name, path)
    ldconfig = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.environ.get('PATH', '')}")
    if ldconfig:
        abi = _LDCONFIG_ABIS.get(platform.machine(), "")
        for line in printed([ldconfig, "-p"]).splitlines():
            entry, _, target = line.partition(" => ")
            if target and abi in entry:
                found.setdefault(entry.split()[0], Path(target))
    return found


def library_path() -> list[Path]:
    return [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]


def _libc() -> dict[str, object]:
    name, version = platform.libc_ver()
    if name == "glibc":
        return {"glibc": Version(".".join(version.split(".")[:2]))}
    musl = next((tag for tag in tags.platform_tags() if tag.startswith("musllinux")), None)
    return {"musl": Version(".".join(musl.split("_")[1:3]))} if musl else {}
