"""cudalock from Python. Nothing is printed, and every value is frozen. docs/api.md has examples."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from cudalock.errors import BadInput, CudalockError, Incompatible, NoAnswer
from cudalock.garbage import collected_seldom
from cudalock.lock import lockfile
from cudalock.model import causes as model
from cudalock.model.ecosystems import CONDA, LIBTORCH
from cudalock.model.settings import OF_THE_MACHINE
from cudalock.report.problems import wording
from cudalock.report.verdict import printable, public_edit, safe
from cudalock.workflow.findings import Findings, Subject
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import DEFAULT_PREFIX, EVERYTHING, Settings

if TYPE_CHECKING:
    from cudalock.solve.pins import Resolution
    from cudalock.validate.validation import Validation

__all__ = [
    "BadInput",
    "Cause",
    "CudalockError",
    "Edit",
    "Environment",
    "Explanation",
    "Fix",
    "Lock",
    "NoAnswer",
    "Options",
    "Package",
    "Refused",
    "Report",
    "Stage",
    "doctor",
    "explain",
    "install",
    "read_lock",
    "resolve",
    "sync",
    "validate",
]

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keys of `[tool.cudalock]`, with underscores, and a few more of the flags."""

    files: Sequence[StrPath]
    extras: Sequence[str]
    groups: Sequence[str]
    constraints: Sequence[str]
    overrides: Sequence[str]
    additions: Sequence[str]
    infer: bool
    target: str
    hosts: Sequence[StrPath]
    driver: str
    gpus: Sequence[str]
    distro: str
    glibc: str
    python: str
    platform: str
    toolchains: Sequence[str]
    base: StrPath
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
    time_limit: float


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


@dataclass(frozen=True)
class Stage:
    name: str
    """`link`, `import`, `driver`, `kernel` or `test`."""
    status: str
    """`passed`, `failed` or `skipped`."""
    checks: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    """What validating or examining has shown."""

    compatible: bool | None
    """None if there is no verdict, as when everything loads and there was no GPU to run on."""
    causes: tuple[Cause, ...]
    warnings: tuple[Cause, ...]
    fixes: tuple[Fix, ...]
    stages: tuple[Stage, ...] = ()
    """Where they ran twice, these are from the run under the caller's variables."""
    not_exercised: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    prefix: Path
    lock: Lock
    changed: bool
    """Whether it was made or replaced."""
    report: Report
    repairs: tuple[str, ...] = ()
    """A sentence for each package that `sync` moved or added after a failed validation."""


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
    from cudalock.workflow import resolve as workflow
    from cudalock.workflow.inputs.merge import Purpose, inputs_for

    settings = _settings("resolve", options, requirements, lock=lock, upgrade=upgrade)
    with _failing_cleanly():
        if others := inputs_for(settings, Purpose.RESOLVE)[1:]:
            raise BadInput(f"there are several targets, such as {others[0].target}; name one")
        (found,) = workflow.resolve(settings, Listener(), write=write)
    return replace(
        _lock(found.lock), warnings=_causes(found.resolution.warnings, found.job.subject)
    )


def explain(*requirements: str, **options: Unpack[Options]) -> Explanation:
    """As `cudalock explain`. A refusal is an answer. Raises `BadInput` or `NoAnswer`."""
    from cudalock.workflow import explain as workflow

    try:
        with _failing_cleanly():
            found = workflow.explain(_settings("explain", options, requirements), Listener())
    except Refused as refusal:
        return refusal.explanation
    return Explanation(True, tuple(_chosen(found.resolution)), *_findings(found.findings))


