"""Following up a log: reading the releases that it points to, and solving a fix for the project."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from cudalock.diagnose.doctor.bounds import AtHand, Bounds, Reading
from cudalock.diagnose.doctor.installed import Environment, default_prefix, find_environment
from cudalock.diagnose.explain.fixes.bounded import bounded_fixes
from cudalock.errors import BadInput, CudalockError, NoAnswer
from cudalock.facts.symptoms import LastResort
from cudalock.files import cache_dir
from cudalock.install.prefix.layout import INSTALLERS, venv_python
from cudalock.install.wheels.failed_builds import with_wheels
from cudalock.lock.earlier import earlier_pins
from cudalock.logs.recognise import Lead
from cudalock.model.advice import AtARisk, InstallRange, UseTheLock
from cudalock.model.causes import Cause, Fix
from cudalock.model.problems.pairs import NotInstalled
from cudalock.model.request import Request
from cudalock.project.finding import usual_files
from cudalock.sources.repository import Repository
from cudalock.validate.plan import top_level
from cudalock.workflow.findings import Findings
from cudalock.workflow.fixes import amended
from cudalock.workflow.inputs.indexes import index_settings
from cudalock.workflow.inputs.merge import Amendments, Purpose, inputs_for
from cudalock.workflow.job import Job, lock_job
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings
from cudalock.workflow.settling import named, settled


def cured(
    found: Findings, leads: Sequence[Lead], settings: Settings, listener: Listener
) -> Findings:
    """Returns the findings with what the releases show. With no index, the others stand."""
    host = found.subject.host
    assert host
    environment, hints = _environment(settings), []
    try:
        job = _job(settings, environment)
    except CudalockError as error:
        job, hints = None, [f"no fix was solved: {error}"]
    locked = earlier_pins(job.old).versions if job and job.old else {}
    at_hand = AtHand(environment.packages if environment else {}, locked)
    causes, cures, bounds = list(found.causes), list(found.fixes), list[Requirement]()
    # The verdict does not wait long for an index that is out of reach.
    indexes = job.indexes if job else index_settings(settings)
    indexes = replace(indexes, retries=min(indexes.retries, 1))
    with (
        listener.progress("reading releases") as report,
        Repository(indexes, cache_dir(), report) as repository,
    ):
        reader, is_cut_off = Bounds(at_hand, Request(()), host, repository), False
        for lead in leads:
            wanted, reading = lead.wanted, Reading()
            try:
                if lead.unbuilt:
                    cures[:0] = with_wheels(*lead.unbuilt, host, repository)
                if lead.use and not (wanted or is_cut_off):
                    reading = reader.read(lead.use)
            except (BadInput, NoAnswer) as error:
                hints.append(f"no releases were read: {str(error).splitlines()[0]}")
                is_cut_off = True
            cause, wanted = (
                _judged(lead, reading, at_hand) if reading.package else (lead.cause, wanted)
            )
            if cause is not lead.cause:
                causes = [each for each in (*causes, cause) if each and each != lead.cause]
            bounds += [Requirement(wanted)] if wanted else []
    bounds, solved = list(dict.fromkeys(bounds)), list[Fix]()
    if bounds and all(r.name in locked and locked[r.name] in r.specifier for r in bounds):
        solved = [Fix(UseTheLock(tuple(f"{r.name} {locked[r.name]}" for r in bounds)))]
    elif bounds and job:
        try:
            job, solved = _solved(job, bounds)
        except CudalockError as error:
            hints.append(f"no fix was solved: {str(error).splitlines()[0]}")
    plain = [] if solved else [Fix(InstallRange(str(each))) for each in bounds]
    fixes = [*solved, *plain, *(fix for fix in cures if not isinstance(fix.advice, InstallRange))]
    subject = replace(found.subject, inputs=job.inputs if job else None)
    return Findings(subject, tuple(dict.fromkeys(causes)), (), fixes, hints)


def with_last_resort(
    found: Findings, resort: LastResort, settings: Settings, listener: Listener
) -> Findings:
    """Returns the findings with that requirement solved, after the fixes that risk nothing."""
    solved = cured(replace(found, fixes=()), [Lead(None, wanted=resort.wants)], settings, listener)
    risky = (replace(fix, advice=AtARisk(fix.advice, resort.risk)) for fix in solved.fixes)
    return replace(solved, fixes=(*found.fixes, *risky))


def _judged(lead: Lead, reading: Reading, at_hand: AtHand) -> tuple[Cause | None, str]:
    """Returns the cause, if there is one after all, and the requirement that cures it."""
    assert lead.use
    name, problem = reading.package, reading.problem
    if reading.is_absent:
        is_lacking = lead.cause or (at_hand and name not in at_hand.installed)
        cause = Cause(NotInstalled(lead.use.name, name, lead.use.user), source=f"read: {name}")
        return cause if is_lacking else None, name * (name not in at_hand.installed)
    # That some old release lacked it says little, where another fault may have hidden it.
    if problem and (reading.failing or not (problem.is_added and lead.is_overshadowed)):
        found = f"{name} {reading.failing}" if reading.failing else ""
        source = f"read: the releases of {name}"
        return Cause(problem, name, str(reading.first), source, found), problem.requirement
    is_a_slip = reading.never_was and not lead.use.user
    return None if is_a_slip else lead.cause, ""


def _environment(settings: Settings) -> Environment | None:
    """Raises `BadInput` only for one that was named."""
    if settings.prefix:
        return find_environment(settings.prefix, settings.time_limit)
    with suppress(CudalockError):
        return find_environment(default_prefix(), settings.time_limit)
    return None


def _job(settings: Settings, environment: Environment | None) -> Job | None:
    """Returns the job of the project's lock, or else of the first lock of a venv."""
    given, quiet = replace(settings, apply_fix=()), Listener()
    for inputs in inputs_for(given, Purpose.RESOLVE):
        if inputs.lock:
            return lock_job(inputs, quiet)
    if not (environment and venv_python(environment.prefix)):
        return None
    amendments, is_own = Amendments(), environment.prefix == Path(".venv")
    if not (is_own and usual_files(Path())):
        names = top_level(environment.installed.distributions)
        typed = tuple(name for name in names if name not in INSTALLERS)
        amendments = Amendments(values={"": {"requirements": typed, "prefix": environment.prefix}})
    return lock_job(inputs_for(given, Purpose.SYNC, amendments)[0], quiet)


def _solved(job: Job, bounds: Sequence[Requirement]) -> tuple[Job, list[Fix]]:
    with job.solving() as repository:
        job = settled(job, repository)
        request = named(replace(job.request, earlier=job.earlier()), job.host, repository)
        fixes = bounded_fixes(request, bounds, job.host, repository)
    assert job.rewrites
    return job, [_applicable(job.rewrites.in_files(fix), bounds, job) for fix in fixes]


def _applicable(fix: Fix, bounds: Sequence[Requirement], job: Job) -> Fix:
    """Where no file has a place for a new requirement, the lock keeps it as a constraint."""
    if not fix.requirements or amended(fix, job.inputs):
        return fix
    if any(old for old, _ in fix.moves):
        return fix
    return replace(
        fix, moves=(), settings=(*fix.settings, ("constraints", tuple(map(str, bounds))))
    )
