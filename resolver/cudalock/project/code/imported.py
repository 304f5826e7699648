"""What a project's own code imports of other packages, and how much each import matters."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cudalock.model.listing import counted
from cudalock.project.code.entry_points import declared_words, is_for_another_tool
from cudalock.project.code.files import find_files, ignored_by_git, is_auxiliary, stamps
from cudalock.pysource.local_modules import Found, Modules, folder_of
from cudalock.pysource.modules import prefixes
from cudalock.pysource.scripts import Unreadable, as_main, read_statements
from cudalock.pysource.uses import Doubt, Kind, Scan, Use

MAX_FILES = 2000
_OWN = "<project>"
"""Stands for the project's folder at the start of a relative import's name."""
_PATH_CHANGES = ("sys.path", "site.addsitedir")


class Role(IntEnum):
    """What a file is to its project. A file has the role of the foremost one that imports it."""

    ENTRY = 1
    """An outermost script, or a package that the project installs. Any failed import counts."""
    SCRIPT = 2
    """A script further down. It may need tools that the project leaves to its developers."""
    MODULE = 3
    """Code that neither of those is sure to import. It is repaired, and otherwise only warns."""
    ASIDE = 4
    """A test, a document, an example or an archive. It warns, and moves nothing."""


class Import(NamedTuple):
    name: str
    file: str
    role: Role


@dataclass(frozen=True)
class ProjectCode:
    uses: dict[Use, str] = field(default_factory=dict)
    """What steers the choice of releases, each with the foremost file to have it."""
    patched: frozenset[str] = frozenset()
    """The dotted names in other packages that it sets itself."""
    imports: tuple[Import, ...] = ()
    """Its imports of other packages that always run, foremost first."""
    entries: tuple[str, ...] = ()
    """The Python files whose role is `ENTRY`."""
    missing: tuple[Import, ...] = ()
    """The modules of its own that those import, and that its folder lacks."""
    compiled: tuple[str, ...] = ()
    """The extension modules of its own that those import, as paths with no suffix."""
    unread: tuple[str, ...] = ()
    """A phrase for each part that was not read."""
    unparsed: tuple[str, ...] = ()
    """The files that this Python cannot parse whole, for their errors or their newer syntax."""
    main: tuple[str, ...] = ()
    """The files that were read and whose role is not `ASIDE`, foremost first."""


def read_project(
    root: Path, programs: Iterable[str] = (), *, is_library: bool = False
) -> ProjectCode:
    """Reads a project without running any of it.

    `programs` has the modules of the commands that it installs. Of a library, which another
    project requires, only what its packages are sure to import is read.
    """
    return _read(root.absolute(), tuple(programs), is_library, tuple(stamps(root)))


@lru_cache(maxsize=8)  # Each attempt of a search and each trial of a repair asks again.
def _read(root: Path, programs: tuple[str, ...], is_library: bool, _: object) -> ProjectCode:
    return _Reading(root).run(programs, is_library=is_library)


class _Reading:
    def __init__(self, root: Path) -> None:
        self._root, self._found = root, find_files(root)
        ignored = ignored_by_git(root, [".", *self._found.paths])
        if "." in ignored:  # It lies in another repository, such as a home folder's.
            ignored = set()
        self._declared = declared_words(root)
        self._paths = [p for p in self._found.paths if p not in ignored and p != "setup.py"]
        self._modules = Modules(root, self._found.paths)
        self._trees: dict[str, ast.Module | None] = {}
        self._scan = cache(self._new_scan)
        self._unread = dict.fromkeys(self._found.unsearched)
        self._roles: dict[str, Role] = {}
        self._uses: dict[Use, str] = {}
        self._imports: dict[str, Import] = {}
        self._missing: dict[str, Import] = {}
        self._compiled: set[str] = set()
        self._unparsed: list[str] = []
        self._patched: set[str] = set()

    def run(self, programs: Iterable[str], *, is_library: bool) -> ProjectCode:
        main = self._main_code()
        packages = self._packages(main)
        for path in packages:
            self._visit(path, Role.ENTRY)
        if not is_library:
            self._visit_scripts(main, is_packaged=bool(packages))
            for module in programs:
                found = self._modules.find(module, self._modules.search_path(""), "")
                for path in found.files if found else ():
                    self._visit(path, Role.SCRIPT)
            for role, paths in (Role.MODULE, main), (Role.ASIDE, self._paths):
                for path in paths:
                    self._visit(path, role)
        if left := self._roles.keys() - self._trees.keys():
            self._unread[f"{counted(len(left), 'file')} after the first {MAX_FILES:,}"] = None
        imports = (i for i in self._imports.values() if self._patched.isdisjoint(prefixes(i.name)))
        entries = (path for path, role in self._roles.items() if role is Role.ENTRY)
        return ProjectCode(
            dict(sorted(self._uses.items())),
            frozenset(self._patched),
            tuple(sorted(imports, key=_role)),
            tuple(path for path in entries if path.endswith(".py")),
            tuple(self._missing.values()),
            tuple(sorted(self._compiled)),
            tuple(self._unread),
            tuple(self._unparsed),
            tuple(p for p, role in self._roles.items() if role < Role.ASIDE and self._trees.get(p)),
        )

    def _main_code(self) -> list[str]:
        """Where a project is all notebooks or all examples, those are its main code."""
        scripts = [path for path in self._paths if path.endswith(".py")]
        kinds = ([p for p in each if not is_auxiliary(p)] for each in (scripts, self._paths))
        return next(filter(None, kinds), [p for p in self._paths if not re.search("test|doc", p)])

    def _visit_scripts(self, main: list[str], *, is_packaged: bool) -> None:
        """A script is a file outside any package. Further down, it is one that no other imports."""
        loose = [p for p in main if "/" not in p or not self._modules.is_package(folder_of(p))]
        depth = 0 if is_packaged else min((path.count("/") for path in loose), default=0)
        # A notebook may install what it needs as it goes.
        outermost = [path for path in loose if path.count("/") == depth and path.endswith(".py")]
        programs = [path for path in outermost if not is_for_another_tool(self._root / path)]
        for path in programs:
            self._tree(path, is_whole=True)
        # A file of Python 2 that nothing imports is left over, where the others parse.
        sound = [path for path in programs if path not in self._unparsed]
        for path in sound or programs:
            self._visit(path, Role.ENTRY, is_started=True)
        left = (path for path in programs if path not in self._roles)
        self._unread |= dict.fromkeys(f"{path}: it does not parse" for path in left)
        imported = {each for path in loose for each in self._imported_by(path)}
        for path in loose:
            if path not in imported and path not in self._roles:
                self._visit(path, Role.SCRIPT, is_started=True)

    def _packages(self, paths: list[str]) -> list[str]:
        """Returns the `__init__.py` of each outermost package, if the project installs any."""
        is_installed = (self._root / "setup.py").is_file()
        with suppress(OSError):
            is_installed |= b"build-system" in (self._root / "pyproject.toml").read_bytes()
        pattern = re.compile(r"(src/)?(?!(src|tools|scripts|ci|dev|devtools)/)\w+/__init__\.py")
        return list(filter(pattern.fullmatch, paths)) if is_installed else []

    def _visit(self, start: str, role: Role, *, is_started: bool = False) -> None:
        """Gives the role to a file that has none, and to all such that it is sure to import."""
        home = folder_of(start) if is_started else self._modules.top_of(start)
        pending, is_path_changed = [start], False
        for path in pending:
            if path in self._roles and not (is_started and path == start):
                continue
            self._roles.setdefault(path, role)
            if not (scan := self._scan(path, is_started=is_started and path == start)):
                continue
            self._patched.update(() if role is Role.ASIDE else scan.patched())
            # Many a script starts with `import _init_paths`.
            helpers = self._imported_by(path) if is_started and path == start else ()
            scans = (scan, *(self._scan(each, is_started=False) for each in helpers))
            is_path_changed = is_path_changed or any(map(_changes_path, filter(None, scans)))
            found = {use: self._own(use.name, path, home, is_path_changed) for use in scan.uses}
            tops = {use.top for use, own in found.items() if own}
            for use, own in found.items():
                is_sure = use.kind is Kind.IMPORT and not (use.when or use.doubt)
                if use.top not in tops:  # A changed path or an extra may have what the lock lacks.
                    is_extra = is_started and use.top.lower() in self._declared
                    weaker = max(role, Role.SCRIPT) if is_path_changed or is_extra else role
                    self._add(use, path, weaker, is_sure=is_sure)
                elif own and is_sure:
                    pending += own.files
                    if own.compiled and role is Role.ENTRY:
                        self._compiled.add(own.compiled)
                    if own.missing and role is Role.ENTRY:
                        self._missing.setdefault(own.missing, Import(own.missing, path, role))

    def _own(self, name: str, path: str, home: str, is_path_changed: bool = False) -> Found | None:
        """None for a name of another package."""
        modules, top = self._modules, name.partition(".")[0]
        if top == _OWN:
            inside = name.removeprefix(_OWN).lstrip(".")
            found = modules.follow(inside, "")
            start = modules.top_of(path).replace("/", ".")
            return found._replace(missing=found.missing.removeprefix(start))
        if not top:  # It reaches above the project's folder.
            return Found([])
        if is_path_changed and top in self._found.vendored:
            return Found([])
        others = modules.elsewhere(top) if is_path_changed else ()
        return modules.find(name, (*modules.search_path(home), *others), path)

    def _add(self, use: Use, path: str, role: Role, *, is_sure: bool) -> None:
        may_be_own = self._modules.has_namesake(use.top) or use.top in self._found.vendored
        if is_sure and use.top != "__future__":  # PYTHONPATH may lead to a namesake.
            own = Import(use.name, path, max(role, Role.SCRIPT) if may_be_own else role)
            self._imports[use.name] = min(self._imports.get(use.name, own), own, key=_role)
        if role is Role.ASIDE or use in self._uses:
            return
        doubt = Doubt.LAZY if role is Role.MODULE else Doubt.LIKELY if may_be_own else Doubt.NONE
        self._uses.setdefault(use._replace(doubt=use.doubt | doubt), path)

    def _imported_by(self, path: str) -> Iterator[str]:
        scan = self._scan(path, is_started=False)
        for use in scan.uses if scan else ():
            if use.kind is Kind.IMPORT and (own := self._own(use.name, path, folder_of(path))):
                yield from (each for each in own.files if each != path)

    def _new_scan(self, path: str, *, is_started: bool) -> Scan | None:
        if not (tree := self._tree(path)):
            return None
        module = ".".join((_OWN, *PurePosixPath(path).with_suffix("").parts))
        tree = as_main(tree) if is_started else tree
        return Scan(tree, f"/{path}", module.removesuffix(".__init__"))

    def _tree(self, path: str, *, is_whole: bool = False) -> ast.Module | None:
        if path not in self._trees and len(self._trees) < MAX_FILES:
            try:  # An entry must compile, so a new error anywhere in it has to be noticed.
                in_outline = not is_whole and self._roles.get(path) is not Role.ENTRY
                found = read_statements(self._root / path, in_outline=in_outline)
                self._trees[path], parts, is_whole = found
            except Unreadable as error:
                self._trees[path], parts, is_whole = None, [str(error)], False
            self._unparsed += [] if is_whole else [path]
            self._unread |= dict.fromkeys(f"{path}: {part}" for part in parts)
        return self._trees.get(path)


def _changes_path(scan: Scan) -> bool:
    names = (*scan.patched(), *(use.name for use in scan.uses))
    return any(name.startswith(_PATH_CHANGES) for name in names)


def _role(each: Import) -> Role:
    return each.role
