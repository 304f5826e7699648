"""What one Python module uses of others as it is imported, read without running it."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from enum import IntEnum, IntFlag, auto
from typing import Any, NamedTuple, Self

from cudalock.model.ecosystems import TORCH
from cudalock.pysource import conditions
from cudalock.pysource.syntax import (
    Import,
    bindings,
    dotted,
    imported_module,
    imported_names,
    statements,
    top_level,
)

ANY_CHILD = "*"

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Plain = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr
_Named = ast.Name | ast.Attribute
_Leap = ast.Break | ast.Continue
_Inert = ast.Constant | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_DEMAND_IN_WORDS = re.compile(rb"requires (\w+) (\d+(?:\.\d+)*) or (?:newer|later|higher)")


_PATCH = re.compile(
    rb"\n[ \t]++(?:(?!self\.|cls\.)\w++\.[\w., ]++[-+|]?=(?!=)|setattr\(|sys\.modules\[)"
)


class UseKind(IntEnum):
    IMPORT = auto()
    ATTRIBUTE = auto()
    CALL = auto()
    VERSION = auto()
    """A check of a package's version."""


class Doubt(IntFlag):
    """Why a use may not happen, though its packages are installed."""

    NONE = 0
    LIKELY = auto()
    """It is in a loop, or in the branch that is usually taken."""
    NEWER = auto()
    """It happens only if some version is high enough."""
    LAZY = auto()
    """It happens once a user asks for the name."""


class NameUse(NamedTuple):
    kind: UseKind
    name: str
    """A dotted name, or for a check of versions perhaps a package's name."""
    details: tuple[str, ...] = ()
    """A call's keywords, after "" for each other argument. Or the ranges that pass a check."""
    when: tuple[str, ...] = ()
    """The optional packages that it waits for."""
    doubt: Doubt = Doubt.NONE

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]

    def to_row(self) -> tuple[Any, ...]:
        return int(self.kind), self.name, self.details, self.when, int(self.doubt)

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        return cls(UseKind(row[0]), row[1], row[2], row[3], Doubt(row[4]))


