"""The other projects inside a project, and the modules that installing each would provide."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cudalock.pysource.scripts import Unreadable, read_statements
from cudalock.pysource.setup_scripts import extension_names


def modules_of(root: Path, folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields the top-level packages and extensions of each folder's `setup.py`, with the folder."""
    for folder in folders:
        place = root / folder
        inits = (*place.glob("*/__init__.py"), *place.glob("src/*/__init__.py"))
        names = sorted(path.parent.name for path in inits)
        with suppress(Unreadable):
            script = read_statements(place / "setup.py").tree
            names += (name.partition(".")[0] for name in extension_names(script))
        yield from ((name, folder.rstrip("/")) for name in names if re.fullmatch(r"\w+", name))
