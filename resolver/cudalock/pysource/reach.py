"""Following imports within one release, to all that they use of other packages."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from cudalock.pysource.modules import STRAY_FOLDERS, prefixes
from cudalock.pysource.python_code import PythonCode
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


class Reached(NamedTuple):
    """A dotted name that something outside a release asks for."""

    name: str
    is_lazy: bool = False
    """Whether it may never be asked for, so that it is no reason to add an optional package."""


@dataclass(frozen=True)
class Reach:
    uses: dict[NameUse, str]
    """The uses of other packages, each with a file that has it."""
    modules: Set[str]


def reach(
    code: PythonCode,
    entries: Iterable[Reached],
    present: Set[str],
    can_add: Callable[[str], object] = lambda _: False,
    *,
    is_deep: bool = True,
) -> Reach:
    """Returns the modules that the entries load, and what those use of other packages.

    `present` has the top modules and packages that are there. `can_add` is asked of others.
    """
    walk = _ReachWalk(code, present, can_add, is_deep)
    for name, is_lazy in sorted(entries):
        walk.add([NameUse(UseKind.IMPORT, name)], defer=is_lazy)
    walk.run()
    return Reach(unpatched(walk.found, walk.patched), walk.loaded)


def unpatched(uses: dict[NameUse, str], patched: Set[str]) -> dict[NameUse, str]:
    """Returns the uses, less those of names that the code puts back for releases that lack them."""
    return {use: path for use, path in uses.items() if patched.isdisjoint(prefixes(use.name))}


def settled(use: NameUse, *, is_lazy: bool = False) -> NameUse:
    """Returns a use without the conditions that no longer matter once it has been reached."""
    if not (use.when or use.doubt or is_lazy):  # Most are, and flags are slow to combine.
        return use
    doubt = use.doubt & Doubt.NEWER | (Doubt.LAZY if is_lazy else Doubt.NONE)
    return use._replace(when=(), doubt=doubt)


def front(code: PythonCode, present: Set[str]) -> Iterator[Reached]:
    """Yields what a user of a package imports first, and what that offers to load next."""
    for top in code.entry_points:
        yield Reached(top)
        offered = [top]
        for module in offered:
            for name in _offered_by(code, module, present, is_top=module == top):
                home = code.modules_of(name)[-1]
                # Deeper packages are the long tail, as the hundreds in `transformers.models` are.
                depth = home.count(".") - top.count(".") + code.is_package(home)
                if depth <= _MAX_DEPTH_OFFERED and home not in offered:
                    offered.append(home)
                    yield Reached(home, is_lazy=True)


def _offered_by(code: PythonCode, module: str, present: Set[str], *, is_top: bool) -> list[str]:
    """Returns a module's lazy names, and for a top one its subpackages and those in `__all__`."""
    own = code.module(module)
    names = [use.name for use in own.uses if use.doubt & Doubt.LAZY and present >= {*use.when}]
    for name in _children(code, module) if is_top else ():
        is_main = code.is_package(f"{module}.{name}") and not _ASIDE.fullmatch(name)
        names += [f"{module}.{name}"] if is_main or name in (own.interface.exported or ()) else []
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
        self, code: PythonCode, present: Set[str], can_add: Callable[[str], object], is_deep: bool
    ) -> None:
        super().__init__()
        self._code, self._present, self._can_add, self._is_deep = code, present, can_add, is_deep
        self.found: dict[NameUse, str] = {}
        """The uses of other packages, each with its file."""
        self._seen: set[NameUse] = set()

    def _follow(self, use: NameUse, file: str) -> Sequence[str]:
        if use.when and not self._present >= {*use.when}:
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
            if not all(map(self._can_add, sorted(needed - code.tops - self._present))):
                return False
        if module in own.interface.stars:  # With a computed `__all__`, as a rule.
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
        elif own.interface.is_dynamic and code.modules_of(home := code.target(module, first) or ""):
            self.add([NameUse(UseKind.IMPORT, home)], file or code.paths[module], defer=True)
