"""The names that one Python module may provide, read without running it."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cudalock.pysource.syntax import (
    STAR,
    Import,
    Scope,
    bindings,
    dotted,
    imported_names,
    outlined,
    parsed,
    statements,
    top_level,
)
from cudalock.pysource.uses import may_patch

_Table = ast.Dict | ast.DictComp | ast.List | ast.Set | ast.Tuple
_Assignment = ast.Assign | ast.AnnAssign
_NAMESPACES = {"globals", "locals", "vars", "exec"}
_SETTERS = {*_NAMESPACES, "setattr", "install_config_module"}
_OF_THE_NAMESPACE = re.compile(rb"(?:globals|locals|vars|exec) *\(|sys\.modules")
_DYNAMIC_SIGNS = (b"__getattr__", b"sys.modules", b"locals(", b"vars(", b"exec(", b"exec (")
_PLAIN_CLASS = re.compile(rb"class \w+(?:\(\))?:")
_DEFINITION = re.compile(rb"\n(?=\w)(?:(?:class |def |async def )(\w+)|(\w+) *[:=])")
_QUOTED_PATH = re.compile(rb"""['"](\w+(?:\.\w+)+)['"]""")
_MORE_EXPORTS = re.compile(rb"__all__\.(?:append|extend)\(")  # NumPy 1.19 has it in a function.
_EXPORTS = re.compile(rb"\n__all__\b[^\[(]*[\[(]([^\])]*)")


class Signature(NamedTuple):
    positional: tuple[str, ...]
    by_keyword: tuple[str, ...]
    required: tuple[str, ...]
    takes_more: tuple[bool, bool]
    """Whether it has `*args`, and `**kwargs`."""
    decorators: tuple[str, ...]
    """The names of its decorators, any of which may change what it takes."""

    def takes(self, arguments: Sequence[str]) -> bool:
        """Whether a call fits. Each argument is a keyword, or "" if it is given by position."""
        count, keywords = arguments.count(""), set(filter(None, arguments))
        return (
            (count <= len(self.positional) or self.takes_more[0])
            and (keywords <= {*self.by_keyword} or self.takes_more[1])
            and {*self.required} <= {*self.positional[:count], *keywords}
        )


@dataclass
class Interface:
    """What a module binds on any path through it. Other names are absent unless it is `opaque`."""

    names: dict[str, str] = field(default_factory=dict)
    """Each name that it binds, with the dotted name that this was imported as, or ""."""
    stars: list[str] = field(default_factory=list)
    exported: list[str] | None = None
    """The names in `__all__`, if that is one literal."""
    opaque: list[str] = field(default_factory=list)
    """The ways in which it may gain names that cannot be read."""
    rejected: list[str] = field(default_factory=list)
    """The names that it deletes, or that its `__getattr__` knows only as errors."""
    hinted: list[str] = field(default_factory=list)
    """Names that it makes as it runs, which only its stub has. An older stub may lack them."""
    hooked: list[str] = field(default_factory=list)
    """The dotted names that it spells, if it has an import hook, which may serve those."""
    is_dynamic: bool = False
    """Whether it may serve a name, or load a submodule, only when that is asked for."""
    functions: dict[str, Signature] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    """The members of each class that inherits none."""
    instances: dict[str, str] = field(default_factory=dict)
    """Each variable that a call makes, with the name that was called."""


def read_interface(
    source: bytes | None, stub: ast.Module | None, path: str, module: str
) -> Interface:
    """Returns a module's interface. `source` is None for a compiled module."""
    if source is None:
        return _interface(None, stub, path, module, b"")
    marks = [b"global", *[b"self.", b"cls."] * bool(_PLAIN_CLASS.search(source))]

    def is_needed(body: bytes) -> bool:
        return body.startswith(b"__getattr__") or any(m in body for m in marks) or may_patch(body)

    if b"\ndef __getattr__" not in source:
        found = _interface(outlined(source, is_needed), stub, path, module, source)
        if not found.is_dynamic:
            return found
    return _interface(parsed(source), stub, path, module, source)


