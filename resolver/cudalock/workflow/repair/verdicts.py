"""The error for a lock that no repair has mended, with what to do next."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from cudalock.errors import Incompatible, NoAnswer
from cudalock.facts.modules import OF_PYTHON_2, shows_python_2
from cudalock.facts.symptoms import lacked_data
from cudalock.lock.earlier import locked_versions
from cudalock.lock.lockfile import Lock
from cudalock.logs.recognise import recognise
from cudalock.model.causes import Code
from cudalock.model.host import Python
from cudalock.model.listing import counted
from cudalock.model.sonames import is_for_gpus
from cudalock.paths import to_paste
from cudalock.project.code.files import submodule_hints
from cudalock.project.code.imported import ProjectCode, read_project
from cudalock.validate.command import Obstacle
from cudalock.validate.probes.tracing import missing_in
from cudalock.validate.stages import LACKS_ITS_OWN, is_of_host, lacked_libraries
from cudalock.validate.validation import Validation
from cudalock.workflow.job import Job
from cudalock.workflow.repair.own_code import own_cure
from cudalock.workflow.repair.testing import Tested
from cudalock.workflow.repair.trial import MAX_ENVIRONMENTS

_OBSTACLES = {
    Obstacle.TIME: ("ran out of time", "give it less work, or a longer --time-limit"),
    Obstacle.OUTAGE: ("met a fault of the network or the disk", "run it again when that is over"),
    Obstacle.MEMORY: ("was killed or ran out of memory", "give it less work, or free some memory"),
    Obstacle.FILE: ("cannot use a file", "check that its data is in place"),
    Obstacle.PROGRAM: (
        "did not start",
        "check the command, and that the requirements, an --extra or a --group have its tool",
    ),
    Obstacle.HOST: ("needs something that this host lacks", "`cudalock doctor` may say more"),
}


def test_refusal(found: Tested, job: Job) -> Incompatible | NoAnswer:
    """Returns the error for a command that still fails."""
    failure, searched = found.ran.failures[0], found.searched
    hints = [fix.message for fix in recognise(failure.said, job.host).fixes[:1]]
    hints += lacked_data(failure.said)
    if obstacle := found.ran.obstacle:
        reason, hint = _OBSTACLES[obstacle]
        message, hints = f"the test {reason}, so no release is to blame", hints or [hint]
    elif not searched:
        message, hints = "the test failed", ["without --locked, other releases are tried"]
    elif searched.is_chance:
        message = "the test both passed and failed with the same releases, so it cannot judge them"
        hints = ["make it repeatable, as with a fixed seed, or name a part that is"]
    elif searched.is_cut_short:
        message = f"the test still fails after {counted(found.runs, 'run')}"
    elif searched.old_passes:
        message = (
            "the test passes with the old lock, and fails with what the requirements now allow"
        )
    else:
        message, hints = (
            "the test failed, and no releases that were tried mend it",
            [*_leads(found)],
        )
    if found.has_no_answer:
        return NoAnswer(message, hints=[f"it ended with: {failure.said}", *hints])
    return Incompatible(message, found.causes, hints=hints)


def _leads(found: Tested) -> Iterator[str]:
    assert found.searched
    failure = found.ran.failures[0]
    for hold in found.searched.barred:
        if hold.version:
            release = f"{hold.name} {hold.version}"
            yield f"{release} has what is missed, but a requirement or the host rules it out"
    alike = [label for label, ran in found.searched.also_failing if ran.has(failure)]
    if alike:
        yield f"it fails the same way with {' and with '.join(alike)}"
    for label, ran in found.searched.also_failing:
        if label not in alike:
            yield f"with {label} it fails another way: {ran.failures[0].said}"
    if hints := list(_of_python([failure.said])):
        yield from hints
    elif failure.check.module and not failure.check.provider:
        yield f"`cudalock add` the package that has {failure.check.module}"
    elif not found.searched.barred:
        place = failure.own_place or "its output"
        yield f"look at {place}; if it once worked, add --upgrade --as-of DATE for that day"


def validation_refusal(
    found: Validation, lock: Lock, job: Job, *, gave_up: bool
) -> Incompatible | NoAnswer:
    """Returns the error for a lock that still fails."""
    if gave_up:
        return NoAnswer(
            f"gave up after {MAX_ENVIRONMENTS} environments failed validation",
            hints=[f"{cause}: {cause.found}" for cause in found.causes],
        )
    versions = locked_versions(lock)
    causes = [replace(c, version=versions.get(c.package, c.version)) for c in found.causes]
    absent = {c.failure for c in found.failures if c.is_absent and found.fails_on([c])}
    if any(c.package in versions and not is_of_host(c.code, c.found) for c in causes):
        reason = "no other releases that were tried do better"
    else:
        reason = (
            "the project imports what it does not declare" if absent else "no package is at fault"
        )
    hints = list(_of_python(cause.found for cause in causes))
    stdlib = {c.found for c in causes if c.package in sys.stdlib_module_names}
    stdlib |= {c.found for c in causes if c.package in OF_PYTHON_2}
    if stdlib or any(re.match("(Syntax|Indentation|Tab)Error", cause.found) for cause in causes):
        hints += _for_another_python([cause.found for cause in causes], lock.python)
    hints += dict.fromkeys(
        f"the host lacks a library: {fix.advice}"
        for c in causes
        if c.code is Code.MISSING_LIBRARY and not any(map(is_for_gpus, lacked_libraries(c.found)))
        for fix in recognise(c.found, job.host).fixes[:1]
    )
    hints += dict.fromkeys(each for cause in causes for each in lacked_data(cause.found))
    code = read_project(folder) if (folder := job.request.folder) else ProjectCode()
    hints += submodule_hints(folder) if folder else ()
    hints += (
        f"the project has its own {c.package}: `cudalock add -e {to_paste(['./' + own])}`"
        if (own := code.copies.get(c.package))
        else f"`cudalock add` the package that has {c.package}, "
        f"or do without by --allow {c.code}:{c.package}"
        for c in causes
        if c.found in absent - stdlib
    )
    hints += dict.fromkeys(
        f"{own_cure(c.found.removeprefix(LACKS_ITS_OWN), code)}, "
        f"or do without by --allow {c.code}:{c.package}"
        for c in causes
        if c.found.startswith(LACKS_ITS_OWN)
    )
    hints += dict.fromkeys(
        f"if you do not need that script, do without by --allow {c.code}:{c.package}"
        for c in causes
        if c.found in stdlib and c.code is Code.API_MISMATCH
    )
    hints += dict.fromkeys(
        f"`cudalock add` the package that has {c.module}"
        for c in found.failures
        if c.importer and not c.provider and found.fails_on([c])
        if any(each.kind == "module" for each in c.missing)
        if c.module.partition(".")[0] not in sys.stdlib_module_names
    )
    names = (c for c in found.failures if c.file and c.provider and not c.trail and c.missing)
    hints += dict.fromkeys(
        f"if that name is a slip, mend {c.file}, or do without by --allow api-mismatch:{c.package}"
        for c in names
        if c.package and found.fails_on([c])
    )
    return Incompatible(f"validation failed, and {reason}", causes, hints=hints)


def _for_another_python(failures: Iterable[str], python: Python) -> list[str]:
    if not any(map(shows_python_2, failures)):
        return [
            f"mend that, or if the code is for another Python than {python.series}, try --python",
            "code for Python 2 or 3.6 needs a port, since those cannot be installed",
        ]
    # Python 3.13 has dropped that tool: https://docs.python.org/3/whatsnew/3.13.html
    first = "`cudalock sync --python 3.12`, then " * (python.minor > 12)
    return [
        f"the code is for Python 2, which cannot be installed. {first}`cudalock run -- python -m"
        " lib2to3 -w .` rewrites most of it and keeps .bak files; then check its `/` and its bytes"
    ]


def _of_python(failures: Iterable[str]) -> Iterator[str]:
    for module in sorted(sys.stdlib_module_names.intersection(map(_lacking_a_name, failures))):
        yield f"{module} is part of Python, which may have dropped that name; try an older --python"


def _lacking_a_name(failure: str) -> str:
    """Returns the top-level module that a failure says lacks a name, or nothing."""
    for each in missing_in(failure):
        if each.module and (each.kind == "import" or each.before.endswith("AttributeError: ")):
            return each.module.partition(".")[0]
    return ""
