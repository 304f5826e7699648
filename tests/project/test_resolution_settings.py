"""Another tool's setting that changes the result is honoured, or is refused by name."""

import re
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.fakes import torch_wheel
from support.packages import dynamic_sdist, sdist
from support.projects import commit, write_project

HEAD = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["app", "other"]\n'
USUAL = {"app": "1", "other": "1", "lib": "1"}
LOCK = Path("pylock.toml")
LISTS = """[project.optional-dependencies]
cpu = ["tool<2"]
gpu = ["tool>=2"]
[dependency-groups]
lint = ["checker"]
docs = ["absent", "checker", "missing"]
"""


@pytest.fixture(autouse=True)
def packages(index):
    index.add("app", "1", requires=["lib<2"])
    index.add("other", "1", requires=["lib"])
    for name, version in (("lib", "1"), ("lib", "2"), ("tool", "1"), ("tool", "2")):
        index.add(name, version)
    index.add("checker", "1")
    index.add("other", "2rc1", requires=["lib"])


def write(text):
    Path("pyproject.toml").write_text(HEAD + text)


def for_app(setting, *dependencies, version=""):
    package = 'name = "App"' + f', version = "{version}"' * bool(version)
    entry = f"{{package = {{{package}}}, dependencies = {[*dependencies]}}}"
    return f"{setting}-dependencies = [{entry}]\n"


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        (for_app("override", "lib>=2"), {"lib": "2"}),
        (for_app("override", "lib>=2", version="1.0"), {"lib": "2"}),
        (for_app("override", "lib>=2", version="7"), {}),
        (for_app("override", "tool<2"), {"tool": "1"}),
        (for_app("override", "lib>=2").replace("[{", '["lib", {'), {"lib": "2"}),
        (for_app("override", "tool") + 'exclude-dependencies = ["tool"]', {}),
        (for_app("exclude", "lib"), {"lib": "2"}),
        (for_app("exclude", "lib") + for_app("override", "lib<2"), {"lib": "2"}),
        ('override-dependencies = ["lib>=2"]\nexclude-dependencies = ["lib"]', {"lib": None}),
        (
            'dependency-metadata = [{name = "app", requires-dist = ["tool"]}]',
            {"lib": "2", "tool": "2"},
        ),
        ('dependency-metadata = [{name = "app", version = "1"}]', {"lib": "2"}),
        ('dependency-metadata = [{name = "app", version = "7"}]', {}),
        ('prerelease = "allow"', {"other": "2rc1"}),
        ('prerelease-package = {Other = "allow"}', {"other": "2rc1"}),
        ('prerelease-package = {lib = "allow"}', {}),
        ('resolution = "highest"\nupgrade = false\nlink-mode = "copy"\npip.no-deps = true', {}),
    ],
)
def test_uvs_setting_means_what_it_does_to_uv(index, cudalock, text, changes):
    write(f"[tool.uv]\n{text}")
    pins = {name: version for name, version in (USUAL | changes).items() if version}
    assert cudalock("resolve").pins == pins
    assert cudalock("install").code == 0
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--default-index", index.url]
    subprocess.run([*command, "--python", sys.executable], check=True)
    theirs = tomllib.loads(Path("uv.lock").read_text())["package"]
    assert {each["name"]: each["version"] for each in theirs} == {**pins, "mine": "1"}


@pytest.mark.parametrize(
    ("text", "pins"),
    [
        ('[tool.pdm.resolution]\nexcludes = ["Lib"]', {"app": "1", "other": "1"}),
        ("[tool.pdm.resolution]\nallow-prereleases = true", USUAL | {"other": "2rc1"}),
        (
            "[tool.poetry.dependencies]\nother = {allow-prereleases = true}",
            USUAL | {"other": "2rc1"},
        ),
        (f'{LISTS}[tool.uv]\ndefault-groups = ["lint"]', USUAL | {"checker": "1"}),
        (f"[tool.uv]\n{for_app('override', 'tool')}", USUAL | {"tool": "2"}),
    ],
)
def test_a_setting_that_is_added_later(cudalock, text, pins):
    write("")
    assert cudalock("resolve").pins == USUAL
    write(text)
    assert cudalock("resolve", "--check").code == int(pins.keys() != USUAL.keys())
    assert cudalock("resolve", "--upgrade").pins == pins


