"""Installed packages, shown to the solver as an index with one release of each."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any

from packaging.specifiers import SpecifierSet

from cudalock.binary.members import Archive
from cudalock.facts.wrappers import Newer
from cudalock.install.prefix.inspection import InstalledPackage
from cudalock.model.host import Host, Python
from cudalock.model.libtorch import LibtorchOrigin
from cudalock.model.metadata import Metadata
from cudalock.net.cache import Once
from cudalock.net.simple import INSTALLED, DistFile


class InstalledSource:
    """Nothing is cached, since files on disk can change under one name."""

    def __init__(self, packages: Mapping[str, InstalledPackage], host: Host) -> None:
        self._packages = packages
        # A tag that always fits: what is installed is judged by its symbols.
        other = "win_amd64" if host.platform == "windows-x86_64" else "any"
        self._native = f"py3-none-{host.platform.replace('-', '_') if host.is_linux else other}"
        self._once: Once[Any] = Once()
        self.report: Callable[[str], None] = lambda _: None

    def files(self, name: str) -> list[DistFile] | None:
        if not (package := self._packages.get(name)):
            return None
        tag = self._native if package.libraries else "py3-none-any"
        wheel = f"{name.replace('-', '_')}-{package.metadata.version}-{tag}.whl"
        return [DistFile(wheel, f"{INSTALLED}{name}")]

    def closed(self) -> Mapping[LibtorchOrigin, str]:
        return {}

    def newer_wrappers(self, ecosystem: str) -> Newer:
        return Newer()

    def direct_file(
        self, url: str, commits: Mapping[tuple[str, str], str], day_end: datetime | None
    ) -> DistFile:
        raise AssertionError("`metadata` drops URLs")

    def metadata(self, file: DistFile, python: Python, day_end: datetime | None = None) -> Metadata:
        """Without what is settled once a package is installed: its Python, and where it is from."""
        metadata = self._package(file).metadata
        requires = tuple(re.sub(r"@\s*\S+", "", text, count=1) for text in metadata.requires)
        return replace(metadata, requires=requires, requires_python=SpecifierSet())

    def open(self, file: DistFile) -> AbstractContextManager[Archive]:
        return nullcontext(self._package(file))

    def speculate(self, work: Callable[[], object]) -> None:
        """There is no network to get ahead of."""

    def remember(
        self,
        kind: str,
        file: DistFile,
        compute: Callable[[], Any],
        *,
        costly: bool = False,
        part: str = "",
    ) -> Any:
        return self._once.get((kind, file.url, part), compute)

    def _package(self, file: DistFile) -> InstalledPackage:
        return self._packages[file.url.removeprefix(INSTALLED)]
