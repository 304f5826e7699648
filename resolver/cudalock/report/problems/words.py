"""The texts of one problem."""

from typing import NamedTuple


class Words(NamedTuple):
    says: str
    """It follows the name and version of the cause's package, or without one stands alone."""
    found: str = ""
    needed: str = ""


def aside(text: str) -> str:
    """Returns the text in parentheses after a space, or nothing if it is empty."""
    return text and f" ({text})"


def more(count: int, noun: str = "") -> str:
    return f" and {count} more {noun}".rstrip() if count else ""
