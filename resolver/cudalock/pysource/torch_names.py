"""The modules of a torch wheel and the names that each may define.

A name is listed if any path through the module binds it, so one that is not listed is absent,
unless the module is marked as open. The entries are those of `model.names`.
"""

import ast
import re
from collections.abc import Iterator

from cudalock.binary.members import Archive
from cudalock.model import names
from cudalock.model.ecosystems import TORCH
from cudalock.pysource.modules import (
    Scope,
    dotted,
    imported_module,
    module_paths,
    parse,
    prefixes,
    read_source,
    statements,
    top_level,
)

# torch's own tests, which are a fifth of its source and no part of its interface.
_SKIPPED = "torch.testing._internal"
# libtorch_python adds names to these modules as it starts.
_EXTENDED_NATIVELY = (TORCH, "torch.cuda", "torch.sparse", "torch.cuda.sparse", "torch.xpu")
_INVENTS_NAMES = {"globals", "locals", "vars", "exec", "setattr", "install_config_module"}
_MENTION = re.compile(rb"torch\.([a-zA-Z]\w*)")


def read_names(wheel: Archive) -> set[str]:
    files = set(wheel.names())
    paths = {
        module: path
        for module, path in module_paths(wheel.names()).items()
        if module.partition(".")[0] == TORCH and not module.startswith(f"{_SKIPPED}.")
        if not module.startswith("torch.lib.")
    }
    entries: set[str] = set()
    bound: dict[str, set[str]] = {module: {names.ANY} for module in _EXTENDED_NATIVELY}
    stars: dict[str, list[str]] = {}
    for module, path in paths.items():
        entries.update(map(names.module, prefixes(module)))
        own = bound.setdefault(module, set())
        tree = parse(wheel, path) if path.endswith(".py") and module != _SKIPPED else None
        # What `torch` itself puts into `sys.modules` is all below `torch._C`.
        if tree is None or (module != TORCH and any(map(_replaces_modules, top_level(tree.body)))):
            entries.add(names.any_module_in(module))
            own.add(names.ANY)
        stem = module.replace(".", "/")
        stubs = [stub for stub in (f"{stem}.pyi", f"{stem}/__init__.pyi") if stub in files]
        for file, parsed in [(path, tree), *((stub, parse(wheel, stub)) for stub in stubs)]:
            if parsed:
                own.update(_bindings(parsed))
                entries.update(_assigned_elsewhere(parsed))
                stars.setdefault(module, []).extend(
                    imported_module(node, file, module)
                    for node in top_level(parsed.body)
                    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
                )
    # The stubs lag behind what `torch` gets natively, such as new dtypes. Its own code does not.
    for path in (path for path in paths.values() if path.endswith(".py")):
        bound[TORCH].update(map(bytes.decode, _MENTION.findall(read_source(wheel, path) or b"")))
    # `torch` takes its operators from here, and only the stub lists them.
    operators = "torch/_C/_VariableFunctions.pyi"
    if operators in files and (parsed := parse(wheel, operators)):
        bound[TORCH].update(_bindings(parsed))
    for module in paths:
        sources = [module]
        for source in sources:
            sources += [each for each in stars.get(source, ()) if each not in sources]
            entries.update(f"{module}.{name}" for name in bound.get(source, [names.ANY]))
            # A star also brings the submodules that have been imported.
            prefix = f"{source}."
            children = (m.removeprefix(prefix) for m in paths if m.startswith(prefix))
            if source != module:
                entries.update(f"{module}.{child.partition('.')[0]}" for child in children)
    return entries


def _bindings(tree: ast.Module) -> Iterator[str]:
    for node in top_level(tree.body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias) and node.name != "*":
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, Scope):
            yield names.ANY if node.name == "__getattr__" else node.name
        elif isinstance(node, ast.Call) and dotted(node.func) in _INVENTS_NAMES:
            yield names.ANY
    for node in statements(tree):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Assign | ast.Expr) and _reaches_own_namespace(node):
            yield names.ANY


def _reaches_own_namespace(statement: ast.Assign | ast.Expr) -> bool:
    """Such as `globals()[name] = value`, or `this = sys.modules[__name__]`."""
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


def _assigned_elsewhere(tree: ast.Module) -> Iterator[str]:
    """Such as `torch.nn.functional.name = value`."""
    for node in statements(tree):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if (name := dotted(target) or "").startswith("torch."):
                yield name
