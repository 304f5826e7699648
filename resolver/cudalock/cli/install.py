"""`cudalock install`."""

import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from cudalock.cli.choose_lock import chosen_lock
from cudalock.cli.options import index_settings
from cudalock.cli.output import Output
from cudalock.cli.project import with_project_indexes
from cudalock.errors import BadInput, Incompatible
from cudalock.host.target import describe_host
from cudalock.install.base import checked_base, find_base
from cudalock.install.create import is_current
from cudalock.install.jupyter import register_kernel
from cudalock.install.prefix.layout import leftovers
from cudalock.install.swap.replacement import install
from cudalock.lock.lockfile import Lock
from cudalock.model.causes import Cause, Verdict
from cudalock.model.listing import counted
from cudalock.sources.uv import Uv
from cudalock.tokens import HIDDEN
from cudalock.urls import public_variable


def run(options: Namespace, output: Output) -> int:
    lock = chosen_lock(options.lock, output, by_host=not (options.ignore_host or options.download))
    if options.download:
        from cudalock.cli import download  # It brings in the solver.

        return download.run(lock, with_project_indexes(options, lock), output)
    verdict = Verdict()
    if not options.ignore_host:
        host = describe_host(toolchains=lock.toolchains)
        output.host = host
        verdict = lock.check(host)
    if verdict.causes:
        raise refusal_by_host(lock, verdict.causes)
    changed = _install(installable(lock, options, output), options, output)
    kernel = register_kernel(options.prefix) if options.kernel else None
    count = len(lock.pylock.packages) + len(lock.conda)
    if output.as_json:
        result = {
            "lock": str(lock.path),
            "prefix": str(options.prefix),
            "changed": changed,
            "installed": count,
            **({"kernel": str(kernel)} if kernel else {}),
        }
        compatible = None if options.ignore_host else True
        output.json({"compatible": compatible, **output.findings((), verdict.warnings), **result})
        return 0
    output.warnings(verdict.warnings)
    if changed:
        parts = [counted(count, "package")] if count or not lock.libtorch else []
        parts += [f"libtorch {lock.libtorch.version}"] if lock.libtorch else []
        output.line(f"Installed {' and '.join(parts)} in {options.prefix}")
        for ecosystem in sorted({each.ecosystem for each in lock.wrappers} - {"native"}):
            step = f"pin with `cudalock export --format {ecosystem}`, and work under `cudalock run`"
            output.note(step, "next")
    else:
        output.line(f"Nothing to do: {options.prefix} already matches {lock.path}")
    if kernel:
        output.line(f"Registered a Jupyter kernel in {kernel}")
    return 0


def refusal_by_host(lock: Lock, causes: Sequence[Cause]) -> Incompatible:
    hint = "resolve for this host with --fresh, or install for another with --ignore-host"
    return Incompatible(f"this host cannot run {lock.path}", causes, hints=[hint])


def installable(lock: Lock, options: Namespace, output: Output) -> Lock:
    """Returns the lock with its variables' secrets, and with its base where that is now."""
    lock = _with_secret_variables(lock, options, output) if lock.variables else lock
    if lock.base and options.base:
        lock = replace(
            lock, base=replace(lock.base, interpreter=str(find_base(options.base).interpreter))
        )
    elif options.base:
        raise BadInput(f"{lock.path} was built on no base", hints=["give --base to `resolve` too"])
    checked_base(lock)
    return lock


def installer(lock: Lock, options: Namespace) -> Uv:
    return Uv(index_settings(with_project_indexes(options, lock)))


def _install(lock: Lock, options: Namespace, output: Output) -> bool:
    """Whether there was anything to do."""
    if is_current(lock, options.prefix) and not leftovers(options.prefix.resolve()):
        return False
    return install(lock, options.prefix, installer(lock, options), output.note)


def _with_secret_variables(lock: Lock, options: Namespace, output: Output) -> Lock:
    """Each gets its secret from the project's files, or else from the variable of its name."""
    sources, variables = (with_project_indexes(options, lock).variables, os.environ), {}
    for name, locked in lock.variables.items():
        given = (source[name] for source in sources if name in source)
        value = next((each for each in given if public_variable(name, each) == locked), None)
        if value is None and HIDDEN in locked:
            text = f"{name} is not set: its secret is in neither the lock nor the project"
            output.note(text, "note")
        else:
            variables[name] = locked if value is None else value
    return replace(lock, variables=variables)
