"""`install`, and choosing the lock that a command is for when it names none."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.errors import BadInput, Incompatible
from cudalock.host.target import describe_host
from cudalock.install.base import checked_base, find_base
from cudalock.install.create import is_current
from cudalock.install.jupyter import register_kernel
from cudalock.install.prefix.layout import leftovers
from cudalock.lock.lockfile import DEFAULT_PATH, Lock, read_lock
from cudalock.model.causes import Cause, Verdict
from cudalock.model.host import Host
from cudalock.project.config import read_config
from cudalock.project.reading import PYPROJECT
from cudalock.sources.uv import Uv
from cudalock.tokens import HIDDEN
from cudalock.urls import public_variable
from cudalock.workflow.findings import Findings, Refusal, Subject, judging
from cudalock.workflow.inputs.indexes import secrets_for
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings


@dataclass(frozen=True)
class Installation:
    lock: Lock
    prefix: Path
    findings: Findings
    """It has no host if that was not checked."""
    is_changed: bool
    kernel: Path | None
    """The folder of the Jupyter kernel that was registered."""


def install(settings: Settings, listener: Listener) -> Installation:
    """Checks the host, and installs the lock. Raises `Incompatible`, `BadInput` or `NoAnswer`."""
    from cudalock.install.swap import replacement

    lock = chosen_lock(settings.lock, listener, by_host=not settings.ignore_host)
    prefix = settings.environment
    host = None if settings.ignore_host else describe_host(toolchains=lock.toolchains)
    verdict = lock.check(host) if host else Verdict()
    with judging(subject := Subject(host)):
        if verdict.causes:
            raise unfit_host(lock, verdict.causes)
        whole = installable(lock, settings, listener)
        is_changed = not is_settled(whole, prefix) and replacement.install(
            whole, prefix, installer(whole, settings), listener.status
        )
    kernel = register_kernel(prefix) if settings.kernel else None
    return Installation(lock, prefix, Findings(subject, (), verdict.warnings), is_changed, kernel)


def is_settled(lock: Lock, prefix: Path) -> bool:
    """Returns whether the lock is installed, and no interrupted swap is left to finish."""
    return is_current(lock, prefix) and not leftovers(prefix.resolve())


def unfit_host(lock: Lock, causes: Sequence[Cause]) -> Incompatible:
    hint = "resolve for this host with --fresh, or install for another with --ignore-host"
    return Incompatible(f"this host cannot run {lock.path}", causes, hints=[hint])


def installable(lock: Lock, settings: Settings, listener: Listener) -> Lock:
    """Returns the lock with its variables' secrets, and with its base where that is now."""
    lock = _with_secret_variables(lock, settings, listener) if lock.variables else lock
    if lock.base and settings.base:
        interpreter = str(find_base(settings.base).interpreter)
        lock = replace(lock, base=replace(lock.base, interpreter=interpreter))
    elif settings.base:
        raise BadInput(f"{lock.path} was built on no base", hints=["give --base to `resolve` too"])
    checked_base(lock)
    return lock


def installer(lock: Lock, settings: Settings) -> Uv:
    return Uv(secrets_for(lock, settings).indexes())


def chosen_lock(named: Path | None, listener: Listener, *, by_host: bool = True) -> Lock:
    """Returns the named lock, or the target's that fits. Raises `BadInput` or `Incompatible`."""
    if named:
        return read_lock(named)
    paths = [Path(f"pylock.{name}.toml") for name in read_config(PYPROJECT)[1]]
    if not paths and not DEFAULT_PATH.exists():
        paths = sorted(Path().glob("pylock.*.toml"))
    return fitting_lock(list(map(read_lock, paths or [DEFAULT_PATH])), listener, by_host=by_host)


def fitting_lock(
    locks: list[Lock], listener: Listener, *, by_host: bool = True, how: str = "name one"
) -> Lock:
    """`how` says how to choose among several. Raises `BadInput` or `Incompatible`."""
    if not locks[1:]:
        return locks[0]
    if by_host:
        toolchains = {name for lock in locks for name in lock.toolchains}
        locks = _fitting(locks, describe_host(toolchains=toolchains))
    if locks[1:]:
        names = ", ".join(str(lock.path) for lock in locks)
        raise BadInput(f"there are several locks to choose from: {names}", hints=[how])
    listener.status(f"using {locks[0].path}")
    return locks[0]


def _fitting(locks: list[Lock], host: Host) -> list[Lock]:
    """A host with a GPU gets no lock for the CPU if one for a GPU was meant for its platform."""
    alike = [lock for lock in locks if lock.platform == host.platform] or locks
    alike = [lock for lock in alike if lock.use_gpu == host.is_gpu_target] or alike
    if fitting := [lock for lock in alike if not lock.check(host).causes]:
        return fitting
    error = Incompatible(
        f"this host cannot run {' or '.join(str(lock.path) for lock in alike)}",
        [cause for lock in alike for cause in lock.check(host).causes],
        hints=["add a target for it, or name a lock"],
    )
    raise Refusal(error, Subject(host))


def _with_secret_variables(lock: Lock, settings: Settings, listener: Listener) -> Lock:
    """Each gets its secret from the project's files, or else from the variable of its name."""
    sources, variables = (secrets_for(lock, settings).variables, os.environ), {}
    for name, locked in lock.variables.items():
        given = (source[name] for source in sources if name in source)
        value = next((each for each in given if public_variable(name, each) == locked), None)
        if value is None and HIDDEN in locked:
            listener.note(f"{name} is not set: its secret is in neither the lock nor the project")
        else:
            variables[name] = locked if value is None else value
    return replace(lock, variables=variables)
