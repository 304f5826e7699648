"""A fix as a whole command line, and as changes to the project's files and to the settings."""

import copy
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.errors import BadInput
from cudalock.lock.lockfile import DEFAULT_PATH
from cudalock.model.advice import DropPins, Steps, UseInstead
from cudalock.model.causes import Fix
from cudalock.model.conda import CondaRequirement
from cudalock.model.ecosystems import is_foreign
from cudalock.model.listing import some
from cudalock.model.request import NO_CUTOFF
from cudalock.model.settings import Values, words
from cudalock.project.collected import OTHER_FILES
from cudalock.project.editing.draft import Drafts, Edit, Entry
from cudalock.project.editing.entries import Entries, repinned
from cudalock.project.editing.toml import Keys, Toml
from cudalock.project.manifests import is_manifest
from cudalock.project.package_sources import name_of
from cudalock.project.reading import PYPROJECT, is_edited_by_hand, is_toml, is_yaml
from cudalock.project.requirement_text import parse_requirement, public_requirement
from cudalock.urls import public, public_channel
from cudalock.workflow.inputs.merge import Amendments, Inputs
from cudalock.workflow.settings import Origin, Settings

_SPELLED_OUT = (
    *("hosts", "driver", "gpus", "distro", "glibc", "python", "platform", "toolchains", "base"),
    *("cuda", "as_of", "exclude_newer", "no_build", "allow", "pre", "only_binary", "no_binary"),
    *("constraints", "overrides", "no_index", "trusted_hosts", "keyring_provider"),
    *("index_url", "extra_index_urls", "find_links", "channels", "offline"),
)
"""Both `resolve` and `explain` take these."""
_ADDED_TO = ("overrides", "constraints", "additions", "without", "allow")
"""A fix adds to these lists, and replaces any other setting."""


@dataclass(frozen=True)
class Remedy:
    """A fix as its user can follow it."""

    message: str
    args: tuple[str, ...] = ()
    """All the arguments with which `resolve` succeeds. An action has none."""
    lock: Path = DEFAULT_PATH
    edits: tuple[Edit, ...] | None = None
    """None unless the request came from files, and `--apply-fix` can change them."""
    beside_edits: tuple[str, ...] = ()
    """The arguments that it changes, since no file has them."""


@dataclass(frozen=True)
class _Plan:
    drafts: Drafts
    """They include whatever the command had changed before."""
    typed: tuple[str, ...]
    """The requirements that no file has."""
    values: Values
    """The settings that the lock is to keep, since no file has them."""


def remedy_for(fix: Fix, inputs: Inputs | None) -> Remedy:
    if fix.is_action:
        return Remedy(fix.message)
    inputs = inputs or Inputs(Settings())
    fix = _for_manifests(_for_inferred(fix, inputs), inputs)
    remedy = Remedy(fix.message, _arguments(fix, inputs) * fix.is_solved, inputs.path)
    if not ((inputs.settings.files or not fix.requirements) and (plan := _plan(fix, inputs))):
        if files := _manifests_moved(fix, inputs):
            # A lock alone would be for a release that the project does not build.
            return replace(remedy, message=f"{fix.message}; {some(files)} must then say so too")
        return remedy
    new = (public_requirement(each) for each in plan.typed if each not in inputs.typed)
    return replace(
        remedy, edits=tuple(plan.drafts.edits()), beside_edits=(*new, *words(plan.values))
    )


def amended(fix: Fix, inputs: Inputs) -> Amendments | None:
    """Returns the command's amendments with the fix's too, or None if it cannot be applied."""
    if not (plan := _plan(_for_manifests(_for_inferred(fix, inputs), inputs), inputs)):
        return None
    before, said_by = inputs.amendments, inputs.settings.said_by
    own = said_by(Origin.AMENDED)
    changed = _added_to(plan.values, {**said_by(Origin.GIVEN), **said_by(Origin.LOCK), **own})
    values = {**before.values, inputs.target: {**own, **changed, "requirements": plan.typed}}
    if not (fix.requirements or "additions" in changed):
        before = replace(before, settled={}, starts_over=True)
    return replace(before, drafts=plan.drafts, values=values)


