"""Linking a lock's conda packages, in a folder that will be renamed. It needs the conda extra."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError, IoError, LinkError, TransactionError

from cudalock.errors import NoAnswer
from cudalock.files import cache_dir, scratch_folder
from cudalock.install.conda.confinement import check_listing, confined
from cudalock.install.conda.link_scripts import skipped_scripts
from cudalock.install.prefix import conda_meta
from cudalock.install.prefix.installed import Installed
from cudalock.lock.lockfile import Lock
from cudalock.model.conda import SUBDIRS, CondaPackage
from cudalock.net.downloads import Downloads

# What uv starts a script with: a shebang, or where that cannot hold the path a line for sh.
_SCRIPT_HEAD = re.compile(rb"#!/bin/sh\n'''exec' .+\n' '''\n|#!.*\.cudalock-new-\d+/bin/python.*\n")
_MOVABLE_HEAD = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""


@contextmanager
def linked(
    lock: Lock,
    prefix: Path,
    final: Path,
    old: Path,
    downloads: Downloads,
    report: Callable[[str], None],
) -> Iterator[None]:
    """Wheels are added inside the block. Raises `NoAnswer`.

    `final` is written into the files, and the user's variables come from `old`.
    """
    report(f"installing the conda packages of {lock.path}")
    paths = downloads.each(downloads.path, [package.file for package in lock.conda])
    # rattler goes by a file's name, and the cache keeps files under their hashes.
    with scratch_folder("conda-") as scratch:
        for package, path in zip(lock.conda, paths, strict=True):
            (os.link if os.name == "nt" else os.symlink)(path, scratch / package.file.name)
            check_listing(downloads.http, scratch / package.file.name)
        # An environment's files are hard links into this, so an edit there changes it too.
        unpacked = rattler.PackageCache.new_layered(
            [cache_dir() / "conda"], validation_mode=rattler.ValidationMode.full()
        )
        linking = rattler.install(
            [_record(package, scratch / package.file.name) for package in lock.conda],
            prefix.absolute(),
            package_cache=unpacked,
            platform=rattler.Subdir(SUBDIRS[lock.platform]),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=final.absolute(),
        )
        try:
            asyncio.run(linking)
        except (InstallerError, IoError, LinkError, TransactionError) as error:
            raise NoAnswer(f"linking the conda packages of {lock.path} failed: {error}") from error
    with confined(prefix):
        _finish_records(lock, prefix)
        conda_meta.write_state(prefix, lock.variables, earlier=old)
        yield


def make_scripts_movable(prefix: Path, installed: Installed, wheels: Sequence[str]) -> None:
    """uv does this by itself only in a venv."""
    for package, file in (
        (name, file) for name in wheels for file in installed.files.get(name, ())
    ):
        path = Path(installed.locate(package, file))
        if path.parent == prefix.absolute() / "bin" and path.is_file():
            with path.open("rb") as script:
                head = _SCRIPT_HEAD.match(script.read(1 << 14))
            if head:
                # A new file, since this one may be a link into uv's cache.
                text, mode = _MOVABLE_HEAD + path.read_bytes()[head.end() :], path.stat().st_mode
                path.unlink()
                path.write_bytes(text)
                path.chmod(mode)


def doubts(prefix: Path, installed: Installed, wheels: Sequence[str]) -> Iterator[str]:
    """What only the files on disk show."""
    packages = conda_meta.linked_packages(prefix).values()
    yield from skipped_scripts(prefix)
    owners = {str(prefix.absolute() / path): each.name for each in packages for path in each.files}
    for name in wheels:
        paths = (installed.locate(name, file) for file in installed.files.get(name, ()))
        if shared := next((p for p in paths if p in owners and p.endswith((".py", ".so"))), None):
            path = os.path.relpath(shared, prefix)
            yield f"the wheel of {name} replaced {path} of conda's {owners[shared]} [file-conflict]"


def _record(package: CondaPackage, path: Path) -> rattler.RepoDataRecord:
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString.new_unchecked(package.build),
        package.build_number,
        package.subdir,
        noarch=package.noarch or None,  # type: ignore[arg-type]
        depends=list(package.depends),
        constrains=list(package.constrains),
        sha256=bytes.fromhex(package.file.digest),
        size=package.file.size,
        python_site_packages_path=package.site_packages or None,
    )
    return rattler.RepoDataRecord(record, package.file.name, path.as_uri(), package.channel)


def _finish_records(lock: Lock, prefix: Path) -> None:
    """As conda would have left them, so that it can list, activate and add to the environment."""
    for package in lock.conda:
        path = conda_meta.record_path(prefix, package)
        record = json.loads(path.read_bytes()) | {"url": package.file.url}
        path.write_text(json.dumps(record, indent=2), encoding="utf-8")
