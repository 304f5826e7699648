"""A request's match specs, and one run of conda's solver over the records that suit the target."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import rattler

from cudalock.errors import BadInput
from cudalock.facts.conda import FRAMEWORKS
from cudalock.model.causes import Code
from cudalock.model.conda import SUBDIRS, CondaRequirement
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.conda.judge import Judge, python_of
from cudalock.solve.conda.timeline import CondaTimeline
from cudalock.solve.conda.virtual import CODES
from cudalock.solve.pythons import likeliest
from cudalock.solve.solution import SearchLimit
from cudalock.sources.conda.channels import DEFAULT, Channels, Record
from cudalock.sources.conda.records import Chosen, is_for_gpus, name_of, published, role_of

TIME_LIMIT = 120
"""For one run of the solver, in seconds."""
NO_DEFAULTS = "nodefaults"

Limits = Mapping[str, frozenset[str]]
"""For some packages, the URLs of the only records that may be used."""


@dataclass(frozen=True)
class Heed:
    """Which of our own reasons rule a record out. A refusal is explained by heeding fewer."""

    host: bool = True
    python: bool = True
    variant: bool = True
    """A CPU build for a GPU, or the reverse."""
    last_resort: bool = False


class CondaProblem:
    def __init__(
        self, request: Request, host: Host, channels: Channels, judge: Judge, deadline: float
    ) -> None:
        self.request = request
        self.host = host
        self.judge = judge
        self._channels = channels
        self._deadline = deadline
        self.subdir = SUBDIRS[host.platform]
        self.python = (
            host.python if "python" in host.given and not request.variation.any_python else None
        )
        """None if conda is free to choose."""
        self.shunned: set[str] = set()
        """The tags of the Pythons that the wheels cannot use."""
        self.added: list[str] = []
        """Packages that the wheels need conda to install."""
        self.asked: dict[str, list[CondaRequirement]] = {}
        for each in request.conda:
            self.asked.setdefault(each.package, []).append(each)
        self.urls = self._urls()
        usual = self.python or likeliest(request, host)
        self.timeline = CondaTimeline(request, usual, judge, self.named)

    def records(self, name: str) -> list[Record]:
        """All that were published by the cutoff."""
        return self._published(self._channels.records(self.urls, self.subdir, name))

    def later(self, name: str) -> list[Record]:
        """Returns those that the cutoff leaves out."""
        seen = {record.url for record in self.records(name)}
        return [
            r for r in self._channels.records(self.urls, self.subdir, name) if r.url not in seen
        ]

    @cached_property
    def locked(self) -> dict[str, list[Record]]:
        """The builds that an earlier lock has, or for another target those of its versions."""
        earlier, found = self.request.earlier, {}
        for name, version in earlier.conda.items():
            alike = [record for record in self.named(name) if str(record.version) == version]
            is_loose = earlier.any_variant and role_of(alike[0]) if alike else False
            same = [
                record for record in alike if record.file_name in earlier.files and not is_loose
            ]
            found[name] = same or sorted(alike, key=lambda record: -record.build_number)
        return {name: records for name, records in found.items() if records}

    def is_as_locked(self, record: Record | None) -> bool:
        pins = self.request.earlier.conda
        return record is not None and pins.get(name_of(record)) == str(record.version)

    def named(self, name: str) -> list[Record]:
        """Those that the request's own specs allow."""
        found = self.records(name)
        for requirement in self.asked.get(name, ()):
            found = self.matching(requirement, found)
        return found

    def matching(self, requirement: CondaRequirement, records: Collection[Record]) -> list[Record]:
        spec = rattler.MatchSpec(requirement.spec)
        return list(filter(spec.matches, self._from_channel(requirement, records)))

    def usable(self, name: str) -> list[Record]:
        return [record for record in self.named(name) if self.is_usable(record, Heed())]

    def is_usable(self, record: Record, heed: Heed) -> bool:
        if name_of(record) == "python" and not self._python_fits(record, heed):
            return False
        # Where there is no GPU, a build for one is no better than a last resort.
        is_framework = role_of(record) in FRAMEWORKS
        if heed.last_resort and not self.judge.has_gpu and is_framework and is_for_gpus(record):
            return False
        verdict = self.judge.verdict(record)
        if heed.last_resort and verdict.last_resort:
            return False
        return not any(
            heed.variant if c.code is Code.CPU_BUILD else heed.host for c in verdict.causes
        )

    def solve(self, limits: Limits, heed: Heed) -> Chosen | str:
        """Or the solver's account of why not. Raises `NoAnswer`."""
        if (seconds := min(self._deadline - time.monotonic(), TIME_LIMIT)) <= 0:
            raise SearchLimit("the search ran out of time")

        def keep(name: str, found: list[Record]) -> list[Record]:
            if name in limits:
                found = [record for record in found if record.url in limits[name]]
            for requirement in self.asked.get(name, ()):
                found = self._from_channel(requirement, found)
            if found and self.judge.has_rules_for(name):
                found = [record for record in found if self.is_usable(record, heed)]
            return found

        # As conda does, give the environment a pip of its own, so that nobody runs another's.
        has_pip = limits.get("pip", True) and self.records("pip")
        specs = [each.spec for each in self.request.conda]
        # Naming each bare too has its other releases loaded, which makes the solver's account true.
        specs += [] if heed.host else self.asked
        specs += [*self.added, "python", *(["pip"] if has_pip else ())]
        virtual = self.judge.virtual
        ample = self.judge.waived if heed.host else CODES if self.host.is_linux else list(CODES)[1:]
        cutoff = self.request.cutoffs.moment
        # The solver would take these even if they were not among those offered.
        preferred = [each for name, found in self.locked.items() for each in keep(name, found)[:1]]
        packages, tiers = virtual.packages(ample), self.timeline.tiers
        outcome = self._channels.solve(
            self.urls, self.subdir, specs, packages, keep, cutoff, seconds, preferred, tiers
        )
        return outcome if isinstance(outcome, str) else {name_of(r): r for r in outcome}

    def check_names(self) -> None:
        """Raises `BadInput`."""
        wanted = dict.fromkeys([*self.asked, "python"])
        if unknown := [n for n in wanted if not self._channels.records(self.urls, self.subdir, n)]:
            self._channels.passed_over(self.subdir)
            raise BadInput(
                f"no conda package is named {' or '.join(unknown)}",
                hints=[f"check the spelling; looked for {self.subdir} in {', '.join(self.urls)}"],
            )
        if (pythons := self.named("python")) and not any(map(python_of, pythons)):
            asked = ", ".join(map(str, self.asked.get("python", ["the channels' Python"])))
            text = f"cudalock cannot use {asked}: it needs CPython 3.7 or newer"
            raise BadInput(text, hints=["ask for python=3.7 or newer in its place"])

    def _urls(self) -> list[str]:
        channels, asked = self._channels, self.request.channels
        named = [name for name in asked if name != NO_DEFAULTS]
        usual = [] if NO_DEFAULTS in asked else channels.condarc.channels
        names = [*named, *(name for name in usual if name != NO_DEFAULTS)] or [DEFAULT]
        own = [each.channel for each in self.request.conda if each.channel]

        def use(names: list[str]) -> list[str]:
            urls = list(dict.fromkeys(url for name in names for url in channels.urls(name)))
            channels.use(urls, named, [each.package for each in self.request.conda if each.channel])
            return urls

        urls = use([*names, *own])
        # Files leave out the channel that their author's conda was set up with.
        if usual or NO_DEFAULTS in asked or channels.records(urls, self.subdir, "python"):
            return urls
        return use([*names, *own, DEFAULT])

    def _from_channel(
        self, requirement: CondaRequirement, found: Collection[Record]
    ) -> list[Record]:
        urls = self._channels.urls(requirement.channel) if requirement.channel else self.urls
        return [record for record in found if record.channel in urls]

    def _published(self, found: list[Record]) -> list[Record]:
        if not (cutoff := self.request.cutoffs.moment):
            return found
        return [r for r in found if not (moment := published(r)) or moment < cutoff]

    def _python_fits(self, record: Record, heed: Heed) -> bool:
        if not (own := python_of(record)):
            return False
        if not heed.python:
            return True
        if self.python and (
            own.tag != self.python.tag or self.python.patch not in (None, own.patch)
        ):
            return False
        return own.tag not in self.shunned
