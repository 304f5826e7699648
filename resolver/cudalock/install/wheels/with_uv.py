"""Having uv install a lock's wheels, and again those that its cache has spoiled."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit
from packaging.pylock import Package
from packaging.utils import canonicalize_name

from cudalock.errors import BuildFailed, CudalockError
from cudalock.facts.modules import cure_for_build
from cudalock.files import temporary_folder
from cudalock.install.prefix.installed import Installed
from cudalock.install.wheels import cache_damage
from cudalock.install.wheels.build_dates import build_date, numpy_bounds, spare_bounds
from cudalock.install.wheels.offline_bundle import carried_tool_pins, link_folders, with_local_files
from cudalock.lock.lockfile import Lock, package_file
from cudalock.model.listing import some
from cudalock.net.http import Http
from cudalock.net.settings import IndexSettings
from cudalock.sources.index.file_hosts import FileHosts
from cudalock.sources.uv import Uv, UvFailed, python_in

_BOUNDS = "build-constraint-dependencies"
_SAMPLE = 16 << 10
_REJECTED = "Failed to parse metadata from built wheel"


def install_by_uv(lock: Lock, prefix: Path, uv: Uv, report: Callable[[str], None]) -> Installed:
    """Installs the lock's wheels and sources, less cudalock's own builds.

    Raises `UvFailed` or `BuildFailed`.
    """
    report(f"installing the wheels of {lock.path}")
    try:
        return _from_any_host(lock, prefix, uv, report)
    except UvFailed as error:
        name = canonicalize_name(error.unbuilt)
        if not (package := next((p for p in lock.pylock.packages if p.name == name), None)):
            raise
        from cudalock.install.wheels.failed_builds import of_package

        failure = BuildFailed(f"cannot build {name}", output=error.output)
        raise of_package(failure, package, lock, uv.settings) from error


def _from_any_host(lock: Lock, prefix: Path, uv: Uv, report: Callable[[str], None]) -> Installed:
    try:
        return _install(lock, prefix, uv, report, {})
    except UvFailed as error:
        if not (moved := _moved(lock, uv.settings, error)):
            raise
    report(f"{urlsplit(min(moved)).netloc} is out of reach; trying the index's own host")
    return _install(lock, prefix, uv, report, moved)


def _moved(lock: Lock, settings: IndexSettings, failure: UvFailed) -> dict[str, str]:
    """Returns other URLs for wheels of PyTorch's index whose host is blocked. Raises `NoAnswer`."""
    hosts = FileHosts(settings, Http(settings))
    links = {
        file.url: hosts.reachable(file.url, package.index)
        for package in lock.pylock.packages
        if package.index and (file := package_file(package)) and file.url
        # What uv draws on a terminal cannot be read.
        if not failure.output or urlsplit(file.url).netloc in failure.output
    }
    return {old: new for old, new in links.items() if old != new}


def _install(
    lock: Lock, prefix: Path, uv: Uv, report: Callable[[str], None], moved: Mapping[str, str]
) -> Installed:
    started = time.time()
    put = partial(_put, lock, prefix, uv, report, moved)
    put([each for each in lock.pylock.packages if each.name not in lock.built])
    installed = Installed.at(prefix)
    if names := cache_damage.damaged(lock, installed, started):
        task = f"replacing {some(names, 5)}, whose files have changed in uv's cache"
        report(task)
        damaged = [each for each in lock.pylock.packages if each.name in names]
        if uv.settings.offline:  # What is cleaned might not be had again.
            put(damaged, "--reinstall", "--no-cache")
            return Installed.at(prefix)
        uv.run(task, "cache", "clean", "--force", *names)
        put(damaged, "--reinstall")
        installed = Installed.at(prefix)
    cache_damage.trust(lock)
    return installed


