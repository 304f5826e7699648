"""Modules that no index serves: unused, of Python 2, or only in a repository. All is loopback."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from cudalock.facts.unindexed import unindexed
from cudalock.project.code.unused import UnusedImports
from cudalock.validate.probes.tracing import missing_in
from support.fakes import torch_wheel
from support.packages import sdist, wheel
from support.projects import add, commit, imports, write_files, write_project

MAIN = "if __name__ == '__main__':\n    print()\n"
LITTER = [f"litter{n}" for n in range(10)]


def words(text):
    return " ".join(text.split())


@pytest.fixture
def github(tmp_path, monkeypatch):
    """Returns a function that makes a local repository stand in for one on GitHub."""
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{(tmp_path / 'hub').as_uri()}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")

    def publish(place, name):
        write_project(folder := tmp_path / "hub" / place, name, [], code="genuine = True")
        commit(folder)

    return publish


@pytest.fixture
def freeze(index):
    for name in LITTER:
        add(index, name, "1")
    return lambda *more: "\n".join([*(f"{name}==1" for name in LITTER), *more])


@pytest.mark.parametrize(
    ("line", "name"), [("import rare", "rare"), ("from nets.gone import Net", "nets.gone")]
)
def test_an_unused_import_is_to_be_deleted_and_gets_no_strangers_package(
    cudalock, index, line, name
):
    add(index, "rare", "1")
    write_files({"train.py": f"import os\n{line}\n{MAIN}", "nets/__init__.py": ""})
    result = cudalock("sync", "--json")
    [fix] = result.json["fixes"]
    assert result.code == 1
    assert fix["message"].startswith(f"Delete the import of {name} at train.py:2, which")
    write_files({"train.py": f"import os\n{MAIN}"})
    assert cudalock("sync").code == 0


@pytest.mark.parametrize(
    ("files", "places"),
    [
        ({"a.py": "import os, rare.b as c\nos.rare\nmodel.eval()"}, ["a.py:1"]),
        ({"a.py": "from rare import (\n  b,\n)", "c.py": "import rare"}, ["a.py:2", "c.py:1"]),
        ({"a.py": "import rare", "c.py": "import rare\ndef f():\n    rare.g()"}, []),
        ({"a.py": "from rare import *"}, []),
        ({"a.py": "from rare import Net\nglobals()[kind]"}, []),
        ({"a.py": "from rare import Net", "c.py": "from a import Net"}, []),
        ({"a.py": "from rare import Net", "c.py": "from a import *\nNet()"}, []),
        ({"a.py": "import p", "p/__init__.py": "from rare import Net"}, []),
    ],
)
def test_an_import_is_unused_only_if_nothing_can_reach_it(files, places):
    write_files(files)
    assert UnusedImports(Path()).places("rare") == places


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({}, 0),
        ({"README.md": "Take the layers from spare.py"}, 1),
        ({"train.py": f"def f():\n    import spare\n{MAIN}"}, 1),
        ({"train.py": ""}, 1),
    ],
)
def test_a_file_that_nothing_runs_or_names_may_lack_a_module(cudalock, index, more, code):
    add(index, "yaml", "1")
    index.add("pyyaml", "1", files={"yaml/__init__.py": ""})
    spare = "import yaml, rare\nfrom nets.gone import Net\nclass Layer(Net, rare.Base): ...\n"
    write_files({"train.py": MAIN, "spare.py": spare, "nets/__init__.py": "", **more})
    result = cudalock("sync")
    assert (result.code, imports("import yaml")) == (code, True)
    assert "rare is in no locked package" in result.err


@pytest.mark.parametrize("line", ["import cPickle as p", "from itertools import izip as p"])
def test_a_script_for_python_2_can_be_done_without(cudalock, index, line):
    index.add("cpickle", "1", files={"cPickle/__init__.py": "def load(): ..."})
    write_files({"train.py": f"{line}\np.load()\n"})
    result = cudalock("sync")
    allowance = f"api-mismatch:{line.split()[1]}"
    assert result.code == 1 and f"--allow {allowance}" in words(result.err)
    assert "fix" not in result.err and "`cudalock add`" not in result.err
    assert cudalock("sync", "--allow", allowance).code == 0


def test_a_namesake_may_be_a_prerelease_with_cythons_source(cudalock, index):
    files = {"rare/__init__.py": "", "rare/fast.pyx": ""}
    index.publish(sdist("rare", "1rc1", files=files))
    write_files({"train.py": "import rare.fast as f\nf.run()\n"})
    assert "Add rare, since rare 1rc1" in words(cudalock("sync").err)


def test_an_undeclared_module_is_offered_from_its_makers(cudalock, index, github):
    github("openai/CLIP", "clip")
    index.publish(sdist("clip", "0.2", files={"clip/__init__.py": "def load(): ..."}))
    write_files({"train.py": "import clip\nclip.load()\n"})
    result = cudalock("sync")
    assert result.code == 1 and not imports("import clip")
    assert "fix 1: Add clip @ git+https://github.com/openai/CLIP" in words(result.err)
    assert cudalock("sync", "--apply-fix=1").code == 0 and imports("from clip import genuine")


@pytest.mark.parametrize(
    ("file", "line", "flags"),
    [
        ("requirements.txt", "clip", ()),
        ("requirements.txt", "clip==1.0", ()),
        ("requirements.txt", "clip==1.0", ("--infer",)),
        ("README.md", "pip install clip", ()),
    ],
)
def test_a_declared_name_is_taken_from_its_makers_and_not_from_a_namesake(
    cudalock, index, github, file, line, flags
):
    github("openai/CLIP", "clip")
    index.publish(sdist("clip", "0.2"))
    write_files({file: line, "train.py": "def f():\n    import clip\n"})
    result = cudalock("sync", *flags)
    assert result.code == 0 and imports("from clip import genuine"), result.err
    assert "github.com/openai/CLIP" in result.err and Path(file).read_text() == line
    assert "Nothing to do" in cudalock("sync").out


@pytest.mark.parametrize(
    ("file", "line", "flags"),
    [
        ("requirements.txt", "detectron2==0.6", ()),
        ("requirements.txt", "detectron2==0.6", ("--infer",)),
        ("README.md", "pip install detectron2", ()),
    ],
)
def test_a_wheel_of_such_a_package_is_used_where_an_index_has_one(
    cudalock, index, github, file, line, flags
):
    add(index, "detectron2", "0.6")
    write_files({file: line, "train.py": "import detectron2\n"})
    assert cudalock("resolve", *flags).pins == {"detectron2": "0.6"}


def test_instructions_bring_no_namesake_of_such_a_package_if_it_is_never_imported(cudalock, index):
    index.publish(sdist("apex", "0.9"))
    add(index, "tool", "1")
    write_files({"README.md": "pip install apex tool", "train.py": "import tool\n"})
    result = cudalock("resolve")
    assert result.pins == {"tool": "1"} and "README.md:1: left out apex" in result.err


def test_a_freeze_is_rid_of_such_packages_if_they_are_never_imported(cudalock, github, freeze):
    text = freeze("apex==0.1", "en-core-web-sm==3.1.0")
    write_files({"requirements.txt": text, "train.py": "import litter1\n"})
    result = cudalock("resolve")
    assert set(result.pins) == set(LITTER) and "left out apex" in result.err


def test_a_model_of_spacys_is_found_by_its_exact_version():
    found = unindexed(Requirement("en-core-web-sm==2.3.1"))
    assert found.requirement.url.endswith("/en_core_web_sm-2.3.1/en_core_web_sm-2.3.1.tar.gz")
    assert found.module == "spacy" and not unindexed(Requirement("en-core-web-sm>=2"))


@pytest.mark.parametrize("start", ["", "-e ", "pyyaml @ "])
def test_repositories_that_are_gone_give_way_to_the_index_on_request(
    cudalock, index, github, start
):
    index.add("pyyaml", "1", files={"yaml/__init__.py": ""})
    text = f"{start}git+https://github.com/a/pyyaml.git@v1\ngit+https://github.com/a/tool\n"
    write_files({"requirements.txt": text, "train.py": "import yaml\n"})
    result = cudalock("sync")
    assert result.code == 4 and "leave out the link to pyyaml, tool" in words(result.err)
    assert cudalock("sync", "--apply-fix=1").code == 4 and not Path("pylock.toml").exists()
    flags = shlex.split(words(result.err).rpartition(", with ")[2])
    assert cudalock("sync", *flags).pins == {"pyyaml": "1"}
    assert "Nothing to do" in cudalock("sync").out


def test_an_archive_that_is_gone_is_not_left_out_if_the_code_needs_it(cudalock, index):
    write_files({"requirements.txt": f"rare @ {index.base}/rare-1-py3-none-any.whl\n"})
    for code, fixes in ("import rare", 0), ("import os", 1):
        write_files({"train.py": code})
        result = cudalock("resolve")
        assert result.code == 4 and result.err.count("leave out the link to rare") == fixes


def test_a_repository_that_was_asked_for_is_not_offered_to_be_left_out(cudalock, index, github):
    write_files({"train.py": "import rare\nrare.load()\n"})
    result = cudalock("resolve", "--with", "git+https://github.com/a/tool")
    assert result.code == 4 and "leave out" not in result.err


@pytest.mark.parametrize(
    ("line", "added"), [("import lazy", []), ("from lazy import *", ["pyyaml"])]
)
def test_a_star_gets_what_a_lazy_package_then_loads(cudalock, index, line, added):
    add(index, "lazy", "1", "__all__ = ['part']\ndef __getattr__(name):\n    import yaml")
    index.add("pyyaml", "1", files={"yaml/__init__.py": ""})
    write_files({"requirements.txt": "lazy", "train.py": line})
    assert list(cudalock("sync").pins) == ["lazy", *added]


@pytest.mark.parametrize("name", ["stanford-rare", "pyrare"])
def test_a_package_is_offered_by_a_name_in_the_readme_or_a_usual_one(cudalock, index, name):
    index.add(name, "1", files={"rare/__init__.py": "def load(): ..."})
    add(index, "rare", "1")
    write_files({"train.py": "from rare import load\nload()\n", "README.md": "stanford_rare 1.0"})
    result = cudalock("sync")
    assert result.code == 1 and f"fix 1: Add {name}, since" in words(result.err)
    assert cudalock("sync", "--apply-fix=1").pins == {name: "1"}


@pytest.mark.parametrize("said", ["No lazy attribute {}", "module lazy has no attribute {}"])
def test_a_lazy_package_is_held_at_the_release_that_has_a_name(cudalock, index, said):
    add(index, "lazy", "1", "old = 1")
    code = f"def __getattr__(name):\n    raise AttributeError({said!r}.format(name))"
    add(index, "lazy", "2", code)
    write_files({"requirements.txt": "lazy", "train.py": "from lazy import old\n"})
    result = cudalock("sync")
    assert (result.code, result.pins) == (0, {"lazy": "1"})
    assert missing_in(said.format("old"))[0][:3] == ("attribute", "lazy", "old")


@pytest.mark.parametrize(
    ("files", "hint", "cure"),
    [
        (
            {"train.py": "import aid", "aid.py": "from .nets import a"},
            "make the relative imports in aid.py absolute",
            {"aid.py": "from nets import a"},
        ),
        (
            {"train.py": f"import nets.a\nfrom . import aid\n{MAIN}", "aid.py": ""},
            "make the relative imports in train.py absolute",
            {"train.py": f"import nets.a\nimport aid\n{MAIN}"},
        ),
        (
            {"train.py": "from nets.a import *", "nets.py": ""},
            "create an empty nets/__init__.py, since nets.py hides that folder",
            {"nets/__init__.py": ""},
        ),
        (
            {"train.py": "import sys\nreload(sys)\nsys.setdefaultencoding('utf8')"},
            "the code is for Python 2",
            {"train.py": "import sys"},
        ),
    ],
)
def test_code_that_cannot_start_is_refused_with_its_cure(cudalock, index, files, hint, cure):
    write_files({"nets/a.py": "from . import b", "nets/b.py": "", **files})
    result = cudalock("sync")
    assert result.code == 1 and f"hint: {hint}" in words(result.err)
    write_files(cure)
    assert cudalock("sync").code == 0


def test_data_that_a_package_lacks_is_no_releases_fault(cudalock, index):
    said = "Resource stopwords not found.\nPlease use the NLTK Downloader to obtain the resource:"
    add(index, "lib", "1")
    add(index, "lib", "2", f"raise LookupError({said!r})")
    result = cudalock("sync", "lib")
    assert result.code == 1 and "trying without" not in result.err
    assert "python -m nltk.downloader NAME" in words(result.err)


def test_the_rewrite_that_is_offered_for_python_2_makes_it_start(cudalock, index):
    write_files({"train.py": "import cPickle\nprint 'ready', cPickle.dumps(1)\n"})
    command = re.search(r"`cudalock (run -- [^`]+)`", words(cudalock("sync").err))[1]
    subprocess.run([sys.executable, "-m", "cudalock", *command.split()], check=True)
    assert cudalock("sync").code == 0 and imports("import train")


def test_an_import_of_a_lost_file_may_be_deleted_from_a_package_that_offers_it_to_none():
    write_files({"a.py": "from p import Net", "p/__init__.py": "from .gone import Old\nNet = 1"})
    assert UnusedImports(Path()).places("p.gone") == ["p/__init__.py:1"]
    write_files({"a.py": "import p\np.Old()"})
    assert UnusedImports(Path()).places("p.gone") == []


@pytest.mark.parametrize(
    ("more", "added"),
    [
        ({}, ["seaborn"]),
        ({"requirements-plots.txt": "seaborn"}, []),
    ],
)
def test_a_plain_list_gets_what_a_script_further_down_needs(cudalock, index, more, added):
    add(index, "lib", "1")
    add(index, "seaborn", "1")
    write_files({"requirements.txt": "lib", "run.py": "", "src/plot.py": "import seaborn", **more})
    result = cudalock("sync")
    assert (result.code, list(result.pins)) == (0, ["lib", *added])


@pytest.mark.parametrize(("year", "is_offered"), [(2020, True), (2025, False)])
def test_a_name_first_taken_years_after_the_day_is_not_offered(cudalock, index, year, is_offered):
    files = {"rare/__init__.py": "def load(): ..."}
    index.publish(wheel("rare", "1", files=files), uploaded=f"{year}-01-01T12:00:00Z")
    write_files({"train.py": "import rare\nrare.load()\n"})
    result = cudalock("sync", "--as-of=2019-06-01", f"--python=3.{sys.version_info.minor}")
    assert (result.code, "Add rare" in result.err) == (1, is_offered)


def test_a_warning_stays_one_where_pip_is_imported_in_a_process_of_its_own(cudalock, index):
    add(index, "pip", "1")
    write_files({"requirements.txt": "pip", "train.py": "", "tools/port.py": "import rare"})
    result = cudalock("sync")
    assert result.code == 0 and "warning: rare is in no locked package" in result.err


def test_a_name_that_only_a_release_older_than_the_python_has_gets_an_older_one(cudalock, index):
    for version, year, code in ("1", 2021, "old = 1\nimport gone"), ("2", 2025, ""):
        published = wheel("lib", version, files={"lib/__init__.py": code})
        index.publish(published, uploaded=f"{year}-01-01T12:00:00Z")
    write_files({"requirements.txt": "lib", "train.py": "from lib import old"})
    result = cudalock("sync")
    assert result.code == 1 and "Use Python 3.9 and lib " in words(result.err)


@pytest.mark.parametrize(("code", "status"), [("", 0), ("def f():\n    import plugin", 1)])
def test_a_listed_dependency_that_cannot_be_imported_alone_only_warns(
    cudalock, index, code, status
):
    add(index, "lib", "1", requires=["plugin"])
    add(index, "plugin", "1", "raise RuntimeError('it is registered already')")
    write_files({"requirements.txt": "lib==1\nplugin==1", "train.py": f"import lib\n{code}"})
    result = cudalock("sync")
    assert (result.code, "never imports" in words(result.err)) == (status, not status)


@pytest.mark.parametrize(("command", "is_added"), [("", True), ("-i https://a.test ", False)])
def test_a_module_comes_from_the_package_that_the_readme_installs(
    cudalock, index, command, is_added
):
    add(index, "lib", "1")
    add(index, "unrelated", "1")
    index.add("rare-codecs", files={"rare/__init__.py": ""}, own_module=False)
    readme = f"pip install -r requirements.txt\n\npip install {command}unrelated rare-codecs"
    write_files({"requirements.txt": "lib", "run.py": "import rare", "README.md": readme})
    result = cudalock("sync")
    assert (result.code, list(result.locked)) == (
        not is_added,
        ["lib", *["rare-codecs"] * is_added],
    )


@pytest.mark.parametrize(
    ("readme", "run", "is_offered"),
    [
        ("python run.py", "import lib", True),
        ("python run.py", "import half", True),
        ("python -m run", "import lib", True),
        ("python run.py", "import old", False),
        ("python run.py", "import subprocess\nsubprocess.run(['python', 'old.py'])", False),
        ("No command.", "import lib", False),
    ],
)
def test_a_broken_script_that_the_readme_does_not_run_can_be_done_without(
    cudalock, index, readme, run, is_offered
):
    add(index, "lib", "1")
    old = f"from nets import Gone\nimport lost\nlost.go(Gone)\n{MAIN}"
    files = {"README.md": readme, "run.py": f"{run}\n{MAIN}", "old.py": old, "nets.py": "Net = 1"}
    files["half.py"] = "if __name__ == '__main__':\n    import lost"
    write_files({"requirements.txt": "lib", **files})
    result = cudalock("sync")
    assert (result.code, "what fails in old.py" in words(result.err)) == (1, is_offered)
    if is_offered:
        assert cudalock("sync", "--apply-fix=1").code == cudalock("sync").code == 0


def test_a_script_that_the_readmes_script_starts_is_an_entry_whatever_its_name(cudalock, index):
    add(index, "lib", "1")
    run = "import subprocess, sys\nsubprocess.run([sys.executable, 'train_test.py'])"
    files = {"README.md": "python run.py", "run.py": run, "train_test.py": "from nets import *"}
    write_files({"requirements.txt": "lib", "nets/__init__.py": "]from . import a", **files})
    result = cudalock("sync")
    assert result.code == 1 and f"nets{os.sep}__init__.py, line 1" in words(result.err)


def test_no_package_is_added_that_would_hide_the_projects_own_folder(cudalock, index):
    add(index, "lib", "1")
    index.add("basicsr", files={"basicsr/__init__.py": "", "basicsr/archs.py": ""})
    files = {"run.py": "import basicsr.own", "basicsr/own.py": ""}
    files["scripts/convert.py"] = f"import basicsr.archs\n{MAIN}"
    write_files({"requirements.txt": "lib", **files})
    assert list(cudalock("sync").pins) == ["lib"]


def test_going_by_the_imports_drops_condas_own_from_a_handwritten_list(cudalock, index):
    add(index, "lib", "1")
    add(index, "mkl-random", "1")
    write_files({"requirements.txt": "lib>=1\nmkl_random>=1", "run.py": "import lib"})
    assert list(cudalock("resolve", "--infer").pins) == ["lib"]


def test_a_project_with_no_requirements_gets_fixes_for_a_refusal(cudalock, index):
    index.publish(torch_wheel("2.5.1"))
    write_files({"train.py": "import torch"})
    target = ("--driver=580.95.05", "--gpu=B200")
    result = cudalock("resolve", *target, "--json")
    assert result.json["error"] == "cannot resolve what the project imports"
    assert cudalock("resolve", *result.json["fixes"][0]["args"]).pins == {"torch": "2.5.1"}
    Path("pylock.toml").unlink()
    assert cudalock("resolve", *target, "--apply-fix=1").pins == {"torch": "2.5.1"}


def test_a_name_that_no_release_has_may_be_a_slip(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib", "run.py": "from lib import Msode"})
    assert "mend run.py, or do without by --allow api-mismatch:lib" in words(cudalock("sync").err)
    assert cudalock("sync", "--allow=api-mismatch:lib").code == 0
