"""The Python code of one release, read a module at a time: what it uses, and what it provides."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cache, cached_property
from typing import Any, NamedTuple

from cudalock.binary.imports import public_modules, uses_of
from cudalock.binary.interface import Interface, read_interface
from cudalock.binary.members import Archive
from cudalock.binary.source import module_paths, parse, prefixes
from cudalock.sources.archives import ZIP_DAMAGE, DamagedArchive
from cudalock.sources.metadata import BadMetadata
from cudalock.sources.simple import DistFile
from cudalock.sources.source import Source

# Raise it when a reader changes what it returns, so that cached readings are made again.
_READERS = 4
MAX_MODULES = 2000
"""That are followed in one release."""
MAX_STARS = 60
"""That are followed for one name."""


class Absence(NamedTuple):
    name: str
    """Up to the first part that is absent."""
    opaque: frozenset[str]
    """The ways in which its module might have it all the same."""


class PythonCode:
    """Methods block, may be called from any thread, and raise `NoAnswer` if a fetch fails."""

    def __init__(self, source: Source, file: DistFile, package: str) -> None:
        self._source, self._file, self._package = source, file, package
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._archive: Archive | None = None
        self.files = cache(self._list_files)  # A cached property would make all wheels queue.
        self.interface = cache(self._interface)
        self.uses = cache(self._uses)

    def close(self) -> None:
        """It is opened again if need be."""
        self._archive = None
        self._stack.close()

    @cached_property
    def paths(self) -> dict[str, str]:
        """The file of each module. A stub stands for what is compiled for another system."""
        stubs = module_paths(path[:-1] for path in self.files() if path.endswith(".pyi"))
        return dict.fromkeys(stubs, "") | module_paths(self.files())

    @cached_property
    def modules(self) -> set[str]:
        """With the folders that have no `__init__.py`."""
        return {prefix for module in self.paths for prefix in prefixes(module)}

    @property
    def entry_points(self) -> list[str]:
        """Where a package has an `api`, that is what its users import."""
        tops = public_modules(self._package, self.files())
        if not self._file.is_wheel:  # `setup.py` and its like are not installed.
            tops = [t for t in tops if not tops[1:] or self.paths[t].endswith("__init__.py")]
        return [*tops, *(f"{top}.api" for top in tops if f"{top}.api" in self.paths)]

    def absence(self, name: str) -> Absence | None:
        """None if it has the dotted name, or may have."""
        module, *parts = name.split(".")
        if module not in self.modules:
            return Absence(module, frozenset())
        for place, part in enumerate(parts, 2):
            if f"{module}.{part}" in self.modules:
                module = f"{module}.{part}"
            elif (target := self._target(module, part)) is None:
                spelled = ".".join(name.split(".")[:place])
                return Absence(spelled, frozenset(self.interface(module).opaque))
            elif target in self.modules:
                module = target
            else:
                break
        return None

    def loaded_for(self, name: str) -> set[str]:
        """The modules that importing a dotted name runs, one that is loaded lazily included."""
        module, _, last = name.rpartition(".")
        home = self.interface(module).names.get(last, "") if module in self.paths else ""
        return {each for each in (*prefixes(name), *prefixes(home)) if each in self.paths}

    def opacity(self, name: str) -> frozenset[str]:
        """That of the module which has a dotted name."""
        module = name.rpartition(".")[0]
        return frozenset(self.interface(module).opaque if module in self.modules else ())

    def _target(self, module: str, name: str) -> str | None:
        """What a name was imported as, or "" for anything else. None if it is not found."""
        modules = [module]
        for each in modules:
            if each.partition(".")[0] not in self.modules or len(modules) > MAX_STARS:
                return ""
            own = self.interface(each)
            if each != module and own.exported is not None:
                if name in own.exported:
                    return own.names.get(name, "")
            elif name in own.names:
                return own.names[name]
            else:
                modules += (star for star in own.stars if star not in modules)
        return None

    def _uses(self, entries: frozenset[str]) -> dict[str, str]:
        """What importing some modules always uses of other packages, and a file that does."""
        pending, found = [(entry, "") for entry in sorted(entries)], dict[str, str]()
        seen: set[str] = set()
        patched: set[str] = set()
        for name, path in pending:
            if not (own := [module for module in prefixes(name) if module in self.paths]):
                found.setdefault(name, path)
            for module in own:
                if module not in seen and len(seen) < MAX_MODULES:
                    seen.add(module)
                    imported, read, patches = self._module_uses(module)
                    pending += ((each, self.paths[module]) for each in imported)
                    outside = (n for n in read if self.paths.keys().isdisjoint(prefixes(n)))
                    pending += ((each, self.paths[module]) for each in outside)
                    patched.update(patches)
        # A package may put back what it knows that some release lacks.
        return {n: path for n, path in found.items() if path and patched.isdisjoint(n.split("."))}

    def _module_uses(self, module: str) -> Any:
        path = self.paths[module]

        def read(archive: Archive) -> Any:
            tree = parse(archive, path)
            return uses_of(tree, path, module) if tree else ([], [], [])

        return self._read("uses", module, read) if path.endswith(".py") else ([], [], [])

    def _interface(self, module: str) -> Interface:
        if (path := self.paths.get(module)) is None:
            return Interface()
        stem = module.replace(".", "/")
        stub = next(iter(self.files() & {f"{stem}.pyi", f"{stem}/__init__.pyi"}), None)

        def read(archive: Archive) -> dict[str, Any]:
            tree = parse(archive, path) if path.endswith(".py") else None
            stubbed = parse(archive, stub) if stub else None
            return asdict(read_interface(tree, stubbed, path or stub or "", module))

        return Interface(**self._read("interface", module, read))

    def _list_files(self) -> set[str]:
        def read() -> list[str]:
            with suppress(BadMetadata), self._source.open(self._file) as archive:
                return [n for n in archive.names() if n.endswith((".py", ".pyi", ".so", ".pyd"))]
            return []  # It is an sdist that cannot be unpacked.

        files = self._source.remember(f"python-files-{_READERS}", self._file, read)
        return {
            path.removesuffix(".pyd") + ".so" if path.endswith(".pyd") else path for path in files
        }

    def _read(self, kind: str, module: str, read: Callable[[Archive], Any]) -> Any:
        def compute() -> Any:
            with self._lock:
                if not self._archive:
                    self._archive = self._stack.enter_context(self._source.open(self._file))
                try:
                    return read(self._archive)
                except ZIP_DAMAGE as error:
                    raise DamagedArchive(f"it is not a readable wheel: {error}") from error

        return self._source.remember(f"python-{kind}-{_READERS}", self._file, compute, part=module)
