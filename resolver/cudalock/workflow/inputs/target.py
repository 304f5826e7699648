"""The host that a lock is for, and its Python."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cudalock.errors import BadInput
from cudalock.host.fleet import mapped
from cudalock.host.platforms import PYTHONS, Interpreter
from cudalock.lock.inputs import is_for, is_for_no_gpu
from cudalock.model.host import Host, Python
from cudalock.model.request import Request
from cudalock.project.collected import PYTHON_VERSION, read_text
from cudalock.project.package_sources import conda_pins
from cudalock.workflow.host import target_host
from cudalock.workflow.inputs.merge import Inputs
from cudalock.workflow.settings import Origin

if TYPE_CHECKING:
    from cudalock.install.base import BaseEnvironment


def with_host(inputs: Inputs, toolchains: Collection[str]) -> tuple[Inputs, Host]:
    """The lock's hosts lack their libraries, so the machine that made it is detected again."""
    settings, lock = inputs.settings, inputs.lock
    if lock and inputs.keeps_hosts:
        if not inputs.is_about_lock:
            here = target_host(settings, toolchains=toolchains)
            if is_for(lock, here):
                return inputs, here
            # That the last machine had no GPU is no preference to do without one.
            if here.gpus and here.platform == lock.platform and is_for_no_gpu(lock):
                gpus = tuple(str(gpu.capability) for gpu in here.gpus if gpu.capability)
                driver = here.driver and str(here.driver)
                settings = settings.filled(Origin.FOUND, {"driver": driver, "gpus": gpus})
        settings = settings.replaced(Origin.FOUND, {"hosts": (str(inputs.path),)})
    return replace(inputs, settings=settings), target_host(settings, toolchains=toolchains)


def with_python(
    inputs: Inputs, host: Host, request: Request, base: "BaseEnvironment | None"
) -> tuple[Inputs, Host]:
    """Gives the host the Python of the base, of conda or of the project. Raises `BadInput`."""
    if base:
        _check_base(base.python, inputs, host, request)
        inputs, host = on_python(inputs, host, base.python)
        interpreter = str(base.interpreter)
        return inputs.with_found(base=interpreter, python=None).with_saved(base=interpreter), host
    if request.conda:
        pins = {"requirements": tuple(conda_pins(request.conda))}
        inputs = replace(inputs, settings=inputs.settings.filled(Origin.FOUND, pins))
        return inputs, host if inputs.settings.python else _for_conda(request, host)
    python = _projects_python(inputs, host)
    return (inputs, host) if python == host.python else on_python(inputs, host, python)


def on_python(inputs: Inputs, host: Host, python: Python) -> tuple[Inputs, Host]:
    """Returns both as if that Python had been given."""
    host = mapped(host, lambda own: replace(own, python=python, given=own.given | {"python"}))
    return inputs.with_found(python=str(python)), host


def allows(inputs: Inputs, host: Host, python: Python) -> bool:
    """Returns whether the project's `requires-python` admits that Python."""
    return Interpreter(replace(host, python=python)).satisfies(inputs.pythons)


def _check_base(python: Python, inputs: Inputs, host: Host, request: Request) -> None:
    if request.conda:
        raise BadInput("conda's packages need a Python of their own, so they take no --base")
    if "python" in inputs.settings.said_by(Origin.GIVEN) and host.python.tag != python.tag:
        raise BadInput(f"the base has Python {python}, not {host.python}")
    if not allows(inputs, host, python):
        raise BadInput(f"the project requires Python {inputs.pythons}, and the base has {python}")


def _for_conda(request: Request, host: Host) -> Host:
    """A host file's Python is the one that was there. conda brings its own."""
    if any(each.package == "python" and each.version for each in request.conda):
        return replace(host, given=host.given - {"python"})
    return replace(host, python=replace(host.python, patch=None))


def _projects_python(inputs: Inputs, host: Host) -> Python:
    """Returns the project's Python, which should not depend on who runs the command."""
    if inputs.settings.python:
        if not allows(inputs, host, host.python):
            raise BadInput(f"the project requires Python {inputs.pythons}, not {host.python}")
        return host.python
    choices = []
    if inputs.is_project and PYTHON_VERSION.is_file():
        with suppress(ValueError):  # pyenv also takes names such as `system`.
            choices.append(Python.parse(re.sub(r"(?s)\s.*", "", read_text(PYTHON_VERSION).strip())))
    if "python" not in host.given and inputs.lock and (inputs.is_project or inputs.keeps_hosts):
        choices.append(inputs.lock.python)
    nearest = sorted(PYTHONS, key=host.python.distance)
    for python in (*choices, host.python, *nearest):
        if allows(inputs, host, python):
            return python
    raise BadInput(f"the project requires Python {inputs.pythons}, which cudalock does not know")
