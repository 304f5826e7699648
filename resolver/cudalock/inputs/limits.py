"""The constraints and overrides in uv's and PDM's settings."""

import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.inputs.collected import Collected, Line
from cudalock.inputs.places import Places
from cudalock.inputs.tables import Table
from cudalock.inputs.uv_config import UvConfig


def read_limits(folder: Path, collected: Collected) -> None:
    """Raises `BadInput`."""

    def lines(key: str) -> Iterator[Line]:
        for table in uv.tables:
            yield from (Line(text, f"{table.where}{key}") for text in table.texts(key))

    uv, document = UvConfig(folder), Table.read(folder / "pyproject.toml")
    collected.constraints += lines("constraint-dependencies")
    collected.overrides += map(Places(document).sourced, lines("override-dependencies"))
    collected.overrides += (
        line._replace(text=f"{line.text} ; sys_platform == 'never'")
        for line in lines("exclude-dependencies")
    )
    pdm = document.table("tool", "pdm", "resolution", "overrides")
    for name in pdm.values:
        value = pdm.with_root(pdm.text(name))
        sign = " @ " if "://" in value else "==" if re.match(r"\w", value) else ""
        collected.overrides.append(Line(f"{name}{sign}{value}", f"{pdm.where}{name}"))
