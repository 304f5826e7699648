"""conda's configuration, as far as it says where packages come from.

The files and their keys are those of conda/conda@0f64223fb, conda/base/{constants,context}.py.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.net.logins import Logins
from cudalock.tokens import filled, with_variables
from cudalock.urls import check_url

_DEFAULTS = ("https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r")
_LISTS = dict.fromkeys(
    ("channels", "default_channels", "allowlist_channels", "denylist_channels"), ","
)
_LISTS["pinned_packages"] = "&"
"""With what separates their items in a variable."""
_TEXTS = ("channel_alias", "channel_priority")
_MAPS = ("custom_channels", "custom_multichannels")
_OTHER_NAMES = {"channel": "channels", "whitelist_channels": "allowlist_channels"}
# Its values, and the booleans that conda still takes for them.
_PRIORITIES = {"strict": "Strict", "flexible": "Flexible", "disabled": "Disabled"}
_PRIORITIES |= {"true": "Flexible", "false": "Disabled"}


@dataclass(frozen=True)
class Condarc:
    """Its channels are names or public URLs."""

    channels: list[str] = field(default_factory=list)
    alias: str = ""
    servers: dict[str, str] = field(default_factory=dict)
    """For some names, the URL under which the channel is, in place of the alias."""
    groups: dict[str, list[str]] = field(default_factory=dict)
    """The names that stand for several channels, as `defaults` does."""
    priority: str = "Flexible"
    """As rattler spells it."""
    allowed: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)


def read_condarc(logins: Logins) -> Condarc:
    """Its secrets go to `logins`. Raises `BadInput`."""

    def channel(text: str, *, is_base: bool = False) -> str:
        text = with_variables(re.sub(r"\$(\w+)", r"${\1}", text.strip()))
        if "://" not in text:
            return filled(text)
        return logins.add(check_url(text), is_channel=True, is_base=is_base).rstrip("/")

    def listed(key: str) -> list[str]:
        return list(dict.fromkeys(map(channel, values.get(key, ()))))

    values = _merged()
    priority = values.get("channel_priority", "flexible").lower()
    if priority not in _PRIORITIES:
        raise BadInput(
            f"conda's channel_priority is {priority!r}, not strict, flexible or disabled"
        )
    groups = {"defaults": listed("default_channels") or list(_DEFAULTS)}
    groups |= {k: list(map(channel, v)) for k, v in values.get("custom_multichannels", {}).items()}
    return Condarc(
        listed("channels"),
        channel(values.get("channel_alias", ""), is_base=True),
        {
            name: channel(url, is_base=True)
            for name, url in values.get("custom_channels", {}).items()
        },
        groups,
        _PRIORITIES[priority],
        listed("allowlist_channels"),
        listed("denylist_channels"),
    )


def channel_pins() -> list[str]:
    """The specs in `pinned_packages` that say where a package is from. Raises `BadInput`."""
    pins = (each.strip() for each in _merged().get("pinned_packages", ()))
    return [each for each in pins if re.search(r"::|://|\b(channel|url)\s*=", each)]


def _merged() -> dict[str, Any]:
    """A later source comes first in a list and wins elsewhere, unless an earlier one is final."""
    variables = {key: os.environ.get(f"CONDA_{key.upper()}", "") for key in (*_LISTS, *_TEXTS)}
    own = {
        k: text.split(_LISTS[k]) if k in _LISTS else text for k, text in variables.items() if text
    }
    merged: dict[str, Any] = {}
    final: set[str] = set()
    for values, own_final in (*map(_read, _files()), (own, set())):
        for key in values.keys() - final:
            if key in _LISTS:
                merged[key] = [*values[key], *merged.get(key, ())]
            else:
                merged[key] = merged.get(key, {}) | values[key] if key in _MAPS else values[key]
        final |= own_final
    return merged


def _read(path: Path) -> tuple[dict[str, Any], set[str]]:
    """Its values, and the keys that are marked `#!final`."""
    need_conda(str(path))
    import yaml

    try:
        text = path.read_text(encoding="utf-8-sig")
        document = yaml.load(text, yaml.BaseLoader) or {}
        given = {_OTHER_NAMES.get(key, key): value for key, value in document.items() if value}
    except (OSError, ValueError, AttributeError, RecursionError, yaml.YAMLError) as error:
        # The parser's own message quotes lines, which may hold a token.
        raise BadInput(f"conda's configuration file {path} is not UTF-8 YAML with keys") from error
    if flag := re.search(r"#\s*!(top|bottom)\b", text):
        raise BadInput(f"{path} has #!{flag[1]}, which cudalock cannot honour")
    values = {key: given[key] for key in (*_LISTS, *_TEXTS, *_MAPS) if key in given}
    for key, value in values.items():
        if not _has_shape(key, value):
            raise BadInput(f"{path}: {key} is not what conda takes for it")
    return values, set(re.findall(r"^(\w+):.*#\s*!final\b", text, re.MULTILINE))


def _has_shape(key: str, value: object) -> bool:
    if key in _MAPS:
        inner = "channel_alias" if key == "custom_channels" else "channels"
        return isinstance(value, dict) and all(_has_shape(inner, v) for v in value.values())
    if key in _LISTS:
        return isinstance(value, list) and all(isinstance(each, str) for each in value)
    return isinstance(value, str)


def _files() -> Iterator[Path]:
    """Least specific first."""
    get, home = os.environ.get, Path.home()
    system = ["C:/ProgramData/conda"] if os.name == "nt" else ["/etc/conda", "/var/lib/conda"]
    # conda knows its own root. Its shell hook leaves the path of its program, two folders down.
    root = get("CONDA_ROOT") or (get("CONDA_EXE") and Path(os.environ["CONDA_EXE"]).parent.parent)
    xdg = get("XDG_CONFIG_HOME") and Path(os.environ["XDG_CONFIG_HOME"], "conda")

    def within(*folders: str | Path | None) -> list[Path]:
        names = (".condarc", "condarc", "condarc.d")
        return [Path(folder, name) for folder in folders if folder for name in names]

    places = within(*system, root, xdg, home / ".config/conda", home / ".conda")
    places += [home / ".condarc", *within(get("CONDA_PREFIX"))]
    places += [Path(chosen)] if (chosen := get("CONDARC")) else []
    for place in reversed(dict.fromkeys(reversed(places))):
        if os.path.isdir(place):
            yield from sorted(each for each in place.iterdir() if each.suffix in (".yml", ".yaml"))
        elif os.path.isfile(place):
            yield place
