"""Which branch of an `if` runs as a module is imported, as far as its test shows."""

import ast
import re
from collections.abc import Iterator, Sequence

from cudalock.pysource.syntax import dotted, is_type_checking

_AVAILABLE = re.compile(r"_?(?:is_)?(\w+?)_available|_?has_(\w+)", re.IGNORECASE)
_VERSION = re.compile(r"version|major|minor", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.\d+)*")
_OPPOSITES: dict[type, str] = {ast.Lt: ">=", ast.LtE: ">", ast.Gt: "<=", ast.GtE: "<"}
_COMPLAINTS = ("warn", "warning", "error")


def is_false_at_import(test: ast.expr) -> bool:
    """Whether a test is of `TYPE_CHECKING`, or of a flag for builds such as `__NUMPY_SETUP__`."""
    if isinstance(test, ast.BoolOp):  # diffusers has `TYPE_CHECKING or DIFFUSERS_SLOW_IMPORT`.
        return is_type_checking(test.values[0])
    return is_type_checking(test) or (dotted(test) or "").endswith("_SETUP__")


def asks_for_torch(test: ast.expr) -> bool:
    return isinstance(test, ast.Call) and dotted(test.func) == "is_torch_available"


def packages_asked_for(test: ast.expr) -> list[str]:
    """Returns the packages in a test like `is_peft_available() and _SCIPY_AVAILABLE`, or none."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        parts = list(map(packages_asked_for, test.values))
        return [name for part in parts for name in part] if all(parts) else []
    flag = test.func if isinstance(test, ast.Call) and not test.args else test
    match = _AVAILABLE.fullmatch((dotted(flag) or "").rpartition(".")[2])
    return [(match[1] or match[2]).lower()] if match else []


def packages_ruled_out(test: ast.expr) -> list[str]:
    match test:
        case ast.UnaryOp(ast.Not(), asked):
            return packages_asked_for(asked)
    return []


def packages_tried_for(node: ast.Try) -> list[str]:
    """Returns the packages in Hugging Face's `try: if not is_torch_available(): raise ...`."""
    match node.body:
        case [ast.If(test, [ast.Raise()], [])]:
            return packages_ruled_out(test)
    return []


def optional_modules(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yields each name that a statement binds to a module if that is installed, and the module."""
    match node:
        case ast.Assign([ast.Name(name)], ast.Call(call, [ast.Constant(str(module)), *_])):
            if (dotted(call) or "").endswith(("_module", "_import")):
                yield name, module
        case ast.Try([ast.Import(aliases)]):
            yield from ((each.asname or each.name, each.name) for each in aliases)


def name_asked_for(test: ast.expr) -> str:
    """Returns the name in `if np:` or `if np is not None:`, or "" for any other test."""
    match test:
        case ast.Name(name) | ast.Compare(ast.Name(name), [ast.IsNot()], [ast.Constant(None)]):
            return name
    return ""


def branch_for_newer(node: ast.If) -> list[ast.stmt]:
    """Returns the branch that newer releases take, or nothing unless the test is of versions."""
    tests = node.test.values if isinstance(node.test, ast.BoolOp) else [node.test]
    ways = [
        type(test.ops[0])
        for test in tests
        if isinstance(test, ast.Compare) and not test.ops[1:]
        if _VERSION.search(ast.unparse(test.left))
    ]
    if len(ways) < len(tests):
        return []
    if {*ways} <= {ast.Gt, ast.GtE}:
        return node.body
    return node.orelse if {*ways} <= {ast.Lt, ast.LtE} else []


def only_complains(branch: Sequence[ast.stmt]) -> bool:
    """Whether a branch raises or only warns, so that the other one is the one that usually runs."""
    match branch:
        case [*_, ast.Raise()]:
            return True
        case [ast.Expr(ast.Call(function))]:
            return (dotted(function) or "").rpartition(".")[2] in _COMPLAINTS
    return False


def rules_out_an_exception(node: ast.If) -> bool:
    """Whether a test is like `if not IS_WASM:`, which packages put around their own imports."""
    match node:
        case ast.If(ast.UnaryOp(ast.Not(), ast.Name(name) | ast.Call(ast.Name(name), [])), _, []):
            is_plain = not (_VERSION.search(name) or _AVAILABLE.fullmatch(name))
            return is_plain and not any(map(str.isdigit, name))
    return False


def version_demanded(node: ast.If) -> tuple[ast.Attribute, str] | None:
    """Returns the attribute and `>=1.22` for `if parse(np.__version__) < parse("1.22"): raise`."""
    match node:
        case ast.If(ast.Compare(left, [way], [right]), [*_, ast.Raise()]):
            limit = right.args[0] if isinstance(right, ast.Call) and right.args else right
            parts = [getattr(each, "value", None) for each in getattr(limit, "elts", [limit])]
            number = ".".join(map(str, parts))
            # Where only the first parts are compared, `> 1` does not mean `> 1.0`.
            is_exact = isinstance(parts[0] if parts else None, str)
            if _NUMBER.fullmatch(number) and (is_exact or isinstance(way, ast.Lt | ast.GtE)):
                for each in ast.walk(left) if type(way) in _OPPOSITES else ():
                    if isinstance(each, ast.Attribute) and each.attr == "__version__":
                        return each, _OPPOSITES[type(way)] + number
    return None


def always_raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) and not any(
        isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(handler)
    )
