"""The fixes that change what is read of a project. All is loopback."""

from pathlib import Path

import pytest

from cudalock.host.system import bare_host
from cudalock.net.settings import IndexSettings
from cudalock.project.formats.instructions import repository_of
from cudalock.sources.uv import Uv
from support.fakes import torch_wheel
from support.native import libraries
from support.packages import dynamic_sdist, sdist, wheel
from support.projects import add, imports, write_files, write_project
from support.systems import linux

OLD = ("--as-of", "2024-01-01", "--python", "3.11")
LITTER = [f"litter{n}" for n in range(10)]


def words(text):
    return " ".join(text.split())


def add_unbuildable_box(index):
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    files = {"pyproject.toml": build, "PKG-INFO": "Metadata-Version: 2.2\nName: box\nVersion: 1\n"}
    index.publish(sdist("box", "1", files=files))


@pytest.fixture
def freeze(index):
    """Returns a function that writes a freeze with more lines, for code that uses a part of it."""
    for name in ("lib", *LITTER):
        for version in "12":
            add(index, name, version)
    index.add("pyyaml", "1", files={"yaml/__init__.py": ""})

    def write(*more):
        lines = ["lib==1", "PyYAML==1", *(f"{name}==1" for name in LITTER), *more]
        code = "import lib\ndef main():\n    import yaml\n"
        write_files({"requirements.txt": "\n".join(lines), "train.py": code})

    return write


def test_the_first_fix_of_an_old_freeze_goes_by_the_imports(cudalock, index, freeze):
    add(index, "tool", "1", requires=["lib>=2"])
    freeze("tool==1")
    before = Path("requirements.txt").read_bytes()
    fixes = cudalock("resolve", "--json", *OLD).json["fixes"]
    assert "--infer" in fixes[0]["args"] and "lib 2" in fixes[1]["message"]
    assert cudalock("resolve", *fixes[0]["args"]).pins == {"lib": "1", "pyyaml": "1"}
    Path("pylock.toml").unlink()
    assert cudalock("sync", "--apply-fix", "1", *OLD).pins == {"lib": "1", "pyyaml": "1"}
    assert Path("requirements.txt").read_bytes() == before
    assert "Nothing to do" in cudalock("sync").out


def test_a_package_of_a_namespace_is_known_by_its_dotted_name(cudalock, index, freeze):
    index.add("cloud-login", "1", files={"cloud/login/__init__.py": ""}, own_module=False)
    freeze("cloud-login==1")
    write_files({"train.py": "import lib\nfrom cloud.login import token\n"})
    assert cudalock("resolve", "--infer", *OLD).pins == {"lib": "1", "cloud-login": "1"}


@pytest.mark.parametrize("is_installed", [False, True])
def test_an_unused_package_that_does_not_load_is_done_without(
    cudalock, index, freeze, is_installed
):
    add(index, "tool", "1", "raise RuntimeError('broken')")
    freeze("tool==1")
    if is_installed:
        result = cudalock("sync", *OLD)
        assert result.code == 1 and result.err.count("fix 1: Go by the code's imports") == 1
    assert cudalock("sync", "--apply-fix", "1", *OLD).pins == {"lib": "1", "pyyaml": "1"}


def test_what_a_person_listed_stays_and_conda_is_not_needed(cudalock, index):
    for name in ("numpy", "lib"):
        for version in ("1.0", "2.0"):
            add(index, name, version)
    text = "dependencies:\n- python=3.11\n- numpy=1.0\n- cudatoolkit=9\n- pip:\n  - lib==1.5\n"
    write_files({"a/environment.yml": text, "b/environment.yml": text, "a/train.py": ""})
    assert "--infer" in cudalock("sync").err
    pins = cudalock("resolve", "--infer").pins
    assert pins["numpy"] == "1.0" and set(pins) == {"numpy", "lib"}


