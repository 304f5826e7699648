"""Reading a project's own code, and telling a module that does work from one that only defines."""

import ast
import json
import subprocess
from pathlib import Path

import pytest

from cudalock.project.code import files as search
from cudalock.project.code.imported import FileRole, read_project
from cudalock.validate.probes.guard import first_work
from support.projects import write_files


def is_foreign(name):
    return name.partition(".")[0] in ("builtins", "dataclasses", "torch")


def roles(files):
    write_files(files)
    return {each.name: each.role for each in read_project(Path()).imports}


@pytest.mark.parametrize(
    "files",
    [
        {"utils/__init__.py": "", "utils/yaml.py": ""},
        {"utils/yaml.py": ""},
        {"yaml/config.yml": ""},
        {"yaml/convert.py": ""},
    ],
)
def test_a_namesake_that_python_would_not_find_hides_no_import(files):
    assert "yaml" in roles(files | {"train.py": "import yaml"})


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": "import yaml", "yaml.py": ""},
        {"train.py": "import yaml", "src/yaml/__init__.py": ""},
        {"train.py": "from yaml import convert", "yaml/convert.py": ""},
        {"tools/train.py": "import yaml", "tools/yaml.py": ""},
        {"train.py": "import sys\nsys.path.append('lib')\nimport yaml", "lib/yaml.py": ""},
        {"train.py": "import p, yaml", "p.py": "import sys\nsys.path += ['a']", "a/yaml.py": ""},
        {"train.py": "import sys\nsys.path += ['vendor']\nimport yaml", "vendor/yaml.py": ""},
    ],
)
def test_a_module_of_the_projects_own_is_no_import_of_another_package(files):
    assert "yaml" not in roles(files)


def test_each_import_has_the_role_of_the_foremost_file_that_leads_to_it():
    files = {
        "setup.py": "import a",
        "train.py": "import b",
        "pkg/__init__.py": "from . import core\ntry:\n  from . import extra\nexcept: pass",
        "pkg/core.py": "import c\nfrom .examples.shared import x",
        "pkg/examples/shared.py": "import d",
        "pkg/extra.py": "import e",
        "scripts/run.py": "import f, b",
        "examples/one.py": "import g, b",
    }
    wanted = dict.fromkeys("bcd", FileRole.ENTRY) | {"e": FileRole.MODULE, "f": FileRole.SCRIPT}
    assert roles(files) == wanted | {"g": FileRole.ASIDE}


def test_a_repository_that_ignores_the_whole_project_hides_no_code():
    subprocess.run(["git", "init", "-q", ".."], check=True)
    assert roles({"../.gitignore": "*", "train.py": "import a"}) == {"a": FileRole.ENTRY}


def test_syntax_from_a_newer_python_hides_no_import():
    code = "import a\ntype T = int\ndef f[T](x: T): ...\nprint(t'{a}') $\nfrom b import c\n"
    assert roles({"train.py": code}).keys() == {"a", "b", "b.c"}


def test_a_data_set_hides_no_code(monkeypatch):
    monkeypatch.setattr(search, "_MAX_FOLDERS", 50)
    for number in range(100):
        Path(f"data/{number}").mkdir(parents=True)
    assert roles({"src/deep/er/train.py": "import a"}) == {"a": FileRole.ENTRY}
    (unread,) = read_project(Path()).unread
    assert unread.startswith("55 folders, such as data/")


@pytest.mark.parametrize(
    "cell",
    [
        "%%time\nimport a",
        "%%capture out\n!pip install a\nimport a",
        "x = !ls\nimport a",
        "%time import a",
        "  x = 1\n  import a",
        "if True:\n    !nvidia-smi\nimport a",
        "!pip install \\\n  a b\nimport a\na.thing?",
        "x = (1\n     % 2)\nimport a",
    ],
)
def test_ipythons_syntax_hides_no_import(cell):
    cells = [
        {"cell_type": "code", "source": text} for text in (cell, "%%bash\nimport b", "import (")
    ]
    assert roles({"train.ipynb": json.dumps({"cells": cells})}).keys() == {"a"}
    assert read_project(Path()).unread == ("train.ipynb: cell 3",)


