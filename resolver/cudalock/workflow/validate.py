"""`validate`: for a lock, for an environment, or for a built program."""

from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.errors import BadInput, Incompatible
from cudalock.files import scratch_folder
from cudalock.host.target import describe_host
from cudalock.install.create import create
from cudalock.install.libtorch import FOLDER
from cudalock.install.prefix.layout import read_receipt
from cudalock.lock.lockfile import Lock, read_lock
from cudalock.model.causes import Outcome
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.sources.uv import python_in
from cudalock.validate import validation
from cudalock.validate.built_program import Linkage, check_program
from cudalock.validate.validation import Validation
from cudalock.workflow.findings import Findings, Subject, judging
from cudalock.workflow.install import chosen_lock, installer
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings


@dataclass(frozen=True)
class Validated:
    validation: Validation
    host: Host

    @property
    def findings(self) -> Findings:
        return Findings(Subject(self.host), self.validation.causes, self.validation.warnings)


def validate(settings: Settings, listener: Listener) -> Validated:
    """Validates the environment that is named, or else a fresh one made from the lock.

    Raises `BadInput` or `NoAnswer`, and `Incompatible` for a lock that this host cannot load.
    """
    settings.check_time_limit()
    if prefix := settings.prefix:
        if not python_in(prefix).exists():
            raise BadInput(f"{prefix} is not a Python environment")
        host = describe_host()
        return Validated(validate_prefix(prefix, host, settings, listener), host)
    lock = chosen_lock(settings.lock, listener)
    host = describe_host(toolchains=lock.toolchains)
    with judging(Subject(host)):
        return Validated(_validate_lock(lock, host, settings, listener), host)


def validate_prefix(
    prefix: Path, host: Host, settings: Settings, listener: Listener, project: Path | None = None
) -> Validation:
    with listener.progress("validating") as report:
        limit = settings.time_limit
        return validation.validate(prefix, host, limit, report, project, offline=settings.offline)


def validate_program(program: Path, settings: Settings) -> Linkage:
    """Checks which libtorch a built program would load. Raises `BadInput` or `NoAnswer`."""
    settings.check_time_limit()
    receipt = read_receipt(prefix := settings.environment)
    folder = prefix.absolute() / FOLDER / "lib" if receipt and receipt.libtorch else None
    if settings.lock:
        libtorch = read_lock(settings.lock).libtorch
        if not (libtorch and receipt and receipt.libtorch.get("version") == str(libtorch.version)):
            raise BadInput(
                f"the libtorch of {settings.lock} is not installed in {prefix}",
                hints=["give the environment with --prefix in place of the lock"],
            )
    if settings.prefix and not folder:
        raise BadInput(f"{prefix} is not an environment with a libtorch from `cudalock install`")
    use_gpu = not (folder and receipt) or receipt.use_gpu
    return check_program(program, folder, use_gpu=use_gpu, limit=settings.time_limit)


def left_out(found: Validation) -> str:
    """Returns what "everything loads" must leave out, as a phrase that follows it.

    The environment's receipt keeps that phrase for a `sync` with nothing to do.
    """
    failed = (check for check in found.failures if check.file or not check.optional)
    names = list(dict.fromkeys(check.module if check.is_absent else check.name for check in failed))
    parts = filter(None, (some(names), "what was not read" * bool(found.unread)))
    return f" except {text}" if (text := " and ".join(parts)) else ""


def _validate_lock(lock: Lock, host: Host, settings: Settings, listener: Listener) -> Validation:
    if causes := lock.check(host, gpu=False).causes:
        raise Incompatible(f"this host cannot load {lock.path}", causes)
    with scratch_folder("validate-") as scratch:
        create(lock, scratch, installer(lock, settings), listener.status)
        result = validate_prefix(scratch, host, settings, listener)
    # The GPU rules do not stop a validation, which outranks them, but they can explain it.
    if result.outcome is Outcome.FAILED and host.gpus and not host.driver_problem:
        return replace(result, causes=lock.check(host).causes + result.causes)
    return result