@pytest.mark.parametrize("has_file", [False, True])
def test_a_package_of_a_modules_name_is_added_only_on_request(cudalock, index, has_file):
    add(index, "lib", "1")
    add(index, "rare", "1", "def load(): ...")
    write_files({"train.py": "import rare\nrare.load()\n", "README.md": "Run train.py\n"})
    write_files({"requirements.txt": "lib\n"} if has_file else {})
    result = cudalock("sync")
    assert result.code == 1 and not imports("import rare")
    assert "fix 1: Add rare, since rare 1 has what is used of rare" in words(result.err)
    assert cudalock("sync", "--apply-fix", "1").code == 0 and imports("import rare")
    assert "Nothing to do" in cudalock("sync").out
    assert not has_file or Path("requirements.txt").read_text() == "lib\nrare\n"


@pytest.mark.parametrize("code", ["import rare.parallel\nprint(rare)", "import rare\nrare.load()"])
def test_a_namesake_that_lacks_what_is_used_is_not_offered(cudalock, index, code):
    add(index, "rare", "1")
    write_files({"train.py": code})
    result = cudalock("sync", "--json")
    assert (result.code, result.json["fixes"]) == (1, [])


@pytest.mark.parametrize("has_file", [False, True])
def test_a_repository_in_the_readme_outranks_a_namesake_and_is_not_fetched(
    cudalock, index, has_file
):
    add(index, "clip", "1")
    add(index, "lib", "1")
    url = "git+https://127.0.0.1:1/lab/CLIP.git"
    write_files({"train.py": "import clip\n", "README.md": f"pip install {url}\n"})
    write_files({"requirements.txt": "lib\n"} if has_file else {})
    result = cudalock("sync", "--json")
    (fix,) = result.json["fixes"]
    assert fix["message"].startswith(f"Add {url} for clip (README.md:1 names it")
    assert not fix.get("args") and "fetching" not in result.err


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("See [it](https://github.com/lab/Kit#start).", "git+https://github.com/lab/Kit"),
        ("git clone https://github.com/lab/py-kit.git", "git+https://github.com/lab/py-kit.git"),
        ("Thanks to https://github.com/lab/py-kit.", None),
        ("See https://lab.example/docs/kit", None),
    ],
)
def test_a_mere_link_must_have_the_modules_very_name(tmp_path, text, url):
    (path := tmp_path / "README.md").write_text(text)
    line = repository_of("kit", path)
    assert (line and line.text) == url


def test_a_cloned_repository_may_spell_the_module_as_one_word(tmp_path):
    (path := tmp_path / "README.md").write_text("git clone https://github.com/lab/DeepKit_2018")
    assert repository_of("deep_kit", path).text == "git+https://github.com/lab/DeepKit_2018"
    assert not repository_of("kit", path)


def test_a_folder_that_has_the_module_is_installed_on_request(cudalock):
    write_project(Path("extern/kit"), "kit", [])
    write_files({"extern/kit/setup.py": "import setuptools", "extern/kit/kit/__init__.py": ""})
    write_files({"train.py": "import kit\n"})
    assert "Add --editable=./extern/kit for kit" in cudalock("sync").err
    assert cudalock("sync", "--apply-fix", "1").code == 0 and imports("import kit")


@pytest.mark.parametrize(
    "code",
    [
        "import tensorflow as tf\ndef main():\n    tf.placeholder()\n",
        "from tensorflow.contrib import layers\ndef main():\n    layers.layer_norm()\n",
    ],
)
def test_code_for_a_rewritten_framework_gets_it_on_the_oldest_python(cudalock, index, code):
    for version, python, day in ("1.15.5", "cp37", "01-05"), ("2.4.1", "py3", "06-01"):
        built = wheel("tensorflow", version, tag=f"{python}-none-any")
        index.publish(built, uploaded=f"2021-{day}T00:00:00Z")
    write_files({"train.py": code})
    flags = ("--as-of", "2021-01-10", "--cuda", "cpu")
    assert "tensorflow 1.15.5 and Python 3.7" in words(cudalock("resolve", *flags).err)
    assert cudalock("resolve", "--apply-fix", "1", *flags).pins["tensorflow"] == "1.15.5"


