"""The Python code of one release, read a module at a time: what it uses, and what it provides."""

import ast
import re
from collections.abc import Callable, Mapping, Set
from functools import cache, cached_property
from itertools import count, islice
from typing import Any, NamedTuple, Protocol

from cudalock.binary.members import Archive
from cudalock.pysource.exports import (
    Interface,
    Signature,
    defined_in,
    made_by,
    may_be_dynamic,
    read_interface,
)
from cudalock.pysource.modules import (
    STRAY_FOLDERS,
    module_paths,
    parse,
    prefixes,
    public_modules,
    read_source,
)
from cudalock.pysource.outline import only_imports, outline
from cudalock.pysource.syntax import outlined, parsed
from cudalock.pysource.uses import NameUse, Scan, UseKind, demands_in_words, may_patch

# Raise it when a reader changes what it returns, so that cached readings are made again.
CODE_READERS = 20
MAX_STARS = 60
"""The most star imports that are followed for a name, after which all modules are searched."""
_MAX_HOPS = 10
_OF_AN_OBJECT = frozenset(["object"])

Oracle = Callable[[str], bool]


class MissingName(NamedTuple):
    name: str
    """The dotted name, up to the first part that is absent."""
    opaque: frozenset[str] = frozenset()
    """The ways in which its module might have it all the same."""


