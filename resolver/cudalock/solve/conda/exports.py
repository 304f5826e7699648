"""An environment that conda exported on another machine. It needs the conda extra."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum

from packaging.requirements import Requirement

from cudalock.errors import NoAnswer
from cudalock.facts.conda import FRAMEWORKS, conda_name, roles
from cudalock.facts.distributions import wheel_for_conda
from cudalock.model.conda import CondaRequirement, as_pep440, spec_name
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.project.collected import Writer
from cudalock.solve.conda.judge import Judge, python_of
from cudalock.solve.conda.problem import CondaProblem, Heed
from cudalock.solve.conda.search import series_of
from cudalock.solve.offers.rewrites import Item, Rewrites, respecified
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import Chosen
from cudalock.sources.repository import Repository

_ANY_HOST = Heed(host=False, python=False, variant=False)
_SYSTEMS = {"__win", "__osx", "__linux", "__unix"}
"""A package for any processor may still need one of these."""
_CLASH = "they do not fit together in these channels"


class _Step(IntEnum):
    """How much of an export is given up. Each step includes those before it."""

    NOTHING = 0
    BUILDS = 1
    MINOR_VERSIONS = 2
    """Those of the packages that are not well known."""
    VERSIONS = 3
    """All but a framework's, and Python's series."""
    LIBRARIES = 4
    """The lines of what is there only for other packages, whose builds here may need others."""


class Export:
    """Methods raise `BadInput` or `NoAnswer`."""

    def __init__(self, rewrites: Rewrites, host: Host, repository: Repository) -> None:
        self._rewrites, self._host, self._repository = rewrites, host, repository
        self._is_foreign = False

    def _lines(self) -> Iterator[tuple[Item, CondaRequirement]]:
        for item in self._rewrites.items:
            if item.listed.writer is Writer.TOOL and isinstance(item.requirement, CondaRequirement):
                yield item, item.requirement

    def _problem(self, request: Request) -> CondaProblem:
        judge = Judge(request, self._host, CondaPackages(self._repository))
        return CondaProblem(request, self._host, self._repository.channels, judge, math.inf)

    def clean(self, request: Request) -> None:
        """Gives up each package, version and build that the channels lack for the target."""
        self._raise_python(request)
        if not (lines := list(self._lines())):
            return
        problem, rewrites = self._problem(request), self._rewrites
        channels, lack = self._repository.channels, f"not in the channels for {problem.subdir}"
        channels.prefetch(problem.urls, problem.subdir, [spec.package for _, spec in lines])
        foreign = _SYSTEMS - problem.judge.virtual.versions.keys()
        for item, spec in lines:
            found = channels.records(problem.urls, problem.subdir, spec.package)
            found = [each for each in found if foreign.isdisjoint(map(spec_name, each.depends))]
            if problem.matching(spec, found):
                continue
            self._is_foreign = True
            if not found:
                channels.passed_over(problem.subdir)
                self._unknown(item, spec, lack)
            elif problem.matching(new := _without_build(spec), found):
                rewrites.loosen(item, new, "dropped the builds of", lack)
            elif not _is_framework(spec):
                item.stated, series = _version(spec), _in_series(spec)
                is_kept = spec.package == "python" or problem.matching(series, found)
                new = series if is_kept else spec.repinned("")
                rewrites.loosen(item, new, "loosened the versions of", lack)

    def _raise_python(self, request: Request) -> None:
        """Reads a Python that is too old as the oldest that will do. A person's 2.7 is meant."""
        for item in self._rewrites.items:
            spec = item.requirement
            if not (isinstance(spec, CondaRequirement) and spec.package == "python"):
                continue
            problem, version = self._problem(request), _version(spec)
            found = self._repository.channels.records(problem.urls, problem.subdir, "python")
            oldest = min((each.minor for each in map(python_of, found) if each), default=0)
            lowest = (0, 0) if item.listed.writer is Writer.TOOL else (3, 1)
            if re.fullmatch(r"[\d.]+", version) and lowest <= series_of(version) < (3, oldest):
                item.stated, self._is_foreign = version, True
                new = spec.repinned(f"=3.{oldest}")
                self._rewrites.read_as(item, new, "no older Python can be installed")

    def _unknown(self, item: Item, spec: CondaRequirement, lack: str) -> None:
        """What the project is known to need stays, to be reported as missing."""
        if _is_framework(spec) or spec.package == "python":
            return
        name, version = wheel_for_conda(spec.package), as_pep440(_version(spec))
        if name and version and "py" in (spec.build or "py"):
            wheel = Requirement(f"{name}=={version}")
            self._rewrites.read_as(item, wheel, f"{lack}, so it is a wheel")
        elif not self._rewrites.imports(spec.package):
            self._rewrites.leave_out(item, lack)

    def loosen(self, request: Request) -> None:
        """Gives up as little as makes the lines fit together. Versions are still preferred.

        An export that is whole and that only the host rules out is left to be refused.
        """
        if not (lines := dict(self._lines())):
            return
        if not self._is_foreign and self._solved(request, _ANY_HOST):
            return
        libraries = self._libraries(self._problem(request))
        plans = [
            {item: _after(step, spec, libraries) for item, spec in lines.items()} for step in _Step
        ]
        plans = [plan for n, plan in enumerate(plans) if not n or plan != plans[n - 1]]

        def solved(plan: Mapping[Item, CondaRequirement | None], heed: Heed) -> Chosen:
            others = (each for each in request.conda if each not in lines.values())
            specs = (*others, *filter(None, plan.values()))
            return self._solved(replace(request, requirements=specs, texts=()), heed)

        # No plan moves a framework, so where those alone do not fit, minutes can be saved.
        core = {item: new for item, new in plans[-1].items() if new and _is_framework(new)}
        heeds = (heed for heed in (Heed(), _ANY_HOST) if not core or solved(core, heed))
        tried = ((plan, solved(plan, heed)) for heed in heeds for plan in plans)
        # If nothing fits, the fault is in what is left, which is then short enough to explain.
        plan, chosen = next((pair for pair in tried if pair[1]), (plans[-1], {}))
        if is_freed := not chosen:  # Once a fix moves the frameworks, the wheels have to fit.
            chosen = solved({item: new and _freed(new) for item, new in plan.items()}, Heed())
        for item, new in plan.items():
            spec = lines[item]
            if not new:
                self._rewrites.leave_out(item, "other packages bring in the libraries they need")
            elif new == _without_build(spec) != spec:
                self._rewrites.loosen(item, new, "dropped the builds of", _CLASH)
            elif new != spec:
                item.stated = item.stated or _version(spec)
                item.preferred = item.stated
                self._rewrites.loosen(item, new, "only preferred the versions of", _CLASH)
        self._loosen_wheels(self._rewrites.applied(request), chosen, is_freed=is_freed)

    def _loosen_wheels(self, request: Request, chosen: Chosen, *, is_freed: bool) -> None:
        """The author's pip replaced some of conda's packages, whatever the others needed."""
        specs: list[Requirement] = [_freed(each) if is_freed else each for each in request.conda]
        for item in self._rewrites.wheels:
            pin = re.fullmatch(r"==([\d.]+)", str(item.requirement.specifier))
            name = conda_name(item.name)
            is_frozen = item.listed.writer is Writer.TOOL and name not in roles()
            if not (pin and is_frozen and name in chosen):
                continue
            for versions in (pin[0], "=={}.{}.*".format(*series_of(pin[1])), ""):
                spec = CondaRequirement(name).repinned(versions.replace("==", "=", "*" in versions))
                asking = replace(request, requirements=(*specs, spec), texts=())
                is_met = self._problem(asking).matching(spec, [chosen[name]])
                if found := chosen if is_met else self._solved(asking, _ANY_HOST):
                    specs, chosen = [*specs, spec], found
                    break
            if versions != pin[0]:
                item.stated, new = pin[1], respecified(item.requirement, versions)
                self._rewrites.read_as(item, new, "conda installs it, and not in that release")

    def _solved(self, request: Request, heed: Heed) -> Chosen:
        """Returns nothing if there is no solution, or no answer."""
        with suppress(NoAnswer):
            if not isinstance(outcome := self._problem(request).solve({}, heed), str):
                return outcome
        return {}

    def _libraries(self, problem: CondaProblem) -> set[str]:
        """Returns the packages that are not Python's, and that another package depends on."""
        needs = {
            name: {spec_name(each) for record in problem.named(name) for each in record.depends}
            for name in problem.asked
        }
        needed = set[str]().union(*needs.values())
        plain = (name for name in needs if "python" not in needs[name] and name not in roles())
        return {name for name in plain if name in needed or name.startswith(("_", "lib"))}


def _after(step: _Step, spec: CondaRequirement, libraries: set[str]) -> CondaRequirement | None:
    if step is _Step.NOTHING:
        return spec
    is_main = spec.package == "python" or wheel_for_conda(spec.package)
    if step is _Step.BUILDS or _is_framework(spec) or (is_main and step is _Step.MINOR_VERSIONS):
        return _without_build(spec)
    if spec.package == "python":
        return _in_series(spec)
    return None if step is _Step.LIBRARIES and spec.package in libraries else spec.repinned("")


def _is_framework(spec: CondaRequirement) -> bool:
    return roles().get(spec.package) in FRAMEWORKS


def _freed(spec: CondaRequirement) -> CondaRequirement:
    return spec.repinned("") if _is_framework(spec) else spec


def _version(spec: CondaRequirement) -> str:
    return spec.version.lstrip("=").removesuffix("*").removesuffix(".")


def _without_build(spec: CondaRequirement) -> CondaRequirement:
    return spec.repinned(f"=={_version(spec)}") if spec.build else spec


def _in_series(spec: CondaRequirement) -> CondaRequirement:
    return spec.repinned("={}.{}".format(*series_of(_version(spec))))
