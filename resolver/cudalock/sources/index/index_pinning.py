"""Keeping a package where the earlier lock took it from, so that no namesake can replace it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cudalock.errors import BadInput
from cudalock.net.layers import PYPI, Index, IndexRole


@dataclass(frozen=True)
class IndexPin:
    index: str | None
    """An index or a conda channel. None for links, and where the lock does not say."""
    files: Mapping[str, str]
    """The SHA-256 of each of its files, by name."""
    url: str = ""
    """The URL of one of its files."""
    other_lock: str = ""
    """The file that says so, if that is not the lock that is being replaced."""

    @property
    def place(self) -> str:
        return self.index or self.url.rpartition("/")[0] or "another index"

    def is_at(self, url: str) -> bool:
        url = url.rstrip("/")
        return url == self.index if self.index else self.url.startswith(f"{url}/")


@dataclass(frozen=True)
class IndexPins:
    packages: Mapping[str, IndexPin] = field(default_factory=dict)
    """Each package's home by its name, which has its prefix for a conda package."""
    lock: str = "the lock"
    known: frozenset[str] | None = None
    """The `marks` of the indexes that it was made with. None for another tool's lock."""
    extras: frozenset[str] = frozenset()
    """The `marks` of those indexes, less the default one."""
    channels: tuple[str, ...] = ()
    """The channels that it was asked to use, as they were named."""

    def is_asked_for(self, index: Index, home: IndexPin) -> bool:
        """Whether an index is new, and so given on purpose. A new default replaces only the old."""
        if self.known is None or home.other_lock:
            return False
        if index.url == PYPI or marks([index.url]) <= self.known:
            return False
        was_default = bool(home.index) and not marks([home.place]) <= self.extras
        return index.role is not IndexRole.DEFAULT or (index.is_named and was_default)

    def refusal(self, name: str, others: Sequence[str], *, is_given: bool) -> BadInput:
        home = self.packages[name]
        state = "no longer has it" if is_given else "was not given"
        elsewhere = f"; the {name} on {', '.join(others)} may be somebody else's" if others else ""
        advice = (
            "check its URL and your login" if is_given else "give it again, in a flag or a setting"
        )
        lock = home.other_lock or self.lock
        return BadInput(
            f"{lock} has {name} from {home.place}, which {state}{elsewhere}",
            hints=[advice, self.how_to_move(name)],
        )

    def how_to_move(self, name: str) -> str:
        lock = self.packages[name].other_lock or self.lock
        return f"to change over, delete the entry for {name} in {lock}"


def marks(urls: Iterable[str]) -> frozenset[str]:
    """Returns hashes by which to know indexes again, without writing their URLs into a lock."""
    return frozenset(hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:12] for url in urls)