def test_stated_metadata_stands_in_for_what_cannot_be_built(index, cudalock, tmp_path):
    index.publish(dynamic_sdist("hard", build_requires=["absent"]))
    write_project(tmp_path / "remote", "remote", [], is_static=False, tools=["absent"])
    commit(tmp_path / "remote")
    wanted = ("hard", f"remote @ git+{tmp_path.as_uri()}/remote")
    assert cudalock("resolve", *wanted).code != 0
    entries = (
        f'{{name = "{n}", version = "1.0", requires-dist = ["tool"]}}' for n in ("hard", "remote")
    )
    Path("uv.toml").write_text(f"dependency-metadata = [{', '.join(entries)}]")
    assert (cudalock("resolve", *wanted).code, 'name = "tool"' in LOCK.read_text()) == (0, True)


@pytest.mark.parametrize(
    "text", [for_app("exclude", "six"), 'dependency-metadata = [{name = "app"}]']
)
def test_what_is_taken_from_one_package_is_not_added_back(index, cudalock, text):
    index.add("six")
    index.add("app", "2", requires=["six"], files={"app/__init__.py": "import six"})
    write(f"[tool.uv]\n{text}")
    assert "six" not in cudalock("resolve").pins
    index.add("old", "1", requires=["six"])
    assert "six" in cudalock("resolve", "old").pins


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[tool.uv]\nresolution = "lowest"', "tool.uv.resolution"),
        ('[tool.uv]\nprerelease = "disallow"', "tool.uv.prerelease"),
        ('[tool.uv]\nprerelease-package.lib = "explicit"', "tool.uv.prerelease-package.lib"),
        ('[tool.uv]\nconfig-settings = {a = "b"}', "tool.uv.config-settings"),
        ('[tool.uv]\nbuild-constraint-dependencies = ["a"]', "build-constraint-dependencies"),
        ("[tool.uv]\nnot-invented-yet = true", "tool.uv.not-invented-yet"),
        ("[tool.uv]\nenvironments = [\"sys_platform == 'aix'\"]", "tool.uv.environments"),
        ('[tool.uv.sources]\napp = {git = "file:///a/b", lfs = true}', "sources.app.lfs"),
        ('[tool.uv]\ndependency-metadata = [{version = "1"}]', "dependency-metadata.name"),
        (f"[tool.uv]\n{for_app('override', 'lib', version='one')}", "package.version"),
        ('[tool.pdm.resolution]\nprefer-binary = "lib"', "tool.pdm.resolution.prefer-binary"),
        ('[tool.pdm.options]\nlock = ["-S", "direct_minimal_versions"]', "tool.pdm.options.lock"),
        ("[tool.poetry.dependencies]\nlib = {allow-prereleases = false}", "lib.allow-prereleases"),
    ],
)
def test_a_setting_is_refused_by_name(cudalock, text, named):
    write(text)
    result = cudalock("resolve")
    assert (result.code, named in result.err, LOCK.exists()) == (2, True, False)


def test_uvs_settings_for_pip_and_its_variables(index, cudalock, monkeypatch):
    index.publish(torch_wheel("2.6.0"))
    Path("uv.toml").write_text("pip.no-deps = true")
    assert "pip.no-deps is a setting" in cudalock("resolve", "app").err
    Path("uv.toml").write_text('torch-backend = "cpu"')
    assert cudalock("resolve", "torch").code == 0
    assert tomllib.loads(LOCK.read_text())["tool"]["cudalock"]["request"]["cuda"] == "cpu"
    monkeypatch.setenv("UV_RESOLUTION", "lowest-direct")
    assert "resolution is a setting" in cudalock("resolve", "app").err
    assert cudalock("install").code == 0


