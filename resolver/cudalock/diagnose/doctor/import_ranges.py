"""For an import that fails in an environment, the two packages and the range that works."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.diagnose.doctor.examine import Examination
from cudalock.diagnose.doctor.installed import Environment
from cudalock.diagnose.explain.changes import mismatches
from cudalock.errors import CudalockError
from cudalock.model.advice import InstallRange
from cudalock.model.causes import Cause, Code, Fix
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.resolve import resolve
from cudalock.sources.repository import Repository
from cudalock.validate.probing import CheckResult

_OF_PYTHON_CODE = (Code.API_MISMATCH, Code.VALIDATION_FAILED)


def with_ranges(
    environment: Environment, found: Examination, host: Host, repository: Repository
) -> Examination:
    """Returns the examination with a range that works for each failed import.

    The other releases are read from the index. Without one, the causes stay as they are.
    """
    checks = {check.failure: check for stage in found.run.stages for check in stage.checks}
    causes, actions = [], list(found.actions)
    for cause in found.causes:
        read = None
        if cause.code in _OF_PYTHON_CODE and (check := checks.get(cause.found)) and check.trail:
            with suppress(CudalockError):
                read = next(_read(check, environment, found.request, host, repository), None)
        if read:
            actions.append(Fix(InstallRange(read.wanted)))
        causes.append(replace(read, found=cause.found) if read else cause)
    return replace(found, causes=tuple(causes), actions=tuple(dict.fromkeys(actions)))


def _read(
    check: CheckResult,
    environment: Environment,
    request: Request,
    host: Host,
    repository: Repository,
) -> Iterator[Cause]:
    """Yields the causes that the solver finds when just the releases involved are pinned."""
    names = dict.fromkeys(filter(None, (*check.trail, check.provider, *check.mentions)))
    versions = {name: environment.packages[name].metadata.version.public for name in names}
    pins = tuple(Requirement(f"{name}=={version}") for name, version in versions.items())
    request = replace(request, requirements=pins, texts=())
    resolution = resolve(request, host, repository)
    importer = check.importer
    own = [each for each in mismatches(resolution) if each.package in (importer, check.package)]
    about = (check.provider, *check.mentions)
    yield from (each for each in own if Requirement(each.wanted).name in about)
    for name, cause in resolution.undeclared if not check.provider else ():
        if cause.package == importer and name not in environment.packages:
            is_held = any(each.name == name for each in resolution.held_back)
            bound = f"<={resolution.by_name[name].version}" * is_held
            yield replace(cause, needed=name + bound)
