"""A lock as the starting point of the next, and what changed from one to the other."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.pylock import Package, Pylock
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.lock.inputs import is_for
from cudalock.lock.lockfile import Lock, package_file, read_lock, standard_part
from cudalock.lock_format import check_format
from cudalock.model.conda import as_pep440
from cudalock.model.earlier import Earlier
from cudalock.model.ecosystems import CONDA, LIBTORCH
from cudalock.model.host import Host
from cudalock.model.request import Observation, Request


@dataclass(frozen=True)
class Change:
    package: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        if self.old and self.new:
            return f"{self.package} {self.old} -> {self.new}"
        return f"+ {self.package} {self.new}" if self.new else f"- {self.package} {self.old}"


def read_earlier(path: Path) -> Lock | Pylock:
    """Another tool's lock will do too. Raises `BadInput`."""
    check_format(path, table := read_toml(path))
    is_ours = isinstance(table.get("tool"), dict) and "cudalock" in table["tool"]
    return read_lock(path) if is_ours else standard_part(path, table)


def earlier_pins(lock: Lock | Pylock, upgrade: Collection[str] = ()) -> Earlier:
    """Raises `BadInput` for a package to upgrade that it lacks."""
    known = _entries(lock)
    spellings: dict[str, list[str]] = {}
    for name in known:
        for spelling in {name, name.partition(":")[2] or name}:
            spellings.setdefault(canonicalize_name(spelling), []).append(name)
    if unknown := [name for name in upgrade if canonicalize_name(name) not in spellings]:
        hint = "--upgrade takes a package's name; to upgrade everything, put it last"
        raise BadInput(f"the lock has no {unknown[0]}", hints=[hint])
    loose = tuple(name for each in upgrade for name in spellings[canonicalize_name(each)])
    kept = {name: entry for name, entry in known.items() if name not in loose}
    packages = (lock.pylock if isinstance(lock, Lock) else lock).packages
    sources = (each.vcs for each in packages if each.name in kept)
    versions = ((name, as_pep440(version)) for name, (version, _) in kept.items())
    return Earlier(
        versions={name: v for name, v in versions if v and not name.startswith(CONDA)},
        files=frozenset(file for _, file in kept.values()),
        conda={n.removeprefix(CONDA): v for n, (v, _) in kept.items() if n.startswith(CONDA)},
        commits={(s.url or "", s.requested_revision or ""): s.commit_id for s in sources if s},
        upgraded=loose,
    )


def observed_in(lock: Lock | None, request: Request, host: Host) -> tuple[Observation, ...]:
    """What its validations have shown, if that was on this host and Python and is not allowed."""
    if not (lock and lock.observed and is_for(lock, host)):
        return ()
    if not request.conda and lock.python.tag != host.python.tag:
        return ()
    covers = request.allow.covers
    return tuple(s for s in lock.observed if not covers(s.cause.code, s.cause.package, s.package))


def for_another_target(lock: Lock) -> Earlier:
    return replace(earlier_pins(lock), any_variant=True, files=frozenset())


def changes(old: Lock | Pylock, new: Lock) -> list[Change]:
    """By name. Where only the file differs, that is what is shown."""
    before, after = _entries(old), _entries(new)
    found = []
    for name in sorted({*before, *after}):
        was, now = before.get(name), after.get(name)
        part = int(bool(was and now and was[0] == now[0]))
        if not (was and now) or was[0] != now[0] or (was[1] and was[1] != now[1]):
            found.append(Change(name, was and was[part], now and now[part]))
    return found


def locked_versions(lock: Lock) -> dict[str, str]:
    """A folder or a repository has none."""
    return {name: version for name, (version, _) in _entries(lock).items() if version[0].isdigit()}


def locked_files(lock: Lock) -> dict[str, str]:
    """Returns what tells one installed copy of each package from another, by its bare name."""
    return {name.removeprefix(CONDA): "/".join(entry) for name, entry in _entries(lock).items()}


def public_versions(lock: Lock) -> dict[str, str]:
    return {name: version.partition("+")[0] for name, (version, _) in _entries(lock).items()}


def _entries(lock: Lock | Pylock) -> dict[str, tuple[str, str]]:
    """Each package's version and file."""
    if isinstance(lock, Pylock):
        return {each.name: (_entry(each)[0], "") for each in lock.packages}
    found: dict[str, tuple[str, str]] = {each.name: _entry(each) for each in lock.pylock.packages}
    found |= {CONDA + each.name: (each.version, each.file.name) for each in lock.conda}
    found |= {each.name: (each.version, "") for each in lock.wrappers}
    if libtorch := lock.libtorch:
        found[LIBTORCH] = str(libtorch.version), libtorch.whence
    return found


def _entry(package: Package) -> tuple[str, str]:
    if package.vcs:
        return f"@{package.vcs.commit_id[:12]}", package.vcs.url or ""
    if package.directory:
        return f"at {package.directory.path}", "editable" * bool(package.directory.editable)
    file = package_file(package)
    return str(package.version), file.name if file else ""
