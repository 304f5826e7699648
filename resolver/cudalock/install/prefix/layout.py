"""What is in an environment's folder, and replacing it safely."""

import ctypes
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.install.prefix.conda_meta import is_conda_prefix
from cudalock.model.host import Python
from cudalock.model.overlaps import record_hashes
from cudalock.model.request import BuiltOn
from cudalock.paths import IS_WINDOWS, move, remove_tree
from cudalock.sources.uv import python_in

INSTALLERS = frozenset({"pip", "setuptools", "wheel"})
RECEIPT = "cudalock.json"
MANIFEST = "cudalock-files.json"
SAVED = "cudalock-saved"
"""The folder for installed files that the user has, or may have, edited."""
WITHOUT_PROJECT = "_CUDALOCK_WITHOUT_PROJECT"
"""This variable keeps the project off the path, where a folder of logs could pass for a package."""
_NAMED = re.compile(r"([\w.-]+)\s*(?:\[(.*?)\])?")
_UNDER_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']*)""")
# What venv, virtualenv, uv and wheels' data files put at the top of an environment.
_USUAL_ENTRIES = {
    *("bin", "etc", "include", "lib", "lib64", "man", "share", "scripts" * IS_WINDOWS),
    *("pyvenv.cfg", ".gitignore", ".lock", "cachedir.tag", ".ds_store"),
    *("pip.conf", "pip.ini", ".condarc", RECEIPT, MANIFEST, SAVED),
}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Receipt:
    """What `install` leaves in an environment about the lock that it came from."""

    digest: str
    requested: list[str]
    use_gpu: bool
    entries: list[str]
    """The top of the folder as it was installed."""
    loading: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each package, the table of its `Loading`."""
    libtorch: dict[str, Any] = field(default_factory=dict)
    wrappers: list[dict[str, str]] = field(default_factory=list)
    """Those two as the lock has them."""
    variables: dict[str, str] = field(default_factory=dict)
    """The templates of `environment.variables`."""
    base: dict[str, list[str]] = field(default_factory=dict)
    """The `folders` of an environment that it is built on, and the `packages` that it uses."""
    proof: dict[str, str] = field(default_factory=dict)
    """That of `environment.proof`."""
    toolkit: str = ""
    """The CUDA toolkit outside it that its Python points to."""

    def save(self, prefix: Path) -> None:
        write_atomically(prefix / RECEIPT, json.dumps(asdict(self), indent=2).encode() + b"\n")


def read_receipt(prefix: Path) -> Receipt | None:
    try:
        saved = json.loads((prefix / RECEIPT).read_bytes())
        return Receipt(
            **{each.name: saved[each.name] for each in fields(Receipt) if each.name in saved}
        )
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def read_manifest(prefix: Path) -> dict[str, str] | None:
    """The installed paths, each with its hash or an empty string."""
    try:
        saved = json.loads((prefix / MANIFEST).read_bytes())
        hashes = saved if isinstance(saved, dict) else {}  # It may be a list of paths alone.
        return {str(path): str(hashes.get(path, "")) for path in saved}
    except (OSError, ValueError, TypeError, RecursionError):
        return None


def sees_system_packages(prefix: Path) -> bool:
    """Whether it is a venv that was made, or edited, to have its Python's own packages too."""
    return _setting(prefix, "include-system-site-packages").lower() == "true"


def venv_python(prefix: Path) -> Python | None:
    """Returns a venv's Python, or None if it is no venv or its interpreter is gone."""
    with suppress(ValueError):
        found = re.match(r"\d+\.\d+(?:\.\d+)?", _setting(prefix, "version(?:_info)?"))
        if found and (venv_interpreter(prefix) or python_in(prefix)).exists():
            return Python.parse(found[0] + "t" * any(prefix.glob("lib/python3.*t")))
    return None


def venv_interpreter(prefix: Path) -> Path | None:
    """Returns the Python that a venv leads to, unless it has a copy of its own."""
    if IS_WINDOWS:  # Its python.exe only starts that one.
        return Path(home, "python.exe") if (home := _setting(prefix, "home")) else None
    return Path(os.path.realpath(python_in(prefix))) if python_in(prefix).is_symlink() else None


