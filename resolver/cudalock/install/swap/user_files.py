"""Taking what the user keeps in an environment along into the one that replaces it.

The old one is only read, so a refusal or a failure leaves it as it was.
"""

import filecmp
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.install.prefix import conda_meta
from cudalock.install.prefix.layout import (
    INSTALLERS,
    MANIFEST,
    RECEIPT,
    SAVED,
    entries,
    read_manifest,
    read_receipt,
)
from cudalock.install.prefix.overlaps import has_hash
from cudalock.install.prefix.records import Package, is_bookkeeping, packages
from cudalock.lock.lockfile import LOADER
from cudalock.model.listing import counted, some

# Where no manifest says what was installed: what venv, virtualenv, uv and our releases put there.
_MADE_WITH_IT = re.compile(
    r"pyvenv\.cfg|CACHEDIR\.TAG|\.lock|lib64|conda-meta/(history|\.?\w*lock)"
    r"|(bin|Scripts)/(activate(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?|Activate\.ps1"
    r"|deactivate\.(bat|nu)|pydoc\.bat|(pythonw?|pypy|\U0001d70bthon)(3(\.\d+t?)?)?(\.exe)?)"
    r"|.*site-packages/((_virtualenv|_cudalock_loader)\.(py|pth)|_cudalock_loader\.txt|\.lock)"
)
_TOOLKIT_LINK = re.compile(r".*site-packages/nvidia/\w+/(lib64|lib/\w+\.so)")
_PYTHONS_FOLDER = re.compile(r"^lib/python\d\.\d+t?/(?=site-packages/)")
_MAX_NAMED = 8
_SEEDS = {*INSTALLERS, LOADER}
"""A venv may start with these, so they are nobody's work."""


@dataclass
class _Plan:
    moves: dict[str, str] = field(default_factory=dict)
    """From a path in the old environment to one in the new."""
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """Those two are of packages."""
    edited: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)
    """Installed files of which nothing tells whether the user edited them."""


@dataclass(frozen=True)
class Carried:
    notes: Sequence[str] = ()
    """What to tell the user."""
    is_lossy: bool = False
    """Whether a package that somebody else installed is gone or changed, or what it requires is."""


def take_along(old: Path, new: Path) -> Carried:
    """Links the user's files and packages into `new`. Raises `BadInput`."""
    if not old.is_dir():
        return Carried()
    plan, present = _Plan(), dict(entries(old))
    manifest, site = read_manifest(old), _site(new)
    successors = {each.name: each for each in packages(new)}
    locked, is_ours, is_lossy = {LOADER, *successors}, bool(read_receipt(old)), False

    before = list(packages(old))
    moved_on = {
        p.name for p in before if p.name in successors and p.label != successors[p.name].label
    }

    def moved(path: str) -> str:
        return _PYTHONS_FOLDER.sub(site, path) if site else path

    def clashes(path: str) -> bool:
        return _clashes(old / path, new, moved(path))

    # Each installed path, with the hashes that any installer gave it.
    replaced: defaultdict[str, set[str]] = defaultdict(set)
    for path, digest in (manifest or dict.fromkeys(_usual(old, present), "")).items():
        replaced[path].add(digest)
    for package in before:
        files = [path for path in package.files if path in present]
        records = (p for p in files if "-info/" in p or p.startswith("conda-meta/"))
        is_theirs = manifest.keys().isdisjoint(records) if manifest else not is_ours
        is_added = is_theirs and package.name not in locked
        if is_added and _site(old) == site and not any(map(clashes, files)):
            plan.kept.append(package.label)
            is_lossy |= package.name not in _SEEDS and not moved_on.isdisjoint(package.requires)
            continue
        if package.name not in locked and (is_added or not manifest):
            plan.removed.append(package.label)
            is_lossy |= package.name not in _SEEDS
        elif not is_ours and package.name in successors.keys() - _SEEDS:
            is_lossy |= _code(package) != _code(successors[package.name])
        for path in files:
            replaced[path].add(package.files[path])
    if present.pop(conda_meta.STATE, None) and not conda_meta.has_own_variables(new, of=old):
        plan.doubtful.append(conda_meta.STATE)
    if ".gitignore" in present:  # It may be the project's own, so ours gives way.
        replaced.pop(".gitignore", None)
        (new / ".gitignore").unlink(missing_ok=True)

    def is_spare(path: str) -> bool:
        return _is_spare(old, path, replaced[path] - {""}, new / moved(path))

    installed = sorted(replaced.keys() & present.keys() - {RECEIPT, MANIFEST})
    with ThreadPoolExecutor() as pool:
        for path, spare in zip(installed, pool.map(is_spare, installed), strict=True):
            if not spare:
                (plan.edited if any(replaced[path]) else plan.doubtful).append(path)
    if not is_ours:  # The pip that Debian's venv installs does not match its own RECORD.
        is_lossy |= any(
            "/site-packages/pip/" not in path and "/site-packages/" in path for path in plan.edited
        )
        plan.edited, plan.doubtful = [], [*plan.edited, *plan.doubtful]
    saved = next(n for n in (f"{SAVED}/{n}" for n in count(1)) if not (old / n).exists())
    plan.moves = {path: moved(path) for path in present if path not in replaced}
    plan.moves |= {path: f"{saved}/{path}" for path in (*plan.edited, *plan.doubtful)}
    if clashing := [path for path, to in plan.moves.items() if _clashes(old / path, new, to)]:
        raise BadInput(
            f"{old} has {some(clashing)}, which cudalock did not put there and the lock's packages"
            " would replace; nothing was changed",
            hints=["move that away, or choose another folder with --prefix"],
        )
    for path, to in plan.moves.items():
        _link(old, path, new, to)
    return Carried(list(_told(plan, old / saved)), is_lossy)


