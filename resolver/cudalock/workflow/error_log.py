"""`doctor --log`, which loads neither the solver nor the probes."""

from collections.abc import Sequence
from dataclasses import dataclass

from cudalock.host.pasted import pasted_facts
from cudalock.host.target import only
from cudalock.logs.recognise import recognise
from cudalock.workflow.findings import Findings, Subject
from cudalock.workflow.host import target_host
from cudalock.workflow.settings import Settings


@dataclass(frozen=True)
class LogDiagnosis:
    findings: Findings
    notes: Sequence[str]
    """These are about messages that are no fault of the environment."""


def diagnose_log(text: str, settings: Settings) -> LogDiagnosis:
    """The log may come from any machine, so nothing about this one counts. Raises `BadInput`."""
    host = target_host(settings, only(pasted_facts(text), "log"))
    found = recognise(text, host)
    return LogDiagnosis(Findings(Subject(host), found.causes, (), found.fixes), found.notes)
