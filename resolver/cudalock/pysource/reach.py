"""Following imports within one release, to all that they use of other packages."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from cudalock.pysource.modules import STRAY_FOLDERS, prefixes
from cudalock.pysource.python_code import Oracle, PythonCode
from cudalock.pysource.uses import ANY_CHILD, Doubt, NameUse, UseKind
from cudalock.pysource.walk import Walk

MAX_MODULES = 2000
"""The most modules that are followed in one release."""
_MAX_DEPTH_OFFERED = 2
_ASIDE = re.compile(
    r"(bench(mark)?|cli|command|compat|contrib|deprecated|experimental|extern(al)?|integration"
    r"|legacy|plugin|sandbox|third_party|tool|vendor(ed)?)s?"
)
_MAX_NAME = 200
"""The longest name that is followed. Aliases such as `from .a import a` lengthen one for ever."""
_ADDED = "+"
"""Before a module, it asks whether that can be added, and not whether it is there."""


class Reached(NamedTuple):
    """A dotted name that something outside a release asks for."""

    name: str
    is_lazy: bool = False
    """Whether it may never be asked for, so that it is no reason to add an optional package."""


def reach(
    code: PythonCode,
    entries: Iterable[Reached],
    present: Set[str],
    can_add: Callable[[str], object],
    *,
    is_deep: bool = True,
) -> dict[NameUse, str]:
    """Returns what the entries use of other packages, each with a file that has it.

    `present` has the top modules and packages that are there. `can_add` is asked of others.
    """
    ordered = sorted(entries)

    def oracle(word: str) -> bool:
        return bool(can_add(word[1:])) if word.startswith(_ADDED) else word in present

    def work(ask: Oracle) -> list[Any]:
        walk = _ReachWalk(code, ordered, ask, is_deep)
        return [(use.to_row(), path) for use, path in unpatched(walk.found, walk.patched).items()]

    question = hashlib.sha256(repr((is_deep, ordered)).encode()).hexdigest()
    return {NameUse.from_row(row): path for row, path in code.recalled(question, work, oracle)}


def loaded_by(code: PythonCode, names: Iterable[str]) -> Set[str]:
    """Returns the modules that importing those names loads, with no other package there."""
    return _ReachWalk(code, sorted(map(Reached, names)), lambda _: False, True).loaded


def unpatched(uses: dict[NameUse, str], patched: Set[str]) -> dict[NameUse, str]:
    """Returns the uses, less those of names that the code puts back for releases that lack them."""
    return {use: path for use, path in uses.items() if patched.isdisjoint(prefixes(use.name))}


def settled(use: NameUse, *, is_lazy: bool = False) -> NameUse:
    """Returns a use without the conditions that no longer matter once it has been reached."""
    if not (use.when or use.doubt or is_lazy):  # Most are, and flags are slow to combine.
        return use
    doubt = use.doubt & Doubt.NEWER | (Doubt.LAZY if is_lazy else Doubt.NONE)
    return use._replace(when=(), doubt=doubt)


def front(code: PythonCode, present: Set[str]) -> list[Reached]:
    """Returns what a user of a package imports first, and what that offers to load next."""

    def work(is_present: Oracle) -> list[tuple[Any, ...]]:
        return list(map(tuple, _front(code, is_present)))

    return [Reached(*row) for row in code.recalled("front", work, present.__contains__)]


def _front(code: PythonCode, is_present: Oracle) -> Iterator[Reached]:
    for top in code.entry_points:
        yield Reached(top)
        offered = [top]
        for module in offered:
            for name in _offered_by(code, module, is_present, is_top=module == top):
                home = code.modules_of(name)[-1]
                # Deeper packages are the long tail, as the hundreds in `transformers.models` are.
                depth = home.count(".") - top.count(".") + code.is_package(home)
                if depth <= _MAX_DEPTH_OFFERED and home not in offered:
                    offered.append(home)
                    yield Reached(home, is_lazy=True)


def _offered_by(code: PythonCode, module: str, is_present: Oracle, *, is_top: bool) -> list[str]:
    """Returns a module's lazy names, and for a top one its subpackages and those in `__all__`."""
    lazy = (use for use in code.module(module).uses if Doubt.LAZY in use.doubt)
    names = [use.name for use in lazy if all(map(is_present, use.when))]
    for name in _children(code, module) if is_top else ():
        is_main = code.is_package(f"{module}.{name}") and not _ASIDE.fullmatch(name)
        if is_main or name in (code.interface(module).exported or ()):
            names.append(f"{module}.{name}")
    return list(filter(code.modules_of, names))