def _setting(prefix: Path, key: str) -> str:
    with suppress(OSError):
        settings = (prefix / "pyvenv.cfg").read_text("utf-8", "replace")
        return (
            found[1].strip() if (found := re.search(rf"(?im)^\s*{key}\s*=(.*)", settings)) else ""
        )
    return ""


def entries(prefix: Path | str, start: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Its files, links and empty folders by their paths, less bytecode. Raises `BadInput`."""
    for entry in list(os.scandir(prefix)):
        path, is_folder = start + entry.name, entry.is_dir(follow_symlinks=False)
        # On Windows an entry's own `stat` has no device.
        if is_folder and os.stat(entry).st_dev != os.stat(prefix).st_dev:
            raise BadInput(f"{entry.path} is another file system, which replacing it would empty")
        if is_folder and (os.listdir(entry) or entry.name == "__pycache__"):
            yield from entries(entry.path, f"{path}/")
        elif not (start.endswith("__pycache__/") and ".pyc" in entry.name):
            yield path, entry


def site_folders(prefix: Path) -> list[Path]:
    """conda links lib/python3.1 to the real folder, which does not count."""
    folders = [*prefix.glob("lib/python*/site-packages"), *prefix.glob("Lib/site-packages")]
    return [folder for folder in folders if not folder.parent.is_symlink()]


def distributions(prefix: Path) -> dict[str, metadata.Distribution]:
    found = distributions_in(site_folders(prefix))  # Some of conda's have only an egg-info.
    return {
        n: each for n, each in found.items() if is_conda_prefix(prefix) or each.read_text("RECORD")
    }


def distributions_in(folders: Iterable[Path]) -> dict[str, metadata.Distribution]:
    """The first of each name, as an import would find them."""
    found: dict[str, metadata.Distribution] = {}
    # An interrupted pip leaves the old release behind, with a tilde for its first letter.
    for path in (path for folder in folders for path in sorted(folder.glob("[!~]*-info"))):
        each = metadata.Distribution.at(path)
        with suppress(ValueError, FileNotFoundError):  # No installer would count it either.
            if (fields := each.metadata) and "Name" in fields:
                found.setdefault(canonicalize_name(fields["Name"], validate=True), each)
    return found


def requirements(
    distribution: metadata.Distribution, extras: Collection[str] = ()
) -> Iterator[tuple[str, set[str]]]:
    """Yields each name that it depends on under `extras`, and the extras that it asks of that one.

    Other markers are not evaluated, and the version is not read, which old metadata may misspell.
    """
    for text in distribution.requires or ():
        under = set(map(canonicalize_name, _UNDER_EXTRA.findall(text.partition(";")[2])))
        if (found := _NAMED.match(text)) and (not under or under & set(extras)):
            named = re.findall(r"[\w.-]+", found[2] or "")
            yield canonicalize_name(found[1]), set(map(canonicalize_name, named))


def required_names(distribution: metadata.Distribution | None) -> set[str]:
    """Returns the names that it depends on whatever extras are chosen."""
    return {name for name, _ in requirements(distribution)} if distribution else set()


def recorded_files(distribution: metadata.Distribution) -> dict[str, str]:
    """With their hashes. `Distribution.files` leaves out the missing, which matter most."""
    if record := distribution.read_text("RECORD"):
        return record_hashes(record)
    # conda and distros may install an egg-info, which names only the top folders.
    site = Path(str(distribution.locate_file("")))
    folders = filter(str.isidentifier, (distribution.read_text("top_level.txt") or "").split())
    paths = (path for folder in folders for path in (site / folder).rglob("*.*"))
    return dict.fromkeys(sorted(path.relative_to(site).as_posix() for path in paths), "")


def check_not_base(prefix: Path, base: BuiltOn | None) -> None:
    """Raises `BadInput` if replacing the folder would delete the environment that it builds on."""
    if base and prefix.resolve() in Path(base.interpreter).parent.resolve().parents:
        hint = "choose another folder with --prefix"
        raise BadInput(f"{prefix} is the base, which install would replace", hints=[hint])


def check_replaceable(prefix: Path) -> None:
    """Raises `BadInput` unless replacing the folder can lose nothing but an environment."""
    if not prefix.exists() or (prefix.is_dir() and not any(prefix.iterdir())):
        return
    hints = ["choose another folder with --prefix"]
    receipt = read_receipt(prefix)
    if is_conda_prefix(prefix) and not receipt:  # It may be a base environment, with others in it.
        raise BadInput(f"{prefix} is a conda environment that cudalock did not make", hints=hints)
    if not (is_conda_prefix(prefix) or (prefix / "pyvenv.cfg").is_file()):
        raise BadInput(f"{prefix} exists and is not a virtual environment", hints=hints)
    if Path(sys.prefix).resolve() == prefix:
        raise BadInput(f"cudalock itself runs from {prefix}, which install replaces", hints=hints)
    if prefix in (here := Path.cwd().resolve(), *here.parents):
        raise BadInput(f"the current folder is in {prefix}, which install replaces", hints=hints)
    installed = receipt.entries if receipt else []
    others = sorted(
        n for n in os.listdir(prefix) if n.lower() not in _USUAL_ENTRIES and n not in installed
    )
    if others:
        raise BadInput(
            f"{prefix} also holds {', '.join(others[:3])}, so it is more than an environment",
            hints=hints,
        )


def staging_path(prefix: Path) -> Path:
    """This process's own, since the uv of a run that was killed may still be writing to its."""
    return prefix.with_name(f".{prefix.name}.cudalock-new-{os.getpid()}")


def _retired_path(prefix: Path) -> Path:
    return prefix.with_name(f".{prefix.name}.cudalock-old")


def swap_in(prefix: Path) -> None:
    """Put the staged environment in place. `tidy` then removes the old one."""
    staged = staging_path(prefix)
    if not prefix.exists():
        move(staged, prefix)
    elif not _exchange(staged, prefix):
        _move_away(prefix, _retired_path(prefix))
        move(staged, prefix)
        move(_retired_path(prefix), staged)  # Once half deleted, it must not be put back.


def check_unused(prefix: Path) -> None:
    """Raises `BadInput` if, on Windows, a program runs from the environment.

    Windows opens no running program for writing. One with several links may run from another.
    """
    for program in (python_in(prefix), *prefix.glob("Scripts/*.exe")) if IS_WINDOWS else ():
        try:
            if program.is_file() and program.stat().st_nlink == 1 and os.access(program, os.W_OK):
                program.open("r+b").close()
        except PermissionError as error:
            raise _in_use(prefix, f"its {program.name} is running") from error


def check_movable(prefix: Path) -> None:
    """Raises `BadInput` if Windows would refuse the swap, which only trying it shows."""
    check_unused(prefix)
    if IS_WINDOWS and prefix.exists():
        _move_away(prefix, _retired_path(prefix))
        move(_retired_path(prefix), prefix)


def _move_away(prefix: Path, target: Path) -> None:
    try:
        move(prefix, target)
    except PermissionError as error:
        if not IS_WINDOWS:
            raise
        raise _in_use(prefix, "a program has a file or a folder of it open") from error


def _in_use(prefix: Path, why: str) -> BadInput:
    return BadInput(
        f"Windows cannot replace {prefix} while {why}, so it was left as it is",
        hints=["close any Python, Jupyter kernel or editor that uses it, and run this again"],
    )


def set_aside(prefix: Path) -> Path:
    """Renames an environment to a free name beside it, where nothing of ours deletes it."""
    names = (f"{prefix.name}.before-cudalock{f'-{n}' * (n > 1)}" for n in count(1))
    kept = next(path for path in map(prefix.with_name, names) if not os.path.lexists(path))
    _move_away(prefix, kept)
    with suppress(OSError), (kept / ".gitignore").open("x") as ignore:
        ignore.write("*\n")
    return kept


def tidy(prefix: Path) -> None:
    """Remove leftovers, first putting back an environment that a cut-short swap moved away."""
    retired = _retired_path(prefix)
    if retired.exists() and not prefix.exists():
        move(retired, prefix)
    for leftover in leftovers(prefix):
        remove_tree(leftover)


def leftovers(prefix: Path) -> list[Path]:
    """The staged and retired environments beside it."""
    pattern = re.compile(re.escape(f".{prefix.name}.cudalock-") + r"(old|new(-\d+)?)")
    return [path for path in prefix.parent.iterdir() if pattern.fullmatch(path.name)]


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system and the file system can."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = (_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)
    return renameat2 is not None and bool(renameat2(*arguments) == 0)
