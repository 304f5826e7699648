"""`cudalock add` and `cudalock remove`."""

import copy
import difflib
import re
from argparse import Namespace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.cli import resolve
from cudalock.cli.entries import Entries
from cudalock.cli.files import collect
from cudalock.cli.output import Output
from cudalock.cli.project import PYPROJECT, jobs
from cudalock.cli.requirements import UNNAMED, parse_requirement, public_requirement
from cudalock.cli.sources import name_of
from cudalock.errors import BadInput
from cudalock.facts.conda import conda_name
from cudalock.files import pretending
from cudalock.model.conda import CondaRequirement, is_pinned
from cudalock.model.ecosystems import CONDA, is_conda, is_foreign
from cudalock.project.collected import EDITABLE, Choice, editable
from cudalock.project.editing.draft import Drafts, Editor, Entry
from cudalock.project.formats.pyproject import Pyproject
from cudalock.tokens import with_variables
from cudalock.urls import local_path, without_credentials

_LOGIN = re.compile(r"(?<=://)[^/\s]*@([^/\s]*/)")


def run(options: Namespace, output: Output) -> int:
    texts = [*options.requirements, *map(editable, options.editable)]
    if not texts:
        raise BadInput(f"there is nothing to {options.command}", hints=["name a package"])
    section = _section(options)
    options = copy.copy(options)
    vars(options).update(requirements=[], editable=[], extra=[], group=[], logins={})
    options.drafts = Drafts()
    locks = jobs(options)
    if not (first := locks[0]).requirement:
        raise BadInput(
            "this folder has no pyproject.toml, environment.yml or requirements.txt",
            hints=["make one, which may be an empty requirements.txt, or name a file with -r"],
        )
    collect(first.requirement)  # The editors take only what can be read.
    entries = Entries(first, options.drafts)
    for text in texts:
        if options.command == "add":
            _add(_without_secrets(text.strip(), options, output), section, entries, output)
        else:
            _remove(text.strip(), section, entries)
    with pretending(options.drafts.contents):
        added = section if options.command == "add" else None
        options.amended = {job.target: _sections_to_lock(job, added, output) for job in locks}
    return resolve.run(options, output)


def _section(options: Namespace) -> Choice | None:
    chosen = [Choice("extra", name) for name in options.extra]
    chosen += (Choice("group", name) for name in options.group)
    if chosen[1:]:
        raise BadInput(f"{options.command} takes one --extra or one --group")
    if chosen and not re.fullmatch(r"[^\W_]([\w.-]*[^\W_])?", chosen[0].name, re.ASCII):
        raise BadInput(f"--{chosen[0].kind}: {chosen[0].name!r} is not a valid name")
    return chosen[0] if chosen else None


def _is_in(entry: Entry, section: Choice | None) -> bool:
    return entry.section == (section and section._replace(name=canonicalize_name(section.name)))


def _without_secrets(text: str, options: Namespace, output: Output) -> str:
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
    if without_credentials(bare) == bare:
        return text
    options.logins |= {f"://{found[1]}": f"://{found[0]}" for found in _LOGIN.finditer(text)}
    output.note("the URL's login is not saved; put it in ~/.netrc, or git's helper", "note")
    return without_credentials(text)


def _add(text: str, section: Choice | None, entries: Entries, output: Output) -> None:
    new = parse_requirement(text)
    name = name_of(new)
    text = str(new) if is_foreign(name) else text
    path, editor = _place_for(name, section, entries)
    if _is_toml(path):
        text = _for_pyproject(text, new, name, path)
    elif is_foreign(name) and not _is_yaml(path):
        output.note(f"pip cannot read {text} in {path}", "warning", "yellow")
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
    paths = sorted(entries.editors, key=_is_toml)
    if _is_toml(first := next(iter(entries.editors))) and Pyproject(first).has_dependencies:
        paths.insert(0, first)
    if section and not (paths := list(filter(_is_toml, paths))):
        raise BadInput("extras and groups are those of a pyproject.toml, and none was read")
    if is_conda(name) and any(map(_is_yaml, paths)):
        paths = list(filter(_is_yaml, paths))
    elif is_foreign(name) and PYPROJECT in paths:
        paths = [PYPROJECT]
    elif is_foreign(name) and _is_yaml(paths[0]):
        raise BadInput(
            f"{paths[0]} has no place for {name}",
            hints=["make a pyproject.toml, which may be empty, for [tool.cudalock]"],
        )
    return paths[0], entries.editors[paths[0]]


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yml", ".yaml")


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


def _sections_to_lock(job: Namespace, added: Choice | None, output: Output) -> dict[str, list[str]]:
    """The lock's extras and groups, with one that is added to and without those that are gone."""
    projects = [Pyproject(path) for path in map(Path, job.requirement) if _is_toml(path)]
    found = {}
    for kind in ("extra", "group"):
        names = list(job.flags.get(f"{kind}s", ()))
        found[kind] = [name for name in names if any(each.has(kind, name) for each in projects)]
        if added and added.kind == kind and added.name not in getattr(job, kind):
            if not job.target:
                found[kind].append(added.name)
            elif not (kind == "extra" and job.all_extras):
                output.note(f"the target {job.target} lacks the {kind} {added.name}", "note")
    return found
