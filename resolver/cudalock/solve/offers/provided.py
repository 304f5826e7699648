"""conda's packages, as the wheels that are installed on top of them see them."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from packaging.version import Version

from cudalock.binary.torch_wheel import Stamp
from cudalock.model.ecosystems import CONDA
from cudalock.model.metadata import Metadata
from cudalock.model.needs import TorchBuild
from cudalock.solve.offers.recorded import Recorded

BARE_LIBTORCH = f"{CONDA}libtorch"
"""What provides libtorch where conda installs no torch."""


@dataclass(frozen=True)
class TorchFacts:
    """Its functions may have to read the package."""

    stamp: Stamp | None
    build: Callable[[], TorchBuild]
    exports: Callable[[], Container[str] | None]


class Provided(Recorded):
    """A release that conda installs, or would if it were asked to. conda sees to its needs."""

    def __init__(
        self,
        name: str,
        version: Version,
        urls: frozenset[str],
        metadata: Callable[[], Metadata],
        torch: TorchFacts | None,
    ) -> None:
        super().__init__(name, version)
        self.urls = urls
        """Those of the builds that it stands for."""
        self.metadata = metadata
        """Needed only for its extras."""
        self.torch = torch
