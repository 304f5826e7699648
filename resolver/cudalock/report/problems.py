"""The English for each cause."""

from typing import NamedTuple

from cudalock.model.causes import Cause


class Wording(NamedTuple):
    """The texts of one cause, as the JSON output and the Python API give them."""

    message: str
    found: str
    needed: str
    source: str


def wording(cause: Cause) -> Wording:
    return Wording(cause.message, cause.found, cause.needed, cause.source)
