"""What an exception shows of who is to blame."""

from __future__ import annotations

import linecache
import re
import traceback
import types
from typing import Any

_MAX_CHAIN = 10
_LACKS = re.compile(
    r"(?:No module named|cannot import name '\w+' from) '([\w.]+)'"
    r"|module '([\w.]+)' has no attribute"
)


def trace(error: BaseException) -> dict[str, Any]:
    """Its frames' files, the module that lacks something, and those that its last line uses."""
    chain = [error]
    while chain[-1].__cause__ and len(chain) < _MAX_CHAIN:  # A lazy module wraps what it meets.
        chain.append(chain[-1].__cause__)
    frames = [pair for each in chain for pair in traceback.walk_tb(each.__traceback__)]
    said = _LACKS.search(str(chain[-1]))
    return {
        "files": [frame.f_code.co_filename for frame, _ in frames],
        "module": (said[1] or said[2]) if said else "",
        "mentions": _mentions(*frames[-1]) if frames else [],
    }


def _mentions(frame: types.FrameType, number: int) -> list[str]:
    names = {**frame.f_globals, **frame.f_locals}
    found = []
    for word in re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, number)):
        value = names.get(word)
        # Asking the object itself could run its code.
        if issubclass(type(value), types.ModuleType):
            found.append(object.__getattribute__(value, "__name__"))
        elif type(value) is types.FunctionType or issubclass(type(value), type):
            found.append(value.__module__)
        else:
            found.append(type(value).__module__)
    return [each for each in found if isinstance(each, str)]
