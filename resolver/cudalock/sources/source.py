"""What the solver needs of wherever packages are."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from cudalock.binary.members import Archive
from cudalock.facts.wrappers import Newer
from cudalock.model.host import Python
from cudalock.model.libtorch import LibtorchOrigin
from cudalock.model.metadata import Metadata
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile


class Source(Protocol):
    """`Repository` is the one for indexes, and documents these."""

    report: Callable[[str], None]

    def files(self, name: str) -> Iterable[DistFile] | None: ...
    def closed(self) -> Mapping[LibtorchOrigin, str]: ...
    def newer_wrappers(self, ecosystem: str) -> Newer: ...
    def direct_file(
        self, url: str, commits: Mapping[tuple[str, str], str], day_end: datetime | None
    ) -> DistFile: ...
    def metadata(
        self, file: DistFile, python: Python, day_end: datetime | None = None
    ) -> Metadata: ...
    def open(self, file: DistFile) -> AbstractContextManager[Archive]: ...
    def speculate(self, work: Callable[[], object]) -> None: ...
    def remember(
        self,
        kind: str,
        file: DistFile,
        compute: Callable[[], Any],
        *,
        costly: bool = False,
        part: str = "",
    ) -> Any: ...


@runtime_checkable
class Checkouts(Protocol):
    """A `Source` that offers repositories has these too. Installed packages have none."""

    settings: IndexSettings

    def unpacked(self, file: DistFile, scratch: Path) -> Path: ...
