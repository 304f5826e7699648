"""What a search chooses between: a `Release` has files, and one that is `Recorded` has none."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property

from packaging.version import Version

from cudalock.facts.publishers import Label
from cudalock.model.causes import NO_FAULT, Cause, Problem, Verdict


class Offer:
    """One version of a package."""

    direct = False
    """Whether it was named by a URL or a path."""
    folder = ""
    """The CUDA variant of a build that only its place on PyTorch's index tells from PyPI's."""

    def __init__(self, name: str, version: Version) -> None:
        self.name = name
        self.version = version

    def __repr__(self) -> str:
        return f"{self.name} {self.version}"

    @cached_property
    def verdict(self) -> Verdict:
        """What is known without reading it."""
        return NO_FAULT

    @property
    def published(self) -> datetime | None:
        return None

    @property
    def label(self) -> Label | None:
        """What the version of a publisher's wheel says that it was built for."""
        return None

    @property
    def must_compile(self) -> bool:
        return False

    @property
    def on_request(self) -> bool:
        """Whether only a need that names it exactly can have it."""
        return False

    @property
    def is_wheel(self) -> bool:
        return False

    @property
    def is_small(self) -> bool:
        """Whether it is known to be too small for its build to take long."""
        return False

    @property
    def filename(self) -> str:
        """The name of its file for messages, or nothing if it has none."""
        return ""

    def has(self, problem: Problem, source: str = "") -> Cause:
        """Returns the cause in which this release has the problem."""
        return Cause(problem, self.name, str(self.version), source)

    def inherits(self, cause: Cause) -> Cause:
        """Returns a cause of something that this release stands for, as its own."""
        return replace(cause, package=self.name, version=str(self.version))
