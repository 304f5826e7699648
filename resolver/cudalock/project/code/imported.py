"""What a project's own code imports of other packages, and how much each import matters."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cudalock.facts.distributions import distribution_of
from cudalock.facts.frameworks import rows
from cudalock.model.listing import counted
from cudalock.project.code.files import (
    declared_words,
    find_files,
    ignored_by_git,
    is_auxiliary,
    is_for_another_tool,
    is_setup_script,
    stamps,
    started_by_readme,
    unnamed,
)
from cudalock.project.code.nested import modules_of
from cudalock.pysource.language import oldest_minor
from cudalock.pysource.local_modules import MAX_FILES, Found, LocalModules, folder_of
from cudalock.pysource.modules import prefixes
from cudalock.pysource.uses import Doubt, NameUse, Scan, UseKind
from cudalock.pysource.walk import Walk

_PATH_CHANGES = ("sys.path", "site.addsitedir")


class FileRole(IntEnum):
    """What a file is to its project. A file has the role of the foremost one that imports it."""

    ENTRY = 1
    """An outermost script, one that the README runs, or a package that the project installs.

    Any failed import counts.
    """
    SCRIPT = 2
    """A script further down. It may need tools that the project leaves to its developers."""
    MODULE = 3
    """Code that neither of those is sure to import. It is repaired, and otherwise only warns."""
    ASIDE = 4
    """A test, a document, an example or an archive. It warns, and moves nothing."""


class Import(NamedTuple):
    name: str
    file: str
    role: FileRole
    unless: tuple[str, ...] = ()
    """It is made only if one of these imports has failed."""


class FromAbove(NamedTuple):
    """A program's import of the project's own code, which Python would not find by itself."""

    folder: str
    name: str
    file: str
    is_packaged: bool
    """Whether installing the project would provide it."""


@dataclass(frozen=True)
class ProjectCode:
    uses: dict[NameUse, str] = field(default_factory=dict)
    """The uses that steer the choice of releases, each with the foremost file to have it."""
    patched: frozenset[str] = frozenset()
    """The dotted names in other packages that it sets itself."""
    imports: tuple[Import, ...] = ()
    """Its imports of other packages that always run, foremost first."""
    entries: tuple[str, ...] = ()
    """The Python files whose role is `ENTRY`."""
    missing: tuple[Import, ...] = ()
    """The modules and names of its own that the entries import, and that its folder lacks."""
    compiled: tuple[str, ...] = ()
    """The extension modules of its own that the entries import, as paths with no suffix.

    One of which it has only Cython's source is `missing` too.
    """
    unread: tuple[str, ...] = ()
    """A phrase for each part that was not read."""
    unparsed: tuple[str, ...] = ()
    """The files that this Python cannot parse whole, for their errors or their newer syntax."""
    copies: dict[str, str] = field(default_factory=dict)
    """The top-level modules of other projects in it, each with the folder of its `setup.py`.

    They may be patched, so no release can stand in for one.
    """
    main: tuple[str, ...] = ()
    """The files that were read and whose role is not `ASIDE`, foremost first."""
    from_above: tuple[FromAbove, ...] = ()
    oldest_minor: int = 0
    """That of the oldest Python which the entries' syntax and annotations allow, if it shows."""
    bare: frozenset[str] = frozenset()
    """Its top folders that entries import from and that any package of that name would hide."""
    untold: frozenset[str] = frozenset()
    """The imports that nothing which the README runs makes, if that runs anything."""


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
    return _ProjectWalk(root).read(programs, is_library=is_library)


@dataclass
class _Start:
    """The file that a walk through the project has started from."""

    role: FileRole
    home: str
    """The folder that Python would have first on its path."""
    script: str = ""
    """The file's path, if it is run as a script and not imported."""
    is_stray: bool = False
    """Whether nothing would run it. It then gets well-known packages, and may lack any other."""
    is_path_changed: bool = False
    """Whether something that has been loaded since adds to `sys.path`."""