class Scan:
    """The uses of one module, found by following its statements.

    Nothing counts that is under a test which `conditions` does not know, or in a `try` that
    recovers.
    """

    def __init__(self, tree: ast.Module, path: str, module: str) -> None:
        self._tree, self._path, self._module = tree, path, module
        self.uses: dict[NameUse, None] = {}
        self.aliases: dict[str, str] = {}
        """The full dotted names of what it is sure to have imported or defined."""
        self.guarded: list[str] = []
        """What it imports in a `try` that recovers."""
        self.fallbacks: dict[str, tuple[str, ...]] = {}
        """What it imports if any of some other imports fails."""
        self.twins: dict[str, str] = {}
        """What it imports by dots or else without them, each with the latter's top-level name."""
        self._optional: dict[str, str] = {}
        self._flags: dict[str, bool] = {}
        self._when: tuple[str, ...] = ()
        self._doubt = Doubt.NONE
        self._evaluates_annotations = True
        self._run(tree.body)

    def of_stub(self, stub: ast.Module) -> None:
        """Adds a stub's imports as lazy uses, since lazy_loader makes its table out of them."""
        with self._under(Doubt.LAZY):
            self._run([node for node in stub.body if isinstance(node, ast.ImportFrom)])

    def of_function(self, name: str) -> list[NameUse]:
        """Returns what calling one of its functions uses, up to where that may first return."""
        self.uses, self._flags = {}, {}
        functions = (each for each in self._tree.body if isinstance(each, ast.FunctionDef))
        for node in [each for each in functions if each.name == name][-1:]:
            for each in ast.walk(node.args):
                self.aliases.pop(getattr(each, "arg", ""), None)
            with self._under(Doubt.LIKELY):
                self._run(_until_return(node.body))
        return list(self.uses)

    def patched(self) -> Iterator[str]:
        """Yields the dotted names in other modules that it assigns to, wherever it does."""
        for node in statements(self._tree):
            for part in _targets_and_calls(node):
                key, owner = None, ""
                if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store):
                    yield from filter(None, [_full_name(part, self.aliases)])
                elif isinstance(part, ast.Subscript) and dotted(part.value) == "sys.modules":
                    key = part.slice if isinstance(part.ctx, ast.Store) else None
                elif isinstance(part, ast.Call) and dotted(part.func) == "setattr":
                    owner = (part.args[1:] and _full_name(part.args[0], self.aliases)) or ""
                    key = part.args[1] if owner else None
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield f"{owner}.{key.value}".lstrip(".")

    @contextmanager
    def _under(self, doubt: Doubt, *packages: str) -> Iterator[None]:
        before = self._when, self._doubt
        self._when, self._doubt = (*self._when, *packages), self._doubt | doubt
        yield
        self._when, self._doubt = before

    def _add(self, kind: UseKind, name: str, *details: str) -> None:
        self.uses[NameUse(kind, name, details, self._when, self._doubt)] = None

    def _run(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            if isinstance(node, _Function):
                self._define(node)
                continue
            self._optional.update(conditions.optional_modules(node))
            if isinstance(node, Import):
                self._import(node)
            elif isinstance(node, _Plain):
                changed = (getattr(each, "value", None) for each in _targets_and_calls(node))
                self._evaluate(node.value, *(() if isinstance(node, ast.Expr) else changed))
                self._assign(node)
            elif isinstance(node, ast.ClassDef):
                self._evaluate(*node.decorator_list, *node.bases)
                outer = dict(self.aliases)
                self._run(node.body)
                self.aliases = outer
                outer.pop(node.name, None)
            elif isinstance(node, ast.Try | ast.With):
                self._try(node)
            elif isinstance(node, ast.If):
                self._branch(node)
            elif isinstance(node, ast.For):
                self._loop(node)
            else:
                self._forget(node)

    def _assign(self, node: ast.stmt) -> None:
        source = _full_name(node.value, self.aliases) if isinstance(node, ast.Assign) else None
        self._forget(node)
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(bool(value))):
                self._flags[name] = value
            case ast.Assign([ast.Name(name)]) if source:
                self.aliases[name] = source

    def _is_own(self, node: ast.stmt) -> bool:
        if not isinstance(node, Import):
            return False
        return self._targets(node)[0].partition(".")[0] == self._module.partition(".")[0]

    def _try(self, node: ast.Try | ast.With) -> None:
        """Follows a `try`, or a `with`, which counts as recovering since it may be `suppress`."""
        if isinstance(node, ast.Try) and all(map(conditions.always_raises, node.handlers)):
            self._run([*node.body, *node.orelse, *node.finalbody])
            return
        for inner in node.body:
            if isinstance(inner, Import):
                self.guarded += self._targets(inner)
        match node:
            case ast.Try(body, [ast.ExceptHandler(body=[*_, last])]) if isinstance(last, Import):
                tried = [self._targets(each)[0] for each in body if isinstance(each, Import)]
                if len(tried) == len(body) and not (self._when or self._doubt):
                    self.fallbacks.setdefault(self._targets(last)[0], tuple(tried))
                    self._note_twins(body, node.handlers[0].body)
        if isinstance(node, ast.Try) and (packages := conditions.packages_tried_for(node)):
            with self._under(Doubt.LIKELY, *packages):
                self._run(node.orelse)
        self._forget(node)

    def _note_twins(self, tried: list[ast.stmt], instead: list[ast.stmt]) -> None:
        """Such a pair lets a file work both as a script and in its package."""
        nodes = [each for each in (*tried, *instead) if isinstance(each, ast.ImportFrom)]
        plain = {each.module for each in nodes if not each.level}
        for node in (each for each in nodes if each.level and each.module in plain):
            self.twins[self._targets(node)[0]] = str(node.module).partition(".")[0]

    def _branch(self, node: ast.If) -> None:
        test = node.test
        if conditions.asks_for_torch(test):
            with self._under(Doubt.NONE, TORCH):
                self._run(node.body)
            return
        demand = conditions.version_demanded(node)
        if demand and (name := _full_name(demand[0], self.aliases)):
            self._add(UseKind.VERSION, name, demand[1])
        if conditions.is_false_at_import(test):
            if any(dotted(each) == "sys.modules" for each in top_level(node.orelse)):
                self._perhaps(node.body, Doubt.LAZY)
            self._perhaps(node.orelse, Doubt.LIKELY, keeps_names=True)
            return
        if isinstance(test, ast.Name) and test.id in self._flags:
            taken = node.body if self._flags[test.id] else node.orelse
            self._perhaps(taken, Doubt.LIKELY, keeps_names=True)
            return
        if (name := conditions.name_asked_for(test)) in self._optional:
            self.aliases[name] = module = self._optional[name]
            self._perhaps(node.body, Doubt.LIKELY, module.partition(".")[0])
            self.aliases.pop(name, None)
        elif packages := conditions.packages_asked_for(test):
            self._perhaps(node.body, Doubt.LIKELY, *packages, keeps_names=not node.orelse)
            if not node.orelse:
                return
        elif packages := conditions.packages_ruled_out(test):
            self._perhaps(node.orelse, Doubt.LIKELY, *packages)
        elif branch := conditions.branch_for_newer(node):
            self._perhaps(branch, Doubt.NEWER)
        elif conditions.only_complains(node.body):
            self._perhaps(node.orelse, Doubt.LIKELY)
        elif conditions.rules_out_an_exception(node) and any(map(self._is_own, node.body)):
            self._perhaps(node.body, Doubt.LIKELY)
        self._forget(node)

    def _perhaps(
        self, body: Sequence[ast.stmt], doubt: Doubt, *packages: str, keeps_names: bool = False
    ) -> None:
        before = dict(self.aliases)
        with self._under(doubt, *packages):
            self._run(body)
        self.aliases = self.aliases if keeps_names else before

    def _loop(self, node: ast.For) -> None:
        if not any(isinstance(each, _Leap) for each in ast.walk(node)):
            self._forget(node.target)
            self._perhaps([ast.Expr(node.iter), *node.body], Doubt.LIKELY)
        self._forget(node)

    def _targets(self, node: Import) -> list[str]:
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        base = imported_module(node, self._path, self._module)
        names = (base if alias.name == "*" else f"{base}.{alias.name}" for alias in node.names)
        return [*names, base]

    def _import(self, node: Import) -> None:
        targets = self._targets(node)
        for target in targets:
            self._add(UseKind.IMPORT, target)
        self._evaluates_annotations &= "__future__.annotations" not in targets
        self.aliases.update(imported_names(node, self._path, self._module))

    def _define(self, node: _Function) -> None:
        arguments = node.args
        self._evaluate(*node.decorator_list, *arguments.defaults, *arguments.kw_defaults)
        if self._evaluates_annotations:
            typed = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            self._evaluate(node.returns, *(argument.annotation for argument in typed))
        self.aliases[node.name] = f"{self._module}.{node.name}"

    def _evaluate(self, *expressions: ast.AST | None) -> None:
        pending = list(filter(None, expressions))
        for node in pending:
            if isinstance(node, _Inert):
                if isinstance(node, ast.ListComp) and isinstance(node.elt, ast.Call):
                    self._import_by_name(node.elt)
                continue
            if isinstance(node, _Named) and (name := _full_name(node, self.aliases)):
                self._add(UseKind.ATTRIBUTE, name)
            elif isinstance(node, ast.IfExp):
                pending.append(node.test)
            elif isinstance(node, ast.BoolOp):
                pending.append(node.values[0])
            elif not isinstance(node, ast.Name):
                pending += ast.iter_child_nodes(node)
                if isinstance(node, ast.Call):
                    self._call(node)

    def _call(self, node: ast.Call) -> None:
        name = _full_name(node.func, self.aliases)
        self._import_by_name(node)
        if not name:
            return
        keywords = [each.arg for each in node.keywords]
        if None not in keywords and not any(isinstance(each, ast.Starred) for each in node.args):
            self._add(UseKind.CALL, name, *[""] * len(node.args), *filter(None, keywords))

    def _import_by_name(self, node: ast.Call) -> None:
        """Adds the module that a call imports, or any submodule for a registry like basicsr's."""
        is_import = _full_name(node.func, self.aliases) == "importlib.import_module"
        if not (node.args and (is_import or dotted(node.func) == "__import__")):
            return
        with self._under(Doubt.LIKELY):
            if isinstance(first := node.args[0], ast.Constant):
                if not (node.args[1:] or str(first.value).startswith(".")):
                    self._add(UseKind.IMPORT, str(first.value))
            elif any(map(self._names_itself, ast.walk(node))):
                self._add(UseKind.IMPORT, f"{self._module}.{ANY_CHILD}")

    def _names_itself(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Constant):
            return str(node.value).removesuffix("{}").removesuffix("%s").rstrip(".") == self._module
        return dotted(node) in ("__name__", "__package__")

    def _forget(self, statement: ast.AST) -> None:
        """Drops the aliases that a statement may bind to something else."""
        for node in bindings([statement]):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self.aliases.pop(node.id, None)
                self._flags.pop(node.id, None)
            elif isinstance(node, ast.alias) and (node.asname or node.name) != TORCH:
                self.aliases.pop(node.asname or node.name, None)
            elif isinstance(node, _Function | ast.ClassDef):
                self.aliases.pop(node.name, None)