def _code(package: Package) -> set[str]:
    """Returns the hashes of its files, less those that an installer writes for each prefix."""
    own = (path for path in package.files if not re.search(r"^(bin|Scripts)/|-info/", path))
    return {package.files[path] for path in own} - {""} | {package.label}


def _told(plan: _Plan, saved: Path) -> Iterator[str]:
    if plan.kept:
        yield f"kept what you added, which is not in the lock: {some(plan.kept, _MAX_NAMED)}"
    if plan.removed:
        yield f"removed {counted(len(plan.removed), 'package')} that the lock lacks: " + " ".join(
            plan.removed
        )
    if plan.edited:
        yield f"your edits of {some(plan.edited)} are not in the new files; they are in {saved}"
    if plan.doubtful:
        yield f"replaced {some(plan.doubtful)}; in case you changed any, {saved} has the old ones"


def _usual(prefix: Path, present: Collection[str]) -> Iterator[str]:
    receipt = read_receipt(prefix)
    has_libtorch = bool(receipt and receipt.variables)
    for path in present:
        is_ours = path in (RECEIPT, MANIFEST) or (has_libtorch and path.startswith("libtorch/"))
        is_link = _TOOLKIT_LINK.fullmatch(path) and (prefix / path).is_symlink()
        if is_ours or is_link or _MADE_WITH_IT.fullmatch(path):
            yield path


def _is_spare(old: Path, path: str, hashes: Collection[str], successor: Path) -> bool:
    """Whether an installed file has nothing of the user's in it, or nothing that would be lost.

    Only contents count. Copying a project, or running venv again, changes any time on a file.
    """
    file = old / path
    is_file = file.is_file()
    if not hashes and file.is_symlink():
        return successor.is_symlink() or not successor.is_file()
    if not hashes and not (is_file and file.stat().st_size):
        return True
    has_successor = is_file and successor.is_file()
    return (
        is_bookkeeping(path)
        # Both are often links to one file in a cache, which spares reading gigabytes.
        or (has_successor and file.samefile(successor))
        or (is_file and any(has_hash(str(file), each) for each in hashes))
        or (has_successor and filecmp.cmp(file, successor, shallow=False))
    )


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
