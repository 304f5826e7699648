"""The files in which Rust, .NET, Julia and Java projects name their wrapper of libtorch."""

from pathlib import Path

from cudalock.project.collected import Collected
from cudalock.project.editing.draft import Drafts, Editor


def is_manifest(path: Path) -> bool:
    """Returns whether a file is of one of those kinds."""
    return False


def manifests_in(folder: Path) -> list[Path]:
    """Returns a project's files that name a wrapper."""
    return []


def read_manifest(path: Path, collected: Collected) -> None:
    """Adds the wrapper that a file asks for. Raises `BadInput`."""
    raise NotImplementedError


def editor_for(path: Path, drafts: Drafts) -> Editor:
    raise NotImplementedError
