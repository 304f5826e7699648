"""Warnings for code that meets a change of behaviour since the releases of its day."""

from collections.abc import Callable, Iterator

from packaging.version import Version

from cudalock.facts.behaviour import changes, with_rewrites
from cudalock.model.causes import Cause, Code
from cudalock.model.problems.pairs import ChangedBehaviour
from cudalock.model.request import Request
from cudalock.project.code.references import references

Move = tuple[str, Version, Version]
"""It has a package's name in the lock, its release of the day, and the locked one."""


def is_rewrite(warning: Cause) -> bool:
    """Returns whether it is of code for TensorFlow 1, say, which no later release runs."""
    return isinstance(warning.problem, ChangedBehaviour) and warning.package in with_rewrites()


def behaviour_warnings(request: Request, move_of: Callable[[str], Move | None]) -> Iterator[Cause]:
    """Yields one for each change that was crossed. The code is read only if there is one."""
    if not (request.moment and request.folder):
        return
    for row in changes():
        if not (move := move_of(row.package)):
            continue
        package, then, now = move
        is_crossed = then < row.release <= Version(now.base_version)
        if not is_crossed or request.allow.covers(Code.API_MISMATCH, package):
            continue
        used = references(request.folder, {name for each in changes() for name in each.names})
        if met := [each for each in used if row.is_met_by(each.name, each.keywords)]:
            first, others = met[0], len({each.place for each in met}) - 1
            problem = ChangedBehaviour(
                then.public, first.name, first.place, others, row.release, row.change, row.cure
            )
            yield Cause(problem, package, str(now), row.source)