def test_instructions_name_a_package_by_its_old_name_or_a_part_of_python(cudalock, index):
    index.add("scikit-learn", "1", files={"sklearn/__init__.py": ""})
    add(index, "argparse", "1")
    write_files({"README.md": "pip install sklearn==0.0 argparse\n"})
    assert cudalock("resolve").pins == {"scikit-learn": "1"}


@pytest.mark.parametrize("script", ["train.py", "scripts/train.py"])
def test_a_project_that_does_not_build_is_left_out_if_its_scripts_find_it(cudalock, index, script):
    add(index, "lib", "1")
    write_project(Path("extra"), "extra", [])
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    write_files({"pyproject.toml": build, "setup.py": "import setuptools\n", "own/__init__.py": ""})
    write_files({"requirements.txt": "lib\n./extra\n", script: "import own, lib\n"})
    result = cudalock("sync")
    assert result.code == 4
    assert "and leave out setup.py" in words(result.err)
    assert cudalock("sync", "--apply-fix", "1").code == 0 and imports("import lib, extra")
    assert cudalock("sync", f"--test=python {script}").code == 0


def test_a_project_with_no_name_is_left_out(cudalock, index):
    add(index, "lib", "1")
    write_project(Path(), "UNKNOWN", ["lib"], is_static=False)
    write_files({"train.py": "import lib"})
    write_files({"setup.py": "import setuptools\n", "requirements.txt": "lib\n"})
    assert "and leave out setup.py" in words(cudalock("sync").err)
    assert cudalock("sync", "--apply-fix", "1").pins == {"lib": "1"}


def test_a_projects_patched_copy_is_offered_in_place_of_other_releases(cudalock, index):
    for version in "123":
        add(index, "kit", version)
    write_project(Path("fork"), "kit", [])
    write_files({"fork/setup.py": "import setuptools", "fork/kit/__init__.py": "patched = 1\n"})
    write_files({"requirements.txt": "kit\n", "train.py": "from kit import patched\n"})
    result = cudalock("sync")
    assert "trying without" not in result.err
    assert "fix 1: Add --editable=./fork for kit" in result.err


def test_a_release_that_does_not_build_gives_way_to_a_later_one(cudalock, index):
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    broken = sdist("tqdm", "1", files={"pyproject.toml": build})
    index.publish(broken, uploaded="2023-01-01T00:00:00Z")
    index.publish(sdist("tqdm", "2"), uploaded="2025-01-01T00:00:00Z")
    write_files({"requirements.txt": "tqdm\n"})
    result = cudalock("resolve", *OLD)
    assert result.code == 4 and "fix 1: Use tqdm 2" in result.err
    assert cudalock("resolve", "--apply-fix", "1", *OLD).pins == {"tqdm": "2"}


def test_an_empty_submodule_is_named_and_no_namesake_is_offered(cudalock, index):
    add(index, "rare", "1")
    modules = "".join(f'[submodule "{name}"]\n\tpath = {name}\n' for name in ("rare", "full"))
    write_files(
        {".gitmodules": modules, "full/a.txt": "", "train.py": "import rare\nprint(rare)\n"}
    )
    result = cudalock("sync", "--json").json
    assert "run `git submodule update --init`, since nothing is in rare" in result["hints"]
    assert result["fixes"] == []


@pytest.mark.parametrize("line", ["-e ./kit", "-r kit/more.txt", "kit/a-1-py3-none-any.whl"])
def test_a_requirement_in_an_empty_submodule_says_so(cudalock, line):
    Path("kit").mkdir()
    write_files({".gitmodules": '[submodule "a"]\n\tpath = kit\n', "requirements.txt": line})
    result = cudalock("sync")
    assert result.code == 2 and "git submodule update --init" in result.err


def test_a_requirement_that_does_not_build_is_done_without_on_request(cudalock, index):
    add(index, "lib", "1")
    add_unbuildable_box(index)
    write_files({"requirements.txt": "lib\nbox\n", "train.py": "import lib\n"})
    result = cudalock("sync")
    assert result.code == 4 and "and leave out box" in words(result.err)
    assert cudalock("sync", "--apply-fix", "1").pins == {"lib": "1"}
    assert "Nothing to do" in cudalock("sync").out


