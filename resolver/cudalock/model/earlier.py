"""The pins of an earlier lock, which a new one keeps unless they must move."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.version import Version


@dataclass(frozen=True, eq=False)
class Earlier:
    versions: Mapping[str, Version] = field(default_factory=dict)
    files: frozenset[str] = frozenset()
    """The names of its wheels, sdists and conda packages."""
    conda: Mapping[str, str] = field(default_factory=dict)
    """Versions, by bare name."""
    exported: frozenset[str] = frozenset()
    """Those of `conda` that are from an export. One that must move need not then be the newest."""
    commits: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By repository and revision."""
    any_variant: bool = False
    """Whether it was for another CUDA, so that only the public versions count."""
    upgraded: tuple[str, ...] = ()
    """The packages that have been taken out of it, to be made as new as they can be."""
    is_dropped: bool = False
    """Whether all of it has been, so that no package prefers an earlier day either."""

    def has(self, name: str, version: Version) -> bool:
        own = self.versions.get(name)
        if own is None or not self.any_variant:
            return own == version
        return own.release == version.release and own.public == version.public  # The last is slow.