@pytest.mark.parametrize(
    "code",
    [
        "import shutil\nshutil.rmtree('outputs')",
        "from os import remove as print\nprint('best.pt')",
        "from pathlib import Path\nPath('best.pt').unlink()",
        "def main(): ...\nmain()",
        "def len(): ...\nlen()",
        "class A:\n    data = open('log', 'w')",
        "def f(\n    x=open('log', 'w')): ...",
        "def now(f): f()\n@now\ndef main(): ...",
        "import os\nlist(map(os.remove, ['best.pt']))",
        "import requests\nrequests.get('url')",
        "if __name__ != '__main__':\n    train()",
        "x = 1\nwhile x: pass",
        "from .util import fresh\n@fresh('outputs')\ndef main(): ...",
        "class Runs: update = classmethod\nRuns.update()",
        "from . import util; runs = util.runs\nruns.update()",
    ],
)
def test_what_counts_as_work(code):
    assert first_work(ast.parse(code), is_foreign) == 2


def test_definitions_are_no_work():
    code = """
import logging, os.path, torch
from dataclasses import dataclass, field
from typing import TypeVar

log, T = logging.getLogger(__name__), TypeVar("T")
NAMES = sorted(os.path.dirname(__file__).split("/"))

@dataclass(frozen=True)
class Config:
    sizes: list = field(default_factory=lambda: load())

    @property
    def size(self): return open("log", "w")

@torch.no_grad()
def main(): train()

if __name__ == "__main__":
    main()
"""
    assert first_work(ast.parse(code), is_foreign) == 0


def test_a_script_that_imports_itself():
    assert roles({"tools/a.py": "import numpy\nfrom tools import a"}) == {"numpy": FileRole.ENTRY}


def test_what_a_scripts_helper_imports_may_be_an_extra():
    files = {"a.py": "import b.c", "b/c.py": "import wandb", "requirements-dev.txt": "wandb"}
    assert roles(files)["wandb"] is FileRole.SCRIPT


def test_programs_in_a_package_are_the_entries_where_no_script_lies_outside_one():
    program = "import yaml\nimport parts.net\nif __name__ == '__main__':\n    print()\n"
    files = {"code/__init__.py": "", "code/train.py": program, "code/parts/__init__.py": ""}
    files |= {"code/parts/net.py": "import torch", "code/parts/unused.py": "import apex"}
    assert roles(files) == {
        "yaml": FileRole.ENTRY,
        "torch": FileRole.ENTRY,
        "apex": FileRole.MODULE,
    }


def test_a_script_that_the_readme_runs_after_a_cd_is_an_entry_unless_several_have_its_name():
    files = {"README.md": "cd tools\npython score.py\npython plot.py", "train.py": ""}
    files |= {"tools/score.py": "import yaml", "a/plot.py": "import seaborn", "b/plot.py": ""}
    assert roles(files) == {"yaml": FileRole.ENTRY, "seaborn": FileRole.SCRIPT}


def test_a_module_named_setup_makes_no_project_of_its_folder():
    files = {"src/setup.py": "def seed(): ...", "src/train.py": "import yaml"}
    assert roles(files | {"tools/deep/plot.py": ""})["yaml"] is FileRole.ENTRY


def test_a_folder_of_modules_with_no_init_is_the_projects_own():
    files = {"train.py": "import nets, logs, fork", "nets/unet.py": "", "logs/run.txt": ""}
    assert set(roles(files | {"fork/setup.py": ""})) == {"logs", "fork"}


TO_LIB = "import sys\nsys.path.insert(0, 'lib')\n"


