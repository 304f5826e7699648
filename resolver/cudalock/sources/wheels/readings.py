"""What the files inside wheels show. Each wheel is read once, and only in the parts needed."""

import re
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from packaging.version import Version

from cudalock.binary.elf import MalformedBinary
from cudalock.binary.members import Archive, read_member
from cudalock.binary.torch_wheel import Stamp, read_build, read_stamp
from cudalock.model.contents import Contents
from cudalock.model.cuda import CudaVersion
from cudalock.model.metadata import MAX_METADATA_BYTES, BadMetadata
from cudalock.model.needs import TorchBuild
from cudalock.model.overlaps import code_hashes, record_hashes
from cudalock.model.sonames import is_library_file
from cudalock.net.archives import ZIP_DAMAGE, DamagedArchive
from cudalock.net.simple import DistFile
from cudalock.pysource.modules import added_folders, is_path_file, public_modules
from cudalock.pysource.python_code import CODE_READERS, PythonCode
from cudalock.pysource.torch_names import read_names
from cudalock.sources.source import Source
from cudalock.sources.wheels.contents import Stepwise, binary_format, library_paths

# Raise it when a reader changes what it returns, so that cached readings are made again.
READERS = 6
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")


class Readings:
    """Cached readings of wheels.

    Methods block, may be called from any thread, and raise `NoAnswer` if a fetch fails.
    """

    def __init__(self, repository: Source) -> None:
        self._repository = repository

    def stamp(self, file: DistFile, package: str) -> Stamp | None:
        """Returns the CUDA version that a wheel of the torch family says it was built with."""

        def read(wheel: Archive) -> str:
            stamp = read_stamp(wheel, package)
            return str(stamp.cuda or stamp.accelerator or "cpu") if stamp else "unknown"

        text = self._read("stamps-2", file, read, costly=False)
        if text == "unknown":
            return None
        if text[0].isdigit():
            return Stamp(CudaVersion.parse(text))
        return Stamp(None, "" if text == "cpu" else text)

    def library_files(self, file: DistFile) -> list[str]:
        """Returns the paths of a wheel's native libraries, from its directory alone."""

        def read(wheel: Archive) -> list[str]:
            return library_paths(file, wheel)

        kind = f"library-files-{binary_format(file)}{READERS}"
        return list(self._read(kind, file, read, costly=False))

    def modules(self, file: DistFile, package: str) -> list[str]:
        """Returns the modules by which a wheel is imported."""

        def read(wheel: Archive) -> list[str]:
            texts = []
            for name in filter(is_path_file, wheel.names()):
                with wheel.open(name) as member:
                    texts.append(member.read(MAX_METADATA_BYTES).decode(errors="replace"))
            return public_modules(package, wheel.names(), added_folders(texts))

        return list(self._read(f"modules-{READERS}", file, read, costly=False))

    def python_code(self, file: DistFile, package: str) -> PythonCode:
        return PythonCode(_CodeStore(self._repository, file), package, is_wheel=file.is_wheel)

    def record(self, file: DistFile) -> dict[str, str]:
        """Returns the hashes of a wheel's modules and libraries, by their paths."""

        def read(wheel: Archive) -> dict[str, str]:
            for name in filter(_RECORD.fullmatch, wheel.names()):
                with wheel.open(name) as member:
                    text = member.read(MAX_METADATA_BYTES).decode(errors="replace")
                return code_hashes(record_hashes(text))
            return {}

        return dict(self._read(f"records-{READERS}", file, read, costly=False))

    def contents(self, file: DistFile, package: str, version: Version) -> Contents:
        with closing(Stepwise(self._repository, file, package, version, READERS)) as wheel:
            return wheel.whole()

    def contents_until(
        self, file: DistFile, package: str, version: Version, objects: Callable[[Contents], bool]
    ) -> tuple[Contents, bool]:
        """Returns the first of `Stepwise.beginnings` that `objects` and False, or all and True."""
        with closing(Stepwise(self._repository, file, package, version, READERS)) as wheel:
            part = None if file.is_installed else next(filter(objects, wheel.beginnings()), None)
            return (part, False) if part else (wheel.whole(), True)

    def vc_runtime(self, file: DistFile, path: str) -> Version | None:
        """Returns the Visual C++ runtime that one DLL needs, if the wheel has that DLL."""

        def read(wheel: Archive) -> str:
            with suppress(MalformedBinary):
                if path in wheel.names() and (found := read_member(wheel, path)):
                    return found[0].vc_runtime
            return ""

        text = self._read(f"vc-runtimes-{READERS}", file, read)
        return Version(text) if text else None

    def exports(self, file: DistFile) -> set[str]:
        """Returns the symbols of libtorch or NVIDIA's libraries that a wheel's libraries define."""

        def read(wheel: Archive) -> list[str]:
            members = (read_member(wheel, path) for path in filter(is_library_file, wheel.names()))
            return sorted({name for member in members if member for name in member[1]})

        return set(self._read(f"exports-{READERS}", file, read))

    def torch_build(self, file: DistFile, cuda: CudaVersion | None) -> tuple[TorchBuild, list[str]]:
        """Returns a torch's facts and exports. This reads its libraries, which are most of it."""

        def read(wheel: Archive) -> list[Any]:
            def report(library: str) -> None:
                self._repository.report(f"reading {library} in {file.name}")

            build, exports = read_build(wheel, cuda, f"read: {file.title}", report)
            return [build.to_table(), sorted(exports)]

        table, exports = self._read(f"torch-builds-{READERS}", file, read)
        return TorchBuild.from_table(table), exports

    def torch_names(self, file: DistFile) -> list[str]:
        """Returns a torch's modules and the names in them, as `model.names` lists those."""

        def read(wheel: Archive) -> list[str]:
            self._repository.report(f"reading the modules of {file.name}")
            return sorted(read_names(wheel))

        names: list[str] = self._read(f"torch-names-{READERS}", file, read)
        return names

    def _read(
        self, kind: str, file: DistFile, read: Callable[[Archive], Any], *, costly: bool = True
    ) -> Any:
        def compute() -> Any:
            with self._repository.open(file) as wheel:
                return read(wheel)

        return self._repository.remember(kind, file, compute, costly=costly)


