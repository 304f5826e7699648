"""Activation scripts for cmd and PowerShell, which find their environment by their own place."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cudalock.install.libtorch import FOLDER

_TOP, _PREVIOUS = "{top}", "{previous}"


def add_variables(prefix: Path, templates: Mapping[str, str], hooks: Sequence[Path] = ()) -> None:
    """Makes `Scripts/activate` set the variables, and then run those scripts of the environment.

    In a template, `{top}` is the environment, `{root}` its libtorch, `{previous}` the old value.
    """
    cmd, powershell = [], []
    for name, template in templates.items():
        text = template.replace("{root}", f"{_TOP}/{FOLDER}")
        text = text.replace(f":{_PREVIOUS}", f";{_PREVIOUS}")
        own = text.replace("%", "%%").replace(_PREVIOUS, f"%{name}%")
        own = own.replace(_TOP, "%%~fi")
        cmd.append(f'@for %%i in ("%~dp0..") do @set "{name}={own}"')
        own = text.replace("`", "``").replace("$", "`$").replace('"', '`"')
        own = own.replace(_TOP, "$(Split-Path $PSScriptRoot)")
        own = own.replace(_PREVIOUS, f"${{env:{name}}}")
        powershell.append(f'$env:{name} = "{own}"')
    for hook in (path.relative_to(prefix) for path in hooks):
        cmd += [f'@call "%~dp0..\\{hook}"'] * (hook.suffix == ".bat")
        powershell += [f'. "$PSScriptRoot\\..\\{hook}"'] * (hook.suffix == ".ps1")
    (prefix / "Scripts").mkdir(exist_ok=True)
    for name, lines in (("activate.bat", cmd), ("activate.ps1", powershell)):
        with (prefix / "Scripts" / name).open("a", encoding="utf-8", newline="\r\n") as script:
            script.write("\n".join(["", *lines, ""]))
