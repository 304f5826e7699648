"""The requirements that some files list, found by name so that they can be changed."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.errors import BadInput
from cudalock.model.ecosystems import is_foreign
from cudalock.project.editing.draft import Drafts, Editor, Entry
from cudalock.project.editing.pyproject import PyprojectEditor
from cudalock.project.editing.requirements import RequirementsEditor
from cudalock.project.manifests import editor_for, is_manifest
from cudalock.project.package_sources import name_of
from cudalock.project.reading import PYPROJECT, is_edited_by_hand, is_toml, is_yaml
from cudalock.project.requirement_text import parse_requirement

_SPECIFIER = re.compile(r"(\s*[\w.:/-]+(?:\s*\[[^]]*\])?)[^;]*?(?=\s*(?:;|$))")


def _editor(path: Path, drafts: Drafts, target: str) -> Editor:
    if is_manifest(path):
        return editor_for(path, drafts)
    if is_yaml(path):
        from cudalock.project.editing.environment import EnvironmentEditor

        return EnvironmentEditor(path, drafts)
    if is_toml(path):
        return PyprojectEditor(path, drafts, target)
    return RequirementsEditor(path, drafts)


class Entries:
    """The requirements in some files. Methods raise `BadInput`."""

    def __init__(
        self, files: Sequence[str], drafts: Drafts, target: str, *, is_project: bool
    ) -> None:
        """A project's `pyproject.toml` comes last if only our table of it is read."""
        paths = [*map(Path, files), *[PYPROJECT] * (is_project and PYPROJECT.is_file())]
        editable = [path for path in paths if is_manifest(path) or not is_edited_by_hand(path)]
        self._every = {path: _editor(path, drafts, target) for path in editable}
        own = {path: editor for path, editor in self._every.items() if not is_manifest(path)}
        self.editors = own or self._every
        """Those to which a requirement may be added. A manifest's only says why not."""
        if files and not any(Path(each) in editable for each in files):
            kind = "a program" if files[0].endswith(".py") else "not a file that cudalock edits"
            raise BadInput(f"{files[0]} is {kind}, so change it by hand, and run `cudalock sync`")

    def __iter__(self) -> Iterator[tuple[str, Entry, Requirement]]:
        """Yields each with its package's name. The readers report what cannot be parsed."""
        seen = set()
        for editor in self._every.values():
            own = list(editor.entries())
            for entry in (each for each in own if each.line not in seen):
                with suppress(BadInput):
                    parsed = parse_requirement(entry.line.text)
                    yield name_of(parsed), entry, parsed
            seen |= {each.line for each in own}  # Two files may include a third.

    def named(self, name: str) -> list[tuple[Entry, Requirement]]:
        return [(entry, parsed) for own, entry, parsed in self if own == name]

    def change(
        self,
        name: str,
        is_meant: Callable[[Entry, Requirement], bool],
        new: Callable[[Entry, Requirement], str],
    ) -> bool:
        """Returns whether any was meant. One whose `new` text is empty is removed."""
        meant = [n for n, pair in enumerate(self.named(name)) if is_meant(*pair)]
        for place in reversed(meant):  # A change makes the others stale.
            if not (left := self.named(name)[place:]):  # Several may share one version.
                continue
            entry, parsed = left[0]
            if not (text := new(entry, parsed)):
                entry.remove()
            elif text != entry.line.text:
                entry.replace(text)
        return bool(meant)


def repinned(entry: Entry, new: Requirement) -> str:
    """Returns the entry's text with other versions, and the rest as it was written."""
    if is_foreign(new.name):
        return str(new)
    return _SPECIFIER.sub(lambda old: f"{old[1]}{new.specifier}", entry.line.text, count=1)
