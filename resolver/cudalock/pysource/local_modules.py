"""A project's own files: their statements, and which of them an import means."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cudalock.pysource.exports import Interface, read_namespace
from cudalock.pysource.modules import prefixes
from cudalock.pysource.scripts import Unreadable, as_main, read_statements
from cudalock.pysource.syntax import imported_module
from cudalock.pysource.uses import Scan, UseKind

MAX_FILES = 2000
_OWN = "<project>"
"""It stands for the project's folder at the start of a relative import's name."""
_INIT = "__init__.py"
_PATH_CHANGE = re.compile(r"sys\.path\.(?:append|insert)\(.*")
_QUOTED = re.compile(r"""['"]([^'"]*)['"]""")
_OF_PATHS = {
    *("sys", "path", "append", "insert", "os", "osp", "__file__", "getcwd", "join", "dirname"),
    *("abspath", "realpath", "pardir", "str", "Path", "resolve", "absolute", "parent", "parents"),
}
_MAKING_NAMES = {"globals", "locals", "vars", "exec", "modules", "__path__"}
_LISTING = {"glob", "listdir", "iter_modules"}
_RANKS = {".pyx": 1, ".py": 2, ".so": 3, ".pyd": 3}


class Found(NamedTuple):
    files: list[str]
    """The project's source files that the import runs, outermost first."""
    missing: str = ""
    """The dotted name of a module that it needs, and that the project's folder lacks."""
    compiled: str = ""
    """The path of an extension module that it loads, less the suffix."""
    taken: str = ""
    """The name that it takes from the last of the files."""
    folder: str | None = None
    """The one that has to be on the path, unless the import is relative."""


