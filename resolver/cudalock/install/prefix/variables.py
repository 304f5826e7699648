"""The variables under which wrappers find an environment's libtorch, for `run` and for shells."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.facts.wrappers import traits
from cudalock.install.libtorch import FOLDER, LINKER
from cudalock.install.prefix.conda_meta import is_conda_prefix
from cudalock.install.prefix.scripts import add_variables
from cudalock.lock.lockfile import Lock
from cudalock.model.cuda import CudaVersion
from cudalock.paths import IS_WINDOWS

_LOADER_PATHS = {"linux": "LD_LIBRARY_PATH", "macos": "DYLD_LIBRARY_PATH", "windows": "PATH"}
_DEACTIVATE = "deactivate () {"
_THEN_PREVIOUS = ":{previous}"


def templates(lock: Lock) -> dict[str, str]:
    """Values in which `{root}` and `{previous}` are still to be filled in. An empty one unsets."""
    libtorch = lock.libtorch
    if not (libtorch or lock.wrappers):
        return {}
    found = {_LOADER_PATHS[lock.platform.partition("-")[0]]: "{root}/lib" + _THEN_PREVIOUS}
    known = {"root": "{root}", "previous": "{previous}", "linker": f"{{root}}/{LINKER}"}
    if libtorch:
        found["CMAKE_PREFIX_PATH"] = "{root}" + _THEN_PREVIOUS
        known |= {
            "version": libtorch.version.public,
            "cxx11": str(int(libtorch.cxx11 is not False)),
        }
    for wrapper in lock.wrappers:
        cuda = CudaVersion.of_variant(wrapper.shim.partition("-")[0])
        own = known | {"shim": wrapper.shim, "shim_cuda": str(cuda or wrapper.shim)}
        try:
            found |= {
                name: text.format(**own) for name, text in traits(wrapper.name).variables.items()
            }
        except KeyError as error:
            raise BadInput(f"{lock.path} has {wrapper.name}, and no libtorch for it") from error
    return found


def applied(
    values: Mapping[str, str], prefix: Path, variables: Mapping[str, str]
) -> dict[str, str]:
    """`variables` with the templates put over them. Raises `BadInput`."""
    root, result = str(prefix.absolute() / FOLDER), dict(variables)
    if values and os.pathsep in root:
        raise BadInput(
            f"{prefix.absolute()} has {os.pathsep!r} in it, which a search path cannot hold"
        )
    for name, template in values.items():
        previous = result.pop(name, "")
        # An empty entry in a search path would mean the current folder.
        text = (template if previous else template.removesuffix(_THEN_PREVIOUS)).replace(
            ":", os.pathsep
        )
        if text:
            result[name] = text.format(root=root, previous=previous)
    return result


def extend_activation(prefix: Path, values: Mapping[str, str]) -> None:
    """Make `bin/activate` set the variables, and `deactivate` put back what was there."""
    if IS_WINDOWS:
        add_variables(prefix, values)
        return
    script = prefix / "bin" / "activate"
    if not values or not script.is_file():
        return
    top = "CONDA_PREFIX" if is_conda_prefix(prefix) else "VIRTUAL_ENV"
    words = {name: _in_shell(template, name, top) for name, template in values.items()}
    setting, restoring = saving_and_restoring(words, "_CUDALOCK_OLD_")
    hook = "    if command -v _cudalock_restore >/dev/null; then _cudalock_restore; fi"
    text = script.read_text(encoding="utf-8").replace(_DEACTIVATE, f"{_DEACTIVATE}\n{hook}", 1)
    restore = ["_cudalock_restore () {", *restoring, "    unset -f _cudalock_restore", "}"]
    lines = [text, "# Added by cudalock, for libtorch.", *setting, *restore, ""]
    script.write_text("\n".join(lines), encoding="utf-8")


def saving_and_restoring(words: Mapping[str, str], stem: str) -> tuple[list[str], list[str]]:
    """Lines of sh that set each variable to its word, or unset it, and lines that undo that."""
    setting, restoring = [], []
    for name, word in words.items():
        saved = stem + name
        setting += [
            f'if [ -n "${{{name}+set}}" ]; then {saved}=${name}; fi',
            f"export {name}={word}" if word else f"unset {name}",
        ]
        restoring += [
            f"    unset {name}",
            f'    if [ -n "${{{saved}+set}}" ]; then export {name}="${saved}"; unset {saved}; fi',
        ]
    return setting, restoring


def _in_shell(template: str, name: str, top: str) -> str:
    words = {
        "{root}": f'"${top}"/{FOLDER}',
        _THEN_PREVIOUS: f'"${{{name}:+:${name}}}"',
        "{previous}": f'"${{{name}-}}"',
    }
    parts = re.split(r"(\{root\}|:?\{previous\})", template)
    return "".join(words.get(part) or shlex.quote(part) for part in parts if part)
