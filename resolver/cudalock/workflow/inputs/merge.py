"""Merging the given settings with the lock's and the project's, once for each target."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from packaging.pylock import Pylock
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.host.platforms import names_macos
from cudalock.lock.earlier import read_earlier
from cudalock.lock.inputs import located
from cudalock.lock.lockfile import DEFAULT_PATH, Lock
from cudalock.model.day import Day
from cudalock.model.settings import Values
from cudalock.project.collected import Choice, Collected, Stated
from cudalock.project.config import read_config
from cudalock.project.finding import project_files, usual_files
from cudalock.project.package_sources import name_of
from cudalock.project.reading import PYPROJECT, collect
from cudalock.project.requirement_text import UNNAMED, parse_requirement
from cudalock.project.tools.layers import EVERY_EXTRA
from cudalock.workflow.inputs import saved_flags
from cudalock.workflow.settings import Origin, Settings

if TYPE_CHECKING:
    from cudalock.project.editing.draft import Drafts
    from cudalock.solve.pythons import PythonChoice

INDEX_SETTINGS = ("index_url", "extra_index_urls", "find_links", "channels", "no_index")
_INPUT_SETTINGS = ("requirements", "files", "extras", "groups")


class Purpose(Enum):
    """What the inputs are read for, which decides how much of the lock applies."""

    RESOLVE = auto()
    CHECK = auto()
    REMOVE = auto()
    SYNC = auto()
    EXPLAIN = auto()
    WHY = auto()


class Settled(TypedDict, total=False):
    """What has been found for a first lock. None says that the search found nothing."""

    day: Day | None
    python: "PythonChoice | None"


@dataclass(frozen=True)
class Amendments:
    """What `add`, `remove` or a fix has changed, of which nothing is written yet."""

    drafts: "Drafts | None" = None
    values: Mapping[str, Values] = field(default_factory=dict)
    """The changed settings of each target."""
    settled: Mapping[str, Settled] = field(default_factory=dict)
    """By target. A fix was solved with these, and may move the pins that they were found from."""
    starts_over: bool = False
    """Whether a fix is for other releases altogether, so that the lock's are not to be kept."""
    logins: Mapping[str, str] = field(default_factory=dict)
    """For a URL that `add` writes without its login, its start without and with that."""
    applied: tuple[int, ...] = ()
    """The numbers of the fixes among them."""


@dataclass(frozen=True)
class Inputs:
    """Everything that one lock is made from."""

    settings: Settings
    purpose: Purpose = Purpose.EXPLAIN
    amendments: Amendments = Amendments()
    given: Settings = field(default_factory=Settings)
    """What the command was told, from which `inputs_for` makes these again."""
    target: str = ""
    path: Path = DEFAULT_PATH
    lock: Lock | None = None
    """The lock at `path`, if its flags, hosts and day apply."""
    follows_lock: bool = False
    """Whether they would apply if there were one."""
    keeps_hosts: bool = False
    is_project: bool = False
    """Whether the project in the current folder is what is asked for."""
    is_inferred: bool = False
    """Whether it has no file in a usual place, so that its imports say what it needs too."""
    typed: tuple[str, ...] = ()
    """The requirements that no file has."""
    added: tuple[str, ...] = ()
    """Requirements and files that were given in place of the project's, and join those instead."""
    saved_flags: Mapping[str, Any] = field(default_factory=dict)
    """The `flags` table of the new lock."""

    # These are known once the files have been read.
    pythons: SpecifierSet = field(default_factory=SpecifierSet)
    choices: Sequence[Choice] = ()
    preferred: Mapping[str, Stated[Version]] = field(default_factory=dict)
    from_prose: Mapping[str, str] = field(default_factory=dict)
    """These two are as `Collected` has them."""
    has_cutoff_setting: bool = False
    """Whether another tool's settings have an `exclude-newer`."""

    @property
    def is_about_lock(self) -> bool:
        """Whether the lock's own hosts are meant, even on the machine that made it."""
        return bool(self.settings.upgrade) or self.purpose in (Purpose.CHECK, Purpose.WHY)

    @property
    def starts_over(self) -> bool:
        """Whether the lock's pins and Python are given up, as its files no longer bind."""
        is_new = self.settings.infer and self.lock and not (self.lock.flags or {}).get("infer")
        return bool(is_new) or self.amendments.starts_over

    @property
    def folder(self) -> Path:
        """The folder whose history dates what is asked for."""
        files = () if self.is_inferred else self.settings.files
        return Path(files[0]).parent if files else Path()

    def with_found(self, **values: object) -> "Inputs":
        """Returns the inputs with settings that cudalock chose, so that a fix spells them out."""
        return replace(self, settings=self.settings.replaced(Origin.FOUND, values))

    def with_saved(self, **flags: object) -> "Inputs":
        return replace(self, saved_flags={**self.saved_flags, **flags})


