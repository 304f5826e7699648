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
from cudalock.pysource.exports import Interface, read_namespace
from cudalock.pysource.modules import module_paths, parse, prefixes, read_source
from cudalock.pysource.syntax import dotted, statements

# torch's own tests, which are a fifth of its source and no part of its interface.
_SKIPPED = "torch.testing._internal"
# libtorch_python adds names to these modules as it starts.
_EXTENDED_NATIVELY = (TORCH, "torch.cuda", "torch.sparse", "torch.cuda.sparse", "torch.xpu")
_MENTION = re.compile(rb"torch(?<![a-z]torch)\.([a-zA-Z]\w*)")  # Not `functorch.compile`.


def read_names(wheel: Archive) -> set[str]:
    """Returns the entries for one wheel of torch."""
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
        stem = module.replace(".", "/")
        stubs = [stub for stub in (f"{stem}.pyi", f"{stem}/__init__.pyi") if stub in files]
        is_readable, is_open = path.endswith(".py") and module != _SKIPPED, True
        for file in [path, *stubs] if is_readable else stubs:
            if not (tree := parse(wheel, file)):
                continue
            found = read_namespace(tree, file, module)
            own.update(_listed(found))
            stars.setdefault(module, []).extend(found.stars)
            entries.update(_assigned_elsewhere(tree))
            if file == path:  # What `torch` itself puts into `sys.modules` is all below `torch._C`.
                is_open = module != TORCH and "module" in found.opaque
        if is_open:
            entries.add(names.any_module_in(module))
            own.add(names.ANY)
    # The stubs lag behind what `torch` gets natively, such as new dtypes. Its own code does not.
    for path in (path for path in paths.values() if path.endswith(".py")):
        bound[TORCH].update(map(bytes.decode, _MENTION.findall(read_source(wheel, path) or b"")))
    # `torch` takes its operators from here, and only the stub lists them.
    operators = "torch/_C/_VariableFunctions.pyi"
    if operators in files and (tree := parse(wheel, operators)):
        bound[TORCH].update(_listed(read_namespace(tree, operators, TORCH)))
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


def _listed(found: Interface) -> Iterator[str]:
    yield from found.names
    if {"hook", "namespace"}.intersection(found.opaque):
        yield names.ANY


def _assigned_elsewhere(tree: ast.Module) -> Iterator[str]:
    """Yields the targets of statements such as `torch.nn.functional.name = value`."""
    for node in statements(tree):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            if (name := dotted(target) or "").startswith("torch."):
                yield name
