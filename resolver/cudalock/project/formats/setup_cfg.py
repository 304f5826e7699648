"""`setup.cfg`: https://setuptools.pypa.io/en/latest/userguide/declarative_config.html."""

import configparser
from collections.abc import Collection
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.project.collected import Collected, Line, read_text
from cudalock.project.formats.requirements_file import read_lines, read_requirements
from cudalock.project.tools.layers import EVERY_EXTRA

SETUP_CFG = "setup.cfg"


def declares_requirements(path: Path) -> bool:
    """Returns whether it has any. Most such files only configure a linter."""
    return path.is_file() and "install_requires" in read_text(path).replace("-", "_")


def read_setup_cfg(path: Path, extras: Collection[str], collected: Collected) -> None:
    """Raises `BadInput`."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_file(read_text(path).splitlines(), str(path))
        options = {k.replace("-", "_"): v for k, v in _section(parser, "options").items()}
        collected.pythons &= SpecifierSet(options.get("python_requires", ""))
    except (configparser.Error, InvalidSpecifier) as error:
        raise BadInput(f"{path} is not valid: {' '.join(str(error).split())}") from error
    offered = _section(parser, "options.extras_require")
    by_name = {str(canonicalize_name(name)): value for name, value in offered.items()}
    chosen = list(by_name) if EVERY_EXTRA in extras else list(map(canonicalize_name, extras))
    if unknown := [name for name in chosen if name not in by_name]:
        raise BadInput(f"{path} has no extra {unknown[0]}")
    for value in (options.get("install_requires", ""), *(by_name[name] for name in chosen)):
        if value.startswith("file:"):
            for name in value.removeprefix("file:").split(","):
                read_requirements(path.parent / name.strip(), collected, asker=str(path))
        else:  # A list on one line is separated by semicolons.
            texts = value.splitlines() if "\n" in value else value.split(";")
            read_lines((Line(text, str(path)) for text in texts), path.parent, collected)


def _section(parser: configparser.ConfigParser, name: str) -> dict[str, str]:
    return dict(parser[name]) if name in parser else {}
