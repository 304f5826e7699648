"""Carrying a lock's files to a machine with no network, and installing from them there."""

import copy
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomlkit
from packaging.pylock import Package

from cudalock.files import temporary_folder
from cudalock.lock.lockfile import DEFAULT_PATH, LOADER, Lock, git_url, package_file
from cudalock.model.libtorch import Download
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile
from cudalock.urls import local_path

if TYPE_CHECKING:
    from cudalock.sources.repository import Repository


def link_folders(settings: IndexSettings) -> list[Path]:
    return [path for url in settings.find_links if (path := local_path(url)) and path.is_dir()]


def downloads_of(lock: Lock) -> list[Download]:
    found = [*(each.file for each in lock.conda), *(lock.libtorch.files if lock.libtorch else ())]
    return [*found, *filter(None, (download_of(each, lock) for each in lock.pylock.packages))]


def download_of(package: Package, lock: Lock) -> Download | None:
    if not (file := package_file(package)):
        return None
    return Download(
        os.path.basename(file.name), lock.url_of(file), "sha256", file.sha256, file.size
    )


def collect(
    files: Sequence[Download], packages: Sequence[Package], folder: Path, repository: "Repository"
) -> None:
    """Each file under its own name, and each repository as a bare clone. Raises `NoAnswer`."""
    folder.mkdir(parents=True, exist_ok=True)
    repository.downloads.each(lambda file: repository.downloads.save(file, folder), files)
    for package in packages:
        if (source := package.vcs) and not (clone := folder / _clone_name(package)).exists():
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
                repository.git.copy(
                    source.url or "", source.commit_id, Path(scratch, "git"), bare=True
                )
                shutil.move(Path(scratch, "git"), clone)


def source_of(package: Package, lock: Lock, folders: Sequence[Path]) -> DistFile | None:
    """What is built, from the first folder that has it. None for a wheel."""
    if package.directory:
        path = lock.place(package.directory.path)
        return DistFile(package.name, path.as_uri(), is_folder=True)
    if package.vcs:
        place, clone = git_url(package.vcs), _carried(folders, _clone_name(package))
        place = place._replace(repository=clone.as_uri()) if clone else place
        return DistFile(package.name, str(place), revision="")
    if not (file := package_file(package)) or file.name.endswith(".whl"):
        return None
    local = _carried(folders, os.path.basename(file.name))
    local = local or (lock.place(file.path) if file.path else None)
    return DistFile(file.name, local.resolve().as_uri() if local else file.url or "", file.sha256)


def tool_pins_name(package: Package) -> str:
    """Returns the name of the file that says which carried tools are of a source's own time.

    Carried files have no upload times, so a cutoff cannot tell those from today's.
    """
    return f"{package.name}-build-tools.txt"


def carried_tool_pins(package: Package, folders: Sequence[Path]) -> Path | None:
    return _carried(folders, tool_pins_name(package))


def _carried(folders: Sequence[Path], name: str) -> Path | None:
    return next((path for folder in folders if (path := folder / name).exists()), None)


@contextmanager
def with_local_files(
    lock: Lock, folders: Sequence[Path], moved: Mapping[str, str], names: Collection[str]
) -> Iterator[Path]:
    """Yields a copy of the lock that points into the folders, since uv looks only where it says.

    The copy has only the packages in `names`. `moved` has new URLs for wheels.
    """
    carried = partial(_carried, folders)
    document = copy.deepcopy({key: value for key, value in lock.table.items() if key != "tool"})
    document["packages"] = [table for table in document["packages"] if table["name"] != LOADER]
    for wheel in (each for table in document["packages"] for each in table.get("wheels", ())):
        if wheel.get("url") in moved:
            wheel["url"] = moved[wheel["url"]]
    for package, table in zip(lock.pylock.packages, document["packages"], strict=True):
        _redirect(package, table, lock, carried)
    document["packages"] = [table for table in document["packages"] if table["name"] in names]
    with temporary_folder("lock") as scratch:
        (Path(scratch) / DEFAULT_PATH).write_text(tomlkit.dumps(document), encoding="utf-8")
        yield Path(scratch) / DEFAULT_PATH


def _redirect(
    package: Package, table: dict[str, Any], lock: Lock, carried: Callable[[str], Path | None]
) -> None:
    """Points it at any copy in a folder. Its hash or commit stays, and uv checks that."""
    if package.vcs and (clone := carried(_clone_name(package))):
        table["vcs"]["url"] = clone.as_uri()
        return
    keys = ("sdist", "archive", "directory")
    source: dict[str, Any] = next(
        iter([*table.get("wheels", ()), *(table[k] for k in keys if k in table)]), {}
    )
    if "path" in source:
        source["path"] = str(lock.place(source["path"]))
    file = package_file(package)
    if path := file and carried(os.path.basename(file.name)):
        source.pop("url", None)
        source["path"] = str(path)


def _clone_name(package: Package) -> str:
    assert package.vcs
    return f"{package.name}-{package.vcs.commit_id[:12]}.git"
