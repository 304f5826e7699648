"""The statements that run when a project's script or notebook is started."""

import ast
import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudalock.pysource.modules import MAX_SOURCE_BYTES
from cudalock.pysource.outline import only_imports
from cudalock.pysource.syntax import outlined, parsed
from cudalock.pysource.uses import may_patch

_MAX_NOTEBOOK_BYTES = 20 << 20
# The cell magics whose body is Python: https://ipython.readthedocs.io/en/stable/interactive/magics.html
_RUNS_ITS_BODY = re.compile(r"%%(time|timeit|capture|prun|debug)\b")
_FOR_IPYTHON = re.compile(
    r"^([ \t]*)(?:(?:[\w., ]+=[ \t]*)?[!%?](?:.*\\\n)*.*|[\w.*]+\?+[ \t]*)$", re.MULTILINE
)


class Unreadable(Exception):
    """A file gives no statements. The message is the reason."""


class Statements(NamedTuple):
    tree: ast.Module
    unread: Sequence[str] = ()
    """A phrase for each part that could not be read."""
    is_whole: bool = True
    """Whether this Python parses all of it. Code for a newer one still gives its imports."""


def read_statements(path: Path, *, in_outline: bool = False) -> Statements:
    """Parses a script or a notebook.

    Raises `Unreadable`. An outline lacks most bodies of functions, and is much quicker.
    """
    is_script = path.suffix == ".py"
    limit = MAX_SOURCE_BYTES if is_script else _MAX_NOTEBOOK_BYTES
    try:
        if not path.is_file():
            raise Unreadable("it is not a file")
        if path.stat().st_size > limit:
            raise Unreadable(f"it is larger than {limit >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from error
    if not is_script:
        return _notebook(data)
    if tree := outlined(data, may_patch) if in_outline else parsed(data):
        return Statements(tree)
    if tree := parsed(only_imports(data)):
        return Statements(tree, is_whole=False)
    raise Unreadable("its imports cannot be parsed")


def as_main(tree: ast.Module) -> ast.Module:
    """Returns the tree with the body of each `if __name__ == "__main__":` in the test's place."""
    return ast.Module([each for node in tree.body for each in _taken_as_main(node)], [])


def _taken_as_main(node: ast.stmt) -> list[ast.stmt]:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return node.body
    return [node]


def _notebook(data: bytes) -> Statements:
    try:
        cells = json.loads(data)["cells"]
        texts = {
            n: "".join(c["source"]) for n, c in enumerate(cells, 1) if c["cell_type"] == "code"
        }
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise Unreadable("it is not a notebook of format 4") from error
    trees = {number: _cell(text) for number, text in texts.items()}
    body = [node for tree in trees.values() if tree for node in tree.body]
    return Statements(ast.Module(body, []), [f"cell {n}" for n, t in trees.items() if not t])


def _cell(text: str) -> ast.Module | None:
    if (text := textwrap.dedent(text).lstrip()).startswith("%%") and not _RUNS_ITS_BODY.match(text):
        return ast.Module([], [])
    typed = text.encode(errors="replace")
    plain = _FOR_IPYTHON.sub(r"\1pass", re.sub(r"(?m)^([ \t]*)%time +", r"\1", text)).encode(
        errors="replace"
    )
    return parsed(typed) or parsed(plain) or parsed(only_imports(plain))
