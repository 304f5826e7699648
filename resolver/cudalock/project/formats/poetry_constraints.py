"""Poetry's constraints as standard specifiers and markers.

poetry-core says what a caret or a tilde means. It is given one clause at a time, since a lock
records requirements as they are spelled, and it would rewrite `<1.5,!=1.3.*` as a union.
"""

import re
from collections.abc import Iterator

from packaging.markers import Marker
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from cudalock.host.platforms import PYTHONS
from cudalock.project.tools.tables import Table

_OR = re.compile(r"\|\|?")
_CLAUSE = re.compile(r"\s*(\^|~=|~|[<>!=]=|[<>=])?\s*([^\s,]+)")


def specifier(table: Table, key: str) -> SpecifierSet:
    """Raises `BadInput`, also for a union that has a gap."""
    if (joined := _joined(_alternatives(table, key))) is None:
        raise table.error(key, "has a || that cudalock cannot honour", "keep one alternative")
    return joined


def pythons(table: Table) -> SpecifierSet:
    """Returns the Pythons that a table's `python` allows. Raises `BadInput`."""
    alternatives = [list(map(_of_python, each)) for each in _alternatives(table, "python")]
    if (joined := _joined(alternatives)) is not None:
        return joined
    # Such as `~2.7 || ^3.8`.
    allowed = list(map(SpecifierSet, alternatives))
    series = (each.series for each in PYTHONS)
    others = (s for s in series if all((a & f"=={s}.*").is_unsatisfiable() for a in allowed))
    return SpecifierSet(",".join(f"!={each}.*" for each in others))


def marker(entry: Table) -> Marker | None:
    """Returns a dependency's `markers`, `python` and `platform` as one marker.

    Raises `BadInput`.
    """
    python = [
        [f"python_full_version {own.operator} '{own.version}'" for own in map(_of_python, each)]
        for each in _alternatives(entry, "python")
    ]
    platform = [
        [
            f"sys_platform {'!=' if sign == '!=' else '=='} {name!r}"
            for sign, name in _CLAUSE.findall(each)
            if name != "*"
        ]
        for each in _OR.split(entry.text("platform"))
    ]
    texts = {"markers": entry.text("markers")}
    for key, alternatives in (("python", python), ("platform", platform)):
        texts[key] = " or ".join(map(" and ".join, alternatives)) if all(alternatives) else ""
    whole = None
    for key in texts:
        if own := Table(texts, entry.where).marker(key):
            whole = whole & own if whole else own
    return whole


def _alternatives(table: Table, key: str) -> list[list[Specifier]]:
    try:
        return [
            [Specifier(text) for clause in _CLAUSE.findall(each) for text in _standard(*clause)]
            for each in _OR.split(table.text(key))
        ]
    except ValueError as error:
        raise table.error(key, f"is not a valid constraint: {table.text(key)!r}") from error


def _standard(sign: str, text: str) -> Iterator[str]:
    text = re.sub(r"(\.[xX*])+$", ".*", text)
    if re.fullmatch(r"v?[xX*](\.\*)?", text):
        return
    if sign in ("", "=", "==", "!="):
        yield f"{'!=' if sign == '!=' else '=='}{text}"
        return
    # `>=2.1.0+cpu` is common, and no standard specifier.
    version = Version(Version(text.removesuffix(".*")).public)
    if sign in ("^", "~", "~="):
        yield from (f">={version}", f"<{_ceiling(f'{sign}{version}')}")
    else:
        yield f"{sign}{version}"


def _ceiling(clause: str) -> str:
    """Returns the first version that a caret or tilde excludes, such as `2` for `^1.2.3`."""
    from poetry.core.constraints.version import VersionRange, parse_constraint

    allowed = parse_constraint(clause)
    assert isinstance(allowed, VersionRange)
    return re.sub(r"(\.0)+$", "", Version(str(allowed.max)).base_version)


def _of_python(clause: Specifier) -> Specifier:
    """Returns a clause as it applies to Python, where a bare `3.11` is each patch release."""
    is_series = re.fullmatch(r"==\d+\.\d+", str(clause))
    return Specifier(f"{clause}.*") if is_series else clause


def _joined(alternatives: list[list[Specifier]]) -> SpecifierSet | None:
    """Returns the union of the alternatives, or None if no one set of specifiers is just that."""
    whole, *others = sorted(alternatives, key=_least)
    for other in others:
        end, start = whole[-1:], other[:1]
        signs = [each.operator for each in (*end, *start)]
        # `^1 || ^2` and `<3.9.7 || >3.9.7` leave out only pre-releases where they meet.
        if signs in (["<", ">="], ["<", ">"]) and _version(*end) == _version(*start):
            point = [Specifier(f"!={_version(*start)}")] if signs[1] == ">" else []
            whole = [*whole[:-1], *point, *other[1:]]
            continue
        union = SpecifierSet(whole).to_range() | SpecifierSet(other).to_range()
        if (both := union.to_specifier_set()) is None:
            return None
        whole = sorted(both, key=lambda each: each.operator == "<")
    return SpecifierSet(whole)


def _least(clauses: list[Specifier]) -> Version:
    floors = (each for each in clauses if each.operator in (">", ">=", "=="))
    return max(map(_version, floors), default=Version("0.dev0"))


def _version(clause: Specifier) -> Version:
    return Version(clause.version.removesuffix(".*"))
