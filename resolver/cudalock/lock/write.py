"""Writing a resolution as a PEP 751 lock. The same inputs give the same bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit

from cudalock.host.platforms import Interpreter, glibc_floor
from cudalock.lock.inputs import fingerprint, host_tables, request_table
from cudalock.lock.loader import loader_wheel
from cudalock.lock.lockfile import LOADER, parse_lock
from cudalock.lock.wheels import Wheel
from cudalock.lock_format import BASE_FORMAT, FOREIGN_FORMAT, PYTHON_FORMAT
from cudalock.model.conda import CondaPackage
from cudalock.model.ecosystems import LIBTORCH, TORCH, is_conda, is_foreign
from cudalock.model.host import Host, Python
from cudalock.model.needs import Needs
from cudalock.model.request import Observation, Request
from cudalock.paths import relative
from cudalock.project.code.imported import FromAbove, read_project
from cudalock.solve.pins import Pin, Resolution
from cudalock.urls import GitUrl, local_path, public_variable

_HEADER = "# Written by cudalock. To change it, run `cudalock resolve` again.\n"
_PATCHES = 100
_UNSEALED = "<fingerprint>"


def lock_text(path: Path, request: Request, host: Host, resolution: Resolution) -> str:
    request = replace(request, observed=tuple(_in_force(request.observed, resolution)))
    folder, target = path.absolute().parent, resolution.target(host)
    given = {pin.name for pin in resolution.pins if pin.file.is_installed}
    packages = [
        _package(
            replace(pin, dependencies=tuple(n for n in pin.dependencies if n not in given)),
            folder,
            request,
        )
        for pin in resolution.pins
        if pin.name not in given
    ]
    if project := request.project:
        packages.append({"name": project.name, "directory": _directory(project.url, folder, True)})
    if wheel := loader_for(path, resolution):
        archive = _inline({"path": wheel.name, "hashes": _inline({"sha256": wheel.sha256})})
        packages.append({"name": LOADER, "version": wheel.version, "archive": archive})
    document: dict[str, Any] = {
        "lock-version": "1.0",
        "created-by": "cudalock",
        "requires-python": _requires_python(target.python, resolution.pins),
        "environments": [str(Interpreter(target).marker).replace('"', "'")],
        "packages": sorted(packages, key=lambda package: package["name"]),
        "tool": {"cudalock": _tool_table(request, target, resolution, folder)},
    }
    text = _HEADER + tomlkit.dumps(document)
    return text.replace(_UNSEALED, fingerprint(parse_lock(path, text), request, target), 1)


def _in_force(observed: Iterable[Observation], resolution: Resolution) -> Iterator[Observation]:
    """One lapses with the release that failed, or if it is of one alone, with that package."""
    for seen in observed:
        pin = resolution.by_name.get(seen.package if seen.is_alone else seen.cause.package)
        is_used = seen.versions or seen.package in resolution.by_name
        if pin and is_used and (seen.is_alone or str(pin.version) == seen.cause.version):
            yield seen


def loader_for(path: Path, resolution: Resolution) -> Wheel | None:
    """The wheel that the lock at `path` has beside it."""
    return loader_wheel((pin.helped for pin in resolution.pins), path)


def _relative(url: str, folder: Path) -> str | None:
    path = local_path(url)
    return relative(path.resolve(), folder.resolve()).as_posix() if path else None


def _directory(url: str, folder: Path, is_editable: bool) -> Any:
    return _inline({"path": _relative(url, folder), "editable": is_editable})


def _requires_python(python: Python, pins: tuple[Pin, ...]) -> str:
    """The target's series, less the patch releases that some package excludes."""
    patches = [f"{python.series}.{patch}" for patch in range(_PATCHES)]
    cutting = {
        str(clause)
        for clause in {clause for pin in pins for clause in pin.requires_python}
        if not all(map(clause.contains, patches))
    }
    return ", ".join([f"=={python.series}.*", *sorted(cutting)])


def _package(pin: Pin, folder: Path, request: Request) -> dict[str, Any]:
    file = pin.file
    # A publisher's wheel may have a version in its name that its metadata lacks, which uv accepts
    # only of an archive.
    is_archive = pin.direct or file.is_published
    entry: dict[str, Any] = {} if is_archive else {"name": file.name}
    entry |= {"path": path} if (path := _relative(file.url, folder)) else {"url": file.url}
    entry |= {"upload-time": file.uploaded, "size": file.size}
    entry["hashes"] = _inline({"sha256": file.sha256})
    source = _inline(entry)
    package: dict[str, Any] = {"name": pin.name}
    if not file.is_tree:  # PEP 751 forbids it there, since the next build may give another.
        package["version"] = str(pin.version)
    if file.index and not local_path(file.index):
        package["index"] = file.index
    if pin.dependencies:
        dependencies = tomlkit.array().multiline(True)
        dependencies.extend(_inline({"name": name}) for name in pin.dependencies)
        package["dependencies"] = dependencies
    if file.is_folder:
        package["directory"] = _directory(file.url, folder, file.url in request.for_lock.editable)
    elif file.is_tree:
        url, commit, subdirectory = GitUrl.parse(file.url)
        place = {"type": "git", "url": url, "requested-revision": file.revision or None}
        package["vcs"] = _inline(
            place | {"commit-id": commit, "subdirectory": subdirectory or None}
        )
    elif is_archive:
        package["archive"] = source
    elif file.is_wheel:
        package["wheels"] = tomlkit.array()
        package["wheels"].append(source)
    else:
        package["sdist"] = source
    return package


