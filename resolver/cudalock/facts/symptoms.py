"""Kinds of error message, and what can cause each."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any

from cudalock.facts.tables import first_source, read_text
from cudalock.model.causes import Code


@dataclass(frozen=True)
class Condition:
    when: str = ""
    unless: str = ""

    def holds(self, log: str) -> bool:
        is_barred = self.unless and re.search(self.unless, log)
        return bool(re.search(self.when, log)) and not is_barred


@dataclass(frozen=True)
class Suspect:
    """A possible cause. Its texts are templates."""

    code: Code
    condition: Condition
    with_clue: str
    without_clue: str
    says: str
    found: str = ""
    needed: str = ""
    check: str = ""
    cure: str = ""
    wants: str = ""
    """The requirement that cures it."""
    source: str = ""
    """Where a fact in its texts is from, if it has one that the message does not."""


@dataclass(frozen=True)
class LastResort:
    """A requirement that cures a symptom, and that should not be the first choice."""

    condition: Condition
    wants: str
    risk: str


@dataclass(frozen=True)
class Symptom:
    id: str
    pattern: re.Pattern[str]
    condition: Condition
    suspects: tuple[Suspect, ...]
    """Likeliest first."""
    source: str
    vague: bool
    """Whether it often merely follows from another message."""
    harmless: str
    busy: bool
    """Whether it shows a GPU that is held by another process, or out of memory."""
    no_gpu: bool
    """Whether any machine without a GPU would give it."""
    data: bool
    """Whether it shows data or a program that this machine lacks, and that no release brings."""
    use: str
    """How a use of another package's code has failed, if that is what it shows."""
    last_resort: LastResort | None


@cache
def kinds() -> tuple[Symptom, ...]:
    tables = {table["id"]: table for table in tomllib.loads(read_text("symptoms.toml"))["kind"]}
    return tuple(
        Symptom(
            name,
            re.compile(table["match"]),
            _condition(table),
            tuple(map(_suspect, tables[table.get("same_as", name)].get("cause", ()))),
            first_source(table),
            table.get("vague", False),
            table.get("harmless", ""),
            table.get("busy", False),
            table.get("no_gpu", False),
            table.get("data", False),
            table.get("use", ""),
            _last_resort(table["last_resort"]) if "last_resort" in table else None,
        )
        for name, table in tables.items()
    )


def shows_busy_gpu(text: str) -> bool:
    return any(kind.busy and kind.pattern.search(text) for kind in kinds())


def shows_no_gpu(text: str) -> bool:
    return any(kind.no_gpu and kind.pattern.search(text) for kind in kinds())


def lacked_data(text: str) -> list[str]:
    """Returns how to get each kind of data that the text shows to be lacking."""
    return [kind.harmless for kind in kinds() if kind.data and kind.pattern.search(text)]


def driver_cure(problem: str) -> str:
    """Returns what to do about a fault that detection has put into words."""
    cures = (
        kind.suspects[0].cure for kind in kinds() if kind.suspects and kind.pattern.search(problem)
    )
    return next(cures, "repair the driver, until `cudalock host` shows no problem")


def _condition(table: dict[str, Any]) -> Condition:
    return Condition(table.get("when", ""), table.get("unless", ""))


def _last_resort(table: dict[str, Any]) -> LastResort:
    return LastResort(_condition(table), table["wants"], table["risk"])


def _suspect(table: dict[str, Any]) -> Suspect:
    texts = {key: text for key, text in table.items() if key not in ("when", "unless")}
    code, clues = Code(texts.pop("code")), (texts.pop("with", ""), texts.pop("without", ""))
    return Suspect(code, _condition(table), *clues, **texts)