def test_a_fix_after_one_that_was_not_written_says_to_repeat_that(cudalock, index):
    add(index, "lib", "1")
    add_unbuildable_box(index)
    write_files({"requirements.txt": "lib==2\nbox\n", "train.py": "import lib\n"})
    assert words(cudalock("sync").err).endswith("again with --apply-fix N")
    second = words(cudalock("sync", "--apply-fix", "1").err)
    assert "leave out box" in second and second.endswith("with --apply-fix 1 --apply-fix N")
    assert cudalock("sync", "--apply-fix", "1", "--apply-fix", "1").pins == {"lib": "1"}


@pytest.mark.parametrize(("code", "fixes"), [("import lib", 1), ("import lib, broken", 0)])
def test_a_requirement_that_does_not_load_is_left_out_unless_a_script_needs_it(
    cudalock, index, code, fixes
):
    add(index, "lib", "1")
    add(index, "broken", "1", "raise ValueError")
    write_files({"README.md": "pip install lib broken\n", "train.py": code})
    assert words(cudalock("sync").err).count("leave out broken") == fixes
    assert cudalock("sync", "--apply-fix", "1").code == 1 - fixes


def test_a_name_that_the_project_lacks_is_a_failure_that_can_be_allowed(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib", "train.py": "from kit import dice", "kit.py": ""})
    result = cudalock("sync")
    assert result.code == 1 and "the project has no kit.dice" in result.err
    assert "--allow api-mismatch:kit" in words(result.err)
    assert cudalock("sync", "--allow", "api-mismatch:kit").code == 0


def test_a_script_that_is_not_utf8_is_named(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib"})
    Path("train.py").write_text("import lib", encoding="utf-16")
    assert "train.py has null bytes" in words(cudalock("sync").err)


def test_an_old_project_with_a_name_that_no_index_has_goes_by_its_imports(cudalock, index):
    index.publish(wheel("lib", "1", files={"lib.py": ""}), uploaded="2023-01-01T00:00:00Z")
    write_files({"requirements.txt": "lib\nlib-gpu\n", "train.py": "import lib\n"})
    assert "--infer" not in cudalock("resolve").err
    assert "with --infer" in cudalock("resolve", *OLD).err
    assert cudalock("resolve", *OLD, "--apply-fix", "1").pins == {"lib": "1"}


def test_a_setup_script_whose_pins_cannot_be_met_is_left_out(cudalock, index):
    add(index, "einops", "1")
    write_project(Path(), "mine", ["einops==2"], is_static=False)
    write_files({"setup.py": "import setuptools\n", "train.py": "import einops\n"})
    assert "leave out setup.py" in words(cudalock("resolve").err)
    assert cudalock("resolve", "--apply-fix", "1").pins == {"einops": "1"}


def test_a_namesake_that_is_an_sdist_is_offered_and_not_built(cudalock, index):
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    index.publish(sdist("rare", "1", files={"pyproject.toml": build, "src/rare.pyx": ""}))
    write_files({"train.py": "from rare import overlaps\noverlaps()\n"})
    result = cudalock("sync")
    assert "fix 1: Add rare" in result.err and "building" not in result.err


@pytest.mark.parametrize("packages", ["", "packages = [{include = 'gone', from = 'src'}]\n"])
def test_a_poetry_project_with_no_package_gets_its_dependencies(cudalock, index, packages):
    add(index, "lib", "1")
    text = f"[tool.poetry]\nname = 'mine'\nversion = '1'\n{packages}"
    text += "[tool.poetry.dependencies]\nlib = '*'\n"
    text += (
        "[build-system]\nrequires = ['poetry-core']\nbuild-backend = 'poetry.core.masonry.api'\n"
    )
    write_files({"pyproject.toml": text, "train.py": "import lib\n"})
    result = cudalock("sync")
    assert result.pins == {"lib": "1"} and "Poetry finds no" in result.err


def test_a_python_with_a_wheel_comes_before_doing_without(cudalock, index, monkeypatch):
    add(index, "lib", "1")
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    about = "Metadata-Version: 2.2\nName: box\nVersion: 1\n"
    files = {"pyproject.toml": build, "PKG-INFO": about, "Cargo.toml": ""}
    files["setup.py"] = "from setuptools_rust import RustExtension"
    index.publish(sdist("box", "1", files=files))
    index.add("box", "1", tag="cp310-none-any")
    monkeypatch.setenv("RUSTC", "no-such-compiler")
    write_files({"requirements.txt": "lib\nbox==1\n", "train.py": "import lib\n"})
    fixes = [fix["message"] for fix in cudalock("sync", "--python=3.11", "--json").json["fixes"]]
    assert [fix.split()[0] for fix in fixes] == ["Use", "Go", "Install", "Mend"]
    assert cudalock("sync", "--python=3.11").err.count("--python 3.10") == 1
    assert cudalock("sync", "--python=3.11", "--apply-fix=2").pins == {"lib": "1"}


def test_a_name_that_python_has_dropped_gets_the_nearest_one_with_it(cudalock, index, monkeypatch):
    """The older Pythons are imitated."""

    def has(_, python, names):
        return python.minor < 10 and names == {"collections.Sequence"}

    monkeypatch.setattr(Uv, "can_get", lambda *_: True)
    monkeypatch.setattr(Uv, "has", has)
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "from collections import Sequence\n"})
    (fix,) = cudalock("sync", "--json").json["fixes"]
    assert (fix["message"], fix["args"]) == ("Use Python 3.9", ["--python", "3.9"])


