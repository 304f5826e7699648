"""What particular releases need and do not declare."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.facts.frameworks import about, rows
from cudalock.facts.tables import read_rows
from cudalock.model.causes import Code, Quoted
from cudalock.model.cuda import Capability
from cudalock.model.needs import Needs

GPU_NAME = re.compile(r"cuda|-cu1\d|gpu|^nvidia-")
"""Suggests that a package has GPU code. It never refuses anything by itself."""


@dataclass(frozen=True)
class LibraryRoles:
    """What a package's Python code decides, which its binaries cannot show."""

    required: tuple[str, ...] = ()
    """Patterns for the paths of libraries that it is useless without."""
    optional: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    """NVIDIA's libraries that it loads by name, such as `libcudnn` or `libcudnn.so.8`."""
    may_open: tuple[str, ...] = ()
    """The libraries for one feature, as NCCL is for several GPUs. They bring no wheel in."""
    lazy: tuple[str, ...] = ()
    """Modules that it imports on first use, and needs for any work with torch."""
    sets: tuple[tuple[str, str], ...] = ()
    """For a package that it cannot find, the `NAME=PATH` that leads there from site-packages."""

    def is_required(self, path: str) -> bool:
        return _matches(path, self.required)

    def is_optional(self, path: str) -> bool:
        return _matches(path, self.optional)


def _matches(path: str, patterns: tuple[str, ...]) -> bool:
    """The patterns are written for Linux."""
    return any(fnmatchcase(re.sub(r"\.pyd$", ".so", path), pattern) for pattern in patterns)


@dataclass(frozen=True)
class RecordedBuild:
    """How a framework's wheel for one platform uses a GPU, where no name or label says."""

    source: str
    lacks: Quoted | None
    """Why it cannot use one with what can be locked."""
    refuses: bool
    """Whether that rules it out for a user who asks for it."""
    wants: tuple[str, ...]
    """Requirements that bring its CUDA. The first that fits is locked."""
    bounds: tuple[Requirement, ...]
    """The releases of NVIDIA's wheels that it accepts."""


def recorded_build(name: str, version: Version, platform: str) -> RecordedBuild | None:
    for row in about(rows("build"), name, version):
        if any(fnmatchcase(platform, pattern) for pattern in row["platforms"]):
            return RecordedBuild(
                f"recorded: {row['source']}",
                Quoted(Code(row["code"]), row["says"]) if "code" in row else None,
                row.get("refuses", False),
                tuple(row.get("wants", ())),
                tuple(map(Requirement, row.get("bounds", ()))),
            )
    return None


def library_needs(name: str, version: Version) -> Needs | None:
    """Returns the needs of a GPU library that dropped older GPUs before CUDA itself did."""
    for row in about(read_rows("library-gpus.csv"), name, version):
        oldest = Capability.parse(row["oldest_cc"])
        return Needs(oldest_gpu=oldest, source=f"recorded: {row['source']}")
    return None


def has_library_needs(name: str) -> bool:
    return any(fnmatchcase(name, row["package"]) for row in read_rows("library-gpus.csv"))


def library_roles(name: str, version: Version) -> LibraryRoles:
    for row in about(rows("libraries"), name, version):
        keys = ("required", "optional", "opens", "may-open", "lazy")
        lists = {key.replace("-", "_"): tuple(row.get(key, ())) for key in keys}
        return LibraryRoles(**lists, sets=tuple(row.get("sets", {}).items()))
    return LibraryRoles()
