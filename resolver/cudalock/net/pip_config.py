"""pip's configuration: https://pip.pypa.io/en/stable/topics/configuration/."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from cudalock.errors import BadInput
from cudalock.net.layers import Layer, as_pip_takes

FILE = "pip.ini" if os.name == "nt" else "pip.conf"
_OTHER_NAMES = {"default-timeout": "timeout", "pypi-url": "index-url"}


def pip_options(prefix: Path | None = None) -> dict[str, str]:
    """Variables override `[install]`, which overrides `[global]`; later files win in each.

    `prefix` is the environment that the command is about. Raises `BadInput`.
    """
    parser = configparser.RawConfigParser(strict=False)
    for path in _files(prefix or Path(".venv")):
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message quotes lines, which may hold a password.
            raise BadInput(f"pip's configuration file {path} is not a UTF-8 INI file") from error
    layers: list[Mapping[str, str]] = [parser[s] for s in ("global", "install") if s in parser]
    layers.append({key[4:]: value for key, value in os.environ.items() if key.startswith("PIP_")})
    pairs = ((k.lower().replace("_", "-"), v.strip()) for layer in layers for k, v in layer.items())
    return {_OTHER_NAMES.get(key, key): value for key, value in pairs if value}


def pip_layer(options: Mapping[str, str]) -> Layer:
    def words(key: str) -> list[str]:
        return options.get(key, "").split()

    cutoff = options.get("uploaded-prior-to", "")
    return Layer(
        as_pip_takes(options.get("index-url"), words("extra-index-url"), is_named=False),
        no_index=is_on(options.get("no-index", "")),
        find_links=words("find-links"),
        trusted_hosts=words("trusted-host"),
        keyring=options.get("keyring-provider", ""),
        only_binary=words("only-binary"),
        no_binary=words("no-binary"),
        # To pip a bare date is the start of its day, and to us the whole of it.
        cutoff=f"{cutoff}T00:00" if re.fullmatch(r"\d{4}-\d\d-\d\d", cutoff) else cutoff,
    )


def is_on(text: str) -> bool:
    return text.lower() in ("1", "y", "yes", "t", "true", "on")


def _files(prefix: Path) -> list[Path]:
    """Least specific first. pip reads the one in its own environment, which may be any of these."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    folders = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    folders.append("/etc")
    if not (chosen and os.path.exists(chosen)):
        folders += [os.path.expanduser("~/.pip"), os.path.expanduser("~/.config/pip")]
        folders.append(platformdirs.user_config_dir("pip", appauthor=False, roaming=True))
    active = filter(None, map(os.environ.get, ("CONDA_PREFIX", "VIRTUAL_ENV")))
    folders += [sys.prefix, *active, str(prefix)]
    return [*(Path(folder, FILE) for folder in folders), *([Path(chosen)] if chosen else [])]