def test_a_python_is_asked_what_it_has():
    uv, own = Uv(IndexSettings()), bare_host().python
    assert uv.has(own, ["collections.abc.Sequence", "json"])
    assert not uv.has(own, ["json", "collections.Sequence"])


def test_a_package_moves_on_to_the_first_release_without_a_module_that_nothing_has(cudalock, index):
    lazy = "def fast():\n    import rare\n"
    for number, code in enumerate(["import rare", "import rare", "import rare", lazy, ""], 1):
        release = wheel("graphs", str(number), files={"graphs/__init__.py": code})
        index.publish(release, uploaded=f"{2021 + number}-06-01T00:00:00Z")
    write_files({"requirements.txt": "graphs\n", "train.py": "import graphs\n"})
    result = cudalock("sync", *OLD)
    assert (result.pins, result.err.count("trying without")) == ({"graphs": "4"}, 1)


def test_going_by_the_imports_takes_the_readmes_word_on_what_is_imported(cudalock, index, freeze):
    for name in "rare", "unused":
        for version in "12":
            add(index, name, version)
    freeze()
    readme = "conda create -n x python=3.11\npip install rare==1 unused lib==2\n"
    write_files({"README.md": readme, "train.py": "import lib, rare\n"})
    assert cudalock("resolve", "--infer").pins == {"lib": "1", "rare": "1"}


def test_a_framework_that_only_a_package_imports_stays_before_its_rewrite(cudalock, index, freeze):
    for version, python, day in ("1.15.5", "cp37", "01-05"), ("2.4.1", "py3", "06-01"):
        built = wheel("tensorflow", version, tag=f"{python}-none-any")
        index.publish(built, uploaded=f"2021-{day}T00:00:00Z")
    index.publish(
        wheel("tensorflow", "1.8.0", tag="cp36-none-any"), uploaded="2018-04-27T00:00:00Z"
    )
    freeze("tensorflow==1.8.0")
    write_files({"train.py": "import lib\n"})
    flags = ("--as-of", "2021-01-10", "--cuda", "cpu", "--apply-fix=1")
    assert cudalock("resolve", *flags).pins == {"lib": "1", "tensorflow": "1.15.5"}


def test_no_other_torch_is_tried_for_a_side_files_name_that_none_has(cudalock, index):
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version))
    write_files({"requirements.txt": "torch\n", "train.py": "import torch\n"})
    write_files({"kit/__init__.py": "", "kit/port.py": "import torch.legacy.nn\n"})
    result = cudalock("sync", "--cuda=cpu")
    assert (result.code, "torch.legacy" in result.err, "trying" in result.err) == (0, True, False)


