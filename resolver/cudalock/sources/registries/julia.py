"""Julia's General registry, through the Pkg server protocol.

See https://pkgdocs.julialang.org/v1/protocol/ and /registries/.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.version import Version

from cudalock.errors import NoAnswer
from cudalock.files import parse_toml
from cudalock.model.libtorch import Wrapper, matching
from cudalock.net.archives import TAR_DAMAGE, DamagedArchive, tar_files
from cudalock.net.documents import MAX_DOCUMENT_BYTES, Documents
from cudalock.net.downloads import Downloads

GENERAL = "23338594-aafe-5451-b93e-139f81909106"
_TABLE = re.compile(r"(?:\./)?(?:jll/)?[A-Z]/(\w+)/(Versions|Compat)\.toml")
_MALFORMED = (DamagedArchive, TAR_DAMAGE, ValueError, LookupError, TypeError, AttributeError)


class Registry:
    """Some packages in Julia's registry. It raises `NoAnswer`, or what a damaged table does."""

    def __init__(
        self, server: str, documents: Documents, downloads: Downloads, names: Collection[str]
    ) -> None:
        listing = documents.text(f"{server}/registries")
        if not (path := re.search(rf"(?m)^/registry/{GENERAL}/[0-9a-f]{{40}}\b", listing)):
            raise NoAnswer(f"{server} does not offer Julia's General registry")
        registry = downloads.hashed("General.tar.gz", f"{server}{path[0]}")
        with downloads.path(registry).open("rb") as stream:
            self._tables = {
                match.groups(): parse_toml(file.read(MAX_DOCUMENT_BYTES).decode())
                for entry, file in tar_files(stream)
                if (match := _TABLE.fullmatch(entry.name)) and match[1] in names
            }

    def trees(self, name: str) -> dict[str, str]:
        """Maps each version of a package to the hash of its newest build that is not yanked."""
        entries = self._tables.get((name, "Versions"), {})
        builds = sorted(entries, key=lambda version: int(version.partition("+")[2] or 0))
        return {
            each.partition("+")[0]: matching(r"\w+", entries[each]["git-tree-sha1"])
            for each in builds
            if not entries[each].get("yanked")
        }

    def bounds(self, name: str, version: str) -> dict[str, list[str]]:
        """Returns the ranges that one release allows of each package that it limits."""
        sections = self._tables.get((name, "Compat"), {}).items()
        return {
            other: [ranges] if isinstance(ranges, str) else ranges
            for own, table in sections
            if _is_within(version, own)
            for other, ranges in table.items()
        }

    def newest(self, name: str, ranges: Sequence[str]) -> str:
        fitting = (v for v in self.trees(name) if any(_is_within(v, each) for each in ranges))
        return max(fitting, key=Version)


def _is_within(version: str, span: str) -> bool:
    """Whether a version is in a range, whose ends count as written: `0.14-0` stops short of 1.0."""
    ends = [tuple(map(int, re.findall(r"\d+", end))) for end in span.split("-")]
    own = Version(version).release
    return ends[0] <= own and own[: len(ends[-1])] <= ends[-1]


def with_tree_hashes(
    wrappers: Sequence[Wrapper], server: str, documents: Documents, downloads: Downloads
) -> list[Wrapper]:
    """Raises `NoAnswer`."""
    try:
        registry = Registry(server, documents, downloads, {each.own_name for each in wrappers})
        trees = [registry.trees(each.own_name).get(each.version, "") for each in wrappers]
    except _MALFORMED as error:
        raise NoAnswer(f"cannot read the registry at {server}: {error}") from error
    for wrapper, tree in zip(wrappers, trees, strict=True):
        if not tree:
            raise NoAnswer(
                f"the registry at {server} lacks or yanked {wrapper.own_name} {wrapper.version}",
                hints=[f"to rule it out, add '{wrapper.name}!={wrapper.version}'"],
            )
    return [replace(each, tree=tree) for each, tree in zip(wrappers, trees, strict=True)]
