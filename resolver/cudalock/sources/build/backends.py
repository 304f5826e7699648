"""Running a project's build backend in a throwaway environment."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from warnings import catch_warnings

from build import BuildBackendException, BuildException, ProjectBuilder
from packaging.utils import canonicalize_name

from cudalock.errors import BuildFailed, NoAnswer
from cudalock.facts.modules import cure_for_build
from cudalock.files import temporary_folder
from cudalock.host.compilers import nvcc_version, toolkit_folders
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Python
from cudalock.sources.build.sdists import read_headers
from cudalock.sources.build.tool_dates import BuildDate
from cudalock.sources.build.torch_projects import OwnTorch, fetched_tools
from cudalock.sources.uv import Uv, UvFailed, python_in

METADATA_TIME_LIMIT = 900
_LINES_SHOWN = 8
_WHEELS_ONLY = "--no-build leaves out releases that have no wheel"
_WITHOUT_IT = "to install only what the project requires, name a requirements file with -r"


class BackendFailed(Exception):
    def __init__(self, output: str) -> None:
        super().__init__("\n".join(output.strip().splitlines()[-_LINES_SHOWN:]))
        self.output = output


class Backend:
    def __init__(
        self,
        prefix: Path,
        label: str,
        interpreter: str | Path,
        uv: Uv,
        variables: Mapping[str, str],
        flags: Sequence[str],
        time_limit: float | None = None,
    ) -> None:
        """Makes a venv at `prefix`. uv gets `flags` for each tool. Raises `UvFailed`."""
        self._prefix, self._flags = prefix, list(flags)
        self._task = f"preparing to build {label}"
        self._uv = uv
        self._variables = variables
        self._time_limit = time_limit
        self._python = python_in(prefix)
        self._output = ""
        create = ("venv", "--no-project", "--no-python-downloads", prefix, "--python", interpreter)
        uv.run(self._task, *create)

    def borrow_torch(self, folders: Sequence[Path]) -> None:
        """Lets it import the packages in those folders. Another torch would come before theirs."""
        lines = (f"import site; site.addsitedir({str(each)!a})\n" for each in folders)
        site = next(self._prefix.rglob("site-packages"))
        (site / "borrowed.pth").write_text("".join(lines), encoding="ascii")
        (excluded := self._prefix / "excluded").write_text(TORCH, encoding="ascii")
        self._flags += ["--excludes", str(excluded)]

    def install(self, requirements: Collection[str]) -> None:
        command = ("pip", "install", "--python", str(self._python), *self._flags, "--")
        for text in sorted(requirements):  # uv has no variable that pins a package to an index.
            if uv := self._uv.pinned(canonicalize_name(re.split(r"[^\w.-]", text.strip())[0])):
                uv.run(self._task, *command[:2], "--no-deps", *command[2:], text)
        if requirements:
            self._uv.run(self._task, *command, *sorted(requirements))

    def make(
        self,
        project: Path,
        kind: str,
        install: Callable[[set[str]], None],
        step: Callable[[ProjectBuilder], str],
    ) -> Path:
        """What `step` makes, once it is ready for a `wheel` or an `editable`.

        Raises `BackendFailed`.
        """
        cures: list[str] = []
        while True:
            try:
                return self._make(project, kind, install, step)
            except BackendFailed as error:
                if (cure := cure_for_build(error.output)) in ("", *cures):
                    raise
                cures.append(cure)
                try:
                    self.install([cure])
                except UvFailed:
                    raise error from None

    def _make(
        self,
        project: Path,
        kind: str,
        install: Callable[[set[str]], None],
        step: Callable[[ProjectBuilder], str],
    ) -> Path:
        # A backend's own warnings are relayed to this process, and are no concern of the user's.
        try:
            with catch_warnings(action="ignore"):
                builder = ProjectBuilder(project, str(self._python), runner=self._run)
                install(builder.build_system_requires | fetched_tools(project))
                install(
                    builder.get_requires_for_build("editable" if kind == "editable" else "wheel")
                )
                return Path(step(builder))
        except (BuildException, BuildBackendException) as error:
            raise BackendFailed(self._output.strip() or str(error)) from error

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        path = os.pathsep.join((str(self._python.parent), self._variables.get("PATH", "")))
        try:
            done = subprocess.run(
                cmd,
                cwd=cwd,
                env={**self._variables, "PATH": path, "PYTHONPATH": "", **(extra_environ or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self._time_limit,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise NoAnswer(f"{self._task} took more than {self._time_limit} seconds") from error
        self._output = done.stdout.decode(errors="replace")
        done.check_returncode()


def built_metadata(
    project: Path,
    label: str,
    python: Python,
    uv: Uv,
    torch: OwnTorch | bool,
    date: BuildDate | None,
) -> str:
    """`torch` says whether the build needs one, or where to borrow it. Raises `BuildFailed`."""
    own = Python.parse(f"3.{sys.version_info.minor}")
    # With no GPU in sight, a script such as apex's asks nvcc for its targets, unless it is told.
    variables = ({"TORCH_CUDA_ARCH_LIST": "7.5"} if torch else {}) | dict(os.environ)
    with temporary_folder("build") as scratch:
        if torch and not nvcc_version(next(toolkit_folders(variables))):
            # torch's `CUDAExtension` raises without it, though nothing is compiled yet.
            variables["CUDA_HOME"] = scratch

        def backend_of(runner: Python) -> Backend:
            usual = sys.executable if runner.minor == own.minor else runner.series
            interpreter = torch.interpreter if isinstance(torch, OwnTorch) else usual
            prefix, flags = Path(scratch, "env"), date.flags(runner) if date else ()
            return Backend(prefix, label, interpreter, uv, variables, flags, METADATA_TIME_LIMIT)

        # A setup.py may work out its dependencies from the Python that runs it, so the target's
        # is better, but it need not be installed.
        try:
            backend = backend_of(python)
        except UvFailed:
            backend = backend_of(own)
        if isinstance(torch, OwnTorch):
            backend.borrow_torch(torch.folders)
        elif torch:
            backend.install([TORCH])
        step = methodcaller("metadata_path", Path(scratch, "metadata"))
        try:
            return read_headers(backend.make(project, "wheel", backend.install, step) / "METADATA")
        except BackendFailed as error:
            raise BuildFailed(
                f"cannot learn the dependencies of {label}, because its build failed:\n{error}",
                hints=[_WITHOUT_IT if label == Path.cwd().name else _WHEELS_ONLY],
                file=label,
                output=error.output,
            ) from error
