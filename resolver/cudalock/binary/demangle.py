"""C++ symbols as they are written in source."""

import re
from contextlib import suppress

MANGLED = re.compile(r"\b_Z\w+")

_MAX_LENGTH = 1000
# A name can refer back to its own parts, and each two such references can double the result.
_MAX_BACK_REFERENCES = 36
_STRING = "basic_string<char, std::char_traits<char>, std::allocator<char> >"
_MAX_SHOWN = 76


def demangle(symbol: str) -> str:
    """The symbol itself if it is not C++, or is cut short, or this machine has no C++ runtime."""
    import cxxfilt  # It runs ldconfig as it loads.

    if (
        len(symbol) <= _MAX_LENGTH
        and len(re.findall(r"[ST][0-9A-Z]*_", symbol)) <= _MAX_BACK_REFERENCES
    ):
        with suppress(cxxfilt.Error):
            return str(cxxfilt.demangle(symbol))
    return symbol


def shortened(signature: str) -> str:
    """Without its parameters, if they would not fit on a line."""
    signature = signature.replace(_STRING, "string")
    name, parenthesis, _ = signature.partition("(")
    return signature if len(signature) <= _MAX_SHOWN or not parenthesis else f"{name}(...)"


def readable(text: str) -> str:
    return MANGLED.sub(lambda match: shortened(demangle(match[0])), text)
