"""Building a source whose metadata uv will not read, such as gym 0.21.0's `opencv-python>=3.`.

uv refuses such a wheel when it has built it, and installs the same wheel when a lock names it.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tomlkit
from packaging.pylock import Package

from cudalock.errors import BuildFailed
from cudalock.files import cache_dir, temporary_folder
from cudalock.install.wheels.failed_builds import of_package
from cudalock.install.wheels.own_builds import build_wheel
from cudalock.lock.lockfile import DEFAULT_PATH, Lock
from cudalock.sources.build.backends import Backend, BackendFailed
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv


@contextmanager
def lock_of_own_build(
    package: Package,
    lock: Lock,
    python: Path,
    uv: Uv,
    dates: Sequence[str],
    report: Callable[[str], None],
) -> Iterator[Path]:
    """Builds the package, and yields a lock of that wheel alone. Raises `NoAnswer`."""
    with (
        temporary_folder("build") as name,
        Repository(uv.settings, cache_dir(), report) as repository,
    ):
        scratch = Path(name)
        backend = Backend(scratch / "env", package.name, python, uv, os.environ, dates)
        try:
            wheel = build_wheel(package, lock, repository, backend, backend.install, scratch)
        except BackendFailed as error:
            failure = BuildFailed(f"cannot build {package.name}", output=error.output)
            raise of_package(failure, package, lock, uv.settings) from error
        hashes = {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}
        table = {"name": package.name, "wheels": [{"path": str(wheel), "hashes": hashes}]}
        document = {"lock-version": "1.0", "created-by": "cudalock", "packages": [table]}
        (scratch / DEFAULT_PATH).write_text(tomlkit.dumps(document), encoding="utf-8")
        yield scratch / DEFAULT_PATH
