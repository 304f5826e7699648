"""Installed packages that have overwritten each other's files."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from cudalock.install.prefix.installed import Installed
from cudalock.model.causes import Cause
from cudalock.model.overlaps import as_recorded, code_hashes, overlaps


def overwritten(installed: Installed) -> Iterator[Cause]:
    """Each is said of the package whose files were lost."""
    found = installed.distributions
    records = {name: code_hashes(each) for name, each in installed.hashes.items()}
    for overlap in overlaps(records):
        path, loser, winner = overlap.paths[0], overlap.first, overlap.second
        if has_hash(installed.locate(loser, path), records[loser][path]):
            loser, winner = winner, loser
        cause = overlap.cause(loser, found[loser].version, f"{winner} {found[winner].version}")
        yield replace(cause, found=f"{winner}'s copy", needed="only one of the two")


def has_hash(path: str, recorded: str) -> bool:
    algorithm = recorded.partition("=")[0]
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return as_recorded(hashlib.file_digest(file, algorithm).digest(), algorithm) == recorded
    return False
