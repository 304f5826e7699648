"""`add` and `remove`: changing the project's requirements, and locking again."""

import copy
import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.facts.conda import conda_name
from cudalock.files import pretending, write_together
from cudalock.model.conda import CondaRequirement, is_pinned
from cudalock.model.ecosystems import CONDA, is_conda, is_foreign
from cudalock.model.settings import Values
from cudalock.project.collected import EDITABLE, Choice
from cudalock.project.editing.draft import Drafts, Editor, Entry
from cudalock.project.editing.entries import Entries
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.manifests import is_manifest
from cudalock.project.package_sources import name_of
from cudalock.project.reading import PYPROJECT, collect, is_toml, is_yaml
from cudalock.project.requirement_text import UNNAMED, parse_requirement, public_requirement
from cudalock.tokens import with_variables
from cudalock.urls import local_path, without_credentials
from cudalock.workflow.found_requirements import (
    REQUIREMENTS,
    declaring_files,
    requirements_text,
)
from cudalock.workflow.inputs.merge import Amendments, Inputs, Purpose, inputs_for
from cudalock.workflow.listener import Listener
from cudalock.workflow.resolve import resolve, solved
from cudalock.workflow.settings import Settings
from cudalock.workflow.solving import Solved

_LOGIN = re.compile(r"(?<=://)[^/\s]*@([^/\s]*/)")


def add(settings: Settings, listener: Listener) -> list[Solved]:
    """Adds the requirements to the project's file, which it makes if need be, and locks."""
    with _editing("add", settings, listener) as edit:
        logins: dict[str, str] = {}
        for text in map(str.strip, settings.requirements):
            if (bare := _without_secrets(text)) != text:
                logins |= {f"://{found[1]}": f"://{found[0]}" for found in _LOGIN.finditer(text)}
                listener.note("the URL's login is not saved; put it in ~/.netrc, or git's helper")
            _add(bare, edit.section, edit.entries, listener)
        amendments = replace(edit.amendments(edit.section, listener), logins=logins)
        return resolve(edit.rest, listener, amendments=amendments)


def remove(settings: Settings, listener: Listener) -> list[Solved]:
    """Takes the settings' requirements out of the project's file, and locks."""
    with _editing("remove", settings, listener) as edit:
        for text in settings.requirements:
            _remove(text.strip(), edit.section, edit.entries)
        amendments = edit.amendments(None, listener)
        return resolve(edit.rest, listener, purpose=Purpose.REMOVE, amendments=amendments)


@contextmanager
def _editing(verb: str, settings: Settings, listener: Listener) -> Iterator["_Edit"]:
    """A project with no file gets one with what it needs so far, which stays only on success."""
    if not settings.requirements:
        raise BadInput(f"there is nothing to {verb}", hints=["name a package"])
    section = _section(verb, settings)
    rest = replace(settings, requirements=(), extras=(), groups=())
    first = inputs_for(rest, Purpose.RESOLVE)[0]
    own = [each for each in declaring_files(first) if not is_manifest(Path(each))]
    is_for_python = verb == "add" and not all(
        is_foreign(parse_requirement(text).name) for text in settings.requirements
    )
    if settings.files or own or (declaring_files(first) and not is_for_python):
        yield _Edit(rest, section)
        return
    if first.is_inferred:
        text = requirements_text(solved(rest, Purpose.REMOVE, listener)[0])
    else:
        text = "".join(f"{each}\n" for each in first.typed)
    write_together({REQUIREMENTS: text.encode()})
    try:
        yield _Edit(rest, section)
    except BaseException:
        if REQUIREMENTS.read_bytes() == text.encode():
            REQUIREMENTS.unlink()
        raise
    listener.note(f"made {REQUIREMENTS}")