class _CodeStore:
    """The `Store` of a wheel or an sdist, which stays open from one reading to the next."""

    def __init__(self, source: Source, file: DistFile) -> None:
        self._source, self._file = source, file
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._archive: Archive | None = None

    def close(self) -> None:
        self._archive = None
        self._stack.close()

    def files(self) -> set[str]:
        def read() -> list[str]:
            with suppress(BadMetadata), self._source.open(self._file) as archive:
                kinds = (".py", ".pyi", ".pyx", ".so", ".pyd")
                return [name for name in archive.names() if name.endswith(kinds)]
            return []  # It is an sdist that cannot be unpacked.

        files = self._source.remember(f"python-files-{CODE_READERS}", self._file, read)
        return {
            path.removesuffix(".pyd") + ".so" if path.endswith(".pyd") else path for path in files
        }

    def read(self, kind: str, part: str, read: Callable[[Archive], Any], task: str = "") -> Any:
        def compute() -> Any:
            with self._lock:
                if not self._archive:
                    self._archive = self._stack.enter_context(self._source.open(self._file))
                if task:
                    self._source.report(f"{task} of {self._file.name}")
                try:
                    return read(self._archive)
                except ZIP_DAMAGE as error:
                    raise DamagedArchive(f"it is not a readable wheel: {error}") from error

        return self.kept(kind, part, compute)

    def kept(self, kind: str, part: str, compute: Callable[[], Any]) -> Any:
        kind = f"python-{kind}-{CODE_READERS}"
        return self._source.remember(kind, self._file, compute, part=part)
