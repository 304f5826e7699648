"""Keeping conda packages from writing outside their environment. It needs the conda extra.

rattler unpacks a package safely, and then links each path in the package's list unchecked.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from cudalock.errors import NoAnswer
from cudalock.install.prefix.conda_meta import linked_packages
from cudalock.net.archives import DamagedArchive, check_limits
from cudalock.net.http import Http
from cudalock.net.simple import DistFile
from cudalock.sources.conda.packages import listed_paths

# A package may link to the system's files. Such a link is refused only where cudalock or a wheel
# goes on to write.
_WRITTEN = re.compile(r"[^/]+|bin/activate|(conda-meta|libtorch)/.*|.*/_cudalock_[^/]*")


def checked_listing(http: Http, archive: Path) -> set[str]:
    """The paths of a package that is not yet linked. Raises `NoAnswer`."""
    names = set()
    try:
        for name in listed_paths(http, DistFile(archive.name, archive.as_uri())):
            names.add(name)
            check_limits(0, 0, name)
            path = PureWindowsPath(name)  # It knows the separators and anchors of both systems.
            if path.anchor or ".." in path.parts or not path.parts:
                raise DamagedArchive(f"it has an entry outside its folder: {name}")
    except DamagedArchive as error:
        raise NoAnswer(f"cannot install {archive.name}: {error}") from error
    return names


@contextmanager
def confined(prefix: Path) -> Iterator[None]:
    """For adding wheels to linked packages. Raises `NoAnswer`.

    uv replaces a link to a file but follows one to a folder, so those are taken away meanwhile.
    """
    root = prefix.resolve()
    refusals = dict(_outward_links(root))
    for path, refusal in refusals.items():
        if _WRITTEN.fullmatch(path.relative_to(root).as_posix()):
            raise refusal
    # One that lies beyond another link is not ours to remove.
    own = (path for path in refusals if path.parent.resolve().is_relative_to(root))
    held = {path: path.readlink() for path in own if path.is_dir()}
    for path in held:
        path.unlink()
    yield
    for path, target in held.items():
        if os.path.lexists(path):
            raise refusals[path]
        path.symlink_to(target, target_is_directory=True)


def _outward_links(root: Path) -> Iterator[tuple[Path, NoAnswer]]:
    """Each with what to say if it is in the way."""
    for package in linked_packages(root).values():
        for name in package.files:
            if not (path := root / name).is_symlink():
                continue
            if not (target := Path(os.path.realpath(path))).is_relative_to(root):
                fault = f"its {name} is a link to {target}, outside the environment"
                yield path, NoAnswer(f"cannot install {package.name} {package.version}: {fault}")
