"""Which kinds of extension a `setup.py` makes, worked out without running it.

The script is followed with the little that is known: its constants, and an environment in which the
user has set no switch. Whatever depends on more than that is only possible.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

_KINDS = ("Extension", "CppExtension", "CUDAExtension")
_GETENV = ("os.getenv", "os.environ.get", "getenv", "environ.get")
# These describe the machine, so unlike a package's own switches they may well be set.
_OF_THE_MACHINE = ("CUDA", "NVCC", "TORCH_CUDA_ARCH_LIST", "CC", "CXX", "PATH", "CONDA_PREFIX")
_MAX_STEPS = 200_000
_UNKNOWN = object()
_Scope = dict[str, object]


class Chance(IntEnum):
    NEVER = 0
    MAYBE = 1
    SURELY = 2


@dataclass(frozen=True)
class _Kind:
    name: str


def extensions_made(script: ast.Module, known: Mapping[str, object]) -> dict[str, Chance]:
    """Returns the chance that a script makes each class of extension that it names.

    `known` has the values of environment variables and dotted names.
    """
    named = (_last_name(node) for node in ast.walk(script))
    walk = _Interpreter({name: Chance.NEVER for name in named if name in _KINDS}, known, script)
    try:
        walk.block(script.body, {"__name__": "__main__"}, Chance.SURELY)
    except RecursionError:
        return dict.fromkeys(walk.found, Chance.MAYBE)
    return walk.found


def extension_names(script: ast.Module) -> Iterator[str]:
    """Yields the dotted names that a script spells out for its extensions."""
    for call in (node for node in ast.walk(script) if isinstance(node, ast.Call)):
        if _last_name(call.func).endswith("Extension"):
            for name in (*call.args[:1], *(k.value for k in call.keywords if k.arg == "name")):
                if isinstance(name, ast.Constant) and isinstance(name.value, str):
                    yield name.value


def _last_name(node: ast.AST) -> str:
    if isinstance(node, ast.alias):
        return node.name if node.asname else ""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _may_return(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
        return False
    return isinstance(node, ast.Return) or any(map(_may_return, ast.iter_child_nodes(node)))


class _Interpreter:
    def __init__(
        self, found: dict[str, Chance], known: Mapping[str, object], script: ast.Module
    ) -> None:
        self.found = found
        self._known = known
        self._steps = 0
        self._calling: list[ast.AST] = []
        nodes = list(ast.walk(script))
        self._globals = {n for node in nodes if isinstance(node, ast.Global) for n in node.names}
        """The names that a function may change behind the walk's back."""
        self._sets_variables = {
            text.value
            for node in nodes
            if (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
            or (isinstance(node, ast.Call) and _last_name(node.func) in ("setdefault", "update"))
            for text in ast.walk(node)
            if isinstance(text, ast.Constant)
        }

    def block(self, body: Sequence[ast.AST], scope: _Scope, chance: Chance) -> Chance:
        """Follows some statements, and returns the chance that what comes next is reached."""
        for node in body:
            if chance:
                chance = self._statement(node, scope, chance)
        return chance

    def _statement(self, node: ast.AST, scope: _Scope, chance: Chance) -> Chance:
        if isinstance(node, ast.If):
            test = self._value(node.test, scope, chance)
            if test is not _UNKNOWN:
                return self.block(node.body if test else node.orelse, scope, chance)
            self._possibly([node.body, node.orelse], scope)
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            scope[node.name] = node
            return chance
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            value = self._value(node.value, scope, chance)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._value(target, scope, chance)
                if isinstance(target, ast.Name) and target.id not in self._globals:
                    scope[target.id] = value
        elif isinstance(node, ast.Return | ast.Raise | ast.Expr):
            for child in ast.iter_child_nodes(node):
                self._value(child, scope, chance)
            return chance if isinstance(node, ast.Expr) else Chance.NEVER
        elif isinstance(node, ast.ImportFrom):
            scope |= {n.asname: _Kind(n.name) for n in node.names if n.asname and n.name in _KINDS}
        elif isinstance(node, ast.expr):
            self._value(node, scope, chance)
        else:  # Loops, `try`, `with`, classes: their parts may or may not run.
            self._possibly([[child] for child in ast.iter_child_nodes(node)], scope)
        return min(chance, Chance.MAYBE) if _may_return(node) else chance

    def _possibly(self, branches: Sequence[Sequence[ast.AST]], scope: _Scope) -> None:
        for branch in branches:
            own = dict(scope)
            self.block(branch, own, Chance.MAYBE)
            for name, value in own.items():
                if name not in scope or scope[name] is not value:
                    self._escapes(value, own)
                    scope[name] = _UNKNOWN

    def _escapes(self, value: object, scope: _Scope) -> None:
        """Counts a function that can no longer be followed as one that may be called."""
        if isinstance(value, ast.FunctionDef):
            self._call(value, scope, Chance.MAYBE)

    def _call(self, function: ast.FunctionDef, scope: _Scope, chance: Chance) -> None:
        if function not in self._calling:
            self._calling.append(function)
            arguments = (n.arg for n in ast.walk(function.args) if isinstance(n, ast.arg))
            self.block(function.body, scope | dict.fromkeys(arguments, _UNKNOWN), chance)
            self._calling.pop()

    def _note(self, kind: _Kind, chance: Chance) -> None:
        self.found[kind.name] = max(self.found.get(kind.name, Chance.NEVER), chance)

    def _value(self, node: ast.AST, scope: _Scope, chance: Chance) -> object:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise RecursionError
        maybe = min(chance, Chance.MAYBE)
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            scope[node.id] = _UNKNOWN
        elif isinstance(node, ast.Name | ast.Attribute):
            return self._named(node, scope, chance)
        elif isinstance(node, ast.Call):
            return self._called(node, scope, chance)
        elif isinstance(node, ast.IfExp):
            if (test := self._value(node.test, scope, chance)) is not _UNKNOWN:
                return self._value(node.body if test else node.orelse, scope, chance)
            self._value(node.body, scope, maybe)
            self._value(node.orelse, scope, maybe)
        elif isinstance(node, ast.BoolOp):
            return self._either(node, scope, chance)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            value = self._value(node.operand, scope, chance)
            return value if value is _UNKNOWN else not value
        elif isinstance(node, ast.Compare) and not node.ops[1:]:
            return self._compared(node, scope, chance)
        else:
            is_plain = isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.BinOp | ast.keyword)
            parts = [
                self._value(child, scope, chance if is_plain else maybe)
                for child in ast.iter_child_nodes(node)
                if not isinstance(child, ast.expr_context)
            ]
            if isinstance(node, ast.Tuple) and _UNKNOWN not in parts:
                return tuple(parts)
        return _UNKNOWN

    def _named(self, node: ast.Name | ast.Attribute, scope: _Scope, chance: Chance) -> object:
        name = ast.unparse(node)
        value = scope.get(name, self._known.get(name, _UNKNOWN) if "." in name else _UNKNOWN)
        if name not in scope and _last_name(node) in _KINDS:
            value = _Kind(_last_name(node))
        elif isinstance(node, ast.Attribute):
            self._value(node.value, scope, chance)
        elif name not in scope:
            value = self._known.get(f"torch.utils.cpp_extension.{name}", _UNKNOWN)
        if isinstance(value, _Kind):
            self._note(value, Chance.MAYBE)
        self._escapes(value, scope)
        return value

    def _called(self, node: ast.Call, scope: _Scope, chance: Chance) -> object:
        name = ast.unparse(node.func)
        arguments = [self._value(each, scope, chance) for each in node.args]
        for keyword in node.keywords:
            self._value(keyword, scope, chance)
        if isinstance(function := scope.get(name), ast.FunctionDef):
            self._call(function, scope, chance)
        elif name in _GETENV and arguments and not node.keywords:
            return self._variable(arguments[0], arguments[1] if arguments[1:] else None)
        elif name in ("int", "bool") and len(arguments) == 1 and arguments[0] is not _UNKNOWN:
            with suppress(TypeError, ValueError):
                return int(arguments[0]) if name == "int" else bool(arguments[0])  # type: ignore[call-overload]
        elif isinstance(kind := self._value(node.func, scope, chance), _Kind):
            is_optional = any(keyword.arg == "optional" for keyword in node.keywords)
            self._note(kind, Chance.MAYBE if is_optional else chance)
        return _UNKNOWN

    def _variable(self, name: object, default: object) -> object:
        if not isinstance(name, str) or name in self._sets_variables:
            return _UNKNOWN
        return self._known.get(name, _UNKNOWN if name.startswith(_OF_THE_MACHINE) else default)

    def _either(self, node: ast.BoolOp, scope: _Scope, chance: Chance) -> object:
        is_or, is_open = isinstance(node.op, ast.Or), False
        for part in node.values:
            value = self._value(part, scope, min(chance, Chance.MAYBE) if is_open else chance)
            if value is _UNKNOWN:
                is_open = True
            elif bool(value) is is_or:
                return is_or if is_open else value
        return _UNKNOWN if is_open else value

    def _compared(self, node: ast.Compare, scope: _Scope, chance: Chance) -> object:
        left = self._value(node.left, scope, chance)
        right, operator = self._value(node.comparators[0], scope, chance), node.ops[0]
        is_negated = isinstance(operator, ast.NotEq | ast.IsNot | ast.NotIn)
        if left is _UNKNOWN or right is _UNKNOWN:
            return _UNKNOWN
        if isinstance(operator, ast.Eq | ast.NotEq | ast.Is | ast.IsNot):
            return (left == right) is not is_negated
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, tuple):
            return (left in right) is not is_negated
        return _UNKNOWN
