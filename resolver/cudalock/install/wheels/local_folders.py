"""What the installed form of a local folder depends on, apart from its Python files."""

import hashlib
from contextlib import suppress
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import read_toml

_SETUP_FILES = ("setup.py", "setup.cfg")


def packaging_digest(folder: Path) -> str:
    """Changes with the folder's commands and metadata, and not with a linter's settings."""
    parts: list[object] = []
    for name in _SETUP_FILES:
        with suppress(OSError):
            parts.append((folder / name).read_bytes())
    with suppress(BadInput, AttributeError):
        table = read_toml(folder / "pyproject.toml")
        system = table.get("build-system", {})
        backend = str(system.get("build-backend", "setuptools"))
        tools = [values for tool, values in table.get("tool", {}).items() if tool in backend]
        parts += table.get("project"), system, tools
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
