"""Building a locked source with its own backend, where that cannot be left to uv."""

from collections.abc import Callable
from operator import methodcaller
from pathlib import Path

from packaging.pylock import Package

from cudalock.errors import BuildFailed
from cudalock.install.wheels.offline_bundle import link_folders, source_of
from cudalock.lock.lockfile import Lock, is_editable
from cudalock.model.metadata import BadMetadata
from cudalock.sources.build.backends import Backend
from cudalock.sources.repository import Repository


def build_wheel(
    package: Package,
    lock: Lock,
    repository: Repository,
    backend: Backend,
    install: Callable[[set[str]], None],
    scratch: Path,
) -> Path:
    """`install` gives the backend its tools. Raises `BackendFailed` or `NoAnswer`."""
    source = source_of(package, lock, link_folders(repository.settings))
    assert source
    kind = "editable" if is_editable(package) else "wheel"
    step = methodcaller("build", kind, scratch / "wheel")
    try:
        return backend.make(repository.unpacked(source, scratch), kind, install, step)
    except BadMetadata as error:
        raise BuildFailed(f"cannot build {package.name}: {error}") from error
