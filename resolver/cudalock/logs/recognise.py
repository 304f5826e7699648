"""From the text of an error to its possible causes, likeliest first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from packaging.version import Version

from cudalock.facts.symptoms import LastResort, Suspect, Symptom, kinds
from cudalock.host.pasted import plain_text
from cudalock.logs.clues import Clues
from cudalock.logs.tracebacks import Raised, raised_in
from cudalock.logs.uses import FailedUse
from cudalock.model.advice import InstallRange
from cudalock.model.causes import Advice, Cause, Code, Fix, Quoted
from cudalock.model.host import Host

_MAX_MATCHES = 200
"""The most matches of one symptom that are looked at."""
_MAX_LIBRARIES = 3
# What launchers and loggers put before each line, and so in the middle of a wrapped message.
_PREFIX = re.compile(r"^(?:[ >#|]|\[rank\d+\]:)+", re.MULTILINE)
_OPTIONAL = re.compile(r"\[([^\[\]]*)\]")
_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Lead:
    """What is worth following up in an index."""

    cause: Cause | None
    """It is None where only the releases can show that there is a fault."""
    use: FailedUse | None = None
    wanted: str = ""
    """The requirement that cures it, if that is known already."""
    unbuilt: tuple[str, Version] | None = None
    is_overshadowed: bool = False
    """Whether the log has another fault, from which this may merely follow."""


@dataclass(frozen=True)
class Recognition:
    causes: tuple[Cause, ...]
    fixes: tuple[Fix, ...]
    notes: tuple[str, ...]
    """About messages that are no fault of the environment."""
    leads: tuple[Lead, ...]
    has_exception: bool
    """Whether it has one of Python's."""
    last_resort: LastResort | None


def recognise(text: str, host: Host) -> Recognition:
    """`host` is whatever is known of the machine that printed it."""
    lines = _PREFIX.sub("", plain_text(text))
    log, raised = " ".join(lines.split()), raised_in(lines)
    found = list(_matches(log, raised, host))
    faults = [(kind, clues) for kind, clues in found if kind.suspects]
    sharp = [(kind, clues) for kind, clues in faults if not kind.vague]
    causes: dict[str, Cause] = {}
    cures: list[tuple[int, Advice | str]] = []
    leads: list[Lead] = []
    for kind, clues in found:
        counts = not (kind.vague and kind.suspects) or _stands_alone(kind, sharp)
        suspects = [each for each in kind.suspects if counts and _is_possible(each, clues, log)]
        leads += (
            [Lead(None, clues.use, is_overshadowed=bool(sharp))]
            if clues.use and not suspects
            else []
        )
        for rank, suspect in enumerate(suspects, start=1):
            says = _filled(suspect.says, clues)
            cause = Cause(
                Quoted(suspect.code, says, _filled(suspect.needed, clues)),
                found=_filled(suspect.found, clues),
                source=f"recorded: {suspect.source}" if suspect.source else f"log: {clues.matched}",
                file=clues.path,
                check=_filled(suspect.check, clues) if suspects[1:] else "",
                rank=rank,
            )
            causes.setdefault(says, cause)
            wanted = _filled(suspect.wants, clues)
            cures += (rank, wanted and InstallRange(wanted)), (rank, _filled(suspect.cure, clues))
            unbuilt = clues.unbuilt if suspect.code is Code.MISSING_TOOLCHAIN else None
            if rank == 1 and (clues.use or wanted or unbuilt):
                leads.append(Lead(cause, clues.use, wanted, unbuilt))
    ordered = dict.fromkeys(cure for _, cure in sorted(cures, key=lambda pair: pair[0]) if cure)
    resorts = (kind.last_resort for kind, _ in found if kind.last_resort)
    return Recognition(
        tuple(causes.values()),
        tuple(map(Fix, ordered)),
        tuple(dict.fromkeys(kind.harmless for kind, _ in found if kind.harmless)),
        tuple(dict.fromkeys(leads)),
        bool(raised),
        next((each for each in resorts if each.condition.holds(log)), None),
    )


def _stands_alone(vague: Symptom, sharp: list[tuple[Symptom, Clues]]) -> bool:
    """Returns whether a vague symptom is a fault of its own, and follows from no other."""
    code = vague.suspects[0].code
    if code is Code.GPU_UNSUPPORTED:
        return all(kind.suspects[0].code is not code for kind, _ in sharp)
    return not sharp


def _matches(log: str, raised: list[Raised], host: Host) -> Iterator[tuple[Symptom, Clues]]:
    """Yields each symptom's most telling match, or one for each of a few libraries."""
    left = log
    for kind in kinds():
        matches = list(islice(kind.pattern.finditer(left), _MAX_MATCHES))
        if not (matches and kind.condition.holds(log)):
            continue
        best: dict[str, Clues] = {}
        # Of several exceptions, the last is the one that ended the program.
        own = (Clues(m, kind.use, log, raised, host) for m in matches[:: -1 if kind.use else 1])
        for clues in sorted(own, key=Clues.weight, reverse=True):
            best.setdefault(clues.subject, clues)
        yield from ((kind, clues) for clues in list(best.values())[:_MAX_LIBRARIES])
        left = kind.pattern.sub(lambda match: "\0" * len(match[0]), left)


def _is_possible(suspect: Suspect, clues: Clues, log: str) -> bool:
    if suspect.with_clue and not clues[suspect.with_clue]:
        return False
    return not (suspect.without_clue and clues[suspect.without_clue]) and suspect.condition.holds(
        log
    )


def _filled(template: str, clues: Clues) -> str:
    """Returns the template filled in.

    A part in square brackets is left out if a clue in it is missing.
    """

    def optional(part: re.Match[str]) -> str:
        return part[1] if all(clues[name] for name in _FIELD.findall(part[1])) else ""

    return _FIELD.sub(lambda field: clues[field[1]], _OPTIONAL.sub(optional, template))
