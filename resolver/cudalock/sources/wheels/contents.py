"""What a wheel's files show that it needs.

Its libraries are read in steps, so that one which rules it out spares the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from packaging.version import Version

from cudalock.binary.elf import MalformedBinary
from cudalock.binary.members import Archive, read_member
from cudalock.facts.packages import library_roles
from cudalock.model.contents import Contents, NativeLibrary
from cudalock.model.sonames import is_dll, is_library_file
from cudalock.net.simple import DistFile
from cudalock.pysource.certain import CertainImports, scan_imports
from cudalock.pysource.modules import public_modules
from cudalock.sources.source import Source

_LARGE = 20 << 20
"""The size of libraries, in bytes, that is worth reporting and worth sparing."""
Member = tuple[NativeLibrary, set[str]] | None


def binary_format(file: DistFile) -> str:
    """Returns "pe-" for a Windows wheel, and "" for others, though a pure one may hold DLLs too."""
    return "pe-" if "-win_" in file.name else ""


def library_paths(file: DistFile, wheel: Archive) -> list[str]:
    return list(filter(is_dll if binary_format(file) else is_library_file, wheel.names()))


class Stepwise:
    """One wheel's contents. It is opened once at most, since a server may lack range requests."""

    def __init__(
        self, repository: Source, file: DistFile, package: str, version: Version, readers: int
    ) -> None:
        self._repository, self._file, self._package = repository, file, package
        self._roles = roles = library_roles(package, version)
        self._edition = "-".join([f"{binary_format(file)}{readers}", *roles.lazy])
        self._stack = ExitStack()
        self._wheel: Archive | None = None
        self._members: dict[str, Member] = {}
        self._scanned: CertainImports | None = None

    def close(self) -> None:
        self._stack.close()

    def beginnings(self) -> Iterator[Contents]:
        """Yields ever more of the libraries that are required in any case, smallest first.

        They are the same whatever is cached, and end when too little is left to be worth sparing.
        """
        roles = repr((self._roles.required, self._roles.optional))
        libraries: list[NativeLibrary] = []
        for path in self._remember("first-libraries", self._first_paths, roles):
            if not (found := self._remember("libraries", partial(self._packed, path), path)):
                return
            libraries.append(NativeLibrary.from_table(found[0]))
            self._members[path] = libraries[-1], set(found[1])
            yield Contents(tuple(libraries), imported=tuple(self._members))

    def whole(self) -> Contents:
        def read(wheel: Archive) -> dict[str, Any]:
            if paths := self._paths(wheel):
                self._repository.report(f"reading the libraries of {self._file.name}")
            member = partial(self._member, wheel)
            return read_contents(paths, member, self._imports(wheel)).to_table()

        return Contents.from_table(self._remember("contents", read))

    def _first_paths(self, wheel: Archive) -> list[str]:
        paths = sorted(self._paths(wheel), key=lambda path: (wheel.size(path), path))
        left, first = sum(map(wheel.size, paths)), []
        for path in paths:
            if left - wheel.size(path) < _LARGE:
                break
            if not self._roles.is_optional(path) and (
                self._roles.is_required(path) or path in self._imports(wheel).certain
            ):
                first.append(path)
                left -= wheel.size(path)
        if first:
            self._repository.report(f"reading the smallest libraries of {self._file.name}")
        return first

    def _imports(self, wheel: Archive) -> CertainImports:
        if not self._scanned:
            modules = public_modules(self._package, wheel.names())
            self._scanned = scan_imports(wheel, modules, self._roles.lazy)
        return self._scanned

    def _paths(self, wheel: Archive) -> list[str]:
        # macOS has `.so` files too, which are not ELF.
        return [] if "-macosx_" in self._file.name else library_paths(self._file, wheel)

    def _packed(self, path: str, wheel: Archive) -> list[Any]:
        with suppress(MalformedBinary):
            if found := self._member(wheel, path):
                return [found[0].to_table(), sorted(found[1])]
        return []

    def _member(self, wheel: Archive, path: str) -> Member:
        if path in self._members:
            return self._members[path]
        if wheel.size(path) > _LARGE:
            self._repository.report(f"reading {path} in {self._file.name}")
        return read_member(wheel, path)

    def _remember(self, kind: str, read: Callable[[Archive], Any], part: str = "") -> Any:
        def compute() -> Any:
            with self._stack as stack:  # A failure passes through `open`, which words it.
                self._wheel = self._wheel or stack.enter_context(self._repository.open(self._file))
                value = read(self._wheel)
                self._stack = stack.pop_all()
            return value

        kind = f"{kind}-{self._edition}"
        return self._repository.remember(kind, self._file, compute, costly=True, part=part)


def read_contents(
    paths: Sequence[str], read: Callable[[str], Member], imports: CertainImports
) -> Contents:
    """Returns a wheel's contents. `read` returns and raises what `read_member` does."""
    libraries, unreadable = [], []
    defined: set[str] = set()
    for path in sorted(paths):
        try:
            if found := read(path):
                libraries.append(found[0])
                defined |= found[1]
        except MalformedBinary:
            unreadable.append(path)
    return Contents(
        libraries=tuple(
            replace(library, symbols=tuple(s for s in library.symbols if s not in defined))
            for library in libraries
        ),
        unreadable=tuple(unreadable),
        imported=tuple(sorted(imports.certain)),
        guarded=tuple(sorted(imports.guarded - imports.certain)),
        torch_names=dict(sorted(imports.torch_names.items())),
        likely_torch_names=dict(sorted(imports.likely_torch_names.items())),
    )
