"""What importing a package is certain to load and use, found by following its imports.

Only statements that always run are certain: none under an `if`, a loop, a function or a `try` that
recovers. So the scan misses some needs. Those that wait only for torch are kept apart, as likely.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from types import MappingProxyType

from packaging.utils import canonicalize_name

from cudalock.binary.members import Archive
from cudalock.binary.source import (
    dotted,
    imported_module,
    is_type_checking,
    module_paths,
    parse,
    prefixes,
)

IF_NEWER = "?"
"""Ends a name that is used only if some version is high enough, or its package is there."""
_INSERTED = re.compile(r"sys\.path\..*?(\w+)\.__path__\[0\], *['\"](\w+)")
_STRAY_FOLDERS = {"benchmarks", "docs", "examples", "scripts", "test", "tests"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Leap = ast.Break | ast.Continue
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def is_path_file(path: str) -> bool:
    return path.endswith(".pth") and "/" not in path


def added_folders(texts: Iterable[str]) -> list[str]:
    """The folders in site-packages that `.pth` files name, plainly or in a line of code."""
    found: list[str] = []
    for text in texts:
        found += (f"{line.rstrip('/ ')}/" for line in text.splitlines())
        found += (f"{name}/{folder}/" for name, folder in _INSERTED.findall(text))
    return found


def public_modules(name: str, files: Collection[str], added: Iterable[str] = ()) -> list[str]:
    """The module named after the package, or failing that all of its outermost ones."""
    for folder in added:
        files = [path.removeprefix(folder) for path in files]
    found = set()
    for path in map(PurePosixPath, files):
        parts = (*path.parts[:-1], path.name.partition(".")[0])
        if path.suffix in (".py", ".so", ".pyd") and all(map(str.isidentifier, parts)):
            if parts[-1] == "__init__":
                found.add(parts[:-1])
            elif len(parts) == 1:
                found.add(parts)
    outermost = sorted(
        ".".join(parts)
        for parts in found
        if parts and not any(parts[:length] in found for length in range(1, len(parts)))
        if parts[0] not in _STRAY_FOLDERS
    )
    namesakes = [module for module in outermost if canonicalize_name(module) == name]
    return namesakes or [module for module in outermost if not module.startswith("_")]


@dataclass
class Imports:
    certain: set[str] = field(default_factory=set)
    """The paths of the extension modules that are always imported."""
    guarded: set[str] = field(default_factory=set)
    """The paths of those that are imported in a `try` that recovers."""
    torch_names: dict[str, str] = field(default_factory=dict)
    """Each dotted name in torch that is always used, and a file that uses it."""
    likely_torch_names: dict[str, str] = field(default_factory=dict)
    """The same for those under an `if is_torch_available():`, or in a lazy module."""


def scan_imports(wheel: Archive, roots: Sequence[str], lazy: Sequence[str] = ()) -> Imports:
    """`lazy` has further modules to start from, whose uses are likely and not certain."""
    paths = module_paths(wheel.names())
    found = Imports()
    patched: set[str] = set()
    seen: set[str] = set()
    beside_torch = _Uses(imported=[(module, "") for module in lazy])

    def follow(uses: _Uses) -> Iterator[str]:
        """Extend the uses by those of the modules that they import. Yields extension modules."""
        for name, _ in uses.imported:
            for module in prefixes(name):
                if module in seen or module not in paths:
                    continue
                seen.add(module)
                if (path := paths[module]).endswith(".so"):
                    yield path
                elif tree := parse(wheel, path):
                    scan = _Module(tree, path, module, uses, beside_torch)
                    patched.update(scan.patched)
                    found.guarded |= {paths[each] for each in scan.guarded if each in paths}

    def torch_names(uses: _Uses) -> dict[str, str]:
        return {
            name: path
            for name, path in reversed([*uses.imported, *uses.read])
            if name.partition(".")[0] == "torch" and "torch" not in paths
            # A package may put back what it knows that some torch lacks.
            if patched.isdisjoint(name.split("."))
        }

    always = _Uses(imported=[(root, "") for root in roots])
    found.certain = set(follow(always))
    found.guarded.update(follow(beside_torch))
    found.guarded = {path for path in found.guarded if path.endswith(".so")}
    found.torch_names = torch_names(always)
    found.likely_torch_names = torch_names(beside_torch)
    return found


@dataclass
class _Uses:
    """Full dotted names, each with the file that has it."""

    imported: list[tuple[str, str]] = field(default_factory=list)
    read: list[tuple[str, str]] = field(default_factory=list)
    """The attributes of imported modules."""


class _Module:
    """Adds what one module uses to `uses`, or to `conditional` if it first asks for torch."""

    _PATCHED = "torch."

    def __init__(
        self, tree: ast.Module, path: str, module: str, uses: _Uses, conditional: _Uses
    ) -> None:
        self._uses = uses
        self._conditional = conditional
        self._path = path
        self._module = module
        self._aliases: dict[str, str] = {}
        self._evaluates_annotations = True
        self._may_patch = False
        self.guarded: list[str] = []
        self._run(tree.body)
        self.patched = set(self._patches(tree)) - {"torch"} if self._may_patch else set()
        """The last parts of the names in torch that it assigns to, wherever it does."""

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node)
            elif isinstance(node, ast.Try) and all(map(_raises, node.handlers)):
                self._run([*node.body, *node.orelse, *node.finalbody])
            elif isinstance(node, ast.Try | ast.With):  # The manager may be `suppress`.
                for inner in node.body:
                    if isinstance(inner, ast.Import | ast.ImportFrom):
                        self.guarded += self._targets(inner)
                self._forget(node)
            elif isinstance(node, ast.If) and _asks_for_torch(node.test):
                self._run_perhaps(node.body)
            elif isinstance(node, ast.ClassDef):
                self._evaluate(*node.decorator_list, *node.bases)
                outer = dict(self._aliases)
                self._run(node.body)
                self._aliases = {name: to for name, to in outer.items() if name != node.name}
            elif isinstance(node, _Function):
                self._define(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
                self._evaluate(node.value)
                self._forget(node)
            else:
                self._forget(node)

    def _run_perhaps(self, branch: Sequence[ast.stmt]) -> None:
        uses, self._uses = self._uses, self._conditional
        self._run(branch)
        self._uses = uses

    def _targets(self, node: ast.Import | ast.ImportFrom) -> list[str]:
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        base = imported_module(node, self._path, self._module)
        names = (base if alias.name == "*" else f"{base}.{alias.name}" for alias in node.names)
        return [*names, base]

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        targets = self._targets(node)
        self._uses.imported += [(target, self._path) for target in targets]
        self._may_patch |= any(target.startswith(("torch", "sys")) for target in targets)
        self._evaluates_annotations &= "__future__.annotations" not in targets
        for alias, target in zip(node.names, targets, strict=False):
            if alias.asname or isinstance(node, ast.ImportFrom):
                self._aliases[alias.asname or alias.name] = target
            else:
                package = target.partition(".")[0]
                self._aliases[package] = package

    def _define(self, node: _Function) -> None:
        arguments = node.args
        self._evaluate(*node.decorator_list, *arguments.defaults, *arguments.kw_defaults)
        if self._evaluates_annotations:
            typed = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
            self._evaluate(node.returns, *(argument.annotation for argument in typed))
        self._aliases.pop(node.name, None)

    def _evaluate(self, *expressions: ast.AST | None) -> None:
        pending = list(filter(None, expressions))
        for node in pending:
            if name := self._full_name(node):
                self._uses.read.append((name, self._path))
            elif isinstance(node, ast.IfExp):
                pending.append(node.test)
            elif isinstance(node, ast.BoolOp):
                pending.append(node.values[0])
            elif not isinstance(node, ast.Lambda | _Comprehension):
                pending += ast.iter_child_nodes(node)

    def _full_name(self, node: ast.AST) -> str | None:
        head, dot, rest = (dotted(node) or "").partition(".")
        return f"{self._aliases[head]}{dot}{rest}" if head in self._aliases else None

    def _forget(self, statement: ast.stmt) -> None:
        """Drop the aliases that a statement may bind to something else."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._aliases.pop(node.id, None)
            elif isinstance(node, ast.alias) and (node.asname or node.name) != "torch":
                self._aliases.pop(node.asname or node.name, None)

    def _patches(self, tree: ast.Module) -> Iterator[str]:
        for node in _targets_and_calls(tree):
            key = None
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if (name := self._full_name(node)) and name.startswith(self._PATCHED):
                    yield node.attr
            elif isinstance(node, ast.Subscript) and dotted(node.value) == "sys.modules":
                key = node.slice if isinstance(node.ctx, ast.Store) else None
            elif isinstance(node, ast.Call) and dotted(node.func) == "setattr" and node.args[1:]:
                key = node.args[1] if self._full_name(node.args[0]) else None
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                yield key.value.rpartition(".")[2]


