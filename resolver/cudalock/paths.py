"""Operations on paths, where Windows asks more than other systems."""

import os
import re
import shlex
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

IS_WINDOWS = os.name == "nt"
_VERBATIM = "\\\\?\\"
_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2)
_ONEDRIVES = ("OneDrive", "OneDriveConsumer", "OneDriveCommercial")


def relative(path: Path | str, start: Path | str = os.curdir) -> Path:
    """Returns the path from `start`, or the absolute one where they are on two drives."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return Path(os.path.abspath(path))


def unlimited(path: Path) -> Path:
    """Returns the form of a path under which Windows' limit of 260 characters does not hold.

    https://learn.microsoft.com/en-us/windows/win32/fileio/maximum-file-path-limitation
    """
    if not IS_WINDOWS or (text := os.path.abspath(path)).startswith(_VERBATIM):
        return path
    return Path(_VERBATIM + (f"UNC{text[1:]}" if text.startswith("\\\\") else text))


def remove_tree(folder: Path) -> None:
    """Removes what it can. Windows deletes no file that is marked read-only, as git's are."""

    def retry(remove: Callable[[str], object], path: str, _: object) -> None:
        with suppress(OSError):
            if IS_WINDOWS and remove is os.unlink:
                os.chmod(path, stat.S_IWRITE)
                os.unlink(path)

    shutil.rmtree(unlimited(folder), onerror=retry)


def move(source: Path, target: Path) -> None:
    """Renames, over any file that is there.

    Windows refuses while anything has either open, as a virus scanner or OneDrive may for a moment.
    """
    for pause in _PAUSES * IS_WINDOWS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(pause)
    return os.replace(source, target)


def is_in_onedrive(path: Path) -> bool:
    roots = filter(None, map(os.environ.get, _ONEDRIVES)) if IS_WINDOWS else ()
    return any(map(path.absolute().is_relative_to, roots))


def alias(file: Path, name: Path) -> None:
    """Gives a file another name. On Windows a symbolic link takes a privilege."""
    if not IS_WINDOWS:
        name.symlink_to(file)
        return
    try:
        os.link(file, name)
    except OSError:  # They are on two drives, or on one that has no hard links.
        shutil.copyfile(file, name)


def to_paste(words: Iterable[str]) -> str:
    """Returns arguments for this system's shells. Of Windows' two, cmd knows no single quotes.

    They escape a double quote differently, but only a marker has one, and that takes either kind.
    """
    if not IS_WINDOWS:
        return shlex.join(words)
    plain = (word.replace('"', "'") for word in words)
    return " ".join(w if re.fullmatch(r"[\w+=:./\\-]+", w) else f'"{w}"' for w in plain)
