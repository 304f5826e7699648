"""A use of another package's code that has failed, as far as the error's text shows it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cudalock.logs.tracebacks import Frame

IN_A_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
_CALLED = re.compile(r"\b(\w+)\((?:[^()]|\([^()]*\))*\)?$")


class Failed(StrEnum):
    """How it failed. These are the values of `use` in the table of symptoms."""

    IMPORT = "import"
    ATTRIBUTE = "attribute"
    """It is a module's."""
    MEMBER = "member"
    """It is an attribute or a method of a class."""
    KEYWORD = "keyword"
    TOO_FEW = "too-few"
    TOO_MANY = "too-many"


@dataclass(frozen=True)
class FailedUse:
    how: Failed
    name: str
    """A module's name is dotted in full. Any other starts at its class or function."""
    argument: str
    """The keyword that is refused or is lacking, or the number of arguments given by position."""
    packages: tuple[str, ...]
    """The top-level modules on the stack, innermost first, and those that the last line spells."""
    user: str
    """The top-level module that made the use, or nothing for the user's own code."""

    @property
    def is_of_module(self) -> bool:
        return self.how in (Failed.IMPORT, Failed.ATTRIBUTE)

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]


def failed_use(
    how: Failed, groups: Mapping[str, str], frames: Sequence[Frame], before: str
) -> FailedUse:
    """`groups` are those of the symptom's match. The text `before` it stands in for `frames`."""
    name = ".".join(groups[part] for part in ("module", "owner", "name") if part in groups)
    name = f"numpy.{groups['numpy_name']}" if "numpy_name" in groups else name
    argument, code = groups.get("argument", ""), frames[-1].code if frames else ""
    if name in ("", "__init__"):  # Python before 3.10 leaves out the class, and `inspect` all.
        spelling = [each.code for each in frames if f"{argument}=" in each.code] or [code]
        called = "".join(_CALLED.findall(spelling[-1].partition(f"{argument}=")[0])[-1:])
        name = f"{called}.__init__" if name or called[:1].isupper() else called
    # A hook that refuses the name is the provider's own.
    own = [each for each in frames if each.function not in ("__getattr__", "__getattribute__")]
    stack = IN_A_PACKAGE.findall(" ".join(each.file for each in frames) or before)[::-1]
    if how in (Failed.IMPORT, Failed.ATTRIBUTE):
        user = next((top for top in stack if top != name.partition(".")[0]), "")
    else:
        user = "".join(IN_A_PACKAGE.findall(own[-1].file)[-1:]) if own else ""
    spelled = re.findall(r"(?<![\w.])(\w+)\.", code)
    packages = tuple(dict.fromkeys([*stack, *spelled]))
    return FailedUse(how, name, argument, packages, user)