def may_be_dynamic(source: bytes, outline: bytes) -> bool:
    """Whether its interface might be dynamic, by its text alone."""
    return b"globals()" in source or any(sign in outline for sign in _DYNAMIC_SIGNS)


def read_namespace(tree: ast.Module, path: str, module: str) -> Interface:
    """Returns only `names`, `stars` and `opaque`, erring towards a name being there.

    It is for torch, where an absent name refuses a release, and no older one is compared first.
    """
    found, everything = Interface(), list(top_level(tree.body))
    _bind(everything, found, path, module)
    opaque = set()
    for node in everything:
        if isinstance(node, Scope) and node.name == "__getattr__":
            found.names.pop(node.name, None)
            opaque.add("hook")
        elif isinstance(node, ast.Call) and dotted(node.func) in _SETTERS:
            opaque.add("namespace")
        elif _replaces_modules(node):
            opaque.add("module")
    for node in statements(tree):
        if isinstance(node, ast.Global):
            found.names = dict.fromkeys(node.names, "") | found.names
        elif isinstance(node, ast.Assign | ast.Expr) and _reaches_own_namespace(node):
            opaque.add("namespace")
    found.opaque = sorted(opaque)
    return found


def defined_in(source: bytes) -> Iterator[str]:
    """Yields the names that a module defines or exports, by patterns, which outrun parsing."""
    source = b"\n" + source  # A pattern that starts with a character is searched for far faster.
    yield from ((a or b).decode() for a, b in _DEFINITION.findall(source))
    for listed in _EXPORTS.findall(source):
        yield from map(bytes.decode, re.findall(rb"\w+", listed))


def _interface(
    tree: ast.Module | None, stub: ast.Module | None, path: str, module: str, source: bytes
) -> Interface:
    found = Interface()
    if stub:
        _bind(bindings(stub.body), found, path.partition(".")[0] + ".py", module)
    if not tree:
        found.opaque = [] if stub else ["unread"]
        return found
    if b"sys.meta_path" in source:
        found.hooked = sorted(set(map(bytes.decode, _QUOTED_PATH.findall(source))))
    has_more = _OF_THE_NAMESPACE.search(source) or source.count(b"__all__") > 1
    everything = list(top_level(tree.body) if has_more else bindings(tree.body))
    _bind(everything, found, path, module)
    tables = _tables(everything)
    found.exported = None if _MORE_EXPORTS.search(source) else _exported(everything, tables)
    hooks = [node for node in everything if "__getattr__" in _defined_by(node)]
    opaque = {*_namespace_writes(everything), *("hook" for h in hooks if _forwards(h, tables))}
    if b"globals()" in source and any(map(_writes_globals, ast.walk(tree))):  # That walk is slow.
        opaque.add("namespace")
    for name, node in _definitions(tree, everything).items():
        match node:
            case ast.FunctionDef():
                found.functions[name] = signature_of(node)
            case ast.ClassDef(bases=[], keywords=[], decorator_list=[]):
                found.classes[name] = sorted(set(class_members(node, tables)))
            case ast.Assign(value=ast.Call(ast.Name(maker))):
                found.instances[name] = maker
            case ast.Delete() if not hooks:
                found.rejected.append(name)
    found.is_dynamic = bool(hooks or opaque)
    if found.is_dynamic:  # It may serve any name that it spells, unless it does so to reject it.
        copied = everything if "namespace" in opaque else ()
        spelled = [*_strings(tree), *(n.attr for n in copied if isinstance(n, ast.Attribute))]
        if opaque and b"setattr(" in source:  # Pillow copies the members of its enums.
            bodies = (each.body for each in tree.body if isinstance(each, ast.ClassDef))
            members = (node for body in bodies for node in body if isinstance(node, ast.Assign))
            spelled += (name for node in members for name in _defined_by(node))
        found.names = dict.fromkeys(spelled, "") | found.names
        _bind(bindings(tree.body, at_run_time=True), real := Interface(), path, module)
        warned = (name for name in _only_warned_of(hooks, tables) if spelled.count(name) == 1)
        found.rejected += sorted({*_rejected(hooks, tables), *warned} - real.names.keys())
    if stub and opaque:
        _bind(everything, own := Interface(), path, module)
        found.hinted = sorted(found.names.keys() - own.names.keys() - {*_strings(tree)})
    found.opaque = [] if stub else sorted(opaque)
    return found