def sync(
    *requirements: str,
    lock: StrPath | None = None,
    prefix: StrPath = DEFAULT_PREFIX,
    locked: bool = False,
    upgrade: bool | Sequence[str] = False,
    ignore_host: bool = False,
    test: str | None = None,
    **options: Unpack[Options],
) -> Environment:
    """As `cudalock sync`, in the current folder.

    Raises `Refused`, also for a failed validation, `BadInput` or `NoAnswer`.
    """
    from cudalock.report.installing import repairs_of
    from cudalock.workflow import sync as workflow

    settings = _settings("sync", options, requirements, lock=lock, prefix=prefix, upgrade=upgrade)
    with _failing_cleanly():
        settings = replace(settings, locked=locked, ignore_host=ignore_host, test=test)
        found = workflow.sync(settings, Listener())
        if found.failure:
            raise found.failure
    report = _report(found.outcome.is_compatible, found.findings, found.validation)
    if stage := found.test_stage:
        report = replace(report, stages=(*report.stages, Stage(stage.name, stage.status, ())))
    repairs = tuple(safe(text) for _, text in repairs_of(found))
    return Environment(found.prefix, _lock(found.lock), found.is_changed, report, repairs)


def install(
    lock: StrPath | None = None,
    *,
    prefix: StrPath = DEFAULT_PREFIX,
    ignore_host: bool = False,
    **options: Unpack[Options],
) -> Environment:
    """As `cudalock install`. Raises `Refused`, `BadInput` or `NoAnswer`."""
    from cudalock.workflow import install as workflow

    settings = _settings("install", options, lock=lock, prefix=prefix)
    with _failing_cleanly():
        found = workflow.install(replace(settings, ignore_host=ignore_host), Listener())
    report = _report(None if ignore_host else True, found.findings)
    return Environment(found.prefix, _lock(found.lock), found.is_changed, report)


def validate(
    lock: StrPath | None = None, *, prefix: StrPath | None = None, **options: Unpack[Options]
) -> Report:
    """As `cudalock validate`. A failure is an answer. Raises `BadInput` or `NoAnswer`."""
    from cudalock.workflow import validate as workflow

    if lock and prefix:
        raise BadInput("validate takes a lock or a prefix, and not both")
    settings = _settings("validate", options, lock=lock, prefix=prefix)
    try:
        with _failing_cleanly():
            found = workflow.validate(settings, Listener())
    except Refused as refusal:
        why = refusal.explanation
        return Report(False, why.causes, why.warnings, why.fixes)
    return _report(found.validation.outcome.is_compatible, found.findings, found.validation)


def doctor(
    prefix: StrPath | None = None, *, log: str | None = None, **options: Unpack[Options]
) -> Report:
    """As `cudalock doctor`, where `log` is the error's text. Raises `BadInput` or `NoAnswer`."""
    from cudalock.files import check_size
    from cudalock.workflow import doctor as workflow
    from cudalock.workflow.error_log import diagnose_log

    settings = _settings("doctor", options, prefix=prefix)
    with _failing_cleanly():
        if log is not None:
            check_size(len(log))
            findings = diagnose_log(log, settings, Listener()).findings
            return _report(False if findings.causes else None, findings)
        found = workflow.doctor(settings, Listener())
    if isinstance(found, workflow.NugetDiagnosis):
        return _report(not found.findings.causes, found.findings)
    return _report(found.validation.outcome.is_compatible, found.findings, found.validation)


def read_lock(path: StrPath = "pylock.toml") -> Lock:
    """Raises `BadInput`."""
    return _lock(lockfile.read_lock(Path(path)))


@contextmanager
def _failing_cleanly() -> Iterator[None]:
    """An error has no secret in it, and the disk's is one of ours."""
    try:
        with collected_seldom():
            yield
    except Incompatible as error:
        refused = Refused(
            printable(str(error)), Explanation(False, (), *_findings(Findings.of(error)))
        )
        refused.hints = tuple(map(printable, error.hints))
        raise refused from None
    except CudalockError as error:
        error.args = (printable(str(error)),)
        error.hints = tuple(map(printable, error.hints))
        raise error from None
    except OSError as error:
        raise NoAnswer(str(error)) from error


