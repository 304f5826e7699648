"""Everything that a wheel's files show it needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cudalock.binary.elf import MalformedBinary
from cudalock.model.contents import Contents, NativeLibrary
from cudalock.pysource.certain import Imports

Member = tuple[NativeLibrary, set[str]] | None


def read_contents(
    paths: Sequence[str], read: Callable[[str], Member], imports: Imports
) -> Contents:
    """`read` returns and raises what `read_member` does."""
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
