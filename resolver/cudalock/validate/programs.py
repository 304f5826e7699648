"""Building and running a small program through a wrapper, with that wrapper's own toolchain."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path

from cudalock.facts.wrappers import holds_libtorch, section, traits
from cudalock.lock.export import julia_project, pins
from cudalock.model.libtorch import Wrapper
from cudalock.validate.probing import CheckResult, run_command

BUILD_TIME_LIMIT = 3600


class NotBuilt(Exception):
    """For a reason that says nothing about the lock."""


def _mirror_files(ecosystem: str) -> dict[str, str]:
    """Returns files with the current project's mirrors, and no setting that could run its code."""
    import tomlkit

    from cudalock.project.manifests import mirrors

    if ecosystem == "cargo":
        tables = mirrors.cargo_sources(Path())
        indexes = {
            k: {"index": own["index"]} for k, own in tables["registries"].items() if "index" in own
        }
        return {".cargo/config.toml": tomlkit.dumps(tables | {"registries": indexes})}
    if ecosystem == "maven" and (settings := mirrors.maven_settings(Path())):
        return {".mvn/maven.config": f"--settings={settings.absolute()}\n"}
    return {}


class Program:
    def __init__(self, wrapper: Wrapper, wrappers: Sequence[Wrapper], folder: Path) -> None:
        self.wrapper = wrapper
        self._wrappers = wrappers
        self._folder = folder
        self._probe = traits(wrapper.name).probe
        self._steps = section("probe")[self._probe]

    def build(
        self, variables: Mapping[str, str], report: Callable[[str], None]
    ) -> CheckResult | None:
        """The failure, if the wrapper itself does not compile. Raises `NotBuilt`."""
        steps, name = self._steps, self.wrapper.name
        for tool in steps["tools"]:
            if not shutil.which(tool, path=variables.get("PATH")):
                raise NotBuilt(f"{tool} is not installed")
        if steps.get("needs", name) not in (each.name for each in self._wrappers):
            raise NotBuilt(f"the lock has no {steps['needs']}")
        self._write_project()
        report(f"building a program with {name}")
        for step in filter(steps.get, ("fetch", "build", "compile")):
            ending = run_command(
                steps[step], self._folder, self._with_own(variables), BUILD_TIME_LIMIT
            )
            if ending.failure and step == "build" and ending.status is not None:
                return CheckResult(f"building {name}", ending.failure, name)
            if ending.failure:
                raise NotBuilt(f"`{' '.join(steps[step][:2])}` failed: {ending.failure}")
        return None

    def run(
        self, label: str, ordinal: int, variables: Mapping[str, str], limit: float
    ) -> CheckResult:
        """The program takes a GPU's ordinal, or -1 for the CPU, and fails if a result is wrong."""
        command = [*self._steps["run"], str(ordinal)]
        failure = run_command(command, self._folder, self._with_own(variables), limit).failure
        name = self.wrapper.name
        return CheckResult(f"{name} on {label}", failure or None, name if failure else "")

    def _with_own(self, variables: Mapping[str, str]) -> dict[str, str]:
        own = self._steps.get("variables", {}).items()
        places = {"folder": self._folder, "project": Path.cwd()}
        return {**variables, **{name: text.format(**places) for name, text in own}}

    def _write_project(self) -> None:
        own = [
            each
            for each in self._wrappers
            if each.ecosystem == self.wrapper.ecosystem and not holds_libtorch(each.name)
        ]
        files = julia_project(self._wrappers) if self.wrapper.ecosystem == "julia" else {}
        for file in resources.files("cudalock_data").joinpath("programs", self._probe).iterdir():
            text = file.read_text(encoding="utf-8")
            files[file.name.removesuffix(".in")] = text.replace("@PINS@", pins(own, use_gpu=False))
        for name, text in (files | _mirror_files(self.wrapper.ecosystem)).items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text, encoding="utf-8")
