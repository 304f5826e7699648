"""One lock to be made or checked: its request and host, and the lock that is there."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.pylock import Pylock

from cudalock.errors import BadInput, CudalockError, NoAnswer
from cudalock.facts.wrappers import toolchains_of
from cudalock.files import MAX_TOML_BYTES, cache_dir, check_writable, read_start
from cudalock.host.platforms import Interpreter
from cudalock.lock.earlier import earlier_pins, observed_in, read_earlier
from cudalock.lock.inputs import is_unchanged
from cudalock.lock.lockfile import Lock, check_lock_name
from cudalock.lock.other_tools import OtherLock
from cudalock.lock.package_indexes import index_pins_in
from cudalock.lock_format import UnknownFormat
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import key_name
from cudalock.model.host import Host
from cudalock.model.listing import some
from cudalock.model.request import Observation, Request
from cudalock.model.settings import words
from cudalock.net.pip_config import pip_layer, pip_options
from cudalock.net.settings import IndexSettings
from cudalock.project.code.files import empty_submodules, find_files, submodule_hints
from cudalock.project.collected import EDITABLE, PYTHON_VERSION, Collected, Listed, Writer
from cudalock.project.finding import usual_files
from cudalock.project.formats.frozen import rewritable
from cudalock.project.manifests import prefixes_of
from cudalock.project.package_sources import name_of, sources_of
from cudalock.project.reading import PYPROJECT
from cudalock.project.requirement_text import parse_requirement, public_requirement
from cudalock.project.workspace import workspace_root
from cudalock.sources.index.index_pinning import marks
from cudalock.urls import local_path
from cudalock.workflow.findings import Subject, judging
from cudalock.workflow.inputs.indexes import index_settings
from cudalock.workflow.inputs.merge import Amendments, Inputs, Purpose, inputs_for
from cudalock.workflow.inputs.request import checked, configured, parse_request, with_files
from cudalock.workflow.inputs.saved_flags import to_save
from cudalock.workflow.inputs.target import allows, on_python, with_host, with_python
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import EVERYTHING, Origin, Settings

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from cudalock.install.base import BaseEnvironment
    from cudalock.solve.offers.rewrites import Rewrites
    from cudalock.sources.repository import Repository


class Overtaken(NoAnswer):
    """Another command has changed a lock since this one read it."""


@dataclass(frozen=True)
class Job:
    inputs: Inputs
    request: Request
    host: Host
    indexes: IndexSettings
    listener: Listener
    may_date: bool
    """Whether the project's day is still to be found."""
    may_choose_python: bool
    """Whether nothing has named a Python yet."""
    old: Lock | Pylock | None = None
    """The lock that is to be replaced."""
    old_bytes: bytes = field(default=b"", repr=False)
    other: OtherLock | None = None
    """uv's or Poetry's lock, or a venv's packages, where the pins start from those."""
    unbuilt: frozenset[str] = frozenset()
    """The packages whose preferred version has wheels, and none for this host."""
    listed: Mapping[str, Listed] = field(default_factory=dict)
    """By their texts, the requirements that are from pip's and conda's files, and not typed."""
    rewrites: "Rewrites | None" = None
    """How `request` came from what was read, once the indexes have been asked."""

    @property
    def path(self) -> Path:
        return self.inputs.path

    @property
    def subject(self) -> Subject:
        has_own_python = bool(self.request.conda) and "python" not in self.host.given
        return Subject(self.host, self.inputs, has_own_python)

    @property
    def is_python_free(self) -> bool:
        """Whether the Python was cudalock's choice, and not the user's, a base's or conda's."""
        sources = self.inputs.settings.sources
        said = (key for origin in sources if origin is not Origin.FOUND for key in sources[origin])
        is_named = PYTHON_VERSION.is_file() or not {"python", "hosts"}.isdisjoint(said)
        return not (is_named or self.request.base or self.request.conda)

    @property
    def is_a_snapshot(self) -> bool:
        """Whether it is a quiet project's freeze or conda file, with much that it never uses."""
        is_frozen = any(each.writer is Writer.TOOL for each in self.listed.values())
        return bool(self.request.moment and (self.request.conda or is_frozen))

    @property
    def is_loader_missing(self) -> bool:
        return isinstance(self.old, Lock) and bool(self.old.loader and not self.old.loader_data())

    @property
    def is_unchanged(self) -> bool:
        """Whether the lock that is there was made from these very inputs."""
        return isinstance(self.old, Lock) and is_unchanged(self.old, self.request, self.host)

    def earlier(self, upgrade: Sequence[str] = ()) -> Earlier:
        """Returns the pins to keep, less those to upgrade."""
        kept = self._kept(upgrade)
        if self.rewrites:
            lines = self.old.request.get("requirements", ()) if isinstance(self.old, Lock) else ()
            kept = self.rewrites.preferring(kept, frozenset(lines))
        # A version that the project's files name anew outranks the lock's.
        known = self.old.request.get("preferred", {}) if isinstance(self.old, Lock) else {}
        new = {name: v for name, v in self.request.preferred if known.get(name) != str(v)}
        new = {name: v for name, v in new.items() if name not in (*kept.upgraded, *self.unbuilt)}
        if not new or kept.is_dropped:
            return kept
        versions = {**kept.versions, **new} if self.old else {**new, **kept.versions}
        return replace(kept, versions=versions, any_variant=True)

    def _kept(self, upgrade: Sequence[str]) -> Earlier:
        if self.other:
            return self.other.earlier(upgrade)
        if not self.old or EVERYTHING in upgrade or self.inputs.starts_over:
            return Earlier(is_dropped=EVERYTHING in upgrade)
        cuda = self.request.cuda and str(self.request.cuda)
        is_alike = isinstance(self.old, Lock) and self.old.request.get("cuda") == cuda
        return replace(earlier_pins(self.old, upgrade), any_variant=not is_alike)

    def other_lock(self) -> OtherLock | None:
        """Looks for uv's or Poetry's lock, and returns its pins for this host."""
        folders = [Path(each).parent for each in self.inputs.settings.files]
        roots = filter(None, map(workspace_root, folders))
        return OtherLock.find([*folders, *roots], Interpreter(self.host))

    def check_not_overtaken(self) -> None:
        """Raises `Overtaken`, since writing the lock now would undo the other command's work."""
        if _contents(self.path) != self.old_bytes:
            raise Overtaken(f"{self.path} was changed meanwhile, so nothing was written")

    def open_repository(self, report: Callable[[str], None]) -> "Repository":
        from cudalock.sources.repository import Repository

        if not self.request.base:
            return Repository(self.indexes, cache_dir(), report)
        from cudalock.install.base_repository import OnBase

        base = _base(self.request.base.interpreter)
        return OnBase(self.indexes, cache_dir(), report, base, self.host)

    @contextmanager
    def solving(self) -> Iterator["Repository"]:
        """Yields the indexes, where each package stays with the one that the old lock had."""
        target = f" for {self.inputs.target}" if self.inputs.target else ""
        with (
            self.listener.progress(f"resolving{target}") as report,
            self.open_repository(report) as repository,
        ):
            repository.indexes.homes = index_pins_in(self.old, self.path)
            yield repository

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Makes an error say which target it is about, and gives a refusal its subject."""
        try:
            with judging(self.subject), _blaming_submodules():
                yield
        except CudalockError as error:
            error.args = (self._named(error),)
            raise

    def announce(self, error: CudalockError) -> None:
        if not self.inputs.settings.apply_fix:
            self.listener.announce(self._named(error))

    def _named(self, error: CudalockError) -> str:
        return f"target {self.inputs.target}: {error}" if self.inputs.target else str(error)


def lock_jobs(
    given: Settings, purpose: Purpose, listener: Listener, amendments: Amendments | None = None
) -> list[Job]:
    """Returns a job for each lock of the project. Raises `BadInput`."""
    given.check_time_limit()
    targets = inputs_for(given, purpose, amendments)
    for inputs in targets:
        check_writable(inputs.path)
        check_lock_name(inputs.path)
    with _blaming_submodules(), _offering_imports(targets[0]):
        return [lock_job(inputs, listener) for inputs in targets]


@contextmanager
def _offering_imports(inputs: Inputs) -> Iterator[None]:
    """Names `--infer` where that gets past a fault in the files of a project that has no lock."""
    try:
        yield
    except BadInput as error:
        if inputs.is_project and not inputs.lock and find_files(Path()).paths:
            with suppress(BadInput):
                every = inputs_for(replace(inputs.given, infer=True), inputs.purpose)
                lock_job(every[0], Listener())
                error.hints += ("or pass over that line, and go by the code's imports: --infer",)
        raise


@contextmanager
def _blaming_submodules() -> Iterator[None]:
    """Says what to do where an error names a place that a clone has left empty."""
    try:
        yield
    except BadInput as error:
        if any(path in str(error).replace("\\", "/") for path in empty_submodules(Path())):
            error.hints = tuple(dict.fromkeys([*error.hints, *submodule_hints(Path())]))
        raise


def lock_job(inputs: Inputs, listener: Listener) -> Job:
    """Returns the job, with whatever pins there are to start from. Raises `BadInput`."""
    old, old_bytes = _replaced(inputs, listener), _contents(inputs.path)
    if inputs.purpose is Purpose.SYNC and not old:
        job = _adopting(inputs, listener)
    else:
        job = read_job(inputs, listener)
    others = (each.url for each in job.indexes.indexes if each.url != job.indexes.index_url)
    marked = marks(url for url in others if not local_path(url))
    observed = () if inputs.starts_over else observed_in(inputs.lock, job.request, job.host)
    request = replace(
        job.request,
        for_lock=replace(job.request.for_lock, other_indexes=marked),
        observed=tuple(seen for seen in observed if not _is_retried(seen, inputs.settings)),
    )
    job = replace(job, request=request, old=old, old_bytes=old_bytes)
    is_first = not (old or EVERYTHING in inputs.settings.upgrade)
    return replace(job, other=(job.other_lock() or job.other) if is_first else None)


def _is_retried(seen: Observation, settings: Settings) -> bool:
    """An upgrade with a test can judge those releases anew, as after the code has been mended."""
    names = {*map(key_name, settings.upgrade)}
    return bool(settings.test and seen.versions and names & {EVERYTHING, seen.package})


def read_job(inputs: Inputs, listener: Listener) -> Job:
    """Reads the files and detects the host. Raises `BadInput`."""
    names = (each.name for each in parse_request(inputs.settings).requirements)
    inputs, host = with_host(inputs, toolchains_of([*names, *prefixes_of(inputs.settings.files)]))
    _note_what_is_kept(inputs, listener)
    typed = inputs.settings.requirements
    inputs, collected, of_tools = with_files(inputs, host.platform, listener)
    settings, lock = inputs.settings, inputs.lock
    request = parse_request(settings)
    has_code = inputs.is_inferred and bool(find_files(Path()).paths)
    if not (
        request.requirements or collected.project or has_code or inputs.purpose is Purpose.REMOVE
    ):
        where = f" in {', '.join(settings.files)}" if settings.files else ""
        hint = "name some, or a file with -r, or run this in a project's folder"
        raise BadInput(f"there are no requirements{where}", hints=[hint])

    is_upgraded = EVERYTHING in settings.upgrade
    if lock and lock.day and not (settings.as_of or (is_upgraded and lock.day.date)):
        inputs = inputs.with_found(as_of=str(lock.day))
    may_date = bool(settings.files or inputs.is_inferred) and not (
        settings.as_of or lock or is_upgraded
    )
    base = _base(settings.base) if settings.base else None
    is_kept = ("python" in host.given or lock) and not inputs.starts_over
    is_named = settings.python or is_kept or PYTHON_VERSION.is_file()
    may_choose_python = not (is_named or base or request.conda)
    inputs, host = with_python(inputs, host, request, base)
    if inputs.target and host.origin("glibc") == "detected":
        listener.note(f"the target {inputs.target} has no distro, so this machine's is used")

    settings = inputs.settings
    layers, placed, more = sources_of(
        settings.files,
        settings.requirements,
        [*settings.constraints, *settings.overrides],
        collected,
        lambda marker: Interpreter(host).evaluate(marker, ""),
    )
    for text in dict.fromkeys(note for layer in layers for note in layer.notes):
        listener.note(text)
    settings = replace(settings, requirements=(*settings.requirements, *more))
    every = [*layers, pip_layer(pip_options())]
    inputs = replace(inputs, settings=settings, has_cutoff_setting=any(x.cutoff for x in every))
    request = configured(settings, every, [*placed, *checked(of_tools)])
    hashes = tuple((parse_requirement(text), each) for text, each in collected.hashes.items())
    variables = tuple(collected.variables.items())
    request = replace(
        request,
        files=replace(request.files, hashes=hashes),
        for_lock=replace(
            request.for_lock,
            variables=variables,
            taken=_taken(inputs, collected),
            flags=inputs.saved_flags,
        ),
        is_inferred=inputs.is_inferred,
        preferred=tuple((name, each.value) for name, each in collected.preferred.items()),
        python=(named.value, named.where) if (named := collected.python) else None,
        corrections=tuple(dict.fromkeys(collected.corrections)),
        project=collected.project,
        base=base.record() if base else None,
        folder=Path() if inputs.is_project else None,
    )
    indexes = index_settings(settings, layers)
    listed = {text: each for text, each in rewritable(collected).items() if text not in typed}
    return Job(inputs, request, host, indexes, listener, may_date, may_choose_python, listed=listed)


def _taken(inputs: Inputs, collected: Collected) -> tuple[tuple[str, str], ...]:
    """Returns each file that a search found, with each package that it asks for."""
    found = inputs.settings.said_by(Origin.FOUND).get("files", ())
    files = set(found) - set(usual_files(Path())) if found else set()
    places = ((line.where.partition(":")[0], line.text) for line in collected.requirements)
    return tuple(
        (file, name_of(parse_requirement(text)))
        for file, text in places
        if file in files or inputs.is_inferred
    )


def _note_what_is_kept(inputs: Inputs, listener: Listener) -> None:
    settings = inputs.settings
    parts = ["its hosts"] * (str(inputs.path) in settings.hosts and inputs.keeps_hosts)
    parts += filter(None, [shlex.join(words(settings.said_by(Origin.LOCK)))])
    if parts and inputs.purpose is not Purpose.CHECK:
        listener.note(f"as in {inputs.path}: {', '.join(parts)} (--fresh forgets that)")
    if inputs.added:
        added = some(list(map(public_requirement, inputs.added)))
        own_files = [PYPROJECT, *(each for each in settings.files if each not in inputs.added)]
        text = f"{inputs.path} is the project's, so its requirements stay; to keep {added}"
        listener.note(f"{text} in it, add that to {own_files[-1]}")


def _base(interpreter: str) -> "BaseEnvironment":
    from cudalock.install.base import find_base

    return find_base(interpreter)


def _contents(path: Path) -> bytes:
    return read_start(path, MAX_TOML_BYTES) if path.is_file() else b""


def _replaced(inputs: Inputs, listener: Listener) -> Lock | Pylock | None:
    """Raises `BadInput` unless the file is a lock. A damaged one has lost its hosts and indexes."""
    path = inputs.path
    if inputs.lock or not path.is_file() or not path.stat().st_size:
        return inputs.lock
    try:
        return read_earlier(path)
    except UnknownFormat:
        raise
    except BadInput as error:
        marks_of_a_lock = rb"lock-version|\[\[packages\]\]|cudalock resolve"
        if not re.search(marks_of_a_lock, read_start(path, 1 << 20)):
            raise BadInput(f"{path} is not a lock, so it was left as it is") from error
        if inputs.purpose is Purpose.CHECK or not inputs.settings.fresh:
            hint = "mend it, or start over with --fresh and the flags that it was made with"
            raise BadInput(str(error), hints=[hint]) from error
        listener.warn(f"{error}; its pins were not kept")
        return None


def _adopting(inputs: Inputs, listener: Listener) -> Job:
    """Returns the job, with the Python and the packages of any venv that another tool made."""
    from cudalock.install.prefix.layout import INSTALLERS, distributions, read_receipt, venv_python

    prefix = inputs.settings.environment
    python = venv_python(prefix)
    if not (python and not read_receipt(prefix) and (installed := distributions(prefix))):
        return read_job(inputs, listener)
    job = read_job(_keeping_sources(inputs, installed), listener)
    if job.may_choose_python and allows(job.inputs, job.host, python):
        inputs, host = on_python(job.inputs, job.host, python)
        is_empty = installed.keys() <= INSTALLERS
        job = replace(job, inputs=inputs, host=host, may_choose_python=is_empty)
    versions = {name: each.version or "" for name, each in installed.items()}
    return replace(job, other=OtherLock.of_installed(prefix, versions))


def _keeping_sources(inputs: Inputs, installed: "Mapping[str, Distribution]") -> Inputs:
    """Constrains each package that came from a folder, a repository or a labelled wheel to it.

    On an index its name may be a stranger's, or the release that the user has forked.
    """
    from cudalock.install.prefix.origins import origin_of

    texts = []
    for name, distribution in installed.items():
        if origin := origin_of(distribution):
            path = local_path(origin.url)
            is_there = path and path.exists() and path.resolve() != Path.cwd().resolve()
            is_own_build = origin.is_folder or "+" in (distribution.version or "")
            if (is_there and is_own_build) or origin.url.startswith("git+"):
                texts.append(f"{EDITABLE * origin.is_editable}{name} @ {origin.url}")
    if not texts:
        return inputs
    saved = to_save({"constraints": tuple(texts)}, inputs.path.parent)["constraints"]
    inputs = inputs.with_saved(constraints=[*inputs.saved_flags.get("constraints", ()), *saved])
    return inputs.with_found(constraints=(*inputs.settings.constraints, *texts))