class LocalModules:
    """Parses a project's files once each, and finds its modules as Python would.

    Every path is from the project's folder, and a folder's ends with a slash or is empty.
    """

    def __init__(
        self, root: Path, paths: Iterable[str], vendored: Set[str], is_known: Callable[[str], bool]
    ) -> None:
        """`vendored` names the modules of other people's code that the project has copies of.

        `is_known` says whether a top-level module is that of a well-known package.
        """
        self._root, self._vendored, self._is_known = root, vendored, is_known
        self.trees: dict[str, ast.Module | None] = {}
        self.unparsed: list[str] = []
        """The files that this Python cannot parse whole."""
        self.unread: dict[str, None] = {}
        """A phrase for each part that was not read, in order."""
        self.scan, self._names = cache(self._scan), cache(self._read_names)
        self._put_on_path: set[str] = set()
        self._path_may_leave = False
        self._listings: dict[str, dict[str, str]] = {}
        self._folders_with: dict[str, set[str]] = {}
        for path in map(PurePosixPath, paths):
            for each in (path.with_suffix(""), *path.parents[:-1]):
                self._folders_with.setdefault(each.name, set()).add(folder_of(str(each)))

    def tree(self, path: str, *, is_whole: bool = False) -> ast.Module | None:
        """Returns a file's tree, or None. It is an outline unless the first call asks for all."""
        if path not in self.trees and len(self.trees) < MAX_FILES:
            try:
                found = read_statements(self._root / path, in_outline=not is_whole)
                self.trees[path], parts, is_parsed = found
            except Unreadable as error:
                self.trees[path], parts, is_parsed = None, [str(error)], False
            self.unparsed += [] if is_parsed else [path]
            self.unread |= dict.fromkeys(f"{path}: {part}" for part in parts)
        return self.trees.get(path)

    def imported_by(self, path: str) -> Iterator[str]:
        """Yields the project's other files that a file may import directly."""
        scan = self.scan(path, is_started=False)
        for use in scan.uses if scan else ():
            if use.kind is UseKind.IMPORT and (own := self.locate(use.name, path, folder_of(path))):
                yield from (each for each in own.files if each != path)

    def locate(
        self, name: str, path: str, home: str, is_path_changed: bool = False
    ) -> Found | None:
        """Returns what a dotted name in a file leads to, or None if it is another package's."""
        top = name.partition(".")[0]
        if top == _OWN:
            return self._follow_relative(f"{name}.".removeprefix(f"{_OWN}."), path)
        if not top:  # It reaches above the project's folder.
            return Found([])
        if is_path_changed and top in self._vendored:
            return Found([])
        others = self._elsewhere(top) if is_path_changed else ()
        return self.find(name, (*self.search_path(home), *others), path)

    def _follow_relative(self, name: str, path: str) -> Found:
        """`name` ends with a dot, and starts at the top, with folders that no import could name."""
        above = (each for each in PurePosixPath(path).parents[:-1] if not each.name.isidentifier())
        base = next((f"{each}/" for each in above), "")
        if not name.startswith(start := base.replace("/", ".")):
            return Found([])
        found = self._follow(name.removeprefix(start).rstrip("."), base)
        start = self.top_of(path).removeprefix(base).replace("/", ".")
        return found._replace(missing=found.missing.removeprefix(start))

    def note_path_changes(self, path: str) -> None:
        """Notes the words of a file's changes to `sys.path`, which may name a package's folder."""
        with suppress(OSError):
            text = (self._root / path).read_text("utf-8", "replace")
            for line in (lines := _PATH_CHANGE.findall(text)):
                self._put_on_path.update(re.findall(r"""(?<=['"/])[\w-]+(?=/?['"])""", line))
            if lines and all(self._stays_inside(line, text) for line in lines):
                return
        self._path_may_leave = True

    def may_lie_outside(self, top: str) -> bool:
        """Whether the noted changes to `sys.path` may lead to a module that the project lacks."""
        beside = (self._root.parent / f"{top}{end}" for end in ("", ".py"))
        return self._path_may_leave or any(map(os.path.exists, beside))

    def _stays_inside(self, line: str, text: str) -> bool:
        """Whether a change is made only of its file's place and the project's folders."""
        if variable := re.fullmatch(r"[^(]+\((?:\d+, *)?(\w+)\)\s*", line):
            line = " ".join(re.findall(rf"(?m)^\s*{variable[1]} *=(.*)", text))
        quoted = _QUOTED.findall(line)
        parts = {part for each in quoted for part in each.removesuffix("/").split("/")}
        words = set(re.findall(r"[A-Za-z_]\w*", _QUOTED.sub("", line)))
        is_placed = quoted or not words.isdisjoint(("__file__", "getcwd"))
        return bool(is_placed and words <= _OF_PATHS and parts <= {".", "..", *self._folders_with})

    def is_program(self, path: str) -> bool:
        """Whether a file has a `__main__` block, or parses a command line as it loads."""
        tree, scan = self.tree(path), self.scan(path, is_started=False)
        parses = scan and any(use.name == "argparse.ArgumentParser" for use in scan.uses)
        return bool(tree and (parses or as_main(tree).body != tree.body))

    def only_defines(self, path: str) -> bool:
        """Whether running a file would do no more than import, and bind names."""
        tree = self.tree(path)
        return bool(tree and all(map(_is_definition, tree.body)))

    def stars(self, path: str) -> list[str]:
        """Returns the modules from which a file's top level imports everything."""
        tree = self.tree(path)
        imports = (n for n in (tree.body if tree else ()) if isinstance(n, ast.ImportFrom))
        starred = (each for each in imports if each.names[0].name == "*")
        return [imported_module(each, f"/{path}", _module_at(path)) for each in starred]

    def first_relative(self, path: str) -> str:
        """Returns, as it is written, the first module that a file's top level names by dots."""
        tree = self.tree(path)
        imports = (n for n in (tree.body if tree else ()) if isinstance(n, ast.ImportFrom))
        names = ("." * n.level + (n.module or n.names[0].name) for n in imports if n.level)
        return next(names, "")

    def with_all(self, found: Found) -> list[str]:
        """Returns what a star import runs, with the modules that its package's `__all__` names."""
        last = found.files[-1] if found.files and not found.taken else ""
        if not (last.endswith(_INIT) and (package := self.tree(last))):
            return found.files
        listed = _in_all(package, self._listing(folder := folder_of(last)))
        more = (file for each in listed for file in self._follow(each, folder).files)
        return [*found.files, *more]

    def lacked(self, found: Found) -> str:
        """Returns the dotted name that an import takes, if its file is sure not to have it."""
        if not (found.files and found.taken.isidentifier()) or found.taken.startswith("__"):
            return ""
        path = found.files[-1]
        for is_whole in (False, True):  # An outline is at hand, and nearly always has the name.
            if (names := self._all_names(path, is_whole)) is None or found.taken in names:
                return ""
        module = path.removeprefix(self.top_of(path)).removesuffix(".py").removesuffix("/__init__")
        return f"{module.replace('/', '.')}.{found.taken}"

    def _all_names(self, path: str, is_whole: bool) -> set[str] | None:
        """Returns a module's names with those of its star imports, or None if there may be more."""
        names, paths = set[str](), [path]
        for each in paths:
            if not (own := self._names(each, is_whole)):
                return None
            names.update(own.names, self._listing(folder_of(each)) if each.endswith(_INIT) else ())
            for star in own.stars:
                found = self.locate(star, each, self.top_of(each))
                stem = star.rpartition(".")[2]
                ends = (f"/{stem}.py", f"/{stem}/{_INIT}")
                if not (found and found.files and f"/{found.files[-1]}".endswith(ends)):
                    return None
                paths += (file for file in found.files[-1:] if file not in paths)
        return names

    def _read_names(self, path: str, is_whole: bool) -> Interface | None:
        """Returns a module's own names, or None if it may make more as it runs."""
        if not (tree := self.tree(path, is_whole=True)) or path in self.unparsed:
            return None
        if is_whole:
            with suppress(Unreadable):
                tree = read_statements(self._root / path).tree
        words = (getattr(node, "id", "") or getattr(node, "attr", "") for node in ast.walk(tree))
        found = read_namespace(tree, f"/{path}", _module_at(path))
        return None if found.opaque or not _MAKING_NAMES.isdisjoint(words) else found

    def is_package(self, folder: str) -> bool:
        return self._listing(folder).get("__init__") == _INIT

    def has_module(self, folder: str, name: str) -> bool:
        """Whether a folder has a file or a package of that name, and not just a bare folder."""
        entry = self._listing(folder).get(name, "")
        return bool(entry) and (not entry.endswith("/") or self.is_package(folder + entry))

    def top_of(self, path: str) -> str:
        """Returns the folder that holds a file's outermost package, or else the file itself."""
        folder = folder_of(path)
        while folder and self.is_package(folder):
            folder = folder_of(folder)
        return folder

    def search_path(self, folder: str) -> tuple[str, ...]:
        """Returns the folders that a script may import from: its own, those above it, and `src`."""
        above = (f"{each}/" for each in PurePosixPath(folder).parents[:-1])
        return tuple(dict.fromkeys([folder, *above, "", "src/"]))

    def has_namesake(self, name: str) -> bool:
        """Whether a dotted name would lead into the project, with the right folder on the path."""
        return name.partition(".")[0] in self._vendored or bool(self.homes_of(name))

    def homes_of(self, name: str) -> list[str]:
        """Returns the folders from which a dotted name would lead into the project."""
        folders = sorted(self._folders_with.get(name.partition(".")[0], ()))
        return [folder for folder in folders if self.find(name, [folder], "")]

    def lacked_by_bare_folder(self, name: str, home: str) -> str:
        """Returns the module that an unfound name asks of a folder with no `__init__.py`."""
        top, _, rest = name.partition(".")
        folders = (f"{f}{top}/" for f in self.search_path(home) if top in self._listing(f))
        child = rest.partition(".")[0]
        is_bare = child.isidentifier() and any(self._is_namespace(top, f) for f in folders)
        return f"{top}.{child}" if is_bare else ""

    def needs_path(self, found: Found, home: str) -> bool:
        """Whether a script in `home` finds that only by a path that was its author's own."""
        if found.folder is None or found.folder == home:
            return False
        is_named = PurePosixPath(found.folder).name in self._put_on_path
        return found.folder in self.search_path(home) or (is_named and self._path_may_leave)

    def find(self, name: str, folders: Sequence[str], importer: str) -> Found | None:
        """Returns what a dotted name leads to, or None unless it starts in one of the folders."""
        top, _, rest = name.partition(".")
        for folder in folders:
            entry = self._listing(folder).get(top, "")
            path = folder + entry
            # An installed package wins over a bare folder, such as the logs in `wandb`.
            is_bare = bool(entry) and not self.has_module(folder, top)
            is_shadow = is_bare and rest.partition(".")[0] not in self._listing(path)
            is_shadow = is_shadow and bool(rest or not self._is_namespace(top, path))
            if entry and not is_shadow and path != importer:
                return self._follow(name, folder)._replace(folder=folder)
        return None

    def _is_namespace(self, top: str, folder: str) -> bool:
        """Whether a bare folder has modules of the project's, and no well-known package's name."""
        entries = self._listing(folder).values()
        has_code = "setup.py" not in entries and any(each.endswith(".py") for each in entries)
        return has_code and not self._is_known(top)

    def _scan(self, path: str, *, is_started: bool) -> Scan | None:
        if not (tree := self.tree(path)):
            return None
        tree = as_main(tree) if is_started else tree
        return Scan(tree, f"/{path}", _module_at(path))

    def _elsewhere(self, name: str) -> list[str]:
        """Returns the folders that would give a top-level name, if they were on the path."""
        folders = self._folders_with.get(name, ())
        named = (f for f in folders if PurePosixPath(f).name in self._put_on_path)
        return sorted({*named, *(f for f in folders if not self.is_package(f))})

    def _follow(self, name: str, folder: str) -> Found:
        """Returns what a name leads to from one folder. Its last part may be an attribute."""
        files: list[str] = []
        for module in prefixes(name):
            entry = self._listing(folder).get(module.rpartition(".")[2], "")
            if not entry.endswith("/"):
                if entry.endswith((".so", ".pyd", ".pyx")):
                    stem = folder + entry.partition(".")[0]
                    return Found(files, module * entry.endswith(".pyx"), compiled=stem)
                if entry.endswith(".py"):
                    taken = name[len(module) + 1 :].partition(".")[0]
                    return Found([*files, folder + entry], taken=taken)
                if module != name:
                    return Found(files, module)
                return Found(files, taken=name.rpartition(".")[2] * self.is_package(folder))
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
        """Yields a folder's modules with ranks: a package beats a file, and that a bare folder."""
        for path in folder.glob("*"):
            name = path.name.partition(".")[0]
            if path.suffix in _RANKS:
                yield _RANKS[path.suffix], name, path.name
            elif path.name.isidentifier() and path.is_dir():
                yield 4 * (path / _INIT).exists(), name, f"{name}/"


def _in_all(package: ast.Module, children: Mapping[str, str]) -> list[str]:
    """Returns the strings in a package's `__all__`, or its files if it lists those as it runs."""
    is_listing = any(getattr(node, "attr", "") in _LISTING for node in ast.walk(package))
    for node in package.body:
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                return [str(each.value) for each in items if isinstance(each, ast.Constant)]
            case ast.Assign([ast.Name("__all__")]) if is_listing:
                return [name for name, entry in children.items() if entry.endswith(".py")]
    return []


def _module_at(path: str) -> str:
    return ".".join((_OWN, *PurePosixPath(path).with_suffix("").parts)).removesuffix(".__init__")


def _is_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr | ast.Assign | ast.AnnAssign):
        return not any(isinstance(each, ast.Call) for each in ast.walk(node))
    return isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)


def folder_of(path: str) -> str:
    return "".join(path.rstrip("/").rpartition("/")[:2])
