"""`doctor --log`. For a log that names no package's fault, it loads neither solver nor probes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.errors import BadInput
from cudalock.host.pasted import pasted_facts
from cudalock.host.target import only
from cudalock.logs.recognise import recognise
from cudalock.model.advice import (
    SYNC_FOR_THIS_HOST,
    SYNC_WITH_TEST,
    AtARisk,
    InstallRange,
    Require,
    SyncWithTest,
    UseTheLock,
)
from cudalock.model.causes import Code, Fix
from cudalock.workflow.findings import Findings, Subject
from cudalock.workflow.host import target_host
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings

if TYPE_CHECKING:
    from cudalock.workflow.solving import Solved

_BOUNDS = (AtARisk, InstallRange, Require, UseTheLock)
_OF_ANOTHER_HOST = (Code.CPU_BUILD, Code.DRIVER_TOO_OLD, Code.GPU_UNSUPPORTED)


@dataclass(frozen=True)
class LogDiagnosis:
    findings: Findings
    notes: Sequence[str]
    """These are about messages that are no fault of the environment, or have no verdict."""


def diagnose_log(text: str, settings: Settings, listener: Listener) -> LogDiagnosis:
    """The log may come from any machine, so only this one's packages count. Raises `BadInput`."""
    settings.check_time_limit()
    host = target_host(settings, only(pasted_facts(text), "log"))
    found = recognise(text, host)
    findings = Findings(Subject(host), found.causes, (), found.fixes)
    if found.leads or found.last_resort:
        from cudalock.workflow.log_cures import cured, with_last_resort

        if found.leads:
            findings = cured(findings, found.leads, settings, listener)
        elif found.last_resort:
            findings = with_last_resort(findings, found.last_resort, settings, listener)
    fixes = list(findings.fixes)
    if any(Path().glob("pylock*.toml")):  # Resolving again would give the lock that has failed.
        is_for_another = any(cause.code in _OF_ANOTHER_HOST for cause in findings.causes)
        command = SYNC_FOR_THIS_HOST if is_for_another else SYNC_WITH_TEST
        fixes = [_for_a_lock(fix, command) for fix in fixes]
    is_bounded = any(fix.requirements or isinstance(fix.advice, _BOUNDS) for fix in fixes)
    if not is_bounded and any(cause.code is Code.API_MISMATCH for cause in findings.causes):
        fixes.append(Fix(SyncWithTest()))
    is_open = found.has_exception and not (findings.causes or fixes or found.notes)
    notes = [*found.notes, *[Fix(SyncWithTest(is_doubted=True)).message] * is_open]
    return LogDiagnosis(replace(findings, fixes=tuple(dict.fromkeys(fixes))), notes)


def apply_fix(found: LogDiagnosis, settings: Settings, listener: Listener) -> "list[Solved]":
    """Makes the changes of the fix that `settings` names, and locks. Raises as `resolve` does."""
    from cudalock.workflow.resolve import resolve, with_fix

    number, *others = settings.apply_fix
    if others:
        raise BadInput("doctor applies one fix at a time")
    amendments, inputs = with_fix(number, found.findings, listener), found.findings.subject.inputs
    assert inputs
    given = replace(settings, apply_fix=())
    return resolve(given, listener, purpose=inputs.purpose, amendments=amendments)


def _for_a_lock(fix: Fix, command: str) -> Fix:
    if not isinstance(fix.advice, str):
        return fix
    return replace(fix, advice=re.sub(r"`cudalock resolve[^`]*`", command, fix.advice))
