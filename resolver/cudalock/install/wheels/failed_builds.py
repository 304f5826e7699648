"""The causes of a failed build, and its fixes: a wheel if there is one, or else what it lacks."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.pylock import Package
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from cudalock.errors import BuildFailed, CannotBuild, CudalockError
from cudalock.files import cache_dir
from cudalock.host.platforms import PYTHONS, Interpreter
from cudalock.host.target import describe_host
from cudalock.lock.lockfile import Lock
from cudalock.logs.outages import shows_outage
from cudalock.logs.recognise import recognise
from cudalock.model.advice import PythonWithWheel, ReadBuildLog, ReleaseWithWheel
from cudalock.model.causes import OBSERVED, Cause, Code, Fix
from cudalock.model.host import Host, Python
from cudalock.model.problems.host import DidNotBuild
from cudalock.model.request import Request
from cudalock.net.settings import IndexSettings
from cudalock.solve.offers.releases import FilePolicy, group_releases
from cudalock.sources.repository import Repository
from cudalock.urls import public

_OF_TOOLS = (Code.MISSING_TOOLCHAIN, Code.TOOLCHAIN_TOO_OLD, Code.CUDA_MISMATCH)
_OUTPUT_TAIL = 1 << 20
_ERROR = re.compile(r"\berror(\[\w+\])?:|^\w*(Error|Exception):")
_LINES_SHOWN = 4


def of_package(
    failure: BuildFailed,
    package: Package,
    lock: Lock,
    settings: IndexSettings,
    lacking: Sequence[Cause] = (),
) -> BuildFailed:
    """Returns the failure of a locked package with its causes and fixes.

    `lacking` has the tools that this machine is known to lack, which count if the output asks.
    """
    host = replace(describe_host(), python=lock.python)
    version = package.version if package.sdist else None
    with Repository(settings, cache_dir()) as repository:
        found = _explained(failure, package.name, version, host, repository)
    if not any(cause.code in (*_OF_TOOLS, Code.MISSING_LIBRARY) for cause in found.causes):
        return found
    is_known = lacking and any(cause.code in _OF_TOOLS for cause in found.causes)
    causes = lacking if is_known else found.causes
    return CannotBuild(str(found), causes, fixes=found.fixes, hints=found.hints)


def of_sdist(failure: BuildFailed, host: Host, repository: Repository) -> BuildFailed:
    """Returns a failure to learn a source's dependencies with its causes and fixes."""
    name, version = failure.file, None
    with suppress(InvalidSdistFilename):
        name, version = parse_sdist_filename(failure.file)
    return _explained(failure, name, version, host, repository) if failure.output else failure


def with_wheels(
    name: str,
    version: Version,
    host: Host,
    repository: Repository,
    pythons: Sequence[Python] = PYTHONS,
) -> Iterator[Fix]:
    """Yields the nearest Python that has a wheel of a release, and the nearest release with one.

    Raises `NoAnswer`.
    """

    def built(python: Python) -> list[Version]:
        target = replace(host, python=python)
        policy = FilePolicy(target, Interpreter(target), Request(()))
        releases = group_releases(name, repository.files(name) or (), policy)
        later = (each for each in releases if each.version >= version)
        return [each.version for each in later if each.is_wheel and not each.verdict.causes]

    if version in (own := built(host.python)):  # A wheel was not wanted.
        return
    others = sorted(pythons, key=host.python.distance)
    if python := next((each for each in others if version in built(each)), None):
        told = PythonWithWheel(python.series, f"{name} {version}")
        yield Fix(told, settings=(("python", python.series),), is_solved=False)
    if nearest := min((each for each in own if not each.is_prerelease), default=None):
        yield Fix(ReleaseWithWheel(f"{name}=={nearest}", host.python.series))


def _explained(
    failure: BuildFailed, name: str, version: Version | None, host: Host, repository: Repository
) -> BuildFailed:
    output, headline = failure.output[-_OUTPUT_TAIL:], str(failure).partition(":\n")[0]
    if shows_outage(output):
        return BuildFailed(f"{headline}:\n{output.strip()[-2000:]}", hints=failure.hints)
    log = cache_dir() / "build-logs" / f"{hashlib.sha256(name.encode()).hexdigest()[:12]}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(public(failure.output), encoding="utf-8")
    known, wheels = recognise(output, host), []
    with suppress(CudalockError):
        wheels = list(with_wheels(name, version, host, repository)) if version else []
    problem = DidNotBuild(host.python.series if wheels else "")
    own = Cause(problem, name, str(version or ""), OBSERVED, found=_errors(output))
    hints = [*failure.hints, *[f"the whole output is in {log}"] * bool(known.causes)]
    found = BuildFailed(headline, hints=hints)
    found.causes = (*known.causes, own)
    found.fixes = (*wheels, *(known.fixes or [Fix(ReadBuildLog(log))]))
    return found


def _errors(output: str) -> str:
    """A compiler's first complaints say more than the traceback that ends the output."""
    lines = [line.strip()[:300] for line in output.splitlines() if line.strip()]
    # uv frames the build's own output with a summary and hints.
    starts = (n + 1 for n, line in enumerate(lines) if line in ("[stdout]", "[stderr]"))
    lines = lines[next(starts, 0) :]
    lines = lines[: next((n for n, line in enumerate(lines) if line.startswith("hint:")), None)]
    errors = list(dict.fromkeys(filter(_ERROR.search, lines)))
    return "\n".join(errors[:_LINES_SHOWN] or lines[-_LINES_SHOWN:])