def _manifests_moved(fix: Fix, inputs: Inputs) -> list[str]:
    """Returns the other languages' files that name a wrapper which the fix changes."""
    olds, found = {old for old, _ in fix.moves}, []
    for file in (each for each in inputs.settings.files if is_manifest(Path(each))):
        with suppress(BadInput):
            listed = Entries([file], Drafts(), "", is_project=False)
            found += [file] * any(entry.line.text in olds for _, entry, _ in listed)
    return found


def _for_inferred(fix: Fix, inputs: Inputs) -> Fix:
    """Returns a fix that only adds by `--with`, where anything typed would be all that is asked."""
    has_no_list = inputs.settings.infer or all(map(is_edited_by_hand, inputs.settings.files))
    if not (inputs.is_inferred and has_no_list and fix.moves) or any(old for old, _ in fix.moves):
        return fix
    settings = (*fix.settings, ("additions", tuple(new for _, new in fix.moves)))
    return replace(fix, requirements=(), moves=(), settings=settings)


def _for_manifests(fix: Fix, inputs: Inputs) -> Fix:
    """Returns the fix with exact releases for dropped pins, where another tool would choose."""
    if not isinstance(steps := fix.advice, Steps) or not isinstance(steps.steps[0], DropPins):
        return fix
    if not _manifests_moved(fix, inputs):
        return fix
    releases = steps.steps[0].releases
    pins = {name: f"{name}=={version}" for name, version, *_ in map(str.split, releases)}
    return replace(
        fix,
        advice=Steps((UseInstead(releases),), steps.caveat),
        requirements=tuple(pins.get(text, text) for text in fix.requirements),
        moves=tuple((old, pins.get(new, new)) for old, new in fix.moves),
    )


def _changed(fix: Fix, inputs: Inputs) -> dict[str, Any]:
    """Returns the fix's settings. Leaving a cutoff out must lift another tool's too."""
    values = dict[str, Any](fix.settings)
    if inputs.has_cutoff_setting and "exclude_newer" in values:
        values["exclude_newer"] = values["exclude_newer"] or NO_CUTOFF
    return values


def _added_to(changed: Values, before: Values) -> Values:
    added = (name for name in _ADDED_TO if name in changed)
    return {**changed, **{name: (*(before.get(name) or ()), *changed[name]) for name in added}}


def _is_outside_pythons(changed: Values, inputs: Inputs) -> bool:
    return bool(changed.get("python")) and not inputs.pythons.contains(f"{changed['python']}.99")


def _arguments(fix: Fix, inputs: Inputs) -> tuple[str, ...]:
    if not fix.requirements:  # It is about the project in this folder, whose files have the rest.
        settings = inputs.given.replaced(Origin.AMENDED, inputs.settings.said_by(Origin.AMENDED))
        inputs = replace(inputs, settings=settings)
    of_files = () if fix.requirements else ("infer", "additions", "without")
    values = inputs.settings.values(*_SPELLED_OUT, *of_files)
    values |= {**_added_to(_changed(fix, inputs), values), **_of_the_project(fix, inputs)}
    values["channels"] = channels = tuple(map(public_channel, values["channels"] or ()))
    values["fresh"] = bool(fix.requirements) and _is_whole(inputs)
    own = (w if w.endswith(channels) else public(w, is_file=" @ " in w) for w in words(values))
    implied = () if values.get("files") or not fix.requirements else fix.implied
    return (*map(public_requirement, fix.requirements), *implied, *own)


def _of_the_project(fix: Fix, inputs: Inputs) -> Values:
    """A `pyproject.toml` is more than its requirements, so it stays unless it is in the way."""
    settings, changed = inputs.settings, _changed(fix, inputs)
    if not any(map(is_toml, settings.files)) or _is_outside_pythons(changed, inputs):
        return {}
    if any(
        value is None and name in settings.said_by(Origin.TABLE) for name, value in fix.settings
    ):
        return {}
    gone = (re.sub(r"(?<=\w)[^\w.:/-].*", "", old) for old, _ in fix.moves if old)
    without = tuple(dict.fromkeys([*settings.without, *gone]))
    kept = settings.values("files", "extras", "all_extras", "groups")
    return kept | {"targets": inputs.target, "without": without}


def _is_whole(inputs: Inputs) -> bool:
    """Returns whether a lock must add nothing. A fix that left out the project must keep it."""
    has_project = any(map(os.path.exists, (PYPROJECT.name, *OTHER_FILES)))
    return os.path.isfile(inputs.path) and (inputs.follows_lock or not has_project)


