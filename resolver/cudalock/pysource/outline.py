"""Python source without the bodies of its functions, which importing it does not run.

They are most of a module, and dropping them is many times quicker than parsing them. The patterns
know strings, comments and indentation, and not brackets. So a line that is continued further left
than its `def` leaves a bracket unopened, and the outline does not parse.
"""

import re
from collections.abc import Callable
from functools import cache

_STRING = "|".join(
    rf"{q * 3}(?:[^{q}\\]++|\\.|{q}(?!{q * 2}))*+{q * 3}|{q}(?:[^{q}\\\n]++|\\.)*+{q}"
    for q in "'\""
)
_LINE = rf"""(?:[^'"#\\\n]++|{_STRING}|#[^\n]*+|\\.)*+\n"""
_UP_TO_A_COLON = rf"""(?:[^'"#\\\n:]++|{_STRING}|:(?![ \t\r]*+[#\n])|\\.)*+:[^\n]*+\n"""
_HEADER = rf"(?:(?!{_UP_TO_A_COLON}){_LINE})*+{_UP_TO_A_COLON}"
_DEF = r"(?:async[ \t]++)?def[ \t]++"
# A body's lines are indented further, or close a bracket, or have no code.
_BODY = rf"(?:(?=(?P=indent)[ \t]|[ \t]*+[\r\n#)\]}}]){_LINE})*+"
_DEFINITION = rf"(?:(?![ \t]*+{_DEF}){_LINE})*+(?P<indent>[ \t]*+){_DEF}(?P<rest>{_LINE}{_BODY})"
_CONTINUES = r"[ \t\r\n#)\]}]|(?:else|elif|except|finally)\b"
_IMPORT_IN_CLASS = re.compile(rb"\n(?: {1,4}|\t)(?:import|from) ")


def only_imports(source: bytes) -> bytes:
    """Returns only the outermost statements that may import something as they run."""
    source += b"\n"
    find_next, kept, position = _compiled(rf"{_LINE}(?:(?={_CONTINUES}){_LINE})*+"), [], 0
    while found := find_next.match(source, position):
        text, position = found[0], found.end()
        if text.startswith(b"class "):
            kept += [text] if _IMPORT_IN_CLASS.search(text) else []
        elif b"import" in text and not text.startswith((b"def ", b"async def ", b"@", b'"""')):
            kept.append(text)
    return b"".join([*kept, source[position:]])


def outline(source: bytes, keeps: Callable[[bytes], object]) -> bytes:
    """Returns the source without the bodies of its functions.

    `keeps` is given each function, from its name on, and says whether its body must stay.
    """
    source += b"\n"
    find_next, find_header = _compiled(_DEFINITION), _compiled(_HEADER)
    parts: list[bytes] = []
    kept = position = 0
    while found := find_next.match(source, position):
        start, position = found.span("rest")
        if (header := find_header.match(source, start, position)) and not keeps(found["rest"]):
            parts += source[kept : header.end()], found["indent"], b" ...\n"
            kept = position
    return b"".join([*parts, source[kept:]])


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.DOTALL)
