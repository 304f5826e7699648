"""What a command is for when its flags do not say: the project in this folder, and its targets."""

import copy
import os
import re
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.pylock import Pylock

from cudalock.cli import recall
from cudalock.cli.files import add_options, collect, extras_of, layers_of
from cudalock.cli.requirements import parse_requirement
from cudalock.cli.sources import name_of
from cudalock.errors import BadInput
from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.host.platforms import names_macos
from cudalock.lock.earlier import read_earlier
from cudalock.lock.inputs import located
from cudalock.lock.lockfile import DEFAULT_PATH, Lock
from cudalock.project.collected import OTHER_FILES, SETUP_SCRIPT, Collected, editable
from cudalock.project.config import Values, read_config
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.tools.layers import Selection
from cudalock.tokens import UnsetVariable

PYPROJECT = Path("pyproject.toml")
_INPUT_FLAGS = ("requirements", "requirement", "extra", "group")
_INDEX_FLAGS = ("index_url", "extra_index_url", "find_links", "channel", "no_index")
_REPLACED = ("host", "gpu", "toolchain")


def jobs(options: Namespace) -> list[Namespace]:
    """The flags for each lock, with its `target` and `output` set. Raises `BadInput`."""
    options = _copy(options)
    options.requirements += map(editable, options.editable)
    common, targets = _tables(PYPROJECT)
    if unknown := [name for name in options.target if name not in targets]:
        hint = f"it has {', '.join(targets) or 'none'}"
        raise BadInput(f"[tool.cudalock.targets] has no {unknown[0]}", hints=[hint])
    chosen = list(dict.fromkeys(options.target or (targets if _is_project(options) else ())))
    if options.output and chosen[1:]:
        raise BadInput("-o names one lock, and there are several targets", hints=["add --target"])
    return [_job(options, name, targets.get(name, common)) for name in chosen or [""]]


def _job(typed: Namespace, target: str, table: Values) -> Namespace:
    job = _copy(typed)
    job.target, job.recalled, job.added, job.settled = target, {}, [], {}
    job.typed_flags = {flag for flag, value in vars(typed).items() if value}
    job.output = typed.output or (Path(f"pylock.{target}.toml") if target else DEFAULT_PATH)
    job.is_about_lock = any(getattr(job, flag, None) for flag in ("check", "upgrade", "why"))
    has_inputs = bool(typed.requirements or typed.requirement)
    # To explain some requirements is to ask about them alone.
    job.follows_lock = typed.command != "explain" or job.is_about_lock or not has_inputs
    old = _earlier(job.output) if job.follows_lock and not typed.fresh else None
    lock = old if isinstance(old, Lock) else None
    if old and has_inputs and _would_drop(typed, table, old):
        job.added, job.requirement, has_inputs = (
            [*typed.requirements, *typed.requirement],
            [],
            False,
        )
    if lock:
        recall.recall(job, lock, table, with_inputs=not has_inputs)
    vars(job).update(amended := typed.amended.get(target, {}))
    job.recalled = {flag: value for flag, value in job.recalled.items() if flag not in amended}
    job.flags, job.typed = recall.to_record(job), list(job.requirements)

    job.is_project = _is_project(job) or bool(job.added and not job.requirement)
    others = (flag for flag in table if flag not in _INPUT_FLAGS) if target else _INDEX_FLAGS
    listed = [text for text in table.get("requirements", ()) if is_wanted(text, job)]
    own = table | {"requirements": listed}
    _fill(job, own if job.is_project else {f: table[f] for f in others if f in table})
    job.table = table if job.is_project or target else {}
    if job.is_project and not job.requirement:
        job.requirement = default_files(Path())
    job.requirement += typed.requirement if job.added else ()
    if target and not (job.host or job.platform):  # Whoever resolves it, it is the same machine.
        job.platform = "macos-arm64" if names_macos(job.distro) else "linux-x86_64"
    if lock and not (job.requirements or job.requirement):
        texts = map(str, lock.request.get("requirements", ()))
        job.typed = [located(text, lock.path.parent) for text in texts]
        job.requirements = list(job.typed)
    job.keeps_hosts = bool(lock and not (target or job.host) and recall.keeps_hosts(typed, lock))
    job.lock = lock
    return job


def is_wanted(text: str, job: Namespace) -> bool:
    """For one of the project's requirements."""
    return not job.without or not _names([text]) & _names(job.without)


def _is_project(job: Namespace) -> bool:
    return _share(job.requirement, [PYPROJECT]) or not (job.requirements or job.requirement)


def _earlier(path: Path) -> Lock | Pylock | None:
    with suppress(BadInput):  # The command says so, where it matters.
        return read_earlier(path) if path.is_file() else None
    return None