def _definitions(tree: ast.Module, everything: Iterable[ast.AST]) -> dict[str, ast.stmt]:
    """Returns the last statement to bind or delete each name, unless a branch binds it too."""
    own: dict[str, ast.stmt] = {}
    for statement in tree.body:
        deleted = map(dotted, statement.targets) if isinstance(statement, ast.Delete) else ()
        own |= dict.fromkeys(filter(None, (*_defined_by(statement), *deleted)), statement)
    direct = set(tree.body)
    for node in everything:
        for name in () if node in direct else _defined_by(node):
            own.pop(name, None)
    return own


def class_members(definition: ast.ClassDef, tables: dict[str, ast.expr]) -> Iterator[str]:
    for node in statements(definition):
        yield from (names := _defined_by(node))
        if names == ["__getattr__"]:
            named = (tables.get(dotted(each) or "") for each in ast.walk(node))
            yield from (text for each in (node, *filter(None, named)) for text in _strings(each))
        targets = [*getattr(node, "targets", ()), getattr(node, "target", None)]
        parts = (part for each in targets for part in getattr(each, "elts", [each]))
        yield from (each.attr for each in parts if isinstance(each, ast.Attribute))


def signature_of(node: ast.FunctionDef) -> Signature:
    given = node.args
    positional = tuple(each.arg for each in (*given.posonlyargs, *given.args))
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return Signature(
        positional,
        tuple(each.arg for each in (*given.args, *given.kwonlyargs)),
        (
            *positional[: len(positional) - len(given.defaults)],
            *(each.arg for each, default in keywords if not default),
        ),
        (bool(given.vararg), bool(given.kwarg)),
        tuple(dotted(getattr(each, "func", each)) or "" for each in node.decorator_list),
    )


def _bind(nodes: Iterable[ast.AST], found: Interface, path: str, module: str) -> None:
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.names.setdefault(node.id, "")
        elif isinstance(node, Scope):
            found.names[node.name] = ""
            shared = (each.names for each in node.body if isinstance(each, ast.Global))
            found.names |= {name: "" for names in shared for name in names}
        elif isinstance(node, Import):
            for name, source in imported_names(node, path, module):
                if name == STAR:
                    found.stars.append(source)
                else:
                    found.names[name] = source


def made_by(node: ast.stmt) -> list[str]:
    """Returns the names that a statement binds, unless it imports them."""
    return [] if isinstance(node, Import) else _defined_by(node)


def _defined_by(node: ast.AST) -> list[str]:
    if isinstance(node, Scope):
        return [node.name]
    if isinstance(node, ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, _Assignment):
        return [each.id for each in bindings([node]) if isinstance(each, ast.Name)]
    return []


def _tables(nodes: Iterable[ast.AST]) -> dict[str, ast.expr]:
    """Returns the literal collections by name.

    A comprehension stands for what it is over, whose name NumPy goes on to use for another.
    """
    found: dict[str, ast.expr] = {}
    for node in nodes:
        if isinstance(node, _Assignment) and isinstance(table := node.value, _Table):
            source = dotted(table.generators[0].iter) if isinstance(table, ast.DictComp) else None
            found |= dict.fromkeys(_defined_by(node), found.get(source or "", table))
    return found


def _exported(nodes: Iterable[ast.AST], tables: dict[str, ast.expr]) -> list[str] | None:
    mentions = sum(isinstance(node, ast.Name) and node.id == "__all__" for node in nodes)
    items = getattr(tables.get("__all__"), "elts", None)
    if mentions != 1 or items is None or not all(isinstance(i, ast.Constant) for i in items):
        return None
    return [str(item.value) for item in items]