def _put(
    lock: Lock,
    prefix: Path,
    uv: Uv,
    report: Callable[[str], None],
    moved: Mapping[str, str],
    packages: Sequence[Package],
    *flags: str,
) -> None:
    """Installs some of the lock's packages. Raises `UvFailed`."""
    watch, folders = _watch(lock, uv.settings), link_folders(uv.settings)
    if are_wheels := all(
        file and file.name.endswith(".whl") for file in map(package_file, packages)
    ):
        # uv would fetch each page of links, though it has nothing to build.
        uv = Uv(replace(uv.settings, find_links=()))

    def run(path: Path, *more: str | Path, show_progress: bool = False) -> None:
        command = ("pip", "install", "--preview-features", "pylock", "--no-deps", *flags, *more)
        places = ("--python", python_in(prefix), "--requirements", path)
        task = f"installing {lock.path}"
        uv.run(task, *command, *places, show_progress=show_progress, meanwhile=watch, report=report)

    @contextmanager
    def installing(chosen: Sequence[Package]) -> Iterator[Callable[..., None]]:
        # uv would take a folder's wheel from its cache, however the code has changed.
        copied = (each for each in chosen if each.directory and not each.directory.editable)
        anew = [f"--reinstall-package={package.name}" for package in copied]
        with with_local_files(lock, folders, moved, {each.name for each in chosen}) as path:
            yield partial(run, path, *anew)

    def put_building(
        chosen: Sequence[Package],
        settings: Mapping[str, Any],
        dates: Sequence[str] = (),
        carried: Sequence[str] = (),
        error: UvFailed | None = None,
    ) -> None:
        """We build each source whose metadata uv rejects, and uv installs the others."""
        left = {each.name: each for each in chosen}
        while True:
            try:
                with installing(list(left.values())) as install:
                    return _build_with_cures(partial(install, *dates), settings, report, error)
            except UvFailed as failure:
                name = canonicalize_name(failure.unbuilt)
                if _REJECTED not in failure.output or name not in left:
                    raise
                package, error = left.pop(name), None
            from cudalock.install.wheels.lax_metadata import lock_of_own_build

            own = [*dates, *carried]
            with lock_of_own_build(package, lock, python_in(prefix), uv, own, report) as path:
                run(path)
            if not left:
                return None

    def put_dated(package: Package, dates: Sequence[str]) -> None:
        # uv keeps a built wheel by its variables, and not by its tools' dates:
        # astral-sh/uv@1f4a0f62, crates/uv-distribution-types/src/build_info.rs.
        pins = carried_tool_pins(package, folders)
        bounds = [*numpy_bounds(lock), *(pins.read_text(encoding="utf-8").split() if pins else ())]
        key = [*dates, *(b for b in bounds if b not in spare_bounds(package, lock))]
        variables = {package.name: {"CUDALOCK_BUILD_TOOLS": " ".join(key)}}
        settings = {"extra-build-variables": variables, _BOUNDS: bounds}
        carried = [f"--constraints={pins.absolute().as_uri()}"] if pins else []
        put_building([package], settings, dates, carried)

    # A date holds for a whole run of uv, so each old source has a run of its own. One that fails
    # there stays with the rest, and gets today's tools.
    rest = list(packages)
    for package in packages:
        if date := build_date(package, lock):
            report(f"building {package.name} with the tools of its time")
            with suppress(BuildFailed, UvFailed):
                put_dated(package, date.flags(lock.python))
                rest.remove(package)
    try:
        with installing(rest) as install:
            install(show_progress=True)
    except UvFailed as error:
        if are_wheels:
            raise
        put_building(rest, {}, error=error)


def _build_with_cures(
    run: Callable[..., None],
    settings: Mapping[str, Any],
    report: Callable[[str], None],
    error: UvFailed | None = None,
) -> None:
    """Runs uv for as long as a build lacks something that can be added. Raises `UvFailed`.

    `error` is that of a run that has failed already.
    """
    added: dict[str, list[str]] = {}
    with temporary_folder("build") as scratch:
        while True:
            if error and error.output:  # What uv drew on a terminal cannot be read.
                failed, cure = error.unbuilt, cure_for_build(error.output)
                if not failed or cure in ("", *added.setdefault(failed, [])):
                    raise error
                added[failed].append(cure)
                report(f"building {failed} again with {cure}")
            # What a backend goes on to ask for, such as setuptools-scm, may bring a newer one.
            bounds = [*settings.get(_BOUNDS, ()), *chain.from_iterable(added.values())]
            text = tomlkit.dumps({**settings, "extra-build-dependencies": added, _BOUNDS: bounds})
            (path := Path(scratch, "uv.toml")).write_text(text, encoding="utf-8")
            try:
                return run("--config-file", path)
            except UvFailed as again:
                if not (error := again).output:
                    raise


def _watch(lock: Lock, settings: IndexSettings) -> Callable[[], None]:
    """Returns a check that raises if a server trickles, which uv would wait for without end.

    Each call tries the start of one file.
    """
    files = (package_file(package) for package in lock.pylock.packages)
    urls = cycle([file.url for file in files if file and file.url])

    def watch() -> None:
        from cudalock.net.connections import TooSlow

        try:
            if (url := next(urls, None)) and not settings.offline:
                Http(settings).fetch(
                    url, lambda r: next(r.iter_content(_SAMPLE), b""), environment=False
                )
        except CudalockError as error:
            if isinstance(error.__cause__, TooSlow):
                raise

    return watch