class _AnyModule(_Module):
    """For a need that only steers, which can take a loop to run at least once."""

    _PATCHED = ""
    _optional: Mapping[str, str] = MappingProxyType({})

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        self._may_patch = True
        for node in statements:
            if isinstance(node, ast.For) and not any(isinstance(n, _Leap) for n in ast.walk(node)):
                self._evaluate(node.iter)
                self._forget(ast.Expr(node.target))
                self._run(node.body)
            elif isinstance(node, ast.If) and _is_false_at_import(node.test):
                self._run(node.orelse)
            elif isinstance(node, ast.If) and (branch := _for_newer(node)):
                self._run_perhaps(branch)
                self._forget(node)
            elif isinstance(node, ast.If) and (name := _is_there(node.test)) in self._optional:
                self._aliases[name] = self._optional[name]
                self._run_perhaps(node.body)
                self._forget(node)
                self._aliases.pop(name, None)
            else:
                self._optional = {**self._optional, **dict(_optional_modules(node))}
                super()._run([node])

    def _evaluate(self, *expressions: ast.AST | None) -> None:
        start = len(self._uses.read)
        super()._evaluate(*expressions)
        if read := {name for name, _ in self._uses.read[start:]}:
            nodes = (node for each in expressions if each for node in ast.walk(each))
            called = {self._full_name(node.func) for node in nodes if isinstance(node, ast.Call)}
            self._uses.read += ((f"{name}()", self._path) for name in sorted(read & called))