@pytest.mark.parametrize("name", ["tensorflow", "xgboost"])
def test_instructions_keep_a_name_that_has_a_twin_for_the_cpu(cudalock, index, name):
    index.add(name, "1.4")
    index.add(f"{name}-cpu", "2.1")
    write_files({"README.md": f"pip install {name}==1.4\n"})
    assert cudalock("resolve", "--cuda=cpu").pins == {name: "1.4"}


@pytest.mark.parametrize(("stub", "real"), [("sklearn", "scikit-learn"), ("pytorch", "torch")])
def test_a_dependency_on_a_stub_gets_the_package_that_was_meant(cudalock, index, stub, real):
    index.publish(sdist(stub, "1", files={"setup.py": "raise SystemExit('use another name')"}))
    index.publish(torch_wheel("2.6.0") if real == "torch" else wheel(real, "2.6.0"))
    add(index, "lib", "1", requires=[stub])
    assert cudalock("sync", "lib", "--cuda=cpu").pins == {"lib": "1", real: "2.6.0"}
    assert cudalock("doctor").code == 0


def test_going_by_the_imports_is_no_fix_if_it_keeps_what_does_not_build(cudalock, index):
    add_unbuildable_box(index)
    write_files({"requirements.txt": "box==1\n", "train.py": "import box\n"})
    result = cudalock("sync")
    assert (result.code, "--infer" in result.err) == (4, False)


@pytest.mark.parametrize("folder", ["libs/ops", "third_party/ops"])
def test_a_nested_setup_script_is_offered_for_the_extension_that_it_names(cudalock, folder):
    script = "from setuptools import setup\nsetup(ext_modules=[CppExtension(name='nms_cpu')])\n"
    write_project(Path(folder), "nms-cpu", [])
    write_files({f"{folder}/setup.py": script, "train.py": "import nms_cpu\n"})
    assert f"fix 1: Add --editable=./{folder} for nms_cpu" in cudalock("sync").err


def test_what_has_a_source_is_offered_although_another_module_has_none(cudalock, index):
    add(index, "rare", "1")
    write_files({"train.py": "import rare, nowhere\nprint(rare, nowhere)\n"})
    assert "fix 1: Add rare" in cudalock("sync").err
    after = cudalock("sync", "--apply-fix=1", "--json")
    assert [cause["package"] for cause in after.json["causes"]] == ["nowhere"]


@pytest.mark.parametrize(("has_first", "added"), [(True, set()), (False, {"tensorboardx"})])
def test_one_of_two_alternative_imports_must_work(cudalock, index, has_first, added):
    add(index, "lib", "1", "Writer = 1" * has_first)
    index.add("tensorboardx", "1", files={"tensorboardX/__init__.py": "Writer = 1"})
    code = "try:\n    from lib import Writer\nexcept:\n    from tensorboardX import Writer\n"
    write_files({"requirements.txt": "lib\n", "train.py": code})
    result = cudalock("sync")
    assert (result.code, set(result.pins)) == (0, {"lib", *added})
    assert imports("import train")


def test_a_module_that_a_bare_folder_lacks_is_a_failure(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "nets/resnet.py": ""})
    write_files({"train.py": "from nets import resnet\nfrom nets.gone import Net\n"})
    result = cudalock("sync")
    assert result.code == 1 and "the project has no nets.gone" in words(result.err)


@pytest.mark.parametrize(("start", "code"), [("", 1), ("import pyximport\n", 0)])
def test_cythons_source_must_have_been_compiled(cudalock, index, start, code):
    add(index, "pyximport", "1")
    write_files({"requirements.txt": "pyximport\n", "fast.pyx": ""})
    write_files({"train.py": f"{start}import fast\n"})
    result = cudalock("sync")
    assert (result.code, "compile fast.pyx" in result.err) == (code, bool(code))