def _conda_package(package: CondaPackage) -> dict[str, Any]:
    table = package.to_table()
    return table | {"file": _inline(table["file"] | {"hashes": _inline(table["file"]["hashes"])})}


def _inline(values: dict[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update({key: value for key, value in values.items() if value is not None})
    return table


def taken_from(request: Request, resolution: Resolution) -> dict[str, list[str]]:
    """Returns the packages that a search of the project found, by the file that asks for them."""
    pairs = [*request.for_lock.taken, *(resolution.imported if request.is_inferred else ())]
    taken: dict[str, list[str]] = {}
    for file, name in dict.fromkeys(pairs):
        if name in resolution.by_name:
            taken.setdefault(Path(file).as_posix(), []).append(name)
    return taken


def on_the_path(request: Request, resolution: Resolution) -> dict[Path, FromAbove]:
    """Returns the project's folders that its programs import from, each with one such import."""
    if not (root := request.folder):
        return {}
    url = root.resolve().as_uri()
    is_installed = request.project or any(pin.file.url == url for pin in resolution.pins)
    found: dict[Path, FromAbove] = {}
    for each in read_project(root).from_above:
        if not (is_installed and each.is_packaged):
            found.setdefault(root / each.folder, each)
    return found


def _tool_table(
    request: Request, host: Host, resolution: Resolution, folder: Path
) -> dict[str, Any]:
    needs = [*_needs(resolution.pins), *_foreign_needs(resolution)]
    needs += (
        {"package": pin.name, "version": pin.version, **each.to_table()}
        for pin in resolution.conda_pins
        for each in pin.needs
    )
    has_cuda = any("cuda" in entry for entry in needs)
    foreign, base = resolution.foreign, request.base
    requested = [name for name in resolution.headline if is_conda(name) or not is_foreign(name)]
    needs_cudalock = foreign.pins or resolution.conda or resolution.builds
    table = {
        "format": BASE_FORMAT if base else FOREIGN_FORMAT if needs_cudalock else PYTHON_FORMAT,
        "requested": requested,
        "gpu": resolution.use_gpu and bool(has_cuda or host.gpus),
        "fingerprint": _UNSEALED,
        "request": request_table(request, folder),
        "flags": dict(request.for_lock.flags),
        "hosts": host_tables(host),
    }
    optional = {
        "other-indexes": sorted(request.for_lock.other_indexes),
        "taken": taken_from(request, resolution),
        "import-from": [
            relative(each.resolve(), folder.resolve()).as_posix()
            for each in on_the_path(request, resolution)
        ],
        "secret-links": [pin.name for pin in resolution.pins if pin.file.is_secret],
        "libtorch": foreign.libtorch and foreign.libtorch.to_table(),
        "wrappers": [wrapper.to_table() for wrapper in foreign.wrappers],
        "needs": needs,
        "base": base
        and {
            "python": base.interpreter,
            "packages": {name: v for name, v in base.versions if name in resolution.by_name},
        },
        "observed": [
            table | {"cause": _inline(table["cause"])}
            for table in map(Observation.to_table, request.observed)
        ],
        "builds": [build.to_table() for build in resolution.builds],
        "variables": resolution.conda
        and {name: public_variable(name, value) for name, value in request.for_lock.variables},
        "conda": [_conda_package(pin.package) for pin in resolution.conda_pins],
    }
    return table | {key: value for key, value in optional.items() if value}


def _foreign_needs(resolution: Resolution) -> list[dict[str, Any]]:
    return [
        {"package": pin.name, "version": str(pin.version), **needs.to_table()}
        for pin in resolution.foreign.pins
        if not (pin.name == LIBTORCH and TORCH in resolution.by_name)  # The wheel has those.
        for needs in pin.needs
        if replace(needs, source="", inferred=False) != Needs()
    ]


def _needs(pins: tuple[Pin, ...]) -> list[dict[str, Any]]:
    """What was read or recorded, and the one wheel whose tag asks for the newest glibc."""
    entries = [(pin, pin.needs) for pin in pins if pin.needs]
    floors = [(floor, pin) for pin in pins if (floor := glibc_floor(pin.file.name))]
    if floors:
        floor, pin = max(floors, key=lambda pair: pair[0])
        hard = (needs.glibc for _, needs in entries if needs.glibc and not needs.inferred)
        if all(known < floor for known in hard):
            entries.append((pin, Needs(glibc=floor, source=f"declared: {pin.file.name}")))
    return [
        {"package": pin.name, "version": str(pin.version), **needs.to_table()}
        | (pin.loading.to_table() if needs is pin.needs else {})
        for pin, needs in entries
    ]