class _Edit:
    """The project's files, opened to be changed."""

    def __init__(self, rest: Settings, section: Choice | None) -> None:
        """`rest` has the settings to lock with."""
        self.rest, self.section = rest, section
        self._targets, self._drafts = inputs_for(rest, Purpose.RESOLVE), Drafts()
        first = self._targets[0]
        files = first.settings.files
        collect(files)  # The editors take only what can be read.
        self.entries = Entries(files, self._drafts, first.target, is_project=first.is_project)

    def amendments(self, added: Choice | None, listener: Listener) -> Amendments:
        with pretending(self._drafts.contents):
            values = {
                each.target: _sections_to_lock(each, added, listener) for each in self._targets
            }
        return Amendments(self._drafts, values)


def _section(verb: str, settings: Settings) -> Choice | None:
    chosen = [Choice("extra", name) for name in settings.extras]
    chosen += (Choice("group", name) for name in settings.groups)
    if chosen[1:]:
        raise BadInput(f"{verb} takes one --extra or one --group")
    if chosen and not re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", chosen[0].name, re.ASCII):
        raise BadInput(f"--{chosen[0].kind}: {chosen[0].name!r} is not a valid name")
    return chosen[0] if chosen else None


def _is_in(entry: Entry, section: Choice | None) -> bool:
    return entry.section == (section and section._replace(name=canonicalize_name(section.name)))


def _without_secrets(text: str) -> str:
    """A `${VARIABLE}` is no secret. A login serves this run, and is not written."""
    if len(text.splitlines()) != 1 or re.search(r"\s[#-]|\\$", text):
        raise BadInput(f"{public_requirement(text)!r} is not one requirement and nothing else")
    parse_requirement(text)
    bare = re.sub(r"(?<=://)([\w.-]*:|\$\{\w+\}:)?\$\{\w+\}@|[?&]\w+=\$\{\w+\}", "", text)
    bare = re.sub(r"\$\{\w+\}", "files", bare)
    if public_requirement(bare) != without_credentials(bare):
        raise BadInput(
            f"{public_requirement(with_variables(text))} has a part that may be a token",
            hints=["put that part in a variable, and give it as ${VARIABLE} in single quotes"],
        )
    return text if without_credentials(bare) == bare else without_credentials(text)


def _add(text: str, section: Choice | None, entries: Entries, listener: Listener) -> None:
    new = parse_requirement(text)
    name = name_of(new)
    text = str(new) if is_foreign(name) else text
    path, editor = _place_for(name, section, entries)
    if is_toml(path):
        text = _for_pyproject(text, new, name, path)
    elif is_foreign(name) and not (is_yaml(path) or is_manifest(path) or entries.named(name)):
        listener.warn(f"pip cannot read {text} in {path}")
    is_plain = not (is_foreign(name) or new.url or new.extras or new.marker)
    if is_plain and not entries.named(name) and entries.named(own := CONDA + conda_name(name)):
        name, new = own, parse_requirement(text := f"{own}{new.specifier}")

    def is_same(entry: Entry, old: Requirement) -> bool:
        is_alike = name != UNNAMED or old.url == new.url
        return is_alike and _is_in(entry, section) and old.marker == new.marker

    if not entries.change(name, is_same, lambda entry, old: _merged(entry, old, text, new)):
        editor.add(text, section)
        if not any(_is_in(entry, section) for entry, _ in entries.named(name)):
            raise BadInput(f"cannot add {text} to {path} as it is laid out", hints=["edit it"])


def _place_for(name: str, section: Choice | None, entries: Entries) -> tuple[Path, Editor]:
    """Beside a `pyproject.toml` with no dependencies, the other file has them."""
    paths = sorted(entries.editors, key=is_toml)
    if is_toml(first := next(iter(entries.editors))) and Pyproject(first).has_dependencies:
        paths.insert(0, first)
    if section and not (paths := list(filter(is_toml, paths))):
        raise BadInput("extras and groups are those of a pyproject.toml, and none was read")
    if is_conda(name) and any(map(is_yaml, paths)):
        paths = list(filter(is_yaml, paths))
    elif is_foreign(name) and PYPROJECT in paths:
        paths = [PYPROJECT]
    elif is_foreign(name) and is_yaml(paths[0]):
        raise BadInput(
            f"{paths[0]} has no place for {name}",
            hints=["make a pyproject.toml, which may be empty, for [tool.cudalock]"],
        )
    return paths[0], entries.editors[paths[0]]