def inputs_for(
    given: Settings, purpose: Purpose, amendments: Amendments | None = None
) -> list[Inputs]:
    """Returns the inputs of each target, or of the one lock. Raises `BadInput`."""
    common, targets = read_config(PYPROJECT)
    if unknown := [name for name in given.targets if name not in targets]:
        hint = f"it has {', '.join(targets) or 'none'}"
        raise BadInput(f"[tool.cudalock.targets] has no {unknown[0]}", hints=[hint])
    chosen = list(dict.fromkeys(given.targets or (targets if _is_project(given) else ())))
    if given.lock and chosen[1:]:
        raise BadInput("-o names one lock, and there are several targets", hints=["add --target"])
    return [
        _merged(given, purpose, amendments or Amendments(), name, targets.get(name, common))
        for name in chosen or [""]
    ]


def one_target(given: Settings, purpose: Purpose) -> Inputs:
    """Returns the inputs of a command that takes one target at a time. Raises `BadInput`."""
    first, *others = inputs_for(given, purpose)
    if others:
        names = ", ".join(each.target for each in (first, *others))
        raise BadInput(f"there are several targets: {names}", hints=["choose one with --target"])
    return first


def _merged(
    given: Settings, purpose: Purpose, amendments: Amendments, target: str, table: Values
) -> Inputs:
    path = given.lock or (Path(f"pylock.{target}.toml") if target else DEFAULT_PATH)
    named = (*given.requirements, *given.files)
    # To explain some requirements is to ask about them alone.
    follows_lock = purpose is not Purpose.EXPLAIN or not named
    old = _earlier(path) if follows_lock and not given.fresh else None
    lock = old if isinstance(old, Lock) else None
    added = named if old and named and _would_drop(given, table, old) else ()

    settings = replace(given, files=()) if added else given
    amended = amendments.values.get(target, {})
    if lock:
        own = saved_flags.recalled(settings, lock, table, with_inputs=bool(added or not named))
        settings = settings.replaced(Origin.LOCK, {k: own[k] for k in own if k not in amended})
    settings = settings.replaced(Origin.AMENDED, amended)
    to_save, typed = saved_flags.to_save(vars(settings), path.parent), settings.requirements

    is_project = _is_project(settings) or bool(added and not settings.files)
    settings = settings.filled(Origin.TABLE, _applying(table, settings, target, is_project))
    is_inferred = False
    if is_project and not settings.files:
        # Requirements that were typed or are in the table outrank what a search would find.
        is_typed = lock and lock.request.get("requirements") and not lock.taken
        may_search = not (is_typed or table.get("requirements"))
        files, is_inferred = project_files(Path(), may_search=may_search, infer=settings.infer)
        settings = settings.replaced(Origin.FOUND, {"files": files})
    if added:
        settings = replace(settings, files=(*settings.files, *given.files))
    if target and not settings.hosts:  # Whoever resolves it, it is the same machine.
        platform = "macos-arm64" if names_macos(settings.distro) else "linux-x86_64"
        settings = settings.filled(Origin.FOUND, {"platform": platform})
    if lock and not (settings.requirements or settings.files or is_inferred):
        texts = map(str, lock.request.get("requirements", ()))
        typed = tuple(located(text, lock.path.parent) for text in texts)
        settings = replace(settings, requirements=typed)
    is_same = lock and not (target or settings.hosts) and saved_flags.keeps_hosts(given, lock)
    return Inputs(
        settings,
        purpose,
        amendments,
        given,
        target,
        path,
        lock,
        follows_lock=follows_lock,
        keeps_hosts=bool(is_same),
        is_project=is_project,
        is_inferred=is_inferred,
        typed=typed,
        added=added,
        saved_flags=to_save,
    )


