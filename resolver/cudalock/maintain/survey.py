"""What every update of the facts works with: PyPI's wheels, and the folder of facts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cudalock.facts.shared_names import SharedNames
from cudalock.files import write_atomically
from cudalock.net.http import CONNECTIONS
from cudalock.net.pool import Pool
from cudalock.net.simple import DistFile, version_text
from cudalock.sources.repository import Repository
from cudalock.sources.wheels.readings import Readings

LINUX, ARM, WINDOWS = "*manylinux*_x86_64.whl", "*manylinux*_aarch64.whl", "*-win_amd64.whl"


class Survey:
    """Readings are cached, so a run that was cut short resumes where it stopped."""

    def __init__(self, repository: Repository, folder: Path, again: Sequence[Version]) -> None:
        self._repository = repository
        self._folder = folder
        self.again = again
        self.readings = Readings(repository)

    def releases(self, package: str, platform: str = LINUX) -> dict[Version, list[DistFile]]:
        """Each final release's wheels, both in the order of their publication."""
        found: dict[Version, list[DistFile]] = {}
        files = self._repository.indexes.files(package) or ()
        for file in sorted(files, key=lambda file: (file.upload_time or "", file.name)):
            if fnmatchcase(file.name, platform):
                try:
                    version = Version(version_text(file, package) or "")
                except InvalidVersion:
                    continue
                if not (version.local or version.is_prerelease):
                    found.setdefault(version, []).append(file)
        return dict(sorted(found.items()))

    def library_files(self, files: Iterable[DistFile]) -> list[list[str]]:
        with Pool(CONNECTIONS) as pool:
            return list(pool.map(self.readings.library_files, files))

    def load(self, name: str) -> bytes | None:
        path = self._folder / name
        return path.read_bytes() if path.exists() else None

    def save(self, name: str, data: bytes) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / name, data)

    def add_names(
        self,
        name: str,
        wheels: Mapping[Version, DistFile],
        read: Callable[[DistFile], Iterable[str]],
    ) -> None:
        """Add the releases that a table of shared names lacks."""
        table = SharedNames(self.load(name))
        new = [
            version for version in wheels if version not in table.releases or version in self.again
        ]
        if new:
            self.save(name, table.updated((version, read(wheels[version])) for version in new))
