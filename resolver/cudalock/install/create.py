"""Making a new environment from a lock, and telling whether one is still current."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from cudalock.errors import BadInput
from cudalock.extras import need_conda
from cudalock.files import cache_dir, read_toml
from cudalock.host.system import bare_host
from cudalock.host.target import describe_host
from cudalock.install.base import checked_base, link_to_base, of_base
from cudalock.install.libtorch import install_libtorch
from cudalock.install.prefix import conda_meta
from cudalock.install.prefix import layout as folder
from cudalock.install.prefix.activation import write_activation_script
from cudalock.install.prefix.installed import Installed, install_hook
from cudalock.install.prefix.overlaps import overwritten
from cudalock.install.prefix.variables import extend_activation, templates
from cudalock.install.wheels.offline_bundle import link_folders
from cudalock.install.wheels.secret_links import with_secret_files
from cudalock.install.wheels.toolkit import (
    add_links,
    header_folders,
    prepare_compilers,
    toolkit_to_run,
    toolkits_in,
)
from cudalock.install.wheels.with_uv import install_by_uv
from cudalock.lock.loader import loader_files
from cudalock.lock.lockfile import Lock, files_of
from cudalock.model.ecosystems import CONDA, is_conda
from cudalock.model.needs import Helped, Loading
from cudalock.net.downloads import Downloads
from cudalock.net.http import Http
from cudalock.paths import unlimited
from cudalock.sources.conda.condarc import read_condarc
from cudalock.sources.uv import Uv, python_in

_SETUP_FILES = ("setup.py", "setup.cfg")


def is_current(lock: Lock, prefix: Path) -> bool:
    """Whether the environment came from this lock and still has all of its files.

    uv keeps an installed package of the same version whatever its hash, so it cannot tell.
    """
    receipt = folder.read_receipt(prefix)
    if not receipt or receipt.digest != digest(lock, prefix) or not python_in(prefix).exists():
        return False
    if receipt.toolkit and not os.path.isdir(receipt.toolkit):  # The cache may have been cleaned.
        return False
    # A folder that is copied in may have changed since.
    if any(each.directory and not each.directory.editable for each in lock.pylock.packages):
        return False
    manifest = folder.read_manifest(prefix)
    root = unlimited(prefix)
    paths = (f"{root}/{path}".replace("/", os.sep) for path in manifest or ())
    return manifest is not None and all(map(os.path.lexists, paths))


def create(
    lock: Lock,
    prefix: Path,
    uv: Uv,
    report: Callable[[str], None],
    *,
    final: Path | None = None,
    old: Path | None = None,
) -> None:
    """Makes an environment that works once its folder is renamed to `final`.

    It takes its settings, and if it can its Python, from the `old` one.
    """
    variables, final, old = templates(lock), final or prefix, old or prefix
    base = checked_base(lock)
    wheels, uv = _names(lock), with_secret_files(lock, uv, report)
    downloads = Downloads(
        Http(uv.settings),
        cache_dir(),
        report,
        offline=uv.settings.offline,
        carried=link_folders(uv.settings),
    )
    if lock.conda:
        installed = _create_conda(lock, prefix, final, old, uv, downloads, report)
    else:
        if lock.builds:
            prepare_compilers(lock, describe_host(), uv.settings, report)
        prompt = re.sub(r"[^\w .+-]", "_", final.name)  # uv puts it into the scripts unquoted.
        uv.run(
            f"finding Python {lock.python}",
            *("venv", "--no-project", "--relocatable", "--clear", f"--prompt={prompt}"),
            *["--system-site-packages"] * folder.sees_system_packages(old),
            *("--python", base.interpreter if base else _interpreter(lock, old), prefix),
        )
        if base:
            link_to_base(prefix, base)
        installed = _install_wheels(lock, prefix, uv, report)
    for cause in overwritten(installed):
        report(f"warning: {cause}; {cause.found} is the one there")
    used = {"packages": list(dict(lock.base.versions))} if lock.base else {}
    used |= {"folders": list(map(str, base.folders))} if base else {}
    if wheels and (lock.loading or lock.conda):
        whole = installed.upon(of_base(used), prefix)
        install_hook(whole, lock.loading, wheels, base.folders if base else ())
    if folders := _on_the_path(lock):
        _extend_path(prefix, folders)
    toolkit = None
    if lock.late_builds and sys.platform == "linux":
        toolkit = toolkit_to_run(lock, prefix, describe_host(), uv.settings, report)
    if toolkit:
        _point_to(toolkit.absolute(), prefix.absolute())
    if variables:
        install_libtorch(lock, prefix, downloads, report)
        extend_activation(prefix, variables)
    receipt = folder.Receipt(
        digest(lock, final),
        _to_import(lock, prefix),
        lock.use_gpu,
        sorted(os.listdir(prefix)),
        _loading(lock),
        replace(lock.libtorch, files=()).to_table() if lock.libtorch else {},
        [wrapper.to_table() for wrapper in lock.wrappers],
        variables,
        used,
        toolkit=str(toolkit.absolute()) if toolkit and toolkit != prefix else "",
    )
    receipt.save(prefix)


def _create_conda(
    lock: Lock,
    prefix: Path,
    final: Path,
    old: Path,
    uv: Uv,
    downloads: Downloads,
    report: Callable[[str], None],
) -> Installed:
    need_conda(str(lock.path))
    from cudalock.install.conda import link

    read_condarc(uv.settings.logins)
    if lock.platform != bare_host().platform:
        raise BadInput(f"{lock.path} is for {lock.platform}, whose Python does not run here")
    with link.linked(lock, prefix, final, old, downloads, report):
        if lock.builds:
            prepare_compilers(lock, describe_host(), uv.settings, report, prefix)
        installed, wheels = _install_wheels(lock, prefix, uv, report), _names(lock)
    link.make_scripts_movable(prefix, installed, wheels)
    write_activation_script(prefix, final)
    for doubt in link.doubts(prefix, installed, wheels):
        report(f"warning: {doubt}")
    return installed


def _install_wheels(lock: Lock, prefix: Path, uv: Uv, report: Callable[[str], None]) -> Installed:
    has_others = len(lock.pylock.packages) > len(lock.builds)
    installed = install_by_uv(lock, prefix, uv, report) if has_others else Installed.at(prefix)
    if any(name.startswith("nvidia-cuda-nvcc") for name in _names(lock)):
        for toolkit in toolkits_in(installed):
            add_links(toolkit)
    if lock.builds:
        from cudalock.install.wheels.extensions import Builder

        builder = Builder(lock, prefix, describe_host(), uv, report)
        for build in lock.builds:
            builder.install(build)
        return Installed.at(prefix)
    return installed


def _on_the_path(lock: Lock) -> list[str]:
    """Returns the lock's folders, and each editable one that is named after its package.

    A script beside that would take the folder for the package, as setuptools' finder comes last:
    https://setuptools.pypa.io/en/latest/userguide/development_mode.html#limitations
    """
    sources = (each.directory for each in lock.pylock.packages)
    editable = (lock.place(each.path) for each in sources if each and each.editable)
    inner = (each for each in editable if lock.place(".") in each.parents)
    alike = (each for each in inner if (each / each.name / "__init__.py").is_file())
    return list(dict.fromkeys(map(str, (*map(lock.place, lock.import_from), *alike))))


def _extend_path(prefix: Path, folders: list[str]) -> None:
    """They come last, so that none hides a package.

    Those that hold the script lead, since a project's parts often have modules of one name.
    """
    is_off = f"{folder.WITHOUT_PROJECT!a} in os.environ"
    script = "os.path.realpath(getattr(sys, 'argv', [''])[0]) + os.sep"
    is_apart = f"lambda f, s={script}, end=os.sep: not s.startswith(f.rstrip(end) + end)"
    line = f"import os, sys; {is_off} or sys.path.extend(sorted({folders!a}, key={is_apart}))\n"
    (folder.site_folders(prefix)[0] / "_cudalock_project.pth").write_text(line, encoding="ascii")


def _point_to(toolkit: Path, prefix: Path) -> None:
    """Leads the environment's Python to a toolkit, unless the user has named another."""
    site = folder.site_folders(prefix)[0]

    def spelled(path: Path) -> str:
        """The environment will be renamed."""
        is_inside = path.is_relative_to(prefix)
        return (
            f"sys.prefix + {str(path).removeprefix(str(prefix))!a}"
            if is_inside
            else f"{str(path)!a}"
        )

    headers = ", ".join(map(spelled, header_folders(toolkit, site)))
    paths = f"dict.fromkeys(filter(None, [*e.get('CPATH', '').split(':'), {headers}]))"
    line = (
        f"import os, sys; e = os.environ; own = {spelled(toolkit)}; "
        "is_used = os.path.isdir(own) and e.setdefault('CUDA_HOME', e.get('CUDA_PATH') or own); "
        f"is_used == own and e.update(CPATH=':'.join({paths}))\n"
    )
    (site / "_cudalock_toolkit.pth").write_text(line, encoding="ascii")


