"""Telling a project's own programs from the other Python files that lie beside them."""

import re
from contextlib import suppress
from pathlib import Path

from cudalock.facts.frameworks import rows
from cudalock.files import MAX_TOML_BYTES, read_start

# A task runner's file, cog's predictor, an editor's cells, or a script with a PEP 723 header.
_FOR_ANOTHER_TOOL = re.compile(
    rb"(?m)^((import|from) (invoke|nox|fabric|doit|paver|SCons|cog)\b|# ?%%|# /// script)"
)
_DECLARING = ("pyproject.toml", "setup.py", "setup.cfg", "*require*.txt", "require*/*.txt")


def is_for_another_tool(path: Path) -> bool:
    """Whether something other than the project's Python starts it, with packages of its own."""
    return bool(_FOR_ANOTHER_TOOL.search(_contents(path)))


def declared_words(root: Path) -> set[str]:
    """Returns the names in its files of requirements, among which are those of its extras.

    A framework is left out, since that is added wherever the project's programs import it.
    """
    texts = (_contents(path) for pattern in _DECLARING for path in root.glob(pattern))
    text = re.sub(rb"#.*", b"", b"\n".join(texts)).lower().replace(b"-", b"_")
    words = {word.decode() for word in re.findall(rb"\w+", text)}
    return words - {row["module"] for row in rows("imported")}


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        return read_start(path, MAX_TOML_BYTES) if path.is_file() else b""
    return b""
