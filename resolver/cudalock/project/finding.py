"""Finding the files in which a project says what it needs, in the order of their authority."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cudalock.errors import BadInput
from cudalock.files import MAX_TOML_BYTES, read_start
from cudalock.model.listing import some
from cudalock.project.code.files import ProjectFiles, find_files, is_auxiliary, is_setup_script
from cudalock.project.collected import OTHER_FILES, SETUP_SCRIPT
from cudalock.project.formats.pipfile import PIPFILE, PIPFILE_LOCK
from cudalock.project.formats.pyproject import Pyproject
from cudalock.project.formats.script_header import has_header
from cudalock.project.formats.setup_cfg import SETUP_CFG, declares_requirements
from cudalock.project.manifests import manifests_in
from cudalock.project.reading import PYPROJECT, is_instructions, is_yaml

_MAX_FILES = 20
_LIST = re.compile(
    r"(^|/)([^/]*(req(uire?ments?|s)|dependencies|deps|freeze)[^/]*|req|packages"
    r"|req(uirements|s)?/[^/]+)\.(txt|in|pip)$",
    re.IGNORECASE,
)
_FOR_DEVELOPERS = re.compile(
    r"(^|[/_.-])(dev|develop|tests?|testing|docs?|lint|style|ci|build|optional|extras?|constraints?"
    r"|readthedocs|rtd|binder|typing)([/_.-]|$)",
    re.IGNORECASE,
)
_MAIN_LISTS = ("requirements", "environment", "base", "common", "main", "runtime", "core", "prod")
_GUIDE = re.compile(
    r"(readme|install(ation)?|setup|get(ting)?[_-]?started|quick[_-]?start)(\.(md|rst|txt))?"
    r"|dockerfile.*|.*\.dockerfile|.*(install|setup|env|requirements|deps).*\.(ba)?sh",
    re.IGNORECASE,
)
_BESIDE = ("", "docs", "doc", "docker", "scripts", "install", "setup")


class Declaration(NamedTuple):
    paths: tuple[str, ...] = ()
    is_inferred: bool = False
    """Whether no file in its usual place has the requirements, so that the imports count too."""


def usual_files(folder: Path) -> tuple[str, ...]:
    """Returns the files of Python's tools that have the requirements, in their usual places.

    Many a pyproject.toml is only for packaging or for tools, and the dependencies lie beside it.
    """
    project = Pyproject(folder / PYPROJECT) if (folder / PYPROJECT).exists() else None
    own = [project.path] if project and project.has_requirements else []
    if project and project.has_dependencies:
        return tuple(map(str, own))
    others = [path for name in OTHER_FILES if (path := folder / name).exists()]
    if not others or others[0].name == SETUP_SCRIPT:
        others[:0] = [p for name in (PIPFILE, PIPFILE_LOCK) if (p := folder / name).is_file()]
    if not (own or others) and declares_requirements(folder / SETUP_CFG):
        others = [folder / SETUP_CFG]
    is_setup = others[1:] and not own and is_setup_script(others[-1])
    return tuple(map(str, [*own, *others[:1], *(others[-1:] if is_setup else ())]))


def project_files(folder: Path, *, may_search: bool = True, infer: bool = False) -> Declaration:
    """Returns the usual files, or else others, or else the instructions; and any wrapper's.

    Raises `BadInput` if several files could be meant. With `infer`, they all are.
    """
    usual = usual_files(folder)
    wrappers = tuple(map(str, manifests_in(folder))) if usual or may_search else ()
    is_bare = may_search and not wrappers and _only_packages(folder, usual)
    if (usual and not is_bare) or wrappers or not may_search:
        return Declaration((*usual, *wrappers), infer)
    # Anyone's home folder has somebody's scripts in it.
    if folder.resolve() in (Path.home(), *Path.home().parents):
        return Declaration(usual)
    found = find_files(folder)
    paths, others = _less_nested_projects(folder, found)
    code = [path for path in paths if not is_auxiliary(path)] or paths
    guides = _guides(others, code)
    lists = _declaring(folder, others, code, guides)
    if is_bare:  # Any list might be for a part that its packaging leaves out.
        return Declaration((*usual, *((folder / p).as_posix() for p in guides)), True)
    if lists[1:] and not infer:
        hint = f"name one with -r, as in `cudalock sync -r {lists[0]}`, or serve all with --infer"
        raise BadInput(f"several files could have the requirements: {some(lists, 8)}", hints=[hint])
    paths = lists or [*guides, *_notebooks(code)]
    return Declaration(tuple((folder / p).as_posix() for p in paths), bool(paths or code))


def guides_in(folder: Path) -> list[Path]:
    found = find_files(folder)
    return [folder / path for path in _guides(found.others, found.paths)]


def _less_nested_projects(folder: Path, found: ProjectFiles) -> tuple[list[str], list[str]]:
    """Returns the code and other files, less those of copied projects if it has its own code."""
    setups = (p for p in found.paths if "/" in p and is_setup_script(folder / p))
    nested = tuple(path.removesuffix(SETUP_SCRIPT) for path in setups)
    own = [path for path in found.paths if not path.startswith(nested)]
    if all(is_auxiliary(path) or not path.endswith(".py") for path in own):
        return found.paths, found.others
    return own, [path for path in found.others if not path.startswith(nested)]


def _only_packages(folder: Path, usual: Sequence[str]) -> bool:
    """Returns whether its only file is a `setup.py` with no word of what the code needs."""
    if [Path(each).name for each in usual] != [SETUP_SCRIPT]:
        return False
    paths = (folder / name for name in (SETUP_SCRIPT, SETUP_CFG, PYPROJECT))
    text = b"\n".join(read_start(path, MAX_TOML_BYTES) for path in paths if path.is_file())
    declaring = rb"(?i)install.requires|extras.require|requirements|dependencies|\*\*|\bpbr\b"
    return bool(re.search(rb"\bsetup\(", text)) and not re.search(declaring, text)


def _declaring(
    folder: Path, others: Sequence[str], code: Sequence[str], guides: Sequence[str]
) -> list[str]:
    """Returns the likeliest files of requirements that are nested or oddly named."""
    outermost = _outermost([path for path in code if path.endswith(".py")])
    # Where the scripts are at the top, a list beside other code is only for that code.
    taken = (
        {os.path.dirname(p) for p in code} - {""} if outermost and "/" not in outermost[0] else ()
    )
    lists = [
        path
        for path in others
        if not (
            is_auxiliary(path) or _FOR_DEVELOPERS.search(path) or os.path.dirname(path) in taken
        )
        if _LIST.search(path) or (is_yaml(path) and _is_environment(folder / path))
    ]
    lists = lists or [path for path in outermost[:_MAX_FILES] if has_header(folder / path)]
    text = b"\n".join(read_start(folder / guide, MAX_TOML_BYTES) for guide in guides if lists[1:])
    lists = [path for path in lists if os.fsencode(path) in text] or lists
    lists = _outermost(lists)
    lists = [path for path in lists if Path(path).stem.lower() in _MAIN_LISTS] or lists
    if len({os.path.dirname(path) for path in lists}) == 1:
        # As at the top, conda's file outranks pip's. pip-tools compiles `.in` to `.txt`.
        lists = list(filter(is_yaml, lists)) or [p for p in lists if not p.endswith(".in")] or lists
    return lists


def _is_environment(path: Path) -> bool:
    with suppress(OSError):
        start = read_start(path, 1 << 14).replace(b"\0", b"")
        return bool(
            re.search(rb"(?m)^\W{0,3}dependencies:\s*+(#.*+\s*+)*+- *+(?!name:|role:)", start)
        )
    return False


def _guides(others: Sequence[str], code: Sequence[str]) -> list[str]:
    """Returns the instructions at the top, and those beside the outermost code. Prose is first."""
    folders = dict.fromkeys([*_BESIDE, *map(os.path.dirname, _outermost(code))])
    named = [p for p in others if _GUIDE.fullmatch(os.path.basename(p)) and is_instructions(p)]
    found = (p for folder in folders for p in named if os.path.dirname(p) == folder)
    return sorted(islice(found, _MAX_FILES), key=lambda path: not path.endswith((".md", ".rst")))


def _notebooks(code: Sequence[str]) -> Iterator[str]:
    """Beside scripts, a notebook is a demonstration, and installs what Colab lacks."""
    if not any(path.endswith(".py") for path in _outermost(code)):
        yield from _outermost(code)[:_MAX_FILES]


def _outermost(paths: Iterable[str]) -> list[str]:
    paths = list(paths)
    depth = min((path.count("/") for path in paths), default=0)
    return [path for path in paths if path.count("/") == depth]
