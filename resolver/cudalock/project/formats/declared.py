"""A `pyproject.toml`'s lists of requirements, whether they are in standard tables or a tool's."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from packaging.dependency_groups import DependencyGroupInclude, DependencyGroupResolver
from packaging.utils import canonicalize_name

from cudalock.project.formats import poetry_constraints
from cudalock.project.tools.tables import Table


class Declared:
    """A project's requirements, by normalized extra and group. Everything raises `BadInput`."""

    def __init__(self, document: Table) -> None:
        self._document = document
        self._project = document.table("project")
        self._poetry = document.table("tool", "poetry")

    @cached_property
    def is_poetrys(self) -> bool:
        """Whether Poetry's table has the dependencies, and does not merely say where they are."""
        if not self._poetry or self._project.values.get("dependencies"):
            return False
        backend = self._document.table("build-system").text("build-backend") or "poetry"
        has_own = bool(self._poetry.table("dependencies").values.keys() - {"python"})
        is_dynamic = "dependencies" in self._project.texts("dynamic")
        return "poetry" in backend or (has_own and not is_dynamic)

    @property
    def poetry_dependencies(self) -> list[str]:
        main = _of_poetry(self._poetry.table("dependencies")) if self.is_poetrys else ()
        return [text for _, text, is_optional in main if not is_optional]

    @property
    def poetry_extras(self) -> dict[str, list[str]]:
        """The requirements of each of Poetry's extras, which name some of its dependencies."""
        extras, found = self._poetry.table("extras"), dict[str, list[str]]()
        if self.is_poetrys and "optional-dependencies" not in self._project:
            main = list(_of_poetry(self._poetry.table("dependencies")))
            for key in extras.values:
                names = set(map(canonicalize_name, extras.texts(key)))
                found[canonicalize_name(key)] = [text for name, text, _ in main if name in names]
        return found

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """The files of setuptools' dynamic requirements, by extra, or "" for the dependencies."""
        backend = self._document.table("build-system").text("build-backend") or "setuptools."
        if not backend.startswith("setuptools."):
            return {}
        own = self._document.table("tool", "setuptools", "dynamic")
        dynamic, tables = self._project.texts("dynamic"), dict[str, Table]()
        if "dependencies" in dynamic:
            tables[""] = own.table("dependencies")
        if "optional-dependencies" in dynamic:
            extras = own.table("optional-dependencies")
            tables |= {canonicalize_name(key): extras.table(key) for key in extras.values}
        found = {name: [t.folder / f for f in t.texts("file")] for name, t in tables.items()}
        return {name: paths for name, paths in found.items() if paths}

    @cached_property
    def groups(self) -> dict[str, list[str | DependencyGroupInclude]]:
        """The entries of each group. uv's and PDM's `dev-dependencies` join the standard ones."""
        found: dict[str, list[str | DependencyGroupInclude]] = {}
        uv = self._document.table("tool", "uv")
        pdm = self._document.table("tool", "pdm", "dev-dependencies")
        for table in (self._document.table("dependency-groups"), pdm):
            for key in table.values:
                found.setdefault(canonicalize_name(key), []).extend(_entries(table, key))
        if "dev-dependencies" in uv:
            found.setdefault("dev", []).extend(uv.texts("dev-dependencies"))
        standard = {name for name, entries in found.items() if entries}
        groups = self._poetry.table("group")
        tables = [(key, groups.table(key, "dependencies")) for key in groups.values]
        if "dev-dependencies" in self._poetry:
            tables.append(("dev", self._poetry.table("dev-dependencies")))
        for key, table in tables:
            own = found.setdefault(name := canonicalize_name(key), [])
            own += () if name in standard else (text for _, text, _ in _of_poetry(table))
            own += map(DependencyGroupInclude, groups.table(key).texts("include-groups"))
        return found


def _entries(table: Table, key: str) -> Iterator[str | DependencyGroupInclude]:
    if not isinstance(entries := table.values[key], list):
        raise table.error(key, "must be a list")
    for entry in entries:
        if isinstance(entry, str):
            # packaging would respell it, and refuse PDM's `-e PLACE` and `${PROJECT_ROOT}`.
            yield entry
            continue
        try:
            (include,) = DependencyGroupResolver({key: [entry]}).lookup(key)
        except ExceptionGroup as error:
            raise table.error(key, "may have only requirements and include-group") from error
        assert isinstance(include, DependencyGroupInclude)
        yield include


def _of_poetry(table: Table) -> Iterator[tuple[str, str, bool]]:
    """Yields each dependency's name, its requirement, and whether it is optional."""
    for key, value in table.values.items():
        if (name := canonicalize_name(key)) == "python":
            continue
        if isinstance(value, str):
            yield name, f"{key}{poetry_constraints.specifier(table, key)}", False
            continue
        for entry in table.tables(key):
            yield name, poetry_requirement(key, entry), entry.is_on("optional")


def poetry_requirement(name: str, entry: Table) -> str:
    """Returns one of Poetry's dependencies as a requirement, less any path or URL."""
    extras = f"[{','.join(entry.texts('extras'))}]" if entry.texts("extras") else ""
    text = f"{name}{extras}{poetry_constraints.specifier(entry, 'version')}"
    return f"{text} ; {marker}" if (marker := poetry_constraints.marker(entry)) else text