class Module:
    """One module's aliases, patches and uses, from the plain data that is cached."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._table = table
        self.may_be_dynamic: bool = table.get("may_be_dynamic", False)
        self.has_star: bool = table.get("has_star", False)
        self.defined: list[str] = table.get("defined", [])
        """The classes and variables that its own statements make."""
        self.aliases: Mapping[str, str] = table.get("aliases", {})
        self.patched: list[str] = table.get("patched", [])

    @cached_property
    def uses(self) -> list[NameUse]:
        return list(map(NameUse.from_row, self._table.get("uses", ())))


class Store(Protocol):
    """The file of one release, and the readings of it that are kept."""

    def files(self) -> set[str]:
        """Returns the paths of its sources, stubs and extension modules, the last as `.so`."""

    def read(self, kind: str, part: str, read: Callable[[Archive], Any], task: str = "") -> Any:
        """Returns the plain data that `read` gives or once gave. `task` is shown meanwhile."""

    def kept(self, kind: str, part: str, compute: Callable[[], Any]) -> Any:
        """Returns the plain data that `compute` gives or once gave."""

    def close(self) -> None:
        """Closes the file, which is opened again if need be."""


class PythonCode:
    """Answers questions about a release's code.

    Methods block, may be called from any thread, and raise `NoAnswer` if a fetch fails.
    """

    def __init__(self, store: Store, package: str, *, is_wheel: bool) -> None:
        self._package, self._is_wheel = package, is_wheel
        self._read, self._kept, self.close = store.read, store.kept, store.close
        # A cached property would make all wheels queue.
        self.files = cache(store.files)
        self._definitions = cache(self._list_definitions)
        self.module, self.interface = cache(self._module), cache(self._interface)
        self.modules_of = cache(self._modules_of)

    @cached_property
    def paths(self) -> dict[str, str]:
        """The file of each module. A stub stands for what is compiled for another system."""
        stubs = module_paths(path[:-1] for path in self.files() if path.endswith(".pyi"))
        return dict.fromkeys(stubs, "") | module_paths(self.files())

    @cached_property
    def modules(self) -> set[str]:
        """The dotted names of its modules, and of the folders that have no `__init__.py`."""
        return {prefix for module in self.paths for prefix in prefixes(module)}

    @cached_property
    def tops(self) -> set[str]:
        return {module.partition(".")[0] for module in self.paths}

    @property
    def entry_points(self) -> list[str]:
        """The modules that its users import: the outermost ones, and the `api` in any of those."""
        tops = public_modules(self._package, self.files())
        if not self._is_wheel:  # `setup.py` and its like are not installed.
            tops = [t for t in tops if not tops[1:] or self.is_package(t)]
        return [*tops, *(f"{top}.api" for top in tops if f"{top}.api" in self.paths)]

    def is_package(self, module: str) -> bool:
        return self.paths.get(module, "").endswith("__init__.py")

    def recalled(self, question: str, work: Callable[[Oracle], Any], oracle: Oracle) -> Any:
        """Returns the plain data that `work` gives, or once gave for the same answers.

        It must depend only on the release, the question, and what it asks the oracle.
        """

        def recorded() -> tuple[dict[str, bool], Any]:
            answers: dict[str, bool] = {}
            return answers, work(cache(lambda word: answers.setdefault(word, oracle(word))))

        kept = (self._kept("answer", f"{place} {question}", recorded) for place in count())
        return next(found for was, found in kept if all(oracle(w) == was[w] for w in was))

    def lazy_home(self, module: str, name: str) -> str:
        """Returns where a module finds a name once that is asked for, or nothing."""
        own = self.module(module)
        if name in own.defined or not (own.may_be_dynamic and self.interface(module).is_dynamic):
            return ""
        return self.target(module, name) or ""

    def absence(self, name: str, *, is_attribute: bool = False) -> MissingName | None:
        """Returns what it lacks of a dotted name, or None if it has that or may have."""
        if (top := name.partition(".")[0]) not in self.modules:
            return MissingName(top)
        modules, rest = self.path_to(name, is_attribute=is_attribute)
        if not rest:
            return None
        parts, module = name.split("."), modules[-1]
        if self.target(module, rest[0]) is None:
            absent = ".".join(parts[: len(modules) + 1])
            return None if self._is_hooked(absent) else MissingName(absent, self._opaque(module))
        if rest[1:] and not is_attribute and self._has_only_its_files(module):
            return MissingName(
                ".".join(parts[: len(modules) + 2])
            )  # Nothing is imported from objects.
        members = self._members(f"{module}.{rest[0]}") if rest[1:] else None
        if members and {rest[1], "__getattr__"}.isdisjoint(members):
            return MissingName(".".join(parts[: len(modules) + 2]), _OF_AN_OBJECT)
        return None

    def path_to(self, name: str, *, is_attribute: bool) -> tuple[list[str], list[str]]:
        """Returns the module that each part of a dotted name is, and the parts that are left.

        As an attribute, a submodule may be hidden by an object, as `jax.config` is.
        """
        top, *rest = name.split(".")
        modules = [top]
        while rest:
            module = f"{modules[-1]}.{rest[0]}"
            if module not in self.modules:
                module = self.target(modules[-1], rest[0]) or ""
            elif is_attribute:
                module = self.module(modules[-1]).aliases.get(rest[0], module)
            if module not in self.modules:
                break
            modules.append(module)
            del rest[0]
        return modules, rest

    def opacity(self, name: str) -> frozenset[str]:
        """Returns the ways in which the module or object that has a dotted name may gain others."""
        owner, _, last = name.rpartition(".")
        if last in (self._members(owner) or ()):
            return _OF_AN_OBJECT
        modules, rest = self.path_to(owner, is_attribute=False)
        return frozenset() if rest else self._opaque(modules[-1])

    def is_hinted(self, name: str) -> bool:
        modules, rest = self.path_to(name, is_attribute=False)
        return bool(rest) and rest[0] in self.interface(modules[-1]).hinted

    def is_imported_by_parent(self, module: str) -> bool:
        """Whether a submodule may be loaded with its package, and so be an attribute of that."""
        parent, _, name = module.rpartition(".")
        if not self.is_package(parent) or (own := self.interface(parent)).is_dynamic:
            return True
        sources = (*own.names.values(), *own.stars)
        return name in own.names or any(f"{each}.".startswith(f"{module}.") for each in sources)

    def signature(self, name: str) -> Signature | None:
        """Returns the signature of the function that a dotted name leads to, if it leads to one."""
        interface, last = self._home(name)
        return Signature(*row) if (row := interface.functions.get(last)) else None

    def target(self, module: str, name: str) -> str | None:
        """Returns what a name was imported as, "" if it is bound otherwise, and else None."""
        modules = [] if name in self.interface(module).rejected else [module]
        for each in modules:
            if each.partition(".")[0] not in self.modules:
                return ""
            if len(modules) > MAX_STARS:  # transformers has a star for each of its models.
                homes = self._definitions().get(name, ())
                below = (home for home in homes if not {*prefixes(home)}.isdisjoint(modules[1:]))
                return next((f"{home}.{name}" for home in below), None)
            own = self.interface(each)
            is_exported = each == module or own.exported is None or name in own.exported
            if is_exported and (name in own.names or (each != module and own.exported)):
                return own.names.get(name) or f"{each}.{name}" * (each != module)
            if is_exported:
                modules += (star for star in own.stars if star not in modules)
        return None

    def called(self, name: str) -> list[NameUse]:
        """Returns what calling one of its functions uses."""
        module, _, last = name.rpartition(".")

        def read(archive: Archive) -> list[Any]:
            source = read_source(archive, path := self.paths[module]) or b""
            tree = outlined(source, lambda body: body.startswith(last.encode()))
            found = Scan(tree, path, module).of_function(last) if tree else []
            return [use.to_row() for use in found]

        return list(map(NameUse.from_row, self._read("function", name, read)))

    def naming(self, tops: Set[str]) -> list[str]:
        """Returns its modules, tests aside, whose text may import one of those top modules."""
        names = "|".join(map(re.escape, sorted(tops)))
        line = re.compile(rf"(?:import|from|import_module\(|,) *['\"]?(?:{names})\b".encode())

        def read(archive: Archive) -> list[str]:
            paths = (p for p in self.paths.items() if p[1].endswith(".py"))
            own = [each for each in paths if STRAY_FOLDERS.isdisjoint(each[0].split("."))]
            texts = ((module, read_source(archive, path) or b"") for module, path in sorted(own))
            words = [top.encode() for top in tops]
            return [m for m, text in texts if any(w in text for w in words) and line.search(text)]

        return list(self._read("naming", names, read))

    def every_use(self, module: str) -> list[NameUse]:
        """Returns what a module uses as it is imported, or as any of its functions is called."""

        def read(archive: Archive) -> list[Any]:
            found: list[NameUse] = []
            if tree := parse(archive, path := self.paths[module]):
                found += (scan := Scan(tree, path, module)).uses
                aliases = scan.aliases
                for name in (f.name for f in tree.body if isinstance(f, ast.FunctionDef)):
                    scan.aliases = dict(aliases)
                    found += scan.of_function(name)
            return [use.to_row() for use in found]

        return list(map(NameUse.from_row, self._read("uses", module, read)))

    def _modules_of(self, name: str) -> tuple[str, ...]:
        """Returns the modules that a dotted name starts with, outermost first."""
        return tuple(each for each in prefixes(name) if each in self.paths)

    def _is_hooked(self, module: str) -> bool:
        """Whether an import hook may serve a module, as sentence-transformers' does old paths."""
        top = module.partition(".")[0]
        calls = (use.name for use in self.module(top).uses if use.kind is UseKind.CALL)
        homes = {top, *(home for name in calls for home in self.modules_of(name)[-1:])}
        return any(module in self.interface(home).hooked for home in sorted(homes))

    def _has_only_its_files(self, package: str) -> bool:
        """Whether a package's submodules are just its files. TensorFlow makes others as it runs."""
        own = self.interface(package)
        makes_more = "__path__" in own.names or {"module", "unread"}.intersection(own.opaque)
        return self.is_package(package) and not makes_more

    def _opaque(self, module: str) -> frozenset[str]:
        """Returns how a module may gain names, which include a star from compiled code."""
        own, stars = self.interface(module).opaque, [module]
        for each in islice(stars, MAX_STARS):
            makers = self.modules_of(each)[-1:] if each != module else ()
            if any("unread" in self.interface(maker).opaque for maker in makers):
                return frozenset([*own, "star"])
            stars += (star for star in self.interface(each).stars if star not in stars)
        return frozenset(own)

    def _members(self, name: str) -> list[str] | None:
        """Returns the members of a plain class, or of an instance of one, such as `jax.config`."""
        interface, last = self._home(name)
        return interface.classes.get(interface.instances.get(last, last))

    def _home(self, name: str) -> tuple[Interface, str]:
        """Returns the interface that defines a name, through any re-exports, and its name there."""
        for _hop in range(_MAX_HOPS):
            module, _, last = name.rpartition(".")
            if (source := self.module(module).aliases.get(last, name)) == name:
                return self.interface(module), last
            name = source
        return Interface(), ""

    def _module(self, module: str) -> Module:
        """Most modules are only walked through, which takes far less than their interface."""
        if (path := self.paths.get(module)) is None:
            return Module({})

        def read(archive: Archive) -> dict[str, Any]:
            source = read_source(archive, path) if path.endswith(".py") else None
            outer = outline(source or b"", may_patch)
            if source is None or not (tree := parsed(outer) or parsed(source)):
                cython = module.replace(".", "/") + ".pyx"
                text = read_source(archive, cython) if cython in self.files() else None
                return {"uses": [use.to_row() for use in demands_in_words(text or b"")]}
            scan, may_be = Scan(tree, path, module), may_be_dynamic(source, outer)
            table = {
                "aliases": dict(scan.aliases),
                "patched": sorted({*scan.patched()}),
                "defined": [name for node in tree.body for name in made_by(node)] * may_be,
                "may_be_dynamic": may_be,
                "has_star": b"import *" in outer,
            }
            if may_be and (stub := self._stub_path(module)) and self.interface(module).is_dynamic:
                text = read_source(archive, stub) or b""
                scan.of_stub(parsed(only_imports(text)) or parsed(text) or ast.Module([], []))
            return table | {"uses": [use.to_row() for use in scan.uses]}

        return Module(self._read("module", module, read))

    def _interface(self, module: str) -> Interface:
        if (path := self.paths.get(module)) is None:
            return Interface()

        def read(archive: Archive) -> dict[str, Any]:
            source = read_source(archive, path) if path.endswith(".py") else None
            stub = self._stub_path(module)
            own = read_interface(
                source, parse(archive, stub) if stub else None, path or stub, module
            )
            return vars(own) | {"functions": {k: tuple(v) for k, v in own.functions.items()}}

        return Interface(**self._read("interface", module, read))

    def _stub_path(self, module: str) -> str:
        stem = module.replace(".", "/")
        return max(self.files() & {f"{stem}.pyi", f"{stem}/__init__.pyi"}, default="")

    def _list_definitions(self) -> dict[str, list[str]]:
        """Maps each name to the modules that define it."""

        def read(archive: Archive) -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            for module, path in sorted(self.paths.items()):
                source = read_source(archive, path) if path.endswith(".py") else None
                for name in set(defined_in(source or b"")):
                    found.setdefault(name, []).append(module)
            return found

        return dict(self._read("definitions", "", read, "reading the modules"))
