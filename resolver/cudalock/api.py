"""cudalock from Python. Nothing is printed, and every value is frozen. docs/api.md has examples."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from cudalock.cli import explain as explain_command
from cudalock.cli import locking
from cudalock.cli.output import Output, printable
from cudalock.cli.parser import make_parser
from cudalock.cli.project import jobs
from cudalock.errors import BadInput, CudalockError, Incompatible, NoAnswer
from cudalock.lock import lockfile
from cudalock.model.ecosystems import CONDA, LIBTORCH
from cudalock.project.config import flag_for
from cudalock.urls import GitUrl

__all__ = [
    "BadInput",
    "Cause",
    "CudalockError",
    "Edit",
    "Explanation",
    "Fix",
    "Lock",
    "NoAnswer",
    "Options",
    "Package",
    "Refused",
    "explain",
    "read_lock",
    "resolve",
]

T = TypeVar("T")
StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keys of `[tool.cudalock]`, with underscores, and a few more of the flags."""

    files: Sequence[StrPath]
    extras: Sequence[str]
    groups: Sequence[str]
    constraints: Sequence[str]
    overrides: Sequence[str]
    target: str
    hosts: Sequence[StrPath]
    driver: str
    gpus: Sequence[str]
    distro: str
    glibc: str
    python: str
    platform: str
    toolchains: Sequence[str]
    cuda: str
    as_of: str
    exclude_newer: str
    allow: Sequence[str]
    no_build: bool
    pre: bool
    index_url: str
    extra_index_urls: Sequence[str]
    find_links: Sequence[StrPath]
    no_index: bool
    channels: Sequence[str]
    offline: bool
    fresh: bool


@dataclass(frozen=True)
class Cause:
    """A reason to refuse, or a warning."""

    code: str
    package: str
    host: str
    message: str
    found: str
    needed: str
    source: str


@dataclass(frozen=True)
class Edit:
    file: Path
    line: int
    old: tuple[str, ...]
    new: tuple[str, ...]


@dataclass(frozen=True)
class Fix:
    message: str
    args: tuple[str, ...]
    """For `cudalock resolve`. A fix that is an action has none."""
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Package:
    name: str
    """With its prefix, such as `conda:`, unless it is a Python package."""
    version: str | None
    """A lock has none for a folder or a repository."""
    cuda: str | None = None
    """The CUDA that it was built with."""
    url: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Explanation:
    compatible: bool
    packages: tuple[Package, ...]
    """What would be locked, without the files."""
    causes: tuple[Cause, ...]
    warnings: tuple[Cause, ...]
    fixes: tuple[Fix, ...]


@dataclass(frozen=True)
class Lock:
    path: Path
    platform: str
    python: str
    gpu: bool
    """Whether it was made to run on one."""
    packages: tuple[Package, ...]
    warnings: tuple[Cause, ...] = ()
    """Those of the `resolve` that made it."""

    def __getitem__(self, name: str) -> Package:
        return {package.name: package for package in self.packages}[name]


class Refused(CudalockError):
    """The request cannot work on the host."""

    exit_code = Incompatible.exit_code

    def __init__(self, message: str, explanation: Explanation) -> None:
        super().__init__(message)
        self.explanation = explanation


def resolve(
    *requirements: str,
    lock: StrPath | None = None,
    write: bool = False,
    upgrade: bool | Sequence[str] = False,
    **options: Unpack[Options],
) -> Lock:
    """As `cudalock resolve`, in the current folder, though only with `write` is the lock written.

    Raises `Refused`, `BadInput` or `NoAnswer`.
    """
    output = _Silent(flags := _parsed("resolve", requirements, options))
    flags.output = None if lock is None else Path(lock)
    flags.upgrade = [""] * upgrade if isinstance(upgrade, bool) else _listed(upgrade)
    try:
        with _failing_cleanly():
            if others := jobs(flags)[1:]:
                raise BadInput(f"there are several targets, such as {others[0].target}; name one")
            (result,) = locking.solved(flags, output)
            if write:
                locking.save([result])
    except Incompatible as refusal:
        raise Refused(str(refusal), _refusal(refusal, output)) from None
    return _lock(result.lock, output.findings((), result.resolution.warnings)["warnings"])