def _names(lock: Lock) -> list[str]:
    return [package.name for package in lock.pylock.packages]


def _to_import(lock: Lock, prefix: Path) -> list[str]:
    """Returns the packages to validate. A conda package such as matplotlib stands for its parts."""
    packages = conda_meta.linked_packages(prefix)
    names: list[str] = []
    for name in lock.requested:
        if not is_conda(name):
            names.append(name)
        elif (own := packages.get(name.removeprefix(CONDA))) and own.name != "python":
            parts = (packages[each] for each in own.depends if each in packages)
            alike = (part for part in parts if part.version == own.version)
            names += own.projects or (project for part in alike for project in part.projects)
    names += (each.name for each in lock.pylock.packages if each.directory)  # The project too.
    return list(dict.fromkeys(names))


def _loading(lock: Lock) -> dict[str, dict[str, list[str]]]:
    return {package: loading.to_table() for package, loading in lock.loading.items()}


def _interpreter(lock: Lock, old: Path) -> str:
    """Returns the old venv's Python or the running one if it will do, or else a request for uv."""
    allowed = lock.pylock.requires_python or SpecifierSet()
    interpreter = folder.venv_interpreter(old)
    theirs = folder.venv_python(old) if interpreter else None, str(interpreter)
    for python, path in theirs, (bare_host().python, sys.executable):
        is_alike = python and python.tag == lock.python.tag
        if python and is_alike and f"{python.series}.{python.patch or 0}" in allowed:
            return path
    if lock.python.free_threaded or not allowed:
        return f"cpython@{lock.python}"
    return f"cpython{allowed}"


