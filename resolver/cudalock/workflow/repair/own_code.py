"""What to do about an import of a project's own code that no package can mend."""

from pathlib import Path

from cudalock.project.code.imported import ProjectCode


def own_cure(name: str, code: ProjectCode) -> str:
    """`name` is one of those that the code misses."""
    file = next((each.file for each in code.missing if each.name == name), "")
    if name.startswith("."):
        return f"make the relative imports in {file} absolute, since it is loaded in no package"
    parent, _, last = name.rpartition(".")
    if stem := next((each for each in code.compiled if Path(each).name == last), None):
        command = "`cudalock run -- python setup.py build_ext --inplace`"
        return f"compile {stem}.pyx, as by `cudalock add cython` and {command} in its folder"
    for above in Path(file).parents:
        folder = above.joinpath(*parent.split("."))
        if Path(f"{folder}.py").is_file() and (folder / f"{last}.py").is_file():
            place = folder.as_posix()
            return f"create an empty {place}/__init__.py, since {place}.py hides that folder"
    return "mend the project's own code"
