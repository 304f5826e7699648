"""What the files inside conda packages show. It needs the conda extra."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from cudalock.binary.members import MAX_LIBRARY_BYTES
from cudalock.binary.torch_wheel import read_build
from cudalock.files import scratch_folder
from cudalock.model.conda import distribution_at
from cudalock.model.cuda import CudaVersion
from cudalock.model.metadata import MAX_METADATA_BYTES, Metadata, headers
from cudalock.model.needs import TorchBuild
from cudalock.model.sonames import is_library_file
from cudalock.net.archives import TAR_DAMAGE, DamagedArchive, open_file, open_wheel, tar_files
from cudalock.net.http import Http
from cudalock.net.simple import DistFile
from cudalock.sources.repository import Repository
from cudalock.sources.wheels.readings import READERS

_MAX_LISTING_BYTES = 256 << 20
_TORCHS = re.compile(r"(?:lib|.*site-packages/torch/lib)/(lib(?:torch|c10|shm|caffe2)\w*\.so)")
_CHUNK = 1 << 20
_PATHS = "info/paths.json"
_LISTINGS = (_PATHS, "info/files")


class CondaPackages:
    """Cached readings of conda's packages.

    Methods block, may be called from any thread, and raise `NoAnswer` if a fetch fails.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def paths(self, file: DistFile) -> list[str]:
        """Returns the paths of a package's Python metadata, and of its libraries in `lib`."""

        def read() -> list[str]:
            with _members(self._repository.http, file, "info") as members:
                for name, member in members:
                    if name in _LISTINGS:
                        return list(filter(_is_of_interest, _listed(name, member)))
            raise DamagedArchive("it has no list of its files")

        return list(self._repository.remember(f"conda-paths-{READERS}", file, read))

    def metadata(self, file: DistFile, path: str) -> Metadata:
        """Raises `BadMetadata`."""

        def read() -> str:
            with _members(self._repository.http, file, "pkg") as members:
                found = (member for name, member in members if name == path)
                return headers(next((each.read(MAX_METADATA_BYTES + 1) for each in found), b""))

        kind = f"conda-metadata-{re.sub(r'[^a-z0-9]+', '-', path.lower())}"
        return Metadata.parse(self._repository.remember(kind, file, read))

    def torch_build(self, file: DistFile, cuda: CudaVersion | None) -> tuple[TorchBuild, list[str]]:
        """Returns a libtorch's facts and exports. This downloads all of the package."""

        def read() -> list[Any]:
            self._repository.report(f"reading the libraries of {file.name}")
            with (
                scratch_folder("libtorch-") as scratch,
                _members(self._repository.http, file, "pkg") as members,
            ):
                for name, member in members:
                    if match := _TORCHS.fullmatch(name):
                        with (scratch / match[1]).open("wb") as sink:
                            shutil.copyfileobj(member, sink, _CHUNK)
                libraries = _Libraries(scratch)
                build, exports = read_build(libraries, cuda, f"read: {file.name}", lambda _: None)
            return [build.to_table(), sorted(exports)]

        table, exports = self._repository.remember(f"conda-torch-{READERS}", file, read)
        return TorchBuild.from_table(table), exports


def listed_paths(http: Http, file: DistFile) -> Iterator[str]:
    """Yields every path that an installer may take from its lists. Raises `DamagedArchive`."""
    with _members(http, file, "info") as members:
        for name, member in members:
            yield from _listed(name, member) if name in _LISTINGS else ()
            if name == _PATHS:  # It outranks the other, which may come before it.
                return


@contextmanager
def _members(http: Http, file: DistFile, section: str) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    """Yields each plain file's name and content. A `.tar.bz2` has both sections, `info` first."""
    try:
        with ExitStack() as stack:
            if file.name.endswith(".conda"):
                outer = stack.enter_context(open_wheel(http, file))
                inner = [name for name in outer.names() if name.startswith(f"{section}-")]
                if not inner:
                    raise DamagedArchive(f"it has no {section} section")
                stream: Any = zstandard.ZstdDecompressor().stream_reader(outer.open(inner[0]))
            else:
                stream = stack.enter_context(open_file(http, file))
            yield _named(stream)
    except (TAR_DAMAGE, zstandard.ZstdError) as error:
        raise DamagedArchive(f"it is not a readable conda package: {error}") from error


def _named(stream: Any) -> Iterator[tuple[str, IO[bytes]]]:
    for entry, content in tar_files(stream):
        if entry.size > MAX_LIBRARY_BYTES:
            raise DamagedArchive(f"{entry.name} is over the limit of {MAX_LIBRARY_BYTES >> 30} GiB")
        yield entry.name.removeprefix("./"), content


class _Libraries:
    """A folder of libtorch's libraries, under the names that they have in a wheel."""

    def __init__(self, folder: Path) -> None:
        self._paths = {f"torch/lib/{path.name}": path for path in sorted(folder.iterdir())}

    def names(self) -> list[str]:
        return list(self._paths)

    def size(self, name: str) -> int:
        return self._paths[name].stat().st_size

    def open(self, name: str) -> IO[bytes]:
        return self._paths[name].open("rb")


def _listed(name: str, member: IO[bytes]) -> Iterator[str]:
    if len(data := member.read(_MAX_LISTING_BYTES + 1)) > _MAX_LISTING_BYTES:
        raise DamagedArchive(f"its {name} is over the limit of {_MAX_LISTING_BYTES >> 20} MiB")
    text = data.decode(errors="replace")
    try:
        if name == "info/files":
            yield from text.splitlines()
        else:
            yield from (str(entry["_path"]) for entry in json.loads(text)["paths"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedArchive(f"its {name} is malformed") from error


def _is_of_interest(path: str) -> bool:
    return bool(distribution_at(path)) or (
        path.rpartition("/")[0] == "lib" and is_library_file(path)
    )
