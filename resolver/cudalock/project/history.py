"""When a project was last really worked on, by its git history."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from cudalock.project.code.files import is_document
from cudalock.sources.git import ask_git

QUIET = timedelta(days=183)
"""A project that has had no work for this long is quiet."""
_MAX_COMMITS = 50
_REAL_WORK = 20
"""After a quiet time, fewer changed lines of code than this are a stray mend."""
_CODE = ("*.py", "*.pyx", "*.ipynb", "*.cu", "*.cpp", "*.cc", "*.c", "*.rs", "*.cs", "*.jl")
_REQUIREMENTS = ("*requirements*.txt", "*requirements*.in", "*environment*.y*ml")
_PACKAGING = ("*pyproject.toml", "*setup.cfg", "*poetry.lock", "*uv.lock")
# The repository may be a stranger's, so no program that its settings name may show a change.
_LOG = (
    *("-c", "core.quotePath=false", "log", "--no-ext-diff", "--no-textconv", "--no-show-signature"),
    *("--no-merges", "--relative", "--format=%x00%at %h %aN", f"--max-count={_MAX_COMMITS}"),
)
_PATHS = ("--", *_CODE, *_REQUIREMENTS, *_PACKAGING)


class Commit(NamedTuple):
    moment: datetime
    """When its author wrote it. Rebasing and importing a history change only the other date."""
    name: str
    lines: int
    """How many lines of code or requirements it changes."""


def last_work(folder: Path) -> Commit | None:
    """Returns the last commit that counts as work, or None where git knows of none."""
    # A partial clone lacks the contents from which git would count lines.
    found = list(_commits(folder, "--numstat")) or _commits(folder, "--name-status", "--no-renames")
    commits = sorted(found, reverse=True)
    is_cut = (
        len(commits) == 1 and ask_git(folder, "rev-parse", "--is-shallow-repository") == "true\n"
    )
    if is_cut and commits[0].moment > datetime.now(UTC) - QUIET:
        return None  # It seems to add every file, and may have mended a typo in the README.
    start, lines = 0, 0
    for place, (later, earlier) in enumerate(pairwise(commits), 1):
        if (lines := lines + later.lines) >= _REAL_WORK:
            break
        if later.moment - earlier.moment > QUIET:
            start, lines = place, 0
    return commits[start] if commits else None


def _commits(folder: Path, *listing: str) -> Iterator[Commit]:
    for record in ask_git(folder, *_LOG, *listing, *_PATHS).split("\0")[1:]:
        seconds, name, author = [*record.partition("\n")[0].split(" ", 2), ""][:3]
        changes = re.findall(r"(?m)^(\d+)\t(\d+)\t(.+)$", record)
        changes += ((_REAL_WORK, 0, path) for path in re.findall(r"(?m)^[A-Z]\t(.+)$", record))
        sizes = [max(int(new), int(old)) for new, old, path in changes if not is_document(path)]
        if sizes and not re.search(r"\[bot\]|[ -]bot$", author):
            with suppress(ValueError, OverflowError, OSError):
                yield Commit(datetime.fromtimestamp(int(seconds), UTC), name, sum(sizes))
