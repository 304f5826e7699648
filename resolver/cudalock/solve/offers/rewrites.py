"""A request whose files' lines are being read as something else, with the reason for each."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.host.platforms import Interpreter
from cudalock.model.causes import Fix
from cudalock.model.conda import CondaRequirement
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import TORCH, key_name
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.request import CudaChoice, Request
from cudalock.project.code.imported import read_project
from cudalock.project.code.references import imported_anywhere
from cudalock.project.collected import Listed, required_name
from cudalock.solve.offers.declarations import MARKER_ERRORS

_MAX_NAMED = 40


def respecified(requirement: Requirement, specifier: object = "", name: str = "") -> Requirement:
    changed = copy.copy(requirement)
    changed.name, changed.specifier = name or requirement.name, SpecifierSet(str(specifier))
    return changed


@dataclass(eq=False)
class Item:
    """One line of a file, which may be rewritten."""

    written: str
    listed: Listed
    requirement: Requirement
    is_left_out: bool = False
    is_changed: bool = False
    follows_torch: bool = False
    preferred: str = ""
    """A version that no longer binds, and is still to be preferred."""
    stated: str = ""
    """The version in the file, if the lock may have another."""

    @property
    def name(self) -> str:
        return key_name(self.requirement.name)

    @property
    def text(self) -> str:
        return str(self.requirement) if self.is_changed else self.written


class Rewrites:
    def __init__(self, request: Request, listed: Mapping[str, Listed], host: Host) -> None:
        """`listed` has the requirements that may be rewritten, by their texts."""
        self.as_read = request
        self.is_for_cpu = False
        """Whether a label that asked for the CPU has been dropped."""
        self.skipped: set[str] = set()
        """The packages that are left out wherever they are asked for."""
        self._reasons: dict[tuple[str, str, str], list[str]] = {}
        self._items: dict[str, Item] = {}
        for each, text in zip(request.requirements, request.texts, strict=True):
            with suppress(*MARKER_ERRORS):  # The solver reports these.
                is_meant = not each.marker or Interpreter(host).evaluate(each.marker, "")
                if text in listed and is_meant and not each.url:
                    self._items[text] = Item(text, listed[text], each)

    @property
    def items(self) -> list[Item]:
        """Those that have not been left out."""
        return [item for item in self._items.values() if not item.is_left_out]

    @property
    def wheels(self) -> list[Item]:
        return [item for item in self.items if ":" not in item.name and not item.requirement.url]

    def leave_out(self, item: Item, reason: str) -> None:
        item.is_left_out = True
        self._note(item, "left out", item.name, reason)

    def read_as(self, item: Item, new: Requirement, reason: str) -> None:
        self._note(item, "read", f"{item.text} as {new}", reason)
        item.requirement, item.is_changed = new, True

    def loosen(self, item: Item, new: Requirement, what: str, reason: str) -> None:
        """As `read_as`, for a change that many lines have in common."""
        self._note(item, what, item.name, reason)
        item.requirement, item.is_changed = new, True

    def _note(self, item: Item, verb: str, name: str, reason: str) -> None:
        self._reasons.setdefault((item.listed.file, verb, reason), []).append(name)

    def notes(self) -> Iterator[str]:
        """Yields a line for each kind of change since this was last called."""
        while self._reasons:
            names = self._reasons.pop(key := next(iter(self._reasons)))
            file, verb, reason = key
            limit = _MAX_NAMED if verb in ("left out", "read") else 3
            yield f"{file}: {verb} {some(list(dict.fromkeys(names)), limit)} ({reason})"

    def imports(self, module: str) -> bool:
        """Returns whether the project's code imports a module, which may be spelled as a name."""
        return module.replace("-", "_").lower() in self._imported

    def may_import(self, module: str) -> bool:
        """As `imports`, for a top-level module, in a function or under a guard too."""
        return module in self._imported_anywhere

    @cached_property
    def _imported_anywhere(self) -> set[str]:
        names = imported_anywhere(folder) if (folder := self.as_read.folder) else ()
        return {name.partition(".")[0] for name in names}

    @cached_property
    def _imported(self) -> set[str]:
        folder = self.as_read.folder
        imports = read_project(folder).imports if folder else ()
        return {each.name.partition(".")[0].lower() for each in imports}

    def applied(self, request: Request) -> Request:
        """Returns the request with the requirements as they now stand."""
        pairs = []
        for each, text in zip(self.as_read.requirements, self.as_read.texts, strict=True):
            if key_name(each.name) in self.skipped:
                continue
            if not (item := self._items.get(text)):
                pairs.append((each, text))
            elif not item.is_left_out:
                pairs.append((item.requirement, item.text))
        return replace(
            request,
            requirements=tuple(each for each, _ in pairs),
            texts=tuple(text for _, text in pairs),
            cuda=CudaChoice() if self.is_for_cpu else request.cuda,
        )

    def preferring(self, earlier: Earlier, known: frozenset[str] = frozenset()) -> Earlier:
        """Adds the preferred versions. The earlier pins outrank those of the `known` lines."""
        if earlier.is_dropped:
            return earlier
        versions, conda = dict(earlier.versions), dict[str, str]()
        for item in self._items.values():
            if not item.preferred or item.written in known or item.name in earlier.upgraded:
                continue
            if isinstance(item.requirement, CondaRequirement):
                conda[item.requirement.package] = item.preferred
            elif known or item.name not in versions:
                versions[item.name] = Version(item.preferred)
        any_variant = earlier.any_variant or (not known and versions != earlier.versions)
        return replace(
            earlier,
            versions=versions,
            conda={**earlier.conda, **conda},
            exported=frozenset(conda),
            any_variant=any_variant,
        )

    def repeated_in(self, declared: Iterable[Requirement]) -> tuple[str, ...]:
        """Returns the packages that are declared just as a line is that has been rewritten."""
        pairs = zip(self.as_read.requirements, self.as_read.texts, strict=True)
        items = ((each, self._items.get(text)) for each, text in pairs)
        changed = {each for each, item in items if item and (item.is_changed or item.is_left_out)}
        return tuple(key_name(each.name) for each in declared if each in changed)

    def stated(self) -> Iterator[tuple[str, str, str]]:
        """Yields each package whose version no longer binds, that version, and its place."""
        return ((i.name, i.stated, i.listed.where) for i in self._items.values() if i.stated)

    def in_files(self, fix: Fix) -> Fix:
        """Returns the fix with moves of the lines as they are written.

        One that moves torch also removes what the old torch had brought in.
        """
        moves = []
        for old, new in fix.moves:
            written = [item.written for item in self.items if item.is_changed and item.text == old]
            is_own = not written or old in self.as_read.texts
            moves += [(text, new) for text in (*written, *[old] * is_own)]
        if any(required_name(old) == TORCH for old, _ in fix.moves):
            moves += ((item.written, "") for item in self._items.values() if item.follows_torch)
        return replace(fix, moves=tuple(dict.fromkeys(moves)))
