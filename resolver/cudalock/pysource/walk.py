"""Following imports from module to module, as Python would run them.

`certain` walks a wheel for what it cannot load without, `reach` a release for all that it may use
of other packages, and `project.code.imported` a project's own files.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence

from cudalock.pysource.uses import NameUse


class Walk(ABC):
    """A breadth-first walk that loads each module once. A subclass says which uses count."""

    def __init__(self) -> None:
        self.loaded: set[str] = set()
        self.patched: set[str] = set()
        """The dotted names in other modules that the loaded ones assign to."""
        self.is_deferred = False
        """Whether the walk is past all that is sure to happen, and on to what only may."""
        self._sure: deque[tuple[NameUse, str]] = deque()
        self._deferred: deque[tuple[NameUse, str]] = deque()

    def add(self, uses: Iterable[NameUse], file: str = "", *, defer: bool = False) -> None:
        """Queues the uses in a file, or with none those that the walk starts from."""
        queue = self._deferred if defer or self.is_deferred else self._sure
        queue.extend((use, file) for use in uses)

    def run(self) -> None:
        """Follows the queued uses and all that they lead to, the deferred ones last."""
        while queue := self._sure or self._deferred:
            self.is_deferred = queue is self._deferred
            use, file = queue.popleft()
            if (modules := self._follow(use, file)) and all(map(self.enter, modules)):
                self._arrive(use, file, modules[-1])

    def enter(self, module: str) -> bool:
        """Loads a module if that has not been done, and returns whether it is loaded."""
        if module not in self.loaded and self._load(module):
            self.loaded.add(module)
        return module in self.loaded

    @abstractmethod
    def _follow(self, use: NameUse, file: str) -> Sequence[str]:
        """Takes note of a use, and returns the modules that it loads, outermost first."""

    @abstractmethod
    def _load(self, module: str) -> bool:
        """Reads a module and adds its uses. Returns False for one that is passed over."""

    def _arrive(self, use: NameUse, file: str, module: str) -> None:  # noqa: B027
        """May add what a use leads to within the innermost of its modules."""