def _plan(fix: Fix, inputs: Inputs) -> _Plan | None:
    """Returns None for an action, and where what must change is not written out in the files."""
    if fix.is_action:
        return None
    drafts, typed = copy.deepcopy(inputs.amendments.drafts or Drafts()), list(inputs.typed)
    try:
        files = [each for each in inputs.settings.files if fix.moves or is_toml(each)]
        entries = Entries(files, drafts, inputs.target, is_project=inputs.is_project)
        if not all(_move(old, new, typed, entries, inputs) for old, new in fix.moves):
            return None
        changed = _changed(fix, inputs)
        if _is_outside_pythons(changed, inputs):
            for path in filter(is_toml, entries.editors):
                _allow_python(changed["python"], inputs.pythons, Toml(drafts.of(path)))
        rest = {k: value for k, value in changed.items() if not _set(k, value, inputs, drafts)}
        return _Plan(drafts, tuple(typed), rest)
    except BadInput:
        return None


def _move(old: str, new: str, typed: list[str], entries: Entries, inputs: Inputs) -> bool:
    """Changes one requirement in the files and in `typed`. Returns whether either had it."""
    if not old:  # It may be conda's build of a package, which only some files have a place for.
        if inputs.is_inferred and not inputs.settings.files:  # It would be all that is asked for.
            return False
        paths = (path for path in entries.editors if is_yaml(path) or is_toml(path))
        if inputs.settings.files:
            entries.editors[next(paths, next(iter(entries.editors)))].add(new, None)
        else:
            typed.append(new)
        return True
    was, own = parse_requirement(old), [t for t in typed if public_requirement(t) == old]
    typed[:] = filter(None, (new if text in own else text for text in typed))

    def is_meant(entry: Entry, listed: Requirement) -> bool:
        if isinstance(was, CondaRequirement):
            return listed == was
        is_read = not entry.section or entry.section[:2] in (each[:2] for each in inputs.choices)
        # An extra that another names has that one's marker too, so ours may be only a part.
        marker = str(listed.marker or "")
        is_alike = marker in str(was.marker or "") or "extra" in marker
        return is_read and is_alike and listed.specifier == was.specifier

    def moved(entry: Entry, _: Requirement) -> str:
        is_kept = new and name_of(parse_requirement(new)) == name_of(was)
        return repinned(entry, parse_requirement(new)) if is_kept else new

    if entries.change(name_of(was), is_meant, moved) or own:
        return True
    # In a manifest, it may have moved along with another.
    now = [listed.specifier for _, listed in entries.named(name_of(was))]
    return bool(new) and is_foreign(was.name) and now == [parse_requirement(new).specifier]


def _set(name: str, value: Any, inputs: Inputs, drafts: Drafts) -> bool:
    """Changes a setting in `[tool.cudalock]`. Returns whether the lock then need not keep it."""
    if not ((inputs.is_project or inputs.target) and PYPROJECT.is_file()):
        return False
    toml, key = Toml(drafts.of(PYPROJECT)), name.replace("_", "-")
    own: Keys = ("tool", "cudalock", "targets", inputs.target, key)
    having = [keys for keys in (own, ("tool", "cudalock", key)) if toml.get(*keys) is not None]
    if value is None:
        for keys in having:
            toml.remove(keys)
        return False
    if not (inputs.target or having):
        return False
    value = _added_to({name: value}, {name: toml.get(*having[0])} if having else {})[name]
    toml.set(own if inputs.target else having[0], [*value] if isinstance(value, tuple) else value)
    return name not in inputs.settings.said_by(Origin.GIVEN)


def _allow_python(series: str, pythons: SpecifierSet, toml: Toml) -> None:
    """Widens the project's range of Pythons, which keeps the bounds that admit the series."""
    kept = [str(each) for each in pythons if each.contains(f"{series}.99")]
    has_floor = any(each.startswith(">") for each in kept)
    allowed = str(SpecifierSet(",".join(kept if has_floor else [f">={series}", *kept])))
    for keys in (("project", "requires-python"), ("tool", "poetry", "dependencies", "python")):
        if toml.get(*keys):
            toml.set(keys, allowed)
