"""Taking what the user keeps in an environment along into the one that replaces it.

The old one is only read, so a refusal or a failure leaves it as it was.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import Distribution
from itertools import count
from pathlib import Path

from cudalock.environment import conda_meta
from cudalock.environment.overlaps import has_hash
from cudalock.environment.prefix import (
    MANIFEST,
    RECEIPT,
    SAVED,
    distributions,
    entries,
    read_manifest,
    read_receipt,
    recorded_files,
)
from cudalock.errors import BadInput
from cudalock.model.listing import counted, some

# Where no manifest says what was installed: what venv, virtualenv, uv and our releases put there.
_MADE_WITH_IT = re.compile(
    r"pyvenv\.cfg|CACHEDIR\.TAG|\.lock|lib64|conda-meta/(history|state|\.?\w*lock)"
    r"|(bin|Scripts)/((de)?[Aa]ctivate(_this)?(\.\w+)?|(python|pypy|\U0001d70bthon)[\w.]*|pydoc\.bat)"
    r"|.*site-packages/(_virtualenv\.\w+|_cudalock_loader\.\w+|[\w.-]+\.virtualenv|\.lock)"
    r"|.*site-packages/nvidia/\w+/(lib64|lib/\w+\.so)"
)
_PYTHONS_FOLDER = re.compile(r"^lib/python\d\.\d+t?/(?=site-packages/)")
_MAX_NAMED = 8


@dataclass
class _Package:
    name: str
    label: str
    files: dict[str, str]
    """With their hashes as RECORD has them, where they are known."""
    installed: float
    """When."""


@dataclass
class _Plan:
    moves: dict[str, str] = field(default_factory=dict)
    """From a path in the old environment to one in the new."""
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Those two are of packages."""
    edited: list[str] = field(default_factory=list)


def take_along(old: Path, new: Path) -> list[str]:
    """Link them into `new`, and return what to tell the user. Raises `BadInput`."""
    if not old.is_dir():
        return []
    plan, present = _Plan(), dict(entries(old))
    manifest, site = read_manifest(old), _site(new)
    locked = {each.name for each in _packages(new)}

    def moved(path: str) -> str:
        return _PYTHONS_FOLDER.sub(site, path) if site else path

    def clashes(path: str) -> bool:
        return _clashes(old / path, new, moved(path))

    replaced: dict[str, tuple[float, str]] = {}
    for package in _packages(old):
        files = [path for path in package.files if path in present]
        is_added = manifest is not None and package.name not in locked
        is_added = is_added and not any("-info/" in p and p in (manifest or ()) for p in files)
        is_added = is_added and not any(
            p.startswith("conda-meta/") and p in (manifest or ()) for p in files
        )
        if is_added and _site(old) == site and not any(map(clashes, files)):
            plan.kept.append(package.label)
            continue
        if package.name not in locked and (is_added or manifest is None):
            plan.removed.append(package.label)
        replaced |= {path: (package.installed, package.files[path]) for path in files}
    made = _made(old)
    for path in filter(None, manifest or _usual(old, present)):
        since, digest = replaced.get(path, (made, ""))
        replaced[path] = max(since, made) if manifest else since, digest

    saved = next(n for n in (f"{SAVED}/{n}" for n in count(1)) if not (old / n).exists())
    for path, entry in present.items():
        if path not in replaced:
            plan.moves[path] = moved(path)
        elif _is_edited(entry, *replaced[path]) and path not in (RECEIPT, MANIFEST):
            plan.moves[path] = f"{saved}/{path}"
            plan.edited.append(path)
    if plan.moves.get(".gitignore") == ".gitignore":  # The project's own, so ours gives way.
        (new / ".gitignore").unlink(missing_ok=True)
    if clashing := [path for path, to in plan.moves.items() if _clashes(old / path, new, to)]:
        raise BadInput(
            f"{old} has {some(clashing)}, which cudalock did not put there and the lock's packages"
            " would replace; nothing was changed",
            hints=["move that away, or choose another folder with --prefix"],
        )
    for path, to in plan.moves.items():
        _link(old, path, new, to)
    return list(_told(plan, old / saved))


