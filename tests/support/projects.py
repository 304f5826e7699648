"""Source trees whose build backend needs nothing, and git repositories of them."""

import subprocess
from pathlib import Path

from cudalock.sources.uv import python_in
from support.packages import metadata_text

_BACKEND = """import os, zipfile

def _build(folder, members):
    members["{name}-1.0.dist-info/METADATA"] = {metadata!r}
    wheel = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    members["{name}-1.0.dist-info/WHEEL"] = wheel
    scripts = {{}}
    if "scripts" in open("pyproject.toml").read():  # Another test may build on an older Python.
        import tomllib
        scripts = tomllib.load(open("pyproject.toml", "rb"))["project"]["scripts"]
    lines = ["[console_scripts]", *map(" = ".join, scripts.items())]
    members["{name}-1.0.dist-info/entry_points.txt"] = "\\n".join(lines)
    members["{name}-1.0.dist-info/RECORD"] = ""
    with zipfile.ZipFile(os.path.join(folder, "{name}-1.0-py3-none-any.whl"), "w") as archive:
        for path, text in members.items():
            archive.writestr(path, text)
    return "{name}-1.0-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    return _build(folder, {{"{name}.py": open("{name}.py").read()}})

def build_editable(folder, *_, **__):
    # Before 3.13, Python reads it in Windows' code page.
    here = os.getcwd().encode("mbcs") if os.name == "nt" else os.getcwd()
    return _build(folder, {{"{name}.pth": here}})
"""


def add(index, name, version, code="", **options):
    index.add(name, version, files={f"{name}/__init__.py": code}, **options)


def start_project(index):
    """It requires `app`, and `base` has dropped `old` in its third release."""
    for version in range(1, 5):
        add(index, "base", str(version), "old = 1" * (version < 3))
    add(index, "app", "1", "import base", requires=["base"])
    Path("requirements.txt").write_text("app\n")


def imports(code, prefix=".venv"):
    return not subprocess.run([python_in(Path(prefix)), "-c", code], check=False).returncode


def write_files(files):
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8", newline="\n")


def write_project(folder, name, requires, *, is_static=True, code="", tools=()):
    text = f'[build-system]\nrequires = {list(tools)}\nbuild-backend = "backend"\n'
    text += 'backend-path = ["."]\n'
    if is_static:
        text += f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {requires}\n'
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(text)
    (folder / f"{name}.py").write_text(code)
    backend = _BACKEND.format(name=name, metadata=metadata_text(name, "1.0", requires))
    (folder / "backend.py").write_text("".join(f"import {tool}\n" for tool in tools) + backend)


def commit(folder, tag=None):
    def git(*arguments):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.invalid")
        return subprocess.check_output(["git", *identity, "-C", folder, *arguments], text=True)

    git("init", "--quiet", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--quiet", "--message=change")
    if tag:
        git("tag", "--annotate", "--message=release", tag)
    return git("rev-parse", "HEAD").strip()