def test_a_failure_is_not_offered_the_fix_of_another_package(cudalock, index):
    add(index, "lib", "1")
    add(index, "tool", "1", "from lib import gone")
    add(index, "tool", "2")
    add(index, "rare", "1")
    write_files({"requirements.txt": "tool==1\nlib==1\n", "train.py": "import rare\nprint(rare)\n"})
    allow = "--allow=api-mismatch:tool"
    fixes = [fix["message"] for fix in cudalock("sync", allow, "--json").json["fixes"]]
    assert [fix.split(",")[0] for fix in fixes] == ["Add rare"]
    assert "rare" in cudalock("sync", allow, "--apply-fix=1").pins
    assert "tool==1\nlib==1\n" in Path("requirements.txt").read_text()


def test_a_frozen_package_that_is_named_after_a_module_stays(cudalock, index, freeze):
    index.add("pyrare", "1", files={"rare/__init__.py": ""}, own_module=False)
    freeze("pyrare==1")
    write_files({"train.py": "import lib, rare\n"})
    assert cudalock("resolve", "--infer", *OLD).pins == {"lib": "1", "pyrare": "1"}


def test_going_by_the_imports_passes_a_version_that_does_not_build(cudalock, index, freeze):
    index.publish(dynamic_sdist("box", "1", prelude="raise SystemExit('too old')"))
    add(index, "box", "2")
    freeze("nonesuch==1", "box==1")
    write_files({"train.py": "import lib, box\n"})
    assert cudalock("resolve", "--apply-fix=1", *OLD).pins == {"lib": "1", "box": "2"}


@pytest.mark.parametrize(("readme", "added"), [("python demo/show.py", {"tqdm"}), ("", set())])
def test_a_demonstration_that_the_readme_runs_gets_its_packages(cudalock, index, readme, added):
    add(index, "lib", "1")
    add(index, "tqdm", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "import lib\n", "README.md": readme})
    write_files({"demo/show.py": "import tqdm\n"})
    assert set(cudalock("sync").pins) == {"lib", *added}


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("tqdm @ file:///home/ada/tqdm", {"tqdm"}),
        ("box @ file:///home/ada/box", set()),
        ("-e /home/ada/box", set()),
        ("tqdm==1 (or later)", {"tqdm"}),
    ],
)
def test_going_by_the_imports_gets_past_a_line_that_is_of_no_use(
    cudalock, index, freeze, line, kept
):
    add(index, "tqdm", "1")
    add(index, "box", "1")  # It is a stranger's.
    freeze(line)
    write_files({"train.py": "import lib\ndef main():\n    import tqdm, box\n"})
    refused = cudalock("resolve", *OLD)
    assert refused.code == 2 and "--infer" in refused.err
    assert set(cudalock("resolve", "--infer", *OLD).pins) == {"lib", *kept}


@pytest.mark.parametrize("folder", ["RL-training", "v1.0", "2 stage/code"])
def test_relative_imports_are_followed_below_a_folder_of_any_name(cudalock, index, folder):
    add(index, "tqdm", "1")
    write_files({f"{folder}/train.py": "import parts\n", f"{folder}/parts/bar.py": "import tqdm\n"})
    write_files({f"{folder}/parts/__init__.py": "from .bar import tqdm\n"})
    result = cudalock("sync")
    assert (result.code, result.pins) == (0, {"tqdm": "1"})
    write_files({f"{folder}/parts/__init__.py": "from .gone import name\n"})
    assert "the project has no parts.gone" in words(cudalock("sync").err)


def test_a_script_in_a_package_finds_its_neighbour(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "import lib\n", "task/__init__.py": ""})
    write_files({"task/run.py": "import loading\n", "task/loading.py": ""})
    assert cudalock("sync", "--json").codes("warnings") == []


def test_a_namesake_is_seen_to_have_its_module_in_a_folder_of_any_name(cudalock, index):
    files = {"PKG-INFO": "", "py/rare/__init__.py": "", "py/rare.egg-info/PKG-INFO": ""}
    index.publish(sdist("rare", "1", files=files))
    write_files({"train.py": "import rare\nprint(rare)\n"})
    assert "fix 1: Add rare, since rare 1 has" in cudalock("sync").err


