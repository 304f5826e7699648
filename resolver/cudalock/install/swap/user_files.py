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
from dataclasses import dataclass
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
    venv_python,
)
from cudalock.install.prefix.overlaps import has_hash
from cudalock.install.prefix.records import RecordedPackage, is_bookkeeping, packages
from cudalock.lock.lockfile import LOADER
from cudalock.model.listing import counted, some
from cudalock.paths import IS_WINDOWS, unlimited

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
    name, old, new = old, unlimited(old), unlimited(new)
    plan = _Plan(old, new)
    plan.sort_packages()
    plan.sort_installed_files()
    moves = plan.moves()
    if clashing := [path for path, to in moves.items() if _clashes(old / path, new, to)]:
        raise BadInput(
            f"{name} has {some(clashing)}, which cudalock did not put there and the lock's packages"
            " would replace; nothing was changed",
            hints=["move that away, or choose another folder with --prefix"],
        )
    for path, to in moves.items():
        _link(old, path, new, to)
    return Carried(list(plan.notes(name)), plan.is_lossy)


class _Plan:
    """What becomes of each package and file in the old environment."""

    def __init__(self, old: Path, new: Path) -> None:
        self._old, self._new = old, new
        self._present = dict(entries(old))
        self._manifest, self._is_ours = read_manifest(old), bool(read_receipt(old))
        self._site = _site(new)
        self._saved = next(n for n in (f"{SAVED}/{n}" for n in count(1)) if not (old / n).exists())
        self._replaced: defaultdict[str, set[str]] = defaultdict(set)
        """Each installed path that is not kept, with the hashes that any installer gave it."""
        made = self._manifest or dict.fromkeys(_usual(old, self._present), "")
        for path, digest in made.items():
            self._replaced[path].add(digest)
        self._kept: list[str] = []
        """The labels of the packages that the user added, and that come along."""
        self._removed: list[str] = []
        """The labels of the packages that the lock lacks, and that do not."""
        self._edited: list[str] = []
        """The installed files that the user has edited."""
        self._doubtful: list[str] = []
        """The installed files of which nothing tells whether the user edited them."""
        self.is_lossy = False

    def sort_packages(self) -> None:
        """Keeps the packages that the user added, where they fit, and replaces the others."""
        before = list(packages(self._old))
        successors = {each.name: each for each in packages(self._new)}
        moved_on = {
            p.name for p in before if p.name in successors and p.label != successors[p.name].label
        }
        for package in before:
            files = [path for path in package.files if path in self._present]
            is_locked = package.name == LOADER or package.name in successors
            is_added, is_work = not is_locked and self._is_theirs(files), package.name not in _SEEDS
            if is_added and self._fits(files):
                self._kept.append(package.label)
                self.is_lossy |= is_work and not moved_on.isdisjoint(package.requires)
                continue
            if not is_locked and (is_added or not self._manifest):
                self._removed.append(package.label)
                self.is_lossy |= is_work
            elif is_work and not self._is_ours and package.name in successors:
                self.is_lossy |= _code(package) != _code(successors[package.name])
            for path in files:
                self._replaced[path].add(package.files[path])

    def sort_installed_files(self) -> None:
        """Finds the replaced files that may have the user's edits, which are to be saved."""
        old, new, replaced = self._old, self._new, self._replaced
        has_state = self._present.pop(conda_meta.STATE, None)
        if has_state and not conda_meta.has_own_variables(new, of=old):
            self._doubtful.append(conda_meta.STATE)
        if ".gitignore" in self._present:  # It may be the project's own, so ours gives way.
            replaced.pop(".gitignore", None)
            (new / ".gitignore").unlink(missing_ok=True)

        def is_spare(path: str) -> bool:
            return _is_spare(old, path, replaced[path] - {""}, new / self._moved(path))

        installed = sorted(replaced.keys() & self._present.keys() - {RECEIPT, MANIFEST})
        with ThreadPoolExecutor() as pool:
            for path, spare in zip(installed, pool.map(is_spare, installed), strict=True):
                if not spare:
                    (self._edited if any(replaced[path]) else self._doubtful).append(path)
        if not self._is_ours:  # The pip that Debian's venv installs does not match its own RECORD.
            self.is_lossy |= any(
                "/site-packages/pip/" not in path and "/site-packages/" in path
                for path in self._edited
            )
            self._edited, self._doubtful = [], [*self._edited, *self._doubtful]

    def moves(self) -> dict[str, str]:
        """Maps each path that comes along to its path in the new environment."""
        own = {path: self._moved(path) for path in self._present if path not in self._replaced}
        return own | {path: f"{self._saved}/{path}" for path in (*self._edited, *self._doubtful)}

    def notes(self, prefix: Path) -> Iterator[str]:
        """Yields what to tell the user, who knows the old environment as `prefix`."""
        saved = prefix / self._saved
        if kept := self._kept:
            yield f"kept what you added, which is not in the lock: {some(kept, _MAX_NAMED)}"
        if gone := self._removed:
            yield f"removed {counted(len(gone), 'package')} that the lock lacks: {' '.join(gone)}"
        if edited := self._edited:
            yield f"your edits of {some(edited)} are not in the new files; they are in {saved}"
        if doubtful := self._doubtful:
            yield f"replaced {some(doubtful)}; in case you changed any, {saved} has the old ones"

    def _is_theirs(self, files: Sequence[str]) -> bool:
        """Whether the package with these files was installed by somebody else."""
        records = (p for p in files if "-info/" in p or p.startswith("conda-meta/"))
        return self._manifest.keys().isdisjoint(records) if self._manifest else not self._is_ours

    def _fits(self, files: Sequence[str]) -> bool:
        """Whether the new environment has the same Python, and nothing in these files' way."""
        clashes = (_clashes(self._old / path, self._new, self._moved(path)) for path in files)
        return _python(self._old) == _python(self._new) and not any(clashes)

    def _moved(self, path: str) -> str:
        return _PYTHONS_FOLDER.sub(self._site, path) if self._site else path


def _code(package: RecordedPackage) -> set[str]:
    """Returns the hashes of its files, less those that an installer writes for each prefix."""
    own = (path for path in package.files if not re.search(r"^(bin|Scripts)/|-info/", path))
    return {package.files[path] for path in own} - {""} | {package.label}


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


def _python(prefix: Path) -> object:
    """Returns what differs between environments of two Pythons."""
    python = venv_python(prefix) if IS_WINDOWS else None
    return python.tag if python else (_site(prefix), [p.name for p in prefix.glob("python3*.dll")])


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
    """Hard-links a file, which takes no room and suits one that a program is still writing."""
    source, target = old / path, new / to
    for own, folder in reversed([*zip(Path(path).parents[:-1], Path(to).parents, strict=False)]):
        if not (new / folder).exists():
            (new / folder).mkdir((old / own).stat().st_mode | 0o700, parents=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(target):
        return
    if source.is_symlink():
        target.symlink_to(source.readlink(), source.is_dir())
    elif source.is_dir():
        target.mkdir()
    else:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)
