"""Linking a lock's conda packages, in a folder that will be renamed. It needs the conda extra."""

import asyncio
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from pathlib import Path, PurePosixPath

import rattler
from rattler.exceptions import InstallerError, IoError, LinkError, TransactionError

from cudalock.errors import NoAnswer
from cudalock.files import cache_dir, scratch_folder
from cudalock.install.conda.confinement import checked_listing, confined
from cudalock.install.prefix import conda_meta
from cudalock.install.prefix.installed import Installed
from cudalock.lock.lockfile import Lock
from cudalock.model.conda import SUBDIRS, CondaPackage
from cudalock.model.listing import some
from cudalock.net.downloads import Downloads
from cudalock.paths import alias, is_in_onedrive
from cudalock.sources.uv import python_in

# What uv starts a script with: a shebang, or where that cannot hold the path a line for sh.
_SCRIPT_HEAD = re.compile(rb"#!/bin/sh\n'''exec' .+\n' '''\n|#!.*\.cudalock-new-\d+/bin/python.*\n")
_MOVABLE_HEAD = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""
_LINK_SCRIPT = re.compile(r"(bin|Scripts)/\.[^/]+-(pre|post)-link\.(sh|bat)")
_COPYING = "allow-hard-links = false"  # For the reason that `sources/uv` gives.
_MAX_SCRIPT_BYTES = 1 << 16
_HEREDOC = re.compile(r"^[ \t]*cat\b[^\n]*?<<-? *['\"]?(\w+).*?^\s*\1$", re.DOTALL | re.MULTILINE)
_IDLE = re.compile(r"""\s*(#.*|set -\w+|@?(echo|printf)\b("[^"`(]*"|[^"`(;&|])*|[{}()]( *>.*)?)?""")
_LISTS_PLUGINS = r"\bdot\"? -c\b"
# The programs that conda-forge's scripts run, and what each would have made.
_COSTS = {
    r"\b(curl|wget|installBiocDataPackage)\b": "the files that it downloads are missing",
    r"gdk-pixbuf-(query-loaders|post-link)": "GTK programs cannot load some image formats",
    r"glib-compile-schemas": "GTK programs do not find their settings",
    _LISTS_PLUGINS: "`dot` finds no output formats",
    r"\bfc-cache\b": "the first program to use a font is slow",
    r"\b(nb|server)extension\b": "its Jupyter extension is not enabled",
}
_HOW = "cudalock run -- sh -c 'PREFIX=$CONDA_PREFIX bash $CONDA_PREFIX/{}'"


@contextmanager
def linked(
    lock: Lock,
    prefix: Path,
    final: Path,
    old: Path,
    downloads: Downloads,
    report: Callable[[str], None],
) -> Iterator[None]:
    """Links the packages, and lets wheels be added inside the block. Raises `NoAnswer`.

    `final` is written into the files, and the user's variables come from `old`.
    """
    report(f"installing the conda packages of {lock.path}")
    link_packages(lock.conda, lock.platform, prefix, final, downloads)
    with confined(prefix):
        _finish_records(lock, prefix)
        conda_meta.write_state(prefix, lock.variables, earlier=old)
        yield


def link_packages(
    packages: Sequence[CondaPackage], platform: str, prefix: Path, final: Path, downloads: Downloads
) -> None:
    """`final` is written into the files. Raises `NoAnswer`."""
    paths = downloads.each(downloads.path, [package.file for package in packages])
    # rattler goes by a file's name, and the cache keeps files under their hashes.
    with scratch_folder("conda-") as scratch:
        records, listings = [], []
        for package, path in zip(packages, paths, strict=True):
            alias(path, archive := scratch / package.file.name)
            records.append(_record(package, archive))
            listings.append(checked_listing(downloads.http, archive))
        # An environment's files are hard links into this, so an edit there changes it too.
        unpacked = rattler.PackageCache.new_layered(
            [cache_dir() / "conda"], validation_mode=rattler.ValidationMode.full()
        )
        link = partial(
            rattler.install,
            target_prefix=prefix.absolute(),
            package_cache=unpacked,
            platform=rattler.Subdir(SUBDIRS[platform]),
            execute_link_scripts=False,
            show_progress=False,
            config=rattler.Config.from_toml(_COPYING) if is_in_onedrive(final) else None,
            alternative_target_prefix=final.absolute(),
        )
        try:
            for batch in _batches(records, listings):
                asyncio.run(link(batch))
        except (InstallerError, IoError, LinkError, TransactionError) as error:
            raise NoAnswer(f"linking the conda packages failed: {error}") from error


