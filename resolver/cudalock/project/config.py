"""`[tool.cudalock]` in a `pyproject.toml`: values for flags, and named targets."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from cudalock.project.formats.pyproject import Pyproject
from cudalock.tokens import with_variables

# Each key, and the name of its flag in `argparse`.
_LISTS = {
    "requirements": "requirements",
    "files": "requirement",
    "extras": "extra",
    "groups": "group",
    "constraints": "constrain",
    "overrides": "override",
    "hosts": "host",
    "gpus": "gpu",
    "toolchains": "toolchain",
    "allow": "allow",
    "extra-index-urls": "extra_index_url",
    "find-links": "find_links",
    "channels": "channel",
}
_TEXTS: tuple[str, ...] = ("driver", "distro", "glibc", "python", "platform", "cuda", "index-url")
_TEXTS += ("as-of", "exclude-newer")
_SWITCHES = ("no-build", "pre", "no-index")
_OF_THE_MACHINE = ("host", "gpu", "toolchain")

Values = dict[str, Any]


def read_config(project: Pyproject) -> tuple[Values, dict[str, Values]]:
    """The common values, and each target's with those beneath them. Raises `BadInput`."""
    table = dict(project.table("tool", "cudalock"))
    table.pop("targets", None)
    common, targets = _values(project, table), {}
    for name in project.table("tool", "cudalock", "targets"):
        if not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise project.line(name).error(
                f"the target {name!r} may have only letters, digits and -"
            )
        own = _values(project, project.table("tool", "cudalock", "targets", name))
        lists = (flag for flag in _LISTS.values() if flag in own and flag not in _OF_THE_MACHINE)
        targets[name] = common | own | {flag: [*common.get(flag, ()), *own[flag]] for flag in lists}
    return common, targets


def flag_for(key: str) -> str:
    """Its name in `argparse`."""
    return _LISTS.get(key, key.replace("-", "_"))


def key_for(flag: str) -> str:
    """By its name in `argparse`."""
    return next((key for key, own in _LISTS.items() if own == flag), flag.replace("_", "-"))


def _values(project: Pyproject, table: Mapping[str, Any]) -> Values:
    values: Values = {}
    for key, value in table.items():
        if key in _LISTS:
            texts = [
                _text(project, key, each)
                for each in (value if isinstance(value, list) else [value])
            ]
            values[_LISTS[key]] = texts
        elif key in _TEXTS:
            values[key.replace("-", "_")] = _text(project, key, value)
        elif key in _SWITCHES and isinstance(value, bool):
            values[key.replace("-", "_")] = value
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
