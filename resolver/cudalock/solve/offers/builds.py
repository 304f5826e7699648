"""The facts of the torch family's wheels: shipped where possible, and otherwise read."""

from collections.abc import Container
from functools import cache
from typing import TypeGuard

from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.facts import torch
from cudalock.model.cuda import CudaVersion, is_variant, other_accelerator
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.model.needs import Needs, TorchBuild
from cudalock.solve.offers.offer import Offer
from cudalock.solve.offers.provided import Provided
from cudalock.solve.offers.releases import Release
from cudalock.sources.wheels.readings import Readings


class Builds:
    def __init__(self, host: Host, readings: Readings) -> None:
        self._host = host
        self._readings = readings
        self.exports = cache(self._exports)
        self.python_names = cache(self._python_names)

    def is_known(self, release: Offer) -> bool:
        """Whether judging it needs no download."""
        if release.name != TORCH or not isinstance(release, Release):
            return True
        return release.file.is_installed or self._shipped(release) is not None

    def build(self, release: Offer) -> TorchBuild | None:
        """The facts of a torch release: shipped, or else read now."""
        if isinstance(release, Provided):
            return release.torch.build() if release.torch else None
        if shipped := self._shipped(release):
            return shipped
        stamp = self.stamp(release)
        if stamp is None or not isinstance(release, Release):
            return None
        if not self._host.is_linux:
            return TorchBuild(Needs(stamp.cuda, source=f"read: {release.filename}"))
        return self._readings.torch_build(release.file, stamp.cuda)[0]

    def borrows_exports(self, release: Offer) -> bool:
        """Whether it is a variant, conda's or Arm's, and taken to export what PyPI's build does."""
        return self._is_other_build(release) and self._shipped_exports(release) is not None

    def own_exports(self, release: Offer) -> Container[str] | None:
        """Those of this very build, if they are shipped."""
        return None if self._is_other_build(release) else self._shipped_exports(release)

    def _is_other_build(self, release: Offer) -> bool:
        is_elsewhere = self._host.platform != torch.BUILDS_PLATFORM
        return is_elsewhere or bool(release.version.local) or isinstance(release, Provided)

    def _exports(self, release: Offer) -> Container[str] | None:
        """The sonames and symbols that an extension can link against."""
        if shipped := self._shipped_exports(release):
            return shipped
        if isinstance(release, Provided):
            return release.torch.exports() if release.torch and not release.verdict.causes else None
        if not isinstance(release, Release) or release.verdict.causes:
            return None
        if not self._host.is_linux or not (stamp := self.stamp(release)):
            return None
        return frozenset(self._readings.torch_build(release.file, stamp.cuda)[1]) or None

    def _shipped_exports(self, release: Offer) -> Container[str] | None:
        is_condas = isinstance(release, Provided) and self._host.platform == torch.BUILDS_PLATFORM
        if not (is_condas or (self._host.is_linux and self._shipped(release))):
            return None
        return torch.exports().of(Version(release.version.public))

    def _python_names(self, release: Offer) -> Container[str] | None:
        """Every build of a release has the same Python code."""
        if shipped := torch.python_names().of(Version(release.version.public)):
            return shipped
        if not _is_readable(release):
            return None
        return frozenset(self._readings.torch_names(release.file))

    def _shipped(self, release: Offer) -> TorchBuild | None:
        if not isinstance(release, Release) or release.file.is_installed:
            return None
        if release.version.local:
            return torch.recorded_build(release.version, self._host.platform)
        # PyPI takes no wheel tagged plain `linux`, so such a one is somebody's own build.
        if "-linux_" in release.file.name:
            return None
        return torch.pypi_builds(self._host.platform).get(release.version)

    def stamp(self, release: Offer) -> Stamp | None:
        """The CUDA of any member of the family, at the cost of one small read at most."""
        if isinstance(release, Provided):
            return release.torch.stamp if release.torch else None
        label = release.version.local or release.folder
        if is_variant(label):
            return Stamp(CudaVersion.of_variant(label))
        if accelerator := other_accelerator(label):
            return Stamp(None, accelerator)
        if release.name == TORCH and (shipped := self._shipped(release)):
            return Stamp(shipped.needs.cuda)
        if not _is_readable(release):
            return None
        return self._readings.stamp(release.file, release.name)


def _is_readable(release: Offer) -> TypeGuard[Release]:
    return release.is_wheel and not release.verdict.causes
