"""The requirements in a `pyproject.toml`: its dependencies, extras and dependency groups."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.inputs.collected import EDITABLE, Collected, Line, read_text
from cudalock.inputs.places import Places
from cudalock.inputs.tables import Table
from cudalock.inputs.tools import EVERY_EXTRA
from cudalock.model.request import Project
from cudalock.sources.torch_projects import built_with
from cudalock.urls import path_url

MAX_INCLUSIONS = 1000
MAX_DEPTH = 100


class Pyproject:
    """Everything raises `BadInput`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._document = read_toml(path)
        self._lines = read_text(path).splitlines()
        self._inclusions = 0

    def table(self, *keys: str) -> Mapping[str, Any]:
        found: Any = self._document
        for depth, key in enumerate(keys, 1):
            if not isinstance(found := found.get(key, {}), dict):
                raise self.line(key).error(f"{'.'.join(keys[:depth])} must be a table")
        return dict(found)

    def line(self, text: str) -> Line:
        """TOML's parser keeps no positions, so this is the first line that has the text."""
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
        tables = (("project",), ("dependency-groups",), ("tool", "poetry"))
        return any(self.table(*keys) for keys in tables)

    @property
    def has_dependencies(self) -> bool:
        return bool(self.texts(self.table("project"), "dependencies")) or self._is_dynamic(())

    def placed(self, extras: Sequence[str], given: Collection[str]) -> list[Line]:
        """As constraints, the dependencies that it takes from no index, less those `given`.

        They are for a project that is locked as a folder, whose metadata has only their names.
        """
        names: Iterable[str] = self._places
        if not self._is_dynamic(extras):
            known = map(canonicalize_name, self.table("project", "optional-dependencies"))
            chosen = self._extras(
                [name for name in known if name in map(canonicalize_name, extras)]
            )
            lines = [*self.texts(self.table("project"), "dependencies"), *chosen]
            names = (canonicalize_name(_parsed(line).name) for line in self._expanded(lines, set()))
        own = (name for name in names if name in self._places and name not in given)
        return [self._sourced(self.line(name)) for name in dict.fromkeys(own)]

    def read(self, extras: Sequence[str], groups: Sequence[str], collected: Collected) -> None:
        project, uv = self.table("project"), self.table("tool", "uv")
        self._inclusions = 0
        lines = self._groups(groups)
        if self._is_dynamic(extras):
            if EVERY_EXTRA in extras:
                raise BadInput(f"{self.path} does not list its extras; name them with --extra")
            chosen = f"[{','.join(extras)}]" if extras else ""
            folder = self.path.parent if self.path.parent.is_absolute() else f"./{self.path.parent}"
            collected.requirements.append(Line(f"{EDITABLE}{folder}{chosen}", str(self.path)))
        else:
            lines = [*self.texts(project, "dependencies"), *self._extras(extras), *lines]
            lines = list(self._expanded(lines, set()))
            if "name" in project and self.table("build-system") and uv.get("package", True):
                collected.project = Project(
                    self.name, path_url(str(self.path.parent)), built_with(self.path.parent)
                )
        collected.requirements += dict.fromkeys(map(self._sourced, lines))
        collected.constraints += self.texts(uv, "constraint-dependencies")
        collected.overrides += map(self._sourced, self.texts(uv, "override-dependencies"))
        collected.overrides += (
            line._replace(text=f"{line.text} ; sys_platform == 'never'")
            for line in self.texts(uv, "exclude-dependencies")
        )
        if text := str(project.get("requires-python", "")):
            try:
                collected.pythons &= SpecifierSet(text)
            except InvalidSpecifier as error:
                raise self.line(text).error(f"{text!r} is not a valid requires-python") from error

    @property
    def name(self) -> str:
        table = self.table("project") or self.table("tool", "poetry")
        return canonicalize_name(str(table.get("name", "")))

    @cached_property
    def _places(self) -> Places:
        return Places(Table.read(self.path))

    def _is_dynamic(self, extras: Sequence[str]) -> bool:
        """Whether only its backend can say what it requires."""
        project, poetry = self.table("project"), self.table("tool", "poetry")
        dynamic = {line.text for line in self.texts(project, "dynamic")}
        has_own = self.table("tool", "poetry", "dependencies").keys() - {"python"}
        return bool(
            "dependencies" in dynamic
            or (extras and "optional-dependencies" in dynamic)
            or (poetry and (not project or (has_own and "dependencies" not in project)))
        )

    def _extras(self, names: Sequence[str]) -> list[Line]:
        table = self.table("project", "optional-dependencies")
        keys: dict[str, str] = {canonicalize_name(key): key for key in table}
        wanted = list(keys) if EVERY_EXTRA in names else list(map(canonicalize_name, names))
        if unknown := [name for name in wanted if name not in keys]:
            hint = f"it has {', '.join(table) or 'none'}"
            raise BadInput(f"{self.path} has no extra named {unknown[0]}", hints=[hint])
        return [line for name in wanted for line in self.texts(table, keys[name])]

    def _groups(self, names: Sequence[str]) -> list[Line]:
        table = self.table("dependency-groups")
        groups = {canonicalize_name(k): v for k, v in table.items() if isinstance(v, list)}
        # packaging expands them without a limit. It is the one to report cycles and mistakes.
        chains = [[canonicalize_name(name)] for name in names]
        for chain in chains:
            for entry in (each for each in groups.get(chain[-1], ()) if isinstance(each, dict)):
                if (name := canonicalize_name(str(entry.get("include-group")))) not in chain:
                    self._count_inclusion(len(chain))
                    chains.append([*chain, name])
        try:
            texts = resolve_dependency_groups(table, *names) if names else ()
        except ExceptionGroup as errors:
            error: BaseException = errors
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            problem, hint = str(error).partition("\n")[0], f"it has {', '.join(table) or 'none'}"
            raise BadInput(f"{self.path}: dependency-groups: {problem}", hints=[hint]) from errors
        return list(map(self.line, texts))

    def _count_inclusion(self, depth: int) -> None:
        """Thirty that each include the next twice would make a billion requirements."""
        self._inclusions += 1
        if self._inclusions > MAX_INCLUSIONS or depth > MAX_DEPTH:
            raise BadInput(
                f"{self.path}: its groups or extras include others beyond the limit of "
                f"{MAX_INCLUSIONS} times, {MAX_DEPTH} deep"
            )

    def _expanded(self, lines: Sequence[Line], seen: set[str], depth: int = 1) -> Iterator[Line]:
        """An extra may name others of the same project."""
        for line in lines:
            parsed = _parsed(line)
            if canonicalize_name(parsed.name) != self.name:
                yield line
                continue
            self._count_inclusion(depth)
            new = sorted(parsed.extras - seen)
            for inner in self._expanded(self._extras(new), seen | parsed.extras, depth + 1):
                own = _parsed(inner)
                if parsed.marker:
                    own.marker = own.marker & parsed.marker if own.marker else parsed.marker
                yield inner._replace(text=str(own)) if parsed.marker else inner

    def _sourced(self, line: Line) -> Line:
        """A name may mean something other than the package on an index."""
        parsed = _parsed(line)
        if not (place := self._places.of(canonicalize_name(parsed.name))):
            return line
        extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
        marker = f" ; {parsed.marker}" if parsed.marker else ""
        text = f"{EDITABLE * place.is_editable}{parsed.name}{extras} @ {place.url}{marker}"
        return line._replace(text=text)


def _parsed(line: Line) -> Requirement:
    try:
        return Requirement(line.text)
    except InvalidRequirement as error:
        reason = str(error).partition("\n")[0]
        raise line.error(f"{line.text!r} is not a valid requirement: {reason}") from error