@pytest.mark.parametrize(
    ("items", "flags", "code"),
    [
        ('{extra = "cpu"}, {group = "lint"}', ["--extra=cpu", "--group=lint"], 2),
        ('{extra = "cpu"}, {group = "lint"}', ["--extra=gpu", "--group=lint"], 0),
        ('{extra = "cpu"}, {extra = "gpu"}', ["--all-extras"], 2),
        ('{package = "app"}, {package = "mine", extra = "cpu"}', ["--extra=cpu"], 2),
        ('{package = "app", extra = "a"}, {extra = "cpu"}', ["--extra=cpu"], 0),
    ],
)
def test_conflicts(cudalock, items, flags, code):
    write(f"{LISTS}[tool.uv]\nconflicts = [[{items}]]")
    result = cudalock("resolve", *flags)
    assert (result.code, "tool.uv.conflicts forbids" in result.err) == (code, bool(code))


@pytest.mark.parametrize(
    ("tool", "more", "version"),
    [
        ("poetry", "", "4"),
        ("poetry", 'priority = "supplemental"', "3"),
        ("poetry", '[[tool.poetry.source]]\nname = "PyPI"', "4"),
        ("pdm", "", "4"),
        (
            "pdm",
            '[[tool.pdm.source]]\nname = "pypi"\n'
            "[tool.pdm.resolution]\nrespect-source-order = true",
            "3",
        ),
    ],
)
def test_the_newest_release_on_any_primary_source(index, new_index, cudalock, tool, more, version):
    index.add("ours", "99")
    text = ""
    for own in ("3", "4"):
        (server := new_index()).add("ours", own)
        text += f'[[tool.{tool}.source]]\nname = "n{own}"\nurl = "{server.url}"\n'
    write(text + more)
    result = cudalock("resolve", "ours", "--json")
    assert (result.pins, result.codes("warnings")) == ({"ours": version}, [])


@pytest.mark.parametrize(
    ("name", "text", "version"),
    [
        ("poetry.toml", "solver.min-release-age = 7", "2"),
        ("poetry.toml", 'solver = {min-release-age = 7, min-release-age-exclude = "a, Tool"}', "4"),
        ("poetry.toml", 'installer.no-binary = ["tool"]', "3"),
        ("pdm.toml", 'strategy.exclude-newer = "7d"', "2"),
    ],
)
def test_poetrys_and_pdms_configuration(index, cudalock, name, text, version):
    now = datetime.now(UTC).isoformat()
    index.publish(sdist("tool", "3"), uploaded=now)
    index.files[index.add("tool", "4").filename].uploaded = now
    write("[tool.poetry]\npackage-mode = false")
    Path(name).write_text(text)
    assert cudalock("resolve", "tool").pins == {"tool": version}


@pytest.mark.parametrize(
    "flags", [[], ["--extra=cpu"], ["--extra=gpu", "--group=lint"], ["--group=lint"]]
)
@pytest.mark.parametrize("edit", ["checker", "checker>=1"])
def test_a_lock_without_flags_keeps_its_extras_and_groups(cudalock, flags, edit):
    write(LISTS)
    pins, text = cudalock("resolve", *flags).pins, LOCK.read_text()
    older, count = re.subn(r"\[tool.cudalock.flags\]\n(.+\n)*", "", text)
    LOCK.write_text(older)
    write(LISTS.replace("checker", edit))
    assert (count, cudalock("resolve", "--upgrade").pins) == (1, pins)
    tables = (tomllib.loads(each)["tool"]["cudalock"]["flags"] for each in (text, LOCK.read_text()))
    assert next(tables) == next(tables)