@pytest.mark.parametrize(
    ("files", "missing"),
    [
        ({"kit.py": "def other(): ..."}, ["kit.dice"]),
        ({"kit/__init__.py": ""}, ["kit.dice"]),
        ({"kit/__init__.py": "from .score import dice", "kit/score.py": ""}, ["kit.score.dice"]),
        ({"kit/__init__.py": "", "kit/dice.py": ""}, []),
        ({"kit.py": "try:\n    from fast import dice\nexcept ImportError:\n    pass"}, []),
        ({"kit.py": "from elsewhere import *"}, []),
        ({"kit/__init__.py": "from .a import *", "kit/a.py": "from . import *"}, ["kit.dice"]),
        ({"kit/__init__.py": "from .a import *", "kit/a.py": "dice = 1"}, []),
        ({"kit.py": "from a import *", "a.py": "from elsewhere import *"}, []),
        ({"kit.py": "", "train.py": f"{TO_LIB}from kit import dice"}, ["kit.dice"]),
        ({"kit.py": "", "lib/kit.py": "dice = 1", "train.py": f"{TO_LIB}from kit import dice"}, []),
        ({"kit.py": "def start():\n    global dice\n    dice = 1\nstart()"}, []),
        ({"kit.py": "def start():\n" + "    x = 1\n" * 99 + "    exec('dice = 1', space)"}, []),
        ({"kit.py": "locals().update(table)"}, []),
        ({"kit.py": "def __getattr__(name): ..."}, []),
        ({"kit.py": "", "train.py": "import kit\nkit.dice = 1\nfrom kit import dice"}, []),
        ({"kit.py": "", "train.py": "def rarely():\n    from kit import dice"}, []),
    ],
)
def test_a_name_that_its_own_module_lacks_is_missing(files, missing):
    write_files({"train.py": "from kit import dice"} | files)
    assert [each.name for each in read_project(Path()).missing] == missing


@pytest.mark.parametrize(
    ("start", "init", "entries"),
    [
        ("from kit import *", "__all__ = ['a', 'VALUE']", "a"),
        ("from kit import *", "import glob\n__all__ = [f[:-3] for f in glob.glob('*.py')]", "ab"),
        ("from kit import *", "", ""),
        ("import kit", "__all__ = ['a']", ""),
    ],
)
def test_a_star_loads_the_modules_that_its_package_lists(start, init, entries):
    write_files({"train.py": start, "kit/__init__.py": init, "kit/a.py": "", "kit/b.py": ""})
    found = set(read_project(Path()).entries) - {"train.py", "kit/__init__.py"}
    assert found == {f"kit/{name}.py" for name in entries}


def test_bytecode_hides_no_module_on_a_changed_path():
    files = {"train.py": f"{TO_LIB}import kit", "lib/kit.py": "", "lib/__pycache__/kit.x.pyc": ""}
    write_files(files)
    assert "lib/kit.py" in read_project(Path()).entries


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": "python path/to/clone/src/nets/train.py --fast"},
        {"README.md": "torchrun --nproc_per_node 8 \\\n  src/nets/train.py"},
        {"README.md": "python -m torch.distributed.launch --nnodes=1 src/nets/train.py"},
        {"README.md": "`accelerate launch --config_file a.yaml train.py`"},
        {"README.md": "bash run.sh", "jobs/run.sh": "# python line.py\npython -u train.py"},
    ],
)
def test_the_readmes_script_is_the_entry_and_not_a_nested_one_that_lies_further_out(files):
    code = {"src/nets/train.py": "import yaml", "src/nets/score.py": "import h5py"}
    code |= {"baselines/line.py": "import seaborn"}
    found = roles(code | files)
    assert (found["yaml"], found["seaborn"]) == (FileRole.ENTRY, FileRole.SCRIPT)


def test_a_folder_that_goes_on_the_path_serves_its_other_modules_too():
    files = {"code/run.py": "import aid", "lib/aid.py": "import clip"}
    files |= {"lib/clip/__init__.py": "", "lib/clip/clip.py": "import yaml"}
    files |= {"lib/setup.py": "import setuptools"}
    assert "clip" not in roles(files)


