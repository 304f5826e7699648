"""Fetching the locked files that uv cannot, since their URLs in the lock lack a secret."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.pylock import Package

from cudalock.errors import BadInput, NoAnswer
from cudalock.files import cache_dir
from cudalock.install.wheels.offline_bundle import download_of, link_folders
from cudalock.lock.lockfile import Lock
from cudalock.model.libtorch import Download
from cudalock.net.layers import Index
from cudalock.paths import alias
from cudalock.sources.uv import Uv

if TYPE_CHECKING:
    from cudalock.sources.repository import Repository


def with_secret_files(lock: Lock, uv: Uv, report: Callable[[str], None]) -> Uv:
    """One that has those files among its links. Raises `NoAnswer` or `BadInput`."""
    carried = link_folders(uv.settings)
    wanted = [
        (package, file)
        for package in lock.pylock.packages
        if (file := download_of(package, lock))
        if package.name in lock.secret_links or not uv.can_fetch(file.url)
        if not any((folder / file.name).exists() for folder in carried)
    ]
    if not wanted:
        return uv
    from cudalock.sources.repository import Repository  # Slow to load, and most locks have none.

    with Repository(uv.settings, cache_dir(), report) as repository:
        packages = {file: package for package, file in wanted}
        folders = repository.downloads.each(
            lambda file: _named(fetched(packages[file], file, lock, repository), file), packages
        )
    links = (*uv.settings.find_links, *(folder.as_uri() for folder in folders))
    return Uv(replace(uv.settings, find_links=links))


def fetched(package: Package, file: Download, lock: Lock, repository: "Repository") -> Path:
    """Its copy in the cache. A signed link soon expires, so its page is asked for a new one."""
    indexes, settings = repository.indexes, repository.settings
    if path := repository.downloads.cached(file):
        return path
    if package.name in lock.secret_links and not package.archive:
        if package.index:
            own = (index for index in settings.indexes if index.url == package.index)
            indexes.listing(next(own, Index(package.index)), package.name)
        for url in () if package.index else settings.find_links:
            indexes.linked(url, package.name)
    try:
        return repository.downloads.path(file)
    except (BadInput, NoAnswer) as error:
        if package.archive:
            hint = f"the lock leaves the secret out of {package.name}'s URL; give it whole with -f"
            error.hints = (hint,)
        raise


def _named(path: Path, file: Download) -> Path:
    """A folder that has it under its name. uv's cache goes by the path, so that is always one."""
    folder = path.with_suffix(".named")
    folder.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        alias(path, folder / file.name)
    return folder