def may_patch(body: bytes) -> bool:
    """Whether `Scan.patched` might find something in a function."""
    return bool(_PATCH.search(body))


def mentions(tree: ast.Module, names: Set[str]) -> Iterator[tuple[str, int, ast.Call | None]]:
    """Yields each reading of those dotted names, whether or not it runs, in the order of the file.

    With the name come its line, and the call if it is called.
    """
    tops = {name.partition(".")[0] for name in names}
    imports = (n for n in statements(tree) if isinstance(n, Import) and not getattr(n, "level", 0))
    bound = (pair for node in imports for pair in imported_names(node))
    aliases = {alias: full for alias, full in bound if full.partition(".")[0] in tops}
    nodes = list(ast.walk(tree)) if aliases else []
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in sorted((n for n in nodes if isinstance(n, _Named)), key=lambda n: n.lineno):
        name = _full_name(node, aliases) if isinstance(node.ctx, ast.Load) else ""
        if name in names:
            yield name, node.lineno, calls.get(node)
        elif isinstance(node, ast.Name) and (module := name.rpartition(".")[0]) in names:
            yield module, node.lineno, None


def demands_in_words(source: bytes) -> list[NameUse]:
    """Returns the version checks in Cython's messages, such as "requires NumPy 2.0 or newer"."""
    outermost = re.sub(rb"(?m)^(?:cp?def|def|class) .*\n(?:(?:[ \t)].*)?\n)*", b"", source)
    return [
        NameUse(UseKind.VERSION, name.decode().lower(), (f">={number.decode()}",))
        for name, number in _DEMAND_IN_WORDS.findall(outermost)
    ]


def _full_name(node: ast.AST, aliases: Mapping[str, str]) -> str:
    """Returns the dotted name that an expression stands for, or "" if it starts with no alias."""
    head, dot, rest = (dotted(node) or "").partition(".")
    return f"{aliases[head]}{dot}{rest}" if head in aliases else ""


def _until_return(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    for place, node in enumerate(body):
        if isinstance(node, ast.Return):
            return [*body[:place], *map(ast.Expr, filter(None, [node.value]))]
        if any(isinstance(each, ast.Return | ast.Yield) for each in top_level([node])):
            return [*body[:place]]
    return [*body]


def _targets_and_calls(node: ast.stmt) -> Sequence[ast.AST]:
    """Returns a statement's targets or its expression.

    Walking all would take five times as long.
    """
    if isinstance(node, ast.Assign):
        return [part for target in node.targets for part in getattr(target, "elts", [target])]
    if isinstance(node, ast.AnnAssign | ast.AugAssign):
        return [node.target]
    return [node.value] if isinstance(node, ast.Expr) else []