def digest(lock: Lock, prefix: Path) -> str:
    """Returns a hash of what the environment and its receipt are made of, less the files' URLs."""
    contents: list[object] = [lock.python.series, lock.python.free_threaded, lock.platform]
    contents += [lock.requested, lock.use_gpu, *_loading(lock).items()]
    for package in lock.pylock.packages:
        hashes = [dict(file.hashes) for file in files_of(package)]
        contents.append([package.name, str(package.version), hashes])
        if package.vcs:
            contents.append([package.vcs.commit_id, package.vcs.subdirectory])
        if package.directory:
            place = lock.place(package.directory.path)
            contents.append([str(place), package.directory.editable, _packaging_digest(place)])
    if lock.loading:  # A release that mends the hook has to reach the environments that have it.
        contents += map(bytes.hex, loader_files([Helped(["any"], Loading(), True)]).values())
    contents += (build.to_table() for build in (*lock.builds, *lock.late_builds))
    contents += _on_the_path(lock)
    if lock.base:
        contents.append([lock.base.interpreter, lock.base.versions])
    if lock.conda:  # Its files have their folder written into them.
        digests = [package.file.digest for package in lock.conda]
        contents.append([str(prefix.resolve()), lock.variables, digests])
    if libtorch := lock.libtorch:
        contents.append([str(libtorch.version), [file.digest for file in libtorch.files]])
    if variables := templates(lock):
        contents.append([variables, [wrapper.to_table() for wrapper in lock.wrappers]])
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()


def _packaging_digest(folder: Path) -> str:
    """Returns a hash of a local folder's commands and metadata, and not of a linter's settings."""
    parts: list[object] = []
    for name in _SETUP_FILES:
        with suppress(OSError):
            parts.append((folder / name).read_bytes())
    with suppress(BadInput, AttributeError):
        table = read_toml(folder / "pyproject.toml")
        system = table.get("build-system", {})
        backend = str(system.get("build-backend", "setuptools"))
        tools = [values for tool, values in table.get("tool", {}).items() if tool in backend]
        parts += table.get("project"), system, tools
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