def make_scripts_movable(prefix: Path, installed: Installed, wheels: Sequence[str]) -> None:
    """Makes the wheels' scripts find Python beside them, which uv does itself only in a venv."""
    for package, file in (
        (name, file) for name in wheels for file in installed.files.get(name, ())
    ):
        path = Path(installed.locate(package, file))
        if path.parent == prefix.absolute() / "Scripts" and path.suffix == ".exe":
            # uv's launcher takes a path from its own folder too. The length must stay the same.
            python = os.fsencode(python_in(prefix.absolute()))
            data = path.read_bytes().replace(
                python, b"..".ljust(len(python) - 10, b"\\") + b"python.exe"
            )
            path.unlink()
            path.write_bytes(data)
        elif path.parent == prefix.absolute() / "bin" and path.is_file():
            with path.open("rb") as script:
                head = _SCRIPT_HEAD.match(script.read(1 << 14))
            if head:
                # A new file, since this one may be a link into uv's cache.
                text, mode = _MOVABLE_HEAD + path.read_bytes()[head.end() :], path.stat().st_mode
                path.unlink()
                path.write_bytes(text)
                path.chmod(mode)


def doubts(prefix: Path, installed: Installed, wheels: Sequence[str]) -> Iterator[str]:
    """Yields the warnings that only the files on disk can give."""
    packages = conda_meta.linked_packages(prefix).values()
    yield from _skipped_scripts(prefix)
    owners = {str(prefix.absolute() / path): each.name for each in packages for path in each.files}
    for name in wheels:
        paths = (installed.locate(name, file) for file in installed.files.get(name, ()))
        if shared := next((p for p in paths if p in owners and p.endswith((".py", ".so"))), None):
            path = os.path.relpath(shared, prefix)
            yield f"the wheel of {name} replaced {path} of conda's {owners[shared]} [file-conflict]"


def _batches(
    records: list[rattler.RepoDataRecord], listings: Sequence[set[str]]
) -> list[list[rattler.RepoDataRecord]]:
    """Returns what to link in turn, so that a folder comes after a file that has its path.

    rattler links packages side by side, and which of the two stays, if either, is then chance.
    """
    files = set[str]().union(*listings)

    def can_go_first(record: rattler.RepoDataRecord, names: set[str]) -> bool:
        folders = map(PurePosixPath, set(map(posixpath.dirname, names)))
        paths = (str(each) for folder in folders for each in (folder, *folder.parents))
        return record.name.normalized == "python" or files.isdisjoint(paths)  # noarch needs it.

    first = list(compress(records, map(can_go_first, records, listings)))
    return [records] if len(first) == len(records) else [first, records]


def _record(package: CondaPackage, path: Path) -> rattler.RepoDataRecord:
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString.new_unchecked(package.build),
        package.build_number,
        package.subdir,
        noarch=package.noarch or None,  # type: ignore[arg-type]
        depends=list(package.depends),
        constrains=list(package.constrains),
        sha256=bytes.fromhex(package.file.digest),
        size=package.file.size,
        python_site_packages_path=package.site_packages or None,
    )
    return rattler.RepoDataRecord(record, package.file.name, path.as_uri(), package.channel)


def _finish_records(lock: Lock, prefix: Path) -> None:
    """Writes the records as conda would, so that it can list, activate and extend the prefix."""
    for package in lock.conda:
        path = conda_meta.record_path(prefix, package)
        record = json.loads(path.read_bytes()) | {"url": package.file.url}
        path.write_text(json.dumps(record, indent=2), encoding="utf-8")


def _skipped_scripts(prefix: Path) -> Iterator[str]:
    """Yields what is lost by not running the packages' link scripts.

    They are any package's own code, run unasked, and would write the staging folder's path.
    """
    notices, first = [], ""
    for package in conda_meta.linked_packages(prefix).values():
        for file in filter(_LINK_SCRIPT.fullmatch, package.files):
            if not (prefix / file).is_file():
                continue
            with (prefix / file).open(encoding="utf-8", errors="replace") as script:
                lines = _HEREDOC.sub("", script.read(_MAX_SCRIPT_BYTES)).splitlines()
            if not (work := "\n".join(line for line in lines if not _IDLE.fullmatch(line))):
                notices.append(package.name)
                continue
            if re.search(_LISTS_PLUGINS, work) and any(prefix.glob("lib/graphviz/config*")):
                continue  # Newer builds of graphviz come with that list.
            costs = [cost for pattern, cost in _COSTS.items() if re.search(pattern, work)]
            cost = " and ".join(costs) or "whatever it sets up is missing"
            yield f"the link script of {package.name}, {file}, was not run, so {cost}"
            first = first or file
    if first.endswith(".sh"):
        yield f"to run a link script, once you have read it: {_HOW.format(first)}"
    if notices:
        yield f"the link scripts of {some(notices)} were not run, and would only print a notice"
