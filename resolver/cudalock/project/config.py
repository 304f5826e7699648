"""`[tool.cudalock]` in a `pyproject.toml`: settings, and named targets."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.model.settings import OF_THE_MACHINE, Values
from cudalock.project.formats.pyproject import Pyproject
from cudalock.tokens import with_variables

_LISTS: tuple[str, ...] = ("requirements", "files", "extras", "groups", "constraints", "overrides")
_LISTS += (*OF_THE_MACHINE, "allow", "extra-index-urls", "find-links", "channels")
_TEXTS: tuple[str, ...] = ("driver", "distro", "glibc", "python", "platform", "cuda", "index-url")
_TEXTS += ("as-of", "exclude-newer")
_SWITCHES = ("no-build", "pre", "no-index", "infer")


def read_config(path: Path) -> tuple[Values, dict[str, Values]]:
    """Returns the common values, and each target's with those beneath them. Raises `BadInput`."""
    if not (path.is_file() and b"cudalock" in read_start(path, MAX_TOML_BYTES)):
        return {}, {}
    project = Pyproject(path)
    table = dict(project.table("tool", "cudalock"))
    table.pop("targets", None)
    common, targets = _values(project, table), dict[str, Values]()
    for name in project.table("tool", "cudalock", "targets"):
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise project.line(name).error(
                f"the target {name!r} may have only letters, digits and -"
            )
        own = _values(project, project.table("tool", "cudalock", "targets", name))
        lists = (k for k, value in own.items() if isinstance(value, tuple))
        joined = {k: (*common.get(k, ()), *own[k]) for k in lists if k not in OF_THE_MACHINE}
        targets[name] = common | own | joined
    return common, targets


def _values(project: Pyproject, table: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if key in _LISTS:
            items = value if isinstance(value, list) else [value]
            values[name] = tuple(_text(project, key, each) for each in items)
        elif key in _TEXTS:
            values[name] = _text(project, key, value)
        elif key in _SWITCHES and isinstance(value, bool):
            values[name] = value
        elif key in _SWITCHES:
            raise project.line(key).error(f"{key} must be true or false")
        else:
            known = [*_LISTS, *_TEXTS, *_SWITCHES, "targets"]
            near = difflib.get_close_matches(key.lower(), known, n=1)
            advice = f"did you mean {near[0]}?" if near else f"expected {', '.join(known)}"
            raise project.line(key).error(f"[tool.cudalock] has the unknown key {key}; {advice}")
    return values


def _text(project: Pyproject, key: str, value: object) -> str:
    if isinstance(value, bool | dict | list):
        raise project.line(key).error(f"{key} must be a quoted string")
    return with_variables(str(value))
