"""Known changes in what a call does, which no import shows."""

from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from cudalock.facts.tables import first_source, read_rows


@dataclass(frozen=True)
class BehaviourChange:
    package: str
    release: Version
    """It is the first with the new behaviour."""
    names: frozenset[str]
    """These are the dotted names whose use meets it."""
    unless: str
    """A call with this keyword is not affected."""
    only_with: str
    """Only a call with this keyword is affected."""
    change: str
    cure: str
    is_rewrite: bool
    """Whether code that meets it needs a port, and not a few edits."""
    source: str

    def is_met_by(self, name: str, keywords: frozenset[str] | None) -> bool:
        """`keywords` is None for a use that is no call."""
        if name not in self.names:
            return False
        if keywords is None:
            return not (self.unless or self.only_with)
        return self.unless not in keywords and (not self.only_with or self.only_with in keywords)


@cache
def changes() -> list[BehaviourChange]:
    return [
        BehaviourChange(
            row["package"],
            Version(row["release"]),
            frozenset(row["names"].split()),
            row["unless"],
            row["only_with"],
            row["change"],
            row["cure"],
            bool(row["rewrite"]),
            f"recorded: {first_source(row)}",
        )
        for row in read_rows("behaviour.csv")
    ]


def with_rewrites() -> dict[str, Version]:
    """Returns each package that has been rewritten, with the first release after that."""
    return {each.package: each.release for each in changes() if each.is_rewrite}
