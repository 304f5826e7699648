"""Keeping the probes off the GPUs that other jobs hold."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cudalock.facts.symptoms import shows_busy_gpu
from cudalock.validate.probing import CheckResult

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
# Every check that runs on one GPU has a name that ends with its ordinal.
_ORDINAL = re.compile(r"(?<=GPU )\d+$")

Probe = Callable[[Mapping[str, str], int], Sequence[CheckResult]]
"""A function that runs checks under the given variables, on that many GPUs."""


class FreeGpus:
    """The GPUs of one run that no check has found busy, by the ordinals that the user sees.

    The others are hidden rather than passed over, because a framework may start on the first GPU,
    or on all, whichever it is told to compute on.
    """

    def __init__(self, count: int, note: Callable[[str], None]) -> None:
        """`note` is told of each GPU that is set aside."""
        self.ordinals = list(range(count))
        self._count = count
        self._note = note

    def set_aside(self, checks: Sequence[CheckResult]) -> list[CheckResult]:
        """Drops the GPUs that these checks found busy, and returns the checks of the others.

        It drops none if that would leave none, so that the stage ends without a verdict.
        """
        busy = {_ordinal(c): c.failure for c in checks if shows_busy_gpu(c.failure or "")}
        free = [ordinal for ordinal in self.ordinals if ordinal not in busy]
        dropped = [ordinal for ordinal in self.ordinals if free and ordinal in busy]
        for ordinal in dropped:
            said = str(busy[ordinal]).partition("\n")[0]
            self._note(f"GPU {ordinal}: it is busy or out of memory ({said})")
            self.ordinals.remove(ordinal)
        return [check for check in checks if _ordinal(check) not in dropped]

    def shown_in(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """Returns the variables under which a process sees only the free GPUs."""
        if len(self.ordinals) == self._count:
            return variables
        # The user's own list may hold UUIDs, and the ordinals are places in it.
        own = dict(enumerate(filter(None, variables.get(VISIBLE_DEVICES, "").split(","))))
        return {**variables, VISIBLE_DEVICES: ",".join(own.get(n, str(n)) for n in self.ordinals)}

    def run(self, probe: Probe, variables: Mapping[str, str]) -> tuple[CheckResult, ...]:
        """Runs a probe on the free GPUs, and again on the rest if it finds one of them busy."""
        while True:
            checks = list(
                map(self._renumbered, probe(self.shown_in(variables), len(self.ordinals)))
            )
            if self.set_aside(checks) == checks:
                return tuple(checks)

    def _renumbered(self, check: CheckResult) -> CheckResult:
        name = _ORDINAL.sub(lambda found: str(self.ordinals[int(found[0])]), check.name)
        return replace(check, name=name)


def _ordinal(check: CheckResult) -> int | None:
    found = _ORDINAL.search(check.name)
    return int(found[0]) if found else None
