"""The requirements that a job's files list, found by name so that they can be changed."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.cli.project import PYPROJECT
from cudalock.cli.requirements import parse_requirement
from cudalock.cli.sources import name_of
from cudalock.errors import BadInput
from cudalock.model.conda import CondaRequirement
from cudalock.project.collected import SETUP_SCRIPT
from cudalock.project.editing.draft import Drafts, Editor, Entry
from cudalock.project.editing.pyproject import PyprojectEditor
from cudalock.project.editing.requirements import RequirementsEditor

_SPECIFIER = re.compile(r"(\s*[\w.:/-]+(?:\s*\[[^]]*\])?)[^;]*?(?=\s*(?:;|$))")


def editors(job: Namespace, drafts: Drafts) -> dict[Path, Editor]:
    """A project's `pyproject.toml` comes last if the job reads only our table of it."""
    paths = [*map(Path, job.requirement), *[PYPROJECT] * (job.is_project and PYPROJECT.is_file())]
    if job.requirement and all(Path(each).name == SETUP_SCRIPT for each in job.requirement):
        path = job.requirement[0]
        raise BadInput(f"{path} is a program, so change it by hand, and run `cudalock sync`")
    return {p: _editor(p, drafts, job.target) for p in paths if p.name != SETUP_SCRIPT}


def _editor(path: Path, drafts: Drafts, target: str) -> Editor:
    if path.suffix.lower() in (".yml", ".yaml"):
        from cudalock.project.editing.environment import EnvironmentEditor

        return EnvironmentEditor(path, drafts)
    if path.suffix.lower() == ".toml":
        return PyprojectEditor(path, drafts, target)
    return RequirementsEditor(path, drafts)


class Entries:
    """Methods raise `BadInput`."""

    def __init__(self, job: Namespace, drafts: Drafts) -> None:
        self.editors = editors(job, drafts)

    def __iter__(self) -> Iterator[tuple[str, Entry, Requirement]]:
        """Each with its package's name. What cannot be parsed is left to the readers to report."""
        seen = set()
        for editor in self.editors.values():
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
        """Whether there were any. One whose `new` text is empty is removed."""
        meant = [n for n, pair in enumerate(self.named(name)) if is_meant(*pair)]
        for place in reversed(meant):  # A change makes the others stale.
            entry, parsed = self.named(name)[place]
            if not (text := new(entry, parsed)):
                entry.remove()
            elif text != entry.line.text:
                entry.replace(text)
        return bool(meant)


def repinned(entry: Entry, new: Requirement) -> str:
    """With other versions, and the rest as it was written."""
    if isinstance(new, CondaRequirement):
        return str(new)
    return _SPECIFIER.sub(lambda old: f"{old[1]}{new.specifier}", entry.line.text, count=1)