def _would_drop(typed: Namespace, table: Values, old: Lock | Pylock) -> bool:
    """Whether the lock has something that the project asks for, and the typed inputs lack."""
    lock = old if isinstance(old, Lock) else None
    job = Namespace(requirement=[], extra=[], all_extras=False, group=[])
    for values in (recall.recalled(lock) if lock else {}, table):
        _fill(job, {flag: values[flag] for flag in vars(job) if flag in values})
    usual = [*table.get("requirement", ()), *default_files(Path())]
    files, platform = job.requirement or usual, lock.platform if lock else ""
    if typed.requirement and (_share(typed.requirement, usual) or not _share(files, usual)):
        return False  # The project's file is named, or the lock is another file's.
    collected = collect(files, platform, extras_of(job), job.group)
    packages = (old.pylock if isinstance(old, Lock) else old).packages
    locked = {*lock.requested, *(w.name for w in lock.wrappers)} if lock else set()
    locked |= {each.name for each in packages if not (lock and (each.wheels or each.sdist))}
    given = _names_in(collect(typed.requirement, platform), typed.requirements)
    return bool(_names_in(collected, table.get("requirements", ())) & locked - given)


def _share(files: Sequence[str | Path], others: Sequence[str | Path]) -> bool:
    return not set(map(os.path.realpath, files)).isdisjoint(map(os.path.realpath, others))


def _names_in(collected: Collected, more: Sequence[str]) -> set[str]:
    own = {collected.project.name} if collected.project else set()
    return own | _names([*more, *(line.text for line in collected.requirements)])


def _names(texts: Sequence[str]) -> set[str]:
    return {name_of(parse_requirement(text)) for text in texts}


def with_project_indexes(options: Namespace, lock: Lock) -> Namespace:
    """A lock has no secrets, and its project may. Raises `BadInput`.

    That is the one beside it, or for a lock in a folder of its own the one in the current folder.
    """
    options, path = _copy(options), lock.path
    is_beside = any(path.with_name(name).exists() for name in (PYPROJECT.name, *OTHER_FILES))
    folder = path.parent if is_beside else Path()
    common, targets = _tables(folder / PYPROJECT)
    table, saved = targets.get(path.name.split(".")[1], common), recall.recalled(lock)
    files = saved.get("requirement") or [folder / f for f in table.get("requirement", ())]
    collected = Collected()
    for file in (files := files or default_files(folder)):
        # An install needs none of these files, so what is wrong with them is not its concern.
        try:
            collect([file], lock.platform, collected=collected)
        except BadInput as error:
            if isinstance(error, UnsetVariable) and not options.offline:
                raise
    # A folder of wheels need not be here, since the lock has each file's own path.
    collected.lists["find_links"] = [
        each for each in collected.lists["find_links"] if "://" in each
    ]
    options.links = [line.text for line in (*collected.requirements, *collected.constraints)]
    options.variables = collected.variables
    options.links += table.get("requirements", ())
    job = Namespace(requirement=[*files, path])
    options.layers = [] if options.offline else layers_of(job, (), Selection())
    if not options.offline:
        _fill(options, {flag: table[flag] for flag in _INDEX_FLAGS if flag in table})
        add_options(options, collected)
        saved["find_links"] = [each for each in saved.get("find_links", ()) if "://" in each]
        _fill(options, {f: saved[f] for f in _INDEX_FLAGS[:3] if f in saved})
    return options


def target_names() -> list[str]:
    return list(_tables(PYPROJECT)[1])


def _tables(path: Path) -> tuple[Values, dict[str, Values]]:
    has_table = path.is_file() and b"cudalock" in read_start(path, MAX_TOML_BYTES)
    return read_config(Pyproject(path)) if has_table else ({}, {})


def default_files(folder: Path) -> list[Path]:
    """Many a pyproject.toml is only for packaging or for tools, and the dependencies lie beside."""
    project = Pyproject(folder / PYPROJECT) if (folder / PYPROJECT).exists() else None
    own = [project.path] if project and project.has_requirements else []
    others = [path for name in OTHER_FILES if (path := folder / name).exists()]
    if project and project.has_dependencies:
        return own
    is_setup = others[1:] and not own and _is_setup_script(others[-1])
    return [*own, *others[:1], *(others[-1:] if is_setup else ())]


def _is_setup_script(path: Path) -> bool:
    """Some projects give that name to an installer of their own, which must not be run."""
    text = read_start(path, MAX_TOML_BYTES) if path.name == SETUP_SCRIPT else b""
    return bool(re.search(rb"(?m)^\s*(from|import) (setuptools|distutils|skbuild)", text))


def _fill(job: Namespace, values: Values) -> None:
    """A flag replaces a value, or adds to a list that does not describe the machine."""
    for flag, value in values.items():
        given: Any = getattr(job, flag)
        if isinstance(value, list) and not (given and flag in _REPLACED):
            setattr(job, flag, list(dict.fromkeys([*(given or ()), *value])))
        elif not given:
            setattr(job, flag, value)


def _copy(options: Namespace) -> Namespace:
    return Namespace(**{name: copy.copy(value) for name, value in vars(options).items()})