def _for_pyproject(text: str, new: Requirement, name: str, path: Path) -> str:
    """Unlike pip's files, it has nothing without a name."""
    if name in (UNNAMED, ""):
        raise BadInput(
            f"{path} needs the name of the package at {text.removeprefix(EDITABLE)}",
            hints=["give it as 'NAME @ PLACE'"],
        )
    if not new.url or (re.match(r"[\w.-]+\s*(\[.*\])?\s*@", text) and not local_path(new.url)):
        return text
    if "${" in text:
        raise BadInput(f"{path} needs a name before that URL", hints=["give it as 'NAME @ URL'"])
    named = copy.copy(new)
    named.name = name
    return f"{EDITABLE * text.startswith(EDITABLE)}{named}"


def _merged(entry: Entry, old: Requirement, text: str, new: Requirement) -> str:
    """What the new one does not speak of stays: versions, a URL, extras or a channel."""
    if isinstance(new, CondaRequirement) and isinstance(old, CondaRequirement):
        spec = new.spec if is_pinned(new) else old.spec
        merged = CondaRequirement(new.package, spec, new.channel or old.channel)
        return entry.line.text if merged == old else str(merged)
    if not (new.specifier or new.url):
        if new.extras <= old.extras:
            return entry.line.text
        extras = f"[{','.join(sorted(old.extras | new.extras))}]"
        end = r"(\[[^]]*\])?$" if old.name == UNNAMED else r"(?<=[\w.-])(\s*\[[^]]*\]|(?![\w.-]))"
        return re.sub(end, extras, entry.line.text, count=1)
    if old.extras <= new.extras or new.url:
        return text
    extras = f"[{','.join(sorted(old.extras | new.extras))}]"
    return re.sub(r"(?<=[\w.-])(\s*\[[^]]*\]|(?![\w.-]))", extras, text, count=1)


def _remove(text: str, section: Choice | None, entries: Entries) -> None:
    """With no section it is taken from the dependencies, or else from the one place it is in."""
    meant = parse_requirement(text)
    name = name_of(meant)
    if not (is_foreign(name) or entries.named(name)):
        own = (CONDA + each for each in (text.lower(), name, conda_name(name)))
        name = next(filter(entries.named, own), name)
    sections = list(dict.fromkeys(entry.section for entry, _ in entries.named(name)))
    if not section and len(sections) == 1:
        section = sections[0]

    def is_meant(entry: Entry, old: Requirement) -> bool:
        is_alike = name != UNNAMED or old.url == meant.url
        return is_alike and _is_in(entry, section) and meant.marker in (None, old.marker)

    if not entries.change(name, is_meant, lambda *_: ""):
        flags = [f"--{each.kind} {each.name}" if each else "neither flag" for each in sections]
        near = difflib.get_close_matches(name, {each for each, _, _ in entries} - {name}, n=1)
        hints = [f"give {' or '.join(flags)}"] if flags else [f"did you mean {n}?" for n in near]
        where = f"the {section.kind} {section.name} of " if section else ""
        files = " or ".join(map(str, entries.editors))
        raise BadInput(f"{text} is not among the requirements of {where}{files}", hints=hints)


def _sections_to_lock(inputs: Inputs, added: Choice | None, listener: Listener) -> Values:
    """Returns the lock's extras and groups, with one that is added to and less those now gone."""
    settings, found = inputs.settings, {}
    projects = [Pyproject(Path(each)) for each in settings.files if is_toml(each)]
    for kind, chosen in (("extra", settings.extras), ("group", settings.groups)):
        saved = inputs.saved_flags.get(f"{kind}s", ())
        names = [name for name in saved if any(each.has(kind, name) for each in projects)]
        if added and added.kind == kind and added.name not in chosen:
            if not inputs.target:
                names.append(added.name)
            elif not (kind == "extra" and settings.all_extras):
                listener.note(f"the target {inputs.target} lacks the {kind} {added.name}")
        found[f"{kind}s"] = tuple(names)
    return found
