"""The indexes, with a base's packages as the only releases of their projects."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.binary.members import Archive
from cudalock.install.base import BaseEnvironment
from cudalock.install.installed_index import InstalledSource
from cudalock.install.prefix.inspection import InstalledPackage, packages_of
from cudalock.install.prefix.installed import Installed
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host, Python
from cudalock.model.metadata import Metadata
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile
from cudalock.sources.build.torch_projects import OwnTorch
from cudalock.sources.index.listing import Listing
from cudalock.sources.repository import Repository


class OnBase(Repository):
    def __init__(
        self,
        settings: IndexSettings,
        folder: Path,
        report: Callable[[str], None],
        base: BaseEnvironment,
        host: Host,
    ) -> None:
        super().__init__(settings, folder, report)
        self._base = base
        if TORCH in base.distributions:
            self.own_torch = OwnTorch(base.interpreter, base.folders)
        found = packages_of(Installed(base.distributions))
        self._own = InstalledSource({n: _as_given(p, found) for n, p in found.items()}, host)

    def files(self, name: str) -> Listing | None:
        if not (own := self._own.files(name)):
            return super().files(name)
        return Listing.of([replace(each, sha256=self._base.digest(name)) for each in own], name)

    def metadata(self, file: DistFile, python: Python, day_end: datetime | None = None) -> Metadata:
        read = self._own.metadata if file.is_installed else super().metadata
        return read(file, python, day_end)

    def open(self, file: DistFile) -> AbstractContextManager[Archive]:
        return self._own.open(file) if file.is_installed else super().open(file)

    def sha256(self, file: DistFile) -> str:
        return file.sha256 or "" if file.is_installed else super().sha256(file)

    def size(self, file: DistFile) -> int | None:
        return 0 if file.is_installed else super().size(file)


def _as_given(package: InstalledPackage, others: dict[str, InstalledPackage]) -> InstalledPackage:
    """It works as it is, so of its own requirements only those of its extras still bind.

    NVIDIA's images have torch 2.6.0a0+ecf3bae, which `torch>=2.6` is meant to accept.
    """
    own, requires = package.metadata, []
    for text in own.requires:
        name = re.split(r"[^\w.-]", text)[0]
        if "extra" in text.partition(";")[2]:
            requires.append(text)
        elif canonicalize_name(name) in others:
            requires.append(name)
    version = Version(own.version.base_version) if own.version.is_prerelease else own.version
    return replace(package, metadata=replace(own, version=version, requires=tuple(requires)))
