"""Validating an environment's libtorch: through its wrappers where possible, or else by itself."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from cudalock.errors import NoAnswer
from cudalock.facts.wrappers import recorded, traits
from cudalock.install.libtorch import FOLDER, cuda_libraries
from cudalock.install.prefix.activation import activated
from cudalock.install.prefix.layout import Receipt, read_receipt
from cudalock.install.prefix.variables import applied
from cudalock.model.ecosystems import LIBTORCH
from cudalock.model.libtorch import Wrapper
from cudalock.model.sonames import is_for_gpus
from cudalock.sources.uv import python_in
from cudalock.validate.probing import CheckResult, run_probe
from cudalock.validate.programs import NotBuilt, Program

_CAN_COMPUTE = Version("1.5")
_LOADER_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH")


class Native:
    def __init__(
        self, prefix: Path, receipt: Receipt, time_limit: float, report: Callable[[str], None]
    ) -> None:
        self._prefix = prefix.absolute()
        self._receipt = receipt
        self._time_limit = time_limit
        self._report = report
        self._folder = self._prefix / FOLDER / "lib"
        self._has_libtorch = bool(receipt.libtorch) and sys.platform == "linux"
        self._callers = activated(prefix, os.environ)
        self._programs: list[Program] = []
        self._failures: list[CheckResult] = []
        self.not_exercised: list[str] = []

    def build(self, scratch: Path, *, offline: bool) -> None:
        """Raises `NoAnswer` if nothing can be run, as for Julia's libtorch without Julia."""
        wrappers = list(map(Wrapper.from_table, self._receipt.wrappers))
        variables = applied(self._receipt.variables, self._prefix, self._callers)
        for wrapper in filter(_is_a_binding, wrappers):
            try:
                if not traits(wrapper.name).probe:
                    raise NotBuilt("cudalock has no program for it")
                if offline:
                    raise NotBuilt("--offline rules out fetching it")
                program = Program(wrapper, wrappers, scratch / traits(wrapper.name).probe)
                if failure := program.build(variables, self._report):
                    self._failures.append(failure)
                else:
                    self._programs.append(program)
            except NotBuilt as reason:
                if wrapper.ecosystem == "julia":
                    raise NoAnswer(
                        f"only Julia can load {wrapper.name}'s libtorch, and {reason}"
                    ) from None
                instead = ", so libtorch was run by itself" if self._can_compute else ""
                self.not_exercised.append(f"{wrapper.name}: {reason}{instead}")
        if self._receipt.libtorch and not (self._programs or self._can_compute):
            self.not_exercised.append("libtorch's kernels: that takes Linux, and 1.5 or newer")

    def link(self, variables: Mapping[str, str], *, ours_first: bool) -> tuple[CheckResult, ...]:
        if not self._has_libtorch:
            return ()
        provided = [str(path) for path in self._folder.glob("*.so*") if is_for_gpus(path.name)]
        basic = (
            name for name in ("libc10.so", "libtorch_cpu.so") if (self._folder / name).exists()
        )
        sonames = [*basic, "libtorch.so", *cuda_libraries(self._folder)]
        plan = {"devices": {}, "sonames": sonames, "provided": provided}
        return self._probe(plan, self._variables(variables, ours_first))

    def compute(
        self, gpus: int, variables: Mapping[str, str], *, ours_first: bool
    ) -> tuple[CheckResult, ...]:
        """On each GPU, or with none on the CPU."""
        devices = {f"GPU {ordinal}": ordinal for ordinal in range(gpus)} or {"the CPU": -1}
        variables = self._variables(variables, ours_first)
        checks = [] if gpus else list(self._failures)
        for program in self._programs:
            self._report(f"running {program.wrapper.name}")
            checks += (program.run(*each, variables, self._time_limit) for each in devices.items())
        is_covered = any(program.wrapper.ecosystem != "julia" for program in self._programs)
        if self._can_compute and not is_covered:
            named = {label: f"cuda:{n}" if gpus else "cpu" for label, n in devices.items()}
            checks += self._probe({"devices": named}, variables)
        return tuple(checks)

    @property
    def has_kernels(self) -> bool:
        return bool(self._programs) or self._can_compute

    @property
    def _can_compute(self) -> bool:
        return self._has_libtorch and Version(self._receipt.libtorch["version"]) >= _CAN_COMPUTE

    def _probe(
        self, plan: Mapping[str, object], variables: Mapping[str, str]
    ) -> tuple[CheckResult, ...]:
        self._report("running the libtorch probe")
        python = python_in(self._prefix)
        checks = run_probe(
            python, "libtorch", plan, variables, self._time_limit, lambda check, _: check
        )
        return tuple(replace(each, package=LIBTORCH) if each.failure else each for each in checks)

    def _variables(self, run: Mapping[str, str], ours_first: bool) -> dict[str, str]:
        """A toolchain needs the caller's variables, so only the loader's are the run's own."""
        variables = {
            name: text for name, text in self._callers.items() if name not in _LOADER_VARIABLES
        }
        variables |= {name: run[name] for name in _LOADER_VARIABLES if name in run}
        result = applied(self._receipt.variables, self._prefix, variables)
        if not ours_first:
            # As for a program started outside `cudalock run`. An active environment is no fault.
            folders = filter(None, run.get("LD_LIBRARY_PATH", "").split(":"))
            theirs = (each for each in folders if not read_receipt(Path(each).parent.parent))
            result["LD_LIBRARY_PATH"] = ":".join([*theirs, str(self._folder)])
        return result


def _is_a_binding(wrapper: Wrapper) -> bool:
    releases = recorded().get(wrapper.name, {}).values()
    return bool(traits(wrapper.name).probe) or any(rows[0]["libtorch"] for rows in releases)
