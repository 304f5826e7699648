"""What differs between Linux and Windows for a test, and which tests Windows leaves out."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from cudalock.host import target

IS_WINDOWS = os.name == "nt"
BIN = "Scripts" if IS_WINDOWS else "bin"
PYTHON = "Scripts/python.exe" if IS_WINDOWS else "bin/python"
SITE = "Lib/site-packages" if IS_WINDOWS else f"lib/python3.{sys.version_info.minor}/site-packages"
WHEEL_PLATFORM = "win_amd64" if IS_WINDOWS else "manylinux1_x86_64"
_OF_LINUX = ("bash", "cc", "git", "readelf", "sh")
_TESTS = str(Path(__file__).parent.parent)

linux = pytest.mark.skipif(IS_WINDOWS, reason="it is about Linux")
windows = pytest.mark.skipif(not IS_WINDOWS, reason="it is about Windows")


def needs_linux(why):
    if IS_WINDOWS:
        pytest.skip(why, allow_module_level=True)


def lock_for_linux(monkeypatch):
    """For packages that only Linux has: Windows locks them for Linux, and skips at an install."""
    if IS_WINDOWS:
        host = replace(target.bare_host(), platform="linux-x86_64", glibc=Version("2.36"))
        monkeypatch.setattr(target, "bare_host", lambda: host)
        monkeypatch.setattr(target, "detect_system", dict)
        monkeypatch.setattr(
            "cudalock.install.create.templates", lambda _: needs_linux("it installs for Linux")
        )


def _skip_what_windows_lacks(event, arguments):
    """Skips a test as its own code makes a symbolic link, or starts a tool that is not here."""
    if event not in ("os.symlink", "subprocess.Popen"):
        return
    frame = sys._getframe(1)
    while Path(frame.f_code.co_filename).name in ("subprocess.py", "pathlib.py"):
        frame = frame.f_back
    if not frame.f_code.co_filename.startswith(_TESTS):
        return
    if event == "os.symlink":
        needs_linux("it makes a symbolic link")
    elif (tool := str(arguments[1]).partition(" ")[0]) in _OF_LINUX and not shutil.which(tool):
        needs_linux(f"it runs {tool}")


if IS_WINDOWS:
    sys.addaudithook(_skip_what_windows_lacks)
