"""The steps of an exported Dockerfile, run without Docker in a folder that has nothing else."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.projects import commit, write_project
from support.systems import needs_linux

# For the `uv` on the loopback index. This uvx has the wheel's dependencies at hand.
UV = f"""import os, subprocess, sys, tempfile, zipfile

def uv():
    os.execv({find_uv_bin()!r}, ["uv", *sys.argv[1:]])

def uvx():
    wheel, _, *words = sys.argv[sys.argv.index("--from") + 1 :]
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(wheel.partition("[")[0]).extractall(folder)
        check = f"import cudalock_data as d; assert d.__file__.startswith({{folder!r}})"
        start = [{sys.executable!r}, "-c", f"{{check}}; import cudalock.__main__"]
        sys.exit(subprocess.call([*start, *words], env=os.environ | {{"PYTHONPATH": folder}}))
"""


def build(context, root):
    """Returns a function that runs Python code as the image's entry point would."""
    needs_linux("it runs the steps of an image")
    text = (context / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<![\w.])/(tmp|opt|app)\b", rf"{root}/\1", text)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    for folder in ("tmp", "app"):
        (root / folder).mkdir(parents=True)
    steps = [line.split(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    for verb, rest in steps:
        if verb == "COPY":
            *flags, names = re.split(r" (?=\[)", rest, maxsplit=1)
            for name in json.loads(names)[:-1]:
                found = glob.glob(name, root_dir=context)
                subprocess.run(["cp", "-RL", *flags, *found, root / "app"], check=True, cwd=context)
        elif verb == "RUN" and not rest.startswith("apt-get"):
            assert "--mount=from=" not in rest
            for source, target in re.findall(r"--mount=source=(\S+),target=(\S+)", rest):
                shutil.copy(context / source, target)
            command = re.sub(r"--mount=\S+", "", rest)
            subprocess.run(command, shell=True, check=True, cwd=root / "app", env=variables)
    entry = json.loads(dict(steps)["ENTRYPOINT"])
    return lambda code: subprocess.check_output([*entry, "python", "-c", code], text=True, cwd="/")


@pytest.fixture
def tools(index, for_linux):
    scripts = "[console_scripts]\nuv = tools:uv\nuvx = tools:uvx\n"
    index.add("uv", files={"tools.py": UV, "uv-1.0.dist-info/entry_points.txt": scripts})
    index.add("lib", files={"lib/__init__.py": "NAME = 'locked'"})


@pytest.mark.parametrize("conda", [[], ["conda:python"]])
def test_an_exported_folder_is_enough(tools, channel, cudalock, tmp_path, conda):
    assert cudalock("resolve", "lib", *conda).code == 0
    assert cudalock("export", "--format=dockerfile", "--output-dir", tmp_path / "out").code == 0
    assert len(list((tmp_path / "out").iterdir())) == 2 + len(conda)
    run = build(tmp_path / "out", tmp_path / "image")
    assert run("import lib; print(lib.NAME, lib.__file__)").startswith(f"locked {tmp_path}/image")


def test_a_project_is_built_in_its_own_folder(tools, cudalock, tmp_path):
    write_project(Path(), "mine", ["lib"], code="from lib import NAME")
    assert cudalock("resolve").code == 0
    assert cudalock("export", "--format=dockerfile", "--output-dir=out").code == 2
    Path("Dockerfile").write_text(cudalock("export", "--format=dockerfile").out)
    assert build(Path.cwd(), tmp_path / "image")("import mine; print(mine.NAME)") == "locked\n"


@pytest.mark.parametrize("has_ignore_file", [False, True])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_only_the_projects_own_files_enter(tools, cudalock, tmp_path, is_tracked, has_ignore_file):
    def make(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")

    wanted = ["README.md", "pkg/__init__.py", "pkg/data/a b.json", "scripts/train.py"]
    write_project(Path(), "mine", ["lib"])
    make(*wanted, ".env", "pkg/.env.local", "pkg/tls.pem", "uv.toml")
    make(*[".dockerignore"] * has_ignore_file)
    Path("pkg/link.py").symlink_to("../.env")
    if is_tracked:
        commit(Path())
        make("pkg/local_settings.py")
    make(".venv/a.py", "env/pyvenv.cfg", "env/a.py", "credentials.json", "outputs/best.pt")
    assert cudalock("resolve").code == 0
    Path("Dockerfile").write_text(cudalock("export", "--format=dockerfile").out)
    make("pkg/later.key")
    build(Path.cwd(), tmp_path / "image")
    app = tmp_path / "image/app"
    files = (each for each in app.rglob("*") if each.is_file() and each.suffix != ".pyc")
    usual = {"backend.py", "mine.py", "pylock.toml", "pyproject.toml"}
    assert {str(each.relative_to(app)) for each in files} == {*wanted, *usual}


@pytest.mark.parametrize(("password", "code"), [("hush", 2), ("${PASSWORD}", 0)])
def test_a_login_in_a_file_that_the_image_needs(tools, cudalock, password, code):
    write_project(Path(), "mine", ["lib"])
    assert cudalock("resolve").code == 0
    with Path("pyproject.toml").open("a") as file:
        file.write(f'[tool.uv]\nindex-url = "https://me:{password}@host/simple"')
    result = cudalock("export", "--format=dockerfile")
    assert (result.code, "hush" in result.out + result.err) == (code, False)


def test_history_is_only_mounted_for_a_version_that_comes_from_git(tools, cudalock):
    write_project(Path(), "mine", ["lib"])
    commit(Path())
    assert cudalock("resolve").code == 0
    assert ".git" not in cudalock("export", "--format=dockerfile").out
    with Path("pyproject.toml").open("a") as file:
        file.write("[tool.setuptools_scm]")
    lines = cudalock("export", "--format=dockerfile").out.splitlines()
    assert [each.strip(" \\") for each in lines if ".git" in each] == [
        "--mount=source=.git,target=/app/.git"
    ]


def test_a_folder_outside_the_context_is_refused(cudalock, tmp_path, for_linux):
    write_project(tmp_path / "other", "other", [])
    assert cudalock("resolve", "../other").code == 0
    result = cudalock("export", "--format=dockerfile")
    assert (result.code, "outside" in result.err) == (2, True)


@pytest.mark.real_index
@pytest.mark.heavy
def test_with_the_real_uv_and_conda(cudalock, tmp_path):
    channels = ("--channel=conda-forge", "--channel=nodefaults")
    assert cudalock("resolve", "conda:python=3.12", "six==1.16.0", *channels).code == 0
    Path("Dockerfile").write_text(cudalock("export", "--format=dockerfile").out)
    run = build(Path.cwd(), tmp_path / "image")
    assert run("import six, sys; print(six.__version__, sys.version_info[1])") == "1.16.0 12\n"
