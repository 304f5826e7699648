"""What an exception shows of who is to blame."""

from __future__ import annotations

import linecache
import re
import traceback
import types
from typing import Any, NamedTuple

_MAX_CHAIN = 10
_LACKS = re.compile(
    r"No module named '(?P<absent>[\w.]+)'"
    r"|cannot import name '(?P<name>\w+)'(?: from '(?P<source>[\w.]+)')?"
    r"|(?:module '(?P<owner>[\w.]+)' )?has no attribute(?: '(?P<attribute>\w+)')?"
    # The words of transformers' `_LazyModule`, and of lazy_loader's `attach`, which librosa has.
    r"|(?:module|No) (?P<lazy>[\w.]+) (?:has no )?attribute (?P<part>\w+)"
)


class Missing(NamedTuple):
    """What one of Python's errors says is not there."""

    kind: str
    """It is `module` for one that is absent, `import` for a name in one, or `attribute`."""
    module: str
    """It is empty where the error names none, as for an attribute of an object."""
    name: str
    before: str
    """The text that precedes those words."""


def missing_in(text: str) -> list[Missing]:
    """Returns each module or name that an error's text says is lacking, in order."""
    return [
        Missing(
            "module" if said["absent"] else "import" if said["name"] else "attribute",
            said["absent"] or said["source"] or said["owner"] or said["lazy"] or "",
            said["name"] or said["attribute"] or said["part"] or "",
            text[: said.start()],
        )
        for said in _LACKS.finditer(text)
    ]


def trace(error: BaseException) -> dict[str, Any]:
    """Returns its frames' files, the module at fault, and the modules that its last line uses."""
    chain = [error]
    while chain[-1].__cause__ and len(chain) < _MAX_CHAIN:  # A lazy module wraps what it meets.
        chain.append(chain[-1].__cause__)
    frames = [pair for each in chain for pair in traceback.walk_tb(each.__traceback__)]
    modules = (each.module for each in missing_in(str(chain[-1])))
    return {
        "files": [frame.f_code.co_filename for frame, _ in frames],
        "module": next(filter(None, modules), ""),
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