def _children(code: PythonCode, package: str) -> list[str]:
    """Returns the names of a package's public submodules."""
    parts = (each.rpartition(".") for each in sorted(code.paths))
    names = (last for parent, _, last in parts if parent == package and last not in STRAY_FOLDERS)
    return [name for name in names if not name.startswith(("_", "test", "conftest", "setup"))]


def _child_imports(code: PythonCode, package: str) -> list[NameUse]:
    return [NameUse(UseKind.IMPORT, f"{package}.{each}") for each in _children(code, package)]


class _ReachWalk(Walk):
    """A walk over every use whose packages are present. It defers those that are lazy."""

    def __init__(
        self, code: PythonCode, entries: Iterable[Reached], ask: Oracle, is_deep: bool
    ) -> None:
        super().__init__()
        self._code, self._ask, self._is_deep = code, ask, is_deep
        self.found: dict[NameUse, str] = {}
        """The uses of other packages, each with its file."""
        self._seen: set[NameUse] = set()
        for name, is_lazy in entries:
            self.add([NameUse(UseKind.IMPORT, name)], defer=is_lazy)
        self.run()

    def _follow(self, use: NameUse, file: str) -> Sequence[str]:
        if use.when and not all(map(self._ask, use.when)):
            return ()
        if (plain := settled(use)) in self._seen:
            return ()
        self._seen.add(plain)
        modules = self._code.modules_of(use.name)
        if file and not modules:
            self.found[settled(use, is_lazy=self.is_deferred)] = file
        if not modules or Doubt.NEWER in use.doubt or (file and not self._is_deep):
            return ()
        return modules if self._is_deep else modules[-1:]

    def _load(self, module: str) -> bool:
        """Passes over a lazy module that is for an optional package which is not there."""
        code = self._code
        if len(self.loaded) >= MAX_MODULES:
            return False
        own = code.module(module)
        uses = [use for use in own.uses if Doubt.LAZY not in use.doubt]
        if self.is_deferred:
            needed = {use.top for use in uses if use.kind is UseKind.IMPORT and use == settled(use)}
            if not all(self._ask(m) or self._ask(_ADDED + m) for m in sorted(needed - code.tops)):
                return False
        # It has a computed `__all__`, as a rule.
        if own.has_star and module in code.interface(module).stars:
            uses += _child_imports(code, module)
        self.patched.update(own.patched)
        self.add(uses, code.paths[module])
        return True

    def _arrive(self, use: NameUse, file: str, module: str) -> None:
        """Goes on to where the name is from, which may be another package, or into a function."""
        code = self._code
        first, dot, rest = use.name[len(module) + 1 :].partition(".")
        if not (first and self._is_deep):
            return
        own = code.module(module)
        if first == ANY_CHILD:
            self.add(_child_imports(code, module), file, defer=True)
        elif (target := own.aliases.get(first)) == use.name:
            self.add(code.called(target) if use.kind is UseKind.CALL else (), file)
        elif target:
            if len(use.name) < _MAX_NAME and (rest or use.kind is UseKind.CALL):
                kind = UseKind.ATTRIBUTE if use.kind is UseKind.IMPORT else use.kind
                self.add([use._replace(kind=kind, name=target + dot + rest)], file)
        elif code.modules_of(home := code.lazy_home(module, first)):
            self.add([NameUse(UseKind.IMPORT, home)], file or code.paths[module], defer=True)