def _applying(table: Values, settings: Settings, target: str, is_project: bool) -> Values:
    """Returns the part of `[tool.cudalock]` that applies. Other requests get only its indexes."""
    listed = tuple(text for text in table.get("requirements", ()) if is_wanted(text, settings))
    if is_project:
        return {**table, "requirements": listed}
    if target:
        return {name: value for name, value in table.items() if name not in _INPUT_SETTINGS}
    return {name: table[name] for name in INDEX_SETTINGS if name in table}


def is_wanted(text: str, settings: Settings) -> bool:
    """Returns whether `without` leaves in one of the project's requirements."""

    def identity(text: str) -> str | None:
        name = name_of(requirement := parse_requirement(text))
        return requirement.url if name == UNNAMED else name

    return not settings.without or identity(text) not in map(identity, settings.without)


def read_files(settings: Settings, platform: str) -> Collected:
    """Reads the files, with their chosen extras and groups. Raises `BadInput`."""
    extras = [*settings.extras, *[EVERY_EXTRA] * settings.all_extras]
    return collect(settings.files, platform, extras, settings.groups)


def _is_project(settings: Settings) -> bool:
    return _share(settings.files, [PYPROJECT]) or not (settings.requirements or settings.files)


def _earlier(path: Path) -> Lock | Pylock | None:
    with suppress(BadInput):  # The command says so, where it matters.
        return read_earlier(path) if path.is_file() else None
    return None


def _would_drop(given: Settings, table: Values, old: Lock | Pylock) -> bool:
    """Returns whether the lock has something that the project asks for, and `given` does not."""
    lock = old if isinstance(old, Lock) else None
    saved = saved_flags.saved_in(lock) if lock else {}
    own = Settings().filled(Origin.LOCK, saved).filled(Origin.TABLE, table)
    usual = (*table.get("files", ()), *usual_files(Path()))
    own, platform = replace(own, files=own.files or usual), lock.platform if lock else ""
    if given.files and (_share(given.files, usual) or not _share(own.files, usual)):
        return False  # The project's file is named, or the lock is another file's.
    collected = read_files(own, platform)
    packages = (old.pylock if isinstance(old, Lock) else old).packages
    locked = {*lock.requested, *(w.name for w in lock.wrappers)} if lock else set()
    locked |= {each.name for each in packages if not (lock and (each.wheels or each.sdist))}
    asked = _names_in(collect(given.files, platform), given.requirements)
    taken = {name for names in lock.taken.values() for name in names} if lock else set()
    return bool((_names_in(collected, table.get("requirements", ())) & locked | taken) - asked)


def _share(files: Sequence[str | Path], others: Sequence[str | Path]) -> bool:
    return not set(map(os.path.realpath, files)).isdisjoint(map(os.path.realpath, others))


def _names_in(collected: Collected, more: Sequence[str]) -> set[str]:
    own = {collected.project.name} if collected.project else set()
    return own | _names([*more, *(line.text for line in collected.requirements)])


def _names(texts: Sequence[str]) -> set[str]:
    return {name_of(parse_requirement(text)) for text in texts}