class _ProjectWalk(Walk):
    """A walk from each of a project's files in turn, the foremost first. Its modules are paths."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._files = found = find_files(root)
        ignored = ignored_by_git(root, [".", *found.paths])
        if "." in ignored:  # It lies in another repository, such as a home folder's.
            ignored = set()
        self._declared = declared_words(root)
        self._required = declared_words(root, with_plain=True)
        self._frameworks = {row["module"] for row in rows("imported")}
        self._paths = [p for p in found.paths if p not in ignored and p != "setup.py"]
        setups = (p for p in (*found.vendored_setups, *self._paths) if p.endswith("/setup.py"))
        self._nested = tuple(folder_of(p) for p in setups if is_setup_script(root / p))
        self._copies = dict(modules_of(root, self._nested))
        self._code = LocalModules(root, found.paths, found.vendored, self._is_known)
        self._code.unread |= dict.fromkeys(found.unsearched)
        self._start = _Start(FileRole.ENTRY, "")
        self._imported_files: dict[tuple[NameUse, str], list[str]] = {}
        self._roles: dict[str, FileRole] = {}
        self._uses: dict[NameUse, str] = {}
        self._imports: dict[str, Import] = {}
        self._missing: dict[str, Import] = {}
        self._compiled: set[str] = set()
        self._told: set[str] = set()
        self._importers = {module: set[str]() for module in self._frameworks}
        self._from_above: dict[tuple[str, str], str] = {}
        self._fragile: set[tuple[str, str]] = set()
        """Each folder and name that entries import, where a module on our path would win.

        It is a bare folder, or is on a path that the script extends by itself.
        """

    def read(self, programs: Iterable[str], *, is_library: bool) -> ProjectCode:
        code, main = self._code, self._main_code()
        packages = self._packages(main)
        for path in packages:
            self._visit(path, FileRole.ENTRY)
        if not is_library:
            self._visit_scripts(main, is_packaged=bool(packages))
            for module in programs:
                found = code.find(module, code.search_path(""), "")
                for path in found.files if found else ():
                    self._visit(path, FileRole.SCRIPT)
            for role, paths in (FileRole.MODULE, main), (FileRole.ASIDE, self._paths):
                for path in paths:
                    self._visit(path, role)
        self._promote_frameworks(main)
        if left := self._roles.keys() - code.trees.keys():
            code.unread[f"{counted(len(left), 'file')} after the first {MAX_FILES:,}"] = None
        imports = (i for i in self._imports.values() if self.patched.isdisjoint(prefixes(i.name)))
        set_names = {name.rpartition(".")[2] for name in self.patched}
        if "pyximport" in self._imports:  # It compiles Cython's sources as they are imported.
            set_names.update(Path(stem).name for stem in self._compiled)
        entries = [path for path, role in self._roles.items() if role is FileRole.ENTRY]
        return ProjectCode(
            dict(sorted(self._uses.items())),
            frozenset(self.patched),
            tuple(sorted(imports, key=_role)),
            tuple(path for path in entries if path.endswith(".py")),
            tuple(m for m in self._missing.values() if m.name.rpartition(".")[2] not in set_names),
            tuple(sorted(self._compiled)),
            tuple(code.unread),
            tuple(code.unparsed),
            self._copies,
            tuple(
                p for p, role in self._roles.items() if role < FileRole.ASIDE and code.trees.get(p)
            ),
            tuple(
                FromAbove(folder, name, path, f"{folder}{name}/__init__.py" in packages)
                for (folder, name), path in self._from_above.items()
                if not any(f != folder and code.has_module(folder, top) for f, top in self._fragile)
            ),
            max(map(oldest_minor, filter(None, map(code.trees.get, entries))), default=0),
            frozenset(top for f, top in self._fragile if not (f or code.has_module(f, top))),
            frozenset({*self._imports, *self._missing} - self._told if self._told else ()),
        )

    def _promote_frameworks(self, main: list[str]) -> None:
        """One that most of the code imports is needed, even if no entry is seen to import it."""
        files = {path for path in main if (tree := self._code.trees.get(path)) and tree.body}
        for name, importers in self._importers.items():
            if name in self._imports and len(files & importers) > max(len(files) / 2, 2):
                self._imports[name] = self._imports[name]._replace(role=FileRole.ENTRY)

    def _is_known(self, top: str) -> bool:
        return top in self._frameworks or bool(distribution_of(top))

    def _main_code(self) -> list[str]:
        """Returns its own scripts, or else those of projects in it, the notebooks or examples."""
        scripts = [path for path in self._paths if path.endswith(".py")]
        own = [path for path in scripts if not path.startswith(self._nested)]
        kinds = ([p for p in each if not is_auxiliary(p)] for each in (own, scripts, self._paths))
        return next(filter(None, kinds), [p for p in self._paths if not re.search("test|doc", p)])

    def _visit_scripts(self, main: list[str], *, is_packaged: bool) -> None:
        """Visits the files outside any package: the outermost, and others that none imports."""
        loose = [p for p in main if "/" not in p or not self._code.is_package(folder_of(p))]
        if not (is_packaged or any(path.endswith(".py") for path in loose)):
            # Many a folder of scripts has an `__init__.py` for no reason.
            loose += (p for p in main if p.endswith(".py") and self._code.is_program(p))
        depth = 0 if is_packaged else min((path.count("/") for path in loose), default=0)
        # A notebook may install what it needs as it goes.
        outermost = [path for path in loose if path.count("/") == depth and path.endswith(".py")]
        started = started_by_readme(self._root, self._paths, self._files.others)
        # A model's evaluation is often named as a test is.
        named = [p for p in self._paths if p in started]
        run = [p for p in named if not is_auxiliary(folder_of(p))]
        if depth and run:  # Elsewhere, the outermost may well be a baseline's, or a tool's.
            homes = set(map(folder_of, run))  # A name that several files have may mean each.
            outermost = [p for p in outermost if folder_of(p) in homes or Path(p).name in started]
        outermost += (p for p in run if p not in outermost)
        programs = [path for path in outermost if not is_for_another_tool(self._root / path)]
        for path in programs:
            self._code.tree(path, is_whole=True)
        # A file of Python 2 that nothing imports or tells of is left over, where the others parse.
        unparsed = self._code.unparsed
        meant = {Path(each).name for each in started}
        sound = [path for path in programs if path not in unparsed or Path(path).name in meant]
        strays = self._strays(sound, meant)
        scripts = sorted(sound or programs, key=strays.__contains__)
        told = [path for path in scripts if Path(path).name in meant]
        modules = [p for p in main if p.removesuffix(".py").replace("/", ".") in started]
        for path in told:
            self._visit(path, FileRole.ENTRY, is_started=True)
        for path in modules:
            if path not in self._roles and path not in scripts:
                self._visit(path, FileRole.ENTRY)
        if told or modules:
            self._told = {*self._imports, *self._missing, *told, *modules}
        for path in (each for each in scripts if each not in told):
            self._visit(path, FileRole.ENTRY, is_started=True, is_stray=path in strays)
        left = (path for path in programs if path not in self._roles)
        self._code.unread |= dict.fromkeys(f"{path}: it does not parse" for path in left)
        imported = {each for path in loose for each in self._code.imported_by(path)}
        for path in loose:
            if path not in imported and path not in self._roles:
                self._visit(path, FileRole.SCRIPT, is_started=True)
        # A library's examples need more than it does, and a paper's demonstration is its use.
        for path in () if is_packaged else named:
            if path not in self._roles and path.endswith(".py"):
                self._visit(path, FileRole.MODULE, is_started=True)

    def _strays(self, outermost: list[str], meant: set[str]) -> set[str]:
        """Returns the files beside a program that only define things, and that nothing names."""
        code = self._code
        idle = [p for p in outermost if Path(p).name not in meant and code.only_defines(p)]
        if not (idle and any(map(code.is_program, outermost))):
            return set()
        return unnamed(self._root, self._files, idle)

    def _packages(self, paths: list[str]) -> list[str]:
        """Returns the `__init__.py` of each outermost package, if the project installs any."""
        is_installed = (self._root / "setup.py").is_file()
        with suppress(OSError):
            is_installed |= b"build-system" in (self._root / "pyproject.toml").read_bytes()
        pattern = re.compile(r"(src/)?(?!(src|tools|scripts|ci|dev|devtools)/)\w+/__init__\.py")
        return list(filter(pattern.fullmatch, paths)) if is_installed else []

    def _visit(
        self, path: str, role: FileRole, *, is_started: bool = False, is_stray: bool = False
    ) -> None:
        """Gives the role to a file that has none, and to all such that it is sure to import."""
        home = folder_of(path) if is_started else self._code.top_of(path)
        self._start = _Start(role, home, path if is_started else "", is_stray)
        if is_started:  # Its `__main__` block has not been read, even if another file imports it.
            self.loaded.discard(path)
        self.enter(path)
        self.run()
        if role < FileRole.ASIDE and (is_started or self._code.is_program(path)):
            self._note_from_above(path)

    def _note_from_above(self, program: str) -> None:
        """Its authors had that folder on the path, by an editor or a line for their machine."""
        code, own = self._code, folder_of(program)
        for path in (program, *(p for p in code.imported_by(program) if folder_of(p) == own)):
            scan = code.scan(path, is_started=path == program)
            for use in scan.uses if scan else ():
                if use.kind is UseKind.IMPORT and use.top not in sys.stdlib_module_names:
                    found = ((f, code.find(use.name, [f], path)) for f in code.search_path(own))
                    # A bare folder alone is no sign, since it may be named after a package.
                    having = (f for f, it in found if it and (it.files or it.compiled or f == own))
                    if (folder := next(having, own)) != own:
                        self._from_above.setdefault((folder, use.top), program)

    def _follow(self, use: NameUse, file: str) -> Sequence[str]:
        return self._imported_files[use, file]

    def _load(self, module: str) -> bool:
        code, start, path = self._code, self._start, module
        role, is_started = start.role, path == start.script
        # An entry must compile, so a new error anywhere in it has to be noticed.
        code.tree(path, is_whole=self._roles.setdefault(path, role) is FileRole.ENTRY)
        if not (scan := code.scan(path, is_started=is_started)):
            return True
        self.patched.update(() if role is FileRole.ASIDE else scan.patched())
        # Many a script starts with `import _init_paths`.
        helpers = code.imported_by(path) if is_started else ()
        scans = {path: scan} | {each: code.scan(each, is_started=False) for each in helpers}
        for each, own_scan in scans.items():
            if own_scan and _changes_path(own_scan):
                start.is_path_changed = True
                code.note_path_changes(each)
        twins = (name for name, top in scan.twins.items() if not self._may_be_a_packages(top))
        uses = (*scan.uses, *(NameUse(UseKind.IMPORT, name) for name in twins))
        found = {use: self._located(use, path) for use in uses}
        tops, stars = {use.top for use, own in found.items() if own}, code.stars(path)
        alike = {use.top for use in found if use.top not in tops and code.has_namesake(use.name)}
        for use, own in found.items():
            is_sure = use.kind is UseKind.IMPORT and not (use.when or use.doubt)
            if use.top not in tops:  # A changed path or an extra may have what the lock lacks.
                is_extra = start.script and use.top.lower() in self._declared
                is_on_path = start.is_path_changed and not self._is_known(use.top)
                is_on_path = is_on_path and code.may_lie_outside(use.top)
                is_spare = start.is_stray and not self._is_known(use.top)
                weaker = max(role, FileRole.SCRIPT) if is_on_path or is_extra or is_spare else role
                may_be_own = use.top in alike and use.top not in self._copies
                self._note(use, path, weaker, is_sure=is_sure, may_be_own=may_be_own)
                if name := _of_the_library(use, has_stars=bool(stars)):
                    read = NameUse(UseKind.IMPORT, name)
                    self._note(read, path, weaker, is_sure=True, may_be_own=may_be_own)
                if is_sure and use.name in stars and use.top not in sys.stdlib_module_names:
                    # A lazy package loads all its parts only then.
                    star = self._imports[use.name]._replace(name=f"{use.name}.*")
                    self._imports[star.name] = star
            elif own and is_sure:
                self._imported_files[use, path] = (
                    code.with_all(own) if use.name in stars else own.files
                )
                self.add([use], path)
                if own.compiled and role is FileRole.ENTRY:
                    self._compiled.add(own.compiled)
                is_run = role is FileRole.ENTRY and not start.is_stray
                if own.missing and is_run:
                    self._missing.setdefault(own.missing, Import(own.missing, path, role))
                if is_run and self._is_the_one(use, own):
                    self._note_lacks(own, path)
        for name, tried in scan.fallbacks.items():
            if all(self._is_foreign(each, path) for each in (name, *tried)):
                self._imports.setdefault(name, Import(name, path, role, tried))
        return True

    def _note_lacks(self, found: Found, importer: str) -> None:
        """Notes a name that an import's file lacks, and a package that a relative import does."""
        code, start = self._code, self._start
        lacks = [(code.lacked(found), importer)]
        is_beside = found.files and found.folder == start.home
        if start.script and is_beside:  # Only a script finds its neighbours so, as top-level ones.
            programs = [importer] * (importer == start.script and code.is_program(importer))
            loose = (p for p in (*programs, found.files[-1]) if folder_of(p) == start.home)
            lacks += ((code.first_relative(path), path) for path in loose)
        for name, path in (each for each in lacks if each[0]):
            self._missing.setdefault(name, Import(name, path, start.role))

    def _is_the_one(self, use: NameUse, found: Found) -> bool:
        """Whether no other module of that name, a package's or the project's, may come first."""
        start = self._start
        if found.files and found.files[-1].startswith(start.home) and not start.is_path_changed:
            return True
        return not (self._may_be_a_packages(use.top) or self._code.homes_of(use.top)[1:])

    def _is_foreign(self, name: str, path: str) -> bool:
        """Whether a dotted name can only be an installed package's."""
        if name.partition(".")[0] in sys.stdlib_module_names or self._code.has_namesake(name):
            return False
        return not self._code.locate(name, path, self._start.home)

    def _located(self, use: NameUse, path: str) -> Found | None:
        """Notes the folder that a program lacks on its path, if that is where the module is."""
        code, start = self._code, self._start
        found = code.locate(use.name, path, start.home, start.is_path_changed)
        if use.top in sys.stdlib_module_names:
            return found
        if not start.script or start.role is FileRole.ASIDE:  # It may be a script in a package.
            is_settled = found or self._may_be_a_packages(use.top)
            return found if is_settled else code.find(use.name, [folder_of(path)], path)
        if found and found.folder is not None and start.role is FileRole.ENTRY:
            is_added = found.folder != start.home and not code.needs_path(found, start.home)
            if is_added or not code.has_module(found.folder, use.top):
                self._fragile.add((found.folder, use.top))
        if found and not code.needs_path(found, start.home):
            return found
        if not (found or self._may_be_a_packages(use.top)):
            if lacking := code.lacked_by_bare_folder(use.name, start.home):
                return None if start.is_path_changed else Found([], missing=lacking)
            homes = [each for each in code.homes_of(use.name) if not is_auxiliary(each)]
            homes = [folder for folder, _ in self._from_above if folder in homes][:1] or homes
            found = None if homes[1:] else code.find(use.name, homes, path)
        is_sure = use.kind is UseKind.IMPORT and not (use.when or use.doubt)
        if found and found.folder is not None and is_sure and (found.files or found.compiled):
            self._from_above.setdefault((found.folder, use.top), path)
        return found

    def _may_be_a_packages(self, top: str) -> bool:
        if top in self._copies:  # Its folder may be on the path for another module's sake.
            return all(folder != f"{self._copies[top]}/" for folder, _ in self._from_above)
        return self._is_known(top) or top.lower() in self._required

    def _note(
        self, use: NameUse, path: str, role: FileRole, *, is_sure: bool, may_be_own: bool
    ) -> None:
        if is_sure and use.top in self._importers:
            self._importers[use.top].add(path)
        if is_sure and use.top != "__future__":  # PYTHONPATH may lead to a namesake.
            own = Import(use.name, path, max(role, FileRole.SCRIPT) if may_be_own else role)
            self._imports[use.name] = min(self._imports.get(use.name, own), own, key=_role)
        if role is FileRole.ASIDE or use in self._uses:
            return
        doubt = (
            Doubt.LAZY if role is FileRole.MODULE else Doubt.LIKELY if may_be_own else Doubt.NONE
        )
        self._uses.setdefault(use._replace(doubt=use.doubt | doubt), path)


def _of_the_library(use: NameUse, *, has_stars: bool) -> str:
    """Returns a name of the standard library's that is sure to be read, and may be Python 2's.

    A star may have bound `datetime` or `time` anew.
    """
    is_read = use.kind is UseKind.ATTRIBUTE and not (use.when or use.doubt)
    is_its = use.top == "sys" or (use.top in sys.stdlib_module_names and not has_stars)
    return ".".join(use.name.split(".")[:2]) if is_read and is_its else ""


def _changes_path(scan: Scan) -> bool:
    names = (*scan.patched(), *(use.name for use in scan.uses))
    return any(name.startswith(_PATH_CHANGES) for name in names)


def _role(each: Import) -> tuple[FileRole, bool]:
    return each.role, bool(each.unless)
