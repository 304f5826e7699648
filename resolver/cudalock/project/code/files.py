"""Finding a project's Python files and notebooks among its data, and telling what each is for."""

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cudalock.facts.frameworks import rows
from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.model.listing import counted, some
from cudalock.project.collected import OTHER_FILES, SETUP_SCRIPT
from cudalock.sources.git import ask_git

_MAX_FOLDERS = 20_000
_MAX_ENTRIES = 200_000
_MAX_ENTRIES_IN_A_FOLDER = 50_000
_OF_OTHERS = {"external", "third_party", "thirdparty", "3rdparty", "vendor", "vendored", "_vendor"}
_NOT_ITS_OWN = {"build", "dist", "node_modules", "site-packages", *_OF_OTHERS}
_MAX_DEPTH_OF_OTHERS = 3
_OTHER = re.compile(r"(?i)\.(txt|in|pip|ya?ml|md|rst|(ba)?sh)$|dockerfile|^(readme|install)$")
_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_KINDS = (
    "test(s|ing)?|docs?|documentation|examples?|samples?|tutorials?|demos?|bench(marks?)?"
    "|archived?|archives|old|legacy|deprecated|backups?|attic|scratch|unused|notebooks?"
)
_AUXILIARY = re.compile(
    rf"(^|/)(([^/]*[_-])?({_KINDS})([_-][^/]*)?/|test_[^/]*$|[^/]*_(test|old|backup)\.py$"
    r"|(conftest|noxfile|fabfile|dodo|versioneer|setup)\.py$)",
    re.IGNORECASE,
)
# A task runner's file, cog's predictor, an editor's cells, or a script with a PEP 723 header.
_FOR_ANOTHER_TOOL = re.compile(
    rb"(?m)^((import|from) (invoke|nox|fabric|doit|paver|SCons|cog)\b|# ?%%|# /// script)"
)
_BY_PYTHON = re.compile(rb"\bpython[\d.]*+ ++(?:-\w ++)?([\w./-]{1,200}+)")
_AS_A_LIST = re.compile(rb"""(?:python[\d.]*+['"]|sys\.executable),\s*+['"]([\w./-]{1,200}+)""")
_BY_A_LAUNCHER = re.compile(
    rb"\b(?:torchrun|torch\.distributed\.\w+|accelerate launch|deepspeed)"
    rb"(?: ++\S++){0,20}? ++([\w./-]{1,200}\.py)\b"
)
_DECLARING = ("pyproject.toml", "setup.py", "setup.cfg", "*require*.txt", "require*/*.txt")


@dataclass
class ProjectFiles:
    paths: list[str] = field(default_factory=list)
    """The Python files and notebooks, as paths from the project's folder."""
    others: list[str] = field(default_factory=list)
    """The files near the top that may hold requirements or instructions."""
    vendored: set[str] = field(default_factory=set)
    """The names of the modules in the folders of other people's code, which are not searched."""
    vendored_setups: list[str] = field(default_factory=list)
    """Where a project in those folders would have its `setup.py`."""
    unsearched: list[str] = field(default_factory=list)
    """A phrase for each part of the folder that a limit has left out."""


def find_files(root: Path) -> ProjectFiles:
    """Searches folders with few siblings first, so that a data set cannot hide the code."""
    found, pending = ProjectFiles(), [(1, False, "")]
    folders = seen = 0
    while pending and folders < _MAX_FOLDERS and seen < _MAX_ENTRIES:
        crowd, _, folder = heapq.heappop(pending)
        entries = _entries(root / folder)
        folders, seen = folders + 1, seen + len(entries)
        if folder and not _OF_AN_ENVIRONMENT.isdisjoint(entries):
            continue
        if len(entries) == _MAX_ENTRIES_IN_A_FOLDER:
            found.unsearched.append(f"{folder or './'} after {len(entries):,} entries")
        children = [n for n in entries if entries[n] and not n.startswith((".", "__pycache__"))]
        for name in children:
            if name in _NOT_ITS_OWN:
                inside = _entries(root / folder / name)
                found.vendored.update(each.partition(".")[0] for each in inside)
                projects = (each for each in inside if inside[each] and name in _OF_OTHERS)
                found.vendored_setups += sorted(f"{folder}{name}/{p}/setup.py" for p in projects)
            else:
                rank = crowd if "__init__.py" in entries else crowd * len(children)
                heapq.heappush(pending, (rank, not name.isalpha(), f"{folder}{name}/"))
        found.paths += (folder + name for name in entries if name.endswith((".py", ".ipynb")))
        if folder.count("/") < _MAX_DEPTH_OF_OTHERS:
            found.others += sorted(
                folder + n for n in entries if _OTHER.search(n) and not entries[n]
            )
    if pending:
        found.unsearched.append(f"{counted(len(pending), 'folder')}, such as {pending[0][2]}")
    found.paths.sort()
    return found


def _entries(folder: Path) -> dict[str, bool]:
    """Maps each name in a folder to whether it is a folder itself. A link is none."""
    with suppress(OSError), os.scandir(folder) as entries:
        first = islice(entries, _MAX_ENTRIES_IN_A_FOLDER)
        return {each.name: each.is_dir(follow_symlinks=False) for each in first}
    return {}


