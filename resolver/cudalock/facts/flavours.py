"""Packages that have a GPU flavour: an extra, or a twin under another name."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from packaging.requirements import Requirement

from cudalock.facts.frameworks import rows


@dataclass(frozen=True)
class Flavour:
    package: str
    gpu: Requirement
    cuda: int | None
    """The major for which it is chosen unasked. Without, it only stands in where it is there."""
    platforms: tuple[str, ...]
    brings: str
    """The package that shows it to be in a lock."""
    chosen: tuple[str, ...]
    """Patterns for the extras with which a user picks a flavour."""
    source: str
    is_headless: bool
    """Whether it is for a host with no desktop, and stands in only where it alone is asked for."""

    @property
    def is_twin(self) -> bool:
        return self.gpu.name != self.package

    def is_for(self, platform: str) -> bool:
        return any(fnmatchcase(platform, pattern) for pattern in self.platforms)

    def is_picked_by(self, extra: str) -> bool:
        return any(fnmatchcase(extra, pattern) for pattern in self.chosen)


@cache
def flavours() -> tuple[Flavour, ...]:
    return tuple(
        Flavour(
            row["package"],
            Requirement(row["gpu"]),
            row.get("cuda"),
            tuple(row.get("platforms", ())),
            row.get("brings", row["gpu"]),
            tuple(row.get("chosen", ())),
            f"recorded: {row['source']}",
            row.get("headless", False),
        )
        for row in rows("flavour")
    )


def headless_twin(package: str) -> str:
    """Returns the same package without its need of a desktop's libraries, or an empty string."""
    return next((f.gpu.name for f in flavours() if f.is_headless and f.package == package), "")
