"""The user's own code in an environment: what validation proves of it, and must not run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path

from cudalock.install.prefix.installed import Installed
from cudalock.install.prefix.origins import origin_of
from cudalock.model.ecosystems import TORCH
from cudalock.paths import relative
from cudalock.project.code.compiling import Compiling, compiling
from cudalock.project.code.files import is_auxiliary
from cudalock.project.code.imported import FileRole, Import, read_project
from cudalock.urls import local_path


@dataclass(frozen=True)
class LocalCode:
    folders: Sequence[str] = ()
    """The project's folder, and those that packages were installed from."""
    files: Sequence[str] = ()
    """The copies of their Python files that are in the environment."""
    imports: Sequence[Import] = ()
    entries: Sequence[str] = ()
    missing: Sequence[Import] = ()
    compiled: Sequence[str] = ()
    unread: Sequence[str] = ()
    """Those five are as `ProjectCode` has them, for all the folders."""
    compiling: Compiling | None = None


def installed_from_folders(environment: Installed) -> LocalCode:
    """Returns what must be guarded, with none of it read."""
    folders = dict(_folders(environment))
    files = (
        environment.locate(name, path)
        for name in folders
        for path in environment.files[name]
        if path.endswith(".py") and not path.startswith("__editable__")
    )
    return LocalCode(list(map(str, folders.values())), list(files))


def with_project(
    environment: Installed, project: Path | None, requested: Sequence[str]
) -> LocalCode:
    """Returns the same with the imports of the project, and of the folders that were requested."""
    own = project.resolve() if project else None
    programs: dict[Path, list[str]] = {own: []} if own else {}
    for name, folder in _folders(environment):
        if name in requested:
            programs[folder] = _programs(environment.distributions[name])
    guarded = installed_from_folders(environment)
    local = replace(guarded, folders=[*guarded.folders, *map(str, programs)])
    for folder, modules in programs.items():
        code = read_project(folder, modules, is_library=folder != own)
        start = f"{relative(folder, own).as_posix()}/" if own and folder != own else ""
        imports = [each._replace(file=start + each.file) for each in code.imports]
        local = replace(
            local,
            imports=[*local.imports, *imports],
            entries=[*local.entries, *(str(folder / path) for path in code.entries)],
            missing=[*local.missing, *(m._replace(file=start + m.file) for m in code.missing)],
            compiled=[*local.compiled, *(str(folder / path) for path in code.compiled)],
            unread=[*local.unread, *(start + text for text in code.unread)],
        )
    foremost: dict[str, Import] = {}
    for each in sorted(local.imports, key=lambda each: each.role):
        # A test or an example may need tools that no lock has. A notebook beside scripts does not.
        if (
            each.role is not FileRole.ASIDE
            or environment.provider(each.name)
            or (each.file.endswith(".ipynb") and not is_auxiliary(each.file))
        ):
            foremost.setdefault(each.name, each)
    compiles = compiling(own) if own and TORCH in environment.distributions else None
    return replace(local, imports=list(foremost.values()), compiling=compiles)


def _folders(environment: Installed) -> Iterator[tuple[str, Path]]:
    """Yields each package that was installed from a folder, with that folder."""
    for name, distribution in environment.distributions.items():
        origin = origin_of(distribution)
        if origin and origin.is_folder and (folder := local_path(origin.url)):
            yield name, folder.resolve()


def _programs(distribution: Distribution) -> list[str]:
    commands = (each for each in distribution.entry_points if each.group.endswith("_scripts"))
    return [each.value.partition(":")[0].strip() for each in commands]
