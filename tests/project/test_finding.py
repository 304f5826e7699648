"""Projects that say what they need in other places, or nowhere. All is loopback."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from cudalock.project.finding import project_files
from cudalock.sources.uv import python_in
from support.fakes import torch_wheel
from support.packages import sdist, wheel
from support.projects import add, imports, write_files, write_project
from support.systems import PYTHON, WHEEL_PLATFORM

A100 = ("--driver", "535.183.01", "--gpu", "A100", "--distro", "ubuntu:22.04")
ENVIRONMENT = "name: mine\ndependencies:\n  - python\n"
HEADER = '# /// script\n# requires-python = ">=3.9"\n# dependencies = [\n#   "lib<2",\n# ]\n# ///\n'
PIPFILE = """[[source]]
url = "https://pypi.org/simple"
verify_ssl = true
name = "pypi"

[packages]
Lib = "<2"
other = {version = "*", sys_platform = "== 'darwin'"}

[dev-packages]
tool = "*"
"""
SETUP_CFG = """[metadata]
name = mine

[options]
install_requires =
    lib<2  # why
    other; sys_platform == "darwin"

[options.extras_require]
dev = tool
"""


@pytest.fixture(autouse=True)
def published(index):
    for name in ("lib", "other", "tool"):
        for version in "12":
            add(index, name, version)


def taken():
    return tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"].get("taken")


def notebook(*lines):
    return json.dumps({"cells": [{"cell_type": "code", "source": list(lines)}]})


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \n").rstrip().encode(),
    ],
    ids=["plain", "windows", "untidy"],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Pipfile", PIPFILE),
        ("Pipfile.lock", '{"_meta": {}, "default": {"lib": {"version": "==1"}}}'),
        ("setup.cfg", SETUP_CFG),
        ("train.py", HEADER),
        ("code/requirements.txt", "lib<2\n"),
        ("requirements/base.txt", "lib<2\n"),
        ("requirement.txt", "lib<2\n"),
        ("README.md", "# Mine\n\n```sh\n$ pip install 'lib<2'\n```\n"),
        ("docs/INSTALL.rst", "Run::\n\n    python3 -m pip install -U lib==1\n"),
        (
            "Dockerfile",
            "FROM ubuntu\nRUN apt-get update && \\\n  pip3 install \\\n  lib==1 && ls\n",
        ),
        ("install.sh", "#!/bin/sh\n# pip install other\npip install --no-cache-dir lib==1 > log\n"),
        ("INSTALL.md", "mim install lib==1\n"),
        ("demo.ipynb", notebook("%pip install -q lib==1\n", "import lib")),
    ],
)
def test_each_kind_of_file(cudalock, name, text, save):
    write_files({name: ""})
    Path(name).write_bytes(save(text))
    assert cudalock("resolve").pins == {"lib": "1"}
    assert cudalock("resolve", "--check").code == 0


@pytest.mark.parametrize(
    ("name", "text", "flag"), [("Pipfile", PIPFILE, "--group"), ("setup.cfg", SETUP_CFG, "--extra")]
)
def test_a_section_is_chosen_and_the_file_is_never_edited(cudalock, name, text, flag):
    Path(name).write_text(text)
    assert cudalock("resolve", flag, "dev").pins == {"lib": "1", "tool": "2"}
    assert cudalock("resolve", flag, "none").code == 2
    assert "change it by hand" in cudalock("add", "other").err
    assert (Path(name).read_text(), Path("requirements.txt").exists()) == (text, False)


def test_pipenvs_lock_gives_the_versions_and_its_sources_keep_namesakes_out(cudalock, new_index):
    private = new_index()
    add(private, "other", "0.5")
    add(private, "tool", "9")
    source = f'[[source]]\nname = "own"\nurl = "{private.url}"\n\n[packages]\ntool = "*"\n'
    text = PIPFILE.partition("[packages]")[0] + source + 'lib = "*"\nother = {index = "own"}\n'
    write_files({"Pipfile": text, "Pipfile.lock": '{"default": {"lib": {"version": "==1"}}}'})
    assert cudalock("resolve").pins == {"lib": "1", "other": "0.5", "tool": "2"}
    assert cudalock("install").code == 0
    assert cudalock("resolve", "--upgrade").pins["lib"] == "2"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("Pipfile", '[packages]\nlib = {index = "gone"}\n', "no source named gone"),
        ("Pipfile.lock", "{", "not a valid lock"),
        ("setup.cfg", "install_requires = lib\n", "setup.cfg is not valid"),
        ("run.py", "# /// script\n# dependencies = [\n", "has no header"),
        ("run.py", HEADER.replace("# ///\n", "# [tool.uv.sources]\n# ///\n"), "cannot honour"),
    ],
)
def test_a_broken_file_is_named(cudalock, name, text, cause):
    Path(name).write_text(text)
    result = cudalock("resolve")
    assert (result.code, cause in result.err) == (2, True)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("requirements.txt Pipfile README.md", "requirements.txt"),
        ("Pipfile code/requirements.txt", "Pipfile"),
        (
            "requirements/base.txt requirements/dev.txt requirements/gpu.txt",
            "requirements/base.txt",
        ),
        ("code/requirements.txt code/a/requirements.txt README.md", "code/requirements.txt"),
        ("env.yaml config.yaml reqs.txt", "env.yaml"),
        ("requirements-dev.txt docs/requirements.txt README.md train.py", "README.md"),
        ("train.py tools/x.py tools/requirements.txt INSTALL.md", "INSTALL.md"),
        ("train.py demo.ipynb Dockerfile README.md", "README.md Dockerfile"),
        ("third_party/a/requirements.txt", ""),
    ],
)
def test_the_order_of_authority(files, expected):
    write_files({name: ENVIRONMENT * (name == "env.yaml") for name in files.split()})
    assert project_files(Path()).paths == tuple(expected.split())


def test_of_several_files_the_user_or_the_readme_names_one(cudalock):
    write_files({"a/requirements.txt": "lib\n", "b/requirements.txt": "other\n"})
    result = cudalock("sync")
    assert result.code == 2
    assert "a/requirements.txt, b/requirements.txt" in result.err and "-r" in result.err
    Path("README.md").write_text("pip install -r b/requirements.txt\n")
    assert cudalock("resolve").pins == {"other": "2"}
    assert taken() == {"b/requirements.txt": ["other"]}
    assert cudalock("resolve", "-r", "a/requirements.txt", "--fresh").pins == {"lib": "2"}


def test_instructions_stay_text_and_their_places_are_not_used(cudalock, new_index):
    elsewhere = new_index()
    add(elsewhere, "lib", "9")
    readme = f"""Run `pip install lib`, and never pip install anything else.

    pip install $(touch ran) `touch ran` "unclosed
    pip install other --extra-index-url {elsewhere.url.replace("//", "//me:hunter2@")}
    pip install git+{elsewhere.url}/tool.git
    pip install nonesuch <name>
    conda install ffmpeg -c somewhere