def _is_false_at_import(test: ast.expr) -> bool:
    """NumPy and its followers have a flag such as `__NUMPY_SETUP__`, set only while building."""
    return is_type_checking(test) or (dotted(test) or "").endswith("_SETUP__")


def _optional_modules(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """The names that a statement binds to a module if that is installed, each with the module."""
    match node:
        case ast.Assign([ast.Name(name)], ast.Call(call, [ast.Constant(str(module)), *_])):
            if (dotted(call) or "").endswith(("_module", "_import")):
                yield name, module
        case ast.Try([ast.Import(aliases)]):
            yield from ((each.asname or each.name, each.name) for each in aliases)


def _is_there(test: ast.expr) -> str:
    """The name that a test asks for, as in `if np:` or `if np is not None:`."""
    match test:
        case ast.Name(name) | ast.Compare(ast.Name(name), [ast.IsNot()], [ast.Constant(None)]):
            return name
    return ""


def _for_newer(node: ast.If) -> list[ast.stmt]:
    """The branch of a version test that runs with a newer version."""
    test = node.test
    if not isinstance(test, ast.Compare) or test.ops[1:]:
        return []
    if "version" not in ast.unparse(test.left).lower():
        return []
    is_above, is_below = (isinstance(test.ops[0], k) for k in (ast.Gt | ast.GtE, ast.Lt | ast.LtE))
    return node.body if is_above else node.orelse if is_below else []


def uses_of(tree: ast.Module, path: str, module: str) -> tuple[list[str], list[str], list[str]]:
    """What one module always imports, the attributes that it reads, and the names that it sets.

    An attribute that is called is there a second time, with `()`.
    """
    uses, newer = _Uses(), _Uses()
    patched = _AnyModule(tree, path, module, uses, newer).patched
    imported, read = (list(dict(each)) for each in (uses.imported, uses.read))
    read += (name + IF_NEWER for name in dict([*newer.imported, *newer.read]) if "." in name)
    return imported, read, sorted(patched)


def _targets_and_calls(tree: ast.Module) -> Iterator[ast.AST]:
    """Of every statement at any depth. Walking all expressions would take five times as long."""
    pending: list[ast.AST] = [*tree.body]
    for node in pending:
        if isinstance(node, ast.Expr):
            yield node.value
        elif isinstance(node, ast.Assign):
            yield from (
                part for target in node.targets for part in getattr(target, "elts", [target])
            )
        elif isinstance(node, ast.AnnAssign | ast.AugAssign):
            yield node.target
        elif not isinstance(node, ast.Return):
            for block in ("body", "orelse", "handlers", "finalbody", "cases"):
                pending += getattr(node, block, ())


def _asks_for_torch(test: ast.expr) -> bool:
    return isinstance(test, ast.Call) and dotted(test.func) == "is_torch_available"


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) and not any(
        isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(handler)
    )