def ignored_by_git(root: Path, paths: list[str]) -> set[str]:
    """Returns those of the paths that git ignores, or none where there is no git."""
    ignored = ask_git(root, "check-ignore", "-z", "--stdin", stdin="\0".join(paths))
    return set(ignored.split("\0"))


def stamps(root: Path) -> list[tuple[str, int, int]]:
    """Returns each file's path, size and time, which is much quicker than reading it."""
    found = []
    for path in find_files(root).paths:
        with suppress(OSError):
            found.append((path, (stat := (root / path).stat()).st_size, stat.st_mtime_ns))
    return found


def is_document(path: str) -> bool:
    """Whether a file belongs to a project's documents, or to a hidden folder such as its CI's."""
    return bool(re.search(r"(^|/)(docs?|documentation|\.[^/]+)/|(^|[/_-])docs?[._-]", path))


def is_auxiliary(path: str) -> bool:
    """Whether a file is a test, a document, an example, an archive or a developer's tool."""
    return bool(_AUXILIARY.search(path))


def is_setup_script(path: Path) -> bool:
    """Some projects give the name `setup.py` to a module, or to an installer of their own."""
    text = _contents(path) if path.name == "setup.py" else b""
    return bool(re.search(rb"(?m)^\s*(from|import) (setuptools|distutils|skbuild)", text))


def is_for_another_tool(path: Path) -> bool:
    """Whether something other than the project's Python starts it, with packages of its own."""
    return bool(_FOR_ANOTHER_TOOL.search(_contents(path)))


def declared_words(root: Path, *, with_plain: bool = False) -> set[str]:
    """Returns the names in its files of requirements, among which are those of its extras.

    A framework is left out, since that is added wherever the project's programs import it. So is
    a plain list, which has no extras even where another file is locked in its place.
    """
    paths = {path for pattern in _DECLARING for path in root.glob(pattern)}
    plain = {root / name for name in OTHER_FILES if name != SETUP_SCRIPT}
    texts = map(_contents, paths | plain if with_plain else paths - plain)
    text = re.sub(rb"#.*", b"", b"\n".join(texts)).lower().replace(b"-", b"_")
    words = {word.decode() for word in re.findall(rb"\w+", text)}
    return words - {row["module"] for row in rows("imported")}


def started_by_readme(root: Path, paths: list[str], others: list[str]) -> set[str]:
    """Returns the paths and modules that its README runs with Python.

    That may be by way of a shell script among the `others`, or of a Python script.
    """
    text = b"\n".join(map(_contents, root.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*")))
    shells = _meant(re.findall(rb"(?:\b(?:ba)?sh ++|\./)([\w./-]{1,200}\.sh)\b", text), others)
    scripts = (re.sub(rb"#.*", b"", _contents(root / each)) for each in others if each in shells)
    text = re.sub(rb"\\\r?\n", b" ", b"\n".join([text, *scripts]))
    started = _meant([*_BY_PYTHON.findall(text), *_BY_A_LAUNCHER.findall(text)], paths)
    text = b"\n".join(re.sub(rb"#.*", b"", _contents(root / p)) for p in paths if p in started)
    return started | _meant(_AS_A_LIST.findall(text), paths)


def _meant(words: Iterable[bytes], paths: list[str]) -> set[str]:
    """Returns each word, or the only one of `paths` that it can mean.

    A command may follow a `cd`, or start its path with a placeholder for the clone's folder.
    """
    ends, found = defaultdict(list), set()
    for path in paths:
        for each in _ends(path):
            ends[each].append(path)
    for word in {each.decode().removeprefix("./") for each in words}:
        whole = (each for each in _ends(word) if each in ends[each])
        found.add(ends[word][0] if len(ends[word]) == 1 else next(whole, word))
    return found


def _ends(path: str) -> list[str]:
    return [path[start.end() :] for start in re.finditer("^|/", path)]


def unnamed(root: Path, found: ProjectFiles, paths: list[str]) -> set[str]:
    """Returns those of the Python files to which no other script, guide or setting refers."""
    left = {path: _as_named(Path(path)) for path in paths}
    for other in (*found.others, *found.paths):
        text = _contents(root / other) if left else b""
        for path, (stem, pattern) in list(left.items()):
            if path != other and stem in text and pattern.search(text):
                del left[path]
    return set(left)


def _as_named(path: Path) -> tuple[bytes, re.Pattern[bytes]]:
    """Returns its stem, and a pattern for that which no module of another package matches."""
    stem, folder = os.fsencode(path.stem), os.fsencode(path.parent.name or path.stem)
    pattern = rb"(?<!\w)(?<!\w\.)(%b\.)?%b\b" % (re.escape(folder), re.escape(stem))
    return stem, re.compile(pattern)


def empty_submodules(root: Path) -> list[str]:
    """Returns the folders that a clone without `--recursive` has left empty."""
    paths = re.findall(rb"(?m)^[ \t]*+path *+= *+(\S++)", _contents(root / ".gitmodules"))
    return [path for path in map(os.fsdecode, paths) if not _entries(root / path)]


def submodule_hints(root: Path) -> list[str]:
    empty = some(empty_submodules(root))
    return [f"run `git submodule update --init`, since nothing is in {empty}"] if empty else []


def _contents(path: Path) -> bytes:
    with suppress(OSError):
        return read_start(path, MAX_TOML_BYTES) if path.is_file() else b""
    return b""
