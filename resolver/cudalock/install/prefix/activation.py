"""Activating a conda environment without conda, in the order of CEP 32."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cudalock.errors import NoAnswer
from cudalock.install.prefix.conda_meta import STATE, is_conda_prefix
from cudalock.install.prefix.layout import read_receipt
from cudalock.install.prefix.scripts import add_variables
from cudalock.install.prefix.variables import applied, saving_and_restoring
from cudalock.model.conda import VARIABLE_NAME
from cudalock.paths import IS_WINDOWS
from cudalock.sources.uv import python_in

TIME_LIMIT = 60
# What scripts print goes to stderr. conda takes no notice of their status either.
_SOURCING = 'for _cudalock; do . "$_cudalock" >&2; done; unset _cudalock; exec /usr/bin/env -0'
_LISTING = "import os; os.write(1, chr(0).join(map('='.join, os.environ.items())).encode())"
_OF_ANOTHER_PYTHON = ("PYTHONHOME", "VIRTUAL_ENV")
_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")
_WINDOWS_PATH = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")


def activated(prefix: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """The same variables for a venv, or an environment that is active. Raises `NoAnswer`."""
    prefix = prefix.absolute()
    active = variables.get("CONDA_PREFIX")
    if not is_conda_prefix(prefix) or (active and Path(active).resolve() == prefix.resolve()):
        return dict(variables)
    folders = (str(prefix / name) for name in (_WINDOWS_PATH if IS_WINDOWS else ["bin"]))
    path = os.pathsep.join([*folders, variables.get("PATH") or os.defpath])
    result = {**variables, "PATH": path, "CONDA_PREFIX": str(prefix), **_stored(prefix)}
    if not (scripts := _scripts(prefix, "activate", "bat" if IS_WINDOWS else "sh")):
        return result
    sourcing = [shutil.which("bash") or "/bin/sh", "-c", _SOURCING, "activate", *map(str, scripts)]
    calls = [*(f'call "{each}" 1>&2' for each in scripts), f'"{sys.executable}" -I -c "{_LISTING}"']
    try:
        printed = subprocess.run(
            " & ".join(calls) if IS_WINDOWS else sourcing,
            shell=IS_WINDOWS,
            env=result,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=TIME_LIMIT,
            check=False,
        ).stdout
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"activating {prefix} took more than {TIME_LIMIT} seconds") from error
    if not printed:
        raise NoAnswer(f"a script in {scripts[0].parent} ended the shell that was activating it")
    pairs = (entry.partition("=") for entry in os.fsdecode(printed).split("\0") if entry)
    own = {name: result[name] for name in _SHELLS_OWN if name in result}
    return {name: value for name, _, value in pairs if name not in _SHELLS_OWN} | own


def inside(prefix: Path, outer: Mapping[str, str]) -> dict[str, str]:
    """All the variables of a program that runs in an environment. Raises `NoAnswer`."""
    receipt = read_receipt(prefix)
    outer = {name: text for name, text in outer.items() if name not in _OF_ANOTHER_PYTHON}
    variables = applied(receipt.variables if receipt else {}, prefix, activated(prefix, outer))
    own, path = str(python_in(prefix).parent), variables.get("PATH") or os.defpath
    variables["PATH"] = path if own == path.partition(os.pathsep)[0] else own + os.pathsep + path
    return variables if is_conda_prefix(prefix) else variables | {"VIRTUAL_ENV": str(prefix)}


def write_activation_script(prefix: Path, final: Path) -> None:
    """A `bin/activate` like a venv's, unless conda itself is installed and has that name."""
    script = prefix / "bin" / "activate"
    if IS_WINDOWS and not (prefix / "Scripts/activate.bat").exists():
        path = ";".join(
            f"{{top}}/{name}".rstrip("/").replace("/", os.sep) for name in _WINDOWS_PATH
        )
        values = {"CONDA_PREFIX": "{top}", "PATH": path + ";{previous}", **_stored(prefix)}
        add_variables(prefix, values, _scripts(prefix, "activate", "*"))
    if IS_WINDOWS or script.exists():
        return

    def sourcing(scripts: Iterable[Path]) -> list[str]:
        return [f". {shlex.quote(str(final / each.relative_to(prefix)))}" for each in scripts]

    words = {"CONDA_PREFIX": shlex.quote(str(final)), "PATH": '"$CONDA_PREFIX/bin:$PATH"'}
    words |= {name: shlex.quote(value) for name, value in _stored(prefix).items()}
    setting, restoring = saving_and_restoring(words, "_CUDALOCK_BEFORE_")
    lines = [
        "# Written by cudalock. Source it in bash or zsh.",
        'if [ "$(command -v deactivate)" = deactivate ]; then deactivate; fi',
        "deactivate () {",
        *(f"    {line}" for line in sourcing(reversed(_scripts(prefix, "deactivate")))),
        *restoring,
        "    unset -f deactivate",
        "}",
        *setting,
        *sourcing(_scripts(prefix, "activate")),
        "hash -r",
    ]
    script.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _scripts(prefix: Path, kind: str, suffix: str = "sh") -> list[Path]:
    return sorted(prefix.glob(f"etc/conda/{kind}.d/*.{suffix}"))


def _stored(prefix: Path) -> dict[str, str]:
    """The variables of the packages, and over them the environment's own."""
    found: dict[str, object] = {}
    state = prefix / STATE
    for path in (*sorted(prefix.glob("etc/conda/env_vars.d/*")), state):
        with suppress(OSError, ValueError, LookupError, TypeError):
            table = json.loads(path.read_bytes())
            found.update(table["env_vars"] if path == state else table)
    return {
        name: str(value)
        for name, value in found.items()
        if re.fullmatch(VARIABLE_NAME, name, re.ASCII) and value != "***unset***"
    }
