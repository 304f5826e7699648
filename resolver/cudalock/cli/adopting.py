"""Starting a first `sync` from a venv that another tool made."""

from argparse import Namespace
from importlib.metadata import Distribution
from pathlib import Path

from cudalock.cli.requirements import public_requirement
from cudalock.install.prefix.layout import distributions, read_receipt, venv_python
from cudalock.install.prefix.origins import origin_of
from cudalock.lock.inputs import portable
from cudalock.project.collected import EDITABLE
from cudalock.urls import local_path


def hand_installed(prefix: Path) -> dict[str, Distribution]:
    """Returns the packages of a venv that cudalock did not make, and otherwise none."""
    return distributions(prefix) if venv_python(prefix) and not read_receipt(prefix) else {}


def keep_sources(job: Namespace, installed: dict[str, Distribution]) -> None:
    """Constrains each package that came from a folder, a repository or a labelled wheel to it.

    On an index its name may be a stranger's, or the release that the user has forked.
    """
    texts = []
    for name, distribution in installed.items():
        if origin := origin_of(distribution):
            path = local_path(origin.url)
            is_there = path and path.exists() and path.resolve() != Path.cwd().resolve()
            is_own_build = origin.is_folder or "+" in (distribution.version or "")
            if (is_there and is_own_build) or origin.url.startswith("git+"):
                texts.append(f"{EDITABLE * origin.is_editable}{name} @ {origin.url}")
    if texts:
        job.constrain = [*job.constrain, *texts]
        recorded = (portable(public_requirement(text), job.output.parent) for text in texts)
        job.flags["constraints"] = [*job.flags.get("constraints", ()), *recorded]
