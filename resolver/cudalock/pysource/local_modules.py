"""Which of a project's files an import means, as Python would find it."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cudalock.pysource.modules import prefixes

_INIT = "__init__.py"
_RANKS = {".pyx": 1, ".py": 2, ".so": 3, ".pyd": 3}


class Found(NamedTuple):
    files: list[str]
    """The project's source files that the import runs, outermost first."""
    missing: str = ""
    """The dotted name of a module that it needs, and that the project's folder lacks."""
    compiled: str = ""
    """The path of an extension module that it loads, less the suffix."""


class Modules:
    """Every path is from the project's folder, and a folder's ends with a slash or is empty."""

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._root = root
        self._listings: dict[str, dict[str, str]] = {}
        self._folders_with: dict[str, set[str]] = {}
        for path in map(PurePosixPath, paths):
            for each in (path.with_suffix(""), *path.parents[:-1]):
                self._folders_with.setdefault(each.name, set()).add(folder_of(str(each)))

    def is_package(self, folder: str) -> bool:
        return self._listing(folder).get("__init__") == _INIT

    def top_of(self, path: str) -> str:
        """Returns the folder that holds a file's outermost package, or else the file itself."""
        folder = folder_of(path)
        while folder and self.is_package(folder):
            folder = folder_of(folder)
        return folder

    def search_path(self, folder: str) -> tuple[str, ...]:
        """Scripts are started from their own folder or one above it, or find `src` installed."""
        above = (f"{each}/" for each in PurePosixPath(folder).parents[:-1])
        return tuple(dict.fromkeys([folder, *above, "", "src/"]))

    def elsewhere(self, name: str) -> list[str]:
        """Returns the folders that would give a top-level name, if they were on the path."""
        return sorted(f for f in self._folders_with.get(name, ()) if not self.is_package(f))

    def has_namesake(self, name: str) -> bool:
        return name in self._folders_with

    def find(self, name: str, folders: Sequence[str], importer: str) -> Found | None:
        """None unless the dotted name starts in one of the folders."""
        top, _, rest = name.partition(".")
        for folder in folders:
            entry = self._listing(folder).get(top, "")
            path = folder + entry
            # An installed package wins over a bare folder, such as the logs in `wandb`.
            is_bare = entry.endswith("/") and not self.is_package(path)
            is_shadow = is_bare and rest.partition(".")[0] not in self._listing(path)
            if entry and not is_shadow and path != importer:
                return self.follow(name, folder)
        return None

    def follow(self, name: str, folder: str) -> Found:
        """The last part of the name may be an attribute, so only the others can be missing."""
        files: list[str] = []
        for module in prefixes(name):
            entry = self._listing(folder).get(module.rpartition(".")[2], "")
            if not entry.endswith("/"):
                if entry.endswith((".so", ".pyd")):
                    return Found(files, compiled=folder + entry.partition(".")[0])
                files += [folder + entry] * entry.endswith(".py")
                return Found(files, "" if entry or module == name else module)
            folder += entry
            files += [folder + _INIT] * self.is_package(folder)
        return Found(files)

    def _listing(self, folder: str) -> dict[str, str]:
        """Maps each module's name in a folder to its entry there."""
        if folder not in self._listings:
            ranked = sorted(self._candidates(self._root / folder))
            self._listings[folder] = {name: entry for _, name, entry in ranked}
        return self._listings[folder]

    def _candidates(self, folder: Path) -> Iterable[tuple[int, str, str]]:
        """A package comes before a module of its name, and that before a bare folder."""
        for path in folder.glob("*"):
            name = path.name.partition(".")[0]
            if path.suffix in _RANKS:
                yield _RANKS[path.suffix], name, path.name
            elif path.name.isidentifier() and path.is_dir():
                yield 4 * (path / _INIT).exists(), name, f"{name}/"


def folder_of(path: str) -> str:
    return "".join(path.rstrip("/").rpartition("/")[:2])
