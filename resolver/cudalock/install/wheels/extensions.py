"""Compiling a lock's extensions against its own torch, once for each build of torch."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from packaging.pylock import Package
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.errors import BuildFailed
from cudalock.facts.compilers import build_variables
from cudalock.files import cache_dir, file_lock, temporary_folder
from cudalock.host.compilers import nvcc_version
from cudalock.install.base import checked_base, site_of
from cudalock.install.prefix.activation import activated
from cudalock.install.prefix.installed import Installed
from cudalock.install.wheels.build_dates import build_date
from cudalock.install.wheels.failed_builds import of_package
from cudalock.install.wheels.kept_builds import KeptBuild
from cudalock.install.wheels.offline_bundle import carried_tool_pins, link_folders
from cudalock.install.wheels.own_builds import build_wheel
from cudalock.install.wheels.toolkit import (
    header_folders,
    lacking_tools,
    matching_toolkit,
    name_for_linker,
    toolkits_in,
)
from cudalock.lock.lockfile import Lock, package_file
from cudalock.model.compilers import Build
from cudalock.model.ecosystems import TORCH
from cudalock.model.host import Host
from cudalock.sources.build.backends import Backend, BackendFailed
from cudalock.sources.build.tool_dates import BuildDate, dated_first
from cudalock.sources.repository import Repository
from cudalock.sources.uv import Uv, python_in


class Builder:
    def __init__(
        self, lock: Lock, prefix: Path, here: Host, uv: Uv, report: Callable[[str], None]
    ) -> None:
        """`prefix` has everything else that the lock names."""
        self._lock = lock
        self._prefix = prefix.absolute()
        self._here = here
        self._uv = uv
        self._report = report
        self._base = base = checked_base(lock)
        self._installed = Installed.at(prefix).upon(base.distributions if base else {}, prefix)
        self._packages = {str(package.name): package for package in lock.pylock.packages}

    def install(self, build: Build) -> None:
        """Raises `NoAnswer`, or `Incompatible` if it fails for lack of a compiler."""
        package = self._packages[build.package]
        inherited = activated(self._prefix, os.environ)
        # What the user has set, such as other architectures, stands.
        choices = {n: inherited.get(n) or text for n, text in self._choices(build).items()}
        own = [*toolkits_in(self._installed), self._prefix]
        toolkit = matching_toolkit(build, own, inherited)
        variables = inherited | choices | self._paths(toolkit, inherited)
        folder = cache_dir() / "built" / self._key(package, choices, toolkit)
        kept = KeptBuild(folder, package, self._lock, self._prefix, self._identity("numpy"))
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder / "lock"):
            compile_it = partial(self._build, build, variables, kept)
            wheel = kept.wheel() or dated_first(build_date(package, self._lock), compile_it)
            command = ("pip", "install", "--no-deps", "--python", python_in(self._prefix), wheel)
            self._uv.run(f"installing {wheel.name}", *command)
        if build.cuda and not toolkit:
            self._report(
                f"warning: {build.package} was built without an nvcc {build.cuda.major}.x, so its"
                " CUDA sources were not compiled"
            )

    def _choices(self, build: Build) -> dict[str, str]:
        capabilities = set(build.capabilities)
        if build.cuda and not self._lock.check(self._here).causes:
            capabilities |= {gpu.capability for gpu in self._here.gpus or () if gpu.capability}
        families = ";".join(f"{major}0" for major in sorted({c.major for c in capabilities}))
        found = {n: t.format(families=families) for n, t in build_variables(build.package).items()}
        if self._here.is_linux:  # Python's own flags ask for debug information, which is slow.
            found["CPPFLAGS"] = "-g0"
        if build.cuda:  # Many a setup.py builds for the CPU alone where it sees no GPU.
            found["FORCE_CUDA"] = "1"
            # PyG's would compile each library twice, and then load only this one: see setup.py and
            # `__init__.py` in torch-sparse 0.6.18.
            found["FORCE_ONLY_CUDA"] = "1"
            found["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, sorted(capabilities)))
        return {name: text for name, text in found.items() if text}

    def _paths(self, toolkit: Path | None, inherited: dict[str, str]) -> dict[str, str]:
        folders = {"PATH": [python_in(self._prefix).parent]}
        if toolkit:
            folders["PATH"].insert(0, toolkit / "bin")
            folders["CPATH"] = header_folders(toolkit, self._site)
        found = {
            name: os.pathsep.join(filter(None, [*map(str, paths), inherited.get(name)]))
            for name, paths in folders.items()
        }
        return found | ({"CUDA_HOME": str(toolkit)} if toolkit else {})

    @property
    def _site(self) -> Path:
        return Path(self._installed.locate(TORCH, ""))

    def _identity(self, name: str) -> str:
        """Returns what sets this build of a package apart, wherever it comes from."""
        if not (package := self._packages.get(name)):  # It is conda's or the base's, if it is here.
            own = self._installed.distributions.get(name)
            return json.dumps(own and [own.version, self._installed.hashes[name]], sort_keys=True)
        if package.directory:
            return f"{self._lock.place(package.directory.path)} {package.directory.editable}"
        if package.vcs:
            return f"{package.vcs.commit_id} {package.vcs.subdirectory}"
        return str((file := package_file(package)) and file.sha256)

    def _key(self, package: Package, choices: dict[str, str], toolkit: Path | None) -> str:
        lock, here = self._lock, self._here
        parts = [
            [self._identity(package.name), self._identity(TORCH)],
            [each.file.digest for each in lock.conda if TORCH in each.name],
            [lock.python.tag, lock.platform, here.glibc, here.glibcxx],
            [choices, toolkit and nvcc_version(toolkit)],
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()

    def _build(
        self, build: Build, variables: dict[str, str], kept: KeptBuild, date: BuildDate | None
    ) -> Path:
        package = self._packages[build.package]
        torch = self._installed.distributions[TORCH].version
        self._report(f"compiling {package.name} against torch {torch}, which may take long")
        with (
            temporary_folder("build") as name,
            Repository(self._uv.settings, cache_dir(), self._report) as repository,
        ):
            scratch = Path(name)
            if build.cuda:  # A toolkit may lack cuSPARSE and others, which torch's wheels bring.
                name_for_linker(scratch, self._site.glob("nvidia/*/lib/*.so.*"))
                paths = filter(None, (variables.get("LIBRARY_PATH"), name))
                variables = variables | {"LIBRARY_PATH": os.pathsep.join(paths)}
            flags = date.flags(self._lock.python) if date else []
            if date and (pins := carried_tool_pins(package, link_folders(self._uv.settings))):
                flags.append(f"--constraints={pins.absolute().as_uri()}")
            backend = Backend(
                scratch / "env", package.name, python_in(self._prefix), self._uv, variables, flags
            )
            backend.borrow_torch([site_of(self._prefix) if self._base else self._site])
            install = partial(self._add_tools, backend)
            try:
                wheel = build_wheel(package, self._lock, repository, backend, install, scratch)
            except BackendFailed as error:
                failed = f"{package.name} did not compile against torch {torch}"
                failure = BuildFailed(failed, output=error.output)
                conda = self._prefix if self._lock.conda else None
                lacking = lacking_tools(build, self._lock, self._here, conda).values()
                raise of_package(
                    failure, package, self._lock, self._uv.settings, [*lacking]
                ) from error
            return kept.keep(wheel)

    def _add_tools(self, backend: Backend, texts: set[str]) -> None:
        """Installs those that the lock lacks."""

        def is_locked(requirement: Requirement) -> bool:
            own = self._installed.distributions.get(canonicalize_name(requirement.name))
            return bool(own and requirement.specifier.contains(own.version, prereleases=True))

        lacking = [text for text in texts if not is_locked(Requirement(text))]
        backend.install(lacking)
