"""The oldest Python that can run a module, where a check of its syntax would not show that."""

import ast
from collections.abc import Iterator

from cudalock.pysource.syntax import statements

_GENERIC = {"list", "dict", "set", "frozenset", "tuple", "type"}


def oldest_minor(tree: ast.Module) -> int:
    """Returns the minor version that its statements and evaluated annotations need, or 0."""
    minors, annotations, is_deferred = [0], list[ast.expr](), False
    for node in statements(tree):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            is_deferred |= any(alias.name == "annotations" for alias in node.names)
        elif isinstance(node, ast.Match):  # https://peps.python.org/pep-0634/
            minors.append(10)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            typed = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
            annotations += filter(None, [node.returns, *(each.annotation for each in typed)])
        elif isinstance(node, ast.ClassDef):  # Those of a function's variables are not evaluated.
            annotations += (n.annotation for n in node.body if isinstance(n, ast.AnnAssign))
    return max([*minors, *(m for each in annotations for m in _minors(each) if not is_deferred)])


def _minors(annotation: ast.expr) -> Iterator[int]:
    for node in ast.walk(annotation):
        match node:
            case ast.BinOp(op=ast.BitOr()):  # https://peps.python.org/pep-0604/
                yield 10
            case ast.Subscript(ast.Name(name)) if name in _GENERIC:
                yield 9  # https://peps.python.org/pep-0585/
