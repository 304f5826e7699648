"""`install --download`: collecting a lock's files for a machine with no network."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from build import BuildException, ProjectBuilder
from packaging.requirements import InvalidRequirement, Requirement

from cudalock.errors import BadInput, Incompatible
from cudalock.files import cache_dir, temporary_folder
from cudalock.host.fleet import merged
from cudalock.host.hostfile import load_hosts
from cudalock.host.target import describe_host
from cudalock.install.wheels.build_dates import build_date, numpy_bounds
from cudalock.install.wheels.offline_bundle import (
    collect,
    download_of,
    downloads_of,
    source_of,
    tool_pins_name,
)
from cudalock.install.wheels.secret_links import fetched
from cudalock.lock.lockfile import Lock
from cudalock.model.ecosystems import TORCH
from cudalock.model.libtorch import Download
from cudalock.model.metadata import BadMetadata
from cudalock.model.request import CudaChoice, FileRules, Request
from cudalock.solve.pins import Pin
from cudalock.solve.resolve import resolve
from cudalock.sources.conda.condarc import read_condarc
from cudalock.sources.repository import Repository
from cudalock.workflow.inputs.indexes import secrets_for
from cudalock.workflow.install import chosen_lock
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings


@dataclass(frozen=True)
class Downloaded:
    lock: Lock
    folder: Path
    count: int


def download(folder: Path, settings: Settings, listener: Listener) -> Downloaded:
    """Raises `BadInput` or `NoAnswer`."""
    lock = chosen_lock(settings.lock, listener, by_host=False)
    secrets = secrets_for(lock, settings)
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--download: {folder} is not a folder")
    with (
        listener.progress("downloading") as report,
        Repository(secrets.indexes(), cache_dir(), report) as repository,
    ):
        if lock.conda:
            read_condarc(repository.settings.logins)
        for package in (each for each in lock.pylock.packages if each.name in lock.secret_links):
            if (file := download_of(package, lock)) and not (folder / file.name).exists():
                fetched(package, file, lock, repository)
        files = downloads_of(lock)
        collect(files, lock.pylock.packages, folder, repository)
        tools = list(dict.fromkeys(_build_tools(lock, folder, repository)))
        collect(tools, (), folder, repository)
    return Downloaded(lock, folder, len({file.name for file in (*files, *tools)}))


def _build_tools(lock: Lock, folder: Path, repository: Repository) -> Iterator[Download]:
    """Yields what the sources say that they need in order to be built.

    An old one gets the tools of its own time, and today's to fall back on, as `install` does.
    """
    for package in lock.pylock.packages:
        if not (source := source_of(package, lock, [folder.resolve()])):
            continue
        with temporary_folder("sdist") as scratch:
            try:
                texts = ProjectBuilder(
                    repository.unpacked(source, Path(scratch))
                ).build_system_requires
                # Backends ask for these only once they have started.
                more = {
                    "setuptools": "wheel",
                    **({"hatchling": "editables"} if package.directory else {}),
                }
                wanted = list(map(Requirement, sorted(texts)))
                if package.name in lock.built:
                    wanted = [each for each in wanted if each.name.lower() != TORCH]
                wanted += [Requirement(more[each.name]) for each in wanted if each.name in more]
            except (BadMetadata, BuildException, InvalidRequirement) as error:
                raise BadInput(f"cannot tell how {package.name} is built: {error}") from error
        host = merged([describe_host([facts]) for facts in load_hosts(str(lock.path))])
        cuda = None if lock.use_gpu else CudaChoice()
        request = Request(tuple(wanted), cuda=cuda, files=FileRules(no_build=True))
        dated: Sequence[Pin] = ()
        if date := build_date(package, lock):
            bounds = tuple(map(Requirement, numpy_bounds(lock)))
            of_then = replace(request, cutoffs=date.cutoffs(lock.python), constraints=bounds)
            with suppress(Incompatible):
                dated = resolve(of_then, host, repository).pins
        _note_pins(dated, folder / tool_pins_name(package))
        todays = resolve(request, host, repository).pins
        for file in (pin.file for pin in (*dated, *todays)):
            yield Download(file.name, file.url, "sha256", file.sha256 or "", file.size)


def _note_pins(pins: Sequence[Pin], path: Path) -> None:
    if pins:
        path.write_text("".join(f"{pin.name}=={pin.version}\n" for pin in pins), encoding="utf-8")
    else:
        path.unlink(missing_ok=True)