def _settings(
    function: str,
    options: Mapping[str, Any],
    requirements: Sequence[str] = (),
    *,
    lock: StrPath | None = None,
    prefix: StrPath | None = None,
    upgrade: bool | Sequence[str] = False,
) -> Settings:
    values: dict[str, Any] = {
        "requirements": requirements,
        "lock": None if lock is None else Path(lock),
        "prefix": None if prefix is None else Path(prefix),
        "upgrade": (EVERYTHING,) * upgrade if isinstance(upgrade, bool) else _listed(upgrade),
    }
    for key, value in options.items():
        if key not in Options.__annotations__:
            raise TypeError(f"{function}() got an unexpected keyword argument {key!r}")
        usual = getattr(Settings, name := "targets" if key == "target" else key)
        if value is None:
            continue
        if isinstance(usual, tuple) or name in OF_THE_MACHINE:
            values[name] = _listed(value)
        else:
            values[name] = str(value) if usual is None else type(usual)(value)
    return Settings.given(values)


def _listed(value: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    """A string is one item, and not its letters."""
    items = [value] if isinstance(value, str | os.PathLike) else value
    return tuple(os.fspath(each) for each in items)


def _causes(causes: Sequence[model.Cause], subject: Subject) -> tuple[Cause, ...]:
    usual = subject.host.name if subject.host else ""
    return tuple(
        Cause(*map(safe, (each.code, each.package, each.host or usual, *wording(each))))
        for each in map(subject.placed, causes)
    )


def _findings(found: Findings) -> tuple[tuple[Cause, ...], tuple[Cause, ...], tuple[Fix, ...]]:
    """Returns the causes, the warnings and the fixes."""
    fixes = []
    for fix in found.remedies:
        edits = map(public_edit, fix.edits or ())
        own = tuple(Edit(Path(e.file), e.line, tuple(e.old), tuple(e.new)) for e in edits)
        fixes.append(Fix(safe(fix.message), fix.args, own))
    return _causes(found.causes, found.subject), _causes(found.warnings, found.subject), (*fixes,)


def _report(
    compatible: bool | None, findings: Findings, validation: "Validation | None" = None
) -> Report:
    if not validation:
        return Report(compatible, *_findings(findings))
    stages = tuple(
        Stage(each.name, each.status, tuple(check.name for check in each.checks))
        for each in validation.runs[-1].stages
    )
    return Report(compatible, *_findings(findings), stages, validation.not_exercised)


def _chosen(resolution: "Resolution") -> Iterator[Package]:
    for pin in resolution.pins:
        cuda = pin.needs.cuda if pin.needs else None
        yield Package(pin.name, str(pin.version), str(cuda) if cuda else None)
    for own in resolution.conda_pins:
        yield Package(CONDA + own.package.name, own.version, str(own.cuda) if own.cuda else None)
    yield from (Package(each.name, each.version) for each in resolution.foreign.wrappers)
    if libtorch := resolution.foreign.libtorch:
        yield Package(LIBTORCH, str(libtorch.version))


def _lock(lock: lockfile.Lock) -> Lock:
    cudas = {each.package: str(each.needs.cuda) for each in lock.needs if each.needs.cuda}

    def package(name: str, version: object, url: str | None = None, sha256: str = "") -> Package:
        return Package(
            name, str(version) if version else None, cudas.get(name), url, sha256 or None
        )

    found = []
    for each in lock.pylock.packages:
        if file := lockfile.package_file(each):
            found.append(package(each.name, each.version, lock.url_of(file), file.sha256))
        elif each.vcs:
            found.append(package(each.name, None, str(lockfile.git_url(each.vcs))))
        elif each.directory:
            found.append(package(each.name, None, lock.place(each.directory.path).as_uri()))
    found += (package(CONDA + p.name, p.version, p.file.url, p.file.digest) for p in lock.conda)
    found += (package(each.name, each.version) for each in lock.wrappers)
    found += [package(LIBTORCH, lock.libtorch.version)] if lock.libtorch else []
    return Lock(lock.path, lock.platform, lock.python.tag, lock.use_gpu, tuple(found))
