"""Writing down what a project's instructions and imports ask for, as a requirements file."""

from pathlib import Path

from cudalock.errors import BadInput
from cudalock.lock.earlier import public_versions
from cudalock.model.ecosystems import key_name
from cudalock.project.reading import is_instructions
from cudalock.workflow.inputs.merge import Inputs
from cudalock.workflow.solving import Solved

REQUIREMENTS = Path("requirements.txt")


def declaring_files(inputs: Inputs) -> list[str]:
    return [path for path in inputs.settings.files if not is_instructions(path)]


def check_undeclared(inputs: Inputs) -> None:
    """Raises `BadInput` unless it is a project that has no file of requirements."""
    if files := declaring_files(inputs):
        raise BadInput(f"--save-requirements: the project has its requirements in {files[0]}")
    if not inputs.is_inferred:
        raise BadInput("--save-requirements is for what a project's instructions and imports name")


def requirements_text(target: Solved) -> str:
    """A package whose version the instructions name gets the version that was locked."""
    request, locked = target.request, public_versions(target.lock)
    asked = {key_name(each.name): each for each in request.requirements}
    # A repair adds what only a file that no script is sure to import needs.
    repaired = [s.package for s in request.observed if not (s.versions or s.cause.package)]
    lines, seen = [], set[str]()
    for file, names in (*target.taken.items(), ("the other imports", repaired)):
        if new := [name for name in names if name in locked and name not in seen]:
            lines.append(f"# From {file if file.isprintable() else ascii(file)}")
        for name in new:
            text, _, marker = str(asked.get(name, name)).partition(";")
            is_stated = name in dict(request.preferred) and not (
                name in asked and asked[name].specifier
            )
            lines.append(text + f"=={locked[name]}" * is_stated + f";{marker}" * bool(marker))
        seen.update(new)
    return "".join(f"{line}\n" for line in lines)
