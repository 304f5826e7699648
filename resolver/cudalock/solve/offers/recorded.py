"""Offers that are rows of the shipped facts or of a channel, and not files on an index."""

from collections.abc import Iterable
from datetime import date

from packaging.version import Version

from cudalock.host import rules
from cudalock.model.causes import Verdict
from cudalock.model.host import Host
from cudalock.model.needs import Needs
from cudalock.model.request import Request
from cudalock.solve.offers.offer import Offer


class Recorded(Offer):
    """Its `verdict` is complete, since there is nothing to read."""

    def __init__(self, name: str, version: Version, source: str = "") -> None:
        super().__init__(name, version)
        self.source = source

    def judged(self, needs: Iterable[Needs], host: Host, *, use_gpu: bool) -> Verdict:
        verdict = Verdict()
        for each in needs:
            verdict |= rules.judge(self.name, str(self.version), each, host, use_gpu=use_gpu)
        return verdict


def is_out(published: date | None, request: Request) -> bool:
    """Whether it was published by the cutoff, to the day."""
    cutoff = request.cutoffs.moment
    return not (cutoff and published) or published < cutoff.date()