def _told(plan: _Plan, saved: Path) -> Iterator[str]:
    if plan.kept:
        yield f"kept what you added, which is not in the lock: {some(plan.kept, _MAX_NAMED)}"
    if plan.removed:
        yield f"removed {counted(len(plan.removed), 'package')} that the lock lacks: " + " ".join(
            plan.removed
        )
    if plan.edited:
        yield f"your edits of {some(plan.edited)} are not in the new files; they are in {saved}"


def _packages(prefix: Path) -> Iterator[_Package]:
    """A conda package's Python projects are part of it, unless pip has replaced them."""
    linked = conda_meta.linked_files(prefix)
    for name, each in distributions(prefix).items():
        site = os.path.relpath(str(each.locate_file("")), prefix)
        files = {_within(site, path): digest for path, digest in _files(each).items()}
        marks = (prefix / path for path in files if re.search(r"-info/(RECORD|PKG-INFO)$", path))
        own = min(filter(Path.exists, marks), key=lambda path: len(path.parts), default=None)
        if own and str(own.absolute()) not in linked:
            yield _Package(name, f"{name}=={each.version}", files, own.stat().st_mtime)
    for package in conda_meta.linked_packages(prefix).values():
        files = dict.fromkeys([*package.files, package.record], "")
        installed = (prefix / package.record).stat().st_mtime
        label = f"conda:{package.name}={package.version}"
        yield _Package(f"conda:{package.name}", label, files, installed)


def _files(distribution: Distribution) -> Mapping[str, str]:
    """For an egg-info, `recorded_files` guesses whole folders, which may have the user's too."""
    return recorded_files(distribution) if distribution.read_text("RECORD") else {}


def _within(folder: str, path: str) -> str:
    return Path(os.path.normpath(os.path.join(folder, path))).as_posix()


def _usual(prefix: Path, present: Collection[str]) -> Iterator[str]:
    receipt = read_receipt(prefix)
    has_libtorch = bool(receipt and receipt.variables)
    for path in present:
        is_ours = path == RECEIPT or (has_libtorch and path.startswith("libtorch/"))
        if (
            is_ours
            or _MADE_WITH_IT.fullmatch(path)
            or (path == ".gitignore" and (prefix / path).read_bytes().split()[-1:] == [b"*"])
        ):
            yield path


def _made(prefix: Path) -> float:
    """When the last of it was written. venv writes its activation scripts last, and together."""
    if (prefix / RECEIPT).exists():
        return (prefix / RECEIPT).stat().st_mtime
    marks = (prefix / name for name in ("pyvenv.cfg", "bin/activate.fish", "Scripts/activate.bat"))
    return max((path.stat().st_mtime for path in marks if path.exists()), default=0) + 1


def _is_edited(entry: os.DirEntry[str], since: float, digest: str) -> bool:
    is_later = entry.is_file(follow_symlinks=False) and entry.stat().st_mtime > since
    return is_later and not has_hash(entry.path, digest)


def _site(prefix: Path) -> str:
    folders = (path.parent for path in prefix.glob("lib/python*/site-packages"))
    return next((f"lib/{each.name}/" for each in folders if not each.is_symlink()), "")


def _clashes(source: Path, new: Path, path: str) -> bool:
    """Whether something else is there, or a file or a link is where one of its folders must be."""
    target = new / path
    if any((p := new / each).is_symlink() or p.is_file() for each in Path(path).parents[:-1]):
        return True
    if not os.path.lexists(target):
        return False
    if source.is_symlink() or target.is_symlink():
        both = source.is_symlink() and target.is_symlink()
        return not (both and source.readlink() == target.readlink())
    return not ((source.is_dir() and target.is_dir()) or filecmp.cmp(source, target, shallow=False))


def _link(old: Path, path: str, new: Path, to: str) -> None:
    """A hard link takes no room, however large the file, and a program may still be writing it."""
    source, target = old / path, new / to
    for own, folder in reversed([*zip(Path(path).parents[:-1], Path(to).parents, strict=False)]):
        if not (new / folder).exists():
            (new / folder).mkdir((old / own).stat().st_mode | 0o700, parents=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(target):
        return
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir():
        target.mkdir()
    else:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)