"""
    Path("README.md").write_text(readme)
    result = cudalock("resolve")
    assert (result.pins, elsewhere.paths(), Path("ran").exists()) == ({"lib": "2"}, [], False)
    for said in ("which was not used", "stranger's", "tool.git", "nonesuch", "conda's ffmpeg"):
        assert said in result.err
    assert "hunter2" not in result.err + result.out
    assert "README.md: lib" in result.out
    assert taken() == {"README.md": ["lib"]}


def test_of_alternatives_the_versions_are_taken_and_the_host_chooses(cudalock, index):
    for version, cuda in (("2.5.1", "12.4"), ("2.10.0", "12.8"), ("2.11.0", "13.0")):
        index.publish(torch_wheel(version, cuda=cuda))
    readme = """conda install pytorch={0} cpuonly -c pytorch
conda install pytorch=={0} pytorch-cuda=11.8 -c pytorch -c nvidia
pip install torch=={0}+cu118 --index-url https://download.pytorch.org/whl/cu118
"""
    Path("README.md").write_text(readme.format("2.5.1"))
    assert cudalock("resolve", *A100).pins == {"torch": "2.5.1"}
    Path("README.md").write_text(readme.format("2.10.0"))
    assert cudalock("resolve", "--check").code == 1
    assert cudalock("resolve").pins == {"torch": "2.10.0"}
    Path("README.md").write_text(readme.format("2.11.0"))
    result = cudalock("resolve")
    assert result.pins == {"torch": "2.10.0"}
    assert "torch 2.11.0 -> 2.10.0 (README.md:1)" in result.out


def test_a_stated_version_that_cannot_run_gives_way_to_the_nearest(cudalock, index):
    for version, python, year in (("1", "<3", 2020), ("2", ">=3", 2021), ("3", ">=3", 2024)):
        dist = wheel("kit", version, python=python)
        index.publish(dist, uploaded=f"{year}-01-01T00:00:00Z")
    Path("README.md").write_text("pip install kit==1 nonesuch\n")
    assert cudalock("sync").pins == {"kit": "2"}
    index.requests.clear()
    assert "Nothing to do" in cudalock("sync").out
    assert index.paths() == []
    assert cudalock("resolve", "--upgrade").pins == {"kit": "3"}


def test_the_python_that_instructions_name_is_preferred(cudalock, monkeypatch):
    monkeypatch.setattr("cudalock.sources.uv.Uv.can_get", lambda *_: True)
    Path("README.md").write_text("Any Python 3.8+.\n\n    conda create -n x python=3.9\n")
    Path("Dockerfile").write_text("RUN pip install lib\n")
    result = cudalock("resolve", "--json")
    assert result.json["host"]["python"] == "3.9"
    assert "README.md:3 names it" in result.err


def test_imports_alone_give_an_environment(cudalock, index):
    index.add("pyyaml", "1", files={"yaml/__init__.py": ""})
    index.add("protobuf", "1", files={"google/protobuf/__init__.py": ""})
    add(index, "tqdm", "1")
    add(index, "einops", "1")
    code = "import os, yaml, einops, helper\nfrom google.protobuf import *\n"
    write_files({"train.py": code, "helper.py": "import tqdm\n", "einops.py": ""})
    result = cudalock("sync", "--json")
    expected = {"train.py": ["protobuf", "pyyaml"], "helper.py": ["tqdm"]}
    assert {file: sorted(names) for file, names in result.json["taken"].items()} == expected
    assert (result.code, result.json["repairs"], imports("import train")) == (0, [], True)
    assert "Nothing to do" in cudalock("sync").out
    assert set(cudalock("resolve", "lib").pins) == {"lib", "protobuf", "pyyaml", "tqdm"}


@pytest.mark.parametrize("module", ["tool", "cv2"])
def test_a_module_that_nothing_confirms_is_named_and_not_installed(cudalock, index, module):
    add(index, "cv2", "1")
    index.add("opencv-python-headless", "1", files={"other_name/__init__.py": ""})
    Path("train.py").write_text(f"import {module}\n")
    result = cudalock("sync", "--json")
    assert (result.code, result.json["packages"]) == (1, [])
    assert f"{module} is in no locked package, and train.py" in result.json["causes"][0]["message"]


def test_a_helper_at_the_top_does_not_hide_the_work_below(cudalock, index):
    index.publish(torch_wheel())
    add(index, "tqdm", "1")
    write_files({"score.py": "import json\n", "code/train.py": "import torch, tqdm\n"})
    assert set(cudalock("resolve", *A100).pins) == {"torch", "tqdm"}


def test_a_package_that_was_published_after_the_day_is_taken_at_its_first(cudalock, index):
    for version, year in (("1", 2021), ("2", 2022)):
        index.publish(wheel("torchdiffeq", version), uploaded=f"{year}-01-01T00:00:00Z")
    Path("train.py").write_text("import torchdiffeq\n")
    flags = ("--as-of", "2019-03-08", "--python", "3.11")
    assert cudalock("resolve", *flags).pins == {"torchdiffeq": "1"}


def test_a_package_that_has_the_module_already_gets_no_twin(cudalock, index):
    for name in ("opencv-python", "opencv-python-headless"):
        index.add(name, "1", files={"cv2/__init__.py": ""})
    write_files({"train.py": "import cv2\n", "README.md": "pip install opencv-python\n"})
    assert cudalock("resolve").pins == {"opencv-python": "1"}


def test_a_repair_adds_a_well_known_package_to_a_project_with_a_file(cudalock, index):
    index.add("hydra-core", "1", files={"hydra/__init__.py": ""})
    write_files({"train.py": "import hydra\n", "requirements.txt": "lib\n"})
    assert cudalock("sync").pins == {"hydra-core": "1", "lib": "2"}


def test_what_was_found_is_written_down(cudalock, index):
    add(index, "tqdm", "1")
    write_files({"train.py": "import tqdm\n", "README.md": "pip install lib==1 'other<2'\n"})
    pins = cudalock("sync", "--save-requirements").pins
    expected = "# From README.md\nlib==1\nother<2\n# From train.py\ntqdm\n"
    assert Path("requirements.txt").read_text() == expected
    assert cudalock("sync", "--locked").pins == pins
    assert "has its requirements in" in cudalock("resolve", "--save-requirements").err


def test_add_makes_the_file_and_keeps_what_was_found(cudalock):
    Path("README.md").write_text(readme := "pip install lib==1\n")
    assert cudalock("add", "nonesuch").code == 2
    assert not Path("requirements.txt").exists()
    assert cudalock("add", "tool").pins == {"lib": "1", "tool": "2"}
    assert Path("requirements.txt").read_text() == "# From README.md\nlib==1\ntool\n"
    assert Path("README.md").read_text() == readme


def test_a_lock_of_typed_requirements_outranks_a_search(cudalock):
    assert cudalock("resolve", "tool").code == 0
    write_files({"README.md": "pip install lib\n", "train.py": "import os\n"})
    assert cudalock("resolve").pins == {"tool": "2"}
    assert cudalock("add", "other").pins == {"other": "2", "tool": "2"}


def test_a_setup_cfg_with_old_line_endings(cudalock):
    Path("setup.cfg").write_bytes(SETUP_CFG.replace("\n", "\r").encode())
    assert cudalock("resolve").pins == {"lib": "1"}


def test_a_marker_stays_with_its_package_and_a_semicolon_ends_a_command(cudalock):
    line = "pip install lib 'other; sys_platform == \"darwin\"'; echo tool\n"
    write_files({"setup.sh": line, "ci.yml": "dependencies: " + "#" * 99})
    assert cudalock("resolve").pins == {"lib": "2"}


def test_text_past_the_limits_is_skipped(cudalock):
    write_files({"README.md": "x" * (2 << 20), "INSTALL.md": "pip install lib\n" + "`a " * 200_000})
    result = cudalock("resolve")
    assert result.pins == {"lib": "2"}
    assert "README.md is larger than the limit" in result.err


def test_a_repair_goes_back_although_a_later_release_is_nearer_to_the_day(cudalock, index):
    for version, day in (("1", "2021-06-01"), ("2", "2022-12-01"), ("3", "2023-02-01")):
        dist = wheel("kit", version, files={"kit/__init__.py": "old = 1" * (version == "1")})
        index.publish(dist, uploaded=f"{day}T00:00:00Z")
    write_files({"requirements.txt": "kit\n", "train.py": "from kit import old\n"})
    result = cudalock("sync", "--as-of", "2023-01-01", "--python", "3.11")
    assert result.pins == {"kit": "1"}


def test_a_folder_that_a_script_puts_on_the_path_gets_no_namesake(cudalock, index):
    add(index, "datasets", "1")
    script = "import sys\nsys.path.append('core')\nimport datasets\n"
    write_files({"train.py": script, "core/__init__.py": "", "core/datasets.py": ""})
    result = cudalock("sync", "--json")
    assert (result.code, result.json["packages"], result.json["warnings"]) == (0, [], [])


def test_a_package_that_would_only_turn_a_warning_into_a_failure_is_not_added(cudalock, index):
    add(index, "timm", "1")
    add(index, "tqdm", "1")
    files = {"train.py": "import lib", "extra/run.py": "import tqdm\nfrom timm import gone\n"}
    write_files(files | {"README.md": "pip install lib\n", "main.py": "import torch"})
    index.publish(torch_wheel())
    result = cudalock("sync", "--cuda=cpu")
    assert result.pins == {"lib": "2", "torch": "2.5.1", "tqdm": "1"}
    assert "adding timm" in result.err or "adding tqdm, timm" in result.err


@pytest.mark.parametrize("declaration", ["requirements.txt", "README.md"])
def test_a_copy_of_another_project_brings_nothing_in(cudalock, index, declaration):
    for name in ("transformers", "mxnet"):
        add(index, name, "1")
    inside = {"setup.py": "import setuptools", "src/transformers/__init__.py": ""}
    inside["tools/port.py"] = "import mxnet"
    write_files({f"patched/{path}": text for path, text in inside.items()})
    listed = "pip install " * (declaration == "README.md") + "lib\n"
    write_files({declaration: listed, "train.py": "import transformers\n"})
    result = cudalock("sync")
    assert (result.code, "adding" in result.err) == (1, False)
    assert "transformers is in no locked package, and train.py imports it" in result.err
    assert "`cudalock add -e ./patched`" in result.err
    assert "mxnet" not in result.err


def test_a_script_needs_what_only_an_unused_requirements_file_has(cudalock, channel):
    write_files({"requirements.txt": "rare-kit\n", "train.py": "import rare_kit\n"})
    write_files({"environment.yml": "dependencies:\n- python\n- pip:\n  - lib\n"})
    result = cudalock("sync")
    assert result.code == 1
    assert "`cudalock add` the package that has rare_kit" in result.err


def test_a_file_of_requirements_gains_no_framework_for_code_that_only_warns(cudalock, index):
    add(index, "jax", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "", "tools/port.py": "import jax\n"})
    assert cudalock("sync").pins == {"lib": "2"}


def test_a_stated_version_is_not_worth_compiling(cudalock, index):
    index.publish(wheel("kit", "1", tag=f"cp36-cp36m-{WHEEL_PLATFORM}"))
    index.publish(sdist("kit", "1"))
    add(index, "kit", "2")
    Path("README.md").write_text("pip install kit==1\n")
    assert cudalock("resolve").pins == {"kit": "2"}


def test_a_name_from_compiled_code_does_not_come_with_its_stub(cudalock, index):
    files = {"kit/__init__.py": "from .fast import *", "kit/fast.so": ""}
    index.publish(wheel("kit", "1", files=files), uploaded="2020-01-01T00:00:00Z")
    files["kit/__init__.pyi"] = "rand: object"
    index.publish(wheel("kit", "2", files=files), uploaded="2021-01-01T00:00:00Z")
    add(index, "app", "1", "from kit import rand", requires=["kit"])
    result = cudalock("resolve", "app==1", "kit==1", "--json")
    assert (result.code, result.codes("warnings")) == (0, [])


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("* tqdm 1.0", "1.0"),
        ("- [TQDM](https://example.org/tqdm) == v1.0", "1.0"),
        ("tqdm: 1.0", "1.0"),
        ("- tqdm >= 1.0", "2.0"),
        ("- tqdm 1.0+", "2.0"),
        ("- tqdm 1.0 is too old", "2.0"),
    ],
)
def test_a_version_in_a_list_is_preferred_and_installs_nothing(cudalock, index, line, version):
    for name in ("tqdm", "einops"):
        add(index, name, "1.0")
        add(index, name, "2.0")
    write_files({"README.md": f"## Needs\n{line}\n* einops 1.0\n", "train.py": "import tqdm\n"})
    assert cudalock("resolve").pins == {"tqdm": version}


@pytest.mark.parametrize(("started", "code"), [("old.py", 1), ("train.py", 0)])
def test_a_script_of_python_2_fails_if_the_readme_runs_it(cudalock, started, code):
    write_files({"old.py": "print 'epoch'\n", "train.py": "import lib\n"})
    Path("README.md").write_text(f"pip install lib\n\n    python -u {started} --lr=1\n")
    result = cudalock("sync")
    assert (result.code, "SyntaxError" in result.err) == (code, bool(code))
    assert ("lib2to3" in result.err) == bool(code)


@pytest.mark.parametrize(("line", "is_added"), [("import tqdm", True), ("import tqdm.own", False)])
def test_a_bare_folder_is_no_namesake_unless_it_has_the_module(cudalock, index, line, is_added):
    index.publish(torch_wheel("2.5.1"))
    add(index, "tqdm", "1")
    write_files({"a/train.py": f"import torch\n{line}\n", "b/c/tqdm/own.py": ""})
    assert ("tqdm" in cudalock("resolve", *A100).pins) == is_added


def test_a_script_that_changes_its_path_still_gets_its_framework(cudalock, index):
    index.publish(torch_wheel("2.5.1"))
    code = "import sys\nsys.path.append('utils')\nimport torch\n"
    write_files({"requirements.txt": "lib\n", "train.py": code})
    assert "torch" in cudalock("resolve", *A100).pins


@pytest.mark.parametrize(
    ("command", "code"),
    [("python ./tools/train.py a.py", 1), ("python3 -m tools.train", 1), ("", 0)],
)
def test_a_script_further_down_must_start_if_the_readme_runs_it(cudalock, index, command, code):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "README.md": command, "main.py": "import lib\n"})
    write_files({"tools/train.py": "import rare\n", "tools/__init__.py": ""})
    assert cudalock("sync").code == code


def test_a_package_that_an_entry_needs_stays_though_a_tool_then_fails(cudalock, index):
    add(index, "lib", "1")
    add(index, "einops", "1")
    write_files({"requirements.txt": "lib\n", "main.py": "import einops\n"})
    write_files({"tools/export.py": "import einops.onnx\n"})
    result = cudalock("sync")
    assert "einops.onnx" in result.err and imports("import einops")
    assert "--infer" not in result.err  # No version is bound, so it would change nothing.


@pytest.mark.parametrize(("script", "code"), [("test_model.py", 1), ("examples/run.py", 0)])
def test_the_readme_can_run_a_script_that_is_named_as_a_test(cudalock, index, script, code):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "main.py": "import lib\n", script: "import rare\n"})
    write_files({"README.md": f"python {script}\n"})
    assert cudalock("sync").code == code


def runs(script):
    return not subprocess.run([f".venv/{PYTHON}", script], check=False).returncode


@pytest.mark.parametrize(
    ("files", "folders"),
    [
        ({"model.py": ""}, ["."]),
        ({"src/model/__init__.py": ""}, ["src"]),
        ({"model.py": "", "scripts/model.py": ""}, None),
        (
            {"model.py": "", "scripts/train.py": "import near", "scripts/near.py": "import model"},
            ["."],
        ),
        (
            {
                "model.py": "",
                "scripts/train.py": "import sys\nsys.path.append('/home/ada/paper')\nimport model",
            },
            ["."],
        ),
        (
            {
                "README.md": "",
                "scripts/__init__.py": "",
                "scripts/net.py": "",
                "scripts/train.py": "import scripts.net\nif __name__ == '__main__':\n    print()",
            },
            ["."],
        ),
        ({"nets/model.py": ""}, ["nets"]),
        (
            {
                "scripts/train.py": "import parts.head",
                "scripts/parts/__init__.py": "",
                "scripts/parts/head.py": "import sys\nsys.path.insert(0, '/home/ada/paper/nets')"
                "\nimport model",
                "nets/model.py": "",
            },
            ["nets"],
        ),
        (
            {
                "scripts/train.py": "import parts.head",
                "scripts/parts/head.py": "import model",
                "model.py": "",
            },
            ["."],
        ),
    ],
)
def test_a_script_finds_what_it_imports_from_above(cudalock, index, files, folders):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "README.md": "python scripts/train.py\n"})
    write_files({"scripts/train.py": "import model\n"} | files)
    result = cudalock("sync", "--test=python scripts/train.py")
    assert (result.code, "On Python's path" in result.out) == (0, bool(folders))
    tool = tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]
    assert tool.get("import-from") == folders
    shutil.rmtree(".venv")
    assert (cudalock("install").code, runs("scripts/train.py")) == (0, True)


@pytest.mark.parametrize(
    "files",
    [
        {"one/model.py": "", "two/model.py": ""},
        {"tests/model.py": ""},
        {"nets/model.py": "", "requirements.txt": "lib\nmodel\n"},
    ],
)
def test_no_folder_is_put_on_the_path_by_a_guess(cudalock, index, files):
    add(index, "lib", "1")
    add(index, "model", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "import model\n"} | files)
    assert cudalock("resolve").code == 0
    assert "import-from" not in tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]


def test_the_path_follows_the_code(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "model.py": "", "scripts/train.py": "import lib\n"})
    assert (cudalock("sync").code, imports("import os; os.chdir('/'); import model")) == (0, False)
    write_files({"scripts/train.py": "import lib, model\n"})
    assert (cudalock("sync").code, runs("scripts/train.py")) == (0, True)
    assert cudalock("sync").out.startswith("Nothing to do")


def test_a_folder_on_that_path_neither_hides_a_package_nor_passes_for_one(cudalock, index):
    index.add("kit", "1", files={"kit/__init__.py": "real = 1"})
    write_files({"requirements.txt": "kit\n", "README.md": "python scripts/train.py\n"})
    write_files({"model.py": "", "kit.py": "", "rare/run.log": ""})
    write_files({"scripts/train.py": "import model\nfrom kit import real\n"})
    assert (cudalock("sync").code, runs("scripts/train.py")) == (0, True)
    write_files({"scripts/train.py": "import model, rare\n"})
    assert cudalock("sync").code == 1


@pytest.mark.parametrize(
    ("arguments", "is_inferred"),
    [("python_requires='>=3.6'", True), ("install_requires=[]", False), ("**about", False)],
)
def test_a_setup_script_that_only_packages_leaves_it_to_the_readme(
    cudalock, arguments, is_inferred
):
    write_project(Path(), "own", [], is_static=False)
    write_files({"setup.py": f"from setuptools import setup\nsetup({arguments})\n"})
    write_files({"README.md": "pip install lib==1\npip install -e .\n"})
    assert cudalock("sync").code == 0
    assert (imports("import os; os.chdir('/'); import own"), imports("import lib")) == (
        True,
        is_inferred,
    )
    assert cudalock("sync", "--locked").code == 0


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("sys.path.append('.')", 1),
        ("top = os.path.join(os.path.dirname(__file__), 'tools')\nsys.path.insert(0, top)", 1),
        ("sys.path.append('../other')", 0),
        ("sys.path.append('/tools')", 0),
        ("top = os.environ['KIT']\nsys.path.insert(0, top)", 0),
        ("sys.path += ['.']", 0),
    ],
)
def test_only_a_path_that_may_leave_the_project_excuses_an_absent_module(cudalock, change, code):
    write_files({"requirements.txt": "lib\n", "tools/plot.py": ""})
    write_files({"train.py": f"import os, sys\n{change}\nimport rare\n"})
    assert cudalock("sync").code == code


def test_the_list_of_a_copied_project_is_not_the_projects_own():
    copy = {"CLIP/setup.py": "import setuptools", "CLIP/requirements.txt": "other"}
    write_files({**copy, "CLIP/clip/__init__.py": "", "README.md": "pip install lib"})
    assert project_files(Path()).paths == ("CLIP/requirements.txt",)
    write_files({"code/train.py": "import lib"})
    assert project_files(Path()).paths == ("README.md",)


@pytest.mark.parametrize("files", [{}, {"requirements.txt": "lib"}])
def test_an_added_opencv_serves_an_added_package_that_requires_the_other(cudalock, index, files):
    for name in ("opencv-python", "opencv-python-headless"):
        index.add(name, "1", files={"cv2/__init__.py": f"NAME = {name!r}"})
    add(index, "mmengine", "0.1")
    add(index, "mmengine", "1", requires=["opencv-python"])
    write_files({"train.py": "import cv2, mmengine\n", **files})
    pins = cudalock("sync").pins
    assert (pins["mmengine"], "opencv-python" in pins) == ("1", False)


def test_parts_with_modules_of_one_name_each_get_their_own(cudalock):
    for part in ("first", "second"):
        run = "import sys\nsys.path.append('./')\nfrom kit.model import NAME\nprint(NAME)\n"
        write_files({f"{part}/kit/run.py": run, f"{part}/kit/model.py": f"NAME = {part!r}"})
    assert cudalock("sync").code == 0
    for part in ("first", "second"):
        command = [python_in(Path(".venv").absolute()), "kit/run.py"]
        assert subprocess.check_output(command, cwd=part, text=True).strip() == part