@pytest.mark.parametrize(
    ("code", "minor"),
    [
        ("def f(a: 'list[int]', b: List[int] = c[1] | d):\n    e: set[int] = 1", 0),
        ("class A:\n    def f(self) -> Optional[dict[str, int]]: ...", 9),
        ("class A:\n    size: int | None", 10),
        ("from __future__ import annotations\ndef f(a: int | None): ...", 0),
        ("def f(a):\n    match a:\n        case 1: ...", 10),
    ],
)
def test_the_oldest_python_for_an_entry_shows_in_its_annotations(code, minor):
    write_files({"train.py": code})
    assert read_project(Path()).oldest_minor == minor


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("import collections as c\nclass A(c.Mapping): ...", {"collections.Mapping"}),
        ("import sys\nif sys.version < '3':\n    sys.setdefaultencoding('utf8')", set()),
        ("import datetime\nfrom os import *\ndatetime.now()", set()),
    ],
)
def test_what_is_read_of_the_standard_library_on_import_is_tried(code, names):
    assert {name for name in roles({"train.py": code}) if "." in name} == names


def test_a_path_that_may_lead_anywhere_does_not_excuse_a_well_known_package():
    found = roles({"train.py": "import sys\nsys.path.append(sys.argv[1])\nimport timm, rare"})
    assert (found["timm"], found["rare"]) == (FileRole.ENTRY, FileRole.SCRIPT)


def test_no_folder_goes_on_the_path_ahead_of_one_that_a_script_adds_for_the_same_name():
    files = {"jobs/a.py": "import sys\nsys.path.append('../lib')\nimport kit", "lib/kit.py": ""}
    write_files(files | {"jobs/c.py": "import extra", "more/extra.py": ""})
    assert "more/" in [each.folder for each in read_project(Path()).from_above]
    write_files({"more/kit.py": ""})
    assert "more/" not in [each.folder for each in read_project(Path()).from_above]


def test_a_script_of_a_copied_project_is_an_entry_if_the_readme_runs_it():
    files = {"fork/setup.py": "import setuptools", "fork/cli/train.py": "import yaml", "a.py": ""}
    assert roles(files | {"README.md": "python fork/cli/train.py"})["yaml"] is FileRole.ENTRY


def test_a_bare_folder_that_is_named_after_a_package_puts_nothing_on_the_path():
    script = "from metadrive import Env\nif __name__ == '__main__':\n    Env()\n"
    write_files({"train.py": "", "envs/metadrive/show.py": script})
    assert not read_project(Path()).from_above


@pytest.mark.parametrize(("top", "is_entry"), [("nets", True), ("timm", False)])
def test_a_module_that_is_imported_with_dots_or_else_without_is_followed(top, is_entry):
    twins = f"try:\n    from {top}.ops import Op\nexcept:\n    from .{top}.ops import Op\n"
    files = {"train.py": "import flow.models", "flow/__init__.py": "", "flow/models.py": twins}
    write_files({**files, f"flow/{top}/__init__.py": "", f"flow/{top}/ops.py": "import op_cuda"})
    assert (f"flow/{top}/ops.py" in read_project(Path()).entries) == is_entry


@pytest.mark.parametrize(("others", "role"), [(1, FileRole.ENTRY), (4, FileRole.MODULE)])
def test_a_framework_that_most_of_a_package_imports_is_needed(others, role):
    files = {f"kit/net{n}.py": "import torch" for n in range(3)}
    files |= {f"kit/plain{n}.py": "import os" for n in range(others)}
    write_files({"setup.py": "from setuptools import setup", "kit/__init__.py": "", **files})
    assert {each.name: each.role for each in read_project(Path()).imports}["torch"] is role


def test_a_script_that_the_readme_runs_may_be_in_each_of_two_folders():
    scripts = ("data/prepare.py", "plain/train.py", "bert/train.py", "baseline/other.py")
    readme = "python data/prepare.py\n\nPYTHONPATH=. python train.py --epochs 12"
    write_files({"README.md": readme, **dict.fromkeys(scripts, "print()")})
    assert set(read_project(Path()).entries) == set(scripts[:3])