def _strings(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield from filter(str.isidentifier, [each.value])


def _namespace_writes(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Call) and dotted(node.func) in _NAMESPACES:
            yield "namespace"
        elif isinstance(node, ast.Attribute) and dotted(node) in ("sys.modules", "_sys.modules"):
            yield "module"


def _writes_globals(node: ast.AST) -> bool:
    """OpenCV first gives them a name."""
    is_write = isinstance(node, ast.Attribute | ast.Subscript | ast.Assign)
    inner = getattr(node, "value", None)
    return is_write and isinstance(inner, ast.Call) and dotted(inner.func) == "globals"


def _reaches_own_namespace(statement: ast.Assign | ast.Expr) -> bool:
    """Whether it is like `globals()[name] = value`, or `this = sys.modules[__name__]`."""
    parts = [statement.value, *getattr(statement, "targets", ())]
    if isinstance(statement.value, ast.Call):
        parts += [statement.value.func, *statement.value.args[:1]]
    for part in parts:
        if isinstance(part, ast.Subscript) and dotted(part.value) == "sys.modules":
            return dotted(part.slice) == "__name__"
        inner = part.value if isinstance(part, ast.Subscript | ast.Attribute) else part
        if isinstance(inner, ast.Call) and dotted(inner.func) == "globals":
            return True
    return False


def _replaces_modules(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and (dotted(node.value) or "").endswith("sys.modules")
    )


def _forwards(hook: ast.AST, tables: dict[str, ast.expr]) -> bool:
    """Whether a `__getattr__` may serve names that its module does not spell."""
    if isinstance(hook, ast.ClassDef):
        return False
    if not isinstance(hook, ast.FunctionDef):
        return not any(isinstance(n, ast.Name) and n.id in tables for n in ast.walk(hook))
    untested = (each for each in hook.body if not isinstance(each, ast.If))
    return any(
        isinstance(node, ast.Return)
        and not any(isinstance(n, ast.Name) and n.id in tables for n in ast.walk(node))
        for statement in untested
        for node in ast.walk(statement)
    )


def _rejected(hooks: Iterable[ast.AST], tables: dict[str, ast.expr]) -> Iterator[str]:
    """Yields the names that a hook tests for only to raise, or whose row in its table is None."""
    for node in (node for hook in hooks for node in ast.walk(hook)):
        if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise):
            test = node.test
            serves = any(isinstance(each, ast.Return) for each in top_level(node.body))
            if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In | ast.Eq):
                yield from () if serves else _keys(test.comparators[0], tables)
        elif isinstance(node, ast.Name) and isinstance(table := tables.get(node.id), ast.Dict):
            for key, value in zip(table.keys, table.values, strict=True):
                last = value.elts[-1] if isinstance(value, ast.Tuple) and value.elts else None
                if key and isinstance(last, ast.Constant) and last.value is None:
                    yield from _strings(key)


def _only_warned_of(hooks: Iterable[ast.AST], tables: dict[str, ast.expr]) -> Iterator[str]:
    """Yields the names of a table that a hook consults only for a warning, before it raises."""
    for hook in (h for h in hooks if isinstance(h, ast.FunctionDef)):
        used = [node.id for node in ast.walk(hook) if isinstance(node, ast.Name)]
        for statement in hook.body if isinstance(hook.body[-1], ast.Raise) else ():
            match statement:
                case ast.If(
                    ast.Compare(ops=[ast.In()], comparators=[ast.Name(name) as table]),
                    [ast.Expr(ast.Call(function))],
                ) if used.count(name) == 1 and (dotted(function) or "").endswith("warn"):
                    yield from _keys(table, tables)


def _keys(node: ast.expr, tables: dict[str, ast.expr]) -> Iterator[str]:
    node = tables.get(dotted(node) or "", node)
    if isinstance(node, ast.DictComp):
        node = node.generators[0].iter
    for item in getattr(node, "keys", None) or getattr(node, "elts", [node]):
        first = item.elts[0] if isinstance(item, ast.Tuple) and item.elts else item
        yield from _strings(first) if isinstance(first, ast.Constant) else ()