def test_a_nested_project_that_is_on_the_path_need_not_be_installed(cudalock, index):
    add(index, "tqdm", "1")
    write_files({"kit/setup.py": "import setuptools", "kit/kit/__init__.py": "import tqdm"})
    write_files({"kit/app/main.py": "import kit", "train.py": "import app.main, kit\n"})
    assert cudalock("sync").pins == {"tqdm": "1"} and imports("import train")


def test_no_folder_goes_on_the_path_that_would_hide_a_bare_one(cudalock, index):
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib\n", "train.py": "import scores.plain\n"})
    write_files({"scores/plain.py": "", "scores/more/scores.py": "", "scores/more/helper.py": ""})
    write_files({"scores/more/tools/run.py": "import helper\n"})
    assert cudalock("sync").code == 0 and imports("import train")


def test_a_projects_requirement_gets_a_well_known_module_that_it_forgot(cudalock, index):
    add(index, "tool", "1", "import tqdm")
    add(index, "tqdm", "1")
    write_files({"requirements.txt": "tool\n", "train.py": "import tool\n"})
    result = cudalock("sync")
    assert (result.code, set(result.pins)) == (0, {"tool", "tqdm"})


def test_pip_is_imported_apart_from_what_it_would_upset(cudalock, index):
    add(index, "pip", "1")
    add(index, "tool", "1", "import sys\nassert 'pip' not in sys.modules")
    write_files({"requirements.txt": "pip\ntool\n"})
    result = cudalock("sync")
    assert result.code == 0 and "trying without" not in result.err


@pytest.fixture
def any_python(monkeypatch):
    """Stands in for the Pythons that this machine lacks."""
    monkeypatch.setattr(Uv, "can_get", lambda *_: True)
    monkeypatch.setattr("cudalock.workflow.further_fixes.tried", lambda *_: True)


def test_a_setup_script_that_reads_its_locals_gets_a_python_before_313(cudalock, index, any_python):
    write_project(Path("box"), "box", [], is_static=False)
    write_files({"box/backend.py": "locals()['__version__']", "requirements.txt": "./box"})
    assert "Use Python 3.12" in cudalock("resolve", "--python=3.13").err
    assert "Use Python" not in cudalock("resolve", "--python=3.11").err


def test_a_dataclass_that_python_now_refuses_gets_an_older_one(cudalock, index, any_python):
    code = "from dataclasses import dataclass\n@dataclass\nclass A: ...\n@dataclass\nclass B:\n"
    add(index, "lib", "1", f"{code}    a: A = A()")
    write_files({"requirements.txt": "lib", "train.py": "import lib"})
    assert "fix 1: Use Python 3.10" in cudalock("sync").err


@linux
def test_an_unused_package_that_lacks_a_library_is_done_without(cudalock, index, freeze):
    files = libraries("viewer/gl.so: module libno.so.1")
    files["viewer/__init__.py"] = "from . import gl"
    index.add("viewer", "1", tag="py3-none-manylinux_2_17_x86_64", files=files)
    freeze("viewer==1")
    result = cudalock("sync", *OLD, "--json")
    assert result.codes() == ["missing-library"] and "--infer" in result.json["fixes"][0]["args"]
    assert cudalock("sync", "--apply-fix=1", *OLD).pins == {"lib": "1", "pyyaml": "1"}


@pytest.mark.parametrize(("flags", "added"), [((), ["cupy-cuda12x"]), (("--cuda=cpu",), [])])
def test_code_that_imports_cupy_gets_the_gpus_flavour(cudalock, index, flags, added):
    index.publish(sdist("cupy", "13"))
    index.add("cupy-cuda12x", "13", files={"cupy/__init__.py": ""}, own_module=False)
    add(index, "lib", "1")
    write_files({"requirements.txt": "lib", "train.py": "import cupy"})
    host = ("--driver=535.183.01", "--gpu=A100", "--platform=linux-x86_64")
    assert list(cudalock("resolve", *host, *flags).pins) == [*added, "lib"]
