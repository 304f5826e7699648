"""The requirements in a `pyproject.toml`: its dependencies, extras and dependency groups."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupInclude
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.model.request import Project
from cudalock.project.collected import (
    EDITABLE,
    Choice,
    Collected,
    Line,
    editable,
    read_text,
    required_name,
)
from cudalock.project.formats import poetry_constraints
from cudalock.project.formats.declared import Declared
from cudalock.project.formats.direct_sources import Place, Places
from cudalock.project.formats.layouts import obstacle
from cudalock.project.formats.requirements_file import COMMENT
from cudalock.project.tools.layers import EVERY_EXTRA, under_extras
from cudalock.project.tools.limits import read_limits
from cudalock.project.tools.tables import Table
from cudalock.project.workspace import members
from cudalock.sources.build.torch_projects import built_with
from cudalock.urls import local_path, path_url

MAX_INCLUSIONS = 1000
MAX_DEPTH = 100


class Pyproject:
    """One `pyproject.toml`. Everything raises `BadInput`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = read_toml(path)
        self._lines = read_text(path).splitlines()
        self._root = Table(self._document, f"{path}: ", path.parent)
        self._declared = Declared(self._root)
        self._inclusions = 0

    def table(self, *keys: str) -> Mapping[str, Any]:
        found: Any = self._document
        for depth, key in enumerate(keys, 1):
            if not isinstance(found := found.get(key, {}), dict):
                raise self.line(key).error(f"{'.'.join(keys[:depth])} must be a table")
        return dict(found)

    def line(self, text: str) -> Line:
        """Returns the first line that has the text, since TOML's parser keeps no positions."""
        marks = (f'"{text}"', f"'{text}'", f"{text} =", f"{text}=", text)
        numbers = (n for mark in marks for n, line in enumerate(self._lines, 1) if mark in line)
        number = next(numbers, None)
        return Line(text, f"{self.path}:{number}" if number else str(self.path))

    def texts(self, table: Mapping[str, Any], key: str) -> list[Line]:
        values = table.get(key, [])
        if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
            raise self.line(key).error(f"{key} must be a list of strings")
        return list(map(self.line, values))

    @property
    def has_requirements(self) -> bool:
        tables: tuple[tuple[str, ...], ...] = (
            ("project",),
            ("dependency-groups",),
            ("tool", "poetry"),
        )
        tools = (self.table("tool", name) for name in ("uv", "pdm"))
        tables += (("tool", "uv", "workspace"),)
        return any(self.table(*keys) for keys in tables) or any(
            "dev-dependencies" in each for each in tools
        )

    @property
    def has_dependencies(self) -> bool:
        return bool(self._dependencies() or self._members) or self._is_dynamic(())

    def has(self, kind: str, name: str) -> bool:
        """Whether it has an extra or a group. Where extras are dynamic, it may have any."""
        if kind == "group":
            return canonicalize_name(name) in self._declared.groups
        return canonicalize_name(name) in self._optional or self._is_dynamic([name])

    def requirements(self, extras: Sequence[str], choices: list[Choice]) -> list[Requirement]:
        """Returns the requirements of a project that is locked as a folder.

        The extras that count are added to `choices`.
        If only its backend knows them, they are all that it has a source for.
        """
        if self.table("tool", "poetry") and not (self.table("project") or self._has_backend):
            raise BadInput(
                f"{self.path} has no [build-system], so its folder cannot be installed",
                hints=[f"for its dependencies, give -r {self.path}"],
            )
        if self._is_dynamic(extras):
            choices += (Choice("extra", canonicalize_name(name)) for name in extras)
            return [self.line(name).parsed() for name in self.places]
        known = [name for name in extras if canonicalize_name(name) in self._optional]
        return [line.parsed() for line in self._with_extras(known, [], choices)]

    def read(self, extras: Sequence[str], groups: Sequence[str], collected: Collected) -> None:
        choices = collected.choices
        self._inclusions = 0
        groups = list(dict.fromkeys([*groups, *self._default_groups]))
        lines = [line for name in groups for line in self._group([name], choices)]
        # PDM's groups may have `-e PLACE`.
        edited = [line for line in lines if line.text.startswith("-e ")]
        lines = [line for line in lines if line not in edited]
        if self._is_dynamic(extras):
            if EVERY_EXTRA in extras:
                raise BadInput(f"{self.path} does not list its extras; name them with --extra")
            chosen = f"[{','.join(extras)}]" if extras else ""
            folder = self.path.parent if self.path.parent.is_absolute() else f"./{self.path.parent}"
            collected.requirements.append(Line(f"{EDITABLE}{folder}{chosen}", str(self.path)))
        else:
            extras = list(self._optional) if EVERY_EXTRA in extras else extras
            lines = self._with_extras(extras, lines, choices)
            if self._is_package:
                collected.project = Project(
                    self.name, path_url(str(self.path.parent)), built_with(self.path.parent)
                )
            elif self._has_build:
                collected.ignored.append(
                    f"{self.path}: the project itself is not installed, since {self._obstacle}"
                )
        collected.requirements += dict.fromkeys(self._placed(lines, choices, {self.name}))
        for member in self._members:
            collected.requirements += member._as_member(collected)
        collected.requirements += map(self._editable, edited)
        read_limits(self.path.parent, collected)
        collected.pythons &= self._pythons

    @property
    def name(self) -> str:
        names = (self.table(*keys).get("name") for keys in (("project",), ("tool", "poetry")))
        return canonicalize_name(str(next(filter(None, names), "")))

    def choices_in(self, locked: Sequence[str], given: Sequence[Choice]) -> list[Choice]:
        """Return the extras and groups, besides those given, that account for these requirements.

        One may have been edited since, so it is enough that most of its packages are among them.
        """

        def texts(choice: Choice) -> set[str]:
            self._inclusions = 0
            is_group = choice.kind == "group"
            own = list(self._group([choice.name], [])) if is_group else self._extras([choice.name])
            own = [line for line in own if not line.text.startswith("-e ")]
            return {line.text for line in self._expanded(own, [])}

        known = [Choice("extra", name) for name in self._optional]
        known += (Choice("group", name) for name in self._declared.groups)
        lists = {choice: texts(choice) for choice in known}
        names = {choice: set(map(required_name, each)) for choice, each in lists.items()}
        asked = set(map(required_name, locked))
        plain = {line.text for line in self._dependencies()}
        left = set(locked).difference(plain, *(lists.get(each, ()) for each in given))
        new = asked.difference(map(required_name, plain), *(names.get(each, ()) for each in given))
        found = []
        for choice in sorted(known, key=lambda c: (len(lists[c] - {*locked}), -len(lists[c]))):
            is_needed = lists[choice] & left or names[choice] & new
            if is_needed and 2 * len(names[choice] & asked) >= len(names[choice]):
                found.append(choice)
                left, new = left - lists[choice], new - names[choice]
        return found

    @property
    def _default_groups(self) -> list[str]:
        uv = self._root.table("tool", "uv")
        is_all = uv.values.get("default-groups") == "all"
        return list(self._declared.groups) if is_all else uv.texts("default-groups")

    @cached_property
    def places(self) -> Places:
        return Places(self._root)

    @cached_property
    def _members(self) -> list["Pyproject"]:
        """The members of the workspace whose root this is, if that is no project itself."""
        if self.table("project") or not self.table("tool", "uv", "workspace"):
            return []
        return [Pyproject(each / self.path.name) for each in members(self.path.parent).values()]

    def _as_member(self, collected: Collected) -> Iterable[Line]:
        collected.pythons &= self._pythons
        if not self._is_package:
            return self._placed(self._with_extras((), (), []), collected.choices, {self.name})
        place = Place(path_url(str(self.path.parent)), is_editable=True, is_virtual=False)
        return [Line(place.requirement(self.name, ()), str(self.path))]

    def _placed(
        self, lines: Iterable[Line], choices: list[Choice], seen: Set[str]
    ) -> Iterator[Line]:
        """Yields the lines with their sources. A folder that is no package gives its own lines."""
        for line in lines:
            parsed = line.parsed()
            place = self.places.of(name := canonicalize_name(parsed.name))
            if not (place and place.is_virtual and (folder := local_path(place.url))):
                yield self.places.sourced(line)
            elif name not in seen:
                self._count_inclusion(len(seen))
                other = Pyproject(folder / "pyproject.toml")
                own = other._with_extras(sorted(parsed.extras), (), choices)
                inner = other._expanded(own, choices, marker=parsed.marker)
                yield from other._placed(inner, choices, {*seen, name})

    @property
    def _pythons(self) -> SpecifierSet:
        poetry = self._root.table("tool", "poetry", "dependencies")
        allowed = poetry_constraints.pythons(poetry) if "python" in poetry else SpecifierSet()
        text = str(self.table("project").get("requires-python", ""))
        try:
            return allowed & SpecifierSet(text)
        except InvalidSpecifier as error:
            raise self.line(text).error(f"{text!r} is not a valid requires-python") from error

    @property
    def _has_backend(self) -> bool:
        return bool(self.table("build-system")) or self.path.with_name("setup.py").is_file()

    @property
    def _is_package(self) -> bool:
        """Whether the project itself is to be installed."""
        return self._has_build and not self._obstacle

    @cached_property
    def _obstacle(self) -> str:
        return obstacle(self._root, self.name)

    @property
    def _has_build(self) -> bool:
        tools = self._root.table("tool")
        switches = (("uv", "package"), ("poetry", "package-mode"), ("pdm", "distribution"))
        is_off = any(tools.table(tool).text(key) == "false" for tool, key in switches)
        is_off |= tools.table("pdm").text("package-type") not in ("", "library")
        is_on = self.table("build-system") or tools.table("uv").is_on("package")
        return bool(self.name and is_on) and not is_off

    def _is_dynamic(self, extras: Sequence[str]) -> bool:
        """Whether only its backend can say what it requires."""
        dynamic = {line.text for line in self.texts(self.table("project"), "dynamic")}
        dynamic -= {"optional-dependencies" if n else "dependencies" for n in self._declared.files}
        needed = {"dependencies", "optional-dependencies"} if extras else {"dependencies"}
        is_unsaid = self.table("tool", "poetry") and not self.table("project")
        return bool(needed & dynamic or is_unsaid) and not self._declared.is_poetrys

    def _dependencies(self) -> list[Line]:
        standard = self.texts(self.table("project"), "dependencies")
        standard += self._in_files("")
        return [*standard, *map(self.line, self._declared.poetry_dependencies)]

    def _in_files(self, extra: str) -> list[Line]:
        """Returns the lines of setuptools' files, which have comments and none of pip's options."""
        lines = (
            Line(COMMENT.sub("", text).strip(), f"{path}:{number}")
            for path in self._declared.files.get(extra, ())
            for number, text in enumerate(read_text(path, str(self.path)).splitlines(), 1)
        )
        return [line for line in lines if line.text]

    @cached_property
    def _optional(self) -> dict[str, list[Line]]:
        table, poetry = self.table("project", "optional-dependencies"), self._declared.poetry_extras
        found = {name: list(map(self.line, texts)) for name, texts in poetry.items()}
        found |= {name: self._in_files(name) for name in self._declared.files if name}
        return found | {canonicalize_name(key): self.texts(table, key) for key in table}

    def _with_extras(
        self, extras: Sequence[str], more: Sequence[Line], choices: list[Choice]
    ) -> list[Line]:
        own = [Choice("extra", canonicalize_name(name)) for name in extras]
        lines = list(self._expanded([*self._dependencies(), *self._extras(extras), *more], own))
        choices += own
        return [line._replace(text=under_extras(line.text, own)) for line in lines]

    def _extras(self, names: Iterable[str]) -> list[Line]:
        wanted = list(map(canonicalize_name, names))
        if unknown := [name for name in wanted if name not in self._optional]:
            hint = f"it has {', '.join(self._optional) or 'none'}"
            raise BadInput(f"{self.path} has no extra named {unknown[0]}", hints=[hint])
        return [line for name in wanted for line in self._optional[name]]

    def _group(self, chain: Sequence[str], choices: list[Choice]) -> Iterator[Line]:
        """Yields the requirements of the last group in a chain, where each includes the next.

        packaging's resolver has no limits, and does not say which groups it passed through.
        """
        groups = self._declared.groups
        *above, name = map(canonicalize_name, chain)
        if name not in groups:
            hint = f"it has {', '.join(groups) or 'none'}"
            raise BadInput(f"{self.path} has no group named {name}", hints=[hint])
        if name in above:
            raise BadInput(f"{self.path}: the group {name} includes itself")
        choices.append(Choice("group", name))
        for entry in groups[name]:
            if isinstance(entry, DependencyGroupInclude):
                self._count_inclusion(len(chain))
                yield from self._group([*chain, entry.include_group], choices)
            else:
                yield self.line(entry)._replace(text=self._root.with_root(entry))

    def _count_inclusion(self, depth: int) -> None:
        """Enforces the limits, since thirty groups that each include the next twice make 10^9."""
        self._inclusions += 1
        if self._inclusions > MAX_INCLUSIONS or depth > MAX_DEPTH:
            raise BadInput(
                f"{self.path}: its groups or extras include others beyond the limit of "
                f"{MAX_INCLUSIONS} times, {MAX_DEPTH} deep"
            )

    def _expanded(
        self,
        lines: Sequence[Line],
        choices: list[Choice],
        above: Sequence[Set[str]] = (),
        marker: Marker | None = None,
    ) -> Iterator[Line]:
        """Yields the lines with the project's own extras expanded, and adds those to `choices`."""
        for line in lines:
            line = line._replace(text=self._root.with_root(line.text))
            parsed = line.parsed()
            if marker:
                parsed.marker = parsed.marker & marker if parsed.marker else marker
            if canonicalize_name(parsed.name) != self.name:
                yield line._replace(text=str(parsed)) if marker else line
                continue
            self._count_inclusion(len(above) + 1)
            new = sorted(parsed.extras.difference(*above))
            choices += (Choice("extra", canonicalize_name(name), parsed.marker) for name in new)
            inner = self._extras(new)
            yield from self._expanded(inner, choices, [*above, parsed.extras], parsed.marker)

    def _editable(self, line: Line) -> Line:
        place = line.text.removeprefix("-e ").strip()
        is_path = "://" not in place and self.path.parent != Path()
        return line._replace(text=editable(f"{self.path.parent}/{place}" if is_path else place))