def explain(*requirements: str, **options: Unpack[Options]) -> Explanation:
    """As `cudalock explain`. A refusal is an answer. Raises `BadInput` or `NoAnswer`."""
    output = _Silent(flags := _parsed("explain", requirements, options))
    try:
        with _failing_cleanly():
            explain_command.run(flags, output)
    except Incompatible as refusal:
        return _refusal(refusal, output)
    return _explanation(output.report)


def read_lock(path: StrPath = "pylock.toml") -> Lock:
    """Raises `BadInput`."""
    return _lock(lockfile.read_lock(Path(path)))


class _Silent(Output):
    """It keeps what `--json` would print."""

    report: Mapping[str, Any]

    def json(self, value: Mapping[str, Any]) -> None:
        self.report = value

    def note(self, text: str, label: str = "", style: str = "") -> None:
        pass

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        yield self.note


@contextmanager
def _failing_cleanly() -> Iterator[None]:
    """An error has no secret in it, and the disk's is one of ours."""
    try:
        yield
    except CudalockError as error:
        error.args = (printable(str(error)),)
        error.hints = tuple(map(printable, error.hints))
        raise error from None
    except OSError as error:
        raise NoAnswer(str(error)) from error


def _parsed(command: str, requirements: Sequence[str], options: Mapping[str, Any]) -> Namespace:
    flags = make_parser()[0].parse_args([command, "--json"])
    flags.requirements = list(requirements)
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise TypeError(f"{command}() got an unexpected keyword argument {key!r}")
        if value is None:
            continue
        flag = flag_for(key.replace("_", "-"))
        usual = getattr(flags, flag)
        is_list = isinstance(usual, list) or flag in ("gpu", "toolchain")
        parse = _listed if is_list else bool if isinstance(usual, bool) else str
        setattr(flags, flag, parse(value))
    return flags


def _listed(value: StrPath | Sequence[StrPath]) -> list[str]:
    """A string is one item, and not its letters."""
    items = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(each) for each in items]


def _from_json(kind: type[T], values: Mapping[str, Any]) -> T:
    return kind(**{each.name: values.get(each.name) for each in fields(kind)})  # type: ignore[arg-type]


def _refusal(refusal: Incompatible, output: Output) -> Explanation:
    found = output.findings(refusal.causes, refusal.warnings, refusal.fixes)
    return _explanation({"compatible": False, **found})


def _explanation(report: Mapping[str, Any]) -> Explanation:
    def edit(each: Mapping[str, Any]) -> Edit:
        return Edit(Path(each["file"]), each["line"], tuple(each["old"]), tuple(each["new"]))

    conda = ({**each, "name": CONDA + each["name"]} for each in report.get("conda", ()))
    listed = [*report.get("packages", ()), *conda, *report.get("wrappers", ())]
    listed += [{**each, "name": LIBTORCH} for each in [report.get("libtorch")] if each]
    return Explanation(
        report["compatible"],
        tuple(_from_json(Package, each) for each in listed),
        tuple(_from_json(Cause, each) for each in report["causes"]),
        tuple(_from_json(Cause, each) for each in report["warnings"]),
        tuple(
            Fix(fix["message"], tuple(fix.get("args", ())), tuple(map(edit, fix.get("edits", ()))))
            for fix in report["fixes"]
        ),
    )


def _lock(lock: lockfile.Lock, warnings: Sequence[Mapping[str, Any]] = ()) -> Lock:
    cudas = {each.package: str(each.needs.cuda) for each in lock.needs if each.needs.cuda}

    def package(name: str, version: object, url: str | None = None, sha256: str = "") -> Package:
        return Package(
            name, str(version) if version else None, cudas.get(name), url, sha256 or None
        )

    found = []
    for each in lock.pylock.packages:
        if file := lockfile.package_file(each):
            found.append(package(each.name, each.version, lock.url_of(file), file.sha256))
        elif source := each.vcs:
            place = GitUrl(source.url or "", source.commit_id, source.subdirectory or "")
            found.append(package(each.name, None, str(place)))
        elif each.directory:
            found.append(package(each.name, None, lock.place(each.directory.path).as_uri()))
    found += (package(CONDA + p.name, p.version, p.file.url, p.file.digest) for p in lock.conda)
    found += (package(each.name, each.version) for each in lock.wrappers)
    found += [package(LIBTORCH, lock.libtorch.version)] if lock.libtorch else []
    causes = tuple(_from_json(Cause, each) for each in warnings)
    return Lock(lock.path, lock.platform, lock.python.tag, lock.use_gpu, tuple(found), causes)
