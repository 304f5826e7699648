"""Solving a job as it would be after a fix, so that only one that solves is offered."""

import time
from contextlib import suppress
from dataclasses import replace

from cudalock.errors import CudalockError
from cudalock.files import pretending
from cudalock.model.causes import Fix
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import resolve
from cudalock.solve.wrappers.lockable import lockable
from cudalock.workflow.fixes import amended
from cudalock.workflow.inputs.merge import inputs_for
from cudalock.workflow.job import Job, lock_job
from cudalock.workflow.listener import Listener
from cudalock.workflow.settling import named, settled

TIME_LIMIT = 120


def tried(fix: Fix, job: Job) -> Resolution | None:
    with suppress(CudalockError):
        return solved_with(fix, job)
    return None


def solved_with(fix: Fix, job: Job) -> Resolution | None:
    """Solves the job as `--apply-fix` would with that fix, and says nothing. It may raise."""
    before = job.inputs
    if not (amendments := amended(fix, before)):
        return None
    contents = amendments.drafts.contents if amendments.drafts else {}
    with pretending(contents):
        every = inputs_for(before.given, before.purpose, amendments)
        new = lock_job(next(each for each in every if each.target == before.target), Listener())
        with job.solving() as repository:
            new = settled(new, repository)
            request = named(replace(new.request, earlier=new.earlier()), new.host, repository)
            found = resolve(request, new.host, repository, time.monotonic() + TIME_LIMIT)
            return lockable(found, request, new.host, repository)
