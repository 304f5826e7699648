"""Each ecosystem's ranges as specifiers, and the release that its tool takes from one.

The functions that parse raise `ValueError`. Their rules are those of:

- https://doc.rust-lang.org/cargo/reference/specifying-dependencies.html
- https://pkgdocs.julialang.org/v1/compatibility/
- https://learn.microsoft.com/nuget/concepts/dependency-resolution
- https://maven.apache.org/pom.html#dependency-version-requirement-specification
"""

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.facts.wrappers import NEWEST, recorded

Union = Sequence[SpecifierSet]
_NUMBERS = r"\d{1,9}(?:\.\d{1,9}){0,3}"
_INTERVAL = re.compile(rf"([\[(])({_NUMBERS})?(,?)({_NUMBERS})?([\])])")


def _after(numbers: Sequence[int]) -> str:
    return ".".join(map(str, [*numbers[:-1], numbers[-1] + 1]))


def _clause(operator: str, version: str) -> str:
    """A version that is cut short stands for every release that starts so."""
    numbers = Version(version).release
    if operator in ("^", ""):
        first = next((place for place, number in enumerate(numbers) if number), len(numbers))
        return f">={version},<{_after(numbers[: first + 1])}"
    if operator == "~":
        return f">={version},<{_after(numbers[:2])}"
    if numbers[2:] or operator in (">=", "<"):
        return f"{operator}{'=' * (operator == '=')}{version}"
    later = _after(numbers)
    return {"=": f">={version},<{later}", ">": f">={later}", "<=": f"<{later}"}[operator]


def of_cargo(text: str) -> SpecifierSet:
    clauses = []
    for part in map(str.strip, text.split(",")):
        if found := re.fullmatch(rf"([<>]=?|[=^~]?) *({_NUMBERS})((?:\.[*xX])*)(\+[\w.-]+)?", part):
            clauses.append(_clause(found[1] or "=" * bool(found[3]), found[2]))
        elif part not in ("*", "x", "X"):
            raise ValueError(text)
    return SpecifierSet(",".join(clauses))


def of_julia(text: str) -> Union:
    """Unlike Cargo's, its commas join alternatives, and its `=1.2` is 1.2.0 alone."""
    union = []
    for part in map(str.strip, text.replace("≥", ">=").split(",")):
        if found := re.fullmatch(rf"v?({_NUMBERS})\s+-\s+v?({_NUMBERS})", part):
            union.append(f">={found[1]},{_clause('<=', found[2])}")
        elif found := re.fullmatch(rf"(>=|[<=^~]?)\s*v?({_NUMBERS})", part):
            union.append(f"=={found[2]}" if found[1] == "=" else _clause(found[1], found[2]))
        else:
            raise ValueError(text)
    return list(map(SpecifierSet, union))


def _interval(text: str) -> SpecifierSet:
    if not (found := _INTERVAL.fullmatch(text)):
        raise ValueError(text)
    opening, low, comma, high, closing = found.groups()
    if not comma:
        if not low or high or opening + closing != "[]":
            raise ValueError(text)
        return SpecifierSet(f"=={low}")
    above = low and f">{'=' * (opening == '[')}{low}"
    below = high and f"<{'=' * (closing == ']')}{high}"
    return SpecifierSet(",".join(filter(None, (above, below))))


def of_maven(text: str) -> Union:
    """A bare version is only a wish, but a project's own outranks any other."""
    text = "".join(text.split())
    if re.fullmatch(_NUMBERS, text):
        return [SpecifierSet(f"=={text}")]
    if text in ("LATEST", "RELEASE"):
        return [SpecifierSet()]
    return list(map(_interval, re.split(r"(?<=[\])]),", text)))


def of_nuget(text: str) -> SpecifierSet:
    """A bare version is a minimum, and one with a star stands for all that start so."""
    text = "".join(text.split())
    if found := re.fullmatch(rf"\[?(?:({_NUMBERS})\.)?\*(?:-\*)?(?:,\))?", text):
        start = found[1] and f">={found[1]},<{_after(Version(found[1]).release)}"
        return SpecifierSet(start or "")
    return SpecifierSet(f">={text}") if re.fullmatch(_NUMBERS, text) else _interval(text)


def admitted(name: str, union: Union) -> list[Version]:
    """Returns the recorded releases in a range, newest first."""
    return [version for version in recorded()[name] if any(version in each for each in union)]


def lowest(name: str, allowed: SpecifierSet) -> str:
    """Returns a specifier for the release that NuGet takes."""
    floors = [each.version for each in allowed if each.operator in (">=", "==")]
    return next((f"=={each}" for each in [*floors, *admitted(name, [allowed])[-1:]]), str(allowed))


def highest(name: str, union: Union) -> str:
    """Returns what a requirement needs after its name, for the newest release in a range.

    If the range goes beyond the data, only the solver can tell which that is.
    """
    known, last = admitted(name, union), max(recorded()[name])
    beyond = [each for each in union if not (each & SpecifierSet(f">{last}")).is_unsatisfiable()]
    if not beyond:
        return f"=={known[0]}" if known else str(union[-1])
    own = beyond[-1]
    if any(each.operator == "==" for each in own):
        return str(own)
    if not known:
        return f"[{NEWEST}]{own}"
    ceilings = (f",{each}" for each in own if each.operator.startswith("<"))
    return f"[{NEWEST}]>={known[0]}{''.join(ceilings)}"


def spanning(name: str, union: Union) -> str:
    """Returns one specifier with the same recorded releases as some alternatives."""
    known = admitted(name, union)
    if not (union[1:] and known):
        return str(union[-1]) or ">=0"
    gaps = (f",!={v}" for v in recorded()[name] if known[-1] < v < known[0] and v not in known)
    return f">={known[-1]},<={known[0]}{''.join(gaps)}"


def chosen(name: str, wanted: SpecifierSet) -> str:
    """Returns the version to write in a file for some that are wanted. Raises `BadInput`."""
    if known := admitted(name, [wanted]):
        return recorded()[name][known[0]][0]["version"]
    for each in wanted:
        if each.operator == "==" and re.fullmatch(_NUMBERS, each.version):
            return each.version
    raise BadInput(f"cudalock knows no release of {name}{wanted}", hints=["name one with =="])
