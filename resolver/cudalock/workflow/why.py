"""`explain --why`: what needs a locked package, and what holds it back."""

from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from cudalock.lock.earlier import Change, changes, public_versions
from cudalock.lock.lockfile import Lock, read_lock
from cudalock.model.conda import spec_name
from cudalock.model.ecosystems import CONDA
from cudalock.workflow.inputs.merge import Purpose, one_target
from cudalock.workflow.job import lock_job
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings
from cudalock.workflow.solving import Solved, solve


@dataclass(frozen=True)
class Justification:
    name: str
    version: str
    chains: list[list[str]]
    upgraded: Solved
    """What upgrading that package alone would give."""
    newest: str | None
    """Its version there, or None if it would go."""
    along: list[Change]
    """What would move with it."""


def why(package: str, settings: Settings, listener: Listener) -> Justification:
    """Solves as `resolve --upgrade NAME` would, and writes nothing."""
    inputs = one_target(settings, Purpose.WHY)
    lock = read_lock(inputs.path)
    job = lock_job(inputs, listener)
    earlier = job.earlier([package])
    name = earlier.upgraded[0]
    found = solve(replace(job, request=job.request.varied(watched=(name,))), earlier)
    version, newest = public_versions(lock)[name], public_versions(found.lock).get(name)
    along = [each for each in changes(lock, found.lock) if each.package != name]
    return Justification(name, version, _chains(lock, name), found, newest, along)


def _chains(lock: Lock, name: str) -> list[list[str]]:
    """Returns, for each package that needs it, the shortest way there from what was asked for."""
    graph: dict[str, list[str]] = {
        each.name: [str(entry["name"]) for entry in each.dependencies or ()]
        for each in lock.pylock.packages
    }
    graph |= {CONDA + p.name: [CONDA + spec_name(spec) for spec in p.depends] for p in lock.conda}
    needed = {each for names in graph.values() for each in names}
    asked = {canonicalize_name(spec_name(text)) for text in lock.request.get("requirements", ())}
    # A requirement of the lock's list that is not by name is needed by nothing else.
    roots = [each for each in graph if each in asked or each not in needed]
    roots += (each for each in lock.requested if each.startswith(CONDA) and each not in roots)
    ways = {root: [root] for root in roots}
    pending = list(ways)
    for each in pending:
        for other in graph.get(each, ()):
            if other not in ways:
                ways[other] = [*ways[each], other]
                pending.append(other)
    if name not in graph:
        return [[name]]
    through = [
        [*way, name]
        for each, way in ways.items()
        if name in graph.get(each, ()) and name not in way
    ]
    return [[name]] * (name in roots) + through
