"""A fix as changes to the project's files and to the flags."""

import copy
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudalock.cli.arguments import changed_flags, with_added, words
from cudalock.cli.entries import Entries, repinned
from cudalock.cli.project import PYPROJECT
from cudalock.cli.requirements import parse_requirement, public_requirement
from cudalock.cli.sources import name_of
from cudalock.errors import BadInput
from cudalock.model.causes import Fix
from cudalock.model.conda import CondaRequirement
from cudalock.project.config import key_for
from cudalock.project.editing.draft import Drafts, Entry
from cudalock.project.editing.toml import Keys, Toml


@dataclass(frozen=True)
class Plan:
    drafts: Drafts
    """With whatever the command had changed before."""
    typed: list[str]
    """The requirements of the command line."""
    flags: dict[str, Any]
    """Those that the lock is to keep, since no file has them."""

    def said(self, job: Namespace) -> list[str]:
        """What it changes of the command line."""
        new = [public_requirement(each) for each in self.typed if each not in job.typed]
        return [*new, *words(self.flags)]


def plan(fix: Fix, job: Namespace) -> Plan | None:
    """None for an action, and where what must change is not written out in the job's files."""
    if not (fix.requirements and hasattr(job, "typed")):
        return None
    drafts, typed = copy.deepcopy(job.drafts or Drafts()), list(job.typed)
    try:
        entries = Entries(job, drafts)
        if not all(_move(old, new, typed, entries, job) for old, new in fix.moves):
            return None
        flags = changed_flags(fix, job)
        if flags.get("python") and not job.pythons.contains(f"{flags['python']}.99"):
            _allow_python(str(flags["python"]), job, drafts)
        return Plan(drafts, typed, {f: v for f, v in flags.items() if not _set(f, v, job, drafts)})
    except BadInput:
        return None


def _move(old: str, new: str, typed: list[str], entries: Entries, job: Namespace) -> bool:
    if not old:  # It is conda's build of a package, which only some files have a place for.
        paths = (p for p in entries.editors if p.suffix.lower() in (".yml", ".yaml", ".toml"))
        if job.requirement:
            entries.editors[next(paths, next(iter(entries.editors)))].add(new, None)
        else:
            typed.append(new)
        return True
    was, own = parse_requirement(old), [t for t in typed if public_requirement(t) == old]
    typed[:] = filter(None, (new if text in own else text for text in typed))

    def is_meant(entry: Entry, listed: Requirement) -> bool:
        is_read = not entry.section or entry.section[:2] in (each[:2] for each in job.choices)
        if isinstance(was, CondaRequirement):
            return listed == was
        # An extra that another names has that one's marker too, so ours may be only a part.
        is_alike = str(listed.marker or "") in str(was.marker or "") or "extra" in str(
            listed.marker
        )
        return is_read and is_alike and listed.specifier == was.specifier

    def moved(entry: Entry, _: Requirement) -> str:
        return new and repinned(entry, parse_requirement(new))

    return entries.change(name_of(was), is_meant, moved) or bool(own)


def _set(flag: str, value: Any, job: Namespace, drafts: Drafts) -> bool:
    """Whether `[tool.cudalock]` is the place for it. There it outranks what the lock keeps."""
    if not ((job.is_project or job.target) and PYPROJECT.is_file()):
        return False
    toml, key = Toml(drafts.of(PYPROJECT)), key_for(flag)
    own: Keys = ("tool", "cudalock", "targets", job.target, key)
    having = [keys for keys in (own, ("tool", "cudalock", key)) if toml.get(*keys) is not None]
    if value is None:
        for keys in having:
            toml.remove(keys)
    elif job.target or having:
        before = {flag: toml.get(*having[0])} if having else {}
        toml.set(own if job.target else having[0], with_added({flag: value}, before)[flag])
    return value is not None and bool(job.target or having) and flag not in job.typed_flags


def _allow_python(series: str, job: Namespace, drafts: Drafts) -> None:
    """The range keeps the bounds that admit it."""
    kept = [str(each) for each in job.pythons if each.contains(f"{series}.99")]
    has_floor = any(each.startswith(">") for each in kept)
    allowed = str(SpecifierSet(",".join(kept if has_floor else [f">={series}", *kept])))
    for path in (path for path in Entries(job, drafts).editors if path.suffix.lower() == ".toml"):
        toml = Toml(drafts.of(path))
        for keys in (("project", "requires-python"), ("tool", "poetry", "dependencies", "python")):
            if toml.get(*keys):
                toml.set(keys, allowed)
